"""Finds the compiler, ninja and torch, and the flags that torch needs."""

from __future__ import annotations

import os
import shlex
import shutil
import sysconfig
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from derivgen.errors import UsageError


class ToolchainError(UsageError):
    """A build cannot start. The message names what is missing."""


class Toolchain(NamedTuple):
    compiler: list[str]  # More than one word with a launcher, as in `ccache g++`.
    ninja: str
    torch_folder: Path

    def compile_flags(self, is_debug: bool) -> list[str]:
        # No -march=native, so the library runs elsewhere. No -ffast-math, which drops NaN.
        flags = ["-std=c++20", "-O0" if is_debug else "-O2", "-fPIC"]
        flags += ["-fvisibility=hidden", *self._threading_flags()]
        include = self.torch_folder / "include"
        # The last two serve kernels that include `torch/extension.h`.
        api, python = include / "torch/csrc/api/include", sysconfig.get_path("include")
        for folder in (include, api, python):
            flags += ["-isystem", str(folder)]
        return flags + _words_of("CXXFLAGS")

    def link_flags(self) -> list[str]:
        libraries = self.torch_folder / "lib"
        # An undefined symbol would otherwise surface only when the library is loaded.
        flags = ["-shared", "-Wl,--no-undefined", *self._threading_flags()]
        flags += [f"-L{libraries}", "-Xlinker", f"-rpath={libraries}"]
        return [*flags, "-lc10", "-ltorch_cpu", *_words_of("LDFLAGS")]

    def _threading_flags(self) -> list[str]:
        # `at::parallel_for` is inlined, and runs on one thread without this flag.
        config = (self.torch_folder / "include/ATen/Config.h").read_bytes()
        return ["-fopenmp"] if b"#define AT_PARALLEL_OPENMP 1" in config else []


def find_toolchain() -> Toolchain:
    """Does not import torch, which would take longer than a build with nothing to do."""
    package = find_spec("torch")
    if not package or not package.origin:
        raise ToolchainError(
            "building needs torch, which is not installed: run `pip install torch`"
        )
    name, *words = _words_of("CXX") or ["g++"]
    compiler = shutil.which(name)
    if not compiler:
        raise ToolchainError(
            f"the C++ compiler `{name}` was not found: install it, or name one in CXX"
        )
    # pip puts ninja beside the interpreter, which may not be on the PATH.
    scripts = sysconfig.get_path("scripts")
    ninja = shutil.which("ninja", path=scripts) or shutil.which("ninja")
    if not ninja:
        raise ToolchainError("`ninja` was not found: run `pip install ninja`")
    return Toolchain(
        [os.path.abspath(compiler), *words],
        os.path.abspath(ninja),
        Path(package.origin).absolute().parent,
    )


def default_num_jobs() -> int:
    """One for each core, or `MAX_JOBS`, as in PyTorch's own builds."""
    requested = os.environ.get("MAX_JOBS", "")
    if requested.isdecimal() and int(requested):
        return int(requested)
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _words_of(variable: str) -> list[str]:
    try:
        return shlex.split(os.environ.get(variable, ""))
    except ValueError as error:
        raise ToolchainError(f"{variable} cannot be split: {error}") from None
