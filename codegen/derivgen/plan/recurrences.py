"""The statements of a loop with state."""

from collections.abc import Callable, Mapping, Sequence

from derivgen.ir import types
from derivgen.ir.builders import (
    arithmetic,
    is_positive,
    item,
    metadata,
    offset,
    tuple_value,
)
from derivgen.ir.conversions import convert
from derivgen.ir.graph import Graph
from derivgen.ir.overloads import aten
from derivgen.ir.recurrences import (
    SEGMENT,
    Gathering,
    Passing,
    Recurrence,
    Result,
    stem_of,
)
from derivgen.ir.turns import operands_at
from derivgen.ir.values import (
    TRUE,
    Value,
    Variable,
    absent,
    choice,
    fail,
    literal,
    primitive,
    with_operands,
)
from derivgen.plan.model import (
    Assign,
    Block,
    Compound,
    Declare,
    Evaluate,
    For,
    If,
    SetItem,
    ShapeCheck,
    Statement,
    Step,
)

# Schedules the steps of one turn.
Schedule = Callable[[Sequence[Step]], Block]


class LoopWriter:
    """`operands` are the loop's, as expressions. `wanted` says when each result is read."""

    def __init__(
        self,
        graph: Graph,
        loop: Recurrence,
        operands: Sequence[Value],
        wanted: Mapping[Result, Value],
        schedule: Schedule,
    ) -> None:
        self.graph, self.body, self.schedule = graph, loop.body, schedule
        self.wanted = wanted
        self.start: list[Statement] = []
        self.index = graph.local("step", types.INT)
        self.count = self._held("num_steps", operands[0])
        self.names: dict[Value, Variable] = {}
        self.checkpoints: dict[Value, Value] = {}
        given = [self.count]
        for (passing, variable, _), operand in zip(
            self.body.parameters, operands[1:], strict=True
        ):
            name = stem_of(variable)
            if passing is Passing.REPLAYED:
                self.checkpoints[variable] = self._held(f"{name}_checkpoints", operand)
                self.names[variable] = self._declared(name, variable.type, None)
            elif passing in (Passing.STATE, Passing.TOTAL):
                self.names[variable] = self._declared(name, variable.type, operand)
            else:
                plural = "s" * (passing is Passing.ITEM)
                operand = self._held(name + plural, operand)
            given.append(operand)
        own = with_operands(loop, given)
        assert isinstance(own, Recurrence)
        self.known = operands_at(graph, own, self.index) | self.names
        segments = arithmetic("//", self.count, literal(SEGMENT))
        self.num_segments = offset(segments, literal(1))
        self.lists = {
            result: self._list(
                result.value,
                (
                    self.num_segments
                    if result.gathering is Gathering.CHECKPOINTS
                    else self.count
                ),
            )
            for result in self.body.results
            if result.gathering is not Gathering.LAST
        }

    def _held(self, name: str, value: Value) -> Value:
        if not value.operands:
            return value
        variable = self.graph.local(name, value.type)
        self.start.append(Assign(variable, value, True))
        return variable

    def _declared(self, name: str, type: types.Type, value: Value | None) -> Variable:
        variable = self.graph.local(name, type)
        self.start.append(Declare(variable))
        self.start += [Assign(variable, value)] if value else []
        return variable

    def _list(self, like: Value, count: Value) -> Variable:
        type = types.list_of(like.type)
        filler = absent(like.type) if like.type.is_tensor else literal(False)
        one = primitive("list", type, convert(filler, like.type))
        return self._declared(
            f"{stem_of(like)}_list", type, primitive("repeat", type, one, count)
        )

    def statement(self, target: Variable) -> Compound:
        results = list(map(self._result, self.body.results))
        is_segmented = self.checkpoints or any(
            result.gathering is Gathering.CHECKPOINTS for result in self.lists
        )
        loop = (
            self._in_segments()
            if is_segmented
            else For(
                self.index, literal(0), self.count, self._turn(), self.body.is_reversed
            )
        )
        return Compound(
            target, (*self.start, loop, Assign(target, tuple_value(*results)))
        )

    def _dense(self, value: Value) -> Value:
        """A kernel gives the same strides, whichever the turns would choose."""
        is_free = self.body.is_derived or not value.type.is_tensor
        return value if is_free else aten("contiguous", value)

    def _result(self, result: Result) -> Value:
        if result.gathering is Gathering.LIST:
            return self.lists[result]
        state = self.names.get(result.value)
        if state and result.gathering is Gathering.LAST:
            return self._dense(state)
        stacked = aten("stack", self.lists[result])
        stacked = aten("to", stacked, metadata("dtype", state)) if state else stacked
        if result.gathering is Gathering.CHECKPOINTS:
            return stacked
        nothing = aten("zeros", primitive("list", types.list_of(types.INT), literal(0)))
        return choice(is_positive(self.count), stacked, nothing)

    def _in_segments(self) -> For:
        is_reversed, local = self.body.is_reversed, self.graph.local
        segment, first, end = (
            local(at, types.INT) for at in ("segment", "first", "end")
        )
        last = arithmetic("min", offset(first, literal(SEGMENT)), self.count)
        block: list[Statement] = [
            Assign(first, arithmetic("*", segment, literal(SEGMENT)), True),
            Assign(end, last, True),
        ]
        for (gathering, state), target in self.lists.items():
            if gathering is Gathering.CHECKPOINTS:
                own = self._dense(self.names[state])
                # An empty segment would send its state a gradient of zeros.
                own = choice(arithmetic("<", first, end), own, aten("detach", own))
                block.append(SetItem(target, segment, own))
        place = offset(self.index, first, "-")
        saves: list[Statement] = []
        loads: list[Statement] = []
        for state, checkpoints in self.checkpoints.items():
            name, recent = self.names[state], self._list(state, literal(SEGMENT))
            block.append(Assign(name, aten("select", checkpoints, literal(0), segment)))
            saves.append(SetItem(recent, place, name))
            loads.append(Assign(name, item(recent, place)))
        if self.checkpoints:
            again = self._updates(self.body.having(Passing.REPLAYED), [], [])
            block.append(For(self.index, first, end, (*saves, *again), not is_reversed))
        block.append(For(self.index, first, end, (*loads, *self._turn()), is_reversed))
        return For(segment, literal(0), self.num_segments, tuple(block), is_reversed)

    def _turn(self) -> Block:
        steps: list[Step] = []
        if self.body.steps:
            done = primitive("do", types.BOOL, *self.body.steps, TRUE)
            checks = [at for at in self.body.steps if at.type == types.BOOL]
            steps = [
                Step(self.graph.local("is_done", types.BOOL), at)
                for at in (*checks, done)
            ]
        ending: list[Statement] = []
        for result, target in self.lists.items():
            if result.gathering is not Gathering.CHECKPOINTS:
                wanted = self.wanted[result]
                own = self._computed(stem_of(result.value), result.value, wanted, steps)
                ending.append(
                    _when(wanted, SetItem(target, self.index, self._dense(own)))
                )
        for total, term in self.body.having(Passing.TOTAL).items():
            wanted, name = self.wanted[Result(Gathering.LAST, total)], self.names[total]
            own = self._computed(f"{stem_of(total)}_term", term, wanted, steps)
            ending.append(_when(wanted, Assign(name, aten("add", name, own))))
        return self._updates(self.body.having(Passing.STATE), steps, ending)

    def _computed(
        self, name: str, value: Value, wanted: Value, steps: list[Step]
    ) -> Value:
        if not value.operands and value in self.names:
            return self.names[value]
        for step in steps:
            if step.target and step.value is value and step.condition in (wanted, TRUE):
                return step.target
        target = self.graph.local(name, value.type)
        steps.append(Step(target, value, wanted))
        return target

    def _updates(
        self,
        states: Mapping[Variable, Value],
        steps: list[Step],
        ending: list[Statement],
    ) -> Block:
        """Every state gets its next value at once, after `steps` and `ending`."""
        updates = []
        for state, value in states.items():
            name = self.names[state]
            own = self._computed(f"next_{stem_of(state)}", value, TRUE, steps)
            if own in self.names.values():
                own, source = (
                    self.graph.local(f"next_{stem_of(state)}", value.type),
                    own,
                )
                ending.append(Assign(own, source, True))
            if state.type.is_tensor and not self.body.is_derived:
                ending.append(_shape_check(name, own))
            updates.append(Assign(name, own))
        values = self.graph.substitute([step.value for step in steps], self.known)
        own_steps = [
            Step(step.target, value, step.condition)
            for step, value in zip(steps, values, strict=True)
        ]
        return *self.schedule(own_steps), *ending, *updates


def _when(condition: Value, statement: Statement) -> Statement:
    return statement if condition == TRUE else If(condition, (statement,))


def _shape_check(state: Variable, next: Value) -> ShapeCheck:
    message = (
        f"`{stem_of(state)}` changes its shape from one step of the loop to the next; "
        "give it its full shape before the loop"
    )
    sizes = metadata("sizes", next), metadata("sizes", state)
    return ShapeCheck(primitive("!=", types.BOOL, *sizes), (Evaluate(fail(message)),))
