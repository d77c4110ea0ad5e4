"""Works out how a value depends on chosen variables, such as the incoming gradients."""

from __future__ import annotations

import math
from collections.abc import Sequence
from enum import IntEnum
from functools import cache
from operator import attrgetter
from typing import NamedTuple

from derivgen.checks.survey import Bodies
from derivgen.ir import syntax
from derivgen.ir.builders import METADATA
from derivgen.ir.conversions import default_of
from derivgen.ir.facts import Linearity, is_literal, linearity_of, record_of, rounds
from derivgen.ir.spec import Formula, Op
from derivgen.ir.values import (
    Call,
    Literal,
    Primitive,
    Role,
    Value,
    Variable,
    walk,
)
from derivgen.ops.records import Record, record_named
from derivgen.ops.signatures import AtenFunction


class Degree(IntEnum):
    ZERO = 0  # Zeros, an undefined tensor, or a call that raises.
    CONSTANT = 1
    LINEAR = 2
    UNKNOWN = 3
    NONLINEAR = 4


class Flaw(NamedTuple):
    """The first step that is not linear."""

    reason: str  # With `{}` for what the seeds are.
    formula: Formula | None
    node: syntax.Node | None


class Fact(NamedTuple):
    degree: Degree
    reads: frozenset[str] = frozenset()  # The seeds whose values matter.
    flaw: Flaw | None = None
    items: tuple[Fact, ...] | None = None  # Of a written-out tuple or list.


ZERO = Fact(Degree.ZERO)
CONSTANT = Fact(Degree.CONSTANT)
# NaN marks what is outside the domain, and empty memory is overwritten: neither is a term.
_NO_TERM = Fact(Degree.UNKNOWN)
_MAX_NESTED_OPS = 4  # Helpers have a limit of their own.
_SUM = "one term does not depend on {}"
# What a call such as `scatter` writes over its first operand, maybe over all of it.
_OVERWRITING = ("src", "source", "values")
_NOTHING: frozenset[str] = frozenset()
_DEGREE = attrgetter("degree")
_READS = attrgetter("reads")
_Environment = dict[tuple[Role, str], Fact]


@cache
def seed(name: str) -> Fact:
    return Fact(Degree.LINEAR, frozenset((name,)))


def _reads(facts: Sequence[Fact]) -> frozenset[str]:
    return _NOTHING.union(*map(_READS, facts))


def _unjudged(facts: Sequence[Fact]) -> Fact:
    """The result of a function that may do anything with `facts`."""
    dependent = list(filter(_READS, facts))
    if not dependent:
        return CONSTANT
    # Given the gradient as well, it may undo a nonlinear step, such as a scale.
    if min(map(_DEGREE, dependent)) is Degree.NONLINEAR:
        return Fact(Degree.NONLINEAR, _reads(dependent), dependent[0].flaw)
    return Fact(Degree.UNKNOWN, _reads(dependent))


def _flattened(facts: Sequence[Fact]) -> list[Fact]:
    return [item for fact in facts for item in fact.items or (fact,)]


class Dependence:
    """`known` holds the seeds and the `let` values. Any other variable is a constant."""

    def __init__(self, bodies: Bodies, known: _Environment) -> None:
        self.bodies = bodies
        self.known = known
        self.formula: Formula | None = None
        self.num_nested_ops = 0
        self.followed: dict[object, Fact] = {}

    def of(self, formula: Formula, value: Value) -> Fact:
        self.formula = formula
        return self.visit(value)

    def visit(self, value: Value) -> Fact:
        if type(value) is Variable:
            return self.known.get((value.role, value.name), CONSTANT)
        if type(value) is Literal:
            if not value.value:
                return ZERO
            is_finite = type(value.value) is not float or math.isfinite(value.value)
            return CONSTANT if is_finite else _NO_TERM
        if type(value) is Primitive:
            return self.primitive(value)
        facts = [
            # Half of all values are variables, and this saves a call for each.
            (
                self.known.get((item.role, item.name), CONSTANT)
                if type(item) is Variable
                else self.visit(item)
            )
            for item in value.operands
        ]
        if type(value) is not Call:
            return self.untyped(value, facts)
        if type(value.callee) is AtenFunction:
            return self.aten(value, facts)
        return self.follow(value, facts)

    def primitive(self, value: Primitive) -> Fact:
        name, operands = value.name, value.operands
        if name in METADATA or name in (
            "is_present",
            "length",
            "options",
            "needs_grad",
        ):
            return CONSTANT
        if name == "fail":
            return ZERO
        if name == "let":
            local = operands[0]
            assert isinstance(local, Variable)
            self.known[local.role, local.name] = self.visit(operands[1])
            return self.visit(operands[2])
        if name == "each":
            return self.visit(operands[2])
        if name in ("convert", "some", "unwrap"):
            return self.visit(operands[0])
        facts = list(map(self.visit, operands))
        if name in ("list", "tuple"):
            degrees = {fact.degree for fact in facts} - {Degree.ZERO}
            if len(degrees) > 1:
                return _unjudged(facts)._replace(items=tuple(facts))
            flaw = next((fact.flaw for fact in facts if fact.flaw), None)
            return Fact(
                max(degrees, default=Degree.ZERO), _reads(facts), flaw, (*facts,)
            )
        if name in ("get", "item"):
            position, items = operands[1], facts[0].items
            if items and type(position) is Literal and 0 <= position.value < len(items):
                return items[int(position.value)]
            return facts[0]._replace(items=None)
        if name == "if":
            return self.choice(value, *facts)
        if name == "repeat":
            return facts[0]._replace(items=None)
        return self.operator(name, value, facts)

    def choice(
        self, value: Value, condition: Fact, then: Fact, otherwise: Fact
    ) -> Fact:
        if condition.reads:
            return Fact(Degree.UNKNOWN, _reads((condition, then, otherwise)))
        fact = self.either(value, then, otherwise)
        if any(
            type(item) is Primitive and item.name == "fail" for item in value.operands
        ):
            # To refuse a gradient that is present is to take care of it.
            tested = [
                self.visit(item)
                for item in walk(value.operands[0])
                if type(item) is Variable and item.role is not Role.LET
            ]
            return fact._replace(reads=_reads((fact, *tested)))
        return fact

    def either(self, value: Value, then: Fact, otherwise: Fact) -> Fact:
        reason = "one branch does not depend on {}"
        if then.items and otherwise.items and len(then.items) == len(otherwise.items):
            pairs = zip(then.items, otherwise.items, strict=True)
            items = tuple(self.either(value, *pair) for pair in pairs)
            return _unjudged(items)._replace(items=items)
        if otherwise == ZERO or then == ZERO:
            return then if otherwise == ZERO else otherwise
        return self.sum(value, (then, otherwise), reason)

    def aten(self, call: Call, facts: list[Fact]) -> Fact:
        name = call.callee.schema.name.removesuffix("_")
        is_constant = facts.count(CONSTANT) == len(facts)
        if is_constant and "zero" not in name and "empty" not in name:
            return CONSTANT  # Most calls, whose records then need no reading.
        record = record_of(call)
        if record is None:
            is_backward = name.endswith("_backward") and facts
            takes_gradient = is_backward and "grad" in call.schema.arguments[0].name
            return self.linear(call, facts) if takes_gradient else _unjudged(facts)
        if record.constant == "empty":
            return _NO_TERM
        if record.terms == ():
            return ZERO
        if is_constant:
            return CONSTANT
        if record.terms is None and record.constant in ("shape", "finite"):
            return CONSTANT
        if name in ("eq", "ne") and ZERO in facts:
            return CONSTANT  # Scaling moves no zero.
        mode = call.operand("rounding_mode") if record.unless else None
        is_rounded = mode and (is_literal(mode, "floor") or is_literal(mode, "trunc"))
        if is_rounded or (name == "to" and rounds(call)):
            return self.flawed(call, facts, "this rounds {}")
        if linearity := linearity_of(call):
            return self.terms(call, record, linearity, facts)
        if record.terms or record.is_nearly_linear:
            return self.linear(call, facts)
        return self.nonlinear(name, call, facts, record)

    def terms(
        self, call: Call, record: Record, linearity: Linearity, facts: list[Fact]
    ) -> Fact:
        terms: list[Fact] = []
        for places in linearity.terms:
            factors = _flattened([facts[at] for at in places])
            if places[1:] or linearity.multiplies_items:
                terms.append(self.product(call, factors))
            else:
                terms += factors
        others = [*map(facts.__getitem__, linearity.others)]
        if record.constant != "shape" and any(map(_READS, others)):
            name = call.schema.name
            is_scaled = record.kind == "elementwise" or name.endswith("_data")
            if is_scaled and linearity.terms == ((0,),):
                return self.quotient(name, call, facts)
            return self.product(call, [_unjudged(terms), _unjudged(others)])
        if len(terms) < 2:
            return terms[0] if terms else CONSTANT
        names = call.schema.by_name
        # A weight such as `beta` may be zero, which removes a term.
        is_weighted = "beta" in names or "tensor1" in names
        if (is_weighted and any(fact != CONSTANT for fact in others)) or (
            terms[0] == CONSTANT
            and any(name in names for name in _OVERWRITING)
            and "add" not in call.schema.name
        ):
            return _unjudged(facts)
        return self.sum(call, terms, _SUM)

    def untyped(self, value: Value, facts: list[Fact]) -> Fact:
        """A C++ helper's call, or an operator or a method on what one returns."""
        node = value.origin and syntax.ungrouped(value.origin)
        if isinstance(node, syntax.Binary) and len(facts) == 2:
            return self.operator(node.operator, value, facts)
        if isinstance(node, syntax.Unary) and node.operator == "-":
            return self.linear(value, facts)
        if not isinstance(node, syntax.Call):
            return _unjudged(facts)
        if not facts:
            return ZERO  # With nothing to work on, a helper is there to raise.
        name = getattr(node.function, "name", "").removesuffix("_symint")
        if not isinstance(node.function, syntax.Attribute):
            is_linear = name.endswith("_backward") and not any(map(_READS, facts[1:]))
            return facts[0] if is_linear and facts[0].reads else _unjudged(facts)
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
            return _unjudged(facts)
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
            return _unjudged(facts)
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
        earlier = next((fact.flaw for fact in _flattened(facts) if fact.flaw), None)
        reason = f"`{callee.name}` is not linear in {{}}"
        flaw = earlier or Flaw(reason, self.formula, call.origin)
        return _with_flaw(self.followed[key], flaw)

    def operator(self, name: str, value: Value, facts: list[Fact]) -> Fact:
        """On numbers, or on what a C++ helper returns."""
        if name in ("+", "-"):
            return self.sum(value, facts, _SUM)
        if name in ("*", "@"):
            return self.product(value, facts)
        if name == "/":
            return self.quotient(name, value, facts)
        is_linear = name in ("negate", "conjugate")
        return self.linear(value, facts) if is_linear else _unjudged(facts)

    def linear(self, value: Value, facts: list[Fact]) -> Fact:
        """For what is linear in its first operand."""
        if not any(map(_READS, facts[1:])):
            return facts[0]._replace(items=None) if facts[0].items else facts[0]
        return self.product(value, [_unjudged(facts[:1]), _unjudged(facts[1:])])

    def quotient(self, name: str, value: Value, facts: list[Fact]) -> Fact:
        """For what is linear in its first operand, and not in its second."""
        if len(facts) < 2 or facts[1].degree is not Degree.LINEAR:
            return self.linear(value, facts)
        if name == "/" or "div" in name:
            return self.flawed(value, facts, "this divides by {}")
        reason = f"`{name}` can take {{}} as its first argument only"
        return self.flawed(value, facts, reason)

    def nonlinear(
        self, name: str, value: Value, facts: list[Fact], record: Record
    ) -> Fact:
        if is_nonlinear(record) and any(fact.degree is Degree.LINEAR for fact in facts):
            return self.flawed(value, facts, f"`{name}` is not linear in {{}}")
        return _unjudged(facts)

    def product(self, value: Value, factors: Sequence[Fact]) -> Fact:
        if ZERO in factors:
            return ZERO
        dependent = list(filter(_READS, factors))
        if len(dependent) < 2:
            return dependent[0] if dependent else CONSTANT
        worst = max(dependent, key=_DEGREE)
        if worst.degree is Degree.LINEAR:
            return self.flawed(value, dependent, "both factors depend on {}")
        return Fact(worst.degree, _reads(dependent), worst.flaw)

    def sum(self, value: Value, terms: Sequence[Fact], reason: str) -> Fact:
        # Of two terms that read nothing, the constant is the one that counts.
        worst = max(terms, key=lambda fact: (fact != _NO_TERM, fact.degree))
        if worst.degree is Degree.LINEAR and any(
            [term.degree is Degree.CONSTANT for term in terms]
        ):
            return self.flawed(value, terms, reason)
        return Fact(worst.degree, _reads(terms), worst.flaw)

    def flawed(self, value: Value, facts: Sequence[Fact], reason: str) -> Fact:
        if not any(fact.degree in (Degree.LINEAR, Degree.NONLINEAR) for fact in facts):
            return _unjudged(facts)
        earlier = next((fact.flaw for fact in facts if fact.flaw), None)
        flaw = earlier or Flaw(reason, self.formula, value.origin)
        return Fact(Degree.NONLINEAR, _reads(facts), flaw)


def is_nonlinear(record: Record | None) -> bool:
    """A composite of no known kind may be linear for some values of its options."""
    if record is None or record.terms is not None or record.is_nearly_linear:
        return False
    return bool(record.kind) or ("body" not in record.fields and not record.is_view)


def _with_flaw(fact: Fact, flaw: Flaw | None) -> Fact:
    items = fact.items and tuple(_with_flaw(item, flaw) for item in fact.items)
    is_flawed = fact.degree is Degree.NONLINEAR
    return Fact(fact.degree, fact.reads, flaw if is_flawed else None, items)
