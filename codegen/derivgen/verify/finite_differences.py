"""Finite differences that know their own error, and so can tell a kink from a mistake."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from derivgen.verify.op import Map
from derivgen.verify.rounding import OFFSETS, SINGLE, Unrounded, fit_cubic
from derivgen.verify.tensors import (
    WEIGHTS,
    Mismatch,
    bisect,
    epsilon,
    fits_float32,
    inner,
    largest,
    one_hot,
    relative_tolerance,
    widened,
)
from derivgen.verify.trial import Trial

# A change of some inputs, by their positions. It is in double precision, on the CPU.
Direction = Mapping[int, Tensor]

_QUICK_STEP = 1e-5
_QUICK_TOLERANCE = 1e-7
# Among many elements, some cross a kink at any longer step.
_SHORT_STEP = 1e-8
_MANY = 1000
_STEPS = (1e-4, 1e-2, 1e-6)
# At a kink, the error that this gives is several times the jump in the slope.
_SAFETY = 100


class Slope(NamedTuple):
    value: float
    error: float = math.inf
    curvature: float = 0.0
    is_flat: bool = False  # Not one bit of the outputs changed.


def _flat(tensors: Sequence[Tensor]) -> Tensor:
    parts = [widened(tensor) for tensor in tensors]
    real = (
        torch.view_as_real(part.resolve_conj()) if part.is_complex() else part
        for part in parts
    )
    return torch.cat([part.reshape(-1) for part in real])


class Differences:
    """The slopes of `sum(weights * function(inputs))`, by default of the trial's op."""

    def __init__(
        self,
        trial: Trial,
        function: Map | None = None,
        inputs: Sequence[Tensor] = (),
        weights: Sequence[Tensor] = (),
    ) -> None:
        self.trial = trial
        self.function = function = function or trial.forward
        self.inputs = inputs = inputs or trial.inputs
        weights = weights or list(trial.weights.values())
        self.noise = cache(lambda: trial.gradient_noise(function, inputs, weights))
        self.sampler = trial.sampler(1)
        outputs = function(inputs)
        exact = self._skip_casts(outputs) if trial.rounding.cast else None
        self.center = _flat(exact or outputs)
        self.weights = _flat(weights)
        self.precision = epsilon([*inputs, *(exact or outputs)])
        # A kernel may take float64 and compute in float32.
        inside = max(trial.rounding.cast, SINGLE * fits_float32(self.center))
        self._true_precision = max(self.precision, 0 if exact else inside)
        self.units = [(largest(input) or 2.0) / 2 for input in inputs]
        self.size = float(self.weights.norm())
        self.level = float((self.weights * self.center).norm())
        self.is_sharp = False  # Whether the last `compare` agreed to many digits.

    @property
    def is_repeatable(self) -> bool:
        """False for an op whose randomness does not come from PyTorch's generator."""
        return abs(self._change({}, 0)) <= 64 * self.precision * self.level

    def _skip_casts(self, outputs: list[Tensor]) -> list[Tensor] | None:
        """A rounded function is a staircase, so the slopes are those of the exact one."""
        rounded = self.function

        def exact(inputs: Sequence[Tensor]) -> list[Tensor]:
            with Unrounded(self.trial.op.device):
                return rounded(inputs)

        with suppress(Exception):  # A kernel may insist on its dtype, or misread it.
            found = exact(self.inputs)
            center = _flat(found)
            if 0 < largest(center - _flat(outputs)) < largest(center) / 10:
                self.function = exact
                return found
        return None

    def _change(self, direction: Direction, step: float) -> float:
        moved = list(self.inputs)
        for index, change in direction.items():
            moved[index] = moved[index] + (change * step).to(moved[index])
        try:
            return float(self.weights @ (_flat(self.function(moved)) - self.center))
        except Exception:  # Outside the op's domain, or its output has another shape.
            return math.nan

    def _fit(self, direction: Direction, step: float) -> Slope:
        """A cubic through nine points. What it leaves over is noise, or a kink."""
        changes = [
            offset and self._change(direction, offset * step) for offset in OFFSETS
        ]
        if not all(map(math.isfinite, changes)):
            return Slope(math.nan)
        values = torch.tensor(changes, dtype=torch.float64, device="cpu")
        coefficients, residual = fit_cubic(values)
        rounding = 8 * self._true_precision * (self.level + self.size / 10)
        _, linear, quadratic, _ = coefficients.tolist()
        error = (_SAFETY * float(residual) + rounding) / step + 1e-11 * self.size
        return Slope(linear / step, error, 2 * quadratic / step**2, not any(changes))

    def slope(self, direction: Direction) -> Slope:
        fits = []
        for step in _STEPS:
            fits.append(self._fit(direction, step))
            if fits[-1].error <= _QUICK_TOLERANCE * abs(fits[-1].value):
                break
        # A step too short to change a rounded output says nothing, if a longer one does.
        telling = [fit for fit in fits if not fit.is_flat and math.isfinite(fit.error)]
        return min(telling or fits, key=lambda fit: fit.error)

    def direction(self, index: int) -> Tensor:
        return (
            self.sampler.like(widened(self.inputs[index]), WEIGHTS) * self.units[index]
        )

    def _toward(self, index: int, position: int, unit: complex) -> Direction:
        change = one_hot(widened(self.inputs[index]), position)
        return {index: change * self.units[index] * unit}

    def is_differentiable(self, resolution: float) -> bool:
        """Whether slopes add up. At a tie, each one alone can look smooth."""
        indices = range(len(self.inputs))
        for _ in range(3):
            first, second = ({at: self.direction(at) for at in indices} for _ in "ab")
            both = {at: first[at] + second[at] for at in indices}
            slopes = [self.slope(direction) for direction in (first, second, both)]
            if not all(math.isfinite(slope.error) for slope in slopes):
                return False
            scale = max(abs(slope.value) for slope in slopes)
            errors = [slope.error for slope in slopes]
            defect = abs(slopes[0].value + slopes[1].value - slopes[2].value)
            is_smooth = max(errors) <= max(scale / 50, resolution / 4)
            if not is_smooth or defect > sum(errors) + 1e-6 * scale:
                return False
        return True

    def is_steep(self, index: int, position: int) -> bool:
        """Whether the slope grows without bound, as that of sqrt() does at zero."""
        direction = self._toward(index, position, 1)
        return any(
            abs(self._change(direction, side * 1e-10))
            > 1e-3 * abs(self._change(direction, side * 1e-6))
            for side in (1, -1)
        )

    def compare(
        self, index: int, gradient: Tensor, precision: float = 0
    ) -> Mismatch | bool:
        """True if `gradient` is that of the input, and False if that cannot be told.

        `precision` is that of `gradient`, if it is coarser than the function's.
        """
        direction = self.direction(index)
        terms = inner(gradient, direction)
        self.is_sharp = False
        if not terms.isfinite().all():
            position = int((~terms.isfinite()).flatten().byte().argmax())
            return self._confirm(index, gradient, position, precision)
        actual, scale = float(terms.sum()), float(terms.norm())
        steps = [_QUICK_STEP, *[_SHORT_STEP] * (direction.numel() > _MANY)]
        self.is_sharp = self.precision < 1e-10 and any(
            self._agrees({index: direction}, step, actual, scale) for step in steps
        )
        if self.is_sharp:
            return True
        slope = self.slope({index: direction})
        is_clear = slope.error <= max(scale, 1e-3 * self.size) / 20
        if not abs(slope.value - actual) > slope.error + _QUICK_TOLERANCE * scale:
            return is_clear
        position = self._locate(index, direction, gradient)
        return self._confirm(index, gradient, position, precision)

    def _agrees(
        self, direction: Direction, step: float, actual: float, scale: float
    ) -> bool:
        ahead, behind = (self._change(direction, side * step) for side in (1, -1))
        rounding = 2 * self.precision * self.level / step
        allowed = _QUICK_TOLERANCE * scale + rounding
        return abs((ahead - behind) / (2 * step) - actual) <= allowed

    def is_small(self, index: int, gradient: Tensor) -> bool:
        """Whether `compare` would have let a gradient pass that is a tenth of a percent off."""
        scale = float(widened(gradient).norm()) * self.units[index]
        quick = 2 * self.precision * self.level / _QUICK_STEP
        fitted = 8 * self._true_precision * (self.level + self.size / 10) / max(_STEPS)
        return scale < 1e3 * max(quick, fitted / 10, 1e-11 * self.size)

    def compare_small(
        self, index: int, gradient: Tensor, precision: float
    ) -> Mismatch | bool:
        """As `compare`, but with every tolerance relative to the function's value."""
        self.size *= min(1.0, largest(self.center))
        direction = self.direction(index)
        terms = inner(gradient, direction)
        scale = float(terms.norm())
        if not scale and not self._change({index: direction}, max(_STEPS)):
            return False
        slope = self.slope({index: direction})
        allowed = relative_tolerance(precision) * scale
        if not abs(slope.value - float(terms.sum())) > slope.error + allowed:
            return slope.error < scale / 100
        position = self._locate(index, direction, gradient)
        return self._confirm(index, gradient, position, 0)

    def _locate(self, index: int, direction: Tensor, gradient: Tensor) -> int:
        """Follows the larger share of the mismatch down to one element."""

        def share(part: Tensor) -> float:
            slope = self.slope({index: part}).value
            return abs(slope - float(inner(gradient, part).sum()))

        return bisect(direction, lambda left, right: share(left) >= share(right))

    def _confirm(
        self, index: int, gradient: Tensor, position: int, precision: float
    ) -> Mismatch | bool:
        is_complex = self.inputs[index].is_complex()
        axes: Sequence[complex] = (1, 1j) if is_complex else (1,)
        slopes = [self.slope(self._toward(index, position, axis)) for axis in axes]
        unit = self.units[index]
        expected = (
            sum(slope.value * axis for slope, axis in zip(slopes, axes, strict=True))
            / unit
        )
        error = sum(slope.error for slope in slopes) / unit
        # Part of a step may vanish beside a huge term. Autograd knows better.
        is_lost = self.trial.rounding.swallows and (
            slopes[0].is_flat or self.trial.op.traced
        )
        if is_lost or not math.isfinite(error):
            return False
        # The curvature stands for the size of terms that happen to cancel here.
        curvature = max(abs(slope.curvature) for slope in slopes) / unit
        scale = abs(expected) + (largest(gradient) + curvature) / 10
        distance = abs(widened(gradient).flatten()[position].item() - expected)
        allowed = relative_tolerance(max(precision, self.precision)) * scale
        allowed += 4 * precision * (largest(gradient) + largest(self.weights))
        if self.trial.is_coarse_inside:
            allowed += self.trial.rounding.bias * abs(expected) + self.trial.residue
        if distance > error + allowed and index in self.noise():
            allowed += float(self.noise()[index].flatten()[position])
        if distance <= error + allowed:
            return error <= scale / 20
        # A huge gradient must not make a jump in the function look small.
        resolution = min(self.size / 10, distance * unit)
        return self.is_differentiable(resolution) and Mismatch(position, expected)
