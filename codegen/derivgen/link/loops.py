"""Turns the parts of a linked `for` into a loop of the graph."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from derivgen.errors import CannotGenerate
from derivgen.ir import types
from derivgen.ir.builders import arithmetic, tuple_value
from derivgen.ir.closing import closed
from derivgen.ir.graph import Graph, in_order
from derivgen.ir.overloads import aten
from derivgen.ir.recurrences import Gathering, Result, stem_of
from derivgen.ir.rows import with_rows_as_items
from derivgen.ir.turns import (
    Carried,
    OpenLoop,
    in_first_turn,
    mirrored,
    reversed_list,
    runs_backwards,
)
from derivgen.ir.values import (
    TRUE,
    Value,
    Variable,
    choice,
    element,
    literal,
    name_of,
    primitive,
    with_operands,
)

_UPDATES = ("aten.select_scatter", "aten.slice_scatter", "aten.add", "aten.sub")


def steps_of(graph: Graph, whole: Value) -> Iterator[Value]:
    """What a turn draws, writes or checks before it gives `whole`."""
    while inner := _unchecked(whole):
        if name_of(whole) == "do":
            yield from whole.operands[:-1]
        else:
            test, *ways = whole.operands
            refusal = next(way for way in ways if way is not inner)
            failure = primitive("fail", types.BOOL, *refusal.operands)
            outcomes = (TRUE if way is inner else failure for way in ways)
            yield graph.add(primitive("if", types.BOOL, test, *outcomes))
        whole = inner


def _unchecked(whole: Value) -> Value | None:
    if name_of(whole) == "do":
        return whole.operands[-1]
    ways = whole.operands[1:] if name_of(whole) == "if" else ()
    passing = [way for way in ways if name_of(way) != "fail"]
    return passing[0] if len(passing) == 1 else None


def part_of(graph: Graph, whole: Value, position: int) -> Value:
    """An item of the tuple that a turn gives, with no tuple left in it."""
    while inner := _unchecked(whole):
        whole = inner
    if name_of(whole) != "if":
        return graph.add(element(whole, position))
    test, *ways = whole.operands
    return graph.add(choice(test, *(part_of(graph, way, position) for way in ways)))


def with_turns(
    graph: Graph,
    loop: OpenLoop,
    starts: Mapping[Variable, Value],
    turns: Sequence[Value],
) -> OpenLoop:
    """Each of `turns` gives the next states and the items. The last is for all later turns."""
    tests = [
        graph.add(arithmetic("==", loop.index, literal(at)))
        for at in range(len(turns) - 1)
    ]

    def by_turn(values: Sequence[Value]) -> Value:
        whole = values[-1]
        for test, value in reversed(list(zip(tests, values, strict=False))):
            whole = choice(test, value, whole)
        return graph.add(whole)

    positions = range(len(turns[-1].type.items))
    parts = [[part_of(graph, whole, at) for at in positions] for whole in turns]
    # What the first turn writes or adds to is the state, though it names the first value.
    for at, (state, start) in enumerate(starts.items() if tests else ()):
        first = parts[0][at]
        if name_of(first) in _UPDATES and first.operands[0] is start:
            parts[0][at] = graph.add(with_operands(first, [state, *first.operands[1:]]))
    values = list(map(by_turn, zip(*parts, strict=True)))
    steps = [list(steps_of(graph, whole)) for whole in turns]
    if tests and any(steps):
        steps = [[by_turn([primitive("do", types.BOOL, *own, TRUE) for own in steps])]]
    initial = _initial(graph, loop, starts, parts)
    return replace(
        loop,
        carried=[
            Carried(at, initial[at], value)
            for at, value in zip(starts, values, strict=False)
        ],
        results=[
            *(Result(Gathering.LAST, state) for state in starts),
            *(Result(Gathering.LIST, value) for value in values[len(starts) :]),
        ],
        steps=steps[0],
    )


def _initial(
    graph: Graph,
    loop: OpenLoop,
    starts: Mapping[Variable, Value],
    turns: Sequence[Sequence[Value]],
) -> dict[Value, Value]:
    """A tensor that starts as a number, or as nothing, is shaped as its first value is."""
    known: dict[Value, Value] = {
        at: own for at, own in starts.items() if own.type == at.type
    }
    for nexts in turns:
        for (state, start), value in zip(starts.items(), nexts, strict=False):
            reads = starts.keys() & in_order([value])
            if state not in known and known.keys() >= reads:
                first = in_first_turn(graph, loop.count, loop.index, value)
                (like,) = graph.substitute([first], known)
                number = literal(0) if start.type.is_tensor else start
                known[state] = graph.add(aten("full_like", like, number))
    for state in starts.keys() - known.keys():
        raise CannotGenerate(f"the shape of `{stem_of(state)}` is not known in a loop")
    return known


def linked_loop(graph: Graph, loop: OpenLoop, like: Value) -> tuple[Value, Value]:
    """A tuple of its results, with lists in the order of the turns. And the loop itself."""
    loop, finish = with_rows_as_items(graph, loop)
    is_mirrored = runs_backwards(graph, loop)
    if is_mirrored:
        loop = mirrored(graph, loop)
    made, results = closed(graph, loop, like)
    values = [
        reversed_list(graph, value) if is_mirrored and way is Gathering.LIST else value
        for value, (way, _) in zip(results, loop.results, strict=True)
    ]
    return graph.add(tuple_value(*finish(values))), made
