"""Explains stale output: what differs, and whether a tool's version may be why."""

from difflib import unified_diff
from io import StringIO

from derivgen.output.folders import Change, Comparison


def diff_of(change: Change) -> str:
    """A unified diff from what is on disk to what should be."""
    old_name, new_name = (
        "/dev/null" if data is None else change.path.as_posix()
        for data in (change.old, change.new)
    )
    lines = unified_diff(_lines(change.old), _lines(change.new), old_name, new_name)
    body = "".join(
        line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"
        for line in lines
    )
    return body or f"--- {old_name}\n+++ {new_name}\n"  # An empty file.


def _lines(data: bytes | None) -> list[str]:
    return StringIO((data or b"").decode(errors="replace"), newline=None).readlines()


def version_notes(comparison: Comparison) -> list[str]:
    """A sentence for each tool that has changed since a stale folder was written."""
    if not comparison.changes or not comparison.found:
        return []
    then = comparison.found.versions
    return [
        f"{comparison.folder} was written with {tool} {then[tool]} and this run has "
        f"{tool} {version}, which can change the output: pin one version of {tool}"
        for tool, version in comparison.wanted.versions.items()
        if then.get(tool, version) != version
    ]
