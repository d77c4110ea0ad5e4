"""How a tensor's elements are found in its memory."""

import math
from collections.abc import Sequence

from derivgen.kernel.facts import facts
from derivgen.kernel.ir import (
    LEADING,
    Buffer,
    Condition,
    Kind,
    Load,
    Size,
    Symbol,
    Term,
    op,
)

# Of the last dimensions together. A vector runs across so few, and not along them.
MAX_COMPONENTS = 32
_MAX_COMPONENT_SIZE = 12


def component_dims(sizes: Sequence[Size]) -> Sequence[int]:
    """The fixed last sizes of a tensor such as `[N, 3]`, whose rows are small records."""
    small: list[int] = []
    for size in reversed(sizes):
        if not isinstance(size, int) or size > _MAX_COMPONENT_SIZE:
            break
        if math.prod(small) * size > MAX_COMPONENTS:
            break
        small.append(size)
    return small if math.prod(small) > 1 else ()


def dense_strides(sizes: Sequence[Size]) -> tuple[Size, ...]:
    return tuple(math.prod(sizes[at + 1 :]) for at in range(len(sizes)))


def buffer_of(
    handle: Symbol,
    kind: Kind,
    sizes: tuple[Size, ...],
    is_dense: bool = False,
    is_contiguous: bool = False,
) -> Buffer:
    """One with components is always dense, so that whole vectors can be shuffled into them."""
    known, components = facts(), component_dims(sizes)
    known.knowledge.unrolled.update(components)
    strides = list(dense_strides(sizes))
    rank, dim = known.transposed or (-1, 0)
    if len(sizes) == rank and not (components or is_dense or is_contiguous):
        *strides, inner = dense_strides([*sizes[:dim], *sizes[dim + 1 :], sizes[dim]])
        strides.insert(dim, inner)
    for at, size in enumerate(() if components else sizes):
        if size is LEADING or (size != 1 and not is_dense):
            stride = op("stride", handle, at - len(sizes))
            stride = op("leading_step", handle) if size is LEADING else stride
            known.typical_strides[stride], strides[at] = strides[at], stride
    return Buffer(handle, kind, sizes, tuple(strides))


def temporary(name: str, kind: Kind, sizes: tuple[Size, ...]) -> Buffer:
    known = facts()
    handle = Symbol(f"{name}#{len(known.temporaries)}t", Kind.OTHER)
    known.temporaries.append(buffer_of(handle, kind, sizes, is_dense=True))
    return known.temporaries[-1]


def is_inside(sizes: Sequence[Size], index: Sequence[Size]) -> Condition:
    tests = (
        facts().simplified(op("is_nonnegative", margin))
        for at, size in zip(index, sizes, strict=True)
        if getattr(at, "extent", None) != size
        for margin in (at, size - 1 - at)
    )
    return op("and", *tests)


def load(buffer: Buffer, index: Sequence[Size]) -> Term:
    """It has a mask wherever the index may be out of range, so no load can stray."""
    mask = is_inside(buffer.shape, index)
    if mask is False:
        return {Kind.BOOL: False, Kind.INTEGER: 0}.get(buffer.kind, 0.0)
    return Load(buffer, buffer.offset(index), mask)
