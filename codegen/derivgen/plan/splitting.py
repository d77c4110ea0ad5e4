"""Cuts long statements in two, where that lets a tensor go sooner or come later."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from derivgen.ir.graph import Graph
from derivgen.ir.nouns import noun_of
from derivgen.ir.values import LAZY, Call, Value, Variable, name_of, walk, with_operands
from derivgen.plan.model import (
    Assign,
    Block,
    If,
    Origin,
    Statement,
    parts_in,
    variables_read,
)
from derivgen.plan.overwriting import Memory, is_chained


class Splitter:
    """A language that `holds_temporaries` frees none before the end of its statement."""

    def __init__(
        self, body: Block, memory: Memory, graph: Graph, holds_temporaries: bool
    ) -> None:
        self.memory = memory
        self.graph = graph
        self.holds_temporaries = holds_temporaries
        self.mentions = self._holders(parts_in(body))

    def _holders(self, parts: Iterable[Value]) -> Counter[Variable]:
        variables = (part for part in parts if isinstance(part, Variable))
        return Counter(item for item in variables if item in self.memory.holders)

    def block(self, block: Block) -> Block:
        done: list[Statement] = []
        for statement in block:
            if isinstance(statement, If):
                branches = map(self.block, (statement.then, statement.otherwise))
                statement = If(statement.condition, *branches)
            elif isinstance(statement, Assign):
                name = f"{statement.target.stem}_so_far"
                value = self._in_stages(statement.value, name, done)
                statement = replace(statement, value=value)
            done.append(statement)
        if not self.holds_temporaries:
            return tuple(done)
        lines: list[Statement] = []
        for statement in done:
            if isinstance(statement, Assign):
                value = self._in_calls(statement.value, lines, is_root=True)
                statement = replace(statement, value=value)
            lines.append(statement)
        return tuple(lines)

    def _in_stages(self, value: Value, name: str, done: list[Statement]) -> Value:
        """Adds up the first terms of a sum, before what only the others read is computed."""
        if not _is_sum(value) or not _is_sum(value.operands[0]):
            return value
        first = self._in_stages(value.operands[0], name, done)
        place, reads = len(done), variables_read((), first)
        while place and _can_wait(done[place - 1], reads):
            place -= 1
        waiting = {item.target for item in done[place:] if isinstance(item, Assign)}
        own = self._holders(walk(first))
        frees = any(count == self.mentions[item] for item, count in own.items())
        is_worth_it = frees or not waiting.isdisjoint(self.memory.holders)
        if is_worth_it and self.memory.holds_memory(first):
            target = self.graph.local(name, first.type)
            done.insert(place, Assign(target, first, is_new=True))
            first = target
        return with_operands(value, [first, value.operands[1]])

    def _in_calls(self, value: Value, lines: list[Statement], is_root: bool) -> Value:
        """Ends a statement after each call that reads a temporary, and cannot free it."""
        count = 1 if name_of(value) in LAZY else None
        certain = [self._in_calls(at, lines, False) for at in value.operands[:count]]
        value = with_operands(value, [*certain, *value.operands[len(certain) :]])
        is_final = isinstance(value, Call) and not is_chained(value)
        if is_root or not is_final or not any(map(self.memory.is_new, certain)):
            return value
        target = self.graph.local(noun_of(value), value.type)
        lines.append(Assign(target, value, is_new=True))
        return target


def _is_sum(value: Value) -> bool:
    is_named = name_of(value) in ("aten.add", "aten.sub") and not value.stamp
    return is_named and len(value.operands) == 2


def _can_wait(statement: Statement, reads: set[Variable]) -> bool:
    """Whether it is no write, draw or check, and gives none of `reads`."""
    if not isinstance(statement, Assign):
        return isinstance(statement, Origin)
    is_new = statement.is_new and statement.target not in reads
    parts = parts_in([statement])
    return is_new and not any(at.stamp or name_of(at) == "fail" for at in parts)
