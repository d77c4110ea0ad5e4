"""Proves that backward formulas are linear in the gradient, so that they can be transposed."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from derivgen.autodiff.context import CannotDerive, Context, holds_tensors, title_of
from derivgen.autodiff.vanishing import TERMS
from derivgen.ir.builders import METADATA
from derivgen.ir.facts import draws, is_zeros, linearity_of, record_of, rounds
from derivgen.ir.graph import in_order
from derivgen.ir.spec import Op
from derivgen.ir.values import Call, OperatorCall, Primitive, Value, name_of
from derivgen.link.linker import link_body


class Opaque(CannotDerive):
    """A kernel takes the gradient."""


def check_linear(
    context: Context,
    roots: Sequence[Value],
    gradients: Collection[Value],
    forward: Collection[Value],
) -> None:
    """`forward` holds the values that the forward computes, draws among them."""
    proof = _Proof(context, gradients)
    for value in in_order(roots):
        if draws(value) and value not in forward:
            raise CannotDerive(f"backward draws with {title_of(value)}", value)
    for root in roots:
        if not proof.visit(root) and not proof.vanishes(root):
            raise CannotDerive("a formula does not depend on the gradient", root)


class _Proof:
    def __init__(self, context: Context, gradients: Collection[Value]) -> None:
        self.context = context
        self.reads: dict[Value, bool] = dict.fromkeys(gradients, True)

    def visit(self, root: Value) -> bool:
        """Whether `root` reads the gradient's values. If so, it is linear in them."""
        for value in in_order(
            [root], lambda item: () if item in self.reads else _read(item)
        ):
            if value not in self.reads:
                self.reads[value] = any([self.reads[item] for item in _read(value)])
                if self.reads[value]:
                    self._check(value)
        return self.reads[root]

    def vanishes(self, value: Value) -> bool:
        if is_zeros(value):
            return True
        name = name_of(value)
        if name in TERMS:
            return all(map(self.vanishes, value.operands[TERMS[name]]))
        linearity = linearity_of(value)
        return linearity is not None and all(
            any(self.vanishes(value.operands[at]) for at in term)
            for term in linearity.terms
        )

    def _check(self, value: Value) -> None:
        operands, name = value.operands, name_of(value)
        terms: Sequence[Sequence[Value]] | None = None
        if type(value) is Primitive:
            if name == "tuple":
                return
            if name in TERMS and holds_tensors(value):
                terms = [[item] for item in operands[TERMS[name]]]
        elif isinstance(value, Call):
            terms = self._terms(value)
            if terms is None:
                body = link_body(self.context.graph, self.context.callees, value)
                if body and self._is_linear(body):
                    return
        elif not (isinstance(value, OperatorCall) and isinstance(value.callee, Op)):
            raise Opaque(
                f"{title_of(value)} is a kernel, which cannot be transposed", value
            )
        elif any(
            item.formula.keyword == "auto_linear"
            for item in value.callee.derivatives[0].tangents
        ):
            names = {
                word.value
                for item in value.callee.derivatives[0].gradients
                for word in item.names
            }
            pairs = zip(value.callee.schema.arguments, operands, strict=True)
            terms = [[item] for parameter, item in pairs if parameter.name in names]
        reading = [item for item in _read(value) if self.reads[item]]
        factors = [
            item for term in terms or () for item in term if self.reads.get(item)
        ]
        # The gradient may stand nowhere but among the factors.
        if len(factors) != len(reading) or not all(
            map(self._is_linear_term, terms or ())
        ):
            reason = f"{title_of(value)} is not provably linear in the gradient"
            raise CannotDerive(reason, value)

    def _is_linear(self, body: Value) -> bool:
        try:
            return self.visit(body)
        except CannotDerive:
            return False

    def _terms(self, call: Call) -> list[list[Value]] | None:
        linearity, record = linearity_of(call), record_of(call)
        if not linearity or not record or record.constant == "true" or rounds(call):
            return None
        if linearity.has_constant_term:
            return None
        terms = [[call.operands[at] for at in term] for term in linearity.terms]
        if linearity.multiplies_items:
            return (
                [list(terms[0][0].operands)] if name_of(terms[0][0]) == "list" else None
            )
        return terms

    def _is_linear_term(self, factors: Sequence[Value]) -> bool:
        num_reading = sum(self.reads.get(item, False) for item in factors)
        return num_reading == 1 or (
            not num_reading and any(map(self.vanishes, factors))
        )


def _read(value: Value) -> Sequence[Value]:
    """The operands whose values matter."""
    name, record = name_of(value), record_of(value)
    if name in METADATA or name in ("is_present", "any_present", "length"):
        return ()
    if record and isinstance(value, Call):
        if record.constant in ("shape", "empty"):
            return [item for item in value.operands if not item.type.is_tensor]
        linearity = linearity_of(value)
        if linearity and linearity.multiplies_items:
            lists = [item for item in value.operands if name_of(item) == "list"]
            return [
                item for whole in lists for item in whole.operands
            ] or value.operands
        return [
            item for key, item in value.bound() if key.name not in record.shape_only
        ]
    return value.operands[-1:] if name == "do" else value.operands
