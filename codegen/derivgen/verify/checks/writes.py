"""Writes to memory that others hold."""

from __future__ import annotations

from collections.abc import Iterator

from derivgen.verify.checks.findings import (
    Finding,
    Passed,
    first_change,
    gradient_place,
    precision_of,
    raised,
    rounding_of,
)
from derivgen.verify.inputs.cases import shown_mismatch
from derivgen.verify.results import Failure, Place
from derivgen.verify.tensors import worst_difference
from derivgen.verify.trial import Trial, copies_of, seed_device

_WRITE = "overwritten-value"


def check_writes(trial: Trial) -> Iterator[Finding]:
    run = trial.run()
    inputs = {key: str(key) for key in run.given if key.name not in trial.mutated}
    if change := first_change(inputs, run.given, trial.tensors):
        summary = f"the forward overwrites `{change[0]}`"
        help = "write to a copy, or declare the write"
        yield Failure(
            _WRITE, Place("forward"), summary, change[1], trial.describe({}), help
        )
        return
    outputs, weights = copies_of(run.outputs), copies_of(trial.weights)
    first = copies_of(run.gradients(weights))
    place = gradient_place(trial.tracked[0])
    for role, names, after, before in (
        (
            "the incoming gradient",
            {key: trial.weight_name(key) for key in weights},
            weights,
            trial.weights,
        ),
        ("the input", inputs, run.given, trial.tensors),
        ("the output", {key: str(key) for key in outputs}, run.outputs, outputs),
    ):
        if change := first_change(names, after, before):
            summary = f"backward overwrites {role} `{change[0]}`"
            help = "other nodes may still need it; write to a copy"
            yield Failure(
                _WRITE,
                place,
                summary,
                change[1],
                trial.describe(),
                help,
                is_placed=False,
            )
            return

    # What only the node holds shows in a second pass over the same graph.
    summary = "backward overwrites a saved value, so a second pass"
    seed_device(trial.op.device, trial.case.seed + 1)
    try:
        second = run.gradients(copies_of(trial.weights))
    except Exception as error:
        yield raised(trial, _WRITE, f"{summary} raises", error, trial.describe())
        return
    for key, gradient in second.items():
        position = worst_difference(
            gradient, first[key], precision_of(trial), rounding_of(trial)
        )
        if position is not None:
            expected = first[key].flatten()[position].item()
            evidence = shown_mismatch(
                key, gradient, expected, position, "the first pass"
            )
            summary += " gives another gradient"
            yield Failure(
                _WRITE, place, summary, evidence, trial.describe(), is_placed=False
            )
            return
    yield Passed()
