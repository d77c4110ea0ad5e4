"""The keys of an entry, and the names that PyTorch's format gives a formula."""

import pytest
import torch
from torch.testing import assert_close

from tests.emit.features.loading import leaf


def gradient(output, input, **options):
    return torch.autograd.grad(output.sum(), input, **options)[0]


def test_non_differentiable(ops):
    input, factor = leaf(3), leaf(3)
    assert not ops.constant_factor(input.detach(), factor).requires_grad
    ops.constant_factor(input, factor).sum().backward()
    assert_close(input.grad, factor.detach())
    assert factor.grad is None
    ones = torch.ones_like(input)
    _, tangent = torch.func.jvp(ops.constant_factor, (input, factor), (ones, ones))
    assert_close(tangent, factor)


def test_output_differentiability(ops):
    input = leaf(3)
    exponential, floor = ops.exp_and_floor(input)
    assert not floor.requires_grad
    assert_close(gradient(exponential, input), input.exp())


def test_grads_counts_the_differentiable_outputs(ops):
    input = leaf(3).detach().abs().requires_grad_()
    floor, double, root = ops.floor_and_pair(input)
    assert not floor.requires_grad
    assert_close(gradient(double * 10 + root, input), 20 + 0.5 / input.sqrt())


def test_a_missing_gradient_does_not_turn_infinity_into_nan(ops):
    input = torch.zeros(2, requires_grad=True)
    assert gradient(ops.floor_and_pair(input)[1], input).tolist() == [2, 2]


def test_a_condition(ops):
    input = leaf(3)
    assert not ops.sometimes(input, False).requires_grad
    assert gradient(ops.sometimes(input, True), input).tolist() == [2, 2, 2]


@pytest.mark.parametrize(("used", "expected"), [((0,), 101), ((1,), 2), ((0, 1), 3)])
def test_a_kernel_gets_zeros_or_nothing_for_a_missing_gradient(ops, used, expected):
    input = leaf(2)
    outputs = ops.two_ways(input)
    assert gradient(sum(outputs[at] for at in used), input).tolist() == [expected] * 2


@pytest.mark.parametrize(("used", "expected"), [((0,), 1), ((1,), 7), ((0, 1), 14)])
def test_defined_sees_the_truth(ops, used, expected):
    input = leaf(1)
    outputs = ops.aware(input)
    assert gradient(sum(outputs[at] for at in used), input).item() == expected


def test_retain_variables(ops):
    input = leaf(1)
    output = ops.retaining(input)
    assert gradient(output, input, retain_graph=True).item() == 2
    assert gradient(output, input).item() == 1


def test_wrap_opt_if(ops):
    input, factor = leaf(3), leaf(3).detach()
    assert_close(gradient(ops.wrapped(input, factor, True), input), factor)
    output = ops.wrapped(input, factor, False)
    factor.add_(1)  # It was not saved, so this goes unnoticed.
    assert gradient(output, input).tolist() == [2, 2, 2]


def test_dispatch(ops):
    input = leaf(3)
    output = ops.by_device(input)
    assert output.grad_fn.name() == "ByDeviceBackwardAutogradCPU0"
    assert gradient(output, input).tolist() == [5, 5, 5]
    output = ops.by_device(torch.empty(3, device="meta", requires_grad=True))
    assert output.grad_fn.name() == "ByDeviceBackward0"


def test_hidden_returns_are_left_out(library):
    for op in library.function("fused_wave"), library.overload("fused_wave"):
        assert isinstance(op(leaf(3), leaf(3)), torch.Tensor)


def test_the_user_s_own_op_keeps_its_hidden_returns(library):
    input = leaf(3)
    output, _ = library.overload("external_hidden")(input)
    assert_close(gradient(output, input), input.cos())
    if library.module:
        assert_close(library.module.external_hidden(input), output)


@pytest.mark.parametrize("is_mapped", [False, True])
def test_autocast_casts_the_inputs(ops, is_mapped):
    op = torch.vmap(ops.let_wave, (0, None)) if is_mapped else ops.let_wave
    input, weight = leaf(2, 3, dtype=torch.bfloat16), leaf(3, dtype=torch.float32)
    with torch.autocast("cpu", torch.bfloat16):
        output = op(input, weight)
    assert_close(output, input.float().sin() * weight)
    assert_close(gradient(output, input), (input.float().cos() * weight).bfloat16())


@pytest.mark.parametrize(
    "mode", [torch.enable_grad, torch.no_grad, torch.inference_mode]
)
def test_a_formula_runs_under_autocast(ops, mode):
    input, weight = leaf(2, 3, dtype=torch.float32), leaf(4, 3, dtype=torch.float32)
    with mode(), torch.autocast("cpu", torch.bfloat16):
        assert_close(ops.matrix_product(input, weight), input @ weight.t())


@pytest.mark.parametrize("is_compiled", [False, True])
def test_backward_runs_under_the_autocast_of_forward(ops, is_compiled):
    op = ops.matrix_product
    if is_compiled:
        torch.compiler.reset()
        op = torch.compile(lambda *inputs, op=op: op(*inputs), backend="aot_eager")
    inputs = leaf(2, 3, dtype=torch.float32), leaf(4, 3, dtype=torch.float32)
    with torch.autocast("cpu", torch.bfloat16):
        outputs = op(*inputs), inputs[0] @ inputs[1].t()
    assert_close(*outputs)
    assert_close(*(torch.autograd.grad(output.sum(), inputs) for output in outputs))


def test_torch_func_under_autocast(ops):
    inputs = leaf(2, 3, dtype=torch.float32), leaf(4, 3, dtype=torch.float32)
    with torch.autocast("cpu", torch.bfloat16):
        ours = torch.func.grad(lambda *inputs: ops.matrix_product(*inputs).sum())(
            *inputs
        )
        theirs = torch.func.grad(lambda input, weight: (input @ weight.t()).sum())(
            *inputs
        )
    assert_close(ours, theirs)


def test_backward_ignores_an_autocast_that_forward_did_not_have(ops):
    input, weight = leaf(2, 3, dtype=torch.float32), leaf(4, 3, dtype=torch.float32)
    output = ops.matrix_product(input, weight)
    with torch.autocast("cpu", torch.bfloat16):
        result = gradient(output, input)
    assert_close(result, weight.sum(0).expand(2, 3))


def test_a_cast_inside_an_op_is_not_cached_for_later_ops(ops):
    input, weight = leaf(3, 3, dtype=torch.float32), leaf(3, 3, dtype=torch.float32)
    with torch.autocast("cpu", torch.bfloat16):
        ops.matrix_product(input, weight)
        later = input @ torch.eye(3)
    assert gradient(later, input).unique().item() == 1
