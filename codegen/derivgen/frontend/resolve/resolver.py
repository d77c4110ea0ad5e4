"""Resolves a whole spec, with the helpers that it can call."""

from collections.abc import Sequence
from dataclasses import dataclass

from derivgen.diagnostics import Diagnostic
from derivgen.frontend.resolve.calls import Callables
from derivgen.frontend.resolve.entry_resolver import EntryResolver
from derivgen.frontend.resolve.expansion import check_expansion
from derivgen.frontend.resolve.headers import Declared
from derivgen.frontend.resolve.helpers import by_name, general_helpers, resolve_helper
from derivgen.frontend.resolve.pytorch_helpers import PyTorchHelpers
from derivgen.frontend.resolve.records import packaged_records
from derivgen.ir.resolved import ResolvedHelper, ResolvedSpec
from derivgen.ir.spec import Helper, Spec
from derivgen.ops.signatures import AtenTable, packaged_table


@dataclass(eq=False, repr=False)
class Resolution(ResolvedSpec):
    """With what it takes to resolve more formulas, such as those of `samples`."""

    callables: Callables


def resolve_spec(
    spec: Spec,
    helper_files: Sequence[Spec] = (),
    table: AtenTable | None = None,
    declared: Declared | None = None,
    *,
    supplies_helpers: bool = False,
) -> Resolution:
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
        callables = callables._replace(supplied=PyTorchHelpers(helpers).call)
    entries = tuple(
        EntryResolver(op, callables, diagnostics).resolve() for op in spec.ops
    )
    if spec.is_library_form or helper_files or supplies_helpers:
        diagnostics += check_expansion(entries, helpers, written)
    found = tuple(dict.fromkeys(diagnostics))
    return Resolution(spec, entries, helpers, found, packaged_records(), callables)
