"""The front half of every command: a spec in, its meaning and its findings out."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from derivgen.checks.runner import run_checks
from derivgen.diagnostics import Diagnostic
from derivgen.limits import allow_deep_recursion
from derivgen.resolve.aten import AtenTable
from derivgen.resolve.headers import Declared
from derivgen.resolve.model import ResolvedSpec
from derivgen.resolve.resolver import resolve_spec
from derivgen.spec.model import Spec


class Analysis(NamedTuple):
    resolved: ResolvedSpec
    diagnostics: list[Diagnostic]  # In file order.


def analyze(
    spec: Spec,
    helper_files: Sequence[Spec] = (),
    table: AtenTable | None = None,
    declared: Declared | None = None,
    *,
    opted_in: Collection[str] = (),
) -> Analysis:
    """Every finding, before waivers and `--ignore`."""
    allow_deep_recursion()
    resolved = resolve_spec(spec, helper_files, table, declared)
    diagnostics = [item for file in helper_files for item in file.diagnostics]
    diagnostics += run_checks(resolved, opted_in)
    return Analysis(resolved, in_file_order(diagnostics))


def in_file_order(diagnostics: Iterable[Diagnostic]) -> list[Diagnostic]:
    return sorted(diagnostics, key=lambda item: (item.file, item.span.start))
