"""Changes that must change no gradient: strides, frozen inputs and unused outputs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations

import torch

from derivgen.verify.checks.findings import (
    Finding,
    Passed,
    Skipped,
    first_difference,
    is_at_kink,
    is_random,
    raised,
)
from derivgen.verify.checks.gradients import NOT_REPEATABLE
from derivgen.verify.inputs.cases import (
    MAX_KEYS_ALONE,
    Key,
    Tensors,
    alone_and_together,
)
from derivgen.verify.layouts import (
    CHANNELS_LAST,
    LAYOUTS,
    arranged,
    has_layout,
    suited_to,
)
from derivgen.verify.results import Failure, Place, first_line
from derivgen.verify.tensors import is_finite, is_inexact
from derivgen.verify.trial import Run, Trial, copies_of

_STRIDES = "stride-dependent-gradient"
_SUBSETS = "inconsistent-gradient"
_HELP = (
    "write `reshape` for `view`, or make the tensor contiguous before a kernel reads it"
)
_MAX_KEYS_FOR_ALL_SUBSETS = 5


def _is_repeatable(trial: Trial) -> bool:
    return not any(
        first_difference(trial, trial.run().outputs, trial.outputs) for _ in range(4)
    )


def _may_repeat(trial: Trial, key: Key) -> bool:
    """Repeated indices, or a write to repeated memory, would be another case."""
    is_free = trial.op.takes_any_values and key.name not in trial.mutated
    return is_free and is_inexact(trial.tensors[key])


def check_strides(trial: Trial, layouts: Sequence[str] = ()) -> Iterator[Finding]:
    for layout in layouts or (*LAYOUTS, *[CHANNELS_LAST] * (not trial.op.is_quick)):
        for key in list(trial.weights)[:MAX_KEYS_ALONE]:
            if has_layout(trial.weights[key], layout):
                yield from _with_strided_gradient(trial, key, layout)
        keys = [at for at, item in trial.tensors.items() if has_layout(item, layout)]
        if layout == "expanded":
            keys = [key for key in keys if _may_repeat(trial, key)]
        for group in alone_and_together(keys):
            yield from _with_strided_inputs(trial, group, layout)


def _with_strided_gradient(trial: Trial, key: Key, layout: str) -> Iterator[Finding]:
    weights = trial.weights | {key: suited_to(trial.weights[key], layout)}
    when = f"when `{trial.weight_name(key)}` is {layout}"
    expected = trial.gradients
    if layout == "expanded":
        expected = trial.run().gradients(copies_of(weights))
    strided = copies_of(weights) | {key: arranged(weights[key], layout)}
    yield _strided(trial, trial.run(), strided, expected, when)


def _with_strided_inputs(
    trial: Trial, keys: Sequence[Key], layout: str
) -> Iterator[Finding]:
    op, layouts = trial.op, dict.fromkeys(keys, layout)
    when = f"when {' and '.join(f'`{key}`' for key in keys)} {'is' if len(keys) == 1 else 'are'} {layout}"
    try:
        if layout == "expanded":
            repeated = {key: suited_to(trial.tensors[key], layout) for key in keys}
            trial = Trial(op, trial.case.with_tensors(repeated))
            if not is_finite([*trial.outputs.values(), *trial.gradients.values()]):
                return
        run = trial.run(layouts=layouts)
    except Exception as error:
        yield Skipped(f"the forward rejects strided inputs: {first_line(error)}")
        return
    if difference := first_difference(trial, run.outputs, trial.outputs, "contiguous"):
        if op.original or is_random(trial) or not _is_repeatable(trial):
            yield Skipped("the op's value depends on its input's strides, or is random")
        else:
            summary, inputs = f"`{difference[0]}` changes {when}", trial.describe({})
            yield Failure(
                _STRIDES, Place("forward"), summary, difference[1], inputs, _HELP
            )
        return
    verdict = _strided(trial, run, copies_of(trial.weights), trial.gradients, when)
    # Repeated values tie, and a kernel may break a tie by the order of its memory.
    is_wrong = isinstance(verdict, Failure) and verdict.is_placed
    if not (is_wrong and layout == "expanded" and is_at_kink(trial)):
        yield verdict


def _strided(
    trial: Trial, run: Run, weights: Tensors, expected: Tensors, when: str
) -> Finding:
    try:
        difference = first_difference(
            trial, run.gradients(weights), expected, "contiguous"
        )
        found = _verdict(trial, _STRIDES, difference, when, weights)
    except Exception as error:
        inputs = trial.describe(weights)
        found = raised(trial, _STRIDES, f"backward raises {when}", error, inputs)
    return replace(found, help=_HELP) if isinstance(found, Failure) else found


def _verdict(
    trial: Trial, rule: str, found: tuple[Key, str] | None, when: str, weights: Tensors
) -> Finding:
    if not found:
        return Passed()
    if not _is_repeatable(trial):
        return Skipped(NOT_REPEATABLE)
    summary = f"the gradient of `{found[0]}` changes {when}"
    return Failure(rule, found[0].place, summary, found[1], trial.describe(weights))


def _subsets(keys: Sequence[Key]) -> list[tuple[Key, ...]]:
    """The smallest first, and the whole last."""
    count = len(keys)
    if count <= _MAX_KEYS_FOR_ALL_SUBSETS:
        return [
            group for size in range(count) for group in combinations(keys, size + 1)
        ]
    some = keys[:MAX_KEYS_ALONE]
    without = [tuple(other for other in keys if other != key) for key in some]
    return [*((key,) for key in some), *without, tuple(keys)]


def check_subsets(trial: Trial) -> Iterator[Finding]:
    outputs = list(trial.weights)
    alone = [[key] for key in outputs[:MAX_KEYS_ALONE]] if len(outputs) > 1 else []
    for used in (outputs, *alone):
        weights = {key: trial.weights[key] for key in used}
        expected, source = trial.gradients, "with every input"
        if used is not outputs:
            zeros = {key: torch.zeros_like(trial.weights[key]) for key in outputs}
            expected = trial.run().gradients(zeros | copies_of(weights))
            source = "with zeros for the others"
        for tracked in _subsets(trial.tracked):
            conditions = [f"only `{used[0]}` is used"] * (used is not outputs)
            if len(tracked) < len(trial.tracked):
                names = " and ".join(f"`{key}`" for key in tracked)
                conditions.append(
                    f"only {names} require{'s' * (len(tracked) == 1)} grad"
                )
            if not conditions:
                continue
            when = f"when {', and '.join(conditions)}"
            try:
                actual = trial.run(tracked).gradients(copies_of(weights))
            except Exception as error:
                summary, inputs = f"the op raises {when}", trial.describe(weights)
                place = tracked[0].place
                yield Failure(_SUBSETS, place, summary, first_line(error), inputs)
                return
            difference = first_difference(trial, actual, expected, source)
            yield _verdict(trial, _SUBSETS, difference, when, weights)
