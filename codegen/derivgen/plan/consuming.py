"""Decides which copies a call can do without.

A formula writes to a consumed value through `own`, so it is right with a copy. Where that
write is all that reads the value, the run time may offer the memory instead, and
`reusable` takes it.
"""

from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from itertools import combinations, product
from typing import NamedTuple

from derivgen.autodiff.context import is_opaque, schema_of
from derivgen.errors import CannotGenerate
from derivgen.ir.aliasing import passed_on, sources_of
from derivgen.ir.builders import METADATA
from derivgen.ir.facts import record_of, written_places
from derivgen.ir.graph import in_order
from derivgen.ir.spec import Op
from derivgen.ir.values import (
    FALSE,
    Call,
    KernelCall,
    Literal,
    OperatorCall,
    Value,
    Variable,
    name_of,
    primitive,
    rebuilt,
)
from derivgen.link.linked import result_of
from derivgen.plan.model import Program

_READ_NO_VALUES = frozenset(
    {"is_present", "any_present", "is_tracked", "has_complex", "length", *METADATA}
)
_Branches = frozenset[tuple[Value, bool]]  # Conditions, and whether each holds.


class _Use(NamedTuple):
    user: Value | None  # None for a result of the function.
    place: int


def _reads_values(use: _Use) -> bool:
    call = use.user
    if not (record := call and record_of(call)):
        return not call or name_of(call) not in _READ_NO_VALUES
    assert isinstance(call, Call)
    name = call.schema.arguments[call.positions[use.place]].name
    is_template = name == "self" and record.constant in ("shape", "empty")
    return not (is_template or name in record.shape_only)


class _Uses:
    def __init__(self, programs: Sequence[Program]) -> None:
        steps = [
            step for item in programs for step in item.steps if step.condition != FALSE
        ]
        roots = [part for step in steps for part in (step.value, step.condition)]
        self.roots, self.order = roots, in_order(roots)
        self.direct: dict[Value, list[_Use]] = {value: [] for value in self.order}
        for value in self.order:
            first = len(value.operands) - 1 if name_of(value) == "do" else 0
            for place, operand in list(enumerate(value.operands))[first:]:
                self.direct[operand].append(_Use(value, place))
        for place, root in enumerate(roots):
            self.direct[root].append(_Use(None, place))

    def readers(self, root: Value) -> list[_Use]:
        """What reads the values of `root`, or of a view of it."""
        found, pending, seen = [], [root], {root}
        while pending:
            value = pending.pop()
            for use in self.direct.get(value, ()):
                user = use.user
                if user and value in passed_on(user):
                    pending += [user] * (user not in seen)
                    seen.add(user)
                elif _reads_values(use):
                    found.append(use)
        return found

    @cached_property
    def _branches(self) -> dict[Value, _Branches]:
        """For each value, the branches that hold every use of it."""
        found: dict[Value, _Branches] = dict.fromkeys(self.roots, frozenset())
        for value in reversed(self.order):
            for place, operand in enumerate(value.operands):
                inner = found[value]
                if place and name_of(value) == "if":
                    inner |= {(value.operands[0], place == 1)}
                found[operand] = found.get(operand, inner) & inner
        return found

    def may_meet(self, first: _Use, second: _Use) -> bool:
        """Whether one call may run both."""
        if not (first.user and second.user):
            return True
        others = self._branches[second.user]
        branches = self._branches[first.user]
        return not any((test, not holds) in others for test, holds in branches)


def consuming_key(key: str) -> str:
    """Of the op that runs a helper's kernel on memory that it may overwrite."""
    return f"{key}_consuming"


def _written(value: Value) -> list[int]:
    schema = schema_of(value)
    return written_places(schema, value) if schema else []


def _is_returned(use: _Use) -> bool:
    assert use.user
    schema = schema_of(use.user)
    if schema is None:
        return True
    call = use.user
    at = call.positions[use.place] if isinstance(call, Call) else use.place
    return schema.arguments[at] in map(schema.aliased_by, schema.returns)


class Reuse(NamedTuple):
    programs: list[Program]
    # Each consumed value that is written, and why it is always copied, if it is.
    obstacles: dict[Variable, str | None]

    @property
    def offered(self) -> list[Variable]:
        return [item for item, reason in self.obstacles.items() if not reason]


def with_reuse(programs: Sequence[Program], kept: Collection[Value] = ()) -> Reuse:
    """`programs` are those of one function. Backward reads the values in `kept`."""
    consumed = programs[0].graph.consumed
    if not consumed:
        return Reuse(list(programs), {})
    uses = _Uses(programs)
    repeated = set(in_order(item for item in uses.order if name_of(item) == "each"))
    obstacles: dict[Variable, str | None] = {}
    granted = set()
    for root in uses.order:
        if not isinstance(root, Variable) or root not in consumed:
            continue
        readers = uses.readers(root)
        owns = {user for user, _ in readers if user and name_of(user) == "own"}
        writes = [use for own in owns for use in uses.direct[own] if use.user]
        if not writes:
            continue
        others = [use for use in readers if use.user not in owns]
        clashing = [at for at, use in product(writes, others) if uses.may_meet(at, use)]
        # One call that writes to it twice meets itself.
        pairs = (pair for pair in combinations(writes, 2) if uses.may_meet(*pair))
        clashing += [write for pair in pairs for write in pair]
        if not all(map(_is_returned, clashing)):
            raise CannotGenerate(
                f"a call overwrites `{root.name}` and does not return it, so its other "
                "readers would not see the write; declare `-> Tensor(a!)` and use the result"
            )
        if clashing:
            obstacles[root] = "another part of the formulas reads it too"
        elif not root.type.is_tensor or owns & repeated:
            obstacles[root] = "it is a list, or a comprehension writes to it"
        elif root in kept:
            obstacles[root] = "backward reads the value that it had"
        else:
            obstacles[root] = None
            granted |= owns

    def change(old: Value, new: Value) -> Value | None:
        if old in granted:
            return rebuilt(new, (primitive("reusable", new.type, *new.operands),))
        places = _written(old) if is_opaque(old) else []
        if not places or not all(
            name_of(old.operands[at]) == "own"
            and sources_of(old.operands[at].operands[0]) & consumed
            for at in places
        ):
            return None
        # A functional op is traced, batched and refused derivatives like any other.
        operands = list(new.operands)
        for at in places:
            (tensor,) = operands[at].operands
            operands[at] = tensor.operands[0] if old.operands[at] in granted else tensor
        call = rebuilt(new, tuple(operands))
        assert isinstance(call, OperatorCall)
        call.key = consuming_key(call.key)
        return call

    return Reuse([item.rewritten(change) for item in programs], obstacles)


def _parts(uses: _Uses, call: Value) -> Iterator[tuple[int, Value]]:
    if not call.type.is_tuple:
        yield 0, call
    for user, _ in uses.direct[call] if call.type.is_tuple else ():
        if user and name_of(user) == "get" and isinstance(user.operands[1], Literal):
            yield user.operands[1].value, user


def lent_results(op: Op, program: Program) -> dict[str, tuple[int, ...]]:
    """The results that no caller sees, by the key of each helper that forward calls.

    Such a result may stay a view of an input. The op's own are under an empty key.
    """
    uses = _Uses([program])
    has_writes = any(
        name_of(value.operands[at]) != "own"
        for value in uses.order
        if not (isinstance(value, OperatorCall) and value.key.endswith("_consuming"))
        for at in _written(value)
    )
    if has_writes or op.schema.is_mutating or not op.hidden:
        return {}
    lent = {"": tuple(sorted(op.hidden_positions))}
    calls = [item for item in uses.order if isinstance(item, OperatorCall | KernelCall)]
    # Another op may call the same helper, and write to what that gives.
    if not all(map(is_opaque, calls)):
        return lent
    whole = result_of(program.steps[0].value)
    shown = set(range(len(op.outputs))) - op.hidden_positions

    def reach(value: Value) -> Sequence[Value]:
        # A number may decide anything that is computed from it.
        numbers = [item for item in value.operands if not item.type.has_tensors]
        if name_of(value) == "get" and value.operands[0] in calls:
            return ()
        return () if value in calls else [*passed_on(value), *numbers]

    roots = [whole.operands[at] for at in shown] if name_of(whole) == "tuple" else []
    if whole not in calls and not roots:
        return lent
    visible = set(in_order(roots, reach))
    for call in calls:
        assert isinstance(call, OperatorCall) and call.callee
        free = set(range(len(call.callee.schema.returns)))
        free -= shown if call is whole else set()
        free -= {at for at, part in _parts(uses, call) if part in visible}
        free = set() if call.type.is_tuple and call in visible else free
        lent[call.key] = tuple(sorted(free.intersection(lent.get(call.key, free))))
    return {key: positions for key, positions in lent.items() if positions}
