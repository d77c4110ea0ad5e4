"""Decides whether a spec may become nodes, and which of its entries."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import NamedTuple

from derivgen.analysis import in_file_order
from derivgen.diagnostics import Diagnostic, has_errors, quote, suggest
from derivgen.errors import UsageError
from derivgen.formula import tree
from derivgen.inputs import Context
from derivgen.lint.findings import lint_spec
from derivgen.lint.selection import is_unreadable, select_rules
from derivgen.resolve.model import ResolvedSpec
from derivgen.spec.model import Formula, Helper, Op, Spec
from derivgen.spec.reader import NAMESPACE


class Prepared(NamedTuple):
    resolved: ResolvedSpec  # Not to be rendered if `diagnostics` has errors.
    namespace: str  # Empty only if it has.
    diagnostics: list[Diagnostic]


def prepare(
    spec: Spec,
    context: Context,
    *,
    namespace: str | None = None,
    op_patterns: Sequence[str] = (),
    keep_going: bool = False,
    ignore: Sequence[str] = (),
) -> Prepared:
    """Lints `spec`. With `keep_going`, broken entries and their callers are dropped."""
    if namespace is not None and not NAMESPACE.fullmatch(namespace):
        raise UsageError(f"{quote(namespace)} is not valid as a namespace")
    selection = select_rules(ignore=ignore)
    resolved, diagnostics = lint_spec(spec, context, selection, is_generating=True)
    # An entry that could not be read has only its diagnostics to show for its name.
    names = [op.name for op in spec.ops] + [item.op for item in diagnostics if item.op]
    if keep_going:
        resolved, callers = without_broken(resolved, diagnostics)
        diagnostics = [*map(_as_warning, diagnostics), *callers]
    namespace = namespace or spec.namespace or ""
    if not has_errors(diagnostics):
        _check_patterns(spec, op_patterns, names)
        if not namespace:
            raise UsageError(
                f"{spec.source.path} names no namespace: pass `--namespace`"
            )
    others = {op.name for op in spec.ops if not is_chosen(op.name, op_patterns)}
    diagnostics = [
        item
        for item in diagnostics
        if item.severity == "error" or item.op not in others
    ]
    return Prepared(resolved, namespace, in_file_order(diagnostics))


def is_chosen(name: str, patterns: Sequence[str]) -> bool:
    """Whether `--op` chooses an entry. `add` chooses `add.Tensor`, and no pattern all."""
    spellings = name, name.partition(".")[0]
    return not patterns or any(
        fnmatchcase(text, pattern) for text in spellings for pattern in patterns
    )


def _check_patterns(spec: Spec, patterns: Sequence[str], names: Sequence[str]) -> None:
    for pattern in patterns:
        if not any(is_chosen(name, [pattern]) for name in names):
            message = f"no entry of {spec.source.path} matches {quote(pattern)}"
            help = suggest(pattern, names)
            raise UsageError(f"{message}; {help}" if help else message)


def is_confined(diagnostic: Diagnostic) -> bool:
    """Whether this is an error that leaving out one entry or helper gets past."""
    is_error = diagnostic.severity == "error"
    return is_error and bool(diagnostic.op) and not is_unreadable(diagnostic)


def _as_warning(diagnostic: Diagnostic) -> Diagnostic:
    if not is_confined(diagnostic):
        return diagnostic
    message = f"`{diagnostic.op}` is left out ({diagnostic.rule}): {diagnostic.message}"
    return replace(
        diagnostic, rule="cannot-generate", message=message, severity="warning"
    )


def without_broken(
    resolved: ResolvedSpec, diagnostics: Sequence[Diagnostic]
) -> tuple[ResolvedSpec, list[Diagnostic]]:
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
    callers: dict[str, list[tuple[Op | Helper, Formula, tree.Name]]] = {}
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


def _calls(owner: Op | Helper) -> Iterator[tuple[str, Formula, tree.Name]]:
    """Each function that `owner` calls and that may be the user's own."""
    for formula in _formulas(owner):
        for node in formula.nodes:
            if isinstance(node, tree.Call) and isinstance(node.function, tree.Name):
                name = node.function.name
                if not name.startswith(("at::", "torch::", "std::", "c10::")):
                    yield name.rpartition("::")[2], formula, node.function


def _formulas(owner: Op | Helper) -> list[Formula]:
    parts: list[object]
    if isinstance(owner, Helper):
        parts = [owner.body, owner.fake]
    else:
        parts = [
            owner.forward,
            owner.reference,
            *(owner.output_differentiability or ()),
        ]
        parts += [let.formula for let in owner.lets]
        for variant in owner.derivatives:
            parts += [item.formula for item in (*variant.gradients, *variant.tangents)]
    return [part for part in parts if isinstance(part, Formula)]


def _left_out(owner: Op | Helper, formula: Formula, function: tree.Name) -> Diagnostic:
    return Diagnostic(
        "cannot-generate",
        f"`{owner.name}` is left out: it calls `{function.name}`, which is left out",
        formula.locate(function),
        owner.name,
        "warning",
    )
