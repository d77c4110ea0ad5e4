"""Builds a generated C++ folder, with the user's kernels, into a shared library."""

import os
import re
import shutil
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path

from derivgen.compile.cache import cached, digest_of
from derivgen.compile.ninja_file import ninja_text, object_name
from derivgen.compile.toolchain import (
    CompileError,
    Toolchain,
    default_num_jobs,
    find_toolchain,
)
from derivgen.output.files import locked, write_if_changed

_STATUS = re.compile(r"\[\d+/\d+\] ")
_CHATTER = ("FAILED: ", "ninja: no work", "ninja: build stopped: subcommand failed")
# The compiler's messages are read later, so they must not be translated.
_IN_ENGLISH = {"LANGUAGE": "C", "VSLANG": "1033"}


def compile_library(
    folder: Path,
    build_dir: Path,
    *,
    sources: Sequence[Path] = (),
    include_dirs: Sequence[Path] = (),
    is_debug: bool = False,
    progress: Callable[[str], None] = lambda line: None,
) -> Path:
    """Compiles what has changed of `folder/*.cpp` and `sources`. Returns the library.

    On Linux that is `build_dir/libNS.so`, where `NS` is the name of `folder`.
    `progress` gets a line for each finished step, and any warnings. Raises
    `ToolchainError` or `CompileError`.
    """
    toolchain = find_toolchain(sources)
    folder, build_dir = folder.resolve(), build_dir.resolve()
    if build_dir == folder:
        raise ValueError("the build folder must not be the generated one")
    library = build_dir / toolchain.platform.library_name.format(folder.name)
    build_dir.mkdir(parents=True, exist_ok=True)
    sources, runtime = [path.resolve() for path in sources], folder / "runtime.cpp"
    # The last lets the user's sources include the public header as `NS/...`.
    include_dirs = [*(path.resolve() for path in include_dirs), folder.parent]
    objects: dict[Path, str] = {}

    def build(*given: Path) -> None:
        text = ninja_text(
            toolchain,
            library.name,
            objects,
            cached=given,
            sources=sources,
            include_dirs=include_dirs,
            is_debug=is_debug,
        )
        write_if_changed(build_dir / "build.ninja", os.fsencode(text))
        _run_ninja(toolchain, build_dir, progress)

    def make_runtime(entry: Path) -> None:
        build()  # The other files are compiled meanwhile.
        shutil.copy(build_dir / objects[runtime], entry)

    def take_runtime(entry: Path) -> None:
        name = objects[runtime]
        write_if_changed(build_dir / name, (entry / name).read_bytes())
        for earlier in {*build_dir.glob(f"runtime-{'?' * 32}.*")} - {build_dir / name}:
            earlier.unlink()

    # The second lock keeps another run from regenerating the files under the compiler.
    with locked(build_dir), locked(folder):
        paths = [*sorted(folder.glob("*.cpp")), *sources]
        objects = {path: object_name(path, toolchain) for path in paths}
        if objects.pop(runtime, None):
            key = _runtime_key(runtime, toolchain, is_debug)
            # ninja starts them in this order, and the runtime takes longest.
            objects = {
                runtime: f"runtime-{key}{toolchain.platform.object_suffix}"
            } | objects
            cached(key, make_runtime, take_runtime)
        build(runtime)
    return library


def _runtime_key(source: Path, toolchain: Toolchain, is_debug: bool) -> str:
    """The runtime is slow to compile, and the same for every spec. This is all it is made from."""
    tools = Path(toolchain.compiler[0]), toolchain.torch_folder / "version.py"
    files = source, *sorted(source.parent.glob("runtime/*.h"))
    return digest_of(
        toolchain.compiler,
        toolchain.compile_flags(is_debug),
        [(path.stat().st_size, path.stat().st_mtime_ns) for path in tools],
        [path.read_bytes() for path in files if path.stem != "derivgen_namespace"],
    )


def _run_ninja(
    toolchain: Toolchain, build_dir: Path, progress: Callable[[str], None]
) -> None:
    log = []
    is_command_next = False
    with subprocess.Popen(
        [toolchain.ninja, "-j", str(default_num_jobs())],
        cwd=build_dir,
        env={**os.environ, "NINJA_STATUS": "[%f/%t] ", **_IN_ENGLISH},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    ) as process:
        assert process.stdout
        for line in process.stdout:
            if _STATUS.match(line):
                progress(line.rstrip())
            elif not is_command_next and not line.startswith(_CHATTER):
                log.append(line)
            is_command_next = line.startswith("FAILED: ")
    if process.returncode:
        raise CompileError("".join(log) or f"ninja exited with {process.returncode}\n")
    if log:
        progress("".join(log).rstrip())
