"""Works out how a value depends on chosen variables, such as the incoming gradients."""

from __future__ import annotations

import math
from collections.abc import Sequence
from enum import IntEnum
from functools import cache
from operator import attrgetter
from typing import NamedTuple

from derivgen.checks.algebra import OPERATORS, SHAPES, TAKES_A_MODEL, Shape, is_term
from derivgen.checks.survey import Bodies
from derivgen.frontend.formula import tree
from derivgen.frontend.resolve.conversions import default_of
from derivgen.frontend.resolve.members import METADATA
from derivgen.frontend.spec import types
from derivgen.frontend.spec.model import Formula, Op
from derivgen.ir.values import (
    Call,
    Literal,
    Primitive,
    Role,
    Value,
    Variable,
    walk,
)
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
    node: tree.Node | None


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
_NO_VALUES = (Shape.ZEROS, Shape.EMPTY)
_WITH_TERMS = (Shape.SUM, Shape.OVERWRITE, Shape.FILL)
# The added term, then the two factors.
_AFFINE_POSITIONS = {Shape.ADDS_PRODUCT: (0, 1, 2), Shape.ADDS_BIAS: (2, 0, 1)}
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
        if name in METADATA or name in ("is_present", "length", "options"):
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
        return self.apply(OPERATORS.get(name), name, value, facts)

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
        schema = call.callee.schema
        name = schema.name.removesuffix("_")
        shape = SHAPES.get(name)
        if facts.count(CONSTANT) == len(facts) and shape not in _NO_VALUES:
            return CONSTANT
        if name in TAKES_A_MODEL:
            facts = facts[:1]
        if shape in _WITH_TERMS:
            kinds = [is_term(schema.arguments[at]) for at in call.positions]
            pairs = list(zip(facts, kinds, strict=True))
            terms = _flattened([fact for fact, is_added in pairs if is_added])
            if shape is Shape.FILL:
                return terms[-1] if terms else CONSTANT
            places = [fact for fact, is_added in pairs if not is_added and fact.reads]
            if places:
                return self.product(call, [*places, _unjudged(terms)])
            facts = terms
        elif shape is Shape.ADDS_PRODUCT or shape is Shape.ADDS_BIAS:
            return self.affine(call, facts, shape)
        elif not any(map(_READS, facts)):
            pass
        elif name in ("eq", "ne") and ZERO in facts:
            return CONSTANT  # Scaling moves no zero.
        elif name == "pow" and getattr(call.operands[1], "value", None) == 1:
            shape = Shape.LINEAR
        elif name in ("to", "div", "divide") and any(map(_rounds, call.operands[1:])):
            return self.flawed(call, facts, "this rounds {}")
        elif shape is None and name.endswith(("_backward", "_backward_data")):
            is_gradient = schema.arguments[0].name.startswith("grad")
            shape = Shape.LINEAR if is_gradient else None
        return self.apply(shape, name, call, facts)

    def affine(self, call: Call, facts: list[Fact], shape: Shape) -> Fact:
        given = dict(zip(call.positions, facts, strict=True))
        term, *factors = (given.get(at, ZERO) for at in _AFFINE_POSITIONS[shape])
        # A weight such as `beta` may be zero, which removes a term.
        if shape is Shape.ADDS_PRODUCT and any(fact != CONSTANT for fact in facts[3:]):
            return _unjudged(facts)
        terms = term, self.product(call, factors)
        return self.sum(call, terms, "one term does not depend on {}")

    def untyped(self, value: Value, facts: list[Fact]) -> Fact:
        """A C++ helper's call, or an operator or a method on what one returns."""
        node = value.origin and tree.ungrouped(value.origin)
        shape, name = None, ""
        if isinstance(node, tree.Binary) and len(facts) == 2:
            shape = OPERATORS.get(node.operator)
        elif isinstance(node, tree.Unary) and node.operator == "-":
            shape = Shape.LINEAR
        elif isinstance(node, tree.Call) and not facts:
            return ZERO  # With nothing to work on, a helper is there to raise.
        elif isinstance(node, tree.Call):
            name = getattr(node.function, "name", "").removesuffix("_symint")
            if isinstance(node.function, tree.Attribute):
                shape = SHAPES.get(name.removesuffix("_"))
                # Without a schema, a term cannot be told from an index.
                if shape in _WITH_TERMS or shape in _AFFINE_POSITIONS:
                    shape = None
            elif name.endswith("_backward") and not any(map(_READS, facts[1:])):
                shape = Shape.LINEAR if facts[0].reads else None
        return self.apply(shape, name, value, facts)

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

    def apply(
        self, shape: Shape | None, name: str, value: Value, facts: list[Fact]
    ) -> Fact:
        if shape is None or not facts:
            return ZERO if shape is Shape.ZEROS else _unjudged(facts)
        if shape is Shape.PRODUCT:
            return self.product(value, _flattened(facts[name == "einsum" :][:2]))
        if shape is Shape.LINEAR or shape is Shape.QUOTIENT:
            if not any(map(_READS, facts[1:])):
                return facts[0]._replace(items=None) if facts[0].items else facts[0]
            if shape is Shape.QUOTIENT and facts[1].degree is Degree.LINEAR:
                reason = f"`{name}` can take {{}} as its first argument only"
                if name == "/" or "div" in name or not name:
                    reason = "this divides by {}"
                return self.flawed(value, facts, reason)
            return self.product(value, [_unjudged(facts[:1]), _unjudged(facts[1:])])
        if shape is Shape.SUM or shape is Shape.OVERWRITE:
            if shape is Shape.OVERWRITE and facts[0] == CONSTANT:
                return _unjudged(facts)
            return self.sum(value, facts, "one term does not depend on {}")
        if shape is Shape.NONLINEAR:
            if any([fact.degree is Degree.LINEAR for fact in facts]):
                return self.flawed(value, facts, f"`{name}` is not linear in {{}}")
            return _unjudged(facts)
        if shape is Shape.ZEROS:
            return ZERO
        return _NO_TERM if shape is Shape.EMPTY else CONSTANT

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


def _rounds(operand: Value) -> bool:
    """Whether `operand` is a rounding mode, or a dtype of whole numbers or of 8 bits."""
    if type(operand) is Primitive and operand.name == "some":
        operand = operand.operands[0]
    if type(operand) is not Literal:
        return False
    if operand.type == types.DTYPE:
        return str(operand.value).startswith(("bool", "int", "uint", "float8"))
    return operand.value in ("floor", "trunc")


def _with_flaw(fact: Fact, flaw: Flaw | None) -> Fact:
    items = fact.items and tuple(_with_flaw(item, flaw) for item in fact.items)
    is_flawed = fact.degree is Degree.NONLINEAR
    return Fact(fact.degree, fact.reads, flaw if is_flawed else None, items)
