"""NumPy stands in for Triton or CUDA: autograd can see into none of them."""

import numpy
import torch


def _rows(tensor):
    return tensor.numpy().reshape(-1, tensor.size(-1))


def norm(input, weight, eps):
    rows = _rows(input)
    inverse_rms = 1 / numpy.sqrt((rows * rows).mean(-1, keepdims=True) + eps)
    output = rows * inverse_rms * weight.numpy()
    return (
        torch.from_numpy(output).view(input.shape),
        torch.from_numpy(inverse_rms).view(input.shape[:-1]),
    )


def norm_backward(grad, input, weight, inverse_rms):
    inverse_rms = inverse_rms.numpy().reshape(-1, 1)
    normalized = _rows(input) * inverse_rms
    scaled = _rows(grad) * weight.numpy()
    along = (scaled * normalized).mean(-1, keepdims=True)
    grad_input = (scaled - normalized * along) * inverse_rms
    grad_weight = (_rows(grad) * normalized).sum(0)
    return torch.from_numpy(grad_input).view(input.shape), torch.from_numpy(grad_weight)
