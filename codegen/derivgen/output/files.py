"""Whole-file writes and locks."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from derivgen.errors import UsageError


class OutputError(UsageError):
    """The output cannot be written. The message says why, and what to do."""


def read_if_present(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return None


def write_new(path: Path, data: bytes, shown_as: Path) -> None:
    """Creates the temporary file `path`. A failure names `shown_as`."""
    try:
        with path.open("xb") as file:
            file.write(data)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(shown_as)) from None


def write_if_changed(path: Path, data: bytes) -> None:
    """Replaces the file in one step, or leaves it and its timestamp alone."""
    if read_if_present(path) == data:
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{os.urandom(4).hex()}.tmp")
    try:
        write_new(temporary, data, path)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Waits for other runs to leave `folder`, which must exist.

    The lock is on the folder itself, so it needs no file and dies with the process.
    """
    if sys.platform == "win32":  # It cannot open a folder.
        yield
        return
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        fcntl.flock(
            descriptor, fcntl.LOCK_UN
        )  # A fork meanwhile has the descriptor too.
        os.close(descriptor)
