"""Plans the launches of Triton kernels: the tile of each, and the parts of its totals."""

import ctypes
import math
import operator
from typing import NamedTuple

import torch

from ._host import REALS, Argument, real, stride
from ._patterns import concrete, traced
from ._plans import STARTS, Memory, require

TILE = 2048  # In elements.
ROW_BLOCK = 8192  # The longest block of a row that is reduced.
ELEMENTS_PER_WARP = 512
MAX_WARPS = 16
# With components, those three sizes are up to this much smaller: twice for 8 accesses.
COMPONENTS = 8
NUM_SUMMING_PROGRAMS = 512
MAX_PARTS = 2**24  # In elements, unless there is only one part.
MAX_NARROW_OFFSET = 2**30
ACROSS = 32  # The columns of a tile whose rows are scanned.
# A program takes a state's turns one by one, so each waits for memory. Many threads hide that.
STATE_ELEMENTS_PER_WARP = 64
NUM_STATE_PROGRAMS = 4096
# Past this many elements in a turn of one program, ATen is faster unless there are many.
MAX_TURN, MANY_PROGRAMS = 2**16, 64

SINGLE, ROWS, COLUMNS = range(3)


class Loop(NamedTuple):
    extent: int | None  # None for a run of the leading dimensions that is not needed.
    role: int
    level: int | None  # Its depth, if programs share it.
    inner: tuple = ()  # The loops within it that make a tile with it, by number.


class Scratch(NamedTuple):
    """Memory of which each program has its own."""

    size: int
    dtype: torch.dtype
    lanes: tuple = ()  # It is this size for each place in a block of these loops.
    unless_whole: int | None = None  # None is needed if this loop has one block.


class Total(NamedTuple):
    """A store that combines, if its tensor was allocated for that."""

    place: int  # Of its tensor among the operands.
    steps: (
        tuple  # Each loop around it, by number, with the step in memory that it takes.
    )


class Constant(NamedTuple):
    """Triton compiles it into the kernel."""

    value: object


class Launch(NamedTuple):
    name: str
    num_programs: int
    num_warps: int
    operands: list


def can_compute(dtypes):
    return torch.float64 not in dtypes


def runs_of(leading, count, *tensors):
    """The leading dimensions as `count` runs, outermost first: each one's size and last dimension.

    Each of `tensors` comes with the number of its other dimensions.
    """

    def steps(dim):
        return [stride(tensor, dim - num_others) for tensor, num_others in tensors]

    dims = [dim for dim in range(-1, -len(leading) - 1, -1) if leading[dim] > 1]
    # As the first tensor that has them all lies in memory.
    if whole := [at for at in zip(*map(steps, dims), strict=True) if all(at)]:
        dims = [dim for _, dim in sorted(zip(whole[0], dims, strict=True))]
    runs = []
    for dim in dims:
        if runs and steps(dim) == [step * runs[0][0] for step in steps(runs[0][1])]:
            runs[0] = runs[0][0] * leading[dim], runs[0][1]
        else:
            runs.insert(0, (leading[dim], dim))
    require(len(runs) <= count)
    runs = runs or [(1, None)]
    return [(None, None)] * (count - len(runs)) + runs


def steps_of(runs, tensor, num_others):
    return tuple(
        0 if dim is None else stride(tensor, dim - num_others) for _, dim in runs
    )


# Totals.


def _is_total(tensor):
    return type(tensor) is Memory and (tensor.start is not None or tensor.parts)


def _more_parts(tensor, count, needs_start):
    """Where they begin. `add_up` will write all of the tensor, so that needs no start."""
    parts = tensor.parts = tensor.parts or Memory((0,), (1,), torch.float32)
    first = parts.sizes[0]
    parts.sizes, tensor.start = (first + count * math.prod(tensor.sizes),), None
    if needs_start:
        parts.start = STARTS[1 + tensor.is_max]
    return first


def indexed_sum(call, tensor):
    """What atomics add to, in an order that varies."""
    if type(tensor) is Scratch:
        require(not call.is_deterministic)
        return tensor
    require(not call.is_deterministic or not tensor.is_present)
    if tensor.is_present and tensor.dtype != torch.float32 and not tensor.parts:
        _more_parts(tensor, 1, needs_start=True)
    return getattr(tensor, "parts", None) or tensor


def parts_of(tensor):
    return tensor.parts or tensor


def count_of(tensor):
    """A float, since Triton would compile anew for some integers."""
    return real(math.prod(parts_of(tensor).sizes) // math.prod(tensor.sizes))


def add_up(call, tensors):
    """Finishes the totals among them, in one launch."""
    totals = dict.fromkeys(at for at in tensors if _is_total(at) and at.parts)
    jobs = []
    for tensor in (at for at in totals if not at.is_finished):
        tensor.is_finished, is_max = True, Constant(tensor.is_max)
        length = math.prod(tensor.sizes)
        jobs.append((tensor.parts, tensor, count_of(tensor), length, is_max))
    if jobs:
        length = max(job[3] for job in jobs)
        rows, columns = (64, 32) if length > 1 else (1024, 1)
        operands = [tuple(jobs), rows, columns]
        call.launches.append(Launch("add_up", -(-length // columns), 4, operands))


# Launches.


def _power_above(number, limit):
    """A power of two, which is compiled into the kernel."""
    return operator.index(traced(_rounded_up, number, limit))


def _rounded_up(number, limit):
    return min(1 << max(number - 1, 0).bit_length(), limit)


class _Tiling:
    """No block depends on the extent of the outermost loop, which is the batch's as a rule."""

    def __init__(self, loops, num_accesses, has_state):
        self.loops, self.has_state = loops, has_state
        self.scale = _power_above(-(-num_accesses // 4), COMPONENTS)
        self.used = [loop for loop in loops if loop.extent is not None]
        # The compiler must know of a loop that was merged into the next, or it aligns no load.
        self.idle = [
            loop.extent is None or (loop is not self.used[0] and loop.extent == 1)
            for loop in loops
        ]
        self.sizes = [
            1 if is_idle else self._size(loop)
            for loop, is_idle in zip(loops, self.idle, strict=True)
        ]
        self.blocks = [
            1 if loop.extent is None else -(-loop.extent // size)
            for loop, size in zip(loops, self.sizes, strict=True)
        ]
        self.shares = {}
        for loop, count in zip(loops, self.blocks, strict=True):
            if loop.level is not None:
                self.shares[loop.level] = traced(
                    max, self.shares.get(loop.level, 1), count
                )

    def _size(self, loop):
        """Of its blocks."""
        if loop.role == SINGLE or loop.extent is None:
            return 1
        tile = max(TILE // self.scale, 1)
        if loop.role == COLUMNS:
            limit = ROW_BLOCK // self.scale if loop.level is None else tile
            limit = min(ACROSS, tile) if loop.inner else limit
            is_outermost = loop is self.used[0] and not self.has_state
            return _power_above(tile if is_outermost else loop.extent, limit)
        vectors = [self.loops[at] for at in loop.inner]
        vectors = vectors or [
            at for at in self.loops if at.role == COLUMNS and at.inner
        ]
        rows = max(tile // max(map(self._size, vectors)), 1)
        return _power_above(loop.extent, rows) if self.has_state else rows

    def _tiles(self, lengths):
        """The area of each tile, if the loops have these lengths."""
        for loop, length in zip(self.loops, lengths, strict=True):
            if loop.role != SINGLE:
                yield length * max((lengths[at] for at in loop.inner), default=1)

    def num_warps(self, weight):
        """`weight` is for what else an element takes registers for."""
        share = ELEMENTS_PER_WARP // max(self.scale, weight)
        share = STATE_ELEMENTS_PER_WARP if self.has_state else share
        return min(max(max(self._tiles(self.sizes), default=1) // share, 1), MAX_WARPS)

    def require_worthwhile(self):
        if self.has_state and math.prod(self.shares.values()) < MANY_PROGRAMS:
            extents = [loop.extent for loop in self.loops]
            require(all(area <= MAX_TURN for area in self._tiles(extents)))

    def memory(self, scratch):
        number = scratch.unless_whole
        if number is not None and self.blocks[number] == 1:
            return None
        lanes = (self.sizes[at] for at in scratch.lanes)
        size = math.prod([scratch.size, *lanes, *self.shares.values()])
        return Memory((size,), (1,), scratch.dtype)

    def limit_sums(self, totals, num_elements):
        """A program has a part of its own in each total, so only a few share a loop that is summed."""
        loops = (
            self.loops[at] for item in totals for at, step in item.steps if not step
        )
        summed = {loop.level for loop in loops} - {None}
        others = math.prod(
            count for at, count in self.shares.items() if at not in summed
        )
        most = NUM_STATE_PROGRAMS if self.has_state else NUM_SUMMING_PROGRAMS
        room = traced(min, most // others, MAX_PARTS // traced(max, num_elements, 1))
        for level in sorted(summed, reverse=True):
            self.shares[level] = traced(min, self.shares[level], traced(max, room, 1))
            room //= self.shares[level]

    def parts(self, total, tensor):
        """How `combine` finds this program's part, and what it sums."""
        length, count, covered = math.prod(tensor.sizes), 1, 1
        steps, roles, is_held = [], set(), not self.has_state
        for number, step in reversed(total.steps):
            loop, blocks = self.loops[number], self.blocks[number]
            require(blocks > 0)
            shares = traced(min, self.shares.get(loop.level, 1), blocks)
            steps.insert(0, 0 if step or loop.extent is None else count * length)
            if step:
                covered *= loop.extent
                is_held &= shares == blocks
            elif loop.extent is not None:
                count *= shares
                roles.add(loop.role)
        first = _more_parts(tensor, count, self.has_state or covered != length)
        flags = is_held, ROWS in roles, COLUMNS in roles, self.has_state
        return first, tuple(steps), *map(Constant, flags)

    def operands(self):
        levels = set()
        for number, loop in enumerate(self.loops):
            counts = [self.blocks[number], loop.extent][: 1 + (loop.role != SINGLE)]
            yield from [Constant(1)] * len(counts) if self.idle[number] else counts
            yield from [self.sizes[number]] * (loop.role != SINGLE)
            levels.update([loop.level] * (not self.idle[number]))
        for level, count in sorted(self.shares.items()):
            yield count if level in levels else Constant(1)


def _reach(operand):
    """The largest integer that a kernel makes of it."""
    if not isinstance(operand, Argument):
        return abs(operand) if type(concrete(operand)) is int else 0
    pairs = zip(operand.sizes, operand.strides or (), strict=False)
    return sum((size - 1) * step for size, step in pairs)


def _in_float32(number):
    return ctypes.c_float(number).value


def _for_kernel(operand):
    if type(concrete(operand)) is float:
        return traced(_in_float32, operand)
    if type(operand) is torch.dtype:  # To round to.
        return operand if operand in REALS[:2] else None
    return None if type(operand) is Argument and operand.strides is None else operand


def launch(call, name, operands, loops=(), totals=(), num_accesses=0, has_state=False):
    """`operands` are the first of the kernel's. It adds those for totals, loops and the tile."""
    if not (call.plans_launches or has_state):
        return
    tiling = _Tiling(loops, num_accesses, has_state)
    tiling.require_worthwhile()
    if not call.plans_launches:
        return
    operands = list(map(_for_kernel, operands))
    has_scans = any(type(operand) is Scratch for operand in operands)
    tensors = {
        at.place: operands[at.place] for at in totals if _is_total(operands[at.place])
    }
    add_up(call, [at for place, at in enumerate(operands) if place not in tensors])
    summed = [total for total in totals if total.place in tensors]
    tiling.limit_sums(summed, sum(math.prod(tensors[at.place].sizes) for at in summed))
    for total in totals:
        tensor = tensors.get(total.place)
        operands.append(tensor and tiling.parts(total, tensor))
        operands[total.place] = tensor.parts if tensor else operands[total.place]
    operands = [tiling.memory(at) if type(at) is Scratch else at for at in operands]
    operands += tiling.operands()
    reach = traced(max, tuple(map(_reach, operands)))
    num_programs = math.prod(tiling.shares.values())
    require(reach < 2**63 and num_programs < 2**31)
    operands.append(torch.int64 if reach > MAX_NARROW_OFFSET else torch.int32)
    has_totals = any(tensor.sizes for tensor in tensors.values())
    num_warps = tiling.num_warps(4 if has_scans else 1 + has_totals)
    call.launches.append(Launch(name, num_programs, num_warps, operands))
