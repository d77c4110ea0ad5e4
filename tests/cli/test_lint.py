import json
from pathlib import Path

import pytest

from derivgen.limits import MAX_FILE_SIZE
from tests.support.command_line import (
    derivgen,
    findings,
    in_empty_project,  # noqa: F401
    places,
    write,
)

CLEAN = "- name: sin(Tensor self) -> Tensor\n  self: grad * self.cos()\n"
ERROR = "- name: cos(Tensor self) -> Tensor\n  self: -grad * slef.sin()\n"
WARNING = "- name: total(Tensor self) -> Tensor\n  self: grad.expand(self.sizes())\n"
MENDED = WARNING.replace("expand(self.", "expand_symint(self.sym_")


@pytest.mark.parametrize(
    ("text", "flags", "status", "summary"),
    [
        (CLEAN, [], 0, "All checks passed."),
        (CLEAN, ["--strict"], 0, "All checks passed."),
        (WARNING, [], 0, "Found 1 warning. `--fix` mends 1."),
        (WARNING, ["--strict"], 1, "Found 1 warning. `--fix` mends 1."),
        (WARNING, ["--strict", "--fix"], 0, "Fixed 1 finding. All checks passed."),
        (ERROR, [], 1, "Found 1 error."),
        (ERROR + WARNING, [], 1, "Found 1 error and 1 warning. `--fix` mends 1."),
        (ERROR + WARNING, ["--fix"], 1, "Fixed 1 finding. Found 1 error."),
    ],
)
def test_status_and_summary(text, flags, status, summary):
    write(text)
    outcome = derivgen("lint", *flags)
    assert (outcome.status, outcome.stderr) == (status, f"{summary}\n")


def test_every_mistake_is_reported_in_one_run():
    write("""
        - name: ternary(Tensor self, bool flag) -> Tensor
          self: flag ? grad : -grad
        - name: untyped(self) -> Tensor
          self: grad
        - name: unparsed(Tensor self) -> Tensor
          self: grad * (self
        - name: twice(Tensor self, Tensor other) -> Tensor
          self: grad * otehr
          other: grad * slef
          third: grad
        - name: blank(Tensor self) -> Tensor
          self:
        """)
    assert [(item["line"], item["op"], item["rule"]) for item in findings()] == [
        (2, "ternary", "invalid-yaml"),
        (3, "untyped", "invalid-schema"),
        (6, "unparsed", "syntax-error"),
        (8, "twice", "unknown-name"),
        (9, "twice", "unknown-name"),
        (10, "twice", "unknown-key"),
        (12, "blank", "empty-formula"),
    ]


def test_several_files_are_reported_in_the_order_given_and_once():
    write(ERROR, "b.yaml"), write(WARNING, "a.yaml")
    found = findings("b.yaml", "--strict", "a.yaml", "b.yaml")
    assert [item["file"] for item in found] == ["b.yaml", "a.yaml"]


def test_a_missing_file_does_not_hide_the_others():
    write(ERROR)
    outcome = derivgen("lint", "gone.yaml", "derivatives.yaml", "--format", "json")
    assert outcome.status == 2
    assert outcome.stderr == "derivgen: error: gone.yaml: No such file or directory\n"
    assert [item["rule"] for item in json.loads(outcome.stdout)] == ["unknown-name"]


def test_a_missing_file_never_passes():
    write(CLEAN)
    assert "passed" not in derivgen("lint", "derivatives.yaml", "gone.yaml").stderr


@pytest.mark.parametrize(
    ("flags", "name"), [([], "<stdin>"), (["--stdin-filename", "a/b.yaml"], "a/b.yaml")]
)
def test_standard_input(flags, name):
    outcome = derivgen("lint", "-", "--format", "concise", *flags, stdin=ERROR.encode())
    assert outcome.status == 1
    assert outcome.stdout.startswith(f"{name}:2:17: error[unknown-name]")


def test_fixing_standard_input_prints_only_the_text():
    on_disk = write(WARNING)
    flags = "--fix", "--stdin-filename", on_disk
    outcome = derivgen("lint", "-", *flags, stdin=(WARNING + ERROR).encode())
    assert (outcome.status, outcome.stdout) == (1, MENDED + ERROR)
    assert "unknown-name" in outcome.stderr
    assert on_disk.read_text() == WARNING


@pytest.mark.parametrize(
    "data",
    [b"- name: \xff\n", b"[: ]", b"", b"#" * MAX_FILE_SIZE + b"\nthe end"],
    ids=len,
)
def test_fixing_standard_input_gives_back_what_it_cannot_read(data):
    outcome = derivgen("lint", "--fix", "-", stdin=data)
    assert outcome.status == 1
    assert outcome.stdout.encode(errors="surrogateescape") == data


CALLS_HELPER = (
    "- name: sinc(Tensor self) -> Tensor\n  self: sinc_backward(grad, self)\n"
)


@pytest.mark.parametrize(
    ("declaration", "rules"),
    [
        ("Tensor sinc_backward(const Tensor& grad, const Tensor& self);", []),
        ("Tensor sinc_backward(const Tensor& grad);", ["wrong-arguments"]),
        ("// Tensor sinc_backward(Tensor grad, Tensor self);", ["unknown-function"]),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_header_lists_the_helpers_that_exist(declaration, rules, encoding):
    write(CALLS_HELPER)
    assert findings() == []
    write("Tensor other(Tensor grad);", "first.h")
    write(
        f"namespace mylib {{ // é\r\n{declaration}\r\n}}".encode(encoding), "second.h"
    )
    found = findings("--header", "first.h", "--header", "second.h")
    assert [item["rule"] for item in found] == rules


def test_a_shared_helper_file_is_reported_once():
    write(
        "- name: sinc_backward(Tensor g, Tensor s) -> Tensor\n  body: g * t", "h.yaml"
    )
    write(CALLS_HELPER, "a.yaml"), write(CALLS_HELPER, "b.yaml")
    found = findings("--helpers", "h.yaml", "a.yaml", "b.yaml", "h.yaml")
    assert [(item["file"], item["rule"]) for item in found] == [
        ("h.yaml", "unknown-name")
    ]


def test_a_helper_file_is_linted_as_one():
    write("- name: twice(Tensor input) -> Tensor\n  body: input * 2", "helpers.yaml")
    assert findings("--helpers", "helpers.yaml", "./helpers.yaml") == []


def test_a_spec_sees_a_helper_file_as_fixed():
    write("- name: twice(Tensor x) -> Tensor\n  body: x * 2", "helpers.yaml")
    write("- name: double(Tensor self) -> Tensor\n  self: twice(input=grad)")
    flags = "--fix", "--unsafe-fixes", "--extend-select", "unconventional-name"
    files = "helpers.yaml", "derivatives.yaml"
    assert findings("--helpers", "helpers.yaml", *flags, *files) == []


DIALECT = """
    vendor: acme
    backward:
      - name: scale(Tensor self, AcmeMode mode, int64_t[] axes={1, 1}) -> Tensor
        version: [v1, v2]
        self: acme::scale_backward(grad, mode, axes)
      - name: scale(Tensor self, AcmeMode mode, int64_t[] axes) -> Tensor
        version: v3
        self: acme::scale_backward(grad, mode, axes)
"""
DIALECT_FLAGS = "--entries-key", "backward", "--extra-key", "version"


def test_a_dialect_needs_only_its_keys_named():
    write(DIALECT)
    assert findings(*DIALECT_FLAGS) == []
    assert "--entries-key" in findings()[-1]["help"]
    assert places("--entries-key", "backward") == [
        (4, "unknown-key"),
        (6, "duplicate-entry"),
        (7, "unknown-key"),
    ]


def test_entries_that_agree_in_an_extra_key_are_duplicates():
    write(DIALECT.replace("[v1, v2]", "v3"))
    assert places(*DIALECT_FLAGS) == [(6, "duplicate-entry")]


def test_another_release_of_aten():
    write("- name: sinc(Tensor self) -> Tensor\n  self: grad.wobble()")
    assert [item["severity"] for item in findings()] == ["warning"]
    table = "- func: wobble(Tensor self) -> Tensor\n  variants: function, method"
    write(table, "native.yaml")
    assert findings("--native-functions", "native.yaml") == []
    write(table.replace("wobble", "wiggle"), "native.yaml")
    found = findings("--native-functions", "native.yaml")
    assert [item["severity"] for item in found] == ["error"]
    write("not: [functions", "native.yaml")
    outcome = derivgen("lint", "--native-functions", "native.yaml")
    assert outcome.status == 2
    assert outcome.stderr.startswith("derivgen: error: native.yaml")


def test_lint_writes_nothing_without_fix():
    path = write(WARNING)
    derivgen("lint", "--unsafe-fixes")
    assert path.read_text() == WARNING
    assert sorted(item.name for item in Path().iterdir()) == [".git", path.name]
