"""Turns the values of one group into its steps, its outputs and its arguments."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from derivgen.ir import types
from derivgen.ir.values import Call, Literal, Role, Value, Variable, name_of
from derivgen.kernel.groups import REDUCTIONS, Finish, Level, Output, Step
from derivgen.kernel.partition import Frame, is_total
from derivgen.kernel.spelling import Part, Term

# The level that an instruction asks of each operand. The rest get the one asked of it.
_ASKED = {
    **dict.fromkeys(REDUCTIONS, (Level.ELEMENT, Level.ROW)),
    **dict.fromkeys(
        ("gather", "scatter", "scatter_add"),
        (Level.ELEMENT, Level.ROW, Level.ROW, Level.ROW),
    ),
    "squeeze": (Level.ROW, Level.ROW),
    "unsqueeze": (Level.OUTER, Level.OUTER),
}
_LEVELS = {
    **dict.fromkeys((*REDUCTIONS, "unsqueeze"), Level.ROW),
    "squeeze": Level.OUTER,
    "promote": Level.UNIFORM,
}
_NOUNS = {types.BOOL: "flag", types.INT: "count", types.SYMINT: "count"}
_REFUSALS = (Term("refuse"), Term("absent"))


class Built(NamedTuple):
    steps: tuple[Step, ...]
    outputs: tuple[Output, ...]
    arguments: tuple[Value, ...]


def _noun(value: Value) -> str | None:
    if isinstance(value, Call) and value.type.is_tensor:
        return value.schema.name
    return _NOUNS.get(value.type.required)


def name_for(value: Value) -> str | None:
    if type(value) is not Variable:
        is_wrapped = name_of(value) in ("unwrap", "convert", "some", "or_zeros")
        return value.label or (
            name_for(value.operands[0]) if is_wrapped else _noun(value)
        )
    name = value.name.partition("#")[0]
    if value.role is Role.GRADIENT:
        return f"grad_{name.replace('result', 'output', 1)}"
    return {Role.TANGENT: f"{name}_tangent", Role.NEEDS: f"needs_{name}"}.get(
        value.role, name
    )


class Builder:
    """`terms` has the group's members. Each of `row_values` is known to be one value a row."""

    def __init__(
        self,
        terms: Mapping[Value, Term],
        frames: Mapping[Value, Frame],
        row_values: Collection[Value],
        is_single: Callable[[Value], bool],
    ) -> None:
        self._is_single = is_single
        self._terms = terms
        self._frames = frames
        self._row_values = row_values
        self._steps: list[Step] = []
        self._places: dict[object, int] = {}
        self._arguments: dict[int, Value] = {}
        self._outputs: list[Output] = []

    def add_output(self, value: Value, wanted: Value | None) -> None:
        term, name = self._terms[value], value.label or "result"
        flag = self._argument(wanted, Level.UNIFORM) if wanted else None
        if not is_total(term):
            self._outputs.append(Output(self._in_own_frame(value), name, flag))
            return
        operand, given, *keeps_dims = term.operands
        finish = Finish(term.instruction.removeprefix("total_"))
        step = self._in_own_frame(operand)
        target = self._step(given, Level.ELEMENT)
        is_kept = any(type(item) is Literal and item.value for item in keeps_dims)
        self._outputs.append(Output(step, name, flag, finish, target, is_kept))

    def finish(self) -> Built:
        """The outputs come in the order opposite to that in which they were added."""
        order = sorted(
            range(len(self._steps)),
            key=lambda place: (
                place not in self._arguments,
                place in self._arguments and self._steps[place].level is Level.UNIFORM,
            ),
        )
        new: dict[int | None, int] = {old: place for place, old in enumerate(order)}
        steps = (
            step._replace(operands=tuple(new[item] for item in step.operands))
            for step in map(self._steps.__getitem__, order)
        )
        outputs = (
            item._replace(
                step=new[item.step],
                wanted=new.get(item.wanted),
                target=new.get(item.target),
            )
            for item in reversed(self._outputs)
        )
        arguments = (self._arguments[old] for old in order if old in self._arguments)
        return Built(tuple(steps), tuple(outputs), tuple(arguments))

    def _in_own_frame(self, part: Part) -> int:
        if isinstance(part, Term):
            is_dropped = any(self._is_dropped(item) for item in part.operands)
        else:
            is_dropped = self._is_dropped(part)
            for level in (Level.ELEMENT, Level.ROW, Level.OUTER):
                if (part, level) in self._places:
                    return self._places[part, level]
        return self._step(part, Level.OUTER if is_dropped else Level.ELEMENT)

    def _is_dropped(self, part: Part) -> bool:
        if isinstance(part, Term):
            return any(map(self._is_dropped, part.operands))
        return part in self._terms and self._frames[part] is Frame.DROPPED

    def _add(self, key: object, step: Step) -> int:
        if key not in self._places:
            self._places[key] = len(self._steps)
            self._steps.append(step)
        return self._places[key]

    def _argument(self, value: Value, level: Level) -> int:
        is_single = level is Level.ELEMENT and self._is_single(value)
        step = Step("argument", level, name=name_for(value), is_single=is_single)
        place = self._add(("argument", value, level), step)
        self._arguments[place] = value
        return place

    def _step(self, part: Part, level: Level) -> int:
        if isinstance(part, Term):
            return self._instruction(part, level)
        if part in self._terms:
            if (part, level) not in self._places:
                place = self._instruction(self._terms[part], level)
                self._places[part, level] = place
                if part.label and not self._steps[place].name:
                    self._steps[place] = self._steps[place]._replace(name=part.label)
            return self._places[part, level]
        if type(part) is Literal and type(part.value) in (bool, int, float):
            step = Step("constant", Level.UNIFORM, constant=part.value)
            return self._add(("constant", repr(part.value)), step)
        if not part.type.is_tensor:
            return self._argument(part, Level.UNIFORM)
        is_row = level is Level.ELEMENT and part in self._row_values
        return self._argument(part, Level.ROW if is_row else level)

    def _instruction(self, term: Term, level: Level) -> int:
        name, parts = term
        if name == "same":
            return self._step(parts[0], level)
        if name == "given":
            assert isinstance(parts[0], Value)
            return self._argument(parts[0], Level.UNIFORM)
        if name == "absent" or (
            name.startswith("scatter") and level is not Level.ELEMENT
        ):
            name, parts = "refuse", ()
        refused = [item in _REFUSALS for item in parts[1:]]
        if name == "choose" and refused.count(True) == 1:
            name = "unless" if refused[0] else "only_if"
            parts = parts[2 if refused[0] else 1], parts[0]
        asked = _ASKED.get(name, (level,) * len(parts))
        operands = tuple(
            (
                self._in_own_frame(part)
                if name == "promote" or (name == "cast" and place == 1)
                else self._step(part, asked[place])
            )
            for place, part in enumerate(parts)
        )
        if name == "rounded" and self._is_exact(*operands):
            return operands[0]
        if name == "sum_to" and self._steps[operands[0]].level is Level.ROW:
            name, level = "expand", Level.ROW
        step = Step(name, level, operands)
        if name not in ("expand", "filled", "scatter", "scatter_add"):
            levels = (self._steps[item].level for item in step.value_operands)
            own = _LEVELS.get(name, max(levels, default=Level.UNIFORM))
            step = step._replace(level=own)
        return self._add(step, step)

    def _is_exact(self, place: int, other: int) -> bool:
        """Whether no dtype that a step may be compared in can change it."""
        step = self._steps[place]
        if step.instruction == "constant":
            return step.constant in range(-256, 257) or abs(step.constant) == float(
                "inf"
            )
        is_tensor = step.instruction == "argument" and step.level is not Level.UNIFORM
        return is_tensor and (
            other == place or self._steps[other].level is Level.UNIFORM
        )
