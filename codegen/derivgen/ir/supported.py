"""Refuses the values that no back end can write."""

from collections.abc import Iterable
from functools import cache

from derivgen.errors import CannotGenerate
from derivgen.ir import types
from derivgen.ir.closing import everything
from derivgen.ir.values import (
    Unknown,
    Value,
)

KERNEL_TYPE_HELP = (
    "a kernel gets only what a schema can hold: tensors, numbers, `str`, `ScalarType`, "
    "`Device` and flat lists; pass a `str` or an `int` that stands for the value, and "
    "look it up in a small function around the kernel"
)
_SUPPORTED = types.KNOWN | {types.NONE, types.NEVER}


@cache
def is_supported(type: types.Type) -> bool:
    if type.is_tuple:
        return all(map(is_supported, type.items))
    return is_supported(type.item) if type.items else type in _SUPPORTED


def _is_unsupported(value: Value) -> bool:
    return isinstance(value, Unknown) or not is_supported(value.type)


def check_supported(roots: Iterable[Value]) -> None:
    causes = list(filter(_is_unsupported, everything(roots)))
    if not causes:
        return
    # An unknown value makes those around it unknown, and the innermost says why.
    first = causes[0]
    span = first.formula.text.span if first.formula else None
    reasons = [item.reason for item in causes[::-1] if isinstance(item, Unknown)]
    if helpers := [text for text in reasons if text.startswith("the helper")]:
        raise CannotGenerate(", and ".join(dict.fromkeys(helpers)), span)
    if isinstance(first, Unknown):
        raise CannotGenerate(first.reason, span)
    raise CannotGenerate(f"a value of `{first.type}` cannot be generated", span)
