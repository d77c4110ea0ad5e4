"""Reductions, and the products that are small enough to be ones."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

from derivgen.kernel.facts import Unfusable, facts
from derivgen.kernel.ir import (
    Axis,
    Kind,
    Op,
    Reduce,
    Size,
    Term,
    axes_of,
    coefficient,
    op,
    operands_of,
    substitute,
)
from derivgen.kernel.shapes import (
    Shape,
    Stretched,
    broadcast,
    correct,
    firm,
    firm_sizes,
    has_leading,
    numel,
    position,
    positions,
    require_same,
    with_firm_rank,
)
from derivgen.kernel.tensors import (
    FUNCTIONS,
    LARGEST_COUNT,
    Index,
    Operand,
    Tensor,
    cast,
    converted,
    floating,
    mapped,
)
from derivgen.kernel.views import contiguous, without

Dims = Size | Sequence[Size] | None


def _reduction(combiner: str, axes: tuple[Axis, ...], body: Term) -> Term:
    bound = tuple(axis for axis in axes if axis in axes_of(body))
    if combiner == "sum" and bound != axes:
        times = math.prod(axis.extent for axis in axes if axis not in bound)
        return op("mul", _reduction(combiner, bound, body), op("real", times))
    if combiner == "sum" and len(bound) == 1 and isinstance(body, Op):
        if (picked := _one_hot_sum(bound[0], body)) is not None:
            return picked
        is_short = (
            bound[0] not in axes_of(part) or _one_hot_sum(bound[0], part) is not None
            for part in body.operands
        )
        if body.name in ("add", "sub", "neg") and all(is_short):
            return body.over(
                _reduction(combiner, bound, part) for part in body.operands
            )
    return Reduce(combiner, bound, body) if bound else body


def _one_hot_sum(axis: Axis, body: Term) -> Term:
    """Of `where(axis == index, value, 0)`, as the gradient of a `gather` is."""
    match operands_of(body, "where"):
        case [Op(name="is_zero") as test, value, 0.0]:
            step, rest = coefficient(test.operands[0], axis) or (0, 0)
            margins = -rest * step, axis.extent - 1 + rest * step
            if step in (1, -1) and all(map(facts().is_nonnegative, margins)):
                return substitute(value, {axis: margins[0]})
    return None


def _reduced(
    combiner: str, tensor: Tensor, places: Sequence[int], num_dropped: int = 0
) -> Tensor:
    """Of reals. It keeps the dimensions with size 1, but for the first `num_dropped`."""
    shape = with_firm_rank(tensor.shape)
    sizes = [firm(shape[at]) for at in places]
    if has_leading(shape) and 0 in places:
        num_dropped = num_dropped or len(shape)

    def element(index: Index) -> Term:
        axes, points = facts().loops_over(sizes, axes_of(*index))
        whole = dict(enumerate(index, num_dropped))
        terms = []
        for point in points:
            whole |= zip(places, point, strict=True)
            own = tuple(whole.get(at, 0) for at in range(len(shape)))
            terms.append(converted(tensor.at(own), Kind.REAL))
        name = "add" if combiner == "sum" else "maximum"
        return _reduction(combiner, axes, reduce(partial(op, name), terms))

    kept = tuple(1 if at in places else size for at, size in enumerate(shape))
    return Tensor(kept[num_dropped:], Kind.REAL, tensor.dtype, element)


def kept_if(tensor: Tensor, dims: Dims, keeps_dims: Any) -> Tensor:
    """Drops the dimensions that a reduction left with size 1."""
    is_kept = bool(keeps_dims)
    places = [] if is_kept else positions(dims, tensor.shape)
    return contiguous(without(tensor, places) if places else tensor)


def _whole(tensor: Tensor, count: Size) -> Tensor:
    facts().require(op("is_nonnegative", LARGEST_COUNT - count))
    return mapped(partial(op, "whole"), Kind.INTEGER, "int64", tensor)


def _count(tensor: Tensor, dims: Dims) -> Size:
    return numel(tuple(tensor.shape[at] for at in positions(dims, tensor.shape)))


def counted(total: Tensor, tensor: Tensor, dims: Dims) -> Tensor:
    """`total` adds up `tensor` as reals. That of a mask is an integer."""
    known = facts()
    known.require(tensor.kind is not Kind.INTEGER, "it adds up integers")
    if tensor.kind is Kind.BOOL:
        return _whole(total, _count(tensor, dims))
    if tensor.dtype not in known.may_be_masks:
        return floating(total)
    is_short = op("is_nonnegative", LARGEST_COUNT - _count(tensor, dims))
    is_mask = op("and", op("is_same", tensor.dtype, "bool"), is_short)
    known.require(op("or", op("is_floating", tensor.dtype), is_mask))
    pairs = (op("list", dtype, True) for dtype in (tensor.dtype, "int64"))
    known.counts.add(dtype := op("promote", op("list", *pairs)))
    return replace(total, dtype=dtype)


def summand(tensor: Tensor, dtype: Term) -> Tensor:
    """Only with no `dtype` does the sum of a mask count it."""
    return tensor if dtype is None else floating(cast(tensor, dtype))


def summed(tensor: Tensor, dims: Dims, keeps_dims: Any = True) -> Tensor:
    total = _reduced("sum", tensor, positions(dims, tensor.shape))
    return kept_if(counted(total, tensor, dims), dims, keeps_dims)


def anywhere(tensor: Tensor, dims: Dims, keeps_dims: Any) -> Tensor:
    """Whether any is not zero. For this function alone, no `dims` is not all of them."""
    facts().require(dims != (), "it reduces nothing")
    largest = _reduced("max", tensor != 0, positions(dims, tensor.shape))
    found = mapped(lambda term: op("gt", term, 0.0), Kind.BOOL, "bool", largest)
    return kept_if(found, dims, keeps_dims)


def mean(tensor: Tensor, dims: Dims, keeps_dims: Any = True) -> Tensor:
    places = positions(dims, tensor.shape)
    total = _reduced("sum", floating(tensor), places)
    result = kept_if(total / _count(tensor, dims), dims, keeps_dims)
    if result.shape != total.shape or (has_leading(tensor.shape) and 0 in places):
        return result

    def first(index: Index) -> Term:
        return tensor.at(tuple(0 if at in places else i for at, i in enumerate(index)))

    def centered() -> Tensor:
        """ATen's norms have an exact mean for equal numbers. A sum over a count does not."""
        shifted = tensor - tensor.viewed(total.shape, first)
        return shifted - replace(mean(shifted, dims), mean_of=None)

    return replace(result, mean_of=(tensor, centered))


def amax(tensor: Tensor, dims: Dims, keeps_dims: Any = True) -> Tensor:
    largest = _reduced("max", floating(tensor), positions(dims, tensor.shape))
    return kept_if(replace(largest, is_rounded=tensor.is_rounded), dims, keeps_dims)


def amin(tensor: Tensor, dims: Dims, keeps_dims: Any = True) -> Tensor:
    return -amax(-tensor, dims, keeps_dims)


def argmax(tensor: Tensor, dim: Size | None, keeps_dims: Any) -> Tensor:
    """The first of the largest. Rounding first would only make ties that float64 has not."""
    if dim is None:
        raise Unfusable("it has no `dim`")
    exact = replace(floating(tensor), is_rounded=True)
    mask, at = (exact != exact) | (exact == amax(exact, dim)), position(
        dim, tensor.shape
    )

    def element(index: Index) -> Term:
        return op("where", mask.at(index), op("real", -index[at]), -math.inf)

    negated = _reduced("max", Tensor(mask.shape, Kind.REAL, "float32", element), [at])
    return kept_if(_whole(-negated, firm(mask.shape[at])), dim, keeps_dims)


def spread(tensor: Tensor, dims: Dims, correction: Operand, is_root: bool) -> Tensor:
    """The variance, or its root.

    ATen works in float64, so the squares are scaled into range. And the rounded mean leaves
    equal numbers a spread, which the sum of the gaps takes out again.
    """
    count = _count(floating(tensor), dims)
    shares = tensor * op("div", 1.0, op("real", count))
    size = summed(FUNCTIONS["abs"](shares), dims)
    scale = mapped(_scale, Kind.REAL, tensor.dtype, size)
    gaps = tensor * scale - summed(shares, dims) * scale
    drift, squares = summed(gaps, dims), summed(gaps * gaps, dims)
    rest = mapped(
        _without_drift, Kind.REAL, tensor.dtype, squares, drift * drift / count
    )
    freedom = FUNCTIONS["sub"](count, 1 if correction is None else correction)
    scaled = rest / FUNCTIONS["maximum"](freedom, 0)
    return FUNCTIONS["sqrt"](scaled) / scale if is_root else scaled / scale / scale


def _scale(size: Term) -> Term:
    small = op("where", op("lt", size, 2.0**-32), 2.0**80, 1.0)
    return op("where", op("gt", size, 2.0**32), 2.0**-80, small)


def _without_drift(squares: Term, drift: Term) -> Term:
    rest = op("sub", squares, drift)
    return op("where", op("lt", rest, op("mul", squares, 2.0**-20)), 0.0, rest)


def sum_to(tensor: Tensor, sizes: Shape) -> Tensor:
    if tensor.shape == sizes:
        return tensor
    tensor = tensor if tensor.unsummed is None else tensor.unsummed
    own = (1,) * (len(sizes) - len(tensor.shape)) + tensor.shape
    pairs = zip(reversed(sizes), reversed(own), strict=False)
    correct([dim for dim, given in pairs if given == 1], tensor.shape)
    whole = broadcast(sizes, tensor.shape)
    require_same(whole, tensor.shape)
    extra = len(whole) - len(sizes)
    places = [at for at in range(len(whole)) if at < extra or sizes[at - extra] == 1]
    places = [at for at in places if whole[at] != 1]
    total = tensor
    if places:
        total = _reduced("sum", replace(floating(tensor), shape=whole), places, extra)
    elif extra:
        total = without(tensor, range(extra))
    if not any(isinstance(dim, Stretched) for dim in sizes):
        return total

    def element(index: Index) -> Term:
        firm_sizes(sizes)  # Only a store can sum over what the call decides.
        return total.at(index)

    return total.viewed(sizes, element, layout=total.layout, unsummed=total)
