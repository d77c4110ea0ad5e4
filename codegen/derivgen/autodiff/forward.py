"""Forward mode over a model. It needs no rules of its own.

A linear call is applied to the tangent. Any other backward rule is linear in its cotangent,
so reverse mode over that rule gives the tangent.
"""

from collections.abc import Iterable, Mapping, Sequence

from derivgen.autodiff.context import Context, is_given, unnamed
from derivgen.autodiff.modelling import Model
from derivgen.autodiff.overflows import Overflows
from derivgen.autodiff.proof import check_linear
from derivgen.autodiff.pullbacks import Pullback
from derivgen.autodiff.recurrences import LoopDeriver
from derivgen.autodiff.reverse import Part, Pullbacks, Reverse
from derivgen.ir.conversions import convert
from derivgen.ir.facts import is_nothing, kind_of, linearity_of, record_of
from derivgen.ir.graph import in_order
from derivgen.ir.nouns import suggest
from derivgen.ir.overloads import aten
from derivgen.ir.recurrences import Recurrence
from derivgen.ir.values import (
    Call,
    Primitive,
    Value,
    absent,
    choice,
    element,
    is_present,
    literal,
    name_of,
)

# In place of an operand's place, for a term that is for several.
_ALL = -1


def transposed(
    context: Context,
    pullback: Pullbacks,
    pairs: Sequence[tuple[Value, Value]],
    cotangents: Sequence[Value],
) -> list[Value | None]:
    """`pairs` holds gradients, linear in `cotangents`, each with its argument's tangent."""
    model = Model(context, [gradient for gradient, _ in pairs], frozenset(cotangents))
    reverse = Reverse(model, pullback)
    seeds = [Part(at, reverse.when(is_given(at)), is_narrow=True) for _, at in pairs]
    found = reverse.run(zip(model.roots, seeds, strict=True))
    return [
        reverse.or_zeros(reverse.total(at, found[at]), at) if at in found else None
        for at in cotangents
    ]


class Forward:
    """A tangent may be smaller than its value, and is broadcast only where it has to be."""

    def __init__(
        self, model: Model, pullback: Pullbacks, seeds: Mapping[Value, Value]
    ) -> None:
        self.model = model
        self.pullback = pullback
        self.context = model.context
        self.add = model.graph.add
        self.overflows = Overflows(model)
        # None for zero. A tuple has one for each item.
        self.tangents: dict[Value, Value | None] = dict(seeds)
        self.items: dict[Value, dict[int, Value | None]] = {}

    def of(self, root: Value) -> Value | None:
        def parts(value: Value) -> Sequence[Value]:
            if value in self.tangents:
                return ()
            active = self.model.active_operands(value)
            if type(value) in (Primitive, Recurrence):
                return active
            # An index may come from a function that has no rule.
            places = self._pullback(value).places_of(value, active) if active else ()
            return [value.operands[at] for at in places]

        for value in in_order([root], parts):
            if value not in self.tangents and self.model.is_active(value):
                is_plain = type(value) is Primitive
                found = self._primitive(value) if is_plain else self._call(value)
                self.tangents[value] = found and self.add(found)
                suggest(self.tangents[value], "{}_tangent", self.model.value(value))
        return self.tangents.get(root)

    def _pullback(self, call: Value) -> Pullback:
        return self.pullback(self.model.with_values(call), self.model.value(call))

    def whole(self, part: Value) -> Value:
        """The tangent, with the shape and the dtype of its value, even if it is zero."""
        value, tangent = self.model.value(part), self.tangents.get(part)
        if tangent is None:
            return self.context.zeros(value)
        if value.type.is_optional:
            return tangent
        return self.context.expanded(self.context.cast(tangent, value), value)

    def _primitive(self, value: Value) -> Value | None:
        name, operands = name_of(value), value.operands
        if name == "get":
            return self._item(operands[0], operands[1].value)  # type: ignore[attr-defined]
        if value.type.is_tuple or not any(map(self.tangents.get, operands)):
            return None
        changed = [
            (
                self.whole(item)
                if item.type.has_tensors and name_of(item) != "fail"
                else self.model.value(item)
            )
            for item in operands
        ]
        return self.context.alike(unnamed(value, changed), self.model.value(value))

    def _item(self, whole: Value, position: int) -> Value | None:
        name, operands = name_of(whole), whole.operands
        if name == "tuple":
            item = operands[position]
            return self.whole(item) if self.tangents.get(item) else None
        if name != "if":
            if whole in self.items and not isinstance(whole, Recurrence):
                self._pullback(whole).refuse_hidden(position)
            return self.items.get(whole, {}).get(position)
        found = [self._item(branch, position) for branch in operands[1:]]
        if not any(found):
            return None
        like = self.add(element(self.model.value(whole), position))
        branches = [tangent or self.context.zeros(like) for tangent in found]
        return self.context.alike(
            choice(self.model.value(operands[0]), *branches), like
        )

    def _recurrence(self, loop: Recurrence) -> None:
        def tangents(
            roots: Sequence[Value], seeds: Mapping[Value, Value]
        ) -> list[Value]:
            model = Model(self.context, roots, frozenset(seeds), True)
            inner = Forward(model, self.pullback, seeds)
            for root in model.roots:
                inner.of(root)
            return list(map(inner.whole, model.roots))

        real = self.add(self.model.with_values(loop))
        assert isinstance(real, Recurrence)
        operands = enumerate(loop.operands)
        seeds = {at: self.whole(own) for at, own in operands if self.tangents.get(own)}
        if seeds:
            self.items[loop] = LoopDeriver(self.context, real, seeds).forward(
                seeds, tangents
            )

    def _call(self, call: Value) -> Value | None:
        if isinstance(call, Recurrence):
            self._recurrence(call)
            return None
        if call in self.model.casts:
            tangent = self.tangents.get(call.operands[0])
            # It stays wide, until `whole` finds that its dtype matters.
            if not tangent or self.model.casts[call]:
                return tangent
            return self.context.cast(tangent, self.model.value(call))
        context, pullback = self.context, self._pullback(call)
        real, result = pullback.call, self.model.value(call)
        places = pullback.places_of(call, self.model.active_operands(call))
        given = {at: self.tangents.get(call.operands[at]) for at in places}
        moving = {at: tangent for at, tangent in given.items() if tangent}
        if not moving:
            return None
        is_real = not any([context.domains[item] for item in (result, *real.operands)])
        if kind_of(call) == "elementwise" and call.type.is_tensor and is_real:
            moving = {
                at: self.overflows.tamed_tangent(real, at, moving[at]) for at in moving
            }
            # The Jacobian is diagonal, and so is its own transpose.
            terms = [(at, pullback.gradients([moving[at]], [at])[0]) for at in moving]
            terms = [
                (at, self.overflows.tamed(call, term, moving[at])) for at, term in terms
            ]
            total = self._sum(real, terms, result)
            is_cast = name_of(call) == "aten.to"
            return context.cast(total, result) if total and is_cast else total
        terms = [] if call.type.is_tuple else self._linear(call, real, list(moving))
        done = {at for at, _ in terms}
        rest = [] if _ALL in done else [at for at in moving if at not in done]
        seeds = {at: self.whole(call.operands[at]) for at in rest}
        if _casts_and_reduces(real):
            # The rule casts before it broadcasts, so its transpose would sum and then cast.
            seeds = {at: context.cast(seed, result) for at, seed in seeds.items()}
        found = self._by_formulas(pullback, seeds)
        if call.type.is_tuple:
            self.items[call] = dict(zip(pullback.outputs, found, strict=True))
            return None
        if not call.type.is_tensor:
            return terms[0][1] if terms else found[0]
        return self._sum(
            real, [*terms, *((_ALL, item) for item in found if item)], result
        )

    def _by_formulas(
        self, pullback: Pullback, seeds: Mapping[int, Value]
    ) -> Sequence[Value | None]:
        context = self.context
        likes = [pullback.results[at] for at in pullback.outputs]
        if not seeds:
            return [None] * len(likes)
        if not pullback.is_trusted and (written := pullback.tangents(seeds)):
            return list(map(context.or_zeros, written, likes))
        stand_ins = list(map(context.stand_in, likes))
        gradients = pullback.gradients(stand_ins, list(seeds), is_for_tangent=True)
        if not pullback.is_trusted:
            check_linear(context, gradients, stand_ins, set(in_order(likes)))
        pairs = list(zip(gradients, seeds.values(), strict=True))
        return transposed(context, self.pullback, pairs, stand_ins)

    def _linear(
        self, call: Value, real: Value, places: list[int]
    ) -> list[tuple[int, Value]]:
        """A term for each of `places` that `call` is linear in."""
        linearity = linearity_of(call)
        if not linearity or linearity.multiplies_items or linearity.has_constant_term:
            return []
        # A cast may round, which its rule knows of.
        if linearity.shape_only or real.operand("dtype"):
            return []
        factors = {at for term in linearity.terms for at in term}
        result = self.model.value(call)

        def applied(moving: Sequence[int], held: Iterable[int]) -> Value:
            operands = list(real.operands)
            for at in factors.difference(held):
                if at in moving:
                    operands[at] = self.whole(call.operands[at])
                else:
                    operands[at] = self._zero(operands[at])
            return self.context.alike(_for_any_strides(real, operands), result)

        is_sum = all(len(term) == 1 for term in linearity.terms)
        if is_sum and factors.issuperset(places):
            return [(_ALL, applied(places, ()))]
        others = {at for term in linearity.terms for at in term[1:]}
        return [
            (at, applied([at], (others | {*term}) - {at}))
            for term in linearity.terms
            for at in term
            if at in places and term[1:]
        ]

    def _zero(self, like: Value) -> Value:
        if like.type.is_optional:
            return absent(like.type)
        if like.type.has_tensors:
            return self.context.zeros(like)
        return convert(literal(0), like.type)

    def _sum(
        self, call: Value, terms: Sequence[tuple[int, Value]], like: Value
    ) -> Value | None:
        """An absent operand has no term."""
        total: Value | None = None

        def is_optional(term: tuple[int, Value]) -> bool:
            if term[0] == _ALL or not isinstance(call, Call):
                return False
            parameter, operand = list(call.bound())[term[0]]
            return parameter.type.is_optional and operand.type.is_optional

        for term in sorted(terms, key=is_optional):
            place, value = term
            if is_nothing(value):
                continue
            both = aten("add", total, value) if total else value
            if is_optional(term):
                there = is_present(call.operands[place])
                both = choice(there, both, total or self.context.zeros(like))
            total = self.add(both)
        return total


def _casts_and_reduces(call: Value) -> bool:
    record = record_of(call)
    is_plain = record is not None and record.kind == "reduction" and not record.gives
    return is_plain and bool(call.operand("dtype"))


def _for_any_strides(call: Value, operands: Sequence[Value]) -> Value:
    """A tangent may be broadcast, or otherwise laid out unlike its value."""
    name = name_of(call)
    if name in ("aten.view", "aten._unsafe_view", "aten._reshape_alias"):
        return aten("reshape", *operands[:2])
    if name == "aten.view_as_complex":
        parts = (aten("select", operands[0], literal(-1), literal(at)) for at in (0, 1))
        return aten("complex", *parts)
    return unnamed(call, operands)
