"""Links the formulas under an entry's keys, with the `let` values that they read."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from derivgen.ir.graph import Graph
from derivgen.ir.resolved import ResolvedDefinition, lets_read
from derivgen.ir.values import (
    Role,
    Value,
    Variable,
    element,
    name_of,
    primitive,
    variable,
)
from derivgen.link.callees import Callees
from derivgen.link.linker import Source, link


class Definitions(NamedTuple):
    values: dict[str, Value]  # By argument or output.
    lets: dict[Variable, Value]


def let_sources(
    lets: Mapping[str, ResolvedDefinition],
    roots: Iterable[Value],
    known: Collection[Value] = (),
) -> dict[Variable, Source]:
    """Those that `roots` read and are not `known`, each after those that it reads."""
    return {
        let: Source(item.value, item.definition.formula)
        for name, item in lets_read(lets, roots).items()
        if (let := variable(Role.LET, name, item.value.type)) not in known
    }


def _parts(
    definitions: Sequence[ResolvedDefinition],
) -> Iterator[tuple[tuple[str, ...], Source]]:
    for item in definitions:
        formula = item.definition.formula
        # Then the items share no effects, and each runs only if it is needed.
        if name_of(item.value) == "tuple":
            for name, value in zip(item.targets, item.value.operands, strict=True):
                yield (name,), Source(value, formula)
        else:
            yield item.targets, Source(item.value, formula)


def link_definitions(
    graph: Graph,
    callees: Callees,
    definitions: Sequence[ResolvedDefinition],
    lets: Mapping[str, ResolvedDefinition],
    known: Mapping[Value, Value],
    call: Value | None = None,
) -> Definitions:
    """With `call`, they are the formulas of its callee, and findings point at it."""
    parts = list(_parts(definitions))
    sources = [source for _, source in parts]
    own = let_sources(lets, [source.value for source in sources], known)
    linked = link(graph, callees, sources, own, known, call)
    values = {}
    for (names, source), whole in zip(parts, linked.values, strict=True):
        for position, name in enumerate(names):
            values[name] = value = graph.add(
                _item(whole, position) if names[1:] else whole
            )
            if value.operands and not value.formula and not call:
                value.formula = source.formula
    return Definitions(values, linked.lets)


def _item(whole: Value, position: int) -> Value:
    if not whole.type.is_tuple:  # It is unknown.
        return whole
    if name_of(whole) == "fail":
        return primitive("fail", whole.type.items[position], *whole.operands)
    return element(whole, position)
