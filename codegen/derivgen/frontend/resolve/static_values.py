"""What can be told of a value before it runs."""

import operator
from collections.abc import Callable
from typing import Any

from derivgen.ir import types
from derivgen.ir.builders import COMPARISONS
from derivgen.ir.facts import kind_of
from derivgen.ir.folding import OPERATIONS
from derivgen.ir.values import Call, Literal, Value, name_of
from derivgen.ops.signatures import AtenFunction, Flag


class _Unknowable(Exception):
    pass


_OPERATIONS: dict[str, Callable[..., Any]] = {
    **{name: OPERATIONS[name] for name in (*COMPARISONS, "+", "-", "%", "//")},
    "not": operator.not_,
    "and": lambda left, right: left and right,
    "or": lambda left, right: left or right,
    "is_present": lambda value: value is not None,
    **dict.fromkeys(("convert", "some"), lambda value: value),
}
# With no other argument than these, a reduction gives one number for a whole tensor.
_REDUCTION_PARAMETERS = (
    "self",
    "tensor",
    "p",
    "ord",
    "dtype",
    "correction",
    "unbiased",
)
_SAME_SHAPE = ("to", "type_as", "detach", "clone", "contiguous", "isfinite")


def _evaluate(value: Value) -> Any:
    if isinstance(value, Literal):
        return value.value
    name = name_of(value) or ""
    if name == "length" and name_of(value.operands[0]) == "list":
        return len(value.operands[0].operands)
    if name not in _OPERATIONS or value.type == types.DEVICE:
        raise _Unknowable
    return _OPERATIONS[name](*map(_evaluate, value.operands))


def known_truth(condition: Value) -> bool | None:
    """None unless the condition is made of constants."""
    try:
        return bool(_evaluate(condition))
    except (_Unknowable, ArithmeticError, TypeError):
        return None


def is_zero_dimensional(tensor: Value) -> bool:
    """True only if that is sure, as for `(x > 0).any()`."""
    if not (isinstance(tensor, Call) and isinstance(tensor.callee, AtenFunction)):
        return False
    name = tensor.schema.name
    given = {parameter.name: operand for parameter, operand in tensor.bound()}
    reduces = kind_of(tensor) == "reduction" or name in ("dot", "trace")
    if reduces and all(key in _REDUCTION_PARAMETERS for key in given):
        return True
    if name in _SAME_SHAPE or name.endswith("_like"):
        return is_zero_dimensional(tensor.operands[0])
    if Flag.POINTWISE in tensor.callee.flags:
        operands = (item for item in tensor.operands if item.type.is_tensor)
        return all(map(is_zero_dimensional, operands))
    size = given.get("size")
    is_empty = size is not None and name_of(size) == "list" and not size.operands
    return is_empty or name == "scalar_tensor"


def is_integer_tensor(tensor: Value) -> bool:
    """True only if that is sure. As an index, such a tensor is no mask."""
    name = name_of(tensor)
    if name == "aten.to":
        dtypes = (item for item in tensor.operands if item.type == types.DTYPE)
        return any(
            getattr(dtype, "value", "") in ("int32", "int64") for dtype in dtypes
        )
    return name in ("aten.arange", "aten.argmax", "aten.argmin", "aten.argsort")
