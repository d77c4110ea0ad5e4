"""A second opinion on a gradient that the usual tolerances cannot see.

It may be tiny, or lie under a large value of the op, or next to a kink.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import torch
from torch import Tensor

from derivgen.verify.checks.findings import (
    Passed,
    Skipped,
    precision_of,
    rounding_of,
)
from derivgen.verify.checks.references import Reference
from derivgen.verify.finite_differences import Differences, Mismatch
from derivgen.verify.inputs.cases import Key, Kind
from derivgen.verify.tensors import (
    WEIGHTS,
    doubled,
    is_finite,
    largest,
    relative_tolerance,
    widened,
)
from derivgen.verify.trial import Map, Trial, gradients_of

_TOO_SMALL = (
    "it is too small beside the op's value for finite differences; add a `reference`"
)
_BY_AUTOGRAD = "autograd of the forward"
Verdict = Passed | Skipped | Mismatch


def is_small(trial: Trial, key: Key) -> bool:
    """For a comparison with a reference, which allows for rounding in absolute terms."""
    weight = max(map(largest, trial.weights.values()))
    return largest(trial.gradients[key]) < min(1e4 * rounding_of(trial), weight / 100)


def _is_ordinary(trial: Trial, key: Key) -> bool:
    """Elsewhere a right formula may round a saturated slope to 0."""
    kind = trial.case.kind
    is_moderate = max(map(largest, trial.inputs)) <= 4
    is_varied = kind in (Kind.PLAIN, Kind.LARGE) and trial.tensors[key].numel() >= 4
    return is_moderate and (kind is Kind.THOROUGH or is_varied)


def _oracle(trial: Trial) -> Reference | None:
    op = trial.op
    with suppress(Exception):
        if op.reference:
            return Reference(trial)
        if op.traced:
            return Reference(Trial(replace(op, reference=op.traced), trial.case))
    return None


def look_closer(trial: Trial, key: Key) -> Verdict:
    """For a gradient so small that anything like it would have passed."""
    if not _is_ordinary(trial, key):
        return Passed(key.name, is_near_zero=True)
    oracle = _oracle(trial)
    if oracle and oracle.is_traced and (found := _by_autograd(trial, key, oracle)):
        return found
    weights, inputs = list(trial.weights.values()), trial.inputs
    function: Map = trial.forward
    if oracle and trial.op.reference:
        function, inputs = oracle, list(map(doubled, inputs))
    differences = Differences(function, inputs, weights, trial.sampler(1))
    index, gradient = trial.tracked.index(key), trial.gradients[key]
    result = differences.compare_small(index, gradient, precision_of(trial))
    if isinstance(result, Mismatch):
        return result
    if result or (largest(differences.center) < 1e6 and _is_noise(trial, key)):
        return Passed(key.name, is_near_zero=not result)
    return Skipped(_TOO_SMALL, key.name, is_hidden=True)


def ask_autograd(trial: Trial, key: Key) -> Verdict | None:
    """For where a kink is nearer than the step of finite differences."""
    oracle = _oracle(trial)
    found = oracle and oracle.is_traced and _by_autograd(trial, key, oracle, 1e-9)
    return None if not found or isinstance(found, Skipped) else found


def _spread(
    trial: Trial, key: Key, function: Map, inputs: Sequence[Tensor], center: Tensor
) -> Tensor:
    """How far a gradient moves when its inputs do by a hair: noise, or a kink."""
    sampler, size = trial.sampler(6), max(precision_of(trial), 1e-7)
    operands = [*inputs, *trial.weights.values()]
    spread = torch.zeros_like(widened(center).abs())
    for _ in range(3):
        nudges = [sampler.like(item, WEIGHTS) * item * size for item in operands]
        for side in (1, -1):
            moved = [
                item + side * by for item, by in zip(operands, nudges, strict=True)
            ]
            gradients = gradients_of(
                function, moved[: len(inputs)], moved[len(inputs) :]
            )
            change = widened(gradients[trial.tracked.index(key)]) - widened(center)
            spread = torch.maximum(spread, change.abs())
    return spread


def _is_noise(trial: Trial, key: Key) -> bool:
    """Whether the gradient is zero, or only what rounding leaves of terms that cancel."""
    gradient = trial.gradients[key]
    return not gradient.any() or largest(gradient) <= 10 * largest(
        _spread(trial, key, trial.forward, trial.inputs, gradient)
    )


def _by_autograd(
    trial: Trial, key: Key, oracle: Reference, floor: float = 0
) -> Verdict | None:
    precision, actual = precision_of(trial), widened(trial.gradients[key])
    inputs = list(map(doubled, trial.inputs)) if oracle.is_doubled else trial.inputs
    weights = list(trial.weights.values())
    try:
        expected = gradients_of(oracle, inputs, weights)[trial.tracked.index(key)]
        expected = widened(expected)
        if not is_finite([expected, actual]):
            return None
        tolerance = 1e-3 if precision < 1e-10 else 4 * relative_tolerance(precision)
        distance = (actual - expected).abs()
        excess = distance - tolerance * (expected.abs() + largest(expected) / 2)
        if excess.max() <= 0:
            return Passed(key.name, is_near_zero=not expected.any())
        noise = _spread(trial, key, oracle, inputs, expected)
        noise += _spread(trial, key, trial.forward, trial.inputs, actual)
    except Exception:  # The forward has a function that autograd cannot differentiate.
        return None
    excess = (excess - 4 * noise).nan_to_num(0).flatten()
    if excess.max() <= 0:
        return Passed(key.name, is_near_zero=True)
    # Terms as large as the op's value may cancel, and leave this much in a right formula.
    value = min(1.0, max(map(largest, trial.outputs.values())))
    unit = max(floor, value * (1e-13 if precision < 1e-10 else 4 * precision))
    position = int(excess.argmax())
    if distance.flatten()[position] <= unit * max(map(largest, weights)):
        reason = "it is as small as the rounding of the op's value"
        return Skipped(reason, key.name, is_hidden=True)
    source = "" if trial.op.reference else _BY_AUTOGRAD
    return Mismatch(position, expected.flatten()[position].item(), source)
