"""What the names of a block of statements hold, and the values computed so far.

A name holds a literal, a variable, a tuple of such values, or a handle of a list. A handle or
a tensor's variable stands for Python's *object*, so two names can hold one. What has been
written to it since is in `State.contents`, and `current` reads through that.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from derivgen.frontend.resolve.bindings import is_larger, new_local
from derivgen.frontend.resolve.python_values import listed
from derivgen.ir import types
from derivgen.ir.builders import branch, tuple_value
from derivgen.ir.conversions import convert, cost
from derivgen.ir.facts import aliased_places, record_of
from derivgen.ir.mistakes import Mistake
from derivgen.ir.overloads import aten
from derivgen.ir.spec import Helper
from derivgen.ir.values import (
    Call,
    Literal,
    Value,
    Variable,
    element,
    fail,
    literal,
    name_of,
    peeled,
    primitive,
    rebuilt,
    variable,
)
from derivgen.limits import MAX_HELD_DEPTH, MAX_HELD_ITEMS, MAX_STATEMENTS

HANDLE = types.Type("handle of a list")
_NUMBER = "number"

_MAX_REPEATED_SIZE = 60
# The variables whose memory a value may share.
Roots = frozenset[Variable]


@dataclass(eq=False)
class Frame:
    """One call of a function."""

    locals: frozenset[str]
    parent: "Frame | None" = None  # Where the function was defined.
    is_captured: bool = False  # By a function that may outlive it.


class Lost(NamedTuple):
    """Stands for a value that cannot be told. Only reading it is a mistake."""

    reason: str
    help: str | None = None

    def mistake(self) -> Mistake:
        return Mistake("wrong-type", self.reason, help=self.help)


class State(NamedTuple):
    names: dict[tuple[Frame, str], Value | Lost]
    # A tensor's latest version. A list's items as a tuple, or as a variable.
    contents: dict[Value, Value | Lost]

    def copy(self) -> "State":
        return State(dict(self.names), dict(self.contents))


class Let(NamedTuple):
    local: Variable
    value: Value


class Check(NamedTuple):
    """What follows it runs only if `condition` holds."""

    condition: Value
    failure: Value


Steps = list[Let | Check]


def closed(steps: Steps, result: Value) -> Value:
    """`result` after `steps`, as one tree."""
    last = steps[-1] if steps else None
    if isinstance(last, Let) and last.local == result and not last.local.label:
        steps, result = steps[:-1], last.value
    for step in reversed(steps):
        if isinstance(step, Let):
            result = primitive("let", result.type, *step, result)
        else:
            result = branch(result.type, step.condition, result, step.failure)
    return result


def checked(steps: Steps, result: Value) -> Value:
    """As `closed`. Each check is an effect, so no derivative or kernel has to repeat it."""

    def effect(check: Check) -> Let:
        nothing = tuple_value()
        failure = convert(check.failure, nothing.type)
        failure = primitive("effect", nothing.type, failure)
        value = primitive("if", nothing.type, check.condition, nothing, failure)
        return Let(new_local("check", nothing.type), value)

    return closed([effect(s) if isinstance(s, Check) else s for s in steps], result)


def has_functions(type: types.Type) -> bool:
    return type == types.FUNCTION or any(map(has_functions, type.items))


def has_tensors(type: types.Type) -> bool:
    return type.has_tensors or any(map(has_tensors, type.items))


class Variables:
    def __init__(self) -> None:
        self.state = State({}, {})
        self.steps: Steps = []
        # Those that only this state can reach, so that a write to them can be a new value.
        self.own: set[Variable] = set()
        self.lets: dict[Value, Let] = {}  # Every one so far, by its variable.
        self.roots: dict[Value, Roots] = {}
        self.objects: dict[Value, Variable] = {}  # What each version is one of.
        self.frozen: set[Value] = set()  # Lists seen under another handle.
        self.lists_read: list[tuple[Value, types.Type]] = []
        self.constants: set[Value] = set()  # Computed under `torch.no_grad()`.

    @contextmanager
    def apart(self, *, owns: bool = True) -> Iterator[Steps]:
        """Gives new steps, and a copy of the state. Both are put back afterwards.

        Unless it `owns` what was there before, no statement can change that in the state.
        """
        state, steps, own = self.state, self.steps, self.own
        self.state, self.steps, self.own = state.copy(), [], own if owns else set()
        try:
            yield self.steps
        finally:
            self.state, self.steps, self.own = state, steps, own

    def define(self, local: Variable, value: Value, roots: Roots | None = None) -> None:
        if len(self.lets) >= MAX_STATEMENTS:
            message = f"statements may compute at most {MAX_STATEMENTS:,} values"
            raise Mistake("limit-exceeded", message)
        if has_functions(value.type):
            help = "call each function in a branch of its own"
            message = "which function this is must be known before the op runs"
            raise Mistake("wrong-type", message, value.origin, help)
        self.roots[local] = (self.roots_of(value) if roots is None else roots) | {local}
        self.own.add(local)
        self.lets[local] = Let(local, value)
        self.steps.append(self.lets[local])

    def require(self, condition: Value, message: str) -> None:
        self.steps.append(Check(condition, fail(message)))

    def bind(self, value: Value) -> Variable:
        local = new_local("value", value.type)
        self.define(local, value)
        return local

    def opened(self, value: Value) -> Value:
        """What the `let` primitives around `value` give. They become steps."""
        pairs, value = peeled(value)
        for local, bound in pairs:
            self.define(local, bound)
        return value

    def hold(self, value: Value) -> Value:
        """`value` as a name can hold it. It is computed here, and once."""
        value = self.opened(value)
        if isinstance(value, Literal | Variable):
            return self.objects.get(value, value)
        if name_of(value) == "tuple":
            return tuple_value(*map(self.hold, value.operands))
        if name_of(value) == "list":  # It may be a copy of one that a name holds.
            handle = self.new_list(tuple_value(*map(self.hold, value.operands)))
            self.frozen.add(handle)
            return handle
        if value.type == types.OPTIONS:
            return rebuilt(value, (*map(self.hold, value.operands),))
        if value.type == types.NONE:
            return literal(None)
        return self._repeatable(value) if _may_be_whole(value) else self.bind(value)

    def _repeatable(self, number: Value) -> Value:
        """With all that it takes from tensors computed here."""
        if name_of(number) == "aten.item" and not _is_number_read(number.operands[0]):
            (tensor,) = number.operands
            local = new_local(_NUMBER, tensor.type)
            own = aten("clone", tensor) if self.roots_of(tensor) else tensor
            self.define(local, own)
            return rebuilt(number, (local,))
        if name_of(number) == "aten.item" or not number.operands:
            return number
        if number.type not in (types.FLOAT, types.SCALAR):
            return self.bind(number)
        return rebuilt(number, (*map(self._repeatable, number.operands),))

    def new_list(self, items: Value) -> Variable:
        handle = new_local("list", HANDLE)
        self.own.add(handle)
        self.roots[handle] = frozenset()
        self.state.contents[handle] = items
        return handle

    def label(self, held: Value, name: str) -> None:
        """Names a value in generated code. The first name stays."""
        let = self.lets.get(held) if isinstance(held, Variable) else None
        if let and not let.local.label and name.isascii() and name.strip("_"):
            let.local.label = name.strip("_")

    def names_of(self, held: Value) -> list[str]:
        return [name for (_, name), own in self.state.names.items() if own == held]

    def latest(self, held: Value, state: State | None = None) -> Value:
        found = (state or self.state).contents.get(held, held)
        if isinstance(found, Lost):
            raise found.mistake()
        return found

    def current(self, held: Value, state: State | None = None) -> Value:
        """What `held` is now, for an expression to read."""
        self.check_size(held, state)
        return self._current(held, state)

    def _current(self, held: Value, state: State | None) -> Value:
        value = self.latest(held, state)
        if name_of(value) == "tuple":
            items = [self._current(item, state) for item in value.operands]
            value = listed(items) if held.type == HANDLE else tuple_value(*items)
        elif held.type == HANDLE:
            value = self.latest(value, state)
        if held.type == HANDLE:
            self.lists_read.append((held, value.type))
        return rebuilt(value, value.operands)

    def check_size(self, held: Value, state: State | None = None) -> None:
        level, total = [held], 0
        for _ in range(MAX_HELD_DEPTH + 1):
            wholes = ((state or self.state).contents.get(item, item) for item in level)
            tuples = (
                w for w in wholes if isinstance(w, Value) and name_of(w) == "tuple"
            )
            level = [item for whole in tuples for item in whole.operands]
            total += len(level)
            if not level or total > MAX_HELD_ITEMS:
                break
        if level:
            raise Mistake(
                "limit-exceeded",
                f"a name may hold at most {MAX_HELD_ITEMS:,} items, "
                f"in lists and tuples that nest at most {MAX_HELD_DEPTH} deep",
            )

    def written_items(self, held: Value) -> Sequence[Value] | None:
        """Those of a list or a tuple, as they are held, if their number is known."""
        whole = self.latest(held) if held.type == HANDLE else held
        if name_of(whole) == "tuple":
            return whole.operands
        if not whole.type.is_tuple:
            return None
        whole = self.current(self.hold(whole))
        return [self.hold(element(whole, at)) for at in range(len(whole.type.items))]

    def roots_of(self, value: Value) -> Roots:
        pairs, value = peeled(value)
        for local, bound in pairs:
            self.roots[local] = self.roots_of(bound) | {local}
            self.own.add(local)
        if not has_tensors(value.type) or name_of(value) == "own":
            return frozenset()
        if isinstance(value, Variable):
            return self.roots.get(value) or frozenset([value])
        operands = value.operands
        let = self.lets.get(operands[0]) if name_of(value) == "get" else None
        if let and isinstance(let.value, Call) and let.value.aten_name:
            # Each of ATen's results is memory of its own.
            name = f"{let.local.name}[{operands[1].operation}]"
            part = variable(let.local.role, name, value.type)
            if let.local in self.own:
                self.own.add(part)
            return self.roots[let.local] - {let.local} | {part}
        if isinstance(value, Call) and value.aten_name:
            # The composites that compute something new have records. Those that are
            # steps of a backward, or conversions, may skip that.
            is_new = record_of(value) and not re.search(
                "backward|^to_", value.aten_name
            )
            places = aliased_places(value, is_sure=bool(is_new))
            operands = (*(operands[at] for at in places),)
        elif isinstance(value, Call) and not isinstance(value.callee, Helper):
            operands = operands * any(item.alias for item in value.schema.returns)
        return frozenset().union(*map(self.roots_of, operands))

    def overwrite(self, tensor: Variable, value: Value, lost: Lost) -> None:
        """Gives `tensor` new contents. What may share its memory can no longer be read."""
        roots = self.roots[tensor]
        for other in self.own - self.objects.keys():
            if not roots.isdisjoint(self.roots.get(other, ())):
                self.state.contents[other] = lost
        self.state.contents[tensor] = self.version_of(tensor, self.bind(value))

    def version_of(self, tensor: Variable, version: Variable) -> Variable:
        self.objects[version], self.roots[version] = tensor, self.roots[tensor]
        version.label = self.lets[tensor].local.label if tensor in self.lets else None
        return version


def _is_number_read(tensor: Value) -> bool:
    return isinstance(tensor, Variable) and tensor.name.startswith(f"{_NUMBER}#")


def _may_be_whole(number: Value) -> bool:
    """`2 ** n` and `t.item()` may stand for integers, which variables of their types could not."""
    is_wide = number.type in (types.FLOAT, types.SCALAR)
    is_short = not is_larger(number, _MAX_REPEATED_SIZE)
    return is_wide and is_short and cost(number, types.INT) is not None
