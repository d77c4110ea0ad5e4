"""The examples of docs/verify.md."""

import re
import subprocess
import sys

import pytest
import torch

from derivgen.verify.tensors import relative_tolerance
from tests.verify.verifying import ROOT, verify

PAGE = (ROOT / "docs/verify.md").read_text()


def blocks(language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", PAGE)


def test_the_first_example_prints_what_is_shown(tmp_path):
    (tmp_path / "derivatives.yaml").write_text(blocks("yaml")[0])
    done = subprocess.run(
        [sys.executable, "-m", "derivgen", "verify", "--quick"],
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert f"$ derivgen verify --quick\n{done.stdout}" == blocks("console")[0]


@pytest.mark.slow
def test_the_other_specs_verify(tmp_path):
    entries = [
        re.sub(r"name: (\w+)", rf"name: \g<1>{number}", text.partition("ops:\n")[2])
        for number, text in enumerate(blocks("yaml")[1:])
    ]
    spec = tmp_path / "derivatives.yaml"
    spec.write_text("".join(["namespace: mine\nops:\n", *entries]))
    run = verify(spec, "--strict", is_quick=False)
    assert run.status == 0
    assert [row["gradient"] for row in run.table.values()] == ["ok", "ok"]


def test_the_python_examples_run(monkeypatch):
    monkeypatch.chdir(ROOT)
    names = {}
    for text in blocks("python"):
        exec(text, names)
    assert names["outcomes"]["gradient"] == "ok"
    assert "rms_norm" in names["test_derivatives"].pytestmark[0].args[1]


def test_the_tolerances():
    rows = re.findall(r"(?m)^\| (b?float\d+) \| (\S+) \|$", PAGE)
    assert len(rows) == 4
    for dtype, shown in rows:
        precision = torch.finfo(getattr(torch, dtype)).eps
        assert relative_tolerance(precision) == pytest.approx(float(shown), rel=0.1)
