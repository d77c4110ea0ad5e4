"""When a value is needed. A *guard* lists the paths of conditions that lead to it."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import reduce
from itertools import chain, takewhile
from typing import NamedTuple

from derivgen.errors import CannotGenerate
from derivgen.ir.builders import COMPARISONS
from derivgen.ir.graph import Graph, in_order
from derivgen.ir.values import (
    LAZY,
    TRUE,
    Literal,
    Primitive,
    Role,
    Value,
    Variable,
    all_of,
    any_of,
    is_present,
    name_of,
    negation,
)
from derivgen.limits import MAX_CONDITION_PATHS

# A condition, and whether it holds.
Test = tuple[Value, bool]
# Asked in order, since a test may be safe only after the ones before it.
Path = tuple[Test, ...]
Guard = tuple[Path, ...]
ALWAYS: Guard = ((),)
NEVER: Guard = ()

# Past this, paths become one test, or a chain of conditions would multiply them.
_MAX_PATHS = 16
# Past this, those from the start of a function become one test with a name.
_MAX_UNNAMED_PATHS = 6
# A larger condition is asked once, and gets a name. One that gathers paths cannot.
_MAX_TEST_SIZE = 16
_MAX_GATHERED_SIZE = 400
_PASS_TENSORS_ON = frozenset(
    {"if", "do", "own", "fail", "get", "item", "slice", "list", "concatenate"}
    | {"some", "unwrap", "convert"}
)


class Needs(NamedTuple):
    guards: dict[Value, Guard]  # Only of the values that are ever needed.
    # Values that come to one of their operands wherever they are needed.
    decided: dict[Value, Value]


def _is_flag(condition: Value) -> bool:
    """Whether `condition` can be asked in any order."""
    if name_of(condition) in ("and", "or", "not", "is_present", "any_present"):
        return all(map(_is_flag, condition.operands))
    return type(condition) is Variable


def _cannot_raise(condition: Value) -> bool:
    if name_of(condition) in (*COMPARISONS, "and", "or", "not", "length"):
        return all(map(_cannot_raise, condition.operands))
    if type(condition) is Variable:
        return condition.role is not Role.LOCAL and not condition.type.is_optional
    return type(condition) is Literal or _is_flag(condition)


def is_plumbing(value: Value) -> bool:
    """Whether `value` itself does no work on tensors, so that it can be said twice."""
    if type(value) is not Primitive:
        return type(value) in (Variable, Literal)
    if value.stamp or value.name == "each":
        return False
    return value.name in _PASS_TENSORS_ON or not value.type.has_tensors


def common_start(guard: Guard) -> Path:
    columns = takewhile(lambda tests: len(set(tests)) == 1, zip(*guard, strict=False))
    return tuple(tests[0] for tests in columns)


class Guards:
    """Each of `facts` lists conditions of which at least one is known to hold."""

    def __init__(self, graph: Graph, facts: Iterable[Iterable[Value]] = ()) -> None:
        self.graph = graph
        self.facts = [{(graph.add(item), True) for item in fact} for fact in facts]
        self._sizes: dict[Value, int] = {}
        self._gathering: set[Value] = set()
        self._simplified: dict[Guard, Guard] = {}
        self._of: dict[Test, Guard] = {}

    def of(self, condition: Value, holds: bool = True) -> Guard:
        if (condition, holds) not in self._of:
            self._of[condition, holds] = self._split(condition, holds)
        return self._of[condition, holds]

    def _split(self, condition: Value, holds: bool) -> Guard:
        if type(condition) is Literal:
            return ALWAYS if bool(condition.value) == holds else NEVER
        name, operands = name_of(condition), condition.operands
        if name == "not":
            return self.of(operands[0], not holds)
        if name == ("and" if holds else "or"):
            return self.both(*(self.of(item, holds) for item in operands))
        if name in ("and", "or") and _is_flag(condition):
            return self.either(*(self.of(item, holds) for item in operands))
        if {(condition, True)} in self.facts:
            return ALWAYS if holds else NEVER
        return (((condition, holds),),)

    def both(self, first: Guard, second: Guard) -> Guard:
        if first == ALWAYS or second == ALWAYS:
            return second if first == ALWAYS else first
        paths = [dict.fromkeys(start + end) for start in first for end in second]
        return self._simplest(map(tuple, filter(self._is_possible, paths)))

    def _is_possible(self, path: Collection[Test]) -> bool:
        for test in path:
            for other in self._opposite(*test):
                if all(map(path.__contains__, other)):
                    return False
        return True

    def _opposite(self, condition: Value, holds: bool) -> Guard:
        """`not (a and b)` is one test, whose opposite is the two tests `a` and `b`."""
        if name_of(condition) in ("and", "or") and condition not in self._gathering:
            return self.of(condition, not holds)
        return (((condition, not holds),),)

    def either(self, first: Guard, second: Guard) -> Guard:
        if first in (second, ALWAYS) or not second:
            return first
        return self._simplest((*first, *second)) if first else second

    def any(self, guards: Iterable[Guard]) -> Guard:
        return reduce(self.either, guards, NEVER)

    def implies(self, first: Guard, second: Guard) -> bool:
        """False may also mean that it cannot be shown."""
        return all(any({*other} <= {*path} for other in second) for path in first)

    def _simplest(self, paths: Iterable[Path]) -> Guard:
        given = tuple(paths)
        if not given or given == ALWAYS:
            return given
        if (known := self._simplified.get(given)) is None:
            known = self._simplified[given] = self._merged(given)
        return known

    def _merged(self, paths: Guard) -> Guard:
        kept: dict[frozenset[Test], Path] = {}
        pending = list(paths)[::-1]
        while pending:
            path = pending.pop()
            tests = frozenset(path)
            if any(map(tests.issuperset, kept)):
                continue
            kept = {other: kept[other] for other in kept if not tests < other}
            kept[tests] = path
            # Paths that differ only in tests of which one must hold need none of those.
            for test in path:
                if self._has_every_case(test, tests - {test}, kept):
                    pending.append(tuple(item for item in path if item != test))
                    break
            if not pending:
                pending += self._completed(kept) or self._shortened(kept)
        guard = tuple(kept.values())
        if len(guard) > MAX_CONDITION_PATHS:
            raise CannotGenerate(
                f"a value may be needed under at most {MAX_CONDITION_PATHS} "
                "combinations of conditions"
            )
        return self._gathered(guard) if len(guard) > _MAX_PATHS else guard

    def _has_every_case(
        self, test: Test, rest: frozenset[Test], paths: Collection[frozenset[Test]]
    ) -> bool:
        if rest | {(test[0], not test[1])} in paths:
            return True
        for fact in self.facts:
            if test in fact and all(rest | {one} in paths for one in fact):
                return True
        return False

    def _completed(self, paths: Mapping[frozenset[Test], Path]) -> list[Path]:
        """A path without its `not (a and b)`, if another has `a` and `b` in its place."""
        for tests, path in paths.items():
            for test in path:
                if name_of(test[0]) in ("and", "or"):
                    rest, opposite = tests - {test}, self._opposite(*test)
                    # A part of `test` that calls something may have waited for `test`.
                    parts = rest.intersection(chain(*opposite))
                    if not all(self.is_static(part) for part, _ in parts):
                        continue
                    if all(rest.union(other) in paths for other in opposite):
                        return [tuple(item for item in path if item != test)]
        return []

    def _shortened(self, paths: Mapping[frozenset[Test], Path]) -> list[Path]:
        """`a or (not a and b)` is `a or b`, if `b` can be asked at any time."""
        for tests, path in paths.items() if len(paths) > 2 else ():
            for condition, holds in reversed(path):
                flipped = tests ^ {(condition, True), (condition, False)}
                if any(map(flipped.issuperset, paths)):
                    return [tuple(item for item in path if item != (condition, holds))]
                if not self.is_harmless(condition):
                    break
        return []

    def _abbreviated(self, guard: Guard, as_test: Callable[[Guard], Value]) -> Guard:
        """One path for each large set of them that differ only in static tests."""
        if len(guard) <= _MAX_UNNAMED_PATHS:
            return guard
        groups: dict[Path, Guard] = {}
        for path in guard:
            calls = (
                at for at, item in enumerate(path, 1) if not self.is_static(item[0])
            )
            start = path[: max(calls, default=0)]
            groups[start] = (*groups.get(start, ()), path)
        for start, paths in groups.items():
            if len(paths) > _MAX_UNNAMED_PATHS:
                groups[start] = ((*common_start(paths), (as_test(paths), True)),)
        return tuple(path for paths in groups.values() for path in paths)

    def as_test(self, guard: Guard) -> Value:
        test = self.condition(guard)
        self._gathering.add(test)
        return test

    def is_harmless(self, test: Value) -> bool:
        return self._size(test) <= _MAX_TEST_SIZE and _cannot_raise(test)

    def _gathered(self, guard: Guard) -> Guard:
        static = tuple(
            path for path in guard if all(self.is_static(test) for test, _ in path)
        )
        if len(static) < 2 or all(len(path) == 1 for path in static):
            return guard
        start = common_start(static)
        rest = self.condition(tuple(path[len(start) :] for path in static))
        if self._size(rest) > _MAX_GATHERED_SIZE:
            return guard
        self._gathering.add(rest)
        others = (path for path in guard if path not in static)
        return ((*start, (rest, True)), *others)

    def is_static(self, condition: Value) -> bool:
        """Whether `condition` calls nothing, so that it can be asked again at no cost."""
        return self._size(condition) <= _MAX_TEST_SIZE or condition in self._gathering

    def _size(self, value: Value) -> int:
        if value not in self._sizes:
            is_free = is_plumbing(value) and name_of(value) not in ("do", "fail")
            self._sizes[value] = (
                1 + sum(map(self._size, value.operands))
                if is_free
                else _MAX_GATHERED_SIZE + 1
            )
        return self._sizes[value]

    def condition(self, guard: Guard) -> Value:
        return self.graph.add(condition_of(guard))

    def needs(
        self,
        roots: Sequence[tuple[Value, Guard]],
        order: Sequence[Value] | None = None,
        edges: Callable[[Value], Iterable[tuple[Value, Guard]] | None] | None = None,
        as_test: Callable[[Guard], Value] | None = None,
    ) -> Needs:
        """Follows each root down to its variables. `edges` may answer for a value.

        `as_test` gives one test that stands for many paths, which keeps guards short.
        """
        guards: dict[Value, Guard] = {}
        decided: dict[Value, Value] = {}

        order = order or in_order(root for root, _ in roots)
        has_loops = not edges and any(name_of(value) == "each" for value in order)

        def reach(value: Value, guard: Guard) -> None:
            if has_loops and guard != ALWAYS:
                guard = self.outside_loops(guard, value)
            if guard and type(value) is not Literal:
                earlier = guards.get(value)
                guard = self.either(guard, earlier) if earlier else guard
                guards[value] = self._abbreviated(guard, as_test) if as_test else guard

        for root in reversed(roots):
            reach(*root)
        for value in reversed(order):
            guard = guards.get(value)
            if not guard or not value.operands:
                continue
            if (own := edges(value) if edges else None) is not None:
                for operand, condition in own:
                    reach(operand, self.both(guard, condition))
            elif type(value) is not Primitive:
                for operand in value.operands:
                    reach(operand, guard)
            elif outcome := self._outcome(value, guard):
                decided[value] = outcome
                reach(outcome, guard)
            else:
                for operand, condition in self._edges(value):
                    reach(operand, self.both(guard, condition))
        return Needs(guards, decided)

    def outside_loops(self, guard: Guard, value: Value) -> Guard:
        """What is the same in each turn of a loop cannot depend on a test of the index."""
        indices = self.graph.indices
        if not any([indices(test) for path in guard for test, _ in path]):
            return guard
        return self.among(guard, lambda test: indices(test) <= indices(value))

    def among(self, guard: Guard, is_known: Callable[[Value], bool]) -> Guard:
        """As much of `guard` as can be asked with only the tests that are known."""

        def shortened(path: Path) -> Path:
            start = tuple(takewhile(lambda test: is_known(test[0]), path))
            rest = (test for test in path[len(start) :] if is_known(test[0]))
            return (*start, *(test for test in rest if self.is_harmless(test[0])))

        return self._simplest(map(shortened, guard))

    def _edges(self, value: Primitive) -> Iterable[tuple[Value, Guard]]:
        if value.name == "do":
            # A step that is no effect is there only for its order.
            *steps, result = value.operands
            kept = [item for item in steps if not item.stamp or item.stamp.is_effect]
            return [(operand, ALWAYS) for operand in (*kept, result)]
        if value.name not in LAZY:
            return [(operand, ALWAYS) for operand in value.operands]
        test, *branches = value.operands
        outcomes = (False,) if value.name == "or" else (True, False)
        conditions = [ALWAYS, *(self.of(test, holds) for holds in outcomes)]
        return zip((test, *branches), conditions, strict=False)

    def _outcome(self, value: Primitive, guard: Guard) -> Value | None:
        operands = value.operands
        if value.name in ("and", "or"):
            if not self.both(guard, self.of(operands[0], value.name == "and")):
                return operands[0]
        elif value.name == "or_zeros":
            known = self.of(self.graph.add(is_present(operands[0])))
            if not value.type.is_list and self.implies(guard, known):
                return operands[0]
        elif value.name in ("if", "zero_unless"):
            for holds, branch in zip((True, False), operands[1:], strict=False):
                if self.implies(guard, self.of(operands[0], holds)) or not self.both(
                    guard, self.of(operands[0], not holds)
                ):
                    return branch
        return None


def condition_of(guard: Guard) -> Value:
    """Paths that begin or end alike ask their common tests once."""
    if not all(guard):
        return TRUE
    if guard[1:] and len({path[-1] for path in guard}) == 1:
        before = tuple(path[:-1] for path in guard)
        return all_of([condition_of(before), condition_of((guard[0][-1:],))])
    start = common_start(guard)
    groups: dict[Test, list[Path]] = {}
    for path in guard:
        if path == start:
            groups = {}
            break
        groups.setdefault(path[len(start)], []).append(path[len(start) :])
    tests = [test if holds else negation(test) for test, holds in start]
    if groups or not guard:
        tests.append(any_of([condition_of(tuple(paths)) for paths in groups.values()]))
    return all_of(tests)
