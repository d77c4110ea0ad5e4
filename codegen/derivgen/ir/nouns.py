"""Names for values, in the words of the spec wherever it has any."""

from derivgen.ir import types
from derivgen.ir.recurrences import Recurrence
from derivgen.ir.values import (
    KernelCall,
    Literal,
    OperatorCall,
    Role,
    Value,
    Variable,
    name_of,
)

_NOUNS = {"mul": "product", "add": "total", "sub": "difference", "div": "quotient"}
_NOUNS |= {"rsub": "difference", "if": "chosen", "each": "items", "get": "part"}
_NOUNS |= {"sum_to_size": "sum", "promote_types": "dtype", "to": "cast"}
_NOUNS |= dict.fromkeys(
    ("broadcast_shapes", "reduced_shape", "unsqueezed_shape", "concatenate"), "sizes"
)
_NOUNS |= dict.fromkeys(("eq", "ne", "lt", "le", "gt", "ge"), "mask")
# What these give goes by the name of what they take.
_SAME = ("convert", "some", "aten.to", "aten.sum_to_size")
_OF_SEVERAL = ("mul", "add", "sub", "rsub", "div", "item", "where")
_JOINER = "_and_"  # In the label of a `let` with several names.


def own_name(value: Value) -> str | None:
    """What the spec calls it."""
    if isinstance(value, Variable):
        return value.name if value.role is Role.ARGUMENT else None
    match value.operands:
        case [whole, Literal(value=int(at))] if name_of(value) in ("item", "get"):
            names = (whole.label or "").split(_JOINER)
            return value.label or (names[at] if names[1:] and at < len(names) else None)
    is_unpacked = _JOINER in (value.label or "") and not value.type.is_tensor
    return "parts" if is_unpacked else value.label


def noun_of(value: Value) -> str:
    if name := own_name(value) or value.hint:
        return name
    if isinstance(value, Recurrence):
        return "loop"
    if isinstance(value, KernelCall):
        return value.helper.schema.name
    if isinstance(value, OperatorCall):
        return value.callee.schema.name if value.callee else "guarded"
    if value.type == types.BOOL:
        return "condition"
    name, operands = name_of(value) or "", value.operands
    if name == "if" and value.type.is_tensor and operands[1].operands:
        return noun_of(operands[1])
    if name in _SAME and operands[0].hint and not own_name(operands[0]):
        return operands[0].hint
    if name == "in_place":
        return noun_of(operands[0])
    name = name.removeprefix("aten.").strip("_")
    noun = _NOUNS.get(name, name if name.isidentifier() else "number")
    tensors = [item for item in operands if item.type.has_tensors]
    is_of_one = value.type.is_tensor and len(tensors) == 1 and name not in _OF_SEVERAL
    return f"{noun}_{owner}" if is_of_one and (owner := own_name(tensors[0])) else noun


def suggest(derivative: Value | None, pattern: str, primal: Value) -> None:
    """Names a derivative for its value. A name from the spec goes before any other."""
    if derivative and derivative.operands and (not derivative.hint or own_name(primal)):
        derivative.hint = pattern.format(noun_of(primal))
