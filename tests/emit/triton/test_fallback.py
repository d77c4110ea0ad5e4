"""Where a kernel would hide something, or cannot run, ATen's calls are made one by one."""

import os
import sys
from functools import partial
from unittest.mock import patch

import pytest
import torch
from torch.testing import assert_close
from torch.testing._internal.two_tensor import TwoTensor

import derivgen
from tests.emit.loops.comparing import compare_each
from tests.emit.loops.test_fallback import Watching
from tests.emit.triton.calls import values_and_gradients
from tests.emit.triton.loading import DEVICE, Ops, with_kernels, without_kernels
from tests.support.libraries import open_library, run_in_child

NORM = ["rms_norm_forward", "rms_norm_backward", "add_up"]


def agree(use):
    """The kernels that `use(ops)` launches."""
    ops, results = with_kernels("demo"), []
    with ops.launches() as names:
        for item in ops, without_kernels("demo"):
            torch.manual_seed(0)
            results.append(use(item.module))
    assert_close(*results)
    return names


def draw(*shape, **keywords):
    return torch.randn(shape, device=DEVICE, **keywords)


def both_ways(ops, make=draw):
    return values_and_gradients(ops.rms_norm, [make(3, 5), make(5)])


def test_second_derivatives_go_through_aten():
    def use(ops):
        input, weight = draw(3, 5, requires_grad=True), draw(5, requires_grad=True)
        output = ops.rms_norm(input, weight).sum()
        (grad,) = torch.autograd.grad(output, input, create_graph=True)
        assert grad.requires_grad
        return torch.autograd.grad(grad.square().sum(), (input, weight))

    assert agree(use) == ["rms_norm_forward"]


def test_a_tangent_passes_through_backward_without_create_graph():
    def use(ops):
        forward_ad = torch.autograd.forward_ad
        with forward_ad.dual_level():
            dual = forward_ad.make_dual(draw(9, requires_grad=True), draw(9))
            (grad,) = torch.autograd.grad(ops.swiglu(dual, draw(9)).sum(), dual)
            return forward_ad.unpack_dual(grad).tangent + 0

    assert "swiglu_backward" not in agree(use)


def test_a_dispatch_mode_sees_the_op_and_each_call_of_its_backward():
    def use(ops):
        with Watching() as mode:
            results = both_ways(ops)
        return results, mode.names.count("mul.Tensor")

    assert agree(use) == ["rms_norm_forward"]


def test_another_default_dtype_has_kernels(fused, unfused):
    """`M * 0.5` takes that dtype."""
    arguments = *torch.randn(2, 3, 5), torch.rand(3, 5) > 0.5
    torch.set_default_dtype(torch.bfloat16)
    try:
        assert (
            agree(partial(both_ways, make=partial(draw, dtype=torch.float32))) == NORM
        )
        with with_kernels("demo").only_kernels() as names:
            both_ways(with_kernels("demo").module)
        assert names == NORM
        with fused.only_kernels():
            compare_each(fused, unfused, *arguments)
    finally:
        torch.set_default_dtype(torch.float32)


def test_a_subclass_sees_the_op_and_each_call_of_its_backward():
    def make(*shape):
        return TwoTensor(draw(*shape), draw(*shape))

    assert agree(lambda ops: both_ways(ops, make)) == ["rms_norm_forward"] * 2


@pytest.mark.parametrize(
    "make",
    [
        lambda *shape: draw(*shape, dtype=torch.float64),
        lambda *shape: draw(*shape)._neg_view(),
        lambda *shape: draw(*shape[:-1], 0),
    ],
    ids=["float64", "negated view", "empty"],
)
def test_other_tensors_go_through_aten(make):
    assert agree(lambda ops: both_ways(ops, make)) == []


def test_transforms():
    def use(ops):
        grad = torch.func.grad(lambda *given: ops.rms_norm(*given).sum(), (0, 1))
        return torch.vmap(grad, (0, None))(draw(2, 3, 5), draw(5))

    assert "rms_norm_backward" not in agree(use)


def test_batched_gradients():
    def use(ops):
        given = draw(3, 5), draw(5)
        return torch.autograd.functional.jacobian(ops.rms_norm, given, vectorize=True)

    assert agree(use) == ["rms_norm_forward"]


@pytest.mark.slow
def test_compiled_autograd_traces_aten_s_calls():
    def use(ops):
        input, weight = draw(3, 5, requires_grad=True), draw(5, requires_grad=True)
        loss = ops.rms_norm(input, weight).sum()
        with torch._dynamo.compiled_autograd._enable(
            torch.compile(backend="aot_eager")
        ):
            loss.backward()
        return input.grad, weight.grad

    assert agree(use) == ["rms_norm_forward"]


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode])
def test_inference_has_kernels(context):
    def use(ops):
        weight = torch.nn.Parameter(draw(5))
        with context():
            return ops.rms_norm(draw(3, 5), weight)

    assert agree(use) == ["rms_norm_forward"]


def test_unlike_shapes_raise_as_in_aten(fused):
    with pytest.raises(RuntimeError, match="must match the size"):
        fused.siblings(torch.ones(2), torch.ones(3))


def test_a_reduced_row_of_one_is_not_stretched(fused, unfused):
    first, second = torch.randn(3, 1), torch.randn(3, 8)
    assert_close(fused.norm(first, second), unfused.norm(first, second))


def test_a_row_that_no_kernel_has_goes_through_aten(fused, unfused):
    arguments = *torch.randn(2, 2, 2, 2, 2, 2), 2
    with fused.launches() as names:
        assert_close(fused.norm(*arguments), unfused.norm(*arguments))
    assert names == []


def test_more_than_three_runs_of_strides_go_through_aten(fused, unfused):
    arguments = torch.randn(2, 3, 2, 3), torch.randn(3, 1, 3)
    with fused.launches() as names:
        assert_close(fused.siblings(*arguments), unfused.siblings(*arguments))
    assert names == []


def test_a_guard_that_divides_by_zero_does_not_hold():
    ops, input = with_kernels("corners"), torch.tensor([1.0, -2.0])
    with ops.only_kernels():
        assert_close(ops.scaled_down(input, 2.0), input.sin() / 2)
    with ops.launches() as names:
        results = ops.scaled_down(input, 0.0)
    assert_close(results, without_kernels("corners").scaled_down(input, 0.0))
    assert names == []


@pytest.mark.skipif(
    DEVICE != "cpu", reason="on a GPU it would end the process's use of it"
)
@pytest.mark.parametrize("label", [-1, 5, 2**40])
def test_an_index_out_of_range_raises(label):
    with pytest.raises(Exception, match="index out of bounds"):
        with_kernels("corners").row_losses(torch.randn(2, 5), torch.tensor([0, label]))


@pytest.mark.skipif(DEVICE != "cuda", reason="it needs a GPU")
def test_a_cuda_graph_captures_the_kernels():
    ops, graph = with_kernels("demo"), torch.cuda.CUDAGraph()
    arguments = draw(300, 500), draw(500)
    values_and_gradients(ops.module.rms_norm, arguments)
    with ops.only_kernels(), torch.cuda.graph(graph):
        results = values_and_gradients(ops.module.rms_norm, arguments)
    arguments[0].normal_()
    graph.replay()
    assert_close(results, values_and_gradients(ops.module.rms_norm, arguments))


def generate(folder, factor=2):
    namespace = f"late_{abs(hash(folder))}"
    (spec := folder / "spec.yaml").write_text(
        f"- name: f(Tensor x) -> Tensor\n  forward: x * {factor} + 1\n  x: grad * {factor}\n"
    )
    derivgen.generate(spec, folder, namespace=namespace, targets="python", triton=True)
    return namespace, folder / "python" / namespace


def test_a_kernel_that_was_generated_after_the_import_is_not_run(tmp_path):
    ops = Ops(open_library("python", *generate(tmp_path)))
    generate(tmp_path, factor=3)
    with pytest.warns(RuntimeWarning, match="generated again"):
        assert ops.f(torch.ones(1)).item() == 3


@pytest.mark.filterwarnings("error")
def test_a_machine_without_triton(tmp_path):
    ops = Ops(open_library("python", *generate(tmp_path)))
    with patch.dict(sys.modules, triton=None), ops.launches() as names:
        assert ops.f(torch.ones(1)).item() == 3
    assert names == []


def test_an_old_triton_is_named_once(tmp_path):
    ops = Ops(open_library("python", *generate(tmp_path)))
    with patch("triton.__version__", "3.4.0"), pytest.warns(RuntimeWarning) as caught:
        assert [ops.f(torch.ones(size))[0] for size in (1, 2)] == [3, 3]
    assert ["needs Triton 3.6" in str(item.message) for item in caught] == [True]


@pytest.mark.slow
def test_without_the_interpreter_a_cpu_tensor_goes_through_aten(tmp_path):
    """And if it is taken for a GPU's, the launch fails, as on a GPU that Triton lacks."""
    code = """
        import sys, torch
        from tests.support.libraries import open_library
        ops = open_library("python", *sys.argv[1:]).module
        assert ops.f(torch.ones(1)) == 3 and "triton" not in sys.modules
        runtime = sys.modules[f"{ops.__name__}._runtime._triton_launch"]
        runtime.TritonKernels.device_types = ("cpu",)
        assert ops.f(torch.ones(1)) == 3 and ops.f(torch.ones(2))[1] == 3
    """
    with patch.dict(os.environ, TRITON_INTERPRET="0"):
        child = run_in_child(code, *generate(tmp_path))
    assert child.stderr.count("RuntimeWarning: the kernel f_forward cannot run") == 1
