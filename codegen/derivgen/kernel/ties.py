"""Keeps `value == amax(value)` true somewhere, where a kernel computes `value` twice.

Element-wise work gives the same bits each time. A sum does only if its loops are the same.
"""

from collections.abc import Iterator, Sequence
from itertools import permutations

from derivgen.kernel.facts import facts
from derivgen.kernel.ir import Op, Reduce, Store, Term, in_order
from derivgen.kernel.loops import Block, Kernel, Loop, Update
from derivgen.kernel.schedule import expressions_of

_REASON = "it would add up a compared value in two orders"


def require_ties_hold(stores: Sequence[Store], kernels: Sequence[Kernel]) -> None:
    """`kernels` were built from `stores`."""
    tied: set[Reduce] = set()
    for item in expressions_of(stores):
        is_test = isinstance(item, Op) and item.name in ("eq", "ne")
        for value, extreme in permutations(item.operands if is_test else (), 2):
            if _is_extreme(extreme) and (candidates := _sums(extreme)):
                facts().require(_sums(value) <= candidates, _REASON)
                tied |= _sums(value)
    loops = [pair for kernel in kernels if tied for pair in _loops(kernel.body, ())]
    for total in tied:
        orders = {
            tuple((at.axis, at.extent, at.is_vector) for at in nest[-len(own.bound) :])
            for own, nest in loops
            if (own.axes, {*own.bound}) == (total.axes, {*total.bound})
        }
        facts().require(len(orders) < 2, _REASON)


def _is_extreme(term: Term) -> bool:
    while isinstance(term, Op) and term.name in ("neg", "rounded"):
        term = term.operands[0]
    name = term.combiner if isinstance(term, Reduce) else getattr(term, "name", None)
    return name in ("max", "maximum", "minimum")


def _sums(term: Term) -> set[Reduce]:
    found = (item for item in in_order([term]) if isinstance(item, Reduce))
    return {item for item in found if item.combiner != "max"}


def _loops(
    block: Block, nest: tuple[Loop, ...]
) -> Iterator[tuple[Reduce, tuple[Loop, ...]]]:
    """Each sum, with the loops that its terms are added in."""
    for item in block:
        if isinstance(item, Loop):
            yield from _loops(item.body, (*nest, item))
        elif isinstance(item, Update) and item.reduction.combiner not in (
            "max",
            "copy",
        ):
            yield item.reduction, nest
