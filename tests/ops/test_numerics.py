"""Derived ops at the ends of the range, in half precision, and on operands that mislead."""

import functools
import math

import pytest
import torch
from torch.autograd import forward_ad

from tests.ops import acceptance, precision, sweeping
from tests.ops.forwards import derive, draw_arguments
from tests.support.libraries import TARGETS

F16, BF16, F32, F64 = torch.float16, torch.bfloat16, torch.float32, torch.float64
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

# A forward of `x`, and values at which something inside overflows though it does not.
SURVIVED = [
    ("x / (1 + (-x).exp())", F32, [-95, -300]),
    ("x / (1 + (-x).exp())", F16, [-12, -20]),
    ("1 - 2 / ((2 * x).exp() + 1)", F32, [50, -50]),
    ("x * (1 + x.exp()).log().tanh()", F32, [100, -100]),
    ("(1 + 2 ** -x) ** -2", F32, [-200]),
    ("(-x.exp() * x).exp()", F32, [100]),
    ("1 / x.cosh().square() + x.sinh().atan()", F32, [100, -100]),
    ("1 / (1 + x.exp() / (x - 1)).sum()", F32, [100, 2]),
    ("(x.expm1() * 2 - 1).clamp(max=0)", F32, [100]),
    ("x * (x + 0.04 * x**3).tanh() + (0.04 * x * x * x).sigmoid()", F16, [200, 2000]),
    ("F.gelu(x, approximate='tanh')", F16, [-70, 256]),
    ("F.gelu(x, approximate='tanh')", F32, [1e20, -1e20]),
]
# Its rule must not overflow or cancel, since its function does not.
EXTREME = [
    ("x.exp().asinh()", F32, [48, 80]),
    ("x.exp().asinh()", F16, [6, 10]),
    ("x.asin() + x.atanh()", F32, [1 - 3 * 2**-14, 3 * 2**-14 - 1]),
    ("x.log10() * 1000", F16, [60000]),
    ("((x / 1024).rsqrt() + (x / 1024).reciprocal()) / 1024", F16, [0.5]),
    ("x.prod() * 2", F32, [1e-15, 1e-15, 1e20, 1e20]),
    ("x.sinc()", F32, [1e-4, 0.01, 0.2]),
    ("torch.special.erfcx(x)", F32, [30, 1e4]),
    ("torch.special.log_ndtr(x)", F32, [-1e4, -30, 3]),
]
# Forward overflows or has a pole, which the gradient must not hide.
SPOILT = [
    ("x.exp().exp()", 100),
    ("(x.exp() - 1).clamp(min=0)", 100),
    ("(-x.exp()).clamp(max=0)", 100),
    ("x.exp() + 1 / x.exp()", 100),
    ("1 / (x.exp() - x.cosh())", 100),
    ("1 / (1 + x.exp() / x)", 0),
]
# One bound rounds down in bfloat16, and the other up.
BOUNDED = [
    "F.hardtanh(x, 0.3, 0.9) * y",
    "(F.threshold(x, 0.9, 0) + F.threshold(x, 0.3, 0)) * y",
    "(F.hardshrink(x, 0.9) + F.hardshrink(x, 0.3)) * y",
    "(F.softshrink(x, 0.9) + F.softshrink(x, 0.3)) * y",
    "x.clamp(0.3, 0.9) * y",
    "x.logit(0.3) * y",
]
STEPS = [
    "(x / y).round() * y",
    "x.div(y, rounding_mode='floor') * y",
    "y.copysign(x)",
    "y * (x.sign() if p > 0 else x)",
]
CUT = "y * (x > 0) * x.detach() * x.long()"
# The quick part of the sweeps.
SWEPT = [
    "F.gelu(x, approximate='tanh') * y",
    "F.pairwise_distance(x, y)",
    "x.std(0)",
    "F.cosine_similarity(x, y)",
    "F.l1_loss(x, y)",
    "F.mse_loss(x, y)",
    "F.triplet_margin_loss(x, y, probs)",
    "F.cosine_embedding_loss(x, y, labels % 2 * 2 - 1)",
    "F.binary_cross_entropy_with_logits(x, probs)",
    "torch.binary_cross_entropy_with_logits(x, probs, None, None, 1)",
    "torch.quantile(x, 0.3, -1)",
    "F.scaled_dot_product_attention(q, k, v, is_causal=True)",
    "torch.linalg.inv(matrix)",
    "torch.linalg.vecdot(x.sin(), y)",
    "torch.einsum('ij,k->ijk', x, w)",
    "F.max_pool3d(x[None, None], (1, 2, 2))",
]
WEIGHTED = "F.cross_entropy(x, labels, weight=w)"
EQUAL_ROWS = "F.pairwise_distance(x, x.detach())"
# Backward computes a value again, and meets one that forward rounded.
MAGNIFIED = [
    "(x / 0.07).logsumexp(-1)",
    "(x * 3.3).log_softmax(-1) * y",
    "torch.logaddexp(x / 0.3, y)",
    "(x / 0.07 - (x / 0.07).amax(-1, keepdim=True)).exp() * y",
]
FRACTIONS = ["(x * 1000.0).frac()", "x * 1000.0 - (x * 1000.0).floor()"]
SPREADS = ["(x * y).std(-1)", "(x * y).var(-1)", "F.layer_norm(x, [x.size(-1)]) * y"]
PROMOTED = ["torch.add(x, labels, alpha=2.5) * x", "torch.xlogy(x, labels) * x"]
AUTOCAST = ["F.l1_loss(x, y)", "F.nll_loss(x.log_softmax(1), labels, weight=w.abs())"]


@functools.cache
def _ops(target):
    tables = (case[0] for case in (*SURVIVED, *EXTREME, *SPOILT))
    formulas = *tables, *BOUNDED, *STEPS, CUT, *SWEPT, WEIGHTED, EQUAL_ROWS
    formulas += (*MAGNIFIED, *FRACTIONS, *SPREADS, *PROMOTED, *AUTOCAST)
    return derive(tuple(dict.fromkeys(formulas)), "numerics", target)


def _gradient(function, arguments, name="x", create_graph=False):
    leaf = arguments[name].clone().requires_grad_()
    total = function(arguments | {name: leaf}).sum()
    return torch.autograd.grad(total, leaf, create_graph=create_graph)[0].detach()


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("formula", "dtype", "values"), SURVIVED + EXTREME)
def test_a_derivative_is_right_where_forward_is(formula, dtype, values, target):
    function, x = _ops(target)[formula], torch.tensor(values, dtype=dtype)
    assert function.reference({"x": x}).isfinite().all()
    expected = _gradient(function.reference, {"x": x.double()})
    # What overflowed on the way leaves zero for a slope that is merely small.
    is_flat = (formula, dtype, values) in SURVIVED
    tolerance = 2e-5 if dtype == F32 else 4e-3
    close = functools.partial(
        torch.testing.assert_close, rtol=tolerance, atol=tolerance * is_flat
    )
    for create_graph in False, True:
        close(_gradient(function, {"x": x}, "x", create_graph).double(), expected)
    with forward_ad.dual_level():
        dual = function({"x": forward_ad.make_dual(x, torch.ones_like(x))})
        tangent = forward_ad.unpack_dual(dual).tangent.double()
    close(tangent, expected if tangent.ndim else expected.sum())


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("formula", "value"), SPOILT)
def test_no_other_infinity_is_hidden(formula, value, target):
    x = torch.full([3], value, dtype=F32)
    assert not _gradient(_ops(target)[formula], {"x": x}).isfinite().any()


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", [F16, BF16])
@pytest.mark.parametrize("formula", BOUNDED)
def test_a_bound_is_rounded_only_where_autograd_rounds_it(formula, dtype, target):
    function = _ops(target)[formula]
    x = torch.tensor([0.3, 0.7, 0.9], dtype=dtype).repeat(64)
    arguments = {"x": x, "y": torch.ones_like(x)}
    expected = _gradient(function.reference, arguments)
    for create_graph in False, True:
        found = _gradient(function, arguments, "x", create_graph)
        torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("formula", [*STEPS, CUT])
def test_a_gradient_is_zeros_or_none_as_autograds_is(formula, target):
    function, arguments = _ops(target)[formula], draw_arguments()
    inputs = [arguments[name].requires_grad_() for name in "xy"]
    found, expected = (
        torch.autograd.grad(item(arguments).sum(), inputs, allow_unused=True)
        for item in (function, function.reference)
    )
    assert (found[0] is None) == (formula == CUT)
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("target", TARGETS)
def test_a_class_weight_sums_its_gradient_in_float32(target):
    function = _ops(target)[WEIGHTED]
    exact = function.own(draw_arguments(4096, 8))
    exact |= {"x": exact["x"].to(BF16).double(), "w": torch.arange(1, 9, dtype=F64)}
    rounded = exact | {name: exact[name].to(BF16) for name in "xw"}
    found, expected = (_gradient(function, item, "w") for item in (rounded, exact))
    assert (found - expected).norm() < 0.01 * expected.norm()


@pytest.mark.parametrize("target", TARGETS)
def test_the_distance_of_equal_rows_has_a_gradient_in_float16(target):
    found = _gradient(_ops(target)[EQUAL_ROWS], {"x": torch.randn(2, 9).half()})
    assert found.tolist() == [[pytest.approx(1 / math.sqrt(9), rel=0.03)] * 9] * 2


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", [F16, BF16])
@pytest.mark.parametrize("formula", MAGNIFIED)
def test_a_value_computed_again_is_what_forward_had(formula, dtype, target):
    function = _ops(target)[formula]
    x = torch.tensor([[1000, 0], [300, 0], [50, -3], [0, 777]], dtype=dtype)
    arguments = {"x": x, "y": torch.ones_like(x)}
    expected = _gradient(function.reference, arguments)
    for create_graph in False, True:
        found = _gradient(function, arguments, "x", create_graph)
        torch.testing.assert_close(found, expected, rtol=0.02, atol=0.02)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", [F16, BF16])
@pytest.mark.parametrize("formula", FRACTIONS)
def test_a_fraction_stays_below_one(formula, dtype, target):
    function, x = _ops(target)[formula], torch.linspace(0, 1, 200).to(dtype)
    assert torch.equal(function({"x": x}), function.reference({"x": x}))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("formula", SPREADS)
def test_equal_numbers_have_no_spread(formula, target):
    x = torch.linspace(0.05, 1000.1, 50)[:, None].repeat(1, 768)
    function, arguments = _ops(target)[formula], {"x": x, "y": torch.ones(768)}
    assert function(arguments).abs().max() < 1e-3
    if "norm" not in formula:  # That divides its rounding by the root of `eps`.
        assert _gradient(function, arguments).sum(-1).abs().max() < 1e-3


@pytest.mark.parametrize("target", TARGETS)
def test_a_deviation_has_the_whole_range(target):
    x = torch.tensor([[1.0, -1.0, 3.0]]) * torch.tensor([[1e20], [1e-25], [1]])
    function, arguments = _ops(target)[SPREADS[0]], {"x": x, "y": torch.ones(3)}
    expected = function.reference(arguments)
    torch.testing.assert_close(function(arguments), expected, rtol=1e-6, atol=0)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("formula", PROMOTED + AUTOCAST)
def test_a_result_has_eagers_dtype(formula, target):
    function = _ops(target)[formula]
    arguments = function.own(draw_arguments(6, 6))
    halves = {name: item.to(BF16) for name, item in arguments.items() if name in "xyw"}
    with torch.autocast("cpu", BF16, enabled=formula in AUTOCAST):
        found, expected = (
            f(arguments | halves) for f in (function, function.reference)
        )
    assert found.dtype == expected.dtype == (F32 if formula in AUTOCAST else BF16)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("sweep", [precision, acceptance], ids=["halves", "operands"])
@pytest.mark.parametrize("formula", SWEPT)
def test_the_quick_part_of_each_sweep(formula, sweep, target):
    subject = sweeping.of_formula(_ops(target)[formula], [(4, 6), (32, 32)])
    assert list(sweep.faults(subject)) == []


def _subject(ours, theirs):
    arguments = {"x": draw_arguments(8, 8)["x"]}
    return sweeping.Subject(
        "", lambda call: ours(call["x"]), lambda call: theirs(call["x"]), [arguments]
    )


@pytest.mark.parametrize(
    ("sweep", "ours", "theirs", "fault"),
    [
        (precision, lambda x: x.float().sin(), torch.sin, "is torch.float32"),
        (precision, lambda x: (x + 100).sub(100).sin(), torch.sin, "is off by"),
        (precision, lambda x: (x * 4096).sin(), lambda x: (x * 1).sin(), "not finite"),
        (acceptance, lambda x: x.sum(-1), lambda x: x.sum(1), "accepts|values"),
        (acceptance, lambda x: x.mean(), lambda x: (x * 1.0).mean(), "refuses"),
        (acceptance, lambda x: x + x.detach(), lambda x: x + x, "gradients"),
    ],
)
def test_each_sweep_can_fail(sweep, ours, theirs, fault):
    found = " ".join(sweep.faults(_subject(ours, theirs)))
    assert any(word in found for word in fault.split("|"))
