"""Which calls an op's `shapes` are good for."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from derivgen.ir.spec import LEADING

MAX_FIXED = 4  # A last size up to this is unrolled, as the 3 of a point is.

Sizes = Mapping[str, tuple[int, ...]]  # Of each tensor of one call.
Shapes = Mapping[str, Any]  # One call in `shapes`.


class Call(NamedTuple):
    sizes: Sizes
    values: Mapping[str, int]  # Of its integers.
    without_batch: Collection[str] = ()  # Tensors such as parameters and buffers.


def small_dims(sizes: tuple[int, ...]) -> list[int]:
    """Those of a point, a quaternion or a small matrix. The first dimension is the batch's."""
    dims: list[int] = []
    for dim in range(len(sizes) - 1, max(len(sizes) - 3, 0), -1):
        if not 0 < sizes[dim] <= MAX_FIXED:
            break
        dims.append(dim)
    return dims


def outline(sizes: Sizes) -> list[list[int | None]]:
    """What no new batch size changes: the ranks, and the small sizes."""
    return [
        [size if dim in small_dims(own) else None for dim, size in enumerate(own)]
        for own in sizes.values()
    ]


def covers(shapes: Shapes, sizes: Sizes) -> bool:
    """Whether the call fits, and would get no better kernels of its own."""
    bound: dict[str, object] = {}
    for name, own in sizes.items():
        declared, given = shapes.get(name), list[object](own)
        if declared is None:
            return False
        if declared[:1] == [LEADING]:
            num_leading = max(len(own) - len(declared) + 1, 0)
            given[:num_leading] = [own[:num_leading]]
        if len(given) != len(declared):
            return False
        for size, value in zip(declared, given, strict=True):
            if value != (size if type(size) is int else bound.setdefault(size, value)):
                return False
        if small_dims(own) and declared != [LEADING] and type(declared[-1]) is str:
            return False
    return True
