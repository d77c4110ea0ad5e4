"""Replacing a built-in op's node also replaces that of its in-place form."""

from collections.abc import Sequence
from dataclasses import replace

from derivgen.frontend.resolve.calls import Callables
from derivgen.frontend.resolve.entry_resolver import EntryResolver
from derivgen.frontend.resolve.resolver import Resolution
from derivgen.ir.resolved import ResolvedOp
from derivgen.ir.schema import Schema
from derivgen.ir.spec import DEFAULT_KEY, Derivatives, Op
from derivgen.ops.signatures import AtenFunction, Flag
from derivgen.source import Text


def with_in_place_forms(
    resolved: Resolution, chosen: Sequence[ResolvedOp]
) -> tuple[Resolution, list[ResolvedOp]]:
    """Adds `mul_.Tensor` for a chosen `mul.Tensor`, unless the spec has an entry for it.

    The new entry has no formulas, and so takes those of `mul.Tensor`.
    """
    callables = resolved.callables
    taken = {op.name for op in resolved.spec.ops}
    added = [
        _bare_entry(function, entry.op, callables)
        for entry in chosen
        if not entry.forward and any(item.gradients for item in entry.variants)
        for function in callables.table.overloads(f"{entry.op.schema.name}_")
        if _parameters(function.schema) == _parameters(entry.op.schema)
        and function.schema.full_name not in taken
        # A composite op has no node to replace: the ops that it calls have.
        and Flag.COMPOSITE not in function.flags
    ]
    spec = replace(
        resolved.spec, ops=(*resolved.spec.ops, *(item.op for item in added))
    )
    return replace(resolved, spec=spec, ops=(*resolved.ops, *added)), [*chosen, *added]


def _parameters(schema: Schema) -> list[object]:
    return [(argument.name, argument.type) for argument in schema.arguments]


def _bare_entry(
    function: AtenFunction, sibling: Op, callables: Callables
) -> ResolvedOp:
    name = Text(function.text, *sibling.name_text.span, sibling.name_text.style)
    variants = (Derivatives(DEFAULT_KEY),)
    op = Op(function.schema, name, sibling.span, sibling.is_library_form, variants)
    return EntryResolver(op, callables, []).resolve()
