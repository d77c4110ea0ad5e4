"""Drafts whose schema is the function's own signature, for a spec that is shipped."""

import ast
import inspect
from collections.abc import Collection, Mapping, Sequence
from types import FunctionType
from typing import Any, NamedTuple

import torch

from derivgen.diagnostics import Diagnostic
from derivgen.frontend.python.drafts import Draft, Reader, refusal, translate
from derivgen.frontend.python.functions import own_signature
from derivgen.frontend.python.known import Input, constant, is_number, is_whole
from derivgen.frontend.python.sources import Unreadable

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
    varying: Collection[str],
    inputs: Sequence[Input],
) -> Shipped:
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
    for fixed in ({}, values) if values else [values]:
        reader = Reader(varying, (), exports=True)
        checks = {name: _check(name, value) for name, value in fixed.items()}
        try:
            drafts.append(translate(reader, function, arguments, types, checks))
        except Unreadable as error:
            drafts.append(refusal(error, function).diagnostics)
    return Shipped(drafts, own_signature(function).parameters, values)


def _check(name: str, value: Any) -> ast.stmt:
    is_list = isinstance(value, list | tuple)
    expected = ast.List([*map(constant, value)]) if is_list else constant(value)
    mark = ast.Is() if value is None else ast.Eq()
    message = ast.Constant(f"this op was written for {name}={value!r}")
    return ast.Assert(ast.Compare(ast.Name(name), [mark], [expected]), message)
