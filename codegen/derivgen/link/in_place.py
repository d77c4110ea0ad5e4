"""Gives an in-place entry with no formulas those of its out-of-place sibling."""

from collections.abc import Mapping
from dataclasses import replace

from derivgen.ir.resolved import ResolvedDefinition, ResolvedOp
from derivgen.ir.spec import Op
from derivgen.ir.values import Role, Value, Variable, of, substitute


def with_reused_formulas(
    entry: ResolvedOp, entries: Mapping[str, ResolvedOp]
) -> tuple[ResolvedOp, Op]:
    """`entry` with its formulas, and the op whose nodes it shares a name with."""
    op = entry.op
    if op.sibling is None:
        return entry, op
    siblings = (
        other
        for other in entries.values()
        if other.op.schema.name == op.sibling and _signature(other.op) == _signature(op)
    )
    sibling = next(siblings, None)
    if sibling is None:
        return entry, op
    pairs = list(zip(sibling.op.outputs, op.outputs, strict=True))
    names = {theirs.name: ours.name for theirs, ours in pairs}
    renamed: dict[Variable, Value] = {
        of(role, theirs): of(role, ours)
        for theirs, ours in pairs
        for role in (Role.OUTPUT, Role.GRADIENT)
    }

    def moved(definition: ResolvedDefinition) -> ResolvedDefinition:
        return replace(definition, value=substitute(definition.value, renamed))

    variants = tuple(
        replace(
            variant,
            lets={name: moved(let) for name, let in variant.lets.items()},
            gradients=tuple(map(moved, variant.gradients)),
            tangents=tuple(
                replace(
                    moved(item), targets=tuple(names[name] for name in item.targets)
                )
                for item in variant.tangents
            ),
        )
        for variant in sibling.variants
    )
    # What the formulas assume comes with them.
    merged = replace(
        op,
        supports_complex=op.supports_complex or sibling.op.supports_complex,
        contiguous=op.contiguous + sibling.op.contiguous,
    )
    reference = entry.reference and entry.closed(entry.reference)
    # It is derived as its sibling is, which takes no note of the writes.
    if sibling.has_auto and (source := sibling.op.reference or sibling.op.forward):
        merged = replace(merged, reference=source, derives=sibling.op.derives)
        reference = sibling.reference if sibling.op.reference else sibling.forward
    return (
        replace(
            entry,
            op=replace(merged, saves=(), recomputes=()),
            forward=entry.forward and entry.closed(entry.forward),
            reference=reference,
            variants=variants,
            condition=entry.condition or sibling.condition,
        ),
        sibling.op,
    )


def _signature(op: Op) -> tuple[object, ...]:
    arguments = [(argument.name, argument.type) for argument in op.schema.arguments]
    return arguments, [output.type for output in op.outputs], op.hidden_positions
