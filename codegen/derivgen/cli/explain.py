"""`derivgen explain`."""

import argparse
import os
from functools import partial

from derivgen.checks.registry import GROUPS, RULES
from derivgen.cli import common
from derivgen.cli.formats.terminal import printable
from derivgen.cli.lookup import chosen_entries
from derivgen.cli.settings import DEFAULT_SPEC
from derivgen.diagnostics import quote, suggest
from derivgen.errors import UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "name",
        nargs="?",
        metavar="NAME",
        help="a rule or an op; without it, the rules are listed",
    )
    common.add_spec_and_namespace(parser, "the spec that holds the op")
    common.add_reading_arguments(parser)
    common.add_switch(parser, "--no-fuse", "leave out what would be fused")
    common.add_switch(parser, "--triton", "also list the op's Triton kernels")
    common.add_switch(parser, "--graph", "also print the op's graphs")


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
    from derivgen.emit.describe import describe_op

    resolved, namespace, entries, num_names, diagnostics = chosen_entries(
        arguments, partial(_unknown, name, f"{arguments.spec} has no such op")
    )
    descriptions = [
        describe_op(
            resolved,
            entry,
            namespace,
            not arguments.no_fuse,
            arguments.graph,
            arguments.triton,
        )
        for entry in entries
    ]
    diagnostics += [found for item in descriptions for found in item.diagnostics]
    common.report(diagnostics, "text")
    if texts := [item.text for item in descriptions if item.text]:
        print(*map(printable, "\n\n\n".join(texts).split("\n")), sep="\n")
    return int(len(texts) < num_names)


def _unknown(name: str, reason: str, ops: list[str]) -> UsageError:
    help = suggest(name, [*RULES, *ops]) or "`derivgen explain` lists the rules"
    return UsageError(f"{quote(name)} is not a rule, and {reason}; {help}")
