"""Under autocast the kernels run, and give the dtypes that ATen would."""

import contextlib
import re
from unittest.mock import patch

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.testing import assert_close
from torch.utils._pytree import tree_map_only

from tests.emit.loops.fused_spec import ALONG_ROWS, ELEMENT_WISE
from tests.emit.triton.calls import arguments_of, values_and_gradients
from tests.emit.triton.loading import (
    DEVICE,
    gpu_autocast,
    with_kernels,
    without_kernels,
)


@contextlib.contextmanager
def as_on_a_gpu(ops):
    """The interpreter's tensors are on the CPU, whose autocast widens other functions."""
    with gpu_autocast(), patch.object(ops.part("_launching"), "_is_widening", bool):
        yield


def dtypes_on_a_gpu(ops, name, arguments):
    """Of the forward's own calls. Inside an op, a fake composite would not be autocast."""
    function = getattr(ops.module._nodes, f"{name}_kernel")
    with FakeTensorMode(), gpu_autocast():
        fakes = tree_map_only(
            torch.Tensor,
            lambda at: torch.empty(at.shape, dtype=at.dtype, device="cuda"),
            arguments,
        )
        results = function(*fakes)
    return [at.dtype for at in (results if type(results) is tuple else [results])]


@pytest.mark.parametrize("second", [torch.bfloat16, torch.float32])
def test_each_function_has_the_dtype_that_aten_gives_it_on_a_gpu(
    fused, unfused, second
):
    tensors = torch.randn(2, 3).bfloat16(), torch.randn(2, 3).to(second)
    groups = {"each": (ELEMENT_WISE, tensors[0] > 0)}
    groups["rows"] = ALONG_ROWS, torch.tensor([[0], [2]])
    for stem, (lists, last) in groups.items():
        for number, uses in enumerate(lists):
            if second == torch.float32 and re.search("lerp|scatter_add", str(uses)):
                continue  # On the CPU, ATen refuses two dtypes.
            with as_on_a_gpu(fused), fused.launches() as names:
                results = getattr(fused, f"{stem}{number}")(*tensors, last)
            assert names or second == torch.float32, uses
            if names:
                expected = dtypes_on_a_gpu(unfused, f"{stem}{number}", [*tensors, last])
                found = zip(uses, results, expected, strict=True)
                assert [use for use, at, own in found if at.dtype != own] == []


@pytest.mark.parametrize(
    ("library", "name"),
    [
        ("demo", "rms_norm"),
        ("demo", "swiglu"),
        ("layers", "layer_norm"),
        ("layers", "cross_entropy"),
        ("layers", "z_loss"),
    ],
)
def test_half_activations_with_float32_weights(library, name):
    ops, plain = with_kernels(library), getattr(without_kernels(library).module, name)
    drawn = arguments_of(ops.module, name, (3, 37), torch.bfloat16)
    arguments = [at.float() if at.shape == (37,) else at for at in drawn]
    with ops.only_kernels():  # This plan must not be taken for the next.
        values_and_gradients(getattr(ops, name), arguments)
    with as_on_a_gpu(ops), ops.only_kernels() as names:
        results = values_and_gradients(getattr(ops, name), arguments)
    assert {f"{name}_forward", f"{name}_backward"} <= {*names}
    given = arguments + [1e-5] * name.endswith("norm")
    assert results[0].dtype == dtypes_on_a_gpu(without_kernels(library), name, given)[0]
    wide = [at.double() if at.is_floating_point() else at for at in arguments]
    for actual, exact in zip(results, values_and_gradients(plain, wide), strict=True):
        error = 2**-6 * exact.abs().max().item()
        assert_close(actual.double(), exact, rtol=0, atol=error)


@pytest.mark.skipif(DEVICE != "cpu", reason="it is about the interpreter's device")
def test_the_cpu_s_autocast_widens_nothing_here():
    ops = with_kernels("demo")
    arguments = arguments_of(ops.module, "rms_norm", (3, 5), torch.bfloat16)
    with torch.autocast("cpu"), ops.only_kernels():
        assert values_and_gradients(ops.rms_norm, arguments)[0].dtype == torch.bfloat16
