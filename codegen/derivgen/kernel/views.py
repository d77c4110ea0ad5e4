"""Views, joins and padding: each is arithmetic on indices."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any

from derivgen.kernel.facts import (
    ALWAYS_UNROLLED,
    MAX_UNROLLED,
    NeedsRank,
    Unfusable,
    facts,
)
from derivgen.kernel.ir import (
    LEADING,
    Condition,
    Expr,
    Kind,
    Size,
    Term,
    divided,
    kind_of,
    op,
)
from derivgen.kernel.shapes import (
    Dim,
    Shape,
    broadcast,
    correct,
    firm,
    firm_sizes,
    full,
    has_leading,
    numel,
    on_host,
    position,
    positions,
    rank_of,
    require_same,
    with_firm_rank,
)
from derivgen.kernel.tensors import (
    ZEROS,
    Index,
    Operand,
    Tensor,
    as_tensor,
    cast,
    converted,
    mapped,
    only_ordered,
    order_of,
    promoted,
)

_NEW, _EXPANDED = (
    0,
    -1,
)  # In the host's `reordered`, for a dimension that is not the source's.
_NO_BOUND = 2**62


def needs_shapes() -> None:
    if facts().is_default:
        raise Unfusable("it is fused only with `shapes`")


def _rearranged(
    tensor: Tensor,
    shape: Shape,
    sources: Sequence[int | None],
    index_of: Callable[[Index], Sequence[Size]] | None = None,
) -> Tensor:
    """`sources` has the dimension of `tensor` that each of `shape` runs along, if any."""
    rank, start = len(tensor.shape), has_leading(tensor.shape)

    def element(index: Index) -> Term:
        own = dict(zip(sources, index, strict=True))
        moved = index_of(index) if index_of else [own.get(at, 0) for at in range(rank)]
        return tensor.at(tuple(moved))

    places = [
        _NEW if size == 1 else _EXPANDED if source is None else rank - source
        for source, size in zip(sources[start:], shape[start:], strict=True)
    ]
    layout: Expr | None = order_of(tensor)
    kept = [place for place in places if place != _NEW]
    is_in_order = _EXPANDED not in kept and kept == sorted(kept, reverse=True)
    if is_in_order and tensor.layout is None:
        layout = None
    elif places != list(range(rank - start, 0, -1)):
        layout = op("reordered", layout, rank - start, op("list", *places))
    return tensor.viewed(shape, element, layout=layout)


def unsqueeze(tensor: Tensor, dim: Size) -> Tensor:
    known, shape = facts(), tensor.shape
    if has_leading(shape) and tensor.origins and isinstance(dim, int) and dim != -1:
        needs_shapes()
    at = position(dim, shape, 1)
    if known.is_default and len(shape) >= known.default_rank:
        # It was taken to have the dimension that it is given here.
        correct(shape[-1:], shape[: min(at, len(shape) - 1)] + shape[at + 1 :])
        if known.default_rank > 1:
            needs_shapes()
    shape = with_firm_rank(shape)
    sources = [*range(at), None, *range(at, len(shape))]
    return _rearranged(tensor, (*shape[:at], 1, *shape[at:]), sources)


def at_least(tensor: Tensor, rank: int) -> Tensor:
    while not facts().decide(op("is_nonnegative", rank_of(tensor.shape) - rank)):
        tensor = unsqueeze(tensor, 0)
    return tensor


def without(tensor: Tensor, places: Sequence[int]) -> Tensor:
    """Drops dimensions of size 1."""
    kept = [at for at in range(len(tensor.shape)) if at not in places]
    return _rearranged(tensor, tuple(tensor.shape[at] for at in kept), kept)


def squeeze(tensor: Tensor, dims: Size | Sequence[Size] | None) -> Tensor:
    if dims is None or dims == ():
        needs_shapes()
        if dims == () or not tensor.shape:
            return tensor
        if has_leading(tensor.shape):
            raise NeedsRank
    places, shape = positions(dims, tensor.shape), tensor.shape
    ones = tuple(1 if at in places else dim for at, dim in enumerate(shape))
    correct([shape[at] for at in places], ones)
    tensor = replace(tensor, shape=with_firm_rank(shape))
    sizes = {at: firm(shape[at]) for at in places}
    return without(
        tensor, [at for at in places if facts().decide(op("is_zero", sizes[at] - 1))]
    )


def permute(tensor: Tensor, dims: Sequence[Size]) -> Tensor:
    if has_leading(tensor.shape):
        raise NeedsRank
    sources = [position(dim, tensor.shape) for dim in dims]
    facts().require(sorted(sources) == list(range(len(tensor.shape))))
    return _permuted(tensor, sources)


def _permuted(tensor: Tensor, sources: Sequence[int]) -> Tensor:
    shape = with_firm_rank(tensor.shape)
    return _rearranged(tensor, tuple(shape[at] for at in sources), sources)


def movedim(tensor: Tensor, source: Any, destination: Any) -> Tensor:
    """`transpose` is a move each way."""
    starts, ends = (
        [
            position(dim, tensor.shape)
            for dim in (dims if isinstance(dims, tuple) else [dims])
        ]
        for dims in (source, destination)
    )
    facts().require(len(starts) == len(ends))
    moved = dict(zip(ends, starts, strict=True))
    rest = [at for at in range(len(tensor.shape)) if at not in starts]
    facts().require(len(moved) + len(rest) == len(tensor.shape))
    sources = [
        moved[at] if at in moved else rest.pop(0) for at in range(len(tensor.shape))
    ]
    return _permuted(tensor, sources)


def transpose(tensor: Tensor, first: Size, second: Size) -> Tensor:
    return movedim(tensor, (first, second), (second, first))


def expand(operand: Operand, sizes: Shape) -> Tensor:
    tensor = as_tensor(operand)
    extra = len(sizes) - len(tensor.shape)
    shape = tuple(
        tensor.shape[at - extra] if size == -1 and at >= extra else size
        for at, size in enumerate(sizes)
    )
    if tensor.shape == shape:
        return tensor
    # Where a size may be broadcast, only the full one is sure to hold the tensor's.
    both = broadcast(tensor.shape, shape)
    require_same(both, shape)
    sources = [
        at - extra if at >= extra and tensor.shape[at - extra] != 1 else None
        for at in range(len(both))
    ]
    if has_leading(both) and not has_leading(tensor.shape):
        layout = op("expanded_order", order_of(tensor), on_host(list(map(full, both))))
        return tensor.viewed(both, tensor.broadcast_at, layout=layout)
    return _rearranged(tensor, both, sources)


def filled(number: Operand, like: Tensor) -> Tensor:
    layout = mapped(lambda _: None, like.kind, None, like).layout
    return replace(expand(cast(number, like), like.shape), layout=layout)


def made(number: Operand, sizes: Shape, dtype: Operand) -> Tensor:
    """A new tensor, of one value."""
    return contiguous(expand(cast(number, dtype), sizes))


def identity(num_rows: Size, num_columns: Size, dtype: Term) -> Tensor:
    for size in num_rows, num_columns:
        facts().require(op("is_nonnegative", size - 1), "it is empty")
    mask = Tensor(
        (num_rows, num_columns),
        Kind.BOOL,
        "bool",
        lambda at: op("is_zero", at[0] - at[1]),
    )
    return cast(mask, op("default_dtype") if dtype is None else dtype)


def counting(start: Operand, end: Operand, dtype: Term) -> Tensor:
    first: Any = 0 if start is None else as_tensor(start).at(())
    length: Any = as_tensor(end).at(())
    facts().require(
        kind_of(first) is kind_of(length) is Kind.INTEGER, "it counts in reals"
    )
    facts().require(op("is_nonnegative", length - first - 1), "it is empty")
    return cast(
        Tensor((length - first,), Kind.INTEGER, "int64", lambda at: first + at[0]),
        dtype,
    )


def contiguous(tensor: Tensor) -> Tensor:
    return replace(tensor, layout=None)


def formatted(tensor: Tensor, like: Tensor) -> Tensor:
    """Channels-last if `like` is, and else contiguous."""
    sizes = on_host(firm_sizes(like.shape))
    is_plain = like.layout is None
    return replace(
        tensor, layout=None if is_plain else op("memory_format", like.layout, sizes)
    )


def reshape(tensor: Tensor, sizes: Shape) -> Tensor:
    shape = tensor.shape
    correct(() if sizes else shape, ())
    if -1 in sizes:
        needs_shapes()
        if has_leading(shape) and not has_leading(sizes):
            raise NeedsRank
        others = numel(tuple(size for size in sizes if size != -1))
        missing = facts().quotient(numel(shape), others)
        sizes = tuple(missing if size == -1 else size for size in sizes)
    old, new = (
        [at for at, dim in enumerate(dims) if dim != 1] for dims in (shape, sizes)
    )
    if len(old) == len(new) and has_leading(shape) == has_leading(sizes):
        before, after = tuple(shape[at] for at in old), tuple(sizes[at] for at in new)
        if list(map(full, before)) == list(map(full, after)):
            require_same(before, after)
            with_firm_rank(shape)
            sources = dict(zip(new, old, strict=True))
            return _rearranged(
                tensor, with_firm_rank(sizes), list(map(sources.get, range(len(sizes))))
            )
    needs_shapes()
    if has_leading(shape) != has_leading(sizes):
        raise NeedsRank
    start, end = firm_sizes(shape), firm_sizes(sizes)
    is_led = has_leading(shape)
    facts().require_equal(math.prod(start[is_led:]), math.prod(end[is_led:]))
    groups = _groups(start, end)

    def element(index: Index) -> Term:
        own: list[Size] = []
        for before, after in groups:
            flat: Size = 0
            for at in after:
                flat = flat * end[at] + index[at]
            for at in before:
                stride = math.prod(start[at + 1 : before.stop])
                own.append(flat if stride == 1 else facts().quotient(flat, stride))
                flat -= own[-1] * stride
        return tensor.at(tuple(own))

    return tensor.viewed(end, element, layout=only_ordered([tensor], end))


def _groups(start: Sequence[Size], end: Sequence[Size]) -> list[tuple[range, range]]:
    """The shortest runs of each shape that hold the same elements."""
    cuts = [(0, 0)]
    for first in range(1, len(start)):
        same = (
            second
            for second in range(cuts[-1][1] + 1, len(end))
            if math.prod(start[:first]) == math.prod(end[:second])
        )
        if (second := next(same, None)) is not None:
            cuts.append((first, second))
    cuts.append((len(start), len(end)))
    return [(range(a, c), range(b, d)) for (a, b), (c, d) in pairwise(cuts)]


def flatten(tensor: Tensor, first: Size = 0, last: Size = -1) -> Tensor:
    shape = tensor.shape
    start, end = (position(dim, shape) for dim in (first, last))
    facts().require(start <= end)
    return reshape(
        tensor, (*shape[:start], numel(shape[start : end + 1]), *shape[end + 1 :])
    )


def unflatten(tensor: Tensor, dim: Size, sizes: Shape) -> Tensor:
    at = position(dim, tensor.shape)
    return reshape(tensor, (*tensor.shape[:at], *sizes, *tensor.shape[at + 1 :]))


def replaced(items: Sequence[Any], at: int, item: Any) -> tuple[Any, ...]:
    return *items[:at], item, *items[at + 1 :]


def _strided(tensor: Tensor, at: int, start: Size, step: int, length: Size) -> Tensor:
    facts().require(op("is_nonnegative", length - 1), "it is empty")
    shape = replaced(with_firm_rank(tensor.shape), at, length)
    return _rearranged(
        tensor,
        shape,
        range(len(shape)),
        lambda index: replaced(index, at, start + step * index[at]),
    )


def _bounds(
    size: Size, start: Size | None, end: Size | None, step: Size
) -> tuple[Size, int, Size]:
    """A slice's first index, step and length. A typical call cuts neither end short."""
    known = facts()

    def place(bound: Size | None, default: Size) -> Size:
        if bound is None or (isinstance(bound, int) and bound >= _NO_BOUND):
            return default if bound is None else size
        bound = bound if known.decide(op("is_nonnegative", bound)) else bound + size
        if not known.decide(op("is_nonnegative", bound)):
            return 0
        return bound if known.decide(op("is_nonnegative", size - bound)) else size

    first, stride = place(start, 0), known.fix(step)
    known.require(stride > 0)
    return first, stride, known.quotient(place(end, size) - first + stride - 1, stride)


def _along(tensor_shape: Shape, dim: Size) -> tuple[int, Size]:
    at = position(dim, tensor_shape)
    return at, firm(tensor_shape[at])


def sliced(
    tensor: Tensor, dim: Size, start: Size | None, end: Size | None, step: Size = 1
) -> Tensor:
    at, size = _along(tensor.shape, dim)
    return _strided(tensor, at, *_bounds(size, start, end, step))


def _wrapped(index: Size, size: Size, length: Size = 1) -> Size:
    index = index if facts().decide(op("is_nonnegative", index)) else index + size
    for margin in index, size - length - index:
        facts().require(op("is_nonnegative", margin), "its index is out of range")
    return index


def narrow(tensor: Tensor, dim: Size, start: Size, length: Size) -> Tensor:
    at, size = _along(tensor.shape, dim)
    return _strided(tensor, at, _wrapped(start, size, length), 1, length)


def select(tensor: Tensor, dim: Size, index: Size) -> Tensor:
    return without(narrow(tensor, dim, index, 1), [position(dim, tensor.shape)])


def split(
    tensor: Tensor, sizes: Size | Sequence[Size], dim: Size
) -> tuple[Tensor, ...]:
    at, size = _along(tensor.shape, dim)
    if not isinstance(sizes, Sequence):
        whole, rest = divided(size, sizes)
        if isinstance(size, int) and isinstance(sizes, int) and sizes > 0:
            whole, rest = divmod(size, sizes)
        if not isinstance(whole, int) or whole > MAX_UNROLLED or isinstance(rest, Expr):
            raise Unfusable("the number of its parts depends on a size")
        sizes = [sizes] * whole + [rest] * (rest != 0)
    facts().require_equal(sum(sizes), size)
    starts = accumulate(sizes, initial=0)
    return tuple(_strided(tensor, at, next(starts), 1, length) for length in sizes)


def chunk(tensor: Tensor, count: Size, dim: Size) -> tuple[Tensor, ...]:
    count, size = facts().fix(count), _along(tensor.shape, dim)[1]
    facts().require(count > 0)
    return split(tensor, facts().quotient(size + count - 1, count), dim)


def unbind(tensor: Tensor, dim: Size) -> tuple[Tensor, ...]:
    at = _along(tensor.shape, dim)[0]
    return tuple(without(part, [at]) for part in split(tensor, 1, dim))


def flip(tensor: Tensor, dims: Sequence[Size]) -> Tensor:
    for dim in dims:
        at, size = _along(tensor.shape, dim)
        tensor = _strided(tensor, at, size - 1, -1, size)
    return tensor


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
    at = _along(tensors[0].shape, dim)[0]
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


def stack(tensors: Sequence[Tensor], dim: Size) -> Tensor:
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
            cut = _wrapped(-shift, _along(tensor.shape, dim)[1])
            tensor = cat(
                [sliced(tensor, dim, cut, None), sliced(tensor, dim, 0, cut)], dim
            )
    return tensor


def _placed(
    tensor: Tensor, at: int, start: Size, step: int, size: Size, filler: Term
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
            [(is_inside, lambda: tensor.at(replaced(index, at, own)))], lambda: filler
        )

    return tensor.viewed(replaced(with_firm_rank(tensor.shape), at, size), element)


def unsliced(
    tensor: Tensor, sizes: Shape, dim: Size, start: Size, end: Size, step: Size
) -> Tensor:
    """A slice's gradient."""
    at, size = _along(sizes, dim)
    first, stride, length = _bounds(size, start, end, step)
    tensor = expand(tensor, replaced(sizes, at, length))
    return _placed(tensor, at, first, stride, size, ZEROS[tensor.kind])


def unselected(tensor: Tensor, sizes: Shape, dim: Size, index: Size) -> Tensor:
    at, size = _along(sizes, dim)
    whole = unsqueeze(expand(tensor, (*sizes[:at], *sizes[at + 1 :])), at - len(sizes))
    return _placed(whole, at, _wrapped(index, size), 1, size, ZEROS[tensor.kind])


def padded(tensor: Tensor, amounts: Sequence[Size], number: Operand) -> Tensor:
    source, filler = tensor, cast(number, tensor).at(())
    for dim, (before, after) in enumerate(
        zip(amounts[::2], amounts[1::2], strict=False), 1
    ):
        at, size = _along(tensor.shape, -dim)
        for part in size + before + after, size + before, size + after:
            facts().require(op("is_nonnegative", part - 1), "it is empty")
        tensor = _placed(tensor, at, before, 1, size + before + after, filler)
    return replace(tensor, layout=only_ordered([source], tensor.shape))


def triangle(tensor: Tensor, diagonal: Size, side: int) -> Tensor:
    """A diagonal and what is above it, or below it if `side` is -1. The rest is zero."""
    position(-2, tensor.shape)

    def element(index: Index) -> Term:
        distance = side * (index[-1] - index[-2] - diagonal)
        is_kept = facts().simplified(op("is_nonnegative", distance))
        return _pick([(is_kept, lambda: tensor.at(index))], lambda: ZEROS[tensor.kind])

    return tensor.viewed(with_firm_rank(tensor.shape), element)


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


def is_small(dim: Dim) -> bool:
    return dim is not LEADING and facts().is_unrolled(full(dim))


def difference(tensor: Tensor, count: Size, dim: Size) -> Tensor:
    facts().require(0 < facts().fix(count) <= ALWAYS_UNROLLED)
    for _ in range(facts().fix(count)):
        tensor = sliced(tensor, dim, 1, None) - sliced(tensor, dim, 0, -1)
    return tensor
