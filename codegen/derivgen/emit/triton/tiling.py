"""The GPU's schedule: which loops of a kernel make a tile, and which its programs share."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import TypeAlias

from derivgen.kernel.ir import LEADING, Axis, Condition, Reduce, Size, Store
from derivgen.kernel.loops import Begin, Block, Kernel, Let, Loop, Stage, Update

# The leading dimensions take a loop for each run of them that has one stride.
NUM_RUNS = 3


class Role(Enum):
    SINGLE = "SINGLE"  # One iteration at a time.
    ROWS = "ROWS"
    COLUMNS = "COLUMNS"


@dataclass(frozen=True)
class Tiled:
    """A loop over blocks. The passes along one row are equal, whatever their bodies."""

    axis: Axis
    extent: Size
    run: int | None  # Of the leading dimensions, outermost first.
    role: Role
    level: int | None  # Its depth, if programs share it.
    wanted: Condition = field(compare=False)
    body: Body = field(compare=False)


Item: TypeAlias = Let | Begin | Update | Stage | Store | Tiled
Body: TypeAlias = tuple[Item, ...]


def tiled(kernel: Kernel) -> Body:
    ending = [at for at in kernel.body if isinstance(at, Store) and at.combiner]
    totals = [at for at in ending if isinstance(at.value, Reduce)]
    body = _with_roles(kernel.body, totals)
    return _shared(body, 0, _free_depth(body))


def placed(
    body: Body, nest: tuple[Tiled, ...] = ()
) -> Iterator[tuple[Item, tuple[Tiled, ...]]]:
    """Each statement, with the loops around it."""
    for item in body:
        yield item, nest
        if isinstance(item, Tiled):
            yield from placed(item.body, (*nest, item))


def _with_roles(block: Block, totals: Sequence[Store]) -> Body:
    """A total of everything is combined where its terms are, so that programs can share them."""
    body: list[Item] = []
    for item in block:
        match item:
            case Loop():
                body.append(_loop(item, _with_roles(item.body, totals)))
            case Update(reduction) if own := [
                at for at in totals if at.value is reduction
            ]:
                body += (at._replace(value=reduction.body) for at in own)
            case Begin(value) | Let(value) if any(at.value is value for at in totals):
                pass
            case _ if not any(item is at for at in totals):
                body.append(item)
    return tuple(body)


def _loop(loop: Loop, body: Body) -> Tiled:
    """A vector is a tile's columns, and a loop around nothing but vectors is its rows."""
    assert isinstance(loop.axis, Axis)
    is_vector = loop.is_vector
    for run in reversed(range(NUM_RUNS)) if loop.extent is LEADING else [None]:
        inner = {item.role for item in body if isinstance(item, Tiled)}
        role = Role.ROWS if inner == {Role.COLUMNS} else Role.SINGLE
        role = Role.COLUMNS if is_vector else role
        whole = Tiled(loop.axis, loop.extent, run, role, None, True, body)
        body, is_vector = (whole,), False
    return replace(whole, wanted=loop.wanted)


def _free_depth(body: Body) -> int:
    """How deep every iteration is independent: nothing is reduced or stored around it."""
    loops = [item for item in body if isinstance(item, Tiled)]
    if not loops or not all(isinstance(item, Let | Tiled) for item in body):
        return 0
    return 1 + min(_free_depth(loop.body) for loop in loops)


def _shared(body: Body, level: int, depth: int) -> Body:
    return tuple(
        (
            replace(item, level=level, body=_shared(item.body, level + 1, depth))
            if isinstance(item, Tiled) and level < depth
            else item
        )
        for item in body
    )
