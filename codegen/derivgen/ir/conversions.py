"""Which types stand in for which, and a parameter's default as a value."""

import ast
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cache

from derivgen.ir import syntax, types
from derivgen.ir.constants import CONSTANTS
from derivgen.ir.mistakes import ambiguous, wrong_type
from derivgen.ir.schema import Argument
from derivgen.ir.types import NEVER, NONE, NUMBERS, UNKNOWN, Type
from derivgen.ir.values import (
    Literal,
    Value,
    absent,
    literal,
    name_of,
    primitive,
    unknown,
)

_INTEGERS = (types.INT, types.SYMINT)
_FORMULA_ONLY = (NONE, NEVER, types.OPTIONS, types.FUNCTION, types.METADATA)
_PYTHON_TYPES: dict[Type, type] = {
    types.BOOL: bool,
    types.INT: int,
    types.SYMINT: int,
    types.FLOAT: float,
}
_NARROWING = {(types.SYMINT, types.INT): 1, (types.SCALAR, types.FLOAT): 5}
# Of taking `math.ceil(p)` for an integer. It loses to every other conversion.
WHOLE_NUMBER_COST = 1000
_KEEP_WHOLE = ("+", "-", "*", "**", "//", "%", "min", "max", "abs", "negate", "convert")
# In a schema's default. A number may have a suffix of C++.
_TEXT = r"""(?:"(?:[^"\\]|\\[\\"'ntr])*"|'(?:[^'\\]|\\[\\"'ntr])*')"""
_ITEM = re.compile(rf"{_TEXT}|[^\s,][^,]*(?<!\s)")
_LITERAL = re.compile(
    rf"(?P<text>{_TEXT})|(?P<plain>None|[Tt]rue|[Ff]alse|0x\w+"
    r"|[\d._]+(?:[eE][-+]?\d+)?j?)[fFuUlL]*"
)


@cache
def is_opaque(type: Type) -> bool:
    """True for a type that derivgen does not know, which fits anywhere."""
    base = type.base
    return base not in types.KNOWN and base not in _FORMULA_ONLY and not base.is_tuple


def has_opaque(values: Iterable[Value]) -> bool:
    return any(is_opaque(value.type) for value in values)


@cache
def _type_cost(source: Type, target: Type) -> int | None:
    if source in (target, NEVER) or is_opaque(source) or is_opaque(target):
        return 0
    if source == NONE:
        return 0 if target.is_optional else None
    if target.is_tensor:
        return 0 if source.is_tensor else None
    if target.is_optional:
        return _type_cost(source.required, target.item)
    if source.is_optional:
        return _more(_type_cost(source.item, target), 4)
    if target.is_list:
        if source.is_list:
            return _type_cost(source.item, target.item)
        # `int[2]` takes one number for both places.
        is_repeated = target.size and target.item in _INTEGERS and source in _INTEGERS
        return 3 if is_repeated else None
    if source in NUMBERS and target in NUMBERS:
        steps = NUMBERS.index(target) - NUMBERS.index(source)
        return steps if steps > 0 else _NARROWING.get((source, target))
    if source.is_tuple and target.is_tuple and len(source.items) == len(target.items):
        return _total(list(map(_type_cost, source.items, target.items)))
    return 3 if (source, target) == (types.STR, types.DEVICE) else None


def _more(cost: int | None, extra: int) -> int | None:
    return None if cost is None else cost + extra


def _total(costs: list[int | None]) -> int | None:
    return None if None in costs else sum(filter(None, costs))


def _is_empty_braces(value: Value) -> bool:
    origin = value.origin
    return (
        type(origin) is syntax.Sequence and origin.bracket == "{" and not origin.items
    )


def _list_items(value: Value, target: Type) -> tuple[Value, ...] | None:
    """The items of a written-out list or tuple that is to become the list `target`."""
    if not target.is_list or name_of(value) not in ("list", "tuple"):
        return None
    items = value.operands
    # C++ writes `{{0, 0}}` for a flat list.
    is_doubled = len(items) == 1 and name_of(items[0]) == "list"
    return items[0].operands if is_doubled and not target.item.is_list else items


def cost(value: Value, target: Type) -> int | None:
    """How far `value` is from `target`, for choosing an overload. None if too far."""
    if value.type == target:
        return 0
    if _is_empty_braces(value) and (target.is_optional or target.is_tensor):
        return 1
    items = _list_items(value, target.required)
    if items is not None:
        return _total([cost(item, target.required.item) for item in items])
    if name_of(value) == "tuple" and target.is_tuple:
        fits = len(value.operands) == len(target.items)
        return _total(list(map(cost, value.operands, target.items))) if fits else None
    if isinstance(value, Literal) and value.type == types.INT and target == types.BOOL:
        return 8 if value.value in (0, 1) else None
    if target.required == types.BOOL and _junction_of(value):
        return 8
    distance = _type_cost(value.type, target)
    if distance is None and _is_whole_in_python(value):
        return _more(_type_cost(types.INT, target), WHOLE_NUMBER_COST)
    return distance


def _junction_of(value: Value) -> str | None:
    """For `k and p`, which is a number, but is most often meant as a condition."""
    if value.type not in NUMBERS[1:] or name_of(value) != "if" or not value.origin:
        return None
    origin = syntax.ungrouped(value.origin)
    if isinstance(origin, syntax.Binary) and origin.operator in ("and", "or"):
        return origin.operator
    return None


def _is_whole_in_python(value: Value) -> bool:
    """For `math.ceil(p)`, `2 ** n` and `lengths.max().item()`, typed wider here."""
    if value.type not in (types.FLOAT, types.SCALAR):
        return False
    name = name_of(value)
    if name == "math":
        return getattr(value.operands[0], "value", None) in ("floor", "ceil")
    return name == "aten.item" or (
        name in _KEEP_WHOLE and all(map(_is_whole_operand, value.operands))
    )


def _is_whole_operand(value: Value) -> bool:
    if isinstance(value, Literal):  # By now it has the type of the other operand.
        return not isinstance(value.value, complex) and value.value % 1 == 0
    return value.type in _INTEGERS or _is_whole_in_python(value)


def convert(value: Value, target: Type) -> Value:
    """`value` as a `target`, with every change of type made explicit."""
    source = value.type
    if source == target or is_opaque(source) or is_opaque(target):
        return value
    if cost(value, target) is None:
        raise wrong_type(value, f"`{target}`")
    converted = _convert(value, target)
    converted.origin = converted.origin or value.origin
    return converted


def _convert(value: Value, target: Type) -> Value:
    source, name = value.type, name_of(value)
    if name == "fail":
        return primitive("fail", target, *value.operands)
    if target.required == types.BOOL and _junction_of(value):
        return convert(as_condition(value, False), target)
    is_none = isinstance(value, Literal) and value.value is None
    if is_none or (_is_empty_braces(value) and not target.is_list):
        return absent(target)
    if _type_cost(source, target) is None and _is_whole_in_python(value):
        whole = primitive("truncate", types.INT, convert(value, types.SCALAR))
        return convert(whole, target)
    if target.is_tensor:
        return value  # An absent tensor is an undefined one, so both types are one.
    if name == "if":
        condition, then, otherwise = value.operands
        branches = convert(then, target), convert(otherwise, target)
        return primitive("if", target, condition, *branches)
    if (items := _list_items(value, target)) is not None:
        return primitive(
            "list", target, *(convert(item, target.item) for item in items)
        )
    if name == "tuple" and target.is_tuple:
        return primitive("tuple", target, *map(convert, value.operands, target.items))
    if target.is_optional and not source.is_optional:
        return primitive("some", target, convert(value, target.item))
    if target.is_optional and target.item.is_list and not source.item.is_list:
        branches = convert(as_required(value), target), absent(target)
        return primitive(
            "if", target, primitive("is_present", types.BOOL, value), *branches
        )
    if source.is_optional and not target.is_optional:
        return convert(primitive("unwrap", source.item, value), target)
    if target.is_list and not source.is_list:
        item = convert(value, target.item)
        return primitive("list", target, *[item] * (target.size or 1))
    if target.is_list and (
        source.item == target.item or (source.item.is_tensor and target.item.is_tensor)
    ):
        return value
    if isinstance(value, Literal) and target in NUMBERS:
        return _as_number(value, target)
    return primitive("convert", target, value)


def _as_number(value: Literal, target: Type) -> Value:
    exact = _PYTHON_TYPES.get(target)
    if exact and isinstance(value.value, complex):
        return primitive("convert", target, value)
    return Literal(target, (), exact(value.value) if exact else value.value)


def as_required(value: Value) -> Value:
    """`value` where it cannot be None."""
    return convert(value, value.type.item) if value.type.is_optional else value


def join(first: Type, second: Type) -> Type | None:
    """The narrowest type that holds both."""
    if first == second or second == NEVER:
        return first
    if first == NEVER:
        return second
    if is_opaque(first) or is_opaque(second):
        return UNKNOWN
    if NONE in (first, second):
        return types.optional(second if first == NONE else first)
    if first.is_optional or second.is_optional:
        inner = join(first.required, second.required)
        return inner and types.optional(inner)
    if first in NUMBERS and second in NUMBERS:
        return max(first, second, key=NUMBERS.index)
    if (
        first.items
        and first.name == second.name
        and len(first.items) == len(second.items)
    ):
        items = list(map(join, first.items, second.items))
        return None if None in items else Type(first.name, tuple(filter(None, items)))
    return None


def as_condition(value: Value, is_library_form: bool) -> Value:
    type = value.type
    if type == types.BOOL or is_opaque(type):
        return value
    if type.is_tensor:
        help = (
            "choose by element with `where(...)`, test presence with `is not None`, "
            "or read one element with `bool(...)`"
        )
        raise wrong_type(value, "a condition", help)
    if type.is_optional:
        if is_library_form and (type.item in NUMBERS or type.item.is_list):
            raise ambiguous(
                f"C++ asks whether this `{type}` is present, and Python whether it is true",
                "write `x is not None`, or `x is not None and x != 0`",
            )
        return primitive("is_present", types.BOOL, value)
    if operator := _junction_of(value):
        first, then, otherwise = value.operands
        second = then if operator == "and" else otherwise
        if name_of(second) == "convert" and second.operands[0].type == types.BOOL:
            second = second.operands[0]
        return primitive(operator, types.BOOL, first, as_condition(second, False))
    if type in NUMBERS:
        return primitive("!=", types.BOOL, value, convert(literal(0), type))
    if type.is_list:
        return primitive(
            "!=", types.BOOL, primitive("length", types.INT, value), literal(0)
        )
    raise wrong_type(value, "a condition")


@cache
def default_of(argument: Argument) -> Value:
    """The default of `argument`, which is `Unknown` if it makes no sense."""
    assert argument.default is not None
    value = _constant(argument.default)
    if value is None or cost(value, argument.type) is None:
        return unknown(f"`{argument.name}` has a default that is no `{argument.type}`")
    return convert(value, argument.type)


def _constant(text: str) -> Value | None:
    if text[0] + text[-1] in ("[]", "{}"):
        items = [*map(_constant, _ITEM.findall(text[1:-1]))]
        type = types.list_of(items[0].type if items and items[0] else NEVER)
        return primitive("list", type, *filter(None, items)) if all(items) else None
    if text[0] == "-":
        magnitude = _constant(text[1:]) if text[1:2] not in "-" else None
        is_number = isinstance(magnitude, Literal) and magnitude.type in NUMBERS
        return literal(-magnitude.value) if is_number else None  # type: ignore[union-attr]
    if match := _LITERAL.fullmatch(text):
        with suppress(ValueError, SyntaxError):
            value = ast.literal_eval(match["text"] or match["plain"].capitalize())
            return None if isinstance(value, int) and value >> 63 else literal(value)
    found = CONSTANTS.get(f"torch.{text}") or CONSTANTS.get(f"Reduction::{text}")
    return Literal(found[0], (), found[1]) if found else None
