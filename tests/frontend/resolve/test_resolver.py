"""Helpers: which one a name means, and how a `body` is written out."""

import json

import pytest

from derivgen.ir.graph import Graph
from derivgen.link.callees import Callees
from derivgen.link.linker import Source, link
from tests.checks.linting import library_form, lint, pytorch_form, resolve, rules
from tests.frontend.resolve.resolving import show

SCHEMA = "f(Tensor x, float p) -> Tensor"


def body(signature, formula):
    return {"name": f"{signature} -> Tensor", "body": formula}


def linked(text, **options):
    resolved = resolve(text, **options)
    assert not resolved.diagnostics
    value = resolved.ops[0].variants[0].gradients[0].value
    return link(Graph(), Callees(resolved), [Source(value)]).values[0]


def inlined(text, **options):
    return show(linked(text, **options))


def test_a_bare_name_is_a_helper_then_an_op_then_atens():
    def meaning(formula, helpers=(), names=()):
        others = [{"name": f"{name}(Tensor x) -> Tensor"} for name in names]
        spec = {"helpers": helpers, "ops": [{"name": SCHEMA, "x": formula}, *others]}
        call = resolve(json.dumps(spec)).ops[0].variants[0].gradients[0].value
        return type(call.callee).__name__

    helpers = [body("neg(Tensor g)", "-g")]
    assert meaning("neg(grad)", helpers, ["neg"]) == "Helper"
    assert meaning("neg(grad)", names=["neg"]) == "Op"
    for formula in "at::neg(grad)", "torch.neg(grad)", "grad.neg()", "-grad":
        assert meaning(formula, helpers, ["neg"]) == "AtenFunction"


def test_the_spec_hides_a_helper_file_which_hides_the_general_helpers():
    call = "maybe_multiply(grad, p)"
    in_file = [body("maybe_multiply(Tensor g, float p)", "g / p")]
    in_spec = [body("maybe_multiply(Tensor g, float p)", "-g")]
    assert inlined(pytorch_form(SCHEMA, x=call)).startswith("if(==(p, 1)")
    assert (
        inlined(pytorch_form(SCHEMA, x=call), helpers=in_file)
        == "div.Scalar(gradient:result, p)"
    )
    assert (
        inlined(library_form(SCHEMA, in_spec, x=call), helpers=in_file)
        == "neg(gradient:result)"
    )


def test_overloads_keywords_and_defaults():
    helpers = [
        body("h(Tensor g, float by=2.0)", "g * by"),
        body("h.tensor(Tensor g, Tensor by)", "g / by"),
    ]
    for call, expected in {
        "h(x)": "mul.Scalar(x, 2.0)",
        "h(by=p, g=x)": "mul.Scalar(x, p)",
        "h(x, x)": "div.Tensor(x, x)",
    }.items():
        assert inlined(library_form(SCHEMA, helpers, x=call)) == expected


def test_an_argument_that_the_body_repeats_is_computed_once():
    text = library_form(SCHEMA, [body("h(Tensor g)", "g * g")], x="h(x.exp())")
    first, second = linked(text).operands
    assert first is second
    assert show(first) == "exp(x)"


def test_a_parameter_does_not_capture_the_callers_name():
    helpers = [
        body("h(Tensor x, Tensor y)", "x - y"),
        body("k(Tensor y, Tensor x)", "h(y, x)"),
    ]
    text = library_form(SCHEMA, helpers, x="k(grad, x)")
    assert inlined(text) == "sub.Tensor(gradient:result, x)"


@pytest.mark.parametrize(
    ("helper", "call", "expected"),
    [
        (body("h(Tensor g)", "g"), "h(grad, p)", ("wrong-arguments", "f")),
        (body("h(Tensor g)", "g"), "h(p)", ("wrong-type", "f")),
        (body("h(Tensor g)", "g * x"), "h(grad)", ("unknown-name", "h")),
        (body("h(Tensor g)", "g * grad"), "h(grad)", ("unknown-name", "h")),
        (body("h(Tensor g)", "g.dim()"), "h(grad)", ("wrong-type", "h")),
        (body("h(Array g)", "g"), "h(grad)", ("invalid-schema", "h")),
        (body("h(Tensor g)", "h(g)"), "h(grad)", ("recursive-definition", "h")),
        (
            {"name": "h(Tensor g) -> Tensor", "python": "a:b", "fake": "(g, g)"},
            "h(grad)",
            ("wrong-value-count", "h"),
        ),
    ],
)
def test_a_mistake_belongs_to_the_call_or_to_the_helper(helper, call, expected):
    (finding,) = lint(library_form(SCHEMA, [helper], x=call))
    assert (finding.rule, finding.op, finding.severity) == (*expected, "error")


def test_each_cycle_is_reported_once_with_its_path():
    calls = {
        "a": "b(g)",
        "b": "c(g) + a(g)",
        "c": "d(g)",
        "d": "c(g)",
        "e": "a(g) + d(g)",
    }
    helpers = [body(f"{name}(Tensor g)", formula) for name, formula in calls.items()]
    found = {item.message for item in lint(library_form(SCHEMA, helpers, x="e(grad)"))}
    assert found == {"`a` calls itself: a -> b -> a", "`c` calls itself: c -> d -> c"}


def test_a_cycle_through_an_op():
    text = library_form(SCHEMA, [body("h(Tensor g)", "f(g, 1.0)")], forward="h(x)")
    assert rules(text) == ["recursive-definition"]


def test_a_backward_formula_may_call_its_own_op():
    assert rules(library_form(SCHEMA, forward="x * p", x="f(grad, p)")) == []


def test_helpers_that_double_at_each_level_are_refused():
    helpers = [body("h0(Tensor g)", "g")]
    helpers += [
        body(f"h{n}(Tensor g)", f"h{n - 1}(g) + h{n - 1}(g)") for n in range(1, 16)
    ]
    assert rules(library_form(SCHEMA, helpers, x="h15(grad)")) == ["limit-exceeded"]
