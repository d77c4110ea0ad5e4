"""Writes out composites for a loop, under markers that lead back to their calls."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

from derivgen.ir.graph import Graph, in_order
from derivgen.ir.overloads import aten
from derivgen.ir.shapes import Shapes
from derivgen.ir.values import (
    Call,
    Literal,
    Value,
    element,
    literal,
    name_of,
    primitive,
    with_operands,
)
from derivgen.kernel.spelling import has_body, loop_field, spelt
from derivgen.plan.model import Program


class Composites:
    """`body_of` may give None, to keep a call whole. So do the `tied` values."""

    def __init__(
        self,
        graph: Graph,
        body_of: Callable[[Call], Value | None],
        tied: Collection[Value],
    ) -> None:
        self.graph = graph
        self.shapes = Shapes(graph)
        self.tied = set(tied)  # It grows by what they are rewritten to.
        self.calls: dict[Value, Call] = {}  # By the marker that stands for each.
        self._items: dict[Value, int] = (
            {}
        )  # Which output it is, if the call has several.
        self._body_of = body_of

    def written_out(self, program: Program) -> Program:
        return program.rewritten(self._inferred).rewritten(self._expanded)

    def original(self, marker: Value, operands: Sequence[Value]) -> Value:
        """What `marker` stands for, over new operands of the marker."""
        call = self.graph.add(with_operands(self.calls[marker], operands[2:]))
        return element(call, self._items[marker]) if marker in self._items else call

    def _inferred(self, old: Value, value: Value) -> Value | None:
        """Asking a value for its sizes would make it exist."""
        if old in self.tied:
            self.tied.add(value)
        return self.shapes.inferred(value)

    def _expanded(self, old: Value, value: Value) -> Value | None:
        """A composite's body, under a marker that remembers the call."""
        if old in self.tied:
            self.tied.add(value)
            return None
        if sizes := self._from_operands(value):
            return sizes
        if shares := self._as_softmax(value):
            return self._marked(value, shares)
        call = value.operands[0] if name_of(value) == "get" else value
        if (
            call.stamp
            or not has_body(call)
            or value.type.is_tuple
            or self.graph.indices(call)
        ):
            return None
        assert type(call) is Call
        body = self._body_of(call)
        if body is None:
            return None
        position = None if call is value else value.operands[1]
        if isinstance(position, Literal):
            body = self.graph.add(element(body, position.value))
        given = set(in_order(call.operands))
        body = self.graph.rewrite([body], self._inferred)[body]
        if any(
            name_of(item) == "aten.amax" and not spelt(item, self.graph)
            for item in in_order([body])
            if item not in given
        ):
            # ATen's `amax` raises on an empty dimension, where a softmax does not.
            return None
        inner = self.graph.rewrite(
            [body], lambda old, new: old if old in given else self._expanded(old, new)
        )
        own = self._marked(call, inner[body])
        if isinstance(position, Literal):
            self._items[own] = position.value
        return own

    def _from_operands(self, read: Value) -> Value | None:
        """A composite's sizes, where its body shows that they follow from its operands'."""
        sizes = self.shapes.inferred(read)
        if not sizes:
            return None
        markers = filter(self.calls.__contains__, in_order(read.operands))
        inner = {value for marker in markers for value in interior(marker)}
        tensors = (value for value in in_order([sizes]) if value.type.is_tensor)
        return sizes if inner and inner.isdisjoint(tensors) else None

    def _marked(self, call: Value, body: Value) -> Value:
        assert type(call) is Call
        is_contiguous = literal(loop_field(call) == "contiguous(body)")
        marker = primitive("composite", body.type, body, is_contiguous, *call.operands)
        own = self.graph.add(marker)
        self.calls.setdefault(own, call)
        return own

    def _as_softmax(self, value: Value) -> Value | None:
        """Of `exp(log_softmax(x))`, since the sum has that exponential already."""
        if name_of(value) != "aten.exp" or value.stamp:
            return None
        inner = self.calls.get(value.operands[0])
        if not inner or inner.aten_name != "log_softmax":
            return None
        shares = self.graph.add(aten("softmax", *inner.operands))
        return self._expanded(shares, shares)


def interior(marker: Value) -> list[Value]:
    """The values of a body that its call does not have already."""
    body, *operands = marker.operands
    given = set(in_order(operands))
    found = in_order([body], lambda value: () if value in given else value.operands)
    return [value for value in found if value not in given]
