"""Subscripts of tensors, lists and tuples."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from derivgen.diagnostics import count
from derivgen.frontend.resolve.conversions import as_required, convert
from derivgen.frontend.resolve.mistakes import Mistake, wrong_type
from derivgen.frontend.resolve.overloads import aten
from derivgen.frontend.spec import types
from derivgen.ir.values import (
    Literal,
    Value,
    absent,
    element,
    literal,
    name_of,
    primitive,
)


class Range(NamedTuple):
    lower: Value | None = None
    upper: Value | None = None
    step: Value | None = None


# None is `...`.
Index = Value | Range | None


def subscript(owner: Value, indices: Sequence[Index]) -> Value:
    owner = as_required(owner)
    if owner.type.is_tensor:
        return _of_tensor(owner, indices)
    if not (owner.type.is_list or owner.type.is_tuple):
        raise wrong_type(owner, "a tensor, a list or a tuple before `[`")
    index = indices[0]
    if len(indices) > 1 or index is None:
        raise Mistake("wrong-type", f"`{owner.type}` takes one index")
    if not isinstance(index, Range):
        return item(owner, index)
    if owner.type.is_tuple or index.step:
        raise Mistake("wrong-type", f"`{owner.type}` cannot be sliced in this way")
    bounds = [bound or literal(None) for bound in index[:2]]
    bounds = [convert(bound, types.optional(types.INT)) for bound in bounds]
    return primitive("slice", types.list_of(owner.type.item), owner, *bounds)


def item(owner: Value, index: Value) -> Value:
    index = convert(index, types.INT)
    is_tuple = owner.type.is_tuple
    if isinstance(index, Literal) and (is_tuple or name_of(owner) == "list"):
        size = len(owner.type.items if is_tuple else owner.operands)
        if not -size <= index.value < size:
            message = f"index {index.value} is out of range for {count(size, 'value')}"
            raise Mistake("index-out-of-range", message)
        position = index.value % size
        return element(owner, position) if is_tuple else owner.operands[position]
    if is_tuple:
        raise wrong_type(index, "a constant as a tuple's index")
    return primitive("item", owner.type.item, owner, index)


def _of_tensor(tensor: Value, indices: Sequence[Index]) -> Value:
    if any(isinstance(index, Value) and index.type.is_tensor for index in indices):
        return _by_tensors(tensor, indices)
    dots = [position for position, index in enumerate(indices) if index is None]
    if len(dots) > 1:
        raise Mistake("wrong-type", "a subscript can hold only one `...`")
    split = dots[0] if dots else len(indices)
    # Indices after the dots count their dimensions from the end.
    for group, dim, direction in (indices[:split], 0, 1), (indices[:split:-1], -1, -1):
        for index in group:
            assert index is not None
            tensor, keeps_dim = _index_one(tensor, literal(dim), index)
            dim += direction * keeps_dim
    return tensor


def _index_one(tensor: Value, dim: Value, index: Value | Range) -> tuple[Value, bool]:
    if index == Range():
        return tensor, True
    if isinstance(index, Range):
        step = index.step
        if isinstance(step, Literal) and step.type == types.INT and step.value < 1:
            message = "a tensor's slice needs a positive step"
            raise Mistake("wrong-type", message, step.origin, "reverse with `flip`")
        bounds = [bound or literal(None) for bound in index[:2]]
        return aten("slice", tensor, dim, *bounds, *filter(None, [index.step])), True
    if index.type == types.NONE:
        return aten("unsqueeze", tensor, dim), True
    if index.type.required not in (types.INT, types.SYMINT):
        raise wrong_type(index, "an integer, a slice, `None`, `...` or a tensor")
    return aten("select", tensor, dim, index), False


def _by_tensors(tensor: Value, indices: Sequence[Index]) -> Value:
    items: list[Value] = []
    for index in indices:
        if isinstance(index, Value) and index.type.is_tensor:
            items.append(index)
        elif index == Range():
            items.append(absent(types.OPTIONAL_TENSOR))
        else:
            message = "beside a tensor index, only tensors and `:` can stand"
            raise Mistake(
                "wrong-type", message, help="index in two steps, or use `index_select`"
            )
    type = types.list_of(types.OPTIONAL_TENSOR)
    return aten("index", tensor, primitive("list", type, *items))
