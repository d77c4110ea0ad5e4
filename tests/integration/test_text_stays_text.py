"""Generated Python and folders. tests/cli/test_build.py compiles the same texts."""

import os
from pathlib import Path

import pytest

from tests.support.command_line import derivgen
from tests.support.generating import many_ops, tree_of
from tests.support.libraries import load
from tests.support.texts import TEXTS, assert_carries, entries_with, scalar

HEAD = """\
namespace: demo
helpers:
  - name: bytes_of(Tensor like, str text) -> Tensor
    python: tests.integration.test_text_stays_text:bytes_of
    cpp: bytes_of
    include: kernels.h
ops:
"""


def bytes_of(like, text):
    return like.new_tensor([*text.encode()])


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    spec = tmp_path_factory.mktemp("texts") / "texts.yaml"
    spec.write_text(HEAD + entries_with(TEXTS), encoding="utf-8")
    return load(spec, "texts", "python")


@pytest.mark.parametrize("number", range(len(TEXTS)))
def test_python_carries_docs_defaults_and_strings(library, number):
    name, text = f"text{number}", TEXTS[number]
    assert_carries(library.function(name), text)
    assert_carries(library.overload(name), text)
    assert " ".join(text.split()) in " ".join(library.function(name).__doc__.split())


@pytest.mark.parametrize("name", ['"""\n*/ #error\\', "{{ x }} $(y) ${z};", "\udcff"])
def test_the_name_of_the_spec_is_not_in_the_output(name):
    spec = Path(f"{name}.yaml")
    for path, output in ((spec, "odd"), (Path("derivatives.yaml"), "plain")):
        path.parent.mkdir(exist_ok=True)
        path.write_text(many_ops(1))
        assert derivgen("generate", path, "-o", output).status == 0
    assert tree_of("odd") == tree_of("plain")


@pytest.mark.parametrize(
    "namespace", ["..", "../out", "a/b", "a\\b", "a::b", "a\n", "a {}", "é", "a" * 300]
)
def test_a_namespace_is_only_a_name(namespace):
    Path("in_file.yaml").write_text(many_ops(1).replace("demo", scalar(namespace)))
    Path("plain.yaml").write_text(many_ops(1))
    for arguments in (["in_file.yaml"], ["plain.yaml", "--namespace", namespace]):
        result = derivgen("generate", *arguments)
        assert result.status in (1, 2)
        assert "is not valid as a namespace" in result.stderr
    assert sorted(os.listdir()) == ["in_file.yaml", "plain.yaml"]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("kernels.h", "../kernels.h"),
        ("kernels.h", "a/../../kernels.h"),
        ("kernels.h", "/usr/kernels.h"),
        ("kernels.h", 'kernels.h"\n#include "other.h'),
        ("kernels.h", "kernels.h>"),
        ("kernels.h", "kernels.h\n"),
        ("kernels.h", "kernels.h\\"),
        ("bytes_of", "f(); g"),
        ("bytes_of", "f\n#error"),
        ("tests.integration.test_text_stays_text:bytes_of", "os:system('true')"),
        ("tests.integration.test_text_stays_text:bytes_of", "..up:f"),
    ],
)
def test_a_kernel_is_named_only_by_a_name_or_a_path_that_stays_inside(old, new):
    head = HEAD.replace(f": {old}\n", f": {scalar(new)}\n")
    Path("derivatives.yaml").write_text(head + entries_with(["a"]))
    result = derivgen("generate")
    assert result.status == 1
    assert "is not valid as" in result.stderr
    assert os.listdir() == ["derivatives.yaml"]


@pytest.mark.parametrize("format", ["text", "concise", "github", "json"])
@pytest.mark.parametrize("mark", ["\0", "\x05", "\x1b[2J"])
def test_a_message_does_not_pass_control_characters_on(format, mark):
    schema = scalar(f"f(Tensor x) {mark}")
    Path("derivatives.yaml").write_text(f"- name: {schema}\n")
    result = derivgen("lint", "--format", format)
    assert "expected `->`" in result.stdout
    assert result.stdout.replace("\n", "").isprintable()
