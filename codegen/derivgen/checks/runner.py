"""Runs every rule over a resolved spec."""

from __future__ import annotations

from collections.abc import Collection

from derivgen.checks.grad_usage import check_grad_usage
from derivgen.diagnostics import Diagnostic
from derivgen.resolve.model import ResolvedSpec


def run_checks(
    resolved: ResolvedSpec, opted_in: Collection[str] = ()
) -> list[Diagnostic]:
    """What reading, resolving and the rules find. Waivers are not applied yet."""
    diagnostics = [*resolved.spec.diagnostics, *resolved.diagnostics]
    for op in resolved.spec.ops:
        diagnostics += check_grad_usage(op)
    return diagnostics
