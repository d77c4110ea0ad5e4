"""Cuts a loop whose maths is one long chain, as in `log1p(exp(x))`, into short loops.

A processor looks only so far ahead, and then cannot overlap one vector's work with the next's.
"""

from collections.abc import Collection
from typing import NamedTuple

from derivgen.kernel.ir import TRANSCENDENTAL, Expr, Op, Term, in_order
from derivgen.kernel.loops import Block, Let, Loop, Stage, Statement, roots_of

_MAX_HELD = 6


class Link(NamedTuple):
    body: Block
    held: list[Expr]  # What it leaves for the later ones.


def links_of(loop: Loop) -> list[Link]:
    """Each runs over a short stretch of the loop's range before the next does."""
    if not loop.is_vector or any(isinstance(item, Loop) for item in loop.body):
        return [Link(loop.body, [])]
    staged = {at.value for at in loop.body if isinstance(at, Stage) and at.is_read}

    def is_there(item: Expr) -> bool:
        return item in staged or loop.axis not in item.axes

    roots = roots_of(loop.body)
    before: dict[Expr, set[Expr]] = {}  # The long functions that each waits for.
    for item in in_order(roots, is_there):
        parts = () if is_there(item) else item.parts
        before[item] = set().union(*(before[at] for at in parts))
        before[item].update(at for at in parts if _is_long(at) and not is_there(at))
    waiting = set().union(*(own for item, own in before.items() if _is_long(item)))
    links, held = [], set[Expr]()
    while waiting and len(held) + len(waiting) <= _MAX_HELD:
        ready = [at for at in before if at in waiting and before[at] <= held]
        links.append(Link(_needed(loop.body, ready, held, is_last=False), ready))
        held.update(ready)
        waiting -= held
    return [*links, Link(_needed(loop.body, roots, held, is_last=True), [])]


def _is_long(item: Expr) -> bool:
    return isinstance(item, Op) and item.name in TRANSCENDENTAL


def _needed(
    body: Block, roots: Collection[Term], held: set[Expr], is_last: bool
) -> Block:
    needed = set(in_order(roots, held.__contains__)) - held

    def is_kept(item: Statement) -> bool:
        if isinstance(item, Let) or (isinstance(item, Stage) and item.is_read):
            return item.value in needed
        return is_last

    return tuple(filter(is_kept, body))
