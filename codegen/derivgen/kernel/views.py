"""Views, which are arithmetic on indices, and tensors that are made from nothing."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from itertools import accumulate, pairwise, product
from typing import Any

from derivgen.kernel.facts import NeedsRank, Unfixed, Unfusable, facts
from derivgen.kernel.ir import (
    LEADING,
    Expr,
    Kind,
    Size,
    Term,
    divided,
    in_order,
    kind_of,
    op,
    operands_of,
)
from derivgen.kernel.reuse import read_often
from derivgen.kernel.shapes import (
    Dim,
    Shape,
    Stretched,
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
    DTYPES,
    LARGEST_COUNT,
    Index,
    Operand,
    Tensor,
    as_tensor,
    cast,
    mapped,
    only_ordered,
    order_of,
)

# In the host's `reordered`, for a dimension that is not the source's.
_NEW, _EXPANDED = 0, -1


def needs_shapes() -> None:
    if facts().is_default:
        raise Unfusable("it is fused only with `shapes`")


def rearranged(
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
    return rearranged(tensor, (*shape[:at], 1, *shape[at:]), sources)


def at_least(tensor: Tensor, rank: int) -> Tensor:
    while not facts().decide(op("is_nonnegative", rank_of(tensor.shape) - rank)):
        tensor = unsqueeze(tensor, 0)
    return tensor


def without(tensor: Tensor, places: Sequence[int]) -> Tensor:
    """Drops dimensions of size 1."""
    kept = [at for at in range(len(tensor.shape)) if at not in places]
    return rearranged(tensor, tuple(tensor.shape[at] for at in kept), kept)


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
    return rearranged(tensor, tuple(shape[at] for at in sources), sources)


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
    return rearranged(tensor, both, sources)


def filled(number: Operand, like: Tensor) -> Tensor:
    layout = mapped(lambda _: None, like.kind, None, like).layout
    return replace(expand(cast(number, like), like.shape), layout=layout)


def made(number: Operand, sizes: Shape, dtype: Operand) -> Tensor:
    """A new tensor, of one value."""
    facts().require(0 not in sizes, "it is empty")
    return contiguous(expand(cast(number, dtype), sizes))


def own_dtype(number: Operand) -> Term:
    """That of a tensor of `number`. Of a `Scalar`, only the call knows it."""
    facts().require(isinstance(number, int | float), "its dtype depends on a number")
    return DTYPES.get(kind_of(number)) or op("default_dtype")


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
    for margin in LARGEST_COUNT - length, LARGEST_COUNT + first:
        facts().require(op("is_nonnegative", margin - 1), "it counts too far")
    steps = Tensor((length - first,), Kind.INTEGER, "int64", lambda at: first + at[0])
    return cast(replace(steps, counts=True), dtype)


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
    sizes = tuple(at if type(at) is Stretched else facts().settled(at) for at in sizes)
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
            return rearranged(
                tensor, with_firm_rank(sizes), list(map(sources.get, range(len(sizes))))
            )
    needs_shapes()
    if has_leading(shape) != has_leading(sizes):
        raise NeedsRank
    start, end = firm_sizes(shape), firm_sizes(sizes)
    is_led = has_leading(shape)
    facts().require_equal(math.prod(start[is_led:]), math.prod(end[is_led:]))
    groups = _groups(start, end)
    for ours, theirs in groups:
        _require_nested([start[at] for at in ours], [end[at] for at in theirs])
    # A row's sum would be taken again for each element whose row is found by division.
    held = cache(lambda dims: read_often(tensor, dims, 2))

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
        divisions = _divisions(own) - _divisions(index)
        dims = tuple(
            at for at, size in enumerate(own) if divisions & _divisions([size])
        )
        return (held(dims) if dims else tensor).at(tuple(own))

    return tensor.viewed(end, element, layout=only_ordered([tensor], end))


def _divisions(index: Sequence[Size]) -> set[Expr]:
    parts = in_order(index, lambda item: item.is_uniform)
    return {at for at in parts if at.axes and operands_of(at, "floor_divide")}


def _require_nested(start: Sequence[Size], end: Sequence[Size]) -> None:
    """Else the rows of one shape lie astride the other's, and each element needs a division."""
    steps = (accumulate(sizes[:0:-1], operator.mul) for sizes in (start, end))
    for one, other in product(*steps):
        is_nested = 0 in (divided(one, other)[1], divided(other, one)[1])
        if not is_nested and not (isinstance(one, int) and isinstance(other, int)):
            raise Unfixed("`shapes` does not show how its rows divide", (one, other))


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


def is_small(dim: Dim) -> bool:
    return dim is not LEADING and facts().is_unrolled(full(dim))
