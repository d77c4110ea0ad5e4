"""One project, compiled once. Each test then edits it, and puts it back."""

import json
import re
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.command_line import ROOT, derivgen
from tests.support.generating import edit, run, tree_of
from tests.support.libraries import quick_compiler
from tests.support.texts import TEXTS, entries_with

pytestmark = pytest.mark.cpp
HEAD = """\
namespace: built
helpers:
  - name: bytes_of(Tensor like, str text) -> Tensor
    cpp: bytes_of
    include: kernels.h
  - name: twice(Tensor input) -> Tensor
    cpp: twice
    include: kernels.h
ops:
  - name: scale(Tensor input) -> Tensor
    forward: input * 2
    input: twice(grad)
"""
HEADER = """\
#pragma once
#include <ATen/core/Tensor.h>
at::Tensor bytes_of(const at::Tensor& like, std::string_view text);
at::Tensor twice(const at::Tensor& input);
"""
# It also shows that the public header, with its docs, compiles.
SOURCE = """\
#include <ATen/ops/tensor.h>
#include <built/built.h>
#include <kernels.h>
at::Tensor bytes_of(const at::Tensor& like, std::string_view text) {
  return at::tensor(std::vector<uint8_t>(text.begin(), text.end())).to(like.dtype());
}
at::Tensor twice(const at::Tensor& input) { return input.mul(2); }
"""
FLAGS = "--debug", "--no-fuse", "-I", "include"
SPEC = Path("derivatives.yaml")


@pytest.fixture(scope="module")
def first_build(tmp_path_factory):
    folder = tmp_path_factory.mktemp("my project")
    (folder / "include").mkdir()
    (folder / "include/kernels.h").write_text(HEADER)
    (folder / "kernels.cpp").write_text(SOURCE)
    (folder / SPEC).write_text(HEAD + entries_with(TEXTS), encoding="utf-8")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("CXX", quick_compiler())
        outcome = build()
    assert outcome.status == 0, outcome.stderr
    return folder, outcome


@pytest.fixture
def project(first_build, monkeypatch):
    monkeypatch.chdir(first_build[0])
    monkeypatch.setenv("CXX", quick_compiler())
    text = SPEC.read_bytes()
    yield first_build[0]
    SPEC.write_bytes(text)


def build(*flags):
    return derivgen("build", *FLAGS, "--source", "kernels.cpp", *flags)


def compiled_by(outcome):
    return re.findall(r"(?m)^\[\d+/\d+\] compile (.*)", outcome.stderr)


def run_with(outcome, code):
    library = outcome.stdout.splitlines()[-1]
    prelude = f"import torch; torch.ops.load_library({library!r})\n"
    return run(sys.executable, "-c", prelude + code, cwd=ROOT)


def test_it_shows_progress_and_ends_with_the_library(first_build):
    folder, outcome = first_build
    assert outcome.stdout == f"{folder}/build/derivgen/debug/built/libbuilt.so\n"
    sources = [path.name for path in folder.rglob("*.cpp")]
    # The runtime comes from the cache, unless this is the first build of the run.
    assert sorted({*compiled_by(outcome), "runtime.cpp"}) == sorted(sources)
    assert "warning" not in outcome.stderr
    assert not (folder / "generated").exists()


def test_the_library_carries_docs_defaults_and_strings_as_text(first_build):
    code = (
        "from tests.support.texts import TEXTS, assert_carries\n"
        "for number, text in enumerate(TEXTS):\n"
        "    assert_carries(getattr(torch.ops.built, f'text{number}'), text)\n"
        "print(number + 1)"
    )
    assert int(run_with(first_build[1], code)) == len(TEXTS)


def test_a_comment_compiles_nothing_and_a_deleted_output_returns(project, first_build):
    (deleted := Path("build/derivgen/cpp/built/CMakeLists.txt")).unlink()
    edit(SPEC, "\nops:\n", "\n# A comment.\nops:\n")
    outcome = build()
    assert (outcome.stdout, compiled_by(outcome)) == (first_build[1].stdout, [])
    assert "link" not in outcome.stderr
    assert deleted.exists()


def test_a_kernel_that_no_source_defines_is_traced_to_its_helper(project):
    outcome = derivgen("build", *FLAGS, "--format", "json")
    assert outcome.status == 1
    findings = json.loads(outcome.stdout)
    assert [(item["rule"], item["line"]) for item in findings] == [
        ("compile-error", 3),
        ("compile-error", 6),
    ]
    assert "no source defines `twice`" in findings[1]["message"]


def test_a_compiler_error_is_traced_and_its_mend_compiles_one_file(project):
    # The spec's schema of `wrong` does not fit the header's `twice`.
    helper = "  - {name: 'wrong(Tensor a, Tensor b) -> Tensor', cpp: twice, "
    helper += "include: kernels.h, differentiable: true}\n"
    edit(SPEC, "\nops:\n", f"\n{helper}# A comment.\nops:\n")
    edit(SPEC, "twice(grad)", "wrong(grad, input)")
    outcome = build()
    assert (outcome.status, outcome.stdout) == (1, "")
    assert outcome.stderr.count("error[compile-error]: the C++ does not compile") == 1
    assert "--> derivatives.yaml:14:12" in outcome.stderr
    edit(SPEC, "wrong(grad, input)", "twice(grad) * 3")
    outcome = build()
    assert len(compiled_by(outcome)) == 1
    code = (
        "input = torch.ones((), requires_grad=True)\n"
        "print(torch.autograd.grad(torch.ops.built.scale(input), input)[0].item())"
    )
    assert float(run_with(outcome, code)) == 6


@pytest.mark.parametrize(
    ("flags", "variables", "message"),
    [
        ([], {"CXX": "no-such++"}, "the C++ compiler `no-such++` was not found"),
        (["--source", "missing.cpp"], {}, "the source missing.cpp is not a file"),
        (["--source", SPEC], {}, "is not a C++ file"),
        (["-I", "missing"], {}, "the include folder missing is not a folder"),
    ],
)
def test_what_is_missing_is_named_first(tmp_path, flags, variables, message):
    shutil.copy(ROOT / SPEC, tmp_path)
    said = run("derivgen", "build", *flags, cwd=tmp_path, status=2, **variables)
    assert message in said
    assert list(tree_of(tmp_path)) == [SPEC.name]
