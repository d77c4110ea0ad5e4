"""Prints a graph, one value to a line, and checks that it is well formed."""

from collections.abc import Iterator, Sequence

from derivgen.ir import types
from derivgen.ir.constants import ENUMERATIONS
from derivgen.ir.facts import draws, unwrapped, written_places
from derivgen.ir.graph import Graph, in_order
from derivgen.ir.recurrences import Body, Passing, Recurrence
from derivgen.ir.values import (
    Call,
    KernelCall,
    Literal,
    Primitive,
    Role,
    Value,
    Variable,
    name_of,
)

_PREFIXES = {Role.GRADIENT: "grad", Role.TANGENT: "tangent", Role.NEEDS: "needs"}


class GraphText:
    """`!` marks a value that is stamped, and so keeps its turn."""

    def __init__(self, roots: Sequence[Value]) -> None:
        self.order = in_order(roots)
        self.names: dict[Value, str] = {}
        taken = set()
        for value in self.order:
            if value.operands and not _is_inline(value):
                name = value.label
                if not name or name in taken:
                    name = f"{name or ''}{len(self.names)}"
                self.names[value] = f"%{name}"
                taken.add(name)

    def of(self, value: Value) -> str:
        if value in self.names:
            return self.names[value]
        if isinstance(value, Literal):
            is_named = value.type in ENUMERATIONS and value.value is not None
            return str(value.value) if is_named else repr(value.value)
        if isinstance(value, Variable):
            name, prefix = value.name.partition("#")[0], _PREFIXES.get(value.role)
            return f"{prefix}({name})" if prefix else name
        operands = ", ".join(map(self.of, value.operands))
        if name_of(value) == "list":
            return f"[{operands}]"
        return operands or f"{_title(value)}()"

    def lines(self) -> Iterator[str]:
        for value, name in self.names.items():
            operands = ", ".join(map(self.of, value.operands))
            mark = "!" * bool(value.stamp)
            yield f"{name}: {value.type} = {mark}{_title(value)}({operands})"
            if isinstance(value, Recurrence):
                yield from (f"  {line}" for line in _body_lines(value.body))


def _body_lines(body: Body) -> Iterator[str]:
    text = GraphText(body.roots)
    yield "takes " + ", ".join(
        f"{at.passing.value} {text.of(at.variable)}" for at in body.parameters
    )
    yield from text.lines()
    for passing, variable, value in body.parameters:
        if value:
            yield f"{text.of(variable)} {'+=' if passing is Passing.TOTAL else '='} {text.of(value)}"
    yield "gives " + ", ".join(
        f"{at.gathering.value} {text.of(at.value)}" for at in body.results
    )


def _is_inline(value: Value) -> bool:
    if value.label or name_of(value) not in ("some", "convert", "list"):
        return False
    return all(
        not unwrapped(item).operands or _is_inline(item) for item in value.operands
    )


def _title(value: Value) -> str:
    if isinstance(value, Call):
        return value.schema.full_name
    return value.helper.name if isinstance(value, KernelCall) else str(value.operation)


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
        if value.name in ("if", "and", "or", "not") and operands[0].type != types.BOOL:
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
