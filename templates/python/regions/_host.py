"""What a guard asks of sizes, dtypes and layouts. The C++ nodes have the same functions.

A dimension is counted from the end. An absent argument passes every test of its shape.
"""

import math
from dataclasses import dataclass
from itertools import pairwise

import torch

from ._patterns import concrete, traced

REALS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
DTYPES = (torch.bool, torch.int32, torch.int64, *REALS)


@dataclass(eq=False)
class Argument:
    """A tensor, a list of integers, a number or a dtype, as a plan knows it."""

    sizes: tuple = ()
    strides: tuple | None = None  # Only a tensor has these.
    dtype: torch.dtype | None = None
    # The sizes and the strides of a tensor's samples, under vmap.
    batch: tuple = ((), ())
    number: float = 0
    is_present: bool = True


def is_present(argument):
    return argument.is_present


def is_real_number(argument):
    return type(concrete(argument.number)) is float


def flag(argument):
    return bool(argument.number)


def _whole(value):
    return value if type(value) is torch.SymInt else int(value)


def integer(argument):
    return traced(_whole, argument.number)


def number(argument):
    return real(argument.number)


def real(value):
    return traced(torch.sym_float, value)


scalar = number
numel = math.prod


def floor_divide(dividend, divisor):
    return dividend // divisor if divisor > 0 else 0


def is_same(first, second):
    # `==` would compare their sizes first, and a plan would then depend on how that came out.
    is_shape = type(first) is tuple
    return (not is_shape or len(first) == len(second)) and first == second


# Shapes.


def _from_end(items, count, missing):
    """The last `count`, with `missing` before them if there are fewer."""
    return (*[missing] * (count - len(items)), *items[max(len(items) - count, 0) :])


def rank(item):
    return len(item.sizes if type(item) is Argument else item)


def size(argument, dim):
    return argument.sizes[dim] if len(argument.sizes) >= -dim else 1


def has_size(argument, dim, expected):
    return len(argument.sizes) >= -dim and argument.sizes[dim] == expected


def stride(argument, dim):
    """Zero where it is broadcast."""
    return argument.strides[dim] if argument.strides and size(argument, dim) != 1 else 0


def shape_of(argument):
    return argument.sizes


def leading_of(argument, num_others):
    return argument.sizes[: max(len(argument.sizes) - num_others, 0)]


def shape(leading, others):
    return (*leading, *others)


def empty_shape(rest):
    return (0, *rest)


def broadcast(shapes):
    """Of shapes that do not match, it is one that some do not expand to."""
    count = max(map(len, shapes), default=0)
    dims = zip(*(_from_end(item, count, 1) for item in shapes), strict=True)
    return tuple(next((item for item in dim if item != 1), 1) for dim in dims)


def has_shape(argument, sizes):
    return not argument.is_present or is_same(argument.sizes, sizes)


def expands_to(argument, sizes):
    pairs = zip(reversed(argument.sizes), reversed(sizes), strict=False)
    return len(argument.sizes) <= len(sizes) and all(
        own in (1, at) for own, at in pairs
    )


# Dtypes. That of an absent tensor is None.

default_dtype = torch.get_default_dtype


def dtype(argument):
    return argument.dtype


def is_floating(kind):
    return kind is None or kind.is_floating_point


def floated(kind):
    return kind if is_floating(kind) else default_dtype()


def promote(operands):
    """Each is a dtype, and whether its tensor has dimensions."""

    def among(is_ranked):
        found = [kind for kind, has_dims in operands if kind and has_dims == is_ranked]
        kind = max(found, key=DTYPES.index, default=None)
        if kind == torch.bfloat16 and torch.float16 in found:
            kind = torch.float32
        return kind, 0 if kind is None else 1 + (kind != torch.bool) + (kind in REALS)

    promoted = max(among(True), among(False), key=lambda item: item[1])[0]
    # Of a result that is not wanted, the operand that is absent may be the floating one.
    lacks_one = any(kind is None for kind, _ in operands)
    return None if lacks_one and not is_floating(promoted) else promoted


def rounding(source, target):
    """What a cast has to round to: float64 if that changes nothing."""
    widens = target == torch.float32 and source in REALS[:2]
    holds = widens or source in (target, None, torch.bool)
    return torch.float64 if holds or not is_floating(target) else target


def widest(kinds):
    """What a kernel computes in."""
    return torch.float64 if torch.float64 in kinds else torch.float32


def finfo(kind, limit):
    return getattr(torch.finfo(kind if kind in REALS else torch.float32), limit)


def can_hold(kind, value):
    return abs(value) <= finfo(kind, "max") or not math.isfinite(value)


# Layouts. An order has a key for each dimension: twice its stride, and one more if its size is
# above 1. An empty order is contiguous.

_EXPANDED = 1


def _order(sizes, strides):
    return tuple(2 * at + (own != 1) for own, at in zip(sizes, strides, strict=True))


def _strides(sizes, dims):
    """Of a dense tensor. `dims` has the innermost first."""
    strides, step = [0] * len(sizes), 1
    for dim in dims:
        strides[dim], step = step, step * sizes[dim]
    return tuple(strides)


def strides_for(sizes, order):
    keys = _from_end(() if is_ordered(order) else order, len(sizes), math.inf)
    dims = range(len(sizes))[::-1]
    return _strides(
        sizes, sorted(dims, key=keys.__getitem__) if is_valid(order) else dims
    )


def order_of(tensor):
    return _order(tensor.sizes, tensor.strides or [0] * len(tensor.sizes))


def dense_order(sizes):
    return _order(sizes, strides_for([1 + (own != 1) for own in sizes], ()))


def unknown_order():
    return (-1,)


def expanded_order(order, sizes):
    pairs = zip(_from_end(order, len(sizes), 0), sizes, strict=True)
    keys = (key if key & 1 or own == 1 else _EXPANDED for key, own in pairs)
    return tuple(keys) if is_valid(order) else order


def reordered(order, num_replaced, places):
    """`places` replace the last dimensions. Each counts from the end, or is a key, negated."""
    keys = (_from_end(order, place, 0)[0] if place > 0 else -place for place in places)
    kept = order[: max(len(order) - num_replaced, 0)]
    return (*kept, *keys) if is_valid(order) else order


def is_valid(order):
    return order != unknown_order()


def is_ordered(order):
    keys = [key for key in order if key & 1 and key != _EXPANDED]
    return is_valid(order) and all(outer > inner for outer, inner in pairwise(keys))


def if_ordered(orders, sizes):
    return dense_order(sizes) if all(map(is_ordered, orders)) else unknown_order()


def has_inner_channels(order):
    """Whether ATen may take it for channels-last, even by the stride of a single channel."""
    return not is_valid(order) or (
        order[0] != _EXPANDED and any(0 < order[1] < key for key in order[2:])
    )


def memory_format(order, sizes):
    """Channels-last if `order` is, and else contiguous."""
    if is_ordered(order) or (is_valid(order) and len(order) not in (4, 5)):
        return dense_order(sizes)
    moved = (order[0], *order[2:], *order[1:2])
    # Even the stride of a size of 1 has a say.
    is_last = all(outer // 2 >= (inner + 1) // 2 for outer, inner in pairwise(moved))
    return order if is_last and min(order) > _EXPANDED else unknown_order()


def layout(orders):
    """That of an element-wise result, as ATen would choose it."""
    if not all(map(is_valid, orders)):
        return unknown_order()
    count = max(map(len, orders), default=0)
    orders = [_from_end(order, count, 0) for order in orders]
    sizes = [1 + any(key & 1 for key in keys) for keys in zip(*orders, strict=True)]
    if all(is_ordered(order) and _EXPANDED not in order for order in orders):
        return dense_order(sizes)

    def compare(first, second):
        """The first operand that has a say decides which dimension is the inner one."""
        for keys in orders:
            one, other = (
                keys[at] // 2 * (keys[at] % 2 + 1 == sizes[at])
                for at in (first, second)
            )
            if one and other and (one != other or sizes[first] > sizes[second]):
                return -1 if one < other else 1
        return 0

    dims = list(range(count))[::-1]
    for place in range(1, count):
        for before in range(place)[::-1]:
            if (verdict := compare(dims[before], dims[place])) < 0:
                break
            if verdict:
                dims[before], dims[place], place = dims[place], dims[before], before
    return _order(sizes, _strides(sizes, dims))
