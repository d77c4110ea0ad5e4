"""Linearity as `lint` judges it: through helpers, and with guesses that spare false alarms."""

import math

from derivgen.autodiff.linearity import (
    CONSTANT,
    NO_TERM,
    ZERO,
    Degree,
    Degrees,
    Environment,
    Fact,
    Flaw,
    first_flaw,
    flattened,
    reads_of,
    unjudged,
)
from derivgen.checks.survey import Bodies
from derivgen.ir import syntax
from derivgen.ir.conversions import default_of
from derivgen.ir.facts import Linearity, record_of
from derivgen.ir.spec import Formula, Op
from derivgen.ir.values import (
    Call,
    Literal,
    Role,
    Value,
    Variable,
    name_of,
    walk,
)
from derivgen.ops.records import Record, record_named
from derivgen.ops.signatures import AtenFunction

_MAX_NESTED_OPS = 4  # Helpers have a limit of their own.
# What a call such as `scatter` writes over its first operand, maybe over all of it.
_OVERWRITING = ("src", "source", "values")


class Dependence(Degrees):
    def __init__(self, bodies: Bodies, known: Environment) -> None:
        super().__init__(known)
        self.bodies = bodies
        self.num_nested_ops = 0
        self.followed: dict[object, Fact] = {}

    def of(self, formula: Formula, value: Value) -> Fact:
        self.formula = formula
        return self.visit(value)

    def literal(self, value: Literal) -> Fact:
        # NaN marks what is outside the domain.
        is_finite = type(value.value) is not float or math.isfinite(value.value)
        return super().literal(value) if is_finite else NO_TERM

    def choice(
        self, value: Value, condition: Fact, then: Fact, otherwise: Fact
    ) -> Fact:
        fact = super().choice(value, condition, then, otherwise)
        if "fail" not in map(name_of, value.operands):
            return fact
        # To refuse a gradient that is present is to take care of it.
        tested = [
            self.visit(item)
            for item in walk(value.operands[0])
            if type(item) is Variable and item.role is not Role.LET
        ]
        return fact._replace(reads=reads_of((fact, *tested)))

    def aten(self, call: Call, facts: list[Fact]) -> Fact:
        name, record = call.schema.name.removesuffix("_"), record_of(call)
        if record is None:
            is_backward = name.endswith("_backward") and facts
            takes_gradient = is_backward and "grad" in call.schema.arguments[0].name
            return self.linear(call, facts) if takes_gradient else unjudged(facts)
        if record.constant == "empty":
            return NO_TERM  # It is overwritten.
        # Scaling moves no zero, and makes nothing infinite.
        if record.constant == "finite" or (name in ("eq", "ne") and ZERO in facts):
            return CONSTANT
        return super().aten(call, facts)

    def nonlinear(
        self, name: str, value: Value, facts: list[Fact], record: Record
    ) -> Fact:
        if record.terms or (record.is_nearly_linear and isinstance(value, Call)):
            return self.linear(value, facts)
        return super().nonlinear(name, value, facts, record)

    def terms(
        self, call: Call, record: Record, linearity: Linearity, facts: list[Fact]
    ) -> Fact:
        if linearity.terms[1:] and not reads_of(facts[at] for at in linearity.others):
            names, others = call.schema.by_name, [facts[at] for at in linearity.others]
            # A weight such as `beta` may be zero, which removes a term.
            is_weighted = "beta" in names or "tensor1" in names
            if (is_weighted and others.count(CONSTANT) < len(others)) or (
                facts[0] == CONSTANT
                and any(name in names for name in _OVERWRITING)
                and "add" not in call.schema.name
            ):
                return unjudged(facts)
        return super().terms(call, record, linearity, facts)

    def other(self, value: Value, facts: list[Fact]) -> Fact:
        return (
            self.follow(value, facts)
            if isinstance(value, Call)
            else self.untyped(value, facts)
        )

    def untyped(self, value: Value, facts: list[Fact]) -> Fact:
        """A C++ helper's call, or an operator or a method on what one returns."""
        node = value.origin and syntax.ungrouped(value.origin)
        if isinstance(node, syntax.Binary) and len(facts) == 2:
            return self.operator(node.operator, value, facts)
        if isinstance(node, syntax.Unary) and node.operator == "-":
            return self.linear(value, facts)
        if not isinstance(node, syntax.Call):
            return unjudged(facts)
        if not facts:
            return ZERO  # With nothing to work on, a helper is there to raise.
        name = getattr(node.function, "name", "").removesuffix("_symint")
        if not isinstance(node.function, syntax.Attribute):
            is_linear = name.endswith("_backward") and not reads_of(facts[1:])
            return facts[0] if is_linear and facts[0].reads else unjudged(facts)
        record = record_named(name)
        if record and record.terms == ():
            return ZERO
        if record and record.terms is None and record.constant in (None, "true"):
            return self.nonlinear(name, value, facts, record)
        # Without a schema, a term cannot be told from an index.
        if (
            not record
            or not record.terms
            or record.terms[1:]
            or record.constant == "shape"
        ):
            return unjudged(facts)
        if record.terms[0].factors[1:]:
            return self.product(value, facts[:2])
        if record.kind == "elementwise":
            return self.quotient(name, value, facts)
        return self.linear(value, facts)

    def follow(self, call: Call, facts: list[Fact]) -> Fact:
        callee = call.callee
        assert not isinstance(callee, AtenFunction)
        body, is_op = self.bodies.get(callee), isinstance(callee, Op)
        if isinstance(callee, Op) and (
            callee.hidden or self.num_nested_ops >= _MAX_NESTED_OPS
        ):
            body = None
        if body is None:
            return unjudged(facts)
        operands = tuple(_with_flaw(fact, None) for fact in facts)
        key = (callee, call.positions, operands)
        if key not in self.followed:
            given = dict(zip(call.positions, operands, strict=True))
            known = {
                (Role.ARGUMENT, item.name): given.get(at)
                or self.visit(default_of(item))
                for at, item in enumerate(callee.schema.arguments)
            }
            outer, self.known = self.known, known
            self.num_nested_ops += is_op
            self.followed[key] = self.visit(body)
            self.num_nested_ops -= is_op
            self.known = outer
        # The finding belongs in the entry, where a waiver can reach it.
        earlier = first_flaw(flattened(facts))
        reason = f"`{callee.name}` is not linear in {{}}"
        flaw = earlier or Flaw(reason, self.formula, call.origin)
        return _with_flaw(self.followed[key], flaw)


def _with_flaw(fact: Fact, flaw: Flaw | None) -> Fact:
    items = fact.items and tuple(_with_flaw(item, flaw) for item in fact.items)
    is_flawed = fact.degree is Degree.NONLINEAR
    return Fact(fact.degree, fact.reads, flaw if is_flawed else None, items)
