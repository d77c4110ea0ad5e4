"""Finds the entries that `explain` or `derive` is asked about."""

import argparse
from collections.abc import Callable
from typing import NamedTuple

from derivgen.checks.broken import is_confined, without_broken, without_namesakes
from derivgen.cli import common
from derivgen.diagnostics import Diagnostic, has_errors
from derivgen.errors import UsageError
from derivgen.frontend.files import read_bytes
from derivgen.frontend.resolve.resolver import Resolution
from derivgen.ir.resolved import ResolvedOp
from derivgen.ir.spec import Spec
from derivgen.pipeline import prepare


class Chosen(NamedTuple):
    resolved: Resolution
    namespace: str
    entries: list[ResolvedOp]  # Those that have no errors.
    num_names: int
    diagnostics: list[Diagnostic]


def chosen_entries(
    arguments: argparse.Namespace, unknown: Callable[[list[str]], UsageError]
) -> Chosen:
    """`unknown` takes the names that there are, if none is the one asked for."""
    spec = common.load_spec(arguments, arguments.spec, read_bytes(arguments.spec))
    resolved, namespace, diagnostics = prepare(
        spec,
        common.load_context(arguments),
        namespace=arguments.namespace or spec.namespace or "NS",
        ignore=arguments.ignore,
    )
    # Mistakes in other entries do not matter here.
    if has_errors(item for item in diagnostics if not is_confined(item)):
        return Chosen(resolved, namespace, [], 1, diagnostics)
    names = _entries_named(arguments.name.removeprefix(f"{namespace}::"), spec)
    if not names:
        raise unknown([text for op in spec.ops for text in (op.name, op.schema.name)])
    resolved, callers = without_broken(resolved, diagnostics)
    resolved, namesakes = without_namesakes(resolved, keep_going=False)
    if not has_errors(item for item in diagnostics if item.op in names):
        diagnostics += callers + namesakes
    entries = [entry for entry in resolved.ops if entry.op.name in names]
    own = [item for item in diagnostics if item.op in names]
    return Chosen(resolved, namespace, entries, len(names), own)


def _entries_named(name: str, spec: Spec) -> list[str]:
    """The entry of that name, or else each overload of it."""
    names = [op.name for op in spec.ops]
    # An entry whose schema is broken is known only from its diagnostic.
    names += [item.op for item in spec.diagnostics if item.op]
    overloads = (item for item in names if item.partition(".")[0] == name)
    return [name] if name in names else list(dict.fromkeys(overloads))
