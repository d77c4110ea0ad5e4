"""Builds the primitives that every stage needs. `overloads.aten` builds calls."""

from collections.abc import Iterable

from derivgen.diagnostics import count
from derivgen.ir import types
from derivgen.ir.conversions import convert
from derivgen.ir.facts import may_have_effects
from derivgen.ir.mistakes import Mistake, wrong_type
from derivgen.ir.types import BOOL, FLOAT, INT, NUMBERS, SCALAR, SYMINT, Type
from derivgen.ir.values import (
    Literal,
    Value,
    element,
    fail,
    literal,
    name_of,
    primitive,
)

COMPARISONS = {"==": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}
OPTION_NAMES = ("dtype", "layout", "device")
# What can be read from a tensor without its storage, and so be saved in its place.
METADATA = {
    "sizes": types.SIZES,
    "strides": types.SIZES,
    "numel": types.SYMINT,
    "storage_offset": types.SYMINT,
    "dtype": types.DTYPE,
    "device": types.DEVICE,
    "layout": types.LAYOUT,
    "memory_format": types.MEMORY_FORMAT,
    "is_contiguous": BOOL,
    "is_nested": BOOL,
    "requires_grad": BOOL,
    "metadata": types.METADATA,
}


def item(owner: Value, index: Value) -> Value:
    index = convert(index, types.INT)
    is_tuple = owner.type.is_tuple
    if isinstance(index, Literal) and (is_tuple or name_of(owner) == "list"):
        size = len(owner.type.items if is_tuple else owner.operands)
        if not -size <= index.value < size:
            message = f"index {index.value} is out of range for {count(size, 'value')}"
            raise Mistake("index-out-of-range", message)
        position = index.value % size
        # The other items still have to draw and write. The graph drops what does not.
        if not (
            owner.origin
            and not owner.formula
            and any(map(may_have_effects, owner.operands))
        ):
            return element(owner, position) if is_tuple else owner.operands[position]
        if is_tuple:
            return primitive(
                "get", owner.type.items[position], owner, literal(position)
            )
    if is_tuple:
        help = "write the values in a list: `[a, b][index]`"
        raise wrong_type(index, "a constant as a tuple's index", help)
    return primitive("item", owner.type.item, owner, index)


def metadata(name: str, tensor: Value) -> Value:
    return primitive(name, METADATA[name], tensor)


def length(items: Value) -> Value:
    return primitive("length", types.INT, items)


def options_of(tensor: Value) -> Value:
    parts = (metadata(name, tensor) for name in OPTION_NAMES)
    return primitive("options", types.OPTIONS, *parts)


def is_complex(tensor: Value) -> Value:
    return primitive("is_complex_dtype", BOOL, metadata("dtype", tensor))


def tuple_value(*items: Value) -> Value:
    return primitive("tuple", types.tuple_of(*(item.type for item in items)), *items)


def integers(numbers: Iterable[int]) -> Value:
    return primitive("list", types.list_of(INT), *map(literal, numbers))


def sizes_list(*sizes: Value) -> Value:
    return primitive("list", types.SIZES, *sizes)


def dtype_literal(name: str) -> Value:
    return Literal(types.DTYPE, (), name)


def number_type(left: Type, right: Type) -> Type:
    # `Scalar` can hold a symbolic float, so a size is not fixed by meeting one.
    if {left, right} == {SYMINT, FLOAT}:
        return SCALAR
    return max(left, right, INT, key=NUMBERS.index)


def arithmetic(name: str, left: Value, right: Value, type: Type | None = None) -> Value:
    type = type or number_type(left.type, right.type)
    if type == SCALAR and name in ("//", "%", "fmod"):
        type = FLOAT
    result = BOOL if name in COMPARISONS else type
    return primitive(name, result, convert(left, type), convert(right, type))


def equals(left: Value, right: Value) -> Value:
    return primitive("==", BOOL, left, right)


def is_positive(count: Value) -> Value:
    return arithmetic(">", count, literal(0))


def branch(type: Type, condition: Value, then: Value, otherwise: Value) -> Value:
    """An `if` whose branches are converted to `type`."""
    branches = convert(then, type), convert(otherwise, type)
    return primitive("if", type, condition, *branches)


def offset(left: Value, right: Value, operator: str = "+") -> Value:
    """A sum or a difference of two indices, with no more arithmetic than it needs."""
    if isinstance(left, Literal) and isinstance(right, Literal):
        return literal(left.value + (right.value if operator == "+" else -right.value))
    if isinstance(right, Literal) and right.value == 0:
        return left
    if isinstance(left, Literal) and left.value == 0 and operator == "+":
        return right
    return arithmetic(operator, left, right)


def with_length(items: Value, count: int, message: str) -> Value:
    """`items`, which raises as Python's unpacking does rather than drop what is left."""
    fits = equals(length(items), literal(count))
    return branch(items.type, fits, items, fail(message))


def checked_length(checked: Value) -> int | None:
    """The count in a `with_length`."""
    match checked.operands[0].operands:
        case [size, Literal(value=int(count))] if name_of(size) == "length":
            is_own = size.operands[0] == checked.operands[1]
            return count if is_own and name_of(checked.operands[0]) == "==" else None
    return None
