"""What names mean in each kind of formula, and what each key needs of its value."""

import pytest

from tests.checks.linting import library_form, marked, pytorch_form, resolve
from tests.frontend.resolve.resolving import show

ONE = "f(Tensor x, Tensor w, Tensor mask, int n) -> Tensor"
THREE = "f(Tensor x, Tensor w) -> (Tensor a, Tensor b, Tensor c)"
IN_PLACE = "f_(Tensor(a!) self) -> Tensor(a!)"
LISTS = "f(Tensor[] xs) -> Tensor[]"


def variant(schema, form=pytorch_form, **keys):
    resolved = resolve(form(schema, **keys))
    assert not resolved.spec.diagnostics and not resolved.diagnostics
    return resolved.ops[0].variants[0]


def gradient(schema, **keys):
    return show(variant(schema, **keys).gradients[0].value)


def tangent(schema, **keys):
    return show(variant(schema, **keys).tangents[0].value)


def mistakes(schema, form=library_form, **keys):
    return [
        (item.rule, marked(item)) for item in resolve(form(schema, **keys)).diagnostics
    ]


def test_grads_skips_the_outputs_that_are_not_differentiable():
    flags = [True, False, True]
    shown = gradient(THREE, x="grads[1] * result1", output_differentiability=flags)
    assert shown == "mul.Tensor(gradient:c, output:b)"


@pytest.mark.parametrize(
    ("keys", "outputs"),
    [
        ({"x": "grad"}, (0,)),
        ({"x": "grad_b"}, (0, 1, 2)),
        ({"x": "grad", "output_differentiability": [False, True, False]}, (1,)),
        ({"x": "grad_a", "hidden": ["b", "c"]}, (0,)),
        ({"x": "grad_a + grad_c", "hidden": ["b", "c"]}, (0, 2)),
    ],
)
def test_which_outputs_are_differentiable(keys, outputs):
    assert variant(THREE, **keys).outputs == outputs


def test_the_mask_follows_the_key_and_in_a_let_the_schema():
    keys = {"let": {"u": "grad_input_mask"}, "w, x": "helper(grad_input_mask, u)"}
    resolved = variant(ONE, **keys)
    assert show(resolved.gradients[0].value) == "unknown([needs:w, needs:x], let:u)"
    assert show(resolved.lets["u"].value) == "[needs:x, needs:w]"


def test_primals_and_tangents():
    shown = tangent(ONE, x="grad", mask="non_differentiable", result="x_t * x_p * mask")
    assert shown == "mul.Tensor(mul.Tensor(tangent:x, x), mask)"


def test_an_in_place_op_sees_self_from_before_and_after_the_write():
    assert tangent(IN_PLACE, self="grad", result="self_t * self_p") == (
        "mul.Tensor(tangent:self, output:result)"
    )
    assert tangent(
        IN_PLACE, self="grad", result="original_self_t * original_self_p"
    ) == (
        "let(local:original_tangent, clone(tangent:self), "
        "mul.Tensor(local:original_tangent, self))"
    )


def test_auto_linear_is_the_op_on_its_tangents():
    assert tangent(ONE, x="grad", result="auto_linear") == "f(tangent:x, w, mask, n)"


def test_a_formula_for_a_list_may_speak_of_one_item():
    assert gradient(LISTS, xs="grads[i] * xs[i]") == (
        "each(local:i, length(xs), "
        "mul.Tensor(item(gradient:result, local:i), item(xs, local:i)))"
    )


@pytest.mark.parametrize("formula", ["(grad, None)", "grad, Tensor()"])
def test_a_joint_formula_is_a_tuple(formula):
    assert gradient(ONE, **{"x, w": formula}) == "tuple(gradient:result, None)"


@pytest.mark.parametrize(
    ("keys", "rule", "mark"),
    [
        ({"x": "grad * x_p"}, "tangent-in-backward", "x_p"),
        ({"let": {"u": "x_t"}}, "tangent-in-backward", "x_t"),
        ({"x": "grad", "result": "grad_output"}, "grad-in-forward", "grad_output"),
        ({"x": "grad", "result": "x_t * x"}, "bare-input-in-forward", "x"),
        ({"mask": "non_differentiable", "result": "mask_t"}, "unknown-name", "mask_t"),
        ({"let": {"u": "grad"}, "x": "u", "result": "x_t * u"}, "unknown-name", "u"),
        ({"forward": "x * result"}, "unknown-name", "result"),
        ({"x": "grad * result0"}, "index-out-of-range", "result0"),
        (
            {"x": "grad * grad_input_mask[1]"},
            "index-out-of-range",
            "grad_input_mask[1]",
        ),
        ({"x, w": "grad"}, "wrong-value-count", "grad"),
        ({"x": "(grad, grad)"}, "wrong-value-count", "(grad, grad)"),
        ({"forward": "x.max(0)"}, "wrong-value-count", "x.max(0)"),
        ({"x": "n"}, "wrong-type", "n"),
        ({"output_differentiability": ["x"]}, "wrong-type", "x"),
    ],
)
def test_a_name_or_a_value_in_the_wrong_formula(keys, rule, mark):
    assert mistakes(ONE, **keys) == [(rule, mark)]


def test_the_gradient_of_an_output_that_has_none():
    flags = [True, False, True]
    found = mistakes(THREE, x="grad_b", output_differentiability=flags)
    assert found == [("unknown-name", "grad_b")]


@pytest.mark.parametrize(
    "argument", ["Array z", "int z=0.5", "int[] z=[a]", "bool z=None"]
)
def test_only_library_form_needs_pytorchs_types_and_defaults(argument):
    schema = f"f(Tensor x, {argument}) -> Tensor"
    assert mistakes(schema) == [("invalid-schema", "z")]
    assert mistakes(schema, pytorch_form) == []


@pytest.mark.parametrize(
    ("form", "schema", "keys", "is_twin"),
    [
        (pytorch_form, "sin(Tensor self) -> Tensor", {}, True),
        (pytorch_form, "sin( Tensor input )->Tensor", {}, True),
        (pytorch_form, "sin(Tensor self, int n) -> Tensor", {}, False),
        (pytorch_form, "sin(Tensor self) -> Tensor", {"forward": "self.cos()"}, False),
        (library_form, "sin(Tensor self) -> Tensor", {}, False),
    ],
)
def test_a_twin_has_an_aten_ops_schema(form, schema, keys, is_twin):
    assert bool(resolve(form(schema, **keys)).ops[0].twin) is is_twin
