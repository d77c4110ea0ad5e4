"""Loops with state give what autograd gives. The Python nodes run on ATen, and the C++ ones fuse."""

import pytest
import torch

from tests.emit.loops.comparing import work
from tests.emit.loops.conftest import two_threads  # noqa: F401
from tests.loops.judging import (
    FUSED,
    NAMES,
    PLAIN,
    SPEC,
    arguments_for,
    assert_agrees,
    first_order,
    second_order,
    tangents,
)
from tests.support import libraries

TARGETS = pytest.mark.parametrize("target", libraries.TARGETS)


def load(name, target="cpp"):
    library = libraries.load(SPEC, "loops", target)
    return libraries.overwriting_all(library).function(name)


@TARGETS
@pytest.mark.parametrize("name", NAMES)
def test_gradients_around_each_checkpoint(name, target):
    for length in 1, 2, 31, 32, 33, 64, 65:
        assert_agrees(load(name, target), PLAIN[name], arguments_for(name, T=length))


@TARGETS
@pytest.mark.parametrize("name", NAMES)
def test_tangents_and_second_derivatives(name, target):
    measures = (
        (tangents,) if name in ("noisy", "denoising") else (tangents, second_order)
    )
    for length in 1, 2, 33:
        arguments = arguments_for(name, T=length)
        assert_agrees(load(name, target), PLAIN[name], arguments, measures)


def test_a_step_that_draws_refuses_second_derivatives():
    with pytest.raises(NotImplementedError, match="no second derivative"):
        second_order(load("noisy", "python"), arguments_for("noisy"))


@TARGETS
@pytest.mark.parametrize("name", NAMES)
def test_no_steps_raise_or_agree(name, target):
    arguments = arguments_for(name, T=0)
    try:
        found = first_order(load(name, target), arguments)
    except (RuntimeError, IndexError):
        return
    torch.testing.assert_close(found, first_order(PLAIN[name], arguments))


@TARGETS
def test_a_state_that_no_step_changed_is_a_copy(target):
    angle, speed, *_ = arguments_for("pendulum")
    result, _ = load("pendulum", target)(angle, speed, 0)
    assert torch.equal(result, angle) and result.data_ptr() != angle.data_ptr()


@TARGETS
@pytest.mark.parametrize("name", NAMES)
def test_each_gradient_alone(name, target):
    arguments = arguments_for(name, T=34)
    moving = [at for at in arguments if getattr(at, "requires_grad", False)]
    for chosen in moving:
        for tensor in moving:
            tensor.requires_grad_(tensor is chosen)
        assert_agrees(load(name, target), PLAIN[name], arguments)


@TARGETS
def test_a_state_that_changes_shape_raises(target):
    input, gate, start = arguments_for("tracking_loss")
    with pytest.raises(RuntimeError, match="`state` changes its shape"):
        load("tracking_loss", target)(input, gate, start[0])


@pytest.mark.cpp
@pytest.mark.parametrize("name", FUSED)
def test_no_call_is_made_for_each_step(name):
    def calls(length):
        return work(first_order, load(name), arguments_for(name, T=length))

    assert calls(3) == calls(40)
    assert calls(3).count("fused") >= 2


@pytest.mark.cpp
def test_a_plain_scan_is_one_kernel_each_way():
    arguments = arguments_for("gated")
    assert work(load("gated"), *arguments) == ["fused"]
    result = load("gated")(*arguments)
    assert work(torch.autograd.grad, result, arguments, result.detach()) == ["fused"]


@pytest.mark.cpp
@pytest.mark.usefixtures("two_threads")
@pytest.mark.parametrize("name", FUSED)
def test_blocks_threads_and_strides(name):
    is_square = name in ("elman", "associative_memory", "balanced")
    arguments = arguments_for(name, T=35, B=19, D=37 if is_square else 1100, N=17)
    assert_agrees(load(name), PLAIN[name], arguments)
    apart = [
        (
            torch.stack([at, at], -1).detach()[..., 1].requires_grad_(at.requires_grad)
            if isinstance(at, torch.Tensor)
            else at
        )
        for at in arguments_for(name, D=18)
    ]
    assert_agrees(load(name), PLAIN[name], apart)


@pytest.mark.cpp
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("name", ["gated", "state_space", "smoothed", "two_poles"])
def test_half_types_are_as_accurate_as_eager(name, dtype):
    arguments = arguments_for(name, dtype=dtype, T=200, D=16)
    wide = [at.detach().double().requires_grad_() for at in arguments]
    exact, ours, eager = (
        first_order(function, given)
        for function, given in (
            (PLAIN[name], wide),
            (load(name), arguments),
            (PLAIN[name], arguments),
        )
    )

    def error(found):
        pairs = zip(found, exact, strict=True)
        return sum((at - right).norm() / right.norm() for at, right in pairs)

    assert [at.dtype for at in ours] == [at.dtype for at in eager]
    assert error(ours) <= error(eager)


def saved_elements(function, arguments):
    saved = {}

    def pack(tensor):
        saved[tensor.untyped_storage().data_ptr()] = tensor.numel()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
        result = function(*arguments)
    for tensor in *arguments, result:
        saved.pop(tensor.untyped_storage().data_ptr(), None)
    return sum(saved.values())


@TARGETS
def test_states_come_from_the_result_or_from_checkpoints(target):
    sizes = {"T": 320, "B": 2, "D": 8, "N": 16}
    gated, scan = (
        saved_elements(load(name, target), arguments_for(name, **sizes))
        for name in ("gated", "state_space")
    )
    assert gated <= 2 * 8
    # The scan's own output, which the gate multiplies, and a state for 32 steps.
    assert scan <= 320 * 2 * 8 + 12 * 2 * 8 * 16


@TARGETS
def test_an_unused_output_adds_nothing(target):
    (input,) = arguments_for("running_norm")
    silent = (input * 0).detach().requires_grad_()

    def power_alone(function):
        return lambda input: function(input)[2]

    ours = power_alone(load("running_norm", target))
    assert_agrees(ours, power_alone(PLAIN["running_norm"]), [silent])


@TARGETS
def test_a_strict_zip_raises(target):
    score, value, decay = arguments_for("weighted_mean")
    with pytest.raises(RuntimeError, match="different lengths"):
        load("weighted_mean", target)(score, value[1:], decay)
