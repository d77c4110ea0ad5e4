"""Calls that the reader answers itself, since they are about Python's objects."""

import ast
import functools
import itertools
from collections import namedtuple
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import torch

from derivgen.frontend.python import objects
from derivgen.frontend.python.known import (
    Group,
    Item,
    Known,
    call_of,
    is_data,
    is_number,
    is_whole,
    reserved,
)
from derivgen.frontend.python.sources import Unreadable
from derivgen.frontend.python.translator import Translator

_MAX_UNROLLED = 16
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


class Call(NamedTuple):
    node: ast.expr
    positional: list[Item]  # A list whose length only the op knows is an `ast.Starred`.
    keywords: dict[str, Item]

    def after(self, *first: Item) -> "Call":
        return self._replace(positional=[*first, *self.positional])

    def tree(self, callee: ast.expr, code: Callable[[Item], ast.expr]) -> ast.expr:
        named = self.keywords.items()  # `_stacklevel` is only for PyTorch's warnings.
        keywords = [
            ast.keyword(key, code(item)) for key, item in named if key != "_stacklevel"
        ]
        return ast.Call(callee, [*map(code, self.positional)], keywords)


def all_known(reader: Translator, given: Call) -> list[Known] | None:
    parts = [*filter(None, map(reader.as_known, given.positional))]
    return None if given.keywords or len(parts) < len(given.positional) else parts


def new_layer(reader: Translator, callee: Known, given: Call) -> Item:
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
    whole = given.tree(reserved(function), reader.code)
    kind = _RealLimits if function == "torch.finfo" else _Limits
    items: list[Item] = [ast.Attribute(whole, name) for name in kind._fields]
    return Group(kind, items, [*kind._fields], is_held=True)


def with_answer(reader: Translator, function: Any, tree: ast.expr, given: Call) -> Item:
    """`min(n, 4)` or `range(n)` of known numbers, which may decide what else is read."""
    parts = all_known(reader, given)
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
        tree = call_of("range", *bounds)
        reader.loops_over_ranks |= ".ndim" in str(found.source)
    if len({is_whole(part.value) for part in parts}) > 1:  # `max(p, 0)` may be either.
        reader.require_type(found)
        tree = call_of("int", tree) if is_whole(found.value) else tree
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
        parts = all_known(reader, given)
        if not parts or (function is len and objects.is_tensor(parts[0])):
            return None
        return reader.derived(function, *parts)

    return answer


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


def _product(reader: Translator, given: Call) -> Item | None:
    columns = [objects.items_of(reader, item) for item in given.positional]
    times = given.keywords.get("repeat", Known(1))
    parts = [item for column in columns for item in column or ()]
    if None in columns or not isinstance(times, Known):
        return None
    if not all(isinstance(item, Known) for item in parts):
        return None
    rows = itertools.product(
        *(column or () for column in columns), repeat=reader.fix(times)
    )
    return Group(tuple, [Group(tuple, [*row]) for row in rows])


def _of_array(function: str, reader: Translator, given: Call) -> Item | None:
    """An array of NumPy's that the function is given becomes an argument."""
    array = next(iter(given.positional), None)
    if not isinstance(array, Known) or not objects.is_array(array.value):
        return None
    reader.require_type(array)
    tensor = replace(reader.derived(torch.from_numpy, array), words=array.words)
    rest = given._replace(positional=given.positional[1:])
    return rest.after(tensor).tree(reserved(function), reader.code)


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


ANSWERED: dict[object, Callable[[Translator, Call], Item | None]] = {
    **{
        item: _of_object(item)
        for item in (len, hasattr, callable, type, torch.is_tensor)
    },
    **{kind: functools.partial(_collected, kind) for kind in (list, tuple)},
    torch.finfo: functools.partial(_limits, "torch.finfo"),
    torch.iinfo: functools.partial(_limits, "torch.iinfo"),
    isinstance: _isinstance,
    super: _super,
    itertools.repeat: _repeat,
    itertools.product: _product,
    torch.tensor: functools.partial(_of_array, "torch.tensor"),
    torch.as_tensor: functools.partial(_of_array, "torch.as_tensor"),
    torch.from_numpy: functools.partial(_of_array, "torch.as_tensor"),
    slice: _slice,
    dict: _dict,
}
