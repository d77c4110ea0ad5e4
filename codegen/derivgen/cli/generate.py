"""`derivgen generate`: writes a spec's nodes, or checks that they are fresh."""

import argparse
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from derivgen import version
from derivgen.checks.selection import select_rules
from derivgen.cli import common
from derivgen.cli.formats import MACHINE_FORMATS
from derivgen.diagnostics import Diagnostic, count
from derivgen.errors import UsageError
from derivgen.output.depfile import depfile_text
from derivgen.output.files import write_if_changed
from derivgen.output.folders import compare_output, output_paths, write_output
from derivgen.output.manifest import MANIFEST_NAME
from derivgen.output.ownership import check_replacement
from derivgen.pipeline import Rendered, render
from derivgen.source import Source, Span

_TARGETS = ("python", "cpp")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_spec_arguments(parser)
    add_rendering_arguments(parser, default_output="generated")
    add_triton_argument(parser)
    parser.add_argument(
        "--target",
        action="append",
        choices=_TARGETS,
        default=[],
        help="only this back end (default: both)",
    )
    parser.add_argument(
        "--depfile-format",
        choices=("make", "ninja"),
        help="who reads the depfile (default: ninja if build.ninja is here, else make)",
    )
    parser.add_argument(
        "--depfile",
        type=Path,
        metavar="FILE",
        help="also write a Makefile rule that names the outputs and the inputs",
    )
    mode = parser.add_mutually_exclusive_group()
    common.add_switch(
        mode,
        "--check",
        "write nothing; print a diff and exit with 1 if the output is stale",
    )
    common.add_switch(
        mode,
        "--list-outputs",
        "write nothing; print the path of each file that would be written",
    )


def add_rendering_arguments(
    parser: argparse.ArgumentParser, default_output: str
) -> None:
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        default=default_output,
        metavar="DIR",
        help=f"the output folder (default: {default_output})",
    )
    add_template_arguments(parser)


def add_template_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--templates",
        type=Path,
        metavar="DIR",
        help="a folder of templates that replace derivgen's of the same name",
    )
    common.add_switch(
        parser, "--no-fuse", "make no CPU kernels, and run formulas one op at a time"
    )


def add_triton_argument(parser: argparse.ArgumentParser) -> None:
    common.add_switch(
        parser, "--triton", "in Python, run fused formulas as Triton kernels on a GPU"
    )


def load_and_render(
    arguments: argparse.Namespace, targets: Sequence[str], has_cpu_kernels: bool = False
) -> tuple[common.Loaded, Rendered]:
    """The spec with every warning, and its text."""
    loaded = common.load(arguments)
    with blaming_templates(arguments.templates):
        rendered = render(
            loaded.resolved,
            namespace=loaded.namespace,
            targets=targets,
            op_patterns=arguments.op,
            keep_going=arguments.keep_going,
            templates=arguments.templates,
            fuses=not arguments.no_fuse,
            uses_triton="python" in targets and arguments.triton,
            has_cpu_kernels=has_cpu_kernels and not arguments.no_fuse,
            may_fork="torch" not in sys.modules,  # It has threads of its own.
        )
    loaded.diagnostics.extend(rendered.diagnostics)
    common.stop_on_errors(loaded.diagnostics)
    return loaded, rendered


@contextmanager
def blaming_templates(folder: Path | None) -> Iterator[None]:
    """Reports a failure in a template of the user's by its file and line."""
    if folder and not folder.is_dir():
        raise UsageError(f"{folder} is not a folder of templates")
    try:
        yield
    except Exception as error:
        from traceback import extract_tb

        # Jinja2 puts a frame for the template's line into the traceback.
        for frame in reversed(extract_tb(error.__traceback__)):
            path = Path(frame.filename)
            if folder and path.suffix != ".py" and path.is_relative_to(folder):
                raise UsageError(
                    f"{path}:{frame.lineno}: {error}; if it was written for another release, "
                    "make your changes again in a copy of this release's template"
                ) from None
        raise


def result_stream(arguments: argparse.Namespace) -> TextIO:
    """Where a command's own result goes: JSON and its like keep standard output."""
    return sys.stderr if arguments.format in MACHINE_FORMATS else sys.stdout


def run(arguments: argparse.Namespace) -> int:
    targets = [name for name in _TARGETS if name in (arguments.target or _TARGETS)]
    loaded, rendered = load_and_render(arguments, targets)
    if arguments.check:
        return _check(arguments, loaded, rendered)
    if not arguments.list_outputs:
        loaded.diagnostics.extend(replacement_warnings(arguments, loaded, rendered))
    common.report(loaded.diagnostics, arguments.format)
    outputs = output_paths(arguments.output, loaded.namespace, rendered.folders)
    if arguments.list_outputs:
        print(*outputs, sep="\n", file=result_stream(arguments))
        return 0
    if arguments.depfile:
        # First, so that an interrupted run never leaves fresh files with old inputs.
        _write_depfile(arguments, outputs, _inputs(arguments, loaded, rendered))
    changes = write_output(
        arguments.output, loaded.namespace, rendered.folders, rendered.op_names
    )
    for change in changes:
        if change.path.name != MANIFEST_NAME:
            verb = "removed" if change.new is None else "wrote"
            print(verb, change.path, file=result_stream(arguments))
    return 0


def replacement_warnings(
    arguments: argparse.Namespace, loaded: common.Loaded, rendered: Rendered
) -> list[Diagnostic]:
    selection = select_rules(ignore=arguments.ignore)
    spec, names = loaded.resolved.spec, rendered.op_names
    found = check_replacement(spec, arguments.output, loaded.namespace, names)
    return [item for item in found if selection.reports(item.rule)]


def _inputs(
    arguments: argparse.Namespace, loaded: common.Loaded, rendered: Rendered
) -> list[Path]:
    paths = [*map(Path, loaded.input_files), *rendered.template_files]
    if arguments.templates:
        # Templates include each other, and a folder's timestamp shows a new one.
        for target in rendered.folders:
            folder = arguments.templates / target
            paths += [folder, *sorted(folder.rglob("*"))] if folder.is_dir() else []
        paths.append(arguments.templates)
    # The last file stands for derivgen itself, so that an upgrade regenerates.
    return list(dict.fromkeys([*paths, Path(version.__file__)]))


def _write_depfile(
    arguments: argparse.Namespace, outputs: list[Path], inputs: list[Path]
) -> None:
    path = arguments.depfile
    if path.resolve() in {item.resolve() for item in (*inputs, *outputs)}:
        raise UsageError(f"the depfile would overwrite {path}, which this run uses")
    # ninja runs every command in the folder of its build file.
    reader = arguments.depfile_format or (
        "ninja" if os.path.isfile("build.ninja") else "make"
    )
    text = depfile_text(outputs, inputs, is_for_ninja=reader == "ninja")
    write_if_changed(path, os.fsencode(text))


def _check(
    arguments: argparse.Namespace, loaded: common.Loaded, rendered: Rendered
) -> int:
    from derivgen.output.staleness import diff_of, version_notes

    comparisons = compare_output(arguments.output, loaded.namespace, rendered.folders)
    changes = [change for item in comparisons for change in item.changes]
    diagnostics = list(loaded.diagnostics)
    help = "run the same command without `--check`"
    if arguments.format in MACHINE_FORMATS:
        diagnostics += [
            Diagnostic(
                "stale-output",
                "; ".join(["this generated file is stale", *version_notes(item)]),
                Span(Source(str(change.path), ""), 0, 0),
                help=help,
            )
            for item in comparisons
            for change in item.changes
        ]
    common.report(diagnostics, arguments.format)
    if not changes:
        return 0
    diff = "".join(map(diff_of, changes))
    print(diff, end="", file=result_stream(arguments), flush=True)
    notes = [note for item in comparisons for note in version_notes(item)]
    summary = f"{count(len(changes), 'file')} stale in {arguments.output}: {help}"
    for line in (summary, *notes):
        print(f"derivgen: {line}", file=sys.stderr)
    return 1
