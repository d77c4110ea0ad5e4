"""Works out how a value depends on some *seeds*, such as the incoming gradients.

What this calls linear is so. `lint` adds guesses for what cannot be seen into, and
derivation refuses whatever is left in doubt.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import NamedTuple

from derivgen.ir import syntax
from derivgen.ir.builders import METADATA
from derivgen.ir.facts import Linearity, is_literal, linearity_of, record_of, rounds
from derivgen.ir.spec import Formula
from derivgen.ir.values import Call, Literal, Primitive, Role, Value, Variable
from derivgen.ops.records import Record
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
# It reads no seed, and is no term of a sum.
NO_TERM = Fact(Degree.UNKNOWN)
# The operands of which a primitive is a sum, or a selection.
TERMS = {
    "if": slice(1, None),
    "zero_unless": slice(1, None),
    "do": slice(-1, None),
    "each": slice(2, None),
    **dict.fromkeys(("list", "tuple", "concatenate", "add_present"), slice(None)),
    **dict.fromkeys(("own", "copy", "some", "convert", "unwrap"), slice(1)),
    **dict.fromkeys(("get", "item", "slice", "repeat", "match_domain"), slice(1)),
}
_READ_NO_VALUES = {
    *METADATA,
    "is_present",
    "any_present",
    "length",
    "options",
    "needs_grad",
}
_SUM = "one term does not depend on {}"
Environment = dict[tuple[Role, str], Fact]


def seed(name: str) -> Fact:
    return Fact(Degree.LINEAR, frozenset((name,)))


def reads_of(facts: Iterable[Fact]) -> frozenset[str]:
    return CONSTANT.reads.union(*[fact.reads for fact in facts])


def unjudged(facts: Sequence[Fact]) -> Fact:
    """The result of a function that may do anything with `facts`."""
    dependent = [fact for fact in facts if fact.reads]
    if not dependent:
        return CONSTANT
    # Given the gradient as well, it may undo a nonlinear step, such as a scale.
    if all(fact.degree is Degree.NONLINEAR for fact in dependent):
        return Fact(Degree.NONLINEAR, reads_of(dependent), dependent[0].flaw)
    return Fact(Degree.UNKNOWN, reads_of(dependent))


def first_flaw(facts: Iterable[Fact]) -> Flaw | None:
    return next((fact.flaw for fact in facts if fact.flaw), None)


def gathered(facts: Sequence[Fact]) -> Fact:
    """For a list or a tuple, whose items need not be alike."""
    degrees = {fact.degree for fact in facts} - {Degree.ZERO}
    if len(degrees) > 1:
        return unjudged(facts)._replace(items=tuple(facts))
    degree = max(degrees, default=Degree.ZERO)
    return Fact(degree, reads_of(facts), first_flaw(facts), tuple(facts))


def flattened(facts: Sequence[Fact]) -> list[Fact]:
    return [item for fact in facts for item in fact.items or (fact,)]


def read_operands(value: Value) -> Sequence[Value]:
    """Those whose values matter, and not only their shapes or their order."""
    if isinstance(value, Primitive):
        if value.name in _READ_NO_VALUES:
            return ()
        return value.operands[-1:] if value.name == "do" else value.operands
    if isinstance(value, Call) and (record := record_of(value)):
        if record.constant in ("shape", "empty"):
            factors = {name for term in record.terms or () for name in term.factors}
            pairs = value.bound()
            return [
                item
                for key, item in pairs
                if key.name in factors or not item.type.is_tensor
            ]
        if record.shape_only:
            return [
                item for key, item in value.bound() if key.name not in record.shape_only
            ]
    return value.operands


class Degrees:
    """`known` holds the seeds and the `let` values. Any other variable is a constant."""

    def __init__(self, known: Environment) -> None:
        self.known = known
        self.formula: Formula | None = None  # For flaws to point into.

    def visit(self, value: Value) -> Fact:
        if type(value) is Variable:
            return self.known.get((value.role, value.name), CONSTANT)
        if type(value) is Literal:
            return self.literal(value)
        if type(value) is Primitive and value.name == "let":
            local, bound, body = value.operands
            assert isinstance(local, Variable)
            self.known[local.role, local.name] = self.visit(bound)
            return self.visit(body)
        if type(value) is Primitive and value.name == "loop":
            return self._loop(value)
        read = read_operands(value)
        if len(read) == len(value.operands):
            facts = list(map(self.visit, read))
        else:
            facts = [
                self.visit(item) if item in read else CONSTANT
                for item in value.operands
            ]
        if type(value) is Primitive:
            return self.primitive(value, facts)
        if type(value) is Call and type(value.callee) is AtenFunction:
            return self.aten(value, facts)
        return self.other(value, facts)

    def _loop(self, loop: Primitive) -> Fact:
        """A state is what any turn may make it, and so is an item of a list."""
        _, _, states, initial, *turns = loop.operands
        keys = [
            (at.role, at.name) for at in states.operands if isinstance(at, Variable)
        ]
        facts, earlier = list(map(self.visit, initial.operands)), None
        facts += [ZERO] * (len(loop.type.items) - len(facts))
        while earlier != (earlier := [fact[:2] for fact in facts]):
            for turn in turns:
                self.known.update(zip(keys, facts, strict=False))
                whole = self.visit(turn)
                pairs = zip(facts, whole.items or [whole] * len(facts), strict=True)
                facts = [
                    self.either(loop, old, new)._replace(items=None)
                    for old, new in pairs
                ]
        return gathered(facts)

    def literal(self, value: Literal) -> Fact:
        return CONSTANT if value.value else ZERO

    def other(self, value: Value, facts: list[Fact]) -> Fact:
        """For a call of anything but ATen."""
        return unjudged(facts)

    def primitive(self, value: Primitive, facts: list[Fact]) -> Fact:
        name = value.name
        if name == "fail":
            return ZERO
        if name in ("list", "tuple"):
            return gathered(facts)
        if name == "if":
            return self.choice(value, *facts)
        if name not in TERMS:
            return self.operator(name, value, facts)
        parts = facts[TERMS[name]]
        if name in ("convert", "some", "unwrap", "do"):
            return parts[0]
        if name in ("get", "item"):
            position, items = value.operands[1], facts[0].items
            if items and type(position) is Literal and 0 <= position.value < len(items):
                return items[int(position.value)]
        return gathered(parts)._replace(items=None)

    def choice(
        self, value: Value, condition: Fact, then: Fact, otherwise: Fact
    ) -> Fact:
        if condition.reads:
            return Fact(Degree.UNKNOWN, reads_of((condition, then, otherwise)))
        return self.either(value, then, otherwise)

    def either(self, value: Value, then: Fact, otherwise: Fact) -> Fact:
        if then.items and otherwise.items and len(then.items) == len(otherwise.items):
            pairs = zip(then.items, otherwise.items, strict=True)
            return gathered([self.either(value, *pair) for pair in pairs])
        if otherwise == ZERO or then == ZERO:
            return then if otherwise == ZERO else otherwise
        return self.sum(value, (then, otherwise), "one branch does not depend on {}")

    def aten(self, call: Call, facts: list[Fact]) -> Fact:
        record = record_of(call)
        if record and record.terms == ():
            return ZERO
        if facts.count(CONSTANT) == len(facts):
            return CONSTANT
        if not record:
            return unjudged(facts)
        mode = call.operand("rounding_mode") if record.unless else None
        if rounds(call) or is_literal(mode, "floor") or is_literal(mode, "trunc"):
            return self.flawed(call, facts, "this rounds {}")
        if linearity := linearity_of(call):
            return self.terms(call, record, linearity, facts)
        return self.nonlinear(call.schema.name.removesuffix("_"), call, facts, record)

    def terms(
        self, call: Call, record: Record, linearity: Linearity, facts: list[Fact]
    ) -> Fact:
        terms = [CONSTANT] if linearity.has_constant_term else []
        for places in linearity.terms:
            factors = flattened([facts[at] for at in places])
            if linearity.multiplies_items and not facts[places[0]].items:
                terms.append(unjudged(factors))  # There may be any number of them.
            elif places[1:] or linearity.multiplies_items:
                terms.append(self.product(call, factors))
            else:
                terms += factors
        others = [facts[at] for at in linearity.others]
        if others and reads_of(others):
            name = call.schema.name
            is_scaled = record.kind == "elementwise" or name.endswith("_data")
            if is_scaled and linearity.terms == ((0,),):
                return self.quotient(name, call, facts)
            return self.product(call, [unjudged(terms), unjudged(others)])
        if len(terms) < 2:
            return terms[0] if terms else CONSTANT
        return self.sum(call, terms)

    def operator(self, name: str, value: Value, facts: list[Fact]) -> Fact:
        """On numbers, or on what a C++ helper returns."""
        if name in ("+", "-"):
            return self.sum(value, facts)
        if name in ("*", "@"):
            return self.product(value, facts)
        if name == "/":
            return self.quotient(name, value, facts)
        is_linear = name in ("negate", "conjugate")
        return self.linear(value, facts) if is_linear else unjudged(facts)

    def linear(self, value: Value, facts: list[Fact]) -> Fact:
        """For what is linear in its first operand."""
        if not reads_of(facts[1:]):
            return facts[0]._replace(items=None)
        return self.product(value, [unjudged(facts[:1]), unjudged(facts[1:])])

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
        return unjudged(facts)

    def product(self, value: Value, factors: Sequence[Fact]) -> Fact:
        if ZERO in factors:
            return ZERO
        dependent = [fact for fact in factors if fact.reads]
        if len(dependent) < 2:
            return dependent[0] if dependent else CONSTANT
        worst = max(dependent, key=lambda fact: fact.degree)
        if worst.degree is Degree.LINEAR:
            return self.flawed(value, dependent, "both factors depend on {}")
        return Fact(worst.degree, reads_of(dependent), worst.flaw)

    def sum(self, value: Value, terms: Sequence[Fact], reason: str = _SUM) -> Fact:
        # Of two terms that read nothing, the constant is the one that counts.
        worst = max(terms, key=lambda fact: (fact != NO_TERM, fact.degree))
        if worst.degree is Degree.LINEAR and any(
            [term.degree is Degree.CONSTANT for term in terms]
        ):
            return self.flawed(value, terms, reason)
        return Fact(worst.degree, reads_of(terms), worst.flaw)

    def flawed(self, value: Value, facts: Sequence[Fact], reason: str) -> Fact:
        if not any(fact.degree in (Degree.LINEAR, Degree.NONLINEAR) for fact in facts):
            return unjudged(facts)
        flaw = first_flaw(facts) or Flaw(reason, self.formula, value.origin)
        return Fact(Degree.NONLINEAR, reads_of(facts), flaw)


def is_nonlinear(record: Record | None) -> bool:
    """A composite of no known kind may be linear for some values of its options."""
    if record is None or record.terms is not None or record.is_nearly_linear:
        return False
    return bool(record.kind) or ("body" not in record.fields and not record.is_view)
