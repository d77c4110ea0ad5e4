"""A few of what `python -m tests.verify.rules` and `tests.verify.pytorch_entries` take."""

import pytest

from tests.ops.entries import op_name
from tests.verify import pytorch_entries, rules

pytestmark = pytest.mark.slow
# Each has shown a fault, in its rule or in `verify`.
RULES = """
    _ctc_loss binary_cross_entropy_with_logits clamp.Tensor conv1d cumprod index_copy
    logcumsumexp pow.Tensor_Tensor prod reflection_pad1d select_scatter silu_backward
""".split()  # noqa: SIM905


def test_a_rule_gets_no_error(tmp_path):
    runs = list(rules.runs(RULES, tmp_path))
    findings = [item for run in runs for item in run.diagnostics]
    assert [item for item in findings if item["severity"] == "error"] == []
    assert [item for item in findings if "autocast" in item["message"]] == []
    results = {op: row["result"] for run in runs for op, row in run.table.items()}
    assert results == dict.fromkeys(map(op_name, RULES), "passed")


def test_an_entry_of_pytorchs_gets_only_the_errors_of_its_built_in_op():
    found = pytorch_entries.outcomes(["hypot", "index_copy", "_fused_rms_norm"])
    assert {name: (verdict, own) for name, verdict, _, own in found} == {
        "hypot": ("FAILED", []),
        "index_copy": ("passed", []),
        "_fused_rms_norm": ("unverified", []),
    }
