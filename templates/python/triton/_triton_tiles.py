"""How a Triton kernel finds its tile of rows and columns, and reads, writes and reduces it.

- An operand is `(pointer, three strides across rows, the stride along a row)`, or None if
  this call has no use for it. The compiler drops the work that leads to or from a None.
- An output that a call may sum also says over what, as a `Sum`. If it is summed, each
  program writes one part, and the first stride is that between parts.
- `sizes` is `(number of rows, middle size, inner size, length of a row)`.
- `rows` is `(three indices, mask)`, and `columns` is `(index, mask)`.
- On a GPU a masked load gives any value at all, so every reduction applies the masks again.
"""

import triton
import triton.language as tl

from ._triton_maths import (
    check,
    device_function,
    divide,
    held,
    largest_in_rows,
    masked,
    maximum,
    minimum,
    number,
    real,
    stored_as,
    sum_along,
)
from ._triton_plans import Sum

_NEVER = tl.constexpr(Sum.NEVER.value)
_ALL = tl.constexpr(Sum.ALL.value)
_ROWS = tl.constexpr(Sum.ROWS.value)
_LONG_ROWS = tl.constexpr(Sum.LONG_ROWS.value)


@device_function
def rows_of(sizes, tile, ROWS: tl.constexpr, INDEX: tl.constexpr):
    row = tile.to(INDEX) * ROWS + tl.arange(0, ROWS)[:, None]
    plane = row // sizes[2]
    return plane // sizes[1], plane % sizes[1], row % sizes[2], row < sizes[0]


@device_function
def columns_of(sizes, block, COLUMNS: tl.constexpr, INDEX: tl.constexpr):
    column = tl.arange(0, COLUMNS)[None, :].to(INDEX) + tl.cast(block, INDEX) * COLUMNS
    return column, column < sizes[3]


@device_function
def tile_and_block(sizes, COLUMNS: tl.constexpr):
    """Where no row is reduced, each block of a row has a program of its own."""
    num_blocks = (sizes[3] - 1) // COLUMNS + 1
    return tl.program_id(0) // num_blocks, tl.program_id(0) % num_blocks


@device_function
def column_at(index, sizes, rows, IS_USED: tl.constexpr):
    """One column of each row. As in ATen, a wrong index fails an assertion on the device."""
    column = number(index).to(tl.int64)
    is_inside = (column >= 0) & (column < sizes[3])
    if IS_USED:
        check(is_inside | ~rows[3])
    return column, is_inside


@device_function
def _start(operand, rows):
    offset = rows[0] * operand[1] + rows[1] * operand[2] + rows[2] * operand[3]
    return operand[0] + offset


@device_function
def load(operand, rows, columns):
    value = real(0)
    if operand is not None:
        place = _start(operand, rows) + columns[0] * operand[4]
        mask = rows[3] & columns[1]
        value = masked(held(tl.load(place, mask)), mask)
    return value


@device_function
def load_row_value(operand, rows):
    value = real(0)
    if operand is not None:
        value = masked(held(tl.load(_start(operand, rows), rows[3])), rows[3])
    return value


@device_function
def store(operand, value, rows, columns):
    if operand is not None:
        place = _start(operand, rows) + columns[0] * operand[4]
        tl.store(place, stored_as(value, place.dtype.element_ty), rows[3] & columns[1])


@device_function
def store_row_value(operand, value, rows):
    if operand is not None:
        place = _start(operand, rows)
        tl.store(place, stored_as(value, place.dtype.element_ty), rows[3])


@device_function
def row_sum(total, value, columns):
    return total + sum_along(tl.where(columns[1], real(value), 0), 1)


@device_function
def row_sum_to(total, value, columns, IS_SUMMED: tl.constexpr):
    """A row that has nothing to sum holds copies of one value, and only the first counts."""
    counts = columns[1]
    if not IS_SUMMED:
        counts = columns[0] == 0
    return row_sum(total, value, (columns[0], counts))


@device_function
def row_amax(largest, value, columns):
    padded = tl.where(columns[1], real(value), float("-inf"))
    return maximum(largest, largest_in_rows(padded))


@device_function
def row_amin(smallest, value, columns):
    padded = tl.where(columns[1], -1 * real(value), float("-inf"))
    return minimum(smallest, -1 * largest_in_rows(padded))


@device_function
def row_first(place, holds, columns):
    own = tl.where(number(holds) != 0, real(columns[0]), float("inf"))
    return row_amin(place, own, columns)


@device_function
def accumulate(operand, total, value, rows, columns, turn):
    """For an output that a call may sum. It stores the value, or adds it to `total`."""
    if operand is not None:
        term = tl.where(rows[3] & columns[1], real(value), 0)
        if operand[5] == _NEVER:
            store(operand, value, rows, columns)
        elif operand[5] == _LONG_ROWS:
            # Their totals do not fit in registers. No other program has this memory.
            place = _own_part(operand) + columns[0]
            before = tl.load(place, mask=columns[1] & (turn > 0), other=0)
            tl.store(place, before + sum_along(term, 0), columns[1])
            tl.debug_barrier()  # Another thread may read it in the next turn.
        else:
            total += term
    return total


@device_function
def _own_part(operand):
    return operand[0] + tl.program_id(0).to(tl.int64) * operand[1]


@device_function
def store_total(operand, total):
    """This program's part of a sum, which `add_up` finishes."""
    if operand is not None:
        if operand[5] == _ALL:
            _store_part(operand, sum_along(sum_along(total, 1), 0))
        elif operand[5] == _ROWS:
            _store_part(operand, sum_along(total, 0))


@device_function
def _store_part(operand, part):
    tl.store(_own_part(operand) + tl.arange(0, part.shape[1])[None, :], part)


@device_function
def _add_up_one(job, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    parts, result, num_parts, width, length, divisor = job
    column = tl.program_id(0).to(tl.int64) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    total = tl.full((ROWS, COLUMNS), 0, tl.float32)
    first = tl.full((), 0, tl.int64)
    while first < num_parts:
        part = first + tl.arange(0, ROWS)[:, None]
        is_inside = (part < num_parts) & (column < length)
        total += tl.load(parts + part * width + column, mask=is_inside, other=0)
        first += ROWS
    value = divide(sum_along(total, 0), divisor)
    tl.store(
        result + column, stored_as(value, result.dtype.element_ty), column < length
    )


@triton.jit
def add_up(jobs, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    """Finishes every sum of a kernel. With no atomics, the result is the same each time."""
    for position in tl.static_range(len(jobs)):
        _add_up_one(jobs[position], ROWS, COLUMNS)
