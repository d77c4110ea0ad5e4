"""Prints a plan's statements as C++."""

from collections.abc import Iterator

from derivgen.emit.cpp.expressions import Printer
from derivgen.emit.cpp.layout import Marks, indented
from derivgen.emit.cpp.spelling import empty_value, type_name
from derivgen.ir import types
from derivgen.ir.types import Type
from derivgen.ir.values import Value, Variable, name_of, primitive
from derivgen.plan.model import (
    Assign,
    Block,
    Compound,
    Declare,
    Evaluate,
    For,
    If,
    Loop,
    Origin,
    Release,
    SetItem,
    is_result,
    released_in,
)


def lines_of(block: Block, printer: Printer, marks: Marks) -> Iterator[str]:
    released = set(released_in(block))
    for statement in block:
        match statement:
            case Origin(span):
                yield marks.of(span)
            case Declare(target):
                yield f"{type_name(target.type)} {printer.text(target)}{empty_value(target.type)};"
            case Assign(target, value, is_new):
                is_constant = not (is_result(target) or target in released)
                prefix = f"{'const ' * is_constant}{type_name(target.type)} " * is_new
                yield f"{prefix}{printer.text(target)} = {typed(value, target.type, printer)};"
            case Evaluate(value):
                yield f"{printer.text(value)};"
            case Release(targets):
                yield f"formulas::release({', '.join(map(printer.text, targets))});"
            case If(condition, then, otherwise):
                yield f"if ({printer.text(condition)}) {{"
                yield from indented(lines_of(then, printer, marks))
                if otherwise:
                    yield "} else {"
                    yield from indented(lines_of(otherwise, printer, marks))
                yield "}"
            case Compound(body=body):
                yield from ("{", *indented(lines_of(body, printer, marks)), "}")
            case SetItem(target, index, value):
                yield f"{printer.text(target)}[{printer.text(index)}] = {printer.text(value)};"
            case For(index, start, stop, body, is_reversed):
                name, first, end = (
                    printer.text(index),
                    printer.loose(start),
                    printer.text(stop),
                )
                up = f"{name} = {first}; {name} < {end}; ++{name}"
                down = f"{name} = {end} - 1; {name} >= {first}; --{name}"
                yield f"for (int64_t {down if is_reversed else up}) {{"
                yield from indented(lines_of(body, printer, marks))
                yield "}"
            case Loop(target, index, count, body, item, is_new):
                items, counter = printer.text(target), printer.text(index)
                if is_new:
                    yield f"{type_name(target.type)} {items};"
                yield f"for (const int64_t {counter} : c10::irange({printer.text(count)})) {{"
                yield from indented(lines_of(body, printer, marks))
                yield f"  {items}.push_back({printer.text(item)});"
                yield "}"


def typed(value: Value, type: Type, printer: Printer) -> str:
    """`value` for a place of `type`, which differs from its own only if it raises."""
    if name_of(value) == "fail":
        return printer.text(primitive("fail", type, *value.operands))
    if (
        type == types.tuple_of()
        and name_of(value) != "tuple"
        and not isinstance(value, Variable)
    ):
        return f"({printer.text(value)}, std::tuple<>())"  # The call is `void`.
    return printer.loose(value)
