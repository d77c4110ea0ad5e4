"""Drafts whose schema is the function's own signature, for a spec that is shipped."""

import inspect
from collections.abc import Mapping, Sequence
from types import FunctionType
from typing import Any, NamedTuple

import torch

from derivgen.diagnostics import Diagnostic
from derivgen.frontend.python.drafts import Draft, Reader, refusal, translate
from derivgen.frontend.python.functions import own_signature
from derivgen.frontend.python.known import Input, is_number, is_whole
from derivgen.frontend.python.sources import Unreadable
from derivgen.frontend.python.translator import Purpose

ABSENT = "?"  # The type of a parameter that was None.


class Shipped(NamedTuple):
    """It is made with the reading, since that keeps no argument to make it from later."""

    # First one that takes any value of each parameter, then one that checks for this call's.
    drafts: list[Draft | list[Diagnostic]]
    parameters: Mapping[str, inspect.Parameter]
    values: dict[str, Any]  # Of the parameters that chose this reading.


def type_of(value: object) -> str | None:
    """None for what no schema takes."""
    if isinstance(value, list | tuple):
        kinds = {*map(type_of, value)}
        is_flat = len(kinds) == 1 and kinds <= {"Tensor", "SymInt", "float"}
        return f"{kinds.pop()}[]" if is_flat and not hasattr(value, "_fields") else None
    if is_number(value):
        return "SymInt" if is_whole(value) else "float"
    known = {
        torch.Tensor: "Tensor",
        bool: "bool",
        str: "str",
        torch.dtype: "ScalarType",
    }
    found = (name for kind, name in known.items() if isinstance(value, kind))
    return ABSENT if value is None else next(found, None)


def for_shipping(
    function: FunctionType,
    arguments: Mapping[str, Any],
    first: Reader,
    inputs: Sequence[Input],
) -> Shipped:
    """`first` has read the function for the call itself."""
    types = {
        name: type for name, value in arguments.items() if (type := type_of(value))
    }
    passed = {item.source for item in inputs}
    values = {
        name: arguments[name]
        for name, type in types.items()
        if name not in passed and type not in ("Tensor", "Tensor[]", "float")
    }
    drafts: list[Draft | list[Diagnostic]] = []
    # What the call's own reading had to write out, so has this.
    varying, fixed = first.varying, first.fixed
    attributes = {source for source in fixed if source not in arguments}
    for purpose in (Purpose.SPEC, Purpose.PINNED_SPEC)[first.loops_over_ranks :]:
        pinned = {*values, *fixed} if purpose is Purpose.PINNED_SPEC else attributes
        try:
            drafts.append(
                translate(Reader(varying, pinned, purpose), function, arguments, types)
            )
        except Unreadable as error:
            drafts.append(refusal(error, function).diagnostics)
    return Shipped(drafts, own_signature(function).parameters, values)
