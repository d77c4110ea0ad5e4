"""What a check yields, and what several checks need to say it."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from derivgen.verify.finite_differences import Differences
from derivgen.verify.inputs.cases import Key, inexact_of, placed, shown_mismatch
from derivgen.verify.results import Failure, Place, first_line
from derivgen.verify.tensors import Mismatch, widened, worst_difference
from derivgen.verify.trial import Run, Trial, copies_of, inside_domain

# How ATen says that it lacks a derivative. "not implemented for 'Half'" is about a dtype.
_MISSING = re.compile(
    r"(derivative|forward AD).*(not implemented|not support)"
    r"|not support automatic differentiation",
    re.DOTALL,
)


class Passed(NamedTuple):
    argument: str = ""  # Whose gradient was compared.
    is_near_zero: bool = False  # So any other gradient near zero would have passed.


class Skipped(NamedTuple):
    reason: str
    argument: str = ""
    is_hidden: bool = False  # The gradient is too small to be seen.


Finding = Passed | Skipped | Failure
Check = Callable[[Trial], Iterator[Finding]]


class Result(NamedTuple):
    """An output, or the gradient of an input."""

    key: Key
    is_gradient: bool

    @property
    def place(self) -> Place:
        return self.key.place if self.is_gradient else Place("forward")

    def __str__(self) -> str:
        return f"the gradient of `{self.key}`" if self.is_gradient else f"`{self.key}`"


Results = dict[Result, Tensor]
Name = TypeVar("Name", Key, Result)


def results_of(trial: Trial, run: Run | None = None) -> Results:
    """Of a new forward pass, unless one is given. The outputs come first."""
    run = run or trial.run()
    outputs = copies_of({key: run.outputs[key] for key in trial.outputs})
    gradients = copies_of(run.gradients(copies_of(trial.weights)))
    return {Result(key, False): item for key, item in outputs.items()} | {
        Result(key, True): item for key, item in gradients.items()
    }


def failures_in(findings: Iterable[Finding]) -> list[Failure]:
    return [item for item in findings if isinstance(item, Failure)]


def has_errors(findings: Iterable[Finding]) -> bool:
    return not all(item.is_warning for item in failures_in(findings))


@contextmanager
def quietly() -> Iterator[None]:
    """PyTorch's compiler logs each exception, which becomes a finding anyway."""
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        yield
    finally:
        logging.disable(before)


def is_refusal(error: Exception) -> bool:
    """Whether `error` says that there is no such derivative, which is not a wrong one."""
    if isinstance(error, NotImplementedError):
        return "not implemented for '" not in str(error)
    return bool(_MISSING.search(str(error)))


def reason_of(refusal: Exception) -> str:
    return first_line(refusal).removeprefix("NotImplementedError: ")


def raised(
    trial: Trial, rule: str, summary: str, error: Exception, inputs: str = ""
) -> Failure:
    place, inputs = trial.tracked[0].place, inputs or trial.describe()
    return Failure(rule, place, summary, first_line(error), inputs, is_placed=False)


def guarded(check: Check, trial: Trial, column: str) -> Iterator[Finding]:
    """For an op that worked a moment ago, on much the same input."""
    try:
        yield from check(trial)
    except Exception as error:
        summary = f"the op raises in the {column or 'reference'} check"
        yield raised(trial, "wrong-gradient", summary, error, trial.describe({}))


def domain_fails(check: Check, trial: Trial) -> bool:
    """Then the op is not to blame, as when PyTorch has no tangent for its `domain`."""
    if not trial.op.domain:
        return False
    alone = replace(
        trial.op,
        function=lambda arguments: tuple(inexact_of(arguments).values()),
        output_names=(),
        reference=None,
    )
    try:
        return bool(failures_in(check(Trial(alone, trial.case))))
    except Exception:
        return True


def is_random(trial: Trial) -> bool:
    """Whether the op draws from PyTorch's generator, or gives another result each time."""
    device = trial.op.device
    get_state = torch.get_rng_state
    if device.type != "cpu":
        get_state = partial(torch.get_device_module(device).get_rng_state, device)
    copies = placed(trial.case.arguments, copies_of(trial.tensors))
    arguments = inside_domain(trial.op, copies)
    before = get_state()
    trial.op.function(arguments)
    return not torch.equal(get_state(), before) or any(
        not torch.equal(output, trial.outputs[key])
        for _ in range(4)
        for key, output in Trial(trial.op, trial.case).outputs.items()
    )


def is_at_kink(trial: Trial) -> bool:
    """There, two right formulas may choose different slopes."""
    differences = Differences(trial)
    return not differences.is_differentiable(differences.size / 100)


def first_difference(
    trial: Trial,
    actual: Mapping[Name, Tensor],
    expected: Mapping[Name, Tensor],
    source: str = "",
) -> tuple[Name, str] | None:
    """The first tensor that differs by more than rounding, and how it does."""
    for name in (name for name in actual if name in expected):
        found, wanted = actual[name], expected[name]
        if found.shape != wanted.shape:
            due = f"{list(wanted.shape)} ({source})"
            return name, f"expected the shape {due}, actual {list(found.shape)}"
        if at := worst_difference(found, wanted, trial.precision, trial.residue):
            key = name.key if isinstance(name, Result) else name
            return name, shown_mismatch(key, found, at, source)
    return None


def change_of(name: object, after: Tensor, before: Tensor) -> str:
    """How a tensor has changed, if it has in a single bit."""
    if after.shape != before.shape:
        return f"expected the shape {list(before.shape)}, actual {list(after.shape)}"
    new, old = widened(after), widened(before)
    if not (differs := (new != old) & ~(new.isnan() & old.isnan())).any():
        return ""
    at = Mismatch.at_most(differs, before)
    return shown_mismatch(name, after, at, "its value before")
