"""Each rule and body in float16 and bfloat16, with and without autocast, against eager mode.

A derived op must have eager's dtype, be finite wherever eager is, and be no further from
float64 than about eager's error. The float64 is the derived op's own, which other tests
hold to autograd's, since some of autograd's tangents are wrong in any dtype.

    python -m tests.ops.precision [--target cpp] [GLOB...]
"""

from itertools import product
from typing import NamedTuple

import torch
from torch.autograd import forward_ad

from tests.ops import sweeping
from tests.ops.comparing import GRADIENTS, TANGENTS, VALUES, Trial, noise
from tests.ops.sampling import is_inexact

HALVES = torch.float16, torch.bfloat16
# Of the values, and of the gradients and tangents that come in, as a loss scale makes them.
_SCALES = (1, 1), (2**-7, 2**10), (30, 1)
# An error may be this many times eager's, plus this many units of its dtype's precision.
_TIMES, _UNITS = 2, 0.5
_FLOAT32_UNIT = 5e-5  # A half on the way would show well above this.
_NO_DIGITS = 0.2  # A relative error. Eager sets no standard with one so large.


class Setting(NamedTuple):
    half: torch.dtype
    dtypes: tuple  # Of the first floating tensor, and of the others.
    has_autocast: bool

    def __str__(self):
        names = " and ".join(str(item)[6:] for item in dict.fromkeys(self.dtypes))
        return names + f" under autocast to {str(self.half)[6:]}" * self.has_autocast


SETTINGS = [
    Setting(half, dtypes, has_autocast)
    for half in HALVES
    for dtypes, has_autocast in (
        ((half, half), False),
        ((half, half), True),
        ((half, torch.float32), True),
        ((torch.float32, torch.float32), True),
    )
]


def _incoming(like, seed, half, scale):
    """The same numbers in every dtype."""
    drawn = noise(like.to(torch.promote_types(like.dtype, torch.float64)), seed)
    return (drawn if like.is_complex() else drawn.to(half)).to(like.dtype) * scale


def _observe(trial, function, stage, positions, setting, scale=1, seed=0):
    def cast(call):
        with torch.autocast("cpu", setting.half, setting.has_autocast):
            return function(call)

    leaves = {at: trial.leaves[at].clone() for at in positions}
    if stage == VALUES:
        return trial.call(cast, leaves)
    if stage == TANGENTS:
        with forward_ad.dual_level():
            duals = {
                at: forward_ad.make_dual(
                    leaf, _incoming(leaf, seed + at, setting.half, 1)
                )
                for at, leaf in leaves.items()
            }
            pairs = map(forward_ad.unpack_dual, trial.call(cast, duals))
            return [
                torch.zeros_like(primal) if tangent is None else tangent.clone()
                for primal, tangent in pairs
            ]
    inputs = [leaf.requires_grad_() for leaf in leaves.values()]
    outputs = list(enumerate(trial.call(cast, leaves), seed + 100))
    roots = [item for _, item in outputs if item.requires_grad]
    weights = [
        _incoming(item.detach(), at, setting.half, scale)
        for at, item in outputs
        if item.requires_grad
    ]
    found = torch.autograd.grad(roots, inputs, weights, materialize_grads=True)
    return [item.to_dense() for item in found]


def _rounded(call, setting, scale):
    """`call` in the setting's dtypes, and the same numbers in float64."""
    low, exact = Trial(call), Trial(call)
    floating = [at for at, leaf in enumerate(low.leaves) if is_inexact(leaf)]
    for at in floating:
        if low.leaves[at].is_complex():  # Hardly a function takes complex halves.
            low.leaves[at] = low.leaves[at].cfloat()
            exact.leaves[at] = low.leaves[at].cdouble()
            continue
        rounded = (low.leaves[at] * scale).to(setting.half)
        low.leaves[at] = rounded.to(setting.dtypes[at != floating[0]])
        exact.leaves[at] = rounded.double()
    return low, exact


def _distances(ours, eager, exact):
    """Ours and eager's from `exact`, and its own size."""
    counts = ours.isfinite() & eager.isfinite() & exact.isfinite()
    # Below the normal numbers, precision is absolute.
    floor = torch.finfo(eager.dtype).tiny
    ours, eager, exact = (item[counts].to(exact.dtype) for item in (ours, eager, exact))
    parts = ours - exact, eager - exact, exact.abs() + floor
    return torch.stack([part.abs().mean().nan_to_num() for part in parts])


class Wrong(Exception):
    pass


def _errors(subject, call, stage, positions, setting, scales, num_draws):
    """Ours and eager's for each result, in units of its precision."""
    low, exact = _rounded(call, setting, scales[0])
    try:
        values = _observe(low, subject.theirs, VALUES, positions, setting)
    except (RuntimeError, ValueError):
        return []
    # A derivative of what overflowed means nothing.
    if stage != VALUES and not all(item.isfinite().all() for item in values):
        return []
    draws = []
    for draw in range(num_draws):
        rest = stage, positions, setting, scales[1], 1000 * draw
        try:
            eager = _observe(low, subject.theirs, *rest)
        except (RuntimeError, ValueError):
            return []
        try:
            ours, true = (_observe(item, subject.ours, *rest) for item in (low, exact))
        except Exception as error:
            raise Wrong(f"raises {type(error).__name__}: {str(error)[:100]}") from error
        # Some of autograd's tangents lack the dtype of their value.
        models = values if stage == TANGENTS else eager
        for own, theirs, wanted, model in zip(ours, eager, true, models, strict=True):
            if own.dtype != model.dtype:
                raise Wrong(f"is {own.dtype}, not {model.dtype}")
            fits = wanted.abs() < torch.finfo(own.dtype).max * 0.99
            if (theirs.isfinite() & fits & ~own.isfinite()).any():
                raise Wrong("is not finite where eager is")
        draws.append(list(map(_distances, ours, eager, true)))
    errors = []
    for model, distances in zip(models, zip(*draws, strict=True), strict=True):
        own, theirs, size = sum(distances).tolist()
        units = (torch.finfo(item.dtype).eps for item in (model, *values))
        unit = size * max(_FLOAT32_UNIT, *units)
        if theirs < size * _NO_DIGITS:
            errors.append((own / unit, theirs / unit))
    return errors


def _compare(subject, moving, stage, setting, scales):
    """What is wrong, or "" if nothing is. None if there was nothing to compare."""
    # One draw may cancel, or leave eager exact by luck. More settle a doubt.
    for num_draws in 1, 16:
        try:
            errors = [
                pair
                for call, positions in zip(subject.calls, moving, strict=True)
                for pair in _errors(
                    subject, call, stage, positions, setting, scales, num_draws
                )
            ]
        except Wrong as error:
            return str(error)
        if not errors:
            return None
        own, theirs = torch.tensor(errors).square().mean(0).sqrt().tolist()
        if own <= _TIMES * theirs + _UNITS:
            return ""
    return f"is off by {own:.2g} units, and eager by {theirs:.2g}"


def faults(subject, settings=SETTINGS):
    moving = [
        Trial(call).moving(subject.theirs, subject.held(call)) for call in subject.calls
    ]
    num_compared = 0
    for stage in VALUES, GRADIENTS, TANGENTS:
        found = {
            f"in {setting}, times {scales[0]:.2g}": _compare(
                subject, moving, stage, setting, scales
            )
            for setting, scales in product(settings, _SCALES)
        }
        num_compared += sum(message is not None for message in found.values())
        if wrong := [
            f"{where}, {message}" for where, message in found.items() if message
        ]:
            yield f"{stage} {wrong[0]}" + f" (and {len(wrong) - 1} more)" * bool(
                wrong[1:]
            )
    if not num_compared:
        yield "nothing could be compared"


if __name__ == "__main__":
    sweeping.main(faults, __doc__.partition("\n")[0])
