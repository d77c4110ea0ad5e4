"""How a vector reaches memory on a CPU."""

import math
from enum import Enum, auto
from typing import NamedTuple

from derivgen.kernel.buffers import MAX_COMPONENTS, component_dims
from derivgen.kernel.ir import (
    Axis,
    Buffer,
    Expr,
    Kind,
    Load,
    Size,
    Store,
    Term,
    coefficient,
    in_order,
    op,
    operands_of,
    rewritten,
    terms_of,
)
from derivgen.kernel.loops import Kernel

_TURNS_AHEAD = 16  # A whole batch of rows.


class Way(Enum):
    SINGLE = auto()  # One element, for every lane.
    ALONG = auto()  # Side by side in a typical call.
    COMPONENTS = auto()  # A few elements apart, with other accesses between them.
    APART = auto()  # Evenly spaced.
    RECORDS = auto()  # A component of rows that an index picks.
    SCATTERED = auto()


class Access(NamedTuple):
    way: Way
    buffer: Buffer
    offset: Size  # Of the first lane, or of its first component.
    step: Size = 0  # To the next lane, or to the next component.
    num_components: int = 1
    component: int = 0
    mask: Term = True

    @property
    def row(self) -> tuple[Buffer, Size, int, Term]:
        """What the accesses to one row of components share."""
        return self.buffer, self.offset, self.num_components, self.mask


def access_of(item: Load | Store, vector: Axis | None, kernel: Kernel) -> Access:
    buffer, offset = item.buffer, item.offset
    line = coefficient(offset, vector) if vector is not None else (0, offset)
    is_plain = item.mask is True if isinstance(item, Load) else not item.combiner
    if not line:
        count = math.prod(component_dims(buffer.shape))
        terms = dict(terms_of(offset))
        component = terms.pop((), 0) % count
        is_record = count > 1 and not any(factor % count for factor in terms.values())
        is_whole = is_plain if isinstance(item, Load) else item.combiner == "sum"
        if is_record and is_whole and buffer.kind is Kind.REAL:
            return Access(Way.RECORDS, buffer, offset - component, 1, count, component)
        return Access(Way.SCATTERED, buffer, offset)
    step, rest = line
    if step == 0:
        return Access(Way.SINGLE, buffer, offset)
    (monomial, count), *others = terms_of(step).items()
    is_unit = not others and (
        not monomial or (len(monomial) == 1 and monomial[0] in kernel.unit_strides)
    )
    if is_unit and count == 1:
        return Access(Way.ALONG, buffer, offset, step)
    if (
        is_unit
        and (is_plain or isinstance(item, Load))
        and 1 < count <= MAX_COMPONENTS
        and buffer.kind is Kind.REAL
    ):
        unit: Size = monomial[0] if monomial else 1
        component = terms_of(rest).get(monomial, 0) % count
        first, mask = offset - component * unit, getattr(item, "mask", True)
        return Access(Way.COMPONENTS, buffer, first, unit, count, component, mask)
    return Access(Way.APART, buffer, offset, step)


def turns_ahead(offset: Size, axis: Axis, stop: Expr) -> Term:
    """Where an access by index will be a few turns of `axis` from now. It is only prefetched."""
    later = axis + _TURNS_AHEAD

    def moved(item: Expr, operands: list[Term]) -> Term:
        if operands_of(item, "checked"):
            return operands[0]
        if operands_of(item, "where"):  # Indices are seldom negative.
            return operands[1]
        if isinstance(item, Load):
            operands[1] = op("and", operands[1], op("is_nonnegative", stop - 1 - later))
        return later if item is axis else item.over(operands)

    return rewritten(offset, moved, lambda item: axis not in item.axes)


def is_by_listed_index(offset: Size, axis: Axis) -> bool:
    """Whether it goes by indices that are read straight from memory, along `axis` alone."""
    parts = in_order([offset], lambda at: at.is_uniform)
    loads = [item for item in parts if isinstance(item, Load)]
    is_plain = all(at.is_uniform or at.kind is not Kind.REAL for at in parts)
    inner = in_order(part for load in loads for part in load.parts)
    is_listed = all(at.axes == {axis} and at not in inner for at in loads)
    return bool(loads) and is_plain and is_listed
