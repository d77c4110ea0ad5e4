import pytest

from derivgen.checks.registry import RULES
from derivgen.checks.selection import JUDGEMENTS
from tests.support.command_line import (
    derivgen,
    findings,
    in_empty_project,  # noqa: F401
    write,
)

SPEC = """
    - name: total(Tensor self, Tensor other) -> Tensor
      self: grad.expand(self.sizes())
    - name: cos(Tensor self) -> Tensor
      self: grad * slef
"""
SIZE, NAME, MISSING = "non-symbolic-size", "unknown-name", "missing-formula"


@pytest.mark.parametrize(
    ("flags", "rules"),
    [
        ([], [SIZE, NAME]),
        (["--select", NAME], [NAME]),
        (["--select", f"{NAME}, {MISSING}"], [MISSING, NAME]),
        (["--select", NAME, "--select", SIZE], [SIZE, NAME]),
        (["--select", NAME, "--extend-select", MISSING], [MISSING, NAME]),
        (["--extend-select", MISSING], [MISSING, SIZE, NAME]),
        (["--ignore", f"{SIZE},{NAME}"], []),
        (["--extend-select", MISSING, "--ignore", MISSING], [SIZE, NAME]),
    ],
)
def test_selection(flags, rules):
    write(SPEC)
    assert [item["rule"] for item in findings(*flags)] == rules


def test_select_does_not_pass_what_it_could_not_check():
    write(SPEC.replace("self.sizes())", "self.sizes()"))
    assert [item["rule"] for item in findings("--select", SIZE)] == ["syntax-error"]


@pytest.mark.parametrize("flag", ["--select", "--extend-select", "--ignore"])
def test_a_misspelt_rule_is_a_wrong_call(flag):
    write(SPEC)
    message = "there is no rule `unknown_name`; did you mean `unknown-name`?"
    assert derivgen("lint", flag, "unknown_name") == (
        2,
        "",
        f"derivgen: error: {message}\n",
    )


def test_every_judgement_is_a_rule():
    assert JUDGEMENTS.issubset(RULES)
