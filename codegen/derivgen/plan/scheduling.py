"""Turns a program into statements. Each value is computed once, and only if it is needed."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache

from derivgen.ir import types
from derivgen.ir.aliasing import may_alias
from derivgen.ir.closing import narrowed
from derivgen.ir.graph import Graph, in_order, up_to
from derivgen.ir.guards import ALWAYS, NEVER, Guard, Guards, Needs, Path, is_plumbing
from derivgen.ir.nouns import noun_of, own_name
from derivgen.ir.recurrences import Recurrence, result_of_loop
from derivgen.ir.values import (
    LAZY,
    TRUE,
    Call,
    Literal,
    Role,
    Value,
    Variable,
    element,
    literal,
    name_of,
    primitive,
    role_of,
    walk,
    with_operands,
)
from derivgen.plan.model import (
    Assign,
    Block,
    Evaluate,
    Function,
    Loop,
    Program,
    Statement,
    Step,
    is_result,
)
from derivgen.plan.recurrences import LoopWriter
from derivgen.plan.statements import Line, arranged, check_nesting, spelled_condition

# Past this, a part gets a name, for readers and for Python's parser.
_MAX_DEPTH = 16
# Plumbing up to this size is said again rather than named.
_MAX_REPEATED_SIZE = 8
_VOID = types.tuple_of()


def needs_of(program: Program) -> Needs:
    """When each value of `program` is needed, within loops too."""
    return _needs(program.graph, program.steps, program.facts)


def needs_beyond(program: Program, given: Collection[Value]) -> Needs:
    """The same, if the values in `given` are there without being computed."""
    guards = Guards(program.graph, program.facts)
    return guards.needs(
        _roots(program.steps, guards),
        edges=lambda value: [] if value in given else None,
        as_test=guards.as_test,
    )


@lru_cache(maxsize=8)  # Pruning, saving and fusing ask in turn.
def _needs(
    graph: Graph, steps: tuple[Step, ...], facts: tuple[tuple[Value, ...], ...]
) -> Needs:
    guards = Guards(graph, facts)
    return guards.needs(_roots(steps, guards), as_test=guards.as_test)


def _roots(steps: Iterable[Step], guards: Guards) -> list[tuple[Value, Guard]]:
    return [
        root
        for step in steps
        for root in ((step.condition, ALWAYS), (step.value, guards.of(step.condition)))
    ]


def pruned(program: Program) -> Program:
    """`program` without the tests whose answer is known wherever they are asked."""
    while decided := needs_of(program).decided:
        new: dict[Value, Value] = {}

        def settle(old: Value, kept: Value) -> Value:
            new[old] = new[decided[old]] if old in decided else kept  # noqa: B023
            return new[old]  # noqa: B023

        program = program.rewritten(settle)
    return program.with_roots(narrowed(program.graph, program.roots))


def schedule(program: Program) -> Function:
    steps = program.outside_kernels().steps
    scheduler = _Scheduler(Guards(program.graph, program.facts), steps, {})
    block, result = scheduler.run(program.returns_value)
    check_nesting(block)
    return Function((*program.before, *block, *program.after), result, program)


class _Scheduler:
    """For one function, or the body of one loop. `outer` names what is computed already."""

    def __init__(
        self, guards: Guards, steps: Sequence[Step], outer: Mapping[Value, Variable]
    ) -> None:
        self.graph = guards.graph
        self.guards = guards
        self.steps = steps
        self.outer = outer
        self.captures: dict[Value, list[Value]] = {}
        roots = _roots(steps, guards)
        order = in_order((root for root, _ in roots), self._parts)
        self.places = {value: place for place, value in enumerate(order)}
        self.flags: dict[Guard, Variable] = {}
        self.needs, self.decided = guards.needs(roots, order, self._edges, self._flag)
        self.order = [
            item for item in order if item in self.needs and item not in outer
        ]
        self.uses: Counter[Value] = Counter()
        self.lowered: set[Value] = set()  # The conditions that become `if` statements.
        self.names = dict(outer)
        named = self._choose_names()
        for value in filter(named.__contains__, self.order):
            self.names[value] = self.graph.local(noun_of(value), value.type)

    def _flag(self, guard: Guard) -> Value:
        return self.flags.setdefault(guard, self.graph.local("is_needed", types.BOOL))

    def _parts(self, value: Value) -> Sequence[Value]:
        if value in self.outer:
            return ()
        if name_of(value) != "each":
            return value.operands
        return [value.operands[1], self._has_items(value), *self._captured(value)]

    def _edges(self, value: Value) -> list[tuple[Value, Guard]] | None:
        if value in self.outer:
            return []
        if name_of(value) != "each":
            return None
        count, has_items, *captured = self._parts(value)
        guards, runs = self.guards, self.guards.of(has_items)
        inner = self._needs_within(value)
        return [
            (count, ALWAYS),
            (has_items, ALWAYS),
            *((item, guards.both(runs, inner[item])) for item in captured),
        ]

    def _needs_within(self, loop: Value) -> dict[Value, Guard]:
        """When the body reads each captured value, as far as is known before the loop."""
        body, captured = loop.operands[2], dict.fromkeys(self._captured(loop), ALWAYS)
        order = up_to([body], captured)
        needs = self.guards.needs(
            [(body, ALWAYS)], order, lambda item: [] if item in captured else None
        )

        def is_known(test: Value) -> bool:
            is_outside = self.graph.indices(test) <= self.graph.indices(loop)
            return test in captured or (is_outside and self.guards.is_static(test))

        return captured | {
            item: self.guards.among(needs.guards[item], is_known)
            for item in captured
            if item in needs.guards
        }

    def _has_items(self, loop: Value) -> Value:
        return self.graph.add(primitive(">", types.BOOL, loop.operands[1], literal(0)))

    def _captured(self, loop: Value) -> list[Value]:
        """What a loop reads that is the same each time round, and so is computed before."""
        if loop not in self.captures:
            around = self.graph.indices(loop)
            found: dict[Value, None] = {}
            pending, seen = [(loop.operands[2], True)], set()
            while pending:
                value, is_certain = entry = pending.pop()
                if not value.operands or entry in seen:
                    continue
                seen.add(entry)
                # What only some turns compute may raise in the others.
                is_wanted = is_certain and not self.guards.is_static(value)
                # Guards take these apart, so the loop needs their parts.
                is_whole = name_of(value) not in ("not", "and", "or")
                if (
                    is_whole
                    and self.graph.indices(value) <= around
                    and _can_name(value)
                ):
                    is_named = value.stamp or value.label or value in self.outer
                    is_long = name_of(value) in ("do", "each") or result_of_loop(value)
                    if is_named or is_wanted or is_long:
                        found[value] = None
                        continue
                is_lazy = name_of(value) in LAZY
                pending += [
                    (item, is_certain and not (is_lazy and place))
                    for place, item in enumerate(value.operands)
                ][::-1]
            self.captures[loop] = list(found)
        return self.captures[loop]

    def _printed(self, value: Value) -> Sequence[Value]:
        """The operands that stand in the expression of `value`."""
        if value in self.decided:
            return [self.decided[value]]
        name = name_of(value)
        if name == "each":
            return value.operands[1:2]
        return value.operands[-1:] if name == "do" else value.operands

    def _choose_names(self) -> set[Value]:
        sizes: dict[Value, float] = {}
        for value in self.order:
            # What is no plumbing gets a name of its own if it is said twice.
            parts = (sizes.get(item, 1) for item in self._printed(value))
            sizes[value] = 1 + sum(parts) if is_plumbing(value) else 1
        forced = {item for items in self.captures.values() for item in items}
        while True:
            named = self._count_uses(forced, sizes)
            self._name_deep_and_branching(named)
            guards = {self.needs[value] for value in named}
            guards |= {self.guards.of(value.operands[0]) for value in self.lowered}
            tests = {
                test
                for guard in guards
                for path in guard
                for test, _ in path
                if not self.guards.is_static(test) and test not in self.outer
            }
            if tests <= forced:
                return named
            forced |= tests

    def _count_uses(
        self, forced: set[Value], sizes: Mapping[Value, float]
    ) -> set[Value]:
        self.uses = uses = Counter(step.value for step in self.steps)
        named = set()
        items = {at for to in self.order if name_of(to) == "list" for at in to.operands}
        branches: set[Value] = set()  # Their `if` has their name.
        for value in reversed(self.order):
            num_copies = uses[value]
            is_short = is_plumbing(value) and sizes[value] <= _MAX_REPEATED_SIZE
            is_short = is_short and not (
                name_of(value) == "if" and value.type.is_tensor
            )
            has_own_line = bool(value.stamp) or value in forced
            if num_copies and _can_name(value):
                is_shared = num_copies > 1 and not is_short
                # Or what each item is made of would be held until the last is done.
                is_item = bool(value.hint) and value in items and not is_short
                is_labelled = is_item or (
                    bool(own_name(value)) and value not in branches
                )
                has_own_line = has_own_line or is_labelled or is_shared
                has_own_line |= name_of(value) == "each" or type(value) is Recurrence
            if has_own_line:
                named.add(value)
                num_copies = 1
                if name_of(value) == "if":
                    branches.update(
                        at for at in value.operands if at.label == value.label
                    )
            for operand in self._printed(value) if num_copies else ():
                uses[operand] += num_copies
        return named

    def _name_deep_and_branching(self, named: set[Value]) -> None:
        depths: dict[Value, int] = {}
        # The guards of the names that each expression reads.
        reads: dict[Value, set[Guard]] = {}
        results = {step.value for step in self.steps if step.target}
        self.lowered.clear()
        for value in self.order:
            parts = self._printed(value)
            if not parts or not (self.uses[value] or value in named):
                continue
            depth = 1 + max(depths.get(item, 0) for item in parts)
            is_single = _can_name(value) and (self.uses[value] == 1 or value in named)
            if is_single and name_of(value) == "if" and value not in self.decided:
                test, *branches = parts
                if any(
                    self.guards.implies(guard, self.guards.of(test, holds))
                    for holds, branch in zip((True, False), branches, strict=True)
                    for guard in reads.get(branch, ())
                ):
                    self.lowered.add(value)
            is_lowered = value in self.lowered and value not in results
            if is_lowered or (is_single and depth > _MAX_DEPTH):
                named.add(value)
            if value in named:
                reads[value] = {self.needs[value]}
            else:
                depths[value] = depth
                reads[value] = set().union(*[reads.get(item, ()) for item in parts])

    def run(self, returns_value: bool) -> tuple[Block, Value | None]:
        keyed: list[tuple[tuple[float, ...], Line]] = []
        for guard, flag in self.flags.items():
            condition = spelled_condition(guard, self._test)
            keyed.append(
                (self._site(guard[0], -1), Line(Assign(flag, condition), ALWAYS))
            )
        for value in filter(self.names.__contains__, self.order):
            earlier = NEVER
            for key, guard in self._sites(value):
                lines = self._assign(self.names[value], value, guard, earlier)
                keyed += ((key, line) for line in lines)
                earlier = self.guards.either(earlier, guard)
        result, last = None, 0
        for step in self.steps:
            guard = self.guards.of(step.condition)
            last = max(last, self.places[step.value])
            if step.target and guard:
                lines = self._assign(step.target, step.value, guard, is_step=True)
                keyed += (((last, math.inf), line) for line in lines)
            elif guard:
                result = self.expression(step.value)
        keyed.sort(key=lambda pair: pair[0])
        ordered = [line for _, line in keyed]
        if result and not returns_value:
            if any(name_of(part) == "fail" for part in walk(result)):
                ordered.append(Line(Evaluate(result), ALWAYS))
            result = None
        targets = [step.target for step in self.steps if step.target]
        return arranged(ordered, result, targets, self._test), result

    def _sites(self, value: Value) -> list[tuple[tuple[float, ...], Guard]]:
        """Where `value` is computed."""
        sites = dict[tuple[float, ...], Guard]()
        for path in self.needs[value]:
            if any(test is value for test, _ in path):
                continue  # To get here, another path has computed it.
            key = self._site(path, self.places[value])
            sites[key] = (*sites.get(key, ()), path)
        return sorted(sites.items())

    def _site(self, path: Path, own: int) -> tuple[float, ...]:
        """A path that asks a condition from after the place `own` has to wait."""
        places = (
            self.places[test] for test, _ in path if not self.guards.is_static(test)
        )
        return (*sorted((at for at in places if at > own), reverse=True), own)

    def _test(self, condition: Value) -> Value:
        is_static = self.guards.is_static(condition)
        return condition if is_static else self.expression(condition)

    def _assign(
        self,
        target: Variable,
        value: Value,
        guard: Guard,
        unless: Guard = NEVER,
        is_step: bool = False,
    ) -> Iterator[Line]:
        if is_step and is_result(target) and type(value) is Literal:
            return  # It is None unless it is set.
        if is_step and self.names.get(value) == target:
            return
        if is_step and value in self.names:
            yield Line(Assign(target, self.names[value]), guard, unless, value.formula)
            return
        if value in self.lowered:
            test, *branches = value.operands
            for holds, branch in zip((True, False), branches, strict=True):
                inner = self.guards.both(guard, self.guards.of(test, holds))
                yield from self._assign(target, branch, inner, unless, is_step=True)
            return
        statement: Statement
        if name_of(value) == "each":
            statement = self._loop(target, value)
        elif isinstance(value, Recurrence):
            statement = self._recurrence(target, value)
        else:
            spelled = self._spelled(value)
            is_void = value.type == _VOID or name_of(spelled) == "fail"
            statement = Evaluate(spelled) if is_void else Assign(target, spelled)
        yield Line(statement, guard, unless, value.formula, value.stamp)

    def _loop(self, target: Variable, loop: Value) -> Loop:
        index, count, item = loop.operands
        assert isinstance(index, Variable)
        # One with no name is read only in a branch that no turn of this loop can take.
        named = filter(self.names.__contains__, self._captured(loop))
        outer = {value: self.names[value] for value in named}
        body, result = _Scheduler(self.guards, [Step(None, item)], outer).run(True)
        assert result
        return Loop(target, index, self.expression(count), body, result)

    def _recurrence(self, target: Variable, loop: Recurrence) -> Statement:
        def wanted(value: Value) -> Guard:
            return self.guards.among(self.needs.get(value, NEVER), _is_of_needs)

        def turn(steps: Sequence[Step]) -> Block:
            inner = _Scheduler(self.guards, steps, {})
            for step in steps:  # Each target is the turn's own, so one name will do.
                if step.target and step.condition == TRUE and step.value in inner.names:
                    inner.names[step.value] = step.target
            return inner.run(False)[0]

        conditions = {}
        for at, result in enumerate(loop.body.results):
            guard = wanted(self.graph.add(element(loop, at)))
            is_certain = self.guards.implies(wanted(loop), guard) or not guard
            conditions[result] = TRUE if is_certain else self.guards.condition(guard)
        operands = list(map(self.expression, loop.operands))
        return LoopWriter(self.graph, loop, operands, conditions, turn).statement(
            target
        )

    def expression(self, value: Value) -> Value:
        if value in self.names:
            is_void = value.type == _VOID
            return primitive("tuple", _VOID) if is_void else self.names[value]
        return self._spelled(value)

    def _spelled(self, value: Value) -> Value:
        name = name_of(value)
        if value in self.decided or name == "do":
            return self.expression(self._printed(value)[0])
        if name == "own":
            tensor = value.operands[0]
            is_own = self.uses[tensor] == 1 and tensor not in self.outer
            if name_of(tensor) == "reusable" or (
                is_own
                and isinstance(tensor, Call)
                and not may_alias(self.graph, [tensor])
            ):
                return self.expression(tensor)
            return primitive("copy", value.type, self.expression(tensor))
        return with_operands(value, list(map(self.expression, value.operands)))


def _is_of_needs(test: Value) -> bool:
    return role_of(test) is Role.NEEDS


def _can_name(value: Value) -> bool:
    is_typed = value.type.base not in (types.NEVER, types.NONE, _VOID)
    return bool(value.operands) and is_typed and name_of(value) not in ("own", "fail")
