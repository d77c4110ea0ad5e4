"""Colour, widths, and text that cannot drive a terminal."""

import os
import sys
import unicodedata
from collections.abc import Callable
from typing import TextIO

# Takes text and a role: a severity, `frame` or `strong`.
Painter = Callable[[str, str], str]

_COLOURS = {"error": "1;31", "warning": "1;33", "frame": "1;34", "strong": "1"}


def painter_for(stream: TextIO) -> Painter:
    is_capable = stream.isatty() and os.environ.get("TERM") != "dumb"
    is_forced = os.environ.get("FORCE_COLOR", "") not in ("", "0")
    if os.environ.get("NO_COLOR") or not (is_capable or is_forced):
        return lambda text, role: text
    return lambda text, role: f"\x1b[{_COLOURS[role]}m{text}\x1b[0m"


def print_error(message: str) -> None:
    """Reports a failure that has no place in a spec."""
    lines = f"derivgen: error: {message}".split("\n")
    print(*map(printable, lines), sep="\n", file=sys.stderr)


def printable(text: str) -> str:
    """`text` with each control or invisible character written as its escape."""
    return text if text.isprintable() else "".join(map(_printable_character, text))


def _printable_character(character: str) -> str:
    # A surrogate is a byte of a path that the locale cannot decode.
    if character.isprintable() or "\udca0" <= character <= "\udcff":
        return character
    return character.encode("unicode_escape").decode()


def width_of(text: str) -> int:
    """The number of cells that printable `text` takes."""
    return len(text) if text.isascii() else sum(map(_character_width, text))


def _character_width(character: str) -> int:
    if unicodedata.category(character) in ("Mn", "Me"):
        return 0
    return 2 if unicodedata.east_asian_width(character) in "WF" else 1
