"""Runs every rule over a resolved spec."""

from collections.abc import Collection

from derivgen.checks import arguments, declarations
from derivgen.checks.conventions import check_conventions
from derivgen.checks.derivation import check_derivation
from derivgen.checks.devices import check_devices
from derivgen.checks.grad_usage import check_grad_usage
from derivgen.checks.linearity import check_linearity
from derivgen.checks.mutation import check_mutation
from derivgen.checks.sizes import check_symbolic_sizes
from derivgen.checks.survey import survey
from derivgen.diagnostics import Diagnostic
from derivgen.frontend.resolve.resolver import Resolution
from derivgen.frontend.resolve.samples import check_inputs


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
    for entry in survey(resolved):
        reserved = list(declarations.check_reserved_names(entry.op))
        usage = check_grad_usage(entry.op)
        found += reserved + usage
        found += declarations.check_unused_lets(entry)
        found += check_symbolic_sizes(entry)
        found += check_devices(entry)
        found += check_mutation(entry)
        found += arguments.check_gradient_dtypes(entry)
        found += arguments.check_dropped_arguments(entry, declared)
        if declared:
            found += arguments.check_declared_returns(entry, declared)
        # Where `grad` is an argument, every formula would seem to ignore the gradient.
        if not reserved:
            found += check_linearity(entry, has_sound_grad_usage=not usage)
        found += check_inputs(entry.op, resolved.callables)
    found += check_derivation(resolved, found)
    if "missing-formula" in opted_in:
        found += declarations.check_missing_formulas(spec.ops)
    if "unconventional-name" in opted_in:
        found += check_conventions(spec)
    # A `let` is judged once for each formula and each dispatch key that reads it.
    return list(dict.fromkeys(found))
