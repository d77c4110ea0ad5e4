"""Closes an open loop into a `Recurrence`, and later drops what nothing reads of one."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial, reduce

from derivgen.ir import types
from derivgen.ir.affine import unbound
from derivgen.ir.builders import offset
from derivgen.ir.facts import is_product, kind_of, record_of
from derivgen.ir.graph import Graph, in_order
from derivgen.ir.guards import is_plumbing
from derivgen.ir.overloads import aten
from derivgen.ir.recurrences import (
    Body,
    Gathering,
    Parameter,
    Passing,
    Recurrence,
    Result,
    recurrence,
    result_of_loop,
    stem_of,
)
from derivgen.ir.turns import OpenLoop, Turns, certain_in, with_plain_reads
from derivgen.ir.values import (
    Call,
    Literal,
    Primitive,
    Value,
    Variable,
    choice,
    element,
    literal,
    name_of,
    negation,
    primitive,
)

_INT64 = Literal(types.DTYPE, (), "int64")
# The sizes of what these give depend on their operands' values.
_RAGGED = ("index", "item", "nonzero", "masked_select", "repeat_interleave", "argwhere")
_RAGGED_PREFIXES = ("unique", "_unique", "bincount", "_local_scalar")


def closed(
    graph: Graph, loop: OpenLoop, like: Value | None = None
) -> tuple[Value, list[Value]]:
    """The loop, and a value for each result. `like` has the loop's place and its stamp."""
    loop = with_plain_reads(graph, loop.mapped(graph.add))
    loop = replace(loop, count=graph.add(loop.count))
    still = {
        item.variable: graph.add(item.initial)
        for item in loop.carried
        if item.next == item.variable and item.passing is Passing.STATE
    }
    asked = [item.gathering is Gathering.LAST and still.get(item.value) for item in loop.results]  # type: ignore[call-overload]
    loop = replace(
        loop,
        carried=[item for item in loop.carried if item.variable not in still],
        results=[
            at for at, known in zip(loop.results, asked, strict=True) if not known
        ],
        given={*loop.given, *still.values()},
    )
    loop = _with_totals(graph, loop.substituted(graph, dict(still.items())))
    made = _with_spare_results(graph, _captured(graph, loop, like))
    positions = iter(range(len(loop.results)))
    return made, [known or graph.add(element(made, next(positions))) for known in asked]


def _with_totals(graph: Graph, loop: OpenLoop) -> OpenLoop:
    """A state that is only added to need not wait for the turn before."""
    uses = Counter(at for value in loop.varying(graph) for at in value.operands)
    uses.update([*loop.steps, *(item.next for item in loop.carried)])
    uses.update(at.value for at in loop.results if at.gathering is not Gathering.LAST)

    def terms(value: Value, total: Value) -> list[Value] | None:
        """What `value` adds to `total`. Each value that it goes through is noted."""
        name, operands = name_of(value), value.operands
        if value == total:
            return []
        if value.stamp or value in path:
            return path.get(value)
        found = None
        if name == "if":
            then, otherwise = (terms(way, total) for way in operands[1:])
            if then is not None and otherwise is not None and (then or otherwise):
                found = [choice(operands[0], _sum(then), _sum(otherwise))]
        elif name in ("aten.add", "aten.sub") and len(operands) == 2:
            for own, other in (operands, operands[::-1])[: 1 + (name == "aten.add")]:
                if other.type.is_tensor and (rest := terms(own, total)) is not None:
                    found = [*rest, other if name == "aten.add" else aten("neg", other)]
                    break
        if found is not None:
            path[value] = found
        return found

    carried = []
    for item in loop.carried:
        path: dict[Value, list[Value]] = {}
        found = (
            terms(item.next, item.variable) if item.passing is Passing.STATE else None
        )
        inner = Counter([item.next, *(at for value in path for at in value.operands)])
        if found and all(uses[at] == inner[at] for at in (item.variable, *path)):
            term = graph.add(_sum(found))
            if item.variable not in in_order([term]):
                item = item._replace(next=term, passing=Passing.TOTAL)
        carried.append(item)
    return replace(loop, carried=carried)


def _sum(terms: Sequence[Value]) -> Value:
    nothing = aten("zeros", primitive("list", types.SIZES), dtype=_INT64)
    return reduce(partial(aten, "add"), terms) if terms else nothing


def _captured(graph: Graph, loop: OpenLoop, like: Value | None) -> Recurrence:
    turns = Turns(graph, loop)
    own = {loop.index, *(item.variable for item in loop.carried)}
    found: dict[tuple[Passing, Value], Variable] = {}
    new: dict[Value, Value] = {}

    def parts(value: Value) -> Sequence[Value]:
        if value in turns.varying:
            items = turns.items(value)
            key = items and (Passing.ITEM, items)
        else:
            is_test = value.type == types.BOOL and _is_plain_test(value)
            is_ready = (turns.is_ready(value) or is_test) and name_of(value) != "fail"
            key = (Passing.CONSTANT, value) if is_ready else None
        if not key or value in own or _is_spelt_out(value):
            return value.operands
        if key not in found:
            found[key] = graph.local(_noun(value), value.type)
        new[value] = found[key]
        return ()

    for value in in_order(loop.roots, parts):
        if isinstance(value, Variable):
            parts(value)
    loop = loop.substituted(graph, new)
    parameters = [Parameter(at.passing, at.variable, at.next) for at in loop.carried]
    parameters += [Parameter(key[0], variable) for key, variable in found.items()]
    body = Body(
        loop.index,
        loop.is_reversed,
        tuple(parameters),
        tuple(loop.results),
        tuple(loop.steps),
        loop.is_derived,
    )
    initial = (graph.add(item.initial) for item in loop.carried)
    return recurrence(body, [loop.count, *initial, *(key[1] for key in found)], like)


def _is_plain_test(test: Value) -> bool:
    """One such as `bias is None` cannot raise."""
    return all(
        not item.operands or (item.type == types.BOOL and is_plumbing(item))
        for item in in_order([test])
    )


def _is_spelt_out(value: Value) -> bool:
    """As a list of dimensions is, which rules and kernels have to see."""
    parts = in_order([value], lambda at: at.operands * (type(at) is Primitive))
    return all(
        type(at) is Literal or name_of(at) in ("list", "some", "convert")
        for at in parts
    )


def _noun(value: Value) -> str:
    if value.label or isinstance(value, Variable):
        return stem_of(value)
    if name_of(value) in ("item", "aten.select") and value.type.is_tensor:
        source = (unbound(value.operands[0]) or value.operands)[0]
        return f"{_noun(source).removesuffix('constant')}_item".lstrip("_")
    if name_of(value) in ("convert", "some", "aten.narrow", "slice"):
        return _noun(value.operands[0])
    return {types.SIZES: "shape", types.DTYPE: "dtype"}.get(value.type, "constant")


def _with_spare_results(graph: Graph, made: Recurrence) -> Value:
    """It also gives all that a derivative may ask for. What none does is dropped later."""
    body = made.body
    spare = [Result(Gathering.LAST, at) for at in body.having(Passing.TOTAL)]
    for state in body.having(Passing.STATE):
        ways = Gathering if state.type.is_tensor else (Gathering.LAST, Gathering.LIST)
        spare += [Result(way, state) for way in ways]
    for value in residuals(graph, made).values():
        spare += Result(Gathering.LIST, value), Result(Gathering.STACK, value)
    results = (*body.results, *(at for at in spare if at not in body.results))
    return graph.add(recurrence(replace(body, results=results), made.operands, made))


def gathered(graph: Graph, loop: Recurrence, way: Gathering, value: Value) -> Value:
    """The result in which `loop` gives a value of its body so."""
    return graph.add(element(loop, loop.body.results.index(Result(way, value))))


def residuals(graph: Graph, loop: Recurrence) -> dict[Value, Value]:
    """What backward does not compute again, each with what a turn keeps for it."""
    body = loop.body
    weights = {at.variable for at in body.parameters if at.passing is Passing.CONSTANT}
    found = _drawn(graph, body.roots)
    for value in certain_in(body.roots):
        is_costly = is_product(value) and kind_of(value) != "elementwise"
        is_costly &= not weights.isdisjoint(value.operands)
        if (is_costly or is_summary(value)) and has_one_shape(loop, value):
            found[value] = value
    # The result may have these anyway.
    listed = [at.value for at in body.results if at.gathering is Gathering.LIST]
    if not all(map(is_summary, found)):
        nexts = body.having(Passing.STATE).values()
        found |= {at: at for at in nexts if at in listed and at.operands}
    return {value: kept for value, kept in found.items() if value.type == types.TENSOR}


def is_summary(value: Value) -> bool:
    """A reduction of exponentials takes long, and gives little."""
    record = record_of(value)
    return kind_of(value) == "reduction" and bool(record and record.flat_below)


def _drawn(graph: Graph, roots: Sequence[Value]) -> dict[Value, Value]:
    """What draws and kernels give. A turn that takes another branch keeps a zero."""
    found: dict[Value, Value] = {}
    nothing = aten("zeros", primitive("list", types.SIZES))
    for value in certain_in(roots):
        if value.stamp:
            positions = range(len(value.type.items) * value.type.is_tuple)
            parts = [graph.add(element(value, at)) for at in positions] or [value]
            found |= {at: at for at in parts if at.type == types.TENSOR}
        elif name_of(value) == "if" and any(at.stamp for at in in_order([value])):
            test, then, otherwise = value.operands
            for holds, branch in (test, then), (negation(test), otherwise):
                for part, kept in _drawn(graph, [branch]).items():
                    found.setdefault(part, graph.add(choice(holds, kept, nothing)))
    return found


def has_one_shape(loop: Recurrence, value: Value) -> bool:
    """Whether a value of its body surely has the same shape in each turn."""
    states = loop.body.having(Passing.STATE)
    known = {at for pair in states.items() if pair[0].type.is_tensor for at in pair}
    for parameter, operand in loop.bound():
        if parameter.passing is Passing.CONSTANT or unbound(operand):
            known.add(parameter.variable)

    def is_steady(part: Value) -> bool:
        if isinstance(part, Call):
            name = part.schema.name
            return not (name in _RAGGED or name.startswith(_RAGGED_PREFIXES))
        return type(part) in (Literal, Primitive)

    def is_fixed(part: Value) -> bool:
        return part in known or part.type in (types.BOOL, types.FLOAT, types.SCALAR)

    parts = in_order([value], lambda at: () if is_fixed(at) else at.operands)
    return all(is_fixed(part) or is_steady(part) for part in parts)


def as_stack(call: Call) -> Value | None:
    """A `cat` of a loop's items. The gradient of a `stack` need not ask each for its size."""
    if call.aten_name not in ("cat", "concat", "concatenate") or call.stamp:
        return None
    found, dim = result_of_loop(call.operands[0]), call.operand("dim") or literal(0)
    if not found or not isinstance(dim, Literal):
        return None
    if not has_one_shape(found[0], found[1].value):
        return None
    first = offset(dim, literal(-(dim.value < 0)))
    stacked = aten("stack", call.operands[0], first)
    return aten("flatten", stacked, first, offset(first, literal(1)))


def everything(roots: Iterable[Value]) -> list[Value]:
    """As `in_order`, with the values of each loop's body too."""
    return in_order(
        roots,
        lambda value: (
            (*value.operands, *value.body.roots)
            if isinstance(value, Recurrence)
            else value.operands
        ),
    )


def inside(
    graph: Graph, change: Callable[[Value, Value], Value | None]
) -> Callable[[Value, Value], Value | None]:
    """For `Graph.rewrite`: `change`, which then reaches the bodies of loops as well."""

    def deeply(old: Value, new: Value) -> Value | None:
        if not isinstance(new, Recurrence):
            return change(old, new)
        changed = graph.rewrite(new.body.roots, deeply)
        if all(key is value for key, value in changed.items()):
            return None
        return recurrence(new.body.mapped(changed.__getitem__), new.operands, new)

    return deeply


def narrowed(graph: Graph, roots: Sequence[Value]) -> list[Value]:
    """Each loop gives only what is read of it, and takes only what that needs."""
    order = in_order(roots)
    if not any(isinstance(value, Recurrence) for value in order):
        return list(roots)
    read: dict[Value, dict[Result, None]] = {}
    for loop, result in filter(None, map(result_of_loop, order)):
        read.setdefault(loop, {})[result] = None
    for user in (at for at in order if name_of(at) not in ("get", "do")):
        for loop in (at for at in user.operands if isinstance(at, Recurrence)):
            read[loop] = dict.fromkeys(loop.body.results)
    narrow: dict[Value, Value] = {}

    def change(old: Value, new: Value) -> Value | None:
        if isinstance(new, Recurrence):
            narrow[old] = graph.add(_giving(graph, new, list(read.get(old, ()))))
            return narrow[old]
        if found := result_of_loop(old):
            return element(narrow[found[0]], list(read[found[0]]).index(found[1]))
        return None

    return graph.rewritten(roots, change)


def _giving(graph: Graph, loop: Recurrence, results: Sequence[Result]) -> Value:
    nexts = loop.body.having(*Passing)
    roots = [*loop.body.steps, *(item.value for item in results)]
    needed = set(in_order(roots))
    while more := [nexts.pop(at) for at in list(nexts) if at in needed]:
        needed.update(in_order(more))
    pairs = [pair for pair in loop.bound() if pair[0].variable in needed]
    parameters = tuple(parameter for parameter, _ in pairs)
    body = replace(loop.body, parameters=parameters, results=tuple(results))
    inner = dict(zip(body.roots, narrowed(graph, body.roots), strict=True))
    operands = [loop.operands[0], *(operand for _, operand in pairs)]
    return recurrence(body.mapped(inner.__getitem__), operands, loop)
