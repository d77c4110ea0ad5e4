"""Shapes and strides, as ATen works them out."""

from itertools import zip_longest
from typing import NamedTuple


class Unsuited(Exception):
    """The kernel cannot stand for this call, so ATen makes it."""


def require(condition):
    if not condition:
        raise Unsuited


class Strided(NamedTuple):
    shape: tuple
    strides: tuple


def broadcast(*shapes):
    result = []
    for sizes in zip_longest(*map(reversed, shapes), fillvalue=1):
        result.append(max(sizes))
        require(set(sizes) <= {1, result[-1]})
    return tuple(reversed(result))


def padded(shape, rank):
    return (1,) * (rank - len(shape)) + shape


def reduced(shape, row_rank):
    """With size 1 in the last `row_rank` dimensions."""
    return shape[:-row_rank] + (1,) * min(row_rank, len(shape))


def strides_in(operand, whole):
    """As an operand of a result of shape `whole`. 0 where it is broadcast."""
    num_added = len(whole) - len(operand.shape)
    own = zip(operand.shape, operand.strides, whole[num_added:], strict=True)
    return (0,) * num_added + tuple(step * (size == full) for size, step, full in own)


def result_strides(shape, operands=()):
    """ATen orders the dimensions as the first operand that has a say does."""
    every = [strides_in(operand, shape) for operand in operands]

    def compare(first, second):
        for strides in every:
            one, other = strides[first], strides[second]
            if one and other and (one != other or shape[first] > shape[second]):
                return -1 if one < other else 1
        return 0

    order = list(reversed(range(len(shape))))  # Innermost first.
    for place in range(1, len(shape) if every else 0):
        for before in reversed(range(place)):
            verdict = compare(order[before], order[place])
            if verdict < 0:
                break
            if verdict > 0:
                order[before], order[place] = order[place], order[before]
                place = before
    strides, stride = [0] * len(shape), 1
    for dim in order:
        strides[dim] = stride
        stride *= shape[dim]
    return tuple(strides)


def merged(shape, dims, every):
    """`dims`, outermost first, as few as the strides in `every` allow.

    Each comes as its size, and the innermost dimension that it stands for.
    """
    runs = []
    for dim in dims:
        size = shape[dim]
        if size == 1:
            continue
        if runs and all(item[runs[-1][1]] == item[dim] * size for item in every):
            size *= runs.pop()[0]
        runs.append((size, dim))
    return runs
