"""The back half of `generate`: a resolved spec in, the text of each file out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from derivgen.backends.templates import Templates
from derivgen.diagnostics import Diagnostic, Label, has_errors
from derivgen.plan.library import LibraryPlanner
from derivgen.preparation import is_chosen
from derivgen.resolve.model import ResolvedSpec
from derivgen.source import Span
from derivgen.spec.model import Op


@dataclass
class Rendered:
    # By target, then by file name within `DIR/TARGET/NAMESPACE/`. Empty after an error.
    folders: dict[str, dict[str, str]] = field(default_factory=dict)
    diagnostics: list[Diagnostic] = field(default_factory=list)
    op_names: dict[str, list[str]] = field(default_factory=dict)  # By target.
    template_files: list[Path] = field(default_factory=list)
    # For each C++ file, the lines at which the code of a formula or an entry begins.
    origins: dict[str, list[tuple[int, Span]]] = field(default_factory=dict)


def render(
    resolved: ResolvedSpec,
    *,
    namespace: str,
    targets: Sequence[str],
    op_patterns: Sequence[str] = (),
    keep_going: bool = False,
    templates: Path | None = None,
    fuses: bool = True,
) -> Rendered:
    """`resolved` must be free of errors."""
    resolved, refusals = without_namesakes(resolved, keep_going)
    refusals = [item for item in refusals if is_chosen(item.op or "", op_patterns)]
    chosen = [entry for entry in resolved.ops if is_chosen(entry.op.name, op_patterns)]
    planner = LibraryPlanner(resolved, namespace, chosen)
    plans = {target: planner.library(target, keep_going) for target in targets}
    findings = (item for _, diagnostics in plans.values() for item in diagnostics)
    rendered = Rendered(diagnostics=[*refusals, *dict.fromkeys(findings)])
    if has_errors(rendered.diagnostics):
        return rendered
    loader = Templates(templates)
    for target, (library, _) in plans.items():
        schemas = (operator.public_schema for operator in library.operators)
        rendered.op_names[target] = [schema.full_name for schema in schemas if schema]
        # Imported here, so that one target does not pay for the other.
        if target == "python":
            from derivgen.backends.python.package import render_package

            rendered.folders[target] = render_package(library, loader)
        else:
            from derivgen.backends.cpp.library import render_library

            rendered.folders[target], rendered.origins = render_library(
                library, loader, fuses
            )
    rendered.template_files = list(loader.files_used)
    return rendered


def without_namesakes(
    resolved: ResolvedSpec, keep_going: bool
) -> tuple[ResolvedSpec, list[Diagnostic]]:
    """Refuses entries that only an `--extra-key` tells apart: neither is the op."""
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
