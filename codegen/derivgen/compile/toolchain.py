"""Finds the compilers, ninja and torch, and the flags that torch needs."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from derivgen.compile.platforms import Platform, this_platform
from derivgen.errors import UsageError

CUDA_SUFFIX = ".cu"
# CUDA's own operators on 16-bit floats would be ambiguous with torch's.
_CUDA_OMISSIONS = (
    "HALF_OPERATORS",
    "HALF_CONVERSIONS",
    "HALF2_OPERATORS",
    "BFLOAT16_CONVERSIONS",
)


class ToolchainError(UsageError):
    """A build cannot start. The message names what is missing."""


class CompileError(Exception):
    """The compiler or the linker failed. `log` is what it said."""

    def __init__(self, log: str) -> None:
        super().__init__(log)
        self.log = log


class Cuda(NamedTuple):
    nvcc: str
    folder: Path  # The toolkit's.


class Toolchain(NamedTuple):
    platform: Platform
    compiler: list[str]  # More than one word with a launcher, as in `ccache g++`.
    ninja: str
    torch_folder: Path
    cuda: Cuda | None = None  # Only for a build that has CUDA sources.
    has_sources: bool = False  # Of the user's own.

    def compile_flags(self, is_debug: bool) -> list[str]:
        return [
            *self.platform.language_flags(is_debug),
            *self.platform.object_flags,
            *self.platform.system_includes(self._include_folders()),
            *words_of("CXXFLAGS", self.platform),
        ]

    def cuda_flags(self, is_debug: bool) -> list[str]:
        flags = ["-std=c++20", "-O0" if is_debug else "-O2", "--expt-relaxed-constexpr"]
        flags += [f"-D__CUDA_NO_{name}__" for name in _CUDA_OMISSIONS]
        if len(self.compiler) == 1:  # nvcc takes no launcher.
            flags += ["-ccbin", *self.compiler]
        for flag in (*self.platform.object_flags, *self.openmp_flags()):
            flags += ["-Xcompiler", flag]
        for folder in self._include_folders():
            flags += ["-isystem", str(folder)]
        own = words_of("CUDAFLAGS", self.platform)
        names_gpus = any(re.match("-+(arch|gpu-arch|gen)", flag) for flag in own)
        return flags + ([] if names_gpus else _architecture_flags()) + own

    def link_flags(self) -> list[str]:
        platform, folder = self.platform, self.torch_folder / "lib"
        has_cuda = self.cuda and any(folder.glob("*torch_cuda.*"))
        names = ["c10", "torch_cpu", *(["c10_cuda", "torch_cuda"] if has_cuda else [])]
        flags = platform.link_flags(bool(self.openmp_flags()))
        flags += platform.libraries(folder, names)
        if self.cuda:
            folders = [
                self.cuda.folder / name for name in platform.cuda_library_folders
            ]
            folder = next(filter(Path.is_dir, folders), folders[0])
            flags += platform.libraries(folder, ["cudart"])
        return [*flags, *platform.system_libraries, *words_of("LDFLAGS", platform)]

    def _include_folders(self) -> list[Path]:
        include = self._headers()
        # The last two serve kernels that include `torch/extension.h`.
        python = Path(sysconfig.get_path("include"))
        cuda = [self.cuda.folder / "include"] if self.cuda else []
        return [include, include / "torch/csrc/api/include", python, *cuda]

    def _headers(self) -> Path:
        # conda puts them with those of its other packages, and may leave a link.
        aten = self.torch_folder / "include/ATen"
        shared = Path(sys.prefix, self.platform.conda_folder, "include")
        return aten.resolve().parent if aten.is_dir() else shared

    def openmp_flags(self) -> list[str]:
        """For the user's sources, where `at::parallel_for` is inlined and needs them."""
        config = (self._headers() / "ATen/Config.h").read_bytes()
        is_needed = self.has_sources and b"#define AT_PARALLEL_OPENMP 1" in config
        return list(self.platform.openmp_flags) if is_needed else []


def find_toolchain(sources: Sequence[Path] = ()) -> Toolchain:
    """Does not import torch, which would take longer than a build with nothing to do."""
    package = find_spec("torch")
    if not package or not package.origin:
        raise ToolchainError(
            "building needs torch, which is not installed: run `pip install torch`"
        )
    platform = this_platform()
    compiler = find_compiler(platform)
    # pip puts ninja beside the interpreter, which may not be on the PATH.
    scripts = sysconfig.get_path("scripts")
    ninja = shutil.which("ninja", path=scripts) or shutil.which("ninja")
    if not ninja:
        raise ToolchainError("`ninja` was not found: run `pip install ninja`")
    has_cuda = any(source.suffix == CUDA_SUFFIX for source in sources)
    return Toolchain(
        platform,
        compiler,
        os.path.abspath(ninja),
        Path(package.origin).absolute().parent,
        _find_cuda() if has_cuda else None,
        bool(sources),
    )


def find_compiler(platform: Platform) -> list[str]:
    name, *words = words_of("CXX", platform) or [platform.default_compiler]
    compiler = shutil.which(name)
    if not compiler:
        raise ToolchainError(
            f"the C++ compiler `{name}` was not found: install it, or name one in CXX"
        )
    return [os.path.abspath(compiler), *words]


def _find_cuda() -> Cuda:
    """Where `torch.utils.cpp_extension` would look."""
    if home := os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH"):
        nvcc = shutil.which("nvcc", path=Path(home, "bin"))
    else:
        nvcc = shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")
    if not nvcc:
        raise ToolchainError(
            f"a `{CUDA_SUFFIX}` source needs `nvcc`, which was not found: "
            "install the CUDA toolkit, or name its folder in CUDA_HOME"
        )
    # What is on the PATH is often a script, so its place says nothing of the toolkit's.
    plan = subprocess.run([nvcc, "--dryrun", "-c", "any.cu"], capture_output=True)
    top = re.search(r"(?m)^#\$ TOP=(.*\S)", os.fsdecode(plan.stderr))
    folder = Path(top[1]) if top else Path(nvcc).resolve().parents[1]
    return Cuda(os.path.abspath(nvcc), folder.resolve())


def _architecture_flags() -> list[str]:
    listed = os.environ.get("TORCH_CUDA_ARCH_LIST", "").replace(";", " ").split()
    if listed in ([], ["native"]):
        return ["-arch=native"]
    flags = []
    for item in listed:
        match = re.fullmatch(r"(\d+)\.(\d[a-z]?)(\+PTX)?", item)
        if not match:
            raise ToolchainError(
                f"TORCH_CUDA_ARCH_LIST has `{item}`: give versions, as in `8.0;9.0+PTX`"
            )
        number = match[1] + match[2]
        for kind in ("sm", "compute") if match[3] else ("sm",):
            flags.append(f"-gencode=arch=compute_{number},code={kind}_{number}")
    return flags


def default_num_jobs() -> int:
    """One for each core, or `MAX_JOBS`, as in PyTorch's own builds."""
    requested = os.environ.get("MAX_JOBS", "")
    if requested.isdecimal() and int(requested):
        return int(requested)
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def words_of(variable: str, platform: Platform) -> list[str]:
    try:
        return platform.split(os.environ.get(variable, ""))
    except ValueError as error:
        raise ToolchainError(f"{variable} cannot be split: {error}") from None
