"""A variant's launches of Triton kernels, as calls of `_triton_plans.py`."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from derivgen.emit.triton.kernels import KernelPrinter, Total
from derivgen.emit.triton.tiling import NUM_RUNS, Role, Tiled
from derivgen.kernel.ir import (
    CALL,
    LEADING_SHAPE,
    Buffer,
    Expr,
    Kind,
    Load,
    Op,
    Scan,
    Size,
    Symbol,
    Term,
    coefficient,
    op,
    operands_of,
)
from derivgen.kernel.launches import PRECISION, Define, Require
from derivgen.kernel.loops import Kernel
from derivgen.kernel.regions import Variant
from derivgen.kernel.schedule import expressions_of

HELPERS = """COLUMNS ROWS SINGLE Loop Scratch Total can_compute count_of indexed_sum launch parts_of runs_of
    steps_of"""
_MANY_ACCESSES = 3


def _word(text: str) -> Symbol:
    return Symbol(text, Kind.OTHER)


def _call(name: str, *operands: Term, **keywords: Term) -> Expr:
    """Of the run time's own functions. It leaves out a keyword that is empty or false."""
    given = (
        Op("keyword", Kind.OTHER, key, value)
        for key, value in keywords.items()
        if value is not False and value is not op("list")
    )
    return Op(name, Kind.OTHER, *operands, *given)


class _Launch:
    def __init__(self, printer: KernelPrinter) -> None:
        self.printer, self.kernel = printer, printer.kernel
        self.runs = Symbol(f"runs#{printer.name}", Kind.OTHER)

    def steps(self) -> Iterator[Define | Require]:
        printer = self.printer
        if any(loop.run is not None for loop in printer.loops):
            led = (op("list", at.handle, len(at.shape) - 1) for at in printer.led)
            yield Define(self.runs, _call("runs_of", LEADING_SHAPE, NUM_RUNS, *led))
        operands = [
            *map(self._tensor, printer.buffers),
            *map(self._local, printer.locals),
            *map(self._rows, printer.scans),
            *map(self._steps, printer.led),
            *(_call("count_of", buffer.handle) for buffer in printer.in_parts),
            *printer.numbers,
            *printer.constants,
        ]
        launch = _call(
            "launch",
            CALL,
            _word(f'"{printer.name}"'),
            op("list", *operands),
            loops=op("list", *map(self._loop, printer.loops)),
            totals=op("list", *map(self._total, printer.totals)),
            num_accesses=self._num_accesses(),
            has_state=printer.has_state,
        )
        if self.kernel.wanted is not True:
            launch = Op("and", Kind.OTHER, self.kernel.wanted, launch)
        yield Define(Symbol(f"launch#{printer.name}", Kind.OTHER), launch)

    def _num_accesses(self) -> int:
        """Or False with no components. With those a thread holds many values for each element."""
        stores = self.kernel.stores
        loads = (at for at in expressions_of(stores) if isinstance(at, Load))
        counts = Counter([at.buffer for at in loads] + [at.buffer for at in stores])
        return max(counts.values()) >= _MANY_ACCESSES and counts.total()

    def _tensor(self, buffer: Buffer) -> Term:
        stores = [at for at in self.kernel.stores if at.buffer is buffer]
        if buffer in self.printer.in_parts:
            return _call("parts_of", buffer.handle)
        tensor: Expr = buffer.handle
        if stores and buffer in self.printer.indexed:
            tensor = _call("indexed_sum", CALL, tensor)
        wanted = op("or", *(store.wanted for store in stores))
        if not stores or wanted is self.kernel.wanted:
            return tensor
        return op("where", wanted, tensor, None)

    def _local(self, buffer: Buffer) -> Expr:
        scratch = _call(
            "Scratch",
            self.kernel.local_sizes[buffer.handle],
            "int64" if buffer.kind is Kind.INTEGER else "float32",
        )
        is_indexed = buffer.handle in {at.handle for at in self.printer.indexed}
        return _call("indexed_sum", CALL, scratch) if is_indexed else scratch

    def _rows(self, scan: Scan) -> Expr:
        *outer, loop = self.printer.scans[scan]
        is_own = scan not in self.printer.shifted_scans and loop.is_planned
        return _call(
            "Scratch",
            self._longest(loop.axis.extent),
            "float32",
            self._numbers(at for at in outer if at.role is not Role.SINGLE),
            self.printer.loops.index(loop) if is_own else None,
        )

    def _longest(self, extent: Size) -> Size:
        return self.kernel.bounds.get(extent, extent)  # type: ignore[arg-type]

    def _numbers(self, loops: Iterable[Tiled]) -> Term:
        return op("list", *map(self.printer.loops.index, dict.fromkeys(loops)))

    def _steps(self, buffer: Buffer) -> Expr:
        return _call("steps_of", self.runs, buffer.handle, len(buffer.shape) - 1)

    def _loop(self, loop: Tiled) -> Expr:
        extent = self._longest(loop.extent)
        if loop.run is not None:
            extent = _call("item", _call("item", self.runs, loop.run), 0)
        inner = (
            nest[-1]
            for nest in self.printer.nests
            if loop in nest[:-1] and Role.SINGLE not in (loop.role, nest[-1].role)
        )
        role = _word(loop.role.name)
        return _call("Loop", extent, role, loop.level, inner=self._numbers(inner))

    def _total(self, total: Total) -> Expr:
        store, steps = total.store, list[Term]()
        for loop in total.nest:
            if loop.run is not None and store.buffer in self.printer.led:
                step = _call("item", self._steps(store.buffer), loop.run)
            else:
                step, _ = coefficient(store.offset, loop.axis) or (1, 0)  # type: ignore[assignment]
            steps.append(op("list", self.printer.loops.index(loop), step))
        place = self.printer.buffers.index(store.buffer)
        return _call("Total", place, op("list", *steps))


def host_steps(
    variant: Variant, printers: Mapping[Kernel, KernelPrinter]
) -> Iterator[Define | Require]:
    for step in variant.steps:
        if isinstance(step, Kernel):
            yield from _Launch(printers[step]).steps()
        elif isinstance(step, Define) and step.symbol is PRECISION:
            dtypes = operands_of(step.value, "widest")
            yield Require(Op("can_compute", Kind.BOOL, *dtypes))
            yield Define(PRECISION, "float32")
        else:
            yield step
