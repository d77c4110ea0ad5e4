"""How each system's compiler and linker spell the same requests."""

import shlex
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path


class Platform:
    """Linux, with g++ or clang. The other systems say how they differ from it."""

    default_compiler = "g++"
    library_name = "lib{}.so"
    object_suffix = ".o"
    conda_folder = ""
    system_libraries: Sequence[str] = ("-ldl",)
    cuda_library_folders: Sequence[str] = ("lib64", "lib")
    openmp_flags: Sequence[str] = ("-fopenmp",)
    object_flags: Sequence[str] = ("-fPIC", "-fvisibility=hidden")
    # The lines of ninja's rules.
    compile_rule: Sequence[str] = (
        "command = $compiler $compile_flags $includes -MD -MF $out.d -c $in -o $out",
        "depfile = $out.d",
        "deps = gcc",
    )
    # The library is moved into place, so it is always whole, and a process that has the
    # old one loaded keeps it.
    link_command = "$compiler $in $link_flags -o $out.tmp && mv -f $out.tmp $out"

    def split(self, text: str) -> list[str]:
        return shlex.split(text)

    def join(self, words: Iterable[str]) -> str:
        return shlex.join(words)

    def language_flags(self, is_debug: bool) -> list[str]:
        # No -march=native, so the library runs elsewhere. No -ffast-math, which drops NaN.
        return ["-std=c++20", "-O0" if is_debug else "-O2"]

    def system_includes(self, folders: Iterable[Path]) -> list[str]:
        return [word for folder in folders for word in ("-isystem", str(folder))]

    def compiling(self, source: str, output: str) -> list[str]:
        return ["-c", source, "-o", output]

    def linking(self, objects: Iterable[str], output: str) -> list[str]:
        return [*objects, "-o", output]

    def link_flags(self, has_openmp: bool) -> list[str]:
        # An undefined symbol would otherwise surface only when the library is loaded.
        return ["-shared", "-Wl,--no-undefined", *["-fopenmp"] * has_openmp]

    def libraries(self, folder: Path, names: Iterable[str]) -> list[str]:
        # `-Wl,` would split a path at its commas.
        flags = [f"-L{folder}", "-Xlinker", "-rpath", "-Xlinker", str(folder)]
        return flags + [f"-l{name}" for name in names]


class MacOS(Platform):
    """Apple's clang has no `-fopenmp`, and its linker refuses undefined symbols unasked."""

    default_compiler = "clang++"
    library_name = "lib{}.dylib"
    openmp_flags = ()

    def link_flags(self, has_openmp: bool) -> list[str]:
        return ["-dynamiclib"]


class Windows(Platform):
    """MSVC, or clang-cl. ninja starts a command there with no shell."""

    default_compiler = "cl"
    library_name = "{}.dll"
    openmp_flags = ("/openmp",)
    # torch's wheels use the release C runtime, and the two must be the same.
    object_flags = ("/MD", "/EHsc", "/bigobj", "/utf-8")
    object_suffix = ".obj"
    conda_folder = "Library"
    system_libraries = ()
    cuda_library_folders = ("lib/x64",)
    compile_rule = (
        "command = $compiler /showIncludes $compile_flags $includes /c $in /Fo$out",
        "deps = msvc",
    )
    link_command = "$compiler $in /Fe$out $link_flags"

    def split(self, text: str) -> list[str]:
        # A backslash is part of a path there.
        return shlex.split(text.replace("\\", "\\\\"))

    def join(self, words: Iterable[str]) -> str:
        return subprocess.list2cmdline(words)

    def language_flags(self, is_debug: bool) -> list[str]:
        return ["/nologo", "/std:c++20", "/Od" if is_debug else "/O2"]

    def system_includes(self, folders: Iterable[Path]) -> list[str]:
        return ["/external:W0", *(f"/external:I{folder}" for folder in folders)]

    def compiling(self, source: str, output: str) -> list[str]:
        return ["/c", source, f"/Fo{output}"]

    def linking(self, objects: Iterable[str], output: str) -> list[str]:
        return [*objects, f"/Fe{output}"]

    def link_flags(self, has_openmp: bool) -> list[str]:
        return ["/nologo", "/LD", "/link"]

    def libraries(self, folder: Path, names: Iterable[str]) -> list[str]:
        return [f"/LIBPATH:{folder}", *(f"{name}.lib" for name in names)]


def this_platform() -> Platform:
    return {"darwin": MacOS, "win32": Windows}.get(sys.platform, Platform)()
