"""Derived formulas are short, and overflow no sooner than autograd's."""

import functools

import pytest
import torch
import yaml
from torch.testing import assert_close

from tests.ops.entries import write_spec
from tests.ops.forwards import in_pytorch
from tests.support.command_line import derivgen
from tests.support.libraries import OUTPUT, load, overwriting_all

_SCALE = "(x.square().mean(-1, keepdim=True) + 1e-6).rsqrt()"
# Each forward, and the gradient of `x`.
FORMULAS = {
    "x * x": "grad * x * 2",
    "-(x * 3) * 2": "grad * -6",
    "(y - x).square().sum()": "grad * (y - x) * -2",
    "x.square().mean()": "grad / x.numel() * 2 * x",
    "x * x.sin()": "grad * (x * x.cos() + x.sin())",
    "x - x.mean(1, keepdim=True)": "grad - grad.mean(1, keepdim=True)",
    "(x > 0) * x + (x > 1) * x": "grad * (x > 0) + grad * (x > 1)",
}
# With the size of `x` and of the gradient, at which another order would leave float16.
EDGES = {
    "x.square().sum()": (0.01, 40000.0),
    "x * x * x + x.sin()": (30.0, 1e-3),
    "x.abs().add(1e-4).rsqrt()": (1e-3, 1e-3),
    "(x * 1000 + x * y * 1000).tanh() / 1000": (1e-3, 1000.0),
    f"x * {_SCALE}": (100.0, 1e-2),
    f"x * {_SCALE} * y": (0.03, 50.0),
}
_NAMES = {forward: f"f{at}" for at, forward in enumerate(FORMULAS | EDGES)}


@functools.cache
def _spec():
    entries = (
        {"name": f"{name}(Tensor x, Tensor y) -> Tensor", "forward": forward}
        for forward, name in _NAMES.items()
    )
    return write_spec(
        OUTPUT / "simplified.yaml",
        [entry | {"x": "auto", "y": "non_differentiable"} for entry in entries],
    )


@pytest.mark.parametrize("forward", FORMULAS)
def test_a_gradient_reads_as_a_person_would_write_it(forward):
    (entry,) = yaml.safe_load(derivgen("derive", _NAMES[forward], _spec()).stdout)
    assert entry["x"] == FORMULAS[forward]


@pytest.mark.parametrize("forward", EDGES)
def test_float16_is_finite_and_near_where_autograds_is(forward):
    op = overwriting_all(load(_spec(), "simplified", "python")).function(
        _NAMES[forward]
    )
    torch.manual_seed(0)
    size, weight = EDGES[forward]
    x, y = ((torch.rand(3, 8) + 0.5) * size).half(), torch.randn(3, 8).half()

    def gradient(function, dtype):
        input = x.to(dtype).requires_grad_()
        result = function(input, y.to(dtype))
        signs = (-1) ** torch.arange(result.numel()).view(result.shape)
        return torch.autograd.grad(result, input, (signs * weight).to(dtype))[0]

    def eager(x, y):
        return in_pytorch(forward, {"x": x, "y": y})

    exact = gradient(eager, torch.float64)
    limit = 0.01 * exact.abs().max()
    assert_close(gradient(op, torch.float16).double(), exact, rtol=0, atol=limit)
