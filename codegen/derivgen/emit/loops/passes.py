"""Orders a group's steps into passes over a row. Each reduction is complete after its pass."""

from __future__ import annotations

from collections.abc import Iterable
from enum import IntEnum
from typing import NamedTuple

from derivgen.kernel.groups import REDUCTIONS, Group, Level, Step

# Reading these back from a scratch row is quicker than computing them in a second pass.
_COSTLY = frozenset(
    [
        "exp",
        "exp2",
        "expm1",
        "log",
        "log2",
        "log10",
        "log1p",
        "sigmoid",
        "tanh",
        "sinh",
        "cosh",
        "erf",
        "erfc",
        "sin",
        "cos",
        "tan",
        "asin",
        "acos",
        "atan",
        "atan2",
        "hypot",
    ]
)


class Varies(IntEnum):
    NEVER = 0
    BY_ROW = 1
    BY_ELEMENT = 2


class Pass(NamedTuple):
    reductions: list[int]
    outputs: list[int]  # Places in the group's outputs.
    steps: list[int]  # What it computes for each element.
    reloaded: list[int]  # What it reads from scratch rows instead.


class Schedule:
    """For a CPU, one costly function of another waits for the next pass.

    It overlaps the work on neighbouring vectors only if each has a short chain of steps.
    It also does the work on a tensor of one element only once.
    """

    def __init__(self, group: Group, is_for_cpu: bool = False) -> None:
        self.group = group
        self._is_for_cpu = is_for_cpu
        self._waiting: list[int] = []  # The steps that wait for that reason alone.
        self._ends_chain: list[bool] = (
            []
        )  # Whether a step follows costly work in its pass.
        self.varies: list[Varies] = []
        self.turns: list[int] = []  # How many passes each step has to wait for.
        self._is_costly: list[bool] = []
        for step in group.steps:
            self._add(step)
        self.used = self._cone(
            map(self.stored, range(len(group.outputs))), Varies.NEVER
        )
        needs = list(map(self._needed_by, range(len(group.outputs))))
        pairs = zip(needs, group.outputs, strict=True)
        self._certain = set.intersection(*needs).union(
            *(found for found, output in pairs if output.wanted is None)
        )
        self.scratch: list[int] = []
        self.passes: list[Pass] = []
        for turn in range(max(self.turns) + 1):
            self.passes.append(self._pass(turn))
        self.longest = max(self.passes, key=self._cost)

    def _cost(self, item: Pass) -> int:
        """Roughly, in instructions."""
        names = (self.group.steps[index].instruction for index in item.steps)
        return sum(20 if name in _COSTLY else 1 for name in names)

    def _add(self, step: Step) -> None:
        name, level, operands = step.instruction, step.level, step.value_operands
        varies = max((self.varies[item] for item in operands), default=Varies.NEVER)
        if step.is_single and self._is_for_cpu:
            varies = Varies.NEVER
        elif name in REDUCTIONS or (
            name == "argument" and level in (Level.ROW, Level.OUTER)
        ):
            varies = Varies.BY_ROW
        elif name.startswith("scatter") or (
            name == "argument" and level is Level.ELEMENT
        ):
            varies = Varies.BY_ELEMENT
        self.varies.append(varies)
        turn = max((self.turns[item] for item in operands), default=0)
        is_element = varies is Varies.BY_ELEMENT
        follows = is_element and any(
            self._ends_chain[item] and self.turns[item] == turn for item in operands
        )
        waits = self._is_for_cpu and follows and name in _COSTLY
        self._waiting += [len(self.turns)] * waits
        self._ends_chain.append(follows or (is_element and name in _COSTLY))
        self.turns.append(turn + (waits or (name in REDUCTIONS and name != "gather")))
        is_costly = name in _COSTLY or any(self._is_costly[item] for item in operands)
        self._is_costly.append(is_costly and is_element)

    def stored(self, position: int) -> int:
        """The step that an output writes. Writing rounds it, so a last cast is not needed."""
        index = self.group.outputs[position].step
        step = self.group.steps[index]
        is_summed = self.group.outputs[position].finish.value != "value"
        return (
            step.operands[0] if step.instruction == "cast" and not is_summed else index
        )

    def is_per_element(self, position: int) -> bool:
        return (
            self.group.steps[self.group.outputs[position].step].level is Level.ELEMENT
        )

    def _cone(
        self, roots: Iterable[int], least: Varies, stops: Iterable[int] = ()
    ) -> list[int]:
        found, pending, ends = set(), list(roots), set(stops)
        while pending:
            index = pending.pop()
            if index not in found and self.varies[index] >= least:
                found.add(index)
                if index not in ends:
                    pending += self.group.steps[index].value_operands
        return sorted(found)

    def is_optional(self, index: int) -> bool:
        """Whether some calls have no use for a step."""
        return index not in self._certain

    def _needed_by(self, position: int) -> set[int]:
        found, pending = set(), [self.stored(position)]
        while pending:
            found.add(index := pending.pop())
            step = self.group.steps[index]
            if step.instruction != "choose":
                pending += set(step.value_operands) - found
        return found

    def element_steps(self, root: int) -> list[int]:
        return self._cone([root], Varies.BY_ELEMENT)

    def _pass(self, turn: int) -> Pass:
        steps = self.group.steps
        reductions = [
            index
            for index in self.used
            if steps[index].instruction in REDUCTIONS - {"gather"}
            and self.turns[index] == turn + 1
        ]
        outputs = [
            position
            for position in range(len(self.group.outputs))
            if self.is_per_element(position)
            and self.turns[self.stored(position)] == turn
        ]
        roots = [steps[index].operands[0] for index in reductions]
        roots += (
            operand
            for index in self._waiting
            if index in self.used and self.turns[index] == turn + 1
            for operand in steps[index].value_operands
            if self._is_costly[operand]
        )
        known = {
            index
            for item in self.passes
            for index in item.steps
            if self._is_costly[index]
        }
        cone = self._cone(
            [*roots, *map(self.stored, outputs)], Varies.BY_ELEMENT, known
        )
        reloaded = [index for index in cone if index in known]
        self.scratch += [index for index in reloaded if index not in self.scratch]
        return Pass(
            reductions, outputs, [item for item in cone if item not in known], reloaded
        )
