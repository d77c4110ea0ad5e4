"""Binds a call's arguments to the overload that fits them best."""

from collections.abc import Sequence
from operator import itemgetter
from typing import NamedTuple

from derivgen.diagnostics import count, suggest
from derivgen.ir import types
from derivgen.ir.builders import OPTION_NAMES
from derivgen.ir.conversions import WHOLE_NUMBER_COST, convert, cost, has_opaque
from derivgen.ir.mistakes import Mistake
from derivgen.ir.schema import Schema
from derivgen.ir.spec import Helper, Op
from derivgen.ir.syntax import Node
from derivgen.ir.values import (
    Call,
    Literal,
    Primitive,
    Value,
    primitive,
    unknown,
)
from derivgen.ops.signatures import AtenFunction, packaged_table

Callee = AtenFunction | Helper | Op
SYNONYMS = {"input": "self", "axis": "dim", "keepdims": "keepdim"}


class Keyword(NamedTuple):
    name: str
    value: Value
    node: Node | None = None


class Arguments(NamedTuple):
    positional: Sequence[Value]
    keywords: Sequence[Keyword] = ()
    receiver: Value | None = None  # The `x` of `x.sum()`.
    # C++ passes keyword-only parameters by position too.
    is_strict: bool = True

    @property
    def values(self) -> list[Value]:
        values = [self.receiver] if self.receiver else []
        values += self.positional
        if self.keywords:
            values += [item.value for item in self.keywords]
        return values


class _Misfit(NamedTuple):
    """Why an overload does not fit. The one that came furthest is reported."""

    progress: int
    rule: str
    message: str
    node: Node | None = None


# For calls whose types alone settle it: the overload, and the operands' parameters.
_CHOICES: dict[object, tuple[AtenFunction, tuple[int, ...]]] = {}
_MAX_CHOICES = 4096


def resolve_call(name: str, callees: Sequence[Callee], arguments: Arguments) -> Value:
    values = arguments.values
    is_method = arguments.receiver is not None
    key = _choice_key(callees, arguments, values)
    callee: Callee
    if choice := _CHOICES.get(key):
        callee, positions = choice
    else:
        fits, misfits = _try_all(callees, arguments)
        if not fits and (packed := _pack_sizes(callees, arguments)):
            fits, key = _try_all(callees, packed)[0], None
        if not fits:
            raise _mistake(name, misfits, arguments)
        distance, callee, bound = min(fits, key=itemgetter(0))
        if distance >= WHOLE_NUMBER_COST:
            key = None
        if fits[1:] and has_opaque(values):
            returned = {_schema_of(fit[1]).return_type for fit in fits}
            if len(returned) > 1:
                return unknown(f"the overload of `{name}` cannot be told", *values)
        positions = tuple(sorted(bound))
        values = [bound[at] for at in positions]
        # A method's owner need not be the first parameter, as in `x.where(mask, y)`.
        if key and type(callee) is AtenFunction and positions == tuple(bound):
            if len(_CHOICES) >= _MAX_CHOICES:
                _CHOICES.clear()
            _CHOICES[key] = callee, positions
    schema = _schema_of(callee)
    parameters = schema.arguments
    for at, value in enumerate(values):
        if value.type != (target := parameters[positions[at]].type):
            values[at] = convert(value, target)
    return Call(schema.return_type, tuple(values), callee, positions, is_method)


def _choice_key(
    callees: Sequence[Callee], arguments: Arguments, values: list[Value]
) -> object:
    """None if more than the values' types could decide."""
    if arguments.keywords:
        return None
    key: list[object] = [*callees, arguments.receiver is None, arguments.is_strict]
    for value in values:
        if type(value) is Primitive and value.name in ("list", "tuple", "options"):
            return None
        key.append(value.type)
        if type(value) is Literal:  # 0 and 1 can stand for a `bool`.
            key.append(value.value in (0, 1))
    return tuple(key)


def aten(name: str, *positional: Value, **keywords: Value) -> Value:
    """A call that the resolver or the plan adds, such as the `mul` of `a * b`."""
    named = [*map(Keyword, keywords, keywords.values())] if keywords else ()
    overloads = packaged_table().overloads(name)
    call = resolve_call(name, overloads, Arguments(positional, named))
    if isinstance(call, Call):
        call.is_method = True
    return call


def _schema_of(callee: Callee) -> Schema:
    return callee.public_schema if type(callee) is Op else callee.schema


def _try_all(
    callees: Sequence[Callee], arguments: Arguments
) -> tuple[list[tuple[int, Callee, dict[int, Value]]], list[tuple[_Misfit, Callee]]]:
    fits, misfits = [], []
    for callee in callees:
        outcome = _bind(_schema_of(callee), arguments)
        if isinstance(outcome, _Misfit):
            misfits.append((outcome, callee))
            continue
        fits.append((outcome[0], callee, outcome[1]))
        if outcome[0] == 0 and not has_opaque(outcome[1].values()):
            break
    return fits, misfits


def _bind(
    schema: Schema, arguments: Arguments
) -> tuple[int, dict[int, Value]] | _Misfit:
    parameters, names = schema.arguments, [*schema.by_name]
    bound: dict[int, Value] = {}
    free = [*range(len(parameters))]
    if arguments.receiver:
        position = names.index("self") if "self" in names else 0
        if not parameters:
            return _Misfit(0, "wrong-arguments", "is not a method")
        bound[position] = arguments.receiver
        free.remove(position)
    for num_taken, value in enumerate(arguments.positional):
        is_options = type(value) is Primitive and value.name == "options"
        if is_options and free and names[free[0] : free[0] + 3] == [*OPTION_NAMES]:
            bound.update(zip(free, value.operands, strict=False))
            del free[:4]  # The fourth is `pin_memory`.
        elif not free or (arguments.is_strict and parameters[free[0]].is_keyword_only):
            given = len(arguments.positional)
            message = (
                f"takes at most {count(num_taken, 'positional argument')}, not {given}"
            )
            return _Misfit(0, "wrong-arguments", message, value.origin)
        else:
            bound[free.pop(0)] = value
    for name, value, node in arguments.keywords:
        spelling = name if name in names else SYNONYMS.get(name, name)
        if spelling not in names:
            return _Misfit(1, "wrong-arguments", f"has no parameter `{name}`", node)
        if bound.setdefault(names.index(spelling), value) is not value:
            return _Misfit(2, "wrong-arguments", f"is given `{name}` twice", node)
    for position in free:
        if position not in bound and parameters[position].default is None:
            return _Misfit(
                3, "wrong-arguments", f"needs the argument `{names[position]}`"
            )
    total = 0
    for position, value in bound.items():
        parameter = parameters[position]
        if value.type == parameter.type:
            continue
        distance = cost(value, parameter.type)
        if distance is None:
            message = (
                f"takes `{parameter.type}` for `{parameter.name}`, not `{value.type}`"
            )
            return _Misfit(4 + position, "wrong-type", message, value.origin)
        total += distance
    return total, bound


def _pack_sizes(callees: Sequence[Callee], arguments: Arguments) -> Arguments | None:
    """`x.view(2, -1)` as `x.view([2, -1])`, where Python allows it."""
    sizes = arguments.positional
    if not sizes or any(cost(size, types.SYMINT) is None for size in sizes):
        return None
    num_positional = 2 if arguments.receiver else 1
    if not any(
        isinstance(callee, AtenFunction)
        and sum(not item.is_keyword_only for item in callee.schema.arguments)
        == num_positional
        for callee in callees
    ):
        return None
    items = [convert(size, types.SYMINT) for size in sizes]
    return arguments._replace(positional=[primitive("list", types.SIZES, *items)])


def _mistake(
    name: str, misfits: list[tuple[_Misfit, Callee]], arguments: Arguments
) -> Mistake:
    misfit, callee = max(misfits, key=lambda pair: pair[0].progress)
    schema = _schema_of(callee)
    help = f"its {'nearest ' * (len(misfits) > 1)}signature is `{schema}`"
    for keyword in arguments.keywords:
        if keyword.node is misfit.node and keyword.name not in schema.by_name:
            known = [item for _, other in misfits for item in other.schema.by_name]
            if keyword.name not in known:
                help = suggest(keyword.name, known) or help
    rests_on_table = isinstance(callee, AtenFunction)
    message = f"`{name}` {misfit.message}"
    return Mistake(misfit.rule, message, misfit.node, help, rests_on_table)
