"""Second derivatives, blocks and decorated functions are regions like any other."""

import sys
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import derivgen
from tests.emit.triton.calls import values_and_gradients
from tests.emit.triton.loading import DEVICE, SECOND, Ops, with_kernels
from tests.loops.judging import first_order, second_order
from tests.plan.blocks import judging as blocks
from tests.second_order import judging as second
from tests.support.libraries import OUTPUT

pytestmark = pytest.mark.slow
CLOSE = {"rtol": 1e-3, "atol": 1e-4}


@pytest.mark.parametrize("name", SECOND)
def test_second_derivatives(name):
    ops, arguments = with_kernels("second"), second.arguments_for(
        name, dtype=torch.float32
    )
    with ops.launches() as names:
        results = second_order(getattr(ops, name), arguments)
    assert_close(results, second_order(second.PLAIN[name], arguments), **CLOSE)
    assert {f"{name}_backward", f"{name}_backward_twice"} <= {*names}


def test_a_gradient_under_torch_func():
    ops, arguments = with_kernels("second"), second.arguments_for(
        "kernel_sum", dtype=torch.float32
    )
    given = [item.detach().to(DEVICE) for item in arguments]

    def gradient(function):
        return torch.func.grad(lambda *own: function(*own).sum())(*given)

    with ops.launches() as names:
        assert_close(
            gradient(ops.module.kernel_sum), gradient(second.PLAIN["kernel_sum"])
        )
    assert {"kernel_sum_forward", "kernel_sum_backward"} <= {*names}


@pytest.mark.parametrize("name", ["linear_loss", "distilled"])
def test_blocks(name, monkeypatch):
    monkeypatch.setenv("DERIVGEN_BLOCK_SIZE", "12")
    ops, arguments = with_kernels("blocks"), blocks.arguments_for(
        name, dtype=torch.float32
    )
    with ops.launches() as names:
        results = first_order(getattr(ops, name), arguments)
    assert_close(results, first_order(blocks.PLAIN[name], arguments), **CLOSE)
    own = [item for item in names if item != "add_up"]
    assert len(own) >= 4 and all(item.startswith(f"{name}_block") for item in own)


def gated_norm(input, gate):
    return F.normalize(input * gate.sigmoid(), dim=-1)


def test_the_decorator(monkeypatch):
    monkeypatch.setenv("DERIVGEN_CACHE_DIR", str(OUTPUT / "cache"))
    op, arguments = derivgen.op(gated_norm, triton=True), torch.randn(
        2, 3, 5, device=DEVICE
    )
    results = values_and_gradients(op, arguments)
    assert_close(results, values_and_gradients(gated_norm, arguments))
    (kind,) = op.spec.__self__.kinds
    ops = Ops(SimpleNamespace(module=sys.modules[kind.function.__module__]))
    with ops.only_kernels() as names:
        values_and_gradients(op, arguments)
    assert names == ["gated_norm_forward", "gated_norm_backward"]
