"""The attributes and methods that are not ATen ops: `x.shape`, `x.scalar_type()`."""

from collections.abc import Callable

from derivgen.frontend.resolve.operators import presence
from derivgen.frontend.resolve.sequences import product
from derivgen.ir import types
from derivgen.ir.builders import (
    METADATA,
    OPTION_NAMES,
    branch,
    dtype_literal,
    equals,
    is_complex,
    item,
    length,
    metadata,
    options_of,
)
from derivgen.ir.constants import DTYPE_SYNONYMS, TENSOR_PROPERTIES
from derivgen.ir.conversions import as_required, convert, join
from derivgen.ir.mistakes import wrong_type
from derivgen.ir.overloads import aten
from derivgen.ir.types import BOOL, Type
from derivgen.ir.values import Literal, Value, literal, primitive, unknown

# Takes the owner, then the arguments.
Member = Callable[..., Value]


def _reader(name: str) -> Member:
    return lambda tensor: metadata(name, tensor)


def _list_or_item(name: str) -> Member:
    def read(tensor: Value, dim: Value | None = None) -> Value:
        whole = metadata(name, tensor)
        return item(whole, dim) if dim else whole

    return read


def _rank(tensor: Value) -> Value:
    return length(metadata("sizes", tensor))


def _is_on(kind: str) -> Member:
    def test(owner: Value) -> Value:
        device = metadata("device", owner) if owner.type.is_tensor else owner
        actual = primitive("device_type", types.STR, device)
        return equals(actual, literal(kind))

    return test


def _has_layout(name: str) -> Member:
    layout = Literal(types.LAYOUT, (), name)
    return lambda tensor: equals(metadata("layout", tensor), layout)


def _cast_to(name: str) -> Member:
    dtype = dtype_literal(DTYPE_SYNONYMS.get(name, name))
    return lambda tensor: aten("to", tensor, dtype)


def _op(name: str) -> Member:
    return lambda tensor: aten(name, tensor)


def _unary(name: str, type: Type) -> Member:
    return lambda owner: primitive(name, type, owner)


def _set_option(name: str) -> Member:
    position, type = OPTION_NAMES.index(name), METADATA[name]

    def change(options: Value, value: Value | None = None) -> Value:
        parts = list(options.operands)
        if value is None:
            return parts[position]
        parts[position] = convert(value, type)
        return primitive("options", types.OPTIONS, *parts)

    return change


def _as_int(size: Value) -> Value:
    return convert(size, types.INT)


def _value_or(owner: Value, fallback: Value) -> Value:
    type = join(owner.type.required, fallback.type)
    if type is None:
        raise wrong_type(fallback, f"`{owner.type.required}`")
    return branch(type, presence(owner), owner, fallback)


def cast(number: Value, type: Type) -> Value:
    """`int(x)` or `float(x)`."""
    number = as_required(number)
    if number.type.is_tensor:
        number = aten("item", number)
    if number.type not in types.NUMBERS:
        raise wrong_type(number, "a number")
    if type == types.INT and number.type in (types.FLOAT, types.SCALAR):
        return primitive("truncate", type, convert(number, types.SCALAR))
    return convert(number, type)


_DEVICE_TESTS = {
    f"is_{kind}": _is_on(kind) for kind in ("cpu", "cuda", "xpu", "mps", "meta")
}
_TESTS: dict[str, Member] = {
    **_DEVICE_TESTS,
    "is_sparse": _has_layout("sparse_coo"),
    "is_sparse_csr": _has_layout("sparse_csr"),
    "is_mkldnn": _has_layout("_mkldnn"),
    **{
        name: _reader(name)
        for name in ("dtype", "device", "layout", "is_nested", "requires_grad")
    },
}
# By the name of the owner's type.
ATTRIBUTES: dict[str, dict[str, Member]] = {
    "Tensor": {
        **_TESTS,
        "shape": _reader("sizes"),
        "ndim": _rank,
        "T": _op("numpy_T"),
        "H": _op("matrix_H"),
        "data": _op("detach"),
        **{name: _op(name) for name in TENSOR_PROPERTIES},
    },
    "ScalarType": {
        "is_complex": _unary("is_complex_dtype", BOOL),
        "is_floating_point": _unary("is_floating_dtype", BOOL),
    },
    "Device": {"type": _unary("device_type", types.STR)},
}
_GEOMETRY = {
    "sizes": _reader("sizes"),
    "strides": _reader("strides"),
    "size": _list_or_item("sizes"),
    "stride": _list_or_item("strides"),
    "numel": _reader("numel"),
    "storage_offset": _reader("storage_offset"),
}
_Members = dict[str, Member]
METHODS: dict[str, _Members] = {
    "Tensor": {
        **_TESTS,
        **_GEOMETRY,
        **{f"sym_{name}": member for name, member in _GEOMETRY.items()},
        **{name: _cast_to(name) for name in ("bool", "bfloat16", *DTYPE_SYNONYMS)},
        "byte": _cast_to("uint8"),
        "char": _cast_to("int8"),
        "dim": _rank,
        "ndimension": _rank,
        "nelement": _reader("numel"),
        "cpu": lambda tensor: aten("to", tensor, device=literal("cpu")),
        "type": lambda tensor, dtype: aten("to", tensor, convert(dtype, types.DTYPE)),
        "scalar_type": _reader("dtype"),
        "suggest_memory_format": _reader("memory_format"),
        "is_contiguous": _reader("is_contiguous"),
        "options": options_of,
        "sym_blocksize": lambda tensor: unknown(
            "`sym_blocksize` is not defined", tensor
        ),
        "defined": presence,
        "is_complex": is_complex,
        "is_floating_point": lambda tensor: primitive(
            "is_floating_dtype", BOOL, metadata("dtype", tensor)
        ),
        "toType": lambda tensor, dtype: aten("to", tensor, dtype),
    },
    "Device": _DEVICE_TESTS,
    "optional": {"has_value": presence, "value": as_required, "value_or": _value_or},
    "list": {
        "size": length,
        "empty": lambda items: equals(length(items), literal(0)),
        "front": lambda items: item(items, literal(0)),
        "back": lambda items: item(items, literal(-1)),
        "at": lambda items, index: item(items, index),
        "numel": product,
        "vec": lambda items: items,
    },
    "Scalar": {
        "conj": _unary("conjugate", types.SCALAR),
        "conjugate": _unary("conjugate", types.SCALAR),
        "isComplex": _unary("is_complex_number", BOOL),
        "toComplexDouble": lambda number: number,
        "toDouble": lambda number: cast(number, types.FLOAT),
        "toFloat": lambda number: primitive(
            "round_to_float32", types.FLOAT, cast(number, types.FLOAT)
        ),
        "toInt": lambda number: cast(number, types.INT),
        "toLong": lambda number: cast(number, types.INT),
        "equal": lambda number, other: equals(number, convert(other, types.SCALAR)),
    },
    "SymInt": _Members(expect_int=_as_int, as_int_unchecked=_as_int),
    types.OPTIONS.name: {name: _set_option(name) for name in OPTION_NAMES},
}
