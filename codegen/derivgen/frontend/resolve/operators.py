"""Operators. On tensors they become ATen calls, and on the rest primitives."""

from derivgen.frontend.resolve.bindings import Bindings
from derivgen.ir import syntax, types
from derivgen.ir.builders import COMPARISONS, arithmetic, number_type
from derivgen.ir.conversions import as_required, convert, join
from derivgen.ir.mistakes import Mistake, ambiguous, wrong_type
from derivgen.ir.overloads import aten
from derivgen.ir.types import BOOL, FLOAT, INT, NUMBERS, SCALAR, SYMINT
from derivgen.ir.values import (
    Literal,
    Value,
    Variable,
    literal,
    name_of,
    negation,
    primitive,
)

BITWISE = {"&": "bitwise_and", "|": "bitwise_or", "^": "bitwise_xor"}
_TENSOR_FUNCTIONS = {
    "+": "add",
    "-": "sub",
    "*": "mul",
    "/": "div",
    "%": "remainder",
    "**": "pow",
    "@": "matmul",
    "<<": "bitwise_left_shift",
    ">>": "bitwise_right_shift",
    **COMPARISONS,
    **BITWISE,
}
# The operator that gives the same with its operands swapped.
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="} | {
    operator: operator for operator in ("+", "*", "==", "!=", *BITWISE)
}
_WHOLE = (BOOL, INT, SYMINT)
_CHAINED = frozenset({*COMPARISONS, "is", "is not", "in", "not in"})
# Python has one object for each value of these, so `is` compares them.
_SINGLETONS = (BOOL, types.DTYPE, types.LAYOUT, types.MEMORY_FORMAT)


def is_comparison(node: syntax.Node) -> bool:
    return type(node) is syntax.Binary and node.operator in _CHAINED


def unary(operator: str, operand: Value) -> Value:
    if operator == "*":
        if not operand.type.is_optional:
            raise wrong_type(operand, "an optional value after `*`")
        return as_required(operand)
    operand = as_required(operand)
    type = operand.type
    if type.is_tensor:
        names = {"-": "neg", "~": "bitwise_not"}
        return aten(names[operator], operand) if operator in names else operand
    if type not in NUMBERS:
        raise wrong_type(operand, f"a tensor or a number after `{operator}`")
    if operator == "~":
        raise wrong_type(operand, "a tensor after `~`", "negate a condition with `not`")
    if operator == "+":
        return operand
    if isinstance(operand, Literal):
        return literal(-operand.value)
    type = INT if type == BOOL else type
    return primitive("negate", type, convert(operand, type))


def presence(value: Value) -> Value:
    """`value is not None`."""
    if value.type.is_tensor or value.type.is_optional:
        return primitive("is_present", BOOL, value)
    return literal(value.type != types.NONE)


def binary(operator: str, left: Value, right: Value, is_library_form: bool) -> Value:
    if operator in ("is", "is not", "==", "!=") and right.type == types.NONE:
        is_present = presence(left)
        return is_present if operator in ("is not", "!=") else negation(is_present)
    if operator in ("==", "!=") and left.type == types.NONE:
        return binary(operator, right, left, is_library_form)
    if operator in ("is", "is not"):
        if right.type not in _SINGLETONS or left.type.required != right.type:
            help = "compare with `==` or `!=`"
            raise wrong_type(right, f"`None` after `{operator}`", help)
        operator = "==" if operator == "is" else "!="
    if left.type.is_tensor or right.type.is_tensor:
        return _on_tensors(operator, left, right)
    if operator in ("==", "!=") and not (
        left.type in NUMBERS and right.type in NUMBERS
    ):
        return _equality(operator, left, right)
    left, right = as_required(left), as_required(right)
    if left.type in NUMBERS and right.type in NUMBERS:
        return _on_numbers(operator, left, right, is_library_form)
    left, right = as_list(left), as_list(right)
    if operator == "+" and left.type.is_list and right.type.is_list:
        return concatenation(left, right)
    if operator == "*" and right.type.is_list:
        left, right = right, left
    if operator == "*" and left.type.is_list and right.type in _WHOLE:
        type = types.list_of(left.type.item)
        return primitive("repeat", type, left, convert(right, INT))
    raise _undefined(operator, left, right)


def as_list(value: Value) -> Value:
    """A written-out tuple as a list, since Python's sizes are both. Else `value`."""
    return list_value(*value.operands) if name_of(value) == "tuple" else value


def list_value(*items: Value) -> Value:
    type = types.NEVER
    for item in items:
        joined = join(type, item.type)
        if joined is None:
            help = None
            if types.TENSOR in (type, item.type):
                help = "make a number a tensor with `x.new_tensor(number)`"
            raise wrong_type(item, f"`{type}` like the items before it", help)
        type = joined
    return primitive(
        "list", types.list_of(type), *(convert(item, type) for item in items)
    )


def concatenation(left: Value, right: Value) -> Value:
    type = join(types.list_of(left.type.item), types.list_of(right.type.item))
    if type is None:
        raise _undefined("+", left, right)
    return primitive("concatenate", type, convert(left, type), convert(right, type))


def _undefined(operator: str, left: Value, right: Value) -> Mistake:
    message = f"`{operator}` is not defined for `{left.type}` and `{right.type}`"
    return Mistake("wrong-type", message)


def _equality(operator: str, left: Value, right: Value) -> Value:
    left, right = as_list(left), as_list(right)
    type = join(left.type, right.type)
    if type is None or type.has_tensors or type.is_tuple or type == types.OPTIONS:
        raise _undefined(operator, left, right)
    return primitive(operator, BOOL, convert(left, type), convert(right, type))


def _on_tensors(operator: str, left: Value, right: Value) -> Value:
    other = right if left.type.is_tensor else left
    if not other.type.is_tensor and (
        other.type.required not in NUMBERS or operator == "@"
    ):
        raise _undefined(operator, left, right)
    if not left.type.is_tensor:
        if operator in _MIRRORED:
            return _on_tensors(_MIRRORED[operator], right, left)
        if operator == "-":
            return aten("rsub", right, left)
        if operator == "/":
            inverse = aten("reciprocal", right)
            return inverse if left == literal(1) else aten("mul", inverse, left)
        if operator == "//":  # ATen has no overload for a number on the left.
            bindings = Bindings()
            left = bindings.share(left, "number")
            right = bindings.share(right, "divisor")
            dtype = aten("result_type", right, left)
            filled = aten("full_like", right, left, dtype=dtype)
            return bindings.close(_on_tensors(operator, filled, right))
    if operator == "//":
        return aten("div", left, right, rounding_mode=literal("floor"))
    return aten(_TENSOR_FUNCTIONS[operator], left, right)


def _on_numbers(
    operator: str, left: Value, right: Value, is_library_form: bool
) -> Value:
    type = number_type(left.type, right.type)
    if operator in BITWISE and left.type == right.type == BOOL:
        name = {"&": "and", "|": "or", "^": "!="}[operator]
        return primitive(name, BOOL, left, right)
    if operator in (*BITWISE, "<<", ">>") and type in _WHOLE:
        type = INT
    elif operator in (*BITWISE, "<<", ">>", "@"):
        raise _undefined(operator, left, right)
    elif operator == "/" and type in _WHOLE:
        # `1 / n` is never meant as 0.
        if is_library_form and isinstance(left, Literal):
            return arithmetic(operator, left, right, number_type(type, FLOAT))
        if is_library_form:
            raise ambiguous(
                "C++ rounds the quotient of two integers, and Python does not",
                "write `a // b` for a whole number, or `float(a) / b` for a fraction",
            )
        operator = "truncating_divide"
    elif operator == "%" and not all(
        _is_non_negative(side, True) for side in (left, right)
    ):
        if is_library_form and _is_meant_as_in_python(left):
            return arithmetic(operator, left, right, type)
        if is_library_form:
            raise ambiguous(
                "for a negative number, `%` differs between C++ and Python",
                "write `remainder(a, b)` for Python's, or `fmod(a, b)` for C++'s",
            )
        operator = "fmod"
    elif operator == "**":
        return power(left, right)
    return arithmetic(operator, left, right, type)


def power(base: Value, exponent: Value) -> Value:
    type = number_type(base.type, exponent.type)
    if type in _WHOLE:
        if _is_non_negative(exponent) and not _overflows(base, exponent):
            return primitive("**", type, convert(base, type), convert(exponent, INT))
        type = number_type(type, FLOAT)
    return primitive("**", type, convert(base, type), convert(exponent, type))


def _is_meant_as_in_python(dividend: Value) -> bool:
    """For `size % n`, and the paddings `-size % n` and `(n - size % n) % n`."""
    name, operands = name_of(dividend), dividend.operands
    if name == "negate" or (name == "-" and name_of(operands[1]) == "%"):
        dividend = operands[0] if name == "negate" else operands[1].operands[0]
    return not isinstance(dividend, Literal) and _is_non_negative(dividend, True)


def _overflows(base: Value, exponent: Value) -> bool:
    if not (isinstance(base, Literal) and isinstance(exponent, Literal)):
        return False
    return bool(abs(base.value) ** min(exponent.value, 64) >= 2**63)


def _is_non_negative(value: Value, counts_indices: bool = False) -> bool:
    """A loop's index does not count in `2 ** i`, which has always been a float."""
    if isinstance(value, Variable):
        return counts_indices and value.name.startswith("index#")
    if isinstance(value, Literal):
        return value.type != SCALAR and bool(value.value >= 0)
    name = name_of(value)
    if name in ("+", "*", "//", "%", "convert", "item", "slice", "list"):
        operands = value.operands[:1] if name in ("item", "slice") else value.operands
        return all(_is_non_negative(item, counts_indices) for item in operands)
    return name in ("sizes", "numel", "length", "abs")
