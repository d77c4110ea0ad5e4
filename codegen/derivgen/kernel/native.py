"""Takes ATen's own kernels out of a function while it is fused, for `regions.py` to put back."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from derivgen.ir.graph import in_order, up_to
from derivgen.ir.native import is_native_choice, is_native_test
from derivgen.ir.values import FALSE, TRUE, Value
from derivgen.kernel.lowering import Lowering
from derivgen.plan.model import Function, OperatorPlan, Program
from derivgen.plan.scheduling import schedule


class Native(NamedTuple):
    """Another way to a value of plain maths."""

    test: Value  # The `prefers_rule` of its choice.
    value: Value
    replaced: list[Value]  # The parts of the plain maths that it has no use for.


def plain_maths(program: Program) -> tuple[Program, dict[Value, Native]]:
    """`program` as a kernel sees it, and what else some of its values could be."""
    order = in_order(program.roots)
    uses = Counter(part for value in order for part in value.operands)
    natives: dict[Value, Native] = {}

    def change(old: Value, new: Value) -> Value | None:
        if not is_native_choice(new):
            return None
        test, plain, other = new.operands
        # Another reader may run where the node has not saved what `other` reads.
        is_alone = uses[old.operands[1]] == 1 or test.operands[0] == FALSE
        if plain.operands and is_alone:
            shared = set(in_order([other])) - {plain}
            own = [at for at in up_to([plain], shared) if at not in shared]
            natives[plain] = Native(test, other, own)
        return plain

    has_any = any(map(is_native_choice, order))
    return program.rewritten(change) if has_any else program, natives


def verdicts(
    natives: Mapping[str, Mapping[Value, Native]], lowerings: Mapping[str, Lowering]
) -> dict[Value, bool]:
    """By the number of each test that need not wait for the call: whether the rule is taken.

    Where a part of the plain maths stays on ATen, ATen's own kernel is the quicker. And a
    forward that fuses keeps no residuals even if it runs on ATen, since a compiler is told the
    sizes of hidden outputs before that is known.
    """
    found: dict[Value, bool] = {}
    for title, own in natives.items():
        for test, other, replaced in own.values():
            # A value that is only kept stands beside a tensor with no elements.
            tensors = (item for item in (*replaced, other) if item.type.is_tensor)
            fuses = title in lowerings and lowerings[title].opaque.keys().isdisjoint(
                tensors
            )
            if title == "forward" or not (fuses or test.operands[0] == FALSE):
                found.setdefault(test.operands[1], fuses)
    return found


def settled(operator: OperatorPlan, verdicts: Mapping[Value, bool]) -> OperatorPlan:
    def change(_: Value, value: Value) -> Value | None:
        if not is_native_test(value) or value.operands[1] not in verdicts:
            return None
        return TRUE if verdicts[value.operands[1]] else value.operands[0]

    def over(function: Function) -> Function:
        program = function.program
        has_tests = program and any(map(is_native_test, in_order(program.roots)))
        return (
            schedule(program.rewritten(change)) if program and has_tests else function
        )

    nodes = (
        replace(
            node, backward=over(node.backward), forward_mode=over(node.forward_mode)
        )
        for node in operator.nodes
    )
    kernel = operator.kernel and over(operator.kernel)
    return replace(operator, kernel=kernel, nodes=tuple(nodes))
