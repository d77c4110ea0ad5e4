"""What a check yields, and what several checks need to say it."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from derivgen.verify.cases import Key
from derivgen.verify.differences import Differences
from derivgen.verify.results import Failure, Place, first_line
from derivgen.verify.tensors import epsilon, largest
from derivgen.verify.trial import Trial

# How ATen says that it lacks a derivative. "not implemented for 'Half'" is about a dtype.
_MISSING = re.compile(
    r"(derivative|forward AD).*(not implemented|not support)", re.DOTALL
)


class Passed(NamedTuple):
    argument: str = ""  # Whose gradient was compared.


class Skipped(NamedTuple):
    reason: str
    argument: str = ""


Finding = Passed | Skipped | Failure
Check = Callable[[Trial], Iterator[Finding]]


def is_refusal(error: Exception) -> bool:
    """Whether `error` says that there is no such derivative, which is not a wrong one."""
    if isinstance(error, NotImplementedError):
        return "not implemented for '" not in str(error)
    return bool(_MISSING.search(str(error)))


def gradient_place(key: Key) -> Place:
    return Place("gradient", key.name)


def raised(
    trial: Trial, rule: str, summary: str, error: Exception, inputs: str, help: str = ""
) -> Failure:
    place = gradient_place(trial.tracked[0])
    return Failure(
        rule, place, summary, first_line(error), inputs, help, is_placed=False
    )


def differences_of(trial: Trial) -> Differences:
    weights = list(trial.weights.values())
    return Differences(trial.forward, trial.inputs, weights, trial.sampler(1))


def precision_of(trial: Trial) -> float:
    return epsilon([*trial.inputs, *trial.outputs.values()])


def rounding_of(trial: Trial) -> float:
    """What may be left of a gradient whose terms cancel."""
    weight = max(map(largest, trial.weights.values()))
    return max(4 * precision_of(trial), 1e-9) * weight


def is_at_kink(trial: Trial) -> bool:
    """There, two right formulas may choose different slopes."""
    differences = differences_of(trial)
    return not differences.is_differentiable(differences.size / 100)
