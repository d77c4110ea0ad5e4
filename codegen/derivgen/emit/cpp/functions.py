"""Prints an entry's function for the public header."""

from collections.abc import Sequence
from typing import NamedTuple

from derivgen.emit.cpp.layout import indented
from derivgen.emit.cpp.spelling import loose_literal, string, type_name
from derivgen.emit.declarations import hazards, one_line
from derivgen.emit.names import CPP_KEYWORDS, Names
from derivgen.ir import types
from derivgen.ir.conversions import default_of
from derivgen.ir.types import Type
from derivgen.ir.values import Literal, Role, Value, name_of, of
from derivgen.link.identifiers import identifier
from derivgen.plan.model import OperatorPlan

_VIEWED = types.TENSOR, types.INT, types.SYMINT, types.FLOAT  # As items of a list.
_BY_VALUE = (
    types.BOOL,
    types.INT,
    types.FLOAT,
    types.DTYPE,
    types.LAYOUT,
    types.DEVICE,
    types.MEMORY_FORMAT,
)


class PublicFunction(NamedTuple):
    comment: Sequence[str]
    header: str
    body: str


def cpp_name(name: str) -> str:
    return f"{name}_" if name in CPP_KEYWORDS else name


def _public_type(type: Type) -> str:
    """As the dispatcher has it: an absent tensor is `std::nullopt`."""
    if type.is_optional:
        return f"std::optional<{_public_type(type.item)}>"
    if type.is_list and type.item == types.OPTIONAL_TENSOR:
        return "c10::List<std::optional<at::Tensor>>"
    return type_name(type)


def _parameter_type(type: Type) -> str:
    if type.is_list and type.item in _VIEWED:
        return f"c10::ArrayRef<{type_name(type.item)}>"
    text = _public_type(type)
    return text if type.required in _BY_VALUE else f"const {text}&"


def _default(value: Value) -> str:
    if isinstance(value, Literal):
        return "{}" if value.value is None else loose_literal(value)
    items = ", ".join(map(_default, value.operands))
    if name_of(value) == "list":
        return f"{{{items}}}"
    inner = value.operands[0]
    if name_of(inner) == "list":
        return f"{type_name(inner.type)}{items}"
    return f"{type_name(value.type)}({items})"


def public_function(
    operator: OperatorPlan, namespace: str, runtime_namespace: str
) -> PublicFunction:
    schema = operator.public_schema
    assert schema
    names = Names(operator, ("handle", "stack"))
    last_required = max(
        (at for at, item in enumerate(schema.arguments) if item.default is None),
        default=-1,
    )
    arguments = [names.of(of(Role.ARGUMENT, item)) for item in schema.arguments]
    parameters = [
        f"{_parameter_type(item.type)} {name}"
        + (f" = {_default(default_of(item))}" if at > last_required else "")
        for at, (name, item) in enumerate(zip(arguments, schema.arguments, strict=True))
    ]
    target = f"{string(f'{namespace}::{schema.name}')}, {string(schema.overload)}"
    lines = [
        f"static const auto handle = ::{runtime_namespace}::find_operator({target});",
        f"c10::Stack stack{{{', '.join(f'c10::IValue({name})' for name in arguments)}}};",
        "handle.callBoxed(stack);",
    ]
    # The user's own op still has its hidden returns.
    positions = range(len(schema.returns)) if operator.has_wrapper else operator.shown
    returns = [_public_type(item.type) for item in schema.returns]
    results = [
        f"stack[{at}].to<{type}>()" for at, type in zip(positions, returns, strict=True)
    ]
    if returns[1:]:
        result = f"std::tuple<{', '.join(returns)}>"
        lines.append(f"return {{{', '.join(results)}}};")
    elif returns:
        result = returns[0]
        lines.append(f"return {results[0]};")
    else:
        result = "void"
    comment = [*(operator.doc or "").splitlines(), f"Calls `{operator.title}`."]
    comment += hazards(operator)
    return PublicFunction(
        [f" {one_line(line.expandtabs(4))}".rstrip() for line in comment],
        f"{result} {cpp_name(identifier(schema))}({', '.join(parameters)})",
        "\n".join(indented(lines)),
    )
