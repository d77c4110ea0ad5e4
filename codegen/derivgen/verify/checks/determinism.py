"""Results that do not follow from the inputs: unwritten memory, and a changing order."""

from collections.abc import Iterator
from contextlib import suppress

from derivgen.verify.checks.corpus import Corpus
from derivgen.verify.checks.findings import (
    Finding,
    Passed,
    Results,
    Skipped,
    change_of,
    first_difference,
    guarded,
    results_of,
)
from derivgen.verify.checks.gradients import NOT_REPEATABLE
from derivgen.verify.dispatch_modes import deterministic, new_memory
from derivgen.verify.inputs.cases import shown_element, shown_first
from derivgen.verify.results import Failure, first_line
from derivgen.verify.trial import Trial

_RULE = "nondeterministic-kernel"
_NUM_RUNS = 4


def find_unwritten(trial: Trial) -> Failure | None:
    """A NaN that is there if new memory holds NaN, and not if it holds zeros."""
    try:
        with new_memory(trial.op.device, is_nan=True):
            poisoned = results_of(trial)
        if not any(tensor.isnan().any() for tensor in poisoned.values()):
            return None
        with new_memory(trial.op.device, is_nan=False):
            zeroed = results_of(trial)
    except Exception:  # It objects to the NaN, or to being watched.
        return None
    for result, tensor in poisoned.items():
        if (is_unwritten := tensor.isnan() & ~zeroed[result].isnan()).any():
            where = shown_first(result.key, is_unwritten)
            return Failure(
                "unwritten-memory",
                result.place,
                f"{result} holds memory that was never written",
                f"at {where}: it is NaN if `empty` gives NaN, and a number if `empty` gives 0",
                trial.describe(),
                "write every element, or start from zeros",
            )
    return None


def _find_race(trial: Trial, num_runs: int) -> Finding:
    first = results_of(trial)
    for _ in range(num_runs - 1):
        if found := first_difference(trial, results_of(trial), first, "one run"):
            result, evidence = found
            if not result.is_gradient:
                return Skipped(NOT_REPEATABLE)
            summary = f"{result} differs from run to run, by more than rounding"
            help = "look for a race, or for state that is kept between calls"
            return Failure(
                _RULE, result.place, summary, evidence, trial.describe(), help
            )
    return Passed()


def _find_changing_order(trial: Trial, num_runs: int) -> Finding:
    try:
        with deterministic(raises=True):
            runs: list[Results] = [results_of(trial) for _ in range(num_runs)]
    except Exception as error:
        if "determinis" in str(error).lower():  # To refuse is to obey.
            return Passed()
        return Skipped(f"with deterministic algorithms it raises {first_line(error)}")
    for results in runs[1:]:
        for result, tensor in results.items():
            key, before = result.key, runs[0][result]
            if change_of(key, tensor, before):
                distance = (tensor - before).abs().nan_to_num(0).flatten()
                where = shown_element(key, tensor, int(distance.argmax()))
                return Failure(
                    _RULE,
                    result.place,
                    f"{result} differs from run to run, "
                    "even under `torch.use_deterministic_algorithms(True)`",
                    f"at {where}: two runs are {float(distance.max()):.3g} apart",
                    trial.describe(),
                    "if `torch.are_deterministic_algorithms_enabled()`, add in a fixed order or raise",
                )
    return Passed()


def hidden_cause(trial: Trial) -> Failure | None:
    """What would make any other check fail at random, and so is reported in its place."""
    with suppress(Exception):
        found = find_unwritten(trial.inside) or _find_race(trial.inside, 3)
        return found if isinstance(found, Failure) else None
    return None


def check_repeats(trial: Trial) -> Iterator[Finding]:
    num_runs = _NUM_RUNS if trial.op.is_opaque else 2
    found = find_unwritten(trial) or _find_race(trial, num_runs)
    yield _find_changing_order(trial, num_runs) if isinstance(found, Passed) else found


def sweep_repeats(corpus: Corpus) -> Iterator[Finding]:
    for case in corpus.thorough:
        yield from guarded(check_repeats, corpus.known(case), "repeats")
    # Zeros, or an empty batch, may take a short cut that writes nothing.
    for case in corpus.cases:
        if failure := find_unwritten(corpus.known(case)):
            yield failure
