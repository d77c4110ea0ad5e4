"""Attributes, items and iteration of Python's objects."""

import ast
import inspect
import operator
from collections.abc import Mapping
from dataclasses import replace
from types import ModuleType
from typing import Any

import torch

from derivgen.frontend.python.known import (
    Group,
    Item,
    Known,
    Origin,
    is_data,
    is_number,
    reserved,
)
from derivgen.frontend.python.sources import Unreadable
from derivgen.frontend.python.translator import Purpose, Translator

_SEQUENCES = (
    *(tuple, list, range),
    *(torch.nn.Sequential, torch.nn.ModuleList, torch.nn.ParameterList),
)
MAPPINGS = (Mapping, torch.nn.ModuleDict, torch.nn.ParameterDict)
# What a branch may ask of an argument, and so become a condition of the reading.
_METADATA = ("ndim", "dtype", "device", "is_cuda", "is_cpu", "requires_grad")
NO_GRAPH = ("grad", "grad_fn", "is_leaf", "register_hook", "retain_grad")


def is_tensor(item: Item) -> bool:
    return isinstance(item, Known) and isinstance(item.value, torch.Tensor)


def is_array(value: object) -> bool:
    """With no need for NumPy to be installed."""
    return type(value).__module__ == "numpy" and type(value).__name__ == "ndarray"


def is_object(item: Item) -> bool:
    """Whether the reader, and not the op, has its attributes."""
    return isinstance(item, Known) and not is_tensor(item)


def getter_of(reader: Translator, owner: Item, name: str) -> Known | None:
    """The function behind a property."""
    if not isinstance(owner, Known) or is_data(owner) or isinstance(owner.value, type):
        return None
    found = inspect.getattr_static(type(owner.value), name, None)
    if not isinstance(found, property):
        return None
    reader.require_type(owner)
    source = f"{reader.held(type(owner.value))}.{name}.fget"
    return Known(found.fget, source, Origin.GLOBAL)


def attribute(reader: Translator, owner: Item, name: str) -> Item:
    if isinstance(owner, Group) and name in getattr(owner.kind, "_fields", ()):
        return _picked(reader, owner, owner.keys.index(name))
    if name in NO_GRAPH and not is_object(owner):
        message = f"an op has no graph of its own, and so no `{name}`"
        raise Unreadable(message, "do this outside the op")

    def spell() -> ast.expr:
        return ast.Attribute(reader.code(owner), name)

    if not isinstance(owner, Known):
        return spell()
    if is_tensor(owner) and (reader.purpose is Purpose.SPEC or name not in _METADATA):
        return spell()
    found = reader.derived(getattr, owner, Known(name))
    known = owner.part(found.value, f"{{}}.{name}", name)
    if is_tensor(owner):
        origin = reader.argument(owner, "Tensor")
        reader.metadata[str(known.source)] = ast.Attribute(origin, name), known.value
        has_spelling = name in ("dtype", "device")
        return Known(known.value, known.source, spell=spell if has_spelling else None)
    if isinstance(owner.value, ModuleType):
        path = f"{owner.value.__name__}.{name}".replace("numpy", "np")
        if is_number(known.value) and path.startswith(("math.", "torch.", "np.")):
            reader.require_same(owner)
            return Known(known.value, spell=lambda: reserved(path))
        return replace(known, words=(name,))
    return replace(known, origin=Origin.DERIVED) if is_data(owner) else known


def _picked(reader: Translator, group: Group, at: int) -> Item:
    """The other items still have to draw and write, if they have not been computed yet."""
    if group.is_held or group.whole or not all(map(is_data, group.items)):
        return group.items[at]
    return ast.Subscript(reader.sequence(tuple, group.items), ast.Constant(at))


def item_at(reader: Translator, owner: Item, index: Item) -> Item | None:
    """None if the op is to look it up."""
    key = reader.as_known(index)
    if key is None or is_tensor(key) or is_tensor(owner) or isinstance(owner, ast.expr):
        return None
    if isinstance(owner, Group):
        if is_data(owner) or (owner.whole and isinstance(key.value, slice)):
            return None
        if owner.kind is dict and reader.fix(key) in owner.keys:
            return _picked(reader, owner, owner.keys.index(key.value))
        if owner.kind is dict:
            raise Unreadable(f"this dictionary has no key {key.value!r}")
        found = reader.derived(
            operator.getitem, Known(owner.items), Known(reader.fix(key))
        )
        is_slice = isinstance(key.value, slice)
        return (
            Group(list if owner.kind is list else tuple, found.value)
            if is_slice
            else found.value
        )
    if not (
        isinstance(owner.value, (*_SEQUENCES, *MAPPINGS, str)) or is_array(owner.value)
    ):
        return None
    found = reader.derived(operator.getitem, owner, key)
    if owner.spell and is_data(owner) and not isinstance(owner.value, str):
        place = Known(reader.fix(key))
        if isinstance(key.value, slice):
            return None
        return replace(
            found, spell=lambda: ast.Subscript(reader.code(owner), reader.code(place))
        )
    if not owner.source:
        return found
    return owner.part(
        found.value, f"{{}}[{reader.source(Known(reader.fix(key)))}]", key.value
    )


def _check_held(group: Group) -> None:
    if group.whole:
        raise Unreadable(
            "these items come from one call", "give its result a name first"
        )


def changed(reader: Translator, owner: Item) -> Group:
    """A dictionary, or a list of objects, that is about to change."""
    if isinstance(owner, Group) and owner.region is reader.region:
        return owner
    kind = owner.kind if isinstance(owner, Group) else type(getattr(owner, "value", 0))
    message = f"an op cannot change this `{kind.__name__}` here"
    raise Unreadable(message, "build a new one, with all of its items")


def items_of(reader: Translator, whole: Item) -> list[Item] | None:
    """What a loop over it gives, if the reader knows."""
    if isinstance(whole, Group):
        _check_held(whole)
        return [*map(Known, whole.keys)] if whole.kind is dict else whole.items
    if isinstance(whole, Known) and isinstance(whole.value, _SEQUENCES):
        return [*reader.items(whole)]
    if isinstance(whole, Known) and isinstance(whole.value, MAPPINGS):
        return [*map(Known, entries_of(reader, whole))]
    return None


def entries_of(reader: Translator, whole: Item) -> dict[Any, Item]:
    if isinstance(whole, Group) and whole.kind is dict:
        _check_held(whole)
        return dict(zip(whole.keys, whole.items, strict=True))
    if not isinstance(whole, Known) or not isinstance(whole.value, MAPPINGS):
        raise Unreadable("this must be a dictionary whose keys are known")
    keys = [*whole.value]  # type: ignore[misc,unused-ignore]
    reader.require(whole, f"[*{{}}] == {reader.held(keys)}")
    return {key: item_at(reader, whole, Known(key)) or whole for key in keys}
