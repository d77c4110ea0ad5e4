"""Prints one group as a function over vectors."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from derivgen.emit.cpp.layout import indented
from derivgen.emit.loops.passes import Pass, Schedule, Varies
from derivgen.emit.names import CPP_KEYWORDS
from derivgen.kernel.groups import PASSED_ON, REDUCTIONS, RULES, Finish, Group, Level

_ANY, _BITS, _COMPARE, _SUM, _PRODUCT, _UNARY, _ATOM = range(7)
_INFIX = {
    "add": ("+", _SUM),
    "sub": ("-", _SUM),
    "mul": ("*", _PRODUCT),
    "div": ("/", _PRODUCT),
}
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_LOGIC = {"and": "&", "or": "|", "xor": "^"}
_ACCUMULATORS = {"amax": "Maximum", "amin": "Minimum", "first": "First"}
_NOUNS = {"mul": "product", "add": "total", "sub": "difference", "div": "quotient"}
_NOUNS |= {"neg": "negated", "mean": "average", "sum": "total", "sum_to": "total"}
_NOUNS |= {
    "amax": "largest",
    "amin": "smallest",
    "first": "place",
    "gather": "picked",
    "argument": "given",
}
_NOUNS |= dict.fromkeys(("where", "choose"), "chosen")
_NOUNS |= dict.fromkeys((*PASSED_ON, "cast", "rounded"), "value")
_NOUNS |= dict.fromkeys(_COMPARISONS, "holds")
# What the code of a loop says itself.
_RESERVED = CPP_KEYWORDS.union(
    RULES,
    [
        "block",
        "row",
        "lanes",
        "row_of",
        "fetch_ahead",
        "scratch_row",
        "whole_row",
        "one_column",
        "is_column",
        "number",
        "splat",
        "power",
        "from_mask",
        "to_mask",
        "infinity",
        "not_a_number",
        "Vector",
        "Mask",
        "Real",
        "Row",
        "Lanes",
        "Sum",
        "Maximum",
        "Minimum",
        "First",
    ],
)
_MAX_DEPTH = 12


class _Text(NamedTuple):
    text: str
    level: int = _ATOM
    is_mask: bool = False
    depth: int = 0

    def at(self, level: int) -> str:
        return f"({self.text})" if self.level < level else self.text


def _constant(number: float) -> str:
    if math.isfinite(number):
        return repr(
            number if type(number) is float or abs(number) > 2**31 else int(number)
        )
    return "not_a_number" if math.isnan(number) else "-" * (number < 0) + "infinity"


class Body:
    def __init__(self, group: Group) -> None:
        self.group = group
        self.schedule = Schedule(group, is_for_cpu=True)
        self._taken: set[str] = set()
        self._names: dict[object, str] = {}
        self._texts: dict[int, _Text] = {}
        self._uses: Counter[int] = Counter()

    def function(self) -> list[str]:
        schedule = self.schedule
        for index in schedule.used:
            self._uses.update(self.group.steps[index].value_operands)
        self._uses.update(map(schedule.stored, range(len(self.group.outputs))))
        lines = list(self._defined(self._steps(Varies.NEVER)))
        lines += (
            f"const Rounding {self._rounding(index)} = block.roundings[{index}];"
            for index in schedule.used
            if self.group.steps[index].instruction in ("cast", "rounded")
            and schedule.varies[index]
        )
        lines += (
            f"const Row {self._row(index, 'kept')} = scratch_row(block, {place});"
            for place, index in enumerate(schedule.scratch)
        )
        lines.append("for (int64_t row = 0; row < block.num_rows; ++row) {")
        lines += indented(self._one_row())
        return [
            f"bool {self.group.name}(const Block& block) {{",
            *indented([*lines, "}", "return true;"]),
            "}",
        ]

    def _steps(self, varies: Varies, turn: int = 0) -> list[int]:
        schedule = self.schedule
        return [
            index
            for index in schedule.used
            if schedule.varies[index] is varies and schedule.turns[index] == turn
        ]

    def _name(self, key: object, stem: str) -> str:
        if key not in self._names:
            stem = stem.strip("_") if stem.isascii() and stem.strip("_") else "value"
            if stem in _RESERVED or stem[0].isdigit() or stem.isupper():
                stem = f"{stem.lower()}_value".lstrip("0123456789_")
            name, number = stem, 1
            while name in self._taken:
                number += 1
                name = f"{stem}{number}"
            self._taken.add(name)
            self._names[key] = name
        return self._names[key]

    def _stem(self, index: int) -> str:
        step = self.group.steps[index]
        return step.name or _NOUNS.get(step.instruction, step.instruction)

    def _row(self, index: int, suffix: str = "row") -> str:
        return self._name((index, suffix), f"{self._stem(index)}_{suffix}")

    def _rounding(self, index: int) -> str:
        if not self.schedule.varies[index]:
            return f"block.roundings[{index}]"
        return self._name((index, "rounding"), "rounding")

    def _output(self, position: int) -> str:
        return self._name(
            ("output", position), f"{self.group.outputs[position].name}_row"
        )

    def _one_row(self) -> Iterator[str]:
        group, schedule = self.group, self.schedule
        for index in schedule.used:
            is_argument = group.steps[index].instruction == "argument"
            if is_argument and schedule.varies[index] is Varies.BY_ELEMENT:
                yield f"const Row {self._row(index)} = row_of(block, {index}, row);"
        for position in range(len(group.outputs)):
            place = group.num_arguments + position
            yield f"const Row {self._output(position)} = row_of(block, {place}, row);"
        for turn, item in enumerate(schedule.passes):
            yield from self._defined(self._steps(Varies.BY_ROW, turn))
            if item.reductions or item.outputs or item.steps:
                yield from self._pass(item)
        for position in range(len(group.outputs)):
            if not schedule.is_per_element(position):
                yield f"{self._output(position)}.store({self._vector(schedule.stored(position))});"

    def _pass(self, item: Pass) -> Iterator[str]:
        steps, schedule = self.group.steps, self.schedule
        for index in item.steps:
            if steps[index].instruction.startswith("scatter"):
                yield self._index_check(index)
        for index in item.reductions:
            kind = _ACCUMULATORS.get(steps[index].instruction, "Sum")
            yield f"{kind} {self._row(index, 'so_far')};"
            if schedule.is_optional(index):
                yield f"const bool {self._row(index, 'is_needed')} = block.is_needed[{index}];"
        lines = ["fetch_ahead(block, row, lanes);"] * (item is schedule.longest)
        lines += (
            self._declare(index, _Text(f"{self._row(index, 'kept')}.load(lanes)"))
            for index in item.reloaded
        )
        lines += self._defined(item.steps)
        lines += (
            f"{self._row(index, 'kept')}.store(lanes, {self._vector(index)});"
            for index in item.steps
            if index in schedule.scratch
        )
        for index in item.reductions:
            term = self._vector(steps[index].operands[0])
            if steps[index].instruction == "sum_to":
                term = f"summand({term}, lanes, block.numbers[{index}])"
            line = f"{self._row(index, 'so_far')}.add(lanes, {term});"
            if schedule.is_optional(index):
                lines += [f"if ({self._row(index, 'is_needed')}) {{", f"  {line}", "}"]
            else:
                lines.append(line)
        for position in item.outputs:
            is_plain = self.group.outputs[position].finish is Finish.VALUE
            method = f"{self._output(position)}.{'store' if is_plain else 'accumulate'}"
            lines.append(f"{method}(lanes, {self._vector(schedule.stored(position))});")
        yield "for (Lanes lanes = whole_row(block); lanes; ++lanes) {"
        yield from indented(lines)
        yield "}"

    def _index_check(self, index: int) -> str:
        column = self._vector(self.group.steps[index].operands[2])
        return f"if (!is_column({column}, block)) return false;"

    def _defined(self, indices: Iterable[int]) -> Iterator[str]:
        """What is read once is left to be written into its reader."""
        for index in indices:
            step, varies = self.group.steps[index], self.schedule.varies[index]
            if step.instruction == "gather":
                yield from self._gather(index)
                continue
            text = self._texts[index] = self._spelt(index)
            is_alias = text.text.isidentifier() or step.instruction == "constant"
            is_own = self._uses[index] > 1 or step.name or text.depth > _MAX_DEPTH
            if not is_alias and (is_own or self._is_hoisted(index, varies)):
                yield self._declare(index, text)

    def _is_hoisted(self, index: int, varies: Varies) -> bool:
        return index in self.schedule.scratch or any(
            index in self.group.steps[reader].value_operands
            and (
                self.schedule.varies[reader] > varies
                or self.group.steps[reader].instruction == "gather"
            )
            for reader in self.schedule.used
        )

    def _declare(self, index: int, text: _Text) -> str:
        name = self._name(index, self._stem(index))
        self._texts[index] = _Text(name, is_mask=text.is_mask)
        return f"const {'Mask' if text.is_mask else 'Vector'} {name} = {text.text};"

    def _gather(self, index: int) -> Iterator[str]:
        """Computes its operand at the one column."""
        source, _, column = self.group.steps[index].operands
        steps, name = self.schedule.element_steps(source), self._name(
            index, self._stem(index)
        )
        scatters = [
            item
            for item in steps
            if self.group.steps[item].instruction.startswith("scatter")
        ]
        yield from map(self._index_check, [*scatters, index])
        yield f"Vector {name};"
        yield "{"
        yield f"  [[maybe_unused]] const Lanes lanes = one_column({self._vector(column)});"
        yield from indented(list(self._defined(steps)))
        yield f"  {name} = splat({self._as_vector(source).at(_ATOM)}[0]);"
        yield "}"
        self._texts[index] = _Text(name)

    def _as_vector(self, index: int) -> _Text:
        text = self._texts[index]
        return _Text(f"from_mask({text.text})") if text.is_mask else text

    def _vector(self, index: int) -> str:
        return self._as_vector(index).text

    def _mask(self, index: int) -> _Text:
        text = self._texts[index]
        return text if text.is_mask else _Text(f"to_mask({text.text})", is_mask=True)

    def _spelt(self, index: int) -> _Text:
        step = self.group.steps[index]
        depth = max(
            (
                self._texts[item].depth
                for item in step.value_operands
                if item in self._texts
            ),
            default=0,
        )
        return self._instruction(index, step.instruction, step.operands)._replace(
            depth=depth + 1
        )

    def _instruction(self, index: int, name: str, operands: Sequence[int]) -> _Text:
        step = self.group.steps[index]
        if name in PASSED_ON:
            return self._texts[operands[0]]
        if name in _INFIX or name in _COMPARISONS:
            symbol, level = _INFIX.get(name) or (_COMPARISONS[name], _COMPARE)
            left, right = map(self._as_vector, operands)
            text = f"{left.at(level)} {symbol} {right.at(level + 1)}"
            return _Text(text, level, is_mask=name in _COMPARISONS)
        if name.startswith(("logical_", "bitwise_")):
            masks = [self._mask(item).at(_UNARY) for item in operands]
            if name.endswith("_not"):
                return _Text(f"~{masks[0]}", _UNARY, is_mask=True)
            return _Text(
                f" {_LOGIC[name.partition('_')[2]]} ".join(masks), _BITS, is_mask=True
            )
        if name in REDUCTIONS:
            total = f"{self._row(index, 'so_far')}.result()"
            return (
                _Text(f"{total} / Real(block.length)", _PRODUCT)
                if name == "mean"
                else _Text(total)
            )
        match name:
            case "argument" if step.level is Level.UNIFORM:
                return _Text(f"number(block, {index})")
            case "argument" if step.is_single:
                return _Text(f"row_of(block, {index}, 0).load()")
            case "argument" if step.level is Level.ELEMENT:
                return _Text(f"{self._row(index)}.load(lanes)")
            case "argument":
                return _Text(f"row_of(block, {index}, row).load()")
            case "constant":
                return _Text(f"splat({_constant(step.constant)})")
            case "refuse":
                return _Text("Vector{}")
            case "neg":
                return _Text(f"-{self._as_vector(operands[0]).at(_ATOM)}", _UNARY)
            case "cast" | "rounded":
                return _Text(
                    f"rounded({self._vector(operands[0])}, {self._rounding(index)})"
                )
            case "where":
                then, otherwise = map(self._vector, operands[1:])
                return _Text(
                    f"where({self._mask(operands[0]).text}, {then}, {otherwise})"
                )
            case "choose":
                flag, then, otherwise = (
                    self._as_vector(item).at(_BITS) for item in operands
                )
                return _Text(f"{flag}[0] ? {then} : {otherwise}", _ANY)
            case "pow" if self.group.steps[operands[1]].level is Level.UNIFORM:
                name = "power"
            case "scatter" | "scatter_add":
                whole, column, source = map(self._vector, step.value_operands)
                return _Text(f"{name}({whole}, lanes, {column}, {source})")
        return _Text(f"{name}({', '.join(map(self._vector, operands))})")
