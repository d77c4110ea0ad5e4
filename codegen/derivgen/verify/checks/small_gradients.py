"""A second opinion on a gradient that the usual tolerances cannot see.

It may be tiny, or lie under a large value of the op, or next to a kink.
"""

from collections.abc import Sequence
from contextlib import suppress

from torch import Tensor

from derivgen.verify.checks.findings import Passed, Skipped
from derivgen.verify.checks.references import Reference
from derivgen.verify.finite_differences import Differences
from derivgen.verify.inputs.cases import Key, Kind
from derivgen.verify.op import Map
from derivgen.verify.rounding import spread
from derivgen.verify.tensors import (
    Mismatch,
    doubled,
    is_finite,
    largest,
    relative_tolerance,
    widened,
)
from derivgen.verify.trial import Trial, backward_map, gradients_of

_TOO_SMALL = (
    "it is too small beside the op's value for finite differences; add a `reference`"
)
Verdict = Passed | Skipped | Mismatch


def is_small(trial: Trial, key: Key) -> bool:
    """For a comparison with a reference, which allows for rounding in absolute terms."""
    weight = max(map(largest, trial.weights.values()))
    return largest(trial.gradients[key]) < min(1e4 * trial.residue, weight / 100)


def _is_ordinary(trial: Trial, key: Key) -> bool:
    """Elsewhere a right formula may round a saturated slope to 0."""
    kind = trial.case.kind
    is_moderate = max(map(largest, trial.inputs)) <= 4
    is_varied = kind in (Kind.PLAIN, Kind.LARGE) and trial.tensors[key].numel() >= 4
    return is_moderate and (kind is Kind.THOROUGH or is_varied)


def _oracle(trial: Trial) -> Reference | None:
    with suppress(Exception):
        return Reference(trial) if trial.op.reference or trial.op.traced else None
    return None


def look_closer(trial: Trial, key: Key) -> Verdict:
    """For a gradient so small that anything like it would have passed."""
    if not _is_ordinary(trial, key):
        return Passed(key.name, is_near_zero=True)
    oracle = _oracle(trial)
    if oracle and oracle.is_traced and (found := _by_autograd(trial, key, oracle)):
        return found
    inputs = trial.inputs
    function: Map = trial.forward
    if oracle and trial.op.reference:
        function, inputs = oracle, list(map(doubled, inputs))
    differences = Differences(trial, function, inputs)
    index, gradient = trial.tracked.index(key), trial.gradients[key]
    result = differences.compare_small(index, gradient, trial.epsilon)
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


def _spread(trial: Trial, key: Key, function: Map, inputs: Sequence[Tensor]) -> Tensor:
    backward = backward_map(function, len(inputs))
    operands = [*inputs, *trial.weights.values()]
    found = spread(backward, operands, max(trial.precision, 1e-7))
    return found[trial.tracked.index(key)]


def _is_noise(trial: Trial, key: Key) -> bool:
    """Whether the gradient is zero, or only what rounding leaves of terms that cancel."""
    gradient = trial.gradients[key]
    return not gradient.any() or largest(gradient) <= 10 * largest(
        _spread(trial, key, trial.forward, trial.inputs)
    )


def _by_autograd(
    trial: Trial, key: Key, oracle: Reference, floor: float = 0
) -> Verdict | None:
    precision, actual = trial.precision, widened(trial.gradients[key])
    inputs = oracle.precise(trial.inputs)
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
        noise = _spread(trial, key, oracle, inputs)
        noise += _spread(trial, key, trial.forward, trial.inputs)
    except Exception:  # The forward has a function that autograd cannot differentiate.
        return None
    excess = (excess - 4 * noise).nan_to_num(0).flatten()
    if excess.max() <= 0:
        return Passed(key.name, is_near_zero=True)
    # Terms as large as the op's value may cancel, and leave this much in a right formula.
    value = min(1.0, max(map(largest, trial.outputs.values())))
    unit = max(floor, value * (1e-13 if precision < 1e-10 else 4 * precision))
    found = Mismatch.at_most(excess, expected, oracle.name)
    if distance.flatten()[found.position] <= unit * max(map(largest, weights)):
        reason = "it is as small as the rounding of the op's value"
        return Skipped(reason, key.name, is_hidden=True)
    return found
