"""Proves that backward formulas are linear in the gradient, so that they can be transposed."""

from collections.abc import Collection, Sequence
from contextlib import suppress

from derivgen.autodiff.context import CannotDerive, Context, holds_tensors, title_of
from derivgen.autodiff.linearity import (
    CONSTANT,
    Degree,
    Degrees,
    Fact,
    flattened,
    gathered,
    read_operands,
    reads_of,
    seed,
    unjudged,
)
from derivgen.ir.facts import draws, record_of
from derivgen.ir.graph import in_order
from derivgen.ir.recurrences import Passing, Recurrence
from derivgen.ir.spec import Op
from derivgen.ir.values import Call, OperatorCall, Value
from derivgen.link.linker import link_body

_FIT = (Degree.ZERO, Degree.LINEAR)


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
        if any(item.degree not in _FIT for item in flattened([proof.of(root)])):
            raise CannotDerive("a formula does not depend on the gradient", root)


class _Proof(Degrees):
    """Raises at the first step that is not surely linear."""

    def __init__(self, context: Context, gradients: Collection[Value]) -> None:
        super().__init__({})
        self.context = context
        self.facts = dict.fromkeys(gradients, seed("gradient"))

    def of(self, root: Value) -> Fact:
        for value in in_order(
            [root], lambda item: () if item in self.facts else read_operands(item)
        ):
            self.visit(value)
        return self.facts[root]

    def visit(self, value: Value) -> Fact:
        if value not in self.facts:
            fact = super().visit(value)
            # A list may hold constants too, until something adds its items up.
            is_fit = fact.degree in _FIT or (fact.items and not fact.flaw)
            if fact.reads and not (is_fit and holds_tensors(value)):
                reason = f"{title_of(value)} is not provably linear in the gradient"
                raise CannotDerive(reason, value)
            self.facts[value] = fact
        return self.facts[value]

    def aten(self, call: Call, facts: list[Fact]) -> Fact:
        fact, record = super().aten(call, facts), record_of(call)
        if record and record.constant == "true" and fact.reads:
            return unjudged(facts)  # Such as `detach`, where reverse mode would stop.
        if fact.reads and fact.degree is not Degree.LINEAR:
            with suppress(CannotDerive):
                if body := link_body(self.context.graph, self.context.callees, call):
                    return self.of(body)
        return fact

    def other(self, value: Value, facts: list[Fact]) -> Fact:
        callee = value.callee if isinstance(value, OperatorCall) else None
        if not reads_of(facts):
            return CONSTANT
        if isinstance(value, Recurrence):
            return self._recurrence(value, facts[1:])
        if not isinstance(callee, Op):
            reason = f"{title_of(value)} is a kernel, which cannot be transposed"
            raise Opaque(reason, value)
        variant = callee.derivatives[0]
        names = {word.value for item in variant.gradients for word in item.names}
        given = dict(zip(callee.schema.by_name, facts, strict=True))
        is_linear = any(
            item.formula.keyword == "auto_linear" for item in variant.tangents
        )
        if not is_linear or reads_of(given[name] for name in given.keys() - names):
            return unjudged(facts)
        return self.sum(value, flattened([given[name] for name in names]))

    def _recurrence(self, loop: Recurrence, facts: Sequence[Fact]) -> Fact:
        """A state is what any turn may make it."""
        body, known = loop.body, dict[Value, Fact]()
        pairs = zip(body.parameters, facts, strict=True)
        later: dict[Value, Fact] = {
            at.variable: fact._replace(items=None) for at, fact in pairs
        }
        while later != known:
            known, turn = later, _Proof(self.context, ())
            turn.facts = dict(known)
            later = known | {
                state: self.sum(loop, (known[state], turn.of(value)))
                for state, value in body.having(*Passing).items()
            }
        return gathered([turn.of(result.value) for result in body.results])
