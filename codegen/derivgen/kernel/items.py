"""Lists whose length is symbolic, as the slices of a tensor and the results of a loop are."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

from derivgen.kernel.facts import Unfusable, facts
from derivgen.kernel.ir import (
    Condition,
    Counter,
    Kind,
    Reduce,
    Size,
    Term,
    axes_of,
    in_order,
    kind_of,
    op,
    substitute,
)
from derivgen.kernel.shapes import require_same
from derivgen.kernel.slices import wrapped
from derivgen.kernel.tensors import Items, Tensor, where


def either(condition: Condition, then: Any, otherwise: Any) -> Any:
    """By a condition that may differ from turn to turn."""
    if isinstance(condition, bool):
        return then if condition else otherwise
    if type(then) is type(otherwise) is tuple and len(then) == len(otherwise):
        if all(kind_of(at) is Kind.INTEGER for at in (*then, *otherwise)):
            require_same(then, otherwise)
            return then
        return tuple(map(partial(either, condition), then, otherwise))
    if not (isinstance(then, Tensor) and isinstance(otherwise, Tensor)):
        is_alike = kind_of(then) is kind_of(otherwise) is not Kind.OTHER
        facts().require(is_alike, "its turns differ in more than their values")
        return op("where", condition, then, otherwise)
    for tensor in then, otherwise:
        facts().require(tensor.is_present)
    # What a turn adds to a total may be nothing.
    if not any(
        at.kind is Kind.INTEGER and not at.shape and at.at(()) == 0
        for at in (then, otherwise)
    ):
        require_same(then.shape, otherwise.shape)
        facts().require(op("is_same", then.dtype, otherwise.dtype))
    return where(Tensor((), Kind.BOOL, "bool", lambda _: condition), then, otherwise)


def _joined(first: Items, second: Items) -> Items:
    def at(place: Size) -> Any:
        is_first = facts().simplified(op("is_nonnegative", first.count - 1 - place))
        if isinstance(is_first, bool):
            return first.at(place) if is_first else second.at(place - first.count)
        return either(is_first, first.at(place), second.at(place - first.count))

    return Items(first.count + second.count, cache(at))


def as_items(items: Items | tuple[Any, ...]) -> Items:
    if isinstance(items, Items):
        return items
    facts().require(bool(items), "it has no elements")

    def at(place: Size) -> Any:
        if isinstance(place, int) and 0 <= place < len(items):
            return items[place]
        chosen = items[-1]
        for number in reversed(range(len(items) - 1)):
            chosen = either(op("is_zero", place - number), items[number], chosen)
        return chosen

    return Items(len(items), cache(at))


def concatenated(first: Any, second: Any) -> Any:
    if () in (first, second):
        return second if first == () else first
    return _joined(as_items(first), as_items(second))


def _sliced(items: Items, start: Size | None, stop: Size | None) -> Any:
    def place(bound: Size | None, default: Size) -> Size:
        return default if bound is None else wrapped(bound, items.count, 0)

    first, end = place(start, 0), place(stop, items.count)
    facts().require(op("is_nonnegative", end - first))
    if isinstance(count := end - first, int) and count < 2:
        return (items.at(first),) * count
    return Items(count, lambda at: items.at(at + first))


def comprehended(counter: Counter, item: Any) -> Items:
    """`item` is what was lowered at the index `counter`."""

    def moved(term: Term, place: Size) -> Term:
        bound = (at.bound for at in in_order([term]) if isinstance(at, Reduce))
        if not all(map(axes_of(place).isdisjoint, bound)):
            raise Unfusable("its items reduce over as many elements as there are items")
        # Its loads have no masks for an index out of range, which a join may ask for.
        margins = place, counter.extent - 1 - place
        tests = (facts().simplified(op("is_nonnegative", at)) for at in margins)
        return substitute(term, {counter: op("where", op("and", *tests), place, 0)})

    def at(place: Size) -> Any:
        if not isinstance(item, Tensor):
            return moved(item, place)
        return replace(
            item, element=lambda index: moved(item.at(index), place), addends=()
        )

    if not isinstance(item, Tensor) and kind_of(item) is Kind.OTHER:
        raise Unfusable("its list is long or of unknown length")
    return Items(counter.extent, cache(at))


# The primitives that take such a list.
OF_ITEMS: dict[str, Callable[..., Any]] = {
    "length": lambda items: items.count,
    "item": lambda items, at: items.at(wrapped(at, items.count)),
    "slice": _sliced,
    "concatenate": concatenated,
    "tuple": lambda *parts: parts,
}
