"""Prints an entry's public function: typed, documented, and one line long."""

import keyword
from collections.abc import Sequence
from typing import NamedTuple

from derivgen.emit.declarations import hazards, num_required
from derivgen.emit.names import Names
from derivgen.emit.python.expressions import Printer, indented, tuple_text
from derivgen.ir.conversions import default_of
from derivgen.ir.types import Type
from derivgen.ir.values import Value, name_of
from derivgen.link.identifiers import identifier
from derivgen.plan.model import OperatorPlan

_ANNOTATIONS = {
    "Tensor": "_torch.Tensor",
    "SymInt": "int",
    "Scalar": "bool | int | float | complex",
    "ScalarType": "_torch.dtype",
    "Layout": "_torch.layout",
    "Device": "_torch.device | str",
    "MemoryFormat": "_torch.memory_format",
    "Generator": "_torch.Generator",
}
_MODULE_NAMES = ("_torch", "_nodes", "_Sequence", "_as_tensors", "_outputs")


class PublicFunction(NamedTuple):
    name: str
    parameters: Sequence[str]
    returns: str
    body: str


def python_name(name: str) -> str:
    return f"{name}_" if keyword.iskeyword(name) or name in _MODULE_NAMES else name


def _annotation(type: Type, is_parameter: bool) -> str:
    if type.is_optional:
        return f"{_annotation(type.item, is_parameter)} | None"
    if type.is_tuple:
        items = ", ".join(_annotation(item, False) for item in type.items)
        return f"tuple[{items}]" if items else "None"
    if not type.is_list:
        return _ANNOTATIONS.get(type.name, type.name)
    item = _annotation(type.item, is_parameter)
    if not is_parameter:
        return f"list[{item}]"
    if type.has_tensors:
        return f"_torch.Tensor | _Sequence[{item}]"
    return (
        f"{item} | _Sequence[{item}]"
        if type.size and item == "int"
        else f"_Sequence[{item}]"
    )


def _default(value: Value, printer: Printer) -> str:
    if name_of(value) == "some":
        return _default(value.operands[0], printer)
    if name_of(value) == "list":
        return tuple_text(_default(item, printer) for item in value.operands)
    text = printer.text(value)
    return f"_{text}" if text.startswith("torch.") else text


def _docstring(operator: OperatorPlan, lists: Sequence[str]) -> list[str]:
    paragraphs = [operator.doc] if operator.doc else []
    paragraphs.append(f"Calls `{operator.title}`, with the spec's derivatives.")
    paragraphs += [
        f"`{name}` is a sequence of tensors, or a single tensor." for name in lists
    ]
    paragraphs += hazards(operator)
    text = "\n\n".join(paragraphs).expandtabs(4)
    lines = [
        "".join(
            f"\\{mark}" if mark == '"' else mark if mark == "'" else repr(mark)[1:-1]
            for mark in line.rstrip()
        )
        for line in text.split("\n")
    ]
    if len(lines) == 1:
        return [f'"""{lines[0]}"""']
    return [f'"""{lines[0]}', *lines[1:], '"""']


def public_function(operator: OperatorPlan) -> PublicFunction:
    schema = operator.public_schema
    assert schema
    printer = Printer(Names(operator, ()))
    names: list[str] = []
    for argument in schema.arguments:
        name = python_name(argument.name)
        while name in names or (name != argument.name and name in schema.by_name):
            name += "_"
        names.append(name)
    parameters: list[str] = []
    lists = []
    for at, (name, argument) in enumerate(zip(names, schema.arguments, strict=True)):
        if argument.is_keyword_only and "*" not in parameters:
            parameters.append("*")
        parameters.append(f"{name}: {_annotation(argument.type, True)}")
        if argument.default is not None and at >= num_required(schema):
            parameters[-1] += f" = {_default(default_of(argument), printer)}"
        if argument.type.has_tensors and argument.type.required.is_list:
            lists.append(name)
    passed = ", ".join(
        f"_as_tensors({name})" if name in lists else name for name in names
    )
    call = f"_nodes.{operator.key}.call({passed})"
    lines = _docstring(operator, lists)
    if operator.choice:
        lines.append(f"return _nodes.{operator.key}.choice({passed})")
    elif len(operator.shown) == len(operator.schema.returns):
        lines.append(f"return {call}")
    elif len(operator.shown) < 2:
        lines.append(f"return {call}[{operator.shown[0]}]" if operator.shown else call)
    else:
        shown = ", ".join(f"_outputs[{at}]" for at in operator.shown)
        lines += [f"_outputs = {call}", f"return {shown}"]
    returns = _annotation(schema.return_type, False)
    return PublicFunction(
        python_name(identifier(schema)), parameters, returns, "\n".join(indented(lines))
    )
