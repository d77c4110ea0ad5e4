import pytest

from tests.checks.linting import (
    library_form,
    lines,
    lint,
    marks,
    pytorch_form,
    rows,
    rules,
)

SCHEMA = "f(Tensor x, Tensor w, Tensor? b, float p=1.0, bool k=False) -> Tensor"
IN_PLACE = "f_(Tensor(a!) x, Tensor w) -> Tensor(a!)"

# The formula, and the write if that is not all of it.
UNSAFE = """
    grad.mul_(2)
    grad.unsqueeze_(0)
    grad.t().mul_(2)
    grad[0].mul_(2)
    grad.real.mul_(2)
    grad.conj().mul_(2)
    grad.detach().mul_(2)
    grad.float().mul_(2)
    grad.contiguous().mul_(2)
    grad.reshape(-1).mul_(2)
    grad.type_as(x).mul_(2)
    grad.sum_to_size(x.shape).mul_(2)
    grad.chunk(2)[0].mul_(2)
    (+grad).mul_(2)
    (grad if k else grad.clone()).mul_(2)
    maybe_multiply(grad, p).mul_(2)
    cat([g.mul_(2) for g in grad.unbind(0)])  g.mul_(2)
    x.mul_(grad)
    result.mul_(grad)
    grad * b.neg_()  b.neg_()
    grad * torch.relu_(x)  torch.relu_(x)
"""
SAFE = """
    grad.clone().mul_(x)
    (grad * 2).t().mul_(x)
    (-grad).masked_fill_(x > 0, 0)
    zeros_like(x).scatter_(0, w, grad)
    empty_like(x).copy_(grad)
    x.clone().zero_().add_(grad)
    grad * x.exp().neg_()
"""


@pytest.mark.parametrize("form", [pytorch_form, library_form])
@pytest.mark.parametrize("row", rows(UNSAFE), ids=lambda row: row[0])
def test_a_write_to_shared_memory(form, row):
    assert marks(form(SCHEMA, x=row[0])) == [("unsafe-in-place", row[-1])]


@pytest.mark.parametrize("formula", lines(SAFE))
def test_a_write_to_a_fresh_tensor(formula):
    assert rules(library_form(SCHEMA, x=formula)) == []


@pytest.mark.parametrize(
    ("let", "keys", "is_unsafe"),
    [
        ({"u": "grad * 2"}, {"x": "u.mul_(w)"}, False),
        ({"u": "grad * 2"}, {"x": "u.mul_(w).view(u.shape)"}, False),
        ({"u": "grad * 2"}, {"x": "u.mul_(w)", "w": "u * x"}, True),
        ({"u": "grad.t()"}, {"x": "u.mul_(w)"}, True),
        ({"u": "grad * 2", "v": "u.t()"}, {"x": "v.mul_(w)", "w": "u * x"}, True),
        ({"u, v": "(grad * w, grad * x)"}, {"x": "u.neg_()", "w": "v.neg_()"}, False),
        ({"u, v": "(grad * w, grad)"}, {"x": "u.neg_()", "w": "v.neg_()"}, True),
    ],
)
def test_a_write_to_a_let(let, keys, is_unsafe):
    assert (
        rules(library_form(SCHEMA, let=let, **keys)) == ["unsafe-in-place"] * is_unsafe
    )


@pytest.mark.parametrize("form", [pytorch_form, library_form])
@pytest.mark.parametrize(
    "helper",
    [
        {"name": "h(Tensor g) -> Tensor", "body": "g.view(-1).mul_(2)"},
        {"name": "h(Tensor(a!) g) -> Tensor", "python": "kernels:h"},
    ],
)
def test_a_write_within_a_helper_is_reported_at_the_call(form, helper):
    assert marks(form(SCHEMA, x="h(grad)"), helpers=[helper]) == [
        ("unsafe-in-place", "h(grad)")
    ]
    assert rules(form(SCHEMA, x="h(grad * 2)"), helpers=[helper]) == []


def test_what_a_cpp_helper_returns_is_its_own():
    assert rules(pytorch_form(SCHEMA, x="helper(grad).mul_(2)")) == []


def test_only_an_in_place_op_may_write_to_its_own_tangent():
    keys = {"x": "grad", "w": "grad"}
    assert rules(library_form(IN_PLACE, result="x_t.add_(w_t)", **keys)) == []
    assert rules(library_form(IN_PLACE, result="w_t.add_(x_t)", **keys)) == [
        "unsafe-in-place"
    ]
    assert rules(library_form(SCHEMA, result="x_t.add_(w_t)", **keys)) == [
        "unsafe-in-place"
    ]


def test_a_forward_may_write_only_to_what_its_schema_marks():
    assert rules(library_form(IN_PLACE, forward="x.add_(w)", x="grad")) == []
    assert rules(library_form(SCHEMA, forward="x.exp().add_(w)", x="grad")) == []
    (finding,) = lint(library_form(IN_PLACE, forward="x.add_(w.t().neg_())", x="grad"))
    assert finding.rule == "undeclared-mutation"
    assert (
        finding.help
        == "work on a copy, or declare `Tensor(a!) w`, or add `consumes: w`"
    )
