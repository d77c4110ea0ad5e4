"""The Python objects that a reading meets, and all that it assumes of them.

An object is never only looked at. It comes with the expression that finds it in any call, and
whatever the reading then relies on becomes a condition on that expression.
"""

import ast
import math
import numbers
import operator
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from itertools import count
from typing import Any, NamedTuple

import torch

from derivgen.frontend.python.library import path_of
from derivgen.frontend.python.sources import Unreadable

_NAMED = torch.dtype, torch.layout, torch.memory_format
_PLAIN = (torch.Tensor, numbers.Real, str, type(None), range, torch.device, *_NAMED)
NUMBERS = ("SymInt", "float")  # As a schema has them.
_MAX_LISTED = 32  # More tensors than this are one argument.


class Origin(Enum):
    PARAMETER = "a parameter, or an item of one"
    ATTRIBUTE = "an attribute of a parameter"
    GLOBAL = "a global, a variable of a closure, or a default"
    DERIVED = "a constant, or worked out from others"


@dataclass(frozen=True, eq=False)
class Known:
    value: Any
    source: str | None = None  # None for what the function's own text says.
    origin: Origin = Origin.DERIVED
    words: tuple[str, ...] = ()  # For the name of an argument.
    # How the op works it out, from names that may be assigned anew after this statement.
    spell: Callable[[], ast.expr] | None = None

    def part(self, value: object, step: str, word: object) -> "Known":
        """An attribute or an item. `step` is its source, with `{}` for this one's."""
        is_attribute = self.origin is Origin.PARAMETER and step.startswith("{}.")
        origin = Origin.ATTRIBUTE if is_attribute else self.origin
        source = self.source and step.replace("{}", self.source, 1)
        return Known(value, source, origin, (*self.words, str(word)))

    def called(self, name: str) -> "Known":
        return replace(self, spell=lambda: ast.Name(name))


@dataclass(eq=False)
class Group:
    """A tuple, list, dictionary or named tuple that the function builds."""

    kind: type
    items: list["Item"]
    keys: list[object] = field(default_factory=list)
    whole: ast.expr | None = None  # A call that gives them all, and must run only once.
    is_held: bool = False  # By a name, or by another group.
    region: object = None  # Where it may change, if one name alone holds it.


# A tree is what only the op can work out.
Item = Known | Group | ast.expr


class Input(NamedTuple):
    """An argument of the op."""

    name: str  # In its schema.
    type: str  # `Tensor`, `Tensor[]`, `SymInt`, or any other.
    source: str


def is_number(value: object) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool | Enum)


def is_whole(value: object) -> bool:
    return is_number(value) and isinstance(value, numbers.Integral)


def is_data(item: Item, *, has_lists: bool = False) -> bool:
    """Whether a name of the op can hold it. A caller's list must not be seen to change."""
    if isinstance(item, Group):
        return item.kind in (tuple, list) and all(map(is_data, item.items))

    def is_plain(value: object) -> bool:
        if type(value) in (tuple, torch.Size) or (has_lists and type(value) is list):
            return all(map(is_plain, value))  # type: ignore[call-overload]
        return isinstance(value, _PLAIN) and not isinstance(value, Enum)

    return not isinstance(item, Known) or is_plain(item.value)


def reserved(path: str) -> ast.expr:
    """`torch.exp` or `len`, which no name of the user's may hide. See `naming.py`."""
    first, *others = path.split(".")
    node: ast.expr = ast.Name(f"{first}@")
    for name in others:
        node = ast.Attribute(node, name)
    return node


def call_of(path: str, *arguments: ast.expr) -> ast.expr:
    return ast.Call(reserved(path), [*arguments], [])


def each_item(whole: ast.expr, count: int) -> list[Item]:
    """`whole[0]`, `whole[1]` and so on."""
    return [ast.Subscript(whole, ast.Constant(at)) for at in range(count)]


def constant(value: object) -> ast.expr:
    if isinstance(value, float) and not math.isfinite(value):
        node = reserved("math.nan" if math.isnan(value) else "math.inf")
        return ast.UnaryOp(ast.USub(), node) if value < 0 else node
    if isinstance(value, _NAMED):
        return reserved(str(value))
    if isinstance(value, torch.device):
        return call_of("torch.device", ast.Constant(str(value)))
    return ast.parse("..." if value is ... else repr(value), mode="eval").body


class Assumptions:
    """Of one reading: its conditions, and the arguments that it has found a need for."""

    def __init__(self, varying: Collection[str], fixed: Collection[str]) -> None:
        self.varying = varying  # Numbers that would otherwise be written out.
        self.fixed = fixed  # Integers that would otherwise be arguments.
        self.objects: dict[str, object] = {}
        self.conditions: dict[str, None] = {}
        self.numbers: dict[str, float] = {}
        self.inputs: dict[str, Input] = {}  # By source.
        self.defaults: dict[str, object] = {}  # What each number was, by source.
        self._numbers = count()

    def symbol(self, hint: str) -> str:
        """A name like no other."""
        return f"{hint}@{next(self._numbers)}"

    def held(self, value: object) -> str:
        """A name for `value` in conditions."""
        for name, other in self.objects.items():
            if other is value:
                return name
        name = f"_dg_{len(self.objects)}"
        self.objects[name] = value
        return name

    def source(self, known: Known) -> str:
        is_plain = type(known.value) in (bool, int, str, type(None))
        return known.source or (
            f"({known.value!r})" if is_plain else self.held(known.value)
        )

    def require(self, known: Known, condition: str) -> None:
        """`condition` has `{}` for the source of `known`."""
        if known.source:
            self.conditions[condition.replace("{}", known.source, 1)] = None

    def require_same(self, known: Known) -> None:
        self.require(known, f"{{}} is {self.held(known.value)}")

    def require_type(self, known: Known) -> None:
        self.require(
            known, f"{self.held(type)}({{}}) is {self.held(type(known.value))}"
        )

    def fix(self, known: Known) -> Any:
        """Its value, which every call must then have."""
        value = known.value
        if not known.source:
            return value
        if value is None or isinstance(value, bool):
            self.require(known, f"{{}} is {value}")
        elif isinstance(value, _PLAIN) and not isinstance(value, torch.Tensor):
            self.require_type(known)
            is_nan = value != value
            self.require(
                known,
                f"{{}} != {known.source}" if is_nan else f"{{}} == {self.held(value)}",
            )
        else:
            self.require_same(known)
        return value

    def decide(self, known: Known) -> bool:
        truth = bool(known.value)
        self.require(known, "{}" if truth else "not {}")
        return truth

    def derived(self, function: Callable[..., Any], *parts: Known) -> Known:
        """What a function with no effects gives. Conditions call it again."""
        try:
            value = function(*(part.value for part in parts))
        except Exception as error:
            raise Unreadable(f"this raises {type(error).__name__}: {error}") from None
        if not any(part.source for part in parts):
            return Known(value)
        sources = ", ".join(map(self.source, parts))
        return Known(value, f"{self.held(function)}({sources})")

    def asked(self, query: Callable[..., object], *parts: Known) -> Known:
        """What a function of PyTorch's settings gives. Each call asks it again."""
        return self.derived(operator.call, Known(query, self.held(query)), *parts)

    def items(self, whole: Known) -> list[Known]:
        """Those of a sequence."""
        if isinstance(whole.value, range):
            return [*map(Known, self.fix(whole))]
        self.require_type(whole)
        self.require(whole, f"{self.held(len)}({{}}) == {len(whole.value)}")
        return [
            whole.part(item, f"{{}}[{at}]", at) for at, item in enumerate(whole.value)
        ]

    def argument(self, known: Known, type: str, name: str | None = None) -> ast.expr:
        source = self.source(known)
        if source not in self.inputs:
            hint = "_".join(known.words) or "value"
            self.inputs[source] = Input(name or self.symbol(hint), type, source)
            if type == "Tensor":
                self.require(
                    known, f"{self.held(isinstance)}({{}}, {self.held(torch.Tensor)})"
                )
            else:
                self.require_type(known)
            if is_number(known.value):
                self.defaults[source] = _plain_number(known.value)
        return ast.Name(self.inputs[source].name)

    def type_of(self, known: Known) -> str | None:
        """Its type as an argument. None if it is written out."""
        value, origin = known.value, known.origin
        if isinstance(value, torch.Tensor):
            return "Tensor"
        if (
            not is_number(value)
            or origin is Origin.DERIVED
            or known.source in self.fixed
        ):
            return None
        is_given = origin is Origin.PARAMETER or known.source in self.varying
        if is_whole(value):
            return "SymInt" if is_given and abs(value) < 2**62 else None
        return "float" if is_given or origin is Origin.ATTRIBUTE else None

    def code(self, item: Item) -> ast.expr:
        """How the op comes by `item`."""
        if isinstance(item, ast.expr):
            return item
        if isinstance(item, Group):
            if not issubclass(item.kind, tuple | list):
                help = "give each value a name, or put them in a tuple"
                message = f"an op cannot hold this `{item.kind.__name__}` as a value"
                raise Unreadable(message, help)
            return item.whole or self.sequence(item.kind, item.items)
        value = item.value
        if item.spell:
            return item.spell()
        if type := self.type_of(item):
            return self.argument(item, type)
        if isinstance(value, list | tuple):
            return self.listed(item)
        if is_number(value):
            if item.origin is not Origin.DERIVED and item.source not in self.fixed:
                self.numbers[str(item.source)] = value
            return constant(_plain_number(self.fix(item)))
        if is_data(item) or value is ... or isinstance(value, complex):
            if isinstance(self.fix(item), range):
                bounds = map(constant, (value.start, value.stop, value.step))
                return call_of("range", *bounds)
            return constant(value)
        if path := path_of(value):
            self.require_same(item)
            return reserved(path)
        raise Unreadable(
            f"an op cannot hold a `{value.__class__.__name__}` as a value",
            "use its attributes, or pass a tensor or a number",
        )

    def listed(self, whole: Known) -> ast.expr:
        value = whole.value
        if len(value) > _MAX_LISTED and all(map(torch.is_tensor, value)):
            tests = f"{self.held(map)}({self.held(torch.is_tensor)}, {{}})"
            self.require(whole, f"{self.held(all)}({tests})")
            return self.argument(whole, "Tensor[]")
        return self.sequence(type(value), self.items(whole))

    def sequence(self, kind: type, items: Sequence[Item]) -> ast.expr:
        make = ast.List if issubclass(kind, list) else ast.Tuple
        return make([*map(self.code, items)])


def _plain_number(value: Any) -> float:
    """NumPy has types of its own."""
    return int(value) if is_whole(value) else float(value)
