"""What a check yields, and what several checks need to say it."""

from __future__ import annotations

import logging
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from derivgen.verify.finite_differences import Differences
from derivgen.verify.inputs.cases import Key, inexact_of, placed, shown_mismatch
from derivgen.verify.results import Failure, Place, first_line
from derivgen.verify.tensors import epsilon, largest, widened, worst_difference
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
        return gradient_place(self.key) if self.is_gradient else Place("forward")

    def __str__(self) -> str:
        return f"the gradient of `{self.key}`" if self.is_gradient else f"`{self.key}`"


Results = dict[Result, Tensor]


def results_of(trial: Trial, run: Run | None = None) -> Results:
    """Of a new forward pass, unless one is given. The outputs come first."""
    run = run or trial.run()
    outputs = copies_of({key: run.outputs[key] for key in trial.outputs})
    gradients = copies_of(run.gradients(copies_of(trial.weights)))
    return {Result(key, False): item for key, item in outputs.items()} | {
        Result(key, True): item for key, item in gradients.items()
    }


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


def gradient_place(key: Key) -> Place:
    return Place("gradient", key.name)


def raised(
    trial: Trial, rule: str, summary: str, error: Exception, inputs: str, help: str = ""
) -> Failure:
    place = gradient_place(trial.tracked[0])
    return Failure(
        rule, place, summary, first_line(error), inputs, help, is_placed=False
    )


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
        return any(isinstance(at, Failure) for at in check(Trial(alone, trial.case)))
    except Exception:
        return True


def differences_of(trial: Trial) -> Differences:
    weights = list(trial.weights.values())
    return Differences(trial.forward, trial.inputs, weights, trial.sampler(1))


def precision_of(trial: Trial) -> float:
    return epsilon([*trial.inputs, *trial.outputs.values()])


def rounding_of(trial: Trial) -> float:
    """What may be left of a gradient whose terms cancel."""
    weight = max(map(largest, trial.weights.values()))
    return max(4 * precision_of(trial), 1e-9) * weight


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
    differences = differences_of(trial)
    return not differences.is_differentiable(differences.size / 100)


def first_difference(
    trial: Trial,
    actual: Mapping[Key, Tensor],
    expected: Mapping[Key, Tensor],
    source: str,
) -> tuple[Key, str] | None:
    precision, rounding = precision_of(trial), rounding_of(trial)
    for key, tensor in actual.items():
        if key not in expected:
            continue
        if tensor.shape != expected[key].shape:
            shapes = list(expected[key].shape), list(tensor.shape)
            return key, f"expected the shape {shapes[0]} ({source}), actual {shapes[1]}"
        position = worst_difference(tensor, expected[key], precision, rounding)
        if position is not None:
            value = expected[key].flatten()[position].item()
            return key, shown_mismatch(key, tensor, value, position, source)
    return None


def first_change(
    names: Mapping[Key, str], after: Mapping[Key, Tensor], before: Mapping[Key, Tensor]
) -> tuple[str, str] | None:
    """The name of the first tensor that changed, and how it did."""
    for key, name in names.items():
        if torch.equal(after[key], before[key]):
            continue
        if after[key].shape != before[key].shape:
            shapes = list(before[key].shape), list(after[key].shape)
            return name, f"expected the shape {shapes[0]}, actual {shapes[1]}"
        new, old = widened(after[key]).flatten(), widened(before[key]).flatten()
        differs = (new != old) & ~(new.isnan() & old.isnan())
        if differs.any():
            position = int(differs.byte().argmax())
            expected = before[key].flatten()[position].item()
            return name, shown_mismatch(
                name, after[key], expected, position, "its value before"
            )
    return None
