"""How C++ spells a formula's types and literals."""

import math
from functools import cache

from derivgen.ir import types
from derivgen.ir.constants import ENUMERATIONS
from derivgen.ir.types import REGION_RESULT, Type
from derivgen.ir.values import Literal

_TYPES = {
    types.TENSOR: "at::Tensor",
    types.BOOL: "bool",
    types.INT: "int64_t",
    types.SYMINT: "c10::SymInt",
    types.FLOAT: "double",
    types.SCALAR: "at::Scalar",
    types.STR: "std::string",
    types.DTYPE: "at::ScalarType",
    types.LAYOUT: "at::Layout",
    types.DEVICE: "at::Device",
    types.MEMORY_FORMAT: "at::MemoryFormat",
    types.GENERATOR: "at::Generator",
    types.NONE: "std::nullopt_t",
    types.NEVER: "formulas::Never",
    types.METADATA: "formulas::Metadata",
}
_TEMPLATES = {"list": "std::vector", "optional": "std::optional", "tuple": "std::tuple"}
_ESCAPES = {'"': '\\"', "\\": "\\\\", "\n": "\\n", "\t": "\\t"}
_SMALLEST_INT = -(2**63)


@cache
def type_name(type: Type) -> str:
    """A type that owns its contents. An absent tensor is an undefined one."""
    if type.is_tensor:
        return "at::Tensor"
    if type.name == REGION_RESULT:
        return f"fusion::Result<{len(type.items) - 1}>"
    if type.name in _TEMPLATES:
        return f"{_TEMPLATES[type.name]}<{', '.join(map(type_name, type.items))}>"
    return _TYPES[type]


def empty_value(type: Type) -> str:
    """The initialiser of a variable that has no value yet."""
    return {types.DEVICE: "{at::kCPU}", types.NONE: "{std::nullopt}"}.get(type, "{}")


def string(text: str) -> str:
    """A literal in plain ASCII, so that no encoding or trigraph can change it."""
    if not (text.isascii() and text.isprintable()) or '"' in text or "\\" in text:
        text = "".join(map(_escaped, text))
    return '"' + text.replace("??", "?\\?").replace("??", "?\\?") + '"'


def _escaped(mark: str) -> str:
    if mark in _ESCAPES or (mark.isascii() and mark.isprintable()):
        return _ESCAPES.get(mark, mark)
    return "".join(f"\\{byte:03o}" for byte in mark.encode("utf-8", "surrogatepass"))


def real(number: float) -> str:
    if math.isfinite(number):
        return repr(number)
    if math.isnan(number):
        return "formulas::not_a_number"
    return "formulas::infinity" if number > 0 else "-formulas::infinity"


def loose_literal(literal: Literal) -> str:
    """For a place whose type is fixed already, such as a parameter."""
    value, type = literal.value, literal.type
    if value is None:
        return "at::Tensor()" if type.is_tensor else "std::nullopt"
    if type in ENUMERATIONS:
        return f"{type_name(type)}::{ENUMERATIONS[type][value]}"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, complex):
        return f"c10::complex<double>({real(value.real)}, {real(value.imag)})"
    if isinstance(value, float):
        return real(value)
    if isinstance(value, str):
        text = string(value)
        return f"std::string({text}, {len(value.encode())})" if "\0" in value else text
    if not _SMALLEST_INT <= value < -_SMALLEST_INT:
        return real(float(value))
    return "INT64_MIN" if value == _SMALLEST_INT else str(value)


def exact_literal(literal: Literal) -> str:
    """An expression of just the literal's type."""
    type, text = literal.type, loose_literal(literal)
    if type.is_optional and not type.is_tensor:
        return f"{type_name(type)}()"
    if type == types.INT:
        return f"int64_t{{{text}}}"
    needs_type = type in (types.SYMINT, types.SCALAR, types.STR)
    return f"{type_name(type)}({text})" if needs_type else text
