"""Each rule and body on operands of other shapes and dtypes, against eager mode.

A derived op must refuse what PyTorch refuses. Of the rest it must give PyTorch's result,
and derivatives that are right. It may raise in backward only where autograd does.

    python -m tests.ops.acceptance [--target cpp] [GLOB...]
"""

import re

import torch
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from tests.ops import sweeping
from tests.ops.comparing import GRADIENTS, TANGENTS, VALUES, Trial, mismatch, outline
from tests.ops.derived import unrefused
from tests.ops.sampling import is_inexact, spread

_REFUSALS = RuntimeError, ValueError, IndexError, AssertionError, TypeError
_MAX_CALLS = 2
_MAX_ELEMENTS = 500
# These kernels do not check their operands' shapes, and crash or read past the end. The
# test's own call of `eigh` broadcasts its matrix.
_TRUSTING = re.compile(
    "backward|_weight_norm|ctc_loss|pdist|^embedding_bag|_reshape_alias|lu_unpack|linalg_eigh"
)
# Where one of the two raises, and the other gives what is right.
_EXCUSED = {
    # The op copies the view, which negates it.
    "_neg_view": lambda call: call["self"].dtype == torch.bool,
    # Python's binding takes the number for `alpha`, which must then be whole.
    "sub.Scalar": lambda call: not is_inexact(call["self"]),
    # ATen broadcasts a sequence to the first one's shape, by accident.
    "pad_sequence": lambda call: len({item.shape[1:] for item in call["sequences"]})
    > 1,
    # `F` fails on an empty bag, where it works out the offsets.
    'F.embedding_bag(labels[None] % 3, x, mode="sum")': lambda call: not call[
        "labels"
    ].numel(),
    # A missing tangent is zeros, which as booleans cannot be subtracted.
    **dict.fromkeys(
        [
            "F.mse_loss(x, y)",
            "F.smooth_l1_loss(x, y)",
            "F.huber_loss(x, y, weight=probs)",
        ],
        lambda call: torch.bool in (call["x"].dtype, call["y"].dtype),
    ),
    # ATen gives zeros for an empty value, before it checks the shapes.
    "scaled_dot_product_attention": lambda call: not call["value"].numel(),
    "F.scaled_dot_product_attention(q, k, v, is_causal=True)": lambda call: not call[
        "v"
    ].numel(),
}


def _other_dtypes(tensor):
    if is_inexact(tensor):
        whole = tensor.real.nan_to_num(0, 0, 0).abs().ceil().clamp_max(9).long()
        return [tensor.real.float(), whole, tensor.real > 0]
    return list(map(tensor.to, (torch.int32, torch.uint8, torch.float64)))


def _other_shapes(tensor):
    yield from (tensor[None], torch.stack([tensor, tensor]))
    if tensor.ndim:
        yield from (
            tensor[0],
            tensor[:0],
            tensor[:1],
            tensor[..., :1],
            tensor[..., None],
        )
        yield from (tensor.flatten()[0], torch.cat([tensor, tensor[..., :1]], -1))


def _other_calls(name, call):
    """`call`, then with one tensor changed, and with all of them in whole numbers."""
    yield call
    leaves, structure = tree_flatten(call)
    for at, leaf in enumerate(leaves):
        if not (torch.is_tensor(leaf) and leaf.numel()):
            continue
        others = _other_dtypes(leaf)[: 1 if "backward" in name else None]
        for other in [
            *others,
            *(() if _TRUSTING.search(name) else _other_shapes(leaf)),
        ]:
            if (other.shape, other.dtype) != (leaf.shape, leaf.dtype):
                changed = [*leaves[:at], other.contiguous(), *leaves[at + 1 :]]
                yield tree_unflatten(changed, structure)
    whole = [_other_dtypes(leaf)[1] if is_inexact(leaf) else leaf for leaf in leaves]
    yield tree_unflatten(whole, structure)


def _in_double(function):
    """Some of autograd's tangents lack the dtype of their value."""

    def wide(item):
        dtype = torch.promote_types(item.dtype, torch.float64)
        return item * torch.ones_like(item, dtype=dtype)

    return lambda call: list(map(wide, filter(is_inexact, tree_leaves(function(call)))))


def _outcome(function, call):
    """Its tensors, or None if it refuses."""
    trial, results = Trial(call), []
    try:
        trial.call(lambda call: results.extend(tree_leaves(function(call))), {})
    except _REFUSALS:
        return None
    return list(filter(torch.is_tensor, results))


def _is_rounding(subject, trial, stage, held):
    """Whether float32 takes autograd as far from float64 as it takes the derived op."""
    exact = Trial(tree_unflatten(trial.leaves, trial.structure))
    exact.leaves = [
        leaf.double() if is_inexact(leaf) else leaf for leaf in trial.leaves
    ]
    positions = trial.moving(subject.theirs, held)
    try:
        ours, theirs, true = (
            item.observe(_in_double(function), stage, positions)
            for item, function in (
                (trial, subject.ours),
                (trial, subject.theirs),
                (exact, subject.ours),
            )
        )
        return all(
            (own - wanted).norm() <= 4 * (eager - wanted).norm()
            for own, eager, wanted in zip(ours, theirs, true, strict=True)
        )
    except _REFUSALS:
        return False


def _fault(subject, call, original):
    ours, theirs = (_outcome(item, call) for item in (subject.ours, subject.theirs))
    if (ours is None) != (theirs is None):
        return "refuses" if ours is None else "accepts"
    if ours is None:
        return None
    tensors = filter(is_inexact, tree_leaves((call, theirs)))
    is_double = all(item.real.dtype == torch.float64 for item in tensors)
    # ATen itself rounds some integer operands to float32 on the way.
    tolerance = 1e-6 if is_double else 1e-4
    if [item.dtype for item in ours] != [item.dtype for item in theirs]:
        return f"gives {ours[0].dtype}, not {theirs[0].dtype}"
    values = ([item * 1.0 for item in items] for items in (ours, theirs))
    if message := mismatch(*values, tolerance):
        return f"{VALUES}: {message}"
    # Labels stay labels, whatever their dtype.
    pairs = zip(tree_leaves(call), tree_leaves(original), strict=True)
    labels = [leaf for leaf, first in pairs if not is_inexact(first)]
    trial, held = Trial(call), [*subject.held(call), *labels]
    stages = [GRADIENTS, TANGENTS]
    pair = subject.ours, subject.theirs
    found = trial.differences(*map(_in_double, pair), stages, held, tolerance)
    for stage in stages:
        # Autograd is wrong for some operands that are broadcast, and raises for others.
        if found.get(stage, True) and is_double:
            assumed = map(subject.as_assumed, pair)
            message = trial.finite_differences(*assumed, [stage], held).get(stage)
            if message and (stage in found or not message.startswith("raises")):
                return f"{stage}: {found.get(stage) or message}"
        elif found.get(stage) and not _is_rounding(subject, trial, stage, held):
            return f"{stage}: {found[stage]}"
    return None


def faults(subject):
    def size(call):
        return sum(item.numel() for item in tree_leaves(call) if torch.is_tensor(item))

    small = [call for call in subject.calls if size(call) <= _MAX_ELEMENTS]
    calls = spread(small, _MAX_CALLS) or [min(subject.calls, key=size)]
    is_excused = _EXCUSED.get(subject.name)
    found = [
        f"{message}: {outline(other)}"
        for call in calls
        for other in unrefused(subject.name, _other_calls(subject.name, call))
        if not (is_excused and is_excused(other))
        and (message := _fault(subject, other, call))
    ]
    if found:
        yield found[0] + f" (and {len(found) - 1} more)" * bool(found[1:])


if __name__ == "__main__":
    sweeping.main(faults, __doc__.partition("\n")[0])
