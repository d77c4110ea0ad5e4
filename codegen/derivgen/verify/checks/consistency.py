"""Changes that must change no gradient: strides, frozen inputs and unused outputs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations

import torch
from torch import Tensor

from derivgen.verify.checks.findings import (
    Finding,
    Passed,
    Skipped,
    first_difference,
    gradient_place,
    is_at_kink,
    is_random,
    raised,
)
from derivgen.verify.checks.gradients import NOT_REPEATABLE
from derivgen.verify.inputs.cases import MAX_KEYS_ALONE, Key
from derivgen.verify.layouts import (
    CHANNELS_LAST,
    LAYOUTS,
    arranged,
    has_layout,
    suited_to,
)
from derivgen.verify.results import Failure, Place, first_line
from derivgen.verify.tensors import (
    is_finite,
    is_inexact,
)
from derivgen.verify.trial import Trial, copies_of

_STRIDES = "stride-dependent-gradient"
_SUBSETS = "inconsistent-gradient"
_STRIDES_HELP = (
    "write `reshape` for `view`, or make the tensor contiguous before a kernel reads it"
)
_MAX_KEYS_FOR_ALL_SUBSETS = 5


def _is_repeatable(trial: Trial) -> bool:
    return not any(
        first_difference(trial, trial.run().outputs, trial.outputs, "")
        for _ in range(4)
    )


def check_strides(trial: Trial, layouts: Sequence[str] = ()) -> Iterator[Finding]:
    for layout in layouts or (*LAYOUTS, *[CHANNELS_LAST] * (not trial.op.is_quick)):
        for key in list(trial.weights)[:MAX_KEYS_ALONE]:
            if has_layout(trial.weights[key], layout):
                yield from _with_strided_gradient(trial, key, layout)
        keys = [
            key
            for key, tensor in trial.tensors.items()
            if has_layout(tensor, layout)
            # Repeated indices, or a write to repeated memory, would be another case.
            and (
                layout != "expanded"
                or (
                    is_inexact(tensor)
                    and key.name not in trial.mutated
                    and trial.op.takes_any_values
                )
            )
        ]
        groups = [[key] for key in keys[:MAX_KEYS_ALONE]] + [keys] * (len(keys) > 1)
        for group in groups:
            yield from _with_strided_inputs(trial, group, layout)


def _with_strided_gradient(trial: Trial, key: Key, layout: str) -> Iterator[Finding]:
    weights = trial.weights | {key: suited_to(trial.weights[key], layout)}
    when = f"when `{trial.weight_name(key)}` is {layout}"
    expected = trial.gradients
    if layout == "expanded":
        expected = trial.run().gradients(copies_of(weights))
    strided = copies_of(weights) | {key: arranged(weights[key], layout)}
    try:
        actual = trial.run().gradients(strided)
    except Exception as error:
        yield raised(
            trial,
            _STRIDES,
            f"backward raises {when}",
            error,
            trial.describe(weights),
            _STRIDES_HELP,
        )
        return
    yield _verdict(trial, _STRIDES, actual, expected, "contiguous", when, weights)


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
            summary = f"`{difference[0]}` changes {when}"
            yield Failure(
                _STRIDES,
                Place("forward"),
                summary,
                difference[1],
                trial.describe({}),
                _STRIDES_HELP,
            )
        return
    try:
        actual = run.gradients(copies_of(trial.weights))
    except Exception as error:
        yield raised(
            trial,
            _STRIDES,
            f"backward raises {when}",
            error,
            trial.describe(),
            _STRIDES_HELP,
        )
        return
    verdict = _verdict(
        trial, _STRIDES, actual, trial.gradients, "contiguous", when, trial.weights
    )
    # Repeated values tie, and a kernel may break a tie by the order of its memory.
    if not (
        isinstance(verdict, Failure) and layout == "expanded" and is_at_kink(trial)
    ):
        yield verdict


def _verdict(
    trial: Trial,
    rule: str,
    actual: Mapping[Key, Tensor],
    expected: Mapping[Key, Tensor],
    source: str,
    when: str,
    weights: Mapping[Key, Tensor],
) -> Finding:
    difference = first_difference(trial, actual, expected, source)
    if not difference:
        return Passed()
    if not _is_repeatable(trial):
        return Skipped(NOT_REPEATABLE)
    key, evidence = difference
    summary = f"the gradient of `{key}` changes {when}"
    help = _STRIDES_HELP if rule == _STRIDES else ""
    return Failure(
        rule, gradient_place(key), summary, evidence, trial.describe(weights), help
    )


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
            zeros = {
                key: torch.zeros_like(weight) for key, weight in trial.weights.items()
            }
            expected, source = (
                trial.run().gradients(zeros | copies_of(weights)),
                "with zeros for the others",
            )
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
                place = gradient_place(tracked[0])
                yield Failure(
                    _SUBSETS,
                    place,
                    f"the op raises {when}",
                    first_line(error),
                    trial.describe(weights),
                )
                return
            yield _verdict(trial, _SUBSETS, actual, expected, source, when, weights)
