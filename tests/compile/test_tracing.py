"""Traces what the real compiler says of small files that stand for generated ones."""

import pytest

from derivgen.compile.shared_library import compile_library
from derivgen.compile.toolchain import CompileError
from derivgen.compile.tracing import trace_errors
from tests.support.reading import read

pytestmark = pytest.mark.cpp
SPEC = read("""
    namespace: demo
    helpers:
      - name: kernel(Tensor x) -> Tensor
        cpp: lib::kernel
        include: lib/missing.h
    ops:
      - name: first(Tensor x) -> Tensor
        x: grad
      - name: second(Tensor x) -> Tensor
        x: grad
    """)
FORMULAS = [op.derivatives[0].gradients[0].formula.locate(None) for op in SPEC.ops]
RUNTIME = """\
template <class T> int size_of(T value) { return value.size(); }
#define FAIL(x) x + undeclared
namespace lib { int kernel(); }
namespace at { class Tensor {}; }
"""


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("", "int b = nothing; int c = neither;", [(10, "second", "nothing")]),
        ("int a = one;", "int b = two;", [(8, "first", "one"), (10, "second", "two")]),
        ("int a = size_of(1);", "", [(8, "first", "size")]),
        ("", "int b = FAIL(1);", [(10, "second", "undeclared")]),
        ("#include <lib/missing.h>", "", [(3, None, "No such file")]),
        ("", "int b = lib::kernel();", [(3, None, "no source defines `lib::kernel`")]),
        (
            "#include <ATen/ops/novel.h>",
            "int b = at::novel_(1);",
            [(10, "second", "`second` calls `novel`, which")],
        ),
        (
            "int a = at::Tensor().novel();",
            "",
            [(8, "first", "`first` calls `novel`, which")],
        ),
        ("int f(); int a = f();", "", [(1, None, "the C++ build failed")]),
    ],
)
def test_an_error_is_traced_to_the_spec(tmp_path, first, second, expected):
    (folder := tmp_path / "a: b/demo").mkdir(parents=True)
    (folder / "runtime.h").write_text(RUNTIME)
    (folder / "nodes.cpp").write_text(f'#include "runtime.h"\n{first}\n\n{second}\n')
    with pytest.raises(CompileError) as caught:
        compile_library(folder, tmp_path / "objects")
    origins = {"nodes.cpp": list(zip((2, 3), FORMULAS, strict=True))}
    findings = trace_errors(caught.value.log, folder, origins, SPEC)
    assert [(item.line, item.op) for item in findings] == [at[:2] for at in expected]
    for finding, (_, _, word) in zip(findings, expected, strict=True):
        assert word in finding.message
