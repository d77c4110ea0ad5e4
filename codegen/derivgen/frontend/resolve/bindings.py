"""Lets a spelling read an operand several times, though it is computed once."""

from collections.abc import Sequence
from itertools import count, islice

from derivgen.ir.types import Type
from derivgen.ir.values import (
    Call,
    Literal,
    Role,
    Value,
    Variable,
    name_of,
    peeled,
    primitive,
    substitute,
    variable,
    walk,
)
from derivgen.ops.signatures import AtenFunction, Flag

_MAX_LIGHT_SIZE = 6
_MAX_INNER_SIZE = 60
_LIGHT = frozenset(
    [
        "sizes",
        "numel",
        "dtype",
        "device",
        "layout",
        "length",
        "item",
        "get",
        "convert",
        "some",
        "unwrap",
        "negate",
        "+",
        "-",
    ]
)
_NUMBERS = count()


def new_local(name: str, type: Type) -> Variable:
    # What follows the `#` only tells locals apart. The plan names them.
    return variable(Role.LOCAL, f"{name}#s{next(_NUMBERS)}", type)


def is_larger(tree: Value, size: int) -> bool:
    return any(islice(walk(tree), size, None))


def is_light(value: Value) -> bool:
    """Whether `value` is short enough to repeat, and costs next to nothing."""
    return not is_larger(value, _MAX_LIGHT_SIZE) and all(
        isinstance(part, Variable | Literal) or name_of(part) in _LIGHT
        for part in walk(value)
    )


def _has_turns(bound: Sequence[Value], body: Value) -> bool:
    """Whether a draw or a write could tell when the `bound` values are computed."""
    calls = [part for value in bound for part in walk(value) if type(part) is Call]
    later = [part for part in walk(body) if type(part) is Call] if calls else []
    return any(
        not isinstance(call.callee, AtenFunction)
        or call.schema.is_mutating
        or (Flag.RANDOM in call.callee.flags and call in calls)
        for call in calls + later
    )


def _num_reads(root: Value, local: Variable) -> int:
    """A read in a loop counts twice."""
    total, pending = 0, [(root, 1)]
    while pending:
        value, weight = pending.pop()
        if isinstance(value, Variable):
            total += weight * (value.name == local.name)
        elif name_of(value) in ("each", "loop"):
            pending.append((value.operands[1], weight))
            pending += ((operand, 2) for operand in value.operands[2:])
        else:
            pending += ((operand, weight) for operand in value.operands)
    return total


class Bindings:
    """The operands that have been given a name, in the order in which they run."""

    def __init__(self) -> None:
        self.pairs: list[tuple[Variable, Value]] = []

    def opened(self, value: Value) -> Value:
        """What the `let` primitives around `value` give. Their names move here."""
        pairs, value = peeled(value)
        self.pairs += pairs
        return value

    def name(self, value: Value, name: str) -> Value:
        local = new_local(name, value.type)
        self.pairs.append((local, value))
        return local

    def share(self, value: Value, name: str, depth: int = 0) -> Value:
        """A stand-in for `value` that may be repeated. A list still shows its items."""
        origin = value.origin
        if value.type.is_list or value.type.is_tuple:
            value = self.opened(value)
        if is_light(value):
            return value
        # Repeating a large inner list could double a formula at each level.
        is_large = depth and is_larger(value, _MAX_INNER_SIZE)
        if name_of(value) in ("list", "tuple") and not is_large:
            items = [self.share(item, name, depth + 1) for item in value.operands]
            shared: Value = primitive(str(name_of(value)), value.type, *items)
        else:
            shared = self.name(value, name)
        shared.origin = origin
        return shared

    def close(self, body: Value) -> Value:
        """`body` after the operands. One that is read once goes back in its place."""
        keeps_order = _has_turns([value for _, value in self.pairs], body)
        for local, value in reversed(self.pairs):
            if keeps_order or _num_reads(body, local) > 1:
                body = primitive("let", body.type, local, value, body)
            else:
                body = substitute(body, {local: value})
        return body
