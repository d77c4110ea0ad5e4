"""What inference knows of a graph: its shapes, the tests under which they hold, and which
dimensions of its operands each call goes along."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

from derivgen.ir import types
from derivgen.ir.builders import (
    METADATA,
    arithmetic,
    dtype_literal,
    equals,
    item,
    length,
    metadata,
    sizes_list,
)
from derivgen.ir.conversions import convert, default_of
from derivgen.ir.facts import kind_of, record_of
from derivgen.ir.graph import Graph, in_order
from derivgen.ir.schema import Schema
from derivgen.ir.values import (
    Literal,
    Role,
    Value,
    all_of,
    any_of,
    is_present,
    literal,
    name_of,
    negation,
    of,
    primitive,
)
from derivgen.kernel import ir
from derivgen.kernel.facts import Refusal
from derivgen.kernel.inference import Formulas, Inference
from derivgen.kernel.ir import Axis, Buffer, Expr, Kind, Load, Op, Size, Symbol
from derivgen.kernel.signatures import Signature
from derivgen.kernel.tensors import DTYPES, Index, Tensor

Shape = tuple[Size, ...]
# For one dimension of a call's result: the dimension of each source that goes with it.
Along = dict[Value, int]
_SMALL = 256  # A fixed size up to this, as of a head, does not make a tensor large.
# What these give follows from the sizes alone, however they are spelt.
RESHAPES = ("reshape", "view", "flatten", "unflatten", "squeeze")


class Declined(Exception):
    """The op runs whole. The message says why, for `explain`."""


def is_tensor(value: Value) -> bool:
    return value.type.is_tensor and type(value) is not Literal


def sources(value: Value) -> list[Value]:
    """The tensors whose elements `value` is made of, through any lists and tuples."""

    def parts(part: Value) -> Sequence[Value]:
        is_end = is_tensor(part) or name_of(part) in METADATA
        return () if is_end else part.operands

    return [at for at in in_order(value.operands, parts) if is_tensor(at)]


def is_filled(value: Value) -> bool:
    """Whether it is a factory that puts one number everywhere."""
    return name_of(value) in ("aten.zeros", "aten.ones", "aten.full")


def factors(shape: Sequence[Size]) -> Counter[Size]:
    """What its number of elements grows with."""
    found: Counter[Size] = Counter()
    for size in shape:
        if isinstance(size, Expr):
            longest = max(ir.terms_of(size), key=len)
            atoms = ir.in_order(longest)
            found.update(at for at in atoms if type(at) is Symbol)
        elif size > _SMALL:
            found[size] += 1
    return found


class Shaped:
    """The values under `roots`, in the calls that `tests` holds for."""

    def __init__(
        self, schema: Schema, graph: Graph, roots: Sequence[Value], call: Signature
    ) -> None:
        self.schema, self.graph, self.roots = schema, graph, list(roots)
        try:
            formulas = Formulas(schema, graph, self.roots, guesses_arguments=True)
            self.found = Inference(formulas, call)
        except Refusal as error:
            raise Declined(str(error)) from None
        if self.found.mismatches(self.found.forward):
            raise Declined("its sizes do not match")
        self.known = self.found.forward.known
        self._along: dict[Value, list[Along | None]] = {}
        self._symbols: dict[Expr, Value] = {}
        self._given = {
            self.argument(name): self.shape(self.argument(name)) for name in call.sizes
        }
        self._solve()

    def argument(self, name: str) -> Value:
        return self.graph.add(of(Role.ARGUMENT, self.schema.by_name[name]))

    def has_shape(self, value: Value) -> bool:
        return self.found.shape(value) is not None

    def shape(self, value: Value) -> Shape:
        if (shape := self.found.shape(value)) is None:
            noun = value.aten_name or value.label
            raise Declined(f"the shape of `{noun or 'a value'}` is not known")
        return shape

    def kind(self, value: Value) -> Kind:
        return getattr(self.known.get(value), "kind", Kind.REAL)

    def _dimensions(self) -> Iterator[tuple[Value, Size]]:
        for tensor, shape in self._given.items():
            for dim, size in enumerate(shape):
                yield item(metadata("sizes", tensor), literal(dim)), size

    def _solve(self) -> None:
        """Finds each named size in some argument's shape."""
        for _ in self.found.knowledge.symbols:
            for read, size in self._dimensions():
                parts = (at for at in ir.in_order([size]) if type(at) is Symbol)
                match [at for at in parts if at not in self._symbols]:
                    case [symbol] if line := ir.coefficient(size, symbol):
                        step, rest = line
                        read = _combined("-", read, self.number(rest), 0)
                        found = _combined("//", read, self.number(step), 1)
                        self._symbols[symbol] = self.graph.add(found)

    def number(self, term: Any, symbols: Mapping[Expr, Value] | None = None) -> Value:
        """A size or a condition as a value, which reads only the arguments."""
        known = self._symbols if symbols is None else symbols
        if not isinstance(term, Expr):
            is_size = type(term) is int
            return convert(literal(term), types.SYMINT) if is_size else literal(term)
        if term in known:
            return known[term]
        if isinstance(term, ir.Polynomial):
            total = self.number(0)
            for atoms, factor in term.terms.items():
                product = self.number(abs(factor))
                for atom in atoms:
                    product = _combined("*", self.number(atom, known), product, 1)
                if factor < 0:
                    total = arithmetic("-", total, product)
                else:
                    total = _combined("+", product, total, 0)
            return self.graph.add(total)
        name = term.name if isinstance(term, Op) else ""
        if name in ("integer", "flag"):
            return self.found.forward.scope.handles.values[term.operands[0]]
        parts = [self.number(at, known) for at in term.operands]
        if name in ("is_zero", "is_nonnegative"):
            return arithmetic("==" if name == "is_zero" else ">=", parts[0], literal(0))
        if name == "floor_divide":
            return arithmetic("//", parts[0], parts[1])
        if name not in ("and", "or", "not"):
            raise Declined("its sizes depend on more than those of its arguments")
        junction = all_of if name == "and" else any_of
        return negation(parts[0]) if name == "not" else junction(parts)

    def sizes(self, shape: Sequence[Size]) -> Value:
        return sizes_list(*map(self.number, shape))

    def ranks(self) -> list[Value]:
        """Whether each argument is there, with its rank and its kind of number."""
        tests, kinds = [], self.found.knowledge.kinds
        for argument in self.schema.arguments:
            value = self.argument(argument.name)
            is_given = argument.name in self.found.signature.sizes
            if argument.type == types.OPTIONAL_TENSOR:
                test = is_present(value)
                tests.append(test if is_given else negation(test))
            if is_given:
                rank = length(metadata("sizes", value))
                tests.append(equals(rank, literal(len(self.shape(value)))))
                if name := DTYPES.get(kinds.get(argument.name, Kind.REAL)):
                    dtype = dtype_literal(name)
                    tests.append(equals(metadata("dtype", value), dtype))
        return tests

    def constants(self) -> dict[Value, Value]:
        """The other arguments to which inference gave a value."""
        found: dict[Value, Value] = {}
        for argument in self.schema.arguments:
            value, values = self.argument(argument.name), self.found.signature.values
            if argument.type == types.OPTIONAL_TENSOR:
                is_given = argument.name in self.found.signature.sizes
                found |= {} if is_given else {value: Literal(value.type, (), None)}
            elif argument.name in values:
                found[value] = _constant(values[argument.name], argument.type)
            elif value in self.found.forward.defaults:
                found[value] = default_of(argument)
        return found

    def tests(self) -> list[Value]:
        """Whatever else inference assumed of sizes, in a call that has the `ranks`."""
        tests = [arithmetic(">", at, literal(0)) for at in self._symbols.values()]
        tests += [equals(read, self.number(size)) for read, size in self._dimensions()]
        tests = [at for at in map(self.graph.add, tests) if len({*at.operands}) != 1]
        handles = self.found.forward.scope.handles.values
        for condition in self.found.facts.guard:
            parts = ir.in_order([condition])
            given = [handles[at] for at in handles if at in parts]
            if any(at.type.is_list for at in given):
                raise Declined("`shapes` gives a list of integers no value")
            # What asks of a tensor itself is only for a kernel, or for a branch.
            is_of_sizes = any(at.kind is Kind.INTEGER for at in parts)
            if is_of_sizes and not any(map(is_tensor, given)):
                tests.append(self.number(condition))
        return tests

    def along(self, value: Value) -> list[Along | None]:
        """For each dimension, or None where a slice of the result is not the same call on
        slices of some sources, and on all of the others."""
        if value not in self._along:
            is_known = all(map(self.has_shape, (value, *sources(value))))
            self._along[value] = self._found_along(value) if is_known else []
        return self._along[value]

    def _found_along(self, value: Value) -> list[Along | None]:
        shape = self.shape(value)
        shapes = {source: self.shape(source) for source in sources(value)}
        if value.aten_name in RESHAPES:
            ((source, own),) = shapes.items()
            places = {(math.prod(own[:at]), size): at for at, size in enumerate(own)}
            keys = ((math.prod(shape[:at]), size) for at, size in enumerate(shape))
            return [{source: places[at]} if at in places else None for at in keys]
        is_spread = name_of(value) == "aten.expand" or is_filled(value)
        if not (is_spread or kind_of(value) == "elementwise"):
            try:
                return self.found.attempt(lambda: self._probed(value, shapes))[0]
            except Refusal:
                return [None] * len(shape)
        return [
            {
                source: len(own) + dim
                for source, own in shapes.items()
                if len(own) >= -dim and own[dim] != 1
            }
            for dim in range(-len(shape), 0)
        ]

    def _is_same(self, first: Size, second: Size) -> bool:
        gaps = first - second, second - first
        return any(self.found.facts.proves(ir.op("is_zero", gap)) for gap in gaps)

    def _probed(
        self, value: Value, shapes: Mapping[Value, Shape]
    ) -> list[Along | None]:
        """Lowers the one call, and sees where one element of it reads its sources."""
        reads: dict[Value, list[Index]] = defaultdict(list)

        def watched(source: Value) -> Tensor:
            tensor: Tensor = self.known[source]
            handle = Symbol(f"source#{list(shapes).index(source)}", Kind.OTHER)
            buffer = Buffer(handle, tensor.kind, (), ())

            def element(index: Index) -> Any:
                reads[source].append(index)
                return Load(buffer, 0, True)

            hidden: Any = {"unsummed": None, "mean_of": None, "addends": ()}
            return replace(tensor, element=element, **hidden)

        record = record_of(value)
        if (record and record.shape_only) or not set(shapes) <= set(self.known):
            raise Refusal
        result = self.found.forward.alone(value, {at: watched(at) for at in shapes})
        shape = self.shape(value)
        axes = [Axis(size, -1 - dim) for dim, size in enumerate(shape)]
        index = (0 if size == 1 else at for at, size in zip(axes, shape, strict=True))
        elsewhere = ir.axes_of(result.at(tuple(index)))

        def along(axis: Axis) -> Along | None:
            found: Along = {}
            for source, indices in reads.items():
                uses = {
                    tuple(
                        (dim, at)
                        for dim, at in enumerate(own)
                        if axis in ir.axes_of(at)
                    )
                    for own in indices
                }
                match [*uses]:
                    case [()]:
                        pass
                    case [[(dim, at)]] if at is axis:
                        if not self._is_same(shapes[source][dim], axis.extent):
                            return None
                        found[source] = dim
                    case _:
                        return None
            return found if found and axis not in elsewhere else None

        return list(map(along, axes))


def _combined(name: str, left: Value, right: Value, neutral: int) -> Value:
    is_neutral = isinstance(right, Literal) and right.value == neutral
    return left if is_neutral else arithmetic(name, left, right)


def _constant(given: Any, type: types.Type) -> Value:
    if given is None:
        return Literal(type, (), None)
    if not isinstance(given, tuple):
        return convert(literal(given), type)
    items = (_constant(at, type.required.item) for at in given)
    return convert(primitive("list", type.required, *items), type)


def product_of(numbers: Sequence[Value]) -> Value:
    one: Value = literal(1)
    return reduce(lambda total, at: _combined("*", at, total, 1), numbers, one)
