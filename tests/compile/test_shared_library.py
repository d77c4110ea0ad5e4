"""Builds with the real compiler. The sources are tiny, so each takes a moment."""

import ctypes
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from derivgen.compile.shared_library import compile_library
from derivgen.compile.toolchain import CompileError, ToolchainError

pytestmark = pytest.mark.cpp
EXPORT = 'extern "C" __attribute__((visibility("default")))'


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "a b$c:é'd/cpp/demo"
    folder.mkdir(parents=True)
    (folder / "value.h").write_text("constexpr int value = 1;\n")
    (folder / "first.cpp").write_text(
        f'#include "value.h"\nint other();\n{EXPORT} int f() {{ return value + other(); }}\n'
    )
    (folder / "second.cpp").write_text("int other() { return 10; }\n")
    return folder


def build(folder, **options):
    """The steps that ran, and what the library's `f` returns."""
    lines = []
    build_dir = folder.parents[1] / "objects"
    library = compile_library(folder, build_dir, progress=lines.append, **options)
    assert library == build_dir / "libdemo.so"
    # A process loads each path once.
    copy = build_dir / f"copy{len(list(build_dir.iterdir()))}.so"
    shutil.copy(library, copy)
    steps = sorted(line.split()[-1] for line in lines if "compile" in line)
    return steps, ctypes.CDLL(copy).f()


def test_only_what_changed_is_compiled(folder):
    assert build(folder) == (["first.cpp", "second.cpp"], 11)
    assert build(folder) == ([], 11)
    (folder / "value.h").write_text("constexpr int value = 2;\n")
    assert build(folder) == (["first.cpp"], 12)
    (folder / "second.cpp").unlink()
    with pytest.raises(CompileError, match="undefined reference to `other"):
        build(folder)


def test_the_users_sources_headers_and_flags(folder, tmp_path, monkeypatch):
    (tmp_path / "in|clude").mkdir()
    (tmp_path / "in|clude/mine.h").write_text("constexpr int mine = EXTRA;\n")
    (folder / "second.cpp").unlink()
    source = tmp_path / "in|clude/first.cpp"
    source.write_text(
        "#include <mine.h>\n#include <demo/value.h>\nint other() { return mine + value; }\n"
    )
    monkeypatch.setenv("CXXFLAGS", "'-DEXTRA=20 + 20'")
    options = {"sources": [source, source], "include_dirs": [source.parent]}
    assert build(folder, **options) == (["first.cpp", "first.cpp"], 42)


@pytest.mark.parametrize("is_debug", [False, True])
def test_it_optimises_unless_debugging_and_links_torch_and_openmp(folder, is_debug):
    (folder / "second.cpp").unlink()
    (source := folder.parent / "kernels.cpp").write_text("""
        #include <omp.h>
        namespace at { int get_num_threads(); }
        #if !defined(_OPENMP) || defined(__FAST_MATH__)
        #error
        #endif
        int other() {
          if (at::get_num_threads() != omp_get_max_threads()) return -2;
        #ifdef __OPTIMIZE__
          return 1;
        #endif
          return 0;
        }
        """)
    assert build(folder, sources=[source], is_debug=is_debug)[1] == (
        1 if is_debug else 2
    )


def test_builds_at_once_compile_each_file_once(folder, tmp_path):
    lines = []
    with ThreadPoolExecutor() as pool:
        builds = [
            pool.submit(compile_library, folder, tmp_path, progress=lines.append)
            for _ in range(3)
        ]
    assert len(lines) == 3
    assert [ctypes.CDLL(item.result()).f() for item in builds] == [11, 11, 11]


def test_a_failure_keeps_the_compilers_words_and_drops_its_command(folder):
    (folder / "second.cpp").write_text("int other() { return nothing; }\n")
    with pytest.raises(CompileError) as caught:
        build(folder)
    assert "second.cpp:1:22: error:" in caught.value.log
    assert "-std=" not in caught.value.log


def test_ninja_is_found_beside_the_interpreter(folder, monkeypatch, tmp_path):
    tools = tmp_path / "tools"
    tools.mkdir()
    for name in ("g++", "as", "ld", "mv"):
        (tools / name).symlink_to(shutil.which(name))
    monkeypatch.setenv("PATH", str(tools))
    assert build(folder)[1] == 11


def test_a_missing_compiler_is_named(folder, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler -O1")
    with pytest.raises(ToolchainError, match="`no-such-compiler` was not found"):
        build(folder)
