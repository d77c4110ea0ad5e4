"""`derivgen verify`: runs a spec's nodes in PyTorch, and checks their derivatives."""

import argparse
import shlex
import sys
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from derivgen.checks.selection import select_rules
from derivgen.cli import common
from derivgen.cli.build import add_source_arguments, check_paths
from derivgen.cli.formats.terminal import printable
from derivgen.cli.generate import (
    add_template_arguments,
    add_triton_argument,
    blaming_templates,
    result_stream,
)
from derivgen.diagnostics import Diagnostic, has_errors, in_file_order
from derivgen.errors import SpecError, UsageError
from derivgen.verify.process.compiler import CompiledSpec
from derivgen.verify.process.jobs import DEFAULT_TIMEOUT, Options
from derivgen.verify.process.session import Session
from derivgen.verify.results import Report
from derivgen.verify.table import table_lines

_NOT_REPEATED = ("spec", "op", "seed", "format", "strict")


def seconds_of(text: str) -> float:
    seconds = float(text)
    if not 0 < seconds <= 1e6:
        raise argparse.ArgumentTypeError(f"{text} is not between 0 and 1000000")
    return seconds


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_spec_arguments(parser)
    parser.add_argument(
        "--device", default="cpu", help="as `torch.device` takes it (default: cpu)"
    )
    parser.add_argument(
        "--seed", type=int, default=0, help="chooses the inputs (default: 0)"
    )
    parser.add_argument(
        "--timeout",
        type=seconds_of,
        default=DEFAULT_TIMEOUT,
        metavar="SECONDS",
        help=f"how long one call may take before it counts as hung (default: {DEFAULT_TIMEOUT:g})",
    )
    common.add_switch(parser, "--strict", "exit with 1 on warnings too")
    common.add_switch(parser, "--quick", "only the basic checks, on small inputs")
    add_triton_argument(parser)
    common.add_switch(
        parser,
        "--kernels",
        "in Python, compile the CPU kernels, as `build --target python` does",
    )
    add_library_arguments(parser, default_target="python")


def add_library_arguments(parser: argparse.ArgumentParser, default_target: str) -> None:
    """Those of a command that makes the nodes and then runs them."""
    parser.add_argument(
        "--target",
        choices=("python", "cpp"),
        default=default_target,
        help=f"the back end to run (default: {default_target})",
    )
    help = "a module or a shared library that defines the user's ops"
    common.add_repeatable(parser, "--import", "MODULE", help, dest="imports")
    add_template_arguments(parser)
    add_source_arguments(parser)
    parser.add_argument(
        "--build-dir",
        type=Path,
        metavar="DIR",
        help="keep the nodes here, so that C++ is compiled only when it changes",
    )


def library_options(arguments: argparse.Namespace) -> Options:
    return Options(
        target=arguments.target,
        op_patterns=arguments.op,
        keep_going=arguments.keep_going,
        imports=arguments.imports,
        templates=arguments.templates,
        fuses=not arguments.no_fuse,
        sources=arguments.source,
        include_dirs=arguments.include_dirs,
        build_dir=arguments.build_dir,
    )


def _command(arguments: argparse.Namespace, name: str) -> str:
    """What repeats the run for one op: each flag that is set, and decides a result."""
    words = ["derivgen", "verify", arguments.spec, "--op", name]
    words += ["--seed", str(arguments.seed)]
    parser = argparse.ArgumentParser(add_help=False)
    add_arguments(parser)
    for action in parser._actions:
        value = getattr(arguments, action.dest)
        if value != action.default and action.dest not in _NOT_REPEATED:
            flag = action.option_strings[0]
            for item in value if isinstance(value, list) else [value]:
                words += [flag] if item is True else [flag, str(item)]
    return shlex.join(words)


class _Findings:
    """Prints each op's findings as it ends. JSON and SARIF wait, as they are one document."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        self.format = arguments.format
        self.is_strict = arguments.strict
        self.all: list[Diagnostic] = []
        self.is_held = self.format in ("json", "sarif")

    def add(self, diagnostics: Sequence[Diagnostic]) -> None:
        self.all += diagnostics
        if self.format == "concise":
            diagnostics = [
                replace(item, message=item.message.replace("\n", "; "))
                for item in diagnostics
            ]
        if not self.is_held:
            common.report(in_file_order(diagnostics), self.format)

    def finish(self, diagnostics: Sequence[Diagnostic] = ()) -> int:
        """Gives the exit status."""
        self.add(diagnostics)
        if self.is_held:
            common.report(in_file_order(self.all), self.format)
        return int(has_errors(self.all) or bool(self.is_strict and self.all))


def _verify_all(
    session: Session, arguments: argparse.Namespace, findings: _Findings
) -> list[Report]:
    """On a terminal the progress is one line that changes, and elsewhere a line an op."""
    reports = []
    is_terminal = sys.stderr.isatty()
    if session.op_names:
        session.start()
    for number, name in enumerate(session.op_names, 1):
        label = f"[{number}/{len(session.op_names)}] {name}"
        if is_terminal:
            print(label, end="", file=sys.stderr, flush=True)
        try:
            report, found = session.verify(name, _command(arguments, name))
        finally:
            if is_terminal:
                print(f"\r{' ' * len(label)}\r", end="", file=sys.stderr, flush=True)
        if not is_terminal or report.verdict != "passed":
            common.show_progress(f"{label}: {report.verdict}")
        reports.append(report)
        findings.add(found)
    return reports


def run(arguments: argparse.Namespace) -> int:
    check_paths(arguments)
    uses_triton = arguments.triton and arguments.target == "python"
    if uses_triton and not find_spec("triton"):
        raise UsageError("`--triton` needs Triton: pip install 'derivgen[triton]'")
    loaded = common.load(arguments)
    findings = _Findings(arguments)
    options = replace(
        library_options(arguments),
        device=arguments.device,
        seed=arguments.seed,
        timeout=arguments.timeout,
        is_quick=arguments.quick,
        ignored=select_rules(ignore=arguments.ignore).ignored,
        uses_triton=uses_triton,
        has_cpu_kernels=arguments.kernels and not arguments.no_fuse,
    )
    with blaming_templates(arguments.templates):
        compiled = CompiledSpec(loaded.resolved, loaded.namespace, options)
    diagnostics = [*loaded.diagnostics, *compiled.diagnostics]
    if has_errors(diagnostics):
        return findings.finish(diagnostics)
    findings.add(diagnostics)
    try:
        with closing(Session(compiled, options, common.show_progress)) as session:
            reports = _verify_all(session, arguments, findings)
    except SpecError as error:
        return findings.finish(error.diagnostics)
    status = findings.finish()
    print(
        *map(printable, table_lines(reports)), sep="\n", file=result_stream(arguments)
    )
    return status
