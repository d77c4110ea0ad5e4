"""Compares generated text with the output folders, and brings them up to date."""

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, nullcontext
from pathlib import Path
from typing import NamedTuple

from derivgen.output.files import OutputError, locked, read_if_present, write_new
from derivgen.output.manifest import (
    FILE_NAME,
    MANIFEST_NAME,
    Manifest,
    current_versions,
    read_manifest,
)

# For each target, the text of each file by its path in the folder.
Folders = Mapping[str, Mapping[str, str]]

_STAGED_PREFIX = ".derivgen-staged-"


class Change(NamedTuple):
    """A file that is not as it should be. None stands for no file."""

    path: Path
    old: bytes | None
    new: bytes | None


class Comparison(NamedTuple):
    folder: Path
    found: Manifest | None
    wanted: Manifest
    changes: list[Change]  # Empty if the folder is fresh. The manifest's is the last.


def folder_of(output: Path, target: str, namespace: str) -> Path:
    return output / target / namespace


def output_paths(output: Path, namespace: str, folders: Folders) -> list[Path]:
    """Every file that `write_output` leaves."""
    return [
        folder_of(output, target, namespace) / name
        for target, files in sorted(folders.items())
        for name in (*sorted(files), MANIFEST_NAME)
    ]


def compare_output(output: Path, namespace: str, folders: Folders) -> list[Comparison]:
    """What `write_output` would change. Writes nothing."""
    comparisons = []
    for target, files in sorted(folders.items()):
        folder = folder_of(output, target, namespace)
        with locked(folder) if folder.is_dir() else nullcontext():
            comparisons.append(_compare(folder, target, files))
    return comparisons


def write_output(
    output: Path,
    namespace: str,
    folders: Folders,
    op_names: Mapping[str, Sequence[str]] | None = None,
) -> list[Change]:
    """Makes each `output/TARGET/namespace` hold its files, and returns what changed.

    Raises `OutputError` or `OSError`. Nothing is replaced until all the new text is on
    disk, so a full disk leaves the old output.
    """
    with ExitStack() as stack:
        comparisons = []
        for target, files in sorted(folders.items()):  # One order, so no deadlock.
            folder = folder_of(output, target, namespace)
            folder.mkdir(parents=True, exist_ok=True)
            stack.enter_context(locked(folder))
            _remove_staged(folder)  # What a killed run left.
            stack.callback(_remove_staged, folder)
            ops = (op_names or {}).get(target, ())
            comparisons.append(_compare(folder, target, files, ops))
            _refuse_foreign_files(comparisons[-1])
        steps = [(item.folder, step) for item in comparisons for step in _steps(item)]
        staged = [_stage(*step, index) for index, step in enumerate(steps)]
        for (_, step), temporary in zip(steps, staged, strict=True):
            if temporary:
                temporary.replace(step.path)
            else:
                step.path.unlink(missing_ok=True)
    return [change for item in comparisons for change in item.changes]


def _compare(
    folder: Path, target: str, files: Mapping[str, str], ops: Sequence[str] = ()
) -> Comparison:
    assert all(FILE_NAME.fullmatch(name) for name in files), sorted(files)
    found = read_manifest(folder)
    names = tuple(sorted(ops)) or (found.ops if found else ())
    wanted = Manifest(frozenset(files), current_versions(target), names)
    changes = []
    for name in sorted(wanted.files.union(found.files if found else ())):
        # A link would lead the writes and removals out of the folder.
        if "/" in name and (
            (above := (folder / name).parent).is_symlink() or above.is_file()
        ):
            raise _in_the_way([above])
        old = read_if_present(folder / name)
        new = files[name].encode() if name in files else None
        # git may have checked the file out with CRLF.
        if old != new and (old and old.replace(b"\r\n", b"\n")) != new:
            changes.append(Change(folder / name, old, new))
    if not found or found.files != wanted.files or (changes and found != wanted):
        old = found.encode() if found else None
        changes.append(Change(folder / MANIFEST_NAME, old, wanted.encode()))
    return Comparison(folder, found, wanted, changes)


def _refuse_foreign_files(comparison: Comparison) -> None:
    names = MANIFEST_NAME, *(comparison.found.files if comparison.found else ())
    own = {comparison.folder / name for name in names}
    foreign = [
        change.path
        for change in comparison.changes
        if change.path not in own and os.path.lexists(change.path)
    ]
    if foreign:
        raise _in_the_way(foreign)


def _in_the_way(paths: Sequence[Path]) -> OutputError:
    others = f" and {len(paths) - 1} more" if len(paths) > 1 else ""
    return OutputError(
        f"derivgen did not write {paths[0]}{others}, and will not overwrite what "
        f"{MANIFEST_NAME} does not list: move it away, or choose another folder"
    )


def _steps(comparison: Comparison) -> Iterator[Change]:
    """The changes, in an order that the next run can finish from any point."""
    folder, found, wanted, changes = comparison
    listed = found or Manifest(frozenset(), wanted.versions)
    # A file is listed before it appears, and until it has gone.
    both = listed._replace(files=listed.files | wanted.files, ops=wanted.ops)
    if changes and both != listed:
        yield Change(folder / MANIFEST_NAME, None, both.encode())
        if both == wanted:
            changes = [item for item in changes if item.path.name != MANIFEST_NAME]
    yield from changes


def _stage(folder: Path, change: Change, index: int) -> Path | None:
    if change.new is None:
        return None
    if change.path.suffix == ".py" and len(change.old or b"") == len(change.new):
        _wait_for_next_second(change.path)
    change.path.parent.mkdir(exist_ok=True)
    temporary = folder / f"{_STAGED_PREFIX}{index}"
    write_new(temporary, change.new, change.path)
    return temporary


def _wait_for_next_second(path: Path) -> None:
    # Python reuses cached bytecode while a file has the same size and whole-second
    # timestamp, so it would go on running the old formula.
    if path.exists():
        # File timestamps come from a clock that lags by some milliseconds.
        delay = int(path.stat().st_mtime) + 1.02 - time.time()
        if 0 < delay < 2:
            time.sleep(delay)


def _remove_staged(folder: Path) -> None:
    for path in folder.glob(f"{_STAGED_PREFIX}*"):
        path.unlink()
