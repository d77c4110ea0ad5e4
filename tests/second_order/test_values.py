"""Derivatives of derivatives, and those under `torch.func`, are what autograd gives."""

from itertools import product
from random import Random

import pytest
import torch

from tests.emit.loops.conftest import two_threads  # noqa: F401
from tests.second_order import judging
from tests.second_order.judging import (
    NAMES,
    PLAIN,
    TARGETS,
    WHOLLY_FUSED,
    arguments_for,
    assert_agrees,
    load,
    moving,
)

pytestmark = pytest.mark.cpp
IN_AUTOGRAD = judging.on_gradients, judging.on_one_gradient, judging.on_tangents
TRANSFORMED = judging.on_jvp, judging.on_grad
BATCHED = judging.on_each_sample, judging.through_vmap, judging.on_jacobians
# Autograd gives NaN for the branch that `where` throws away, and each sample draws anew.
USUAL = [name for name in NAMES if name not in ("masked_logarithm", "dropped")]


@TARGETS
@pytest.mark.parametrize("name", USUAL)
def test_every_way_to_differentiate(name, target):
    higher = (
        judging.third_order,
        judging.nested,
        judging.untracked,
        judging.batched_gradients,
    )
    measures = *IN_AUTOGRAD, *TRANSFORMED, *BATCHED, *higher
    assert_agrees(load(name, target), name, arguments_for(name), measures)


@TARGETS
@pytest.mark.usefixtures("two_threads")
@pytest.mark.parametrize("name", USUAL)
def test_random_sizes_and_strides(name, target):
    for seed in range(4):
        random = Random(seed)
        sizes = {key: random.choice([1, 2, 15, 16, 17, 33, 130]) for key in "ND"}
        leading = random.choice([(), (1,), (7,), (2, 1, 90)])
        arguments = arguments_for(name, seed, leading=leading, **sizes)
        for place, item in enumerate(arguments):
            if random.random() < 0.4:
                spread = torch.stack([item, item], -1)[..., 0].detach()
                arguments[place] = spread.requires_grad_(item.requires_grad)
        measures = *IN_AUTOGRAD, *BATCHED
        assert_agrees(load(name, target), name, arguments, measures, atol=1e-7)


@TARGETS
@pytest.mark.parametrize("name", USUAL)
def test_any_inputs_may_be_constant(name, target):
    arguments = arguments_for(name)
    tensors = moving(arguments)
    for flags in filter(any, product((False, True), repeat=len(tensors))):
        for tensor, flag in zip(tensors, flags, strict=True):
            tensor.requires_grad_(flag)
        measures = *IN_AUTOGRAD, *TRANSFORMED
        assert_agrees(load(name, target), name, arguments, measures)


@TARGETS
def test_calls_outside_the_shapes(target):
    measures = *IN_AUTOGRAD, *TRANSFORMED, *BATCHED
    input, weight, bias = arguments_for("rms_norm")
    column = weight[:2, None].detach().requires_grad_()
    for arguments in [input, weight], [input, column, bias], [input[:0], weight, None]:
        assert_agrees(load("rms_norm", target), "rms_norm", arguments, measures)


@TARGETS
def test_both_results_at_once(target):
    def both(function):
        return lambda *given: sum(item.cos() for item in function(*given))

    arguments = [
        at.abs().detach().requires_grad_() for at in arguments_for("two_results")
    ]
    for measure in IN_AUTOGRAD:
        torch.testing.assert_close(
            measure(both(load("two_results", target)), arguments),
            measure(both(PLAIN["two_results"]), arguments),
        )


@TARGETS
def test_what_where_throws_away_gives_no_nan(target):
    def safe(input):
        inside = torch.where(input > 0, input, 1)
        return torch.where(input > 0, inside.log() * input, input.exp())

    (input,) = arguments_for("masked_logarithm")
    input.data[0, 0] = 0
    for measure in *IN_AUTOGRAD, *BATCHED, judging.third_order:
        found = measure(load("masked_logarithm", target), [input])
        torch.testing.assert_close(found, measure(safe, [input]))


@TARGETS
def test_a_draw_is_the_same_in_every_derivative(target):
    measures = *IN_AUTOGRAD, *TRANSFORMED, judging.third_order
    arguments = arguments_for("dropped")
    assert_agrees(load("dropped", target), "dropped", arguments, measures)


@TARGETS
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", ["rms_norm", "soft_maximum", "kernel_sum"])
def test_narrow_dtypes_are_as_accurate_as_eager_mode(name, dtype, target):
    arguments = arguments_for(name, dtype=dtype, D=70, leading=(40,))
    exact = [item.detach().double().requires_grad_() for item in arguments]
    for measure in judging.on_one_gradient, judging.on_jvp, judging.on_each_sample:
        ways = (
            (load(name, target), arguments),
            (PLAIN[name], arguments),
            (PLAIN[name], exact),
        )
        for ours, eager, true in zip(*(measure(*way) for way in ways), strict=True):
            assert ours.dtype == eager.dtype
            slack = torch.finfo(dtype).eps * true.norm()
            assert (ours - true).norm() <= 2 * (eager - true).norm() + slack


@TARGETS
def test_autocast(target):
    arguments = arguments_for("two_layers", dtype=torch.float32)
    with torch.autocast("cpu"):
        found = judging.on_gradients(load("two_layers", target), arguments)
        expected = judging.on_gradients(PLAIN["two_layers"], arguments)
    exact = judging.on_gradients(PLAIN["two_layers"], arguments)
    for ours, eager, true in zip(found, expected, exact, strict=True):
        assert (ours - true).norm() <= 2 * (eager - true).norm()


@TARGETS
@pytest.mark.parametrize("name", WHOLLY_FUSED[:1])
def test_a_gradient_may_be_overwritten_and_used_twice(name, target):
    def measure(function, arguments):
        inputs = moving(arguments)
        first = judging.gradients([function(*arguments)], inputs, create_graph=True)
        first[0].mul_(2)
        once = judging.gradients(first, inputs, retain_graph=True)
        return [*once, *judging.gradients(first, inputs)]

    assert_agrees(load(name, target), name, arguments_for(name), [measure])
