"""Integers as sums of multiples, which tells how a loop's reads go with its index."""

from collections import Counter
from functools import reduce
from typing import TypeAlias

from derivgen.ir import types
from derivgen.ir.builders import arithmetic, item, length, metadata
from derivgen.ir.conversions import convert
from derivgen.ir.facts import is_literal, unwrapped
from derivgen.ir.folding import OPERATIONS
from derivgen.ir.graph import Graph
from derivgen.ir.values import Call, Literal, Value, literal, name_of

# The factor of each term. None is the number 1.
Affine: TypeAlias = dict[Value | None, int]
_INTEGERS = (types.INT, types.SYMINT)


def combined(first: Affine, second: Affine, factor: int = 1) -> Affine:
    total = Counter(first)
    total.update({term: times * factor for term, times in second.items()})
    return {term: times for term, times in total.items() if times}


def constant_of(form: Affine) -> int | None:
    return None if form.keys() - {None} else form.get(None, 0)


def unbound(items: Value) -> tuple[Value, Value] | None:
    """The tensor and the dimension, if `items` are a tensor's slices."""
    if name_of(items) != "aten.unbind" or items.stamp:
        return None
    assert isinstance(items, Call)
    return items.operands[0], items.operand("dim") or literal(0)


def size_of(tensor: Value, dim: Value) -> Value:
    return item(metadata("sizes", tensor), dim)


class Integers:
    """Within a loop of `count` turns, where that is known to be positive."""

    def __init__(self, graph: Graph, count: Value) -> None:
        self.graph = graph
        self._count = count
        self.count: Affine = {}
        self.count = self.form(count)

    def form(self, value: Value) -> Affine:
        name, operands = name_of(value), value.operands
        if isinstance(value, Literal) and type(value.value) is int:
            return combined({}, {None: value.value})
        if name == "length" and (known := self._length(operands[0])) is not None:
            return known
        if name == "item" and name_of(operands[0]) == "sizes":
            match operands[0].operands[0].operands:
                case _, dim, _, count if (
                    name_of(operands[0].operands[0]) == "aten.narrow"
                ):
                    return self.form(count) if dim == operands[1] else {value: 1}
                case items, *dim if name_of(operands[0].operands[0]) == "aten.stack":
                    if (dim or [literal(0)])[0] == operands[1]:
                        return self.form(self.graph.add(length(items)))
        if not operands or any(at.type.required not in _INTEGERS for at in operands):
            return {value: 1}
        first, second = self.form(operands[0]), self.form(operands[-1])
        if name in ("convert", "some"):
            return first
        if name == "max" and is_literal(operands[1], 0):
            return first if value is self._count or first == self.count else {value: 1}
        if name in ("+", "-", "negate"):
            start = {} if name == "negate" else first
            return combined(start, second, 1 if name == "+" else -1)
        for form, other in (first, second), (second, first):
            factor = constant_of(other)
            is_unit = name == "//" and other is second and factor in (1, -1)
            if factor is not None and (name == "*" or is_unit):
                return combined({}, form, factor)
        if name == "min" and first == second:
            return first
        if name == "min":
            least = arithmetic("min", self.value(first), self.value(second))
            return {self.graph.add(least): 1}
        return {value: 1}

    def _length(self, items: Value) -> Affine | None:
        name, operands = name_of(items), items.operands
        if source := unbound(items):
            return self.form(self.graph.add(size_of(*source)))
        if name not in ("concatenate", "slice"):
            return None
        first = self.form(self.graph.add(length(operands[0])))
        if name == "concatenate":
            return combined(first, self.form(self.graph.add(length(operands[1]))))
        ends = [getattr(unwrapped(at), "value", ...) for at in operands[1:]]
        is_one_less = first == self.count and ends in ([1, None], [None, -1])
        return combined(first, {None: -1}) if is_one_less else None

    def value(self, form: Affine) -> Value:
        total: Value | None = None
        for term, factor in sorted(form.items(), key=lambda at: (at[1] < 0, not at[0])):
            times = literal(abs(factor) if total else factor)
            part = convert(term, types.INT) if term else times
            if term and times.value != 1:
                part = arithmetic("*", part, times)
            total = (
                arithmetic("-" if factor < 0 else "+", total, part) if total else part
            )
        return self.graph.add(total or literal(0))

    def has_turns(self, size: Value) -> bool:
        """Whether `size` is surely no less than the count."""
        wanted, pending = self.form(size), [self.count]
        for form in pending:
            least = next(iter(form), None)
            if least and form == {least: 1} and name_of(least) == "min":
                pending += map(self.form, least.operands)
        return wanted in pending

    def truth(self, test: Value, index: Value, place: Affine) -> bool | None:
        """Of a comparison at the index `place`, in a long loop. None if that is open."""
        name = name_of(test)
        if name == "not":
            inner = self.truth(test.operands[0], index, place)
            return None if inner is None else not inner
        is_comparison = test.type == types.BOOL and name in OPERATIONS
        if not is_comparison or test.operands[0].type not in _INTEGERS:
            return None
        gap = reduce(lambda a, b: combined(a, b, -1), map(self.form, test.operands))
        if not (slope := gap.pop(index, 0)):
            return None
        gap = combined(gap, place, slope)
        number = constant_of(gap)
        for sign in () if number is not None else (1, -1):
            if constant_of(combined(gap, self.count, -sign)) is not None:
                number = sign
        return None if number is None else bool(OPERATIONS[str(name)](number, 0))


def plain_count(graph: Graph, count: Value) -> Value:
    """With no list that is made only to ask for its length."""

    def as_size(_: Value, value: Value) -> Value | None:
        source = name_of(value) == "length" and unbound(value.operands[0])
        return convert(size_of(*source), value.type) if source else None

    count = graph.rewrite([count], as_size)[count]
    integers = Integers(graph, count)
    plain = integers.value(integers.count)
    terms = [at for at in integers.count if at]
    is_size = min(integers.count.values(), default=0) >= 0 and all(
        name_of(at) == "item" and name_of(at.operands[0]) == "sizes" for at in terms
    )
    is_clamped = name_of(count) == "max" and is_literal(count.operands[1], 0)
    return (
        graph.add(arithmetic("max", plain, literal(0)))
        if is_clamped and not is_size
        else plain
    )
