"""The one answer to what a call is linear in, what it aliases and what effects it has.

The checks ask of a tree, and the passes of a graph. Both come here, and this reads the
function's record.
"""

import re
from functools import cache
from typing import NamedTuple

from derivgen.ir import types
from derivgen.ir.schema import Schema
from derivgen.ir.values import Call, Literal, Primitive, Value, name_of, walk
from derivgen.ops.records import Record, record_for
from derivgen.ops.signatures import AtenFunction, Flag

# Parameters whose value, if it is this one, turns a random function's draws off.
_DRAWS_OFF = {"dropout_p": 0, "train": False, "training": False}
_TESTS = re.compile(
    r"eq|ne|[lg][te]|logical_.*|is(nan|finite|(pos|neg)?inf|close)|signbit"
)


class Linearity(NamedTuple):
    """A call as a sum of products of its operands, by their places in `operands`."""

    terms: tuple[tuple[int, ...], ...]
    multiplies_items: bool  # Of the one factor, a list. Other lists count as sums.
    has_constant_term: bool  # From a default that is not zero.
    shape_only: tuple[int, ...]
    others: tuple[int, ...]  # The operands that are in neither.


@cache
def _record(function: AtenFunction) -> Record | None:
    return record_for(function.schema)


def record_of(value: Value) -> Record | None:
    is_aten = type(value) is Call and type(value.callee) is AtenFunction
    return _record(value.callee) if is_aten else None  # type: ignore[attr-defined]


def kind_of(value: Value) -> str | None:
    record = record_of(value)
    return record.kind if record else None


def unwrapped(value: Value) -> Value:
    """`value` without the conversions that only change its type."""
    while type(value) is Primitive and value.name in ("some", "convert"):
        value = value.operands[0]
    return value


def is_literal(value: Value | None, constant: object) -> bool:
    value = value and unwrapped(value)
    return type(value) is Literal and bool(value.value == constant)


def rounds(call: Call) -> bool:
    """Whether `call` is asked for a dtype of whole numbers, or of 8 bits."""
    dtype = call.operand("dtype")
    dtype = dtype and unwrapped(dtype)
    return (
        type(dtype) is Literal
        and dtype.type == types.DTYPE
        and str(dtype.value).startswith(("bool", "int", "uint", "float8"))
    )


def promoted_with(value: Value) -> Value | None:
    """The `dtype` of `x.to(promote_types(x.dtype, dtype))`, a cast that loses nothing."""
    target = value.operands[-1] if name_of(value) == "aten.to" else value
    if target is value or name_of(target) != "aten.promote_types":
        return None
    own, other = target.operands
    is_own = name_of(own) == "dtype" and own.operands == value.operands[:-1]
    return other if is_own else None


def linearity_of(value: Value) -> Linearity | None:
    """None if `value` is not known to be linear in anything."""
    record = record_of(value)
    if record is None:
        return None
    assert type(value) is Call
    if record.terms is None:
        is_identity = record.name == "pow" and is_literal(value.operands[1], 1)
        return Linearity(((0,),), False, False, (), (1,)) if is_identity else None
    for name in record.unless:
        if (given := value.operand(name)) and not is_literal(given, None):
            return None
    return _linearity(value.callee, value.positions)


@cache
def _linearity(function: AtenFunction, positions: tuple[int, ...]) -> Linearity:
    record, parameters = _record(function), function.schema.arguments
    assert record and record.terms is not None
    places = {parameters[at].name: place for place, at in enumerate(positions)}
    terms, has_constant_term = [], False
    for term in record.terms:
        if all(name in places for name in term.factors):
            terms.append(tuple(places[name] for name in term.factors))
        elif left_out := function.schema.by_name.get(term.factors[0]):
            has_constant_term |= left_out.default not in (None, "None", "0", "0.0")
    shape_only = tuple(places[name] for name in record.shape_only if name in places)
    taken = set(shape_only).union(*terms)
    return Linearity(
        tuple(terms),
        any(term.multiplies_items for term in record.terms),
        has_constant_term,
        shape_only,
        tuple(place for place in places.values() if place not in taken),
    )


def is_product(value: Value) -> bool:
    linearity = linearity_of(value)
    return linearity is not None and (
        linearity.multiplies_items or any(term[1:] for term in linearity.terms)
    )


def written_places(schema: Schema, value: Value) -> list[int]:
    """The operands of a call that it writes to. `schema` is its callee's."""
    record = record_of(value)
    undeclared = record.writes if record else ()
    positions = value.positions if type(value) is Call else range(len(value.operands))
    parameters = [schema.arguments[at] for at in positions]
    if undeclared and type(value) is Call and _is_inference(value):
        undeclared = ()
    return [
        place
        for place, item in enumerate(parameters)
        if (item.is_mutated or item.name in undeclared)
        and not is_literal(value.operands[place], None)
    ]


def _is_inference(call: Call) -> bool:
    flags = map(call.operand, ("training", "use_input_stats"))
    return any(is_literal(flag, False) for flag in flags)


def aliased_places(call: Call, *, is_sure: bool = False) -> list[int]:
    """The operands whose memory the result of an ATen call may share.

    A composite with no record may return anything, which `is_sure` leaves out.
    """
    assert type(call.callee) is AtenFunction
    schema, record = call.schema, record_of(call)
    if any(item.alias for item in schema.returns):
        return [place for place, (item, _) in enumerate(call.bound()) if item.alias]
    if record and record.constant in ("shape", "empty"):
        return []
    is_view = record.is_view if record else None
    if is_view is None and not is_sure:
        is_view = Flag.COMPOSITE in call.callee.flags or "unsafe" in schema.name
    tensors = [
        place for place, item in enumerate(call.operands) if item.type.has_tensors
    ]
    return tensors if is_view and not is_sure else tensors[: bool(is_view)]


def draws(value: Value) -> bool:
    """Whether `value` is a call of an ATen function that takes random numbers."""
    if type(value) is not Call or type(value.callee) is not AtenFunction:
        return False
    if Flag.RANDOM not in value.callee.flags:
        return False
    for name, off in _DRAWS_OFF.items():
        if parameter := value.schema.by_name.get(name):
            given = value.operand(name)
            is_off_by_default = not given and parameter.default in ("0.0", "False")
            if is_off_by_default or is_literal(given, off):
                return False
    return True


def may_have_effects(root: Value) -> bool:
    """For a tree: whether it may draw or write, were it not linked yet."""
    return any(
        type(part) is Call
        and (not part.aten_name or part.schema.is_mutating or draws(part))
        for part in walk(root)
    )


def is_boolean(value: Value) -> bool:
    """Whether `value` is surely a tensor of booleans."""
    name = (name_of(value) or "").removeprefix("aten.")
    if name.startswith("bitwise_"):
        return all(map(is_boolean, value.operands))
    return type(value) is Call and value.type.is_tensor and bool(_TESTS.fullmatch(name))


def is_nothing(value: Value) -> bool:
    """Whether `value` adds nothing to a sum."""
    return is_zeros(value) and name_of(value) != "fail"


def is_zeros(value: Value) -> bool:
    """Whether `value` is zeros, or is absent, whatever its operands are."""
    if type(value) is Literal:
        return not value.value
    record = record_of(value)
    return (record is not None and record.terms == ()) or name_of(value) == "fail"
