"""How coarsely an op computes inside, and how much of a result is therefore noise.

An op on float64 may cast to float32 or bfloat16 on the way, or add a mask so large that
few digits are left. Right formulas then disagree by more than their dtype suggests.

So finite differences leave the casts out, and each element is allowed the noise that nearby
inputs show. That still finds an error of 0.1% under a mask of -10000 or a cast to float32,
of 1% under float32 that PyTorch does not see, and of 3% to 5% under a cast to bfloat16.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import torch
from torch import Tensor

from derivgen.verify.dispatch_modes import Watcher, inexact_in, name_of
from derivgen.verify.op import Map
from derivgen.verify.tensors import WEIGHTS, Sampler, epsilon, largest, widened

SINGLE = torch.finfo(torch.float32).eps
# Not float8: a cast to that is there to quantize, which a `reference` must spell out.
_NARROW = (torch.float32, torch.float16, torch.bfloat16)
_SUMS = re.compile(r"add|sub|attention")
# Uneven, so that rounding errors fall into no pattern.
OFFSETS = (-1.0, -0.77, -0.46, -0.21, 0.19, 0.43, 0.79, 1.0, 0.0)


class Rounding(Watcher):
    cast = 0.0  # The precision of the coarsest dtype that a value is cast down to.
    step = 0.0  # The gap between neighbouring numbers, at the largest sum.
    swallows = False  # Whether even float64 loses a small change there.

    @property
    def bias(self) -> float:
        """A relative error that may stay the same as the inputs move."""
        return max(self.cast / 2, min(self.step, 4e-3))

    def built_in(self, op: Any, args: Any, kwargs: Any) -> Any:
        result, name = op(*args, **kwargs), name_of(op)
        operands, results = inexact_in([args, kwargs]), inexact_in(result)
        is_factory = name.startswith("new_") or name.endswith("_like")
        for item in () if is_factory else results:
            precision = epsilon([item])
            is_cast = any(epsilon([operand]) < precision for operand in operands)
            if is_cast and item.dtype in _NARROW:
                self.cast = max(self.cast, precision)
            if _SUMS.search(name):
                size = max(map(largest, [item, *operands]))
                self.step = max(self.step, precision * size)
                self.swallows |= size > 2**32
        return result


class Unrounded(Watcher):
    """Casts to float64 wherever an op asks for less."""

    def built_in(self, op: Any, args: Any, kwargs: Any) -> Any:
        def wide(value: Any) -> Any:
            is_narrow = isinstance(value, torch.dtype) and value in _NARROW
            return torch.float64 if is_narrow else value

        return op(*map(wide, args), **{at: wide(kwargs[at]) for at in kwargs})


@cache
def _cubic(count: int) -> tuple[Tensor, Tensor]:
    offsets = torch.tensor(OFFSETS[:count], dtype=torch.float64, device="cpu")
    powers = torch.vander(offsets, 4, increasing=True)
    return powers, torch.linalg.pinv(powers)


def fit_cubic(values: Tensor) -> tuple[Tensor, Tensor]:
    """For a row at each offset: the coefficients, and the deviation that is left."""
    powers, inverse = _cubic(len(values))
    coefficients = inverse.to(values.dtype) @ values
    left = powers.to(values.dtype) @ coefficients - values
    return coefficients, left.norm(dim=0) / (len(values) - 4) ** 0.5


def _along_a_line(
    function: Map,
    operands: Sequence[Tensor],
    sampler: Sampler,
    offsets: Sequence[float],
    floor: float = 0,
) -> list[Tensor]:
    """Each result at these relative distances, stacked. None if one is refused."""
    changes = [sampler.like(item, WEIGHTS) * (item.abs() + floor) for item in operands]
    pairs = list(zip(operands, changes, strict=True))
    with suppress(Exception):
        found = [function([item + at * by for item, by in pairs]) for at in offsets]
        return [torch.stack([*map(widened, row)]) for row in zip(*found, strict=True)]
    return []


def spread(
    function: Map, operands: Sequence[Tensor], size: float, floor: float = 0
) -> list[Tensor]:
    """How far each result moves when the operands do by a hair: noise, or a kink."""
    centers, sampler = list(map(widened, function(operands))), Sampler(0)
    found = [torch.zeros_like(center.real) for center in centers]
    for _ in range(4):
        lines = _along_a_line(function, operands, sampler, (size, -size), floor)
        for at, line in enumerate(lines):
            found[at] = found[at].maximum((line - centers[at]).abs().amax(0))
    return found


def noise(function: Map, operands: Sequence[Tensor], reach: float) -> dict[int, Tensor]:
    """By position, how far rounding may take each element of a result.

    That is what a smooth curve leaves over, within `reach` of the operands. So a result
    that is only steep, or that no rounded value feeds, is allowed nothing.
    """
    sampler = Sampler(0)
    # A race must not pass for rounding.
    twice = _along_a_line(function, operands, sampler, (0, 0))
    if not twice or not all(at[0].allclose(at[1], equal_nan=True) for at in twice):
        return {}
    found: dict[int, Tensor] = {}
    # Without the point itself, where a formula may be wrong and nowhere else.
    offsets = [offset * reach for offset in OFFSETS if offset]
    for _ in range(3):
        for at, line in enumerate(_along_a_line(function, operands, sampler, offsets)):
            left = fit_cubic(line.reshape(len(line), -1))[1].nan_to_num(0, 0)
            found[at] = left.maximum(found.get(at, left))
    # Among many elements, some look quiet by chance.
    return {
        at: (4 * left + 2 * left.median()).view(twice[at].shape[1:])
        for at, left in found.items()
    }
