"""Shapes whose sizes are symbolic, and how they broadcast."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce
from typing import NamedTuple, TypeAlias

from derivgen.kernel.facts import NeedsRank, Restart, Unfusable, facts
from derivgen.kernel.ir import (
    LEADING,
    LEADING_RANK,
    LEADING_SHAPE,
    Condition,
    Kind,
    Size,
    Symbol,
    Term,
    op,
)


@dataclass(eq=False)
class Argument:
    """An argument of a kernel that has a shape: a tensor, a list of sizes, or a gradient's edge."""

    handle: Symbol
    sizes: tuple[Size, ...]
    may_broadcast: bool  # Else it has just these sizes.
    may_be_absent: bool
    key: object = None  # Under which `Knowledge` may correct it.
    kind: Kind = Kind.OTHER

    @property
    def shape(self) -> Shape:
        rank = len(self.sizes)
        return tuple(
            (
                Stretched(size, ((self, at - rank),))
                if self.may_broadcast and size != 1
                else size
            )
            for at, size in enumerate(self.sizes)
        )

    @property
    def is_present(self) -> Condition:
        return not self.may_be_absent or op("is_present", self.handle)


class Stretched(NamedTuple):
    """A size that is `full` or was broadcast to it: the largest of some operands' sizes.

    Element-wise work need not know which, since such an operand has a stride of 0.
    """

    full: Size
    sources: tuple[tuple[Argument, int], ...]  # With the dimension, from the end.


Dim: TypeAlias = Size | Stretched
Shape: TypeAlias = tuple[Dim, ...]


def full(dim: Dim) -> Size:
    return dim.full if isinstance(dim, Stretched) else dim


def has_leading(shape: Shape) -> bool:
    return bool(shape) and full(shape[0]) is LEADING


def firm(dim: Dim) -> Size:
    """The full size, which the guard now asks of one of its sources."""
    if not isinstance(dim, Stretched):
        return dim
    if dim.full is LEADING:
        parts = (op("leading_of", item.handle, -at - 1) for item, at in dim.sources)
        spans = op("is_same", op("broadcast", op("list", *parts)), LEADING_SHAPE)
    else:
        tests = (op("has_size", item.handle, at, dim.full) for item, at in dim.sources)
        spans = op("or", *tests)
    # What depends on none but absent operands is not wanted.
    is_unused = op("not", op("or", *(item.is_present for item, _ in dim.sources)))
    facts().require(op("or", spans, is_unused))
    return dim.full


def firm_sizes(shape: Shape) -> tuple[Size, ...]:
    return tuple(map(firm, shape))


def with_firm_rank(shape: Shape) -> Shape:
    """For whatever counts dimensions. The leading ones may still be broadcast."""
    return tuple(dim if full(dim) is LEADING else firm(dim) for dim in shape)


def rank_of(shape: Shape) -> Size:
    firm_sizes(shape[:2])
    return len(shape) + (LEADING_RANK - 1 if has_leading(shape) else 0)


def numel(shape: Shape) -> Size:
    return math.prod(firm_sizes(shape))


@lru_cache
def has_dims(shape: Shape) -> Condition:
    """ATen ranks the dtype of a tensor with none lower."""
    tests: list[Condition] = []
    for dim in shape:
        if isinstance(dim, Stretched):
            tests += (
                op("is_nonnegative", op("rank", item.handle) + at)
                for item, at in dim.sources
                if at == -1 or dim is shape[-1]
            )
        else:
            tests.append(dim is not LEADING or op("is_nonnegative", LEADING_RANK - 1))
    return op("or", *sorted(tests, key=lambda test: getattr(test, "order", ("",))))


def position(dim: Size, shape: Shape, num_added: int = 0) -> int:
    """Of the dimension `dim`, in a shape that has `num_added` more."""
    known, length = facts(), len(shape) + num_added
    if not isinstance(dim, int) or dim >= 0:
        rank = rank_of(shape) + num_added
        if isinstance(dim - rank, int):
            dim -= rank
        elif dim in known.knowledge.hints:
            # An argument may name the dimension from either end.
            typical = known.hint(dim)
            last = typical if typical < 0 else known.fix(typical - rank)
            tests = op("is_zero", dim - last), op("is_zero", dim - rank - last)
            known.require(op("or", *tests))
            known.forks.append((dim, None))
            dim = last
        else:
            dim = known.fix(dim)
            dim = dim if dim < 0 else known.fix(dim - rank)
        known.require(op("is_nonnegative", -1 - dim))
    assert isinstance(dim, int)
    if has_leading(shape) and -dim >= length:
        raise NeedsRank
    if -dim > length:
        raise NeedsRank if known.is_default else Unfusable("it has no such dimension")
    return length + dim


def positions(dims: Size | Sequence[Size] | None, shape: Shape) -> list[int]:
    """None, or an empty list, is all of them."""
    if dims is None or dims == ():
        return list(range(len(shape)))
    listed = dims if isinstance(dims, Sequence) else [dims]
    found = sorted(position(dim, shape) for dim in listed)
    facts().require(len(set(found)) == len(found))
    return found


def correct(dims: Iterable[Dim], shape: Shape) -> None:
    """The operands behind `dims` were guessed wrong. Starts again with `shape` for them."""
    known = facts().knowledge.shapes
    sources = (dim.sources for dim in dims if isinstance(dim, Stretched))
    keys = {item.key for pairs in sources for item, _ in pairs} - {None, *known}
    if keys:
        known |= dict.fromkeys(keys, tuple(map(full, shape)))
        raise Restart


def broadcast(*shapes: Shape) -> Shape:
    return reduce(_broadcast, shapes, ())


def _broadcast(first: Shape, second: Shape) -> Shape:
    short, long = sorted((first, second), key=lambda at: (len(at), has_leading(at)))
    if not short or short == long:
        return long
    extra = len(long) - len(short)
    if has_leading(short) != (has_leading(long) and not extra) or (
        has_leading(short) and extra
    ):
        correct(long[1:], short)
        raise NeedsRank
    joined = list(long)
    for at, dim in enumerate(short, extra):
        other = long[at]
        if 1 in (dim, other):
            joined[at] = dim if other == 1 else other
        elif full(dim) != full(other) and facts().is_default:
            correct([other], short)
            correct([dim], long)
            raise Unfusable("without `shapes`, its operands' sizes are unknown")
        elif isinstance(dim, Stretched) and isinstance(other, Stretched):
            sources = sorted({*dim.sources, *other.sources}, key=_source_order)
            joined[at] = Stretched(dim.full, tuple(sources))
        else:
            facts().require_equal(full(dim), full(other))
            joined[at] = full(dim)
    return tuple(joined)


def _source_order(source: tuple[Argument, int]) -> tuple[str, int]:
    return source[0].handle.name, source[1]


def require_same(first: Shape, second: Shape) -> None:
    if len(first) != len(second) or has_leading(first) != has_leading(second):
        broadcast(first, second)
        raise Unfusable("its operands' ranks differ")
    for one, other in zip(first, second, strict=True):
        if one != other:
            broadcast(first, second)
            facts().require_equal(firm(one), firm(other))


def on_host(sizes: Sequence[Size]) -> Term:
    """The shape as the host holds it."""
    is_led = has_leading(tuple(sizes))
    start = LEADING_SHAPE if is_led else op("list")
    if is_led and len(sizes) == 1:
        return start
    return op("shape", start, op("list", *sizes[is_led:]))
