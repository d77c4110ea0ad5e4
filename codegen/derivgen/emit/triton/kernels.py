"""Prints one kernel as a Triton function over tiles. `_triton_tiles.py` explains its parameters."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from derivgen.emit.kernel_text import SUM, Text, called, noun
from derivgen.emit.python.expressions import indented, tuple_text
from derivgen.emit.triton.expressions import (
    DIMS,
    ExpressionPrinter,
    needs_exact_division,
)
from derivgen.emit.triton.tiling import (
    NUM_RUNS,
    Barrier,
    Body,
    Rescale,
    Role,
    Tiled,
    has_state,
    placed,
    tiled,
)
from derivgen.kernel.ir import (
    LEADING,
    Axis,
    Expr,
    Kind,
    Load,
    Reduce,
    Scan,
    Store,
    in_order,
    is_uniform,
    terms_of,
)
from derivgen.kernel.loops import Begin, Kernel, Let, Update
from derivgen.kernel.schedule import expressions_of

_LEAST = 'float("-inf")'
_STARTS = {"sum": "0", "prod": "1", "max": _LEAST, "logsumexp": _LEAST}


class Total(NamedTuple):
    """A store that may combine, and with no atomics."""

    store: Store
    nest: tuple[Tiled, ...]


def is_by_index(store: Store) -> bool:
    atoms = (atom for monomial in terms_of(store.offset) for atom in monomial)
    return any(
        atom.axes or any(isinstance(at, Load) for at in in_order([atom]))
        for atom in atoms
        if not isinstance(atom, Axis)
    )


def _start(combiner: str | None) -> str:
    return _STARTS[str(combiner).removeprefix("reversed_")]


class KernelPrinter:
    """`stores` are those of every kernel of its variant."""

    def __init__(self, name: str, kernel: Kernel, stores: Sequence[Store]) -> None:
        self.name, self.kernel, self.has_state = name, kernel, has_state(kernel)
        self.indexed = {at.buffer for at in stores if at.combiner and is_by_index(at)}
        own = {at.handle: at for at in kernel.buffers}
        self.locals = [own[at] for at in kernel.local_sizes if at in own]
        self.buffers = [at for at in own.values() if at not in self.locals]
        combiners = {
            store.buffer: store.combiner
            for store in stores
            if store.combiner and store.buffer in self.buffers
        }
        body = tiled(kernel, {at: by for at, by in combiners.items() if at.shape})
        statements = list(placed(body))
        self.nests = [(*nest, at) for at, nest in statements if isinstance(at, Tiled)]
        self.loops = list({at[-1]: 0 for at in self.nests if at[-1].is_planned})
        self.totals = [
            Total(item, tuple(loop for loop in nest if loop.is_planned))
            for item, nest in statements
            if isinstance(item, Store) and item.combiner
            if item.buffer in self.buffers and item.buffer not in self.indexed
        ]
        self.led = [at for at in self.buffers if at.shape[:1] == (LEADING,)]
        self.led *= any(loop.run is not None for loop in self.loops)
        # Each program adds up one number for itself. That saves a mean the launch of `add_up`.
        loads = (at for at in expressions_of(kernel.stores) if isinstance(at, Load))
        whole = {at.buffer for at in (*kernel.stores, *(at for at in loads if at.mask is not True))}  # type: ignore[attr-defined]
        self.in_parts = {
            buffer: combiner
            for buffer, combiner in combiners.items()
            if not (buffer.shape or buffer in whole or self.has_state)
        }
        self.scans = {
            item.reduction: nest
            for item, nest in statements
            if isinstance(item, Update) and isinstance(item.reduction, Scan)
        }
        self._printer = ExpressionPrinter(
            kernel, self.in_parts, self.scans, needs_exact_division(stores)
        )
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
        self.shifted_scans = self._printer.shifted_scans
        self.lines = [
            "@jit",
            f"def {name}({', '.join(self._signature())}):",
            *indented(lines),
        ]

    def _signature(self) -> Iterator[str]:
        """In the order in which `launch` gives them."""
        printer = self._printer
        yield from map(printer.of_buffer, self.buffers)
        yield from map(printer.of_buffer, self.locals)
        yield from map(printer.rows_of, self.scans)
        yield from (printer.of_buffer(buffer, "steps") for buffer in self.led)
        yield from (printer.of_buffer(buffer, "count") for buffer in self.in_parts)
        yield from (printer.parameters[item] for item in self.numbers)
        yield from (
            f"{printer.parameters[item]}: tl.constexpr" for item in self.constants
        )
        yield from (self._of_total(place, "parts") for place in range(len(self.totals)))
        for loop in self.loops:
            yield self._blocks(loop)
            if loop.role is not Role.SINGLE:
                yield from (self._extent(loop), f"{self._size(loop)}: tl.constexpr")
        yield from (self._sharing(level)[1] for level in range(len(self._levels)))
        yield "INDEX_TYPE: tl.constexpr"

    # Triton does not specialize on what starts with `num_`. Of a row, it should know all it can.

    def _extent(self, loop: Tiled) -> str:
        is_row = loop.role is Role.COLUMNS
        return self._printer.of_loop(loop, "{}_stop" if is_row else "num_{}s")

    def _blocks(self, loop: Tiled) -> str:
        if loop.role is Role.SINGLE:
            return self._extent(loop)
        is_row = loop.level is None and (loop.role is Role.COLUMNS or self.has_state)
        return self._printer.of_loop(loop, "{}_blocks" if is_row else "num_{}_blocks")

    def _size(self, loop: Tiled) -> str:
        return self._printer.of_loop(loop, "{}_size").upper()

    def _shape(self, nest: Sequence[Tiled]) -> str:
        loops = {loop.role: loop for loop in nest}
        return tuple_text(self._size(loops[at]) if at in loops else "1" for at in DIMS)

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
        for buffer in self.locals if self._levels else ():
            size = self._printer.text(self.kernel.local_sizes[buffer.handle]).at(
                SUM + 2
            )
            yield f"{self._printer.of_buffer(buffer)} += tl.cast(program, tl.int64) * {size}"
        for place, total in enumerate(self.totals):
            yield self._begun(
                self._of_total(place, "so_far"), total.store.combiner, total.nest
            )

    def _begun(self, name: str, combiner: str | None, nest: Sequence[Tiled]) -> str:
        return f"{name} = tl.full({self._shape(nest)}, {_start(combiner)}, tl.float32)"

    def _block(self, body: Body) -> Iterator[str]:
        printer = self._printer
        printer.known = printer.known.new_child()
        for place, item in enumerate(body):
            match item:
                case Begin(Scan() as scan):
                    name = printer.name(scan, scan)
                    yield self._begun(name, scan.combiner, self.scans[scan])
                    yield f"wait_for({printer.rows_of(scan)})"
                case Update(Scan() as scan):
                    yield from self._scanned(scan)
                case Let(Scan() as scan):
                    yield f"wait_for({printer.rows_of(scan)})"
                case Let(Reduce() as reduction):
                    yield self._defined(reduction, self._result(reduction, body))
                case Let(value):
                    yield self._defined(value, printer.computed(value))
                case Begin(reduction):
                    yield self._begin(reduction, body[place:])
                case Update(reduction):
                    yield self._update(reduction)
                case Rescale():
                    yield self._rescale(item)
                case Store():
                    yield self._store(item)
                case Barrier():
                    yield "tl.debug_barrier()"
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
        update, loops = next(
            (at, nest)
            for at, nest in placed(rest)
            if isinstance(at, Update | Rescale)
            and any(own is reduction for own in at[:2])
        )
        loops = () if type(update) is Rescale and update.peak is reduction else loops
        name = self._so_far(reduction)
        function = "sum_along" if reduction.combiner == "sum" else "largest_along"
        result = name
        for loop in reversed(loops):
            if loop.role in DIMS:
                result = f"{function}({result}, {DIMS[loop.role]})"
        self._printer.known[reduction] = Text(result)
        return self._begun(name, reduction.combiner, [*self._printer.nest, *loops])

    def _result(self, reduction: Reduce, body: Body) -> Text:
        result = self._printer.known[reduction]
        for item, _ in placed(body):
            if isinstance(item, Rescale) and item.total is reduction:
                others = map(self._printer.text, (item.peak, item.shift))
                return called("shifted_by", [result, *others])
        return result

    def _term(self, reduction: Reduce) -> str:
        term = self._printer.text(reduction.body).text
        mask = self._printer.inside(reduction.bound).text
        start = _start(reduction.combiner)
        return term if mask == "True" else f"tl.where({mask}, {term}, {start})"

    def _update(self, reduction: Reduce) -> str:
        name, term = self._so_far(reduction), self._term(reduction)
        is_sum = reduction.combiner == "sum"
        return f"{name} += {term}" if is_sum else f"{name} = maximum({name}, {term})"

    def _rescale(self, item: Rescale) -> str:
        both = f"{self._so_far(item.peak)}, {self._so_far(item.total)}"
        return f"{both} = rescaled({both}, {self._term(item.peak)})"

    def _scanned(self, scan: Scan) -> Iterator[str]:
        printer, combiner = self._printer, scan.combiner.removeprefix("reversed_")
        name, dim = printer.name(scan, scan), DIMS.get(printer.nest[-1].role)
        settings = f'{dim}, "{combiner}", {combiner != scan.combiner}'
        yield f"{name} = scanned({name}, {self._term(scan)}, {settings})"
        yield called("put_item", printer.item_operands(scan, scan.bound[0])).text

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
        combiner = f'"{store.combiner}"'
        if store.buffer.handle in self.kernel.local_sizes:
            axes = in_order([store.offset])
            summed = {loop.role for loop in printer.nest if loop.axis not in axes}
            flags = "True", *(str(role in summed) for role in DIMS), combiner
            return called("combine_into", [*operands, *map(Text, flags)]).text
        place = next(self._totals)
        total, nest = self._of_total(place, "so_far"), self.totals[place].nest
        turns = tuple_text(printer.of_loop(loop, "{}_turn") for loop in nest)
        others = total, self._of_total(place, "parts"), turns, combiner
        return f"{total} = {called('combine', [*operands, *map(Text, others)]).text}"

    def _loop(self, loop: Tiled) -> Iterator[str]:
        printer = self._printer
        index, block = printer.of_loop(loop), printer.of_loop(loop, "{}_block")
        first, step = self._sharing(loop.level)
        if loop.is_planned:
            blocks = self._blocks(loop)
        else:
            first, blocks = (
                printer.text(at).at(SUM) for at in (loop.start, loop.extent)
            )
        bounds = f"{first}, {blocks}, {step}".removesuffix(", 1")
        place = block
        if loop.is_reversed:
            place = f"{blocks} - 1 - {block} + {first}".removesuffix(" + 0")
        lines = [f"{index} = tl.cast({place}, INDEX_TYPE)"]
        if loop.role is not Role.SINGLE:
            is_given = is_uniform(loop.extent)
            extent = self._extent(loop) if is_given else printer.text(loop.extent).text
            operands = f"{place}, {extent}, {self._size(loop)}, INDEX_TYPE"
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
        yield f"for {block} in range({bounds.removeprefix('0, ')}):"
        yield from indented(lines)
