"""Whatever is done to a spec, the result is findings or output that parses."""

import json
import shutil
from collections import Counter
from pathlib import Path

import pytest

from tests.support.command_line import ROOT, derivgen
from tests.support.mutants import entries_of, library_specs, mutants

NUM_MUTANTS = 400


@pytest.mark.parametrize("form", ["library", "pytorch"])
def test_mutants(tmp_path, monkeypatch, pytorch_derivatives, form):
    monkeypatch.chdir(tmp_path)
    if form == "library":
        specs = library_specs((ROOT / "derivatives.yaml").read_text())
    else:
        specs = entries_of(pytorch_derivatives.read_text(), "")
    rules, num_generated = Counter(), 0
    for text in mutants(specs, seed=0, number=NUM_MUTANTS):
        Path("derivatives.yaml").write_bytes(text.encode())
        linted = derivgen("lint", "--format", "json")
        assert linted.status in (0, 1), text + linted.stderr
        findings = json.loads(linted.stdout)
        assert all(item["line"] <= len(text.splitlines()) + 1 for item in findings)
        rules.update(item["rule"] for item in findings)
        generated = derivgen("generate", "--namespace", "demo")
        assert linted.status <= generated.status <= 1, text + generated.stderr
        assert Path("generated").exists() == (generated.status == 0), text
        if generated.status:
            assert "error[" in generated.stderr, text
            continue
        num_generated += 1
        for name in ("__init__.py", "_nodes.py"):
            compile(Path("generated/python/demo", name).read_bytes(), text, "exec")
        shutil.rmtree("generated")
    # Or the mutants would not be reaching every stage.
    assert len(rules) >= 10
    assert num_generated >= NUM_MUTANTS / 10
