"""A derivative that the spec does not give raises, and names the op and the key to add."""

import pytest
import torch
from torch import func
from torch.autograd import forward_ad
from torch.testing import assert_close

from tests.emit.features.loading import leaf


def eager_gradient(loss, input):
    input = input.detach().requires_grad_()
    return torch.autograd.grad(loss(input), input)[0]


def compiled_gradient(loss, input):
    torch.compiler.reset()
    return eager_gradient(
        torch.compile(loss, backend="aot_eager", fullgraph=True), input
    )


def eager_tangent(function, input):
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(input, torch.ones_like(input))
        return forward_ad.unpack_dual(function(dual)).tangent


def compiled(function):
    torch.compiler.reset()
    return torch.compile(function, backend="aot_eager", fullgraph=True)


def eager_second(loss, input):
    input = input.detach().requires_grad_()
    # The other term keeps the gradient differentiable, so a dropped one would go unseen.
    (first,) = torch.autograd.grad(
        loss(input) + input.pow(3).sum(), input, create_graph=True
    )
    return torch.autograd.grad(first.sum(), input)[0]


GRADIENTS = {
    "eager": eager_gradient,
    "func": lambda loss, input: func.grad(loss)(input),
    "vmap": lambda loss, input: func.grad(lambda x: func.vmap(loss)(x).sum())(
        input[None]
    ),
    "compiled": compiled_gradient,
}
TANGENTS = {
    "eager": eager_tangent,
    "func": lambda function, input: func.jvp(function, (input,), (input,)),
    "jacfwd": lambda function, input: func.jacfwd(function)(input),
    "compiled": lambda function, input: compiled(
        lambda x: func.jvp(function, (x,), (x + 1,))
    )(input),
}
SECONDS = {
    "eager": eager_second,
    "func": lambda loss, input: func.jacrev(func.grad(loss))(input),
    "hessian": lambda loss, input: func.hessian(loss)(input),
    "compiled": lambda loss, input: compiled(func.jacrev(func.grad(loss)))(input),
}


def values(*shape):
    return leaf(*shape).detach()


def raises(pattern):
    return pytest.raises(RuntimeError, match=f"(?s){pattern}")


@pytest.mark.parametrize("way", GRADIENTS)
def test_an_input_with_no_formula(ops, way):
    op, input = ops.half_known, values(3)
    with raises("::half_known has no formula for `weight`; add `weight: "):
        GRADIENTS[way](lambda weight: op(input, weight).sum(), values(3))


@pytest.mark.parametrize("way", GRADIENTS)
def test_the_other_input_still_has_its_gradient(ops, way):
    op, weight = ops.half_known, values(3)
    gradient = GRADIENTS[way](lambda input: op(input, weight).sum(), values(3))
    assert_close(gradient.flatten(), weight)


def test_a_missing_formula_raises_only_if_it_is_asked_for(ops):
    input, weight = leaf(3), leaf(3)
    output = ops.half_known(input, weight).sum()
    output.backward(inputs=[input], retain_graph=True)
    assert_close(input.grad, weight.detach())
    with raises("no formula for `weight`"):
        output.backward()


@pytest.mark.parametrize("way", GRADIENTS)
def test_not_implemented(ops, way):
    op, input = ops.unfinished, values(3)
    with raises("unfinished for weight"):
        GRADIENTS[way](lambda weight: op(input, weight).sum(), values(3))


@pytest.mark.parametrize("way", TANGENTS)
def test_forward_mode_with_no_formula(ops, way):
    op, weight = ops.fused_wave, values(3)
    with raises("::fused_wave has no forward-mode formula; add `output: "):
        TANGENTS[way](lambda input: op(input, weight), values(3))


@pytest.mark.parametrize("way", TANGENTS)
def test_a_tangent_that_the_formula_ignores(ops, way):
    op, input = ops.half_known, values(3)
    with raises(
        "::half_known has no forward-mode formula for `weight`; use `weight_t`"
    ):
        TANGENTS[way](lambda weight: op(input, weight), values(3))


@pytest.mark.parametrize("way", ["eager", "func", "compiled"])
@pytest.mark.parametrize("name", ["fused_wave", "let_wave"])
def test_a_second_derivative_through_an_opaque_kernel(ops, name, way):
    op, weight = getattr(ops, name), values(3)
    with raises(
        f"`raw_wave_backward` of [^;]*::{name}[^;]* is opaque.*`differentiable: true`"
    ):
        SECONDS[way](lambda input: op(input, weight).sum(), values(3))


@pytest.mark.parametrize("way", ["eager", "func"])
def test_a_second_derivative_through_an_op_helper(ops, way):
    op, input = ops.dispatched_sine, values(3)
    assert_close(GRADIENTS[way](lambda input: op(input).sum(), input), input.cos())
    with raises("`dispatched_cosine` of .*::dispatched_sine is opaque"):
        SECONDS[way](lambda input: op(input).sum(), input)


@pytest.mark.parametrize("way", SECONDS)
def test_a_second_derivative_through_a_hidden_value(ops, way):
    op = ops.guarded_wave
    with raises("::guarded_wave has no second derivative.*hidden `sine`.*`grad_sine`"):
        SECONDS[way](lambda input: op(input, input).sum(), values(3))


@pytest.mark.parametrize("outer", [func.jacfwd, func.jacrev])
def test_a_derivative_of_a_tangent_through_a_hidden_value(ops, outer):
    op = ops.guarded_wave
    with raises("::guarded_wave has no second derivative"):
        outer(func.jacfwd(lambda input: op(input, input)))(values(3))


def test_a_hidden_value_that_is_detached_counts_as_constant(ops):
    input, weight = leaf(3), leaf(3)
    output = ops.detached_wave(input, weight).sum()
    (first,) = torch.autograd.grad(output, weight, create_graph=True)
    assert_close(first, input.sin())
    assert not first.requires_grad


@pytest.mark.parametrize("way", GRADIENTS)
def test_a_complex_input(ops, way):
    op, input = ops.exponential, torch.randn(3, dtype=torch.complex128)
    assert_close(op(input), input.exp())
    with raises("::exponential has no complex derivative.*`complex: true`"):
        GRADIENTS[way](lambda input: op(input).abs().sum(), input)


def test_a_complex_constant(library):
    with raises("::scale.Scalar has no complex derivative"):
        library.function("scale.Scalar")(leaf(3), 1j)


def test_a_missing_fake(ops):
    assert_close(ops.needs_fake(torch.zeros(3), torch.ones(3)), torch.zeros(3))
    with raises("`raw_without_fake` of .*::needs_fake has no `fake`"):
        ops.needs_fake(torch.empty(3, device="meta"), torch.empty(3, device="meta"))
    op = ops.needs_fake
    with raises("`raw_without_fake` of .*::needs_fake has no `fake`"):
        compiled(lambda input: op(input, input))(torch.ones(3))


def test_a_missing_op(ops):
    with raises("::needs_op needs the op features_support::nowhere"):
        ops.needs_op(leaf(3))
