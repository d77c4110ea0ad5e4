"""The time and the peak memory of each rule and body, forward plus backward, against autograd's.

A sample is grown to about 2**17 numbers, and to ten times that. At either size a derived op
may cost half as much again as autograd.

    python -m tests.ops.cost [--samples N] [GLOB...]

With no glob it leaves out the names under `also`, and takes about five minutes, within 4 GB.
"""

import ctypes
import math
import resource
import time
from contextlib import suppress
from itertools import combinations, islice, product

import torch
from torch.utils._pytree import tree_leaves, tree_unflatten

from derivgen.bench.timing import trace
from tests.ops import sweeping
from tests.ops.comparing import Trial
from tests.ops.sampling import has_complex, is_inexact

_NUMEL, _GROWTH, _TIMES = 2**17, 10, 1.5
_MAX_ROUNDS = 8
# Past this an allocation raises, and so a rule that grows too fast is reported.
_MAX_BYTES = 4 * 2**30
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
# What a node costs whatever the size, in seconds and in bytes.
_SPARE_TIME, _SPARE_MEMORY = 2e-4, 2**16
# A slow forward counts as one on more numbers, such as a convolution whose kernel has grown.
_NUMEL_PER_SECOND = 2e7
_SIZES = (
    "size",
    "shape",
    "normalized_shape",
    "output_size",
    "input_size",
    "input_sizes",
)


def _tensors(call):
    return list(filter(torch.is_tensor, tree_leaves(call)))


def _redrawn(tensor, shape, is_definite):
    """From its own values, so that they stay in the function's domain."""
    if tensor.numel() == 0:
        return tensor.float() if is_inexact(tensor) else tensor
    if list(tensor.shape) == shape and not is_inexact(tensor):
        return tensor
    drawn = tensor.flatten()[torch.randint(tensor.numel(), shape)]
    if not is_inexact(tensor):
        return drawn
    drawn = drawn.float() * (1 - torch.rand(shape) / 100)  # No ties.
    if is_definite and len(shape) > 1 and shape[-1] == shape[-2]:
        return (drawn + drawn.mT) / drawn.abs().max() / shape[-1] / 4 + torch.eye(
            shape[-1]
        )
    return drawn


def _grown(call, chosen, factor, has_sizes, is_definite):
    def scaled(size):
        return size * factor if size in chosen else size

    def change(name, value):
        if torch.is_tensor(value):
            return _redrawn(value, list(map(scaled, value.shape)), is_definite)
        if isinstance(value, list | tuple):
            return [change(name, item) for item in value]
        return scaled(value) if has_sizes and name in _SIZES else value

    return {name: change(name, value) for name, value in call.items()}


def _step(function, call, positions):
    trial = Trial(call)
    for at in positions:
        trial.leaves[at] = trial.leaves[at].detach().requires_grad_()
    arguments = tree_unflatten(trial.leaves, trial.structure)
    given = {item.untyped_storage().data_ptr() for item in _tensors(call)}

    def outputs():
        # An op's result never shares memory with an input.
        return [
            item.clone() if item.untyped_storage().data_ptr() in given else item
            for item in _tensors(function(arguments))
            if item.requires_grad
        ]

    weights = list(map(torch.randn_like, outputs()))
    inputs = [trial.leaves[at] for at in positions]
    return lambda: torch.autograd.grad(outputs(), inputs, weights, allow_unused=True)


def _ways_to_grow(call):
    sizes = sorted({size for item in _tensors(call) for size in item.shape} - {0, 1})
    counts = range(len(sizes), 0, -1)
    chosen = (part for count in counts for part in combinations(sizes[::-1], count))
    return product(chosen, (True, False), (False, True))


def _numel(function, call):
    """Of the largest tensor that goes in or comes out."""
    start = time.process_time()
    tensors = _tensors([call, function(call)])
    work = (time.process_time() - start) * _NUMEL_PER_SECOND
    return max(work, *(item.numel() for item in tensors))


def _grown_twice(function, call, chosen, options):
    """Little by little, since a result may grow much faster than the operands."""
    function(call)  # A first call is slow.
    factor, numel = 1, _numel(function, call)
    rank = max(sum(size in chosen for size in item.shape) for item in _tensors(call))
    grown = call
    for wanted in _NUMEL, _NUMEL * _GROWTH:
        while numel < wanted * 0.7:
            factor = math.ceil(factor * min(wanted / numel, _GROWTH) ** (1 / rank))
            grown = _grown(call, chosen, factor, *options)
            numel = _numel(function, grown)
        yield grown


def _large_calls(subject, call, positions):
    """One of each size, grown in the first way that autograd takes."""
    for chosen, *options in islice(_ways_to_grow(call), 40):
        with suppress(RuntimeError, ValueError, IndexError):
            first, second = _grown_twice(subject.theirs, call, chosen, options)
            _step(subject.theirs, first, positions)()
            return first, second
    return ()


def _ratios(subject, call, positions):
    """Of time and of memory."""
    functions = {"ours": subject.ours, "theirs": subject.theirs}
    steps = {name: _step(item, call, positions) for name, item in functions.items()}
    own, other = (trace(step).peak_bytes for step in steps.values())
    least = dict.fromkeys(steps, math.inf)
    for turn in range(_MAX_ROUNDS):
        for name, step in steps.items():
            start = time.process_time()
            step()
            least[name] = min(least[name], time.process_time() - start)
        slowness = least["ours"] / (least["theirs"] + _SPARE_TIME)
        # More rounds settle a doubt.
        if slowness < _TIMES * 0.8 or (turn and slowness > _TIMES * 3):
            break
    return slowness, own / (other + _SPARE_MEMORY)


def faults(subject):
    def worth(call):
        floating = list(filter(is_inexact, _tensors(call)))
        return min(max(item.ndim for item in floating), 2), len(floating)

    torch.manual_seed(0)
    calls = [call for call in subject.calls if not has_complex(call)]
    for call in sorted(calls, key=worth, reverse=True):
        positions = Trial(call).moving(subject.theirs, subject.held(call))
        if not (positions and (large := _large_calls(subject, call, positions))):
            continue
        try:
            ratios = [_ratios(subject, item, positions) for item in large]
        except RuntimeError as error:  # As when memory runs out.
            yield f"raises {str(error)[:100]}"
            return
        for what, pair in zip(
            ("time", "memory"), zip(*ratios, strict=True), strict=True
        ):
            if max(pair) > _TIMES:
                sizes = ", ".join(str(list(item.shape)) for item in _tensors(large[0]))
                yield f"{pair[0]:.1f} and {pair[1]:.1f} times autograd's {what}, from {sizes}"
        return
    print(f"{subject.name}: no sample could be grown")


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_DATA, (_MAX_BYTES, _MAX_BYTES))
    # glibc then keeps what is freed. Page faults would move a ratio by half between runs.
    ctypes.CDLL(None).mallopt(_M_MMAP_MAX, 0)
    ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, -1)
    sweeping.main(faults, __doc__.partition("\n")[0], sweeping.is_own_name)
