"""Where autograd gives NaN or is wrong, a rule gives the value from the maths."""

import math

import pytest
import torch
from torch.autograd import forward_ad

from tests.ops.comparing import GRADIENTS, SECOND, TANGENTS, Trial
from tests.ops.entries import write_spec
from tests.ops.forwards import derive
from tests.support.libraries import OUTPUT, load

INF = math.inf
# A forward of `x`, a value of `x`, and the gradient of the forward's sum.
CASES = [
    ("x.logsumexp(-1)", [[-INF, -INF], [0, -INF]], [[0, 0], [1, 0]]),
    ("torch.logaddexp(x[0], x[1])", [[-INF, 0], [-INF, -INF]], [[0, 1], [0, 0]]),
    ("x.logcumsumexp(0)", [-INF, -INF, 0, 0], [0, 0, 1.5, 0.5]),
    ("x[0] ** x[1]", [[0, 0], [0, 2]], [[0, 0], [0, 0]]),
    ("x ** 0 + x ** 1 + x ** 2", [0], [1]),
    ("x.norm() + x.norm(p=3) + x.norm(p=0.5) + x.std()", [0, 0], [0, 0]),
    ("torch.hypot(x[0], x[1]) + torch.atan2(x[0], x[1])", [0, 0], [0, 0]),
    ("x.prod(-1)", [[2, 0, 3], [0, 0, 3]], [[0, 6, 0], [0, 0, 0]]),
    ("x.cumprod(0)", [2, 0, 3, 0], [1, 8, 0, 0]),
    ("torch.xlogy(x[0], x[1])", [0, 0], [0, 0]),
    ("F.elu(x) + F.softplus(x) + F.mish(x) + F.silu(x)", [1000, -1000], [4, 0]),
    ("torch.where(x > 0, x.log(), 0)", [0, -1, 2], [0, 0, 0.5]),
    ("x.sqrt().masked_fill(x <= 0, 1)", [0, -1, 4], [0, 0, 0.25]),
    (
        "torch.linalg.det(x)",
        [[0, 1, 2], [3, 4, 5], [6, 7, 8]],
        [[-3, 6, -3], [6, -12, 6], [-3, 6, -3]],
    ),
    (
        'x[:1].scatter_reduce(0, x[1:].long() * 0, x[1:], "amin", include_self=False)',
        [1, 1, 2],
        [0, 1, 0],
    ),
    ("x[0].clamp(x[1], x[1])", [[0, 3], [2, 2]], [[0, 0], [1, 1]]),
    ("F.hardshrink(x, 0.0) + F.softshrink(x, 0.0)", [0, 1], [2, 2]),
    ("x.nextafter(x.new_zeros([]))", [0, 1], [1, 1]),
    ("torch.cdist(x[:1], x[1:], math.inf)", [[3, 3], [1, 1]], [[0.5] * 2, [-0.5] * 2]),
    ("torch.pdist(x, math.inf)", [[3, 3], [1, 1]], [[0.5] * 2, [-0.5] * 2]),
    ("F.binary_cross_entropy(x[:1].detach(), x[1:])", [0, 0], [0, 100]),
    ("torch.polar(x[0], x[1]).real", [[0, -1], [0, 0]], [[1, 1], [0, 0]]),
    ("torch.heaviside(x[0], x[1])", [[0, 1], [5, 5]], [[0, 0], [1, 0]]),
    (
        "F.batch_norm(x[:1], x[1], x[2], eps=0.0)",
        [[3], [1], [4]],
        [[0.5], [-0.5], [-0.125]],
    ),
    ("torch.linalg.eigh(x).eigenvalues", [[1, 0], [0, 1]], [[1, 0], [0, 1]]),
    ("torch.linalg.svd(x).S", [[1, 0], [0, 1]], [[1, 0], [0, 1]]),
]


def _op(formula):
    formulas = (*(case[0] for case in CASES), "x.sinc()")
    return derive(formulas, "rule_edges", "python")[formula].op


@pytest.mark.parametrize(("formula", "values", "expected"), CASES)
def test_gradient_and_tangent(formula, values, expected):
    x = torch.tensor(values, dtype=torch.float64, requires_grad=True)
    expected = torch.tensor(expected, dtype=torch.float64)
    output = _op(formula)(x)
    (gradient,) = torch.autograd.grad(output, x, torch.ones_like(output))
    torch.testing.assert_close(gradient, expected)
    with forward_ad.dual_level():
        dual = _op(formula)(forward_ad.make_dual(x.detach(), torch.ones_like(x)))
        torch.testing.assert_close(
            forward_ad.unpack_dual(dual).tangent.sum(), expected.sum()
        )


def test_sinc_has_its_curvature_at_zero():
    x = torch.zeros([], dtype=torch.float64)
    curvature = torch.autograd.functional.hessian(_op("x.sinc()"), x)
    assert curvature.item() == pytest.approx(-(math.pi**2) / 3)


def test_a_real_base_with_a_complex_exponent_agrees_with_finite_differences():
    entry = {
        "name": "power(Tensor base, Tensor exponent) -> Tensor",
        "forward": "base ** exponent",
        "derive": True,
        "complex": True,
    }
    spec = write_spec(OUTPUT / "mixed_power.yaml", [entry])
    power = load(spec, "mixed_power", "python").function("power")
    base = torch.tensor([0.5, 2], dtype=torch.float64)
    exponent = torch.tensor([0.3 + 1j, -1 - 0.5j], dtype=torch.complex128)
    stages = [GRADIENTS, SECOND, TANGENTS]
    found = Trial([base, exponent]).finite_differences(
        lambda pair: power(*pair), lambda pair: torch.pow(*pair), stages
    )
    assert found == dict.fromkeys(stages)
