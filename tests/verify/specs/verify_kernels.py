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


def single_norm(input):
    wide = input.float()
    return (wide * (wide.square().mean(-1, True) + 1e-6).rsqrt()).to(input.dtype)


def numpy_single_norm(input):
    """No cast of it passes through PyTorch."""
    _require(input, torch.float32, torch.float64)
    given = input.numpy()
    single = numpy.atleast_1d(given.astype(numpy.float32))
    result = single / numpy.sqrt((single * single).mean(-1, keepdims=True) + 1e-6)
    return torch.tensor(result.astype(given.dtype)).reshape(input.shape)


def brain_tanh(input):
    return input.bfloat16().tanh().to(input.dtype)
