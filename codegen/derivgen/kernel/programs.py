"""Fuses one function: each group's values become `loop output if the loop ran else ATen's`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from derivgen.ir import types
from derivgen.ir.facts import kind_of
from derivgen.ir.graph import in_order
from derivgen.ir.guards import ALWAYS, Guard, Guards
from derivgen.ir.shapes import SCALAR, Shapes
from derivgen.ir.values import (
    FALSE,
    Call,
    Role,
    Value,
    Variable,
    absent,
    choice,
    element,
    literal,
    name_of,
    primitive,
    with_operands,
)
from derivgen.kernel.building import Builder
from derivgen.kernel.composites import Composites, interior
from derivgen.kernel.groups import LOOP_RESULT, Group, LoopCall
from derivgen.kernel.partition import Partition, does_work
from derivgen.kernel.spelling import (
    Term,
    has_body,
    is_row_shape,
    is_slow_in_aten,
    is_total_shape,
    loop_field,
    spelt,
)
from derivgen.plan.model import Program
from derivgen.plan.scheduling import needs_of

EDGE = types.Type("gradient edge")


class Known(NamedTuple):
    """What forward shows of the shapes of a node's variables."""

    row_values: Collection[Value] = ()  # These have one value a row.
    scalars: Collection[Value] = ()  # These have no dimensions, as a loss's gradient.


class Context(NamedTuple):
    names: Iterator[str]  # For its groups.
    # The body of a composite's record, for that call. None keeps the call whole.
    body_of: Callable[[Call], Value | None]
    tied: Collection[Value] = ()  # These stay on ATen.
    known: Callable[[], Known] = Known  # Only a function that has a group asks.
    gradients: Mapping[Variable, int] = {}  # The argument of each target that is one.


def fuse_program(program: Program, context: Context) -> Program:
    """`program` itself, if it has no group."""
    calls = filter(loop_field, in_order(program.roots))
    if sum(1 + has_body(call) + is_slow_in_aten(call) for call in calls) < 2:
        return program
    return _Fusion(program, context).result() or program


class _Fusion:
    def __init__(self, program: Program, context: Context) -> None:
        self.graph = program.graph
        self.context = context
        self._test_places: dict[Value, int] = {}
        self.expansion = Composites(self.graph, context.body_of, context.tied)
        self.composites, self.tied = self.expansion.calls, self.expansion.tied
        self.program = self._with_gradients_marked(self.expansion.written_out(program))
        self.guards = Guards(self.graph, program.facts)
        self.needs, self.decided = needs_of(self.program)
        self.order = [
            item for item in in_order(self.program.roots) if item in self.needs
        ]
        self.places = {value: place for place, value in enumerate(self.order)}

    def _with_gradients_marked(self, program: Program) -> Program:
        def marked(value: Value, edge: Value, name: str) -> Value:
            places = {"if": (1, 2), "match_domain": (0,)}.get(name_of(value) or "", ())
            if places:
                operands = [
                    marked(item, edge, name) if place in places else item
                    for place, item in enumerate(value.operands)
                ]
                return self.graph.add(with_operands(value, operands))
            is_passed_on = type(value) is Variable and value.role is Role.GRADIENT
            if not is_passed_on and (
                value in self.tied or not spelt(value, self.graph)
            ):
                return value
            marker = primitive("gradient", value.type, value, edge)
            marker.label = name
            return self.graph.add(marker)

        steps = []
        for step in program.steps:
            if step.target in self.context.gradients and step.value.type.is_tensor:
                assert step.target
                edge = primitive(
                    "edge", EDGE, literal(self.context.gradients[step.target])
                )
                name = step.target.name.partition("#")[0]
                step = replace(step, value=marked(step.value, edge, name))
            steps.append(step)
        return replace(program, steps=tuple(steps))

    def _tests(self, value: Value) -> list[Value]:
        return list(
            dict.fromkeys(test for path in self.needs[value] for test, _ in path)
        )

    def _is_known_before(self, guard: Guard, place: int) -> bool:
        tests = (test for path in guard for test, _ in path)
        return all(self._place(test) < place for test in tests)

    def _place(self, test: Value) -> int:
        """Of the last call that `test` waits for."""
        if test not in self._test_places:
            self._test_places[test] = max(
                (
                    self.places.get(item, len(self.places))
                    if item.operands and item.type.has_tensors
                    else -1
                )
                for item in in_order([test])
            )
        return self._test_places[test]

    def _term(self, value: Value) -> Term | None:
        if value in self.tied or self.graph.indices(value):
            return None
        paths = (
            any(holds and name_of(test) == "is_differentiating" for test, holds in path)
            for path in self.needs[value]
        )
        term = None if all(paths) else spelt(value, self.graph)
        if term and value in self.decided:
            term = Term("same", (self.decided[value],))
        if term and term.instruction == "sum_to" and not is_row_shape(term.operands[1]):
            # Within a loop it is taken to sum nothing, which `expand` checks.
            must_sum = is_total_shape(term.operands[1]) or self._is_last(value)
            name = "total_sum_to" if must_sum else "expand"
            term = Term(name, term.operands)
        is_early = term and self._is_known_before(self.needs[value], self.places[value])
        return term if is_early else None

    def _is_last(self, value: Value) -> bool:
        """Whether a loop would do no more work on `value`."""
        terms = ((reader, spelt(reader, self.graph)) for reader in self.readers[value])
        return all(
            not term or (not does_work(term) and self._is_last(reader))
            for reader, term in terms
        )

    def result(self) -> Program | None:
        self.readers: dict[Value, list[Value]] = defaultdict(list)
        for value in self.order:
            for operand in value.operands:
                self.readers[operand].append(value)
        terms = {value: term for value in self.order if (term := self._term(value))}
        return self._fused(terms)

    def _fused(self, terms: Mapping[Value, Term]) -> Program | None:
        if not terms:
            return None
        self.partition = Partition(
            self.program.roots, terms, self._tests, self._weights()
        )
        if not self.partition.groups:
            return None
        self.homes = {
            value: group for group in self.partition.groups for value in group
        }
        self.plain: dict[Value, Value] = {}
        self.final: dict[Value, Value] = {}
        # By a group's first member.
        self.calls: dict[Value, tuple[Value, list[Value]]] = {}
        for group in self.partition.groups:
            self.calls[group[0]] = self._loop_call(group)
        order = in_order(self.program.roots, self._parts)
        if early := self._needed_before_their_loop(order):
            return self._fused({key: terms[key] for key in terms if key not in early})
        for value in order:
            self._rewrite(value)
        return self.program.with_roots(map(self.final.__getitem__, self.program.roots))

    def _needed_before_their_loop(self, order: Sequence[Value]) -> set[Value]:
        """The ATen calls that a loop stands in for may read more than the loop does."""
        places = {value: place for place, value in enumerate(order)}
        if all(
            places[part] < places[item] for item in order for part in self._parts(item)
        ):
            return set()
        early = (
            set(group).intersection(in_order([self.calls[group[0]][0]], self._parts))
            for group in self.partition.groups
        )
        return min(
            filter(None, early),
            key=lambda found: min(map(self.places.__getitem__, found)),
        )

    def _weights(self) -> dict[Value, int]:
        """An element-wise composite is one call, however long its body."""
        weights: dict[Value, int] = {}
        for marker, call in self.composites.items():
            if kind_of(call) == "elementwise":
                weights |= dict.fromkeys(interior(marker), 0) | {marker: 1}
        return weights | dict.fromkeys(filter(is_slow_in_aten, self.order), 2)

    def _loop_call(self, group: Sequence[Value]) -> tuple[Value, list[Value]]:
        """The call, over values that are yet to be rewritten, and what its outputs stand for."""
        terms = {value: self.partition.terms[value] for value in group}
        whole = self.guards.any(self.needs[value] for value in group)
        first = min(map(self.places.__getitem__, group))
        outputs = [value for value in group if value in self.partition.outputs]
        builder = Builder(
            terms,
            self.partition.frames,
            self.context.known().row_values,
            self._is_scalar,
        )
        flags = set()
        for value in reversed(outputs):
            wanted = self._wanted(value, terms, first)
            flag = (
                None
                if self.guards.implies(whole, wanted)
                else self.guards.condition(wanted)
            )
            builder.add_output(value, flag)
            flags.add(flag)
        built = builder.finish()
        reads: dict[Value, list[Guard]] = defaultdict(list)
        for value in group:
            for leaf in self.partition.leaves(value):
                reads[leaf].append(self._guard_of(leaf, value))
        arguments = (
            (
                item
                if item in flags
                else self._guarded(item, self.guards.any(reads[item]), whole)
            )
            for item in built.arguments
        )
        inner = {
            item
            for value in group
            if value in self.composites
            for item in interior(value)
        }
        calls = [
            self.composites.get(value, value) for value in group if value not in inner
        ]
        losses = (
            interior(item)
            for item, call in self.composites.items()
            if not kind_of(call)
        )
        description = Group(
            next(self.context.names),
            built.steps,
            built.outputs,
            tuple(str(call.aten_name) for call in calls if type(call) is Call),
            any(not terms.keys().isdisjoint(values) for values in losses),
        )
        result_type = types.Type(
            LOOP_RESULT, (types.BOOL, *[types.TENSOR] * len(outputs))
        )
        call = LoopCall(result_type, tuple(arguments), description)
        call.label = "fused"
        return call, outputs

    @cached_property
    def _shapes(self) -> Shapes:
        shapes = Shapes(self.graph)
        shapes.known |= dict.fromkeys(self.context.known().scalars, SCALAR)
        return shapes

    def _is_scalar(self, value: Value) -> bool:
        return value.type == types.TENSOR and self._shapes[value] == SCALAR

    def _wanted(self, value: Value, members: Collection[Value], first: int) -> Guard:
        own = self.needs[value]
        if value in self.program.roots:
            return own
        outside = self.guards.any(
            self._guard_of(value, reader)
            for reader in self.readers[value]
            if reader not in members
        )
        return outside if outside and self._is_known_before(outside, first) else own

    def _guard_of(self, operand: Value, reader: Value) -> Guard:
        """When `reader` needs `operand`."""
        guard = self.needs[reader]
        if self.graph.indices(reader):
            return self.guards.outside_loops(guard, operand)
        if name_of(reader) == "if" and reader not in self.decided:
            test, then, otherwise = reader.operands
            if (operand == then) != (operand == otherwise):
                return self.guards.both(guard, self.guards.of(test, operand == then))
        return guard

    def _guarded(self, value: Value, guard: Guard, whole: Guard) -> Value:
        """`value` where it is needed. Elsewhere it might cost, or raise."""
        parts = in_order([value])
        if self.guards.implies(whole, guard) or all(map(_is_harmless, parts)):
            return value
        condition = self.guards.condition(guard)
        if value.type == types.BOOL:
            return choice(condition, value, FALSE)
        optional = types.optional(value.type)
        is_ready = value.type.is_tensor or value.type.is_optional
        given = value if is_ready else primitive("some", optional, value)
        return primitive("if", optional, condition, given, absent(optional))

    def _group_before(self, marker: Value) -> Value | None:
        """A group within a composite's body that is tried whenever the composite is needed."""
        for value in interior(marker):
            if value in self.homes and self.guards.implies(
                self.needs.get(marker, ALWAYS), self.needs[value]
            ):
                return self.homes[value][0]
        return None

    def _parts(self, value: Value) -> Sequence[Value]:
        """A member comes after its group's call, which comes after every member's inputs."""
        if value in self.homes:
            return [*value.operands, self.calls[self.homes[value][0]][0]]
        return value.operands

    def _rewrite(self, value: Value) -> None:
        home = self.homes.get(value)
        operands = [
            (
                self.plain[item]
                if home and self.homes.get(item) is home
                else self.final[item]
            )
            for item in value.operands
        ]
        if value in self.composites:
            plain = self.expansion.original(value, operands)
            if not home and (first := self._group_before(value)):
                plain = choice(
                    element(self.final[self.calls[first][0]], 0), operands[0], plain
                )
        elif name_of(value) == "gradient":
            plain = operands[0]
        else:
            plain = with_operands(value, operands)
        self.plain[value] = self.final[value] = self.graph.add(plain)
        if home and value in (outputs := self.calls[home[0]][1]):
            call = self.final[self.calls[home[0]][0]]
            output = element(call, 1 + outputs.index(value))
            has_run = self.graph.named(self.graph.add(element(call, 0)), "is_fused")
            either = primitive("if", value.type, has_run, output, self.plain[value])
            either.label = None if name_of(value) == "gradient" else value.label
            either.formula = self.plain[value].formula
            self.final[value] = self.graph.add(either)


def _is_harmless(value: Value) -> bool:
    return not value.operands or name_of(value) in (
        "list",
        "edge",
        "is_present",
        "convert",
    )
