"""How large forward's values are, in the calls that `shapes` declares."""

import math
from collections import Counter
from collections.abc import Sequence

from derivgen.autodiff.context import whole_of
from derivgen.ir.graph import Graph
from derivgen.ir.spec import Op
from derivgen.ir.values import Role, Value, name_of, of
from derivgen.kernel.inference import Formulas, Inference, infer
from derivgen.kernel.ir import LEADING, Expr, terms_of

_TYPICAL = 256
_EDGES_PER_NODE = 16
# Whatever has sizes that no argument or output has together, as pairs do, grows past them.
_OUTGROWING = 1024
_LONG = 16  # A sum of fewer terms is hardly more work than a load.


class _CallSizes:
    def __init__(self, found: Inference, op: Op, outputs: Sequence[Value]) -> None:
        self.found = found
        given = [of(Role.ARGUMENT, item) for item in op.schema.arguments]
        symbols = LEADING, *found.knowledge.symbols.values()
        self._typical: dict[Expr, int] = dict.fromkeys(symbols, _TYPICAL)
        for index in (item for item in given if item.name in found.facts.indices):
            names = [at for at in found.shape(index) or () if at in self._typical]
            if len(names) == 1 and isinstance(names[0], Expr):
                self._typical[names[0]] = _TYPICAL * _EDGES_PER_NODE
        ends = *given, *outputs
        self._bounds = [term for item in ends for term in self._terms(item)]
        self.largest = max((self.numel(item) or 1 for item in ends), default=1)

    def _terms(self, value: Value) -> list[Counter[Expr]]:
        return list(map(Counter, terms_of(math.prod(self.found.shape(value) or ()))))

    def numel(self, value: Value) -> int | None:
        if (shape := self.found.shape(value)) is None:
            return None
        count: int | None = self.found.evaluated(math.prod(shape), self._typical)
        return count and max(count, 1)

    def outgrows(self, value: Value) -> bool:
        return not all(
            any(term <= bound for bound in self._bounds) for term in self._terms(value)
        )

    def is_short(self, value: Value) -> bool:
        call = whole_of(value)
        own = self.numel(value)
        counts = (self.numel(item) or 0 for item in _tensors(call.operands))
        return own is not None and max(counts, default=0) < _LONG * own

    def is_cheap(self, value: Value) -> bool:
        return self.found.is_lowered(value) and self.is_short(value)


def _tensors(values: Sequence[Value]) -> list[Value]:
    lists = (item.operands if name_of(item) == "list" else [item] for item in values)
    return [item for items in lists for item in items if item.type.is_tensor]


class Sizes:
    """Of several calls, the one in which a value weighs most decides."""

    def __init__(
        self, op: Op, graph: Graph, forward: Value, outputs: Sequence[Value]
    ) -> None:
        formulas = Formulas(op.schema, graph, [forward], guesses_arguments=True)
        found = (infer(formulas, call) for call in op.shapes)
        self._calls = [_CallSizes(item, op, outputs) for item in found if item]

    def __bool__(self) -> bool:
        return bool(self._calls)

    def numel(self, value: Value) -> int:
        """One whose shape is not known is taken for as large as any argument or output."""
        return max(
            (call.numel(value) or call.largest)
            * (_OUTGROWING if call.outgrows(value) else 1)
            for call in self._calls
        )

    def outgrows(self, value: Value) -> bool:
        return any(call.outgrows(value) for call in self._calls)

    def is_short(self, value: Value) -> bool:
        """Whether each of its elements is made of a few of its operands'."""
        return all(call.is_short(value) for call in self._calls)

    def has_short_rows(self, value: Value, dim: int) -> bool:
        shapes = (call.found.shape(value) or () for call in self._calls)
        lengths = (
            shape[dim] if -len(shape) <= dim < len(shape) else None for shape in shapes
        )
        return all(isinstance(length, int) and length < _LONG for length in lengths)

    def is_cheap(self, value: Value) -> bool:
        """Whether a kernel computes each of its elements in a few steps."""
        return all(call.is_cheap(value) for call in self._calls)
