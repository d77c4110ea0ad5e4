"""Lowers a call of an ATen function, by the `loop` field of its record.

The field is a Python expression over the function's parameters and `FUNCTIONS`. It may be a
mapping from names to expressions, where one record serves several functions.

In a new function of `FUNCTIONS`, to:

- Find a dimension: `position(dim, tensor.shape)`. A shape may start with one item for all
  of `...`. Raise `NeedsRank` if that will not do, and each rank gets a signature.
- Compute with a size: `firm(tensor.shape[at])`, since a size may otherwise be a broadcast
  one.
- Compare sizes or indices: `op("is_nonnegative", a - b)` or `op("is_zero", a - b)`. They
  are symbolic, and have only `+`, `-` and `*`. Divide with `facts().quotient`.
- State an assumption: `facts().require(condition, reason)`. Require whatever ATen checks,
  and that the result is not empty.
- Branch on a size, or on an integer argument's value: `facts().decide(condition)`,
  `facts().fix(argument)`
- Give ATen's strides: `viewed` alone gives a contiguous result, and views keep their
  operand's order. The tests compare strides.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, partial
from itertools import permutations
from types import CodeType
from typing import Any, NoReturn

from derivgen.ir import types
from derivgen.ir.facts import aliased_places, is_literal, kind_of, record_of
from derivgen.ir.recurrences import Passing, Recurrence
from derivgen.ir.values import Call, Value, name_of
from derivgen.kernel import (
    indexing,
    joins,
    products,
    reductions,
    slices,
    tensors,
    views,
    windows,
)
from derivgen.kernel.autocast import cast_operands, cast_result, is_widening
from derivgen.kernel.facts import NeedsRank, Unfusable, facts
from derivgen.kernel.ir import CALL, Expr, Kind, Term, op, operands_of
from derivgen.kernel.shapes import has_leading
from derivgen.kernel.tensors import Items, Tensor, as_tensor, promoted, require_floating
from derivgen.ops.records import record_for
from derivgen.ops.signatures import AtenFunction

_BODY = "body"
_UNPROMOTED = frozenset({"cast", "mask", "condition"})
_STEPS = frozenset({"floor", "ceil", "round", "trunc", "fmod", "remainder"})


def _unfused() -> NoReturn:
    raise Unfusable("no kernel takes these arguments")


def _placed(value: Any, *places: Term) -> Any:
    """Each is whether a device or a layout is that of the kernel."""
    for place in places:
        if place not in (None, "strided"):
            # One that the node did not keep is for a result that is not wanted.
            unused = (
                op("not", op("is_present", at)) for at in operands_of(place, "flag")
            )
            is_here = not isinstance(place, str) and op("or", place, *unused)
            facts().require(is_here, "it moves a tensor")
    return value


def _promote_types(first: Term, second: Term) -> Term:
    pairs = (op("list", dtype, True) for dtype in (first, second))
    return first if first == second else op("promote", op("list", *pairs))


def _by_name(*functions: Callable[..., Any]) -> dict[str, Callable[..., Any]]:
    return {function.__name__: function for function in functions}


# With no `shapes`, a guess at their operands' sizes would seldom be right.
_WITH_SHAPES = {
    **_by_name(views.permute, views.movedim, views.transpose, views.formatted),
    **_by_name(views.flatten, views.unflatten, views.at_least),
    **_by_name(views.identity, views.counting),
    **_by_name(slices.sliced, slices.narrow, slices.select, slices.difference),
    **_by_name(slices.split, slices.chunk, slices.unbind, slices.flip),
    **_by_name(joins.cat, joins.stack, joins.roll, joins.unsliced, joins.unselected),
    **_by_name(joins.with_slice, joins.with_row),
    **_by_name(joins.padded, joins.bordered, joins.unbordered),
    **_by_name(joins.triangle, joins.tiled, joins.repeated),
    **_by_name(products.prod, products.matmul, products.einsum),
    **_by_name(joins.diagonal, joins.undiagonal, indexing.one_hot),
    **_by_name(products.affine, products.cross, products.distances),
    **_by_name(indexing.indexed, indexing.index_select),
    **_by_name(indexing.added_at, indexing.index_add),
    **_by_name(windows.average_pooled, windows.average_unpooled, windows.max_pooled),
    **_by_name(windows.convolved, windows.convolution_gradients),
    **_by_name(windows.upsampled, windows.downsampled),
    "cumsum": partial(products.running, "sum"),
    "logcumsumexp": partial(products.running, "logsumexp"),
    "cumprod": partial(products.running, "prod"),
}
FUNCTIONS: dict[str, Any] = {
    **tensors.FUNCTIONS,
    **_WITH_SHAPES,
    **_by_name(
        views.unsqueeze, views.squeeze, views.expand, views.reshape, views.filled
    ),
    **_by_name(views.made, views.own_dtype, views.contiguous),
    **_by_name(indexing.gather, indexing.scatter),
    **_by_name(reductions.mean, reductions.amax, reductions.amin, reductions.argmax),
    **_by_name(reductions.kept_if, reductions.sum_to, reductions.anywhere),
    "summand": reductions.summand,
    "sum": reductions.summed,
    "variance": partial(reductions.spread, is_root=False),
    "deviation": partial(reductions.spread, is_root=True),
    "placed": _placed,
    "without_autocast": products.refuse_autocast,
    "ignoring": lambda value, *_: value,
    "unfused": _unfused,
    "inf": math.inf,
    "len": len,
}


def loop_field(value: Value) -> str | None:
    if type(value) is not Call or type(value.callee) is not AtenFunction:
        return None
    text = _loop_of(value.callee)
    if text and value.schema.is_mutating:
        return text if _BODY not in text and _writes_temporary(value) else None
    return text


@cache
def _loop_of(function: AtenFunction) -> str | None:
    record, schema = record_for(function.schema), function.schema
    field = record.fields.get("loop") if record else None
    name = schema.name.removesuffix("_" * schema.is_mutating)
    return field.get(name) if isinstance(field, dict) else field


def _writes_temporary(call: Call) -> bool:
    """As `y += t` does. That is `y + t`, with the shape, dtype and strides of `y`."""
    return kind_of(call) == "elementwise" and name_of(call.operands[0]) == "own"


@cache
def _compiled(text: str) -> CodeType:
    return compile(f"({text})", "loop", "eval")


@cache
def _globals(text: str) -> dict[str, Any]:
    """A parameter that only another overload has is None."""
    return {name: FUNCTIONS.get(name) for name in _compiled(text).co_names}


def names_in(value: Value) -> tuple[str, ...]:
    text = loop_field(value)
    return _compiled(text).co_names if text else ()


def sizes_passed_on(value: Value) -> Value | None:
    """Of a hidden output of sizes `[0, ...]`, which only tells backward the rest of them."""
    if name_of(value) != "aten.new_empty" or len(value.operands) > 2:
        return None
    whole = value.operands[1]
    first = whole.operands[0].operands if name_of(whole) == "concatenate" else ()
    return whole.operands[1] if len(first) == 1 and is_literal(first[0], 0) else None


def kept_in_some_calls(value: Value) -> Value | None:
    """Of a hidden output that is empty in the others."""
    for own, other in permutations(
        value.operands[1:] if name_of(value) == "if" else (), 2
    ):
        if name_of(other) == "aten.new_empty" and not sizes_passed_on(other):
            return own
    return None


def has_body(value: Value) -> bool:
    return _BODY in names_in(value)


def has_steps(value: Value) -> bool:
    """Whether it jumps at whole numbers, so that rounding an operand can change it by one."""
    return not _STEPS.isdisjoint(names_in(value))


def is_view(value: Value) -> bool:
    """Whether ATen may only refer to an operand's memory. Those that seldom do are not counted."""
    is_seldom = not {"cast", "einsum", "difference"}.isdisjoint(names_in(value))
    if is_seldom or not isinstance(value, Call):
        return False
    return bool(aliased_places(value, is_sure=True))


def needs_shapes(value: Value) -> bool:
    if isinstance(value, Recurrence):
        return bool(value.body.having(Passing.STATE))
    names = names_in(value)
    if "reshape" in names:  # But for that with which a rule undoes a `squeeze`.
        sizes = value.operands[1]
        return name_of(sizes) != "unsqueezed_shape" and bool(
            sizes.operands or name_of(sizes) != "list"
        )
    return not _WITH_SHAPES.keys().isdisjoint(names)


def num_passes(value: Value) -> int:
    """How often ATen would go over memory for it, as far as that decides for a kernel."""
    if isinstance(value, Recurrence):
        return 2
    record = record_of(value)
    if not record or not loop_field(value):
        return 0
    is_free = (
        is_view(value)
        or record.constant in ("shape", "empty")
        or names_in(value)[:1] == ("cast",)
    )
    if is_free or record.name in ("detach", "sum_to_size"):
        return 0
    return (
        2 if record.is_slow or (has_body(value) and record.kind != "elementwise") else 1
    )


def lower_call(
    call: Call,
    operand: Callable[[str], Any],
    body: Callable[[], Any],
    casts_may_skip: bool,
) -> Any:
    """`operand` gives a parameter's lowered value, and `body` that of the record's body."""
    text = loop_field(call)
    if call.aten_name == "promote_types":
        return _promote_types(operand("type1"), operand("type2"))
    if not text:
        raise Unfusable("no kernel computes it")
    if needs_shapes(call):
        views.needs_shapes()
    parameters = list(call.schema.by_name)
    operand = cast_operands(call.schema.name, operand, parameters)
    code, names = _compiled(text), dict[str, Any]()
    for parameter in call.schema.arguments:
        if parameter.name in code.co_names:
            names[parameter.name] = _as_parameter(
                operand(parameter.name), parameter.type
            )
        elif _BODY not in code.co_names and (given := call.operand(parameter.name)):
            is_unset = is_literal(given, None) or is_literal(given, False)
            facts().require(is_unset, f"no kernel takes its `{parameter.name}`")
    if "stack" not in code.co_names and Items in map(type, names.values()):
        raise Unfusable("its list is long or of unknown length")
    _check_ranks(call, names)
    if _BODY in code.co_names:
        names[_BODY] = body()
        _check_autocast(call, operand)
    facts().casts_may_skip = casts_may_skip
    result = eval(code, _globals(text) | names)
    if kind_of(call) == "elementwise" and _UNPROMOTED.isdisjoint(code.co_names):
        result = _with_promoted_dtype(call, as_tensor(result), operand)
    if call.schema.is_mutating:
        target, result = operand("self"), as_tensor(result)
        facts().require(result.kind is target.kind, "it writes another kind of number")
        return views.filled(result, target)
    if is_widening() is False or (
        call.operand("dtype") and operand("dtype") is not None
    ):
        return result
    return cast_result(call.schema.name, result, lambda: operand(parameters[0]))


def _as_parameter(value: Any, type: types.Type) -> Any:
    """A number that only the call knows becomes a tensor, which has the operators."""
    if isinstance(value, Tensor):
        is_absent = type.is_optional and not facts().decide(value.is_present)
        return None if is_absent else value
    if isinstance(value, Expr) and type.required in (
        types.FLOAT,
        types.SCALAR,
        types.BOOL,
    ):
        return as_tensor(value)
    if isinstance(value, complex) or (value is None and type == types.TENSOR):
        _unfused()
    return value


def _check_ranks(call: Call, names: Mapping[str, Any]) -> None:
    """A reduction of every dimension that keeps them has as many as the call decides."""
    tensor = names.get("self")
    is_led = isinstance(tensor, Tensor) and has_leading(tensor.shape)
    is_whole = kind_of(call) == "reduction" and names.get("dim") in (None, ())
    if is_led and is_whole and names.get("keepdim"):
        raise NeedsRank


def _tensors(call: Call, operand: Callable[[str], Any]) -> list[Tensor]:
    given = (operand(item.name) for item, _ in call.bound() if item.type.is_tensor)
    return [item for item in given if item is not None]


def _check_autocast(call: Call, operand: Callable[[str], Any]) -> None:
    """The CPU's autocast runs some composites, such as the losses, in float32."""
    for tensor in () if kind_of(call) else _tensors(call, operand):
        is_wide = op("is_same", op("rounding", "float32", tensor.dtype), "float64")
        if tensor.kind is Kind.REAL:
            is_plain = op("not", op("is_autocast", CALL))
            facts().require(op("or", is_plain, is_wide, is_widening()))


def _with_promoted_dtype(
    call: Call, result: Tensor, operand: Callable[[str], Any]
) -> Tensor:
    """ATen promotes all operands first. `k * alpha` alone would make a float32 of integers."""
    given = _tensors(call, operand)
    if len(given) < 2 or result.kind is not Kind.REAL:
        return result
    kind, dtype = promoted(given)
    if kind is not Kind.REAL or dtype is result.dtype:
        return result
    require_floating(dtype)
    return replace(result, dtype=dtype, promoted_from=())
