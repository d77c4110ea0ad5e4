"""Keeps what backward computes again in step with what forward kept.

Forward may run as a kernel where backward cannot, as under `create_graph`, or the reverse. A
kernel's `exp` and ATen's differ in the last bit, and a kernel does not round a half type
between its steps.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from derivgen.ir.graph import in_order
from derivgen.ir.values import Value, is_incoming, name_of
from derivgen.kernel.calls import has_steps, loop_field, names_in, num_passes

_CANCELLING = ("aten.add", "aten.sub", "aten.rsub")
_MAGNIFYING = frozenset({"exp", "exp2", "expm1", "sinh", "cosh", "sin", "cos", "tan"})
_INEQUALITIES = ("lt", "le", "gt", "ge")


def kept_branch(value: Value) -> Value | None:
    """Of a choice between a value from forward and the same with a history."""
    is_choice = (
        name_of(value) == "if" and name_of(value.operands[0]) == "is_differentiating"
    )
    return value.operands[2] if is_choice else None


def repeated_values(roots: Sequence[Value], kept: Mapping[Value, Value]) -> set[Value]:
    """Those that lead to a kept value, and that backward computes again where errors grow.

    They are rounded on both sides, or `exp(x / t - result)` would be off by many times.
    """

    def parts(value: Value) -> Sequence[Value]:
        return [chosen] if (chosen := kept_branch(value)) else value.operands

    order = in_order(roots, parts)
    sources = in_order(kept[value] for value in order if value in kept)
    # Backward's own are equal to forward's, but for what they read of the kept ones.
    forward = {(type(at), at.operation, at.operands): at for at in sources}
    originals: dict[Value, Value] = {}
    reads_kept: set[Value] = set()
    derivatives: set[Value] = set()
    for value in order:
        operands = tuple(originals[item] for item in parts(value))
        same = forward.get((type(value), value.operation, operands), value)
        originals[value] = operands[0] if kept_branch(value) else kept.get(value, same)
        tensors = [item for item in parts(value) if item.type.has_tensors]
        if value in kept or not reads_kept.isdisjoint(tensors):
            reads_kept.add(value)
        if is_incoming(value) or not derivatives.isdisjoint(tensors):
            derivatives.add(value)
    known = set(sources)
    magnified = (
        operand
        for value in order
        if value not in derivatives
        if (name_of(value) in _CANCELLING and value in reads_kept)
        or (not _MAGNIFYING.isdisjoint(names_in(value)) and originals[value] in known)
        for operand in value.operands
    )
    found = [value for value in in_order(magnified, parts) if originals[value] in known]
    again = [value for value in found if num_passes(value)]
    again += [
        at for value in again for at in value.operands if at in kept or kept_branch(at)
    ]
    return {*again, *map(originals.__getitem__, again)}


def tied_values(roots: Sequence[Value], kept: Mapping[Value, Value]) -> set[Value]:
    """Those that must come from ATen on both sides, or `x.exp() == result` might not hold."""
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
        for value in _compared(roots, computed, partial(parts, branch))
    )
    return {*cone, *in_order(kept[value] for value in cone if value in computed)}


def _compared(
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
        rounds = bool(loop_field(value)) and num_passes(value) > 0
        if not repeats.isdisjoint(operands) or (rounds and value not in reads_kept):
            repeats.add(value)
        name = value.aten_name
        # With a number on one side, an inequality is a kink, where either answer is right.
        is_kink = name in _INEQUALITIES and len(operands) == 1
        jumps = name in (*_INEQUALITIES, "eq", "ne", "sign", "sgn") or has_steps(value)
        if jumps and not is_kink and value in reads_kept and value in repeats:
            tied += operands
    return tied
