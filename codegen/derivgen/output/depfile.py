"""The Makefile rule that tells a build system what a run read and wrote."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from derivgen.output.files import OutputError

# Make has no dependable escape for these, and `;` would start a shell command.
_UNSPELLABLE = re.compile(r"[;|\\\x00-\x1f]")
# Make takes a line with `=` for an assignment, even after a backslash.
_ESCAPES = {" ": "\\ ", "#": "\\#", ":": "\\:", "=": "$(strip =)", "$": "$$"}


def depfile_text(outputs: Sequence[Path], inputs: Sequence[Path]) -> str:
    """One path to a line. The first of `inputs` is the spec."""
    targets = " \\\n".join(map(_target, outputs))
    prerequisites = "".join(f" \\\n  {_escape(path)}" for path in inputs)
    # As with `gcc -MP`: a template or helper file that has gone does not stop Make.
    empty_rules = "".join(f"{_target(path)}:\n" for path in inputs[1:])
    return f"{targets}:{prerequisites}\n{empty_rules}"


def _target(path: Path) -> str:
    return _escape(path).replace("%", "\\%")


def _escape(path: Path) -> str:
    text = path.as_posix()
    if match := _UNSPELLABLE.search(text):
        raise OutputError(
            f"a depfile cannot name {text!r}, because of the {match[0]!r} in it"
        )
    return text.translate(str.maketrans(_ESCAPES))
