from collections import Counter

import pytest

import derivgen
from tests.support.libraries import OUTPUT, TARGETS, quick_compiler
from tests.verify.mutating import judge, sample_of_mutants
from tests.verify.verifying import ROOT, verify

SPEC = ROOT / "derivatives.yaml"


@pytest.mark.parametrize("target", TARGETS)
def test_the_root_spec_verifies(target, monkeypatch):
    # The folder and the namespace of the other tests' build, so that it is compiled once.
    namespace, flags = f"demo_{target}", []
    if target == "cpp":
        monkeypatch.setenv("CXX", quick_compiler())
        flags = ["--build-dir", OUTPUT / namespace, "-I", ROOT]
    run = verify(SPEC, "--target", target, "--namespace", namespace, "--strict", *flags)
    assert (run.status, run.diagnostics) == (0, [])
    assert list(run.table) == [op.name for op in derivgen.load(SPEC).ops]
    exceptions = {
        (op, check, cell)
        for op, row in run.table.items()
        for check, cell in row.items()
        if cell not in ("ok", "-", "passed")
    }
    assert exceptions == {
        ("float8_linear", "second", "waived"),
        ("float8_linear", "tangent", "skipped"),
    }


@pytest.mark.slow
def test_in_depth_it_gets_no_error():
    ops = ["gelu_tanh", "float8_linear", "masked_softmax", "rotary_embedding"]
    run = verify(SPEC, *(f"--op={op}" for op in ops), is_quick=False)
    assert run.status == 0
    assert run.rules("gelu_tanh") == [("warning", "intermediate-overflow")]
    assert run.of("rotary_embedding") == []
    assert {run.table[op]["modes"] for op in ops} == {"ok"}


@pytest.mark.slow
def test_mutated_formulas_are_caught(tmp_path):
    mutants = sample_of_mutants(60, seed=0)
    fates = judge(mutants, tmp_path)
    counts = Counter(fates)
    missed = [
        item.change
        for item, fate in zip(mutants, fates, strict=True)
        if fate == "missed"
    ]
    assert counts["verify"] >= 35
    num_caught = counts["verify"] + counts["lint"]
    assert counts["missed"] <= 0.05 * (num_caught + counts["missed"]), missed
