"""Named constants, each under its Python name, with its spellings in C++."""

import math

from derivgen.ir import types
from derivgen.ir.types import Type

# For each type, the Python name and the member of the C++ enumeration.
ENUMERATIONS: dict[Type, dict[str, str]] = {
    types.DTYPE: {
        "bool": "Bool",
        "uint8": "Byte",
        "int8": "Char",
        "int16": "Short",
        "int32": "Int",
        "int64": "Long",
        "uint16": "UInt16",
        "uint32": "UInt32",
        "uint64": "UInt64",
        "float16": "Half",
        "bfloat16": "BFloat16",
        "float32": "Float",
        "float64": "Double",
        "complex32": "ComplexHalf",
        "complex64": "ComplexFloat",
        "complex128": "ComplexDouble",
        "float8_e4m3fn": "Float8_e4m3fn",
        "float8_e4m3fnuz": "Float8_e4m3fnuz",
        "float8_e5m2": "Float8_e5m2",
        "float8_e5m2fnuz": "Float8_e5m2fnuz",
        "float8_e8m0fnu": "Float8_e8m0fnu",
    },
    types.LAYOUT: {
        "strided": "Strided",
        "sparse_coo": "Sparse",
        "sparse_csr": "SparseCsr",
        "sparse_csc": "SparseCsc",
        "sparse_bsr": "SparseBsr",
        "sparse_bsc": "SparseBsc",
        "_mkldnn": "Mkldnn",
        "jagged": "Jagged",
    },
    types.MEMORY_FORMAT: {
        "contiguous_format": "Contiguous",
        "preserve_format": "Preserve",
        "channels_last": "ChannelsLast",
        "channels_last_3d": "ChannelsLast3d",
    },
}
DTYPE_SYNONYMS = {
    "short": "int16",
    "int": "int32",
    "long": "int64",
    "half": "float16",
    "float": "float32",
    "double": "float64",
    "cfloat": "complex64",
    "cdouble": "complex128",
}
# What PyTorch makes of Python's own types, as in `dtype=float`.
PYTHON_TYPES = {"bool": "bool", "int": "int64", "float": "float64"}
_NUMBERS = {
    "M_PI math.pi torch.pi np.pi": math.pi,
    "M_E math.e torch.e np.e": math.e,
    "M_PI_2": math.pi / 2,
    "M_PI_4": math.pi / 4,
    "M_1_PI": 1 / math.pi,
    "M_2_PI": 2 / math.pi,
    "M_2_SQRTPI": 1.1283791670955126,
    "M_LN2": 0.6931471805599453,
    "M_LN10": 2.302585092994046,
    "M_LOG2E": 1.4426950408889634,
    "M_LOG10E": 0.4342944819032518,
    "M_SQRT2": math.sqrt(2),
    "M_SQRT1_2": math.sqrt(0.5),
    "math.tau": math.tau,
    "INFINITY math.inf torch.inf np.inf": math.inf,
    "NAN math.nan torch.nan np.nan": math.nan,
}


def _constants() -> dict[str, tuple[Type, str | float | None]]:
    table: dict[str, tuple[Type, str | float | None]] = {}
    for spelling in ("nullopt", "torch.newaxis", "np.newaxis"):
        table[spelling] = (types.NONE, None)
    for type, members in ENUMERATIONS.items():
        for name, member in members.items():
            for spelling in (f"torch.{name}", f"k{member}", f"{type}::{member}"):
                table[spelling] = (type, name)
    for synonym, name in DTYPE_SYNONYMS.items():
        table[f"torch.{synonym}"] = (types.DTYPE, name)
    for spellings, number in _NUMBERS.items():
        table |= dict.fromkeys(spellings.split(), (types.FLOAT, number))
    for number, name in enumerate(("None", "Mean", "Sum")):
        table[f"Reduction::{name}"] = (types.INT, number)
    return table


# Keys leave out a leading `at::`, `c10::`, `torch::` or `std::`.
CONSTANTS = _constants()


def dtype_named(text: str) -> str | None:
    """The Python name of `float32`, `torch.float`, `at::kFloat` and their like."""
    key = text.removeprefix("at::")
    type, name = CONSTANTS.get(key) or CONSTANTS.get(f"torch.{key}") or (None, None)
    return str(name) if type == types.DTYPE else None


# ATen's functions that a formula reads as attributes, as Python does.
TENSOR_PROPERTIES = ("mT", "mH", "real", "imag")
# The modules that a formula can name.
MODULES = ("torch", "math", "F", "nn", "np")
