"""Divides a function's values among regions, each of which is one call of compiled code."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from derivgen.autodiff.keeping.statistics import NOUNS
from derivgen.ir.graph import in_order
from derivgen.ir.values import Value, is_incoming, name_of
from derivgen.kernel.calls import is_view, num_passes, sizes_passed_on
from derivgen.kernel.conditions import Conditions
from derivgen.kernel.lowering import Lowering

# Past these a kernel is slow to compile, and runs out of registers.
_MAX_MEMBERS, _MAX_MEMBERS_WITH_SHAPES = 250, 1200
_MAX_TENSORS = 24
_PASSING_ON = ("some", "unwrap", "convert", "do", "match_domain")


class Group(NamedTuple):
    stage: int  # It reads nothing that this stage, or a later one, gives.
    outputs: list[Value]
    # The tensors that it computes, each after those that it reads.
    members: list[Value]


def _has_tensors(value: Value) -> bool:
    return value.type.has_tensors or value.type.is_tuple


def _viewed(value: Value) -> Value:
    """The tensor that it is a view of, whichever branch is taken, or else itself."""
    if name_of(value) == "if":
        first, second = map(_viewed, value.operands[1:])
        return first if first is second else value
    return _viewed(value.operands[0]) if is_view(value) else value


def _is_reference(value: Value) -> bool:
    """Whether writing it out would copy what ATen only refers to."""
    name = name_of(value)
    if name in ("get", "item") and value.type.is_tensor:
        return is_view(value.operands[0]) or name_of(value.operands[0]) in (
            "list",
            "tuple",
        )
    if name == "if" and value.type.is_tensor:
        return _viewed(value) is not value
    is_whole = name in ("aten.squeeze", "aten.unsqueeze")
    return (
        not value.type.is_tensor
        or (is_view(value) and not is_whole)
        or name in _PASSING_ON
    )


def _is_statistic(output_name: str | None) -> bool:
    return str(output_name).removeprefix("kept_").startswith(NOUNS)


class Partition:
    """A *member* is a value that lowers. It is an output if anything else reads it."""

    def __init__(
        self,
        roots: Sequence[Value],
        lowerings: Sequence[Lowering],
        conditions: Conditions,
    ) -> None:
        self.roots, self.tests = roots, conditions.tests
        self._names = lowerings[0].scope.names
        self._is_foreseen = conditions.is_known_before
        self.is_default = bool(lowerings[0].signature.default)
        self.reads: dict[Value, dict[Value, None]] = {}  # Of the members.
        refused: set[Value] = set()
        for lowering in lowerings:
            refused |= lowering.opaque.keys() - self.reads.keys()
            for value in lowering.known:
                is_own = value.operands and value in lowering.scope.values
                if is_own and value not in refused and value not in lowering.opaque:
                    self.reads.setdefault(value, {}).update(lowering.reads[value])
        self.order = in_order(
            roots, lambda value: [*self.tests(value), *value.operands]
        )
        for value in filter(self.reads.__contains__, self.order):
            # The node must know in time whether to compute an argument.
            given = (
                at for at in self.reads[value] if at.operands and at not in self.reads
            )
            if not all(map(self._is_foreseen, given)):
                del self.reads[value]
        self._uses = Counter(part for value in self.order for part in value.operands)
        self._works: dict[Value, bool] = {}
        for value in self.order:
            self._works[value] = value in self.reads and (
                num_passes(value) > 0 or any(map(self._works.get, self._data(value)))
            )
        # Members that are written out only because of the size or the number of regions.
        self._cuts: dict[Value, int] = {}
        self.groups: list[Group] = []
        while self._attempt():
            pass
        self.groups = [group for group in self.groups if self._pays(group)]

    def _data(self, value: Value) -> list[Value]:
        """What it reads more of than a shape or a dtype."""
        return list(filter(_has_tensors, self.reads.get(value, ())))

    def _may_be_output(self, value: Value) -> bool:
        if value not in self.reads or not self._is_foreseen(value):
            return False
        if name_of(value) == "own" and self._uses[value] > 1:
            return False  # Each reader writes to a copy of its own.
        if name_of(value) == "gradient":
            # The engine would take another pass to sum one that is passed on.
            sources = in_order([value], self._data)
            is_near = len(sources) < 5 or not self.is_default
            return self._works[value] or (is_near and is_incoming(sources[0]))
        if sizes_passed_on(value) and not self.is_default:
            return True
        return self._works.get(value, False) and not _is_reference(value)

    def _find_outputs(self) -> set[Value]:
        outputs: set[Value] = set()
        seen: set[tuple[Value, bool]] = set()
        pending = [(value, True) for value in (*self.roots, *self._cuts)]
        while pending:
            value, is_outside = entry = pending.pop()
            if entry in seen:
                continue
            seen.add(entry)
            is_inside = value in self.reads and not is_outside
            if value.operands and not is_inside:
                pending += [(test, True) for test in self.tests(value)]
            if is_inside or self._may_be_output(value):
                outputs.update([value] * is_outside)
                pending += [(item, False) for item in self.reads[value]]
            else:
                pending += [(item, True) for item in value.operands]
        return outputs

    def _attempt(self) -> bool:
        """True if it made a cut, and must start again."""
        self.outputs = outputs = self._find_outputs()
        num_cuts = len(self._cuts)
        # The first stage in which a region can compute each, and in which the node has it.
        earliest: dict[Value, int] = {}
        self.ready: dict[Value, int] = {}
        cones: dict[Value, frozenset[Value]] = {}
        for value in self.order:
            tests = self.tests(value) if value.operands else []
            waits = [self.ready.get(at, 0) for at in (*value.operands, *tests)]
            self.ready[value] = max(waits, default=0)
            earliest[value] = self.ready[value]
            if value not in self.reads:
                cones[value] = frozenset([value])
                continue
            earliest[value] = max(
                [self._cuts.get(value, 0)]
                + [self.ready.get(test, 0) for test in tests if value in outputs]
                + [
                    (self.ready if self._cuts.get(at) == -1 else earliest).get(at, 0)
                    for at in self.reads[value]
                ]
            )
            if value in outputs:
                self.ready[value] = earliest[value] + 1
            cones[value] = self._cone(value, cones, outputs, earliest)
            if self._is_large(cones[value]) and self._cut_below(value):
                return True
        self.groups = self._grouped(
            [at for at in self.order if at in outputs], earliest
        )
        self._cut_shared()
        return len(self._cuts) > num_cuts

    def _cone(
        self,
        value: Value,
        cones: dict[Value, frozenset[Value]],
        outputs: set[Value],
        stages: dict[Value, int],
    ) -> frozenset[Value]:
        return frozenset([value]).union(
            *(
                (
                    [at]
                    if at in outputs and stages[at] < stages[value]
                    else cones.get(at, [at])
                )
                for at in self._data(value)
            )
        )

    def _is_large(self, cone: Iterable[Value], slack: int = 1) -> bool:
        values = list(cone)
        limit = _MAX_MEMBERS if self.is_default else _MAX_MEMBERS_WITH_SHAPES
        num_tensors = sum(item not in self.reads for item in values)
        return len(values) > limit * slack or num_tensors > _MAX_TENSORS * slack

    def _cut_below(self, value: Value) -> bool:
        below = in_order(
            self._data(value),
            lambda at: () if self._may_be_output(at) else self._data(at),
        )
        new = [
            at for at in below if self._may_be_output(at) and self._cuts.get(at) != -1
        ]
        self._cuts |= dict.fromkeys(new, -1)
        return bool(new)

    def _grouped(
        self, outputs: Sequence[Value], stages: dict[Value, int]
    ) -> list[Group]:
        given = set(outputs)
        groups: list[tuple[int, list[Value], set[Value]]] = []
        for output in outputs:
            stage = stages[output]

            def parts(value: Value, stage: int = stage) -> list[Value]:
                return (
                    []
                    if value in given and stages[value] < stage
                    else self._data(value)
                )

            own, cone = [output], set(in_order([output], parts))
            for group in [at for at in groups if at[0] == stage]:
                computed = {
                    at for at in cone & group[2] if parts(at) and self._works[at]
                }
                # A row's statistic is computed inside a call that reads the row.
                is_inside = _is_statistic(self._names.get(output)) and any(
                    not self._data(at) for at in cone & group[2]
                )
                if computed or is_inside or self._read_alike(cone, group[2]):
                    groups.remove(group)
                    own, cone = group[1] + own, cone | group[2]
            groups.append((stage, own, cone))
        places = {value: place for place, value in enumerate(self.order)}
        return [
            Group(
                stage,
                sorted(own, key=places.__getitem__),
                sorted(
                    (
                        at
                        for at in cone
                        if at in self.reads and (at in own or at not in given)
                    ),
                    key=places.__getitem__,
                ),
            )
            for stage, own, cone in sorted(groups, key=lambda group: group[0])
        ]

    def _read_alike(self, first: set[Value], second: set[Value]) -> bool:
        """With no shapes, only equal operands show that two results have equal sizes."""
        one, other = (
            {at for at in cone if not self._works.get(at)} for cone in (first, second)
        )
        one, other = (
            {at for at in cone if not self._data(at)} for cone in (one, other)
        )
        shared = one & other
        is_alike = not self.is_default or one == other or any(map(is_incoming, shared))
        return bool(shared) and is_alike and not self._is_large(first | second, 2)

    def _cut_shared(self) -> None:
        """Nothing is computed twice. One region may run where the other falls back on ATen,
        whose last bits differ, and then a maximum would equal none of its values."""
        homes: dict[Value, int] = {}
        for group in self.groups:
            shared = set(filter(self._may_be_output, homes.keys() & group.members))
            parts = {at: self._data(at) for at in group.members if at not in shared}
            for value in in_order(group.outputs, defaultdict(list, parts).__getitem__):
                if value in shared:
                    self._cuts.setdefault(value, homes[value])
            homes = dict.fromkeys(group.members, group.stage) | homes

    def _pays(self, group: Group) -> bool:
        """One call gains nothing, and ATen's own kernel may be better."""
        return sum(map(num_passes, group.members)) > 1
