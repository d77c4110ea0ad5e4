"""Sliding windows: pooling, depthwise convolution and upsampling, and their transposes.

A window is unrolled. Each of its places, a *tap*, is one shifted view of the operand.
"""

import math
import operator
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from itertools import product
from typing import Any, NamedTuple

from derivgen.kernel.facts import MAX_UNROLLED, NeedsRank, Unfixed, facts
from derivgen.kernel.ir import Kind, Size, Term, op
from derivgen.kernel.joins import placed, repeated, stack
from derivgen.kernel.products import refuse_autocast
from derivgen.kernel.reductions import summed
from derivgen.kernel.reuse import read_often
from derivgen.kernel.shapes import firm_sizes, has_leading, require_same
from derivgen.kernel.slices import select, strided
from derivgen.kernel.tensors import (
    FUNCTIONS,
    LARGEST_COUNT,
    Index,
    Tensor,
    floating,
    mapped,
    where,
)
from derivgen.kernel.views import contiguous, formatted, transpose, unsqueeze

Ints = Sequence[Size]


class Side(NamedTuple):
    """A window along one dimension."""

    size: int
    stride: int
    padding: int
    dilation: int


class Window:
    """Over the last `rank` dimensions of a tensor of `shape`, which may have a batch."""

    def __init__(self, shape: Any, rank: int, *lists: Ints) -> None:
        known = facts()
        if has_leading(shape):
            raise NeedsRank
        known.require(len(shape) - rank in (1, 2))
        known.require(all(len(items) in (1, rank) for items in lists))
        whole = (items * (rank // len(items)) for items in map(tuple, lists))
        self.sides = [Side(*map(known.fix, at)) for at in zip(*whole, strict=True)]
        for side in self.sides:
            is_valid = min(side._replace(padding=side.padding + 1)) > 0
            known.require(is_valid, "`shapes` does not fix its window")
        self.num_taps = math.prod(side.size for side in self.sides)
        known.require(self.num_taps <= MAX_UNROLLED, "its window is large")
        self.shape, self.dims = firm_sizes(shape), range(len(shape) - rank, len(shape))
        counts = []
        for at, side in zip(self.dims, self.sides, strict=True):
            reach = side.dilation * (side.size - 1) + 1
            room = self.shape[at] + 2 * side.padding - reach
            known.require(op("is_nonnegative", room))
            counts.append(known.quotient(room, side.stride) + 1)
        self.result_shape = *self.shape[:-rank], *counts

    def _places(self) -> Iterator[list[tuple[int, int, int]]]:
        """For each tap: each dimension, with the tap's first index and its step there."""
        for point in product(*(range(side.size) for side in self.sides)):
            yield [
                (at, place * side.dilation - side.padding, side.stride)
                for at, side, place in zip(self.dims, self.sides, point, strict=True)
            ]

    def _shared(self, tensor: Tensor) -> Tensor:
        times = self.num_taps / math.prod(side.stride for side in self.sides)
        return read_often(tensor, self.dims, times)

    def taps(self, tensor: Tensor, filler: float = 0.0) -> Iterator[Tensor]:
        tensor = self._shared(tensor)
        for at, side in zip(self.dims, self.sides, strict=True):
            size = self.shape[at] + 2 * side.padding
            tensor = placed(tensor, at, side.padding, 1, size, filler)
        for places in self._places():
            tap = tensor
            for (at, first, step), side in zip(places, self.sides, strict=True):
                tap = strided(
                    tap, at, first + side.padding, step, self.result_shape[at]
                )
            yield tap

    def spread(self, parts: Iterable[Tensor]) -> Tensor:
        """The transpose of `taps`: it adds each tap's part where the tap read."""
        terms = []
        for part, places in zip(parts, self._places(), strict=True):
            require_same(part.shape, self.result_shape)
            for at, first, step in places:
                part = placed(part, at, first, step, self.shape[at], 0.0)
            terms.append(part)
        return _total(terms)

    def gradient(self, grad: Tensor) -> Tensor:
        """A result's gradient, for each tap to read."""
        return read_often(floating(grad), self.dims, self.num_taps)


def _total(terms: Iterable[Tensor]) -> Tensor:
    return reduce(operator.add, terms)


def _pooling(
    tensor: Tensor, size: Ints, stride: Ints, padding: Ints, dilation: Ints = (1,)
) -> Window:
    window = Window(tensor.shape, 2, size, stride or size, padding, dilation)
    facts().require(all(side.padding <= side.size // 2 for side in window.sides))
    return window


def _divisor(window: Window, like: Tensor, counts_padding: Any, given: Size) -> Any:
    if given is not None:
        facts().require(op("not", op("is_zero", given)))
        return given
    if not any(side.padding for side in window.sides) or counts_padding:
        return window.num_taps
    counts = []
    for at, side in zip(window.dims, window.sides, strict=True):
        line = Window((1, window.shape[at]), 1, *zip(side))
        ones = Tensor(line.shape, Kind.REAL, like.dtype, lambda _: 1.0)
        counts.append(_total(line.taps(ones)))
    return transpose(counts[0], 0, 1) * counts[1]


def average_pooled(
    tensor: Tensor, size: Ints, stride: Ints, padding: Ints, *divided_by: Any
) -> Tensor:
    window = _pooling(floating(tensor), size, stride, padding)
    total = _total(window.taps(tensor))
    return formatted(total / _divisor(window, tensor, *divided_by), tensor)


def average_unpooled(
    grad: Tensor,
    like: Tensor,
    size: Ints,
    stride: Ints,
    padding: Ints,
    *divided_by: Any,
) -> Tensor:
    window = _pooling(like, size, stride, padding)
    require_same(grad.shape, window.result_shape)
    share = window.gradient(grad) / _divisor(window, grad, *divided_by)
    return formatted(window.spread([share] * window.num_taps), like)


def max_pooled(tensor: Tensor, *lists: Ints) -> tuple[Tensor, Tensor]:
    """With each maximum's index in its plane. As in ATen, the first wins, or the last NaN."""
    window = _pooling(floating(tensor), *lists)
    *_, height, width = window.shape
    facts().require(op("is_nonnegative", LARGEST_COUNT - height * width))
    # ATen gives a window that has only padding an index outside the plane.
    facts().require(all(at.dilation == 1 or not at.padding for at in window.sides))

    def place(index: Index) -> Term:
        return op("real", index[-2] * width + index[-1])

    places = Tensor(window.shape, Kind.REAL, "float32", place, is_rounded=True)
    values = list(window.taps(tensor, -math.inf))
    (best, index), *others = zip(values, window.taps(places, -1.0), strict=True)
    for value, own in others:
        wins = (value > best) | (value != value) | (index < 0)
        best, index = where(wins, value, best), where(wins, own, index)
        index.is_rounded = True
    largest = reduce(FUNCTIONS["maximum"], values)
    indices = mapped(lambda term: op("whole", term), Kind.INTEGER, "int64", index)
    return formatted(largest, tensor), formatted(indices, tensor)


def _depthwise(input: Tensor, weight: Tensor, groups: Size, *lists: Ints) -> Window:
    """Along one dimension, with a filter for each channel. ATen is quicker at any other."""
    known, dense = facts(), "ATen's convolution is faster"
    if has_leading(weight.shape):
        raise NeedsRank
    sizes = firm_sizes(weight.shape)
    known.require(len(sizes) == 3 and sizes[1] == 1, dense)
    if has_leading(input.shape):
        raise NeedsRank
    known.require(len(input.shape) == 3, "it has no batch")
    num_channels = firm_sizes(input.shape)[1]
    known.require(op("is_zero", groups - num_channels))
    if num_channels != sizes[0]:
        raise Unfixed("it may have several filters a channel", (num_channels, *sizes))
    if not isinstance(sizes[2], int):
        raise Unfixed("`shapes` does not fix the size of its window", sizes[2:])
    known.require(op("is_same", floating(input).dtype, weight.dtype))
    if weight.layout is not None:  # Else ATen's result may be channels-last.
        known.require(op("not", op("has_inner_channels", weight.layout)))
    refuse_autocast()
    return Window(input.shape, 1, sizes[2:], *lists)


def _by_tap(weight: Tensor, window: Window) -> list[Tensor]:
    return [select(weight, 2, tap) for tap in range(window.num_taps)]


def convolved(
    input: Tensor, weight: Tensor, bias: Tensor | None, *others: Any
) -> Tensor:
    window = _depthwise(input, weight, *others)
    total = _total(map(operator.mul, window.taps(input), _by_tap(weight, window)))
    if bias is not None:
        require_same(bias.shape, window.shape[1:2])
        facts().require(op("is_same", bias.dtype, input.dtype))
        total += unsqueeze(bias, 1)
    return contiguous(total)


def convolution_gradients(
    grad: Tensor, input: Tensor, weight: Tensor, wanted: Sequence[Any], *others: Any
) -> tuple[Tensor | None, ...]:
    window = _depthwise(input, weight, *others)
    facts().require(op("is_same", grad.dtype, input.dtype))
    require_same(grad.shape, window.result_shape)
    shared = window.gradient(grad)
    by_input = window.spread(shared * part for part in _by_tap(weight, window))
    by_tap = [summed(grad * tap, (0, 2), False) for tap in window.taps(input)]
    gradients = by_input, unsqueeze(stack(by_tap, 1), 1), summed(grad, (0, 2), False)
    pairs = zip(map(contiguous, gradients), wanted, strict=True)
    return tuple(at if facts().decide(flag) else None for at, flag in pairs)


def _factors(small: Any, large: Ints, scales: Sequence[Any]) -> list[int]:
    """Powers of two, for which ATen's float arithmetic on indices is exact."""
    known = facts()
    if has_leading(small) or has_leading(tuple(large)):
        raise NeedsRank
    known.require(len(small) == len(scales) + 2 and len(large) == len(scales))
    factors = []
    for size, own, scale in zip(firm_sizes(small)[2:], large, scales, strict=True):
        found = [at for at in (1, 2, 4) if size * at == own and scale in (None, at)]
        known.require(bool(found), "its scale is not a fixed 2 or 4")
        factors += found
    return factors


def upsampled(tensor: Tensor, sizes: Ints, *scales: Any) -> Tensor:
    """To the nearest element."""
    result = floating(tensor)
    factors = _factors(tensor.shape, firm_sizes(tuple(sizes)), _numbers(scales))
    for dim, factor in enumerate(factors, 2):
        result = repeated(result, factor, dim)
    return formatted(result, tensor)


def downsampled(grad: Tensor, sizes: Ints, shape: Ints, *scales: Any) -> Tensor:
    """The transpose of `upsampled`."""
    factors = _factors(shape, firm_sizes(tuple(sizes)), _numbers(scales))
    require_same(grad.shape, (*shape[:2], *sizes))
    window = Window(grad.shape, len(scales), factors, factors, (0,), (1,))
    return formatted(_total(window.taps(floating(grad))), grad)


def _numbers(scales: Sequence[Any]) -> list[Any]:
    return [at.at(()) if isinstance(at, Tensor) else at for at in scales]
