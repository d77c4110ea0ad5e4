"""Where statements follow Python, and one expression has to mind C++ too.

Constants are worked out here, since they decide which statements are read at all.
"""

import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from derivgen.frontend.resolve.bindings import is_light
from derivgen.frontend.resolve.operators import list_value, presence
from derivgen.ir import types
from derivgen.ir.builders import arithmetic, number_type, tuple_value
from derivgen.ir.conversions import as_condition, as_required, convert
from derivgen.ir.folding import OPERATIONS
from derivgen.ir.overloads import aten
from derivgen.ir.types import BOOL, FLOAT, INT, NUMBERS, SYMINT
from derivgen.ir.values import (
    Literal,
    Primitive,
    Value,
    all_of,
    literal,
    name_of,
    primitive,
)
from derivgen.limits import MAX_HELD_ITEMS

_ON_CONSTANTS: dict[str, Callable[..., Any]] = {
    **OPERATIONS,
    "**": lambda base, exponent: base ** min(exponent, 64),
    "<<": lambda number, places: number << min(places, 64),
    ">>": operator.rshift,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "not": operator.not_,
    "and": lambda left, right: left and right,
    "or": lambda left, right: left or right,
    "truncate": int,
}
_WRITTEN = ("list", "tuple")


def truth(value: Value) -> Value:
    """`bool(value)`."""
    type = value.type
    is_plain = type.required in (*NUMBERS, types.STR, types.NONE)
    if isinstance(value, Literal) and is_plain:
        return literal(bool(value.value))
    if type == types.TENSOR:
        return aten("is_nonzero", value)
    if type.is_optional:
        required = primitive("unwrap", type.item, value)
        inner = aten("is_nonzero", value) if type.is_tensor else truth(required)
        return all_of([presence(value), inner])
    if type == types.STR:
        return primitive("!=", BOOL, value, literal(""))
    if type.is_tuple or (name_of(value) == "list" and _are_light(value)):
        return literal(bool(value.operands if type.is_list else type.items))
    if type in (types.FUNCTION, types.DTYPE, types.DEVICE):
        return literal(True)
    return as_condition(value, True)


def binary(mark: str, left: Value, right: Value) -> Value | None:
    """None where an expression means the same."""
    if mark in ("is", "is not", "==", "!=") and right.type == types.NONE:
        is_present = left.type == types.TENSOR and is_light(left)
        return literal(mark in ("is not", "!=")) if is_present else None
    kinds = left.type.required, right.type.required
    if kinds[0] in NUMBERS and kinds[1] in NUMBERS:
        left, right, type = as_required(left), as_required(right), number_type(*kinds)
        if mark == "/" and type in (INT, SYMINT):
            return arithmetic(mark, left, right, number_type(type, FLOAT))
        return arithmetic(mark, left, right) if mark == "%" else None
    if (
        mark in ("==", "!=")
        and isinstance(left, Literal)
        and isinstance(right, Literal)
    ):
        is_same = kinds[0] == kinds[1] and left.value == right.value
        return literal(is_same == (mark == "==")) if kinds[0] != types.DEVICE else None
    if mark == "+" and name_of(left) in _WRITTEN and name_of(right) in _WRITTEN:
        return _like(left, [*left.operands, *right.operands])
    if mark == "*" and name_of(right) in _WRITTEN:
        left, right = right, left
    times = right.value if isinstance(right, Literal) and right.type == INT else None
    if mark == "*" and name_of(left) in _WRITTEN and times is not None:
        is_short = times * max(len(left.operands), 1) <= MAX_HELD_ITEMS
        if is_short and _are_light(left):
            return _like(left, [*left.operands] * times)
    return None


def _are_light(items: Value) -> bool:
    return all(map(is_light, items.operands))


def listed(items: Sequence[Value]) -> Value:
    """A Python list. It is a tuple here if one type would change an item's meaning."""
    kinds = {item.type for item in items}
    are_alike = (
        len(kinds) < 2 or kinds <= {INT, SYMINT} or all(k.is_tensor for k in kinds)
    )
    return list_value(*items) if are_alike else tuple_value(*items)


def _like(whole: Value, items: Sequence[Value]) -> Value:
    return listed(items) if whole.type.is_list else tuple_value(*items)


def simplified(value: Value) -> Value:
    """An integer or a truth value as a literal, and a list written out, if that is known."""
    if not isinstance(value, Primitive):
        return value
    name, operands = value.name, value.operands
    if name == "math" and getattr(operands[0], "value", "") in ("floor", "ceil"):
        return convert(value, INT)
    if name == "slice" and name_of(operands[0]) == "list" and _are_light(operands[0]):
        ends = [
            end.operands[0] if name_of(end) == "some" else end for end in operands[1:]
        ]
        bounds = [end.value for end in ends if isinstance(end, Literal)]
        if len(bounds) == 2:
            return _like(operands[0], [*operands[0].operands[slice(*bounds)]])
    if name in _ON_CONSTANTS and value.type in (INT, BOOL):
        inner = [*map(simplified, operands)]
        constants = [item.value for item in inner if isinstance(item, Literal)]
        if len(constants) == len(operands) and operands[0].type != types.DEVICE:
            with suppress(ArithmeticError, TypeError, ValueError):
                result = _ON_CONSTANTS[name](*constants)
                if isinstance(result, int) and abs(result) < 2**63:
                    return literal(result if value.type == BOOL else int(result))
    return value
