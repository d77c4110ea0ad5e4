"""The functions that are not ATen ops: number math, C++ constructors, and the format's own."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import reduce

from derivgen.frontend.resolve.bindings import Bindings, is_light
from derivgen.frontend.resolve.members import cast
from derivgen.frontend.resolve.operators import power
from derivgen.frontend.resolve.sequences import product, range_of, to_list
from derivgen.ir import syntax, types
from derivgen.ir.builders import (
    arithmetic,
    branch,
    dtype_literal,
    equals,
    item,
    length,
    metadata,
    number_type,
    tuple_value,
)
from derivgen.ir.conversions import as_condition, convert
from derivgen.ir.mistakes import Mistake, wrong_type
from derivgen.ir.overloads import aten
from derivgen.ir.types import BOOL, FLOAT, INT, SCALAR, SYMINT, TENSOR, Type
from derivgen.ir.values import (
    Literal,
    Value,
    absent,
    any_of,
    fail,
    literal,
    name_of,
    primitive,
)

Function = Callable[..., Value]

MATH_FUNCTIONS = (
    *("exp", "expm1", "log", "log2", "log10", "log1p", "erf", "erfc", "lgamma"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh"),
    *("asinh", "acosh", "atanh", "floor", "ceil"),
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
    return fail(message)


def _needs_grad(input: Value) -> Value:
    if not input.type.has_tensors:
        raise wrong_type(input, "a tensor, or a list of them")
    return primitive("needs_grad", BOOL, input)


def _wrap_opt_if(tensor: Value, condition: Value) -> Value:
    type = types.OPTIONAL_TENSOR
    return branch(type, as_condition(condition, False), tensor, absent(type))


def _len(items: Value) -> Value:
    if items.type.is_tensor:
        return item(metadata("sizes", items), literal(0))
    if name_of(items) in ("list", "tuple") and all(map(is_light, items.operands)):
        return literal(len(items.operands))
    return length(to_list(items))


def _bool(value: Value) -> Value:
    if value.type.is_tensor:
        return aten("is_nonzero", value)
    return as_condition(value, True)


def _float(number: Value) -> Value:
    if isinstance(number, Literal) and number.type == types.STR:
        with suppress(ValueError):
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


def _infer_size(first: Value, second: Value) -> Value:
    shapes = convert(first, types.SIZES), convert(second, types.SIZES)
    return primitive("broadcast_shapes", types.SIZES, *shapes)


def _reduced_shape(sizes: Value, dims: Value, keepdim: Value) -> Value:
    dims = convert(dims, types.optional(types.list_of(INT)))
    parts = convert(sizes, types.SIZES), dims, convert(keepdim, BOOL)
    return primitive("reduced_shape", types.SIZES, *parts)


def _unsqueezed_shape(sizes: Value, dim: Value) -> Value:
    parts = convert(sizes, types.SIZES), convert(dim, INT)
    return primitive("unsqueezed_shape", types.SIZES, *parts)


# Keys leave out a leading `at::`, `c10::`, `torch::`, `std::` or `torch.`.
FUNCTIONS: dict[str, Function] = {
    "not_implemented": _not_implemented,
    "not_implemented_list": _not_implemented,
    "needs_grad": _needs_grad,
    "wrap_opt_if": _wrap_opt_if,
    "GradMode::is_enabled": lambda: primitive("is_grad_enabled", BOOL),
    "is_grad_enabled": lambda: primitive("is_grad_enabled", BOOL),
    "isDifferentiableType": _dtype_test("is_floating_dtype", "is_complex_dtype"),
    "isFloatingType": _dtype_test("is_floating_dtype"),
    "isComplexType": _dtype_test("is_complex_dtype"),
    "sum_to": lambda tensor, sizes: aten("sum_to_size", tensor, sizes),
    **{
        f"infer_size{suffix}": _infer_size
        for suffix in ("", "_symint", "_dimvector", "_symdimvector")
    },
    "reduced_shape": _reduced_shape,
    "unsqueezed_shape": _unsqueezed_shape,
    "make_tuple": lambda *items: tuple_value(*items),
    "len": _len,
    "int": lambda number: number if number.type == SYMINT else cast(number, INT),
    "float": _float,
    "bool": _bool,
}
# Keys are whole, since `torch.range` and `std::tuple` are other things.
BUILTINS: dict[str, Function] = {
    **dict.fromkeys(("list", "tuple", "torch.Size"), to_list),
    "range": range_of,
    "math.prod": product,
    "torch.device": lambda name: convert(name, types.DEVICE),
}
_FINFO = {name: name for name in ("max", "min", "eps", "tiny")} | {
    "smallest_normal": "tiny"
}
_INTEGER_DTYPES = ("uint8", "int8", "int16", "int32", "int64", "uint16", "uint32")


def dtype_limit(function: str, dtype: Value, name: str) -> Value:
    """`torch.finfo(dtype).eps` or `torch.iinfo(torch.int8).max`."""
    known = _FINFO if function == "torch.finfo" else ("max", "min")
    if name not in known:
        raise Mistake("unknown-method", f"`{function}(dtype)` has {', '.join(known)}")
    dtype = convert(dtype, types.DTYPE)
    if function == "torch.finfo":
        return primitive("finfo", FLOAT, dtype, literal(_FINFO[name]))
    if isinstance(dtype, Literal):
        if dtype.value not in _INTEGER_DTYPES:
            raise wrong_type(dtype, "an integer dtype, such as `torch.int8`")
        return _integer_limit(dtype.value, name)
    bindings = Bindings()
    dtype = bindings.share(dtype, "dtype")
    value = primitive("fail", INT, literal("`torch.iinfo` needs an integer dtype"))
    for known_dtype in _INTEGER_DTYPES[4::-1]:
        is_it = equals(dtype, dtype_literal(known_dtype))
        value = primitive("if", INT, is_it, _integer_limit(known_dtype, name), value)
    return bindings.close(value)


def _integer_limit(dtype: str, name: str) -> Value:
    sign, _, bits = dtype.partition("int")
    lowest = 0 if sign else -(2 ** (int(bits) - 1))
    return literal(lowest if name == "min" else lowest + 2 ** int(bits) - 1)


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


def cpp_function(short: str, name: syntax.Name) -> Function | None:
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
