"""Decides whether a spec may become nodes, and which of its entries."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from derivgen.analysis import analyze
from derivgen.diagnostics import Diagnostic, has_errors, quote
from derivgen.errors import UsageError
from derivgen.inputs import Context
from derivgen.resolve.model import ResolvedSpec
from derivgen.spec.model import Spec
from derivgen.spec.reader import NAMESPACE


class Prepared(NamedTuple):
    resolved: ResolvedSpec
    namespace: str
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
    if namespace is not None and not NAMESPACE.fullmatch(namespace):
        raise UsageError(f"{quote(namespace)} is not valid as a namespace")
    resolved, diagnostics = analyze(spec, *context)
    namespace = namespace or spec.namespace or ""
    if not namespace and not has_errors(diagnostics):
        raise UsageError(f"{spec.source.path} has no namespace: pass `--namespace`")
    return Prepared(resolved, namespace, diagnostics)
