"""Runs every rule over a resolved spec."""

from __future__ import annotations

import re
from collections.abc import Collection

from derivgen.checks import arguments, declarations
from derivgen.checks.derivation import check_derivation
from derivgen.checks.grad_usage import check_grad_usage
from derivgen.checks.linearity import check_linearity
from derivgen.checks.mutation import check_mutation, may_write
from derivgen.checks.sizes import check_symbolic_sizes
from derivgen.checks.survey import survey
from derivgen.diagnostics import Diagnostic
from derivgen.frontend.resolve.resolver import Resolution
from derivgen.ir.spec import Formula

# The last letters of each function that makes a tensor from no other. Searching for the
# parenthesis first is several times as fast.
_ENDINGS = """zeros ones full empty eye range space rand randn randint randperm normal window
    freq l_indices u_indices strided ensor array
    zeros_symint ones_symint full_symint empty_symint"""
_FACTORY = re.compile(
    rf"\((?!\))(?<!new_zeros_symint.)(?:{'|'.join(f'(?<={ending}.)' for ending in _ENDINGS.split())})"
)


def _makes_tensor(formula: Formula) -> bool:
    """Spares most formulas a walk. In C++, `options()` gives a call its device."""
    text = formula.text.value
    return len(_FACTORY.findall(text)) > text.count(".options())")


def run_checks(
    resolved: Resolution, opted_in: Collection[str] = ()
) -> list[Diagnostic]:
    """What reading, resolving and the rules find. Waivers are not applied yet."""
    spec, declared = resolved.spec, resolved.callables.declared
    found = [*spec.diagnostics, *resolved.diagnostics]
    found += declarations.check_duplicates(spec)
    found += declarations.check_op_names(spec)
    found += declarations.check_unused_helpers(spec)
    found += arguments.check_helper_arguments(resolved)
    may_hide_writes = spec.is_library_form or any(map(may_write, resolved.helpers))
    helpers_have_defaults = spec.is_library_form or any(
        item.default for helper in resolved.helpers for item in helper.schema.arguments
    )
    has_factory_helpers = any(
        item.body and _makes_tensor(item.body) for item in resolved.helpers
    )
    for entry in survey(resolved):
        reserved = list(declarations.check_reserved_names(entry.op))
        usage = check_grad_usage(entry.op)
        found += reserved + usage
        found += declarations.check_unused_lets(entry)
        found += check_symbolic_sizes(entry)
        if has_factory_helpers or any(
            _makes_tensor(item) for item, _ in entry.formulas
        ):
            from derivgen.checks.devices import check_devices

            found += check_devices(entry)
        found += check_mutation(entry, may_hide_writes)
        found += arguments.check_gradient_dtypes(entry)
        found += arguments.check_dropped_arguments(
            entry, declared, helpers_have_defaults
        )
        if declared:
            found += arguments.check_declared_returns(entry, declared)
        # Where `grad` is an argument, every formula would seem to ignore the gradient.
        if not reserved:
            found += check_linearity(entry, has_sound_grad_usage=not usage)
    for op in spec.ops:
        if op.samples or op.domain:
            from derivgen.frontend.resolve.samples import check_inputs

            found += check_inputs(op, resolved.callables)
    found += check_derivation(resolved, found)
    if "missing-formula" in opted_in:
        found += declarations.check_missing_formulas(spec.ops)
    if "unconventional-name" in opted_in:
        from derivgen.checks.conventions import check_conventions

        found += check_conventions(spec)
    # A `let` is judged once for each formula and each dispatch key that reads it.
    return list(dict.fromkeys(found))
