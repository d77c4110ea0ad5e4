"""Resolves `body` helpers: a spec's own, and the general ones that any formula may call."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import TypeVar

from derivgen.diagnostics import Diagnostic
from derivgen.frontend.resolve.calls import Callables
from derivgen.frontend.resolve.entry_resolver import (
    check_schema,
    fit_returns,
)
from derivgen.frontend.resolve.expressions import FormulaResolver
from derivgen.frontend.resolve.scope import argument_scope
from derivgen.frontend.spec.reader import read_spec
from derivgen.ir.resolved import ResolvedHelper
from derivgen.ir.spec import Helper, Op, Spec

_Named = TypeVar("_Named", Helper, Op)


@cache
def general_helpers() -> Spec:
    path = Path(__file__).with_name("general_helpers.yaml")
    return read_spec(path.name, path.read_bytes(), is_helper_file=True)


def by_name(items: Iterable[_Named]) -> dict[str, list[_Named]]:
    groups: dict[str, list[_Named]] = {}
    for item in items:
        groups.setdefault(item.schema.called_name, []).append(item)
    return groups


def resolve_helper(
    helper: Helper, callables: Callables, diagnostics: list[Diagnostic]
) -> ResolvedHelper:
    schema = helper.schema
    diagnostics += check_schema(helper)
    body, fake = (
        (
            FormulaResolver(
                formula, argument_scope(schema), callables, helper.name, diagnostics
            ).resolve(fit_returns(schema))
            if formula
            else None
        )
        for formula in (helper.body, helper.fake)
    )
    return ResolvedHelper(body, fake)
