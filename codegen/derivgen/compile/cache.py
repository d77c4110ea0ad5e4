"""What derivgen generates and compiles at run time, kept for later processes.

An entry is a folder that never changes. It is made under another name and then renamed, so nobody
sees half of one. Its code gets run, so only the user may write to the cache.
"""

import atexit
import functools
import hashlib
import os
import shutil
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from derivgen.errors import UsageError
from derivgen.output.files import locked, read_if_present

_Loaded = TypeVar("_Loaded")
_DEFAULT_MEGABYTES = "512"
_SEAL, _STAGED_PREFIX = "digest", ".staged-"
_ABANDONED_AFTER = 3600  # Seconds.
_OTHERS_WRITE = 0o022


def cache_folder() -> Path:
    if folder := os.environ.get("DERIVGEN_CACHE_DIR"):
        return Path(folder).absolute()
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(home, "derivgen").absolute()


def private_folder(name: str) -> Path:
    """A part of the cache. If that is not the user's alone, it is a temporary folder."""
    root = cache_folder()
    try:
        for folder in root, root / name:
            folder.mkdir(0o700, parents=True, exist_ok=True)
        if sys.platform != "win32":
            _make_private(root, root / name)
    except OSError as error:
        return _stand_in(root / name, error.strerror or str(error))
    return root / name


def _make_private(root: Path, folder: Path) -> None:
    above, own = root.stat(), folder.lstat()
    # Where the sticky bit is set, as on /tmp, others cannot put a folder in place of ours.
    is_open = above.st_mode & 0o1002 == 0o002
    if own.st_uid != os.geteuid() or own.st_mode & _OTHERS_WRITE or is_open:
        raise OSError("others can write to it")
    if not os.access(folder, os.W_OK):
        raise OSError("it is read-only")


@functools.cache
def _stand_in(folder: Path, reason: str) -> Path:
    message = f"derivgen keeps nothing in {folder}: {reason}. Set DERIVGEN_CACHE_DIR"
    warnings.warn(message, RuntimeWarning, stacklevel=1)
    temporary = Path(tempfile.mkdtemp(prefix="derivgen-"))
    atexit.register(_remove_own, temporary, os.getpid())
    return temporary


def _remove_own(folder: Path, owner: int) -> None:
    if os.getpid() == owner:  # And not a fork of it.
        shutil.rmtree(folder, ignore_errors=True)


def digest_of(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def cached(
    key: str, make: Callable[[Path], object], load: Callable[[Path], _Loaded]
) -> _Loaded:
    """Gives `load(folder)`. If there is no sound entry for `key`, `make` fills a new folder."""
    root = private_folder("entries")
    entry = root / key
    with locked(root):  # So that nobody drops the entry meanwhile.
        if _is_sound(entry):
            os.utime(entry)
            return load(entry)
    with tempfile.TemporaryDirectory(prefix=_STAGED_PREFIX, dir=root) as holder:
        staged = Path(holder, key)
        staged.mkdir()
        make(staged)
        (staged / _SEAL).write_bytes(_seal_of(staged))
        for path in staged, *staged.rglob("*"):
            path.chmod(path.stat().st_mode & ~_OTHERS_WRITE)
        with locked(root):
            if not _is_sound(entry):
                shutil.rmtree(entry, ignore_errors=True)
                staged.rename(entry)
            loaded = load(entry)
            _trim(root, entry)
            return loaded


def _files(folder: Path) -> Iterator[Path]:
    for parent, _, names in os.walk(folder):
        yield from (Path(parent, name) for name in names)


def _seal_of(folder: Path) -> bytes:
    digest = hashlib.sha256()
    for path in sorted(_files(folder)):
        if path.name != _SEAL and path.parent.name != "__pycache__":
            digest.update(path.read_bytes())
    return digest.hexdigest().encode()


def _is_sound(entry: Path) -> bool:
    """A crash of the machine may cut a file short, and a cleaner may take some away."""
    return read_if_present(entry / _SEAL) == _seal_of(entry)


def _trim(root: Path, newest: Path) -> None:
    """Drops the entries that were used longest ago, and what killed processes left."""
    limit = os.environ.get("DERIVGEN_CACHE_MEGABYTES") or _DEFAULT_MEGABYTES
    if not limit.isdecimal():
        raise UsageError(f"DERIVGEN_CACHE_MEGABYTES is `{limit}`, not a whole number")
    room, ages = int(limit) * 2**20, {}
    for entry in root.iterdir():
        with suppress(FileNotFoundError):  # Others remove their own staged folders.
            ages[entry] = time.time() - entry.stat().st_mtime
    for entry in sorted(ages, key=ages.__getitem__):
        if entry.name.startswith(_STAGED_PREFIX):
            is_dropped = ages[entry] > _ABANDONED_AFTER
        else:
            room -= sum(path.stat().st_size for path in _files(entry))
            is_dropped = room < 0 and entry != newest
        if is_dropped:
            shutil.rmtree(entry, ignore_errors=True)
