"""Resolves a whole spec, with the helpers that it can call."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from functools import cache
from typing import TypeVar

from derivgen.diagnostics import Diagnostic
from derivgen.frontend.resolve.calls import Callables
from derivgen.frontend.resolve.entry_resolver import (
    EntryResolver,
    check_schema,
    fit_returns,
)
from derivgen.frontend.resolve.expressions import FormulaResolver
from derivgen.frontend.resolve.headers import Declared
from derivgen.frontend.resolve.scope import argument_scope
from derivgen.frontend.spec.reader import read_spec
from derivgen.ir.resolved import ResolvedHelper, ResolvedSpec
from derivgen.ir.spec import Helper, Op, Spec
from derivgen.ops.signatures import AtenTable, packaged_table

_Named = TypeVar("_Named", Helper, Op)


def resolve_spec(
    spec: Spec,
    helper_files: Sequence[Spec] = (),
    table: AtenTable | None = None,
    declared: Declared | None = None,
    *,
    supplies_helpers: bool = False,
) -> ResolvedSpec:
    """`declared` holds the C++ helpers that exist, if that is known.

    With `supplies_helpers`, a call of one of PyTorch's own gets the package's body.
    """
    table = table or packaged_table()
    helpers: dict[Helper, ResolvedHelper] = {}
    visible: dict[str, list[Helper]] = {}
    diagnostics: list[Diagnostic] = []
    ops = by_name(spec.ops) if spec.is_library_form else {}
    # A later file's helper hides an earlier one's of that name.
    for file in (general_helpers(), *helper_files, spec):
        visible = visible | by_name(file.helpers)
        is_general = file is general_helpers()
        signatures = packaged_table() if is_general else table
        callables = Callables(signatures, visible, ops if file is spec else {}, True)
        for helper in file.helpers:
            helpers[helper] = resolve_helper(helper, callables, diagnostics)
    callables = Callables(table, visible, ops, spec.is_library_form, declared)
    written = set(helpers)
    if supplies_helpers:
        from derivgen.frontend.resolve.pytorch_helpers import PyTorchHelpers

        callables = callables._replace(supplied=PyTorchHelpers(helpers).call)
    entries = tuple(
        EntryResolver(op, callables, diagnostics).resolve() for op in spec.ops
    )
    if spec.is_library_form or helper_files or supplies_helpers:
        from derivgen.frontend.resolve.expansion import check_expansion

        diagnostics += check_expansion(entries, helpers, written)
    found = tuple(dict.fromkeys(diagnostics))
    return ResolvedSpec(spec, entries, helpers, found, declared, callables)


@cache
def general_helpers() -> Spec:
    name = "general_helpers.yaml"
    with open(os.path.join(os.path.dirname(__file__), name), "rb") as file:
        return read_spec(name, file.read(), is_helper_file=True)


def by_name(items: Iterable[_Named]) -> dict[str, list[_Named]]:
    groups: dict[str, list[_Named]] = {}
    for item in items:
        schema = item.schema
        name = f"{schema.namespace}::{schema.name}" if schema.namespace else schema.name
        groups.setdefault(name, []).append(item)
    return groups


def resolve_helper(
    helper: Helper, callables: Callables, diagnostics: list[Diagnostic]
) -> ResolvedHelper:
    schema = helper.schema
    diagnostics += check_schema(schema, helper.name_text)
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
