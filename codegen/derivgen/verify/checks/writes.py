"""Writes to memory that others hold."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial

from torch import Tensor

from derivgen.verify.checks.findings import (
    Finding,
    Passed,
    change_of,
    first_difference,
    raised,
)
from derivgen.verify.inputs.cases import Key
from derivgen.verify.results import Failure, Place
from derivgen.verify.trial import Trial, copies_of, seed_device

_WRITE = "overwritten-value"


def _changes(
    after: Mapping[Key, Tensor],
    before: Mapping[Key, Tensor],
    name_of: Callable[[Key], str],
) -> Iterator[tuple[str, str]]:
    for key, tensor in before.items():
        if change := change_of(name_of(key), after[key], tensor):
            yield name_of(key), change


def check_writes(trial: Trial) -> Iterator[Finding]:
    run = trial.run()
    inputs = {at: trial.tensors[at] for at in run.given if at.name not in trial.mutated}
    for name, change in _changes(run.given, inputs, str):
        summary, given = f"the forward overwrites `{name}`", trial.describe({})
        help = "write to a copy, or declare the write"
        yield Failure(_WRITE, Place("forward"), summary, change, given, help)
        return
    outputs, weights = copies_of(run.outputs), copies_of(trial.weights)
    first = copies_of(run.gradients(weights))
    failure = partial(Failure, _WRITE, trial.tracked[0].place, is_placed=False)
    for role, changes in (
        ("the incoming gradient", _changes(weights, trial.weights, trial.weight_name)),
        ("the input", _changes(run.given, inputs, str)),
        ("the output", _changes(run.outputs, outputs, str)),
    ):
        for name, change in changes:
            summary = f"backward overwrites {role} `{name}`"
            help = "other nodes may still need it; write to a copy"
            yield failure(summary, change, trial.describe(), help)
            return

    # What only the node holds shows in a second pass over the same graph.
    summary = "backward overwrites a saved value, so a second pass"
    seed_device(trial.op.device, trial.case.seed + 1)
    try:
        second = run.gradients(copies_of(trial.weights))
    except Exception as error:
        yield raised(trial, _WRITE, f"{summary} raises", error)
        return
    if found := first_difference(trial, second, first, "the first pass"):
        yield failure(f"{summary} gives another gradient", found[1], trial.describe())
    else:
        yield Passed()
