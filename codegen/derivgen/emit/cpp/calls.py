"""Chooses how C++ calls an ATen function: by its own name wherever that is unambiguous."""

from functools import cache
from typing import NamedTuple

from derivgen.ir import types
from derivgen.ir.schema import Schema
from derivgen.ir.types import Type
from derivgen.ops.records import is_in_run_time
from derivgen.ops.signatures import AtenFunction, Flag, packaged_table

_OPTIONS = ["dtype", "layout", "device", "pin_memory"]


class Spelling(NamedTuple):
    name: str
    num_arguments: int  # Those past the ones given take their defaults, written out.
    header: str | None = None
    is_method: bool = False


@cache
def spelling_of(function: AtenFunction, num_given: int, passes_none: bool) -> Spelling:
    schema, flags = function.schema, function.flags
    if is_in_run_time(function):
        return Spelling(f"formulas::{schema.name}", num_given)
    names = [argument.name for argument in schema.arguments]
    takes_all = num_given > _options_start(schema) or Flag.NO_DEFAULTS in flags
    count = len(names) if takes_all else num_given
    is_method = Flag.METHOD in flags and names[0] == "self"
    stem = _header_stem(schema.name)
    if (is_method or Flag.FUNCTION in flags) and _is_unambiguous(
        function, count, passes_none or takes_all
    ):
        name = schema.name + "_symint" * _has_sizes(schema)
        if is_method:
            return Spelling(name, count, is_method=True)
        return Spelling(f"at::{name}", count, f"ATen/ops/{stem}.h")
    # This names one overload.
    name = f"at::_ops::{schema.full_name.replace('.', '_')}::call"
    return Spelling(name, len(names), f"ATen/ops/{stem}_ops.h")


def _options_start(schema: Schema) -> int:
    """C++ packs four arguments into one `TensorOptions`, or else takes every argument."""
    names = [argument.name for argument in schema.arguments]
    starts = (at for at in range(len(names)) if names[at : at + 4] == _OPTIONS)
    return next(starts, len(names))


def _header_stem(name: str) -> str:
    if name.startswith("__") and name.endswith("__"):
        return name[2:-2].removeprefix("i")
    return name.removesuffix("_").removesuffix("_functional")


def _has_sizes(schema: Schema) -> bool:
    return any(argument.type.base == types.SYMINT for argument in schema.arguments)


def _kind(type: Type) -> str:
    """C++ converts freely within a kind, and never between kinds."""
    if type.has_tensors:
        return "tensor" if type.is_tensor else "tensors"
    if type.base in types.NUMBERS:
        return "number"
    return "dtype" if type.base == types.DTYPE else "other"


def _is_unambiguous(function: AtenFunction, count: int, passes_none: bool) -> bool:
    own = function.schema
    overloads = packaged_table().overloads(own.name)
    if not any(overload.text == function.text for overload in overloads):
        return False
    for overload in overloads:
        other = overload.schema
        if overload.text == function.text or _has_sizes(other) < _has_sizes(own):
            continue
        # A conversion to `TensorOptions` loses to an exact match.
        if _options_start(other) < count < len(other.arguments) and not passes_none:
            continue
        num_required = sum(argument.default is None for argument in other.arguments)
        pairs = zip(own.arguments[:count], other.arguments, strict=False)
        if num_required <= count <= len(other.arguments) and all(
            _kind(first.type) == _kind(second.type)
            or (passes_none and first.type.is_optional and second.type.is_optional)
            for first, second in pairs
        ):
            return False
    return True
