"""Prints a graph, one value to a line."""

from collections.abc import Iterator, Sequence

from derivgen.ir.constants import ENUMERATIONS
from derivgen.ir.facts import unwrapped
from derivgen.ir.graph import in_order
from derivgen.ir.recurrences import Body, Passing, Recurrence
from derivgen.ir.values import (
    Call,
    KernelCall,
    Literal,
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
            prefix = _PREFIXES.get(value.role)
            return f"{prefix}({value.stem})" if prefix else value.stem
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
