"""A loop before it is closed, and the lists that its turns take their items from.

`x[:, t]` becomes an item of `x.unbind(1)`, whose gradient is one `stack`. The gradient of
each `select` would be a tensor as large as `x`.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import NamedTuple

from derivgen.ir import types
from derivgen.ir.affine import Affine, Integers, combined, constant_of, size_of, unbound
from derivgen.ir.builders import is_positive, item, length, metadata
from derivgen.ir.conversions import convert
from derivgen.ir.facts import is_literal
from derivgen.ir.graph import Graph, in_order, up_to
from derivgen.ir.loops import each
from derivgen.ir.overloads import aten
from derivgen.ir.recurrences import Passing, Recurrence, Result
from derivgen.ir.values import (
    FALSE,
    LAZY,
    Value,
    Variable,
    choice,
    literal,
    name_of,
    primitive,
)


class Carried(NamedTuple):
    variable: Variable
    initial: Value
    next: Value
    passing: Passing = Passing.STATE


@dataclass(frozen=True)
class OpenLoop:
    """Its values read the graph around it directly."""

    index: Variable
    count: Value
    carried: Sequence[Carried]
    results: Sequence[Result]
    is_reversed: bool = False
    steps: Sequence[Value] = ()
    given: Collection[Value] = field(default=frozenset())  # Computed before it anyway.
    is_derived: bool = False

    @property
    def roots(self) -> list[Value]:
        nexts = (item.next for item in self.carried)
        return [*self.steps, *nexts, *(item.value for item in self.results)]

    def mapped(self, new: Callable[[Value], Value]) -> "OpenLoop":
        return replace(
            self,
            carried=[item._replace(next=new(item.next)) for item in self.carried],
            results=[item._replace(value=new(item.value)) for item in self.results],
            steps=list(map(new, self.steps)),
        )

    def substituted(self, graph: Graph, new: Mapping[Value, Value]) -> "OpenLoop":
        roots = self.roots
        changed = dict(zip(roots, graph.substitute(roots, new), strict=True))
        return self.mapped(changed.__getitem__)

    def varying(self, graph: Graph) -> dict[Value, None]:
        """The values that may differ from turn to turn, each after its operands."""
        order = up_to(self.roots, self.given)
        states = [item.variable for item in self.carried]
        moving: set[Value] = {self.index, *states}
        for value in order:
            if self.index in graph.indices(value) or not moving.isdisjoint(
                value.operands
            ):
                moving.add(value)
        # An item of a comprehension cannot be computed apart from it.
        lists = (at for at in order if name_of(at) == "each" and at not in self.given)
        inner = {items.operands[0] for items in lists}
        found = (at for at in order if at in moving or inner & graph.indices(at))
        return dict.fromkeys([*states, *found])


def opened(graph: Graph, loop: Recurrence, index: Variable | None = None) -> OpenLoop:
    body, index = loop.body, index or loop.body.index
    carried = [
        Carried(own.variable, operand, own.next, own.passing)
        for own, operand in loop.bound()
        if own.next
    ]
    made = OpenLoop(
        index,
        loop.operands[0],
        carried,
        body.results,
        body.is_reversed,
        body.steps,
        set(loop.operands),
        body.is_derived,
    )
    return made.substituted(graph, operands_at(graph, loop, index))


def operands_at(graph: Graph, loop: Recurrence, index: Value) -> dict[Value, Value]:
    """What stands for its index, its items and its constants in the turn `index`."""
    found: dict[Value, Value] = {loop.body.index: index}
    for (passing, variable, _), operand in loop.bound():
        if passing is Passing.ITEM:
            own = graph.add(item(operand, index))
            found[variable] = graph.named(own, variable.stem)
        elif passing is Passing.CONSTANT:
            found[variable] = operand
    return found


class Read(NamedTuple):
    """An item of a list, or a slice of a tensor along `dim`."""

    source: Value
    dim: Value | None
    position: Affine


def read_of(integers: Integers, value: Value) -> Read | None:
    name, operands = name_of(value), value.operands
    if name == "aten.select" and not value.stamp:
        return Read(operands[0], operands[1], integers.form(operands[2]))
    if name != "item" or not value.type.has_tensors:
        return None
    source, dim = unbound(operands[0]) or (operands[0], None)
    return Read(source, dim, integers.form(operands[1]))


def reversed_list(graph: Graph, items: Value) -> Value:
    index, count = graph.local("index", types.INT), graph.add(length(items))
    integers = Integers(graph, count)
    last = combined(integers.count, {None: 1, index: 1}, -1)
    return listed(graph, index, count, graph.add(item(items, integers.value(last))))


def listed(graph: Graph, index: Value, count: Value, value: Value) -> Value:
    """A comprehension, unless it only copies a list."""
    integers = Integers(graph, count)
    inner = _inlined(graph, integers, index, value) or value
    if name_of(inner) == "item" and integers.form(inner.operands[1]) == {index: 1}:
        items = inner.operands[0]
        is_whole = integers.form(graph.add(length(items))) == integers.count
        if is_whole and not graph.indices(items) - graph.indices(count):
            return items
    return graph.add(each(index, count, value))


def _inlined(
    graph: Graph, integers: Integers, index: Value, read: Value
) -> Value | None:
    """An item of a comprehension that the turns go through once, either way."""
    items = read.operands[0] if name_of(read) == "item" else read
    if items is read or name_of(items) != "each" or items.stamp:
        return None
    own, count, value = items.operands
    position = integers.form(read.operands[1])
    backwards = combined(integers.count, {None: 1, index: 1}, -1)
    if integers.form(count) != integers.count or position not in (
        {index: 1},
        backwards,
    ):
        return None
    (value,) = graph.substitute([value], {own: integers.value(position)})
    return _inlined(graph, integers, index, value) or value


def with_plain_reads(graph: Graph, loop: OpenLoop) -> OpenLoop:
    """It makes no list that it would only read once, and `x[t : t + 1]` is a `select`."""
    integers = Integers(graph, loop.count)

    def simpler(value: Value) -> Value | None:
        match value.operands:
            case tensor, dim, start, end, *step if name_of(value) == "aten.slice":
                first = integers.form(start)
                is_one = combined(integers.form(end), first, -1) == {None: 1}
                is_ahead = (constant_of(combined(first, {loop.index: 1}, -1)) or 0) >= 0
                if is_one and first.get(loop.index) == 1 and is_ahead and not step:
                    one = aten("select", tensor, dim, integers.value(first))
                    return None if value.stamp else aten("unsqueeze", one, dim)
        inlined = _inlined(graph, integers, loop.index, value)
        # What a branch of a gradient reads could not be computed before the loop any more.
        return None if inlined and loop.is_derived and has_branch(inlined) else inlined

    def has_branch(value: Value) -> bool:
        parts = in_order(
            [value], lambda at: at.operands * (loop.index in graph.indices(at))
        )
        return any(
            name_of(at) in LAZY and loop.index in graph.indices(at) for at in parts
        )

    while found := {
        value: other for value in loop.varying(graph) if (other := simpler(value))
    }:
        loop = loop.substituted(graph, found)
    return loop


def runs_backwards(graph: Graph, loop: OpenLoop) -> bool:
    """Whether most of its reads go from the end of a tensor to its start."""
    integers = Integers(graph, loop.count)
    reads = filter(None, (read_of(integers, value) for value in loop.varying(graph)))
    return sum(read.position.get(loop.index, 0) for read in reads) < 0


def mirrored(graph: Graph, loop: OpenLoop) -> OpenLoop:
    """The same turns, counted from the other end. Its lists come out reversed."""
    integers = Integers(graph, loop.count)
    index = loop.index  # A draw's stamp names it, so it stays.
    other = integers.value(combined(integers.count, {None: 1, index: 1}, -1))
    loop = loop.substituted(graph, {loop.index: other})
    loop = replace(loop, is_reversed=not loop.is_reversed)
    forms = {
        at: integers.form(at) for at in loop.varying(graph) if at.type == types.INT
    }
    return loop.substituted(
        graph, {at: integers.value(form) for at, form in forms.items() if index in form}
    )


def certain_in(
    roots: Sequence[Value],
    known: Callable[[Value], Sequence[Value] | None] = lambda _: None,
) -> list[Value]:
    """What is computed whichever branches are taken. `known` may give a value's parts."""

    @cache
    def parts(value: Value) -> Sequence[Value]:
        if (found := known(value)) is not None:
            return found
        if name_of(value) != "if":
            return value.operands[: 1 if name_of(value) in (*LAZY, "each") else None]
        test, *branches = value.operands
        ways = [at for at in branches if name_of(at) != "fail"]
        first, last = (in_order(way, parts) for way in (ways[:1], ways[-1:]))
        return test, *filter(set(last).__contains__, first)

    return in_order(roots, parts)


def in_first_turn(graph: Graph, count: Value, index: Value, value: Value) -> Value:
    """`value` at the index 0, without the branches that are not taken there."""
    integers = Integers(graph, count)

    def decided(old: Value, new: Value) -> Value | None:
        holds = (
            integers.truth(old.operands[0], index, {}) if name_of(old) == "if" else None
        )
        is_open = holds is None or new.operands[:1] != old.operands[:1]
        return None if is_open else new.operands[2 - bool(holds)]

    value = graph.rewrite([value], decided)[value]
    return graph.substitute([value], {index: literal(0)})[0]


class Turns:
    """Which values of a loop its turns need, and which lists they can be read from."""

    def __init__(self, graph: Graph, loop: OpenLoop) -> None:
        self.graph, self.loop = graph, loop
        self.integers = Integers(graph, loop.count)
        self.varying = loop.varying(graph)
        self._needed = cache(self._needed_at)

    def _place(self, turn: int) -> Affine:
        return combined(self.integers.count if turn < 0 else {}, {None: turn})

    def _needed_at(self, turn: int, is_sure: bool) -> set[Value]:
        """At an index that counts from either end: surely, or else possibly."""

        place = self._place(turn)

        def known(value: Value) -> Sequence[Value] | None:
            if value in self.loop.given:
                return ()
            if name_of(value) == "if":
                test, *branches = value.operands
                holds = self.integers.truth(test, self.loop.index, place)
                if holds is not None:
                    return test, branches[not holds]
            return None if is_sure and name_of(value) in LAZY else value.operands

        return set(certain_in(self.loop.roots, known))

    def is_ready(self, value: Value) -> bool:
        """Whether `value` may be computed before the loop. It might raise elsewhere."""
        if name_of(value) == "get" and self.is_ready(value.operands[0]):
            return True
        is_read = any(value in self._needed(turn, True) for turn in (0, 1, -1))
        is_there = value in self.loop.given or not value.operands or bool(value.stamp)
        # In each turn, it would take time that grows as the square of their number.
        is_long = isinstance(value, Recurrence) or name_of(value) == "each"
        return value not in self.varying and (is_read or is_there or is_long)

    def is_certain(self, value: Value) -> bool:
        return all(value in self._needed(turn, True) for turn in (0, 1, -1))

    def items(self, value: Value) -> Value | None:
        """The list whose item at each index is `value`, wherever that is needed."""
        integers, count = self.integers, self.loop.count
        read = read_of(integers, value)
        if not read or read.position.get(self.loop.index) != 1:
            return None
        source, dim = read.source, read.dim
        start = combined(read.position, {self.loop.index: 1}, -1)
        is_ready = self.is_ready(source) or self.is_ready(value.operands[0])
        if not is_ready or not self.varying.keys().isdisjoint([dim, *start]):
            return None
        size = self.graph.add(size_of(source, dim) if dim else length(source))
        if not start and integers.form(size) == integers.count:
            return self.graph.add(aten("unbind", source, dim) if dim else source)
        # A test such as `t > 0` may keep the first or the last turn from reading.
        skips = [False, False]
        if start or not integers.has_turns(size):
            skips[0] = start == {None: -1} and value not in self._needed(0, False)
            skips[1] = value not in self._needed(-1, False)
            start = combined(start, {None: skips[0]})
            is_safe = value in self._needed(-1 - skips[1], True)
            low, high = constant_of(start), constant_of(combined(start, integers.count))
            # An index that goes through 0, as that of `x[-t]` does, wraps around.
            wraps = (high or 0) > 0 if low is None else low < 0
            if not is_safe or wraps:
                return None
        if any(skips):
            count = integers.value(combined(integers.count, {None: -sum(skips)}))
        first = integers.value(start)
        if dim:
            part = aten("unbind", aten("narrow", source, dim, first, count), dim)
            model = aten("select", source, dim, literal(0))
        else:
            stop = combined(start, integers.form(count))
            part = sliced(source, first, integers.value(stop) if stop else None)
            model = item(source, literal(0))
        if any(skips):
            part = choice(is_positive(count), part, primitive("list", part.type))
        unread = primitive("list", types.TENSORS, aten("zeros_like", model))
        part = joined(unread, part) if skips[0] else part
        return self.graph.add(joined(part, unread) if skips[1] else part)


def sliced(items: Value, start: Value | None, end: Value | None) -> Value:
    start = None if is_literal(start, 0) else start
    bounds = (
        convert(at or literal(None), types.optional(types.INT)) for at in (start, end)
    )
    return primitive("slice", items.type, items, *bounds)


def joined(first: Value, second: Value) -> Value:
    return primitive("concatenate", first.type, first, second)


def sizes_without(tensor: Value, dim: Value) -> Value:
    """Those of each of its slices along `dim`."""
    dims = primitive("list", types.list_of(types.INT), convert(dim, types.INT))
    parts = metadata("sizes", tensor), convert(dims, types.optional(dims.type)), FALSE
    return primitive("reduced_shape", types.SIZES, *parts)
