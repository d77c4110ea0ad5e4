"""Running totals along one loop, such as those of `cumsum`.

`DIM` is the dimension of the tile that they run along, or None if the loop takes one step at a
time. The totals go to `rows`, which is memory of the program's own. That is None where the tile
holds them all, and each lane reads only its own.
"""

import triton
import triton.language as tl

from ._triton_maths import device_function, libdevice, real, sum_along


@device_function
def _add(first, second):
    return first + second


@device_function
def _multiply(first, second):
    return first * second


@device_function
def _add_logarithms(first, second):
    larger = tl.maximum(first, second, propagate_nan=tl.PropagateNan.ALL)
    gap = tl.where(first == second, 0.0, -1 * tl.abs(first - second))  # Or inf - inf.
    return larger + libdevice.log1p(libdevice.exp(gap))


if triton.knobs.runtime.interpret:
    from ._triton_interpreter import scan_along
else:

    @triton.jit
    def scan_along(
        x, DIM: tl.constexpr, COMBINER: tl.constexpr, IS_REVERSED: tl.constexpr
    ):
        if COMBINER == "sum":
            result = tl.associative_scan(x, DIM, _add, IS_REVERSED)
        elif COMBINER == "prod":
            result = tl.associative_scan(x, DIM, _multiply, IS_REVERSED)
        else:
            result = tl.associative_scan(x, DIM, _add_logarithms, IS_REVERSED)
        return result


@device_function
def scanned(
    before, term, DIM: tl.constexpr, COMBINER: tl.constexpr, IS_REVERSED: tl.constexpr
):
    """The totals of one more block, given those of the block before."""
    carried, totals = tl.broadcast(before, real(term))
    if DIM is not None:
        lane = tl.expand_dims(tl.arange(0, before.shape[DIM]), 1 - DIM)
        is_last = lane == (0 if IS_REVERSED else before.shape[DIM] - 1)
        carried = sum_along(tl.where(is_last, before, 0), DIM)
        totals = scan_along(totals, DIM, COMBINER, IS_REVERSED)
    if COMBINER == "sum":
        totals = _add(carried, totals)
    elif COMBINER == "prod":
        totals = _multiply(carried, totals)
    else:
        totals = _add_logarithms(carried, totals)
    return totals


@device_function
def _places(rows, tile, DIM: tl.constexpr, index, length):
    NUM_ROWS: tl.constexpr = 1 if DIM == 0 else tile.shape[0]
    NUM_COLUMNS: tl.constexpr = 1 if DIM == 1 else tile.shape[1]
    row = (
        tl.cast(tl.program_id(0), tl.int64) * NUM_ROWS + tl.arange(0, NUM_ROWS)[:, None]
    )
    offset = (row * length + index) * NUM_COLUMNS + tl.arange(0, NUM_COLUMNS)[None, :]
    is_inside = tl.full((1, 1), 1, tl.int1) & (index >= 0) & (index < length)
    return tl.broadcast(rows + offset, is_inside)


@device_function
def put_item(rows, tile, DIM: tl.constexpr, index, length):
    if rows is not None:
        place, mask = _places(rows, tile, DIM, index, length)
        tl.store(place, tile, mask)


@device_function
def get_item(rows, tile, DIM: tl.constexpr, index, length):
    if rows is None:
        item = tile
    else:
        place, mask = _places(rows, tile, DIM, index, length)
        item = tl.load(place, mask, other=0)
    return item


@device_function
def wait_for(rows):
    if rows is not None:
        tl.debug_barrier()
