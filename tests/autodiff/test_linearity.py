"""A tangent is derived only from a backward that is surely linear in the gradient."""

import json

import pytest

from tests.checks.linting import lint

LINEAR = [
    "grad * x + grad.flip([0]) / x",
    "torch.cat([grad, zeros_like(x)])[:1]",
    "grad if k else zeros_like(x)",
    "torch.einsum('i,i->i', [grad, x])",
    "([grad, x] if k else [grad * 2, x * 2])[0]",
    "torch.stack([item * 2 for item in grad.unbind(0)])",
    "grad * ones_like(grad * grad) * (grad + 1).size(0)",
    "torch.lerp(grad, grad * x, 0.5)",
    "twice(grad)",
]
NOT_SURELY = [
    "grad * x + x",
    "torch.cat([grad, x])[:1]",
    "torch.cat(list(grad.unbind(0)) + list(x.unbind(0)))",
    "grad if k else x",
    "[grad, x][n]",
    "([grad, x] if k else [x, grad])[0]",
    "torch.einsum('i,i->i', [grad, grad])",
    "torch.einsum('i,i->i', grad.unbind(0))",
    "grad.detach()",
    "x * grad.sum().item()",
    "x / grad",
    "grad.div(x, rounding_mode='floor')",
    "grad.sum(dtype=torch.int64)",
    "twice(grad * grad)",
    "x",
    # `lint` lets these pass as linear.
    "grad.nan_to_num()",
    "where(grad == 0, 0, grad)",
    "where(grad.isfinite(), grad, 0)",
    "grad + empty_like(x)",
    "where(x > 0, grad, float('nan'))",
]


@pytest.mark.parametrize("formula", LINEAR + NOT_SURELY)
def test_what_can_be_transposed(formula):
    twice = {"name": "twice(Tensor x) -> Tensor", "x": "grad * 2"}
    entry = {"name": "f(Tensor x, bool k, int n) -> Tensor", "x": formula}
    ops = [twice | {"result": "auto_linear"}, entry | {"result": "auto"}]
    found = {item.rule for item in lint(json.dumps({"namespace": "demo", "ops": ops}))}
    if formula in LINEAR:
        assert not found
    else:
        assert "cannot-derive" in found
