"""The functions that are not ATen ops: number math, C++ constructors, and the format's own."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import reduce

from derivgen.frontend.formula import tree
from derivgen.frontend.resolve.conversions import as_condition, as_required, convert
from derivgen.frontend.resolve.indexing import item
from derivgen.frontend.resolve.members import cast, length, metadata, size_product
from derivgen.frontend.resolve.mistakes import Mistake, wrong_type
from derivgen.frontend.resolve.operators import arithmetic, as_list, number_type, power
from derivgen.frontend.resolve.overloads import aten
from derivgen.frontend.spec import types
from derivgen.frontend.spec.types import BOOL, FLOAT, INT, SCALAR, SYMINT, TENSOR, Type
from derivgen.ir.values import (
    Literal,
    Role,
    Value,
    absent,
    any_of,
    literal,
    primitive,
    variable,
)

Function = Callable[..., Value]

MATH_FUNCTIONS = (
    *("exp", "expm1", "log", "log2", "log10", "log1p", "erf", "erfc", "lgamma"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh"),
    *("floor", "ceil"),
)


def _math(name: str) -> Function:
    return lambda number: primitive(
        "math", FLOAT, literal(name), convert(number, FLOAT)
    )


def _sqrt(number: Value) -> Value:
    type = number_type(number.type, FLOAT)
    return primitive("sqrt", type, convert(number, type))


def _binary(name: str) -> Function:
    return lambda left, right: arithmetic(name, left, right)


def _extreme(name: str) -> Function:
    return lambda left, right, *rest: reduce(_binary(name), (left, right, *rest))


def _abs(number: Value) -> Value:
    type = number_type(number.type, INT)
    return primitive("abs", type, convert(number, type))


# Chosen over ATen's function of the same name when every argument is a number.
NUMBER_FUNCTIONS: dict[str, Function] = {
    **{name: _math(name) for name in MATH_FUNCTIONS},
    "sqrt": _sqrt,
    "abs": _abs,
    "fabs": _abs,
    "pow": power,
    "min": _extreme("min"),
    "max": _extreme("max"),
    "fmod": _binary("fmod"),
    "remainder": _binary("%"),
}


def _not_implemented(name: Value, reason: Value | None = None) -> Value:
    if not (isinstance(name, Literal) and name.type == types.STR):
        raise wrong_type(name, "a string")
    message = f"the derivative for '{name.value}' is not implemented"
    if isinstance(reason, Literal) and reason.type == types.STR:
        message += f": {reason.value}"
    return primitive("fail", types.NEVER, literal(message))


def _wrap_opt_if(tensor: Value, condition: Value) -> Value:
    type = types.OPTIONAL_TENSOR
    branches = convert(tensor, type), absent(type)
    return primitive("if", type, as_condition(condition, False), *branches)


def _len(items: Value) -> Value:
    if items.type.is_tensor:
        return item(metadata("sizes", items), literal(0))
    return length(_list(items))


def _list(items: Value) -> Value:
    items = as_list(as_required(items))
    if not items.type.is_list:
        raise wrong_type(items, "a list")
    return items


def _range(first: Value, last: Value | None = None) -> Value:
    start, stop = (convert(bound, INT) for bound in (first, last or first))
    size = arithmetic("-", stop, start) if last else stop
    # Its item holds `start`, which may hold another range, so each needs its own index.
    place = first.origin.start if first.origin else 0
    index = variable(Role.LOCAL, f"index#r{place}", INT)
    number = arithmetic("+", start, index) if last else index
    size = arithmetic("max", size, literal(0))
    return primitive("each", types.list_of(INT), index, size, number)


def _float(number: Value) -> Value:
    if isinstance(number, Literal) and number.value in ("inf", "-inf", "nan"):
        return literal(float(number.value))
    # As a `Scalar`, a size stays symbolic.
    if number.type == SYMINT:
        return arithmetic("*", number, literal(1.0))
    return cast(number, FLOAT)


def _dtype_test(*names: str) -> Function:
    def test(dtype: Value) -> Value:
        dtype = convert(dtype, types.DTYPE)
        return any_of([primitive(name, BOOL, dtype) for name in names])

    return test


def _is_grad_enabled() -> Value:
    return primitive("is_grad_enabled", BOOL)


# Keys leave out a leading `at::`, `c10::`, `torch::`, `std::` or `torch.`.
FUNCTIONS: dict[str, Function] = {
    "not_implemented": _not_implemented,
    "not_implemented_list": _not_implemented,
    "wrap_opt_if": _wrap_opt_if,
    "GradMode::is_enabled": _is_grad_enabled,
    "is_grad_enabled": _is_grad_enabled,
    "isDifferentiableType": _dtype_test("is_floating_dtype", "is_complex_dtype"),
    "isFloatingType": _dtype_test("is_floating_dtype"),
    "isComplexType": _dtype_test("is_complex_dtype"),
    "sum_to": lambda tensor, sizes: aten("sum_to_size", tensor, sizes),
    "make_tuple": lambda *items: tuple_value(*items),
    "len": _len,
    "int": lambda number: number if number.type == SYMINT else cast(number, INT),
    "float": _float,
    "bool": lambda value: as_condition(value, True),
}
# Keys are whole, since `torch.range` and `std::tuple` are other things.
BUILTINS: dict[str, Function] = {
    **dict.fromkeys(("list", "tuple", "torch.Size"), _list),
    "range": _range,
    "math.prod": size_product,
    "torch.device": lambda name: convert(name, types.DEVICE),
}
_FINFO = {name: name for name in ("max", "min", "eps", "tiny")} | {
    "smallest_normal": "tiny"
}


def dtype_limit(function: str, dtype: Value, name: str) -> Value:
    """`torch.finfo(dtype).eps` or `torch.iinfo(torch.int8).max`."""
    known = _FINFO if function == "torch.finfo" else ("max", "min")
    if name not in known:
        raise Mistake("unknown-method", f"`{function}(dtype)` has {', '.join(known)}")
    dtype = convert(dtype, types.DTYPE)
    if function == "torch.finfo":
        return primitive("finfo", FLOAT, dtype, literal(_FINFO[name]))
    match = re.fullmatch(r"(u?)int(\d+)", str(getattr(dtype, "value", "")))
    if not match or match[0] == "uint64":
        raise wrong_type(dtype, "an integer dtype by name, such as `torch.int8`")
    lowest = 0 if match[1] else -(2 ** (int(match[2]) - 1))
    return literal(lowest if name == "min" else lowest + 2 ** int(match[2]) - 1)


def tuple_value(*items: Value) -> Value:
    return primitive("tuple", types.tuple_of(*(item.type for item in items)), *items)


_CPP_TYPES = {
    "Tensor": TENSOR,
    "Scalar": SCALAR,
    "SymInt": SYMINT,
    "int64_t": INT,
    "double": FLOAT,
    "IntArrayRef": types.list_of(INT),
    "SymIntArrayRef": types.SIZES,
    "TensorList": types.TENSORS,
}
_CPP_NAMESPACES = ("at::", "c10::", "torch::", "std::", "torch.")


def unqualified(name: str) -> str:
    for namespace in _CPP_NAMESPACES if name.startswith(_CPP_NAMESPACES) else ():
        if name.startswith(namespace):
            return name[len(namespace) :]
    return name


def _cpp_type(name: str, template: Sequence[str] = ()) -> Type | None:
    name = unqualified(name)
    if not template:
        return _CPP_TYPES.get(name)
    plain = {"int": INT, "float": FLOAT, "bool": BOOL}
    items = list(
        filter(None, (plain.get(item) or _cpp_type(item) for item in template))
    )
    if len(items) < len(template):
        return None
    return {
        "tuple": types.tuple_of(*items),
        "vector": types.list_of(items[0]),
        "ArrayRef": types.list_of(items[0]),
        "optional": types.optional(items[0]),
        "OptionalArrayRef": types.optional(types.list_of(items[0])),
        "static_cast": items[0],
    }.get(name)


def _default_constructed(type: Type) -> Value:
    if type.is_tuple:
        return tuple_value(*map(_default_constructed, type.items))
    if type.is_list:
        return primitive("list", type)
    return (
        absent(type)
        if type.is_tensor or type.is_optional
        else convert(literal(False), type)
    )


def cpp_function(short: str, name: tree.Name) -> Function | None:
    """`std::get<0>`, or a constructor such as `std::vector<Tensor>`."""
    if not name.template and short not in _CPP_TYPES:
        return None
    if name.name == "std::get" and name.template and name.template[0].isdecimal():
        position = literal(int(name.template[0][:9]))

        def get(whole: Value) -> Value:
            if not whole.type.is_tuple:
                raise wrong_type(whole, "a tuple")
            return item(whole, position)

        return get
    type = _cpp_type(name.name, name.template)
    if type is None:
        return None

    def construct(*values: Value) -> Value:
        if not values:
            return _default_constructed(type)
        if (
            "vector" in name.name
            and type.is_list
            and values[0].type in (INT, SYMINT)
            and len(values) < 3
        ):
            filler = values[1] if values[1:] else _default_constructed(type.item)
            one = primitive("list", type, convert(filler, type.item))
            return primitive("repeat", type, one, convert(values[0], INT))
        if len(values) > 1:
            return convert(tuple_value(*values), type)
        return (
            cast(values[0], type) if type in (INT, FLOAT) else convert(values[0], type)
        )

    return construct
