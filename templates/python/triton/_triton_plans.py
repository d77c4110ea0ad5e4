"""Plans the launches of Triton kernels: the tile of each, and the parts of its totals."""

import ctypes
import math
from typing import NamedTuple

import torch

from ._host import REALS, Argument, stride
from ._plans import STARTS, Memory, require

TILE = 1024  # In elements.
ROW_BLOCK = 8192  # The longest block of a row that is reduced.
ELEMENTS_PER_WARP = 256
MAX_WARPS = 16
COMPONENTS = (
    4  # With several accesses to one tensor, those three sizes are this much smaller.
)
NUM_SUMMING_PROGRAMS = 512
MAX_PARTS = 2**24  # In elements, unless there is only one part.
MAX_NARROW_OFFSET = 2**30

SINGLE, ROWS, COLUMNS = range(3)


class Loop(NamedTuple):
    extent: int | None  # None for a run of the leading dimensions that is not needed.
    role: int
    level: int | None  # Its depth, if programs share it.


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


def can_compute(call, dtypes):
    """On a GPU, autocast widens a half type for many functions, such as `exp` and `sum`."""
    is_widened = call.is_autocast and any(item in REALS[:2] for item in dtypes)
    return torch.float64 not in dtypes and not is_widened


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
    require(not call.is_deterministic or not tensor.is_present)
    if tensor.is_present and tensor.dtype != torch.float32 and not tensor.parts:
        _more_parts(tensor, 1, needs_start=True)
    return getattr(tensor, "parts", None) or tensor


def parts_of(tensor):
    return tensor.parts or tensor


def count_of(tensor):
    """A float, since Triton would compile anew for some integers."""
    return float(math.prod(parts_of(tensor).sizes) // math.prod(tensor.sizes))


def add_up(call, tensors):
    """Finishes the totals among them, in one launch."""
    totals = [at for at in dict.fromkeys(tensors) if _is_total(at) and at.parts]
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


class _Tiling:
    """No block depends on the extent of the outermost loop, which is the batch's as a rule."""

    def __init__(self, loops, has_components):
        self.loops, scale = loops, COMPONENTS if has_components else 1
        used = [loop for loop in loops if loop.extent is not None]
        require(all(loop.extent > 0 for loop in used))
        vectors = [loop for loop in used if loop.role == COLUMNS]
        tile = max(TILE // scale, 1)
        limit = ROW_BLOCK // scale if any(at.level is None for at in vectors) else tile
        length = max((loop.extent for loop in vectors), default=1)
        is_outermost = bool(used) and used[0].role == COLUMNS
        self.columns = (
            tile if is_outermost else min(limit, 1 << (length - 1).bit_length())
        )
        has_rows = any(loop.role == ROWS for loop in used)
        self.rows = max(tile // self.columns, 1) if has_rows else 1
        num_warps = self.rows * self.columns * scale // ELEMENTS_PER_WARP
        self.num_warps = min(max(num_warps, 1), MAX_WARPS)
        sizes = {SINGLE: 1, ROWS: self.rows, COLUMNS: self.columns}
        self.blocks = [-(-(loop.extent or 1) // sizes[loop.role]) for loop in loops]
        self.shares = {}
        for loop, count in zip(loops, self.blocks, strict=True):
            if loop.level is not None:
                self.shares[loop.level] = max(self.shares.get(loop.level, 1), count)

    def limit_sums(self, totals, num_elements):
        """A program has a part of its own in each total, so only a few share a loop that is summed."""
        loops = (
            self.loops[at] for item in totals for at, step in item.steps if not step
        )
        summed = {loop.level for loop in loops} - {None}
        others = math.prod(
            count for at, count in self.shares.items() if at not in summed
        )
        room = min(NUM_SUMMING_PROGRAMS // others, MAX_PARTS // max(num_elements, 1))
        for level in sorted(summed, reverse=True):
            self.shares[level] = min(self.shares[level], max(room, 1))
            room //= self.shares[level]

    def parts(self, total, tensor):
        """How `combine` finds this program's part, and what it sums."""
        length, count, covered = math.prod(tensor.sizes), 1, 1
        steps, roles, is_held = [], set(), True
        for number, step in reversed(total.steps):
            loop, blocks = self.loops[number], self.blocks[number]
            shares = min(self.shares.get(loop.level, 1), blocks)
            steps.insert(0, 0 if step or loop.extent is None else count * length)
            if step:
                covered *= loop.extent
                is_held &= shares == blocks
            elif loop.extent is not None:
                count *= shares
                roles.add(loop.role)
        first = _more_parts(tensor, count, needs_start=covered != length)
        flags = is_held, ROWS in roles, COLUMNS in roles
        return first, tuple(steps), *map(Constant, flags)

    def operands(self):
        for loop, count in zip(self.loops, self.blocks, strict=True):
            sizes = [count] if loop.role == SINGLE else [loop.extent, count]
            yield from sizes if loop.extent else [Constant(1)] * len(sizes)
        used = {loop.level for loop in self.loops if loop.extent}
        for level, count in sorted(self.shares.items()):
            yield count if level in used else Constant(1)
        yield from (self.rows, self.columns)


def _reach(operand):
    """The largest integer that a kernel makes of it."""
    if not isinstance(operand, Argument):
        return abs(operand) if type(operand) is int else 0
    pairs = zip(operand.sizes, operand.strides or (), strict=False)
    return sum((size - 1) * step for size, step in pairs)


def _for_kernel(operand):
    if type(operand) is float:
        return ctypes.c_float(operand).value
    if type(operand) is torch.dtype:  # To round to.
        return operand if operand in REALS[:2] else None
    return None if type(operand) is Argument and operand.strides is None else operand


def launch(call, name, operands, loops=(), totals=(), has_components=False):
    """`operands` are the first of the kernel's. It adds those for totals, loops and the tile."""
    operands, tiling = list(map(_for_kernel, operands)), _Tiling(loops, has_components)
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
    operands += tiling.operands()
    reach, num_programs = max(map(_reach, operands)), math.prod(tiling.shares.values())
    require(reach < 2**63 and num_programs < 2**31)
    operands.append(torch.int64 if reach > MAX_NARROW_OFFSET else torch.int32)
    call.launches.append(Launch(name, num_programs, tiling.num_warps, operands))
