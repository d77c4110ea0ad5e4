"""The first derivative, against finite differences or the reference."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from derivgen.verify.checks.findings import Finding, Passed, Skipped, is_random, raised
from derivgen.verify.checks.references import Reference, mismatches, value_difference
from derivgen.verify.checks.small_gradients import (
    Verdict,
    ask_autograd,
    is_small,
    look_closer,
)
from derivgen.verify.finite_differences import Differences
from derivgen.verify.inputs.cases import Key, Kind, shown_mismatch
from derivgen.verify.results import Failure, first_line
from derivgen.verify.tensors import Mismatch, doubled, is_finite
from derivgen.verify.trial import Trial

NO_FLOAT64 = (
    "the op has no float64, so finite differences can show only large errors; "
    "add a `reference`"
)
NOT_REPEATABLE = (
    "the op is random: it differs from run to run, even after `torch.manual_seed`"
)
_NOT_SMOOTH = "is not smooth enough for finite differences"


def gradient_rule(trial: Trial) -> str:
    return "wrong-complex-gradient" if trial.case.is_complex else "wrong-gradient"


def check_backward_runs(trial: Trial) -> Iterator[Finding]:
    """Every other check counts on this one."""
    summary, weights = "the op raises once an input requires grad", {}
    try:
        weights = trial.weights
        summary = "backward raises on an input that the forward accepts"
        trial.gradients  # noqa: B018
    except Exception as error:
        inputs = trial.describe(weights)
        yield raised(trial, gradient_rule(trial), summary, error, inputs)


def check_gradients(trial: Trial) -> Iterator[Finding]:
    keys = [
        key
        for key in trial.tracked
        if not trial.op.waives(gradient_rule(trial), key.place)
        and trial.tensors[key].numel()
        and not trial.gradients[key].isnan().any()  # That has a check of its own.
    ]
    if not keys:
        return
    compare = _by_reference if trial.op.reference else _by_differences
    reason = "the op is random, and its gradient does not follow one draw"
    for key, result in zip(keys, compare(trial, keys), strict=False):
        # A reference that draws other numbers can agree only by chance.
        is_by_reference = trial.op.reference and isinstance(result, Passed)
        is_doubtful = is_by_reference or isinstance(result, Mismatch)
        if is_doubtful and is_random(trial) and not _follows_the_draw(trial, key):
            yield Skipped(reason, key.name)
        else:
            yield _wrong(trial, key, result) if isinstance(result, Mismatch) else result


def _follows_the_draw(trial: Trial, key: Key) -> bool:
    """Whether a random op's gradient is meant to be that of the very numbers it drew."""
    if trial.op.reference:
        # At zeros, different draws give the same value.
        return trial.case.kind is not Kind.SPECIAL and not value_difference(trial)
    return not trial.op.original and bool(trial.gradients[key].any())


def _by_reference(trial: Trial, keys: list[Key]) -> Iterator[Verdict]:
    try:
        reference = Reference(trial)
    except Exception as error:
        reason = f"the reference raises {first_line(error)}"
        yield from (Skipped(reason, key.name) for key in keys)
        return
    if not is_finite(reference.values):
        return
    weights, actual = list(trial.weights.values()), list(trial.gradients.values())
    results: Iterable[Mismatch | bool]
    positions = map(trial.tracked.index, keys)
    if reference.is_traced:
        found = mismatches(reference, trial.inputs, weights, actual)
        results = (found[at] or True for at in positions)
    else:
        differences = Differences(trial, reference, list(map(doubled, trial.inputs)))
        results = (
            differences.compare(at, actual[at], trial.epsilon) for at in positions
        )
    for key, result in zip(keys, results, strict=True):
        if result is True:
            yield look_closer(trial, key) if is_small(trial, key) else Passed(key.name)
        else:
            yield result or Skipped(f"the reference {_NOT_SMOOTH}", key.name)


def _by_differences(trial: Trial, keys: list[Key]) -> Iterator[Verdict]:
    differences = Differences(trial)
    if not differences.is_repeatable:
        yield from (Skipped(NOT_REPEATABLE, key.name) for key in keys)
        return
    # Among so many elements, some are near a kink. And rounding makes steps.
    is_rough = trial.case.kind in (Kind.EDGE, Kind.LARGE) or trial.is_coarse_inside
    for key in keys:
        index, gradient = trial.tracked.index(key), trial.gradients[key]
        result = differences.compare(index, gradient)
        is_blunt = is_rough and not differences.is_sharp
        if isinstance(result, Mismatch):
            yield Passed(key.name) if _is_autograds(trial, key, result) else result
        elif differences.precision > 1e-10:
            yield Skipped(NO_FLOAT64, key.name)
        elif differences.is_small(index, gradient):
            yield look_closer(trial, key)
        elif is_blunt and (found := ask_autograd(trial, key)):
            yield found
        else:
            reason = f"the forward {_NOT_SMOOTH}; add a `reference`"
            yield Passed(key.name) if result else Skipped(reason, key.name)


def _is_autograds(trial: Trial, key: Key, mismatch: Mismatch) -> bool:
    """A rounded value may lie across a kink from the exact one, and autograd follows it."""
    if not (trial.rounding.cast and trial.op.traced) or trial.op.original:
        return False
    with suppress(Exception):
        actual, traced = (
            item.gradients[key].flatten()[mismatch.position].item()
            for item in (trial, trial.of(trial.op.traced))
        )
        return abs(actual - traced) < abs(actual - mismatch.expected) / 20
    return False


def _wrong(trial: Trial, key: Key, mismatch: Mismatch) -> Failure:
    source = "the reference" if trial.op.reference else "finite differences"
    summary, help = f"the gradient of `{key}` is wrong", ""
    if trial.case.is_complex:
        summary += " for complex inputs"
        help = "a gradient is `grad` times the conjugate of the derivative; is a `.conj()` missing?"
    elif not mismatch.expected and not trial.op.reference:
        help = "if the forward rounds on purpose, add a `reference`, or waive this rule"
    evidence = shown_mismatch(key, trial.gradients[key], mismatch, source)
    rule = gradient_rule(trial)
    return Failure(rule, key.place, summary, evidence, trial.describe(), help)
