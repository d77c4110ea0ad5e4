"""Whether a value is surely a new tensor."""

from __future__ import annotations

from derivgen.ir.values import Call, Literal, Value, name_of
from derivgen.ops.signatures import AtenFunction, Flag
from derivgen.passes.model import OperatorCall
from derivgen.passes.zeros import PRODUCTS

# The operands that a primitive may give back.
_PASSED_ON = {
    "if": slice(1, None),
    "let": slice(2, None),
    "each": slice(2, None),
    "tuple": slice(None),
    "list": slice(None),
    "add_present": slice(None),
    "get": slice(1),
    "zero_unless": slice(1, None),
    "fail": slice(0),
}


def may_alias(value: Value) -> bool:
    """Whether `value` may hold a tensor that exists already, or a view of any."""
    name = name_of(value)
    if name in _PASSED_ON:
        return any(map(may_alias, value.operands[_PASSED_ON[name]]))
    if isinstance(value, Literal) or not (
        value.type.has_tensors or value.type.is_tuple
    ):
        return False
    if isinstance(value, Call) and isinstance(value.callee, AtenFunction):
        schema = value.schema
        is_undeclared = "unsafe" in schema.name or schema.name == "lift"
        is_composite = Flag.COMPOSITE in value.callee.flags and name not in PRODUCTS
        return (
            is_undeclared or is_composite or any(item.alias for item in schema.returns)
        )
    return value.returns_alias if isinstance(value, OperatorCall) else True
