"""Lowers a loop with state. Its results are tensors that read what a `Sweep` leaves."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

from derivgen.ir.facts import is_boolean
from derivgen.ir.graph import in_order
from derivgen.ir.recurrences import SEGMENT, Gathering, Passing, Recurrence, stem_of
from derivgen.ir.values import Value, Variable
from derivgen.kernel import ir
from derivgen.kernel.calls import has_steps
from derivgen.kernel.facts import MAX_UNROLLED, NeedsRank, facts
from derivgen.kernel.ir import COSTLY, Kind, Reduce, Size, op
from derivgen.kernel.items import as_items
from derivgen.kernel.joins import stack
from derivgen.kernel.reuse import in_memory
from derivgen.kernel.shapes import firm_sizes, has_leading, require_same
from derivgen.kernel.slices import select, slices_of
from derivgen.kernel.sweeps import Held, State, Sweep, least
from derivgen.kernel.tensors import (
    Items,
    Tensor,
    as_tensor,
    cast,
    floating,
    promoted,
    rounded,
)
from derivgen.kernel.views import contiguous, needs_shapes

# Lowers values of the body, given the sweep and what the body's variables stand for.
Inner = Callable[[Sweep | None, Mapping[Value, Any]], Callable[[Value], Any]]
# In multiplications. Past this, a step of ATen's calls is faster than a kernel's.
_LARGEST_PRODUCT = 2**17


def require_small_product(result: Tensor, operands: Sequence[Any]) -> None:
    """The sizes of a product's three matrices multiply to the square of its work."""
    flat = [at for part in operands for at in (part if type(part) is tuple else [part])]
    tensors = [result, *(at for at in flat if isinstance(at, Tensor))]
    counts = [math.prod(firm_sizes(tensor.shape)) for tensor in tensors]
    ranked = sorted(zip(tensors, counts, strict=True), key=lambda at: -len(at[0].shape))
    square = math.prod(count for _, count in ranked[:3])
    for margin in (
        *(_LARGEST_PRODUCT - at for at in counts),
        _LARGEST_PRODUCT**2 - square,
    ):
        facts().require(op("is_nonnegative", margin), "its step has a large product")


def unrolled_loop(
    loop: Recurrence, operands: Sequence[Any], inner: Inner
) -> tuple[Any, ...]:
    """For a few turns, which are all in one segment."""
    body, count = loop.body, facts().fix(operands[0])
    facts().require(0 < count <= MAX_UNROLLED, "its list is long or of unknown length")
    given = {
        at.variable: own for at, own in zip(body.parameters, operands[1:], strict=True)
    }
    lists = [at.variable for at in body.parameters if at.passing is Passing.ITEM]
    replayed = body.having(Passing.REPLAYED)
    turns: list[dict[Value, Any]] = [
        {body.index: at} | {own: as_items(given[own]).at(at) for own in lists}
        for at in range(count)
    ]
    order = turns[:: -1 if body.is_reversed else 1]
    values: dict[Value, Any] = {at: own for at, own in given.items() if at not in lists}
    values |= {at: select(given[at], 0, 0) for at in replayed}
    for turn in reversed(order) if replayed else ():
        turn.update((at, values[at]) for at in replayed)
        lower = inner(None, values | turn)
        values |= {at: lower(value) for at, value in replayed.items()}
    lowers = []
    for turn in order:
        lowers.append(lower := inner(None, values | turn))
        for step in body.steps:
            lower(step)
        nexts = {at: lower(value) for at, value in body.having(Passing.STATE).items()}
        for state, value in nexts.items():
            require_same(as_tensor(value).shape, as_tensor(values[state]).shape)
        values.update(nexts.items())
        values |= {
            at: values[at] + lower(term)
            for at, term in body.having(Passing.TOTAL).items()
        }

    def result(gathering: Gathering, value: Value) -> Any:
        if gathering is Gathering.LAST:
            return _dense(values[value])
        items = tuple(_dense(lower(value)) for lower in lowers)
        if gathering is Gathering.CHECKPOINTS:
            return cast(stack(items[:1], 0), values[value])
        items = items[:: -1 if body.is_reversed else 1]
        return items if gathering is Gathering.LIST else stack(items, 0)

    return tuple(result(*item) for item in body.results)


def _dense(value: Any) -> Any:
    return contiguous(value) if isinstance(value, Tensor) else value


def lowered_loop(
    loop: Recurrence, operands: Sequence[Any], parent: Sweep | None, inner: Inner
) -> tuple[Any, ...]:
    needs_shapes()
    known, (count, *given) = facts(), operands
    known.require(op("is_nonnegative", count - 1), "it has no steps")
    known.require(ir.is_uniform(count), "its length differs from step to step")
    values = {
        at.variable: own for at, own in zip(loop.body.parameters, given, strict=True)
    }
    # A state's dtype may widen in the first turn.
    probe = _Lowered(loop, count, values, parent, inner)
    for state, found in probe.states.items():
        if state.type.is_tensor and found.held.kind is Kind.REAL:
            dtype = promoted([probe.values[state], found.next])[1]
            values[state] = replace(values[state], dtype=dtype, promoted_from=())
    lowered = _Lowered(loop, count, values, parent, inner)
    for state, found in lowered.states.items():
        if state.type.is_tensor:
            known.require(op("is_same", found.next.dtype, values[state].dtype))
    return tuple(map(lowered.result, range(len(loop.body.results))))


class _Lowered:
    def __init__(
        self,
        loop: Recurrence,
        count: Size,
        operands: Mapping[Variable, Any],
        parent: Sweep | None,
        inner: Inner,
    ) -> None:
        self.body, self.operands = loop.body, operands
        self.sweep = sweep = Sweep(count, loop.body.is_reversed, parent)
        # Past a jump, rounding decides. Backward must then see the states that forward had.
        self.rounds = any(
            is_boolean(at) or has_steps(at) for at in in_order(loop.body.roots)
        )
        self.values: dict[Value, Any] = {loop.body.index: sweep.turn}
        started: dict[Variable, tuple[Held, Tensor]] = {}
        for passing, variable, _ in loop.body.parameters:
            operand = operands[variable]
            if isinstance(operand, Tensor) and has_leading(operand.shape):
                raise NeedsRank
            if passing is Passing.ITEM:
                self.values[variable] = self._item(variable, as_items(operand))
            elif passing is Passing.CONSTANT:
                self.values[variable] = self._constant(variable, operand)
            elif passing is not Passing.TOTAL:
                started[variable] = self._started(variable, passing is Passing.REPLAYED)
        self.lower = inner(sweep, self.values)
        for step in loop.body.steps:
            self.lower(step)
        self.states: dict[Variable, State] = {}
        for passing, variable, value in loop.body.parameters:
            if value and variable in started:
                held, initial = started[variable]
                next = self._tensor(value)
                require_same(initial.shape, next.shape)
                facts().require(next.kind is held.kind, "a state changes its dtype")
                state = State(held, initial, rounded(next) if self.rounds else next)
                self.states[variable] = state
                (sweep.states if passing is Passing.STATE else sweep.replayed).append(
                    state
                )

    def _tensor(self, value: Value) -> Tensor:
        tensor = as_tensor(self.lower(value))
        if has_leading(tensor.shape):
            raise NeedsRank
        facts().require(tensor.is_present)
        return tensor

    def _item(self, variable: Variable, items: Items) -> Any:
        facts().require(op("is_nonnegative", items.count - self.sweep.count))
        item = items.at(self.sweep.turn)
        if isinstance(item, Tensor) and self._is_worth_holding(item, lambda _: False):
            items = slices_of(in_memory(stem_of(variable), stack(items, 0)), 0)
        return items.at(self.sweep.turn)

    def _constant(self, variable: Variable, operand: Any) -> Any:
        is_costly = isinstance(operand, Tensor) and self._is_worth_holding(
            operand, lambda part: getattr(part, "name", None) in COSTLY
        )
        return in_memory(stem_of(variable), operand) if is_costly else operand

    def _is_worth_holding(
        self, tensor: Tensor, costs: Callable[[ir.Expr], bool]
    ) -> bool:
        """Otherwise each turn computes its elements where it reads them."""
        if has_leading(tensor.shape):
            raise NeedsRank
        if self.sweep.parent or tensor.is_empty:
            return False
        _, (point, *_) = facts().loops_over(firm_sizes(tensor.shape), ())
        parts = ir.in_order([tensor.at(point)], lambda part: part.is_uniform)
        return any(
            isinstance(at, Reduce) or (costs(at) and not at.is_uniform) for at in parts
        )

    def _started(self, variable: Variable, is_replayed: bool) -> tuple[Held, Tensor]:
        sweep, initial = self.sweep, as_tensor(self.operands[variable])
        facts().require(initial.kind is not Kind.INTEGER, "it carries an integer")
        facts().require(initial.is_present)
        if is_replayed:
            checkpoints = slices_of(initial, 0)
            facts().require_equal(checkpoints.count, sweep.segment.extent)
            initial = checkpoints.at(sweep.segment)
        if initial.kind is Kind.REAL:
            floating(initial)
        num_slots = least(sweep.count, SEGMENT) + 1 if is_replayed else 2
        sizes = num_slots, *firm_sizes(initial.shape)
        held = Held(sweep, stem_of(variable), initial.kind, sizes, 1)
        slot = sweep.slots(is_replayed)[0]
        self.values[variable] = _reader(
            held, initial, variable, slot, is_rounded=self.rounds
        )
        return held, rounded(initial) if self.rounds else initial

    def result(self, position: int) -> Any:
        sweep, (gathering, value) = self.sweep, self.body.results[position]
        name = stem_of(value)
        if term := self.body.having(Passing.TOTAL).get(value):  # type: ignore[call-overload]
            source = floating(self._tensor(term))
            held = Held(
                sweep, name, source.kind, firm_sizes(source.shape), 0, None, source
            )
            return replace(self.operands[value] + _reader(held, source, term), layout=None)  # type: ignore[index]
        if gathering in (Gathering.LIST, Gathering.STACK):
            source, outer = self._tensor(value), [sweep.count]
        else:
            is_last = gathering is Gathering.LAST
            ends = (0, sweep.count) if is_last else (sweep.end, sweep.first)
            slot = sweep.slot(ends[not sweep.is_reversed], False)
            state = self.states[value]  # type: ignore[index]
            source = as_tensor(_reader(state.held, state.initial, value, slot))
            outer = [] if is_last else [sweep.segment.extent]
        sizes = *outer, *firm_sizes(source.shape)
        held = Held(sweep, name, source.kind, sizes, len(outer), gathering, source)
        if not outer:
            return _reader(held, source, value)
        items = Items(outer[0], cache(partial(_reader, held, source, value)))
        return items if gathering is Gathering.LIST else stack(items, 0)


def _reader(
    held: Held, like: Tensor, value: Value, *outer: Size, is_rounded: bool = False
) -> Any:
    """A tensor, or a number if `value` is one."""
    if not value.type.is_tensor:
        return held.at(outer)
    return Tensor(
        held.sizes[held.num_outer :],
        held.kind,
        like.dtype,
        lambda index: held.at((*outer, *index)),
        is_rounded=is_rounded,
    )
