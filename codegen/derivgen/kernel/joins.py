"""Tensors that are put together from others: joins, padding and copies."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

from derivgen.kernel.buffers import is_inside
from derivgen.kernel.facts import NeedsRank, facts
from derivgen.kernel.ir import Condition, Size, Term, op, operands_of, terms_of
from derivgen.kernel.reuse import is_heavy, work_in
from derivgen.kernel.shapes import (
    Shape,
    firm,
    has_leading,
    position,
    rank_of,
    require_same,
    with_firm_rank,
)
from derivgen.kernel.slices import along, bounds, narrow, sliced, split, wrapped
from derivgen.kernel.tensors import (
    ZEROS,
    Index,
    Items,
    Operand,
    Tensor,
    cast,
    converted,
    floating,
    only_ordered,
    promoted,
)
from derivgen.kernel.views import (
    at_least,
    contiguous,
    expand,
    flatten,
    movedim,
    replaced,
    reshape,
    unsqueeze,
)

_MAX_BORDER = 6


def _pick(
    pairs: Sequence[tuple[Condition, Callable[[], Term]]], last: Callable[[], Term]
) -> Term:
    """The first whose condition holds. One that cannot is never looked at."""
    if not pairs:
        return last()
    (condition, then), *rest = pairs
    if isinstance(condition, bool):
        return then() if condition else _pick(rest, last)
    return op("where", condition, then(), _pick(rest, last))


def cat(tensors: Sequence[Tensor], dim: Size) -> Tensor:
    facts().require(bool(tensors))
    at = along(tensors[0].shape, dim)[0]
    for item in tensors:
        facts().require(len(item.shape) == len(tensors[0].shape))
        require_same(*(replaced(part.shape, at, 1) for part in (tensors[0], item)))
    kind, dtype = promoted(tensors)
    starts = list(accumulate((firm(item.shape[at]) for item in tensors), initial=0))

    def element(index: Index) -> Term:
        def part(number: int) -> Callable[[], Term]:
            own = replaced(index, at, index[at] - starts[number])
            return lambda: converted(tensors[number].at(own), kind)

        ends = enumerate(starts[1:-1])
        pairs = [
            (facts().is_below(index[at], end), part(number)) for number, end in ends
        ]
        return _pick(pairs, part(len(tensors) - 1))

    shape = replaced(tensors[0].shape, at, starts[-1])
    layout = only_ordered(tensors, shape)
    return Tensor(shape, kind, dtype, element, layout)


def _stacked(items: Items, dim: Size) -> Tensor:
    facts().require(op("is_nonnegative", items.count - 1), "it is empty")
    model = items.at(facts().counter(items.count, "place"))
    at, shape = position(dim, model.shape, 1), with_firm_rank(model.shape)

    def element(index: Index) -> Term:
        return items.at(index[at]).at((*index[:at], *index[at + 1 :]))

    shape = *shape[:at], items.count, *shape[at:]
    layout = only_ordered([model], shape) if len(shape) > 3 else None
    return Tensor(shape, model.kind, model.dtype, element, layout)


def stack(tensors: Items | Sequence[Tensor], dim: Size) -> Tensor:
    if isinstance(tensors, Items):
        return _stacked(tensors, dim)
    facts().require(bool(tensors))
    joined = cat([unsqueeze(item, dim) for item in tensors], dim)
    # It is channels-last only if the parts are, once they have their new dimension.
    return (
        joined
        if len(joined.shape) > 3 or has_leading(joined.shape)
        else contiguous(joined)
    )


def roll(tensor: Tensor, shifts: Sequence[Size], dims: Sequence[Size]) -> Tensor:
    facts().require(len(shifts) == len(dims), "it rolls a flattened tensor")
    for shift, dim in zip(shifts, dims, strict=True):
        if shift != 0:
            tensor = _rolled(tensor, shift, dim)
    return tensor


def _rolled(tensor: Tensor, shift: Size, dim: Size) -> Tensor:
    """Along the vector it joins two pieces, and so computes each element twice."""
    at, size = along(tensor.shape, dim)
    cut = wrapped(-shift, size)
    joined = cat([sliced(tensor, dim, cut, None), sliced(tensor, dim, 0, cut)], dim)
    if at == len(tensor.shape) - 1:
        return joined

    def element(index: Index) -> Term:
        is_split = size in facts().knowledge.splits
        is_vector = facts().transposed == (len(index), at) or facts().is_unrolled(size)
        if is_vector or not (is_split or is_heavy(tensor, [at], 2)):
            return joined.at(index)
        once = tensor.at(replaced(index, at, _around(index[at], cut, size)))
        # The pieces share their work if the source is rolled the other way.
        return once if is_split else min(joined.at(index), once, key=work_in)

    return replace(joined, element=element)


def _around(place: Size, step: Size, size: Size) -> Size:
    """`(place + step) % size`, which cancels with a step the other way."""

    def moved(start: Size, by: Size) -> Any:
        wrap = op("where", op("is_nonnegative", start + by - size), size, 0)
        return start + by - wrap

    wraps = (
        at for atoms in terms_of(place) for at in atoms if operands_of(at, "where")
    )
    starts = (place + wrap + step - size for wrap in wraps)
    inside = (at for at in starts if is_inside([size], [at]) is True)
    undone = (at for at in inside if moved(at, size - step) == place)
    return next(undone, moved(place, step))


def placed(
    tensor: Tensor, at: int, start: Size, step: int, size: Size, filler: Term | Tensor
) -> Tensor:
    """`tensor` as a slice of a larger one."""
    known, length = facts(), firm(tensor.shape[at])

    def element(index: Index) -> Term:
        offset = index[at] - start
        own = offset if step == 1 else known.quotient(offset, step)
        is_inside = op(
            "and",
            op("not", known.is_below(own, 0)),
            known.is_below(own, length),
            op("is_zero", offset - own * step),
        )
        return _pick(
            [(is_inside, lambda: tensor.at(replaced(index, at, own)))],
            lambda: filler.at(index) if isinstance(filler, Tensor) else filler,
        )

    return tensor.viewed(replaced(with_firm_rank(tensor.shape), at, size), element)


def with_slice(
    whole: Tensor,
    part: Tensor,
    dim: Size,
    start: Size | None,
    end: Size | None,
    step: Size,
) -> Tensor:
    at, size = along(whole.shape, dim)
    first, stride, length = bounds(size, start, end, step)
    require_same(part.shape, replaced(whole.shape, at, length))
    joined = placed(cast(part, whole), at, first, stride, size, whole)
    is_rounded = joined.is_rounded and whole.is_rounded
    return replace(
        joined,
        layout=only_ordered([whole], whole.shape),
        is_rounded=is_rounded,
        counts=False,
    )


def with_row(whole: Tensor, row: Tensor, dim: Size, index: Size) -> Tensor:
    at, size = along(whole.shape, dim)
    first = wrapped(index, size)
    return with_slice(
        whole, unsqueeze(row, at - len(whole.shape)), dim, first, first + 1, 1
    )


def unsliced(
    tensor: Tensor, sizes: Shape, dim: Size, start: Size, end: Size, step: Size
) -> Tensor:
    """A slice's gradient."""
    at, size = along(sizes, dim)
    first, stride, length = bounds(size, start, end, step)
    tensor = expand(tensor, replaced(sizes, at, length))
    return placed(tensor, at, first, stride, size, ZEROS[tensor.kind])


def unselected(tensor: Tensor, sizes: Shape, dim: Size, index: Size) -> Tensor:
    at, size = along(sizes, dim)
    whole = unsqueeze(expand(tensor, (*sizes[:at], *sizes[at + 1 :])), at - len(sizes))
    return placed(whole, at, wrapped(index, size), 1, size, ZEROS[tensor.kind])


def padded(tensor: Tensor, amounts: Sequence[Size], number: Operand) -> Tensor:
    source, filler = tensor, cast(number, tensor).at(())
    for dim, (before, after) in enumerate(
        zip(amounts[::2], amounts[1::2], strict=False), 1
    ):
        at, size = along(tensor.shape, -dim)
        for part in size + before + after, size + before, size + after:
            facts().require(op("is_nonnegative", part - 1), "it is empty")
        tensor = placed(tensor, at, before, 1, size + before + after, filler)
    return replace(tensor, layout=only_ordered([source], tensor.shape))


def _borders(
    shape: Shape, amounts: Sequence[Size], reflects: bool
) -> Iterator[tuple[int, list[Size], list[Size]]]:
    """For each padded dimension, the places that are copied before it and after it."""
    known, count = facts(), len(amounts) // 2
    known.require(known.fix(rank_of(shape)) in (count + 1, count + 2))
    for at in range(count):
        size, (before, after) = firm(shape[~at]), map(known.fix, amounts[2 * at :][:2])
        is_narrow = min(before, after) >= 0 and before + after <= _MAX_BORDER
        known.require(is_narrow, "its padding is wide")
        low: list[Size] = [(before - step) * reflects for step in range(before)]
        yield ~at, low, [size - 1 - (step + 1) * reflects for step in range(after)]


def bordered(tensor: Tensor, amounts: Sequence[Size], reflects: bool) -> Tensor:
    """Padded with its own edges."""
    for dim, *sides in _borders(floating(tensor).shape, amounts, reflects):
        low, high = ([narrow(tensor, dim, at, 1) for at in side] for side in sides)
        tensor = cat([*low, tensor, *high], dim)
    return tensor


def unbordered(
    grad: Tensor, like: Tensor, amounts: Sequence[Size], reflects: bool
) -> Tensor:
    for dim, low, high in _borders(like.shape, amounts, reflects):
        at, size = along(like.shape, dim)
        parts = split(grad, [*[1] * len(low), size, *[1] * len(high)], dim)
        grad = parts[len(low)]
        for place, part in zip([*low, None, *high], parts, strict=True):
            if place is not None:
                grad += placed(part, at, wrapped(place, size), 1, size, 0.0)
    return grad


def triangle(tensor: Tensor, diagonal: Size, side: int) -> Tensor:
    """A diagonal and what is above it, or below it if `side` is -1. The rest is zero."""
    position(-2, tensor.shape)

    def element(index: Index) -> Term:
        distance = side * (index[-1] - index[-2] - diagonal)
        is_kept = facts().simplified(op("is_nonnegative", distance))
        return _pick([(is_kept, lambda: tensor.at(index))], lambda: ZEROS[tensor.kind])

    return tensor.viewed(with_firm_rank(tensor.shape), element)


def _diagonal(shape: Shape, offset: Size, *dims: Size) -> tuple[dict[int, Size], Size]:
    """Where it starts along each of its two dimensions, and its length."""
    known, places = facts(), [position(dim, shape) for dim in dims]
    known.require(places[0] != places[1])
    is_above = known.decide(op("is_nonnegative", offset))
    starts = dict(zip(places, (0, offset) if is_above else (-offset, 0), strict=True))
    down, across = (firm(shape[at]) - start for at, start in starts.items())
    length = down if known.decide(op("is_nonnegative", across - down)) else across
    known.require(op("is_nonnegative", length - 1), "it is empty")
    return dict(sorted(starts.items())), length


def diagonal(tensor: Tensor, offset: Size, first: Size, second: Size) -> Tensor:
    starts, length = _diagonal(tensor.shape, offset, first, second)
    (outer, inner), shape = starts, with_firm_rank(tensor.shape)
    shape = replaced((*shape[:inner], *shape[inner + 1 :]), outer, length)

    def element(index: Index) -> Term:
        own = *index[:inner], index[outer], *index[inner:]
        return tensor.at(tuple(i + starts.get(at, 0) for at, i in enumerate(own)))

    view = tensor.viewed(shape, element, layout=only_ordered([tensor], shape))
    return movedim(view, outer - len(shape), -1)


def undiagonal(
    tensor: Tensor, sizes: Shape, offset: Size, first: Size, second: Size
) -> Tensor:
    starts, length = _diagonal(sizes, offset, first, second)
    others = [at for at in range(len(sizes)) if at not in starts]
    tensor = expand(tensor, (*(sizes[at] for at in others), length))

    def element(index: Index) -> Term:
        down, across = (index[at] - start for at, start in starts.items())
        own = *(index[at] for at in others), down
        is_on = facts().simplified(op("is_zero", down - across))
        return _pick([(is_on, lambda: tensor.at(own))], lambda: ZEROS[tensor.kind])

    return tensor.viewed(with_firm_rank(sizes), element)


def _copied(tensor: Tensor, count: Size, at: int, is_interleaved: bool) -> Tensor:
    facts().require(op("is_nonnegative", count - 1), "it is empty")
    dim = at - len(tensor.shape)
    single = unsqueeze(tensor, dim if is_interleaved else dim - 1)
    copies = expand(single, replaced(single.shape, at + is_interleaved, count))
    return contiguous(flatten(copies, dim - 1, dim))


def repeated(tensor: Tensor, count: Size, dim: Size | None) -> Tensor:
    """Each element `count` times in a row."""
    if dim is None:
        tensor, dim = reshape(tensor, (-1,)), 0
    return _copied(tensor, count, position(dim, tensor.shape), is_interleaved=True)


def tiled(tensor: Tensor, counts: Sequence[Size]) -> Tensor:
    if has_leading(tensor.shape):
        raise NeedsRank
    facts().require(len(counts) >= len(tensor.shape))
    tensor = at_least(tensor, len(counts))
    for at, count in enumerate(counts):
        tensor = _copied(tensor, count, at, is_interleaved=False)
    return contiguous(tensor)
