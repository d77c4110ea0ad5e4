"""`derivgen explain`."""

from __future__ import annotations

import argparse
import os

from derivgen.checks.registry import GROUPS, RULES
from derivgen.cli import common
from derivgen.cli.formats.terminal import printable
from derivgen.cli.settings import DEFAULT_SPEC
from derivgen.diagnostics import has_errors, quote, suggest
from derivgen.errors import UsageError
from derivgen.inputs import read_bytes
from derivgen.preparation import prepare
from derivgen.spec.model import Spec


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "name",
        nargs="?",
        metavar="NAME",
        help="a rule or an op; without it, the rules are listed",
    )
    parser.add_argument(
        "spec",
        nargs="?",
        metavar="SPEC",
        help=f"the spec that holds the op (default: {DEFAULT_SPEC})",
    )
    common.add_namespace_argument(parser)
    common.add_reading_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    name = arguments.name
    if name is None:
        print(_rule_list())
    elif name in RULES:
        print(f"# {name}\n\n{RULES[name].doc}", end="")
    elif arguments.spec == DEFAULT_SPEC and not os.path.exists(arguments.spec):
        raise _unknown(name, f"there is no {DEFAULT_SPEC} to find an op in", [])
    else:
        return _explain_op(name, arguments)
    return 0


def _rule_list() -> str:
    sections = []
    for title, rules in GROUPS.items():
        lines = [
            f"  {rule.name}{' (opt-in)' * rule.is_opt_in}: {rule.summary}"
            for rule in rules
        ]
        sections.append("\n".join([title, *lines]))
    return "\n\n".join(sections)


def _explain_op(name: str, arguments: argparse.Namespace) -> int:
    spec = common.load_spec(arguments, arguments.spec, read_bytes(arguments.spec))
    # Mistakes in other entries do not matter here.
    resolved, namespace, diagnostics = prepare(
        spec,
        common.load_context(arguments),
        namespace=arguments.namespace or spec.namespace or "NS",
        keep_going=True,
        ignore=arguments.ignore,
    )
    if has_errors(diagnostics):
        return common.report(diagnostics, "text")
    names = _entries_named(name.removeprefix(f"{namespace}::"), spec)
    if not names:
        candidates = [op.name for op in spec.ops]
        raise _unknown(name, f"{arguments.spec} has no such op", candidates)
    common.report([item for item in diagnostics if item.op in names], "text")
    sound = [entry.op.name for entry in resolved.ops if entry.op.name in names]
    if sound:
        from derivgen.backends.describe import describe_op

        texts = (describe_op(resolved, item, namespace).rstrip() for item in sound)
        print(*map(printable, "\n\n".join(texts).split("\n")), sep="\n")
    return int(not set(names) <= set(sound))


def _entries_named(name: str, spec: Spec) -> list[str]:
    """The entry of that name, or else each overload of it."""
    names = [op.name for op in spec.ops]
    # An entry whose schema is broken is known only from its diagnostic.
    names += [item.op for item in spec.diagnostics if item.op]
    overloads = (item for item in names if item.partition(".")[0] == name)
    return [name] if name in names else list(dict.fromkeys(overloads))


def _unknown(name: str, reason: str, ops: list[str]) -> UsageError:
    help = suggest(name, [*RULES, *ops]) or "`derivgen explain` lists the rules"
    return UsageError(f"{quote(name)} is not a rule, and {reason}; {help}")
