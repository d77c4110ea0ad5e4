"""Prints a parsed formula as text that parses to the same tree."""

from __future__ import annotations

from derivgen.frontend.formula import tree

_ESCAPES = str.maketrans(
    {"\\": "\\\\", '"': '\\"', "\n": "\\n", "\t": "\\t", "\r": "\\r"}
)
_CLOSING = {"(": ")", "[": "]", "{": "}"}


def print_formula(node: tree.Node | None) -> str:
    # The tree keeps the source's parentheses, so none need adding.
    match node:
        case None:
            return ""
        case tree.Name(name=name, template=template):
            return f"{name}<{', '.join(template)}>" if template else name
        case tree.Constant(value=str() as text):
            return f'"{text.translate(_ESCAPES)}"'
        case tree.Constant(value=value):
            return repr(value).replace("inf", "1e999").replace("nan", ".nan")
        case tree.Dots():
            return "..."
        case tree.Group(inner=inner):
            return f"({print_formula(inner)})"
        case tree.Unary(operator=operator, operand=operand):
            needs_space = operator == "not" or isinstance(operand, tree.Unary)
            return f"{operator}{' ' * needs_space}{print_formula(operand)}"
        case tree.Binary(operator=operator, left=left, right=right):
            return f"{print_formula(left)} {operator} {print_formula(right)}"
        case tree.Conditional():
            condition, then, otherwise = map(print_formula, node.children())
            return f"{condition} ? {then} : {otherwise}"
        case tree.Attribute(owner=owner, name=name):
            needs_space = isinstance(owner, tree.Constant)  # Or `1 .real` is a float.
            return f"{print_formula(owner)}{' ' * needs_space}.{name}"
        case tree.Keyword(name=name, value=argument):
            return f"{name}={print_formula(argument)}"
        case tree.Call(function=function):
            return f"{print_formula(function)}({_join(node.children()[1:])})"
        case tree.Slice(lower=lower, upper=upper, step=step):
            parts = (lower, upper, step) if step else (lower, upper)
            return " : ".join(map(print_formula, parts)).strip()
        case tree.Subscript(owner=owner, indices=indices):
            return f"{print_formula(owner)}[{_join(indices)}]"
        case tree.Sequence(bracket=bracket, items=items):
            comma = "," if bracket == "(" and len(items) == 1 else ""
            return f"{bracket}{_join(items)}{comma}{_CLOSING[bracket]}"
        case tree.Comprehension():
            return f"[{' '.join(map(print_formula, node.children()))}]"
        case tree.Loop(target=target):
            rest = " if ".join(map(print_formula, node.children()))
            return f"for {print_formula(target)} in {rest}"
        case tree.Lambda(parameters=parameters, body=body):
            declared = ", ".join(f"auto {name}" for name in parameters)
            return f"[]({declared}) {{ return {print_formula(body)}; }}"
    raise AssertionError(node)


def _join(nodes: tuple[tree.Node, ...]) -> str:
    return ", ".join(map(print_formula, nodes))
