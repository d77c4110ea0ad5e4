"""The front half of every command: a spec in, its meaning and its findings out."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import NamedTuple

from derivgen.checks.runner import run_checks
from derivgen.diagnostics import Diagnostic
from derivgen.resolve.model import ResolvedSpec
from derivgen.resolve.resolver import resolve_spec
from derivgen.spec.model import Spec


class Analysis(NamedTuple):
    resolved: ResolvedSpec
    diagnostics: list[Diagnostic]  # In file order.


def analyze(spec: Spec, helper_files: Sequence[Spec] = ()) -> Analysis:
    # Every stage recurses over formulas, whose depth is limited.
    sys.setrecursionlimit(max(sys.getrecursionlimit(), 10_000))
    resolved = resolve_spec(spec, helper_files)
    diagnostics = [item for file in helper_files for item in file.diagnostics]
    diagnostics += run_checks(resolved)
    diagnostics.sort(key=lambda item: (item.file, item.span.start))
    return Analysis(resolved, diagnostics)
