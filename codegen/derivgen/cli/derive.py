"""`derivgen derive`."""

import argparse

from derivgen.cli import common
from derivgen.cli.formats.terminal import printable
from derivgen.cli.lookup import chosen_entries
from derivgen.diagnostics import Diagnostic, quote, suggest
from derivgen.emit.spec.entry_writer import written_out
from derivgen.errors import CannotGenerate, UsageError
from derivgen.link.callees import Callees


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="OP", help="the entry to print")
    common.add_spec_and_namespace(parser, "the spec that holds it")
    common.add_reading_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    def unknown(names: list[str]) -> UsageError:
        message = f"{arguments.spec} has no op {quote(arguments.name)}"
        help = suggest(arguments.name, names)
        return UsageError(f"{message}; {help}" if help else message)

    chosen = chosen_entries(arguments, unknown)
    diagnostics, texts = chosen.diagnostics, []
    callees = Callees(chosen.resolved)
    for entry in chosen.entries:
        op = entry.op
        try:
            texts.append(written_out(entry, callees))
        except CannotGenerate as error:
            message = f"`{op.name}` cannot be written out: {error.reason}"
            span = error.span or op.name_span
            diagnostics.append(Diagnostic("cannot-derive", message, span, op.name))
    common.report(diagnostics, "text")
    if texts:
        print(*map(printable, "\n".join(texts).rstrip().split("\n")), sep="\n")
    return int(len(texts) < chosen.num_names)
