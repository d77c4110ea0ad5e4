"""Where a loop would hide something, ATen's calls are made one by one."""

import pytest
import torch
from torch.testing import assert_close
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils._python_dispatch import TorchDispatchMode

from tests.emit.loops.comparing import work
from tests.emit.loops.fused_spec import ALONG_ROWS

pytestmark = pytest.mark.cpp


class Watching(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.names.append(function.__name__)
        return function(*args, **(kwargs or {}))


def siblings_graph(ops, make=lambda: torch.randn(9)):
    inputs = [make().requires_grad_() for _ in range(2)]
    return ops.siblings(*inputs), inputs, make()


def test_create_graph_is_unfused(fused):
    graph = siblings_graph(fused)
    assert "fused" not in work(torch.autograd.grad, *graph, create_graph=True)
    inputs = [torch.randn(3, dtype=torch.float64, requires_grad=True) for _ in range(2)]
    assert torch.autograd.gradgradcheck(fused.siblings, inputs, check_fwd_over_rev=True)


def test_a_tangent_passes_through_backward_without_create_graph(fused, unfused):
    first, second, tangent = torch.randn(3, 9)
    results = []
    for ops in (fused, unfused):
        with torch.autograd.forward_ad.dual_level():
            dual = torch.autograd.forward_ad.make_dual(
                second.clone().requires_grad_(), tangent
            )
            (grad,) = torch.autograd.grad(ops.siblings(first, dual).sum(), dual)
            results.append(torch.autograd.forward_ad.unpack_dual(grad).tangent)
    assert results[1] is not None
    assert_close(*results)


def test_a_dispatch_mode_sees_each_call(fused):
    graph = siblings_graph(fused)
    with Watching() as mode:
        torch.autograd.grad(*graph)
    assert mode.names.count("sigmoid.default") == 1
    assert mode.names.count("mul.Tensor") == 4


@pytest.mark.parametrize(
    "make",
    [
        lambda: TwoTensor(torch.randn(9), torch.randn(9)),
        lambda: torch.randn(9, device="meta"),
    ],
    ids=["subclass", "meta"],
)
def test_other_tensors_are_unfused(fused, make):
    graph = siblings_graph(fused, make)
    assert "fused" not in work(torch.autograd.grad, *graph)


def test_a_call_does_not_wait_past_a_write(fused):
    first = torch.tensor([1.0, 2.0], requires_grad=True)
    fused.late_write(first).sum().backward()
    assert first.grad.tolist() == [8, 5]


def test_unlike_shapes_raise_as_in_aten(fused):
    with pytest.raises(RuntimeError, match="must match the size"):
        fused.siblings(torch.ones(2), torch.ones(3))


def test_any_key_that_a_thread_turns_on_may_be_watching(fused):
    graph = siblings_graph(fused)
    assert work(torch.autograd.grad, *graph, retain_graph=True) == ["fused"]
    with torch._C._IncludeDispatchKeyGuard(torch._C.DispatchKey.AutocastCUDA):
        assert "fused" not in work(torch.autograd.grad, *graph)


@pytest.mark.parametrize("column", [-1, 5, 2**40])
def test_an_index_out_of_range_raises_as_in_aten(fused, column):
    number = next(
        at for at, uses in enumerate(ALONG_ROWS) if "A.gather(-1, index)" in uses
    )
    with pytest.raises(RuntimeError, match="out of bounds"):
        getattr(fused, f"rows{number}")(
            *torch.randn(2, 2, 5), torch.tensor([[0], [column]])
        )


def test_a_reduced_row_of_one_is_not_stretched(fused, unfused):
    first, second = torch.randn(3, 1), torch.randn(3, 8)
    assert_close(fused.norm(first, second), unfused.norm(first, second))
