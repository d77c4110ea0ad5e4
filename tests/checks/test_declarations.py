import json

import pytest

from tests.checks.linting import library_form, lint, marks, pytorch_form, rules

SCHEMA = "f(Tensor x, Tensor w) -> Tensor"


def ops(*names):
    return json.dumps(
        {"ops": [{"name": f"{name}(Tensor x) -> Tensor"} for name in names]}
    )


def helper(name, body="g * 2"):
    return {"name": f"{name}(Tensor g) -> Tensor", "body": body}


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["f", "f.other", "g"], []),
        (["f", "g", "f"], [("duplicate-entry", "f")]),
        (["f.a", "mine::f.a"], [("duplicate-entry", "f.a")]),
        (["f.a", "f_a"], [("name-clash", "f_a")]),
        (["lambda", "lambda_"], [("name-clash", "lambda_")]),
        (["name"], [("name-clash", "name")]),
        (["__class__"], [("name-clash", "__class__")]),
        (["f.default"], [("name-clash", "f.default")]),
        (["__lshift__.Scalar"], []),
    ],
)
def test_the_names_of_ops(names, expected):
    assert marks(ops(*names)) == expected


def test_pytorch_form_tells_unnamed_overloads_apart_by_their_types():
    def overloads(*types, name="f"):
        schemas = (f"{name}(Tensor x, {type} by) -> Tensor" for type in types)
        return rules(
            json.dumps([{"name": item, "x": "grad * by;"} for item in schemas])
        )

    assert overloads("Tensor", "Scalar") == []
    assert overloads("Tensor", "Scalar", "Tensor") == ["duplicate-entry"]
    assert overloads("Tensor", "Scalar", name="f.named") == ["duplicate-entry"]


def test_a_helper_that_only_a_domain_calls_is_used():
    text = library_form(SCHEMA, [helper("h")], x="grad", domain={"x": "h(x)"})
    assert marks(text) == []


def test_a_helper_cannot_be_defined_twice():
    text = library_form(SCHEMA, [helper("h"), helper("h")], x="h(grad)")
    assert marks(text) == [("duplicate-entry", "h")]


def test_entries_that_differ_in_an_extra_key_are_no_duplicates():
    def versions(*numbers):
        text = json.dumps([{"name": SCHEMA, "version": [number]} for number in numbers])
        return rules(text, extra_keys=["version"])

    assert versions("v1", "v2") == []
    assert versions("v1", "v1") == ["duplicate-entry"]


@pytest.mark.parametrize(
    "name",
    [
        "grad",
        "grads",
        "grad_input_mask",
        "retain_variables",
        "result",
        "result2",
        "true",
    ],
)
def test_a_reserved_argument(name):
    text = library_form(f"f(Tensor x, int {name}) -> Tensor", x="grad_output")
    assert marks(text) == [("reserved-name", name)]


def test_reserved_names_of_returns_and_lets():
    assert marks(library_form("f(Tensor x) -> (Tensor result1, Tensor b)")) == [
        ("reserved-name", "result1")
    ]
    assert rules(library_form("f(Tensor x) -> (Tensor result0, Tensor result1)")) == []
    text = library_form(SCHEMA, let={"grads": "x"}, x="grad * grads")
    assert marks(text) == [("reserved-name", "grads")]


def test_a_suffix_is_reserved_only_with_forward_mode():
    schema = "f(Tensor x, float x_t) -> Tensor"
    assert rules(library_form(schema, x="grad * x_t")) == []
    text = library_form(schema, x="grad", result="auto_linear")
    assert marks(text) == [("reserved-name", "x_t")]


def test_pytorch_form_allows_an_argument_grad_that_no_formula_reads():
    schema = "f_backward(Tensor grad) -> Tensor"
    assert rules(pytorch_form(schema, grad='not_implemented("f")')) == []
    assert rules(pytorch_form(schema, grad="grad * 2")) == ["reserved-name"]


@pytest.mark.parametrize(
    ("let", "formula", "unused"),
    [
        ({"u": "x"}, "grad", ["u"]),
        ({"u": "x", "v": "u"}, "grad", ["u", "v"]),
        ({"v": "u", "u": "x"}, "grad * v", []),
        ({"u, v": "(x, w)"}, "grad * v", []),
    ],
)
def test_unused_lets(let, formula, unused):
    found = marks(library_form(SCHEMA, let=let, x=formula))
    assert found == [("unused-let", name) for name in unused]


def test_a_misspelt_use_is_not_an_unused_let_too():
    text = library_form(SCHEMA, let={"slope": "x"}, x="grad * slpoe")
    assert rules(text) == ["unknown-name"]


@pytest.mark.parametrize(
    ("keys", "unused"),
    [
        ({"x": "grad"}, ["inner", "outer"]),
        ({"x": "inner(grad)"}, ["outer"]),
        ({"x": "outer(grad)"}, []),
        ({"forward": "outer(x)"}, []),
        ({"reference": "outer(x)"}, []),
    ],
)
def test_unused_helpers(keys, unused):
    helpers = [helper("inner"), helper("outer", "inner(g)")]
    found = marks(library_form(SCHEMA, helpers, **keys))
    assert found == [("unused-helper", name) for name in unused]


def test_a_file_of_helpers_has_no_unused_one():
    assert rules(json.dumps({"helpers": [helper("h")]})) == []


@pytest.mark.parametrize(
    ("keys", "missing"),
    [
        ({}, ["x", "w"]),
        ({"x": "grad"}, ["w"]),
        ({"x": "grad", "w": "non_differentiable"}, []),
        ({"x, w": "(grad, grad)"}, []),
        ({"output_differentiability": [False]}, []),
    ],
)
def test_missing_formulas_are_opt_in(keys, missing):
    text = pytorch_form(SCHEMA, **keys)
    assert marks(text, ["missing-formula"]) == [
        ("missing-formula", name) for name in missing
    ]
    assert lint(text) == []


def test_an_in_place_entry_may_lean_on_its_sibling():
    text = """
        - name: f(Tensor x) -> Tensor
          x: grad
        - name: f_(Tensor(a!) x) -> Tensor(a!)
    """
    assert rules(text, ["missing-formula"]) == []
