"""Products and running totals over a few components, which unroll, or along one long axis."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

from derivgen.kernel.facts import NeedsRank, Unfusable, facts
from derivgen.kernel.ir import CALL, Kind, Scan, Size, Term, axes_of, coefficient, op
from derivgen.kernel.joins import cat
from derivgen.kernel.reductions import counted, kept_if, summed
from derivgen.kernel.shapes import Shape, firm, firm_sizes, has_leading, numel, position
from derivgen.kernel.slices import narrow, split
from derivgen.kernel.tensors import FUNCTIONS, Index, Tensor, converted, floating
from derivgen.kernel.views import (
    contiguous,
    expand,
    is_small,
    permute,
    replaced,
    unsqueeze,
    without,
)

_MAX_SMALL_PRODUCT = 9
_STEPS = {"sum": Tensor.__add__, "prod": Tensor.__mul__}


def prod(tensor: Tensor, dim: Size, keeps_dims: Any) -> Tensor:
    refuse_autocast()
    return kept_if(narrow(running("prod", tensor, dim), dim, -1, 1), dim, keeps_dims)


def running(combiner: str, tensor: Tensor, dim: Size) -> Tensor:
    at, shape = position(dim, tensor.shape), firm_sizes(tensor.shape)
    if is_small(shape[at]) and combiner in _STEPS and tensor.kind is Kind.REAL:
        parts = accumulate(split(floating(tensor), 1, dim), _STEPS[combiner])
        return contiguous(cat(list(parts), dim))
    known, calls = facts(), facts().readers[-1:]
    known.require(not is_small(shape[at]), "it is fused only along a long size")
    known.require(math.prod(shape) != shape[at], "it runs along a single row")

    def element(index: Index) -> Term:
        place = index[at]
        others = axes_of(*replaced(index, at, 0))
        axes, (point, *more) = known.loops_over([shape[at]], others)
        if len(axes) != 1 or more:
            raise Unfusable("it runs along a split size", calls)
        # Flipping a scan of what is flipped is a scan from the end.
        lines = filter(None, (coefficient(place, axis) for axis in axes_of(place)))
        is_reversed = any(step == -1 for step, _ in lines)
        own, place = (shape[at] - 1 - i if is_reversed else i for i in (*point, place))
        body = converted(tensor.at(replaced(index, at, own)), Kind.REAL)
        scan = Scan("reversed_" * is_reversed + combiner, axes, body)
        known.suspects.setdefault(scan, []).extend(calls)
        return op("item", scan, place)

    totals = Tensor(shape, Kind.REAL, tensor.dtype, element)
    if combiner == "sum":
        return counted(totals, tensor, dim)
    floating(tensor)
    return totals


def refuse_autocast(value: Any = None) -> Any:
    """For a product, which autocast narrows. It gives `value`."""
    facts().require(op("not", op("is_autocast", CALL)))
    return value


def _contracted(operands: Sequence[tuple[Tensor, str]], wanted: str) -> Tensor:
    """Each tensor has a letter for each dimension. They are multiplied from the left."""
    refuse_autocast()
    letters = "".join(dict.fromkeys(wanted + "".join(own for _, own in operands)))
    is_led = letters.startswith(".")
    if "." in letters[1:] or any(len({*own}) < len(own) for _, own in operands):
        raise NeedsRank if "." in letters else Unfusable("it takes a diagonal")
    total: Tensor | None = None
    is_costly = False
    for number, (tensor, own) in enumerate(operands):
        facts().require(op("is_same", floating(tensor).dtype, operands[0][0].dtype))
        aligned = _aligned(tensor, own, letters[is_led and "." not in own :])
        later = wanted + "".join(own for _, own in operands[number + 1 :])
        # What only this operand has is summed first.
        others = later + "".join(own for _, own in operands[:number])
        if lone := tuple(
            letters.index(at) - len(letters) for at in own if at not in others
        ):
            aligned = summed(aligned, lone)
        before, total = total, aligned if total is None else total * aligned
        dims = [
            at - len(letters) for at, item in enumerate(letters) if item not in later
        ]
        dims = [dim for dim in dims if total.shape[dim] != 1]
        if before is not None and dims:
            is_costly |= _is_large(before.shape, aligned.shape, dims)
        total = summed(total, tuple(dims)) if dims else total
    assert total is not None
    result = without(total, range(len(wanted), len(letters)))
    return replace(contiguous(result), is_costly=is_costly)


def _aligned(tensor: Tensor, own: str, letters: str) -> Tensor:
    facts().require(len(own) == len(tensor.shape), "its operands' ranks differ")
    shape = tuple(tensor.shape[own.index(at)] if at in own else 1 for at in letters)
    return tensor.viewed(
        shape, lambda index: tensor.at(tuple(index[letters.index(at)] for at in own))
    )


def _is_large(left: Shape, right: Shape, dims: Sequence[int]) -> bool:
    """Whether both sides' own sizes and the shared ones are, so that ATen's product wins."""
    rank = max(len(left), len(right))
    left, right = ((1,) * (rank - len(shape)) + shape for shape in (left, right))
    groups = (
        [left[dim] for dim in dims],
        [size for size, other in zip(left, right, strict=True) if other == 1],
        [size for size, other in zip(right, left, strict=True) if other == 1],
    )
    counts = (numel(tuple(group)) for group in groups)
    return not any(isinstance(at, int) and at <= _MAX_SMALL_PRODUCT for at in counts)


def matmul(left: Tensor, right: Tensor) -> Tensor:
    facts().require(bool(left.shape and right.shape))
    if has_leading(right.shape[-2:]) or has_leading(left.shape[-1:]):
        raise NeedsRank
    is_vector = [len(item.shape) == 1 for item in (left, right)]
    if has_leading(left.shape[-2:]) and len(right.shape) > 2:
        raise NeedsRank
    facts().require_equal(firm(left.shape[-1]), firm(right.shape[is_vector[1] - 2]))
    batch = "abcdefgh"
    names = []
    for item, own in (left, "ik"[is_vector[0] :]), (right, "kj"[: 2 - is_vector[1]]):
        letters = batch[len(batch) - len(item.shape) + len(own) :] + own
        names.append("." + letters[1:] if has_leading(item.shape) else letters)
    starts = [name[:-2] if len(name) > 1 else "" for name in names]
    longest = max(starts, key=lambda start: (len(start), "." in start))
    rows = "" if is_vector[0] else names[0][-2]
    wanted = longest + rows + "j" * (not is_vector[1])
    return _contracted(list(zip((left, right), names, strict=True)), wanted)


def affine(left: Tensor, right: Tensor, bias: Tensor | None) -> Tensor:
    product = matmul(left, right)
    if bias is None:
        return product
    facts().require(op("is_same", bias.dtype, left.dtype))
    total = product + expand(bias, product.shape)
    return replace(contiguous(total), is_costly=product.is_costly)


def einsum(equation: str, tensors: Sequence[Tensor]) -> Tensor:
    given, arrow, wanted = equation.replace(" ", "").replace("...", ".").partition("->")
    if not arrow:
        singles = sorted(at for at in given if at.isalpha() and given.count(at) == 1)
        wanted = "." * ("." in given) + "".join(singles)
    names = given.split(",")
    facts().require(len(names) == len(tensors))
    spare = "".join(map(chr, range(0x3B1, 0x3B9)))
    batches = [
        (
            (
                ("." + spare[len(spare) - len(item.shape) + len(name) :])
                if has_leading(item.shape)
                else spare[len(spare) - len(item.shape) + len(name) - 1 :]
            )
            if "." in name
            else ""
        )
        for item, name in zip(tensors, names, strict=True)
    ]
    if any(
        has_leading(at.shape) and name[0] != "."
        for at, name in zip(tensors, names, strict=True)
    ):
        raise NeedsRank
    names = [
        name.replace(".", batch) for name, batch in zip(names, batches, strict=True)
    ]
    wanted = wanted.replace(".", max(batches, key=lambda at: (len(at), "." in at)))
    result = _contracted(list(zip(tensors, names, strict=True)), wanted)
    # ATen's is a view of a batched product: shared sizes, the left's, and then the right's.
    left, right = "".join(names[:-1]), names[-1]
    sides = [2 * (at not in left) + (at not in right) for at in wanted]
    pairs = zip(right, tensors[-1].shape, strict=True)
    inner = [firm(size) for at, size in pairs if at in left and at not in wanted]
    if not inner or (sides != sorted(sides) and "." in wanted):
        facts().suspects.setdefault(op("unknown_order"), []).extend(
            facts().readers[-1:]
        )
        return replace(result, layout=op("unknown_order"))
    facts().require(op("is_nonnegative", math.prod(inner) - 2))
    if sides == sorted(sides):
        return result
    order = sorted(range(len(sides)), key=sides.__getitem__)
    places = [order.index(at) for at in range(len(sides))]
    layout = permute(contiguous(permute(result, order)), places).layout
    return replace(result, layout=layout)


def distances(first: Tensor, second: Tensor, mode: Size | None) -> Tensor:
    """Between each two points. ATen multiplies matrices, which is quicker for long ones."""
    known, lengths = facts(), [
        firm(at.shape[position(-1, at.shape)]) for at in (first, second)
    ]
    known.require(mode is None or 0 <= known.fix(mode) <= 2)
    known.require(is_small(lengths[0]), "ATen's matrix product is faster")
    known.require_equal(*lengths)
    known.require(op("is_same", floating(first).dtype, second.dtype))
    known.require(op("is_same", op("rounding", "float32", first.dtype), "float64"))
    gaps = unsqueeze(first, -2) - unsqueeze(second, -3)
    return FUNCTIONS["sqrt"](summed(gaps * gaps, -1, False))


def cross(first: Tensor, second: Tensor, dim: Size) -> Tensor:
    facts().require(len(first.shape) == len(second.shape))
    facts().require(op("is_same", first.dtype, second.dtype))
    for item in first, second:
        facts().require_equal(firm(item.shape[position(dim, item.shape)]), 3)
    a, b = (split(floating(item), 1, dim) for item in (first, second))
    parts = [a[at - 2] * b[at - 1] - a[at - 1] * b[at - 2] for at in range(3)]
    return contiguous(cat(parts, dim))
