"""Turns `out[t] = value` into a list of rows, which is stacked after the loop.

As a state, `out` would be copied whole in each turn, and so would its gradient.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from derivgen.ir import types
from derivgen.ir.affine import Affine, Integers, combined, constant_of, size_of
from derivgen.ir.builders import OPTION_NAMES, arithmetic, is_positive, metadata
from derivgen.ir.facts import unwrapped
from derivgen.ir.graph import Graph, in_order
from derivgen.ir.overloads import aten
from derivgen.ir.recurrences import Gathering, Result
from derivgen.ir.turns import (
    Carried,
    OpenLoop,
    Turns,
    read_of,
    reversed_list,
    sizes_without,
    with_plain_reads,
)
from derivgen.ir.values import Call, Literal, Value, choice, literal, name_of

_MAX_EARLIER_ROWS = 4
# Takes a value for each of a loop's results, and gives those that were asked for.
Finish = Callable[[Sequence[Value]], list[Value]]


def with_rows_as_items(graph: Graph, loop: OpenLoop) -> tuple[OpenLoop, Finish]:
    loop = with_plain_reads(graph, loop)
    wholes: dict[int, Callable[[Value], Value]] = {}
    for variable in [state.variable for state in loop.carried]:
        last = Result(Gathering.LAST, variable)
        rows = _Rows(
            graph, loop, next(at for at in loop.carried if at.variable == variable)
        )
        if last in loop.results and (changed := rows.loop_without_state()):
            wholes[loop.results.index(last)], loop = rows.whole, changed
    return loop, lambda values: [
        wholes[at](value) if at in wholes else value for at, value in enumerate(values)
    ]


class _Rows:
    def __init__(self, graph: Graph, loop: OpenLoop, state: Carried) -> None:
        self.graph, self.loop, self.state = graph, loop, state
        self.integers = Integers(graph, loop.count)
        self.places: list[tuple[Value, Affine]] = []

    def _written(self, value: Value) -> Value | None:
        """The row that `value` has in place of one of the state's."""
        name, form = name_of(value), self.integers.form
        if name == "if":
            test, *ways = value.operands
            rows = list(filter(None, map(self._written, ways)))
            return choice(test, *rows) if rows[1:] else None
        if name not in ("aten.select_scatter", "aten.slice_scatter") or value.stamp:
            return None
        base, row, dim, *bounds = value.operands
        if base != self.state.variable or not 0 < len(bounds) < 3:
            return None
        self.places.append((dim, form(bounds[0])))
        if name == "aten.select_scatter":
            return row
        is_one = combined(form(bounds[-1]), form(bounds[0]), -1) == {None: 1}
        return aten("squeeze", row, dim) if is_one else None

    def _position(self, turn: Affine) -> Affine:
        return combined(self.start, turn, self.slope)

    def loop_without_state(self) -> OpenLoop | None:
        graph, loop, state, integers = self.graph, self.loop, self.state, self.integers
        if not (row := self._written(state.next)):
            return None
        self.dim, position = self.places[0]
        self.slope = position.get(loop.index, 0)
        self.start = combined(position, {loop.index: self.slope}, -1)
        turns = Turns(graph, loop)
        is_steady = turns.varying.keys().isdisjoint([self.dim, *self.start])
        if (
            abs(self.slope) != 1
            or not is_steady
            or self.places != self.places[:1] * len(self.places)
        ):
            return None
        first = constant_of(self.start)
        if first is not None and (first < 0 or self.slope < 0):  # It may wrap around.
            return None
        row = graph.add(aten("to", row, metadata("dtype", state.initial)))
        earlier: list[Carried] = []
        new: dict[Value, Value] = {}
        for value in turns.varying:
            name, read = name_of(value) or "", read_of(integers, value)
            if name in ("sizes", *OPTION_NAMES) and value.operands[0] == state.variable:
                new[value] = metadata(name, state.initial)
            if not read or read.dim != self.dim:
                continue
            lag = constant_of(combined(position, read.position, -1))
            if lag is None or read.source not in (state.variable, state.next):
                continue
            if lag == 0:
                unwritten = aten(
                    "select", state.initial, self.dim, integers.value(position)
                )
                new[value] = row if read.source is state.next else unwritten
            elif 0 < lag * self.slope <= _MAX_EARLIER_ROWS:
                while len(earlier) < abs(lag):
                    earlier.append(self._earlier(earlier, row, turns.is_certain(value)))
                new[value] = earlier[abs(lag) - 1].variable
        for value in turns.varying:
            like = value.operands[-1] if name_of(value) == "aten.expand_as" else None
            read = read_of(integers, like) if like else None
            if (
                read
                and read.source in (state.variable, state.initial)
                and read.dim == self.dim
            ):
                sizes = sizes_without(state.initial, self.dim)
                new[value] = aten("expand", value.operands[0], sizes)
        last = Result(Gathering.LAST, state.variable)
        loop = replace(
            loop,
            carried=[*(at for at in loop.carried if at is not state), *earlier],
            results=[
                Result(Gathering.LIST, row) if at == last else at for at in loop.results
            ],
            given={*loop.given, state.initial},
        )
        for _ in range(1 + len(new)):  # What replaces one read may hold another.
            loop = loop.substituted(graph, new)
        return None if state.variable in in_order(loop.roots) else loop

    def _earlier(
        self, later: Sequence[Carried], row: Value, is_certain: bool
    ) -> Carried:
        """A state for the row that was written one turn before the last of `later`."""
        initial = self.state.initial
        place = self.integers.value(self._position({None: -1 - len(later)}))
        if (
            not is_certain
        ):  # The first turn may not read it, and there may be no such row.
            place = arithmetic("%", place, size_of(initial, self.dim))
        first = self.graph.add(aten("select", initial, self.dim, place))
        variable = self.graph.local("previous", types.TENSOR)
        return Carried(variable, first, later[-1].variable if later else row)

    def whole(self, rows: Value) -> Value:
        integers, initial = self.integers, self.state.initial
        last = combined(integers.count, {None: -1})
        first = self._position({} if self.slope > 0 else last)
        rows = rows if self.slope > 0 else reversed_list(self.graph, rows)
        stacked = aten("stack", rows, self.dim)
        size = self.graph.add(_size_of_new(initial, self.dim))
        if not first and integers.form(size) == integers.count:
            return self.graph.add(stacked)
        bounds = map(integers.value, (first, combined(first, integers.count)))
        whole = aten("slice_scatter", initial, stacked, self.dim, *bounds)
        return self.graph.add(choice(is_positive(self.loop.count), whole, initial))


def _size_of_new(tensor: Value, dim: Value) -> Value:
    """As it was asked of the function that made `tensor`, if it was."""
    if not isinstance(tensor, Call) or not tensor.aten_name:
        return size_of(tensor, dim)
    if tensor.aten_name.endswith("_like"):
        return _size_of_new(tensor.operands[0], dim)
    is_new = tensor.aten_name.removeprefix("new_") in ("zeros", "empty", "ones", "full")
    sizes = unwrapped(tensor.operand("size") or literal(None)) if is_new else tensor
    if name_of(sizes) == "sizes":
        return size_of(sizes.operands[0], dim)
    items = sizes.operands if name_of(sizes) == "list" else ()
    is_known = isinstance(dim, Literal) and -len(items) <= dim.value < len(items)
    return items[getattr(dim, "value", 0)] if is_known else size_of(tensor, dim)
