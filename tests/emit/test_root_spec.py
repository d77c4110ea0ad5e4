"""The ops of the root derivatives.yaml."""

import pytest
import torch
from torch.autograd import gradcheck
from torch.autograd.gradcheck import gradgradcheck
from torch.nn import functional
from torch.testing import assert_close

import derivgen
from tests.emit.features.loading import leaf
from tests.support.libraries import ROOT, load_root_spec


def _rotate(input, cos, sin):
    first, second = input.chunk(2, -1)
    return input * cos + torch.cat([-second, first], -1) * sin


_MASK = torch.tensor([[True, False, True], [False, True, True]])
# For each op, its value from built-in ops, and its arguments. A tuple is a shape.
EXACT = {
    "softplus": (functional.softplus, (2, 3), 1.5),
    "swish": (lambda input, beta: functional.silu(input * beta) / beta, (2, 3), 1.5),
    "mish": (functional.mish, (2, 3)),
    "gelu_tanh": (lambda input: functional.gelu(input, approximate="tanh"), (2, 3)),
    "squared_relu": (lambda input: input.clamp(min=0) ** 2, (2, 3)),
    "soft_cap": (lambda input, cap: cap * torch.tanh(input / cap), (2, 3), 2.0),
    "swiglu": (lambda gate, value: functional.silu(gate) * value, (2, 3), (2, 3)),
    "snake": (lambda input, rate: input + torch.sin(rate * input) ** 2, (2, 3), (3,)),
    "project": (functional.linear, (2, 2, 3), (2, 3), (2,)),
    "rms_norm": (
        lambda input, weight, eps: functional.rms_norm(input, [3], weight, eps),
        *((2, 3), (3,), 0.1),
    ),
    "rotary_embedding": (_rotate, (2, 2, 4), (2, 4), (2, 4)),
    "masked_softmax": (
        lambda input, mask: input.masked_fill(~mask, -torch.inf).softmax(-1),
        *((2, 3), _MASK),
    ),
    "reverse_cumsum": (lambda input: input @ input.new_ones(3, 3).tril(), (2, 3)),
    "log_cosh": (lambda input: input.cosh().log(), (2, 3)),
    "safe_norm": (lambda input: input.norm(dim=-1), (2, 3)),
    "sincos": (lambda input: (input.sin(), input.cos()), (2, 3)),
    "multiply_conjugate": (lambda input, other: input * other.conj(), (2, 3), (3,)),
}
COMPLEX = ("reverse_cumsum", "multiply_conjugate")
INEXACT = ("float8_linear", "round_straight_through", "reverse_gradient")


@pytest.fixture
def library(target):
    return load_root_spec(target)


def test_every_op_is_covered():
    names = [op.name for op in derivgen.load(ROOT / "derivatives.yaml").ops]
    assert sorted(names) == sorted([*EXACT, *INEXACT])


@pytest.mark.parametrize(
    ("name", "dtype"),
    [(name, torch.float64) for name in EXACT]
    + [(name, torch.complex128) for name in COMPLEX],
    ids=str,
)
def test_values_and_derivatives(library, name, dtype):
    reference, *arguments = EXACT[name]
    arguments = [
        leaf(*item, dtype=dtype) if isinstance(item, tuple) else item
        for item in arguments
    ]
    op = library.function(name)
    assert_close(op(*arguments), reference(*arguments))
    assert gradcheck(op, arguments, check_forward_ad=True, check_batched_grad=True)
    assert gradgradcheck(op, arguments, check_fwd_over_rev=True)


def test_softplus_does_not_overflow(ops):
    input = torch.tensor([-1000.0, 1000.0], requires_grad=True)
    output = ops.softplus(input)
    output.sum().backward()
    assert (output.tolist(), input.grad.tolist()) == ([0, 1000], [0, 1])


def test_safe_norm_at_zero(ops):
    input = torch.zeros(2, requires_grad=True)
    ops.safe_norm(input).backward()
    assert input.grad.tolist() == [0, 0]


def test_round_straight_through(ops):
    input, grad_output = leaf(5), leaf(5).detach()
    output = ops.round_straight_through(input)
    output.backward(grad_output)
    assert output.equal(input.round())
    assert input.grad.equal(grad_output)


def test_reverse_gradient(ops):
    input, grad_output = leaf(5), leaf(5).detach()
    output = ops.reverse_gradient(input, 2.0)
    output.backward(grad_output)
    assert output.equal(input)
    assert input.grad.equal(grad_output * -2)


def _through(tensor, dtype):
    scale = torch.finfo(dtype).max / tensor.abs().max()
    return (tensor.detach() * scale).to(dtype).float() / scale


def test_float8_linear(ops):
    input, weight, grad_output = (
        leaf(*shape, dtype=torch.float32) for shape in [(6, 8), (5, 8), (6, 5)]
    )
    output = ops.float8_linear(input, weight)
    output.backward(grad_output)
    input8, weight8 = (_through(item, torch.float8_e4m3fn) for item in (input, weight))
    grad8 = _through(grad_output, torch.float8_e5m2)
    assert_close(output, input8 @ weight8.t())
    assert_close(input.grad, grad8 @ weight8)
    assert_close(weight.grad, grad8.t() @ input8)
    assert not torch.allclose(input.grad, grad_output @ weight, atol=1e-3)


def test_a_small_model_trains(ops):
    inputs = torch.randn(64, 4)
    targets = (inputs[:, :1] * inputs[:, 1:2]).tanh()
    gate, value, last = (
        torch.randn(shape) / 3 for shape in [(16, 4), (16, 4), (1, 16)]
    )
    scale, bias = torch.ones(4), torch.zeros(16)
    parameters = [item.requires_grad_() for item in (gate, value, last, scale, bias)]
    optimizer = torch.optim.Adam(parameters, lr=0.02)
    losses = []
    for _ in range(150):
        normalized = ops.rms_norm(inputs, scale)
        hidden = ops.swiglu(
            ops.project(normalized, gate, bias), ops.project(inputs, value)
        )
        loss = ops.log_cosh(ops.float8_linear(ops.mish(hidden), last) - targets).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0] / 20


def test_a_result_that_aten_gives_as_a_view_is_a_tensor_of_its_own(target):
    library = load_root_spec(target)
    inputs = torch.ones(2, 3, 4), torch.ones(5, 4)
    for op in library.function("project"), library.ops.project:
        bias = torch.ones(5, requires_grad=True)
        op(*inputs, bias).mul_(2).sum().backward()
        assert bias.grad.tolist() == [12] * 5
        with torch.autograd.forward_ad.dual_level():
            dual = torch.autograd.forward_ad.make_dual(bias, torch.ones(5))
            tangent = torch.autograd.forward_ad.unpack_dual(op(*inputs, dual)).tangent
        assert tangent.equal(torch.ones(2, 3, 5))
