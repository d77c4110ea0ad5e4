"""An `if` statement. Where only the call can tell its outcome, both branches are joined.

Each runs on a copy of the state, and each difference becomes a choice. If their types disagree,
or one returns, each runs to the end by itself.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from derivgen.frontend.resolve.bindings import new_local
from derivgen.frontend.resolve.block import RESULT, Block, Pending, Raised, followed_by
from derivgen.frontend.resolve.operators import as_list
from derivgen.frontend.resolve.static_values import known_truth
from derivgen.frontend.resolve.variables import (
    HANDLE,
    Check,
    Let,
    Lost,
    State,
    Steps,
    Variables,
    closed,
)
from derivgen.ir import syntax, types
from derivgen.ir.builders import tuple_value
from derivgen.ir.conversions import convert, join
from derivgen.ir.mistakes import Mistake
from derivgen.ir.values import FALSE, TRUE, Value, Variable, choice, element


class _Branch(NamedTuple):
    state: State
    steps: Steps
    goes_on: bool  # Or else it has run to the end of the function.
    failure: Value | None = None


class _Conflict(Exception):
    """No type holds what both branches give."""


def run_if(block: Block, node: syntax.If, rest: Pending | None) -> Pending | None:
    variables = block.variables
    test = block.condition(block.checked(block.visit(node.condition)))
    if (truth := known_truth(test)) is not None:
        return followed_by((node.then if truth else node.otherwise).statements, rest)
    test = variables.hold(test)
    start, earlier = _Branch(variables.state, [], True), set(variables.lets)
    bodies = (
        followed_by(body.statements, rest) for body in (node.then, node.otherwise)
    )
    then, otherwise = (_run(block, start, body, rest) for body in bodies)
    if not (then.failure or otherwise.failure):
        if then.goes_on and otherwise.goes_on:
            merger = _Merger(variables, earlier, then, otherwise)
            if not merger.has_conflict:
                merger.commit(test)
                return rest
        # Each goes on by itself, so they need to agree only in what they return.
        then, otherwise = (
            _run(block, item, rest, None) if item.goes_on else item
            for item in (then, otherwise)
        )
    if then.failure or otherwise.failure:
        # What is left of the function is the other branch, under no condition.
        other = otherwise if then.failure else then
        sides = [[] if item is other else item.steps for item in (then, otherwise)]
        _choose(variables, test, sides, {})
        variables.steps += other.steps
        variables.state = other.state
        if other.failure:
            raise Raised(other.failure)
        return rest if other.goes_on else None
    for names in (then.state.names, otherwise.state.names):
        for frame, name in () if block.frame.is_captured else list(names):
            if frame is block.frame and name != RESULT:
                del names[frame, name]
    _Merger(variables, earlier, then, otherwise).commit(test)
    return None


def _run(
    block: Block, start: _Branch, pending: Pending | None, stop: Pending | None
) -> _Branch:
    variables = block.variables
    with variables.apart() as steps:
        variables.state = start.state.copy()
        steps += start.steps
        try:
            goes_on = block.run(pending, stop)
        except Raised as raised:
            steps.append(Check(FALSE, raised.failure))
            return _Branch(variables.state, steps, False, raised.failure)
        return _Branch(variables.state, steps, goes_on)


def _choose(
    variables: Variables,
    test: Value,
    sides: Sequence[Steps],
    choices: Mapping[Variable, Sequence[Value]],
) -> None:
    """Runs the steps of one side, and gives each of `choices` its value from that side.

    The checks come out of the branches, since they must run even if no value is read.
    """
    choices, checks = dict(choices), []
    for at, steps in enumerate(sides):
        for step in steps:
            if isinstance(step, Check):
                passed = new_local("passed", types.BOOL)
                choices[passed] = (
                    (TRUE, step.condition) if at else (step.condition, TRUE)
                )
                checks.append(Check(passed, step.failure))
    then, otherwise = (
        closed(
            [step for step in steps if isinstance(step, Let)],
            tuple_value(*(pair[at] for pair in choices.values())),
        )
        for at, steps in enumerate(sides)
    )
    whole = new_local("chosen", types.tuple_of(*(item.type for item in choices)))
    variables.define(whole, choice(test, then, otherwise), frozenset())
    for at, (local, pair) in enumerate(choices.items()):
        roots = frozenset().union(*map(variables.roots_of, pair))
        variables.define(local, element(whole, at), roots)
    variables.steps += checks


class _Merger:
    """The state after both branches. Each value in which they differ gets a variable."""

    def __init__(
        self,
        variables: Variables,
        earlier: set[Value],
        then: _Branch,
        otherwise: _Branch,
    ) -> None:
        self.variables = variables
        self.branches = then, otherwise
        self.before = variables.state
        self.state = variables.state.copy()
        self.has_conflict = False
        self.joined: dict[tuple[Value, Value], Value] = {}
        self.choices: dict[Variable, Sequence[Value]] = {}
        self.versions: dict[Variable, Variable] = {}
        first, second = then.state, otherwise.state
        frames = {frame for frame, _ in self.before.names}
        for key in self.before.names | first.names | second.names:
            pair = first.names.get(key), second.names.get(key)
            if pair[0] is None and pair[1] is None:
                self.state.names.pop(key, None)
            elif key[0] in frames or key[1] == RESULT:
                self.state.names[key] = self.of_name(key[1], *pair)
        for held in first.contents | second.contents:
            if held in self.before.contents or held in earlier:
                self.state.contents[held] = self.of_object(held)

    def of_name(
        self, name: str, first: Value | Lost | None, second: Value | Lost | None
    ) -> Value | Lost:
        if first is None or second is None:
            message = f"only one branch of an `if` before this gives `{name}` a value"
            return Lost(message, "assign it before the `if`")
        if isinstance(first, Lost) or isinstance(second, Lost):
            return first if isinstance(first, Lost) else second
        what = "the result" if name == RESULT else f"`{name}`"
        return self.attempt(what, first, second)

    def of_object(self, held: Value) -> Value | Lost:
        first, second = (item.state.contents.get(held, held) for item in self.branches)
        if isinstance(first, Lost) or isinstance(second, Lost):
            return first if isinstance(first, Lost) else second
        if held.type == HANDLE:
            return self.attempt("a list", first, second)
        if first == second:
            return first
        assert isinstance(held, Variable)
        version = self.choice(first, second)
        self.versions[version] = held
        return version

    def attempt(self, what: str, first: Value, second: Value) -> Value | Lost:
        try:
            return self.join(first, second)
        except Mistake as mistake:
            return Lost(mistake.message, str(mistake.help))
        except _Conflict as conflict:
            self.has_conflict = True
            one, other = conflict.args
            message = (
                f"{what} is `{one}` after one branch, and `{other}` after the other"
            )
            return Lost(message, "give it one type in both")

    def join(self, first: Value, second: Value) -> Value:
        if first == second:
            return first
        if (first, second) not in self.joined:
            self.joined[first, second] = self._join(first, second)
        return self.joined[first, second]

    def _join(self, first: Value, second: Value) -> Value:
        variables, pair = self.variables, (first, second)
        states = [item.state for item in self.branches]
        for held, state in zip(pair, states, strict=True):
            variables.check_size(held, state)
        if first.type == second.type == HANDLE:
            handle = variables.new_list(first)
            del self.before.contents[handle]
            contents = map(variables.latest, pair, states)
            self.state.contents[handle] = self.join(*contents)
            known = {*self.before.contents, *(h for key in self.joined for h in key)}
            if not known.isdisjoint(pair):
                variables.frozen |= {handle, *pair, *map(self.joined.get, self.joined)}  # type: ignore[arg-type]
            return handle
        are_tuples = first.type.is_tuple and second.type.is_tuple
        if are_tuples and len(first.type.items) == len(second.type.items):
            wholes = [*map(variables.latest, pair, states)]
            parts = (
                [element(whole, at) for whole in wholes]
                for at in range(len(first.type.items))
            )
            return tuple_value(*(self.join(*items) for items in parts))
        num_read = len(variables.lists_read)
        values = [*map(variables.current, pair, states)]
        variables.frozen.update(handle for handle, _ in variables.lists_read[num_read:])
        return self.choice(*values)

    def choice(self, first: Value, second: Value) -> Variable:
        try:
            first, second = as_list(first), as_list(second)
        except Mistake:
            raise _Conflict(first.type, second.type) from None
        type = join(first.type, second.type)
        if type is None or type.base not in types.KNOWN:
            raise _Conflict(first.type, second.type)
        local = new_local("value", type)
        self.choices[local] = [convert(value, type) for value in (first, second)]
        return local

    def commit(self, test: Value) -> None:
        variables, choices = self.variables, self.choices
        _choose(variables, test, [item.steps for item in self.branches], choices)
        for version, tensor in self.versions.items():
            variables.version_of(tensor, version)
        for (_, name), held in self.state.names.items():
            if isinstance(held, Variable) and held in choices and name != RESULT:
                variables.label(held, name)
        variables.state = self.state
