"""The loops over blocks, and the gradients of an op that has them."""

import math
from collections.abc import Iterator, Mapping, Sequence

from derivgen.autodiff.context import exists, wide_dtype
from derivgen.ir import types
from derivgen.ir.builders import (
    METADATA,
    OPTION_NAMES,
    arithmetic,
    integers,
    metadata,
    sizes_list,
)
from derivgen.ir.closing import closed
from derivgen.ir.conversions import convert
from derivgen.ir.graph import in_order
from derivgen.ir.overloads import aten
from derivgen.ir.turns import OpenLoop
from derivgen.ir.values import (
    TRUE,
    OperatorCall,
    Role,
    Value,
    Variable,
    absent,
    literal,
    name_of,
    primitive,
    variable,
    with_operands,
)
from derivgen.kernel.ir import Size
from derivgen.plan.blocks.block import Block
from derivgen.plan.blocks.rewriting import dtype_of
from derivgen.plan.blocks.shapes import Declined, Shaped, product_of, sources
from derivgen.plan.blocks.tiling import (
    IN_TWO_STEPS,
    Dims,
    Loop,
    Sink,
    is_matrix_product,
    tensors_under,
)
from derivgen.plan.model import OperatorPlan

BLOCK_SIZE = variable(Role.ARGUMENT, "_block_size", types.INT)
# A tensor with its dimensions, and those along which a block has one element.
_Operand = tuple[Value, Dims, Sequence[int]]
_MIN_BLOCKS = 16
_ENOUGH_ROWS = 256  # A product of fewer waits for its other factor to come from memory.


def inner_size(shaped: Shaped, product: Value) -> Size:
    """How many terms each of its elements has."""
    factor = max(sources(product), key=lambda at: len(shaped.shape(at)))
    outer = {places.get(factor) for places in shaped.along(product) if places}
    return math.prod(
        at for dim, at in enumerate(shaped.shape(factor)) if dim not in outer
    )


def _integer(name: str, left: Value, right: Value) -> Value:
    return arithmetic(name, convert(left, types.INT), convert(right, types.INT))


def _rounded_up(size: Value, divisor: Value) -> Value:
    return _integer(
        "//", _integer("-", _integer("+", size, divisor), literal(1)), divisor
    )


class Grid:
    """How one loop cuts its axes. The last is filled first, and blocks are of even sizes."""

    def __init__(self, shaped: Shaped, loop: Loop, is_repeated: bool) -> None:
        self.shaped, self.graph = shaped, shaped.graph
        shape = shaped.shape(loop.product)
        whole = (size for dim, size in enumerate(shape) if dim not in loop.axes)
        share = _integer("//", shaped.number(math.prod(shape)), literal(_MIN_BLOCKS))
        room = _integer("min", BLOCK_SIZE, share)
        room = _integer("//", room, shaped.number(math.prod(whole)))
        # With half as many rows as terms, a block and its gradient are as large as a weight.
        # A product that backward repeats has less time to spare.
        least = shaped.number(inner_size(shaped, loop.product))
        least = least if is_repeated else _rounded_up(least, literal(2))
        least = _integer("min", least, literal(_ENOUGH_ROWS))
        self.sizes = {axis: shaped.number(shape[axis]) for axis in loop.axes}
        self.counts: dict[int, Value] = {}
        self.steps: dict[int, Value] = {}
        for axis, size in reversed(self.sizes.items()):
            count = _rounded_up(size, _integer("max", room, least))
            step = self._named(_rounded_up(size, count), "step")
            self.steps[axis] = step
            self.counts[axis] = self._named(_rounded_up(size, step), "num_blocks")
            room, least = _integer("//", room, step), _rounded_up(least, step)

    def _named(self, value: Value, name: str) -> Value:
        return self.graph.named(self.graph.add(value), name)

    def sizes_of(self, sink: Sink) -> Value:
        sizes = [*map(self.shaped.number, sink.shape)]
        for dim in sink.reduced:
            if (axis := sink.dims[dim]) is not None:
                sizes[dim] = self.counts[axis]
        return sizes_list(*(convert(at, types.SYMINT) for at in sizes))

    def run(self, operator: OperatorPlan, operands: Mapping[str, _Operand]) -> Value:
        graph, index = self.graph, self.graph.local("index", types.INT)
        places: dict[int, Value] = {}
        rest: Value = index
        for axis, count in self.counts.items():
            is_last = len(places) == len(self.counts) - 1
            places[axis] = rest if is_last else _integer("%", rest, count)
            rest = _integer("//", rest, count)

        def cut(value: Value, dims: Dims, reduced: Sequence[int]) -> Value:
            if all(axis is None for axis in dims):
                return value
            tensor = value
            for dim, axis in enumerate(dims):
                if axis is None:
                    continue
                step = self.steps[axis]
                start = self._named(_integer("*", places[axis], step), "start")
                length = _integer("min", step, _integer("-", self.sizes[axis], start))
                span = (
                    (places[axis], literal(1))
                    if dim in reduced
                    else (start, self._named(length, "length"))
                )
                tensor = aten("narrow", tensor, literal(dim), *span)
            if exists(value) == TRUE:
                return tensor
            return primitive(
                "if", value.type, exists(value), tensor, absent(value.type)
            )

        parameters = operator.schema.arguments
        given = (convert(cut(*operands[at.name]), at.type) for at in parameters)
        call = OperatorCall(operator.schema.return_type, tuple(given), operator.key)
        call.stamp = graph.stamp(True, frozenset([index]))
        place = Value(call.type, ())
        place.stamp = graph.stamp(True)
        count = product_of(list(self.counts.values()))
        before = {graph.add(value) for value, _, _ in operands.values()}
        loop = OpenLoop(index, count, [], [], steps=[graph.add(call)], given=before)
        return closed(graph, loop, place)[0]


class Outside:
    """The rest of the forward. What loops give is a variable in it."""

    def __init__(self, shaped: Shaped, loops: Sequence[Loop]) -> None:
        self.shaped, self.graph = shaped, shaped.graph
        self.sinks = {sink.value: sink for loop in loops for sink in loop.sinks}
        self.variables = {
            value: self.graph.add(self.graph.local("joined", types.TENSOR))
            for value in self.sinks
        }
        self.loops = loops
        self._products = products = {
            value
            for loop in loops
            for value, tile in loop.tiles.items()
            if is_matrix_product(value) and tile.operands
        }
        self._heavy = {
            at for at in in_order(shaped.roots) if products & {*tensors_under([at])}
        }
        self._known: dict[Value, Value] = {}

    def of(self, value: Value) -> Value:
        if value not in self._known:
            self._known[value] = self.graph.add(self._found(value))
        return self._known[value]

    def _found(self, value: Value) -> Value:
        if name_of(value) in OPTION_NAMES and value.operands[0] in self._heavy:
            tensor = value.operands[0]
            for loop in self.loops:
                if tensor in loop.tiles and loop.tiles[tensor].operands:
                    return self.in_small(
                        loop, with_operands(value, [loop.tiles[tensor]])
                    )
            if tensor in self.sinks and name_of(value) == "dtype":
                return self.of(self.graph.add(dtype_of(self.shaped, tensor)))
        if sink := self.sinks.get(value):
            return self._finished(sink)
        if value in self._products:
            raise Declined("a product's result is needed whole")
        return with_operands(value, list(map(self.of, value.operands)))

    def _finished(self, sink: Sink) -> Value:
        joined, call = self.variables[sink.value], sink.value
        if not sink.reduced:
            return joined
        name, dims = IN_TWO_STEPS[name_of(call) or ""], integers(sink.reduced)
        keeps_dims = len(self.shaped.shape(call)) == len(sink.shape)
        total = aten(name, joined, dims, literal(keeps_dims))
        if call.aten_name == "mean":
            shape = self.shaped.shape(call.operands[0])
            count = math.prod(shape[dim] for dim in sink.reduced)
            total = aten("div", total, self.shaped.number(count))
        return aten("to", total, self.of(self.graph.add(metadata("dtype", call))))

    def in_small(self, loop: Loop, value: Value) -> Value:
        """A value of a block, in a block of one row. That tells dtypes, under any autocast."""
        new: dict[Value, Value] = {}
        for name in filter(loop.inputs.__contains__, in_order([value])):
            given, dims = loop.inputs[name]  # type: ignore[index]
            new[name] = self.of(given)
            for dim, axis in enumerate(dims):
                if axis is not None:
                    new[name] = aten("narrow", new[name], *map(literal, (dim, 0, 1)))
        return self.graph.substitute([self.graph.add(value)], new)[0]


class Runner:
    """One loop, forward and backward."""

    def __init__(self, outside: Outside, block: Block, is_repeated: bool) -> None:
        loop = block.loop
        self.outside, self.loop, self.block = outside, loop, block
        self.graph, self.grid = outside.graph, Grid(outside.shaped, loop, is_repeated)
        self.inputs = {name: outside.of(at.value) for name, at in block.inputs.items()}
        self.joined = [outside.variables[sink.value] for sink in loop.sinks]

    def described(self, name: str, tile: Value) -> Value:
        return self.outside.in_small(self.loop, metadata(name, tile))

    def _made(self, call: Value, label: str) -> Value:
        call.stamp, call.label = self.graph.stamp(False), label
        return self.graph.add(call)

    def buffers(self) -> Iterator[Value]:
        for sink in self.loop.sinks:
            sizes = self.grid.sizes_of(sink)
            options = {at: self.described(at, sink.tile) for at in ("dtype", "device")}
            yield self._made(aten("zeros", sizes, **options), "joined")

    def totals(self, wanted: Mapping[Variable, Value]) -> dict[Variable, Value]:
        """Zeros for each gradient that is wanted. A sum across blocks is in float32 at least."""
        found = {}
        for name in self.block.totals:
            dtype = metadata("dtype", self.inputs[name])
            dtype = wide_dtype(dtype) if self._is_shared(name) else dtype
            zeros = self._made(
                aten("zeros_like", self.inputs[name], dtype=dtype), "total"
            )
            optional = types.OPTIONAL_TENSOR
            either = primitive("if", optional, wanted[name], zeros, absent(optional))
            found[name] = self.graph.add(either)
        return found

    def _is_shared(self, name: Variable) -> bool:
        return not {*self.loop.axes} <= {*self.block.inputs[name].dims}

    def _cast(self, name: Variable) -> Value:
        """Autocast would cast a factor again for each block."""
        users = [at for at in tensors_under(self.block.parts) if name in sources(at)]
        reads = (at for at in in_order(self.block.parts) if at.operands == (name,))
        is_asked = any(name_of(at) in METADATA.keys() - {"sizes"} for at in reads)
        if users[1:] or is_asked or not (users and is_matrix_product(users[0])):
            return self.inputs[name]
        cast = aten("to", self.inputs[name], self.described("dtype", users[0]))
        return cast if self._is_shared(name) else self.inputs[name]

    def run(
        self,
        operator: OperatorPlan,
        buffers: Sequence[Value] = (),
        cotangents: Sequence[Value] = (),
        totals: Mapping[Variable, Value] = {},
    ) -> Value:
        block, nothing = self.block, absent(types.OPTIONAL_TENSOR)
        given: dict[Variable, _Operand] = {
            name: (self._cast(name), at.dims, ()) for name, at in block.inputs.items()
        }
        for name, read in block.read_outside.items():
            given[name] = self.outside.in_small(self.loop, read), (), ()
        for names, values in (block.results, buffers), (block.cotangents, cotangents):
            given |= dict.fromkeys(names, (nothing, (), ()))
            for name, value, sink in zip(names, values, self.loop.sinks, strict=False):
                if value != nothing:
                    given[name] = value, sink.dims, sink.reduced
        for name, total in totals.items():
            given[block.totals[name]] = total, block.inputs[name].dims, ()
        return self.grid.run(operator, {name.name: at for name, at in given.items()})
