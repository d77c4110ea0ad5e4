"""Whether a value may be complex."""

from derivgen.ir import types
from derivgen.ir.facts import is_boolean, record_of, unwrapped
from derivgen.ir.graph import Analysis
from derivgen.ir.recurrences import Recurrence
from derivgen.ir.values import (
    Call,
    KernelCall,
    Literal,
    OperatorCall,
    Role,
    Value,
    Variable,
)

_MAY_BE_COMPLEX = (types.TENSOR, types.SCALAR, types.DTYPE)


class Domains(Analysis[bool]):
    """Inputs and outputs are real unless the op `supports_complex`."""

    def __init__(self, supports_complex: bool) -> None:
        super().__init__()
        self.supports_complex = supports_complex

    def compute(self, value: Value) -> bool:
        if value.type.base not in _MAY_BE_COMPLEX and not value.type.is_tuple:
            return False
        if isinstance(value, Literal):
            is_dtype = value.type == types.DTYPE and value.value.startswith("complex")
            return is_dtype or isinstance(value.value, complex)
        if isinstance(value, Variable):
            is_checked = value.type.has_tensors and value.role is not Role.LOCAL
            return self.supports_complex or not is_checked
        if isinstance(value, Call):
            record = record_of(value)
            if is_boolean(value):
                return False
            if record is None or record.gives:
                return record is None or record.gives == "complex"
            dtype = value.operand("dtype")
            if dtype and unwrapped(dtype).type == types.DTYPE:
                return self[dtype]
        if isinstance(value, Recurrence):
            inner = Domains(False)
            inner.known = {at.variable: self[own] for at, own in value.bound()}
            return any(
                [*inner.known.values(), *map(inner.__getitem__, value.body.roots)]
            )
        is_opaque = isinstance(value, OperatorCall | KernelCall)
        return is_opaque or any([self[item] for item in value.operands])
