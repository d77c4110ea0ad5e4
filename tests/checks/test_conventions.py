from textwrap import dedent

import pytest

from tests.checks.linting import fixed, library_form, lint, marks, rules

RULE = ["unconventional-name"]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("Tensor x, Tensor w, Tensor? b", ["x", "w", "b"]),
        ("Tensor dL_dY", ["dL_dY"]),
        ("Tensor go", ["go"]),
        ("Tensor a, Tensor b", []),
        ("Tensor input, Tensor x", []),
        ("Tensor self, int x, float w", []),
    ],
)
def test_which_names_are_reported(arguments, expected):
    text = library_form(f"f({arguments}) -> Tensor")
    assert [mark for _, mark in marks(text, RULE)] == expected
    assert rules(text) == []


def test_the_fix_renames_every_use_and_nothing_else():
    template = dedent("""
        ops:
          - name: f(Tensor NAME, Tensor max) -> Tensor  # x stays
            doc: Of x.
            forward: NAME.exp() * max
            contiguous: [NAME]
            let: {slope: "NAME.exp() /* x */"}
            NAME, max: (grad * slope * max, grad * slope)
            result: NAME_t * result + max_t * NAME_p.exp()
            samples: {NAME: "randn([2])"}
          - name: g(Tensor input) -> Tensor
            forward: f(NAME=input, max=input)
    """)
    (finding,) = lint(template.replace("NAME", "x"), RULE)
    assert not finding.fix.is_safe
    assert fixed(finding) == template.replace("NAME", "input")
    assert rules(fixed(finding), RULE) == []


@pytest.mark.parametrize(
    "keys",
    [
        {"let": {"input": "x * 2"}, "x": "grad * input"},
        {"x": "cat([grad * input * x for input in x.unbind(0)])"},
        {"x": "cat([grad * x for x in result.unbind(0)])"},
        {"x": "grad * (x"},
    ],
)
def test_no_fix_where_a_name_would_be_captured_or_missed(keys):
    findings = lint(library_form("f(Tensor x) -> Tensor", **keys), RULE)
    assert [item.fix for item in findings if item.rule in RULE] == [None]


def test_no_fix_for_a_formula_that_an_anchor_shares():
    text = """
        - name: f(Tensor x) -> Tensor
          x: &shared grad * x
        - name: g(Tensor x, Tensor input) -> Tensor
          x: *shared
    """
    assert [finding.fix for finding in lint(text, RULE)] == [None]
