"""Builds a generated C++ folder, with the user's kernels, into a shared library."""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path

from derivgen.compile.ninja_file import ninja_text
from derivgen.compile.toolchain import Toolchain, default_num_jobs, find_toolchain
from derivgen.output.files import locked, write_if_changed

_STATUS = re.compile(r"\[\d+/\d+\] ")


class CompileError(Exception):
    """The compiler or the linker failed. `log` is what it said."""

    def __init__(self, log: str) -> None:
        super().__init__(log)
        self.log = log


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

    That is `build_dir/libNS.so`, where `NS` is the name of `folder`. `progress` gets a
    line for each finished step, and any warnings. Raises `ToolchainError` or
    `CompileError`.
    """
    toolchain = find_toolchain()
    folder, build_dir = folder.resolve(), build_dir.resolve()
    if build_dir == folder:
        raise ValueError("the build folder must not be the generated one")
    library = build_dir / f"lib{folder.name}.so"
    build_dir.mkdir(parents=True, exist_ok=True)
    # The second lock keeps another run from regenerating the files under the compiler.
    with locked(build_dir), locked(folder):
        paths = [*sorted(folder.glob("*.cpp")), *(path.resolve() for path in sources)]
        text = ninja_text(
            toolchain,
            library.name,
            list(dict.fromkeys(paths)),
            # The last lets the user's sources include the public header as `NS/...`.
            [*(path.resolve() for path in include_dirs), folder.parent],
            is_debug,
        )
        write_if_changed(build_dir / "build.ninja", os.fsencode(text))
        _run_ninja(toolchain, build_dir, progress)
    return library


def _run_ninja(
    toolchain: Toolchain, build_dir: Path, progress: Callable[[str], None]
) -> None:
    log = []
    is_command_next = False
    with subprocess.Popen(
        [toolchain.ninja, "-j", str(default_num_jobs())],
        cwd=build_dir,
        # The compiler's messages are read later, so they must not be translated.
        env={**os.environ, "NINJA_STATUS": "[%f/%t] ", "LANGUAGE": "C"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    ) as process:
        assert process.stdout
        for line in process.stdout:
            if _STATUS.match(line):
                progress(line.rstrip())
            elif not is_command_next and not _is_chatter(line):
                log.append(line)
            is_command_next = line.startswith("FAILED: ")
    if process.returncode:
        raise CompileError("".join(log) or f"ninja exited with {process.returncode}\n")
    if log:
        progress("".join(log).rstrip())


def _is_chatter(line: str) -> bool:
    return line.startswith(
        ("FAILED: ", "ninja: no work to do", "ninja: build stopped: subcommand failed")
    )
