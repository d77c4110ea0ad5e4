"""Takes short rows a batch at a time, with one lane for each row between its passes.

Row by row, each reduction would end with a wait for a single number, and `sqrt` or `log`
would use a whole vector on that.
"""

from collections.abc import Iterable
from typing import NamedTuple

from derivgen.kernel.ir import Expr, Kind, Op, Scan, Term, in_order
from derivgen.kernel.loops import (
    SHORT_ROW,
    Begin,
    Block,
    Let,
    Loop,
    Stage,
    flattened,
    roots_of,
)


class Phase(NamedTuple):
    """Runs for each row of a batch before the next does."""

    across: list[Expr]  # What is worked out before it, for all the rows at once.
    given: list[Expr]  # It reads its row's lane of these.
    body: Block


def phases_of(loop: Loop) -> list[Phase]:
    """None, unless the loop's turns are rows that may be short and that are reduced."""
    passes = [item for item in loop.body if isinstance(item, Loop)]
    begun = [item.reduction for item in loop.body if isinstance(item, Begin)]
    is_long = any(isinstance(at.extent, int) and at.extent > SHORT_ROW for at in passes)
    has_scans = any(isinstance(item, Scan) for item in begun)
    if not begun or has_scans or is_long or not all(at.is_vector for at in passes):
        return []
    lets = [item.value for item in loop.body if isinstance(item, Let)]
    inner = {item.axis for item in flattened(loop.body) if isinstance(item, Loop)}
    across: set[Expr] = {*begun}
    for item in in_order(roots_of(loop.body), lambda at: loop.axis not in at.axes):
        own = [part for part in item.parts if loop.axis in part.axes]
        is_maths = isinstance(item, Op) and item.kind is not Kind.INTEGER
        if is_maths and own and across.issuperset(own) and inner.isdisjoint(item.axes):
            across.add(item)
    numbers = {item for item in across if item.kind is Kind.REAL}

    def needed(roots: Iterable[Term], known: set[Expr]) -> list[Expr]:
        return in_order(roots, lambda at: at in known or loop.axis not in at.axes)

    phases, done = [], set[Expr]()
    for block in _cut(loop.body):
        stages = (at for at in flattened(block) if isinstance(at, Stage))
        staged = {at.value for at in stages if at.is_read}
        found = needed(roots_of(block), numbers | staged)
        given = [item for item in found if item in numbers]
        new = [at for at in needed(given, done | {*begun}) if at in across - done]
        done.update(new)
        first = [Let(item) for item in lets if item in found and item not in numbers]
        named = [item for item in new if item in lets or item in given]
        phases.append(Phase(named, given, (*first, *block)))
    return phases


def _cut(body: Block) -> list[Block]:
    """After each pass that a reduction ends with. It leaves out the names."""
    blocks: list[Block] = [()]
    for item in body:
        blocks[-1] += () if isinstance(item, Let) else (item,)
        if isinstance(item, Loop) and any(isinstance(at, Begin) for at in blocks[-1]):
            blocks.append(())
    return list(filter(None, blocks))
