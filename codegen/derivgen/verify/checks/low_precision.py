"""Compares one run in low precision with the same run in high precision.

A right formula can be far off at a kink or where it is ill-conditioned, but by chance.
So a mismatch counts only if it is still there after the inputs have moved.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from derivgen.verify.checks.findings import Result, Results, results_of
from derivgen.verify.checks.modes import with_graph
from derivgen.verify.dispatch_modes import Watcher
from derivgen.verify.inputs.cases import Tensors, inexact_of
from derivgen.verify.inputs.drawing import in_dtype
from derivgen.verify.op import Arguments, Function
from derivgen.verify.rounding import Rounding, spread
from derivgen.verify.tensors import (
    WEIGHTS,
    Mismatch,
    is_finite,
    largest,
    relative_tolerance,
    widened,
)
from derivgen.verify.trial import Trial

_NUM_CONFIRMATIONS = 2


def name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


class Setting(NamedTuple):
    dtype: torch.dtype
    autocast: torch.dtype | None = None  # Around the forward only.
    is_first_lower: bool = False  # The first tensor has the dtype of autocast.
    creates_graph: bool = False

    def __str__(self) -> str:
        if self.autocast:
            return f"after a forward under autocast to {name_of(self.autocast)}"
        mode = " with no fused kernel and `create_graph=True`" * self.creates_graph
        return f"in {name_of(self.dtype)}{mode}"


class Comparison:
    def __init__(
        self,
        trial: Trial,
        setting: Setting,
        is_positive: bool,
        tensors: Tensors | None = None,
    ) -> None:
        self.trial = trial
        self.setting = setting
        self.is_positive = is_positive
        self.limits = torch.finfo(setting.autocast or setting.dtype)
        given = tensors or inexact_of(trial.case.arguments)
        self.tensors = {
            key: in_dtype(item, setting.dtype) for key, item in given.items()
        }
        if setting.is_first_lower:
            first = next(iter(given))
            self.tensors[first] = in_dtype(given[first], setting.autocast)
        sampler = trial.sampler(7)
        self.weights = {
            key: sampler.powers_of_two(widened(output))
            for key, output in trial.outputs.items()
        }
        if is_positive:
            self.weights = {key: item.abs() for key, item in self.weights.items()}
        self.low = self._low(trial.op.function)
        op, self.dtype = trial.op, trial.inputs[0].real.dtype
        self.function, self.source = op.function, f"in {name_of(self.dtype)}"
        if op.reference and self.dtype != torch.float64:
            self.function, self.source = op.reference, "the reference"
            self.dtype = torch.float64

    def _low(self, function: Function) -> Trial:
        trial, lower = self.trial, self.setting.autocast

        def with_autocast(arguments: Arguments) -> Any:
            with torch.autocast(trial.op.device.type, lower):
                return function(arguments)

        op = replace(trial.op, function=with_autocast if lower else function)
        return Trial(op, trial.case.with_tensors(self.tensors), self.weights)

    def _high(self, tensors: Tensors) -> Results:
        wide = {key: in_dtype(item, self.dtype) for key, item in tensors.items()}
        op = replace(self.trial.op, function=self.function)
        found = results_of(Trial(op, self.trial.case.with_tensors(wide), self.weights))
        return {result: widened(item) for result, item in found.items()}

    @cached_property
    def actual(self) -> Results:
        if self.setting.creates_graph:
            with Watcher(self.trial.op.device):  # No kernel runs under a dispatch mode.
                results = with_graph(self.low)
            return {at: item.detach() for at, item in results.items()}
        return results_of(self.low, self.low.plain)

    @cached_property
    def expected(self) -> Results:
        return self._high(self.tensors)

    @cached_property
    def _by_autograd(self) -> Results:
        """What PyTorch makes of the forward in this dtype. A formula need be no better."""
        op = self.trial.op
        with suppress(Exception):
            if function := op.traced or op.reference:
                return results_of(self._low(function))
        return {}

    def is_autograd_infinite(self) -> bool:
        return not is_finite(self._by_autograd.values())

    def _rounding(self, result: Result) -> float:
        """What may be left of terms that cancel."""
        if not result.is_gradient:
            return 4 * self.limits.eps * max(map(largest, self.tensors.values()))
        num_terms = sum(item.numel() for item in self.weights.values())
        share = num_terms / max(self.tensors[result.key].numel(), 1)
        return self.limits.eps * 4 * share

    def _pairs(self) -> Iterator[tuple[Result, Tensor, Tensor]]:
        """Each result that is judged, with its actual value and its expected one."""
        op = self.trial.op
        for result, tensor in self.actual.items():
            exact, place = self.expected.get(result), result.place
            is_waived = self.function is op.reference and op.waives(
                "wrong-gradient", place
            )
            if exact is None or exact.shape != tensor.shape or is_waived:
                continue
            # How well a formula's forward is rounded is its author's choice.
            if tensor.numel() and (result.is_gradient or not op.has_plain_forward):
                yield result, tensor, exact

    def _excess(self, tolerance: float) -> Results:
        """By how much each element is off, for the results that are off anywhere."""
        if not all(largest(at) < self.limits.max / 2 for at in self.expected.values()):
            return {}
        found = {}
        for result, tensor, exact in self._pairs():
            allowed = tolerance * (exact.abs() + largest(exact) / 2)
            allowed += self._rounding(result) + self.limits.tiny
            excess = ((widened(tensor) - exact).abs() - allowed).nan_to_num(math.inf)
            excess.masked_fill_(~exact.isfinite(), 0)
            if excess.max() > 0:
                found[result] = excess
        return found

    def _unexplained(self, tolerance: float) -> dict[Result, Tensor]:
        """Where more is off than the rounding of the inputs, or PyTorch's own, explains."""
        excess = self._excess(tolerance)
        if not excess:
            return {}
        tracked = self.trial.tracked

        def results(inputs: Sequence[Tensor]) -> list[Tensor]:
            found = self._high(self.tensors | dict(zip(tracked, inputs, strict=True)))
            return [found[result] for result in excess]

        wide = [in_dtype(self.tensors[key], self.dtype) for key in tracked]
        moves = spread(results, wide, 2 * self.limits.eps, floor=1e-3)
        slack = {at: 2 * item for at, item in zip(excess, moves, strict=True)}
        for result in slack.keys() & self._by_autograd.keys():
            error = widened(self._by_autograd[result]) - self.expected[result]
            slack[result] += 3 * largest(error)
        return {result: item > slack[result] for result, item in excess.items()}

    def first_mismatch(self, tolerance: float | None) -> tuple[Result, Mismatch] | None:
        tolerance = tolerance or 2 * relative_tolerance(self.limits.eps)
        sampler = self.trial.sampler(9)
        try:
            masks = self._unexplained(tolerance)
            for _ in range(_NUM_CONFIRMATIONS):
                if not any(mask.any() for mask in masks.values()):
                    return None
                given = inexact_of(self.trial.case.arguments)
                moved = given | {
                    key: given[key] * (1 + sampler.like(given[key], WEIGHTS) / 10)
                    for key in self.trial.tracked
                }
                other = Comparison(self.trial, self.setting, self.is_positive, moved)
                again = other._unexplained(tolerance)
                masks = {at: masks[at] & again[at] for at in masks if at in again}
        except Exception:  # Rounding or moving took the inputs out of the op's domain.
            return None
        for result, mask in masks.items():
            if mask.any():
                return result, Mismatch.at_most(mask, self.expected[result])
        return None

    def through_bfloat16(self) -> tuple[Result, Mismatch] | None:
        """A float16 result that lost three bits, which the tolerance has to allow."""
        trial, coarse = self.trial, torch.finfo(torch.bfloat16).eps
        # The spec may ask for it, or a finer dtype has shown that it does no harm.
        asked = trial.watched(Rounding) if trial.epsilon < self.limits.eps else None
        if coarse in (trial.rounding.cast, asked and asked.cast):
            return None
        is_seen = self.low.watched(Rounding).cast == coarse
        for result, actual, exact in self._pairs():
            error = (widened(actual) - exact).abs()
            # Where more is lost, terms have cancelled.
            relative = error / (exact.abs() + self.limits.tiny)
            is_off = (relative > self.limits.eps) & (relative < 2 * coarse)
            is_much = is_off.sum() >= max(1 if is_seen else 8, actual.numel() / 4)
            if is_much and (is_seen or self._drops_last_bits(result, error)):
                return result, Mismatch.at_most(relative.where(is_off, 0), exact)
        return None

    def _drops_last_bits(self, result: Result, error: Tensor) -> bool:
        """Of the result or of an input. That is all that a compiled kernel shows."""
        actual = self.actual[result]
        short = {key: item.bfloat16().half() for key, item in self.tensors.items()}
        for changes in [short, *({key: short[key]} for key in short)]:
            other = Comparison(self.trial, self.setting, False, self.tensors | changes)
            is_explained = (
                widened(actual) - other.expected[result]
            ).norm() < error.norm() / 2
            if is_explained and actual.equal(other.actual[result]):
                return True
        return actual.equal(actual.bfloat16().half())
