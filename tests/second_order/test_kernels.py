"""Derivatives of derivatives, and those under `torch.func`, run as kernels."""

import pytest
import torch
from torch.func import grad, jvp, vjp, vmap

import derivgen
from derivgen.bench.timing import trace
from tests.emit.loops.comparing import work
from tests.second_order.judging import (
    TARGETS,
    WHOLLY_FUSED,
    arguments_for,
    batch_of,
    first_result,
    load,
    moving,
    of_first,
    on_gradients,
    on_jvp,
    pattern,
)

pytestmark = pytest.mark.cpp


def allocations(function, *arguments):
    """ATen's calls that make a tensor, of which only stand-ins for a shape are expected."""
    return set(trace(lambda: function(*arguments)).aten_calls) - {"zeros", "empty"}


@TARGETS
@pytest.mark.parametrize("name", WHOLLY_FUSED)
def test_a_recorded_backward_is_one_node_with_kernels(name, target):
    arguments = arguments_for(name)
    result, inputs = first_result(load(name, target))(*arguments), moving(arguments)
    seed, found = pattern(result).requires_grad_(), []

    def first():
        found[:] = torch.autograd.grad(result, inputs, seed, create_graph=True)

    def second():
        torch.autograd.grad(
            found, [*inputs, seed], seeds, allow_unused=True, retain_graph=True
        )

    seeds = list(map(pattern, inputs))
    assert "fused" in work(first)
    assert "BackwardBackward0" in found[0].grad_fn.name()
    assert "fused" in work(second)
    assert not allocations(first)


@TARGETS
@pytest.mark.parametrize(
    "name", ["rms_norm", "kernel_sum", "directions", "two_layers", "recurrent"]
)
def test_kernels_run_under_transforms(name, target):
    arguments = [item.detach() for item in arguments_for(name)]
    own, first = of_first(load(name, target), arguments), arguments[0]

    def count(function, *given):
        return work(function, *given).count("fused")

    def loss(point):
        return own(point).sum()

    num_forward = count(own, first)
    assert count(vmap(own), batch_of(first)) == num_forward
    assert count(jvp, own, (first,), (first,)) > num_forward
    assert count(grad(loss), first) > num_forward
    assert count(vjp(loss, first)[1], first.new_ones(())) > 0
    assert count(vmap(grad(loss)), batch_of(first)) == count(grad(loss), first)


@TARGETS
@pytest.mark.parametrize("measure", [on_gradients, on_jvp])
def test_memory_for_pairs_grows_with_the_points(measure, target):
    def peak(count):
        arguments = arguments_for("kernel_sum", N=count, D=count)
        return trace(lambda: measure(load("kernel_sum", target), arguments)).peak_bytes

    assert peak(400) < 5 * peak(100)


@TARGETS
def test_an_entry_without_shapes_records_each_call(target):
    arguments = arguments_for("gated")
    result = load("undeclared", target)(*arguments)
    found = torch.autograd.grad(result.sum(), arguments, create_graph=True)
    assert "Undeclared" not in found[0].grad_fn.name()


def test_a_decorated_function_has_them_too():
    def snake(input, alpha):
        return input + torch.sin(alpha * input) ** 2 / alpha

    op, arguments = derivgen.op(snake), arguments_for("radial_basis", N=19)[::-1]
    # Forward, the derivative, and its backward. The first loss reads the result too.
    for measure, count in (on_gradients, 4), (on_jvp, 3):
        torch.testing.assert_close(measure(op, arguments), measure(snake, arguments))
        assert work(measure, op, arguments).count("fused") == count
