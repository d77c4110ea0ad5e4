"""`derivgen lint`."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from derivgen.checks.selection import select_rules
from derivgen.cli import common
from derivgen.cli.formats import MACHINE_FORMATS, write_diagnostics
from derivgen.cli.formats.terminal import print_error
from derivgen.cli.settings import DEFAULT_SPEC
from derivgen.diagnostics import Diagnostic, count
from derivgen.errors import UsageError
from derivgen.frontend.files import Context, read_bytes
from derivgen.frontend.spec.reader import read_spec
from derivgen.limits import MAX_FILE_SIZE
from derivgen.pipeline import lint_spec

if TYPE_CHECKING:
    from derivgen.checks.fixes import Checked

_STDIN = "-"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files",
        nargs="*",
        metavar="FILE",
        help=f"a spec, or - for standard input (default: {DEFAULT_SPEC})",
    )
    common.add_format_argument(parser)
    for flag, help in (
        ("--fix", "apply the safe fixes in place"),
        ("--unsafe-fixes", "with --fix, also apply those that can break callers"),
        ("--strict", "exit with 1 on warnings too"),
    ):
        parser.add_argument(flag, action="store_true", help=help)
    for flag, help in (
        ("--select", "report only this rule, or several with commas"),
        ("--extend-select", "report this opt-in rule too, or several with commas"),
    ):
        parser.add_argument(
            flag,
            action="append",
            default=[],
            metavar="RULE",
            help=f"{help}; repeatable",
        )
    parser.add_argument(
        "--stdin-filename",
        metavar="PATH",
        help="the name of standard input, in findings and for finding settings",
    )
    common.add_reading_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    paths = list(dict.fromkeys(arguments.files or [arguments.spec]))
    prints_text = arguments.fix and _STDIN in paths
    contexts: dict[str | None, Context] = {}
    diagnostics: list[Diagnostic] = []
    status = num_fixed = 0
    for path in paths:
        name = (arguments.stdin_filename or "<stdin>") if path == _STDIN else path
        options = arguments.for_spec(name) if arguments.files else arguments
        if options.settings_file not in contexts:
            contexts[options.settings_file] = common.load_context(options)
        try:
            found, num_applied = _lint(
                path, name, options, contexts[options.settings_file]
            )
        except BrokenPipeError:
            raise
        except OSError as error:
            print_error(f"{name}: {error.strerror}")
            status = 2
            continue
        diagnostics += found
        num_fixed += num_applied
        if num_applied:
            contexts.clear()  # This may have been a helper file.
        if any(options.strict or item.severity == "error" for item in found):
            status = max(status, 1)
    # Specs that share a helper file each report its mistakes.
    diagnostics = list({(str(item), item.op): item for item in diagnostics}.values())
    stream = sys.stderr if prints_text else sys.stdout
    write_diagnostics(diagnostics, arguments.format, stream)
    if arguments.format not in MACHINE_FORMATS and (status < 2 or diagnostics):
        print(_summary(diagnostics, num_fixed, arguments), file=sys.stderr)
    return status


def _lint(
    path: str, name: str, options: argparse.Namespace, context: Context
) -> tuple[list[Diagnostic], int]:
    """What is left to report in one file, and the number of fixes made."""
    data = _read_stdin() if path == _STDIN else read_bytes(path)
    check = partial(_check, name, options, context)
    if not options.fix:
        return check(data)[1], 0
    from derivgen.checks.fixes import fix_all, replace_file

    fixed = fix_all(data, check, options.unsafe_fixes)
    if path == _STDIN:
        sys.stdout.buffer.write(fixed.data)
        # An editor puts this in place of its text, so what was not read goes too.
        sys.stdout.buffer.writelines(
            sys.stdin.buffer if len(data) > MAX_FILE_SIZE else ()
        )
    elif fixed.data != data:
        replace_file(path, fixed.data)
    return fixed.diagnostics, fixed.num_fixed


def _read_stdin() -> bytes:
    if sys.stdin is None:
        raise UsageError("standard input is closed")
    return sys.stdin.buffer.read(MAX_FILE_SIZE + 1)


def _check(
    name: str, options: argparse.Namespace, context: Context, data: bytes
) -> Checked:
    selection = select_rules(options.select, options.extend_select, options.ignore)
    helper_paths = [os.path.realpath(file.source.path) for file in context.helper_files]
    if os.path.realpath(name) in helper_paths:
        # A hook passes every changed file. This one sees the helper files before it.
        index = helper_paths.index(os.path.realpath(name))
        context = context._replace(helper_files=context.helper_files[:index])
        spec = read_spec(name, data, is_helper_file=True)
    else:
        spec = common.load_spec(options, name, data)
    analysis = lint_spec(spec, context, selection)
    if len(options.files) <= 1 and not options.fix:
        # Freeing the trees is 2% of a run that is about to end. A cycle puts it off.
        cycle: list[object] = [analysis]
        cycle.append(cycle)
    return spec.source, analysis.diagnostics


def _summary(
    diagnostics: Sequence[Diagnostic], num_fixed: int, arguments: argparse.Namespace
) -> str:
    severities = [item.severity for item in diagnostics]
    found = " and ".join(
        count(severities.count(severity), severity)
        for severity in ("error", "warning")
        if severity in severities
    )
    sentences = [f"Fixed {count(num_fixed, 'finding')}."] if num_fixed else []
    sentences.append(f"Found {found}." if found else "All checks passed.")
    fixes = [item.fix for item in diagnostics if item.fix]
    num_safe = sum(fix.is_safe for fix in fixes)
    if num_safe and not arguments.fix:
        sentences.append(f"`--fix` mends {num_safe}.")
    if len(fixes) > num_safe and not (arguments.fix and arguments.unsafe_fixes):
        sentences.append(f"`--fix --unsafe-fixes` mends {len(fixes)}.")
    return " ".join(sentences)
