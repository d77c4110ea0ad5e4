"""The subjects of a decorated function, and the spec of its calls so far."""

import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from types import FunctionType
from typing import Any

from derivgen.decorator.dispatch import Dispatcher
from derivgen.decorator.shapes import Shapes
from derivgen.decorator.subjects import Subject
from derivgen.errors import SpecError
from derivgen.frontend.files import load_spec
from derivgen.frontend.python.drafts import Draft
from derivgen.frontend.python.reading import Reading, read
from derivgen.ir.spec import Spec

_NAMESPACE = "ops"


class FunctionDispatcher(Dispatcher):
    def __init__(
        self, function: FunctionType, triton: bool, is_copy: bool = False
    ) -> None:
        super().__init__(function, triton)
        self._is_copy, self._is_unreadable = is_copy, False
        self._numbers: dict[str, object] = {}
        self._varying: frozenset[str] = frozenset()
        self._readings: dict[str, Reading] = {}

    def __reduce__(self) -> Any:
        """`cloudpickle` copies a notebook's function whole, but for its source."""
        return FunctionDispatcher, (self.function, self.triton, True)

    def subject(
        self, arguments: Sequence[Any], keywords: Mapping[str, Any]
    ) -> Subject | None:
        try:
            return None if self._is_unreadable else self._read(arguments, keywords)
        except SpecError as error:
            if not self._is_copy:
                raise
            self._is_unreadable = True
            message = f"this copy of an op runs as plain Python: {error}"
            warnings.warn(message, RuntimeWarning, stacklevel=1)
            return None

    def _read(self, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Subject:
        reading = read(self.function, arguments, keywords, self._varying)
        # A number that has changed once may go on changing, so it becomes an argument.
        numbers = reading.numbers.items()
        changed = {at for at, new in numbers if self._numbers.get(at, new) != new}
        self._numbers |= reading.numbers
        if changed:
            self._varying |= changed
            reading = read(self.function, arguments, keywords, self._varying)

        def spec(shapes: Shapes) -> Spec:
            text = reading.text(_NAMESPACE, [shapes] if shapes else [])
            return load_spec(reading.name, text.encode())

        text = reading.text(_NAMESPACE)
        self._readings[text] = reading
        return Subject(
            reading.name,
            text,
            spec,
            reading.inputs,
            reading.conditions,
            reading.objects,
            reading.result,
            reading.located,
        )

    def spec(self, namespace: str | None = None) -> str:
        """The op as YAML, with the types and `shapes` of the calls so far."""
        from derivgen.frontend.python.exporting import spec_text

        used = [
            (self._readings[at], kind.shapes) for kind, at in self.kinds.copy().items()
        ]
        current = {at: now for at, _ in used if (now := _as_of_now(at))}
        if not current:
            raise RuntimeError(
                f"call `{self.function.__qualname__}` before `spec()`: the spec has the types "
                "and the shapes of its calls. Those under `torch.compile` do not count, nor "
                "those before a change to what it reads"
            )
        calls = [(current[at], [shapes]) for at, shapes in used if at in current]
        # The shapes of the other calls may well come again.
        latest = calls[-1][0]
        names = {item.name for item in latest.inputs}
        calls += (
            (latest, [own]) for at, own in used if at not in current and {*own} <= names
        )
        return spec_text(namespace or latest.name, calls)


def _as_of_now(reading: Reading) -> Reading | None:
    """With today's value of each global that varies. None if a global makes it stale."""
    defaults = {}
    # With no built-ins, since a parameter may be called `input`.
    scope = {**reading.objects, "__builtins__": {}}
    try:
        for condition in reading.conditions:
            with suppress(NameError):  # It is about an argument.
                if not eval(condition, scope):
                    return None
        for item in reading.inputs:
            with suppress(NameError):
                if item.type in ("float", "SymInt"):
                    defaults[item.name] = eval(item.source, scope)
    except (AttributeError, LookupError):
        return None
    drafts = [*reading.shipped.drafts]
    for at, draft in enumerate(drafts):
        if isinstance(draft, Draft):
            drafts[at] = replace(draft, defaults={**draft.defaults, **defaults})
    return replace(reading, shipped=reading.shipped._replace(drafts=drafts))
