"""Makes a missing gradient or tangent count as zero, with no guard in the formula.

Real zeros stand in for it, which keeps every shape and dtype as the formula has them.
But zero times infinity is NaN, so a product of missing values is replaced by zeros too.
`pruned` then takes out what the function's own conditions make needless.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from derivgen.autodiff.context import is_kernel, schema_of
from derivgen.autodiff.vanishing import Sources, Vanishing, is_source_item
from derivgen.ir import types
from derivgen.ir.facts import linearity_of
from derivgen.ir.graph import Graph
from derivgen.ir.overloads import aten
from derivgen.ir.values import (
    FALSE,
    Call,
    Role,
    Value,
    Variable,
    absent,
    all_of,
    any_present,
    choice,
    is_incoming,
    name_of,
    primitive,
    variable,
    with_operands,
)
from derivgen.link.bodies import body_of
from derivgen.plan.model import Program, Step

_PRIMALS = {Role.GRADIENT: Role.OUTPUT, Role.TANGENT: Role.ARGUMENT}
_MAX_TERMS = 32


def with_missing_as_zeros(program: Program) -> Program:
    """Each step also runs only if something that it reads is present."""
    vanishing = Vanishing(program.roots)
    # Within a call such as `addcdiv`, no one term could be replaced.
    bodies = {
        value: body
        for value, sources in vanishing.sources.items()
        if sources[1:] and isinstance(value, Call) and _hides_terms(value)
        if (body := body_of(program.graph, value))
    }
    if bodies:
        outermost = list(bodies.items())[-1]
        return with_missing_as_zeros(program.substituted(dict([outermost])))
    protection = _Protection(program, vanishing)
    new = program.graph.rewrite(program.roots, protection.change)
    steps = []
    for step in program.steps:
        value, condition = new[step.value], step.condition
        if (sources := vanishing.sources[step.value]) and condition != FALSE:
            condition = all_of([condition, any_present(sources)])
            value = protection.cleaned(step.value, value, sources)
        add = program.graph.add
        steps.append(Step(step.target, add(value), add(condition)))
    return replace(program, steps=tuple(steps))


class _Protection:
    def __init__(self, program: Program, vanishing: Vanishing) -> None:
        self.vanishing = vanishing
        self.supports = dict(vanishing.supports)
        self.products = set(vanishing.products)
        self.new: dict[Value, Value] = {}
        self.add = program.graph.add
        for step in program.steps:
            self._trust_last_term(step.value)

    def _trust_last_term(self, root: Value) -> None:
        """A derivative is linear. If all its terms but one vanish, so does that one."""
        while name_of(root) in ("match_domain", "do"):
            root = root.operands[0 if name_of(root) == "match_domain" else -1]
        terms = [term for term, _ in _signed_terms(root)]
        unknown = [term for term in terms if self.supports.get(term) is None]
        if len(unknown) == 1 < len(terms) and self.vanishing.sources.get(unknown[0]):
            self.supports[unknown[0]] = self.vanishing.sources[unknown[0]]
            self.products.add(unknown[0])

    def change(self, old: Value, new: Value) -> Value:
        self.new[old] = self.add(self._changed(old, new))
        return self.new[old]

    def _changed(self, old: Value, new: Value) -> Value:
        if is_incoming(old):
            assert isinstance(old, Variable)
            return _filled(old)
        if not self.vanishing.sources[old]:
            return new
        name = name_of(old)
        if name in ("is_present", "any_present"):
            return self._presence(old, old.operands[0])
        support = self.supports[old]
        operands = list(new.operands)
        # What holds no tensor reads only sizes, or a number that is not linear anyway.
        if old.type.has_tensors or old.type.is_tuple:
            for place, operand in enumerate(old.operands):
                operands[place] = self.cleaned(operand, operands[place], support)
            if (linearity := linearity_of(old)) and linearity.terms[1:]:
                for term in linearity.terms:
                    self._clean_factors(old, term, operands)
        for place in _optional_parameters(old):
            if self._is_raw(old.operands[place]):
                operands[place] = old.operands[place]
        return with_operands(new, operands)

    def _presence(self, test: Value, value: Value) -> Value:
        """A formula that asks whether a gradient is there gets the truth."""
        if name_of(value) != "if" or not self.vanishing.sources[value]:
            return with_operands(
                test, [value if self._is_raw(value) else self.new[value]]
            )
        condition, *branches = value.operands
        answers = (self.add(self._presence(test, branch)) for branch in branches)
        return choice(self.new[condition], *answers)

    @staticmethod
    def _is_raw(value: Value) -> bool:
        return is_incoming(value) or is_source_item(value)

    def cleaned(self, old: Value, new: Value, wider: Sources | None) -> Value:
        """`new`, for a place that counts whenever one of `wider` is present."""
        support = self.supports[old]
        if not support or old not in self.products or {*support} == {*(wider or ())}:
            return new
        if name_of(old) == "list":
            items = [self.cleaned(item, self.new[item], wider) for item in old.operands]
            return with_operands(new, items)
        return _zero_unless(support, new) if old.type.is_tensor else new

    def _clean_factors(
        self, call: Value, term: Sequence[int], operands: list[Value]
    ) -> None:
        """For a call such as `addcmul`, which multiplies and then adds by itself."""
        support = self.vanishing.support_of([call.operands[at] for at in term])
        if not support or {*support} == {*(self.supports[call] or ())}:
            return
        for at in term:
            if not self.supports[call.operands[at]] and operands[at].type.is_tensor:
                operands[at] = _zero_unless(support, operands[at])
        if name_of(call) in ("aten.addcdiv", "aten.addcdiv_") and 1 in term:
            ones = aten("ones_like", operands[2])
            operands[2] = choice(any_present(support), operands[2], ones)


def _hides_terms(call: Call) -> bool:
    linearity = linearity_of(call)
    if not linearity or call.stamp or call.schema.is_mutating:
        return False
    tensors = {at for at, item in enumerate(call.operands) if item.type.is_tensor}
    return len(linearity.terms) > 1 and bool(tensors.difference(*linearity.terms))


def _zero_unless(support: Sources, value: Value) -> Value:
    return primitive("zero_unless", value.type, any_present(support), value)


def _optional_parameters(value: Value) -> list[int]:
    """Where a kernel takes nothing for zero. For ATen, None may mean ones."""
    schema = schema_of(value) if is_kernel(value) else None
    parameters = schema.arguments if schema else ()
    return [at for at, item in enumerate(parameters) if item.type.is_optional]


def _filled(source: Variable) -> Value:
    primal = variable(_PRIMALS[source.role], source.name, source.type)
    is_list = source.type.required.is_list
    type = types.list_of(types.METADATA) if is_list else types.METADATA
    filled = primitive(
        "or_zeros", source.type, source, primitive("metadata", type, primal)
    )
    is_gradient = source.role is Role.GRADIENT
    name = f"grad_{source.name}" if is_gradient else f"{source.name}_tangent"
    filled.label = f"{name}_or_zeros"
    return filled


def sum_of_present(graph: Graph, tangent: Value, vanishing: Vanishing) -> Value:
    """`tangent`, with the terms that are zero left out.

    That can narrow its shape and dtype, which is harmless only here: a tangent is
    broadcast and cast to its output's.
    """
    parts = []
    for term, is_negated in _signed_terms(tangent):
        support = vanishing.supports[term]
        term = aten("neg", term) if is_negated else term
        parts.append(
            choice(any_present(support), term, absent(term.type)) if support else term
        )
    if len(parts) == 1 or len(vanishing.sources[tangent]) < 2:
        return tangent
    return graph.add(reduce(_add_present, parts))


def _add_present(first: Value, second: Value) -> Value:
    return primitive("add_present", types.TENSOR, first, second)


def _signed_terms(root: Value) -> Sequence[tuple[Value, bool]]:
    terms: list[tuple[Value, bool]] = []
    pending = [(root, False)]
    while pending:
        value, is_negated = pending.pop()
        name, operands = name_of(value), value.operands
        is_sum = name in ("aten.add", "aten.sub") and len(operands) == 2
        is_split = is_sum and operands[1].type.is_tensor and not value.stamp
        is_named = value.label and value is not root
        if is_split and not is_named and len(terms) + len(pending) < _MAX_TERMS:
            pending.append((operands[1], is_negated != (name == "aten.sub")))
            pending.append((operands[0], is_negated))
        else:
            terms.append((value, is_negated))
    return terms
