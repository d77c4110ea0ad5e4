"""Derivatives of the reference, in double precision, as the expected ones."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress

import torch
from torch import Tensor

from derivgen.verify.checks.findings import (
    Finding,
    Passed,
    Skipped,
    is_random,
    precision_of,
    rounding_of,
)
from derivgen.verify.finite_differences import Differences, Mismatch
from derivgen.verify.inputs.cases import Key, Kind, shown_mismatch
from derivgen.verify.results import Failure, Place, first_line
from derivgen.verify.tensors import (
    WEIGHTS,
    doubled,
    is_finite,
    largest,
    widened,
    worst_difference,
)
from derivgen.verify.trial import Map, Trial, as_leaves, call, gradients_of

_PLACE = Place("reference")


class Reference:
    """The reference of one trial, as a map from its tracked inputs to its outputs."""

    def __init__(self, trial: Trial) -> None:
        self.trial = trial
        self.is_doubled = True
        try:
            self.values = self(trial.inputs)
        except Exception:  # It may call something that has no float64 either.
            self.is_doubled = False
            self.values = self(trial.inputs)

    def __call__(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        return self.evaluate(inputs, self.is_doubled)

    def plain(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        """In the kernel's own dtype."""
        return self.evaluate(inputs, False)

    def evaluate(self, inputs: Sequence[Tensor], is_doubled: bool) -> list[Tensor]:
        trial = self.trial
        tensors = trial.tensors | dict(zip(trial.tracked, inputs, strict=True))
        copies = {
            key: (doubled(item) if is_doubled else item).clone()
            for key, item in tensors.items()
        }
        found = list(call(trial.op, trial.case, copies, trial.op.reference).values())
        # It may leave out the outputs that are not differentiable, or add hidden ones.
        keys = (
            trial.plain.outputs
            if len(found) >= len(trial.plain.outputs)
            else trial.outputs
        )
        outputs = dict(zip(keys, found, strict=False))
        for key, output in trial.outputs.items():
            if key not in outputs:
                raise ValueError(f"it gives nothing for `{key}`")
            if outputs[key].shape != output.shape:
                shapes = list(outputs[key].shape), list(output.shape)
                raise ValueError(
                    f"its `{key}` has the shape {shapes[0]}, and the op's {shapes[1]}"
                )
        return [outputs[key] for key in trial.outputs]

    @property
    def is_traced(self) -> bool:
        """False for one that autograd cannot follow, such as NumPy code."""
        with suppress(Exception):
            return any(
                item.requires_grad for item in self(as_leaves(self.trial.inputs))
            )
        return False


def mismatches(
    trial: Trial,
    functions: tuple[Map, Map],
    inputs: Sequence[Tensor],
    weights: Sequence[Tensor],
    actual: Sequence[Tensor],
) -> list[Mismatch | None]:
    """For each input. `functions` is the reference in double precision, and in the kernel's."""
    exact, plain = functions
    precision, rounding = precision_of(trial), rounding_of(trial)
    wide, wide_weights = inputs, weights
    if exact != plain:
        wide, wide_weights = list(map(doubled, inputs)), list(map(doubled, weights))
    expected = gradients_of(exact, wide, wide_weights)
    pairs = list(zip(actual, expected, strict=True))
    if all(worst_difference(*pair, precision, rounding) is None for pair in pairs):
        return [None] * len(pairs)
    # The kernel may be as far off as the reference is after a nudge the size of its
    # rounding, which also crosses any kink here, or as the reference is in its dtype.
    slack = [torch.full(item.shape, rounding, dtype=torch.float64) for item in expected]
    sampler = trial.sampler(2)
    for _ in range(4):
        nudges = [
            sampler.like(item, WEIGHTS) * (item.abs() + 1e-3) * max(precision, 1e-9)
            for item in wide
        ]
        for side in (1, -1):
            moved = [
                item + side * nudge for item, nudge in zip(wide, nudges, strict=True)
            ]
            with suppress(Exception):
                for at, gradient in enumerate(gradients_of(exact, moved, wide_weights)):
                    spread = (widened(gradient) - widened(expected[at])).abs()
                    slack[at] = torch.maximum(slack[at], rounding + 2 * spread)
    # At a tie of many elements, a few nudges do not show every slope that is valid.
    jump = max(map(largest, slack)) - rounding
    is_at_kink = jump > 0.1 * max(map(largest, expected)) + rounding
    if is_at_kink and trial.case.kind is Kind.SPECIAL:
        return [None] * len(pairs)
    with suppress(Exception):
        for at, gradient in enumerate(gradients_of(plain, inputs, weights)):
            slack[at] += 3 * largest(widened(gradient) - widened(expected[at]))
    found: list[Mismatch | None] = []
    for pair, allowance in zip(pairs, slack, strict=True):
        position = worst_difference(*pair, precision, allowance)
        found.append(
            None
            if position is None
            else Mismatch(position, pair[1].flatten()[position].item())
        )
    return found


def _value_difference(trial: Trial) -> tuple[Key, str] | None:
    precision = precision_of(trial)
    slack = 4 * precision * max(map(largest, trial.inputs))
    for (key, output), value in zip(
        trial.outputs.items(), Reference(trial).values, strict=True
    ):
        position = worst_difference(output, value, precision, slack)
        if position is not None:
            expected = value.flatten()[position].item()
            return key, shown_mismatch(key, output, expected, position, "the reference")
    return None


def has_reference_value(trial: Trial) -> bool:
    return not _value_difference(trial)


def check_reference(trial: Trial) -> Iterator[Finding]:
    """That the reference runs, and computes what the op does."""
    is_main = trial.case.kind in (Kind.THOROUGH, Kind.LARGE)
    if not trial.op.reference or not (is_main or trial.op.is_derived_from_reference):
        return
    try:
        difference = _value_difference(trial)
    except Exception as error:
        summary = "the reference fails on an input that the op accepts"
        inputs = trial.describe({})
        yield Failure("invalid-sample", _PLACE, summary, first_line(error), inputs)
        return
    if difference and not is_random(trial):
        summary, inputs = (
            f"`{difference[0]}` differs from the reference's",
            trial.describe({}),
        )
        yield Failure(
            "reference-mismatch",
            _PLACE,
            summary,
            difference[1],
            inputs,
            "derivatives come from it, so the two must agree"
            * trial.op.is_derived_from_reference,
            is_warning=not trial.op.is_derived_from_reference,
        )


def compare_with_reference(
    trial: Trial, keys: list[Key]
) -> Iterator[tuple[Key, Finding | Mismatch]]:
    try:
        reference = Reference(trial)
    except Exception as error:
        yield from (
            (key, Skipped(f"the reference raises {first_line(error)}", key.name))
            for key in keys
        )
        return
    if not is_finite(reference.values):
        return
    weights = list(trial.weights.values())
    if not reference.is_traced:
        wide = list(map(doubled, trial.inputs))
        differences = Differences(reference, wide, weights, trial.sampler(1))
        for key in keys:
            index, gradient = trial.tracked.index(key), trial.gradients[key]
            result = differences.compare(index, gradient, precision_of(trial))
            unclear = Skipped(
                "the reference is not smooth enough for finite differences", key.name
            )
            yield key, (
                result
                if isinstance(result, Mismatch)
                else Passed(key.name) if result else unclear
            )
        return
    functions = (
        reference if reference.is_doubled else reference.plain,
        reference.plain,
    )
    found = mismatches(
        trial, functions, trial.inputs, weights, list(trial.gradients.values())
    )
    for key in keys:
        mismatch = found[trial.tracked.index(key)]
        yield key, Passed(key.name) if mismatch is None else mismatch
