"""Whether autograd is following a tensor."""

import torch

from . import _internals


def is_differentiable(tensor):
    return tensor is not None and (tensor.is_floating_point() or tensor.is_complex())


def has_tangent(tensor):
    is_possible = _internals.is_in_forward_mode() and is_differentiable(tensor)
    return is_possible and _internals.unpack_dual(tensor)[1] is not None


def is_differentiated(tensors):
    needs_grad = torch.is_grad_enabled() and _internals.any_requires_grad(*tensors)
    return needs_grad or any(map(has_tangent, tensors))
