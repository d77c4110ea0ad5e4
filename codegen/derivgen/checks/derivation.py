"""Reports what cannot be derived or kept, by trying it, and what does not fit `shapes`."""

from collections.abc import Sequence

from derivgen.diagnostics import Diagnostic
from derivgen.errors import CannotGenerate
from derivgen.ir.resolved import ResolvedSpec

# With these, following calls might never end.
_FATAL = ("recursive-definition", "limit-exceeded")


def check_derivation(
    resolved: ResolvedSpec, found: Sequence[Diagnostic]
) -> list[Diagnostic]:
    faulty = {item.op for item in (*resolved.spec.diagnostics, *resolved.diagnostics)}
    entries = [
        entry
        for entry in resolved.ops
        if (entry.may_keep or entry.op.shapes) and entry.op.name not in faulty
    ]
    if not entries or any(item.rule in _FATAL for item in found):
        return []
    from derivgen.autodiff.context import CannotDerive
    from derivgen.autodiff.entry_graph import link_entry
    from derivgen.link.callees import Callees

    callees, errors = Callees(resolved), list[Diagnostic]()
    for entry in entries:
        op = entry.op
        if op.shapes:
            from derivgen.checks.shapes import check_shapes

            errors += check_shapes(entry, callees)
        try:
            if entry.may_keep:
                link_entry(entry, callees)
        except CannotDerive as error:
            span = error.span or op.name_span
            errors.append(
                Diagnostic(
                    "cannot-derive", error.reason, span, op.name, help=error.help
                )
            )
        except CannotGenerate as error:
            # Any other reason has a finding of its own, or is left to `generate`.
            if callees.is_spent:
                errors.append(Diagnostic("limit-exceeded", error.reason, op.name_span))
                break
    return errors
