"""Whether a value may be complex."""

from __future__ import annotations

from derivgen.frontend.spec import types
from derivgen.ir.facts import record_of, unwrapped
from derivgen.ir.values import (
    Call,
    KernelCall,
    Literal,
    OperatorCall,
    Value,
    Variable,
    name_of,
)


def may_make_complex(value: Value) -> bool:
    """Whether `value` may be complex though no tensor among its operands is."""
    if isinstance(value, Literal):
        return isinstance(value.value, complex)
    if isinstance(value, Variable):
        return value.type.base == types.SCALAR
    if isinstance(value, Call):
        record = record_of(value)
        dtype = value.operand("dtype")
        if dtype and name_of(dtype := unwrapped(dtype)) != "dtype":
            is_named = isinstance(dtype, Literal)
            if not is_named or str(getattr(dtype, "value", "")).startswith("complex"):
                return True
        return record is None or record.gives == "complex"
    return isinstance(value, OperatorCall | KernelCall)
