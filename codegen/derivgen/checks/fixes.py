"""Applies the findings' fixes to a file, and changes none of its other bytes."""

import errno
import os
import shutil
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple

from derivgen.diagnostics import Diagnostic, Edit, Fix
from derivgen.source import Source

# A pass defers only the fixes that overlap another, so real files take two or three.
_MAX_PASSES = 50
_CODECS = ("utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be")


Checked = tuple[Source, list[Diagnostic]]


class Fixed(NamedTuple):
    data: bytes
    diagnostics: list[Diagnostic]  # What is left, at its place in `data`.
    num_fixed: int


def fix_all(
    data: bytes, check: Callable[[bytes], Checked], allows_unsafe: bool
) -> Fixed:
    """Fixes and checks again until nothing is left to fix."""
    source, diagnostics = check(data)
    refused: set[str | None] = set()
    num_fixed = 0
    for _ in range(_MAX_PASSES):
        fixable = [
            item
            for item in diagnostics
            if item.fix and (item.fix.is_safe or allows_unsafe)
            if item.span.source is source and item.op not in refused
        ]
        edits, num_applied = _compatible(item.fix for item in fixable if item.fix)
        text = _edited(source.text, edits)
        if text == source.text:
            break
        candidate = _encode_like(data, source.text, text)
        checked = check(candidate)
        if harmed := set(_errors(checked[1]) - _errors(diagnostics)):
            # A fix must never add an error. The other entries keep theirs.
            changed = {item.op for item in fixable}
            refused |= harmed & changed or changed
        else:
            data, (source, diagnostics) = candidate, checked
            num_fixed += num_applied
    return Fixed(data, diagnostics, num_fixed)


def _errors(diagnostics: Iterable[Diagnostic]) -> Counter[str | None]:
    return Counter(item.op for item in diagnostics if item.severity == "error")


def _compatible(fixes: Iterable[Fix]) -> tuple[set[Edit], int]:
    """The edits of the fixes that touch no earlier one, and the number of those fixes."""
    edits: set[Edit] = set()
    taken: set[int] = set()
    num_fixes = 0
    for fix in fixes:
        # Two fixes may need the same edit.
        new = set(fix.edits) - edits
        offsets = {at for span, _ in new for at in range(span.start, span.end + 1)}
        if taken.isdisjoint(offsets):
            edits |= new
            taken |= offsets
            num_fixes += 1
    return edits, num_fixes


def _edited(text: str, edits: Iterable[Edit]) -> str:
    pieces: list[str] = []
    done = 0
    for span, replacement in sorted(edits, key=lambda edit: edit.span[1:]):
        pieces += text[done : span.start], replacement
        done = span.end
    return "".join(pieces) + text[done:]


def _encode_like(data: bytes, old: str, new: str) -> bytes:
    """`new` with the encoding, byte order and byte-order mark that `data` gives `old`."""
    return next(
        (mark + new).encode(codec)
        for codec in _CODECS
        for mark in ("", "\ufeff")
        if (mark + old).encode(codec) == data
    )


def replace_file(path: str, data: bytes) -> None:
    """Atomically replaces the contents of `path`, or of the file that it links to."""
    target = os.path.realpath(path)
    if not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)
    handle, temporary = tempfile.mkstemp(".tmp", ".derivgen", os.path.dirname(target))
    try:
        with open(handle, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(handle)
        status = os.stat(target)
        # Only root may give a file away, and Windows has no `chown`.
        with suppress(OSError, AttributeError):
            os.chown(temporary, status.st_uid, status.st_gid)
        shutil.copymode(target, temporary)
        os.replace(temporary, target)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(temporary)
