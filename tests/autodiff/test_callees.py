"""Calls to other ops and branches that hold NaN, against autograd of an equal function."""

from pathlib import Path

import pytest
import torch
import torch.autograd.forward_ad as forward_ad
from torch.testing import assert_close

from tests.support.libraries import TARGETS, load

SPEC = Path(__file__).with_name("callees.yaml")
X = torch.tensor([[0.0, -1, 2, 0.5], [3, 0, -2, 1.5]], dtype=torch.float64)
Y = torch.tensor([0.7, -0.4, 1.3, 2.0], dtype=torch.float64)

pytestmark = pytest.mark.parametrize("target", TARGETS)


def log(x):
    """Zero where the logarithm is not finite."""
    return torch.where(x > 0, x, 1).log()


EQUALS = {
    "calls_eager_slope": lambda x, y: x.sin().square().sum() * y,
    "calls_if_asked": lambda x, y: x.sin() * y.sin(),
    "calls_with_constant": lambda x, y: (x * (x * y).detach()).sin() * y,
    "calls_with_hidden": lambda x, y: (x.exp() * 2).sin() * y,
    "calls_by_kernels": lambda x, y: (x * y).exp().sin(),
    "used_again": lambda x, y: (log(x) * y).sum(-1).sin(),
    "in_condition": lambda x, y: log(x) * y,
    "filled_inside": lambda x, y: (log(x) * y).masked_fill((x > 0) & (y > 1), 2.0),
    "two_masks": lambda x, y: log(x) * torch.where(x > y.abs(), log(x), 1),
    "nested": lambda x, y: torch.where(x > 1, log(x), log(x).sin() * y),
}


def derivatives(function):
    """The first in both modes, and the second in each order of the two."""

    def gradients(outputs, **options):
        total = sum(item.sin().sum() for item in outputs)
        return torch.autograd.grad(total, inputs, materialize_grads=True, **options)

    inputs = [X.clone().requires_grad_(), Y.clone().requires_grad_()]
    first = gradients([function(*inputs)])
    second = gradients(gradients([function(*inputs)], create_graph=True))
    with forward_ad.dual_level():
        output = function(*map(forward_ad.make_dual, inputs, (X.cos(), Y.cos())))
        duals = [output, *gradients([output], retain_graph=True)]
        tangents = [forward_ad.unpack_dual(item).tangent for item in duals]
    return first, second, tangents, gradients(tangents[:1])


@pytest.mark.parametrize("name", EQUALS)
def test_every_mode(target, name):
    op = load(SPEC, "callees", target).function(name)
    assert_close(derivatives(op), derivatives(EQUALS[name]))


@pytest.mark.parametrize("name", ["divides", "calls_in_backward"])
def test_a_missing_gradient_meets_no_infinity(target, name):
    x = X.clone().requires_grad_()
    twice, _ = load(SPEC, "callees", target).function(name)(x, torch.zeros_like(X))
    assert_close(torch.autograd.grad(twice.sum(), x)[0], torch.full_like(X, 2))
