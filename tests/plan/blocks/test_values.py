"""An op in blocks gives what autograd gives. The Python nodes run on ATen, and the C++ ones fuse."""

import functools
import random

import pytest
import torch
from torch.testing import assert_close

from derivgen.bench.timing import trace
from tests.emit.loops.comparing import work
from tests.loops.judging import assert_agrees, first_order, second_order, tangents
from tests.ops.entries import write_spec
from tests.plan.blocks.judging import NAMES, PLAIN, SPEC, arguments_for, ran_in_blocks
from tests.support import libraries

# Each takes seconds to compile. The kernels of the others are made of the same parts.
COMPILED = ["linear_loss", "capped_loss", "token_losses", "contrastive", "alibi"]
TARGETS = pytest.mark.parametrize("target", libraries.TARGETS)
EACH = pytest.mark.parametrize(
    ("name", "target"),
    [*((name, "python") for name in NAMES), *((name, "cpp") for name in COMPILED)],
)


@functools.cache
def compiled_spec():
    entries = [PLAIN.entries[name] | {"derive": True} for name in COMPILED]
    return write_spec(libraries.OUTPUT / "blocks.yaml", entries)


def load(name, target):
    spec = SPEC if target == "python" else compiled_spec()
    library = libraries.load(spec, "blocks", target)
    return libraries.overwriting_all(library).function(name)


def check(name, target, arguments, measures=(first_order,)):
    # That one casts to float32.
    tolerance = {"rtol": 1e-4, "atol": 1e-5} if name == "capped_loss" else {}
    assert ran_in_blocks(load(name, target)(*arguments))
    assert_agrees(load(name, target), PLAIN[name], arguments, measures, **tolerance)


@EACH
def test_sizes_around_each_block(name, target, monkeypatch):
    # With 16 columns, a block has 4 rows.
    monkeypatch.setenv("DERIVGEN_BLOCK_SIZE", "64")
    for rows in 63, 64, 65, 67:
        check(name, target, arguments_for(name, rows, N=rows, V=16, H=2))


@EACH
def test_random_sizes_and_blocks(name, target, monkeypatch):
    for seed in range(6):
        draw = random.Random(seed).randint
        sizes = {"B": 2 * draw(1, 9), "H": draw(1, 3), "N": draw(8, 17)}
        sizes |= {"V": draw(8, 17), "D": draw(2, 4), "E": draw(1, 4), "...": draw(1, 3)}
        monkeypatch.setenv("DERIVGEN_BLOCK_SIZE", str(draw(1, 8)))
        check(name, target, arguments_for(name, seed, **sizes))


@EACH
def test_each_gradient_alone(name, target):
    arguments = arguments_for(name)
    moving = [at for at in arguments if getattr(at, "requires_grad", False)]
    for chosen in moving:
        for item in moving:
            item.requires_grad_(item is chosen)
        assert_agrees(load(name, target), PLAIN[name], arguments, rtol=1e-4, atol=1e-5)


@EACH
def test_second_derivatives_and_tangents(name, target):
    check(name, target, arguments_for(name), (second_order, tangents))


@EACH
def test_without_gradients(name, target):
    with torch.inference_mode():
        arguments = arguments_for(name)
        assert_close(load(name, target)(*arguments), PLAIN[name](*arguments))


@TARGETS
@pytest.mark.parametrize("name", ["linear_loss", "contrastive", "alibi"])
def test_transforms_and_traces(name, target):
    first, *others = arguments_for(name)
    batch = torch.stack([first, first.flip(0)]).detach()
    seeds = torch.rand(3, *PLAIN[name](first, *others).shape, dtype=first.dtype)

    def measures(function, compile):
        def total(first):
            return function(first, *others).sum()

        result = function(first, *others)
        return (
            torch.func.vmap(torch.func.grad(total))(batch),
            torch.autograd.grad(result, first, seeds, is_grads_batched=True),
            torch.autograd.grad(compile(total)(first), first),
        )

    def compiled(function):
        return torch.compile(function, backend="aot_eager", fullgraph=True)

    torch.compiler.reset()
    assert_close(
        measures(load(name, target), compiled), measures(PLAIN[name], lambda at: at)
    )


@TARGETS
def test_backward_twice_with_other_gradients(target):
    hidden, weight, labels = arguments_for("linear_loss")
    losses = [
        at(hidden, weight, labels)
        for at in (load("linear_loss", target), PLAIN["linear_loss"])
    ]
    for factor, retains in (2, True), (-3, True), (5, False):
        assert_close(
            *(
                torch.autograd.grad(factor * at, weight, retain_graph=retains)
                for at in losses
            )
        )


@TARGETS
def test_an_unused_output_adds_nothing(target):
    arguments = arguments_for("token_losses")
    for at in 0, 1:
        pair = load("token_losses", target), PLAIN["token_losses"]
        assert_agrees(*(lambda *own, f=f, at=at: f(*own)[at] for f in pair), arguments)


@TARGETS
def test_every_label_ignored(target):
    hidden, weight, labels = arguments_for("linear_loss")
    arguments = hidden, weight, torch.full_like(labels, -100)
    found = first_order(load("linear_loss", target), arguments)
    assert_close(found, first_order(PLAIN["linear_loss"], arguments), equal_nan=True)


@TARGETS
@pytest.mark.parametrize("size", ["large", "12k", "-1", "1e6", "9" * 19])
def test_a_block_size_that_is_no_number_is_named(target, size, monkeypatch):
    monkeypatch.setenv("DERIVGEN_BLOCK_SIZE", size)
    with pytest.raises(
        ValueError, match=f"DERIVGEN_BLOCK_SIZE is `{size}`, not a whole"
    ):
        load("linear_loss", target)(*arguments_for("linear_loss"))


@TARGETS
def test_bad_arguments_raise(target):
    hidden, weight, labels = arguments_for("linear_loss")
    for bad in labels[1:], labels.repeat(2), labels.clamp(0) + 13, labels.int():
        with pytest.raises((RuntimeError, IndexError, ValueError)):
            load("linear_loss", target)(hidden, weight, bad)


@TARGETS
def test_calls_that_shapes_does_not_foresee_run_whole(target):
    query, key, value, slope = arguments_for("alibi")
    hidden, weight, _, labels, cap = arguments_for("capped_loss")
    shares = torch.rand(11, 13, dtype=torch.float64)
    for name, arguments in (
        ("alibi", (query, key[:, :1], value[:, :1], slope)),
        ("capped_loss", (hidden, weight, None, labels, cap)),
        ("linear_loss", (hidden[0], weight, shares)),
        ("linear_loss", (hidden[0, :2], weight, labels[0, :2])),
    ):
        assert not ran_in_blocks(load(name, target)(*arguments))
        assert_agrees(load(name, target), PLAIN[name], arguments, rtol=1e-4, atol=1e-5)


@EACH
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("casts", [False, True], ids=["halves", "autocast"])
def test_low_precision_is_as_good_as_autograds(name, target, dtype, casts):
    own = torch.float32 if casts else dtype
    arguments = arguments_for(name, dtype=own, N=96, V=24, D=2, H=8)
    exact = [
        (
            at.detach().double().requires_grad_(at.requires_grad)
            if getattr(at, "dtype", None) == own
            else at
        )
        for at in arguments
    ]

    def measured(function):
        def run(*given):
            with torch.autocast("cpu", dtype, enabled=casts):
                return function(*given)

        return first_order(run, arguments)

    try:
        theirs = measured(PLAIN[name])
    except RuntimeError:
        pytest.skip("PyTorch refuses these dtypes")
    ours = measured(load(name, target))
    for mine, other, truth in zip(
        ours, theirs, first_order(PLAIN[name], exact), strict=True
    ):
        assert mine.dtype == other.dtype
        if mine.is_floating_point():
            slack = torch.finfo(dtype).eps * truth.norm()
            assert (mine - truth).norm() <= 2 * (other - truth).norm() + slack


@TARGETS
def test_a_scaled_loss_does_not_underflow_in_float16(target):
    hidden, weight, labels = arguments_for("linear_loss", dtype=torch.float32, N=512)
    hidden = (hidden * 1e-5).detach()

    def gradient(function):
        with torch.autocast("cpu", torch.float16):
            loss = function(hidden, weight, labels)
        return torch.autograd.grad(loss * 2**16, weight)[0]

    ours, theirs = map(gradient, (load("linear_loss", target), PLAIN["linear_loss"]))
    assert (ours - theirs).norm() < 0.01 * theirs.norm()


@EACH
def test_the_product_is_never_whole(name, target, monkeypatch):
    monkeypatch.setenv("DERIVGEN_BLOCK_SIZE", "4096")
    sizes = {"N": 384, "V": 384, "D": 2, "E": 2, "H": 1}
    arguments = arguments_for(name, dtype=torch.float32, **sizes)
    peak = trace(lambda: first_order(load(name, target), arguments)).peak_bytes
    assert peak < 4 * 384**2 * (2 if name == "biased" else 0.75)


@TARGETS
@pytest.mark.parametrize(
    ("name", "num_products"), [("linear_loss", 3), ("contrastive", 4), ("alibi", 7)]
)
def test_the_work_of_each_block(name, num_products, target):
    arguments = arguments_for(name, dtype=torch.float32, B=1, H=1, N=32, V=32, D=2)
    calls = work(first_order, load(name, target), arguments)
    products = [at for at in calls if at in ("linear", "matmul", "addmm_")]
    # A few more, of one row, tell their dtypes.
    assert len(products) // (32 if name == "linear_loss" else 16) == num_products
    assert target == "python" or "masked_fill" not in calls[-40:]
