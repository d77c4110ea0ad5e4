"""Prints one kernel as a Triton function over tiles. `_triton_tiles.py` explains its parameters."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from derivgen.emit.kernel_text import Text, called, noun
from derivgen.emit.python.expressions import indented, tuple_text
from derivgen.emit.triton.expressions import ExpressionPrinter
from derivgen.emit.triton.tiling import NUM_RUNS, Body, Role, Tiled, placed, tiled
from derivgen.kernel.ir import (
    LEADING,
    Axis,
    Expr,
    Kind,
    Reduce,
    Store,
    terms_of,
)
from derivgen.kernel.loops import Begin, Kernel, Let, Update

_STARTS = {"sum": "0", "max": 'float("-inf")'}
_DIMS = {Role.ROWS: 0, Role.COLUMNS: 1}


class Total(NamedTuple):
    """A store that may combine, and with no atomics."""

    store: Store
    nest: tuple[Tiled, ...]


def is_by_index(store: Store) -> bool:
    atoms = (atom for monomial in terms_of(store.offset) for atom in monomial)
    return not all(atom.is_uniform or isinstance(atom, Axis) for atom in atoms)


def _shape(nest: Sequence[Tiled]) -> str:
    roles = {loop.role for loop in nest}
    return tuple_text(f"BLOCK_{role.name}" if role in roles else "1" for role in _DIMS)


class KernelPrinter:
    """`stores` are those of every kernel of its variant."""

    def __init__(self, name: str, kernel: Kernel, stores: Sequence[Store]) -> None:
        self.name, self.kernel = name, kernel
        body = tiled(kernel)
        statements = list(placed(body))
        self.loops = list({at: 0 for at, _ in statements if isinstance(at, Tiled)})
        self.indexed = {store.buffer for store in stores if is_by_index(store)}
        self.totals = [
            Total(item, nest)
            for item, nest in statements
            if isinstance(item, Store)
            and item.combiner
            and item.buffer not in self.indexed
        ]
        self.buffers = kernel.buffers
        self.led = [at for at in self.buffers if at.shape[:1] == (LEADING,)]
        self.led *= any(loop.run is not None for loop in self.loops)
        # With one program, it needs no `add_up` before it. That saves a mean its third launch.
        self.in_parts = {
            store.buffer: store.combiner
            for store in stores
            if store.combiner and not store.buffer.shape and not self.loops
            if store.buffer in self.buffers
            and all(at.buffer is not store.buffer for at in kernel.stores)
        }
        self._printer = ExpressionPrinter(kernel, self.in_parts)
        self._levels = {
            at.level: at for at in reversed(self.loops) if at.level is not None
        }
        self._totals = iter(range(len(self.totals)))
        for buffer in self.buffers:  # They get the plainest names.
            self._printer.of_buffer(buffer)
        lines = [*self._prologue(), *self._block(body)]
        found = self._printer.parameters
        self.numbers = [at for at in found if at.kind in (Kind.INTEGER, Kind.REAL)]
        self.constants = [at for at in found if at not in self.numbers]
        self.lines = [
            "@jit",
            f"def {name}({', '.join(self._signature())}):",
            *indented(lines),
        ]

    def _signature(self) -> Iterator[str]:
        """In the order in which `launch` gives them."""
        printer = self._printer
        yield from map(printer.of_buffer, self.buffers)
        yield from (printer.of_buffer(buffer, "steps") for buffer in self.led)
        yield from (printer.of_buffer(buffer, "count") for buffer in self.in_parts)
        yield from (printer.parameters[item] for item in self.numbers)
        yield from (
            f"{printer.parameters[item]}: tl.constexpr" for item in self.constants
        )
        yield from (self._of_total(place, "parts") for place in range(len(self.totals)))
        for loop in self.loops:
            yield from [self._extent(loop)] if loop.role is not Role.SINGLE else []
            yield self._blocks(loop)
        yield from (self._sharing(level)[1] for level in range(len(self._levels)))
        yield from (
            f"{at}: tl.constexpr"
            for at in ("BLOCK_ROWS", "BLOCK_COLUMNS", "INDEX_TYPE")
        )

    # Triton does not specialize on what starts with `num_`. Of a row, it should know all it can.

    def _extent(self, loop: Tiled) -> str:
        is_row = loop.role is Role.COLUMNS
        return self._printer.of_loop(loop, "{}_stop" if is_row else "num_{}s")

    def _blocks(self, loop: Tiled) -> str:
        if loop.role is Role.SINGLE:
            return self._extent(loop)
        is_row = loop.role is Role.COLUMNS and loop.level is None
        return self._printer.of_loop(loop, "{}_blocks" if is_row else "num_{}_blocks")

    def _sharing(self, level: int | None) -> tuple[str, str]:
        """The first block that this program takes of a loop, and the distance to its next."""
        if level is None:
            return "0", "1"
        loop, name = self._levels[level], self._printer.of_loop
        return name(loop, "{}_share"), name(loop, "num_{}_shares")

    def _of_total(self, place: int, suffix: str) -> str:
        buffer = self._printer.of_buffer(self.totals[place].store.buffer)
        return self._printer.name((place, suffix), f"{buffer}_{suffix}")

    def _prologue(self) -> Iterator[str]:
        yield from ["program = tl.program_id(0)"] * bool(self._levels)
        divisors = ""
        for level in reversed(range(len(self._levels))):
            share, count = self._sharing(level)
            yield f"{share} = program{divisors}" + f" % {count}" * bool(level)
            divisors += f" // {count}"
        for place, total in enumerate(self.totals):
            yield self._begun(
                self._of_total(place, "so_far"), total.store.combiner, total.nest
            )

    def _begun(self, name: str, combiner: str | None, nest: Sequence[Tiled]) -> str:
        return f"{name} = tl.full({_shape(nest)}, {_STARTS[str(combiner)]}, tl.float32)"

    def _block(self, body: Body) -> Iterator[str]:
        printer = self._printer
        printer.known = printer.known.new_child()
        for place, item in enumerate(body):
            match item:
                case Let(Reduce() as reduction):
                    yield self._defined(reduction, printer.known[reduction])
                case Let(value):
                    yield self._defined(value, printer.computed(value))
                case Begin(reduction):
                    yield self._begin(reduction, body[place:])
                case Update(reduction):
                    yield self._update(reduction)
                case Store():
                    yield self._store(item)
                case Tiled(wanted=True):
                    yield from self._loop(item)
                case Tiled():
                    yield f"if {printer.text(item.wanted).text}:"
                    yield from indented(self._loop(item))
        printer.known = printer.known.parents

    def _defined(self, value: Expr, text: Text) -> str:
        name = self._printer.name(value, value)
        self._printer.known[value] = Text(name)
        return f"{name} = {text.text}"

    def _so_far(self, reduction: Reduce) -> str:
        stem = f"{noun(reduction, self.kernel.labels)}_so_far"
        return self._printer.name((reduction, "so far"), stem)

    def _begin(self, reduction: Reduce, rest: Body) -> str:
        """Each lane has a total of its own until the loops end."""
        loops = next(
            nest
            for at, nest in placed(rest)
            if type(at) is Update and at.reduction is reduction
        )
        name = self._so_far(reduction)
        function = "sum_along" if reduction.combiner == "sum" else "largest_along"
        result = name
        for loop in reversed(loops):
            if loop.role in _DIMS:
                result = f"{function}({result}, {_DIMS[loop.role]})"
        self._printer.known[reduction] = Text(result)
        return self._begun(name, reduction.combiner, [*self._printer.nest, *loops])

    def _update(self, reduction: Reduce) -> str:
        name, term = self._so_far(reduction), self._printer.text(reduction.body).text
        if (mask := self._printer.inside(reduction.bound).text) != "True":
            term = f"tl.where({mask}, {term}, {_STARTS[reduction.combiner]})"
        is_sum = reduction.combiner == "sum"
        return f"{name} += {term}" if is_sum else f"{name} = maximum({name}, {term})"

    def _store(self, store: Store) -> str:
        printer = self._printer
        operands = [
            Text(printer.of_buffer(store.buffer)),
            printer.offset(store.buffer, store.offset),
            printer.inside(),
            printer.text(store.value),
        ]
        if not store.combiner or store.buffer in self.indexed:
            return called("add_at" if store.combiner else "store", operands).text
        place = next(self._totals)
        total = self._of_total(place, "so_far")
        turns = tuple_text(printer.of_loop(loop, "{}_turn") for loop in printer.nest)
        others = total, self._of_total(place, "parts"), turns, f'"{store.combiner}"'
        return f"{total} = {called('combine', [*operands, *map(Text, others)]).text}"

    def _loop(self, loop: Tiled) -> Iterator[str]:
        printer = self._printer
        index, block = printer.of_loop(loop), printer.of_loop(loop, "{}_block")
        blocks, (first, step) = self._blocks(loop), self._sharing(loop.level)
        lines = [f"{index} = tl.cast({block}, INDEX_TYPE)"]
        if loop.role is not Role.SINGLE:
            operands = (
                f"{block}, {self._extent(loop)}, BLOCK_{loop.role.name}, INDEX_TYPE"
            )
            lines = [
                f"{index}, {printer.of_loop(loop, 'has_{}')} = {loop.role.name.lower()}_of({operands})"
            ]
        if any(item is loop for total in self.totals for item in total.nest):
            lines.append(
                f"{printer.of_loop(loop, '{}_turn')} = {block}, {first}, {blocks}, {step}"
            )
        printer.nest.append(loop)
        printer.known = printer.known.new_child()
        if loop.run is None:
            printer.known[loop.axis] = Text(index)
        elif loop.run == NUM_RUNS - 1:
            runs = ", ".join(map(printer.of_loop, printer.nest[-NUM_RUNS:]))
            lines.append(f"{printer.name(loop.axis, 'leading')} = {runs}")
        lines += self._block(loop.body)
        printer.known = printer.known.parents
        printer.nest.pop()
        bounds = blocks if loop.level is None else f"{first}, {blocks}, {step}"
        yield f"for {block} in range({bounds}):"
        yield from indented(lines)
