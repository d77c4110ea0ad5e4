"""A `for` statement whose length is long, or is known only when the op runs.

The step is resolved again and again, until what it carries has a variable of one type. A
first step that starts from a number or from None is kept apart, since it means something else.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from derivgen.frontend.resolve import assignments, objects
from derivgen.frontend.resolve.bindings import Bindings, new_local
from derivgen.frontend.resolve.block import (
    Block,
    Pending,
    Raised,
    Stopped,
    assigned_names,
)
from derivgen.frontend.resolve.carrying import (
    Form,
    Place,
    Slot,
    Slots,
    changed_places,
    form_at,
    put,
)
from derivgen.frontend.resolve.growing import Growth, as_sums, sums_in
from derivgen.frontend.resolve.sequences import empty_sum, items_of
from derivgen.frontend.resolve.variables import HANDLE, Lost, Roots, Steps, closed
from derivgen.ir import syntax, types
from derivgen.ir.builders import branch, is_positive, tuple_value
from derivgen.ir.conversions import convert
from derivgen.ir.mistakes import Mistake
from derivgen.ir.overloads import aten
from derivgen.ir.values import (
    Value,
    Variable,
    absent,
    element,
    fail,
    literal,
    primitive,
    walk,
)
from derivgen.limits import MAX_FIRST_STEPS

_MAX_ROUNDS = 4 * MAX_FIRST_STEPS


class _Step(NamedTuple):
    steps: Steps
    after: dict[Place, Form]  # Of each place that any step changes.
    written: set[Value]  # The carried variables that it wrote to.


def run_loop(block: Block, node: syntax.For, source: Value) -> None:
    """`source` is the tree of what the loop runs over."""
    for part in _own_nodes(node.body):
        if isinstance(part, syntax.Return):
            help = "run every step, and return after the loop"
            raise Mistake("wrong-type", "a long loop can hold no `return`", part, help)
    variables, bindings = block.variables, Bindings()
    items = items_of(source, bindings)
    for local, value in bindings.pairs:
        variables.define(local, value)
    count = variables.hold(convert(items.size, types.INT))
    index = new_local("index", types.INT)
    loop = _Loop(block, node, items.at(index), items.at(literal(0)))
    starts = loop.sums_from_numbers()
    loop.finish(index, count, loop.settled())
    for name, number in starts.items():
        if number != literal(0):
            total = variables.current(block.held(name) or number)
            block.store(name, variables.hold(aten("add", total, number)))


def _own_nodes(node: syntax.Node) -> Iterator[syntax.Node]:
    yield node
    for child in () if isinstance(node, syntax.Function) else node.children():
        yield from _own_nodes(child)


class _Loop:
    def __init__(
        self, block: Block, node: syntax.For, item: Value, first: Value
    ) -> None:
        self.block, self.variables, self.node = block, block.variables, node
        self.item, self.first_item = item, first
        self.slots = Slots()
        self.entry: dict[Place, Form] = {}
        self.tried: set[Value] = set()  # The tensors of earlier tries, which are gone.
        self.growths: dict[Value, Growth] = {}  # By the handle of each list that grows.

    def sums_from_numbers(self) -> dict[str, Value]:
        """A sum of tensors may start from a number. Its terms then need no first step."""
        block, starts = self.block, {}
        for name in sums_in(self.node.body):
            held = self.variables.state.names.get((block.frame, name))
            if isinstance(held, Value) and held.type in types.NUMBERS:
                starts[name] = held
        if starts and (step := self._tried(self.item)):
            afters = {name: step.after.get((block.frame, name)) for name in starts}
            starts = {
                name: starts[name]
                for name, after in afters.items()
                if isinstance(after, Lost)
                or getattr(after, "type", None) == types.TENSOR
            }
            self.node = replace(self.node, body=as_sums(self.node.body, starts))
            for name in starts:
                zero = self.variables.bind(empty_sum())
                assignments.assign(block, syntax.Name(0, 0, name), zero)
            return starts
        return {}

    def _tried(self, item: Value) -> _Step | None:
        num_earlier = len(self.block.diagnostics)
        try:
            step = self._step(item)
        except Stopped:
            step = None
        is_clean = all(
            at.severity != "error" for at in self.block.diagnostics[num_earlier:]
        )
        del self.block.diagnostics[num_earlier:]
        return step if is_clean else None

    def _step(self, item: Value) -> _Step:
        block, variables, frame = self.block, self.variables, self.block.frame
        earlier = {*variables.lets, *variables.own, *variables.state.contents}
        earlier -= self.tried
        own = set[Value](self.slots.variables.values())
        is_captured, frame.is_captured = frame.is_captured, True  # Its names must last.
        try:
            with variables.apart() as steps:
                for place, form in self.entry.items():
                    put(variables, place, form)
                before = variables.state.copy()
                assignments.assign(block, self.node.target, objects.hold(block, item))
                block.run(Pending(self.node.body, None))
                changed = changed_places(before, variables.state, earlier - own)
                after = {at: form_at(variables, at) for at in (*self.entry, *changed)}
                contents = variables.state.contents
                written = {at for at in own if isinstance(contents.get(at), Value)}
                return _Step(steps, after, written)
        except Raised:
            raise Mistake("wrong-type", "every step of this loop raises") from None
        finally:
            frame.is_captured = is_captured
            self.tried |= {*variables.lets, *variables.own} - earlier

    def settled(self) -> list[_Step]:
        """The first steps, if they differ, and then the one that all the rest take."""
        kept: list[_Step] = []
        for _ in range(_MAX_ROUNDS):
            step = self._tried(self.item)
            # With `if t == 0`, the other branch may make sense only in a later step.
            first = None if step or kept else self._tried(self.first_item)
            step = step or first or self._step(self.item)
            if self._has_new_growth(step):
                continue
            entry, fits = self._general(step)
            if entry == self.entry and not first:
                return [*kept, step]
            kept += [step] * (bool(first) or not fits)
            self.entry = entry
            if len(kept) > MAX_FIRST_STEPS:
                break
        message = (
            f"what this loop carries must have one type after {MAX_FIRST_STEPS} steps"
        )
        raise Mistake("wrong-type", message, help="start each value as a tensor")

    def _has_new_growth(self, step: _Step) -> bool:
        found = False
        for place, after in step.after.items():
            if (
                isinstance(place, Value)
                and place.type == HANDLE
                and place not in self.growths
            ):
                before = form_at(self.variables, place)
                if (
                    type(before) is not tuple
                    or type(after) is not tuple
                    or len(before) != len(after)
                ):
                    self.growths[place] = growth = Growth(self.block, self.node, place)
                    self.entry[place], found = growth.window, True
        return found

    def _carried(self, place: Place, after: Form) -> Form:
        growth = self.growths.get(place)  # type: ignore[arg-type]
        return growth.carried(after) if growth else after

    def _before(self, place: Place) -> Form:
        growth = self.growths.get(place)  # type: ignore[arg-type]
        return growth.window if growth else form_at(self.variables, place)

    def _general(self, step: _Step) -> tuple[dict[Place, Form], bool]:
        entry, fits = {}, True
        for place, after in step.after.items():
            names = (
                place[1:]
                if isinstance(place, tuple)
                else self.variables.names_of(place)
            )
            name = next(iter(names), "state")
            before = self.entry.get(place, self._before(place))
            entry[place], fit = self.slots.general(
                place, name, before, self._carried(place, after)
            )
            fits &= fit
        for slot, variable in self.slots.variables.items():
            self.variables.own.add(variable)
            initial = slot.within(self._before(slot.place)) or literal(None)
            self.variables.roots.setdefault(
                variable, self.variables.roots_of(initial) | {variable}
            )
        return entry, fits

    def _is_read_later(self, place: Place) -> bool:
        """If this errs, the name is `Lost`, and reading it is a mistake."""
        if not isinstance(place, tuple):
            return True
        nodes, start, end = self.block.formula.nodes, self.node.start, self.node.end
        around = [at for at in nodes if at.start < start and end <= at.end]
        functions = [at for at in around if isinstance(at, syntax.Function)]
        scope = max(functions, key=lambda at: at.start, default=None)
        parts = list(syntax.walk(scope)) if scope else nodes
        # A function, or the next step of an outer loop, runs later than it stands.
        again: list[syntax.Node] = [at for at in around if isinstance(at, syntax.For)]
        again += [
            at for at in parts if isinstance(at, syntax.Function) and at is not scope
        ]
        rebound = {
            id(name)
            for at in parts
            if isinstance(at, syntax.For) and place[1] in assigned_names(at.target)
            for name in (*syntax.walk(at.target), *syntax.walk(at.body))
            if at.start >= end
        }
        return any(
            at.start >= end or any(own.start <= at.start < own.end for own in again)
            for at in parts
            if isinstance(at, syntax.Name)
            and at.name == place[1]
            and id(at) not in rebound
            if not start <= at.start < end
        )

    def _next(self, slot: Slot, step: _Step) -> Value:
        variable = self.slots.variables[slot]
        form = step.after.get(slot.place, self._before(slot.place))
        value = slot.within(self._carried(slot.place, form))
        if value and slot.holds(value):
            return convert(value, slot.type)
        is_number = value and value.type in types.NUMBERS and slot.type.is_tensor
        return aten("full_like", variable, value) if value and is_number else variable

    def _initial(self, slot: Slot) -> Value:
        """For a tensor it may be a number or None, and then the first step tells its shape."""
        value = slot.within(self._before(slot.place))
        if value and slot.holds(value):
            return convert(value, slot.type)
        if not slot.type.is_tensor:
            return convert(literal(False), slot.type)
        is_number = value and value.type in types.NUMBERS
        return value if value and is_number else absent(types.OPTIONAL_TENSOR)

    def _needed(
        self, steps: Sequence[_Step], items: Sequence[Sequence[Value]]
    ) -> list[Slot]:
        pairs = zip(steps, items, strict=True)
        trees = (closed(step.steps, tuple_value(*own)) for step, own in pairs)
        read = {part for tree in trees for part in walk(tree)}
        found: list[Slot] = []
        while more := [
            slot
            for slot, variable in self.slots.variables.items()
            if slot not in found
            and (variable in read or self._is_read_later(slot.place))
        ]:
            found += more
            read.update(self._next(slot, step) for slot in more for step in steps)
        return [slot for slot in self.slots.variables if slot in found]

    def finish(self, index: Variable, count: Value, steps: Sequence[_Step]) -> None:
        variables, growths = self.variables, self.growths
        items = [
            [own.item(step.after.get(at, ())) for at, own in growths.items()]
            for step in steps
        ]
        slots = self._needed(steps, items)
        roots: Roots = frozenset()
        bodies = []
        for step, own in zip(steps, items, strict=True):
            nexts = {slot: self._next(slot, step) for slot in slots}
            self._check_writes(step, nexts, own)
            given = [*nexts.values(), *map(convert, own, (at.type for at in items[-1]))]
            roots = roots.union(*map(variables.roots_of, given))
            bodies.append(closed(step.steps, tuple_value(*given)))
        carried = [self.slots.variables[slot] for slot in slots]
        lists = (types.list_of(item.type) for item in items[-1])
        type = types.tuple_of(*(slot.type for slot in slots), *lists)
        initial = [self._initial(slot) for slot in slots]
        parts = index, count, tuple_value(*carried), tuple_value(*initial), *bodies
        made, whole = primitive("loop", type, *parts), new_local("loop", type)
        made.origin = self.node
        variables.define(whole, made, roots.union(*map(variables.roots_of, initial)))
        results = [variables.bind(element(whole, at)) for at in range(len(type.items))]
        lost = Lost("no step of the loop leaves this for later")
        lasts: dict[Value, Value | Lost] = dict.fromkeys(
            self.slots.variables.values(), lost
        )
        for slot, variable, last in zip(slots, carried, results, strict=False):
            name = variable.name.partition("#")[0]
            if slot.within(self._before(slot.place)) in (None, literal(None)):
                refusal = fail(f"the loop has no steps, so `{name}` has no value")
                last = variables.bind(
                    branch(slot.type, is_positive(count), last, refusal)
                )
            last.label, lasts[variable] = name, last
        for place, form in self.entry.items():
            if place not in growths:
                put(variables, place, self.slots.replaced(form, lasts))
        for growth, gathered in zip(
            growths.values(), results[len(slots) :], strict=True
        ):
            growth.finish(gathered)

    def _check_writes(
        self, step: _Step, nexts: dict[Slot, Value], items: Sequence[Value]
    ) -> None:
        """What a step keeps is a copy here. In Python, a later write would reach it."""
        roots_of = self.variables.roots_of
        for slot, value in nexts.items():
            variable = self.slots.variables[slot]
            is_object = isinstance(slot.place, Value) and slot.place.type != HANDLE
            if not is_object and variable not in step.written:
                continue
            others = [*items, *(at for other, at in nexts.items() if other != slot)]
            outer = roots_of(value) - roots_of(variable) - {at[0] for at in step.steps}
            is_outer = outer and not is_object
            if is_outer or not all(
                roots_of(value).isdisjoint(roots_of(at)) for at in others
            ):
                message = "a later step writes to a tensor that this loop has kept"
                help = "keep a `clone()` of it, or write `y = y + t` for `y += t`"
                raise Mistake("wrong-type", message, help=help)
