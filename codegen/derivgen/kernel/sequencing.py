"""Puts a region's stores in order around its loops, and moves into a loop those that can go.

A store that reads only the turn's own item is made in that turn, so the list never exists.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from derivgen.ir.recurrences import Gathering
from derivgen.kernel.buffers import temporary
from derivgen.kernel.facts import ALWAYS_UNROLLED, facts
from derivgen.kernel.ir import (
    Axis,
    Buffer,
    Condition,
    Counter,
    Expr,
    Load,
    Reduce,
    Size,
    Store,
    Term,
    coefficient,
    in_order,
    op,
    operands_of,
    rewritten,
    substitute,
)
from derivgen.kernel.sweeps import (
    Element,
    Held,
    State,
    Sweep,
    counters_in,
    elements_in,
    places_read,
)
from derivgen.kernel.tensors import ZEROS, Index, Tensor


class Turns(NamedTuple):
    """Runs `body` for each value of `counter` in a range."""

    counter: Counter
    first: Size
    end: Size
    is_reversed: bool
    body: Sequence[Stage]


class Run(NamedTuple):
    """All that one sweep does. Among the stores of one list, none reads another's."""

    sweep: Sweep
    body: Sequence[Stage]


class Together(NamedTuple):
    """Stores that one schedule may order as it likes."""

    stores: Sequence[Store]


Stage = Together | Turns | Run


def stores_in(stages: Iterable[Stage]) -> Iterator[Store]:
    """One to memory of the kernel's own has an `Element` for its offset, and no buffer."""
    for stage in stages:
        yield from (
            stage.stores if isinstance(stage, Together) else stores_in(stage.body)
        )


def with_stores(stage: Stage, change: Callable[[Store], Store]) -> Stage:
    if isinstance(stage, Together):
        return Together(list(map(change, stage.stores)))
    return stage._replace(body=[with_stores(inner, change) for inner in stage.body])


def sequenced(stores: Sequence[Store]) -> list[Stage]:
    """`stores` are a region's outputs. Those of lowering's own temporaries join them."""
    sequencer = _Sequencer()
    stages = sequencer.stages([*sequencer.new_stores(), *stores], None)
    placed = stages
    if Run in map(type, stages):
        placed = [with_stores(stage, sequencer.in_temporaries) for stage in stages]
    loose = _values([stage for stage in placed if type(stage) is Together])
    facts().require(not counters_in(loose), "its step adds up by an index")
    return placed


def _values(items: Iterable[Store | Stage]) -> list[Term]:
    parts = ([at] if isinstance(at, Store) else stores_in([at]) for at in items)
    return [term for part in parts for at in part for term in (at.offset, at.value)]


def _writes(held: Held, outer: Index, source: Tensor, **fields: Term) -> list[Store]:
    axes, points = facts().loops_over(held.sizes[held.num_outer :], ())
    nowhere: Term = None
    return [
        Store(
            nowhere,
            Element(held, True, *outer, *point),
            source.at(point),
            axes,
            **fields,
        )
        for point in points
    ]


class _Sequencer:
    def __init__(self) -> None:
        self._num_taken = 0
        self._buffer = cache(lambda held: temporary(held.name, held.kind, held.sizes))

    def new_stores(self) -> list[Store]:
        found, self._num_taken = facts().stores[self._num_taken :], len(facts().stores)
        return found

    def in_temporaries(self, store: Store) -> Store:
        def placed(item: Expr, operands: list[Term]) -> Term:
            if isinstance(item, Element) and not item.held.is_local:
                buffer = self._buffer(item.held)
                return Load(buffer, buffer.offset(operands[1:]), operands[0])
            return item.over(operands)

        target = store.offset
        if isinstance(target, Element) and not target.held.is_local:
            buffer = self._buffer(target.held)
            store = store._replace(buffer=buffer, offset=buffer.offset(target.index))
        offset, value = (
            rewritten(term, placed) for term in (store.offset, store.value)
        )
        return store._replace(offset=offset, value=value)

    def stages(self, stores: Sequence[Store], parent: Sweep | None) -> list[Stage]:
        items: list[Store | Stage] = list(stores)
        done: set[Sweep] = set()
        while sweeps := [
            item.held.sweep
            for item in elements_in(_values(items))
            if item.held.sweep.parent is parent and item.held.sweep not in done
        ]:
            sweep = max(sweeps, key=lambda at: at.turn.number)
            items = self._with_run(items, sweep, done)
            done.add(sweep)
        stages: list[Stage] = []
        for item in items:
            if isinstance(item, Store) and stages and isinstance(stages[-1], Together):
                stages[-1] = Together([*stages[-1].stores, item])
            else:
                stages.append(Together([item]) if isinstance(item, Store) else item)
        return stages

    def _with_run(
        self, items: Sequence[Store | Stage], sweep: Sweep, later: set[Sweep]
    ) -> list[Store | Stage]:
        """The sweep runs just before the first item that reads it."""
        written = {at.buffer for at in stores_in(_as_stages(items))}
        phases: dict[Gathering | None, list[Store]] = {
            at: [] for at in (*Gathering, None)
        }
        wanted: dict[Held, Condition] = {}
        rest: list[Store | Stage] = []
        place = None
        for item in items:
            found = elements_in(_values([item]))
            own = dict.fromkeys(at.held for at in found if at.held.sweep is sweep)
            place = len(rest) if own and place is None else place
            is_free = later.isdisjoint(at.held.sweep for at in found)
            if own and is_free and (moved := _moved(item, list(own), written)):
                phases[moved.phase].append(moved.inside)
                rest += moved.outside
                continue
            rest.append(item)
            reasons = [
                at.wanted for at in stores_in(_as_stages([item])) if _is_result(at)
            ]
            for held in own:
                wanted[held] = op("or", wanted.get(held, False), *reasons or [True])
        before: list[Store] = []
        for held, condition in wanted.items():
            assert held.source is not None
            outer = _outer(held)
            combiner = None if held.gathering else "sum"
            condition = held.is_local or condition
            phases[_phase(held)] += _writes(
                held, outer, held.source, combiner=combiner, wanted=condition
            )
            if combiner and held.is_local:
                zeros = held.source.viewed(held.source.shape, lambda _: 0.0)
                before += _writes(held, (), zeros)
        run = self._run(sweep, before, phases)
        added = [] if sweep.parent else self.new_stores()
        return [*rest[:place], *_after_writers([*added, run], rest[place:])]

    def _run(
        self,
        sweep: Sweep,
        before: list[Store],
        phases: dict[Gathering | None, list[Store]],
    ) -> Run:
        def starts(states: Sequence[State], slot: Size) -> list[Store]:
            return [
                at for own in states for at in _writes(own.held, (slot,), own.initial)
            ]

        def updates(states: Sequence[State], is_replayed: bool) -> list[Store]:
            slot = sweep.slots(is_replayed)[1]
            return [at for own in states for at in _writes(own.held, (slot,), own.next)]

        is_reversed, turn = sweep.is_reversed, sweep.turn
        step = [*phases[Gathering.LIST], *updates(sweep.states, False)]
        before += starts(sweep.states, sweep.slot(sweep.count * is_reversed, False))
        body: list[Stage] = [
            Turns(turn, 0, sweep.count, is_reversed, self.stages(step, sweep))
        ]
        if sweep.replayed or phases[Gathering.CHECKPOINTS]:
            slot = sweep.slot(sweep.first if is_reversed else sweep.end, True)
            opening = [*phases[Gathering.CHECKPOINTS], *starts(sweep.replayed, slot)]
            again = self.stages(updates(sweep.replayed, True), sweep)
            segment: list[Stage] = [
                Together(opening),
                *[Turns(turn, sweep.first, sweep.end, not is_reversed, again)]
                * bool(again),
                Turns(turn, sweep.first, sweep.end, is_reversed, body[0].body),  # type: ignore[union-attr]
            ]
            body = [Turns(sweep.segment, 0, sweep.segment.extent, is_reversed, segment)]
        return Run(sweep, [Together(before), *body, Together(phases[Gathering.LAST])])


def _after_writers(
    readers: list[Store | Stage], later: Sequence[Store | Stage]
) -> list[Store | Stage]:
    """A later sweep may have been the first to ask for a temporary that these read too."""

    def loaded(items: Iterable[Store | Stage]) -> set[Buffer]:
        return {at.buffer for at in in_order(_values(items)) if isinstance(at, Load)}

    needed, writers, others = loaded(readers), [], []
    for item in reversed(later):
        if isinstance(item, Store) and item.buffer in needed:
            needed |= loaded([item])
            writers.append(item)
        else:
            others.append(item)
    return [*reversed(writers), *readers, *reversed(others)]


def _is_result(store: Store) -> bool:
    """A state is updated only for the sake of some such store."""
    target = store.offset
    return not (isinstance(target, Element) and target.held.is_local)


def _as_stages(items: Iterable[Store | Stage]) -> list[Stage]:
    return [Together([item]) if isinstance(item, Store) else item for item in items]


def _phase(held: Held) -> Gathering:
    is_of_a_turn = held.gathering in (None, Gathering.STACK)
    return Gathering.LIST if is_of_a_turn or not held.gathering else held.gathering


def _outer(held: Held) -> tuple[Counter, ...]:
    is_of_a_segment = held.gathering is Gathering.CHECKPOINTS
    return (held.sweep.segment if is_of_a_segment else held.sweep.turn,)[
        : held.num_outer
    ]


class _Moved(NamedTuple):
    phase: Gathering
    inside: Store
    outside: Sequence[
        Store
    ]  # For the few rows that no turn has, such as a first state.


def _moved(
    store: Store | Stage, helds: Sequence[Held], written: set[Buffer]
) -> _Moved | None:
    """The same store, as the sweep can make it. `helds` are the results that it reads."""
    if not isinstance(store, Store) or store.combiner or not store.buffer:
        return None
    for item in in_order([store.offset, store.value]):
        if isinstance(item, Reduce) or (
            isinstance(item, Load) and item.buffer in written
        ):
            return None
    phase, outer = _phase(helds[0]), _outer(helds[0])
    if any(_phase(held) is not phase or not held.gathering for held in helds):
        return None

    def inlined(item: Expr, operands: list[Term]) -> Term:
        if not isinstance(item, Element) or item.held not in helds:
            return item.over(operands)
        assert item.held.source is not None
        mask, *index = operands
        if mask is False or index[: len(outer)] != [*outer]:
            return ZEROS[item.kind]
        value = item.held.source.at(tuple(index[len(outer) :]))
        return op("where", facts().simplified(mask), value, ZEROS[item.kind])

    def at_row(row: dict[Axis, Size]) -> Store:
        return store._replace(
            offset=substitute(store.offset, row),
            value=rewritten(substitute(store.value, row), inlined),
            nest=tuple(axis for axis in store.nest if axis not in row),
        )

    if not outer:
        return _Moved(phase, at_row({}), ())
    (counter,), (place, *others) = outer, places_read(
        store.value, dict.fromkeys(helds, 0)
    )
    for axis in () if others or place is None else store.nest:
        step, rest = coefficient(place, axis) or (0, 0)
        if step not in (1, -1):
            continue
        first = -rest if step == 1 else rest - counter.extent + 1
        num_after = axis.extent - counter.extent - first
        if all(
            type(count) is int and 0 <= count <= ALWAYS_UNROLLED
            for count in (first, num_after)
        ):
            rows = [*range(first), *(axis.extent - 1 - at for at in range(num_after))]  # type: ignore[arg-type]
            outside = [at_row({axis: row}) for row in rows]
            return _Moved(phase, at_row({axis: (counter - rest) * step}), outside)
        # A `zip` ends with its shortest tensor, and the others have rows left.
        is_least = axis.extent in operands_of(counter.extent, "where")[1:]
        if step == 1 and rest == 0 and is_least:
            facts().require(op("is_nonnegative", num_after))
            later = Axis(num_after, 0)
            tail = at_row({axis: counter.extent + later})._replace(
                nest=tuple(later if at is axis else at for at in store.nest),
                wanted=op("and", store.wanted, op("is_nonnegative", num_after - 1)),
            )
            return _Moved(phase, at_row({axis: counter}), [tail])
    return None
