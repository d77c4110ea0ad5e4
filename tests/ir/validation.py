"""Checks that a graph is well formed."""

from collections.abc import Iterator, Sequence

from derivgen.ir import types
from derivgen.ir.facts import draws, written_places
from derivgen.ir.graph import Graph, in_order
from derivgen.ir.values import LAZY, Call, Primitive, Role, Value, Variable, name_of


def problems(graph: Graph, roots: Sequence[Value]) -> list[str]:
    """What no pass may leave behind."""
    found = [f"{root} reads a loop's index" for root in roots if graph.indices(root)]
    for value in in_order(roots):
        if value.operands and value not in graph:
            found.append(f"{value} is not shared")
        found += (f"{value} {text}" for text in _problems(value))
    return found


def _problems(value: Value) -> Iterator[str]:
    operands = value.operands
    if isinstance(value, Variable) and value.role is Role.LET:
        yield "is a `let` that was not written in"
    if isinstance(value, Primitive):
        if value.name == "let":
            yield "belongs in a tree"
        if value.name in (*LAZY, "not") and operands[0].type != types.BOOL:
            yield "tests what is no condition"
        if value.name == "if" and not all(
            _fits(item, value.type) for item in operands[1:]
        ):
            yield "has a branch of another type"
    if isinstance(value, Call):
        if not value.aten_name:
            yield "is a helper or an op that was not linked"
        for parameter, operand in value.bound():
            if not _fits(operand, parameter.type):
                yield f"takes `{operand.type}` for `{parameter}`"
        places = written_places(value.schema, value)
        is_seen = any(name_of(operands[at]) != "own" for at in places)
        if (is_seen or draws(value)) and not value.stamp:
            yield "has an effect and no stamp"


def _fits(value: Value, type: types.Type) -> bool:
    return value.type.base == types.NEVER or _kind(value.type) == _kind(type)


def _kind(type: types.Type) -> object:
    """An absent tensor is an undefined one, and a list's length is not part of its type."""
    return "Tensor" if type.is_tensor else (type.name, *map(_kind, type.items))
