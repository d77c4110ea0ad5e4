"""Random values, memory layouts, and how near two results must be."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor


class Domain(NamedTuple):
    low: float  # Of the magnitude.
    high: float
    sign: int  # 0 for either.


MIXED = Domain(0.1, 2.4, 0)
POSITIVE = Domain(0.2, 2.4, 1)
NEGATIVE = Domain(0.2, 2.4, -1)
UNIT = Domain(0.1, 0.9, 1)
SMALL = Domain(0.02, 0.9, 0)
ABOVE_ONE = Domain(1.2, 3.5, 1)
WIDE = Domain(2.0, 9.0, 0)
WIDER = Domain(9.0, 45.0, 0)
OVERFLOWING = Domain(750.0, 900.0, 0)  # exp() of these is no float64.
WEIGHTS = Domain(0.5, 1.5, 0)


def is_inexact(tensor: Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def is_index(tensor: Tensor) -> bool:
    return not is_inexact(tensor) and tensor.dtype != torch.bool


def is_finite(tensors: Iterable[Tensor]) -> bool:
    return all(bool(tensor.detach().to_dense().isfinite().all()) for tensor in tensors)


def widened(tensor: Tensor) -> Tensor:
    """In double precision on the CPU, where every comparison is made."""
    dtype = torch.complex128 if tensor.is_complex() else torch.float64
    return tensor.detach().to_dense().cpu().to(dtype)


def doubled(tensor: Tensor) -> Tensor:
    """In double precision where it is, and with its history."""
    if not is_inexact(tensor):
        return tensor
    return tensor.to(torch.complex128 if tensor.is_complex() else torch.float64)


def inner(first: Tensor, second: Tensor) -> Tensor:
    """The terms of the real inner product, by which PyTorch defines a complex gradient."""
    return (widened(first).conj() * widened(second)).real


def largest(tensor: Tensor) -> float:
    """The greatest finite magnitude."""
    magnitudes = widened(tensor).abs().nan_to_num(0, 0)
    return float(magnitudes.max()) if tensor.numel() else 0.0


def epsilon(tensors: Sequence[Tensor]) -> float:
    """The precision of the coarsest of `tensors`."""
    dtypes = {tensor.dtype for tensor in tensors if is_inexact(tensor)}
    return max(torch.finfo(dtype).eps for dtype in dtypes | {torch.float64})


def fits_float32(tensor: Tensor) -> bool:
    return torch.equal(tensor.real.float().to(tensor.real.dtype), tensor.real)


def relative_tolerance(precision: float) -> float:
    """Finer than a constant's third digit, where the dtype has that many."""
    return 1e-5 if precision < 1e-10 else max(1e-4, 6 * precision)


class Mismatch(NamedTuple):
    position: int  # In the flattened tensor.
    expected: complex
    source: str = ""  # Of `expected`, if it is not the usual one.

    @classmethod
    def at_most(cls, scores: Tensor, expected: Tensor, source: str = "") -> Mismatch:
        position = int(scores.double().argmax())
        return cls(position, expected.flatten()[position].item(), source)


def worst_difference(
    actual: Tensor, expected: Tensor, precision: float, slack: Tensor | float
) -> Mismatch | None:
    """Where `actual` is furthest off, if it is off anywhere.

    Places where `expected` is not finite are not compared.
    """
    if not expected.numel() or torch.equal(actual, expected):
        return None
    actual, expected = widened(actual), widened(expected)
    scale = expected.abs() + largest(expected) / 2
    allowed = relative_tolerance(precision) * scale + slack
    excess = ((actual - expected).abs() - allowed).nan_to_num(math.inf, math.inf)
    excess.masked_fill_(~(expected.isfinite() & allowed.isfinite()), 0)
    return Mismatch.at_most(excess, expected) if excess.max() > 0 else None


def one_hot(model: Tensor, position: int) -> Tensor:
    unit = model.new_zeros(model.shape)
    unit.view(-1)[position] = 1
    return unit


def bisect(values: Tensor, is_left: Callable[[Tensor, Tensor], bool]) -> int:
    """Halves `values` down to one flat position. Each half has zeros for the rest."""
    index = torch.arange(values.numel(), device=values.device).view(values.shape)
    start, end = 0, values.numel()
    while end - start > 1:
        middle = (start + end) // 2
        left = values * ((start <= index) & (index < middle))
        right = values * ((middle <= index) & (index < end))
        start, end = (start, middle) if is_left(left, right) else (middle, end)
    return start


class Sampler:
    """Draws on the CPU, so that a seed means the same on every device."""

    def __init__(self, seed: int) -> None:
        self.generator = torch.Generator().manual_seed(seed % 2**63)

    def below(self, count: int) -> int:
        return int(torch.randint(count, (), generator=self.generator))

    def uniform(self, shape: Sequence[int]) -> Tensor:
        return torch.rand(tuple(shape), generator=self.generator, dtype=torch.float64)

    def _real(self, shape: Sequence[int], domain: Domain) -> Tensor:
        if domain.sign:
            magnitude = domain.low + self.uniform(shape) * (domain.high - domain.low)
            return magnitude * domain.sign
        spread = (2 * self.uniform(shape) - 1) * (domain.high - domain.low)
        return spread + spread.sign() * domain.low

    def like(self, model: Tensor, domain: Domain) -> Tensor:
        values = self._real(model.shape, domain)
        if model.is_complex():
            values = torch.complex(values, self._real(model.shape, domain))
        return values.to(model.device, model.dtype)

    def powers_of_two(self, model: Tensor) -> Tensor:
        """Values that every dtype holds exactly, however it is scaled."""
        spread = self.like(widened(model), Domain(0, 3, 0))
        parts = torch.view_as_real(spread) if model.is_complex() else spread
        parts.copy_(parts.sign() * 2 ** (parts.abs().floor() - 1))
        return spread.to(model.device, model.dtype)
