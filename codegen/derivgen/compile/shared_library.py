"""Builds a generated C++ folder, with the user's kernels, into a shared library."""

import os
import re
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path

from derivgen.compile import runtime_cache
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
    # The second lock keeps another run from regenerating the files under the compiler.
    with locked(build_dir), locked(folder):
        sources = [path.resolve() for path in sources]
        runtime = runtime_cache.runtime_objects(folder, toolchain, is_debug)
        # ninja starts them in this order, and the runtime takes longest.
        paths = [*runtime, *sorted(folder.glob("*.cpp")), *sources]
        cached = [
            source
            for source, name in runtime.items()
            if runtime_cache.fetch(build_dir / name)
        ]
        text = ninja_text(
            toolchain,
            library.name,
            {path: runtime.get(path) or object_name(path, toolchain) for path in paths},
            cached=cached,
            sources=sources,
            # The last lets the user's sources include the public header as `NS/...`.
            include_dirs=[*(path.resolve() for path in include_dirs), folder.parent],
            is_debug=is_debug,
        )
        write_if_changed(build_dir / "build.ninja", os.fsencode(text))
        _run_ninja(toolchain, build_dir, progress)
        for source in runtime.keys() - cached:
            runtime_cache.store(build_dir / runtime[source])
        for source, name in runtime.items():
            for earlier in build_dir.glob(f"{source.stem}-{'?' * 32}.*"):
                if earlier.name != name:
                    earlier.unlink()
    return library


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
