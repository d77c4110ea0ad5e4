"""Loops with state, and scans."""

import pytest
import torch

from tests.emit.loops import shaped_spec
from tests.emit.triton.calls import SMALL
from tests.emit.triton.loading import LOOPS, SCANS, with_kernels
from tests.emit.triton.test_shaped import compare, plain
from tests.loops.judging import PLAIN, arguments_for, assert_agrees, tangents

pytestmark = pytest.mark.slow


def agree(name, **sizes):
    """The kernels that ran. None of the op's regions may be left to ATen."""
    ops = with_kernels("loops")
    arguments = arguments_for(name, dtype=torch.float32, **sizes)
    with ops.only_kernels() as names:
        assert_agrees(getattr(ops, name), PLAIN[name], arguments, rtol=2e-4, atol=2e-4)
    return names


@pytest.mark.parametrize("name", LOOPS)
def test_each_kind_of_step(name):
    names = agree(name, B=2, T=3)
    assert {f"{name}_forward", f"{name}_backward"} <= {*names}


@pytest.mark.parametrize("name", ["smoothed", "two_poles", "tracking_loss"])
def test_past_a_checkpoint(name):
    agree(name, B=1, T=34)


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("smoothed", {"D": 300}),
        ("state_space", {"D": 17, "N": 17, "B": 1, "T": 2}),
        ("advantages", {"B": 257}),
        ("shortest", {"N": 2}),
        ("likelihood", {"N": 9}),
    ],
)
def test_several_blocks_and_programs(name, sizes):
    """A program takes several blocks, and a block several tiles."""
    limits = {"TILE": 64, "ROW_BLOCK": 128, "NUM_STATE_PROGRAMS": 1}
    agree(name, **{"B": 2, "T": 3} | sizes)
    with with_kernels("loops").with_limits(**limits):
        agree(name, **{"B": 2, "T": 3} | sizes)


def test_a_plain_scan_is_one_launch_each_way():
    assert agree("gated", T=33, B=1) == ["gated_forward", "gated_backward"]


@pytest.mark.parametrize("chosen", range(5))
def test_each_gradient_alone(chosen):
    ops = with_kernels("loops")
    arguments = arguments_for("state_space", dtype=torch.float32, B=1, T=3)
    alone = [at.requires_grad_(place == chosen) for place, at in enumerate(arguments)]
    with ops.only_kernels():
        assert_agrees(
            ops.state_space, PLAIN["state_space"], alone, rtol=2e-4, atol=2e-5
        )


def test_tangents():
    ops, arguments = with_kernels("loops"), arguments_for("gated", dtype=torch.float32)
    with ops.only_kernels() as names:
        assert_agrees(ops.gated, PLAIN["gated"], arguments, [tangents], atol=1e-5)
    assert "gated_tangents" in names


def test_a_large_state_that_few_programs_share_goes_through_aten():
    ops = with_kernels("loops")
    arguments = arguments_for("balanced", dtype=torch.float32, T=2, D=300, N=300)
    with ops.launches() as names:
        assert_agrees(ops.balanced, PLAIN["balanced"], arguments, atol=1e-3)
    assert names == []


@pytest.mark.parametrize("limits", [{}, SMALL], ids=["one tile", "several tiles"])
@pytest.mark.parametrize("name", SCANS)
def test_scans(name, limits):
    ops, shapes = with_kernels("scans"), plain("scans").entries[name]["shapes"]
    sizes = {"A": 2, "B": 37, "C": 37, "E": 5, "...": [2]}
    sizes["C" if len(shapes["x"]) == 3 and limits else "E"] = 5
    torch.manual_seed(0)
    arguments = shaped_spec.arguments_for(shapes, sizes, torch.randn)
    with ops.with_limits(**limits), ops.launches() as names:
        compare(name, arguments, library="scans")
    assert {f"{name}_forward", f"{name}_backward"} <= {*names}
