"""Finds which dimensions of a case can grow together, and enlarges them."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, islice
from typing import NamedTuple

import torch
from torch import Tensor

from derivgen.verify.inputs.cases import Case, Key, placed
from derivgen.verify.inputs.drawing import Drawer
from derivgen.verify.inputs.options import is_dimension
from derivgen.verify.inputs.variations import Base
from derivgen.verify.tensors import is_index, is_inexact

MAX_POWER = 16
_MAX_AXES = 10  # Of one size, whose subsets are tried.
_MAX_ATTEMPTS = 40
_MAX_ELEMENTS = 2**20  # Beyond it, the other dimensions are made small if they can be.
_OFFSETS = re.compile(r"offsets|ptr|cu_seq")


class Axis(NamedTuple):
    """A dimension of a tensor, or a number that gives one, as in `normalized_shape`."""

    key: Key
    dim: int | None
    size: int


@dataclass(frozen=True, eq=False)
class Growth:
    """Axes that grow together. Each is a multiple of the first."""

    case: Case
    axes: tuple[Axis, ...]
    step: int = 1  # Every size that the op takes is a multiple of it.

    @property
    def size(self) -> int:
        return self.axes[0].size

    def __str__(self) -> str:
        key, dim, _ = next(axis for axis in self.axes if axis.dim is not None)
        return f"dimension {dim} of `{key}`"

    def sizes(self) -> list[int]:
        """Just past each power of two."""
        powers = (2**power for power in range(2, MAX_POWER + 1))
        found = ((power // self.step + 1) * self.step for power in powers)
        return [size for size in dict.fromkeys(found) if size > self.size]

    @property
    def indices(self) -> list[Key]:
        """The integer tensors that grow, and so come to repeat their values."""
        tensors = self.case.tensors
        keys = (axis.key for axis in self.axes if axis.dim is not None)
        return [key for key in keys if is_index(tensors[key])]

    def resized(self, case: Case, size: int) -> Case:
        """Floating tensors are left without values."""
        tensors, numbers = case.tensors, {}
        for key, dim, old in self.axes:
            new = old // self.size * size
            if dim is None:
                numbers[key] = new
            else:
                tensors[key] = _stretched(tensors[key], dim, new)
        for key, tensor in tensors.items():
            if is_index(tensor) and _OFFSETS.search(key.name):  # They end at the end.
                tensors[key] = tensor.masked_fill(tensor == self.size, size)
        return replace(case, arguments=placed(case.arguments, tensors | numbers))


def _stretched(tensor: Tensor, dim: int, size: int) -> Tensor:
    """Each value is repeated in place, so indices stay valid and sorted ones sorted."""
    if is_inexact(tensor):
        shape = [*tensor.shape[:dim], size, *tensor.shape[dim + 1 :]]
        return tensor.new_zeros([]).expand(shape)
    index = torch.arange(size, device=tensor.device) * tensor.size(dim) // size
    return tensor.index_select(dim, index)


def num_elements(case: Case) -> int:
    return max(tensor.numel() for tensor in case.tensors.values())


def _axes(drawer: Drawer, case: Case) -> list[Axis]:
    """The last dimensions first, since tensors line up there."""
    axes = [
        Axis(key, dim, size)
        for key, tensor in case.tensors.items()
        for dim, size in reversed(list(enumerate(tensor.shape)))
    ]
    sizes = {axis.size for axis in axes} - {1}
    for parameter in drawer.op.parameters:
        value = case.arguments[parameter.name]
        items = enumerate(value) if isinstance(value, list | tuple) else [(None, value)]
        axes += [
            Axis(Key(parameter.name, position), None, item)
            for position, item in items
            if type(item) is int and item in sizes and not is_dimension(parameter)
        ]
    return axes


def _candidates(base: Base, axes: Sequence[Axis]) -> Iterator[tuple[Axis, ...]]:
    """The largest first: a kernel that checks no shapes reads past a tensor that stays small."""

    def rank(group: tuple[Axis, ...]) -> tuple[int, ...]:
        is_square = len({axis.key for axis in group}) < len(group)
        num_guesses = sum(
            axis.dim is None and axis.key.name not in base.named for axis in group
        )
        return num_guesses, is_square, -len(group)

    groups = [tuple(axes)] * (len(axes) > _MAX_AXES)
    for count in range(1, min(len(axes), _MAX_AXES) + 1):
        groups += combinations(axes[:_MAX_AXES], count)
    with_tensors = (
        group for group in groups if any(axis.dim is not None for axis in group)
    )
    return islice(sorted(with_tensors, key=rank), _MAX_ATTEMPTS)


def _runs(drawer: Drawer, case: Case) -> bool:
    """Samples may be all that backward is meant for, and it may say so by raising."""
    drawn = drawer.redrawn(case)
    return bool(drawn and (not drawer.op.samples or drawer.differentiates(drawn)))


def _growth(drawer: Drawer, case: Case, axes: tuple[Axis, ...]) -> Growth | None:
    taken = {size for tensor in case.tensors.values() for size in tensor.shape}
    size = axes[0].size
    for step in dict.fromkeys([1, math.gcd(size, 2), math.gcd(size, 16), size]):
        growth = Growth(case, axes, step)
        # A size that the case has already could fit by chance.
        probe = next((item for item in growth.sizes() if item not in taken), None)
        if probe and _runs(drawer, growth.resized(case, probe)):
            return growth
    return None


def growths_of(drawer: Drawer, base: Base) -> list[Growth]:
    axes = _axes(drawer, base.case)
    free, found = set(axes), []

    def attempt(group: tuple[Axis, ...]) -> None:
        if growth := _growth(drawer, base.case, group):
            found.append(growth)
            free.difference_update(group)

    sizes = dict.fromkeys(axis.size for axis in axes if axis.size)
    for size in sizes:
        for group in _candidates(base, [axis for axis in axes if axis.size == size]):
            if free.issuperset(group):
                attempt(group)
    for size in sorted(set(sizes) - {1}):  # As for a gate of n, and its input of 2 n.
        stuck = [axis for axis in axes if axis in free and axis.dim is not None]
        multiples = sorted(
            (axis for axis in stuck if axis.size and axis.size % size == 0),
            key=lambda axis: axis.size,
        )
        if multiples and multiples[0].size == size != multiples[-1].size:
            attempt(tuple(multiples))
    return found


def with_unequal_sizes(drawer: Drawer, base: Base) -> Iterator[Case]:
    """Some of the dimensions of one size are doubled. The op may not take that."""
    axes = _axes(drawer, base.case)
    for size in dict.fromkeys(axis.size for axis in axes if axis.size):
        alike = [axis for axis in axes if axis.size == size]
        for group in _candidates(base, alike):
            if len(group) < len(alike):
                yield Growth(base.case, group).resized(base.case, 2 * size)


def enlarged(
    drawer: Drawer, growth: Growth, size: int, siblings: Sequence[Growth]
) -> Case:
    """Without values. `siblings` are the other growths of that case."""
    case = growth.resized(growth.case, size)
    # An index would point past a dimension that has shrunk.
    may_shrink = not any(map(is_index, case.tensors.values()))
    for other in siblings if may_shrink else ():
        small = math.lcm(other.step, 4)
        is_worth = num_elements(case) > _MAX_ELEMENTS and small < other.size
        is_other = other.axes != growth.axes
        if is_worth and is_other and _runs(drawer, other.resized(other.case, small)):
            case = other.resized(case, small)
    return case


def with_distinct_indices(growth: Growth, case: Case) -> Case:
    """Each index that has grown counts up from 0."""
    tensors = case.tensors
    counting = {
        key: torch.ones_like(tensors[key]).cumsum(dim, dtype=tensors[key].dtype) - 1
        for key, dim, _ in growth.axes
        if dim is not None and key in growth.indices
    }
    return case.with_tensors(counting)


def with_last_index(growth: Growth, case: Case, size: int) -> Case:
    """The largest index points at the end of the grown dimension, if it is one into that."""
    changes = {
        key: tensor.masked_fill(tensor == tensor.max(), size - 1)
        for key, tensor in case.tensors.items()
        if is_index(tensor)
        and key not in growth.indices
        and tensor.numel()
        and 0 <= tensor.max() < growth.size
    }
    return case.with_tensors(changes) if changes else case
