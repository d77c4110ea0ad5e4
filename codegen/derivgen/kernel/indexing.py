"""Reading and adding by index."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

from derivgen.kernel.buffers import load, temporary
from derivgen.kernel.facts import NeedsRank, Unfusable, facts
from derivgen.kernel.ir import Buffer, Kind, Size, Store, Term, op
from derivgen.kernel.shapes import (
    Dim,
    Shape,
    broadcast,
    correct,
    firm,
    firm_sizes,
    full,
    has_leading,
    position,
    require_same,
)
from derivgen.kernel.tensors import (
    Index,
    Operand,
    Tensor,
    as_tensor,
    cast,
    floating,
    of_kind,
    only_ordered,
)
from derivgen.kernel.views import expand, is_small, replaced

# From an index into the smaller tensor to the one into the larger.
_Lookup = Callable[[Index], Index]


def _as_index(tensor: Tensor, dim: Dim) -> Tensor:
    tensor = of_kind(tensor, Kind.INTEGER)
    for key in tensor.origins:
        facts().indices.setdefault(key, []).append(full(dim))
    return tensor


def _along(shape: Shape, dim: Size, index: Tensor) -> tuple[int, Tensor, _Lookup]:
    """As `gather` looks up."""
    at = position(dim, shape)
    index = of_kind(index, Kind.INTEGER)
    row = replaced(shape, at, 1)
    if facts().is_default:
        correct(index.shape[at - len(shape) :][:1], row)
    facts().require(len(index.shape) == len(shape), "its index has another rank")
    _as_index(index, shape[at])
    require_same(replaced(index.shape, at, 1), row)
    size = firm(shape[at])
    return at, index, lambda own: replaced(own, at, op("checked", index.at(own), size))


def _by_lists(
    shape: Shape, indices: Sequence[Tensor | None], wraps: bool
) -> tuple[Shape, _Lookup]:
    """As `tensor[indices]` looks up, where the tensors among them stand together."""
    places = [at for at, item in enumerate(indices) if item is not None]
    if has_leading(shape):
        raise NeedsRank
    is_run = bool(places) and places == list(range(places[0], places[-1] + 1))
    facts().require(is_run and len(indices) <= len(shape), "its indices stand apart")
    given = [
        _as_index(at, dim)
        for at, dim in zip(indices, shape, strict=False)
        if at is not None
    ]
    first, own = places[0], broadcast(*(item.shape for item in given))
    if has_leading(own) and first:
        raise NeedsRank

    def lookup(index: Index) -> Index:
        found = []
        for at, item in zip(places, given, strict=True):
            size, place = firm(shape[at]), item.broadcast_at(
                index[first : first + len(own)]
            )
            if wraps:
                place += op("where", op("is_nonnegative", place), 0, size)
            found.append(op("checked", place, size))
        return *index[:first], *found, *index[first + len(own) :]

    return (*shape[:first], *own, *shape[places[-1] + 1 :]), lookup


def gather(tensor: Tensor, dim: Size, index: Tensor) -> Tensor:
    _, index, lookup = _along(tensor.shape, dim, index)
    return tensor.viewed(index.shape, lambda own: tensor.at(lookup(own)))


def one_hot(labels: Tensor, count: Size) -> Tensor:
    facts().require(op("is_nonnegative", count - 1), "its labels decide its size")
    labels = _as_index(labels, count)

    def element(index: Index) -> Term:
        label = op("checked", labels.at(index[:-1]), count)
        return op("where", op("is_zero", index[-1] - label), 1, 0)

    return Tensor((*labels.shape, count), Kind.INTEGER, "int64", element)


def _lists(shape: Shape, dim: Size, index: Tensor) -> list[Tensor | None]:
    facts().require(len(index.shape) == 1)
    return [*[None] * position(dim, shape), index]


def indexed(
    tensor: Tensor, indices: Sequence[Tensor | None], wraps: bool = True
) -> Tensor:
    shape, lookup = _by_lists(tensor.shape, indices, wraps)
    layout = only_ordered([tensor, *indices], shape) if wraps else None
    return tensor.viewed(shape, lambda own: tensor.at(lookup(own)), layout=layout)


def index_select(tensor: Tensor, dim: Size, index: Tensor) -> Tensor:
    return indexed(tensor, _lists(tensor.shape, dim, index), wraps=False)


def scatter(
    tensor: Tensor, dim: Size, index: Tensor, source: Operand, adds: bool = False
) -> Tensor:
    at, index, lookup = _along(floating(tensor).shape, dim, index)
    given = as_tensor(source)
    if given.dtype is None:
        given = expand(cast(given, tensor), index.shape)
    require_same(given.shape, index.shape)
    facts().require(op("is_same", given.dtype, tensor.dtype))
    if not is_small(index.shape[at]):
        if not adds:
            raise Unfusable("it is fused only with a few indices for each row")
        return _added(tensor, given, lookup)

    def element(own: Index) -> Term:
        value = tensor.at(own)
        for number in range(facts().fix(full(index.shape[at]))):
            entry = replaced(own, at, number)
            new = given.at(entry)
            new = op("add", value, new) if adds and value != 0.0 else new
            value = op("where", op("is_zero", own[at] - lookup(entry)[at]), new, value)
        return value

    return Tensor(tensor.shape, Kind.REAL, tensor.dtype, element)


def _added(tensor: Tensor, source: Tensor, lookup: _Lookup) -> Tensor:
    """No element can know what is added to it, so the sum goes through memory."""
    sizes = firm_sizes(tensor.shape)
    if has_leading(sizes):
        raise NeedsRank

    def stores(part: Tensor, place: _Lookup, buffer: Buffer) -> list[Store]:
        axes, points = facts().loops_over(firm_sizes(part.shape), ())
        found = ((buffer.offset(place(point)), part.at(point)) for point in points)
        return [
            Store(buffer, at, value, axes, "sum") for at, value in found if value != 0.0
        ]

    addends = (
        *(tensor.addends or [lambda buffer: stores(tensor, lambda own: own, buffer)]),
        lambda buffer: stores(source, lookup, buffer),
    )

    @cache
    def totals() -> Buffer:
        buffer = temporary("totals", Kind.REAL, sizes)
        facts().stores += [store for part in addends for store in part(buffer)]
        return buffer

    return Tensor(
        sizes, Kind.REAL, tensor.dtype, lambda own: load(totals(), own), addends=addends
    )


def added_at(
    tensor: Tensor, indices: Sequence[Tensor | None], source: Tensor, wraps: bool = True
) -> Tensor:
    shape, lookup = _by_lists(floating(tensor).shape, indices, wraps)
    facts().require(op("is_same", source.dtype, tensor.dtype))
    result = _added(tensor, expand(source, shape), lookup)
    return replace(result, layout=only_ordered([tensor], result.shape))


def index_add(tensor: Tensor, dim: Size, index: Tensor, source: Tensor) -> Tensor:
    indices = _lists(tensor.shape, dim, index)
    require_same(source.shape, _by_lists(tensor.shape, indices, False)[0])
    return added_at(tensor, indices, source, wraps=False)
