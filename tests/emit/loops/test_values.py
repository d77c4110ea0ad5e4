"""Fused C++ against the Python back end, which makes the same ATen calls one by one."""

import os
import random
import subprocess
import sys

import pytest
import torch
from torch.testing import assert_close

from tests.emit.loops.comparing import (
    DTYPES,
    LENGTHS,
    assert_same,
    broadcastable,
    compare_each,
    compare_gradients,
    compare_random,
    compare_rows,
    gradients,
    scrambled,
    special_pairs,
    work,
)
from tests.emit.loops.fused_spec import (
    ALONG_ROWS,
    ELEMENT_WISE,
    NUM_RANDOM_OPS,
    load_fused,
)
from tests.support.libraries import ROOT

pytestmark = [pytest.mark.cpp, pytest.mark.usefixtures("two_threads")]


@pytest.mark.parametrize("dtype", DTYPES)
def test_each_function_on_special_values(fused, unfused, dtype):
    first, second = special_pairs(dtype)
    compare_each(fused, unfused, first, second, torch.rand(first.shape) > 0.5)


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_functions_run_in_loops(fused, dtype):
    first, second = torch.randn(2, 3, 5).to(dtype)
    for number, uses in enumerate(ELEMENT_WISE):
        assert set(work(getattr(fused, f"each{number}"), first, second, first > 0)) == {
            "fused"
        }, uses
    for number, uses in enumerate(ALONG_ROWS):
        index = torch.randint(5, (3, 1))
        assert set(work(getattr(fused, f"rows{number}"), first, second, index)) == {
            "fused"
        }, uses


@pytest.mark.parametrize("seed", range(40))
def test_each_function_broadcasts_and_orders_strides_as_aten_does(fused, unfused, seed):
    generator = random.Random(seed)
    shape = [generator.choice([1, 2, 3, 5, 32]) for _ in range(generator.randint(1, 3))]
    dtype = generator.choice(DTYPES)
    first, second, mask = (
        scrambled(broadcastable(shape, generator), generator, dtype) for _ in range(3)
    )
    compare_each(fused, unfused, first, second, mask > 0)


@pytest.mark.parametrize("length", LENGTHS[1:])
def test_reductions_at_lengths_around_vectors_and_blocks(fused, unfused, length):
    generator = random.Random(length)
    for dtype in DTYPES[:2] if length > 2049 else DTYPES:
        outer = generator.choice(
            [[1], [3], [2, 3], [35]] if length < 600 else [[2], [3]]
        )
        first, second = (
            scrambled([*outer, length], generator, dtype) for _ in range(2)
        )
        compare_rows(fused, unfused, first, second, torch.randint(length, (*outer, 1)))


@pytest.mark.parametrize("dtype", DTYPES[:2])
def test_reductions_on_special_values(fused, unfused, dtype):
    first = special_pairs(dtype).T
    index = torch.randint(2, (len(first), 1))
    for number, uses in enumerate(ALONG_ROWS):
        arguments = first, torch.randn_like(first), index
        results = (
            getattr(ops, f"rows{number}")(*arguments) for ops in (fused, unfused)
        )
        for use, actual, expected in zip(uses, *results, strict=True):
            assert_same(actual, expected, use)


@pytest.mark.parametrize("number", range(NUM_RANDOM_OPS))
def test_random_formulas(fused, unfused, number):
    generator = random.Random(number)
    choices = [[torch.float64] * 2] * 3 + [DTYPES[:2], DTYPES[1::-1], DTYPES[:1] * 2]
    for _ in range(16):
        shape = [
            generator.choice([0, 1, 3, 3, 8, 8, 33])
            for _ in range(generator.randint(0, 3))
        ]
        dtypes = generator.choice(choices)
        compare_random(fused, unfused, number, shape, dtypes, generator)


@pytest.mark.parametrize("length", LENGTHS)
def test_gradients_at_lengths_around_vectors_and_blocks(fused, unfused, length):
    generator = random.Random(length)
    for name in ("siblings", "norm") * 4:
        shape = [
            *generator.choice([[], [3], [2, 3], [67]] if length < 600 else [[], [2]]),
            length,
        ]
        compare_gradients(fused, unfused, name, shape, DTYPES, generator)


@pytest.mark.parametrize(
    "name", ["siblings", "norm", "builtin_norm", "peak_norm", "globally_scaled"]
)
@pytest.mark.parametrize("shape", [[16], [5, 48], [4, 4], [600, 1024], [2, 40000]])
def test_float32_rows_of_whole_vectors(fused, unfused, name, shape):
    """They have a variant of their own, which an expanded gradient must not take."""
    first, dense = torch.randn(2, *shape)
    second = torch.randn(shape[-1])
    for grad in dense, dense[..., :1].expand(shape):
        for needs in (True, True), (True, False), (False, True):
            found = gradients(getattr(fused, name), first, second, grad, needs)
            exact = gradients(
                getattr(unfused, name), first.double(), second.double(), grad, needs
            )
            for actual, expected in zip(found, exact, strict=True):
                error = 1e-5 * max(expected.abs().max().item(), 1)
                assert_close(actual.double(), expected, rtol=0, atol=error)


@pytest.mark.parametrize(
    "name", ["added_norm", "builtin_norm", "biased_norm", "peak_norm", "biased_gelu"]
)
@pytest.mark.parametrize("shape", [[7], [3, 1], [2, 3, 33], [70, 513]])
def test_a_derived_norm_is_one_loop_each_way(fused, unfused, name, shape):
    first, grad = torch.randn(2, *shape, dtype=torch.float64)
    for needs in (True, True), (True, False), (False, True):
        arguments = first, torch.randn(shape[-1], dtype=torch.float64), grad, needs
        results = (
            gradients(getattr(ops, name), *arguments) for ops in (fused, unfused)
        )
        assert_close(*results)
        assert work(gradients, getattr(fused, name), *arguments) == ["fused"] * 2


@pytest.mark.parametrize("shape", [(40, 33), (3, 5, 64), (1, 17)])
@pytest.mark.parametrize(
    ("name", "num_loops"),
    [("distance", 1), ("batch_scaled", 3), ("globally_scaled", 2)],
)
def test_backward_is_fused_on_both_sides_of_a_sum_across_rows(
    fused, unfused, name, num_loops, shape
):
    first = torch.randn(shape, dtype=torch.float64, requires_grad=True)
    is_like = name == "distance"
    second = torch.randn(shape if is_like else shape[-1:], dtype=torch.float64)
    output = getattr(fused, name)(first, second.requires_grad_())
    grad = torch.randn_like(output)
    calls = work(torch.autograd.grad, output, (first, second), grad)
    # `batch_scaled` has one that works on the sums alone.
    assert calls.count("fused") == num_loops, calls
    assert "mul" not in calls and "sum_to_size" not in calls
    results = (
        gradients(getattr(ops, name), first, second, grad) for ops in (fused, unfused)
    )
    for actual, expected in zip(*results, strict=True):
        assert_same(actual, expected, name)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [[], [1], [3, 1], [5, 3], [70, 513]])
def test_a_loss_of_any_shape_with_its_one_gradient(fused, unfused, shape, dtype):
    first = torch.randn(shape).to(dtype)
    for sizes in shape, shape[-1:]:
        other = torch.randn(sizes)
        results = (
            gradients(ops.root_error, left, other, torch.tensor(3.0))
            for ops, left in ((fused, first), (unfused, first.double()))
        )
        for actual, exact in zip(*results, strict=True):
            tolerance = max(4 * torch.finfo(dtype).eps, 1e-5)
            assert_close(
                actual.double(), exact.double(), rtol=tolerance, atol=tolerance
            )


def test_a_loss_does_not_write_its_terms_to_pass_their_shape_on(fused):
    first, second = torch.randn(2, 300, 500)
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        fused.root_error(first.requires_grad_(), second)
    events = profile.kineto_results.events()
    sizes = [item.nbytes() for item in events if item.name() == "[memory]"]
    assert 0 < max(sizes) < first.nbytes / 10


def test_two_inputs_share_an_equal_gradient(fused, unfused):
    arguments = torch.randn(3, 5, 40)
    _, *found = gradients(fused.biased_gelu, *arguments)
    assert_close(found, list(gradients(unfused.biased_gelu, *arguments)[1:]))
    assert found[0].data_ptr() == found[1].data_ptr()


@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
@pytest.mark.parametrize("shape", [[37], [5, 37], [4, 37, 3], [70, 1025]])
def test_cross_entropy_makes_no_temporary(fused, reduction, shape):
    first = torch.randn(shape, dtype=torch.float64, requires_grad=True)
    dim = min(len(shape) - 1, 1)
    target = torch.randint(4, first.sum(dim).shape)
    target.view(-1)[0] = 2  # Or the mean might be over nothing.
    number = ["none", "mean", "sum"].index(reduction)

    def run(function, *options, **keywords):
        loss = function(first, target, *options, **keywords)
        return loss, torch.autograd.grad(loss, first, torch.full_like(loss, 0.5))

    keywords = {"reduction": reduction, "ignore_index": 1, "label_smoothing": 0.1}
    expected = run(torch.nn.functional.cross_entropy, **keywords)
    assert_close(run(fused.cross_entropy, number), expected)
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        run(fused.cross_entropy, number)
    events = profile.kineto_results.events()
    assert sum(event.nbytes() >= first.nbytes for event in events) == 1


@pytest.mark.parametrize(
    ("name", "second"),
    [
        ("weighted_mean", None),
        ("weighted_mean", torch.arange(5 * 37).view(5, 37) % 3 > 0),
        ("masked_means", torch.arange(5 * 37).view(5, 37) % 3 > 0),
        ("masked_means", torch.arange(5 * 37).view(5, 37) % 3.0),
        ("optional_norm", None),
        ("optional_norm", torch.arange(37) / 37),
    ],
)
def test_an_operand_may_be_absent_or_a_mask(fused, unfused, name, second):
    first = torch.randn(5, 37, requires_grad=True)

    def run(ops):
        output = getattr(ops, name)(first, second)
        return output, torch.autograd.grad(output, first, output.detach())

    assert_close(run(fused), run(unfused), rtol=1e-4, atol=1e-4)
    # Two hidden outputs that are empty may not be one tensor.
    assert set(work(run, fused)) - {"clone"} == {"fused"}


def test_equal_values_that_are_written_to_stay_apart(fused):
    arguments = torch.randn(3, 5, 37)
    found = gradients(fused.two_writes, *arguments)
    assert_close(found, gradients(torch.maximum, *arguments))


@pytest.mark.parametrize("dim", [0, 1, 2, -1, -3])
def test_a_row_can_be_any_one_dimension(fused, unfused, dim):
    arguments = *torch.randn(3, 5, 40, 37), (True, True), dim
    # Sums over the first go through memory, so that each kernel reads along rows.
    num_kernels = 8 if dim in (0, -3) else 2
    assert work(gradients, fused.norm, *arguments) == ["fused"] * num_kernels
    assert_close(*(gradients(ops.norm, *arguments) for ops in (fused, unfused)))


def test_an_absent_tensor_is_fused_too(fused, unfused):
    first = torch.randn(3, 5, requires_grad=True)

    def run(ops):
        return torch.autograd.grad(ops.norm(first, None), first, first.detach())

    assert work(run, fused) == ["fused", "fused"]
    assert_close(run(fused), run(unfused))


@pytest.mark.parametrize("shape", [(2, 3_000_001), (1_000_003, 3), (20_000, 100)])
def test_long_sums_are_as_accurate_as_atens_and_repeat(fused, unfused, shape):
    first = torch.rand(shape) + 0.1
    results = zip(
        fused.sums(first),
        unfused.sums(first),
        unfused.sums(first.double()),
        strict=True,
    )
    for actual, atens, exact in results:
        errors = [((item - exact) / exact).abs().max() for item in (actual, atens)]
        assert errors[0] <= max(2 * errors[1], 2 * torch.finfo().eps)
    assert_close(fused.sums(first), fused.sums(first), rtol=0, atol=0)


def test_erf_is_accurate_near_zero(fused):
    ratios = fused.erf_ratio(torch.tensor([1e-4, 1e-6, 1e-7, 1e-30]))
    assert_close(ratios, torch.full([4], 2 / torch.pi**0.5))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("create_graph", [False, True])
def test_a_recomputed_value_equals_the_kept_one(fused, dtype, create_graph):
    first = torch.randn(1000, 8).to(dtype).requires_grad_()
    for op, num_reached in (fused.peak, 1), (fused.tie, 8):
        (grad,) = torch.autograd.grad(op(first).sum(), first, create_graph=create_graph)
        assert grad.count_nonzero(-1).min() >= num_reached


@pytest.mark.parametrize("dtype", DTYPES[2:])
def test_floor_sees_a_rounded_value(fused, unfused, dtype):
    first = torch.arange(-2000, 2000).to(dtype)
    assert_close(fused.whole(first)[1], unfused.whole(first)[1], rtol=0, atol=0)


@pytest.mark.parametrize("largest", [100, 2**22, 2**24 + 1, 2**61])
def test_integers_stay_exact(fused, unfused, largest):
    first = torch.tensor([0, -7, largest])
    assert_close(fused.whole(first), unfused.whole(first), rtol=0, atol=0)
    assert_close(fused.tie(first > 0), unfused.tie(first > 0), rtol=0, atol=0)


@pytest.mark.parametrize("capability", ["default", "avx2"])
def test_the_narrower_instructions_agree(capability):
    if capability == "avx2" and torch.backends.cpu.get_cpu_capability() != "AVX512":
        pytest.skip("the other tests run it, or this machine cannot")
    load_fused("cpp")
    chosen = "special_values or in_loops or (lengths and (17 or 33 or 2049)) or floor"
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", chosen]
    environment = {**os.environ, "ATEN_CPU_CAPABILITY": capability}
    run = subprocess.run(
        command, cwd=ROOT, env=environment, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stdout
