"""Spares a backward loop the list of every state that the loop before it went through.

It reads them from the result if they are there. Otherwise it keeps one for each segment, and
computes the rest again. A step that has a product with a weight is too costly for that.
"""

from collections.abc import Mapping
from dataclasses import replace

from derivgen.ir import types
from derivgen.ir.aliasing import passed_on
from derivgen.ir.builders import METADATA, item, offset
from derivgen.ir.closing import closed, gathered, is_summary, residuals
from derivgen.ir.graph import Graph, in_order
from derivgen.ir.overloads import aten
from derivgen.ir.recurrences import (
    Gathering,
    Passing,
    Recurrence,
    Result,
    result_of_loop,
)
from derivgen.ir.turns import Carried, OpenLoop, joined, opened, sliced
from derivgen.ir.values import Literal, Value, Variable, literal, name_of, primitive
from derivgen.link.linked import LinkedOp


def with_short_histories(linked: LinkedOp) -> LinkedOp:
    graph = linked.graph
    forward = dict.fromkeys(in_order(filter(None, [linked.forward])))
    derivatives = in_order(root for at in linked.variants for root in at.roots)
    if not any(isinstance(value, Recurrence) for value in derivatives):
        return linked
    # Those that exist anyway while backward runs.
    roots = [root for at in linked.variants for root in at.gradients.values()]
    alive = {
        *in_order(filter(None, [linked.forward]), passed_on),
        *in_order(roots, lambda at: () if name_of(at) in METADATA else at.operands),
    }
    stacks = dict(filter(None, map(_stacked, filter(alive.__contains__, forward))))
    results: dict[Value, list[Value]] = {}

    def change(old: Value, new: Value) -> Value | None:
        if isinstance(new, Recurrence) and old not in forward:
            loop = opened(graph, new)
            for source in _sources(new):
                loop = _History(graph, source, source in forward, stacks).read_by(loop)
            results[old] = closed(graph, loop, new)[1] if _sources(new) else []
        if name_of(old) == "get" and results.get(old.operands[0]):
            return results[old.operands[0]][old.operands[1].value]  # type: ignore[attr-defined]
        return None

    return linked.rewritten(change)


def _stacked(call: Value) -> tuple[tuple[Recurrence, Result], Value] | None:
    """The list of a loop that `call` stacks or joins, and the same as slices of `call`."""
    stack = call.operands[0] if name_of(call) == "aten.flatten" else call
    if stack.aten_name != "stack" or stack.stamp:
        return None
    found, dim = result_of_loop(stack.operands[0]), stack.operand("dim") or literal(0)
    if not found:
        return None
    if call is stack:
        return found, aten("unbind", stack, dim)
    if type(dim) is not Literal or call.operands[1:] != (dim, offset(dim, literal(1))):
        return None
    count = found[0].operands[0]
    sizes = primitive("list", types.list_of(types.INT), count, literal(-1))
    whole = aten("unflatten", call, offset(dim, literal(int(dim.value < 0))), sizes)
    return found, aten("unbind", whole, dim)


def _sources(loop: Recurrence) -> list[Recurrence]:
    """The loops whose lists it reads. What a loop draws is kept as it is."""
    found = (
        result_of_loop(at) for own, at in loop.bound() if own.passing is Passing.ITEM
    )
    loops = dict.fromkeys(pair[0] for pair in found if pair)
    return [at for at in loops if not at.stamp and at.operands[0] == loop.operands[0]]


class _History:
    """Of one loop. `stacks` has some lists of loops, as slices of what forward stacks."""

    def __init__(
        self,
        graph: Graph,
        source: Recurrence,
        is_in_forward: bool,
        stacks: Mapping[tuple[Recurrence, Result], Value],
    ) -> None:
        self.graph, self.source, self.stacks = graph, source, stacks
        self.is_in_forward = is_in_forward
        self.states = source.body.having(Passing.STATE)
        self.initial: dict[Value, Value] = {
            at.variable: own for at, own in source.bound()
        }
        self.is_costly = not all(map(is_summary, residuals(graph, source)))

    def _in_result(self, value: Value, seen: tuple[Value, ...] = ()) -> Value | None:
        """The list of `value`, from a tensor that forward makes anyway."""
        if items := self.stacks.get((self.source, Result(Gathering.LIST, value))):
            return items
        if not isinstance(value, Variable) or value not in self.states or value in seen:
            return None
        if not (later := self._in_result(self.states[value], (*seen, value))):
            return None
        initial = primitive("list", types.TENSORS, self.initial[value])
        if self.source.body.is_reversed:
            return joined(sliced(later, literal(1), None), initial)
        return joined(initial, sliced(later, None, literal(-1)))

    def read_by(self, loop: OpenLoop) -> OpenLoop:
        graph = self.graph
        reads = {
            found[1].value: value
            for value in loop.varying(graph)
            if name_of(value) == "item" and value.operands[1] == loop.index
            if (found := result_of_loop(value.operands[0])) and found[0] is self.source
        }
        lists: dict[Value, Value] = {}
        for value in reads:
            can_stack = Result(Gathering.STACK, value) in self.source.body.results
            is_worth_it = self.is_costly or is_summary(value)
            if items := self._in_result(value):
                lists[value] = graph.add(items)
            elif can_stack and is_worth_it and self.is_in_forward:
                stack = gathered(graph, self.source, Gathering.STACK, value)
                lists[value] = graph.add(aten("unbind", stack))
        rest = {value: read for value, read in reads.items() if value not in lists}
        new = {reads[at]: graph.add(item(lists[at], loop.index)) for at in lists}
        new = {old: graph.named(read, old.label) for old, read in new.items()}
        loop = replace(
            loop.substituted(graph, new), given={*loop.given, *lists.values()}
        )
        is_opposite = loop.is_reversed != self.source.body.is_reversed
        can_replay = rest and is_opposite and not self.is_costly
        return self._replayed(loop, rest, lists) if can_replay else loop

    def _replayed(
        self, loop: OpenLoop, reads: Mapping[Value, Value], lists: Mapping[Value, Value]
    ) -> OpenLoop:
        """`reads` has how `loop` reads some values of the source's turns. `lists` has others."""
        graph, needed = self.graph, set(in_order(reads))
        while more := [
            at for at in self.states if at in needed and self.states[at] not in needed
        ]:
            needed.update(in_order(map(self.states.__getitem__, more)))
        states = [state for state in self.states if state in needed]
        if not all(state.type.is_tensor for state in states):
            return loop
        results = [Result(Gathering.LIST, value) for value in reads]
        body = replace(self.source.body, results=tuple(results))
        kept = {at: item(lists[at], body.index) for at in filter(is_summary, lists)}
        changed = dict(zip(body.roots, graph.substitute(body.roots, kept), strict=True))
        source = replace(self.source, body=body.mapped(changed.__getitem__))
        again = opened(graph, source, loop.index)
        own = {at: graph.local(at.name.partition("#")[0], at.type) for at in states}
        again = again.substituted(graph, dict(own.items()))
        replayed = [
            Carried(
                own[at.variable],
                gathered(self.graph, self.source, Gathering.CHECKPOINTS, at.variable),
                at.next,
                Passing.REPLAYED,
            )
            for at in again.carried
            if at.variable in own
        ]
        values = (result.value for result in again.results)
        loop = loop.substituted(graph, dict(zip(reads.values(), values, strict=True)))
        return replace(
            loop, carried=[*loop.carried, *replayed], given={*loop.given, *again.given}
        )
