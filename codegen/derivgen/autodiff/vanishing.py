"""Finds the values that are zero whenever some gradients or tangents are missing."""

from collections.abc import Iterable, Sequence

from derivgen.autodiff.linearity import TERMS
from derivgen.ir import types
from derivgen.ir.facts import (
    aliased_places,
    is_zeros,
    linearity_of,
    unwrapped,
    written_places,
)
from derivgen.ir.graph import in_order
from derivgen.ir.values import (
    Call,
    KernelCall,
    Literal,
    OperatorCall,
    Value,
    is_incoming,
    name_of,
)

# Gradients or tangents, or items of lists of them. In order, so that output is stable.
Sources = tuple[Value, ...]

_SCALES = (types.TENSOR, types.FLOAT, types.SCALAR)


def is_source_item(value: Value) -> bool:
    return name_of(value) == "item" and is_incoming(value.operands[0])


def _union(groups: Iterable[Sources]) -> Sources:
    return tuple(dict.fromkeys(source for group in groups for source in group))


def _wholes(sources: Sources) -> Sources:
    return _union((item.operands[:1] or (item,)) for item in sources)


class Vanishing:
    def __init__(self, roots: Sequence[Value]) -> None:
        self.sources: dict[Value, Sources] = {}  # Those that a value reads at all.
        # A value is zero if all of these are missing. None if that is not known.
        self.supports: dict[Value, Sources | None] = {}
        # Computed from zeros, these may still hold NaN: zero times infinity is.
        self.products: set[Value] = set()
        order = in_order(roots)
        self._written = _written(order)
        for value in order:
            self._visit(value)

    def _visit(self, value: Value) -> None:
        if is_incoming(value):
            self.sources[value] = self.supports[value] = (value,)
            return
        found = [self.sources[item] for item in value.operands]
        self.sources[value] = _union(found) if any(found) else ()
        support = None if value in self._written else self._support(value)
        self.supports[value] = support
        if name_of(value) == "if" and value.operands[2] not in self.products:
            tested = self.sources[value.operands[0]]
            if {*_wholes(support or ())} == {*tested}:
                return  # The formula sees to that itself.
        if support and (
            any(item in self.products for item in value.operands)
            or (type(value) is Call and self._scales(value))
        ):
            self.products.add(value)

    def _support(self, value: Value) -> Sources | None:
        if is_zeros(value):
            return ()
        if is_source_item(value):
            return (value,)
        name = name_of(value)
        if name in TERMS:
            parts = [self.supports[item] for item in value.operands[TERMS[name]]]
        else:
            linearity = linearity_of(value)
            if not linearity or linearity.has_constant_term:
                return None
            parts = [self.support_of(term) for term in self.terms(value)]
        if None in parts:
            return None
        support = _union(filter(None, parts))
        return _wholes(support) if name == "each" else support

    def terms(self, value: Value) -> list[list[Value]]:
        """The factors of each term of a call."""
        linearity = linearity_of(value)
        assert linearity
        terms = [[value.operands[at] for at in term] for term in linearity.terms]
        if linearity.multiplies_items:
            is_written_out = name_of(terms[0][0]) == "list"
            return [list(terms[0][0].operands)] if is_written_out else terms
        return terms

    def support_of(self, factors: Sequence[Value]) -> Sources | None:
        known = [item for item in map(self.supports.get, factors) if item is not None]
        return min(known, key=lambda item: (not item, len(item)), default=None)

    def _scales(self, call: Call) -> bool:
        """Whether `call` takes anything, beside what vanishes, that may be infinite."""
        operands = (unwrapped(item) for item in call.operands)
        return any(
            item.type.base in _SCALES
            and (type(item) is not Literal or not _is_moderate(item))
            and (not self.supports[item] or name_of(item) == "list")
            for item in operands
        )


def _is_moderate(number: Literal) -> bool:
    return number.value is None or 0 < abs(number.value) < float("inf")


def _written(order: Sequence[Value]) -> set[Value]:
    """What a write changes after it is computed, so that its formula says nothing."""
    pending = []
    for value in order:
        if value.stamp and value.stamp.is_effect:
            if isinstance(value, Call):
                places = written_places(value.schema, value)
                pending += [value.operands[at] for at in places]
            elif isinstance(value, KernelCall | OperatorCall):
                pending += value.operands
    found: set[Value] = set()
    while pending:
        value = pending.pop()
        if value not in found and value.operands:
            found.add(value)
            if isinstance(value, Call):
                pending += [value.operands[at] for at in aliased_places(value)]
            else:
                pending += value.operands
    return found
