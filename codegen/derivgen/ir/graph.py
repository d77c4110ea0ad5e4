"""A graph: values in which equal ones are one object, so that each is visited once."""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from itertools import count
from operator import attrgetter
from typing import Generic, TypeVar

from derivgen.ir import types
from derivgen.ir.folding import folded
from derivgen.ir.resolved import Records
from derivgen.ir.values import (
    Role,
    Stamp,
    Value,
    Variable,
    name_of,
    rebuilt,
    variable,
    with_operands,
)

_NO_INDICES: frozenset[Variable] = frozenset()
_Fact = TypeVar("_Fact")
_operands = attrgetter("operands")


def in_order(
    roots: Iterable[Value], parts: Callable[[Value], Sequence[Value]] = _operands
) -> list[Value]:
    """Each value once, after its parts. Those come left to right."""
    order: list[Value] = []
    seen: set[Value] = set()
    path: list[Value] = []
    pending = [iter(roots)]
    while pending:
        for value in pending[-1]:
            if value not in seen:
                seen.add(value)
                if value.operands:
                    path.append(value)
                    pending.append(iter(parts(value)))
                    break
                order.append(value)
        else:
            pending.pop()
            if path:
                order.append(path.pop())
    return order


def up_to(roots: Iterable[Value], ends: Container[Value]) -> list[Value]:
    """As `in_order`, with nothing of what only `ends` are made of."""
    return in_order(roots, lambda value: () if value in ends else value.operands)


def variables_in(roots: Iterable[Value], *roles: Role) -> list[Variable]:
    found = in_order(roots)
    return [item for item in found if type(item) is Variable and item.role in roles]


class Analysis(Generic[_Fact]):
    """A fact about each value that follows from those about its operands."""

    def __init__(self) -> None:
        self.known: dict[Value, _Fact] = {}

    def compute(self, value: Value) -> _Fact:
        raise NotImplementedError

    def __getitem__(self, root: Value) -> _Fact:
        known = self.known
        if root not in known:
            for value in up_to([root], known):
                if value not in known:
                    known[value] = self.compute(value)
        return known[root]


class _Indices(Analysis[frozenset[Variable]]):
    def compute(self, value: Value) -> frozenset[Variable]:
        if type(value) is Variable and value.name.startswith("index#"):
            return frozenset([value])
        found = _NO_INDICES.union(*[self.known[item] for item in value.operands])
        if name_of(value) == "each":
            found -= {value.operands[0]}
        return found | value.stamp.indices if value.stamp else found


class Graph:
    """Holds all the functions of one op, so that backward can name what forward computed."""

    def __init__(
        self,
        records: Records | None = None,
        consumed: frozenset[Variable] = frozenset(),
    ) -> None:
        self.records = records  # For the passes that write a composite out.
        self.consumed = consumed  # A write to one of these goes through `own`.
        self._values: dict[object, Value] = {}
        self._members: set[int] = set()
        self._indices = _Indices()
        self._numbers = count(1)

    def __contains__(self, value: Value) -> bool:
        return id(value) in self._members

    def __len__(self) -> int:
        return len(self._values)

    def add(self, value: Value) -> Value:
        """The graph's own value that equals `value`, with constants folded."""
        if id(value) in self._members:
            return value
        if value.operands:
            members = self._members
            if not all([id(item) in members for item in value.operands]):
                operands = tuple(map(self.add, value.operands))
                value = with_operands(value, operands)
            if not value.stamp and (simpler := folded(value)):
                return self.named(self.add(simpler), value.label)
        key = type(value), value.operation, value.type, value.operands, value.stamp
        own = self._values.setdefault(key, value)
        if own is value:
            self._members.add(id(own))
        own.hint = own.hint or value.hint
        return self.named(own, value.label)

    @staticmethod
    def named(value: Value, label: str | None) -> Value:
        """The first name stays. A variable or a literal needs none."""
        if label and value.operands and not value.label:
            value.label = label
        return value

    def stamp(
        self, is_effect: bool, indices: frozenset[Variable] = _NO_INDICES
    ) -> Stamp:
        return Stamp(next(self._numbers), is_effect, indices)

    def local(self, name: str, type: types.Type) -> Variable:
        """A variable like no other. What follows the `#` only tells them apart."""
        return variable(Role.LOCAL, f"{name}#{next(self._numbers)}", type)

    def rewrite(
        self, roots: Iterable[Value], change: Callable[[Value, Value], Value | None]
    ) -> dict[Value, Value]:
        """What becomes of each value, operands first.

        `change` gets the value and its copy over the new operands. None keeps that copy.
        """
        new: dict[Value, Value] = {}
        for value in in_order(roots):
            kept = self.add(
                with_operands(value, [new[item] for item in value.operands])
            )
            changed = change(value, kept)
            if changed is None:
                new[value] = kept
            else:
                new[value] = self.named(self.add(changed), value.label)
                new[value].hint = new[value].hint or value.hint
                if new[value].operands and not new[value].formula:
                    new[value].formula, new[value].origin = value.formula, value.origin
        return new

    def rewritten(
        self, roots: Sequence[Value], change: Callable[[Value, Value], Value | None]
    ) -> list[Value]:
        """What `rewrite` makes of each root."""
        return list(map(self.rewrite(roots, change).__getitem__, roots))

    def substitute(
        self, roots: Sequence[Value], replacements: Mapping[Value, Value]
    ) -> list[Value]:
        if not replacements:
            return list(roots)
        new = {value: self.add(other) for value, other in replacements.items()}
        for value in up_to(roots, new):
            if value not in new:
                operands = [new[item] for item in value.operands]
                new[value] = self.add(with_operands(value, operands))
        return [new[root] for root in roots]

    def copied(self, roots: Sequence[Value]) -> tuple["Graph", list[Value]]:
        """A graph of its own for `roots`, so that naming its values changes none of these."""
        graph, new = Graph(self.records, self.consumed), dict[Value, Value]()
        graph._numbers = self._numbers
        for value in in_order(roots):
            operands = tuple(new[item] for item in value.operands)
            new[value] = graph.add(rebuilt(value, operands) if operands else value)
        return graph, [new[root] for root in roots]

    def indices(self, root: Value) -> frozenset[Variable]:
        """The loop indices that `root` depends on, but for those of its own loops."""
        return self._indices[root]
