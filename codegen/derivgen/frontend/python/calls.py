"""What a call comes to: one of a formula's functions, one that is followed, or an answer."""

import ast
import functools
import inspect
import itertools
from collections import namedtuple
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from types import FunctionType, MethodType
from typing import Any, NamedTuple

import torch

from derivgen.frontend.python import functions, objects
from derivgen.frontend.python.known import (
    Group,
    Item,
    Known,
    Origin,
    is_data,
    is_number,
    is_whole,
    reserved,
)
from derivgen.frontend.python.library import QUERIES, STAND_INS, path_of
from derivgen.frontend.python.sources import Unreadable
from derivgen.frontend.python.translator import Translator, signature

_MAX_UNROLLED = 16
_HOOKS = ("forward_hooks", "forward_pre_hooks", "backward_hooks", "backward_pre_hooks")
_LISTINGS = ("parameters", "buffers", "children")
_STATELESS = (
    "activation",
    "loss",
    "pooling",
    "padding",
    "dropout",
    "flatten",
    "distance",
    "upsampling",
    "pixelshuffle",
    "fold",
)
_Limits = namedtuple("_Limits", "min max")
_RealLimits = namedtuple("_RealLimits", "min max eps tiny smallest_normal")
_OUTSIDE = "call it outside the op, and pass the result in"
_UNDER_NO_GRAD: Any = torch.no_grad()(lambda: None)


class Call(NamedTuple):
    node: ast.expr
    positional: list[Item]  # A list whose length only the op knows is an `ast.Starred`.
    keywords: dict[str, Item]

    def after(self, *first: Item) -> "Call":
        return self._replace(positional=[*first, *self.positional])


def spread(reader: Translator, nodes: Sequence[ast.expr]) -> list[Item]:
    """The items of `a, *b`."""
    items: list[Item] = []
    for node in nodes:
        if not isinstance(node, ast.Starred):
            items.append(reader.item(node))
            continue
        whole = reader.item(node.value)
        with reader.at(node):
            parts = (
                None
                if getattr(whole, "spell", None)
                else objects.items_of(reader, whole)
            )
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

    named = given.keywords.items()  # `_stacklevel` is only for PyTorch's warnings.
    keywords = [
        ast.keyword(key, code(item)) for key, item in named if key != "_stacklevel"
    ]
    return ast.Call(callee, [*map(code, given.positional)], keywords)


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
    if isinstance(value, str) and (parts := _all_known(reader, given)) is not None:
        return reader.derived(getattr(str, name), owner, *parts)
    if isinstance(value, torch.nn.Module) and name in _LISTINGS and not any(given[1:]):
        listed = [*getattr(value, name)()]
        return (
            owner.part(listed, f"[*{{}}.{name}()]", name)
            if owner.source
            else Known(listed)
        )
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


def _all_known(reader: Translator, given: Call) -> list[Known] | None:
    parts = [*filter(None, map(reader.as_known, given.positional))]
    return None if given.keywords or len(parts) < len(given.positional) else parts


def _apply(
    reader: Translator, callee: Item, given: Call, owner: Known | None = None
) -> Item:
    if not isinstance(callee, Known):
        return _left_to_op(reader, reader.code(callee), given)
    value: Any = callee.value
    if getattr(value, "_is_derivgen_op", False) is value and callable(value):
        reader.require_same(callee)
        return _apply(
            reader, Known(value.__wrapped__, reader.held(value.__wrapped__)), given
        )
    if isinstance(value, MethodType):
        return _bound_method(reader, callee, given, owner)
    if isinstance(value, functools.partial):
        reader.require_type(callee)
        inner, first, more = (
            objects.attribute(reader, callee, name)
            for name in ("func", "args", "keywords")
        )
        keywords = objects.entries_of(reader, more) | given.keywords
        return _apply(
            reader,
            inner,
            given.after(*objects.items_of(reader, first) or ())._replace(
                keywords=keywords
            ),
        )
    if isinstance(value, torch.nn.Module):
        return _module(reader, callee, given)
    if (found := _of_library(reader, callee, given)) is not None:
        return found
    place = reader.place(given.node)
    if isinstance(value, FunctionType):
        wrapped = _under_no_grad(reader, callee)
        parts = wrapped or callee, given.positional, given.keywords, place
        return functions.follow(reader, *parts, has_grad=not wrapped)
    if isinstance(
        inspect.getattr_static(type(value), "__call__", None), FunctionType
    ) and not is_class(callee):
        return _method(reader, callee, "__call__", given)
    name = getattr(value, "__qualname__", type(value).__name__)
    if isinstance(value, type) and issubclass(value, torch.nn.Module):
        return _new_layer(reader, callee, given)
    if "distributions" in str(getattr(value, "__module__", "")):
        help = "write the formula out, as with `torch.special.ndtr` for a normal CDF"
        raise Unreadable(f"an op cannot make a `{name}`", help)
    help = "do that outside the op" if name in ("print", "warn") else _OUTSIDE
    raise Unreadable(f"an op cannot call `{name}`", help)


def _new_layer(reader: Translator, callee: Known, given: Call) -> Item:
    """`nn.CrossEntropyLoss()`. One of PyTorch's that has no tensors is a constant."""
    kind = reader.fix(callee)

    def plain(item: Item) -> object:
        if isinstance(item, Group) and item.kind in (tuple, list):
            return item.kind(map(plain, item.items))
        if not isinstance(item, Known) or objects.is_tensor(item):
            raise refusal
        return reader.fix(item)

    help = "make it in `__init__`, or call the function of `torch.nn.functional`"
    refusal = Unreadable(f"an op cannot make this `{kind.__name__}`", help)
    if kind.__module__.removeprefix("torch.nn.modules.") not in _STATELESS:
        raise refusal
    keywords = {key: plain(item) for key, item in given.keywords.items()}
    make = functools.partial(kind, *map(plain, given.positional), **keywords)
    layer = reader.derived(make)
    if layer.value.state_dict():
        raise refusal
    return replace(layer, words=(kind.__name__.lower(),))


def _limits(function: str, reader: Translator, given: Call) -> Item:
    """`torch.finfo(dtype)`, which a formula has only with one of its fields."""
    whole = _left_to_op(reader, reserved(function), given)
    kind = _RealLimits if function == "torch.finfo" else _Limits
    items: list[Item] = [ast.Attribute(whole, name) for name in kind._fields]
    return Group(kind, items, [*kind._fields], is_held=True)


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
    if not any(type(getattr(cell, "__self__", 0)) is torch.no_grad for cell in cells):
        return None
    reader.require_same(callee)
    return Known(value.__wrapped__, reader.held(value.__wrapped__))


def _of_library(reader: Translator, callee: Known, given: Call) -> Item | None:
    value = callee.value
    handler = next((item for key, item in _ANSWERED.items() if key is value), None)
    stand_in = next((item for key, item in STAND_INS.items() if key is value), None)
    name = getattr(value, "__name__", "")
    is_query, path = any(value is query for query in QUERIES), path_of(value)
    is_of_tensor = isinstance(name, str) and getattr(torch.Tensor, name, None) is value
    is_record = (
        isinstance(value, type)
        and issubclass(value, tuple)
        and hasattr(value, "_fields")
    )
    if not (handler or stand_in or is_query or path or is_of_tensor or is_record):
        return None
    reader.require_same(callee)
    if handler and (found := handler(reader, given)) is not None:
        return found
    if stand_in:
        return _apply(reader, Known(stand_in), given)
    if is_query and (parts := _all_known(reader, given)) is not None:
        if value is torch.is_grad_enabled and not reader.has_grad:
            return Known(False)
        return reader.derived(_answer, Known(value, reader.held(value)), *parts)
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
    return _with_answer(
        reader, value, _left_to_op(reader, reserved(path), given), given
    )


def _answer(query: Callable[..., object], *arguments: object) -> object:
    return query(*arguments)


def _with_answer(
    reader: Translator, function: Any, tree: ast.expr, given: Call
) -> Item:
    """`min(n, 4)` or `range(n)` of known numbers, which may decide what else is read."""
    parts = _all_known(reader, given)
    if function not in (range, min, max, abs, int) or not parts:
        return tree
    if not all(is_number(part.value) for part in parts):
        return tree
    found = reader.derived(function, *parts)
    if function is range and len(found.value[: _MAX_UNROLLED + 1]) <= _MAX_UNROLLED:
        bounds = [
            reader.code(Known(int(reader.fix(part))))
            for part in parts
            if is_whole(part.value)
        ]
        tree = ast.Call(reserved("range"), bounds, [])
    if len({is_whole(part.value) for part in parts}) > 1:  # `max(p, 0)` may be either.
        reader.require_type(found)
        tree = ast.Call(reserved("int"), [tree], []) if is_whole(found.value) else tree
    return replace(found, spell=lambda: tree)


def _isinstance(reader: Translator, given: Call) -> Item | None:
    if len(given.positional) != 2:
        return None
    subject, classes = given.positional

    def flattened(item: Item) -> Iterator[Any]:
        if isinstance(item, Group):
            yield from (found for part in item.items for found in flattened(part))
        elif isinstance(item, Known):
            yield reader.fix(item)
        else:
            raise Unreadable("a class must be known before the op runs")

    asked = (*flattened(classes),)
    if isinstance(subject, Known):
        reader.require_type(subject)
        return Known(
            reader.derived(isinstance, Known(subject.value), Known(asked)).value
        )
    return (
        Known(issubclass(subject.kind, asked)) if isinstance(subject, Group) else None
    )


def _of_object(
    function: Callable[..., object],
) -> Callable[[Translator, Call], Item | None]:
    """A question about an object, which the op would not understand."""

    def answer(reader: Translator, given: Call) -> Item | None:
        first = next(iter(given.positional), None)
        if function is len and isinstance(first, Group):
            return None if is_data(first) else Known(len(first.items))
        parts = _all_known(reader, given)
        if not parts or (function is len and objects.is_tensor(parts[0])):
            return None
        return reader.derived(function, *parts)

    return answer


def _getattr(reader: Translator, given: Call) -> Item | None:
    match given.positional:
        case [Known() as owner, Known(value=str()) as name, *default]:
            if default and not reader.decide(reader.derived(hasattr, owner, name)):
                return default[0]
            return attribute(reader, owner, reader.fix(name), given.node)
    return None


def _super(reader: Translator, given: Call) -> Item | None:
    code = reader.scope.function.value.__code__
    parts = given.positional or [
        *map(reader.lookup, ("__class__", code.co_varnames[0]))
    ]
    match parts:
        case [Known() as owner, Known() as receiver]:
            found = reader.derived(super, owner, receiver)
            return replace(found, origin=receiver.origin, words=(*receiver.words,))
    return None


def _map(reader: Translator, given: Call) -> Item | None:
    if len(given.positional) < 2 or given.keywords:
        return None
    first, *sources = given.positional
    mapped = _as_value(reader, first, given.node, len(sources))
    if is_class(first):
        name = reader.symbol("item")
        mapped = ast.Lambda(signature([name]), ast.Call(mapped, [ast.Name(name)], []))
    return ast.Call(reserved("map"), [mapped, *map(reader.code, sources)], [])


def _collected(kind: type, reader: Translator, given: Call) -> Item | None:
    """`list(self.layers)`. The op's own values are left to it."""
    if len(given.positional) != 1 or is_data(given.positional[0], has_lists=True):
        return None
    items = objects.items_of(reader, given.positional[0])
    return None if items is None else Group(kind, [*items])


def _repeat(reader: Translator, given: Call) -> Item | None:
    """As in PyTorch's `_pair`."""
    match given.positional:
        case [Known() as item, Known(value=int(times)) as count] if (
            times < _MAX_UNROLLED
        ):
            return Group(tuple, [item] * reader.fix(count))
    return None


def _slice(reader: Translator, given: Call) -> Item:
    bounds = [Known(None)] * (len(given.positional) == 1) + given.positional
    return Group(slice, [*bounds, Known(None), Known(None)][:3])


def _dict(reader: Translator, given: Call) -> Item:
    entries = {
        key: item
        for whole in given.positional
        for key, item in objects.entries_of(reader, whole).items()
    }
    entries |= given.keywords
    return Group(dict, [*entries.values()], [*entries])


_ANSWERED: dict[object, Callable[[Translator, Call], Item | None]] = {
    **{
        item: _of_object(item)
        for item in (len, hasattr, callable, type, torch.is_tensor)
    },
    **{kind: functools.partial(_collected, kind) for kind in (list, tuple)},
    torch.finfo: functools.partial(_limits, "torch.finfo"),
    torch.iinfo: functools.partial(_limits, "torch.iinfo"),
    isinstance: _isinstance,
    getattr: _getattr,
    super: _super,
    map: _map,
    itertools.repeat: _repeat,
    slice: _slice,
    dict: _dict,
}
