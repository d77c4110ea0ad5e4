"""The typed tree that the checks, the plan and both back ends read.

Every spelling is gone by now: `a * b`, `a.mul(b)` and `at::mul(a, b)` are one `Call`.
Like syntax nodes, values are never changed once built.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, field, fields
from enum import Enum
from typing import Any

from derivgen.frontend.formula.tree import Node
from derivgen.frontend.spec import types
from derivgen.frontend.spec.model import Helper, Op
from derivgen.frontend.spec.schema import Argument, Schema
from derivgen.frontend.spec.types import Type
from derivgen.ops.signatures import AtenFunction


@dataclass(slots=True, unsafe_hash=True, repr=False)
class Value:
    """A part of a formula, with its type."""

    type: Type
    operands: tuple[Value, ...]
    # Where the formula says it. None for what the resolver adds. Set once, by the resolver.
    origin: Node | None = field(default=None, kw_only=True, compare=False)

    # Each method that `dataclass` writes adds to every run's start, so this is shared.
    def __repr__(self) -> str:
        parts = [
            repr(getattr(self, item.name)) for item in fields(self) if item.compare
        ]
        return f"{type(self).__name__}({', '.join(parts)})"


@dataclass(slots=True, unsafe_hash=True, repr=False)
class Literal(Value):
    """A number, a string, None of any optional type, or a constant's Python name."""

    value: Any


class Role(Enum):
    ARGUMENT = "argument"  # If the op overwrites and outputs it, from before the write.
    OUTPUT = "output"
    GRADIENT = "gradient"  # Incoming, for the output of that name.
    TANGENT = "tangent"  # Of the argument of that name.
    NEEDS = "needs"  # Whether the argument of that name needs a gradient.
    LET = "let"
    LOCAL = "local"  # Bound by a `let` or `each` primitive, or by a statement.
    SAVED = "saved"  # Only in a plan: what a node kept for backward.

    __hash__ = object.__hash__  # Enum's own is written in Python, and slow.


@dataclass(slots=True, unsafe_hash=True, repr=False)
class Variable(Value):
    """A named value that the formula reads."""

    role: Role
    name: str


@dataclass(slots=True, unsafe_hash=True, repr=False)
class Primitive(Value):
    """What is no dispatcher op: `if`, `list`, `sizes`, `+` on numbers, and so on.

    Each back end has one spelling for each name. Three take special operands:
    `if(condition, then, otherwise)`, `let(variable, value, body)` and
    `each(index, count, item)`, which makes a list.
    """

    name: str


@dataclass(slots=True, unsafe_hash=True, repr=False)
class Call(Value):
    """A call whose operands are already converted to its parameters' types."""

    callee: AtenFunction | Helper | Op
    # Each operand's parameter. The rest take their defaults.
    positions: tuple[int, ...]
    is_method: bool = field(default=False, compare=False)  # As the formula spelt it.

    @property
    def schema(self) -> Schema:
        callee = self.callee
        return callee.public_schema if isinstance(callee, Op) else callee.schema

    @property
    def aten_name(self) -> str | None:
        is_aten = isinstance(self.callee, AtenFunction)
        return self.callee.schema.name if is_aten else None

    def bound(self) -> Iterator[tuple[Argument, Value]]:
        """Each parameter that was given, with its operand."""
        arguments = self.schema.arguments
        return zip((arguments[at] for at in self.positions), self.operands, strict=True)


@dataclass(slots=True, unsafe_hash=True, repr=False)
class Unknown(Value):
    """What derivgen cannot see into. It lints quietly, and cannot be generated."""

    reason: str


def literal(value: bool | float | complex | str | None) -> Literal:
    return Literal(_LITERAL_TYPES[type(value)], (), value)


_LITERAL_TYPES = {
    bool: types.BOOL,
    int: types.INT,
    float: types.FLOAT,
    complex: types.SCALAR,
    str: types.STR,
    type(None): types.NONE,
}
TRUE = literal(True)
FALSE = literal(False)


def variable(role: Role, name: str, type: Type) -> Variable:
    return Variable(type, (), role, name)


def primitive(name: str, type: Type, *operands: Value) -> Primitive:
    return Primitive(type, operands, name)


def unknown(reason: str, *operands: Value) -> Unknown:
    return Unknown(types.UNKNOWN, operands, reason)


def absent(type: Type) -> Literal:
    """None, or an undefined tensor."""
    return Literal(type, (), None)


def name_of(value: Value) -> str | None:
    """The name of a primitive, or of an ATen function with `aten.` before it."""
    if type(value) is Primitive:
        return value.name
    if type(value) is Call and type(value.callee) is AtenFunction:
        return f"aten.{value.callee.schema.name}"
    return None


def negation(condition: Value) -> Value:
    if isinstance(condition, Literal):
        return literal(not condition.value)
    if name_of(condition) == "not":
        return condition.operands[0]
    return primitive("not", types.BOOL, condition)


def _junction(name: str, neutral: Literal, conditions: Sequence[Value]) -> Value:
    parts = [part for part in dict.fromkeys(conditions) if part != neutral]
    if negation(neutral) in parts:
        return negation(neutral)
    result = parts[0] if parts else neutral
    for part in parts[1:]:
        result = primitive(name, types.BOOL, result, part)
    return result


def any_of(conditions: Sequence[Value]) -> Value:
    return _junction("or", FALSE, conditions)


def all_of(conditions: Sequence[Value]) -> Value:
    return _junction("and", TRUE, conditions)


def element(whole: Value, position: int) -> Value:
    """An item of a tuple."""
    if name_of(whole) == "tuple":
        return whole.operands[position]
    return primitive("get", whole.type.items[position], whole, literal(position))


def walk(root: Value) -> Iterator[Value]:
    """Every value, parents first."""
    pending = [root]
    while pending:
        value = pending.pop()
        yield value
        pending += value.operands[::-1]


def variables(root: Value, role: Role) -> list[Variable]:
    """The distinct variables of one role that `root` reads, in order."""
    found = (value for value in walk(root) if isinstance(value, Variable))
    return list(dict.fromkeys(value for value in found if value.role is role))


def with_operands(value: Value, operands: Sequence[Value]) -> Value:
    if all(new is old for new, old in zip(operands, value.operands, strict=True)):
        return value
    type, operands = value.type, tuple(operands)
    if isinstance(value, Call):
        return Call(type, operands, value.callee, value.positions, value.is_method)
    if isinstance(value, Primitive):
        return Primitive(type, operands, value.name)
    changed = copy(value)
    changed.operands = operands
    return changed


def rewrite(root: Value, change: Callable[[Value], Value | None]) -> Value:
    """`root` with each outermost value for which `change` has an answer replaced."""
    changed = change(root)
    if changed is not None:
        return changed
    if not root.operands:
        return root
    return with_operands(root, [rewrite(item, change) for item in root.operands])


def substitute(root: Value, replacements: dict[Variable, Value]) -> Value:
    def replace(value: Value) -> Value | None:
        return replacements.get(value) if isinstance(value, Variable) else None

    return rewrite(root, replace)
