"""Builds a kernel's tree of loops from its stores."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, count
from typing import NamedTuple, TypeAlias

from derivgen.ir.recurrences import SEGMENT
from derivgen.kernel import ir
from derivgen.kernel.facts import facts
from derivgen.kernel.ir import (
    COSTLY,
    LEADING,
    TRANSCENDENTAL,
    Axis,
    Buffer,
    Condition,
    Expr,
    Kind,
    Load,
    Op,
    Polynomial,
    Reduce,
    Scan,
    Size,
    Store,
    Symbol,
    Term,
    coefficient,
    in_order,
    op,
    substitute,
)
from derivgen.kernel.schedule import Nest, expressions_of

MAX_LANES = 16
SHORT_ROW = 128  # Up to this length, as many rows as a vector has lanes run together.
ONCE = "once"  # The name of a loop that only keeps its statements apart from others.
_MAX_DEPTH = 8
_MAX_STAGED = 4


class Let(NamedTuple):
    """Names a value. For a reduction, it comes after the loop that adds it up."""

    value: Expr


class Begin(NamedTuple):
    reduction: Reduce


class Update(NamedTuple):
    reduction: Reduce


class Stage(NamedTuple):
    """Leaves a costly value in a row of scratch memory, or reads it from there in a later pass."""

    value: Expr
    slot: int
    is_read: bool
    axis: Axis  # That of the row.


@dataclass(frozen=True, eq=False)
class Loop:
    axis: Axis | ir.Counter
    extent: Size  # The axis's, unless the host merges two loops or it is for a segment.
    body: Block
    is_vector: bool = False
    wanted: Condition = True
    start: Size = 0
    is_reversed: bool = False


Statement: TypeAlias = Let | Begin | Update | Stage | Store | Loop
Block: TypeAlias = tuple[Statement, ...]


@dataclass(frozen=True, eq=False)
class Kernel:
    """A call does a range of the iterations of `parallel`, which are independent."""

    body: Block
    parallel: tuple[Loop, ...]  # The outermost loops, each alone in the one before.
    labels: Mapping[Expr, str]
    unit_strides: frozenset[Expr]  # Those that are 1 in a typical call.
    # The memories of which each thread has its own, with their sizes.
    local_sizes: Mapping[Symbol, Size] = field(default_factory=dict)
    bounds: Mapping[Expr, Size] = field(default_factory=dict)  # Of extents that vary.

    @cached_property
    def statements(self) -> list[Statement]:
        return list(flattened(self.body))

    @cached_property
    def stores(self) -> list[Store]:
        return [item for item in self.statements if isinstance(item, Store)]

    @cached_property
    def wanted(self) -> Condition:
        shared = (at for at in self.stores if at.buffer.handle not in self.local_sizes)
        return op("or", *(store.wanted for store in shared))

    @cached_property
    def buffers(self) -> list[Buffer]:
        loaded = (
            at.buffer for at in expressions_of(self.stores) if isinstance(at, Load)
        )
        return list(dict.fromkeys([*loaded, *(at.buffer for at in self.stores)]))

    @cached_property
    def scratch_offsets(self) -> list[Size]:
        """Where each local memory starts, after the rows. The last is where they all end."""
        num_rows = self.num_staged + len(self.scans)
        rows = num_rows * (self.scratch_length + MAX_LANES)
        return list(accumulate(self.local_sizes.values(), initial=rows))

    @cached_property
    def parameters(self) -> list[Expr]:
        """The uniform values that it reads."""
        loops = [item for item in self.statements if isinstance(item, Loop)]
        # A launch gives the range of the first, and of a lone one that is all.
        roots: list[Term] = [at.extent for at in loops if at not in self.parallel[:1]]
        roots += [self.scratch_length, *(at.wanted for at in loops)]
        roots += self.scratch_offsets[:-1]
        for store in self.stores:
            roots += store.offset, store.value, store.wanted
            roots += [store.buffer.is_summed] * bool(store.combiner)
        return [item for item in in_order(roots, is_parameter) if is_parameter(item)]

    @cached_property
    def work(self) -> Size:
        """The elements that one iteration of `parallel` goes over."""
        work: Size = substitute(
            _work(self.parallel[-1].body if self.parallel else ()), self.bounds
        )
        return work

    @cached_property
    def scans(self) -> dict[Scan, bool]:
        """Each with whether it is one row. In a vector loop, each lane has a row."""
        loops = (item for item in self.statements if isinstance(item, Loop))
        vectors = tuple(loop for loop in loops if loop.is_vector)
        return dict.fromkeys(_scans(self.body), True) | dict.fromkeys(
            _scans(vectors), False
        )

    @cached_property
    def num_staged(self) -> int:
        return len({item.slot for item in self.statements if isinstance(item, Stage)})

    @cached_property
    def scratch_length(self) -> Term:
        """Of the longest row that is staged or scanned."""
        lengths: list[Term] = []
        for loop in (item for item in self.statements if isinstance(item, Loop)):
            if any(isinstance(item, Stage) for item in loop.body):
                # Then there is a row for each lane.
                is_wide = not loop.is_vector or op(
                    "is_nonnegative", SHORT_ROW - loop.extent
                )
                wide = MAX_LANES * (loop.extent + MAX_LANES)
                lengths.append(op("where", is_wide, wide, loop.extent))
        for scan, is_along in self.scans.items():
            lengths.append(scan.bound[0].extent * (1 if is_along else MAX_LANES))
        return op("largest", *dict.fromkeys(lengths) or [0])


def is_parameter(item: Expr) -> bool:
    return item.is_uniform and not isinstance(item, Polynomial)


def flattened(block: Block) -> Iterator[Statement]:
    for statement in block:
        yield statement
        if isinstance(statement, Loop):
            yield from flattened(statement.body)


def roots_of(block: Block) -> list[Term]:
    """What it stores, adds up or stages."""
    roots: list[Term] = []
    for statement in flattened(block):
        match statement:
            case Store():
                roots += statement.offset, statement.value
            case Update(reduction):
                roots.append(reduction.body)
            case Stage(value, is_read=False):
                roots.append(value)
    return roots


def _scans(block: Block) -> Iterator[Scan]:
    begun = (item.reduction for item in flattened(block) if isinstance(item, Begin))
    return (item for item in begun if isinstance(item, Scan))


def _work(block: Block) -> Size:
    loops = [item for item in block if isinstance(item, Loop)]
    counts = (SEGMENT if loop.start != 0 else loop.axis.extent for loop in loops)
    return (
        sum(map(operator.mul, counts, (_work(at.body) for at in loops))) if loops else 1
    )


class _Sink(NamedTuple):
    """What a loop is there for."""

    action: Store | Update
    nest: Nest
    roots: tuple[Term, ...]
    wanted: Condition


def build_kernel(
    stores: Sequence[Store], order: Mapping[Axis, int], is_shared: bool = True
) -> Kernel:
    """Unless threads share its outermost loop, it is a part of a loop's turn."""
    sinks = [_Sink(at, at.nest, (at.offset, at.value), at.wanted) for at in stores]
    body = _Builder(order).block((), sinks, frozenset(), True, vector=None)
    body = _merged(body, is_outermost=is_shared)
    return Kernel(
        body, _parallel(body) if is_shared else (), facts().labels, unit_strides()
    )


def unit_strides() -> frozenset[Expr]:
    return frozenset(
        stride for stride, step in facts().typical_strides.items() if step == 1
    )


class _Builder:
    def __init__(self, order: Mapping[Axis, int]) -> None:
        self.order = order
        self._slots = count()

    def block(
        self,
        nest: Nest,
        sinks: Sequence[_Sink],
        known: frozenset[Expr],
        wanted: Condition,
        vector: Axis | None,
        staged: Sequence[Expr] = (),
    ) -> Block:
        """The body of the innermost loop of `nest`. `known` is computed already."""
        here = set(nest)
        below = _needed((root for sink in sinks for root in sink.roots), known)
        own = [item for item in below if item.axes <= here]
        turns = _turns(below, here)
        reductions = [item for item in own if isinstance(item, Reduce)]
        updates = [
            _Sink(Update(at), nest + at.bound, (at.body,), _wanted(at, sinks, known))
            for at in reductions
        ]
        inner = [sink for sink in sinks if len(sink.nest) > len(nest)]
        passes = _passes(updates, inner, turns, len(nest))
        last = [sink for sink in sinks if len(sink.nest) == len(nest)]
        known_inside = known.union(own)
        stages = self._stages(passes, known_inside, len(nest), vector)
        named = _named(own, below, [*updates, *inner], last, staged)
        statements: list[Statement] = []
        done: set[Expr] = set()

        def define(roots: Iterable[Term]) -> None:
            for item in _needed(roots, known.union(done)):
                if item.axes <= here:
                    done.add(item)
                    statements.extend([Let(item)] * (item in named))

        for number, group in enumerate(passes):
            define(root for sink in group for root in sink.roots)
            actions = (sink.action for sink in group if sink in updates)
            statements += [
                Begin(at.reduction) for at in actions if isinstance(at, Update)
            ]
            axis = group[0].nest[len(nest)]
            reads = [item for item in stages[number] if item.is_read]
            writes = [item for item in stages[number] if not item.is_read]
            # A later pass may need what this one stages.
            users = [
                sink
                for later in (passes[number:] if writes else [group])
                for sink in later
            ]
            needed = op("or", *(sink.wanted for sink in users))
            is_own_vector = vector is None and self._is_innermost(axis, group)
            body = self.block(
                (*nest, axis),
                group,
                known_inside.union(item.value for item in reads),
                needed,
                axis if is_own_vector else vector,
                [item.value for item in writes],
            )
            condition = True if needed is wanted or not nest else needed
            loop = Loop(
                axis, axis.extent, (*reads, *body, *writes), is_own_vector, condition
            )
            statements.append(loop)
        define(root for sink in last for root in sink.roots)
        return *statements, *(sink.action for sink in last)

    def _is_innermost(self, axis: Axis, sinks: Sequence[_Sink]) -> bool:
        """In memory, among the loops inside it. Then the vector runs along it."""
        roots = (root for sink in sinks for root in sink.roots)
        found = in_order(roots, lambda at: isinstance(at, Scan) and axis not in at.axes)
        axes = [at for sink in sinks for at in sink.nest[sink.nest.index(axis) :]]
        for item in found:
            if isinstance(item, Reduce) and axis in item.axes:
                axes += item.bound
        return max(axes, key=self.order.__getitem__) is axis

    def _stages(
        self,
        passes: Sequence[Sequence[_Sink]],
        known: frozenset[Expr],
        depth: int,
        vector: Axis | None,
    ) -> list[list[Stage]]:
        """For each pass. Only a row that is one loop is staged."""
        stages: list[list[Stage]] = [[] for _ in passes]
        homes: dict[Expr, int] = {}
        slots: dict[Expr, int] = {}

        def is_ready(item: Expr) -> bool:
            """A row across the vector has each element in another line of the cache."""
            if item not in homes or item.kind is not Kind.REAL:
                return False
            if isinstance(item, Load):
                return vector in item.axes
            parts = (at for at in _needed([item], known) if isinstance(at, Op))
            return any(at.name in TRANSCENDENTAL for at in parts)

        for number, group in enumerate(passes):
            roots = [root for sink in group for root in sink.roots]
            is_row = all(len(sink.nest) == depth + 1 for sink in group)
            if not (depth and is_row and facts().backend.has_scratch):
                continue
            if any(isinstance(item, Reduce) for item in _needed(roots, known)):
                continue
            axis = group[0].nest[depth]
            for item in in_order(roots, lambda at: at in known or is_ready(at)):
                if is_ready(item) and (item in slots or len(slots) < _MAX_STAGED):
                    if item not in slots:
                        slots[item] = next(self._slots)
                        stages[homes[item]].append(
                            Stage(item, slots[item], False, axis)
                        )
                    stages[number].append(Stage(item, slots[item], True, axis))
            read = known.union(stage.value for stage in stages[number])
            homes = dict.fromkeys(_needed(roots, read), number) | homes
        return stages


def _needed(roots: Iterable[Term], known: frozenset[Expr]) -> list[Expr]:
    def is_there(item: Expr) -> bool:
        return item.is_uniform or item in known or isinstance(item, Axis | ir.Counter)

    return [item for item in in_order(roots, is_there) if not is_there(item)]


def _turns(expressions: Sequence[Expr], here: set[Axis]) -> dict[Term, int]:
    """How many passes at this level must end before each is known."""
    turns: dict[Term, int] = {}
    for item in expressions:
        turn = max([turns.get(part, 0) for part in item.parts], default=0)
        turns[item] = turn + (isinstance(item, Reduce) and item.axes <= here)
    return turns


def _wanted(
    reduction: Reduce, sinks: Sequence[_Sink], known: frozenset[Expr]
) -> Condition:
    if all(sink.wanted is sinks[0].wanted for sink in sinks):
        return sinks[0].wanted
    users = (sink for sink in sinks if reduction in _needed(sink.roots, known))
    return op("or", *(sink.wanted for sink in users))


def _passes(
    updates: Sequence[_Sink],
    inner: Sequence[_Sink],
    turns: Mapping[Term, int],
    depth: int,
) -> list[list[_Sink]]:
    """A reduction runs as early as it can. The rest joins the last pass along its axis."""

    def turn(sink: _Sink) -> int:
        return max(turns.get(root, 0) for root in sink.roots)

    groups: dict[tuple[int, Axis], list[_Sink]] = {}
    for sink in updates:
        groups.setdefault((turn(sink), sink.nest[depth]), []).append(sink)
    for sink in sorted(inner, key=turn, reverse=True):
        axis = sink.nest[depth]
        latest = max([turn(sink), *(at for at, along in groups if along is axis)])
        # With no scratch rows, a store between passes would make Triton load the row again.
        may_be_early = facts().backend.has_scratch and (turn(sink), axis) in groups
        if may_be_early and _is_light_total(sink):
            latest = turn(sink)
        groups.setdefault((latest, axis), []).append(sink)
    return [groups[key] for key in sorted(groups, key=lambda key: key[0])]


def _is_light_total(sink: _Sink) -> bool:
    """As a weight's gradient is. The first pass has time for it, while it waits for memory."""
    parts = in_order(sink.roots, lambda at: sink.nest[-1] not in at.axes)
    names = {at.name for at in parts if isinstance(at, Op) and sink.nest[-1] in at.axes}
    return bool(getattr(sink.action, "combiner", None)) and names.isdisjoint(COSTLY)


def _named(
    own: Sequence[Expr],
    below: Sequence[Expr],
    inner: Sequence[_Sink],
    last: Sequence[_Sink],
    staged: Sequence[Expr],
) -> set[Expr]:
    """What is read twice, read in an inner loop, named in the spec, or hard to read."""
    uses: Counter[Term] = Counter(root for sink in last for root in sink.roots)
    uses.update(root for sink in inner for root in sink.roots * 2)
    uses.update(list(staged) * 2)
    is_own = set(own).__contains__
    for item in below:
        uses.update(
            item.parts * (1 if is_own(item) and not isinstance(item, Reduce) else 2)
        )
        uses.update(item.parts * isinstance(item, Polynomial))
    named, depths = set(), dict[Expr, int]()
    for item in own:
        depth = 1 + max([depths.get(part, 0) for part in item.parts], default=0)
        is_named = uses[item] > 1 or item in facts().labels or depth > _MAX_DEPTH
        is_named |= isinstance(item, Load)
        if isinstance(item, Reduce) or (is_named and not isinstance(item, Polynomial)):
            named.add(item)
        else:
            depths[item] = depth
    return named


def _merged(block: Block, is_outermost: bool = False) -> Block:
    """Lets the host make one loop of the two innermost, where the strides allow it.

    Otherwise an image of 7 by 7 would fill half of each vector.
    """
    statements = list(block)
    for place, loop in enumerate(block):
        if not isinstance(loop, Loop):
            continue
        loop = replace(loop, body=_merged(loop.body))
        match loop.body:
            case [Loop(is_vector=True) as inner] if not is_outermost and isinstance(
                loop.axis, Axis
            ):
                steps = _steps(loop.axis, inner)
                if steps is not None:
                    gaps = (down - across * inner.extent for down, across in steps)
                    flag = op("and", *(op("is_zero", gap) for gap in gaps))
                    length = op("where", flag, loop.extent * inner.extent, inner.extent)
                    extent = op("where", flag, 1, loop.extent)
                    loop = replace(
                        loop, extent=extent, body=(replace(inner, extent=length),)
                    )
        statements[place] = loop
    return tuple(statements)


def _steps(outer: Axis, inner: Loop) -> list[tuple[Size, Size]] | None:
    """Of each access along the two axes, if only accesses depend on them."""
    roots: list[Term] = []
    offsets: list[Size] = []
    for item in inner.body:
        if isinstance(item, Loop | Stage | Begin):
            return None
        if isinstance(item, Store):
            offsets.append(item.offset)
        roots.append(item.reduction.body if isinstance(item, Update) else item.value)
    axes = {outer, inner.axis}
    for part in in_order(
        roots, lambda at: isinstance(at, Load) or at.axes.isdisjoint(axes)
    ):
        if isinstance(part, Load) and part.mask is True:
            offsets.append(part.offset)
        elif isinstance(part, Load | Axis) and not part.axes.isdisjoint(axes):
            return None
    steps = []
    for offset in dict.fromkeys(offsets):
        down, across = coefficient(offset, outer), coefficient(offset, inner.axis)
        if not down or not across or (down[0] == 0) != (across[0] == 0):
            return None
        steps.append((down[0], across[0]))
    return steps


def _parallel(block: Block) -> tuple[Loop, ...]:
    """Down to the loop around a row, unless the first is all that the host can tile."""
    loops = [item for item in block if isinstance(item, Loop)]
    if not loops:
        return ()
    (loop,) = loops
    inner = [item for item in loop.body if not isinstance(item, Let)]
    match inner:
        case [Loop(is_vector=False, wanted=True) as only] if (
            only.extent is only.axis.extent
        ):
            is_last = loop.body[-1] is only
            if loop.extent is not LEADING and not loop.is_vector and is_last:
                return loop, *_parallel(loop.body)
    return (loop,)
