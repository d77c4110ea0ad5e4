"""The kernels against the same nodes without them, on the C++ loops' spec and draws."""

import random

import pytest
import torch
from torch.testing import assert_close

from tests.emit.loops.comparing import (
    assert_same,
    broadcastable,
    compare_each,
    compare_gradients,
    compare_random,
    compare_rows,
    scrambled,
    special_pairs,
)
from tests.emit.loops.fused_spec import ALONG_ROWS, NUM_RANDOM_OPS
from tests.emit.triton.calls import SMALL, values_and_gradients
from tests.emit.triton.loading import DEVICE, DTYPES, with_kernels, without_kernels

# Around a warp, an element-wise tile, and a block of a row.
LENGTHS = [2, 31, 32, 33, 2047, 2048, 2049, 8191, 8192, 8193]


@pytest.mark.parametrize("dtype", DTYPES)
def test_each_function_on_special_values(fused, unfused, dtype):
    first, second = special_pairs(dtype)
    with fused.only_kernels():
        compare_each(fused, unfused, first, second, torch.rand(first.shape) > 0.5)


@pytest.mark.parametrize("seed", range(5))
def test_each_function_broadcasts_and_orders_strides_as_aten_does(fused, unfused, seed):
    generator = random.Random(seed)
    shape = [generator.choice([1, 2, 3, 5, 32]) for _ in range(generator.randint(1, 3))]
    dtype = generator.choice(DTYPES)
    first, second, mask = (
        scrambled(broadcastable(shape, generator), generator, dtype) for _ in range(3)
    )
    compare_each(fused, unfused, first, second, mask > 0)
    # A region runs only if its outputs have one shape.
    with fused.only_kernels():
        compare_each(
            fused, unfused, scrambled(shape, generator, dtype), second, mask > 0
        )


@pytest.mark.slow
@pytest.mark.parametrize("length", LENGTHS)
def test_reductions_at_lengths_around_each_block(fused, unfused, length):
    generator = random.Random(length)
    outer = generator.choice([[3], [2, 3], [35]]) if length < 600 else [1]
    dtype = DTYPES[LENGTHS.index(length) % 3]
    first, second = (scrambled([*outer, length], generator, dtype) for _ in range(2))
    with fused.only_kernels():
        compare_rows(fused, unfused, first, second, torch.randint(length, (*outer, 1)))


def test_reductions_over_several_blocks_and_rows(fused, unfused):
    first, second = torch.randn(2, 2, 65)
    with fused.with_limits(ROW_BLOCK=32, TILE=128), fused.only_kernels():
        compare_rows(fused, unfused, first, second, torch.tensor([[64], [31]]))


def test_a_softmax_over_several_blocks_of_special_values():
    ops, (row,) = with_kernels("corners"), torch.randn(1, 7, 70)
    row[0, :40], row[1, 50], row[2], row[3, 3] = (
        -torch.inf,
        torch.inf,
        -torch.inf,
        torch.nan,
    )
    row[4, 69], row[5, 0], row[6, 0], row[6, 40] = 500, 500, 200, torch.inf
    labels = torch.full((7,), 60)
    with ops.with_limits(**SMALL), ops.only_kernels():
        losses, totals = ops.row_losses(row, labels), ops.log_total(row)
    expected = torch.nn.functional.cross_entropy(row, labels, reduction="none")
    assert_close((losses, totals), (expected, (row * 2).logsumexp(-1)), equal_nan=True)


def test_reductions_on_special_values(fused, unfused):
    first = special_pairs(torch.float32).T
    arguments = first, torch.randn_like(first), torch.randint(2, (len(first), 1))
    for number, uses in enumerate(ALONG_ROWS):
        with fused.only_kernels():
            results = getattr(fused, f"rows{number}")(*arguments)
        wanted = getattr(unfused, f"rows{number}")(*arguments)
        for use, actual, expected in zip(uses, results, wanted, strict=True):
            assert_same(actual, expected, use)


@pytest.mark.slow
@pytest.mark.parametrize("number", range(NUM_RANDOM_OPS))
def test_random_formulas(fused, unfused, number):
    generator = random.Random(number)
    with fused.with_limits(**SMALL), fused.launches() as names:
        for rank in (0, 1, 2, 2, 3):
            shape = [generator.choice([1, 2, 3]) for _ in range(rank - 1)]
            shape += [generator.choice([3, 15, 16, 17, 32, 33])] * bool(rank)
            compare_random(fused, unfused, number, shape, DTYPES[:1] * 2, generator)
    for direction in ("forward", "backward"):
        assert any(name.startswith(f"random{number}_{direction}") for name in names)


@pytest.mark.parametrize("length", LENGTHS)
@pytest.mark.slow
def test_gradients_at_lengths_around_each_block(fused, unfused, length):
    generator = random.Random(length)
    for name in ("siblings", "norm") * 2:
        outer = generator.choice([[], [3], [2, 3], [67]] if length < 600 else [[], [2]])
        with fused.only_kernels():
            compare_gradients(fused, unfused, name, [*outer, length], DTYPES, generator)


@pytest.mark.parametrize("name", ["siblings", "added_norm", "builtin_norm"])
@pytest.mark.parametrize("shape", [(19, 3), (5, 32), (5, 33), (2, 3, 65)])
@pytest.mark.slow
def test_a_program_sums_a_gradient_over_several_tiles(fused, unfused, name, shape):
    arguments = torch.randn(shape), torch.randn(shape[-1])
    with fused.with_limits(**SMALL), fused.only_kernels() as names:
        results = values_and_gradients(getattr(fused, name), arguments)
    assert names == [f"{name}_forward", f"{name}_backward", "add_up"]
    expected = values_and_gradients(getattr(unfused, name), arguments)
    assert_close(results, expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("name", ["biased_norm", "peak_norm", "biased_gelu"])
def test_derived_layers(fused, unfused, name):
    arguments = torch.randn(3, 37), torch.randn(37)
    with fused.with_limits(**SMALL), fused.only_kernels():
        results = values_and_gradients(getattr(fused, name), arguments)
    assert_close(results, values_and_gradients(getattr(unfused, name), arguments))


@pytest.mark.parametrize(
    "shapes",
    [
        [(2, 5, 7), (5, 1)],
        [(2, 5, 7), (2, 1, 7)],
        [(19, 1), (1, 35)],
        [(3, 35), ()],
    ],
)
def test_a_gradient_is_summed_over_any_runs(fused, unfused, shapes):
    arguments = list(map(torch.randn, shapes))
    with fused.with_limits(**SMALL), fused.only_kernels():
        results = values_and_gradients(fused.siblings, arguments)
    assert_close(results, values_and_gradients(unfused.siblings, arguments))


@pytest.mark.parametrize("dim", [0, 1, 2])
def test_a_row_that_is_not_last(fused, unfused, dim):
    arguments = torch.randn(2, 3, 5, 7)

    def run(ops):
        return values_and_gradients(lambda *given: ops.norm(*given, dim), arguments)

    with fused.with_limits(**SMALL), fused.only_kernels():
        results = run(fused)
    assert_close(results, run(unfused))


def test_a_plan_is_for_one_value_of_a_number():
    ops, input = with_kernels("corners"), torch.tensor([1.0, -2.0])
    for divisor in 2.0, 4.0, torch.inf, -torch.inf:
        with ops.only_kernels():
            result = ops.scaled_down(input, divisor)
        assert_close(result, input.sin() / divisor)
        assert torch.equal(result.signbit(), (input.sin() / divisor).signbit())


def test_a_gradient_that_is_passed_on_is_not_copied():
    ops = with_kernels("corners")
    input, bias = (torch.randn(5, device=DEVICE, requires_grad=True) for _ in range(2))
    grad_output = torch.randn(5, device=DEVICE)
    with ops.only_kernels():
        output = ops.module.shifted(input, bias)
        grads = torch.autograd.grad(output, (input, bias), grad_output)
    assert grads[1].data_ptr() == grad_output.data_ptr()


def test_add_up_takes_more_parts_than_it_reads_at_once(fused, unfused):
    arguments = torch.randn(65, 33), torch.randn(33)
    with fused.with_limits(TILE=64), fused.only_kernels():
        results = values_and_gradients(fused.siblings, arguments)
    assert_close(results, values_and_gradients(unfused.siblings, arguments))


@pytest.mark.skipif(DEVICE != "cpu", reason="only the CPU's memory is free until used")
def test_offsets_past_32_bits(fused, unfused):
    memory = torch.empty(2**31 + 8, dtype=torch.float16)
    first = memory.as_strided((3, 5), (2**30 + 1, 1)).copy_(torch.randn(3, 5))
    arguments = first, torch.randn(5)
    with fused.only_kernels():
        results = values_and_gradients(fused.siblings, arguments)
    assert_close(results, values_and_gradients(unfused.siblings, arguments))


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_recomputed_value_equals_the_kept_one(fused, dtype):
    first = torch.randn(100, 8).to(dtype).requires_grad_()
    for op, num_reached in (fused.peak, 1), (fused.tie, 8):
        (grad,) = torch.autograd.grad(op(first).sum(), first)
        assert grad.count_nonzero(-1).min() >= num_reached


@pytest.mark.parametrize(
    "first",
    [
        torch.arange(-2000, 2000).bfloat16(),
        torch.tensor([0, -7, 2**24 + 1, 2**61]),
        torch.tensor([0, -7, 2**30], dtype=torch.int32),
    ],
    ids=["bfloat16", "int64", "int32"],
)
def test_floor_and_integers_are_exact(fused, unfused, first):
    place = 1 if first.is_floating_point() else slice(None)
    assert_close(fused.whole(first)[place], unfused.whole(first)[place], rtol=0, atol=0)


@pytest.mark.parametrize(
    ("name", "shapes", "numbers"),
    [
        ("clash", [(3, 5), (5,)], ()),
        ("shifted", [(3, 5), (3, 5)], ()),
        ("shifted", [(3, 5), (5,)], ()),
        ("shifted", [(3, 5), (3, 1)], ()),
        ("shifted", [(5,), (3, 5)], ()),
        ("flagged", [(7,)], (True,)),
        ("flagged", [(7,)], (False,)),
        ("plane_norm", [(2, 3, 5), (3, 5)], ()),
    ],
)
def test_corners(name, shapes, numbers):
    arguments = list(map(torch.randn, shapes))

    def run(ops):
        op = getattr(ops, name)
        return values_and_gradients(lambda *given: op(*given, *numbers), arguments)

    with with_kernels("corners").only_kernels():
        results = run(with_kernels("corners"))
    assert_close(results, run(without_kernels("corners")))


def test_a_launch_checks_only_the_indices_that_it_uses():
    ops = with_kernels("corners")
    arguments = torch.randn(2, 5), torch.tensor([5, 1]), torch.randn(3)
    with ops.only_kernels():
        results = ops.pick_apart(*arguments)
    assert_close(results, without_kernels("corners").pick_apart(*arguments))
