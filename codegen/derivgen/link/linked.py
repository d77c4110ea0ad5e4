"""An entry as one graph: what deriving and keeping work on, and nodes are planned from."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from derivgen.ir import types
from derivgen.ir.graph import Graph
from derivgen.ir.schema import Argument
from derivgen.ir.spec import DEFAULT_KEY, Derivatives, Op
from derivgen.ir.values import Value, element, name_of, primitive

# In backward: whether a derivative may be taken of what it computes.
IS_DIFFERENTIATING = primitive("is_differentiating", types.BOOL)


def result_of(value: Value) -> Value:
    """What `value` comes to, without the steps before that."""
    while name_of(value) == "do":
        value = value.operands[-1]
    return value


def items_of(value: Value) -> list[Value]:
    """Those of a tuple, or else `value` alone."""
    if not value.type.is_tuple:
        return [value]
    return [element(value, at) for at in range(len(value.type.items))]


class Forward(NamedTuple):
    """A forward, and how its derivatives see it."""

    value: Value | None
    # Its outputs by position, with no write. That raises if they cannot be said so.
    outputs: Callable[[], dict[int, Value]]
    lets: Mapping[Value, Value]  # Those that it computes, likewise, by variable.
    # Each value that a derivative may name and forward computes, with forward's own.
    parts: Mapping[Value, Value]
    is_plain: bool  # There is one, and it writes to nothing that has a name.


@dataclass(frozen=True)
class Variant:
    """An entry's derivatives for one dispatch key."""

    derivatives: Derivatives
    outputs: tuple[int, ...]  # The positions of the differentiable ones.
    gradients: dict[str, Value] = field(default_factory=dict)  # By argument.
    tangents: dict[str, Value] = field(default_factory=dict)  # By output.
    # The `let` values that draw or write, which do so in this order.
    first: tuple[Value, ...] = ()
    derived: tuple[str, ...] = ()  # The arguments whose gradients are `auto`.
    # Kept outputs that have gradients, in a higher derivative, and what those add.
    tracked: tuple[int, ...] = ()
    higher: dict[str, Value] = field(default_factory=dict)

    @property
    def roots(self) -> list[Value]:
        groups = self.gradients, self.tangents, self.higher
        return [*self.first, *(value for group in groups for value in group.values())]

    def mapped(self, new: Callable[[Value], Value]) -> Variant:
        gradients, tangents, higher = (
            {name: new(value) for name, value in group.items()}
            for group in (self.gradients, self.tangents, self.higher)
        )
        first = tuple(map(new, self.first))
        return replace(
            self, gradients=gradients, tangents=tangents, higher=higher, first=first
        )


def without_formulas(outputs: Iterable[int]) -> Variant:
    return Variant(Derivatives(DEFAULT_KEY), tuple(outputs))


@dataclass(frozen=True)
class LinkedOp:
    op: Op  # With an output for each value that is kept.
    graph: Graph
    forward: Value | None
    condition: Value | None
    variants: tuple[Variant, ...]
    # Kept outputs that no derivative passes through.
    inert: frozenset[int] = frozenset()
    may_be_complex: tuple[Argument, ...] = ()  # Of those that are kept.
    recomputed: tuple[str, ...] = ()  # For `explain`.

    def rewritten(self, change: Callable[[Value, Value], Value | None]) -> LinkedOp:
        roots = [root for variant in self.variants for root in variant.roots]
        new = self.graph.rewrite(
            [*filter(None, (self.forward, self.condition)), *roots], change
        )
        return replace(
            self,
            forward=self.forward and new[self.forward],
            condition=self.condition and new[self.condition],
            variants=tuple(item.mapped(new.__getitem__) for item in self.variants),
        )
