"""Lays guarded lines out as nested statements, with as few `if`s as it can."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import groupby
from typing import NamedTuple

from derivgen.errors import CannotGenerate
from derivgen.ir.guards import NEVER, Guard, common_start, condition_of
from derivgen.ir.spec import Formula
from derivgen.ir.values import Role, Stamp, Value, Variable, all_of, negation
from derivgen.limits import MAX_NESTED_COMPREHENSIONS, MAX_NESTED_CONDITIONS
from derivgen.plan.model import (
    Assign,
    Block,
    Compound,
    Declare,
    Evaluate,
    For,
    If,
    Loop,
    Origin,
    Statement,
    flattened,
    variables_read,
)
from derivgen.source import Span

# One level of nesting: a guard, and whether it holds.
_Level = tuple[Guard, bool]


class Line(NamedTuple):
    statement: Statement
    guard: Guard
    unless: Guard = NEVER
    formula: Formula | None = None
    stamp: Stamp | None = None


class _Placed(NamedTuple):
    line: Line
    levels: tuple[_Level, ...]
    reads: set[Variable]


def _locals(block: Sequence[Statement], *values: Value | None) -> set[Variable]:
    return {item for item in variables_read(block, *values) if item.role is Role.LOCAL}


def _target(statement: Statement) -> Variable | None:
    return statement.target if isinstance(statement, Assign | Loop | Compound) else None


def spelled_condition(guard: Guard, spell: Callable[[Value], Value]) -> Value:
    paths = (tuple((spell(test), holds) for test, holds in path) for path in guard)
    return condition_of(tuple(paths))


def arranged(
    lines: Sequence[Line],
    result: Value | None,
    targets: Sequence[Variable],
    spell: Callable[[Value], Value],
) -> Block:
    """`lines` are in an order that works. `spell` gives the expression of a test."""
    condition = cache(partial(spelled_condition, spell=spell))
    outlive = {*targets, *_locals((), result)}
    live, placed = set(outlive), []
    for line in reversed(lines):
        target = _target(line.statement)
        if target and target not in live:
            if not (line.stamp and line.stamp.is_effect):
                continue
            if isinstance(line.statement, Assign):
                line = line._replace(statement=Evaluate(line.statement.value))
        levels = _levels(line)
        tests = [condition(guard) for guard, _ in levels]
        reads = _locals([line.statement], *tests)
        live |= reads
        placed.append(_Placed(line, levels, reads))
    placed.reverse()
    if any(item.levels for item in placed):
        placed = _regrouped(placed)
    block = _nested(placed, 0, condition)
    assigned = Counter(_target(item.line.statement) for item in placed)
    unset = [Declare(target) for target in targets if target not in assigned]
    variables = {target: count for target, count in assigned.items() if target}
    return (*unset, *_declared(block, variables, outlive))


def _levels(line: Line) -> tuple[_Level, ...]:
    start = common_start(line.guard)
    levels: list[_Level] = [((((test, True),),), holds) for test, holds in start]
    rest = tuple(path[len(start) :] for path in line.guard)
    if all(rest):
        levels.append((rest, True))
    return (*levels, (line.unless, False)) if line.unless else tuple(levels)


def _regrouped(placed: Sequence[_Placed]) -> list[_Placed]:
    """Lines of one guard together. It works from the end, so shared work comes first."""
    writers: dict[Variable | None, list[int]] = {}
    waits_for: list[set[int]] = []
    last_stamped: list[int] = []
    for place, (line, _, reads) in enumerate(placed):
        target = _target(line.statement)
        waits_for.append({at for read in reads for at in writers.get(read, ())})
        if line.stamp:
            waits_for[place].update(last_stamped)
            last_stamped = [place]
        writers.setdefault(target, []).append(place)
    num_users = Counter(at for earlier in waits_for for at in earlier)
    ready = {place for place in range(len(placed)) if not num_users[place]}
    order: list[_Placed] = []

    def nearness(place: int) -> tuple[int, int]:
        score = 0
        following = order[-1].levels if order else ()
        for own, other in zip(placed[place].levels, following, strict=False):
            score += (own[0] == other[0]) + (own == other)
            if own != other:
                break
        return score, place

    while ready:
        place = max(ready, key=nearness)
        ready.remove(place)
        order.append(placed[place])
        for earlier in waits_for[place]:
            num_users[earlier] -= 1
            if not num_users[earlier]:
                ready.add(earlier)
    return order[::-1]


def _nested(
    placed: Sequence[_Placed], depth: int, condition: Callable[[Guard], Value]
) -> Block:
    groups = [
        (levels, list(group))
        for levels, group in groupby(
            placed, lambda item: item.levels[depth : depth + 1]
        )
    ]
    block: list[Statement] = []
    formula = None
    while groups:
        levels, group = groups.pop(0)
        if not levels:
            for line, _, _ in group:
                if line.formula and line.formula is not formula:
                    block.append(Origin(line.formula.text.span))
                    formula = line.formula
                block.append(line.statement)
            continue
        (guard, holds), formula = levels[0], None
        test, body = condition(guard), _nested(group, depth + 1, condition)
        if groups and groups[0][0] == ((guard, not holds),):
            other = _nested(groups.pop(0)[1], depth + 1, condition)
            block.append(If(test, body, other) if holds else If(test, other, body))
            continue
        test = test if holds else negation(test)
        if len(body) == 1 and isinstance(body[0], If) and not body[0].otherwise:
            test, body = all_of([test, body[0].condition]), body[0].then
        block.append(If(test, body))
    return tuple(block)


def _mentions(block: Sequence[Statement]) -> set[Variable]:
    return _locals(block).union(filter(None, map(_target, flattened(block))))


def _declared(
    block: Block, variables: dict[Variable, int], outlive: set[Variable]
) -> Block:
    """Declares each of `variables`, with its count of assignments, as late as can be."""
    if not variables:
        return block
    mentions = [variables.keys() & _mentions([statement]) for statement in block]
    num_mentions = Counter(item for found in mentions for item in found)
    done: list[Statement] = []
    waiting = dict(variables)
    places = {item: place for place, item in enumerate(variables)}
    for statement, found in zip(block, mentions, strict=True):
        first_seen = sorted(found & waiting.keys(), key=places.__getitem__)
        own = {item: waiting.pop(item) for item in first_seen}
        if isinstance(statement, If) and own:
            branches = []
            then, otherwise = _mentions(statement.then), _mentions(statement.otherwise)
            for branch, only in (
                (statement.then, then - otherwise - outlive),
                (statement.otherwise, otherwise - then - outlive),
            ):
                inner = [
                    item for item in own if item in only and num_mentions[item] == 1
                ]
                branches.append(
                    _declared(branch, {at: own.pop(at) for at in inner}, set())
                )
            statement = If(statement.condition, *branches)
        elif isinstance(statement, Assign | Loop) and own.get(statement.target) == 1:
            del own[statement.target]
            statement = replace(statement, is_new=True)
        done += (*map(Declare, own), statement)
    return tuple(done)


def check_nesting(
    block: Block, span: Span | None = None, num_ifs: int = 0, num_loops: int = 0
) -> None:
    for statement in block:
        if isinstance(statement, Origin):
            span = statement.span
        elif num_ifs > MAX_NESTED_CONDITIONS or num_loops > MAX_NESTED_COMPREHENSIONS:
            raise CannotGenerate(
                f"a formula may nest at most {MAX_NESTED_CONDITIONS} conditions "
                f"and {MAX_NESTED_COMPREHENSIONS} comprehensions",
                span,
            )
        elif isinstance(statement, If):
            branches = statement.then + statement.otherwise
            check_nesting(branches, span, num_ifs + 1, num_loops)
        elif isinstance(statement, Loop):
            body = (*statement.body, Evaluate(statement.item))
            check_nesting(body, span, num_ifs, num_loops + 1)
        elif isinstance(statement, For | Compound):
            is_loop = isinstance(statement, For)
            check_nesting(statement.body, span, num_ifs, num_loops + is_loop)
