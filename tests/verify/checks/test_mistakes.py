"""Every kind of mistake is found on its own line, and no right formula is reported."""

import re

import pytest

import derivgen
from tests.verify.verifying import SPECS, WITHOUT_LINT, verify

MISTAKES = SPECS / "mistakes.yaml"
SOUND = SPECS / "sound.yaml"


def expected_findings():
    findings, op = {}, None
    for number, line in enumerate(MISTAKES.read_text().splitlines(), 1):
        if name := re.match(r"  - name: (\w+)", line):
            op = name[1]
        elif rule := re.search(r"\S  # ([a-z-]+)$", line):
            findings[op] = ("error", rule[1], number)
    return findings


def names_in(spec):
    return [op.name for op in derivgen.load(spec).ops]


@pytest.fixture(scope="module")
def mistakes():
    return verify(MISTAKES, *WITHOUT_LINT)


@pytest.fixture(scope="module")
def sound():
    return verify(SOUND, *WITHOUT_LINT)


@pytest.mark.parametrize("op", names_in(MISTAKES))
def test_a_mistake_is_reported_once_on_its_line(mistakes, op):
    found = [(item["severity"], item["rule"], item["line"]) for item in mistakes.of(op)]
    assert found == [expected_findings()[op]]
    assert mistakes.table[op]["result"] == "FAILED"


@pytest.mark.parametrize("op", names_in(SOUND))
def test_a_right_formula_passes(sound, op):
    assert sound.of(op) == []
    assert sound.table[op]["result"] == "passed"


def test_exit_status(mistakes, sound):
    assert (mistakes.status, sound.status) == (1, 0)


@pytest.mark.parametrize(
    ("op", "column"),
    [
        ("third_digit", "gradient"),
        ("no_conjugate", "complex"),
        ("detached_result", "second"),
        ("tangent_term", "tangent"),
        ("distance", "nan"),
        ("viewed_input", "strides"),
        ("crossed_mask", "subsets"),
        ("writes_gradient", "writes"),
    ],
)
def test_the_table_marks_the_one_check_that_failed(mistakes, op, column):
    failed = [name for name, cell in mistakes.table[op].items() if cell == "FAILED"]
    assert failed == [column, "result"]


def test_a_failure_shows_the_smallest_input_and_both_values(mistakes):
    [finding] = mistakes.of("swapped_floats")
    _, evidence, inputs, _ = finding["message"].split("\n")
    pattern = r"inputs: x=tensor\(\[(-?\d)\]\), a=(.*), b=(.*), grad=tensor\(\[1\]\)"
    x, a, b = map(float, re.fullmatch(pattern, inputs).groups())
    pattern = r"at x\[0\]: expected (.*) \(finite differences\), actual (.*)"
    expected, actual = map(float, re.fullmatch(pattern, evidence).groups())
    assert expected == pytest.approx(a + 2 * b * x)
    assert actual == pytest.approx(b + 2 * a * x)
    assert 1.0 in (a, b)  # Only one of them has to differ from its default.


def test_shrinking_keeps_what_the_failure_needs(mistakes):
    message = mistakes.of("viewed_input")[0]["message"]
    assert "when `x` is transposed" in message
    assert re.search(r"x=tensor\(\[\[-?\d, -?\d\], \[-?\d, -?\d\]\]\)", message)
    assert "x=empty([0" in mistakes.of("no_empty")[0]["message"]
    assert "index=tensor([2, 0, 2])" in mistakes.of("repeated_index")[0]["message"]


def test_checks_that_ran_and_checks_that_could_not(sound):
    assert set(sound.table["product"].values()) == {"ok", "skipped", "passed"}
    assert sound.table["product"]["tangent"] == "skipped"
    assert "product: tangent: sound::product has no forward-mode formula" in sound.text
    assert sound.table["rectify"]["complex"] == "-"
    assert sound.table["only_complex"]["gradient"] == "-"
    assert sound.table["made_contiguous"]["second"] == "skipped"
    assert "is opaque" in sound.text
    assert sound.table["halved"]["second"] == sound.table["halved"]["tangent"] == "ok"
