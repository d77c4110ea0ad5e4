"""Functions that are large, or that fuse only in part."""

import pytest

from derivgen.kernel.fusion import regions_of
from tests.kernel.compiled import fused, regions


def test_a_deep_stack_of_layers():
    step = "h{0} + F.rms_norm(h{0} @ y, [x.size(-1)])"
    lets = {"h0": "x"} | {f"h{at + 1}": step.format(at) for at in range(20)}
    operator = fused("h20", let=lets, derive=True).operator
    forward = [at for at in regions_of(operator) if "forward" in at.name]
    assert sum(region.calls.count("add") for region in forward) >= 20


@pytest.mark.parametrize(
    "culprit",
    [
        'torch.einsum("nm,m->mn", x.cos(), x[0]).sin().T',
        "(x.cos().cumsum(1)[0] * 2).sin()",
    ],
)
def test_a_late_failure_takes_out_only_the_call_at_fault(culprit):
    found = regions(f"{culprit} + (x.exp().cumsum(1) * 2).sin()", "x: [N, M]")
    calls = [call for region in found.values() for call in region.calls]
    assert calls.count("cumsum") == 1 and "einsum" not in calls
