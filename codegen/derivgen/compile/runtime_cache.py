"""Keeps the compiled runtime, which is the same for every spec and slow to compile."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from derivgen.compile.cache import cache_folder
from derivgen.compile.toolchain import Toolchain
from derivgen.output.files import write_if_changed

# With one name for its namespace, an object fits every library. Its symbols are hidden,
# so libraries in one process still keep apart.
SHARED_NAMESPACE_FLAG = "-DDERIVGEN_NAMESPACE=derivgen_runtime"
_SOURCES = ("runtime.cpp",)
_MAX_NUM_OBJECTS = 32


def runtime_objects(
    folder: Path, toolchain: Toolchain, is_debug: bool
) -> dict[Path, str]:
    """For each source of the runtime, an object's name that says all it is made from."""
    tools = Path(toolchain.compiler[0]), toolchain.torch_folder / "version.py"
    headers = sorted(folder.glob("runtime/*.h"))
    inputs = [
        toolchain.compiler,
        toolchain.compile_flags(is_debug),
        [(path.stat().st_size, path.stat().st_mtime_ns) for path in tools],
        [path.read_bytes() for path in headers if path.stem != "derivgen_namespace"],
    ]
    names = {}
    for source in (path for pattern in _SOURCES for path in folder.glob(pattern)):
        digest = hashlib.sha256(repr([*inputs, source.read_bytes()]).encode())
        suffix = toolchain.platform.object_suffix
        names[source] = f"{source.stem}-{digest.hexdigest()[:32]}{suffix}"
    return names


def fetch(path: Path) -> bool:
    """Copies the cached object of that name to `path`, if there is one."""
    cached = cache_folder() / "runtime" / path.name
    try:
        data = cached.read_bytes()
    except OSError:
        return False
    write_if_changed(path, data)
    with suppress(OSError):
        os.utime(cached)
    return True


def store(path: Path) -> None:
    """Drops the objects that were used longest ago. A build works with no cache too."""
    folder = cache_folder() / "runtime"
    with suppress(OSError):
        write_if_changed(folder / path.name, path.read_bytes())
        by_age = sorted(folder.iterdir(), key=os.path.getmtime, reverse=True)
        for old in by_age[_MAX_NUM_OBJECTS:]:
            old.unlink()
