import dataclasses

import pytest

from derivgen import GradUsage, check_grad_usage, grad_usage
from tests.checks.linting import library_form, marked, pytorch_form, rules
from tests.support.reading import read, spelling

ONE = "f(Tensor x, Tensor y) -> Tensor"
TWO = "f(Tensor x, Tensor y) -> (Tensor a, Tensor b)"
THREE = "f(Tensor x, Tensor y) -> (Tensor a, Tensor b, Tensor c)"
both_forms = pytest.mark.parametrize("form", [pytorch_form, library_form])


def entry(schema, form=pytorch_form, **keys):
    spec = read(form(schema, **keys))
    assert not spec.diagnostics
    return spec.ops[0]


def judged(schema, form=pytorch_form, **keys):
    findings = check_grad_usage(entry(schema, form, **keys))
    assert all((item.severity, item.op) == ("error", "f") for item in findings)
    return [(item.rule, marked(item)) for item in findings]


@both_forms
@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("grad * x", (True, 0, (), ())),
        ("grad * x + grad", (True, 0, (), ())),
        ("grad_output * x", (True, 0, (), ())),
        ("grads[1] + grads[0] * grads[1]", (False, 3, (1, 0, 1), ())),
        ("helper(grads)", (False, 1, (), ())),
        ("helper(grads, grads[1])", (False, 2, (1,), ())),
        ("grads[x.dim()]", (False, 1, (), ())),
        ("grads[(1)] + grads[-1]", (False, 2, (1, -1), ())),
        ("grad_b + grad_a * grad_b", (False, 0, (), ("grad_b", "grad_a"))),
        ("grad_result1", (False, 0, (), ("grad_result1",))),
        ("grad + grads[1] + grad_a", (True, 1, (1,), ("grad_a",))),
        ("x.sum(dim=grads[1].dim())", (False, 1, (1,), ())),
        ("[g * grad for g in grads][0]", (True, 1, (), ())),
    ],
)
def test_usage(form, formula, expected):
    usage = grad_usage(entry(TWO, form, x=formula))
    assert usage == GradUsage(*expected)
    assert type(usage.uses_grad) is bool


@pytest.mark.parametrize(
    "formula",
    [
        "x.grad()",
        "x.grad",
        "x->grads[0]",
        "grad(x)",
        "other::grad",
        "helper(x, grad=1)",
        'not_implemented("grad, grads[0] and grad_a")',
        "x /* grad * grads[3] */",
        "gradient + my_grad + grad_c + upgrads[0]",
        "helper(x, grad_input_mask)",
        "[grad for grad in x.unbind(0)][0]",
        "fmap(x, [](Tensor grads){return grads[0];})",
    ],
)
def test_what_only_looks_like_a_gradient_never_counts(formula):
    assert grad_usage(entry(TWO, x=formula)) == GradUsage(False, 0, (), ())
    assert judged(TWO, x=formula, y="grad_a + grad_b") == []
    assert judged(TWO, x=formula, y="grads[0] + grads[1]") == []


def test_an_argument_or_a_return_claims_its_name():
    schema = (
        "f(Tensor grad_output, Tensor grad_weight) -> (Tensor weight, Tensor grad_x)"
    )
    formula = "grads[0] * grad_output + grads[1] * grad_weight * grad_x"
    assert grad_usage(entry(schema, grad_output=formula)) == GradUsage(
        False, 2, (0, 1), ()
    )
    assert judged(schema, grad_output=formula) == []


def test_a_let_claims_its_name():
    op = entry(
        TWO, library_form, let={"grad_output": "grads[0] + grads[1]"}, x="grad_output"
    )
    assert grad_usage(op) == GradUsage(False, 2, (0, 1), ())


def test_grad_output_is_a_named_gradient_beside_other_outputs():
    several = entry(
        "f(Tensor x) -> (Tensor output, Tensor b)", x="grad_output + grad_b"
    )
    assert grad_usage(several) == GradUsage(False, 0, (), ("grad_output", "grad_b"))
    sole = entry("f(Tensor x) -> Tensor output", x="grad_output + grad")
    assert grad_usage(sole) == GradUsage(True, 0, (), ())


def test_usage_spans_formulas_and_lets_but_not_forward_mode():
    op = entry(THREE, let={"u": "grads[2]"}, x="u + grads[0]", y="grads[1]", a="grad")
    assert grad_usage(op) == GradUsage(False, 3, (2, 0, 1), ())


def test_usage_cannot_be_changed():
    with pytest.raises(dataclasses.FrozenInstanceError):
        grad_usage(entry(ONE, x="grad")).uses_grad = False


@both_forms
@pytest.mark.parametrize(
    ("keys", "mark", "other"),
    [
        ({"x": "grad + grads[1]"}, "grad", "grads[1]"),
        ({"x": "grads[1]", "y": "grad"}, "grad", "grads[1]"),
        ({"x": "grad_output + grads[1]"}, "grad_output", "grads[1]"),
        ({"x": "helper(grads) + grad"}, "grad", "grads"),
        ({"x": "grad + grads[0]"}, "grad", "grads[0]"),
        ({"let": {"u": "grad"}, "x": "u + grads[1]"}, "grad", "grads[1]"),
        ({"x": "grad + grad_b"}, "grad", "grad_b"),
        ({"x": "grad_b", "y": "grads[0]"}, "grads[0]", "grad_b"),
        ({"x": "grad_a + helper(grads)"}, "grads", "grad_a"),
        ({"x, y": "(grad_result1, grad)"}, "grad", "grad_result1"),
    ],
)
def test_a_mixture_is_one_error_that_shows_both_places(form, keys, mark, other):
    (finding,) = check_grad_usage(entry(TWO, form, **keys))
    assert (finding.rule, marked(finding)) == ("mixed-grad-usage", mark)
    assert [spelling(label.span) for label in finding.labels] == [other]


@both_forms
@pytest.mark.parametrize("schema", [ONE, TWO])
def test_only_the_first_gradient(form, schema):
    found = judged(schema, form, x="grads[0] * y", y="grads[0] * x")
    assert found == [("only-first-grad", "grads[0]")]


@both_forms
@pytest.mark.parametrize(
    ("schema", "formula"),
    [
        (ONE, "grad * grad_output"),
        (ONE, "grad_result"),
        (TWO, "grads[0] + grads[1]"),
        (TWO, "grads[1]"),
        (TWO, "grads[0] + helper(grads)"),
        (TWO, "grads[0] + grads[x.dim()]"),
        (TWO, "grad_a + grad_b"),
        ("f(Tensor x) -> Tensor[]", "grads[0]"),
        ("f(Tensor x) -> Tensor[]", "grads[0] + grads[7]"),
    ],
)
def test_sound_usage(form, schema, formula):
    assert judged(schema, form, x=formula) == []


@both_forms
@pytest.mark.parametrize(
    ("schema", "keys", "index"),
    [
        (ONE, {}, 1),
        (TWO, {}, 2),
        (TWO, {}, -1),
        (THREE, {"output_differentiability": [True, False, True]}, 2),
        (THREE, {"hidden": "b"}, 2),
        ("f(Tensor x) -> (Tensor, int, Tensor)", {}, 2),
    ],
)
def test_an_index_counts_differentiable_outputs_only(form, schema, keys, index):
    formula = f"grads[0] + grads[{index}]"
    found = judged(schema, form, x=formula, **keys)
    assert found == [("grads-index-out-of-range", f"grads[{index}]")]
    assert rules(form(schema, x=formula, **keys)) == ["grads-index-out-of-range"]


def test_a_mixture_does_not_hide_a_wrong_index():
    assert judged(TWO, x="grad + grads[2]") == [
        ("mixed-grad-usage", "grad"),
        ("grads-index-out-of-range", "grads[2]"),
    ]


def test_a_bare_grad_with_several_outputs_needs_a_declaration_in_library_form():
    assert judged(TWO, x="grad") == []
    assert judged(TWO, library_form, x="grad") == [("ambiguous-grad", "grad")]
    assert judged(TWO, library_form, x="grad", hidden="b") == []
    assert (
        judged(TWO, library_form, x="grad", output_differentiability=[False, True])
        == []
    )
    assert judged("f(Tensor x) -> (Tensor, int)", library_form, x="grad") == []


def test_each_dispatch_key_has_its_own_spelling():
    default = {"x": "grads[0] + grads[1]"}
    assert (
        judged(TWO, dispatch={"Default": default, "AutogradCPU": {"x": "grad"}}) == []
    )
    found = judged(TWO, dispatch={"Default": default, "AutogradCPU": {"x": "grads[0]"}})
    assert found == [("only-first-grad", "grads[0]")]


def test_a_formula_that_does_not_parse_leaves_the_others_judged():
    (op,) = read(pytorch_form(TWO, x="grad + grads[1]", y="grad +")).ops
    assert [finding.rule for finding in check_grad_usage(op)] == ["mixed-grad-usage"]


def test_pytorchs_entries_are_sound_and_use_every_spelling(pytorch_derivatives):
    ops = read(pytorch_derivatives.read_bytes()).ops
    assert [finding for op in ops for finding in check_grad_usage(op)] == []
    usages = {op.name: grad_usage(op) for op in ops}
    assert usages["sin"] == GradUsage(True, 0, (), ())
    assert usages["unbind.int"].num_grad_uses == 3
    assert usages["_linalg_eigh"].grads_indices == (0, 1)
    assert usages["_linalg_slogdet"].named_grads == ("grad_sign", "grad_logabsdet")
