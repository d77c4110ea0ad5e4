"""Prints a parsed formula as text that parses to the same tree."""

from __future__ import annotations

from derivgen.ir import syntax

_ESCAPES = str.maketrans(
    {"\\": "\\\\", '"': '\\"', "\n": "\\n", "\t": "\\t", "\r": "\\r"}
)
_CLOSING = {"(": ")", "[": "]", "{": "}"}


def print_formula(node: syntax.Node | None) -> str:
    # The tree keeps the source's parentheses, so none need adding.
    match node:
        case None:
            return ""
        case syntax.Name(name=name, template=template):
            return f"{name}<{', '.join(template)}>" if template else name
        case syntax.Constant(value=str() as text):
            return f'"{text.translate(_ESCAPES)}"'
        case syntax.Constant(value=value):
            return repr(value).replace("inf", "1e999").replace("nan", ".nan")
        case syntax.Dots():
            return "..."
        case syntax.Group(inner=inner):
            return f"({print_formula(inner)})"
        case syntax.Unary(operator=operator, operand=operand):
            needs_space = operator == "not" or isinstance(operand, syntax.Unary)
            return f"{operator}{' ' * needs_space}{print_formula(operand)}"
        case syntax.Binary(operator=operator, left=left, right=right):
            return f"{print_formula(left)} {operator} {print_formula(right)}"
        case syntax.Conditional():
            condition, then, otherwise = map(print_formula, node.children())
            return f"{condition} ? {then} : {otherwise}"
        case syntax.Attribute(owner=owner, name=name):
            needs_space = isinstance(owner, syntax.Constant)  # Or `1 .real` is a float.
            return f"{print_formula(owner)}{' ' * needs_space}.{name}"
        case syntax.Keyword(name=name, value=argument):
            return f"{name}={print_formula(argument)}"
        case syntax.Call(function=function):
            return f"{print_formula(function)}({_join(node.children()[1:])})"
        case syntax.Slice(lower=lower, upper=upper, step=step):
            parts = (lower, upper, step) if step else (lower, upper)
            return " : ".join(map(print_formula, parts)).strip()
        case syntax.Subscript(owner=owner, indices=indices):
            return f"{print_formula(owner)}[{_join(indices)}]"
        case syntax.Sequence(bracket=bracket, items=items):
            comma = "," if bracket == "(" and len(items) == 1 else ""
            return f"{bracket}{_join(items)}{comma}{_CLOSING[bracket]}"
        case syntax.Comprehension():
            return f"[{' '.join(map(print_formula, node.children()))}]"
        case syntax.Loop(target=target):
            rest = " if ".join(map(print_formula, node.children()))
            return f"for {print_formula(target)} in {rest}"
        case syntax.Lambda(parameters=parameters, body=body):
            declared = ", ".join(f"auto {name}" for name in parameters)
            return f"[]({declared}) {{ return {print_formula(body)}; }}"
    raise AssertionError(node)


def _join(nodes: tuple[syntax.Node, ...]) -> str:
    return ", ".join(map(print_formula, nodes))
