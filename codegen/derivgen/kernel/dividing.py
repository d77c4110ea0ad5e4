"""Finds the dimensions along which a loop's states never meet, and gives them to threads.

The last of those is cut into blocks, so that a block's states stay in the cache while all the
turns run over it.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from derivgen.kernel.facts import facts
from derivgen.kernel.ir import (
    Axis,
    Counter,
    Kind,
    Op,
    Reduce,
    Size,
    Store,
    Term,
    in_order,
    op,
    substitute,
)
from derivgen.kernel.loops import MAX_LANES
from derivgen.kernel.sequencing import Run, Stage, stores_in, with_stores
from derivgen.kernel.sweeps import Element, Held, elements_in, least, places_read


class Division(NamedTuple):
    """A thread takes `length` indices from `first` on, for each value of `counter`."""

    dims: dict[Held, int]
    counter: Counter
    first: Size
    length: Size = 1
    longest: Size = 1


def divided(run: Run) -> tuple[Stage, list[Division]]:
    stores = list(stores_in([run]))
    terms = (term for store in stores for term in (store.offset, store.value))
    helds = list(dict.fromkeys(item.held for item in elements_in(terms)))
    shapes = [held.sizes[held.num_outer :] for held in helds]
    shapes = shapes or [tuple(at.extent for at in store.nest) for store in stores]
    model = max(shapes, key=lambda sizes: len(_long(sizes)))
    found: list[Division] = []
    trial: Stage = run
    for place, size in enumerate(_long(model), 1):
        counter = facts().counter(size, "index")
        division = Division(_dims(helds, size, found), counter, counter)
        changed = _with_division(trial, division, size)
        # A vector should not be cut from the sum that each turn takes along it.
        if changed and not (
            place == len(_long(model)) and _adds_up_items(trial, changed)
        ):
            found.append(division)
            trial = changed
    if not found:
        return run, []
    sizes = [at.counter.extent for at in found]
    rest = list(model)
    for size in sizes:
        rest.remove(size)
    found[-1] = _in_blocks(found[-1], math.prod(rest), sizes[-1] is _long(model)[-1])
    result: Stage | None = run
    for division, size in zip(found, sizes, strict=True):
        result = result and _with_division(result, division, size)
    assert result
    return result, found


def _long(sizes: Sequence[Size]) -> list[Size]:
    known = facts()
    return [
        at
        for at in sizes
        if not known.is_unrolled(at) and at not in known.knowledge.splits
    ]


def _dims(
    helds: Sequence[Held], size: Size, earlier: Sequence[Division]
) -> dict[Held, int]:
    """For each that has `size`, the first such dimension that is left."""
    return {
        held: dim
        for held in helds
        for dim in reversed(range(held.num_outer, len(held.sizes)))
        if held.sizes[dim] == size and all(at.dims.get(held) != dim for at in earlier)
    }


def _in_blocks(division: Division, num_inner: Size, is_vector: bool) -> Division:
    size, unit = division.counter.extent, MAX_LANES if is_vector else 1
    num_units = facts().floor(facts().backend.state_block // unit, num_inner)
    most = unit * op("largest", 1, num_units)
    longest = least(most, size)
    counter = facts().counter(facts().floor(size + most - 1, most), "block")
    first = counter * most
    length = least(most, size - first)
    facts().labels.setdefault(length, "block_length")  # type: ignore[arg-type]
    return Division(division.dims, counter, first, length, longest)


def _adds_up_items(before: Stage, after: Stage) -> bool:
    pairs = zip(stores_in([before]), stores_in([after]), strict=True)
    return any(new.combiner and not old.combiner for old, new in pairs)


def _with_division(stage: Stage, division: Division, size: Size) -> Stage | None:
    stores = list(stores_in([stage]))
    changed = [_share_of(store, division, size) for store in stores]
    if any(store is None for store in changed):
        return None
    new = list(filter(None, changed))
    summed = {store.buffer for store in new if store.combiner and store.buffer}
    parts = (at._replace(combiner="sum") if at.buffer in summed else at for at in new)
    return with_stores(stage, lambda _: next(parts))


def _share_of(store: Store, division: Division, size: Size) -> Store | None:
    """The part of a store that one thread makes, from its own states alone."""
    dims, target = division.dims, store.offset
    inner = () if division.length == 1 else (Axis(division.length, 0),)
    index = division.first + sum(inner)
    places = places_read(store.value, dims) | places_read(target, dims)
    if isinstance(target, Element) and target.held not in dims:
        return None if places else store  # Each thread computes it for itself.
    for axis in store.nest:
        if axis.extent == size and places <= {axis}:
            nest = (own for at in store.nest for own in (inner if at is axis else [at]))
            offset, value = (
                substitute(at, {axis: index}) for at in (target, store.value)
            )
            return store._replace(offset=offset, value=value, nest=tuple(nest))
    if isinstance(target, Element) or store.buffer.kind is not Kind.REAL:
        return None
    if (
        places_read(target, dims)
        or (term := _term(store.value, dims, size, index)) is None
    ):
        return None
    is_summed = inner and any(item is inner[0] for item in in_order([term]))
    return store._replace(
        value=Reduce("sum", inner, term) if is_summed else term, combiner="sum"
    )


def _term(total: Term, dims: dict[Held, int], size: Size, index: Size) -> Term:
    """What `index` adds to `total`. None unless that is a sum over the dimension."""
    if not places_read(total, dims):
        return op("where", op("is_zero", index), total, 0.0)
    if type(total) is Reduce and total.combiner == "sum":
        for axis in total.bound:
            if axis.extent == size and places_read(total.body, dims) == {axis}:
                rest = tuple(at for at in total.bound if at is not axis)
                body = substitute(total.body, {axis: index})
                return Reduce("sum", rest, body) if rest else body
        inner = _term(total.body, dims, size, index)
        return None if inner is None else total.over([inner])
    if not isinstance(total, Op):
        return None
    reads = [bool(places_read(part, dims)) for part in total.operands]
    if total.name == "rounded":
        return _term(total.operands[0], dims, size, index)
    if total.name in ("add", "sub", "neg") or (total.name == "where" and not reads[0]):
        reads = [at > 0 or total.name != "where" for at in range(len(reads))]
    elif not (total.name == "mul" and not all(reads)) and (
        total.name != "div" or reads[1]
    ):
        return None
    parts = [
        _term(part, dims, size, index) if is_term else part
        for part, is_term in zip(total.operands, reads, strict=True)
    ]
    return None if any(part is None for part in parts) else total.over(parts)
