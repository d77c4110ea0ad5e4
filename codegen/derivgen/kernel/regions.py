"""Compiles a function's regions. Each output becomes `the kernels' if they ran else ATen's`."""

from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from derivgen.ir import types
from derivgen.ir.graph import in_order, up_to
from derivgen.ir.guards import Guard
from derivgen.ir.values import (
    FALSE,
    TRUE,
    Call,
    Role,
    Value,
    Variable,
    absent,
    choice,
    element,
    name_of,
    primitive,
    with_operands,
)
from derivgen.kernel import ir
from derivgen.kernel.arguments import Form
from derivgen.kernel.calls import kept_in_some_calls
from derivgen.kernel.conditions import Conditions
from derivgen.kernel.facts import Refusal, facts
from derivgen.kernel.launches import Launches, Output, Step, terms_in
from derivgen.kernel.loops import Kernel
from derivgen.kernel.lowering import Lowering, Scope, form_of
from derivgen.kernel.native import Native
from derivgen.kernel.partition import Group, Partition
from derivgen.kernel.signatures import Signature
from derivgen.kernel.specialization import Specialization
from derivgen.kernel.tensors import Tensor
from derivgen.plan.model import Program

_HARMLESS = ("list", "edge", "is_present", "convert", "slice", "is_differentiating")


class Variant(NamedTuple):
    """A region under one signature."""

    signature: Signature
    steps: Sequence[Step]
    is_transposed: bool = False  # Its loops are in the order of channels-last memory.

    @property
    def title(self) -> str:
        return str(self.signature) + ", transposed" * self.is_transposed


@dataclass(frozen=True, eq=False)
class Region:
    name: str  # Such as `rms_norm_backward`. Unique in the library.
    arguments: tuple[ir.Symbol, ...]
    num_outputs: int
    variants: tuple[Variant, ...]  # The first whose guard holds runs.
    calls: tuple[str, ...]  # The ATen functions that it stands for.
    is_for_tangents: bool

    @property
    def kernels(self) -> dict[Kernel, str]:
        """Each with its name."""
        steps = (step for variant in self.variants for step in variant.steps)
        found = [step for step in steps if isinstance(step, Kernel)]
        suffixes = (f"_kernel{at}" if found[1:] else "" for at in range(len(found)))
        return {kernel: self.name + next(suffixes) for kernel in found}


@dataclass(slots=True, eq=False, repr=False)
class RegionCall(Value):
    """Tries a region on its arguments. It gives whether it ran, and then the outputs."""

    region: Region

    @property
    def operation(self) -> Hashable:
        return self.region


class Regions:
    def __init__(
        self,
        title: str,
        program: Program,
        scope: Scope,
        conditions: Conditions,
        specializations: Sequence[Specialization],
        may_transpose: bool,
    ) -> None:
        # Whether a twin is worth its time to compile.
        self.may_transpose = may_transpose
        self.title, self.program, self.scope = title, program, scope
        self.graph, self.conditions = program.graph, conditions
        self.specializations = specializations
        lowerings = [item.lowerings[title] for item in specializations]
        self.partition = Partition(program.roots, lowerings, conditions)
        # Why a group has no kernel under a signature.
        self.failures: list[tuple[Group, Specialization, Refusal]] = []
        self.successes: list[tuple[Group, Specialization, Variant]] = []

    def fused(
        self, names: Iterator[str], natives: Mapping[Value, Native]
    ) -> Program | None:
        calls: dict[Value, tuple[Value, int]] = {}
        for group in self.partition.groups:
            if call := self._call(group, names):
                calls |= {
                    value: (call, at) for at, value in enumerate(group.outputs, 1)
                }
        if not calls:
            return None
        natives = {at: own for at, own in natives.items() if self._fits(at, own, calls)}
        new: dict[Value, Value] = {}

        def parts(value: Value) -> list[Value]:
            return [
                *calls.get(value, ())[:1],
                *value.operands,
                *natives.get(value, ())[:2],
            ]

        def has_run(output: Value) -> Value:
            flag = self.graph.add(element(new[calls[output][0]], 0))
            return self.graph.named(flag, "is_fused")

        for value in in_order(self.program.roots, parts):
            operands = [new[item] for item in value.operands]
            is_marker = name_of(value) == "gradient"
            new[value] = (
                operands[0]
                if is_marker
                else self.graph.add(with_operands(value, operands))
            )
            if native := natives.get(value):
                either = choice(new[native.test], new[value], new[native.value])
                # A kernel that does a part of the plain maths is not passed over.
                for output in filter(calls.__contains__, native.replaced[:-1]):
                    either = choice(has_run(output), new[value], either)
                new[value] = self.graph.add(either)
            if value in calls:
                output = element(new[calls[value][0]], calls[value][1])
                either = primitive("if", value.type, has_run(value), output, new[value])
                either.label = None if is_marker else value.label
                either.formula = new[value].formula
                new[value] = self.graph.add(either)
        return self.program.with_roots(map(new.__getitem__, self.program.roots))

    def _fits(self, value: Value, native: Native, outputs: Collection[Value]) -> bool:
        """Whether each output of a region that `native` asks for is there wherever `value` is."""
        conditions, plain = self.conditions, set(in_order([value]))
        read = up_to(native[:2], outputs)
        asked = {at for at in (*read, *native.replaced) if at in outputs}
        return value in conditions.needs and all(
            output in plain
            and conditions.guards.implies(
                conditions.needs[value], conditions.wanted(group.outputs)[output]
            )
            for group in self.partition.groups
            if value not in group.members
            for output in asked.intersection(group.outputs)
        )

    def _call(self, group: Group, names: Iterator[str]) -> Value | None:
        guards, needs = self.conditions.guards, self.conditions.needs
        whole = guards.any(needs[value] for value in group.outputs)
        flags = {
            value: TRUE if guards.implies(whole, guard) else guards.condition(guard)
            for value, guard in self.conditions.wanted(group.outputs).items()
        }
        variants: dict[tuple[object, ...], Variant] = {}
        for item in self.specializations:
            lowered = partial(self._lowered, group, item, flags)
            has_one_order = item.signature.default or item.signature.is_block
            if self.may_transpose and not has_one_order:
                with suppress(Refusal):
                    steps, _ = item.attempt(partial(lowered, is_transposed=True))
                    variants[item, True] = Variant(item.signature, steps, True)
            try:
                steps, _ = item.attempt(partial(lowered, is_transposed=False))
            except Refusal as error:
                self.failures.append((group, item, error))
                continue
            guard = tuple(step for step in steps if isinstance(step, tuple))
            variant = variants.setdefault(guard, Variant(item.signature, steps))
            self.successes.append((group, item, variant))
        if not variants:
            return None
        terms = (
            term
            for at in variants.values()
            for step in at.steps
            for term in terms_in(step)
        )
        known, read = self.scope.handles.values, set(ir.in_order(terms))
        handles = sorted(
            filter(read.__contains__, known),
            key=lambda at: (not known[at].type.is_tensor, at.name),
        )
        arguments = [self._guarded(known[handle], whole) for handle in handles]
        # Whether an argument is needed may depend on the sizes of an output.
        if not set(group.outputs).isdisjoint(in_order(arguments)):
            return None
        calls = (str(at.aten_name) for at in group.members if type(at) is Call)
        region = Region(
            next(names),
            tuple(handles),
            len(flags),
            tuple(variants.values()),
            tuple(calls),
            self.title.startswith("tangents"),
        )
        type_ = types.Type(
            types.REGION_RESULT, (types.BOOL, *[types.TENSOR] * len(flags))
        )
        call = RegionCall(type_, tuple(arguments), region)
        call.label = "fused"
        return call

    def _boundary(self, group: Group, survey: Lowering) -> dict[Value, Form | None]:
        """What the node computes before the region, with the shapes that it will have."""
        partition, boundary = self.partition, dict[Value, Form | None]()
        for value in survey.reads:
            is_earlier = (
                value in partition.outputs and partition.ready[value] <= group.stage
            )
            is_own = value.operands and value in self.scope.values
            if is_own and (is_earlier or value not in partition.reads):
                tensor = survey.known.get(value)
                form = form_of(tensor) if isinstance(tensor, Tensor) else None
                boundary[value] = survey.forms.get(value, form)
        return boundary

    def _lowered(
        self,
        group: Group,
        specialization: Specialization,
        flags: Mapping[Value, Value],
        is_transposed: bool,
    ) -> list[Step]:
        survey = specialization.lowerings[self.title]
        boundary = self._boundary(group, survey)
        lowering = Lowering(
            self.scope, survey.signature, specialization.outputs, boundary
        )
        outputs = []
        for position, (value, flag) in enumerate(flags.items()):
            wanted = flag == TRUE or ir.op("flag", self.scope.handles[flag])
            if value in survey.opaque or not isinstance(
                survey.known.get(value), Tensor
            ):
                reason = str(survey.opaque.get(value, "it takes another branch"))
                facts().require(ir.op("not", wanted), reason)
            else:
                is_gradient = name_of(value) == "gradient"
                name = self.scope.names.get(value) or value.label or "result"
                outputs.append(
                    Output(position, name, lowering[value], wanted, is_gradient)
                )
        is_late = (
            self.partition.ready.get(at, 0) > group.stage
            for at in lowering.known
            if at in boundary
        )
        facts().require(bool(outputs) and not any(is_late), "it takes another branch")
        is_forward = self.title == "forward"
        return Launches(outputs, lowering.arguments, is_forward, is_transposed).steps()

    def _guarded(self, value: Value, whole: Guard) -> Value:
        """`value` where it is needed. Elsewhere it might cost, raise, or mean nothing."""
        guards, slot = self.conditions.guards, self.scope.slots.get(value)
        is_unset = slot and slot.condition != TRUE and not slot.is_tensor
        if type(value) is Variable and value.role is Role.OUTPUT:
            sources = (
                at for at, name in self.scope.names.items() if name == value.name
            )
            is_unset = any(map(kept_in_some_calls, sources))
        is_harmless = all(
            not at.operands or name_of(at) in _HARMLESS for at in in_order([value])
        )
        if value not in self.scope.values or (is_harmless and not is_unset):
            return value
        guard = guards.among(
            self.conditions.needs[value], self.conditions.tests(value).__contains__
        )
        if guards.implies(whole, guard):
            return value
        condition = guards.condition(guard)
        if value.type == types.BOOL:
            return choice(condition, value, FALSE)
        optional = types.optional(value.type)
        is_ready = value.type.is_tensor or value.type.is_optional
        given = value if is_ready else primitive("some", optional, value)
        return primitive("if", optional, condition, given, absent(optional))
