"""From a Python function, and the arguments of one call, to the spec of an op."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from types import FunctionType
from typing import Any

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
from derivgen.frontend.python.known import Input
from derivgen.frontend.python.parameters import Shipped, for_shipping
from derivgen.frontend.python.results import Typed, typed
from derivgen.frontend.python.sources import Unreadable
from derivgen.frontend.python.translator import Purpose
from derivgen.limits import allow_deep_recursion

__all__ = ["Input", "Reading", "read"]
_NUMBERS = ("SymInt", "float")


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
        for_shipping(function, arguments, reader, draft.inputs),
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
        numbers = {item.name: item for item in draft.inputs if item.type in _NUMBERS}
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
