"""From a Python function, and the arguments of one call, to the spec of an op."""

import inspect
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from types import FunctionType
from typing import Any, NamedTuple

import torch

from derivgen.diagnostics import Diagnostic
from derivgen.errors import SpecError
from derivgen.frontend.python.drafts import (
    Draft,
    Reader,
    Shapes,
    refusal,
    spec_of,
    translate,
)
from derivgen.frontend.python.functions import own_signature
from derivgen.frontend.python.known import NUMBERS, Input, is_number, is_whole
from derivgen.frontend.python.results import Typed, typed
from derivgen.frontend.python.sources import Unreadable
from derivgen.frontend.python.translator import Purpose
from derivgen.limits import allow_deep_recursion

_TYPES = {torch.Tensor: "Tensor", bool: "bool", str: "str", torch.dtype: "ScalarType"}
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
    found = (name for kind, name in _TYPES.items() if isinstance(value, kind))
    return ABSENT if value is None else next(found, None)


def _for_shipping(
    function: FunctionType,
    arguments: Mapping[str, Any],
    first: Reader,
    inputs: Sequence[Input],
) -> Shipped:
    """Drafts with the function's own signature. `first` has read it for the call itself."""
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


@dataclass(frozen=True, eq=False)
class Reading:
    """An op that does what the function does, in every call that meets `conditions`.

    Those, `result` and each input's `source` are Python expressions over the function's
    parameters and `objects`.
    """

    name: str
    objects: dict[str, object]
    conditions: tuple[str, ...]  # In order. One that raises is not met.
    inputs: tuple[Input, ...]
    result: str  # What the function returns, if the op returns `_dg_result`.
    numbers: dict[str, float]  # Written out, and could be inputs. By their sources.
    draft: Draft
    returns: str
    shipped: Shipped

    def text(self, namespace: str, shapes: Shapes = ()) -> str:
        arguments = ", ".join(map(self.draft.declared, self.inputs))
        return spec_of(namespace, [self.draft.entry(arguments, self.returns, shapes)])

    def located(self, diagnostics: Iterable[Diagnostic]) -> list[Diagnostic]:
        """Findings about `text`, at their places in the user's files."""
        return self.draft.located(diagnostics)


def read(
    function: Any,
    args: Sequence[object],
    kwargs: Mapping[str, object],
    varying: Collection[str] = frozenset(),
) -> Reading:
    """`varying` holds the sources of numbers that are to be inputs.

    Raises `SpecError` for what cannot be read, and `TypeError` for a wrong call.
    """
    allow_deep_recursion()
    bound = own_signature(function).bind(*args, **kwargs)
    bound.apply_defaults()
    arguments = bound.arguments
    reader, found = _with_structure(function, arguments, varying)
    draft = found.draft
    return Reading(
        draft.name,
        reader.objects | found.objects,
        (*reader.conditions,),
        draft.inputs,
        found.result,
        reader.numbers,
        draft,
        found.returns,
        _for_shipping(function, arguments, reader, draft.inputs),
    )


def _with_structure(
    function: FunctionType, arguments: Mapping[str, object], varying: Collection[str]
) -> tuple[Reader, Typed]:
    """Integers are inputs, unless the op turns out to need their values."""
    fixed: set[str] = set()
    while True:
        reader = Reader(varying, fixed, Purpose.CALL)
        try:
            draft = translate(reader, function, arguments, {})
        except Unreadable as error:
            raise refusal(error, function) from None
        numbers = {item.name: item for item in draft.inputs if item.type in NUMBERS}
        try:
            found = typed(draft)
        except SpecError as error:
            # A function may take only a constant, and a loop may need its length.
            named = [
                item.source
                for name, item in numbers.items()
                if item.type == "SymInt"
                or any(
                    f"`{word}`" in str(error)
                    for word in (name, item.source.rpartition(".")[2])
                )
            ]
            if not named:
                raise
            fixed.update(named)
            continue
        if not found.structural:
            return reader, found
        fixed |= {numbers[name].source for name in found.structural}
