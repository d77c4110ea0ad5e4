"""Finds the products whose results need never be whole, and the loops that go through them.

A *tile* of a value is its slice along a loop's axes. Going forward from a product proposes
which dimensions those are. Going back from a value then builds its tile, or finds that it has none.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import combinations
from typing import NamedTuple

from derivgen.autodiff.context import wide_dtype
from derivgen.ir import types
from derivgen.ir.builders import (
    METADATA,
    OPTION_NAMES,
    integers,
    item,
    metadata,
    sizes_list,
)
from derivgen.ir.facts import is_literal, is_product, kind_of, unwrapped
from derivgen.ir.graph import in_order
from derivgen.ir.overloads import aten
from derivgen.ir.values import (
    TRUE,
    Literal,
    Role,
    Value,
    Variable,
    literal,
    name_of,
    variable,
    with_operands,
)
from derivgen.kernel.arguments import name_for
from derivgen.kernel.ir import Kind, Size
from derivgen.plan.blocks.shapes import (
    RESHAPES,
    Declined,
    Shape,
    Shaped,
    factors,
    is_filled,
    is_tensor,
    sources,
)

# For each dimension of a tensor: the loop's axis that it goes along, if any.
Dims = tuple[int | None, ...]
_MAX_LOOPS = 6
# Each tile can be reduced apart by the second, and the results of that by the same again.
IN_TWO_STEPS = {"aten.sum": "sum", "aten.mean": "sum", "aten.logsumexp": "logsumexp"}
_PLUMBING = ("list", "some", "convert", "aten.promote_types")


def is_matrix_product(value: Value) -> bool:
    is_call = is_tensor(value) and is_product(value)
    return is_call and kind_of(value) is None


def widened(tensor: Value) -> Value:
    return aten("to", tensor, wide_dtype(metadata("dtype", tensor)))


def tensors_under(roots: Sequence[Value], given: Collection[Value] = ()) -> list[Value]:
    """Those whose elements are read, each after its sources."""
    order = in_order(roots, lambda at: () if at in given else sources(at))
    return [at for at in order if is_tensor(at)]


def large_products(shaped: Shaped) -> list[Value]:
    """Those that outgrow what they are made of, and all that the op gives."""
    order = [at for at in tensors_under(shaped.roots) if shaped.has_shape(at)]

    def outgrows(product: Value) -> bool:
        shape = shaped.shape(product)
        given = (at for at in in_order([product]) if type(at) is Variable)
        ends = filter(shaped.has_shape, (*given, *shaped.roots))
        has_pairs = bool(shape[1:] and factors(shape[-1:]) and factors(shape[:-1]))
        return has_pairs and not any(
            factors(shape) <= factors(shaped.shape(at)) for at in ends
        )

    def is_reduced(product: Value) -> bool:
        """By more than another product, as scores and logits are."""
        wide, pairs = {product}, factors(shaped.shape(product)[-2:])
        for value in order:
            if wide.isdisjoint(sources(value)) or is_matrix_product(value):
                continue
            is_narrow = not pairs <= factors(shaped.shape(value))
            if is_narrow or kind_of(value) == "same_shape":
                return True
            wide.add(value)
        return False

    found = [at for at in order if is_matrix_product(at) and outgrows(at)]
    reduced = list(filter(is_reduced, found))
    # A projection comes before the scores, and the product with the values after them.
    if not reduced:
        return [at for at in found if {*found}.isdisjoint(in_order(at.operands))]
    earlier = set(tensors_under([part for at in reduced for part in sources(at)]))
    return [at for at in reduced if at not in earlier]


class Input(NamedTuple):
    """What a block is handed. A number has no `dims`."""

    value: Value
    dims: Dims = ()


class Sink(NamedTuple):
    """What blocks give of `value`. Along the dimensions in `reduced`, each gives one number."""

    value: Value
    tile: Value
    dims: Dims
    shape: Shape
    reduced: tuple[int, ...] = ()


@dataclass(frozen=True)
class Loop:
    product: Value
    axes: tuple[int, ...]  # Dimensions of the product.
    inputs: Mapping[Variable, Input]
    sinks: Sequence[Sink]
    tiles: Mapping[Value, Value]
    stuck: Sequence[Value]  # The calls that still need a large value whole.


class Tiler:
    """For one loop. The values in `given` come from earlier ones."""

    def __init__(
        self,
        shaped: Shaped,
        products: Collection[Value],
        product: Value,
        axes: tuple[int, ...],
        given: Collection[Value],
    ) -> None:
        self.shaped, self.graph = shaped, shaped.graph
        self.product, self.axes, self.given = product, axes, given
        self.order = tensors_under(shaped.roots, given)
        self.heavy: set[Value] = set()  # What is made of a product that has to go.
        for value in self.order:
            is_made_of = value in products or not self.heavy.isdisjoint(sources(value))
            self.heavy.update([value] * (is_made_of and value not in given))
        self.pairs = factors(shaped.shape(product)[-2:])
        self.inputs: dict[Input, Variable] = {}
        self.tiles: dict[Value, Value] = {}
        self.dims: dict[Value, Dims] = {}
        self.tile = cache(self._tile)

    def is_wide(self, value: Value) -> bool:
        shaped = self.shaped
        return shaped.has_shape(value) and self.pairs <= factors(shaped.shape(value))

    def _input(self, value: Value, dims: Dims = ()) -> Value:
        if (key := Input(value, dims)) not in self.inputs:
            noun = value.label or name_for(value).strip("_")
            taken = {at.name for at in self.inputs.values()}
            names = (f"{noun}_{at}" for at in range(len(taken) + 1))
            name = next(name for name in names if name not in taken)
            self.inputs[key] = variable(
                Role.ARGUMENT, name, types.TENSOR if is_tensor(value) else value.type
            )
        return self.graph.add(self.inputs[key])

    def _tile(self, value: Value, dims: Dims) -> Value | None:
        if not self.shaped.has_shape(value):
            return None
        is_cut = any(axis is not None for axis in dims)
        # A mask over all pairs is made in tiles too, where it can be.
        made = (at for at in tensors_under([value], self.given) if at.operands)
        is_own = value in self.heavy or any(map(self.is_wide, made))
        is_own &= value not in self.given
        tile = self._computed(value, dims) if is_own and is_cut else None
        if not tile and value not in self.heavy:
            tile = self._input(value, dims)
        if tile:
            self.tiles.setdefault(value, tile)
        return tile

    def _computed(self, value: Value, dims: Dims) -> Value | None:
        shaped = self.shaped
        if not (along := shaped.along(value)):
            return None
        wanted: dict[Value, list[int | None]] = {
            at: [None] * len(shaped.shape(at)) for at in sources(value)
        }
        for axis, places in zip(dims, along, strict=True):
            if axis is not None and places is None:
                return None
            for source, dim in (places or {}).items():
                wanted[source][dim] = axis
        new: dict[Value, Value] = {}
        for source, own in wanted.items():
            if not (tile := self.tile(source, tuple(own))):
                return None
            new[source] = tile
        is_reshape = value.aten_name in RESHAPES
        if is_reshape or name_of(value) == "aten.expand":
            sizes = self._sizes(value, dims)
            name = "reshape" if is_reshape else "expand"
            return self.graph.add(aten(name, *new.values(), sizes))
        operands = [self._operand(at, new) for at in value.operands[is_filled(value) :]]
        operands[:0] = [self._sizes(value, dims)] if is_filled(value) else []
        return self.graph.add(with_operands(value, operands))

    def _operand(self, value: Value, new: Mapping[Value, Value]) -> Value:
        if value in new or type(value) is Literal:
            return new.get(value, value)
        if name_of(value) in OPTION_NAMES and value.operands[0] in self.tiles:
            return with_operands(value, [self.tiles[value.operands[0]]])
        holds_tensors = name_of(value) not in METADATA and sources(value)
        # A kernel takes a real as it comes, but must see that an integer is one.
        is_real = unwrapped(value).type not in (types.INT, types.SYMINT)
        is_number = value.type.required == types.SCALAR and is_real
        if holds_tensors or (name_of(value) in _PLUMBING and not is_number):
            parts = [self._operand(at, new) for at in value.operands]
            return with_operands(value, parts)
        return self._input(value)

    def _sizes(self, value: Value, dims: Dims) -> Value:
        """Of a tile. A kernel has to see that they are those of its tensors."""
        shaped, places = self.shaped, dict[tuple[int | None, Size], Value]()
        for (given, own), name in self.inputs.items():
            for dim, axis in enumerate(own):
                read = item(metadata("sizes", name), literal(dim))
                places.setdefault((axis, shaped.shape(given)[dim]), read)

        def size(axis: int | None, whole: Size) -> Value:
            if axis is None and isinstance(whole, int):
                return shaped.number(whole)
            if axis is None and (axis, whole) not in places:
                return self._input(self.graph.add(shaped.number(whole)))
            if (axis, whole) not in places:
                raise Declined("no operand has the size of a block")
            return places[axis, whole]

        return sizes_list(*map(size, dims, shaped.shape(value)))

    def _proposed(self, value: Value) -> Dims | None:
        """Its dimensions that go with those of its sources, if it has every axis."""
        dims = []
        for places in self.shaped.along(value):
            found = (
                self.dims[at][dim]
                for at, dim in (places or {}).items()
                if at in self.dims
            )
            dims.append(next((axis for axis in found if axis is not None), None))
        axes = sorted(axis for axis in dims if axis is not None)
        return tuple(dims) if axes == list(self.axes) else None

    def _partial(self, call: Value) -> Sink | None:
        """A reduction of a wide value across tiles."""
        name, shaped = IN_TWO_STEPS.get(name_of(call) or ""), self.shaped
        if not (name and shaped.has_shape(call)):
            return None
        source, dims = call.operands[0], reduced_dims(shaped, call)
        if source not in self.dims or dims is None or not self.is_wide(source):
            return None
        shape = [
            1 if at in dims else size for at, size in enumerate(shaped.shape(source))
        ]
        tile = self.tile(source, self.dims[source])
        if not tile or self.pairs <= factors(shape):
            return None
        if (dtype := call.operand("dtype")) and not is_literal(dtype, None):
            tile = aten("to", tile, self._operand(unwrapped(dtype), {}))
        tile = widened(tile) if shaped.kind(call) is Kind.REAL else tile
        tile = self.graph.add(aten(name, tile, integers(dims), TRUE))
        return Sink(call, tile, self.dims[source], tuple(shape), tuple(dims))

    def loop(self) -> Loop:
        shaped, sinks = self.shaped, dict[Value, Sink]()
        ranks = range(len(shaped.shape(self.product)))
        own = tuple(dim if dim in self.axes else None for dim in ranks)
        # Then forward may be able to work out the gradients, once it has a sum over rows.
        goes_on = any(shaped.found.shape(at) == () for at in shaped.roots)
        later = {self.product}
        for value in self.order:
            later.update([value] * (not later.isdisjoint(sources(value))))
            tiled = [at for at in sources(value) if at in self.dims]
            is_wide = any(map(self.is_wide, (value, *tiled)))
            dims = own if value is self.product else None
            if tiled and value in self.heavy:
                # Beside a sum of columns, one of rows would need the product both ways.
                is_ready = all(at in self.dims for at in sources(value) if at in later)
                if is_wide or (goes_on and is_ready and not is_matrix_product(value)):
                    dims = self._proposed(value)
                if not dims and (sink := self._partial(value)):
                    sinks[value] = sink
            if dims and (tile := self.tile(value, dims)):
                self.dims[value] = dims
                if not self.is_wide(value):
                    sinks[value] = Sink(value, tile, dims, shaped.shape(value))
        rest = tensors_under(shaped.roots, {*self.given, *sinks})
        stuck = [
            value
            for value in rest
            if value not in (*sinks, *self.given) and value not in self.dims
            if any(at in self.dims and self.is_wide(at) for at in sources(value))
        ]
        stuck += [self.product] * (self.product in rest and not stuck)
        inputs = {name: given for given, name in self.inputs.items()}
        found = [sinks[at] for at in rest if at in sinks]
        return Loop(self.product, self.axes, inputs, found, self.tiles, stuck)


def reduced_dims(shaped: Shaped, call: Value) -> list[int] | None:
    """Of its first operand, if the call spells them out."""
    shape, given = shaped.shape(call.operands[0]), call.operand("dim")
    dims = shaped.known.get(given, ...) if given else None
    if dims is None or dims == ():
        return list(range(len(shape)))
    listed = dims if isinstance(dims, tuple) else (dims,)
    if not all(type(dim) is int for dim in listed):
        return None
    return sorted(dim % len(shape) for dim in listed)


def axes_of(shaped: Shaped, product: Value) -> Iterator[tuple[int, ...]]:
    """The best come first: all but the columns, and then fewer, down to the columns alone."""
    *rows, columns = (at for at, size in enumerate(shaped.shape(product)) if size != 1)
    for last in rows[-1], columns:
        for count in reversed(range(len(rows))):
            yield from ((*at, last) for at in combinations(rows[:-1], count))
    for count in reversed(range(1, len(rows))):
        yield from combinations(rows[:-1], count)


def loops_through(shaped: Shaped, products: Sequence[Value]) -> list[Loop]:
    """In the order in which they run. After them nothing needs any of `products`."""
    loops: list[Loop] = []
    given: set[Value] = set()
    while left := [at for at in tensors_under(shaped.roots, given) if at in products]:
        tried = []
        for axes in axes_of(shaped, left[0]):
            tried.append(Tiler(shaped, products, left[0], axes, given).loop())
            if not tried[-1].stuck:
                break
        useful = [loop for loop in tried if loop.sinks]
        if not useful or len(loops) == _MAX_LOOPS:
            call = tried[0].stuck[0]
            noun = call.aten_name or name_for(call)
            raise Declined(f"`{noun}` needs a product's result whole")
        loops.append(useful[0] if useful[-1].stuck else useful[-1])
        given |= {sink.value for sink in loops[-1].sinks}
    return loops
