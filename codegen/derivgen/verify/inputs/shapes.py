"""Shapes to try for tensors that no sample names. The forward decides which it takes."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice, product

Shape = tuple[int, ...]

# With three different sizes first, since no mix-up of dimensions survives that.
_ALIKE: tuple[Shape, ...] = (
    (2, 3, 4),
    (2, 3),
    (3, 3),
    (4,),
    (),
    (1, 3),
    (3, 1),
    (0, 3),
    (0,),
    (3, 2, 4, 5),
)
# For two tensors: products, convolutions, and one value for each row or channel.
_PAIRS: tuple[tuple[Shape, Shape], ...] = (
    ((2, 3), (3, 4)),
    ((2, 3), (4, 3)),
    ((3, 2), (3, 4)),
    ((2, 3, 4), (4, 5)),
    ((2, 3, 4), (5, 4)),
    ((2, 3, 4), (2, 4, 5)),
    ((2, 3, 4), (2, 5, 4)),
    ((2, 3, 4), (4,)),
    ((2, 3, 4), (3,)),
    ((3, 2), (3,)),
    ((3,), (3, 2)),
    ((4,), (3,)),
    ((2, 3, 5), (4, 3, 2)),
    ((2, 3, 4, 4), (2, 3, 2, 2)),
    ((2, 3, 2, 2), (3,)),
)
# One tensor takes the second shape, and the others the first.
_BROADCASTS: tuple[tuple[Shape, Shape], ...] = (
    ((2, 3), (3,)),
    ((2, 3), ()),
    ((2, 3), (2, 1)),
    ((1, 3), (2, 1)),
    ((0, 3), (3,)),
)
_PER_CHANNEL = re.compile(r"bias|weight|scale|gamma|beta|mean|var|shift")
_MAX_PER_GROUP = 64


def _near(shapes: Sequence[Shape]) -> list[Shape]:
    """Shapes that a further tensor is likely to have, beside these."""
    sizes = [size for shape in shapes for size in reversed(shape)]
    found = [*shapes, *((size,) for size in sizes), *(shape[:-1] for shape in shapes)]
    found += [*product(sizes, repeat=2), *((*shape[:-1], 1) for shape in shapes), ()]
    return list(dict.fromkeys(found))


def shape_groups(
    names: Sequence[str], known: Sequence[Shape]
) -> Iterator[Iterator[tuple[Shape, ...]]]:
    """Shapes for the tensors called `names`. One accepted member of a group is enough.

    `known` holds the shapes that a sample fixes. They leave room for only one group.
    """
    if known or not names:
        yield _completions(names, known)
        return
    for shape in _ALIKE:
        yield iter([(shape,) * len(names)])
    if len(names) == 1:
        return
    for pair in _PAIRS:
        yield _with_rest(pair, names[2:])
    for (common, own), position in product(_BROADCASTS, range(min(len(names), 4))):
        yield iter(
            [tuple(own if at == position else common for at in range(len(names)))]
        )


def _with_rest(
    first: tuple[Shape, ...], names: Sequence[str]
) -> Iterator[tuple[Shape, ...]]:
    return ((*first, *rest) for rest in _completions(names, first))


def _completions(
    names: Sequence[str], known: Sequence[Shape]
) -> Iterator[tuple[Shape, ...]]:
    near = _near(known)
    vectors_first = sorted(near, key=lambda shape: len(shape) != 1 or shape == (1,))
    pools = [vectors_first if _PER_CHANNEL.search(name) else near for name in names]
    if len(names) > 1:
        yield from ((shape,) * len(names) for shape in pools[0])
    yield from islice(product(*pools), _MAX_PER_GROUP)
