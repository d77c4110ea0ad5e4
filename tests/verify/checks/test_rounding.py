"""The tolerance follows the precision inside an op, and stays sharp."""

import pytest
import torch

import derivgen
from derivgen.testing import check_gradients
from tests.verify.verifying import SPECS, verify

SPEC = SPECS / "rounding.yaml"
NAMES = [op.name for op in derivgen.load(SPEC).ops]


@pytest.fixture(scope="module")
def run():
    return verify(SPEC)


@pytest.mark.parametrize("op", [name for name in NAMES if name.startswith("right_")])
def test_a_right_op_passes(run, op):
    assert run.of(op) == []
    assert run.table[op]["result"] == "passed"


@pytest.mark.parametrize("op", [name for name in NAMES if name.startswith("wrong_")])
def test_a_wrong_formula_is_found(run, op):
    rules = {"tangent": "wrong-tangent", "second": "wrong-second-derivative"}
    rule = rules.get(op.rpartition("_")[2], "wrong-gradient")
    assert run.rules(op) == [("error", rule)]


@pytest.mark.slow
def test_in_depth_and_on_another_seed():
    ops = ["right_llama", "right_brain_product", "right_mask"]
    run = verify(SPEC, "--seed", 1, *(f"--op={op}" for op in ops), is_quick=False)
    assert run.diagnostics == []
    assert [row["dtypes"] for row in run.table.values()] == ["ok"] * len(ops)


def norm_with_factor(factor):
    class Norm(torch.autograd.Function):
        @staticmethod
        def forward(ctx, input):
            wide = input.float()
            scale = (wide.square().mean(-1, keepdim=True) + 1e-6).rsqrt()
            ctx.save_for_backward(wide * scale, scale)
            return (wide * scale).to(input.dtype)

        @staticmethod
        @torch.autograd.function.once_differentiable
        def backward(ctx, grad):
            unit, scale = ctx.saved_tensors
            along = (grad.float() * unit).mean(-1, keepdim=True)
            return ((grad.float() - unit * along) * scale * factor).to(grad.dtype)

    return Norm.apply


@pytest.mark.parametrize("seed", range(3))
def test_a_function_with_float32_inside(seed):
    input = torch.ones(3, 4)
    outcomes = check_gradients(norm_with_factor(1), input, seed=seed, quick=True)
    assert outcomes["gradient"] == "ok"
    with pytest.raises(AssertionError, match="wrong-gradient"):
        check_gradients(norm_with_factor(1.001), input, seed=seed, quick=True)
