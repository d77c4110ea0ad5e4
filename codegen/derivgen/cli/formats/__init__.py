"""Prints diagnostics, for people and for programs."""

from collections.abc import Sequence
from typing import TextIO

from derivgen.cli.formats.terminal import painter_for
from derivgen.cli.formats.text import concise_text, full_text
from derivgen.diagnostics import Diagnostic

MACHINE_FORMATS = ("json", "github", "sarif")
FORMATS = ("text", "concise", *MACHINE_FORMATS)


def write_diagnostics(
    diagnostics: Sequence[Diagnostic], format: str, stream: TextIO
) -> None:
    if format in MACHINE_FORMATS:
        from derivgen.cli.formats.machine import WRITERS

        stream.write(WRITERS[format](diagnostics))
    else:
        write = full_text if format == "text" else concise_text
        paint = painter_for(stream)
        stream.writelines(write(diagnostic, paint) for diagnostic in diagnostics)
    stream.flush()
