"""The GPU's schedule: which loops of a kernel make a tile, and which its programs share.

A tile's columns lie along the dimension that is innermost in memory, and its rows along the
loop around that. Programs share every loop outside the first reduction. A softmax takes its
maximum and its sum in one pass. In a loop with state, a program takes 256 elements of the
state through all the steps. The state stays in memory, as do the totals of a scan that is
longer than a tile.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import NamedTuple, TypeAlias

from derivgen.kernel.ir import (
    LEADING,
    Axis,
    Buffer,
    Condition,
    Counter,
    Op,
    Reduce,
    Scan,
    Size,
    Store,
    Term,
    in_order,
    is_uniform,
    operands_of,
)
from derivgen.kernel.loops import (
    Begin,
    Block,
    Kernel,
    Let,
    Loop,
    Stage,
    Update,
    flattened,
)

# The leading dimensions take a loop for each run of them that has one stride.
NUM_RUNS = 3


class Role(Enum):
    SINGLE = "SINGLE"  # One iteration at a time.
    ROWS = "ROWS"
    COLUMNS = "COLUMNS"


@dataclass(frozen=True)
class Tiled:
    """A loop over blocks. The passes along one row are equal, whatever their bodies."""

    axis: Axis | Counter
    extent: Size
    run: int | None  # Of the leading dimensions, outermost first.
    role: Role
    level: int | None  # Its depth, if programs share it.
    body: Body = field(compare=False)
    wanted: Condition = field(compare=False, default=True)
    start: Size = field(compare=False, default=0)
    is_reversed: bool = field(compare=False, default=False)

    @property
    def is_planned(self) -> bool:
        """Whether the host counts its blocks. The kernel itself counts a state's turns."""
        is_turn = isinstance(self.axis, Counter) and self.level is None
        return self.role is not Role.SINGLE or (is_uniform(self.extent) and not is_turn)


class Barrier:
    """What a program's threads have written, all of them may then read."""


class Rescale(NamedTuple):
    """Updates a maximum, and in the same pass the sum of `exp(peak.body - shift)`."""

    peak: Reduce
    total: Reduce
    shift: Term


Item: TypeAlias = Let | Begin | Update | Stage | Store | Tiled | Barrier | Rescale
Body: TypeAlias = tuple[Item, ...]


def has_state(kernel: Kernel) -> bool:
    loops = (item for item in kernel.statements if isinstance(item, Loop))
    return any(isinstance(loop.axis, Counter) for loop in loops)


def tiled(kernel: Kernel, combiners: Mapping[Buffer, str]) -> Body:
    """A total is all in parts, so every store to a buffer of `combiners` has to combine."""
    tiler = _Tiler(kernel, combiners)
    body = tiler.block(kernel.body, has_stages=tiler.has_state)
    depth = len(kernel.parallel) if tiler.has_state else _free_depth(body)
    return _shared(body, 0, depth)


def placed(
    body: Body, nest: tuple[Tiled, ...] = ()
) -> Iterator[tuple[Item, tuple[Tiled, ...]]]:
    """Each statement, with the loops around it."""
    for item in body:
        yield item, nest
        if isinstance(item, Tiled):
            yield from placed(item.body, (*nest, item))


class _Tiler:
    def __init__(self, kernel: Kernel, combiners: Mapping[Buffer, str]) -> None:
        self.has_state, self.combiners = has_state(kernel), combiners
        ending = [at for at in kernel.body if isinstance(at, Store) and at.combiner]
        self.totals = [at for at in ending if isinstance(at.value, Reduce)]

    def block(
        self, block: Block, has_stages: bool = False, is_across: bool = False
    ) -> Body:
        """A total of everything is combined where its terms are, so that programs can share them."""
        body: list[Item] = []
        totals = self.totals
        for item in block:
            match item:
                case Loop():
                    body += _by_direction(self._loop(item, is_across))
                    body += [Barrier()] * has_stages
                case Update(reduction) if own := [
                    at for at in totals if at.value is reduction
                ]:
                    body += (at._replace(value=reduction.body) for at in own)
                case Begin(value) | Let(value) if any(
                    at.value is value for at in totals
                ):
                    pass
                case Store(buffer, combiner=None):
                    body.append(item._replace(combiner=self.combiners.get(buffer)))
                case _ if not any(item is at for at in totals):
                    body.append(item)
        return _rescaled(body)

    def _loop(self, loop: Loop, is_across: bool) -> Tiled:
        """A vector is a tile's columns, and a loop around nothing but vectors is its rows.

        Where a scan runs across the vector, the rows are inside it instead.
        """
        axis, is_vector = loop.axis, loop.is_vector
        if isinstance(axis, Counter):
            body = self.block(loop.body, has_stages=True)
            whole = Tiled(axis, loop.extent, None, Role.SINGLE, None, body, loop.wanted)
            return replace(whole, start=loop.start, is_reversed=loop.is_reversed)
        begun = (at.reduction for at in flattened(loop.body) if isinstance(at, Begin))
        has_scan = is_vector and any(isinstance(at, Scan) for at in begun)
        body = self.block(loop.body, is_across=is_across or has_scan)
        # Whether two loops merge would differ for a state's last block.
        extent = axis.extent if self.has_state else loop.extent
        for run in reversed(range(NUM_RUNS)) if extent is LEADING else [None]:
            inner = {item.role for item in body if isinstance(item, Tiled)}
            roles = {at.role for at, _ in placed(body) if isinstance(at, Tiled)}
            is_rows = inner == {Role.COLUMNS} and Role.ROWS not in roles
            role = Role.ROWS if is_rows or (is_across and not inner) else Role.SINGLE
            whole = Tiled(
                axis, extent, run, Role.COLUMNS if is_vector else role, None, body
            )
            body, is_vector = (whole,), False
        return replace(whole, wanted=loop.wanted)


def _without(body: Body, is_dropped: Callable[[Item], bool]) -> Body:
    return tuple(
        (
            replace(item, body=_without(item.body, is_dropped))
            if isinstance(item, Tiled)
            else item
        )
        for item in body
        if not is_dropped(item)
    )


def _acts(item: Item, loop: Tiled) -> bool:
    """Whether a statement in `loop` has an effect that outlasts it."""
    if isinstance(item, Update | Rescale):
        begun = (at for at, _ in placed(loop.body) if isinstance(at, Begin))
        return all(at.reduction is not item[0] for at in begun)
    return isinstance(item, Store)


def _pruned(loop: Tiled, is_dropped: Callable[[Item], bool]) -> list[Tiled]:
    """The loop without some statements, unless it then does nothing."""
    loop = replace(loop, body=_without(loop.body, is_dropped))
    return [loop] * any(_acts(item, loop) for item, _ in placed(loop.body))


def _by_direction(loop: Tiled) -> list[Tiled]:
    """The scans that start from a row's end get a pass of their own."""

    def is_reversed(item: Item) -> bool:
        is_own = isinstance(item, Update) and any(item is at for at in loop.body)
        return is_own and item.reduction.combiner.startswith("reversed_")  # type: ignore[union-attr]

    if not any(map(is_reversed, loop.body)):
        return [loop]
    (backwards,) = _pruned(loop, lambda at: _acts(at, loop) and not is_reversed(at))
    return [*_pruned(loop, is_reversed), replace(backwards, is_reversed=True)]


def _rescaled(body: Sequence[Item]) -> Body:
    """Takes a softmax's maximum and sum in one pass, since a long row is in no cache."""
    items = list(body)
    passes = [at for at in body if isinstance(at, Tiled) and at.role is Role.COLUMNS]
    updates = [at for loop in passes for at in loop.body if type(at) is Update]
    peaks = {at.reduction: at for at in updates if at.reduction.combiner == "max"}
    for update in updates:
        rescale = _rescale(update.reduction)
        if not rescale or not (first := peaks.pop(rescale.peak, None)):
            continue
        items, before = [], items
        for item in before:
            if isinstance(item, Tiled):
                own = (rescale if at is first else at for at in item.body)
                loop = replace(item, body=tuple(own))
                items += _pruned(loop, lambda at, old=update: at is old)  # type: ignore[misc]
            elif not (isinstance(item, Begin) and item.reduction is rescale.total):
                items.append(item)
                is_peak = isinstance(item, Begin) and item.reduction is rescale.peak
                items += [Begin(rescale.total)] * is_peak
    return tuple(items)


def _rescale(total: Reduce) -> Rescale | None:
    """If it sums `exp(x - shift)`, and that shift is the maximum of `x` wherever that is finite."""
    exponent = operands_of(total.body, "exp")
    if type(total) is not Reduce or total.combiner != "sum" or not exponent:
        return None
    term, shift = operands_of(exponent[0], "sub") or (None, None)
    peak = Reduce("max", total.bound, term)
    parts = in_order([shift], lambda at: at is peak or at.is_uniform)
    names = {at.name if type(at) is Op else at for at in parts if not at.is_uniform}
    is_shift = names - {"rounded"} in ({peak}, {peak, "where", "eq", "abs"})
    return Rescale(peak, total, shift) if is_shift and len(total.bound) == 1 else None


def _free_depth(body: Body) -> int:
    """How deep every iteration is independent: nothing is reduced or stored around it."""
    loops = [item for item in body if isinstance(item, Tiled)]
    if not loops or not all(isinstance(item, Let | Tiled) for item in body):
        return 0
    return 1 + min(_free_depth(loop.body) for loop in loops)


def _shared(body: Body, level: int, depth: int) -> Body:
    return tuple(
        (
            replace(item, level=level, body=_shared(item.body, level + 1, depth))
            if isinstance(item, Tiled) and level < depth
            else item
        )
        for item in body
    )
