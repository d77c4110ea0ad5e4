"""What only a run without `--quick` finds, and what it must leave alone."""

import re

import pytest

import derivgen
from tests.support.libraries import quick_compiler
from tests.verify.verifying import SPECS, verify, write

pytestmark = pytest.mark.slow
MISTAKES = SPECS / "deep_mistakes.yaml"
SOUND = SPECS / "deep_sound.yaml"
DOUBTS = SPECS / "deep_doubts.yaml"


def expected_findings(spec):
    """By op. A comment on a helper's line names the op that calls it."""
    findings, op = {}, None
    for number, line in enumerate(spec.read_text().splitlines(), 1):
        if name := re.match(r"  - name: (\w+)", line):
            op = name[1]
        if found := re.search(r"\S  # (?:(\w+) )?([a-z-]+): (.*)$", line):
            findings[found[1] or op] = (found[2], number, found[3])
    return findings


def names_in(spec):
    return [op.name for op in derivgen.load(spec).ops]


@pytest.fixture(scope="module")
def mistakes():
    return verify(MISTAKES, is_quick=False)


@pytest.fixture(scope="module")
def sound():
    return verify(SOUND, is_quick=False)


@pytest.fixture(scope="module")
def doubts():
    return verify(DOUBTS, "--timeout", 3, is_quick=False)


@pytest.mark.parametrize("op", names_in(MISTAKES))
def test_a_mistake_is_an_error_that_names_its_cause(mistakes, op):
    rule, line, words = expected_findings(MISTAKES)[op]
    [error] = [item for item in mistakes.of(op) if item["severity"] == "error"]
    assert (error["rule"], error["line"]) == (rule, line)
    assert words in error["message"]
    assert "\ninputs: " in error["message"]
    assert error["message"].endswith(f"--op {op} --seed 0")


@pytest.mark.cpp
def test_an_overflow_that_a_fused_loop_hides_is_found(tmp_path, monkeypatch):
    monkeypatch.setenv("CXX", quick_compiler())
    spec = """
        namespace: hidden_overflow
        ops:
          - name: squared(Tensor a, Tensor b) -> Tensor
            forward: a / b
            a: grad / b
            b: -grad * a * (b * b).reciprocal()
            samples: {a: [0.001], b: [0.003]}
          - name: declared(Tensor a, Tensor b) -> Tensor
            forward: a / b
            a: grad / b
            b: -grad * a * (b * b).reciprocal()
            shapes: {a: [N], b: [N]}
            samples: {a: [0.001], b: [0.003]}
          - name: divided_twice(Tensor a, Tensor b) -> Tensor
            forward: a / b
            a: grad / b
            b: -grad * (a / b) / b
            samples: {a: [0.001], b: [0.003]}
    """
    run = verify(write(tmp_path / "spec.yaml", spec), "--target", "cpp", is_quick=False)
    errors = [item for item in run.diagnostics if item["severity"] == "error"]
    assert [error["op"] for error in errors] == ["squared", "declared"]
    for error in errors:
        assert error["rule"] == "intermediate-overflow"
        assert (
            "no fused kernel and `create_graph=True`: `reciprocal`" in error["message"]
        )


def test_quick_keeps_to_the_basic_checks():
    run = verify(MISTAKES, "--op", "[a-h]*")
    assert run.diagnostics == []
    assert "sizes" not in run.table["gated"]


def test_a_crash_on_a_large_input_keeps_what_was_checked_before(mistakes):
    row = mistakes.table["crashes"]
    assert (row["gradient"], row["modes"]) == ("ok", "ok")
    assert (row["sizes"], row["dtypes"]) == ("FAILED", "skipped")


def test_a_fake_that_is_wrong_in_one_dtype_is_marked_as_a_fake(mistakes):
    assert mistakes.table["fake_dtype"]["fake"] == "FAILED"


@pytest.mark.parametrize("op", names_in(SOUND))
def test_a_right_entry_passes(sound, op):
    assert sound.of(op) == []
    assert sound.table[op]["result"] == "passed"


def test_what_did_not_run_is_listed(sound):
    assert set(sound.table["blocks"].values()) == {"ok", "skipped", "-", "passed"}
    assert sound.table["blocks"]["fake"] == sound.table["blocks"]["sizes"] == "ok"
    assert "blocks: sizes" not in sound.text
    assert (
        "quadratic: sizes, in part: dimension 0 of `x` from 129 on: memory"
        in sound.text
    )
    assert "quadratic: fake: `pairwise` has no `fake`" in sound.text
    assert sound.table["fixed_shape"]["sizes"] == "skipped"
    assert sound.table["elsewhere"]["dispatch"] == "skipped"
    assert "elsewhere: dispatch: the formulas for `AutogradCUDA`" in sound.text


@pytest.mark.parametrize("op", expected_findings(DOUBTS))
def test_what_an_op_may_not_be_meant_for_is_a_warning(doubts, op):
    rule, line, words = expected_findings(DOUBTS)[op]
    [finding] = doubts.of(op)
    assert (finding["severity"], finding["rule"]) == ("warning", rule)
    assert finding["line"] == line and words in finding["message"]


def test_a_large_input_that_takes_too_long_is_skipped(doubts):
    assert (doubts.status, doubts.of("slow")) == (0, [])
    assert (doubts.table["slow"]["sizes"], doubts.table["slow"]["result"]) == (
        "skipped",
        "passed",
    )
    assert "time ran out on x=float64[129]" in doubts.text
