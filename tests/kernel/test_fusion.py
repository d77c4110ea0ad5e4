"""Functions that are large."""

from derivgen.kernel.fusion import regions_of
from tests.kernel.compiled import fused


def test_a_deep_stack_of_layers():
    step = "h{0} + F.rms_norm(h{0} @ y, [x.size(-1)])"
    lets = {"h0": "x"} | {f"h{at + 1}": step.format(at) for at in range(20)}
    operator = fused("h20", let=lets, derive=True).operator
    forward = [at for at in regions_of(operator) if "forward" in at.name]
    assert sum(region.calls.count("add") for region in forward) >= 20
