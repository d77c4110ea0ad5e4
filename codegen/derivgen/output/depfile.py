"""The Makefile rule that tells a build system what a run read and wrote."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from derivgen.output.files import OutputError

# Make has no dependable escape for these, and `;` would start a shell command.
_UNSPELLABLE = re.compile(r"[;|\\\x00-\x1f]")
_FOR_BOTH = {" ": "\\ ", "#": "\\#", ":": "\\:", "$": "$$"}
# Make takes a line with `=` for an assignment, even after a backslash, and a target with
# `%` for a pattern. ninja takes both as they are, and knows no escape for them.
_FOR_MAKE = _FOR_BOTH | {"=": "$(strip =)"}
_FOR_MAKE_TARGETS = _FOR_MAKE | {"%": "\\%"}


def depfile_text(
    outputs: Sequence[Path], inputs: Sequence[Path], is_for_ninja: bool = False
) -> str:
    """One path to a line. The first of `inputs` is the spec."""
    target = partial(_escape, _FOR_BOTH if is_for_ninja else _FOR_MAKE_TARGETS)
    prerequisite = partial(_escape, _FOR_BOTH if is_for_ninja else _FOR_MAKE)
    targets = " \\\n".join(map(target, outputs))
    prerequisites = "".join(f" \\\n  {prerequisite(path)}" for path in inputs)
    # As with `gcc -MP`: a template or helper file that has gone does not stop Make.
    empty_rules = "".join(f"{target(path)}:\n" for path in inputs[1:])
    return f"{targets}:{prerequisites}\n{empty_rules}"


def _escape(escapes: dict[str, str], path: Path) -> str:
    text = path.as_posix()
    if match := _UNSPELLABLE.search(text):
        raise OutputError(
            f"a depfile cannot name {text!r}, because of the {match[0]!r} in it"
        )
    return text.translate(str.maketrans(escapes))
