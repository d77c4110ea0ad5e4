"""The examples of docs/spec.md and docs/formulas.md are true."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import derivgen
from derivgen.frontend.spec.entry_reader import _OPTIONS
from derivgen.frontend.spec.helpers import _KEYS
from tests.frontend.resolve.resolving import (
    ARGUMENTS,
    FORMS,
    mistake_in,
    show,
    structure,
    value_of,
)

DOCS = Path(__file__).parents[3] / "docs"
SPEC = (DOCS / "spec.md").read_text(encoding="utf-8")
FORMULAS = (DOCS / "formulas.md").read_text(encoding="utf-8")
EXAMPLES = re.findall(r"(?s)```yaml\n(.*?)```", SPEC + FORMULAS)


def table(page, title):
    """The first table under a heading: for each row, the code in each cell."""
    text = re.search(r"(?m)(^\|.*\n)+", page.partition(f"## {title}\n")[2])[0]
    return [
        [re.findall(r"`(.*?)`", cell) for cell in line.split("|")[1:-1]]
        for line in text.splitlines()[2:]
    ]


@pytest.mark.parametrize("number", range(len(EXAMPLES)))
def test_a_spec_generates_with_no_warning(tmp_path, number):
    path = tmp_path / "spec.yaml"
    path.write_text(EXAMPLES[number])
    assert derivgen.generate(path, tmp_path / "generated", namespace="example") == []


@pytest.mark.slow
def test_the_examples_have_right_gradients(tmp_path):
    # One process verifies them all, in PyTorch form. The kernel's library is made up.
    specs = [yaml.safe_load(text) for text in EXAMPLES if "python:" not in text]
    specs = [spec if isinstance(spec, dict) else {"ops": spec} for spec in specs]
    ops = [op | {"complex": False} for spec in specs for op in spec["ops"]]
    helpers = [helper for spec in specs for helper in spec.get("helpers", ())]
    (tmp_path / "derivatives.yaml").write_text(json.dumps(ops))
    (tmp_path / "helpers.yaml").write_text(json.dumps(helpers))
    command = "derivgen verify --namespace example --helpers helpers.yaml --format json --quick"
    output = subprocess.check_output(
        [sys.executable, "-m", *command.split()], cwd=tmp_path
    )
    assert json.loads(output) == []


def test_every_key_is_described():
    def keys(title):
        return {key for row in table(SPEC, title) for key in row[0]} - {"a, b"}

    assert keys("Entries") == {"name", "dispatch", *_OPTIONS}
    assert keys("Helpers") == set(_KEYS)


def test_the_examples_are_for_the_stated_arguments():
    assert f"```\n{ARGUMENTS}\n```" in FORMULAS


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("row", table(FORMULAS, "Spellings"), ids=lambda row: row[1][0])
def test_both_sides_are_one_formula(form, row):
    (cpp,), (python,) = row
    assert structure(value_of(cpp, form)) == structure(value_of(python, form))


@pytest.mark.parametrize(
    "row", table(FORMULAS, "Where the languages disagree"), ids=lambda row: row[0][0]
)
def test_each_reading_of_an_ambiguous_formula(row):
    (formula,), (as_cpp,), (as_python,) = row
    assert mistake_in(formula).rule == "ambiguous-operator"
    in_cpp = show(value_of(formula, "pytorch")).replace("truncating_divide", "//")
    assert in_cpp == show(value_of(as_cpp)) != show(value_of(as_python))


def test_each_function_resolves():
    formulas = [
        formula for row in table(FORMULAS, "What you can write") for formula in row[1]
    ]
    assert len(formulas) > 30
    for formula in formulas:
        # A `let` cannot hold options, so they go to a call.
        whole = f"at::zeros({{2}}, {formula})" if "options" in formula else formula
        assert "unknown(" not in show(value_of(whole))
