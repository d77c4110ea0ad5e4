"""The stages, in order. Each takes what the one before it gave.

| Stage | From | To |
| --- | --- | --- |
| `frontend.files.load_spec` | files | entries, with their formulas parsed |
| `analyze` | those | typed values, and every finding |
| `lint_spec` | those | the findings that are selected and not waived |
| `prepare` | those | the entries that may become nodes |
| `render` | those | a plan for each op, and then the text of each file |

`lint` stops half way, so the later stages are imported where they run.
"""

import gc
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import NamedTuple

from derivgen.checks.broken import as_warning, without_broken, without_namesakes
from derivgen.checks.findings import reported
from derivgen.checks.runner import run_checks
from derivgen.checks.selection import Selection, select_rules
from derivgen.diagnostics import Diagnostic, has_errors, in_file_order, quote, suggest
from derivgen.errors import UsageError
from derivgen.frontend.files import Context
from derivgen.frontend.resolve.overrides import with_in_place_forms
from derivgen.frontend.resolve.resolver import Resolution, resolve_spec
from derivgen.frontend.spec.reader import NAMESPACE
from derivgen.ir.spec import Spec
from derivgen.limits import allow_deep_recursion
from derivgen.source import Span

_NOTHING_MORE = Context()
_FEW_OPS = 3  # They are not worth a second process.
Origins = dict[str, list[tuple[int, Span]]]


class Analysis(NamedTuple):
    resolved: Resolution
    diagnostics: list[Diagnostic]  # In file order.


class Prepared(NamedTuple):
    resolved: Resolution  # Not to be rendered if `diagnostics` has errors.
    namespace: str  # Empty only if it has.
    diagnostics: list[Diagnostic]


@dataclass(eq=False, repr=False)
class Rendered:
    """What `render` gives."""

    # By target, then by file name within `DIR/TARGET/NAMESPACE/`. Empty after an error.
    folders: dict[str, dict[str, str]] = field(default_factory=dict)
    diagnostics: list[Diagnostic] = field(default_factory=list)
    op_names: dict[str, list[str]] = field(default_factory=dict)  # By target.
    template_files: list[Path] = field(default_factory=list)
    # For each C++ file, the lines at which the code of a formula or an entry begins.
    origins: Origins = field(default_factory=dict)


@contextmanager
def _collector_paused() -> Iterator[None]:
    """A stage makes millions of objects that live to its end. Searching them for cycles, and
    all of torch's too, would take longer than the stage does."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_collecting:
            gc.enable()


@_collector_paused()
def analyze(
    spec: Spec,
    context: Context = _NOTHING_MORE,
    *,
    opted_in: Collection[str] = (),
) -> Analysis:
    """Every finding, before waivers and `--ignore`."""
    allow_deep_recursion()
    resolved = resolve_spec(spec, *context)
    diagnostics = [item for file in context.helper_files for item in file.diagnostics]
    diagnostics += run_checks(resolved, opted_in)
    return Analysis(resolved, in_file_order(diagnostics))


def lint_spec(
    spec: Spec, context: Context, selection: Selection, *, is_generating: bool = False
) -> Analysis:
    """The findings to report. When generating, a fatal error stays even if waived."""
    resolved, found = analyze(spec, context, opted_in=selection.opted_in)
    if is_generating:  # No node needs them, and `verify` reports them op by op.
        found = [item for item in found if item.rule != "invalid-sample"]
    return Analysis(resolved, reported(found, spec.sources, selection, is_generating))


@_collector_paused()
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
    if not spec.is_library_form:
        # Only now, so that the findings are those of `lint`, which never loads them.
        resolved = resolve_spec(spec, *context, supplies_helpers=True)
        diagnostics += [
            item
            for item in resolved.diagnostics
            if item.rule == "limit-exceeded" and item not in diagnostics
        ]
    # An entry that could not be read has only its diagnostics to show for its name.
    names = [op.name for op in spec.ops] + [item.op for item in diagnostics if item.op]
    if keep_going:
        resolved, callers = without_broken(resolved, diagnostics)
        diagnostics = [*map(as_warning, diagnostics), *callers]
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


@_collector_paused()
def render(
    resolved: Resolution,
    *,
    namespace: str,
    targets: Sequence[str],
    op_patterns: Sequence[str] = (),
    keep_going: bool = False,
    templates: Path | None = None,
    fuses: bool = True,
    uses_triton: bool = False,
    has_cpu_kernels: bool = False,
    may_fork: bool = False,
) -> Rendered:
    """`resolved` must be free of errors. Triton and the CPU kernels are options of Python's."""
    from derivgen.emit.templates import Templates, linked_to_runtime
    from derivgen.forking import in_parallel, in_turn
    from derivgen.plan.planner import LibraryPlanner

    resolved, refusals = without_namesakes(resolved, keep_going)
    resolved = resolved.for_gpu() if uses_triton else resolved
    refusals = [item for item in refusals if is_chosen(item.op or "", op_patterns)]
    chosen = [entry for entry in resolved.ops if is_chosen(entry.op.name, op_patterns)]
    if namespace == "aten":
        resolved, chosen = with_in_place_forms(resolved, chosen)
    planner = LibraryPlanner(resolved, namespace, chosen)
    plans = {target: planner.library(target, keep_going) for target in targets}
    findings = (item for _, diagnostics in plans.values() for item in diagnostics)
    rendered = Rendered(diagnostics=[*refusals, *dict.fromkeys(findings)])
    if has_errors(rendered.diagnostics):
        return rendered
    loader = Templates(templates)
    run = in_parallel if may_fork and len(chosen) > _FEW_OPS else in_turn

    def folder(target: str) -> tuple[dict[str, str], Origins, list[Path]]:
        library, origins = plans[target][0], Origins()
        # Imported here, so that one target does not pay for the other.
        if target == "python" and (uses_triton or has_cpu_kernels):
            from derivgen.emit.python.regions import render_with_kernels

            files = render_with_kernels(
                library, loader, for_cpu=has_cpu_kernels, for_triton=uses_triton
            )
        elif target == "python":
            from derivgen.emit.python.package import render_package

            files = render_package(library, loader)
        else:
            from derivgen.emit.cpp.folder import render_library

            files, origins = render_library(library, loader, fuses, run)
        return linked_to_runtime(target, files), origins, list(loader.files_used)

    folders = run([partial(folder, target) for target in plans])
    for (target, (library, _)), (files, origins, used) in zip(
        plans.items(), folders, strict=True
    ):
        schemas = (operator.public_schema for operator in library.operators)
        rendered.op_names[target] = [schema.full_name for schema in schemas if schema]
        rendered.folders[target] = files
        rendered.origins |= origins
        rendered.template_files += (
            at for at in used if at not in rendered.template_files
        )
    return rendered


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
