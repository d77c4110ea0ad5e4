"""Fills in an entry's `auto` formulas, and the second derivatives through its kernels."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from derivgen.autodiff.context import CannotDerive, is_kernel, is_opaque, title_of
from derivgen.autodiff.deriver import Deriver
from derivgen.autodiff.proof import Opaque
from derivgen.autodiff.simplifying import as_gradients, simplified
from derivgen.errors import CannotGenerate
from derivgen.ir import builders, types
from derivgen.ir.graph import in_order
from derivgen.ir.guards import ALWAYS
from derivgen.ir.overloads import aten
from derivgen.ir.resolved import ResolvedDefinition, ResolvedDerivatives, ResolvedOp
from derivgen.ir.spec import Definition
from derivgen.ir.supported import check_supported
from derivgen.ir.values import (
    Role,
    Value,
    absent,
    choice,
    literal,
    name_of,
    of,
    primitive,
)
from derivgen.link.linked import IS_DIFFERENTIATING, Forward, Variant


class EntryDeriver:
    def __init__(self, entry: ResolvedOp, forward: Forward, deriver: Deriver) -> None:
        self.entry = entry
        self.op = entry.op
        self.forward = forward
        self.deriver = deriver
        self.context = deriver.context
        self.context.keepable = forward.parts if self.op.schema.returns else ()

    @cached_property
    def outputs(self) -> dict[int, Value]:
        """What is differentiated: the reference if there is one, or else the forward."""
        if self.op.reference:
            return self.deriver.reference(self.entry, self.forward.lets)
        if self.forward.value is None:
            raise CannotDerive("the entry has no `forward` and no `reference`")
        return self.forward.outputs()

    def variant(
        self, resolved: ResolvedDerivatives, variant: Variant, is_native: bool
    ) -> Variant:
        derived, asked = _autos(resolved.gradients), _autos(resolved.tangents)
        gradients = self._second_order(variant)
        try:
            gradients |= self._gradients(variant, list(derived), is_native)
        except CannotDerive as error:
            moved = self.context.activity[error.cause] if error.cause else ()
            blamed = {
                at: item for at, item in derived.items() if self._input(at) in moved
            }
            raise _explained(error, "gradient", blamed or derived) from None
        tangents = dict(variant.tangents)
        try:
            tangents |= self._tangents(variant, list(derived), list(asked))
        except CannotDerive as error:
            # Under `derive: true`, only forward mode suffers.
            if not all(item.is_implied for item in asked.values()):
                raise _explained(error, "tangent", asked) from None
            for name in asked:
                message = (
                    f"the tangent of `{self.op.name}` cannot be derived, since "
                    f"{error.reason}; add `{name}: FORMULA`"
                )
                type = self.op.outputs[self.op.output_positions[name]].type
                refusal = primitive("fail", type, literal(message))
                tangents[name] = self.context.graph.add(refusal)
        order = [item.name for item in self.op.schema.arguments]
        gradients = {name: gradients[name] for name in order if name in gradients}
        return replace(
            variant, gradients=gradients, tangents=tangents, derived=tuple(derived)
        )

    def _input(self, name: str) -> Value:
        return of(Role.ARGUMENT, self.op.schema.by_name[name])

    def _output(self, position: int) -> Value:
        if position not in self.outputs:
            name = self.op.outputs[position].name
            raise CannotDerive(f"the `reference` does not give the hidden `{name}`")
        return self.outputs[position]

    def finished(
        self, values: Sequence[Value], own: Sequence[Value] = ()
    ) -> list[Value]:
        """`own` holds formulas that were written by hand, and may have effects."""
        values = self.context.without_stand_ins(values)
        outputs = self.forward.outputs().values() if self.forward.is_plain else ()
        values = simplified(self.context, values, self.forward.parts, outputs)
        known = set(in_order(own))
        for value in in_order(values):
            is_new = value not in self.forward.parts and value not in known
            if is_new and value.stamp and value.stamp.is_effect:
                reason = f"{title_of(value)} draws or writes, and backward cannot repeat that"
                raise CannotDerive(reason, value)
        try:
            check_supported(values)
        except CannotGenerate as error:
            raise CannotDerive(error.reason) from None
        return values

    def _gradients(
        self, variant: Variant, names: Sequence[str], is_native: bool = False
    ) -> dict[str, Value]:
        if not names or not variant.outputs:
            return {}
        seeds = [
            (self._output(at), of(Role.GRADIENT, self.op.outputs[at]), ALWAYS)
            for at in variant.outputs
        ]
        inputs = list(map(self._input, names))
        found = self.deriver.gradients(seeds, inputs, is_native=is_native)
        values = self.finished(list(found.values()))
        values = as_gradients(self.context, inputs, values, self.forward.parts)
        return dict(zip(names, values, strict=True))

    def _second_order(self, variant: Variant) -> dict[str, Value]:
        """Where a kernel has no derivative, the reference stands in for it."""
        gradients = dict(variant.gradients)
        if not (self.op.derives and self.entry.reference):
            return gradients
        hidden = {
            of(Role.OUTPUT, self.op.outputs[at])
            for at in self.op.hidden_positions.difference(variant.outputs)
            if self.op.outputs[at].type.has_tensors
        }
        names = [
            name
            for name, value in gradients.items()
            if any(is_opaque(part) or part in hidden for part in in_order([value]))
        ]
        try:
            found = self._gradients(variant, names)
        except CannotDerive:
            return gradients  # A second derivative then raises, and names the kernel.
        for name, value in found.items():
            chosen = choice(IS_DIFFERENTIATING, value, gradients[name])
            gradients[name] = self.context.graph.add(chosen)
        return gradients

    def _tangents(
        self, variant: Variant, derived: Sequence[str], names: Sequence[str]
    ) -> dict[str, Value]:
        positions = [self.op.output_positions[name] for name in names]
        positions = [at for at in positions if at in variant.outputs]
        if not positions:
            return {}
        terms: list[list[Value | None]] = []
        if variant.gradients:
            try:
                terms.append(self._transposed(variant, positions))
            except Opaque:
                if not self.op.reference:
                    raise
                derived = [*derived, *variant.gradients]
        if derived:
            seeds = {self._input(name): self._tangent(name) for name in derived}
            terms.append(
                self.deriver.tangents(list(map(self._output, positions)), seeds)
            )
        totals = [
            self._total(list(filter(None, items)), at)
            for at, *items in zip(positions, *terms, strict=True)
        ]
        names = [self.op.outputs[at].name for at in positions]
        values = self.finished(totals, list(variant.gradients.values()))
        return dict(zip(names, values, strict=True))

    def _tangent(self, name: str) -> Value:
        tangent = of(Role.TANGENT, self.op.schema.by_name[name])
        return self.context.alike(tangent, self._input(name))

    def _transposed(
        self, variant: Variant, positions: Sequence[int]
    ) -> list[Value | None]:
        """From the formulas that are written by hand, so that both modes agree."""
        context = self.context
        results = [of(Role.OUTPUT, self.op.outputs[at]) for at in variant.outputs]
        if self.forward.is_plain:
            for at, result in zip(variant.outputs, results, strict=True):
                context.alike(result, context.graph.add(self.forward.outputs()[at]))
        cotangents = list(map(context.stand_in, results))
        incoming = (of(Role.GRADIENT, self.op.outputs[at]) for at in variant.outputs)
        gradients = context.graph.substitute(
            list(variant.gradients.values()),
            dict(zip(incoming, cotangents, strict=True)),
        )
        pairs = list(zip(gradients, map(self._tangent, variant.gradients), strict=True))
        found = self.deriver.transposed(pairs, cotangents, self.forward.parts)
        return [found[variant.outputs.index(at)] for at in positions]

    def _total(self, terms: Sequence[Value], position: int) -> Value:
        context, output = self.context, self.op.outputs[position]
        if not terms:
            if output.type.is_list:
                return context.zeros(of(Role.OUTPUT, output))
            return context.graph.add(absent(types.OPTIONAL_TENSOR))
        if terms[1:] and output.type.is_list:
            return context.graph.add(aten("_foreach_add", *terms))
        total = aten("add", *terms) if terms[1:] else terms[0]
        if self.forward.is_plain and (given := self.forward.outputs().get(position)):
            total = _unless_masked(total, given)
        return context.graph.add(total)


def _unless_masked(tangent: Value, output: Value) -> Value:
    """What a backward kernel's `output_mask` leaves out is undefined, and has no zeros."""
    if name_of(output) == "get" and (mask := output.operands[0].operand("output_mask")):
        is_given = builders.item(mask, output.operands[1])
        return choice(is_given, tangent, absent(types.OPTIONAL_TENSOR))
    return tangent


def _autos(items: Iterable[ResolvedDefinition]) -> dict[str, Definition]:
    autos = (item for item in items if item.definition.is_auto)
    return {name: item.definition for item in autos for name in item.targets}


def _explained(
    error: CannotDerive, what: str, definitions: Mapping[str, Definition]
) -> CannotDerive:
    keys = ", ".join(f"`{name}`" for name in definitions)
    formulas = " and ".join(f"`{name}: FORMULA`" for name in definitions)
    explained = CannotDerive(f"the {what} of {keys} cannot be derived: {error.reason}")
    explained.span = error.span or next(iter(definitions.values())).formula.locate(None)
    explained.help = f"write {formulas} by hand"
    if error.cause and is_kernel(error.cause):
        explained.help += ", or give a `reference` formula"
    return explained
