"""Gives an entry the gradients and the tangents that it asks for with `auto`."""

from collections.abc import Collection, Mapping, Sequence

from derivgen.autodiff.context import CannotDerive, Context, moving_operands
from derivgen.autodiff.forward import Forward, transposed
from derivgen.autodiff.modelling import Model
from derivgen.autodiff.native import NativeReverse
from derivgen.autodiff.proof import check_linear
from derivgen.autodiff.pullbacks import Pullback
from derivgen.autodiff.reverse import Part, Reverse
from derivgen.autodiff.writes import Purified
from derivgen.ir import types
from derivgen.ir.facts import draws, is_boolean, record_of
from derivgen.ir.graph import in_order
from derivgen.ir.guards import ALWAYS, Guard
from derivgen.ir.resolved import ResolvedOp
from derivgen.ir.spec import Formula, Op
from derivgen.ir.values import TRUE, Role, Value, absent, choice, name_of, of, role_of
from derivgen.link.definitions import let_sources
from derivgen.link.linked import items_of, result_of
from derivgen.link.linker import Source, link

_OF_PRESENCE = "is_present", "any_present"


def outputs_in(op: Op, whole: Value, is_reference: bool = False) -> dict[int, Value]:
    """What a forward or a reference gives, by the position of each output."""
    positions = list(range(len(op.schema.returns)))
    whole = result_of(whole)
    items = items_of(whole)
    if name_of(whole) == "list" and len(op.public_schema.returns) > 1:
        items = list(whole.operands)
    if is_reference and len(items) != len(positions):
        positions = [at for at in positions if at not in op.hidden_positions]
    fits = len(items) == len(positions) and all(
        item.type.has_tensors == op.outputs[at].type.has_tensors
        or item.type == types.NEVER
        for at, item in zip(positions, items, strict=True)
    )
    if is_reference and not fits:
        raise CannotDerive("the `reference` does not give what the op returns", whole)
    return dict(zip(positions, items, strict=False))


def _is_step(value: Value) -> bool:
    record = record_of(value)
    if not record or record.constant != "true" or is_boolean(value):
        return False
    return record.kind == "elementwise" or draws(value)


def _recorded_operands(value: Value) -> Sequence[Value]:
    """Those to which autograd's graph would lead."""
    return value.operands if _is_step(value) else moving_operands(value)


class Deriver:
    def __init__(self, context: Context) -> None:
        self.context = context
        self.add = context.graph.add
        self._pullbacks: dict[tuple[Value, Value], Pullback] = {}
        self._under_way: list[Op] = []

    def pullback(self, call: Value, result: Value) -> Pullback:
        key = self.add(call), result
        if key not in self._pullbacks:
            self._pullbacks[key] = Pullback(self.context, *key, self._of_callee)
        return self._pullbacks[key]

    def gradients(
        self,
        seeds: Sequence[tuple[Value, Value, Guard]],
        inputs: Collection[Value],
        is_exact: bool = False,
        is_native: bool = False,
        is_narrow: bool = False,
    ) -> dict[Value, Value]:
        """`seeds` holds outputs, each with its cotangent and when that is there.

        Unless `is_exact`, a gradient may be left for the engine to sum to its size.
        With `is_native`, it may call ATen's backward kernels. With `is_narrow`, the cotangents
        are to be broadcast to their outputs.
        """
        context = self.context
        model = Model(context, [self.add(seed[0]) for seed in seeds], frozenset(inputs))
        reverse = (NativeReverse if is_native else Reverse)(model, self.pullback)
        for output, cotangent, _ in () if is_narrow else seeds:
            context.alike(cotangent, self.add(output))
        found = reverse.run(
            (root, Part(cotangent, guard, is_narrow=is_narrow))
            for root, (_, cotangent, guard) in zip(model.roots, seeds, strict=True)
        )
        # Autograd gives zeros through a step, such as `round`, and None where nothing leads.
        steps = filter(_is_step, in_order(model.roots, _recorded_operands))
        zeroed = set(in_order([*steps, *reverse.zeroed], _recorded_operands))
        gradients = {}
        for input in inputs:
            value: Value = absent(types.OPTIONAL_TENSOR)
            if input.type.required.is_list or input in zeroed:
                value = context.zeros(input)
            if input in found:
                total = reverse.total(input, found[input], is_exact)
                value = choice(
                    context.guards.condition(total.guard), total.value, value
                )
            gradients[input] = self.add(value)
        return gradients

    def tangents(
        self, outputs: Sequence[Value], seeds: Mapping[Value, Value]
    ) -> list[Value | None]:
        """`seeds` holds the tangent of each input."""
        context = self.context
        model = Model(context, list(map(self.add, outputs)), frozenset(seeds), True)
        own = {input: context.alike(seed, input) for input, seed in seeds.items()}
        return list(map(Forward(model, self.pullback, own).of, model.roots))

    def transposed(
        self,
        pairs: Sequence[tuple[Value, Value]],
        cotangents: Sequence[Value],
        forward: Collection[Value],
    ) -> list[Value | None]:
        """`pairs` holds backward formulas, each with the tangent of its argument."""
        known: dict[Value, Value] = {}
        for value in in_order(gradient for gradient, _ in pairs):
            name = name_of(value)
            is_there = name in _OF_PRESENCE and value.operands[0] in cotangents
            is_needed = role_of(value) is Role.NEEDS
            # With gradients enabled, it takes the branch that can be differentiated.
            if is_there or is_needed or name in ("retains_graph", "is_grad_enabled"):
                known[value] = TRUE
        gradients = self.context.graph.substitute([pair[0] for pair in pairs], known)
        check_linear(self.context, gradients, cotangents, forward)
        pairs = list(zip(gradients, (pair[1] for pair in pairs), strict=True))
        return transposed(self.context, self.pullback, pairs, cotangents)

    def reference(
        self, entry: ResolvedOp, known: Mapping[Value, Value]
    ) -> dict[int, Value]:
        op = entry.op
        if not entry.reference or not isinstance(op.reference, Formula):
            raise CannotDerive(
                "the `reference` is a Python function, which derivgen cannot see into"
            )
        whole = self._pure(entry, Source(entry.reference, op.reference), known)
        return outputs_in(op, whole, is_reference=True)

    def _pure(
        self, entry: ResolvedOp, source: Source, known: Mapping[Value, Value]
    ) -> Value:
        graph, callees = self.context.graph, self.context.callees
        lets = let_sources(entry.variants[0].lets, [source.value], known)
        linked = link(graph, callees, [source], lets, known, expands=True)
        (whole,) = linked.values
        return Purified(graph, {}).read(whole) if linked.has_writes else whole

    def _of_callee(
        self,
        entry: ResolvedOp,
        arguments: Mapping[Value, Value],
        cotangents: Mapping[int, Value],
        names: Sequence[str],
    ) -> dict[str, Value]:
        """The `auto` gradients of an op that has formulas of its own too."""
        op, context = entry.op, self.context
        if op in self._under_way or not (op.reference or entry.forward):
            raise CannotDerive(f"`{op.name}` has nothing to derive its gradients from")
        inputs = {name: of(Role.ARGUMENT, op.schema.by_name[name]) for name in names}
        known = dict(arguments)
        known |= {item: context.stand_in(arguments[item]) for item in inputs.values()}
        self._under_way.append(op)
        try:
            if op.reference:
                outputs = self.reference(entry, known)
            else:
                assert entry.forward
                source = Source(entry.forward, op.forward)
                outputs = outputs_in(op, self._pure(entry, source, known))
            seeds = [(outputs[at], seed, ALWAYS) for at, seed in cotangents.items()]
            found = self.gradients(seeds, [known[item] for item in inputs.values()])
        finally:
            self._under_way.pop()
        stand_ins = {known[item]: arguments[item] for item in inputs.values()}
        values = context.graph.substitute(list(found.values()), stand_ins)
        return dict(zip(inputs, values, strict=True))
