"""What the commands share: their flags, loading a spec, and printing findings."""

import argparse
import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from derivgen.cli.formats import FORMATS, MACHINE_FORMATS, write_diagnostics
from derivgen.cli.settings import DEFAULT_SPEC
from derivgen.diagnostics import Diagnostic, has_errors
from derivgen.errors import SpecError
from derivgen.frontend import files
from derivgen.frontend.files import Context, read_context
from derivgen.frontend.resolve.resolver import Resolution
from derivgen.ir.spec import Spec
from derivgen.pipeline import prepare


class Loaded(NamedTuple):
    resolved: Resolution  # With `--keep-going`, its `ops` lack the broken entries.
    namespace: str
    diagnostics: list[Diagnostic]  # Not yet printed.
    input_files: list[str]  # Every file that was read, for a depfile.


def add_repeatable(
    parser: argparse._ActionsContainer, flag: str, metavar: str, help: str, **more: Any
) -> None:
    more |= {"metavar": metavar, "help": f"{help}; repeatable"}
    parser.add_argument(flag, action="append", default=[], **more)


def add_switch(parser: argparse._ActionsContainer, flag: str, help: str) -> None:
    parser.add_argument(flag, action="store_true", help=help)


def add_spec_and_namespace(parser: argparse.ArgumentParser, help: str) -> None:
    help = f"{help} (default: {DEFAULT_SPEC})"
    parser.add_argument("spec", nargs="?", metavar="SPEC", help=help)
    parser.add_argument(
        "--namespace", metavar="NS", help="the ops' namespace, in place of the spec's"
    )


def add_spec_arguments(parser: argparse.ArgumentParser) -> None:
    """The arguments of every command that turns a spec into nodes."""
    add_spec_and_namespace(parser, "the spec")
    add_repeatable(parser, "--op", "GLOB", "only the entries that match")
    add_switch(
        parser,
        "--keep-going",
        "leave out, with a warning, each entry that cannot be generated",
    )
    add_format_argument(parser)
    add_reading_arguments(parser)


def add_format_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--format",
        choices=FORMATS,
        default="text",
        help="how findings are printed (default: text)",
    )


def add_reading_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading the spec")
    for flag, metavar, help in (
        ("--helpers", "FILE", "a YAML file of helpers that formulas may call"),
        ("--header", "FILE", "a C++ header that declares the helpers that exist"),
        ("--extra-key", "KEY", "a key of another dialect to allow in entries"),
        ("--ignore", "RULE", "a rule, or several with commas, not to report"),
    ):
        add_repeatable(group, flag, metavar, help)
    group.add_argument(
        "--entries-key", metavar="KEY", help="the key that holds a PyTorch-form list"
    )
    group.add_argument(
        "--native-functions",
        metavar="FILE",
        help="the native_functions.yaml of another release or a fork",
    )


def load_context(arguments: argparse.Namespace) -> Context:
    return read_context(arguments.helpers, arguments.header, arguments.native_functions)


def load_spec(
    arguments: argparse.Namespace,
    path: str,
    data: bytes | None = None,
    unsaved: Mapping[str, bytes] | None = None,
) -> Spec:
    return files.load_spec(
        path,
        data,
        entries_key=arguments.entries_key,
        extra_keys=arguments.extra_key,
        unsaved=unsaved,
    )


def load(arguments: argparse.Namespace) -> Loaded:
    """The spec that `add_spec_arguments` names, checked and ready to render.

    Raises `SpecError`, which ends a command with its findings.
    """
    spec = load_spec(arguments, arguments.spec)
    context = load_context(arguments)
    prepared = prepare(
        spec,
        context,
        namespace=arguments.namespace,
        op_patterns=arguments.op,
        keep_going=arguments.keep_going,
        ignore=arguments.ignore,
    )
    stop_on_errors(prepared.diagnostics)
    specs = (spec, *context.helper_files)
    paths = [source.path for file in specs for source in file.sources]
    paths += arguments.header
    paths += filter(None, [arguments.native_functions, arguments.settings_file])
    return Loaded(*prepared, paths)


def stop_on_errors(diagnostics: list[Diagnostic]) -> None:
    if has_errors(diagnostics):
        raise SpecError(diagnostics)


def report(diagnostics: Sequence[Diagnostic], format: str) -> int:
    """Prints a run's findings, and gives its exit status.

    Call it once, even with none, since JSON and SARIF are one document. Text goes to
    standard error, which leaves standard output to the command's result.
    """
    stream = sys.stdout if format in MACHINE_FORMATS else sys.stderr
    write_diagnostics(diagnostics, format, stream)
    return int(has_errors(diagnostics))


def show_progress(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
