import pytest

from derivgen.checks.registry import RULES
from tests.support.command_line import (
    derivgen,
    in_empty_project,  # noqa: F401
    write,
)

SPEC = """
    namespace: mylib
    ops:
      - name: scale.Tensor(Tensor input, Tensor factor) -> Tensor
        doc: "Scales. \\e[2J"
        input: grad * factor
      - name: scale.Scalar(Tensor input, float factor) -> Tensor
        input: grad * factor
      - name: broken(Tensor input) -> Tensor
        input: grad * inptu
      - name: untyped(input) -> Tensor
      - name: caller(Tensor input) -> Tensor
        input: grad * broken(input)
"""


def test_without_a_name_every_rule_is_listed():
    lines = derivgen("explain").stdout.splitlines()
    assert [line.split()[0].rstrip(":") for line in lines if line[:1] == " "] == [
        *RULES
    ]
    assert "  missing-formula (opt-in): A tensor argument with no formula." in lines


def test_a_rule_needs_no_spec():
    for name, rule in RULES.items():
        assert derivgen("explain", name) == (0, f"# {name}\n\n{rule.doc}", "")


@pytest.mark.parametrize(
    ("name", "nodes"),
    [
        ("scale.Scalar", ["ScaleBackward1"]),
        ("mylib::scale.Tensor", ["ScaleBackward0"]),
        ("scale", ["ScaleBackward0", "ScaleBackward1"]),
    ],
)
def test_an_op_is_explained_whatever_is_wrong_with_the_others(name, nodes):
    status, stdout, stderr = derivgen("explain", name, write(SPEC, "ops.yaml"))
    assert (status, stderr) == (0, "")
    assert [line for line in stdout.splitlines() if "Backward" in line] == nodes
    assert "\x1b" not in stdout


@pytest.mark.parametrize(
    ("name", "finding"),
    [
        ("broken", "error[unknown-name]: `inptu` is not defined here"),
        ("untyped", "error[invalid-schema]: this signature has no types"),
        ("caller", "warning[cannot-generate]: `caller` is left out: it calls `broken`"),
    ],
)
def test_a_broken_op_gives_its_own_findings(name, finding):
    write(SPEC)
    status, stdout, stderr = derivgen("explain", name)
    assert (status, stdout) == (1, "")
    assert stderr.startswith(finding)
    assert stderr.count("-->") == 1


def test_an_op_that_no_back_end_can_write(pytorch_derivatives):
    status, stdout, stderr = derivgen("explain", "sparse_mask", pytorch_derivatives)
    assert (status, stdout) == (1, "")
    assert stderr.count("the helper `sparse_mask_backward` is not defined") == 1
    assert "--keep-going" not in stderr


def test_two_entries_of_one_name():
    entry = "- {{name: copy(Tensor self) -> Tensor, self: grad, version: {}}}\n"
    write(entry.format(1) + entry.format(2))
    status, stdout, stderr = derivgen("explain", "copy", "--extra-key", "version")
    assert (status, stdout) == (1, "")
    assert "two entries have that name" in stderr


def test_invalid_yaml_is_reported():
    write(SPEC.replace("grad * inptu", "a ? b : c"))
    status, _, stderr = derivgen("explain", "scale")
    assert status == 1
    assert "error[invalid-yaml]" in stderr


@pytest.mark.parametrize(
    ("name", "has_spec", "message"),
    [
        ("scael", True, "derivatives.yaml has no such op; did you mean `scale`?"),
        ("unused_let", True, "did you mean `unused-let`?"),
        ("unused_let", False, "did you mean `unused-let`?"),
        ("zzz", False, "there is no derivatives.yaml to find an op in"),
    ],
)
def test_an_unknown_name(name, has_spec, message):
    if has_spec:
        write(SPEC)
    status, _, stderr = derivgen("explain", name)
    assert status == 2
    assert message in stderr
