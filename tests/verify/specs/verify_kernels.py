"""Opaque kernels for the specs here, each with the habits of a real one."""

import numpy
import torch


def overwrite_factor(factor, angle):
    memory = factor.detach().numpy()
    memory *= numpy.cos(angle.detach().numpy())
    return torch.tensor(memory)


def overwrite_angle(factor, angle):
    memory = angle.detach().numpy()
    memory[...] = numpy.cos(memory)
    return factor * torch.tensor(memory)


def double_in_place(input):
    memory = input.detach().numpy()
    memory *= 2
    return torch.tensor(memory)


def raw_double(input):
    """Reads memory in order, whatever the strides."""
    return input.as_strided([input.numel()], [1]).reshape(input.shape) * 2


def _require(input, *dtypes):
    if input.dtype not in dtypes:
        raise TypeError(f"this kernel has no {input.dtype}")


def single_sine(input):
    _require(input, torch.float32)
    return input.sin()


def half_sine(input):
    _require(input, torch.float16, torch.bfloat16)
    return input.sin()


def half_layer_norm(input, eps):
    _require(input, torch.bfloat16)
    return torch.layer_norm(input, input.shape[-1:], eps=eps)


def numpy_sine(input):
    return torch.tensor(numpy.sin(input.numpy()))
