"""Finds the values that must come from ATen, because backward compares them with kept ones.

A loop's `exp` and ATen's differ in the last bit, and a loop does not round what lies between
its steps. Forward may run as a loop where backward cannot, as under `create_graph`. So
`x.exp() == result` holds on every path only if neither side is ever fused.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from derivgen.ir.graph import Graph, in_order
from derivgen.ir.values import Call, Value, name_of
from derivgen.kernel.partition import does_work
from derivgen.kernel.spelling import COMPARISONS, JUMPS, kept_branch, loop_field, spelt


def tied_values(
    graph: Graph, roots: Sequence[Value], kept: Mapping[Value, Value]
) -> set[Value]:
    """Of backward or tangents, and of forward. `kept` has what forward computed for each."""
    computed = {name for name, value in kept.items() if value.operands}
    if not computed:
        return set()
    # What is kept only in some calls is computed in the others, and the two never meet.
    choices = {
        value
        for value in in_order(roots)
        if name_of(value) == "if" and not kept_branch(value)
        if (kept_branch(value.operands[1]) or value.operands[1]) in computed
    }
    if len({value.operands[0] for value in choices}) != 1:
        choices.clear()

    def parts(branch: int, value: Value) -> Sequence[Value]:
        chosen = value.operands[branch] if value in choices else kept_branch(value)
        return [chosen] if chosen else value.operands

    cone = in_order(
        value
        for branch in ((1, 2) if choices else (1,))
        for value in _compared(graph, roots, computed, partial(parts, branch))
    )
    return {*cone, *in_order(kept[value] for value in cone if value in computed)}


def _compared(
    graph: Graph,
    roots: Sequence[Value],
    computed: set[Value],
    parts: Callable[[Value], Sequence[Value]],
) -> list[Value]:
    order = in_order(roots, parts)
    reads_kept: set[Value] = set(computed)
    # They depend on rounded work that reads nothing kept, and so may repeat forward's.
    repeats: set[Value] = set()
    tied: list[Value] = []
    for value in order if not computed.isdisjoint(order) else ():
        operands = [item for item in parts(value) if item.type.is_tensor]
        if not value.type.is_tensor or value in computed:
            continue
        if not reads_kept.isdisjoint(operands):
            reads_kept.add(value)
        term = spelt(value, graph) if type(value) is Call else None
        rounds = does_work(term) if term else bool(loop_field(value))
        if not repeats.isdisjoint(operands) or (rounds and value not in reads_kept):
            repeats.add(value)
        name = term.instruction if term else None
        # With a number on one side, an inequality is a kink, where either answer is right.
        is_kink = name in COMPARISONS - {"eq", "ne"} and len(operands) == 1
        if name in JUMPS and not is_kink and value in reads_kept and value in repeats:
            tied += operands
    return tied
