"""Parts of a tensor along one dimension."""

from collections.abc import Sequence
from functools import cache
from itertools import accumulate

from derivgen.kernel.facts import ALWAYS_UNROLLED, MAX_UNROLLED, Unfusable, facts
from derivgen.kernel.ir import Expr, Size, divided, op
from derivgen.kernel.shapes import Shape, firm, position, with_firm_rank
from derivgen.kernel.tensors import Items, Tensor
from derivgen.kernel.views import rearranged, replaced, without

_NO_BOUND = 2**62


def strided(tensor: Tensor, at: int, start: Size, step: int, length: Size) -> Tensor:
    facts().require(op("is_nonnegative", length - 1), "it is empty")
    shape = replaced(with_firm_rank(tensor.shape), at, length)
    return rearranged(
        tensor,
        shape,
        range(len(shape)),
        lambda index: replaced(index, at, start + step * index[at]),
    )


def bounds(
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


def along(tensor_shape: Shape, dim: Size) -> tuple[int, Size]:
    at = position(dim, tensor_shape)
    return at, firm(tensor_shape[at])


def sliced(
    tensor: Tensor, dim: Size, start: Size | None, end: Size | None, step: Size = 1
) -> Tensor:
    at, size = along(tensor.shape, dim)
    return strided(tensor, at, *bounds(size, start, end, step))


def wrapped(index: Size, size: Size, length: Size = 1) -> Size:
    index = index if facts().decide(op("is_nonnegative", index)) else index + size
    for margin in index, size - length - index:
        facts().require(op("is_nonnegative", margin), "its index is out of range")
    return index


def narrow(tensor: Tensor, dim: Size, start: Size, length: Size) -> Tensor:
    at, size = along(tensor.shape, dim)
    return strided(tensor, at, wrapped(start, size, length), 1, length)


def select(tensor: Tensor, dim: Size, index: Size) -> Tensor:
    return without(narrow(tensor, dim, index, 1), [position(dim, tensor.shape)])


def split(
    tensor: Tensor, sizes: Size | Sequence[Size], dim: Size
) -> tuple[Tensor, ...]:
    at, size = along(tensor.shape, dim)
    if not isinstance(sizes, Sequence):
        whole, rest = divided(size, sizes)
        if isinstance(size, int) and isinstance(sizes, int) and sizes > 0:
            whole, rest = divmod(size, sizes)
        if not isinstance(whole, int) or whole > MAX_UNROLLED or isinstance(rest, Expr):
            raise Unfusable("the number of its parts depends on a size")
        sizes = [sizes] * whole + [rest] * (rest != 0)
    facts().require_equal(sum(sizes), size)
    starts = accumulate(sizes, initial=0)
    return tuple(strided(tensor, at, next(starts), 1, length) for length in sizes)


def chunk(tensor: Tensor, count: Size, dim: Size) -> tuple[Tensor, ...]:
    count, size = facts().fix(count), along(tensor.shape, dim)[1]
    facts().require(count > 0)
    return split(tensor, facts().quotient(size + count - 1, count), dim)


def slices_of(tensor: Tensor, dim: Size) -> Items:
    at, size = along(tensor.shape, dim)
    return Items(
        size, cache(lambda place: without(strided(tensor, at, place, 1, 1), [at]))
    )


def unbind(tensor: Tensor, dim: Size) -> Items | tuple[Tensor, ...]:
    items = slices_of(tensor, dim)
    if isinstance(items.count, int) and items.count <= MAX_UNROLLED:
        return tuple(map(items.at, range(items.count)))
    return items


def flip(tensor: Tensor, dims: Sequence[Size]) -> Tensor:
    for dim in dims:
        at, size = along(tensor.shape, dim)
        tensor = strided(tensor, at, size - 1, -1, size)
    return tensor


def difference(tensor: Tensor, count: Size, dim: Size) -> Tensor:
    facts().require(0 < facts().fix(count) <= ALWAYS_UNROLLED)
    for _ in range(facts().fix(count)):
        tensor = sliced(tensor, dim, 1, None) - sliced(tensor, dim, 0, -1)
    return tensor
