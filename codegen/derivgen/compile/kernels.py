"""Compiles the CPU kernels of a Python package. They need no header of torch or of Python."""

import ctypes
import functools
import json
import os
import platform
import subprocess
import sys
import tempfile
import threading
import warnings
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from types import ModuleType

from derivgen.compile.cache import cached, digest_of
from derivgen.compile.platforms import this_platform
from derivgen.compile.toolchain import (
    CompileError,
    ToolchainError,
    default_num_jobs,
    find_compiler,
    words_of,
)

_INDEX, _KERNELS = "_kernels.json", "_kernels.cpp"
_LAUNCHER = "_runtime/derivgen_launcher.cpp"
_KERNELS_PER_JOB = 4  # At least. Each job reads the vector maths anew.

# A source in the package, and the macros that it is compiled with.
_Unit = tuple[str, Sequence[str]]


def compile_into_package(package: Path, is_debug: bool = False) -> Path | None:
    """Every kernel, for every instruction set. Gives the library, unless there are no kernels.

    Raises `ToolchainError` or `CompileError`.
    """
    library = None
    if (package / _INDEX).is_file():
        index = json.loads((package / _INDEX).read_bytes())
        stem = f"kernels-{index['digest']}.{digest_of(_settings(), is_debug)[:8]}"
        library = package / this_platform().library_name.format(stem)
    if library and not library.is_file():
        macros = [f"WITH_{name}" for name in index["kernels"]]
        count = min(default_num_jobs(), -(-len(macros) // _KERNELS_PER_JOB))
        units: list[_Unit] = [(_KERNELS, macros[at::count]) for at in range(count)]
        _build(package, [*units, (_LAUNCHER, ())], library, is_debug)
    for path in package.glob(this_platform().library_name.format("kernels-*")):
        if path != library:
            path.unlink()
    return library


def _settings() -> list[str | None]:
    variables = map(os.environ.get, ("CXX", "CXXFLAGS", "LDFLAGS"))
    return [sys.platform, platform.machine(), *variables]


def _build(
    package: Path, units: Sequence[_Unit], library: Path, is_debug: bool = False
) -> None:
    system, package = this_platform(), package.absolute()
    compiler = find_compiler(system)
    flags = [*system.language_flags(is_debug), *system.object_flags]
    flags += words_of("CXXFLAGS", system)
    # Beside the library, so that it can be moved into place whole.
    with tempfile.TemporaryDirectory(prefix=".build-", dir=library.parent) as folder:

        def run(*words: str) -> None:
            ended = subprocess.run(
                [*compiler, *words], cwd=folder, capture_output=True, errors="replace"
            )
            if ended.returncode:
                raise CompileError(ended.stdout + ended.stderr)

        def compiled(number: int, unit: _Unit) -> str:
            name = f"{number}{system.object_suffix}"
            macros = (f"-D{macro}" for macro in unit[1])
            run(*flags, *macros, *system.compiling(str(package / unit[0]), name))
            return name

        with ThreadPoolExecutor(default_num_jobs()) as pool:
            objects = list(pool.map(compiled, range(len(units)), units))
        link_flags = *system.link_flags(False), *words_of("LDFLAGS", system)
        run(*system.linking(objects, library.name), *link_flags)
        Path(folder, library.name).replace(library)


@functools.cache
def start_launcher() -> threading.Thread:
    """Compiles it into the cache meanwhile. That takes longer than generating an op."""
    from derivgen.emit.templates import Templates

    sources = Templates(None).kernel_runtime()

    def fill_cache() -> None:
        with suppress(
            ToolchainError, CompileError, OSError
        ):  # Whoever needs it says so.
            _launcher({at: text.encode() for at, text in sources.items()})

    thread = threading.Thread(target=fill_cache)
    thread.start()
    return thread


def _launcher(sources: Mapping[str, bytes]) -> ctypes.CDLL:
    return _library(
        {at: sources[at] for at in sorted(sources) if "/" in at}, (_LAUNCHER, ())
    )


def compile_on_demand(package: ModuleType) -> None:
    """From now on, a call of an imported package has what it needs compiled into the cache."""
    regions = sys.modules.get(f"{package.__name__}._regions")
    if regions and hasattr(regions, "cpu"):
        regions.cpu.libraries = _OnDemand(Path(package.__path__[0]))


class _OnDemand:
    _lock = threading.Lock()

    def __init__(self, package: Path) -> None:
        # The package may be generated again, or dropped from the cache, while this runs.
        paths = [*package.glob("_kernels.*"), *package.glob("_runtime/derivgen_*")]
        self._sources = {
            path.relative_to(package).as_posix(): path.read_bytes()
            for path in sorted(paths)
        }
        self._found: dict[object, tuple[ctypes.CDLL, ctypes.CDLL] | None] = {}

    def __call__(
        self,
        names: tuple[str, ...],
        is_double: bool,
        has_bfloat16: bool,
        capability: str,
    ) -> tuple[ctypes.CDLL, ctypes.CDLL] | None:
        with self._lock:
            if (key := (names, is_double, has_bfloat16)) not in self._found:
                macros = [f"WITH_{name}" for name in names]
                macros.append(f"DERIVGEN_FOR_{capability.split()[0]}")
                macros.append(f"DERIVGEN_IS_DOUBLE={int(is_double)}")
                macros.append(f"DERIVGEN_HAS_BFLOAT16={int(has_bfloat16)}")
                self._found[key] = self._libraries(macros)
            return self._found[key]

    def _libraries(self, macros: list[str]) -> tuple[ctypes.CDLL, ctypes.CDLL] | None:
        def launcher() -> ctypes.CDLL:
            if start_launcher.cache_info().currsize:
                start_launcher().join()
            return _launcher(self._sources)

        try:
            with ThreadPoolExecutor(1) as pool:
                pending = pool.submit(launcher)
                kernels = _library(self._sources, (_KERNELS, macros))
                return pending.result(), kernels
        except (ToolchainError, CompileError, OSError) as error:
            _warn_once(str(error))
            return None


def _library(sources: Mapping[str, bytes], unit: _Unit) -> ctypes.CDLL:
    name = this_platform().library_name.format("kernels")

    def make(folder: Path) -> None:
        with tempfile.TemporaryDirectory(dir=folder) as package:
            for path, text in sources.items():
                Path(package, path).parent.mkdir(exist_ok=True)
                Path(package, path).write_bytes(text)
            _build(Path(package), [unit], folder / name)

    key = digest_of(sources, unit, _settings())
    return cached(key, make, lambda folder: ctypes.CDLL(os.fspath(folder / name)))


_has_warned = threading.Event()


def _warn_once(reason: str) -> None:
    if not _has_warned.is_set():
        _has_warned.set()
        message = (
            f"derivgen cannot compile its kernels, so ATen does their work: {reason}"
        )
        warnings.warn(message, RuntimeWarning, stacklevel=1)
