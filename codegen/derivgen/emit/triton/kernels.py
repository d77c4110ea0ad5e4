"""Prints one group as a Triton kernel over tiles of rows and columns."""

from __future__ import annotations

import keyword
from collections import Counter
from collections.abc import Iterable, Iterator

from derivgen.emit.loops.passes import Pass, Schedule, Varies
from derivgen.emit.python.expressions import indented
from derivgen.emit.triton import spelling
from derivgen.emit.triton.spelling import Held, Text
from derivgen.kernel.groups import PASSED_ON, REDUCTIONS, Finish, Group, Level

# What a kernel may import from each module of the runtime.
_MATHS = "cube divide libdevice maximum minimum number power real rounded sigmoid sign square"
_TILES = """accumulate column_at columns_of load load_row_value row_amax row_amin
    row_first row_sum row_sum_to rows_of store store_row_value store_total tile_and_block"""
HELPERS = {"_triton_maths": _MATHS.split(), "_triton_tiles": _TILES.split()}
_LOCALS = """tl triton range float rows columns sizes tile block turn
    ROWS COLUMNS INDEX NUM_BLOCKS NUM_TURNS"""
# A real launch binds the parameters in a function that has these names. The interpreter's does not.
_LAUNCH = """backend params options specialization specialize_impl debug num_warps
    sanitize_overflow instrumentation_mode enable_fp_fusion enable_reflect_ftz"""
_RESERVED = {*keyword.kwlist, *f"{_MATHS} {_TILES} {_LOCALS} {_LAUNCH}".split()}
_NOUNS = {
    "mul": "product",
    "add": "total",
    "sub": "difference",
    "div": "quotient",
    "neg": "negated",
    "amax": "largest",
    "amin": "smallest",
    "first": "place",
    "gather": "picked",
    "argument": "given",
    **dict.fromkeys(("sum", "sum_to"), "total"),
    **dict.fromkeys(("where", "choose"), "chosen"),
    **dict.fromkeys((*PASSED_ON, "cast", "rounded"), "value"),
    **dict.fromkeys(spelling.COMPARISONS, "holds"),
}
_STARTS = {"amax": 'float("-inf")', "amin": 'float("inf")', "first": 'float("inf")'}
_SCATTERS = ("scatter", "scatter_add")
# The steps whose code takes a constant that each call decides.
_SETTINGS = {
    **dict.fromkeys(("cast", "rounded", "filled"), "dtype"),
    **dict.fromkeys(("gather", *_SCATTERS), "is_used"),
    "sum_to": "is_summed",
}
_MAX_INLINE = 56  # A longer expression gets a name.


class Kernel:
    def __init__(self, group: Group) -> None:
        self.group = group
        self.schedule = schedule = Schedule(group)
        steps = {index: group.steps[index] for index in schedule.used}
        positions = range(len(group.outputs))
        self._flags = {
            step.operands[0] for step in steps.values() if step.instruction == "choose"
        }
        # These four tell the runtime what the kernel takes.
        self.inputs = [
            index
            for index, step in steps.items()
            if step.instruction == "argument" and index not in self._flags
        ]
        self.settings = [
            index
            for index, step in steps.items()
            if step.instruction in _SETTINGS or index in self._flags
        ]
        self.summable = [
            position
            for position in filter(schedule.is_per_element, positions)
            if group.outputs[position].finish is not Finish.VALUE
        ]
        self.has_rows = not all(map(schedule.is_per_element, positions)) or any(
            step.level in (Level.ROW, Level.OUTER) or step.instruction in _SCATTERS
            for step in steps.values()
        )
        self._uses = Counter(
            item for step in steps.values() for item in step.value_operands
        )
        self._uses.update(map(schedule.stored, positions))
        self._labels = {
            schedule.stored(position): output.name
            for position, output in enumerate(group.outputs)
            if output.name != "result" or position == positions[-1]
        }
        self._taken: set[str] = set()
        self._names: dict[object, str] = {}
        self._texts: dict[int, Text] = {}
        # Within a gather, the columns are its one column, and its values have their own names.
        self._columns, self._prefix = "columns", ""

    def lines(self) -> list[str]:
        group = self.group
        constants = [*map(self._setting, self.settings), "ROWS", "COLUMNS", "INDEX"]
        constants += ["NUM_BLOCKS"] * self.has_rows + ["NUM_TURNS"] * bool(
            self.summable
        )
        parameters = [
            *map(self._input, self.inputs),
            *map(self._output, range(len(group.outputs))),
            "sizes",
            *(f"{name}: tl.constexpr" for name in constants),
        ]
        return [
            "@triton.jit",
            f"def {group.name}(",
            *indented(f"{parameter}," for parameter in parameters),
            "):",
            *indented(self._body()),
        ]

    def _name(self, key: object, stem: str, is_constant: bool = False) -> str:
        if key not in self._names:
            stem = stem.strip("_").lower() if stem.isascii() else ""
            stem = stem if stem.isidentifier() else "value"
            stem = stem.upper() if is_constant else stem
            stem += "_" * (stem in _RESERVED)
            name, number = stem, 1
            while name in self._taken:
                number += 1
                name = f"{stem}{number}"
            self._taken.add(name)
            self._names[key] = name
        return self._names[key]

    def _stem(self, index: int) -> str:
        step = self.group.steps[index]
        noun = _NOUNS.get(step.instruction, step.instruction)
        return step.name or self._labels.get(index, noun)

    def _part(self, index: int, suffix: str) -> str:
        return self._name((index, suffix), f"{self._stem(index)}_{suffix}")

    def _input(self, index: int) -> str:
        if self.group.steps[index].level is Level.UNIFORM:
            return self._name((index, ""), self._stem(index))
        return self._part(index, "in")

    def _setting(self, index: int) -> str:
        step = self.group.steps[index]
        if index in self._flags:
            return self._name((index, "setting"), step.name or "flag", True)
        stem = f"{self._stem(index)}_{_SETTINGS[step.instruction]}"
        return self._name((index, "setting"), stem, True)

    def _output(self, position: int, suffix: str = "out") -> str:
        stem = self.group.outputs[position].name
        stem = self._stem(self.schedule.stored(position)) if stem == "result" else stem
        return self._name(("output", position, suffix), f"{stem}_{suffix}")

    def _body(self) -> Iterator[str]:
        yield from self._defined(self._steps(Varies.NEVER, 0))
        if self.has_rows:
            yield "tile = tl.program_id(0)"
        else:
            yield "tile, block = tile_and_block(sizes, COLUMNS)"
            yield "columns = columns_of(sizes, block, COLUMNS, INDEX)"
        if not self.summable:
            yield from self._one_tile("tile")
            return
        for position in self.summable:
            total = self._output(position, "total")
            yield f"{total} = tl.full((ROWS, COLUMNS), 0, tl.float32)"
        yield "for turn in range(NUM_TURNS):"
        yield from indented(self._one_tile("tile * NUM_TURNS + turn"))
        for position in self.summable:
            output, total = self._output(position), self._output(position, "total")
            yield f"store_total({output}, {total})"

    def _steps(self, varies: Varies, turn: int) -> list[int]:
        schedule = self.schedule
        return [
            index
            for index in schedule.used
            if schedule.varies[index] is varies and schedule.turns[index] == turn
        ]

    def _one_tile(self, tile: str) -> Iterator[str]:
        yield f"rows = rows_of(sizes, {tile}, ROWS, INDEX)"
        for turn, item in enumerate(self.schedule.passes):
            yield from self._defined(self._steps(Varies.BY_ROW, turn))
            if item.reductions or item.outputs:
                yield from self._pass(item)
        for position in range(len(self.group.outputs)):
            if not self.schedule.is_per_element(position):
                value = self._texts[self.schedule.stored(position)].text
                yield f"store_row_value({self._output(position)}, {value}, rows)"

    def _pass(self, item: Pass) -> Iterator[str]:
        """It computes again what an earlier pass did. In a row of one block, they are merged."""
        steps, schedule = self.group.steps, self.schedule
        roots = [steps[index].operands[0] for index in item.reductions]
        roots += map(schedule.stored, item.outputs)
        cone = {index for root in roots for index in schedule.element_steps(root)}
        yield from self._scatter_columns(sorted(cone))
        lines = list(self._defined(sorted(cone)))
        for index in item.reductions:
            name, total = steps[index].instruction, self._part(index, "so_far")
            yield f"{total} = tl.full((ROWS, 1), {_STARTS.get(name, 0)}, tl.float32)"
            given = [total, self._texts[steps[index].operands[0]].text, "columns"]
            given += [self._setting(index)] if name == "sum_to" else []
            function = "row_sum" if name == "mean" else f"row_{name}"
            lines.append(f"{total} = {function}({', '.join(given)})")
        lines += map(self._store, item.outputs)
        if self.has_rows:
            yield "for block in range(NUM_BLOCKS):"
            lines = indented(
                ["columns = columns_of(sizes, block, COLUMNS, INDEX)", *lines]
            )
        yield from lines

    def _store(self, position: int) -> str:
        output = self._output(position)
        value = f"{self._texts[self.schedule.stored(position)].text}, rows, columns"
        if position not in self.summable:
            return f"store({output}, {value})"
        total = self._output(position, "total")
        return f"{total} = accumulate({output}, {total}, {value}, turn)"

    def _defined(self, indices: Iterable[int]) -> Iterator[str]:
        """What is read once is left to be written into its reader."""
        for index in indices:
            step = self.group.steps[index]
            if step.instruction == "gather":
                yield from self._gather(index)
                continue
            text = self._texts[index] = self._spelt(index)
            if text.text.isidentifier() or text.held is Held.SCALAR:
                continue
            is_own = step.name or self._uses[index] > 1 or len(text.text) > _MAX_INLINE
            is_moved = step.instruction == "argument" or index in self._labels
            if is_own or is_moved or self._is_hoisted(index):
                yield self._declare(index, text)

    def _is_hoisted(self, index: int) -> bool:
        varies, steps = self.schedule.varies, self.group.steps
        return any(
            varies[reader] > varies[index] and index in steps[reader].value_operands
            for reader in self.schedule.used
        )

    def _declare(self, index: int, text: Text) -> str:
        name = self._name((index, self._prefix), self._prefix + self._stem(index))
        self._texts[index] = Text(name, text.held)
        return f"{name} = {text.text}"

    def _column(self, index: int) -> str:
        column = self._texts[self.group.steps[index].operands[2]].text
        given = f"{column}, sizes, rows, {self._setting(index)}"
        return f"{self._part(index, 'column')} = column_at({given})"

    def _scatter_columns(self, indices: Iterable[int]) -> Iterator[str]:
        """Each is checked once a row, before its first use."""
        for index in indices:
            is_new = (index, "column") not in self._names
            if is_new and self.group.steps[index].instruction in _SCATTERS:
                yield self._column(index)

    def _gather(self, index: int) -> Iterator[str]:
        """Computes its operand at the one column."""
        source = self.group.steps[index].operands[0]
        yield from self._scatter_columns(self.schedule.element_steps(source))
        yield self._column(index)
        self._columns = self._part(index, "column")
        self._prefix = f"{self._name((index, ''), self._stem(index))}_"
        yield from self._defined(self.schedule.element_steps(source))
        self._columns, self._prefix = "columns", ""
        text = self._texts[index] = self._texts[source].tile
        if not text.text.isidentifier():
            yield self._declare(index, text)

    def _spelt(self, index: int) -> Text:
        step = self.group.steps[index]
        name = step.instruction
        if name in REDUCTIONS:
            total = self._part(index, "so_far")
            return Text(
                f"divide({total}, sizes[3])" if name == "mean" else total, Held.REAL
            )
        operands = [self._texts[item] for item in step.value_operands]
        match name:
            case "argument" if index in self._flags:
                return Text(self._setting(index), Held.SCALAR)
            case "argument" if step.level is Level.UNIFORM:
                return Text(self._input(index), Held.SCALAR)
            case "argument" if step.level is Level.ELEMENT:
                return Text(f"load({self._input(index)}, rows, {self._columns})")
            case "argument":
                return Text(f"load_row_value({self._input(index)}, rows)")
            case "constant":
                return spelling.constant(step.constant)
            case "refuse":  # No call that reaches it is launched.
                return Text("0", Held.SCALAR)
            case "cast" | "rounded" | "filled":
                return Text(f"rounded({operands[0].text}, {self._setting(index)})")
            case _ if name in PASSED_ON:
                return operands[0]
            case "choose":
                return spelling.chosen(operands[0].text, *operands[1:])
            case "pow" if self.group.steps[step.operands[1]].level is Level.UNIFORM:
                return spelling.power(*operands)
            case "scatter" | "scatter_add":
                whole, _, source = operands
                column = self._part(index, "column")
                is_hit = Text(f"{self._columns}[0] == {column}[0]", Held.MASK)
                new = (
                    source
                    if name == "scatter"
                    else spelling.spelt("add", [whole, source])
                )
                return spelling.spelt("where", [is_hit, new, whole])
        return spelling.spelt(name, operands)
