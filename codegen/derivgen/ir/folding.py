"""What a primitive comes to when its operands show it: `len([a, b])`, `x if True else y`."""

import operator
from collections.abc import Callable
from typing import Any

from derivgen.ir import types
from derivgen.ir.builders import COMPARISONS
from derivgen.ir.recurrences import result_of_loop
from derivgen.ir.values import (
    FALSE,
    TRUE,
    Call,
    Literal,
    Primitive,
    Role,
    Value,
    literal,
    name_of,
    negation,
    primitive,
    role_of,
)

_COMPARISONS = {mark: getattr(operator, name) for mark, name in COMPARISONS.items()}
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "min": min,
    "max": max,
    "abs": abs,
    "negate": operator.neg,
    "conjugate": lambda number: number,
}
# What each primitive of numbers comes to.
OPERATIONS = _COMPARISONS | _ARITHMETIC
_EXACT_TYPES = {types.INT: int, types.SYMINT: int, types.FLOAT: float}
# `3 * 0.044715` reads better than what it comes to.
_MAX_DIGITS = 8


def folded(value: Value) -> Value | None:
    """A simpler value that is equal to `value` on both back ends, if there is one."""
    if type(value) is not Primitive:
        return None
    if fold := _FOLDS.get(value.name):
        return fold(value, *value.operands)
    numbers = [item.value for item in value.operands if type(item) is Literal]
    if value.name in ("+", "-") and numbers == [0] and value.type == types.INT:
        first, second = value.operands
        other = first if type(second) is Literal else second
        is_kept = other.type == value.type and (other is first or value.name == "+")
        return other if is_kept else None
    if len(numbers) < len(value.operands):
        return None
    if value.name in ("==", "!=") or (
        value.name in _COMPARISONS and complex not in map(type, numbers)
    ):
        return literal(_COMPARISONS[value.name](*numbers))
    if value.name == "is_complex_number":
        return literal(isinstance(numbers[0], complex))
    if value.name in _ARITHMETIC and {*map(type, numbers)} <= {int, float}:
        divides_by_zero = value.name in ("/", "//", "%") and not numbers[1]
        if not divides_by_zero and all(number == number for number in numbers):
            result = _ARITHMETIC[value.name](*numbers)
            if len(repr(result)) <= _MAX_DIGITS:
                return Literal(value.type, (), result)
    return None


def _if(value: Value, condition: Value, then: Value, otherwise: Value) -> Value | None:
    if type(condition) is Literal:
        return then if condition.value else otherwise
    if name_of(condition) == "not":
        return primitive("if", value.type, condition.operands[0], otherwise, then)
    if (then, otherwise) in ((TRUE, FALSE), (FALSE, TRUE)):
        return condition if then == TRUE else negation(condition)
    is_moot = then == otherwise and name_of(then) != "fail"
    return then if is_moot else None


def _junction(neutral: Literal) -> Callable[..., Value | None]:
    def fold(_: Value, first: Value, second: Value) -> Value | None:
        if type(first) is Literal:
            return second if first == neutral else first
        return first if second in (neutral, first) else None

    return fold


def _not(_: Value, condition: Value) -> Value | None:
    is_simple = type(condition) is Literal or name_of(condition) == "not"
    return negation(condition) if is_simple else None


def _is_present(_: Value, value: Value) -> Value | None:
    if type(value) is Literal:
        return literal(value.value is not None)
    if name_of(value) == "if":
        condition, *branches = value.operands
        then, otherwise = (_is_present(_, item) for item in branches)
        if {then, otherwise} == {TRUE, FALSE}:
            return condition if then == TRUE else negation(condition)
    is_required = role_of(value) is Role.ARGUMENT and value.type == types.TENSOR
    # A backward kernel may give an undefined tensor.
    is_computed = type(value) is Call and "backward" not in value.schema.name
    return TRUE if is_required or is_computed or name_of(value) == "some" else None


def _unwrap(_: Value, value: Value) -> Value | None:
    return value.operands[0] if name_of(value) == "some" else None


def _convert(value: Value, source: Value) -> Value | None:
    target = value.type
    if source.type == target:
        return source
    if type(source) is Literal:
        if source.value is None:
            return Literal(target, (), None) if target.is_optional else None
        exact = _EXACT_TYPES.get(target)
        if target == types.SCALAR or (exact is float and type(source.value) is int):
            return Literal(target, (), exact(source.value) if exact else source.value)
        return (
            Literal(target, (), source.value) if type(source.value) is exact else None
        )
    name = name_of(source)
    is_same_kind = target.is_list if name == "list" else target.is_optional
    if name in ("list", "some") and is_same_kind and target.item.base in types.NUMBERS:
        items = [primitive("convert", target.item, item) for item in source.operands]
        if all(item.type.is_list == target.item.is_list for item in source.operands):
            return primitive(str(name), target, *items)
    return None


def _item(_: Value, whole: Value, position: Value) -> Value | None:
    if name_of(whole) in ("list", "tuple") and type(position) is Literal:
        items = whole.operands
        if -len(items) <= position.value < len(items):
            return items[int(position.value)]
    return None


def _get(value: Value, whole: Value, position: Value) -> Value | None:
    """What the branches of an `if` statement assign is chosen name by name."""
    if name_of(whole) != "if":
        return _item(value, whole, position)
    test, *branches = whole.operands
    then, otherwise = (
        (
            primitive("fail", value.type, *branch.operands)
            if name_of(branch) == "fail"
            else _get(value, branch, position)
        )
        for branch in branches
    )
    return then and otherwise and primitive("if", value.type, test, then, otherwise)


def _length(_: Value, items: Value) -> Value | None:
    name = name_of(items)
    if name == "list":
        return literal(len(items.operands))
    if name == "reduced_shape" and items.operands[2] == TRUE:
        return primitive("length", types.INT, items.operands[0])
    if found := result_of_loop(items):
        return found[0].operands[0]
    return items.operands[1] if name == "each" and not items.stamp else None


def _concatenate(value: Value, first: Value, second: Value) -> Value | None:
    if name_of(first) == name_of(second) == "list":
        return primitive("list", value.type, *first.operands, *second.operands)
    return None


def _slice(value: Value, items: Value, start: Value, stop: Value) -> Value | None:
    """As in `states[1:]`, where a loop has added to `[first]`."""
    head = items.operands[0] if name_of(items) == "concatenate" else items
    first = (start.operands or (start,))[0]
    is_whole = (
        head is not items
        and name_of(head) == "list"
        and items.operands[1].type == value.type
    )
    is_rest = getattr(stop, "value", 0) is None and getattr(
        first, "value", None
    ) == len(head.operands)
    return items.operands[1] if is_whole and is_rest else None


def _product(value: Value, items: Value) -> Value | None:
    is_one = name_of(items) == "list" and len(items.operands) == 1
    return (
        items.operands[0] if is_one and items.operands[0].type == value.type else None
    )


def _do(_: Value, *parts: Value) -> Value | None:
    return parts[-1] if parts[:-1] in ((), parts[-1:]) else None


def _dtype_test(*prefixes: str) -> Callable[..., Value | None]:
    def fold(_: Value, dtype: Value) -> Value | None:
        if type(dtype) is not Literal:
            return None
        return TRUE if str(dtype.value).startswith(prefixes) else FALSE

    return fold


_FOLDS: dict[str, Callable[..., Value | None]] = {
    "if": _if,
    "and": _junction(TRUE),
    "or": _junction(FALSE),
    "not": _not,
    "is_present": _is_present,
    "unwrap": _unwrap,
    "convert": _convert,
    "get": _get,
    "item": _item,
    "length": _length,
    "concatenate": _concatenate,
    "slice": _slice,
    "is_complex_dtype": _dtype_test("complex"),
    "is_floating_dtype": _dtype_test("float", "bfloat"),
    "list_product": _product,
    "do": _do,
}
