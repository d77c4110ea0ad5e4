"""Leaves out the entries that have errors, and those that call them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from derivgen.checks.selection import is_unreadable
from derivgen.checks.survey import formulas_of, functions_called
from derivgen.diagnostics import Diagnostic, Label
from derivgen.frontend.resolve.resolver import Resolution
from derivgen.ir import syntax
from derivgen.ir.spec import Formula, Helper, Op


def is_confined(diagnostic: Diagnostic) -> bool:
    """Whether this is an error that leaving out one entry or helper gets past."""
    is_error = diagnostic.severity == "error"
    return is_error and bool(diagnostic.op) and not is_unreadable(diagnostic)


def as_warning(diagnostic: Diagnostic) -> Diagnostic:
    if not is_confined(diagnostic):
        return diagnostic
    message = f"`{diagnostic.op}` is left out ({diagnostic.rule}): {diagnostic.message}"
    return replace(
        diagnostic, rule="cannot-generate", message=message, severity="warning"
    )


def without_broken(
    resolved: Resolution, diagnostics: Sequence[Diagnostic]
) -> tuple[Resolution, list[Diagnostic]]:
    """Drops what has errors, and also its callers, each of which gets a warning."""
    spec = resolved.spec
    owners: list[Op | Helper] = [*resolved.helpers, *spec.ops]
    reported = []
    broken: set[str] = set()
    # Calls are matched by spelling. A helper whose schema is unreadable is in no resolved
    # call, and its name may have fallen through to ATen or to another overload.
    tainted = set()
    for item in diagnostics:
        if item.op and is_confined(item):
            broken.add(item.op)
            # In PyTorch form a formula calls ATen's op, never the entry of that name.
            if spec.is_library_form or item.span.source is not spec.source:
                tainted.add(item.op.partition(".")[0])
    dropped = {owner for owner in owners if owner.name in broken}
    tainted |= {owner.schema.name for owner in dropped if isinstance(owner, Helper)}
    callers: dict[str, list[tuple[Op | Helper, Formula, syntax.Name]]] = {}
    for owner in owners if tainted else ():
        for name, formula, function in _calls(owner):
            callers.setdefault(name, []).append((owner, formula, function))
    pending = sorted(tainted)
    while pending:
        for owner, formula, function in callers.pop(pending.pop(), ()):
            if owner not in dropped:
                dropped.add(owner)
                reported.append(_left_out(owner, formula, function))
                if spec.is_library_form or isinstance(owner, Helper):
                    pending.append(owner.schema.name)
    ops = tuple(entry for entry in resolved.ops if entry.op not in dropped)
    helpers = {
        key: item for key, item in resolved.helpers.items() if key not in dropped
    }
    return replace(resolved, ops=ops, helpers=helpers), reported


def _calls(owner: Op | Helper) -> Iterator[tuple[str, Formula, syntax.Name]]:
    """Each function that `owner` calls and that may be the user's own."""
    for formula in formulas_of(owner, has_inputs=False):
        for function in functions_called(formula):
            if not function.name.startswith(("at::", "torch::", "std::", "c10::")):
                yield function.name.rpartition("::")[2], formula, function


def _left_out(
    owner: Op | Helper, formula: Formula, function: syntax.Name
) -> Diagnostic:
    return Diagnostic(
        "cannot-generate",
        f"`{owner.name}` is left out: it calls `{function.name}`, which is left out",
        formula.locate(function),
        owner.name,
        "warning",
    )


def without_namesakes(
    resolved: Resolution, keep_going: bool
) -> tuple[Resolution, list[Diagnostic]]:
    """Refuses entries that only their types or an `--extra-key` tell apart: neither is the op."""
    outcome = "is left out" if keep_going else "cannot be generated"
    firsts: dict[str, Op] = {}
    refusals = [
        Diagnostic(
            "cannot-generate",
            f"`{op.name}` {outcome}: two entries have that name",
            op.name_span,
            op.name,
            "warning" if keep_going else "error",
            "keep one of them, or give each an overload name",
            (Label(first.name_span, "the first is here"),),
        )
        for op in resolved.spec.ops
        if (first := firsts.setdefault(op.name, op)) is not op
    ]
    shared = {item.op for item in refusals}
    ops = tuple(entry for entry in resolved.ops if entry.op.name not in shared)
    return replace(resolved, ops=ops), refusals
