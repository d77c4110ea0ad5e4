"""Gives kept values gradients and tangents of their own."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

from derivgen.autodiff.auto_formulas import EntryDeriver
from derivgen.autodiff.context import CannotDerive
from derivgen.autodiff.keeping.hidden import HiddenOutputs, History
from derivgen.ir import types
from derivgen.ir.guards import ALWAYS
from derivgen.ir.values import (
    Literal,
    Role,
    Value,
    Variable,
    absent,
    choice,
    name_of,
    of,
    variable,
)
from derivgen.link.linked import Variant

_NOTHING = absent(types.OPTIONAL_TENSOR)


class Tracking:
    """`candidates` gives the values that may be asked about, in order."""

    def __init__(
        self,
        hidden: HiddenOutputs,
        deriver: EntryDeriver,
        inputs: Sequence[Variable],
        candidates: Callable[[], list[Value]],
    ) -> None:
        self.hidden, self.linked = hidden, hidden.linked
        self.op, self.graph = hidden.op, hidden.graph
        self.deriver, self.context = deriver, deriver.context
        self.inputs = inputs
        self._candidates = candidates

    def can_track(self, value: Value) -> bool:
        return value.type.is_tensor and (
            value in self._trackable or self._can_track([value])
        )

    @cached_property
    def _trackable(self) -> set[Value]:
        """Trying them together is linear in the forward, and nearly always works."""
        values = self._candidates()
        return set(values) if self._can_track(values) else set()

    def _can_track(self, values: Sequence[Value]) -> bool:
        if any(item.type.required.is_list for item in self.inputs):
            return False
        if self.op.reference or self.op.schema.is_mutating:
            return False
        deriver = self.deriver
        try:
            found = deriver.deriver.gradients(
                [(item, self.context.stand_in(item), ALWAYS) for item in values],
                self.inputs,
            )
            deriver.finished(list(found.values()))
            if any(self._has_tangents(item) for item in self.linked.variants):
                self._tangents_of(values)
        except CannotDerive:
            return False
        return True

    def _has_tangents(self, variant: Variant) -> bool:
        return any(name_of(value) != "fail" for value in variant.tangents.values())

    def _tangents_of(self, values: Sequence[Value]) -> list[Value]:
        seeds: dict[Value, Value] = {
            at: variable(Role.TANGENT, at.name, at.type) for at in self.inputs
        }
        found = self.deriver.deriver.tangents(values, seeds)
        return self.deriver.finished(
            [item or self.graph.add(_NOTHING) for item in found]
        )

    def added_to(self, variant: Variant, mapped: Callable[[Value], Value]) -> Variant:
        """`mapped` puts a value over what is kept."""
        tracked = {
            at: item
            for at, item in enumerate(self.hidden.kept.values(), len(self.op.outputs))
            if item.history is History.TRACKED
        }
        if not tracked or not variant.gradients:
            return variant
        # A test of each gradient's presence would multiply the paths through the graph.
        seeds = [
            (
                item.value,
                of(Role.GRADIENT, item.output),
                self.context.guards.of(self.hidden.condition(item.value)),
            )
            for item in tracked.values()
        ]
        inputs = [item for item in self.inputs if item.name in variant.gradients]
        found = self.deriver.deriver.gradients(seeds, inputs, is_exact=True)
        values = self.deriver.finished(list(found.values()))
        higher = {
            item.name: mapped(value)
            for item, value in zip(inputs, values, strict=True)
            if not isinstance(value, Literal)
        }
        tangents = dict(variant.tangents)
        if self._has_tangents(variant):
            values = self._tangents_of([item.value for item in tracked.values()])
            for item, value in zip(tracked.values(), values, strict=True):
                chosen = choice(self.hidden.condition(item.value), value, _NOTHING)
                tangents[item.output.name] = self.graph.add(chosen)
        return replace(
            variant, tangents=tangents, tracked=tuple(tracked), higher=higher
        )
