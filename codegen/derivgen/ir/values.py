"""Typed values: the parts of formulas, as the checks, the passes and the emitters see them.

Every spelling is gone by now: `a * b`, `a.mul(b)` and `at::mul(a, b)` are one `Call`.
The resolver gives a tree of them. A `Graph` makes equal values one object, so only
variables and literals compare by what they say, and the rest by identity.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, NamedTuple, TypeVar

from derivgen.ir import types
from derivgen.ir.schema import Argument, Schema
from derivgen.ir.spec import Formula, Helper, Op
from derivgen.ir.syntax import Node
from derivgen.ir.types import Type
from derivgen.ops.signatures import AtenFunction

_Value = TypeVar("_Value", bound="Value")
# Of these primitives, only the first operand is sure to be computed.
LAZY = ("if", "and", "or")


class Stamp(NamedTuple):
    """Marks a value whose turn matters, such as a write or a random draw.

    It is never merged with another stamped value, nor moved past one.
    """

    number: int
    is_effect: bool  # A write or a draw, which runs even if nothing reads it.
    indices: frozenset[Variable] = frozenset()  # Of the loops that it runs in.


@dataclass(slots=True, eq=False, repr=False)
class Value:
    """A part of a formula, with its type."""

    type: Type
    operands: tuple[Value, ...]
    # Where `formula` says it. None for what the compiler adds.
    origin: Node | None = field(default=None, init=False)
    # These four are set only in a graph.
    formula: Formula | None = field(default=None, init=False)
    label: str | None = field(default=None, init=False)  # Its name in generated code.
    hint: str | None = field(default=None, init=False)  # A name, should it need one.
    stamp: Stamp | None = field(default=None, init=False)

    @property
    def operation(self) -> Hashable:
        """What tells it from another value of its class, type and operands."""
        return None

    @property
    def aten_name(self) -> str | None:
        """For a call of one of ATen's functions."""
        return None

    def operand(self, name: str) -> Value | None:
        """For a call: what is given for the parameter `name`."""
        return None

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.operation!r}: {self.type})"


@dataclass(slots=True, eq=False, repr=False)
class Literal(Value):
    """A number, a string, None of any optional type, or a constant's Python name."""

    value: Any

    @property
    def operation(self) -> Hashable:
        return repr(self.value)  # Which tells 0.0 from -0.0, and 1 from 1.0.

    def __eq__(self, other: object) -> bool:
        return (
            type(other) is Literal
            and self.type == other.type
            and self.operation == other.operation
        )

    def __hash__(self) -> int:
        return hash(self.value) if self.value == self.value else 0  # Or it is NaN.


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


@dataclass(slots=True, eq=False, repr=False)
class Variable(Value):
    """A named value that the formula reads."""

    role: Role
    name: str

    @property
    def operation(self) -> Hashable:
        return self.role, self.name

    @property
    def stem(self) -> str:
        """Its name for readers. What follows a `#` only tells variables apart."""
        return self.name.partition("#")[0]

    def __eq__(self, other: object) -> bool:
        return (
            type(other) is Variable
            and self.name == other.name
            and self.role is other.role
            and self.type == other.type
        )

    def __hash__(self) -> int:
        return hash(self.name)


@dataclass(slots=True, eq=False, repr=False)
class Primitive(Value):
    """What is no dispatcher op: `if`, `list`, `sizes`, `+` on numbers, and so on.

    Each back end has one spelling for each name, except for these:

    - `if(condition, then, otherwise)`, `and` and `or` compute only what they must.
    - `each(index, count, item)` makes a list.
    - `loop(index, count, variables, initial values, steps...)` is a `for` in a tree. Each
      step gives the next values and the items to gather, and the last is repeated.
    - `let(variable, value, body)` shares a value in a tree. A graph has none.
    - `effect(value)` in a tree runs though nothing reads it. A graph has none.
    - `do(steps..., result)` gives stamped values their order.
    - `own(tensor)` is a temporary to write to: `tensor` itself, or a copy if it is shared.
    - `reusable(tensor)` is its memory if the run time offers that, and else a copy.
    """

    name: str

    @property
    def operation(self) -> Hashable:
        return self.name


@dataclass(slots=True, eq=False, repr=False)
class Call(Value):
    """A call whose operands are already converted to its parameters' types."""

    callee: AtenFunction | Helper | Op
    # Each operand's parameter. The rest take their defaults.
    positions: tuple[int, ...]
    is_method: bool = False  # As the formula spelt it.

    @property
    def operation(self) -> Hashable:
        return self.callee, self.positions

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
        given = map(arguments.__getitem__, self.positions)
        return zip(given, self.operands, strict=True)

    def operand(self, name: str) -> Value | None:
        at = self.schema.positions.get(name)
        return self.operands[self.positions.index(at)] if at in self.positions else None


@dataclass(slots=True, eq=False, repr=False)
class OperatorCall(Value):
    """In a graph: a call, with every argument, of another operator of the same library."""

    key: str  # Its `OperatorPlan.key`.
    callee: Op | Helper | None = None  # None for an operator that the plan adds.

    @property
    def operation(self) -> Hashable:
        return self.key


@dataclass(slots=True, eq=False, repr=False)
class KernelCall(Value):
    """In a graph: a direct call, with every argument, of a helper's kernel."""

    helper: Helper

    @property
    def operation(self) -> Hashable:
        return self.helper


@dataclass(slots=True, eq=False, repr=False)
class Unknown(Value):
    """What derivgen cannot see into. It lints quietly, and cannot be generated."""

    reason: str

    @property
    def operation(self) -> Hashable:
        return self.reason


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


def of(role: Role, item: Argument) -> Variable:
    """The variable for an argument or an output, or for its gradient or tangent."""
    return Variable(item.type, (), role, item.name)


def needs(argument: Argument) -> Variable:
    return Variable(types.BOOL, (), Role.NEEDS, argument.name)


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
        return value.callee.qualified_name
    return None


def role_of(value: Value) -> Role | None:
    return value.role if type(value) is Variable else None


def is_incoming(value: Value) -> bool:
    """Whether it is a gradient or a tangent that the function is given."""
    return role_of(value) in (Role.GRADIENT, Role.TANGENT)


def peeled(value: Value) -> tuple[list[tuple[Variable, Value]], Value]:
    """Of a tree: the `let` primitives around it, outermost first, and what they give."""
    pairs = []
    while name_of(value) == "let":
        local, bound, value = value.operands
        assert isinstance(local, Variable)
        pairs.append((local, bound))
    return pairs, value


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


def choice(condition: Value, then: Value, otherwise: Value) -> Value:
    if isinstance(condition, Literal):
        return then if condition.value else otherwise
    return primitive("if", then.type, condition, then, otherwise)


def is_present(value: Value) -> Value:
    """For a list of gradients or tangents: whether any is."""
    name = "any_present" if value.type.required.is_list else "is_present"
    return primitive(name, types.BOOL, value)


def any_present(values: Iterable[Value]) -> Value:
    return any_of(list(map(is_present, values)))


def fail(message: str) -> Value:
    return primitive("fail", types.NEVER, literal(message))


def element(whole: Value, position: int) -> Value:
    """An item of a tuple."""
    if name_of(whole) == "tuple":
        return whole.operands[position]
    return primitive("get", whole.type.items[position], whole, literal(position))


def walk(*roots: Value) -> Iterator[Value]:
    """Every value of some trees, parents first. For a graph, see `in_order`."""
    pending = [*roots[::-1]]
    while pending:
        value = pending.pop()
        yield value
        if value.operands:
            pending += value.operands[::-1]


def variables(root: Value, role: Role) -> list[Variable]:
    """The distinct variables of one role that `root` reads, in order."""
    found = (value for value in walk(root) if isinstance(value, Variable))
    return list(dict.fromkeys(value for value in found if value.role is role))


def with_operands(value: _Value, operands: Sequence[Value]) -> _Value:
    operands = tuple(operands)
    return value if operands == value.operands else rebuilt(value, operands)  # type: ignore[return-value]


def rebuilt(value: Value, operands: tuple[Value, ...]) -> Value:
    """A new value that does to `operands` what `value` does to its own."""
    changed: Value
    # `copy` takes ten times as long.
    if type(value) is Call:
        changed = Call(
            value.type, operands, value.callee, value.positions, value.is_method
        )
    elif type(value) is Primitive:
        changed = Primitive(value.type, operands, value.name)
    elif type(value) is Variable:
        changed = Variable(value.type, operands, value.role, value.name)
    else:
        changed = copy(value)
        changed.operands = operands
    changed.origin, changed.formula = value.origin, value.formula
    changed.label, changed.hint, changed.stamp = value.label, value.hint, value.stamp
    return changed


def substitute(root: Value, replacements: dict[Variable, Value]) -> Value:
    """For a tree. A graph has a `substitute` of its own."""
    if isinstance(root, Variable):
        return replacements.get(root, root)
    operands = [substitute(item, replacements) for item in root.operands]
    return with_operands(root, operands)
