"""Plans the launches for one group and one set of shapes, strides and dtypes."""

import math
from enum import Enum, auto
from typing import NamedTuple

import torch

from ._triton_inference import (
    ELEMENT,
    OUTER,
    REALS,
    UNIFORM,
    Inference,
    Tensor,
    dims_of,
)
from ._triton_shapes import (
    Strided,
    broadcast,
    merged,
    padded,
    reduced,
    require,
    result_strides,
    strides_in,
)

# docs/triton.md states the rule that these make.
TILE = 1024
ROW_BLOCK = 8192
ELEMENTS_PER_WARP = 256
MAX_WARPS = 16
NUM_SUMMING_PROGRAMS = 512
# One program takes a whole row, so ATen's reductions suit longer ones better.
MAX_ROW = 2**20
# Past it, offsets are 64 bits wide. It leaves room for the padding of a tile.
MAX_NARROW_OFFSET = 2**30
_MAX_COUNT = 2**24  # float32 has every integer up to here.


class Sum(Enum):
    """What a kernel sums an output over."""

    NEVER = auto()
    ALL = auto()
    ROWS = auto()
    LONG_ROWS = auto()  # Each is several blocks.


class Edge(NamedTuple):
    """What autograd expects of a gradient."""

    shape: tuple
    dtype: torch.dtype


class Written(NamedTuple):
    """One output of a launch."""

    position: int
    memory: Tensor  # What the kernel writes.
    operand: tuple  # What follows the pointer.
    result: Tensor | None = None  # If that has yet to be summed.
    summed: tuple = ()  # The result's shape, with its dimensions kept.
    divisor: int = 1
    parts: tuple | None = None  # For `add_up`: their number, their width, the length.


class Launch(NamedTuple):
    num_programs: int
    num_warps: int
    inputs: tuple  # The kernel's, where they are the same for every call.
    given: tuple  # The rest: (place in `inputs`, argument, strides if it is a tensor).
    outputs: tuple
    sizes: tuple
    constants: tuple


class Plan(NamedTuple):
    launches: list
    passed_on: dict  # The argument that an output is, by the output's position.


class _Result(NamedTuple):
    position: int
    facts: object
    level: int
    tensor: Tensor
    divisor: int
    summed: tuple
    domain: tuple  # What a launch has to cover. It has a row even at the outer level.


def _power_of_two(size):
    return 1 << (size - 1).bit_length()


def _ceil_divide(size, step):
    return -(-size // step)


def _dense(shape, dtype):
    return Tensor(shape, result_strides(shape), dtype)


def _is_same(first, second):
    return padded(first, len(second)) == padded(second, len(first))


def plan(group, arguments):
    """Raises `Unsuited`."""
    return _Planner(group, arguments).plan()


class _Planner:
    def __init__(self, group, arguments):
        self.group = group
        self.arguments = arguments
        self.inference = Inference(group.steps, arguments)
        self.wanted = [
            position
            for position, output in enumerate(group.outputs)
            if output.wanted is None or arguments[output.wanted]
        ]
        for position in self.wanted:
            output = group.outputs[position]
            self.inference.infer(output.step)
            if output.finish == "sum_to":
                self.inference.infer(output.target)
        self.row_rank = self.inference.row_rank or 1

    def plan(self):
        """Outputs of unlike shapes each get a launch, which reads just their inputs."""
        pending, launches, passed_on = [], [], {}
        for result in map(self._result, self.wanted):
            if (source := self._passed_on(result)) is not None:
                passed_on[result.position] = source
            else:
                pending.append(result)
        while pending:
            largest = max(pending, key=lambda item: math.prod(item.domain))
            members = [
                item for item in pending if self._is_within(item, largest.domain)
            ]
            require(largest in members)
            pending = [item for item in pending if item not in members]
            launches.append(self._launch(largest, members))
        return Plan(launches, passed_on)

    def _passed_on(self, result):
        """The argument that is a gradient already, with nothing to sum or to cast."""
        output = self.group.outputs[result.position]
        rule, _, *operands = self.group.steps[output.step]
        source = operands[0] if rule == "cast" else output.step
        if output.finish != "gradient" or source >= len(self.arguments):
            return None
        facts = self.inference.facts[source]
        is_same = (
            facts.shape == result.tensor.shape and facts.dtype == result.facts.dtype
        )
        return source if is_same and facts.size is None else None

    def _aligned(self, shape, level):
        """With a row's dimensions, if it lacks them."""
        whole = shape + (1,) * self.row_rank * (level == OUTER)
        require(level == ELEMENT or whole == reduced(whole, self.row_rank))
        return whole

    def _result(self, position):
        output = self.group.outputs[position]
        facts, level = (
            self.inference.facts[output.step],
            self.group.steps[output.step][1],
        )
        require(facts.size is None and facts.dtype)
        shape = summed = facts.shape
        dtype, divisor = facts.dtype, 1
        if output.finish == "gradient":
            # Where the edge does not fit, autograd says what is wrong.
            edge = self.arguments[output.target]
            if edge and dtype in REALS and broadcast(edge.shape, shape) == shape:
                shape = summed = edge.shape
                dtype = edge.dtype if edge.dtype in REALS else dtype
        elif output.finish == "sum_to":
            shape = summed = self.inference.facts[output.target].shape
            require(dtype in REALS and broadcast(shape, facts.shape) == facts.shape)
        elif output.finish != "value":
            dims = dims_of(self.arguments[output.target], len(shape))
            summed = tuple(1 if at in dims else size for at, size in enumerate(shape))
            kept = tuple(size for at, size in enumerate(shape) if at not in dims)
            shape = summed if output.keeps_dims else kept
            if output.finish == "mean":
                divisor = math.prod(facts.shape) // math.prod(summed)
            if dtype not in REALS:
                require(dtype == torch.bool and output.finish == "sum")
                require(math.prod(facts.shape) <= _MAX_COUNT)
                dtype = torch.int64
        keeps_order = shape == facts.shape and output.finish not in ("sum", "mean")
        tensor = Tensor(shape, result_strides(shape, [facts] * keeps_order), dtype)
        domain = self._aligned(facts.shape, level)
        if facts.is_reduced:
            domain = broadcast(domain, self.inference.row)
            # A reduced row of one element must not be stretched.
            require(domain[-self.row_rank :] == self.inference.row)
        summed = padded(summed, len(facts.shape))
        return _Result(position, facts, level, tensor, divisor, summed, domain)

    def _is_within(self, result, domain):
        if result.level == ELEMENT or result.facts.is_reduced:
            return _is_same(result.domain, domain)
        return _is_same(result.domain, reduced(domain, self.row_rank))

    def _strides(self, shape, strides, level, domain):
        """Along each dimension of `domain`."""
        whole = self._aligned(shape, level)
        require(broadcast(whole, domain) == domain)
        own = Strided(whole, strides + (0,) * (len(whole) - len(shape)))
        pairs = zip(strides_in(own, domain), domain, strict=True)
        return tuple(stride * (size > 1) for stride, size in pairs)

    def _terms(self, result):
        """The memory that would hold `result` before it is summed."""
        facts, tensor = result.facts, result.tensor
        if tensor.shape == facts.shape:
            return tensor
        if result.summed == facts.shape:
            return _dense(facts.shape, tensor.dtype)
        return Tensor(facts.shape, result_strides(facts.shape, [facts]), torch.float32)

    def _launch(self, largest, members):
        group, facts = self.group, self.inference.facts
        reads = frozenset().union(*(item.facts.reads for item in members))
        tensors = [
            at for at in group.inputs if at in reads and group.steps[at][1] != UNIFORM
        ]
        rank = max(len(item.domain) for item in members)
        domain = padded(largest.domain, rank)
        inputs = {
            at: self._strides(*facts[at][:2], group.steps[at][1], domain)
            for at in tensors
        }
        terms, totals = {}, {}
        for item in members:
            place = item.level, domain
            terms[item.position] = self._strides(*self._terms(item)[:2], *place)
            is_whole = item.level == ELEMENT and _is_same(item.facts.shape, domain)
            if is_whole and item.summed != item.facts.shape:
                dense = result_strides(item.summed)
                totals[item.position] = self._strides(item.summed, dense, *place)
        every = [*inputs.values(), *terms.values(), *totals.values()]
        grid = _Grid(
            domain, every, terms[largest.position], self.row_rank, group.has_rows
        )
        sums = dict.fromkeys(group.summable, Sum.NEVER)
        sums |= {at: grid.kind_of_sum(strides) for at, strides in totals.items()}
        grid.divide(is_summing=any(kind != Sum.NEVER for kind in sums.values()))
        outputs = (
            self._written(item, grid, terms[item.position], sums.get(item.position))
            for item in members
        )
        return Launch(
            grid.num_programs,
            min(max(grid.rows * grid.columns // ELEMENTS_PER_WARP, 1), MAX_WARPS),
            tuple(self._fixed(at, reads) for at in group.inputs),
            tuple(
                (place, at, grid.operand(inputs[at]) if at in inputs else None)
                for place, at in enumerate(group.inputs)
                if at in reads and type(self.arguments[at]) in (Tensor, float)
            ),
            tuple(outputs),
            grid.sizes,
            (
                *(self._setting(at, reads) for at in group.settings),
                grid.rows,
                grid.columns,
                torch.int64 if grid.is_wide else torch.int32,
                *[grid.num_blocks] * group.has_rows,
                *[grid.num_turns] * bool(group.summable),
            ),
        )

    def _setting(self, index, reads):
        rule = self.group.steps[index][0]
        if rule == "argument":  # A flag.
            return int(self.arguments[index] is True)
        # An index that this launch does not use may fit only another launch's rows.
        if rule in ("gather", "scatter"):
            return index in reads
        return self.inference.settings.get(index)

    def _fixed(self, index, reads):
        if self.group.steps[index][1] != UNIFORM:
            return None
        is_whole = index in reads and isinstance(self.arguments[index], int)
        return int(self.arguments[index]) if is_whole else 0

    def _written(self, result, grid, strides, kind):
        operand = grid.operand(strides)
        if result.summed == result.facts.shape:
            return Written(
                result.position, result.tensor, operand + (kind,) * bool(kind)
            )
        memory, parts = self._terms(result), None
        if kind == Sum.ROWS:
            width = grid.columns * _ceil_divide(grid.length, grid.columns)
            parts = grid.num_row_programs, width, grid.length
            operand = grid.columns * grid.num_blocks, 0, 0, 1
            kind = Sum.LONG_ROWS if grid.num_blocks > 1 else kind
        elif kind == Sum.ALL:
            parts, operand = (grid.num_programs, 1, 1), (1, 0, 0, 1)
        elif math.prod(result.summed) == 1:
            parts = math.prod(memory.shape), 1, 1
        return Written(
            result.position,
            _dense(parts[:2], torch.float32) if parts else memory,
            operand + (kind,) * bool(kind),
            result.tensor,
            result.summed,
            result.divisor,
            parts,
        )


class _Grid:
    """A domain as up to three dimensions of rows and one of columns, cut into tiles."""

    def __init__(self, domain, every, order, row_rank, has_rows):
        self.has_rows = has_rows
        dims = sorted(range(len(domain)), key=lambda dim: -order[dim])
        if has_rows:
            first = max(len(domain) - row_rank, 0)
            outer = merged(domain, [dim for dim in dims if dim < first], every)
            inner = merged(domain, range(first, len(domain)), every)
        else:
            runs = merged(domain, dims, every)
            outer, inner = runs[:-1], runs[-1:]
        require(len(outer) <= 3 and len(inner) <= 1)
        filler = [(1, None)]
        runs = outer + filler * (3 - len(outer)) + (inner or filler)
        (first, middle, last, self.length), self.dims = zip(*runs, strict=True)
        require(not has_rows or self.length <= MAX_ROW)
        self.num_rows = first * middle * last
        self.sizes = self.num_rows, middle, last, self.length
        offsets = (
            sum(step * (size - 1) for step, size in zip(item, domain, strict=True))
            for item in every
        )
        self.is_wide = max(math.prod(domain), *offsets) > MAX_NARROW_OFFSET

    def operand(self, strides):
        return tuple(0 if dim is None else strides[dim] for dim in self.dims)

    def kind_of_sum(self, strides):
        """Of a result with these strides. Any other sum is left to ATen."""
        return {(0, 0, 0, 0): Sum.ALL, (0, 0, 0, 1): Sum.ROWS}.get(
            self.operand(strides), Sum.NEVER
        )

    def divide(self, is_summing):
        self.columns = min(
            _power_of_two(self.length), ROW_BLOCK if self.has_rows else TILE
        )
        self.rows = min(_power_of_two(self.num_rows), max(TILE // self.columns, 1))
        num_tiles = _ceil_divide(self.num_rows, self.rows)
        num_blocks = _ceil_divide(self.length, self.columns)
        self.num_blocks, side_by_side = (
            (num_blocks, 1) if self.has_rows else (1, num_blocks)
        )
        share = _ceil_divide(num_tiles * side_by_side, NUM_SUMMING_PROGRAMS)
        self.num_turns = _power_of_two(min(share, num_tiles)) if is_summing else 1
        self.num_row_programs = _ceil_divide(num_tiles, self.num_turns)
        self.num_programs = self.num_row_programs * side_by_side
        require(self.num_programs < 2**31)
