"""The subjects of a decorated function, and the spec of its calls so far."""

from collections.abc import Mapping, Sequence
from types import FunctionType
from typing import Any

from derivgen.decorator.dispatch import Dispatcher
from derivgen.decorator.shapes import Shapes
from derivgen.decorator.subjects import Input, Subject
from derivgen.frontend.files import load_spec
from derivgen.frontend.python.reading import Reading, read
from derivgen.ir.spec import Spec

_NAMESPACE = "ops"


class FunctionDispatcher(Dispatcher):
    def __init__(self, function: FunctionType, triton: bool) -> None:
        super().__init__(function, triton)
        self._numbers: dict[str, object] = {}
        self._varying: frozenset[str] = frozenset()
        self._readings: dict[str, Reading] = {}

    def __reduce__(self) -> Any:
        """`cloudpickle` copies a notebook's function whole."""
        return FunctionDispatcher, (self.function, self.triton)

    def subject(self, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Subject:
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
            [Input(item.name, item.type, item.source) for item in reading.inputs],
            reading.conditions,
            reading.objects,
            reading.result,
            reading.located,
        )

    def spec(self, namespace: str | None = None) -> str:
        """The op as YAML, with the types and `shapes` of the calls so far."""
        from derivgen.frontend.python.exporting import spec_text

        used = self.kinds.copy().items()
        calls = [(self._readings[text], [kind.shapes]) for kind, text in used]
        if not calls:
            raise RuntimeError(
                f"call `{self.function.__qualname__}` before `spec()`, and outside "
                "`torch.compile`: the spec has the types and the shapes of its calls"
            )
        return spec_text(namespace or calls[0][0].name, calls)
