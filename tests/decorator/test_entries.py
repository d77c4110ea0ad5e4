"""`import_ops` gives an entry with no `shapes` those of each kind of call."""

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

import derivgen
from tests.emit.loops.comparing import work

SPEC = """
namespace: without_shapes
ops:
  - name: gaps(Tensor x, Tensor y, Tensor? weight=None, int dim=1) -> Tensor
    forward: |
      squares = (x[:, None] - y[None]).square().sum(-1) * FACTOR
      return (squares if weight is None else squares * weight).sum(dim)
    derive: true
"""


@pytest.mark.cpp
def test_each_kind_of_call_is_fused_and_follows_the_spec(tmp_path):
    def load(factor):
        (tmp_path / "ops.yaml").write_text(SPEC.replace("FACTOR", str(factor)))
        return derivgen.import_ops(tmp_path / "ops.yaml").gaps

    gaps, x, y, weight = load(1), torch.randn(6, 3), torch.randn(9, 3), torch.randn(9)
    squares = torch.cdist(x, y).square()
    calls = [
        ({}, squares.sum(1)),
        ({"dim": 0}, squares.sum(0)),
        ({"weight": weight}, squares @ weight),
    ]
    for keywords, expected in calls * 2:
        assert_close(gaps(x, y, **keywords), expected, atol=1e-4, rtol=1e-4)
        assert work(gaps, x, y, **keywords) == ["fused"]
    trace = make_fx(lambda x, y: gaps(x, y))(x, y)
    for function in load(2), gaps, trace:
        assert_close(function(x, y), 2 * squares.sum(1), atol=1e-4, rtol=1e-4)
