"""Sends a tensor through memory, where it would cost too much to compute at each read."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cache

from derivgen.kernel.buffers import load, temporary
from derivgen.kernel.facts import facts
from derivgen.kernel.ir import (
    COSTLY,
    TRANSCENDENTAL,
    Buffer,
    Expr,
    Kind,
    Op,
    Reduce,
    Store,
    Term,
    axes_of,
    in_order,
)
from derivgen.kernel.shapes import firm_sizes
from derivgen.kernel.sweeps import counters_in, elements_in
from derivgen.kernel.tensors import Index, Tensor

# In additions: what a write and a read cost, and the temporary's memory.
_ROUND_TRIP = 48


def _work(item: Expr) -> int:
    if isinstance(item, Reduce):
        return _ROUND_TRIP
    name = item.name if isinstance(item, Op) else None
    return 16 if name in TRANSCENDENTAL else 4 if name in COSTLY else 1


def work_in(term: Term) -> int:
    return sum(_work(item) for item in in_order([term]) if item.kind is Kind.REAL)


def is_heavy(tensor: Tensor, dims: Collection[int], times: float) -> bool:
    """Whether it costs too much to compute `times` times, at places that differ in `dims`."""
    _, (point, *_) = facts().loops_over(firm_sizes(tensor.shape), ())
    moving = axes_of(*(point[at] for at in dims))
    parts = in_order([tensor.at(point)], lambda item: moving.isdisjoint(item.axes))
    own = (at for at in parts if at.kind is Kind.REAL and moving & at.axes)
    return sum(map(_work, own)) * (times - 1) > _ROUND_TRIP


def in_memory(name: str, tensor: Tensor) -> Tensor:
    """An earlier kernel computes it, if anything reads it."""
    sizes = firm_sizes(tensor.shape)

    def ordered(items: Index) -> Index:
        rank, dim = facts().transposed or (-1, 0)
        is_moved = rank == len(items)
        return (*items[:dim], *items[dim + 1 :], items[dim]) if is_moved else items

    @cache
    def buffer() -> Buffer:
        known = facts()
        axes, points = known.loops_over(sizes, ())
        values = tuple(map(tensor.at, points))
        if (key := (sizes, values)) not in known.stored:
            made = known.stored[key] = temporary(name, tensor.kind, ordered(sizes))
            known.stores += [
                Store(made, made.offset(ordered(point)), value, axes)
                for point, value in zip(points, values, strict=True)
            ]
        return known.stored[key]

    return _with_elements(tensor, lambda index: load(buffer(), ordered(index)))


def read_often(tensor: Tensor, dims: Collection[int], times: float) -> Tensor:
    """For a reader that takes each element `times` times, at places that differ in `dims`."""

    @cache
    def source() -> Tensor:
        _, points = facts().loops_over(firm_sizes(tensor.shape), ())
        values = list(map(tensor.at, points))
        # A loop's turn has no memory that a later kernel could read.
        is_in_loop = counters_in(values) or elements_in(values)
        is_worth = not is_in_loop and is_heavy(tensor, dims, times)
        return in_memory("part", tensor) if is_worth else tensor

    return tensor if times <= 1 else _with_elements(tensor, lambda at: source().at(at))


def _with_elements(tensor: Tensor, element: Callable[[Index], Term]) -> Tensor:
    return replace(tensor, element=element, addends=(), unsummed=None, mean_of=None)
