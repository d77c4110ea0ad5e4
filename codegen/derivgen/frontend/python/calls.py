"""What a call comes to: one of a formula's functions, one that is followed, or an answer."""

import ast
import functools
import inspect
from collections.abc import Sequence
from dataclasses import replace
from types import FunctionType, MethodType
from typing import Any

import torch

from derivgen.frontend.python import answers, functions, objects
from derivgen.frontend.python.answers import Call
from derivgen.frontend.python.known import (
    Group,
    Item,
    Known,
    Origin,
    call_of,
    is_data,
    reserved,
)
from derivgen.frontend.python.library import QUERIES, STAND_INS, path_of
from derivgen.frontend.python.sources import Unreadable
from derivgen.frontend.python.translator import Translator, signature

_HOOKS = ("forward_hooks", "forward_pre_hooks", "backward_hooks", "backward_pre_hooks")
_LISTINGS = ("parameters", "buffers", "children")
_OUTSIDE = "call it outside the op, and pass the result in"
_UNDER_NO_GRAD: Any = torch.no_grad()(lambda: None)


def spread(reader: Translator, nodes: Sequence[ast.expr]) -> list[Item]:
    """The items of `a, *b`."""
    items: list[Item] = []
    for node in nodes:
        if not isinstance(node, ast.Starred):
            items.append(reader.item(node))
            continue
        whole = reader.item(node.value)
        with reader.at(node):
            is_spelt = isinstance(whole, Known) and whole.spell
            parts = None if is_spelt else objects.items_of(reader, whole)
            items += [ast.Starred(reader.code(whole))] if parts is None else parts
    return items


def mangled(reader: Translator, name: str) -> str:
    """Within a class, Python reads `self.__scale` as `self._Class__scale`."""
    owners = reader.scope.function.value.__code__.co_qualname.split(".")[:-1]
    is_private = name.startswith("__") and not name.endswith("__")
    return f"_{owners[-1].lstrip('_')}{name}" if is_private and owners else name


def is_class(item: Item) -> bool:
    if isinstance(item, Group):
        return all(map(is_class, item.items))
    return isinstance(item, Known) and isinstance(item.value, type)


def attribute(reader: Translator, owner: Item, name: str, node: ast.expr) -> Item:
    if getter := objects.getter_of(reader, owner, name):
        return _apply(reader, getter, Call(node, [owner], {}))
    return objects.attribute(reader, owner, name)


def call(reader: Translator, node: ast.Call) -> Item:
    is_method = isinstance(node.func, ast.Attribute)
    first = reader.item(node.func.value if is_method else node.func)  # type: ignore[attr-defined]
    given = Call(node, spread(reader, node.args), {})
    for keyword in node.keywords:
        item = reader.item(keyword.value)
        more = {keyword.arg: item} if keyword.arg else objects.entries_of(reader, item)
        if twice := more.keys() & given.keywords:
            raise Unreadable(f"`{twice.pop()}` is given twice")
        given.keywords.update(more)
    if isinstance(node.func, ast.Attribute):
        return _method(reader, first, mangled(reader, node.func.attr), given)
    return _apply(reader, first, given)


def _left_to_op(reader: Translator, callee: ast.expr, given: Call) -> ast.expr:
    def code(item: Item) -> ast.expr:
        is_own = isinstance(callee, ast.Name) and not callee.id.endswith("@")
        value = _as_value(reader, item, given.node) if is_own else reader.code(item)
        return reader.placed(value, given.node)

    return given.tree(callee, code)


def _as_value(
    reader: Translator, item: Item, node: ast.expr, arity: int = 1
) -> ast.expr:
    """A function that is passed to one of the op's own is a `lambda` there."""
    if not isinstance(item, Known) or not callable(item.value) or is_class(item):
        return reader.code(item)
    names = [reader.symbol("item") for _ in range(arity)]
    result = _apply(reader, item, Call(node, [*map(ast.Name, names)], {}))
    return ast.Lambda(signature(names), reader.code(result))


def _method(reader: Translator, owner: Item, name: str, given: Call) -> Item:
    value = owner.value if isinstance(owner, Known) else None
    is_mapping = (
        isinstance(value, objects.MAPPINGS) or getattr(owner, "kind", 0) is dict
    )
    if is_mapping and name in ("get", "keys", "values", "items"):
        return _of_mapping(reader, owner, name, given)
    if objects.is_tensor(owner) and name in ("dim", "ndimension"):
        return objects.attribute(reader, owner, "ndim")
    match name, given.positional:
        case "type", [ast.Call(ast.Attribute(other, "type"), [], [])]:
            return _method(reader, owner, "type_as", given._replace(positional=[other]))
    if not isinstance(owner, Known) or objects.is_tensor(owner):
        if isinstance(owner, Group) and not is_data(owner):
            help = "build a new one, with all of its items"
            raise Unreadable(
                f"an op cannot call `{name}` of this {owner.kind.__name__}", help
            )
        if isinstance(owner, Known) and name.endswith("_"):
            _note_buffer(reader, owner, given)
        if name in objects.NO_GRAPH:
            objects.attribute(reader, owner, name)
        return _left_to_op(reader, ast.Attribute(reader.code(owner), name), given)
    if isinstance(value, list | dict) and name not in ("index", "count"):
        message = f"an op cannot change a {type(value).__name__} that it has not made"
        raise Unreadable(message, "return the new items")
    if isinstance(value, tuple | list) and not hasattr(value, "_fields"):
        return _left_to_op(reader, ast.Attribute(reader.code(owner), name), given)
    parts = answers.all_known(reader, given) if isinstance(value, str) else None
    if parts is not None:
        return reader.derived(getattr(str, name), owner, *parts)
    if isinstance(value, torch.nn.Module) and name in _LISTINGS and not any(given[1:]):
        listed = [*getattr(value, name)()]
        part = owner.part(listed, f"[*{{}}.{name}()]", name)
        return part if owner.source else Known(listed)
    callee = attribute(reader, owner, name, given.node)
    if isinstance(callee, Known) and getattr(callee.value, "__self__", None) is value:
        return _apply(reader, callee, given, owner)
    return _apply(reader, callee, given)


def _note_buffer(reader: Translator, tensor: Known, given: Call) -> None:
    """An op may write to a running statistic, since no gradient can pass through one."""
    operands = *given.positional, *given.keywords.values()
    is_constant = not reader.has_grad or all(map(objects.is_object, operands))
    flag = tensor.part(tensor.value.requires_grad, "{}.requires_grad", "")
    if tensor.origin is Origin.ATTRIBUTE and is_constant and not reader.decide(flag):
        reader.buffers.add(str(tensor.source))


def _of_mapping(reader: Translator, owner: Item, name: str, given: Call) -> Item:
    entries = objects.entries_of(reader, owner)
    if name == "get":
        key, default = [*given.positional, Known(None)][:2]
        if not isinstance(key, Known):
            raise Unreadable("a dictionary's key must be known before the op runs")
        return entries.get(reader.fix(key), default)
    pairs: list[Item] = [
        Group(tuple, [Known(key), item]) for key, item in entries.items()
    ]
    choices = {"keys": [*map(Known, entries)], "values": [*entries.values()]}
    return Group(tuple, choices.get(name, pairs))  # type: ignore[arg-type]


def _apply(
    reader: Translator, callee: Item, given: Call, owner: Known | None = None
) -> Item:
    if not isinstance(callee, Known):
        return _left_to_op(reader, reader.code(callee), given)
    value: Any = callee.value
    if getattr(value, "_is_derivgen_op", False) is value and callable(value):
        return _apply(reader, _unwrapped(reader, callee), given)
    if isinstance(value, MethodType):
        return _bound_method(reader, callee, given, owner)
    if isinstance(value, functools.partial):
        reader.require_type(callee)
        inner, first, more = (
            objects.attribute(reader, callee, name)
            for name in ("func", "args", "keywords")
        )
        keywords = objects.entries_of(reader, more) | given.keywords
        given = given.after(*objects.items_of(reader, first) or ())
        return _apply(reader, inner, given._replace(keywords=keywords))
    if isinstance(value, torch.nn.Module):
        return _module(reader, callee, given)
    if (found := _of_library(reader, callee, given)) is not None:
        return found
    place = reader.place(given.node)
    if isinstance(value, FunctionType):
        wrapped = _under_no_grad(reader, callee)
        parts = wrapped or callee, given.positional, given.keywords, place
        return functions.follow(reader, *parts, has_grad=not wrapped)
    method = inspect.getattr_static(type(value), "__call__", None)
    if isinstance(method, FunctionType) and not is_class(callee):
        return _method(reader, callee, "__call__", given)
    name = getattr(value, "__qualname__", type(value).__name__)
    if isinstance(value, type) and issubclass(value, torch.nn.Module):
        return answers.new_layer(reader, callee, given)
    if "distributions" in str(getattr(value, "__module__", "")):
        help = "write the formula out, as with `torch.special.ndtr` for a normal CDF"
        raise Unreadable(f"an op cannot make a `{name}`", help)
    help = "do that outside the op" if name in ("print", "warn") else _OUTSIDE
    raise Unreadable(f"an op cannot call `{name}`", help)


def _bound_method(
    reader: Translator, callee: Known, given: Call, owner: Known | None
) -> Item:
    receiver = callee.value.__self__
    if isinstance(receiver, type) and issubclass(receiver, torch.autograd.Function):
        message = f"an op cannot call `{receiver.__name__}`, which has its own backward"
        raise Unreadable(message, f"{_OUTSIDE}, or write its gradient with `detach`")
    if owner:
        reader.require(callee, f"{{}}.__self__ is {reader.source(owner)}")
    else:
        owner = replace(
            callee.part(receiver, "{}.__self__", ""), words=callee.words[:-1]
        )
    unbound = callee.part(callee.value.__func__, "{}.__func__", "")
    return _apply(reader, replace(unbound, origin=Origin.GLOBAL), given.after(owner))


def _module(reader: Translator, module: Known, given: Call) -> Item:
    reader.require_type(module)
    if type(module.value).__call__ is not torch.nn.Module.__call__:
        raise Unreadable(
            f"`{type(module.value).__name__}` has its own `__call__`", _OUTSIDE
        )
    everywhere = Known(torch.nn.modules.module, reader.held(torch.nn.modules.module))
    for owner, prefix in (module, "_"), (everywhere, "_global_"):
        for name in (prefix + hooks for hooks in _HOOKS):
            if reader.decide(
                owner.part(getattr(owner.value, name), f"{{}}.{name}", "")
            ):
                message = f"this `{type(module.value).__name__}` has hooks, which an op would not run"
                raise Unreadable(message, _OUTSIDE)
    return _method(reader, module, "forward", given)


def _under_no_grad(reader: Translator, callee: Known) -> Known | None:
    """The function that `@torch.no_grad()` has wrapped."""
    value = callee.value
    if value.__code__ is not _UNDER_NO_GRAD.__code__:
        return None
    cells = inspect.getclosurevars(value).nonlocals.values()
    owners = (type(getattr(cell, "__self__", None)) for cell in cells)
    return _unwrapped(reader, callee) if torch.no_grad in owners else None


def _unwrapped(reader: Translator, wrapper: Known) -> Known:
    reader.require_same(wrapper)
    return Known(wrapper.value.__wrapped__, reader.held(wrapper.value.__wrapped__))


def _of_library(reader: Translator, callee: Known, given: Call) -> Item | None:
    value = callee.value
    handler = next((item for key, item in _HANDLERS.items() if key is value), None)
    stand_in = next((item for key, item in STAND_INS.items() if key is value), None)
    name = getattr(value, "__name__", "")
    is_query, path = any(value is query for query in QUERIES), path_of(value)
    is_of_tensor = isinstance(name, str) and getattr(torch.Tensor, name, None) is value
    is_tuple = isinstance(value, type) and issubclass(value, tuple)
    is_record = is_tuple and hasattr(value, "_fields")
    if not (handler or stand_in or is_query or path or is_of_tensor or is_record):
        return None
    reader.require_same(callee)
    if handler and (found := handler(reader, given)) is not None:
        return found
    if stand_in:
        return _apply(reader, Known(stand_in), given)
    if is_query and (parts := answers.all_known(reader, given)) is not None:
        if value is torch.is_grad_enabled and not reader.has_grad:
            return Known(False)
        return reader.asked(value, *parts)
    if is_of_tensor and given.positional and not path:
        first, *others = given.positional
        return _method(reader, first, name, given._replace(positional=others))
    if is_record:
        try:
            record = value(*given.positional, **given.keywords)
        except TypeError as error:
            raise Unreadable(f"`{name}` refuses this call: {error}") from None
        items = [item if isinstance(item, Item) else Known(item) for item in record]
        return Group(value, items, [*value._fields])
    if not path:
        raise Unreadable(f"an op cannot call `{name}` with these arguments", _OUTSIDE)
    return answers.with_answer(
        reader, value, _left_to_op(reader, reserved(path), given), given
    )


def _getattr(reader: Translator, given: Call) -> Item | None:
    match given.positional:
        case [Known() as owner, Known(value=str()) as name, *default]:
            if default and not reader.decide(reader.derived(hasattr, owner, name)):
                return default[0]
            return attribute(reader, owner, reader.fix(name), given.node)
    return None


def _map(reader: Translator, given: Call) -> Item | None:
    if len(given.positional) < 2 or given.keywords:
        return None
    first, *sources = given.positional
    mapped = _as_value(reader, first, given.node, len(sources))
    if is_class(first):
        name = reader.symbol("item")
        mapped = ast.Lambda(signature([name]), ast.Call(mapped, [ast.Name(name)], []))
    return call_of("map", mapped, *map(reader.code, sources))


_HANDLERS = answers.ANSWERED | {getattr: _getattr, map: _map}
