"""Prints one kernel as a C++ function over vectors."""

import math
import re
from collections import ChainMap
from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

from derivgen.emit.cpp.layout import indented
from derivgen.emit.kernel_text import (
    ANY,
    ATOM,
    BITS,
    COMPARE,
    INFIX,
    SIGNS,
    UNARY,
    Identifiers,
    Text,
    called,
    infix,
    noun,
    polynomial,
    sides,
)
from derivgen.emit.loops.accesses import (
    Access,
    Way,
    access_of,
    is_by_listed_index,
    turns_ahead,
)
from derivgen.emit.loops.batches import Phase, phases_of
from derivgen.emit.loops.chains import Link, links_of
from derivgen.kernel.ir import (
    LEADING,
    Axis,
    Buffer,
    Counter,
    Expr,
    Kind,
    Load,
    Op,
    Polynomial,
    Reduce,
    Scan,
    Size,
    Store,
    Symbol,
    Term,
    axes_of,
    coefficient,
    in_order,
    kind_of,
    operands_of,
)
from derivgen.kernel.loops import (
    ONCE,
    SHORT_ROW,
    Begin,
    Block,
    Kernel,
    Let,
    Loop,
    Stage,
    Statement,
    Update,
    roots_of,
)

_STOP = Symbol("stop#", Kind.INTEGER)
DTYPES = {"bool": "boolean"}
_TOTALS = {"sum": "Sum", "max": "Maximum"}
# What the code of a kernel says itself.
_RESERVED = """first end stretch stretch_end is_large term launch lanes run start stop item is_valid splat load store combine
    fetch place width precision infinity not_a_number is_plain has_halves buffer_of scratch_row first_lanes
    one_lane all_lanes lane_numbers to_mask to_lanes from_mask to_real to_integer to_integers
    load_apart store_apart load_scattered combine_scattered load_integer load_integers
    store_integer store_integers load_truth load_truths store_truths load_components
    store_components load_whole store_whole where none boolean int32 int64 float16 bfloat16
    float32 float64 other int64_t errno linux unix stdin stdout stderr next_row
    first_row end_row batch batch_end clamped load_records add_records local_buffer Components"""


class Type(IntEnum):
    """Of truth values, the first three go from least to most general."""

    bool = 0
    Lanes = 1
    Mask = 2
    int64_t = 3
    Longs = 4
    Vector = 5
    Dtype = 6


class Typed(NamedTuple):
    text: Text
    type: Type


_UNIFORM_TYPES = {
    Kind.BOOL: Type.bool,
    Kind.INTEGER: Type.int64_t,
    Kind.REAL: Type.Vector,
    Kind.OTHER: Type.Dtype,
}


_LOCAL_DTYPES = {Kind.REAL: "precision", Kind.BOOL: "boolean", Kind.INTEGER: "int64"}


def real_text(number: float) -> str:
    if math.isfinite(number):
        return repr(number)
    return "NAN" if math.isnan(number) else "-" * (number < 0) + "INFINITY"


class KernelPrinter:
    def __init__(self, name: str, kernel: Kernel) -> None:
        self.name, self.kernel = name, kernel
        self.identifiers = Identifiers(_RESERVED.split(), kernel.labels)
        # Those with fixed steps come first, so that the launch takes their order.
        self.buffers = sorted(
            (at for at in kernel.buffers if at.handle not in kernel.local_sizes),
            key=lambda at: not isinstance(at.strides[0] if at.strides else None, int),
        )
        parameters = [
            at for at in kernel.parameters if not operands_of(at, "leading_step")
        ]
        self.reals = [item for item in parameters if item.kind is Kind.REAL]
        self.integers = [item for item in parameters if item.kind is not Kind.REAL]
        # A kernel asks after those that are often missing, as a tangent is.
        asked = (at for it in parameters for at in operands_of(it, "is_present"))
        names = {at.name for at in asked if isinstance(at, Symbol)}
        self.optional = {
            at for at in self.buffers if at.handle.name.removeprefix("dense_") in names
        }
        # Each with whether it is a store.
        self.accesses: list[tuple[Access, bool]] = []
        self.roundings: dict[Term, None] = {}
        self._names: ChainMap[object, Any] = ChainMap()
        self._given: dict[Expr, str] = {}
        self._vector: Axis | None = None
        self._batched: Axis | None = None  # Its rows run a batch at a time.
        self._fetches = False
        # For each pass along a row, all the passes of that row.
        self._passes: dict[Loop, list[Loop]] = {}
        for loop in (item for item in kernel.statements if isinstance(item, Loop)):
            passes = [item for item in loop.body if isinstance(item, Loop)]
            self._passes |= dict.fromkeys(passes, passes)
        self._across: set[Reduce] = set()  # Those whose lanes are added up in the end.
        self._so_far: dict[Reduce, str] = {}
        self._lines: list[str] = []
        self._checks = any(
            operands_of(at, "checked") for at in in_order(roots_of(kernel.body))
        )
        self.lines = self._function()

    def _function(self) -> list[str]:
        kernel = self.kernel
        self._names |= {buffer: self._name(buffer.handle) for buffer in kernel.buffers}
        sources: dict[Expr, str] = {
            item: f"launch->buffers[{place}].leading_step"
            for place, buffer in enumerate(self.buffers)
            for item in kernel.parameters
            if operands_of(item, "leading_step") == (buffer.handle,)
        }
        sources |= {
            at: f"launch->integers[{place}]" for place, at in enumerate(self.integers)
        }
        sources |= {
            at: f"splat(launch->reals[{place}])" for place, at in enumerate(self.reals)
        }
        for item in sources:
            self._names[item] = Typed(Text(self._name(item)), _UNIFORM_TYPES[item.kind])
        self._names[_STOP] = Typed(Text("stop"), Type.int64_t)
        statements = self._block(kernel.body)
        units = {access.step for access, _ in self.vector_accesses}
        lines = []
        for item, text in sources.items():
            text = f"is_plain ? 1 : {text}" if item in units else text
            text = f"Dtype({text})" if item.kind is Kind.OTHER else text
            lines.append(
                f"const {_UNIFORM_TYPES[item.kind].name} {self._name(item)} = {text};"
            )
        if kernel.parallel:
            lines.append("const int64_t start = launch->start, stop = launch->stop;")
        lines += ["const bool is_large = launch->is_large;"] * self._fetches
        lines += ["bool is_valid = true;"] * self._checks
        has_runs = bool(kernel.parallel) and kernel.parallel[0].extent is LEADING
        body = [
            f"const Buffer {self._names[buffer]} = buffer_of(launch, {place}, {'run' if has_runs else 0});"
            for place, buffer in enumerate(self.buffers)
        ]
        kinds = {buffer.handle: buffer.kind for buffer in kernel.buffers}
        for handle, offset in zip(
            kernel.local_sizes, kernel.scratch_offsets, strict=False
        ):
            if handle in kinds:
                place = f"launch, {self._integer(offset).text}, {_LOCAL_DTYPES[kinds[handle]]}"
                body.append(
                    f"const Buffer {self._name(handle)} = local_buffer({place});"
                )
        body += statements
        if has_runs:
            body = [
                "for (int64_t run = 0; run < launch->num_runs; ++run) {",
                *indented(body),
                "}",
            ]
        ending = f"return {'is_valid' if self._checks else 'true'};"
        return [
            f"inline bool {self.name}(const Launch* launch) {{",
            *indented([*lines, *body, ending]),
            "}",
        ]

    @property
    def vector_accesses(self) -> list[tuple[Access, bool]]:
        """Those that a plain call makes as whole vectors."""
        return [
            (access, is_store)
            for access, is_store in self.accesses
            if access.way in (Way.ALONG, Way.COMPONENTS)
            and access.buffer.kind is Kind.REAL
            and access.buffer.handle not in self.kernel.local_sizes
        ]

    def _name(self, key: Expr) -> str:
        """The same in each pass."""
        if key not in self._given:
            self._given[key] = self.identifiers.new(key)
        return self._given[key]

    def _defined(self, key: Expr, value: Typed) -> str:
        name = self._name(key)
        self._names[key] = Typed(Text(name), value.type)
        return f"const {value.type.name} {name} = {value.text.text};"

    # Statements

    def _block(
        self, block: Block, fetched: Sequence[str] = (), held: Mapping[Expr, str] = {}
    ) -> list[str]:
        outer, self._lines = self._lines, []
        self._names = self._names.new_child()
        stores = [item for item in block if isinstance(item, Store)]
        for statement in block:
            match statement:
                case (
                    Let(Scan() as scan) | Begin(Scan() as scan) | Update(Scan() as scan)
                ):
                    self._scan(statement, scan)
                case Let(value) if value in held:
                    pass
                case Let(value):
                    typed = self._computed(value)
                    self._lines.append(self._defined(value, typed))
                case Begin(reduction):
                    stem = f"{noun(reduction, self.kernel.labels)}_so_far"
                    name = self._so_far[reduction] = self.identifiers.new(stem)
                    self._lines.append(f"{_TOTALS[reduction.combiner]} {name};")
                case Update(reduction):
                    lanes = ", lanes" * (self._vector in reduction.bound)
                    (self._across.add if lanes else self._across.discard)(reduction)
                    term = self._real(reduction.body).text
                    self._lines.append(f"{self._so_far[reduction]}.add({term}{lanes});")
                case Stage():
                    self._stage(statement)
                case Loop():
                    self._loop(statement)
                case Store() if statement is stores[0]:
                    self._stores(stores)
        for value, place in held.items():
            self._lines.append(f"{place} = {self._computed(value).text.text};")
        if fetched:
            self._lines += ["if (is_large) {", *indented(fetched), "}"]
            self._fetches = True
        self._names = self._names.parents
        lines, self._lines = self._lines, outer
        return lines

    def _loop(self, loop: Loop) -> None:
        parallel, outer = self.kernel.parallel, self._vector
        name = self._name(loop.axis)
        self._names = self._names.new_child(
            {loop.axis: Typed(Text(name), Type.int64_t)}
        )
        if loop.is_vector and isinstance(loop.axis, Axis):
            self._vector = loop.axis
        if loop in parallel[:-1]:
            lines = self._digit(loop)
        elif isinstance(loop.axis, Counter) and loop not in parallel:
            lines = self._steps(loop)
        else:
            start, stop = "start", "stop"
            if loop not in parallel:
                start, stop = "0", self._integer(loop.extent).at(UNARY)
            elif parallel[1:]:
                extent = self._integer(loop.extent).at(UNARY)
                start, stop = (
                    f"clamped({at} - item * {extent}, {extent})" for at in (start, stop)
                )
            is_plain = loop.is_vector or self.kernel.local_sizes
            phases = [] if is_plain else phases_of(loop)
            lines = (
                self._batches(loop, phases, start, stop)
                if phases
                else self._turns(loop, start, stop)
            )
        self._names, self._vector = self._names.parents, outer
        self._guarded(loop.wanted, lines)

    def _digit(self, loop: Loop) -> list[str]:
        """The parallel loops share one range. `item` counts the runs of the last."""
        *others, last = self.kernel.parallel
        place = others.index(loop)
        inner = math.prod(item.extent for item in others[place + 1 :])
        digit = "item" if inner == 1 else f"item / {self._integer(inner).at(UNARY)}"
        digit += f" % {self._integer(loop.extent).at(UNARY)}" if place else ""
        lines = [
            f"const int64_t {self._name(loop.axis)} = {digit};",
            *self._block(loop.body),
        ]
        run = self._integer(last.extent).at(UNARY)
        header = f"for (int64_t item = start / {run}; item * {run} < stop; ++item) {{"
        return lines if place else [header, *indented(lines), "}"]

    def _steps(self, loop: Loop) -> list[str]:
        name, body = self._name(loop.axis), self._block(loop.body)
        start, stop = (self._integer(at).at(UNARY) for at in (loop.start, loop.extent))
        header, *lines = _for(name, start, stop, body, is_vector=False)
        if loop.is_reversed:
            header = (
                f"for (int64_t {name} = {stop} - 1; {name} >= {start}; --{name}) {{"
            )
        return ["{" if getattr(loop.axis, "name", None) == ONCE else header, *lines]

    def _turns(self, loop: Loop, start: str, stop: str) -> list[str]:
        name, (*links, last) = self._name(loop.axis), links_of(loop)
        earlier = [self._link(link, name) for link in links]
        body = self._block(last.body, self._fetched(loop))
        if not links:
            return _for(name, start, stop, body, loop.is_vector)
        held = ", ".join(f"{self._name(at)}[stretch]" for it in links for at in it.held)
        lines = [f"const int64_t end = stretch_end(first, {stop});", f"Vector {held};"]
        for part in *earlier, body:
            lines += _for(name, "first", "end", part, is_vector=True)
        header = f"for (int64_t first = {start}; first < {stop}; first += stretch * width) {{"
        return [header, *indented(lines), "}"]

    def _batches(
        self, loop: Loop, phases: Sequence[Phase], start: str, stop: str
    ) -> list[str]:
        name, across = self._name(loop.axis), self._names.parents.new_child()
        lane, rows = f"{name} - first_row", self._names
        lines = [f"const int64_t end_row = batch_end(first_row, batch, {stop});"]
        assert isinstance(loop.axis, Axis)
        self._batched = loop.axis
        batches: dict[Expr, str] = {}
        for phase in phases:
            self._names = across
            for item in phase.across:
                own = self.identifiers.new(f"each_{noun(item, self.kernel.labels)}")
                value = (
                    Typed(
                        Text(f"{batches[item]}.results(end_row - first_row)"),
                        Type.Vector,
                    )
                    if item in batches
                    else self._computed(item)
                )
                lines.append(f"const {value.type.name} {own} = {value.text.text};")
                across[item] = Typed(Text(own), value.type)
            self._names = rows.new_child()
            body = [
                self._defined(
                    at,
                    Typed(Text(f"splat({across[at].text.text}[{lane}])"), Type.Vector),
                )
                for at in phase.given
            ]
            body += self._block(phase.body)
            for total in (at.reduction for at in phase.body if isinstance(at, Begin)):
                batches[total] = self.identifiers.new(
                    f"{noun(total, self.kernel.labels)}_parts"
                )
                lines.append(f"Batch<{_TOTALS[total.combiner]}> {batches[total]};")
                body.append(f"{batches[total]}.put({lane}, {self._so_far[total]});")
            lines += _for(name, "first_row", "end_row", body, is_vector=False)
        self._names, self._batched = rows, None
        lengths = {at.extent: 0 for at in loop.body if isinstance(at, Loop)}
        tests = (
            f"{self._integer(at).at(COMPARE + 1)} <= {SHORT_ROW}" for at in lengths
        )
        first = f"first_row = {start}, batch = {' && '.join(tests)} ? width : 1"
        return [
            f"for (int64_t {first}; first_row < {stop}; first_row += batch) {{",
            *indented(lines),
            "}",
        ]

    def _link(self, link: Link, index: str) -> list[str]:
        """Its values lie in arrays, which the later links read in their place."""
        places = {
            at: f"{self._name(at)}[({index} - first) / width]" for at in link.held
        }
        lines = self._block(link.body, held=places)
        self._names.update(
            {at: Typed(Text(text), Type.Vector) for at, text in places.items()}
        )
        return lines

    def _guarded(self, condition: Term, lines: Sequence[str]) -> None:
        if condition is not True:
            lines = [
                f"if ({self._as(condition, Type.bool).text}) {{",
                *indented(lines),
                "}",
            ]
        self._lines += lines

    def _fetched(self, loop: Loop) -> list[str]:
        """What to fetch early: columns, and rows that have several passes or that an index picks.

        The first pass fetches what is read and the second what is written, so that memory is busy in both.
        """
        passes = self._passes.get(loop, [])
        own = [at for at in passes if at.axis is loop.axis and self._vector is not None]
        body = tuple(statement for at in own for statement in at.body)
        items: list[Load | Store] = [*_loads(body)] if loop in own[:1] else []
        if loop in own[:2][-1:]:
            items += [at for at in body if isinstance(at, Store)]
        found: dict[object, Access] = {}
        for item in items:
            access = access_of(item, self._vector, self.kernel)
            is_known = all(
                atom.is_uniform or atom in self._names
                for atom in getattr(item.offset, "parts", ())
            )
            is_row = access.way is Way.ALONG and len(axes_of(item.offset)) > 1
            is_listed = self._is_listed(access)
            if is_row and item.buffer.kind is Kind.REAL:
                if is_listed:
                    found[item.buffer, item.offset] = access
                elif is_known and (passes[1:] or not loop.is_vector):
                    found.setdefault(item.buffer, access)
        return [self._fetch(access, loop) for access in found.values()]

    def _is_listed(self, access: Access) -> bool:
        rows = self._row_axis
        return rows is not None and is_by_listed_index(access.offset, rows)

    @property
    def _row_axis(self) -> Axis | None:
        match self.kernel.parallel:
            case [Loop(Axis() as axis)]:
                return axis
        return None

    def _fetch(self, access: Access, loop: Loop) -> str:
        name, offset = self._names[access.buffer], access.offset
        if self._row_axis is not None and self._is_listed(access):
            offset = turns_ahead(offset, self._row_axis, _STOP)
            for item in in_order([offset], self._names.__contains__):
                if isinstance(item, Load) and item not in self._names:
                    self._given[item] = self.identifiers.new("later_index")
                    self._lines.append(self._defined(item, self._load(item)))
            return f"fetch({name}, {self._first(offset).text});"
        length = self._integer(loop.extent).at(UNARY) + " * batch" * (
            self._batched is not None
        )
        ahead = f"next_row({length})" if loop.is_vector else "2 * width"
        return f"fetch({name}, {self._first(offset).text} + {ahead});"

    def _scratch_row(self, slot: int) -> str:
        length = self._integer(self.kernel.scratch_length).text
        return f"scratch_row(launch, {slot}, {length})"

    def _scan(self, statement: Statement, scan: Scan) -> None:
        name, (axis,), scans = self._name(scan), scan.bound, self.kernel.scans
        if isinstance(statement, Begin):
            row = self._scratch_row(self.kernel.num_staged + list(scans).index(scan))
            form = f"Scan<Running::{scan.combiner}, {1 if scans[scan] else 'width'}>"
            line = f"const {form} {name}{{{row}, {self._integer(axis.extent).text}}};"
        elif isinstance(statement, Update):
            term = self._real(scan.body)
            value = f"{term.at(ATOM)}[0]" if self._vector is None else term.text
            line = f"{name}.put({self._first(axis).text}, {value});"
        else:
            line = f"{name}.run();"
        self._lines.append(line)

    def _stage(self, stage: Stage) -> None:
        place = f"{self._scratch_row(stage.slot)} + {self._name(stage.axis)}"
        if stage.axis is not self._vector:
            place += " * width"
        elif self._batched is not None:
            place += f" * batch + ({self._name(self._batched)} - first_row) * width"
        if stage.is_read:
            self._lines.append(
                self._defined(
                    stage.value, Typed(Text(f"load_whole({place})"), Type.Vector)
                )
            )
        else:
            self._lines.append(f"store_whole({place}, {self._real(stage.value).text});")

    def _stores(self, stores: Sequence[Store]) -> None:
        rows: dict[object, list[tuple[Access, Store]]] = {}
        for store in stores:
            access = access_of(store, self._vector, self.kernel)
            key = access.row if access.num_components > 1 else len(rows)
            rows.setdefault(key, []).append((access, store))
        for parts in rows.values():
            access, store = parts[0]
            outer, self._lines = self._lines, []
            self._names = self._names.new_child()
            parts.sort(key=lambda at: at[0].component)
            components = [at.component for at, _ in parts]
            if components[1:] and components == [*range(access.num_components)]:
                self.accesses.append((access, True))
                values = (self._real(at.value).text for _, at in parts)
                operands = *self._rows(access), Text(f"{{{', '.join(values)}}}")
                name = "add_records" if store.combiner else "store_components"
                self._lines.append(f"{called(f'{name}<{len(parts)}>', operands).text};")
            else:
                for access, store in parts:
                    self._store(store, _apart(access))
            self._names = self._names.parents
            lines, self._lines = self._lines, outer
            is_scoped = store.wanted is True and any(
                " term = " in line for line in lines
            )
            self._guarded(
                store.wanted, ["{", *indented(lines), "}"] if is_scoped else lines
            )

    def _store(self, store: Store, access: Access) -> None:
        self.accesses.append((access, True))
        buffer, kind, way = store.buffer, store.buffer.kind, access.way
        name, lanes = Text(self._names[buffer]), Text("lanes")
        single = name, self._first(store.offset)
        if kind is Kind.INTEGER:
            many = (
                name,
                self._as(store.offset, Type.Longs),
                lanes,
                self._as(store.value, Type.Longs),
            )
            call = (
                called("store_integer", [*single, self._integer(store.value)])
                if way is Way.SINGLE
                else called("store_integers", many)
            )
            self._lines.append(f"{call.text};")
            return
        if kind is Kind.BOOL:
            one = *single, Text("0"), Text("Lanes{1}")
            place = one if way is Way.SINGLE else (*self._along(access), lanes)
            call = called("store_truths", [*place, self._as(store.value, Type.Mask)])
            self._lines.append(f"{call.text};")
            return
        value = self._real(store.value)
        if (
            store.combiner
            and buffer.is_summed is not True
            and not value.text.isidentifier()
        ):
            self._lines.append(f"const Vector term = {value.text};")
            value = Text("term")
        operands = (
            (*single, value)
            if self._vector is None
            else (*self._along(access), lanes, value)
        )
        plain = called(
            "store" if way is Way.ALONG or self._vector is None else "store_apart",
            operands,
        )
        form = f"<{str(store.combiner == 'sum').lower()}>"
        if way is Way.ALONG or self._vector is None:
            combined = called(f"combine{form}", operands)
        elif way is Way.SINGLE:
            combined = called(f"combine{form}", [*single, lanes, value])
        else:
            combined = called(
                f"combine_scattered{form}",
                [name, self._as(store.offset, Type.Longs), lanes, value],
            )
        if not store.combiner or buffer.is_summed is True:
            self._lines.append(f"{(combined if store.combiner else plain).text};")
        else:
            flag = self._as(buffer.is_summed, Type.bool).at(UNARY)
            self._lines.append(f"{flag} ? {combined.text} : {plain.text};")

    # Expressions

    def _typed(self, term: Term) -> Typed:
        if isinstance(term, Expr):
            if term is self._vector:
                return Typed(
                    called("Longs", [self._first(term), Text("1")]), Type.Longs
                )
            return self._names.get(term) or self._computed(term)
        kind = kind_of(term)
        if isinstance(term, float):
            return Typed(Text(f"splat({real_text(term)})"), Type.Vector)
        text = DTYPES.get(term, term) if isinstance(term, str) else str(term).lower()
        return Typed(
            Text(text, UNARY if text[0] == "-" else ATOM), _UNIFORM_TYPES[kind]
        )

    def _as(self, term: Term, wanted: Type) -> Text:
        text, type = self._typed(term)
        if type is wanted:
            return text
        if wanted is Type.bool:
            return Text(f"{text.at(ATOM)}[0]")
        return called(
            {Type.Lanes: "to_lanes", Type.Mask: "to_mask", Type.Longs: "Longs"}[wanted],
            [text],
        )

    def _real(self, term: Term) -> Text:
        return self._as(term, Type.Vector)

    def _integer(self, term: Term) -> Text:
        return self._as(term, Type.int64_t)

    def _first(self, size: Term) -> Text:
        """Its value in the first lane."""
        return polynomial(
            size,
            lambda atom: (
                self._names[atom].text
                if atom is self._vector
                else self._typed(atom).text
            ),
        )

    def _varies(self, term: Term) -> bool:
        return self._vector in axes_of(term)

    def _line(self, size: Term) -> tuple[Size, Size] | None:
        """Its step from lane to lane and its value at the axis's start, if it has such a step."""
        is_integer = kind_of(size) is Kind.INTEGER
        return (
            coefficient(size, self._vector)
            if self._vector is not None and is_integer
            else None
        )

    def _along(self, access: Access) -> tuple[Text, Text, Text]:
        return (
            Text(self._names[access.buffer]),
            self._first(access.offset),
            self._integer(access.step),
        )

    def _lanes(self, mask: Term) -> Text:
        if mask is True:
            return Text("lanes")
        return Text(f"lanes & {self._as(mask, Type.Lanes).at(UNARY)}", BITS)

    def _rows(self, access: Access) -> tuple[Text, ...]:
        """Where each lane's components lie."""
        if access.way is Way.COMPONENTS:
            return *self._along(access), self._lanes(access.mask)
        offsets = self._as(access.offset, Type.Longs)
        return Text(self._names[access.buffer]), offsets, Text("lanes")

    def _computed(self, item: Expr) -> Typed:
        if isinstance(item, Reduce):
            method = "result" if item in self._across else "each"
            return Typed(Text(f"{self._so_far[item]}.{method}()"), Type.Vector)
        if isinstance(item, Load):
            return self._load(item)
        if isinstance(item, Polynomial):
            if self._varies(item) and (line := self._line(item)):
                return Typed(
                    called("Longs", [self._first(item), self._integer(line[0])]),
                    Type.Longs,
                )
            type = Type.Longs if self._varies(item) else Type.int64_t
            return Typed(polynomial(item, lambda atom: self._typed(atom).text), type)
        assert isinstance(item, Op)
        if item.kind is Kind.REAL:
            return Typed(self._on_reals(item.name, *item.operands), Type.Vector)
        return (
            self._on_truths(item) if item.kind is Kind.BOOL else self._on_integers(item)
        )

    def _load(self, item: Load) -> Typed:
        access, kind = access_of(item, self._vector, self.kernel), item.buffer.kind
        name, way = Text(self._names[item.buffer]), access.way
        if way is Way.SINGLE and not self._varies(item.mask):
            function, type, zero = {
                Kind.REAL: ("load", Type.Vector, "Vector{}"),
                Kind.INTEGER: ("load_integer", Type.int64_t, "0"),
                Kind.BOOL: ("load_truth", Type.bool, "false"),
            }[kind]
            text = called(function, [name, self._integer(item.offset)])
            if item.mask is not True:
                text = Text(
                    f"{self._as(item.mask, Type.bool).at(BITS)} ? {text.text} : {zero}",
                    ANY,
                )
            return Typed(text, type)
        self.accesses.append((access, False))
        lanes = self._lanes(item.mask)
        if access.num_components > 1:
            return Typed(self._component(access), Type.Vector)
        if kind is Kind.INTEGER and way is not Way.SCATTERED:
            return Typed(
                called("load_integers", [*self._along(access), lanes]), Type.Longs
            )
        if way is Way.SCATTERED:
            operands = name, self._as(item.offset, Type.Longs), lanes
            if kind is Kind.INTEGER:
                return Typed(called("load_integers", operands), Type.Longs)
            text = called("load_scattered", operands)
            return (
                Typed(text, Type.Vector)
                if kind is Kind.REAL
                else Typed(called("to_mask", [text]), Type.Mask)
            )
        if kind is Kind.BOOL:
            return Typed(
                called("load_truths", [*self._along(access), lanes]), Type.Mask
            )
        function = "load" if way is Way.ALONG else "load_apart"
        text = called(function, [*self._along(access), lanes])
        return Typed(self._if_present(item.buffer, text, "Vector"), Type.Vector)

    def _if_present(self, buffer: Buffer, load: Text, type: str) -> Text:
        """Any load gives zeros for a missing tensor, but not in a plain call, and slowly."""
        if buffer not in self.optional:
            return load
        return Text(f"{self._names[buffer]}.data ? {load.text} : {type}{{}}", ANY)

    def _component(self, access: Access) -> Text:
        if access.row not in self._names:
            peers = (
                access_of(at, self._vector, self.kernel)
                for at in _loads(self.kernel.body)
                if at.buffer is access.buffer
            )
            used = [peer.component for peer in peers if peer.row == access.row]
            name = self.identifiers.new(f"{self._names[access.buffer]}_parts")
            self._names[access.row] = name, min(used)
            span = max(used) - min(used) + 1
            function = f"load_components<{access.num_components}, {span}>"
            if access.way is Way.RECORDS:
                function = f"load_records<{span}>"
            elif span == access.num_components:
                function = f"load_components<{span}>"
            first = access._replace(offset=access.offset + min(used) * access.step)
            count = span if access.way is Way.RECORDS else access.num_components
            call = called(function, self._rows(first))
            call = self._if_present(access.buffer, call, f"Components<{count}>")
            self._lines.append(f"const auto {name} = {call.text};")
        name, lowest = self._names[access.row]
        return Text(f"{name}.items[{access.component - lowest}]")

    def _on_reals(self, name: str, *operands: Term) -> Text:
        first = operands[0]
        if name == "real":
            text, type = self._typed(first)
            if type is Type.Longs and (line := self._line(first)):
                ramp = f"lane_numbers() * Real({self._integer(line[0]).text})"
                return Text(
                    f"{ramp} + Real({self._first(first).text})", INFIX["add"][1]
                )
            if type in (Type.Lanes, Type.Mask):
                return called("from_mask", [self._as(first, Type.Mask)])
            return called("to_real" if type is Type.Longs else "splat", [text])
        if name == "where":
            (condition, type), branches = self._typed(first), list(
                map(self._real, operands[1:])
            )
            return (
                _ternary(condition, *branches)
                if type is Type.bool
                else called(name, [condition, *branches])
            )
        if name == "item":
            line, index = self._line(operands[1]), self._typed(operands[1]).text
            if line and line[0] == 1:
                return called(f"{self._name(first)}.items", [self._first(operands[1])])
            return called(f"{self._name(first)}.item", [index])
        if name == "rounded":
            self.roundings[operands[1]] = None
            return called(name, [self._real(first), self._typed(operands[1]).text])
        texts = list(map(self._real, operands))
        if name in INFIX:
            return infix(*INFIX[name], *texts)
        return (
            Text(f"-{texts[0].at(ATOM)}", UNARY)
            if name == "neg"
            else called(name, texts)
        )

    def _on_integers(self, item: Op) -> Typed:
        name, operands, varies = item.name, item.operands, self._varies(item)
        type = Type.Longs if varies else Type.int64_t
        if name == "whole":
            value = self._real(operands[0])
            return Typed(
                (
                    called("to_integers", [value])
                    if varies
                    else Text(f"to_integer({value.at(ATOM)}[0])")
                ),
                type,
            )
        if name == "where":
            condition = self._as(operands[0], Type.Lanes if varies else Type.bool)
            branches = [self._as(operand, type) for operand in operands[1:]]
            return Typed(
                (
                    called(name, [condition, *branches])
                    if varies
                    else _ternary(condition, *branches)
                ),
                type,
            )
        texts = [self._as(operands[0], type), self._typed(operands[1]).text]
        if name == "checked":
            texts += [Text("is_valid"), *[Text("lanes")] * varies]
        return Typed(called(name, texts), type)

    def _on_truths(self, item: Op) -> Typed:
        name, operands = item.name, item.operands
        if name in SIGNS:
            left, right = (self._real(operand).at(COMPARE + 1) for operand in operands)
            return Typed(Text(f"{left} {SIGNS[name]} {right}", COMPARE), Type.Mask)
        if name in ("is_zero", "is_nonnegative"):
            return self._on_index(name == "is_zero", operands[0])
        type = max(self._typed(operand).type for operand in operands)
        texts = [self._as(operand, type).at(UNARY) for operand in operands]
        if name == "not":
            return Typed(
                Text(("!" if type is Type.bool else "~") + texts[0], UNARY), type
            )
        signs = (
            {"and": "&&", "or": "||", "xor": "!="}
            if type is Type.bool
            else {"and": "&", "or": "|", "xor": "^"}
        )
        return Typed(Text(f" {signs[name]} ".join(texts), BITS - 1), type)

    def _on_index(self, is_equality: bool, size: Size) -> Typed:
        line = self._line(size)
        if line and line[0] in (1, -1):
            step, first = line[0], size
            if is_equality:
                return Typed(
                    called("one_lane", [self._first(-first * step)]), Type.Lanes
                )
            if step == -1:
                return Typed(
                    called("first_lanes", [self._first(first + 1)]), Type.Lanes
                )
            return Typed(
                Text(f"~first_lanes({self._first(-first).text})", UNARY), Type.Lanes
            )
        type = Type.Longs if self._varies(size) else Type.int64_t
        left, right = (self._as(side, type).at(COMPARE + 1) for side in sides(size))
        text = Text(f"{left} {'==' if is_equality else '>='} {right}", COMPARE)
        return Typed(text, Type.Lanes if type is Type.Longs else Type.bool)


def _for(
    name: str, start: str, stop: str, body: list[str], is_vector: bool
) -> list[str]:
    advance = f"{name} += width" if is_vector else f"++{name}"
    has_lanes = is_vector and any(re.search(r"\blanes\b", line) for line in body)
    lanes = [f"const Lanes lanes = first_lanes({stop} - {name});"] * has_lanes
    header = f"for (int64_t {name} = {start}; {name} < {stop}; {advance}) {{"
    return [header, *indented([*lanes, *body]), "}"]


def _ternary(condition: Text, then: Text, otherwise: Text) -> Text:
    return Text(f"{condition.at(BITS)} ? {then.at(BITS)} : {otherwise.at(BITS)}", ANY)


def _apart(access: Access) -> Access:
    """For a store whose row has gaps."""
    if access.way is not Way.COMPONENTS:
        return access
    offset = access.offset + access.component * access.step
    return Access(Way.APART, access.buffer, offset, access.step * access.num_components)


def _loads(block: Block) -> list[Load]:
    return [item for item in in_order(roots_of(block)) if isinstance(item, Load)]
