import os
import shutil
import stat
from pathlib import Path

import pytest

from derivgen.checks.fixes import fix_all
from derivgen.diagnostics import Diagnostic, Edit, Fix
from derivgen.source import Source, Span
from tests.support.command_line import (
    derivgen,
    findings,
    in_empty_project,  # noqa: F401
    write,
)

BEFORE = """\
# Dérivées 🙂
---
-   name:   total(Tensor self) -> Tensor   # self.sizes()
    self: "grad.expand( self.sizes() )"\t
- name: pair(Tensor self, Tensor other) -> Tensor
  self: &shared >-
    grad.reshape({self.size(0),
      self.size(1)})
  other: *shared"""
AFTER = """\
# Dérivées 🙂
---
-   name:   total(Tensor self) -> Tensor   # self.sizes()
    self: "grad.expand_symint( self.sym_sizes() )"\t
- name: pair(Tensor self, Tensor other) -> Tensor
  self: &shared >-
    grad.reshape_symint({self.sym_size(0),
      self.sym_size(1)})
  other: *shared"""


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("codec", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-be"])
def test_a_fix_changes_no_other_byte(codec, mark, line_end):
    def saved(text):
        return (mark + text.replace("\n", line_end, 5)).encode(codec)

    path = write(saved(BEFORE))
    assert derivgen("lint", "--fix", "--strict").status == 0
    assert path.read_bytes() == saved(AFTER)


def test_a_file_with_nothing_to_fix_is_not_written():
    path = write(AFTER)
    before = path.stat()
    assert derivgen("lint", "--fix").stderr == "All checks passed.\n"
    assert (path.stat().st_ino, path.stat().st_mtime_ns) == (
        before.st_ino,
        before.st_mtime_ns,
    )


def test_fixes_converge_on_pytorchs_file(pytorch_derivatives):
    original = pytorch_derivatives.read_text()
    path = write(original.replace(".sym_sizes()", ".sizes()").encode())
    sizes = "--select", "non-symbolic-size"
    assert len(findings(*sizes)) > 50
    left = findings("--fix", "--unsafe-fixes")
    assert not [item for item in left if item["fix"] or item["severity"] == "error"]
    fixed = path.read_text()
    assert fixed.count("\n") == original.count("\n")
    assert findings("--fix", "--unsafe-fixes") == left
    assert path.read_text() == fixed


NAMES = """\
ops:
  - name: scale(Tensor x, Tensor w) -> Tensor
    doc: Multiplies x by w.
    forward: x * w
    x: grad * w  # x
    w: grad * x
    result: x_t * w_p + x_p * w_t
    samples: {x: "randn([2])"}
"""
RENAMED = """\
ops:
  - name: scale(Tensor input, Tensor weight) -> Tensor
    doc: Multiplies x by w.
    forward: input * weight
    input: grad * weight  # x
    weight: grad * input
    result: input_t * weight_p + input_p * weight_t
    samples: {input: "randn([2])"}
"""


def test_a_rename_needs_unsafe_fixes():
    path = write(NAMES)
    flags = "lint", "--extend-select", "unconventional-name", "--fix"
    summary = derivgen(*flags).stderr
    assert summary == "Found 2 warnings. `--fix --unsafe-fixes` mends 2.\n"
    assert path.read_text() == NAMES
    summary = derivgen(*flags, "--unsafe-fixes").stderr
    assert summary == "Fixed 2 findings. All checks passed.\n"
    assert path.read_text() == RENAMED


def test_a_waived_or_ignored_finding_is_not_fixed():
    text = BEFORE.replace("# self.sizes()", "# derivgen: ignore[non-symbolic-size]")
    path = write(text)
    derivgen("lint", "--fix", "--ignore", "non-symbolic-size")
    assert path.read_text() == text
    derivgen("lint", "--fix")
    assert path.read_text().splitlines()[3] == BEFORE.splitlines()[3]
    assert path.read_text().splitlines()[4:] == AFTER.splitlines()[4:]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("self: grad  # derivgen: ignore[unused-let]", "self: grad"),
        ("# derivgen: ignore[unused-let]\n  self: grad", "self: grad"),
        ("self: grad\n  # derivgen: ignore[unused-let]", "self: grad"),
        ("self: grad  # why  # derivgen: ignore[unused-let]", "self: grad  # why"),
        ("self: grad  # derivgen: ignore[unused-let]  # why", "self: grad  # why"),
        ("self: grad  # derivgen: ignore[unused-let, wrong-type]", "self: grad"),
        ("self: |\n    grad  # derivgen: ignore[unused-let]", "self: |\n    grad"),
        (
            "self: grad.abs()  # derivgen: ignore[unused-let, nonlinear-gradient, wrong-type]",
            "self: grad.abs()  # derivgen: ignore[nonlinear-gradient]",
        ),
        # The reason is the author's, so only an unsafe fix removes it.
        ("self: grad  # derivgen: ignore[unused-let] why", None),
    ],
)
def test_removing_an_unused_waiver(before, after):
    def spec(line):
        return f"- name: copy(Tensor self) -> Tensor\n  {line}\n".replace("\n", "\r\n")

    path = write(spec(before).encode())
    derivgen("lint", "--fix")
    assert path.read_bytes() == spec(after or before).encode()


def test_a_link_and_its_targets_mode_are_kept():
    target = write(BEFORE, "elsewhere/real.yaml")
    target.chmod(0o640)
    Path("derivatives.yaml").symlink_to(target)
    derivgen("lint", "--fix")
    assert Path("derivatives.yaml").is_symlink()
    assert target.read_text() == AFTER
    assert stat.S_IMODE(target.stat().st_mode) == 0o640


@pytest.mark.parametrize(
    ("module", "step"), [(os, "fsync"), (shutil, "copymode"), (os, "replace")]
)
def test_a_failed_write_leaves_the_file_as_it_was(module, step, monkeypatch):
    def fail(*arguments):
        raise OSError(28, "No space left on device")

    path = write(BEFORE, "specs/derivatives.yaml")
    monkeypatch.setattr(module, step, fail)
    outcome = derivgen("lint", "--fix", path)
    assert outcome.status == 2
    assert outcome.stderr == f"derivgen: error: {path}: No space left on device\n"
    assert path.read_text() == BEFORE
    assert list(path.parent.iterdir()) == [path]


def checker(*rules):
    """Each rule is a word to find, its replacement or None, and a severity."""

    def check(data):
        source = Source("words", data.decode())
        found = []
        for word, replacement, severity in rules:
            if (start := source.text.find(word)) >= 0:
                span = Span(source, start, start + len(word))
                fix = replacement and Fix((Edit(span, replacement),))
                op = f"line{source.position(start)[0]}"
                found.append(Diagnostic("rule", word, span, op, severity, fix=fix))
        return source, found

    return check


def test_overlapping_fixes_take_turns():
    check = checker(("ab", "Xb", "warning"), ("bc", "YZ", "warning"))
    assert fix_all(b"abc", check, False) == (b"XYZ", [], 2)


def test_a_fix_that_adds_an_error_is_refused_for_its_entry_alone():
    check = checker(("a", "!", "warning"), ("b", "c", "warning"), ("!", None, "error"))
    fixed = fix_all(b"a\n\nb", check, False)
    assert (fixed.data, fixed.num_fixed) == (b"a\n\nc", 1)
    assert [item.message for item in fixed.diagnostics] == ["a"]
