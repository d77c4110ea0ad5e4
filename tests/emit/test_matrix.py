"""Every style of op composes with the rest of PyTorch as built-in ops do."""

import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import func
from torch.autograd import forward_ad, gradcheck
from torch.autograd.gradcheck import gradgradcheck
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.checkpoint import checkpoint

from tests.emit.features.loading import (
    COMPLETE,
    FIRST_ORDER,
    ROUNDED,
    gradients,
    leaf,
    wave,
)

every_style = pytest.mark.parametrize("style", COMPLETE + ROUNDED + FIRST_ORDER)
complete_styles = pytest.mark.parametrize("style", COMPLETE + ROUNDED)


def loss_of(op):
    return lambda input, weight: (op(input, weight) + 0.5).pow(3).sum()


@pytest.mark.parametrize("style", COMPLETE + FIRST_ORDER)
def test_gradcheck(library, style):
    is_complete = style in COMPLETE
    assert gradcheck(
        wave(library, style),
        (leaf(2, 3), leaf(3)),
        check_undefined_grad=True,
        check_batched_grad=True,
        check_forward_ad=is_complete,
        # A write cannot add a batch dimension, to a built-in op's tangent either.
        check_batched_forward_grad=is_complete and style != "in_place",
    )


@pytest.mark.parametrize("style", COMPLETE)
def test_gradgradcheck(library, style):
    assert gradgradcheck(
        wave(library, style),
        (leaf(2, 3), leaf(3)),
        check_undefined_grad=True,
        check_batched_grad=True,
        check_fwd_over_rev=True,
    )


@every_style
def test_strided_inputs(agrees):
    agrees(
        lambda op, input, weight: gradients(
            op(input.t(), weight[1:]).t(), input, weight
        )
    )


@every_style
def test_lazy_tensors_reach_a_kernel_as_plain_memory(agrees):
    def use(op, input, weight):
        output = op(torch._neg_view(input), weight)
        zeros = torch._efficientzerotensor(output.shape, dtype=output.dtype)
        from_zeros = torch.autograd.grad(output, input, zeros, retain_graph=True)[0]
        return gradients(output, input, weight), from_zeros.clone()

    agrees(use)


@complete_styles
@pytest.mark.parametrize("duals", [(0,), (1,), (0, 1)])
def test_forward_mode(agrees, duals):
    def use(op, *inputs):
        with forward_ad.dual_level():
            arguments = [
                (
                    forward_ad.make_dual(item, torch.randn_like(item))
                    if at in duals
                    else item
                )
                for at, item in enumerate(inputs)
            ]
            primal, tangent = forward_ad.unpack_dual(op(*arguments))
        return primal, gradients(tangent + inputs[1], *inputs)

    agrees(use)


def _batches(tensor, size=2):
    return torch.stack([tensor * (number + 1) for number in range(size)])


BOTH = (0, 1)
REVERSE = {
    "grad": lambda op, x, w: func.grad(loss_of(op), BOTH)(x, w),
    "vjp": lambda op, x, w: func.vjp(op, x, w)[1](torch.randn_like(x)),
    "jacrev": lambda op, x, w: func.jacrev(op, BOTH)(x, w),
    "vmap": lambda op, x, w: func.vmap(op)(_batches(x), _batches(w)),
    "vmap_of_vmap": lambda op, x, w: func.vmap(func.vmap(op), (1, None))(
        _batches(x).movedim(0, 1), _batches(w, 3)
    ),
    "vmap_of_grad": lambda op, x, w: func.vmap(func.grad(loss_of(op), BOTH), (0, None))(
        x, w
    ),
    "grad_of_vmap": lambda op, x, w: func.grad(loss_of(func.vmap(op, (0, None))), BOTH)(
        x, w
    ),
    "backward_of_vmap": lambda op, x, w: gradients(
        func.vmap(op, (0, None))(x, w), x, w
    ),
    "functionalize": lambda op, x, w: func.functionalize(op)(x.detach(), w.detach()),
}
HIGHER = {
    "jvp": lambda op, x, w: func.jvp(
        op, (x, w), (torch.randn_like(x), torch.randn_like(w))
    ),
    "jvp_of_vmap": lambda op, x, w: func.jvp(
        func.vmap(op, (0, None)), (x, w), (x * 2, w * 3)
    ),
    "jacfwd": lambda op, x, w: func.jacfwd(op, BOTH)(x, w),
    "hessian": lambda op, x, w: func.hessian(loss_of(op), BOTH)(x, w),
    "hessian_of_vmap": lambda op, x, w: func.hessian(
        loss_of(func.vmap(op, (0, None))), BOTH
    )(x, w),
    "jacfwd_of_jacfwd": lambda op, x, w: func.jacfwd(func.jacfwd(op, BOTH), BOTH)(x, w),
    "jacfwd_of_jacfwd_of_vmap": lambda op, x, w: func.jacfwd(
        func.jacfwd(func.vmap(op, (0, None)), BOTH), BOTH
    )(x, w),
    "jacrev_of_jacfwd": lambda op, x, w: func.jacrev(func.jacfwd(op, BOTH), BOTH)(x, w),
    "jacrev_of_jacrev": lambda op, x, w: func.jacrev(func.jacrev(op, BOTH), BOTH)(x, w),
}


@every_style
@pytest.mark.parametrize("transform", REVERSE)
def test_reverse_transforms(agrees, transform):
    agrees(REVERSE[transform])


@complete_styles
@pytest.mark.parametrize("transform", HIGHER)
def test_forward_and_nested_transforms(agrees, transform):
    agrees(HIGHER[transform])


@every_style
def test_saved_tensor_hooks(agrees):
    def use(op, input, weight):
        packed = []

        def pack(tensor):
            packed.append(tensor.shape)
            # Unpacked with other strides, as an offloading hook may do.
            return tensor.detach().repeat_interleave(2, -1)

        with torch.autograd.graph.saved_tensors_hooks(
            pack, lambda item: item[..., ::2]
        ):
            output = op(input, weight)
        assert input.shape in packed
        assert weight.shape in packed
        return gradients(output, input, weight)

    agrees(use)


@every_style
@pytest.mark.parametrize("is_reentrant", [False, True])
def test_checkpoint(agrees, is_reentrant):
    def use(op, input, weight):
        def twice(input, weight):
            return op(op(input, weight), weight)

        checkpoint(
            twice, input, weight, use_reentrant=is_reentrant
        ).square().sum().backward()
        return input.grad, weight.grad

    agrees(use)


@every_style
def test_autocast(agrees):
    def use(op, input, weight):
        with torch.autocast("cpu", torch.bfloat16):
            output = op(input, weight)
        return gradients(output, input, weight)

    agrees(use, torch.float32)


@every_style
@pytest.mark.parametrize("mode", [torch.inference_mode, torch.no_grad])
def test_without_gradients(agrees, mode):
    def use(op, input, weight):
        with mode():
            outputs = op(input.t(), weight[1:]), op((input * 2).t(), weight[1:] * 2)
        assert not any(output.requires_grad for output in outputs)
        return outputs

    agrees(use)


@every_style
def test_meta_tensors(library, style):
    input, weight = (
        torch.empty(size, device="meta", requires_grad=True) for size in ((3, 4), 4)
    )
    output, results = gradients(wave(library, style)(input, weight), input, weight)
    assert [(item.shape, item.is_meta) for item in (output, *results)] == [
        ((3, 4), True),
        ((3, 4), True),
        ((4,), True),
    ]


class Tagged(torch.Tensor):
    pass


@every_style
def test_torch_function_subclass(agrees):
    def use(op, input, weight):
        output = op(input.as_subclass(Tagged), weight)
        assert type(output) is Tagged
        return gradients(output.as_subclass(torch.Tensor), input, weight)

    agrees(use)


@every_style
def test_torch_dispatch_subclass(agrees):
    def use(op, *inputs):
        pairs = [
            TwoTensor(item.detach(), item.detach() * 2).requires_grad_()
            for item in inputs
        ]
        output, results = gradients(op(*pairs), *pairs)
        return [(item.a, item.b) for item in (output, *results)]

    agrees(use)


@every_style
def test_backward_from_several_threads(agrees):
    def use(op, input, weight):
        output = op(input, weight)
        barrier = threading.Barrier(4)

        def work(number):
            barrier.wait()
            # One graph that all share, and one of each thread's own.
            return [
                torch.autograd.grad(
                    (root * number).sum(), (input, weight), retain_graph=True
                )
                for _ in range(10)
                for root in (output, op(input * number, weight))
            ]

        with ThreadPoolExecutor(4) as pool:
            return list(pool.map(work, range(1, 5)))

    agrees(use)


@every_style
def test_saved_tensors_are_released_by_backward(library, style):
    weight = leaf(4) * 2
    storage = weakref.ref(weight.untyped_storage())
    gc.disable()
    try:
        output = wave(library, style)(leaf(3, 4), weight)
        del weight
        assert storage() is not None
        output.sum().backward()
        assert storage() is None
    finally:
        gc.enable()
    with pytest.raises(RuntimeError, match="backward through the graph a second time"):
        output.sum().backward()


@every_style
def test_an_overwritten_saved_tensor_is_noticed(library, style):
    weight = leaf(4) * 2
    output = wave(library, style)(leaf(3, 4), weight)
    weight.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        output.sum().backward()


@every_style
def test_the_output_can_be_written_to(agrees):
    agrees(
        lambda op, input, weight: gradients(op(input, weight).mul_(3), input, weight)
    )
