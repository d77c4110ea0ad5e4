"""A node computes, copies and keeps only what it must."""

import gc
import sys
import weakref
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import pytest
import torch
from torch.testing import assert_close

from tests.emit.features.loading import leaf, wave


def count_calls(action):
    # Not a dispatch mode, under which the nodes would take another path.
    with torch.autograd.profiler.profile() as profile:
        action()
    return Counter(event.name for event in profile.function_events)


class KernelLog(NamedTuple):
    num_calls: int
    mask: int
    grad_address: int
    input_address: int


def kernel_log(ops):
    return KernelLog(*ops.kernel_log(torch.empty(0)).tolist())


ASKS = {
    "tensor": lambda output, asked: output.backward(inputs=asked),
    "sequence": lambda output, asked: output.backward(inputs=[asked]),
    "grad": lambda output, asked: torch.autograd.grad(output, asked),
}


@pytest.mark.parametrize("route", ["function", "overload"])
@pytest.mark.parametrize("ask", ASKS)
@pytest.mark.parametrize("position", [0, 1])
@pytest.mark.parametrize("is_leaf", [True, False])
def test_only_the_gradient_asked_for_is_computed(
    library, route, ask, position, is_leaf
):
    inputs = [item if is_leaf else item * 1 for item in (leaf(2, 3), leaf(4, 3))]
    output = getattr(library, route)("matrix_product")(*inputs).sum()
    assert count_calls(lambda: ASKS[ask](output, inputs[position]))["aten::mm"] == 1


@pytest.mark.parametrize(("is_frozen", "num_products"), [(False, 2), (True, 1)])
def test_a_frozen_input_has_no_gradient_computed(ops, is_frozen, num_products):
    weight = leaf(4, 3).requires_grad_(not is_frozen)
    output = ops.matrix_product(leaf(2, 3), weight).sum()
    assert count_calls(output.backward)["aten::mm"] == num_products


@pytest.mark.parametrize("name", ["fused_wave", "let_wave"])
def test_a_fused_kernel_is_called_once_on_the_tensors_themselves(ops, name):
    input, grad_output = leaf(2, 3), leaf(2, 3).detach()
    output = getattr(ops, name)(input, leaf(3))
    before = kernel_log(ops)
    calls = count_calls(lambda: output.backward(grad_output))
    addresses = grad_output.data_ptr(), input.data_ptr()
    assert kernel_log(ops) == (before.num_calls + 1, 3, *addresses)
    assert not calls["aten::clone"]


@pytest.mark.parametrize(("position", "mask"), [(0, 1), (1, 2)])
def test_grad_input_mask(ops, position, mask):
    inputs = leaf(2, 3), leaf(3)
    ops.fused_wave(*inputs).sum().backward(inputs=inputs[position])
    assert kernel_log(ops).mask == mask


@pytest.mark.parametrize("style", ["formula", "listed"])
def test_a_formula_does_not_loop_under_vmap(library, style):
    def loss(input, weight):
        return wave(library, style)(input, weight).sum()

    per_row = torch.vmap(torch.func.grad(loss, (0, 1)), (0, None))
    small, large = (
        count_calls(lambda n=n: per_row(leaf(n, 3), leaf(3))) for n in (2, 50)
    )
    assert small["aten::sin"] == large["aten::sin"] > 0


def saved_by(action):
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda _: None):
        action()
    return saved


@pytest.mark.parametrize("route", ["function", "overload"])
def test_a_tensor_is_saved_only_for_a_gradient_that_is_needed(library, route):
    op = getattr(library, route)("matrix_product")
    input, weight = leaf(2, 3), leaf(4, 3)
    assert [item.shape for item in saved_by(lambda: op(input, weight.detach()))] == [
        (4, 3)
    ]
    assert [item.shape for item in saved_by(lambda: op(input.detach(), weight))] == [
        (2, 3)
    ]


@pytest.fixture
def _no_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.usefixtures("_no_collector")
@pytest.mark.parametrize("route", ["function", "overload"])
class TestStorage:
    def test_a_shape_keeps_no_storage(self, library, route):
        source = leaf(2, 3)
        input = source * 1
        storage = weakref.ref(input.untyped_storage())
        output = getattr(library, route)("total")(input)
        del input
        assert storage() is None
        assert_close(torch.autograd.grad(output, source)[0], torch.ones_like(source))

    def test_a_saved_output_makes_no_cycle(self, library, route):
        output = getattr(library, route)("exponential")(leaf(3))
        storage = weakref.ref(output.untyped_storage())
        del output
        assert storage() is None


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096


@pytest.mark.usefixtures("_no_collector")
@pytest.mark.parametrize("style", ["formula", "fused", "in_place"])
@pytest.mark.slow
def test_memory_stays_flat(library, style):
    op, input, weight = wave(library, style), leaf(16, 16), leaf(16)

    def run(num_steps):
        for _ in range(num_steps):
            torch.autograd.grad(op(input, weight).sum(), (input, weight))
        return resident_bytes(), sys.getallocatedblocks()

    before = run(3_000)  # Python's free lists take about 2,000 steps to fill.
    after = run(10_000)
    # One tensor lost in each step would be 20 MB, and one object 10,000 blocks.
    assert after[0] - before[0] < 2_000_000
    assert after[1] - before[1] < 2_000
