import platform
import re
import subprocess
import sys

import pytest

from tests.emit.loops.fused_spec import load_fused
from tests.support.libraries import ROOT


def derivgen(*arguments):
    command = [sys.executable, "-m", "derivgen", *map(str, arguments)]
    return subprocess.check_output(command, cwd=ROOT, text=True)


def test_no_fuse_leaves_the_loops_out(tmp_path):
    for name, flags in {"fused": [], "plain": ["--no-fuse"]}.items():
        derivgen(
            "generate",
            "--target",
            "cpp",
            "--op",
            "swish",
            "-o",
            tmp_path / name,
            *flags,
        )
        folder = tmp_path / name / "cpp/demo"
        assert ("fusion::run" in (folder / "nodes.cpp").read_text()) == (not flags)
        for file in ("loops.cpp", "runtime/derivgen_fusion.h"):
            assert (folder / file).exists() == (not flags)


def test_explain_shows_each_loop():
    rows = derivgen("explain", "swiglu").partition("Fused in C++\n")[2].splitlines()
    assert [row.split()[0] for row in rows if row.startswith("  swiglu")] == [
        "swiglu_forward",
        "swiglu_backward",
        "swiglu_tangents",
    ]
    assert rows[0].split(maxsplit=1)[1] == "sigmoid, mul, mul"
    assert "Fused" not in derivgen("explain", "swiglu", "--no-fuse")


@pytest.mark.cpp
def test_loops_need_no_header_of_torchs():
    command = ["g++", "-std=c++20", "-fsyntax-only", "-Wall", "-Werror", "loops.cpp"]
    subprocess.run(command, cwd=ROOT / "generated/cpp/demo", check=True)


@pytest.mark.cpp
@pytest.mark.skipif(platform.machine() != "x86_64", reason="it has one instruction set")
def test_other_files_can_link_to_no_function_with_wide_instructions():
    """The linker keeps one copy of an inline function, which might then need AVX-512."""
    folder = load_fused("cpp").path.parent
    paths = list(folder.glob("loops*.o"))
    symbols = subprocess.check_output(["nm", "-C", "--defined-only", *paths], text=True)
    assert re.search(r" t .*baseline_float::siblings_backward", symbols)
    assert re.findall(r" T .*| W .*(?:avx|baseline).*", symbols) == []
    code = subprocess.check_output(["objdump", "-d", *paths], text=True)
    sections = re.split(r"Disassembly of section ", code)
    wide = {at.partition(":")[0] for at in sections if re.search(r"\tv[a-z]+ +%", at)}
    assert wide == {".text"}
