"""The first derivative, against finite differences or the reference."""

from __future__ import annotations

from collections.abc import Iterator

from derivgen.verify.checks.findings import (
    Finding,
    Passed,
    Skipped,
    differences_of,
    gradient_place,
    is_random,
    precision_of,
    raised,
)
from derivgen.verify.checks.references import (
    compare_with_reference,
    has_reference_value,
)
from derivgen.verify.checks.small_gradients import ask_autograd, is_small, look_closer
from derivgen.verify.finite_differences import Mismatch
from derivgen.verify.inputs.cases import Key, Kind, shown_mismatch
from derivgen.verify.results import Failure
from derivgen.verify.trial import Trial

NO_FLOAT64 = (
    "the op has no float64, so finite differences can show only large errors; "
    "add a `reference`"
)
NOT_REPEATABLE = (
    "the op is random: it differs from run to run, even after `torch.manual_seed`"
)


def gradient_rule(trial: Trial) -> str:
    return "wrong-complex-gradient" if trial.case.is_complex else "wrong-gradient"


def check_backward_runs(trial: Trial) -> Iterator[Finding]:
    """Every other check counts on this one."""
    try:
        weights = trial.weights
    except Exception as error:
        summary = "the op raises once an input requires grad"
        yield raised(trial, gradient_rule(trial), summary, error, trial.describe({}))
        return
    try:
        trial.gradients  # noqa: B018
    except Exception as error:
        summary = "backward raises on an input that the forward accepts"
        yield raised(
            trial, gradient_rule(trial), summary, error, trial.describe(weights)
        )


def check_gradients(trial: Trial) -> Iterator[Finding]:
    keys = [
        key
        for key in trial.tracked
        if not trial.op.waives(gradient_rule(trial), gradient_place(key))
        and trial.tensors[key].numel()
        and not trial.gradients[key].isnan().any()  # That has a check of its own.
    ]
    if not keys:
        return
    compare = (
        compare_with_reference if trial.op.reference else _compare_with_differences
    )
    reason = "the op is random, and its gradient does not follow one draw"
    for key, result in compare(trial, keys):
        if trial.op.reference and isinstance(result, Passed) and is_small(trial, key):
            result = look_closer(trial, key)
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
        return trial.case.kind is not Kind.SPECIAL and has_reference_value(trial)
    return not trial.op.original and bool(trial.gradients[key].any())


def _compare_with_differences(
    trial: Trial, keys: list[Key]
) -> Iterator[tuple[Key, Finding | Mismatch]]:
    differences = differences_of(trial)
    is_repeatable = differences.is_repeatable
    # Among so many elements, some are.
    is_near_kink = trial.case.kind in (Kind.EDGE, Kind.LARGE)
    for key in keys:
        if not is_repeatable:
            yield key, Skipped(NOT_REPEATABLE, key.name)
            continue
        index, gradient = trial.tracked.index(key), trial.gradients[key]
        result = differences.compare(index, gradient)
        if isinstance(result, Mismatch):
            yield key, result
        elif precision_of(trial) > 1e-10:
            yield key, Skipped(NO_FLOAT64, key.name)
        elif differences.is_small(index, gradient):
            yield key, look_closer(trial, key)
        elif (
            is_near_kink
            and not differences.is_sharp
            and (found := ask_autograd(trial, key))
        ):
            yield key, found
        elif result:
            yield key, Passed(key.name)
        else:
            reason = "the forward is not smooth enough for finite differences; add a `reference`"
            yield key, Skipped(reason, key.name)


def _wrong(trial: Trial, key: Key, mismatch: Mismatch) -> Failure:
    source = mismatch.source or (
        "the reference" if trial.op.reference else "finite differences"
    )
    gradient = trial.gradients[key]
    summary, help = f"the gradient of `{key}` is wrong", ""
    if trial.case.is_complex:
        summary += " for complex inputs"
        help = "a gradient is `grad` times the conjugate of the derivative; is a `.conj()` missing?"
    elif not mismatch.expected and not trial.op.reference:
        help = "if the forward rounds on purpose, add a `reference`, or waive this rule"
    evidence = shown_mismatch(
        key, gradient, mismatch.expected, mismatch.position, source
    )
    return Failure(
        gradient_rule(trial),
        gradient_place(key),
        summary,
        evidence,
        trial.describe(),
        help,
    )
