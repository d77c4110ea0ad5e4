"""The runtime is compiled once for every library. Here a tiny file stands for it."""

import ctypes
import os

import pytest

from derivgen.compile.shared_library import compile_library

pytestmark = pytest.mark.cpp


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DERIVGEN_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def build(tmp_path):
    def build(name, value=1, **options):
        """Whether the runtime was compiled, and the value that the library has from it."""
        ((folder := tmp_path / name) / "runtime").mkdir(parents=True, exist_ok=True)
        files = {
            "runtime/derivgen_namespace.h": f"// {name}\n",
            "runtime/value.h": f"#define VALUE {value}\n",
            "runtime.cpp": '#include "runtime/value.h"\nint value() { return VALUE; }',
            "library.cpp": 'int value();\nextern "C" [[gnu::visibility("default")]] '
            "int f() { return value(); }",
        }
        for file, text in files.items():
            (folder / file).write_text(text)
        lines = []
        library = compile_library(
            folder, tmp_path / f"{name}-objects", progress=lines.append, **options
        )
        copy = library.rename(library.with_name(f"{os.urandom(4).hex()}.so"))
        return any("runtime.cpp" in line for line in lines), ctypes.CDLL(copy).f()

    return build


def test_another_library_reuses_it(build):
    assert build("first") == (True, 1)
    assert build("second") == (False, 1)


def test_it_is_compiled_again_for_other_text_or_flags(build, tmp_path, monkeypatch):
    build("first")
    assert build("first", 2) == (True, 2)
    assert build("first", 1) == (False, 1)
    assert len(list(tmp_path.glob("first-objects/runtime*"))) == 1
    assert build("second", is_debug=True) == (True, 1)
    monkeypatch.setenv("CXXFLAGS", "-DOTHER")
    assert build("third") == (True, 1)


def test_a_build_needs_no_cache(build, cache):
    cache.write_text("A file is in the way.")
    with pytest.warns(RuntimeWarning, match="derivgen keeps nothing in"):
        assert build("first") == (True, 1)


def test_an_object_that_has_changed_is_not_linked(build, cache):
    build("first")
    (path,) = cache.glob("entries/*/runtime-*")
    path.write_bytes(path.read_bytes()[:100])
    assert build("second") == (True, 1)


def test_it_is_held_to_the_limit_of_the_cache(build, cache, monkeypatch):
    monkeypatch.setenv("DERIVGEN_CACHE_MEGABYTES", "0")
    build("first")
    build("second", 2)
    assert len(list(cache.glob("entries/*/runtime-*"))) == 1
