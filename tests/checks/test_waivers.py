import pytest

from tests.support.command_line import (
    derivgen,
    findings,
    in_empty_project,  # noqa: F401
    places,
    write,
)

WAIVER = "# derivgen: ignore[nonlinear-gradient]"
# Each number is a place for a comment. The formulas are on lines 5, 9 and 13.
LAYOUT = """\
ops:
  {1}
  - name: first(Tensor a, Tensor b) -> Tensor  {2}
    {3}
    a: grad.abs()  {4}
    forward: a + b  {5}
    b: >  {6}
      b *
      grad.abs()
    {7}
  - name: second(Tensor a) -> Tensor
    forward: a.clone()
    a: grad.abs()  {8}
"""


def with_comment(place, comment=WAIVER):
    return LAYOUT.format(*(comment if at == place else "" for at in range(9)))


@pytest.mark.parametrize(
    ("place", "left"),
    [
        (0, [5, 9, 13]),
        (1, [13]),
        (2, [13]),
        (3, [9, 13]),
        (4, [9, 13]),
        (6, [5, 13]),
        (7, [13]),
        (8, [5, 9]),
    ],
)
def test_what_a_waiver_covers(place, left):
    write(with_comment(place))
    assert places() == [(line, "nonlinear-gradient") for line in left]


def test_a_waiver_on_another_key_is_unused():
    write(with_comment(5))
    assert places("--select", "unused-waiver") == [(6, "unused-waiver")]
    assert len(places("--select", "nonlinear-gradient")) == 3


@pytest.mark.parametrize(
    "comment",
    [
        "#derivgen:ignore[nonlinear-gradient]",
        "# derivgen: ignore [ nonlinear-gradient ] it clips on purpose",
        "# clips  # derivgen: ignore[nonlinear-gradient]  # yamllint disable-line",
        "# derivgen: ignore[missing-formula, nonlinear-gradient]",
    ],
)
def test_spellings(comment):
    write(with_comment(8, comment))
    assert places() == [(5, "nonlinear-gradient"), (9, "nonlinear-gradient")]


def entry(formula, doc="Clips."):
    keys = f"doc: {doc}\n    forward: a + b\n    a: {formula}\n    b: grad"
    return write(f"ops:\n  - name: clip(Tensor a, Tensor b) -> Tensor\n    {keys}\n")


@pytest.mark.parametrize(
    "formula",
    [
        f"|\n      grad.abs()  {WAIVER}\n      * 2",
        f"|\n      {WAIVER}\n      grad.abs()",
        f"|\n      grad.abs()\n      {WAIVER}",
        f"grad.abs()\n      * 2  {WAIVER}",
        f"\n      {WAIVER}\n      grad.abs()",
    ],
)
def test_a_waiver_covers_a_whole_formula_and_no_more(formula):
    path = entry(formula)
    assert findings() == []
    path = write(path.read_text().replace("b: grad", "b: grad.exp()"))
    assert places() == [(len(path.read_text().splitlines()), "nonlinear-gradient")]


@pytest.mark.parametrize(
    "doc", [f'"a {WAIVER}"', f"|\n      {WAIVER}", f">\n      a {WAIVER}"]
)
def test_text_is_no_waiver(doc):
    entry("grad.abs()", doc)
    assert [item["rule"] for item in findings()] == ["nonlinear-gradient"]


def test_a_waiver_at_an_alias_is_for_its_own_entry():
    write(f"""
        - name: first(Tensor self) -> Tensor
          self: &clipped grad.abs()
        - name: second(Tensor self) -> Tensor
          self: *clipped  {WAIVER}
        """)
    assert [item["op"] for item in findings()] == ["first"]


@pytest.mark.parametrize(
    ("comment", "message", "help"),
    [
        (WAIVER, "there is no `nonlinear-gradient` finding here to waive", "remove"),
        ("# derivgen: ignore", "this waiver names no rule", "ignore[RULE]"),
        ("# derivgen: ignore[]", "this waiver names no rule", "ignore[RULE]"),
        ("# derivgen: ignore[unused_let]", "there is no rule", "`unused-let`"),
    ],
)
def test_an_unused_waiver_is_a_warning(comment, message, help):
    entry(f"grad  {comment}")
    [found] = findings()
    assert (found["rule"], found["severity"]) == ("unused-waiver", "warning")
    assert (found["line"], found["op"]) == (5, "clip")
    assert found["message"].startswith(message)
    assert help in found["help"]


@pytest.mark.parametrize(
    "rules", ["wrong-gradient", "missing-formula", "unused-let, unused-waiver"]
)
def test_a_waiver_that_another_run_may_need_is_not_unused(rules):
    entry(f"grad  # derivgen: ignore[{rules}]")
    assert findings() == []


def test_the_waiver_of_an_ignored_rule_is_still_used():
    entry(f"grad.abs()  {WAIVER}")
    assert findings("--ignore", "nonlinear-gradient") == []


@pytest.mark.parametrize(
    ("body", "rule"), [("a.abs(", "syntax-error"), ("a ? b : c", "invalid-yaml")]
)
def test_an_error_elsewhere_does_not_make_a_waiver_look_unused(body, rule):
    write(f"""
        helpers:
          - name: clipped(Tensor a) -> Tensor
            body: {body}
        ops:
          - name: clip(Tensor a) -> Tensor
            a: clipped(grad)  {WAIVER}
        """)
    assert places() == [(3, rule)]


def test_invalid_yaml_cannot_be_waived_or_ignored():
    entry("a ? b : c  # derivgen: ignore[invalid-yaml]")
    assert places("--ignore", "invalid-yaml") == [(5, "invalid-yaml")]


def test_generate_honours_the_waiver_of_a_judgement():
    flags = "generate", "--namespace", "waived", "--target", "python"
    entry("grad.abs()")
    assert derivgen(*flags).status == 1
    entry(f"grad.abs()  {WAIVER}")
    assert derivgen(*flags).status == 0


@pytest.mark.parametrize(
    ("comment", "flags"),
    [("# derivgen: ignore[unknown-name]", []), ("", ["--ignore", "unknown-name"])],
)
def test_generate_refuses_a_formula_with_no_meaning(comment, flags):
    entry(f"grad * c  {comment}")
    assert findings(*flags) == []
    outcome = derivgen("generate", "--namespace", "waived", *flags)
    assert outcome.status == 1
    assert "`unknown-name` cannot be waived or ignored" in outcome.stderr
