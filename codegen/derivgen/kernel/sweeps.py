"""A lowered loop with state, and the memory that it reads and writes.

Where that memory lies is chosen later, so an `Element` has an index and no offset.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from derivgen.ir.recurrences import SEGMENT, Gathering
from derivgen.kernel.buffers import is_inside
from derivgen.kernel.facts import facts
from derivgen.kernel.ir import (
    Condition,
    Counter,
    Expr,
    Kind,
    Reduce,
    Size,
    Term,
    axes_of,
    in_order,
    op,
)
from derivgen.kernel.tensors import ZEROS, Index, Tensor


@dataclass(eq=False)
class Held:
    """A state, or a result. The first `num_outer` sizes count slots, turns or segments."""

    sweep: Sweep
    name: str
    kind: Kind
    sizes: tuple[Size, ...]
    num_outer: int
    # For a result: how it gathers `source`. With None it adds up each turn's.
    gathering: Gathering | None = None
    source: Tensor | None = None

    @property
    def is_local(self) -> bool:
        """Whether no one but its own kernel reads it, so that each thread has its own."""
        return self.source is None or self.sweep.parent is not None

    def at(self, index: Index) -> Term:
        skipped = self.num_outer * (self.source is None)
        mask = is_inside(self.sizes[skipped:], index[skipped:])
        return ZEROS[self.kind] if mask is False else Element(self, mask, *index)


class Element(Expr):
    """Zero where `mask` does not hold."""

    def __init__(self, held: Held, mask: Condition, *index: Size) -> None:
        super().__init__(held.kind, f"[{held.name}", (mask, *index))
        self.held, self.mask, self.index = held, mask, index
        self.is_uniform = False

    def over(self, operands: Iterable[Term]) -> Term:
        return Element(self.held, *operands)


class State(NamedTuple):
    held: Held
    initial: Tensor
    next: Tensor


@dataclass(eq=False)
class Sweep:
    count: Size
    is_reversed: bool
    parent: Sweep | None  # The loop in whose turns it runs.
    states: list[State] = field(default_factory=list)
    replayed: list[State] = field(
        default_factory=list
    )  # Each starts from a checkpoint.

    def __post_init__(self) -> None:
        self.turn = facts().counter(self.count, "step")
        self.segment = facts().counter(
            facts().floor(self.count, SEGMENT) + 1, "segment"
        )
        self.first = self.segment * SEGMENT
        self.end = least(self.first + SEGMENT, self.count)

    def slot(self, boundary: Size, is_replayed: bool) -> Size:
        """Of the state between two turns. A turn reads one slot, and writes another."""
        if is_replayed:
            return boundary - self.first
        return boundary - 2 * facts().floor(boundary, 2)

    def slots(self, is_replayed: bool) -> tuple[Size, Size]:
        """Those that a turn reads and writes."""
        low, high = (self.slot(self.turn + step, is_replayed) for step in (0, 1))
        return (high, low) if self.is_reversed != is_replayed else (low, high)


def least(first: Size, second: Size) -> Size:
    smaller: Size = op("where", op("is_nonnegative", second - first), first, second)
    return smaller


def elements_in(terms: Iterable[Term]) -> list[Element]:
    return [item for item in in_order(terms) if isinstance(item, Element)]


def places_read(term: Term, dims: dict[Held, int]) -> set[Size | None]:
    """The indices at which `term` reads one dimension of each of some memories.

    None stands for those that a reduction within it runs over.
    """
    found: dict[Term, set[Size | None]] = {}
    for item in in_order([term], lambda at: at.is_uniform):
        own = set[Size | None]().union(*(found.get(part, ()) for part in item.parts))
        if isinstance(item, Element) and item.held in dims:
            own.add(item.index[dims[item.held]])
        if isinstance(item, Reduce):
            own = {at if axes_of(at).isdisjoint(item.bound) else None for at in own}
        found[item] = own
    return found.get(term, set())


def counters_in(terms: Sequence[Term]) -> set[Counter]:
    return {item for item in in_order(terms) if isinstance(item, Counter)}
