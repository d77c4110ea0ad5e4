"""How a Triton kernel finds its tile of rows and columns, and reads, writes and combines it.

- A tensor is a pointer, or None if this call has no use for it. The compiler drops the work
  that leads to or from a None.
- The leading dimensions are three loops, and a tensor's `steps` are its strides along them.
- A loop goes over blocks. If programs share it, each starts at its `share`, and then skips
  the others' blocks. A `turn` is `(block, first block, number of blocks, distance between)`.
- Each loop of a tile has its own `SIZE` of block.
- A loop's state is in memory of the program's own, and a barrier follows each write.
- On a GPU a masked load gives any value at all, so every reduction applies the masks again.
"""

import inspect

import triton
import triton.language as tl

from ._triton_maths import (
    device_function,
    largest_along,
    libdevice,
    masked,
    maximum,
    real,
    stored_as,
    sum_along,
    widened,
)


def jit(kernel):
    """Triton would compile anew when a count becomes 1 or a multiple of 16."""
    names = inspect.signature(kernel).parameters
    counts = [name for name in names if name.startswith("num_")]
    if triton.knobs.runtime.interpret:
        from ._triton_interpreter import range_of

        kernel.__globals__["range"] = range_of
    return triton.jit(kernel, do_not_specialize=counts)


@device_function
def rows_of(block, extent, SIZE: tl.constexpr, INDEX_TYPE: tl.constexpr):
    row = tl.cast(block, INDEX_TYPE) * SIZE + tl.arange(0, SIZE)[:, None]
    return row, row < extent


@device_function
def columns_of(block, extent, SIZE: tl.constexpr, INDEX_TYPE: tl.constexpr):
    column = tl.cast(block, INDEX_TYPE) * SIZE + tl.arange(0, SIZE)[None, :]
    return column, column < extent


@device_function
def along(leading, steps):
    return leading[0] * steps[0] + leading[1] * steps[1] + leading[2] * steps[2]


@device_function
def _places(tensor, offset, mask):
    """Pointers and a mask of one shape."""
    return tl.broadcast(
        tensor + (tl.full((1, 1), 0, tl.int32) + offset),
        tl.full((1, 1), 1, tl.int1) & mask,
    )


@device_function
def _loaded(tensor, offset, is_inside, is_read):
    """Zero where it is not read."""
    value = tl.full((1, 1), 0, tl.int32)
    if tensor is not None:
        place, mask = _places(tensor, offset, is_inside)
        if is_read is None:
            value = tl.load(place, mask)
        else:
            place, wanted = tl.broadcast(place, mask & is_read)
            value = tl.load(place, wanted, other=0)
    return value


@device_function
def load(tensor, offset, is_inside, is_read=None):
    return masked(widened(_loaded(tensor, offset, is_inside, is_read)), is_inside)


@device_function
def load_integer(tensor, offset, is_inside, is_read=None):
    return masked(_loaded(tensor, offset, is_inside, is_read).to(tl.int64), is_inside)


@device_function
def load_truth(tensor, offset, is_inside, is_read=None):
    return masked(_loaded(tensor, offset, is_inside, is_read) != 0, is_inside)


@device_function
def store(tensor, offset, is_inside, value):
    if tensor is not None:
        place, mask = _places(tensor, offset, is_inside)
        tl.store(place, stored_as(value, tensor.dtype.element_ty), mask)


@device_function
def add_at(tensor, offset, is_inside, value):
    if tensor is not None:
        place, mask = _places(tensor, offset, is_inside)
        tl.atomic_add(place, real(value), mask, sem="relaxed")


@device_function
def _start(SHAPE: tl.constexpr, COMBINER: tl.constexpr):
    return tl.full(SHAPE, 0.0 if COMBINER == "sum" else float("-inf"), tl.float32)


@device_function
def _combined(first, second, COMBINER: tl.constexpr):
    return first + second if COMBINER == "sum" else maximum(first, second)


@device_function
def _reduced(x, AXIS: tl.constexpr, COMBINER: tl.constexpr):
    return sum_along(x, AXIS) if COMBINER == "sum" else largest_along(x, AXIS)


@device_function
def rescaled(peak, total, term):
    """One more block of a row's maximum, and of the sum of `exp(term - maximum)`.

    An infinite maximum shifts nothing, until `shifted_by` has the formula's own shift.
    """
    higher = maximum(peak, largest_along(real(term), 1))
    shift = _finite(higher)
    scale = libdevice.exp(tl.where(higher == float("inf"), 0, peak - shift))
    return higher, total * scale + libdevice.exp(term - shift)


@device_function
def _finite(peak):
    return tl.where(tl.abs(peak) == float("inf"), 0, peak)


@device_function
def shifted_by(total, peak, shift):
    return total * libdevice.exp(_finite(peak) - shift)


@device_function
def _folded(
    tile, is_inside, DOWN: tl.constexpr, ACROSS: tl.constexpr, COMBINER: tl.constexpr
):
    """Combines the lanes that have one place in memory. The first of them will write it."""
    mask = tl.full((1, 1), 1, tl.int1) & is_inside
    if DOWN:
        mask = mask & (tl.arange(0, mask.shape[0])[:, None] == 0)
        tile = _reduced(tile, 0, COMBINER)
    if ACROSS:
        mask = mask & (tl.arange(0, mask.shape[1])[None, :] == 0)
        tile = _reduced(tile, 1, COMBINER)
    return tile, mask


@device_function
def combine_into(
    tensor,
    offset,
    is_inside,
    value,
    is_begun,
    DOWN: tl.constexpr,
    ACROSS: tl.constexpr,
    COMBINER: tl.constexpr,
):
    """For memory that no other program writes. Unless it `is_begun`, it holds nothing yet."""
    start = _start((1, 1), COMBINER)
    term = tl.where(is_inside, real(value), start)
    part, mask = _folded(term, is_inside, DOWN, ACROSS, COMBINER)
    place, mask = _places(tensor, offset, mask)
    before = tl.where(mask & is_begun, tl.load(place, mask & is_begun), start)
    tl.store(place, _combined(before, part, COMBINER), mask)
    tl.debug_barrier()  # Another thread may read it in the next turn.


@device_function
def combine(
    tensor, offset, is_inside, value, total, parts, turns, COMBINER: tl.constexpr
):
    """Combines `value` into this program's part of a total, which `add_up` finishes.

    If `parts` is None, this call only stores it. Else that has where the parts begin, the
    step between them along each loop, and whether the part is held in `total` until the last
    turn, is combined down the tile's rows, is combined across its columns, and has been filled.
    """
    if parts is None:
        store(tensor, offset, is_inside, value)
    else:
        first = tl.cast(parts[0], tl.int64)
        current, is_last = first, tl.full((), 1, tl.int1)
        for loop in tl.static_range(len(turns)):
            first += tl.cast(turns[loop][1], tl.int64) * parts[1][loop]
            current += tl.cast(turns[loop][0], tl.int64) * parts[1][loop]
            is_last = is_last & (turns[loop][2] - turns[loop][0] <= turns[loop][3])
        if parts[2]:
            term = tl.where(is_inside, real(value), _start(total.shape, COMBINER))
            total = _combined(total, term, COMBINER)
            if is_last:
                part, mask = _folded(total, is_inside, parts[3], parts[4], COMBINER)
                store(tensor + first, offset, mask, part)
        else:
            combine_into(
                tensor + first,
                offset,
                is_inside,
                value,
                (current != first) | parts[5],
                parts[3],
                parts[4],
                COMBINER,
            )
    return total


@device_function
def _added_up(parts, count, length, column, ROWS: tl.constexpr, COMBINER: tl.constexpr):
    start = _start((ROWS, column.shape[1]), COMBINER)
    total, first = start, tl.full((), 0, tl.int64)
    while first < count:
        part = first + tl.arange(0, ROWS)[:, None]
        is_inside = (part < count) & (column < length)
        term = tl.load(parts + part * length + column, is_inside)
        total = _combined(total, tl.where(is_inside, term, start), COMBINER)
        first += ROWS
    return _reduced(total, 0, COMBINER)


@device_function
def load_total(parts, count, COMBINER: tl.constexpr):
    """A total of one element, which no `add_up` has finished."""
    return _added_up(parts, count, 1, tl.full((1, 1), 0, tl.int32), 512, COMBINER)


@device_function
def _finish(job, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    column, is_inside = columns_of(tl.program_id(0), job[3], COLUMNS, tl.int64)
    total = _added_up(job[0], job[2], job[3], column, ROWS, "max" if job[4] else "sum")
    store(job[1], column, is_inside, total)


@triton.jit
def add_up(jobs, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    """With no atomics, the result is the same each time.

    A job has the parts, the result, their number, its length, and whether it is a maximum.
    """
    for position in tl.static_range(len(jobs)):
        _finish(jobs[position], ROWS, COLUMNS)
