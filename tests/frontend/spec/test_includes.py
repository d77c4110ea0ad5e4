import json
from pathlib import Path

import pytest

from derivgen import api
from tests.support.command_line import (
    derivgen,
    findings,
    in_empty_project,  # noqa: F401
    write,
)

ROOT = """
    namespace: demo
    include: [ops/losses.yaml, shared.yaml]
    helpers:
      - name: twice(Tensor input) -> Tensor
        body: input * 2
    ops:
      - name: double(Tensor input) -> Tensor
        forward: twice(input)
        input: twice(grad)
"""
LOSSES = """
    include: ../shared.yaml
    ops:
      - name: loss(Tensor input) -> Tensor
        forward: squared(input)
        input: grad * twice(input)
"""
SHARED = """
    helpers:
      - name: squared(Tensor input) -> Tensor
        body: input * input
"""


@pytest.fixture(autouse=True)
def project(in_empty_project):  # noqa: F811
    write(ROOT)
    write(LOSSES, "ops/losses.yaml")
    write(SHARED, "shared.yaml")


def places(*argv):
    return [(item["file"], item["line"], item["rule"]) for item in findings(*argv)]


def test_the_files_are_one_library(tmp_path):
    import torch

    from tests.support.libraries import make, open_library

    assert findings() == []
    path = make(tmp_path / "derivatives.yaml", "included", "python", output=tmp_path)
    library = open_library("python", "included", path)
    input = torch.tensor(3.0, requires_grad=True)
    library.module.loss(library.module.double(input)).backward()
    assert input.grad == 24


def test_paths_do_not_depend_on_the_working_folder(monkeypatch):
    monkeypatch.chdir("ops")
    assert [op.name for op in api.load("../derivatives.yaml").ops] == ["loss", "double"]


def test_a_finding_has_its_own_file_and_line():
    write(LOSSES.replace("twice(input)", "twice(inptu)"), "ops/losses.yaml")
    expected = [("ops/losses.yaml", 5, "unknown-name")]
    assert places() == expected
    # As a hook names it: alone, or with the spec.
    assert places("ops/losses.yaml") == expected
    assert places("ops/losses.yaml", "derivatives.yaml", "shared.yaml") == expected
    assert places("--also-spec") == expected
    assert places("shared.yaml") == []


def test_an_editor_s_unsaved_text_is_checked_within_the_spec():
    text = Path("ops/losses.yaml").read_bytes().replace(b"grad *", b"gard *")
    argv = ["lint", "-", "--stdin-filename", "ops/losses.yaml", "--format", "json"]
    found = json.loads(derivgen(*argv, stdin=text).stdout)
    assert [(item["line"], item["rule"]) for item in found] == [(5, "unknown-name")]


@pytest.mark.parametrize("named", ["derivatives.yaml", "ops/losses.yaml"])
def test_waivers_and_fixes_work_in_an_included_file(named):
    needed = "grad.abs() * twice(input)  # derivgen: ignore[nonlinear-gradient]"
    fixed = LOSSES.replace("grad * twice(input)", needed)
    waiver = "squared(input)  # derivgen: ignore[unsafe-in-place]"
    before = write(fixed, "ops/losses.yaml").read_bytes(), write(ROOT).read_bytes()
    write(fixed.replace("squared(input)", waiver), "ops/losses.yaml")
    assert places(named) == [("ops/losses.yaml", 4, "unused-waiver")]
    assert "Fixed 1 finding. All checks" in derivgen("lint", "--fix", named).stderr
    paths = "ops/losses.yaml", "derivatives.yaml"
    assert tuple(Path(path).read_bytes() for path in paths) == before


def test_a_rename_that_another_file_would_miss_is_not_offered():
    write(SHARED.replace("input", "x"), "shared.yaml")
    write(LOSSES.replace("squared(input)", "squared(x=input)"), "ops/losses.yaml")
    (finding,) = api.check("derivatives.yaml", extend_select="unconventional-name")
    assert finding.fix is None


def test_the_depfile_names_every_file():
    assert derivgen("generate", "--target", "cpp", "--depfile", "out.d").status == 0
    inputs = Path("out.d").read_text().partition(":")[2]
    assert all(name in inputs for name in ("losses.yaml", "shared.yaml"))


@pytest.mark.parametrize(
    ("shared", "rule", "words"),
    [
        ("include: derivatives.yaml", "invalid-include", "shared.yaml -> derivatives"),
        ("include: [shared.yaml]", "invalid-include", "shared.yaml -> shared.yaml"),
        ("include: shaerd.yaml", "invalid-include", "did you mean `shared.yaml`"),
        ("include: ops", "invalid-include", "there is no file `ops`"),
        ("include: ops/*.yaml", "invalid-include", "takes no pattern"),
        ("include: ops\\losses.yaml", "invalid-include", "write `/`"),
        ('include: "a\\0b"', "invalid-include", "there is no file"),
        ("include: [[a]]", "invalid-spec", "must be text"),
        ("namespace: other", "invalid-include", "has the namespace `other`"),
        ("ops: {name: loss(Tensor input) -> Tensor}", "duplicate-entry", "twice"),
    ],
)
def test_a_mistake_is_one_clear_error(shared, rule, words):
    write(f"{SHARED}    {shared}\n", "shared.yaml")
    (finding,) = api.check("derivatives.yaml")
    assert finding.rule == rule
    assert words in f"{finding.message} {finding.help}"
    assert derivgen("generate").status == 1 and not Path("generated").exists()


def test_a_bare_list_is_refused():
    write("- name: f(Tensor input) -> Tensor\n", "shared.yaml")
    assert ("ops/losses.yaml", 1, "invalid-include") in places()


def test_a_long_chain_is_refused():
    for number in range(60):
        write(f"include: {number + 1}.yaml", f"{number}.yaml")
    assert places("0.yaml") == [("50.yaml", 1, "limit-exceeded")]


def test_include_may_still_be_a_dialect_s_own_key():
    write("include: [kernels.h]\nops: []\n")
    assert findings("--extra-key", "include") == []


def test_replacing_another_spec_s_output_warns():
    def generate(names, *argv):
        entry = "- name: {}(Tensor x) -> Tensor\n  forward: x * 2\n"
        text = "namespace: demo\nops:\n" + "".join(map(entry.format, names))
        outcome = derivgen("generate", write(text, "b.yaml"), "--target", "cpp", *argv)
        assert outcome.status == 0
        return outcome.stderr

    assert api.generate("derivatives.yaml", targets="cpp") == []
    assert "removes `double`, `loss`" in generate("abc")
    # These are edits of one spec.
    assert generate("abd") == generate("abdefgh") == generate("ab") == ""
    assert generate("ab", "--op", "a") == generate("ab", "--op", "b") == ""
    (warning,) = api.generate("derivatives.yaml", targets="cpp")
    assert (warning.rule, warning.severity) == ("replaced-output", "warning")
    assert generate("abc", "--ignore", "replaced-output") == ""
