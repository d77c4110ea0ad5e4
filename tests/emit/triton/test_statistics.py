"""With Triton, forward keeps a softmax's maximum and sum, so that each way reads a row once."""

import sys
from collections import Counter
from unittest.mock import patch

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from tests.emit.triton.calls import SMALL, arguments_of, values_and_gradients
from tests.emit.triton.loading import DEVICE, with_kernels


@pytest.mark.skipif(DEVICE != "cpu", reason="only the interpreter can count loads")
@pytest.mark.parametrize("name", ["cross_entropy", "z_loss"])
def test_logits_are_read_once_each_way(name):
    ops = with_kernels("layers")
    logits, target = arguments_of(ops.module, name, (3, 100), torch.float32)
    getattr(ops, name)(logits, target)  # It imports the kernels.
    kernels, counts = sys.modules[f"{ops.module.__name__}._triton_kernels"], Counter()
    load = kernels.load

    def counted(tensor, offset, is_inside, *others):
        if tensor is not None and tensor.handle.data.item() == logits.data_ptr():
            counts[way] += is_inside.handle.data.sum()
        return load(tensor, offset, is_inside, *others)

    with ops.with_limits(**SMALL), patch.object(kernels, "load", counted):
        way = "forward"
        loss = getattr(ops, name)(logits.requires_grad_(), target)
        way = "backward"
        loss.backward()
    # Forward reads each label's logit by itself too.
    assert counts == {"forward": 303, "backward": 300}


@pytest.mark.parametrize("shape", [(3, 40), (40,), (2, 5, 7)])
@pytest.mark.parametrize("has_labels", [True, False])
def test_far_from_zero_the_kept_values_lose_no_digits(shape, has_labels):
    ops, logits = with_kernels("layers"), torch.randn(shape) - 1e5
    dim = min(len(shape) - 1, 1)
    target = torch.randn(shape).softmax(dim)
    arguments = [logits, target.argmax(dim) if has_labels else target]
    with ops.only_kernels():
        results = values_and_gradients(ops.cross_entropy, arguments)
    assert_close(results, values_and_gradients(F.cross_entropy, arguments))


def plain(input, dim=-1):
    return (input.log_softmax(dim) * input.sin()).sum(dim)


@pytest.mark.parametrize("shape", [(3, 0), (0, 3), (), (3, 4)])
def test_on_aten_and_in_higher_derivatives(shape):
    ops = with_kernels("corners")
    input = torch.randn(shape, dtype=torch.float64, requires_grad=True)
    results = (values_and_gradients(at, [input]) for at in (ops.picked_share, plain))
    assert_close(*results)
    if input.numel():
        assert torch.autograd.gradgradcheck(
            ops.picked_share, input, check_fwd_over_rev=True
        )


@pytest.mark.parametrize("dim", [0, 1])
def test_a_dimension_that_the_call_gives(dim):
    ops, input = with_kernels("corners"), torch.randn(5, 37)
    with ops.only_kernels():
        results = values_and_gradients(lambda at: ops.picked_share(at, dim), [input])
    assert_close(results, values_and_gradients(lambda at: plain(at, dim), [input]))
