"""Tries what the nodes assume of PyTorch, on a release that is later than they know."""

import contextlib
import uuid
from concurrent.futures import ThreadPoolExecutor

import torch

from . import _internals, _ownership, _releases
from ._autograd import Node


class _Probe(Node):
    """Says that the slope is `input`, where the forward's is 1."""

    name = "ProbeBackward0"
    inputs = outputs = arguments_read = (0,)

    @staticmethod
    def forward(ctx, input):
        ctx.save_for_backward(input)
        return ctx.kernel(input)

    @staticmethod
    def backward(ctx, needs, saved, grad_output):
        return (grad_output * saved[0],)

    @staticmethod
    def tangents(input, result, input_tangent):
        return (input_tangent * input,)


def _gradient(function):
    return lambda input: torch.autograd.grad(
        function(input).sum(), input, create_graph=True
    )[0]


def _tangent(function):
    """As `torch.func.jvp`, which takes a second to load."""
    functorch = torch._C._functorch

    def tangent(input):
        level = functorch._jvp_increment_nesting()
        try:
            input = functorch._wrap_for_grad(input, level)
            output = function(torch._make_dual(input, torch.ones_like(input), 0))
            return functorch._unwrap_for_grad(_internals.unpack_dual(output)[1], level)
        finally:
            functorch._jvp_decrement_nesting()

    def in_forward_mode(input):
        is_ready = _internals.is_in_forward_mode()
        dual_level = torch.autograd.forward_ad.dual_level
        with contextlib.nullcontext() if is_ready else dual_level():
            return tangent(input)

    return in_forward_mode


def _batched(function):
    def batched(input):
        with _internals.new_vmap(len(input), 0) as level:
            output = function(_internals.add_batch_dim(input, 0, level))
            return _internals.remove_batch_dim(output, level, len(input), 0)

    return batched


def _find_change(library):
    probe = library.add(
        "probe(Tensor input) -> Tensor",
        title="a probe",
        kernel=lambda input: input + 1,
        nodes={"Default": _Probe},
        batched="_probe_batched(Tensor input, SymInt[] _vmap_levels) -> Tensor",
    ).dispatch
    trials = {
        "a gradient": (_gradient(probe), 3),
        "a second gradient": (_gradient(_gradient(probe)), 1),
        "a tangent": (_tangent(probe), 3),
        "a tangent of a tangent": (_tangent(_tangent(probe)), 1),
        "a gradient of a tangent": (_gradient(_tangent(probe)), 1),
        "a gradient through vmap": (_gradient(_batched(probe)), 3),
    }
    for name, (function, expected) in trials.items():
        try:
            value = function(torch.tensor([3.0], requires_grad=True)).item()
        except Exception as error:
            return f"{name} raises {error!r}"
        if value != expected:
            return f"{name} comes out as {value}, where {expected} is right"
    plain = torch.ones(1)
    matches = _internals.matcher([plain])
    with torch.inference_mode():
        overlooks_mode = matches(plain)
    if overlooks_mode or matches(torch._neg_view(plain)):
        return "`TensorGuards` overlooks a dispatch key"
    for hold in (lambda item: item, torch.Tensor.detach, torch.Tensor.untyped_storage):
        saved = [torch.ones(1)]
        _holder = hold(saved[0])
        if _ownership.owns_saved(saved, 0, is_hidden=True):
            return "a tensor's use counts overlook one of its holders"
    return None


def run(make_library):
    if _releases.missing:
        raise _releases.refusal(f"it has no `{'`, `'.join(_releases.missing)}`")
    try:
        library = make_library(f"_derivgen_check_{uuid.uuid4().hex}")
        # A new thread is in none of the caller's modes, such as inference mode.
        with ThreadPoolExecutor(1) as pool:
            change = pool.submit(_find_change, library).result()
        library.remove()
    except Exception as error:
        raise _releases.refusal(f"registering an op raises {error!r}") from error
    if change:
        raise _releases.refusal(change)
