"""Which of an op's calls its kernels stand for under one signature, and why the rest are ATen's."""

from collections.abc import Iterable
from typing import NamedTuple

from derivgen.ir.graph import in_order
from derivgen.ir.values import Call, Value, name_of
from derivgen.kernel.calls import loop_field, needs_shapes, num_passes
from derivgen.kernel.fusion import Fused, regions_of
from derivgen.kernel.loops import Kernel
from derivgen.kernel.specialization import Specialization
from derivgen.plan.model import OperatorPlan

NEEDS_SHAPES = "it is fused only with `shapes`"
_LONE = "one call alone gains nothing from a kernel"


class Coverage(NamedTuple):
    """Of one function, by the names of ATen's calls."""

    regions: dict[str, tuple[list[str], list[Kernel]]]  # By name.
    left: dict[str, list[str]]  # By the reason.


def coverage(fused: Fused, title: str, under: Specialization | None) -> Coverage:
    regions = fused.regions.get(title)
    if not regions or not under:
        return Coverage({}, _by_reason(_unfused(fused.operator, title)))
    lowering, partition = under.lowerings[title], regions.partition
    names = {
        id(at): item.name for item in regions_of(fused.operator) for at in item.variants
    }
    compiled = [
        (at, variant) for at, item, variant in regions.successes if item is under
    ]
    failed = [
        (at, f"their kernel is refused, as {error}")
        for at, item, error in regions.failures
        if item is under
    ]
    failed += [
        (at, "they run under too many conditions")
        for at, own in compiled
        if id(own) not in names
    ]
    compiled = [(at, variant) for at, variant in compiled if id(variant) in names]
    outputs = {value for group, _ in compiled for value in group.outputs}
    why = {value: reason for group, reason in failed for value in group.members}
    why |= {value: str(error) for value, error in lowering.opaque.items()}
    # It follows only the branches that the signature takes.
    reached: dict[bool, set[Value]] = {False: set(), True: set()}
    pending = [(value, False) for value in regions.program.roots]
    while pending:
        value, is_inside = pending.pop()
        is_lowered = value in lowering.known and value not in lowering.opaque
        is_member = (
            is_inside and value in partition.reads and value not in partition.outputs
        )
        is_inside = is_lowered and (is_member or value in outputs)
        if value not in reached[is_inside]:
            reached[is_inside].add(value)
            is_decided = is_inside or (is_lowered and name_of(value) == "if")
            parts = lowering.reads[value] if is_decided else value.operands
            pending += [(part, is_inside) for part in parts]
    own = {
        names[id(variant)]: (
            _names(filter(reached[True].__contains__, group.members)),
            [step for step in variant.steps if isinstance(step, Kernel)],
        )
        for group, variant in compiled
    }
    left = (value for value in partition.order if value in reached[False])
    return Coverage(own, _by_reason({at: why.get(at, _LONE) for at in left}))


def _unfused(operator: OperatorPlan, title: str) -> dict[Value, str]:
    """For a function that was never lowered. A built-in op's own kernel needs no reason."""
    program, reasons = operator.functions[title].program, {}
    for value in in_order(program.roots if program else ()):
        if title == "forward" and name_of(value) == f"aten.{operator.schema.name}":
            return {}
        if not loop_field(value):
            reasons[value] = "no kernel computes it"
        elif needs_shapes(value) and not operator.shapes:
            reasons[value] = NEEDS_SHAPES
        else:
            reasons[value] = _LONE
    lone = [value for value, reason in reasons.items() if reason == _LONE]
    is_lone = sum(map(num_passes, lone)) < 2
    return (
        reasons if is_lone else reasons | dict.fromkeys(lone, "no signature suits it")
    )


def _by_reason(reasons: dict[Value, str]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for value, reason in reasons.items():
        # A view costs nothing, but one that no kernel takes divides a region in two.
        if reason != _LONE or num_passes(value):
            for name in _names([value]):
                found.setdefault(reason, []).append(name)
    return found


def _names(values: Iterable[Value]) -> list[str]:
    calls = (at for at in values if type(at) is Call)
    names = (at.schema.name for at in calls if at.type.has_tensors or at.type.is_tuple)
    return [name for name in names if name not in ("to", "sum_to_size", "new_empty")]
