"""`derivgen lint`."""

import argparse
import os
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from derivgen.checks.selection import select_rules
from derivgen.cli import common
from derivgen.cli.formats import MACHINE_FORMATS, write_diagnostics
from derivgen.cli.formats.terminal import print_error
from derivgen.cli.settings import DEFAULT_SPEC, find_settings
from derivgen.diagnostics import Diagnostic, count
from derivgen.errors import UsageError
from derivgen.frontend.files import Context, load_spec, read_bytes
from derivgen.ir.spec import Spec
from derivgen.limits import MAX_FILE_SIZE
from derivgen.pipeline import lint_spec
from derivgen.source import Source

_STDIN = "-"
_LAST: list[object] = []  # The process ends without freeing the last spec's trees.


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
        ("--also-spec", "also check the project's spec, if there is one"),
        ("--strict", "exit with 1 on warnings too"),
    ):
        common.add_switch(parser, flag, help)
    for flag, help in (
        ("--select", "report only this rule, or several with commas"),
        ("--extend-select", "report this opt-in rule too, or several with commas"),
    ):
        common.add_repeatable(parser, flag, "RULE", help)
    parser.add_argument(
        "--stdin-filename",
        metavar="PATH",
        help="the name of standard input, in findings and for finding settings",
    )
    common.add_reading_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    paths = list(dict.fromkeys(arguments.files or [arguments.spec]))
    if arguments.also_spec:
        default = DEFAULT_SPEC if os.path.isfile(DEFAULT_SPEC) else None
        spec = find_settings("")[1].get("spec", default)
        paths = list(dict.fromkeys(arguments.files))
        if spec and os.path.abspath(spec) not in map(os.path.abspath, paths):
            paths.append(spec)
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
    """What is left to report in one file and its includes, and the number of fixes made."""
    data = _read_stdin() if path == _STDIN else read_bytes(path)
    spec, visible = _read(name, data, options, context)
    owner = _includer(name, options) if spec.is_library_form else None
    if options.fix:
        check = partial(_check, name, owner, options, context)
        found, num_fixed = _fix(path, data, check, options)
        for source in () if path == _STDIN else spec.included:
            check = partial(_check, source.path, owner or name, options, context)
            found, more = _fix(source.path, read_bytes(source.path), check, options)
            num_fixed += more
    elif owner:
        found, num_fixed = _check(name, owner, options, context, data)[1], 0
    else:
        found, num_fixed = _findings(spec, options, visible), 0
    if owner:
        own = {os.path.realpath(source.path) for source in spec.sources}
        found = [item for item in found if os.path.realpath(item.file) in own]
    return found, num_fixed


def _fix(
    path: str,
    data: bytes,
    check: Callable[[bytes], tuple[Source, list[Diagnostic]]],
    options: argparse.Namespace,
) -> tuple[list[Diagnostic], int]:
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


def _includer(name: str, options: argparse.Namespace) -> str | None:
    """The spec that includes `name`, whose names mean something only within it.

    It is one of the named files, the `spec` setting, or a `derivatives.yaml` above it.
    """
    real = os.path.realpath(name)
    candidates = [options.spec, *options.files]
    for folder in Path(real).parents:
        candidates.append(os.path.relpath(folder / DEFAULT_SPEC))
        if (folder / ".git").exists():
            break
    owner, num_included = None, 0
    for path in dict.fromkeys(candidates):
        if os.path.realpath(path) == real or not os.path.isfile(path):
            continue
        data = read_bytes(path)
        if b"include" in data.replace(b"\0", b""):
            included = common.load_spec(options, path, data).included
            is_in = any(os.path.realpath(source.path) == real for source in included)
            if is_in and len(included) > num_included:  # The outermost has the most.
                owner, num_included = path, len(included)
    return owner


def _read(
    name: str, data: bytes, options: argparse.Namespace, context: Context
) -> tuple[Spec, Context]:
    helper_paths = [os.path.realpath(file.source.path) for file in context.helper_files]
    if os.path.realpath(name) not in helper_paths:
        return common.load_spec(options, name, data), context
    # A hook passes every changed file. This one sees the helper files before it.
    index = helper_paths.index(os.path.realpath(name))
    context = context._replace(helper_files=context.helper_files[:index])
    return load_spec(name, data, is_helper_file=True), context


def _check(
    name: str,
    owner: str | None,
    options: argparse.Namespace,
    context: Context,
    data: bytes,
) -> tuple[Source, list[Diagnostic]]:
    """With `data` as the text of `name`, which is a spec or a part of `owner`."""
    if owner is None:
        spec, context = _read(name, data, options, context)
        return spec.source, _findings(spec, options, context)
    real = os.path.realpath(name)
    spec = common.load_spec(options, owner, unsaved={real: data})
    sources = (item for item in spec.included if os.path.realpath(item.path) == real)
    return next(sources, Source(name, "")), _findings(spec, options, context)


def _findings(
    spec: Spec, options: argparse.Namespace, context: Context
) -> list[Diagnostic]:
    selection = select_rules(options.select, options.extend_select, options.ignore)
    analysis = lint_spec(spec, context, selection)
    _LAST[:] = [analysis]
    return analysis.diagnostics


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
