"""The backward formulas of one call: an ATen function's rule, or an op's own entry."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress

from derivgen.autodiff.context import (
    CannotDerive,
    Context,
    is_given,
    is_opaque,
    title_of,
)
from derivgen.ir.facts import is_boolean, is_zeros, linearity_of
from derivgen.ir.graph import Graph, up_to
from derivgen.ir.loops import for_each
from derivgen.ir.overloads import aten
from derivgen.ir.resolved import ResolvedDefinition, ResolvedOp
from derivgen.ir.schema import Argument
from derivgen.ir.spec import Op
from derivgen.ir.types import optional
from derivgen.ir.values import (
    Call,
    Literal,
    OperatorCall,
    Role,
    Value,
    absent,
    choice,
    element,
    literal,
    name_of,
    needs,
    of,
)
from derivgen.link.definitions import link_definitions
from derivgen.link.linked import IS_DIFFERENTIATING
from derivgen.link.linker import Source, arguments_of, link

# Derives an entry's `auto` gradients. It takes the arguments by variable, the cotangents
# by the output's position, and the names that are wanted.
Derive = Callable[
    [ResolvedOp, Mapping[Value, Value], Mapping[int, Value], Sequence[str]],
    dict[str, Value],
]


class Pullback:
    """`call` is over the values that formulas should read, and comes to `result`."""

    def __init__(
        self, context: Context, call: Value, result: Value, derive: Derive
    ) -> None:
        self.context = context
        self.call = call
        self.derive = derive
        self.entry = entry = _entry_for(context, call)
        self.variant = entry.variants[0]
        self.is_trusted = isinstance(call, Call)  # To be linear in its cotangents.
        op, add = entry.op, context.graph.add
        self.parameters: Sequence[Argument] = op.schema.arguments
        if isinstance(call, Call):
            self.parameters = [op.schema.arguments[at] for at in call.positions]
        self.outputs = self.variant.outputs
        self.hidden = op.hidden_positions.difference(self.outputs)
        self.results = [
            add(element(result, at)) if result.type.is_tuple else result
            for at in range(len(op.outputs))
        ]
        self.arguments = arguments_of(context.graph, op.schema, call)
        constants = self.variant.derivatives.non_differentiable
        # The op's own node gives its formulas no history for a constant.
        changes = {"contiguous": op.contiguous, "detach": constants}
        for function, words in () if self.is_trusted else changes.items():
            for word in words:
                parameter = op.schema.by_name.get(word.value)
                if parameter and parameter.type.has_tensors:
                    variable = of(Role.ARGUMENT, parameter)
                    value = self.arguments[variable]
                    self.arguments[variable] = self._applied(function, value)

    def _outputs(self, is_for_tangent: bool) -> list[Value]:
        """What the formulas read for each output. A hidden one may be computed again.

        Inside its caller's kernel, nothing tells the op that a gradient is wanted.
        And a hidden output has no derivative, which a second derivative would need.
        """
        entry, graph, callees = self.entry, self.context.graph, self.context.callees
        results = list(self.results)
        if self.is_trusted or not self.hidden or not entry.forward:
            return results
        is_blind = callees.reads_needs(entry.op)
        has_effects = entry.op.schema.is_mutating or callees.effect_of(entry.op)
        if not is_blind and (entry.op.reference or has_effects):
            return results
        sources = [Source(entry.closed(entry.forward))]
        (whole,) = link(graph, callees, sources, {}, self.arguments, self.call).values
        whole = self._with_needs(whole, self.arguments.values())
        for at in self.hidden:
            again = graph.add(element(whole, at))
            if is_blind:
                results[at] = again
            elif self.context.activity[again] and not is_boolean(again):
                either = choice(IS_DIFFERENTIATING, again, results[at])
                results[at] = again if is_for_tangent else graph.add(either)
        return results

    def _with_needs(self, root: Value, given: Iterable[Value]) -> Value:
        """In the callee's formulas, `needs_grad` holds of whatever may move."""
        if self.is_trusted:
            return root
        new = {item: item for item in given}
        for item in up_to([root], new):
            name = None if item in new else name_of(item)
            if name == "needs_grad" or (
                name == "requires_grad" and item.operands[0] in self.arguments.values()
            ):
                new[item] = literal(bool(self.context.activity[item.operands[0]]))
        return self.context.graph.substitute([root], new)[0]

    def _applied(self, function: str, value: Value) -> Value:
        if isinstance(value, Literal):
            return value

        def change(tensor: Value) -> Value:
            return choice(is_given(tensor), aten(function, tensor), tensor)

        return self.context.graph.add(for_each(self.context.graph, value, change))

    def places_of(self, call: Value, active: Collection[Value]) -> list[int]:
        """Those of the `active` operands of `call` through which a derivative passes."""
        constants = {word.value for word in self.variant.derivatives.non_differentiable}
        return [
            at
            for at, item in enumerate(call.operands if self.outputs else ())
            if item in active and self.parameters[at].name not in constants
        ]

    def refuse_hidden(self, position: int) -> None:
        if position in self.hidden:
            name = self.entry.op.outputs[position].name
            reason = (
                f"{title_of(self.call)} has no derivative through its hidden `{name}`"
            )
            raise CannotDerive(reason, self.call)

    def _known(self, places: Sequence[int], is_for_tangent: bool) -> dict[Value, Value]:
        op, moving = self.entry.op, [self.parameters[at] for at in places]
        known = dict(self.arguments)
        known |= {needs(item): literal(item in moving) for item in op.schema.arguments}
        outputs = (of(Role.OUTPUT, item) for item in op.outputs)
        return known | dict(zip(outputs, self._outputs(is_for_tangent), strict=True))

    def _linked(
        self, written: Sequence[ResolvedDefinition], known: Mapping[Value, Value]
    ) -> dict[str, Value]:
        graph, callees, lets = (
            self.context.graph,
            self.context.callees,
            self.variant.lets,
        )
        return link_definitions(graph, callees, written, lets, known, self.call).values

    def gradients(
        self,
        cotangents: Sequence[Value],
        places: Sequence[int],
        is_for_tangent: bool = False,
    ) -> list[Value]:
        """For the operands at `places`, given a cotangent for each of `outputs`.

        For a tangent, the callee's reference stands in for its kernels.
        """
        op, context = self.entry.op, self.context
        names = [self.parameters[at].name for at in places]
        if any(word.value not in op.schema.by_name for word in op.contiguous):
            cotangents = [self._applied("contiguous", item) for item in cotangents]
        seeds = dict(zip(self.outputs, cotangents, strict=True))
        known = self._known(places, is_for_tangent)
        known |= {of(Role.GRADIENT, op.outputs[at]): seed for at, seed in seeds.items()}
        wanted = [item for item in self.variant.gradients if {*item.targets} & {*names}]
        written = [item for item in wanted if not item.definition.is_auto]
        found = self._linked(written, known)
        for name, value in self._from_reference(found, seeds).items():
            either = choice(IS_DIFFERENTIATING, value, found[name])
            found[name] = context.graph.add(value if is_for_tangent else either)
        autos = (item for item in wanted if item.definition.is_auto)
        if derived := [name for item in autos for name in item.targets]:
            found |= self.derive(self.entry, self.arguments, seeds, derived)
        for name in names:
            if name not in found:
                what = "derivative rule" if self.is_trusted else "formula"
                reason = f"{title_of(self.call)} has no {what} for `{name}`"
                raise CannotDerive(reason, self.call)
        gradients = [found[name] for name in names]
        if self.is_trusted and len(cotangents) > 1:
            zeros = set(filter(is_zeros, map(context.graph.add, cotangents)))
            gradients = _without_terms_of(zeros, gradients, context.graph)
        return [self._finished(item, known) for item in gradients]

    def _from_reference(
        self, written: Mapping[str, Value], seeds: Mapping[int, Value]
    ) -> dict[str, Value]:
        """In place of the formulas that have no derivative, as in the callee's own node."""
        if not (self.entry.op.derives and self.entry.reference):
            return {}
        hidden = {self.results[at] for at in self.hidden}
        given = {*self.arguments.values(), *self.results, *seeds.values()}

        def is_blind(part: Value) -> bool:
            return part in hidden or (is_opaque(part) and part not in given)

        names = [
            at for at in written if any(map(is_blind, up_to([written[at]], given)))
        ]
        if names:
            with suppress(CannotDerive):
                return self.derive(self.entry, self.arguments, seeds, names)
        return {}

    def tangents(self, seeds: Mapping[int, Value]) -> list[Value] | None:
        """For each of `outputs`, if the entry writes them all out. `seeds` is by place."""
        op, context = self.entry.op, self.context
        written = [
            item
            for item in self.variant.tangents
            if not item.definition.is_auto
            and item.definition.formula.keyword != "auto_element_wise"
        ]
        names = [op.outputs[at].name for at in self.outputs]
        if not {*names} <= {name for item in written for name in item.targets}:
            return None
        if op.schema.is_mutating:  # Such formulas may write to a tangent.
            return None
        known = self._known(list(seeds), True)
        for at, item in enumerate(self.parameters):
            if item.type.has_tensors:
                tangent = seeds.get(at) or context.zeros(self.call.operands[at])
                known[of(Role.TANGENT, item)] = tangent
        found = self._linked(written, known)
        return [self._finished(found[name], known) for name in names]

    def _finished(self, derivative: Value, known: Mapping[Value, Value]) -> Value:
        derivative = self._with_needs(derivative, known.values())
        if not self.entry.condition:
            return derivative
        graph, sources = self.context.graph, [Source(self.entry.condition)]
        (holds,) = link(graph, self.context.callees, sources, {}, self.arguments).values
        return graph.add(choice(holds, derivative, absent(optional(derivative.type))))


def _without_terms_of(
    zeros: set[Value], roots: list[Value], graph: Graph
) -> list[Value]:
    """Drops what a rule adds for an unused output, since zero times infinity is NaN.

    In the rule of a function with several outputs, the terms of a sum have one shape.
    """

    def change(_: Value, value: Value) -> Value | None:
        name, operands, linearity = name_of(value), value.operands, linearity_of(value)
        if zeros.isdisjoint(operands):
            return None
        if name == "if":
            vanishes = all(item in zeros or is_zeros(item) for item in operands[1:])
        else:
            terms = linearity.terms if linearity else [()]
            vanishes = all(any(operands[at] in zeros for at in term) for term in terms)
        if vanishes:
            zeros.add(value)
        elif name == "aten.add" and len(operands) == 2 and operands[1].type.is_tensor:
            return operands[operands[0] in zeros]
        return None

    return graph.rewritten(roots, change) if zeros else roots


def _entry_for(context: Context, call: Value) -> ResolvedOp:
    title = title_of(call)
    if isinstance(call, Call):
        if entry := context.callees.records.rule_for(call):
            return entry
        raise CannotDerive(f"{title} has no derivative rule", call)
    if not isinstance(call, OperatorCall) or not isinstance(call.callee, Op):
        raise CannotDerive(f"{title} is a kernel, which derivgen cannot see into", call)
    entry = context.callees.entry_of(call.callee)
    if entry is None or len(entry.variants) > 1:
        raise CannotDerive(f"{title} has no one set of formulas", call)
    return entry
