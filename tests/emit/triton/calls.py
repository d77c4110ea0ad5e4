"""Arguments for the ops of the root spec and of the benchmarks, and a use of every mode."""

import inspect

import torch
from torch.autograd import forward_ad

_PARAMETERS = ("weight", "bias", "frequency")


def arguments_of(module, name, shape, dtype, device="cpu"):
    """A parameter's name says what it holds. Numbers keep their defaults."""

    def draw(parameter):
        if parameter == "target":
            return torch.randint(shape[-1], shape[:-1], device=device)
        if parameter == "mask":
            return torch.rand(shape, device=device) > 0.3
        sizes = shape[-1:] if parameter in _PARAMETERS else shape
        if parameter == "weight" and name in ("project", "float8_linear"):
            sizes = 16, shape[-1]
        return torch.randn(sizes, device=device).to(dtype)

    parameters = inspect.signature(getattr(module, name)).parameters.values()
    return [draw(item.name) for item in parameters if item.default is item.empty]


def _listed(result):
    return list(result) if isinstance(result, tuple) else [result]


def _weights(tensor):
    """Unlike each other, and the same in every dtype."""
    places = torch.arange(tensor.numel(), device=tensor.device).view(tensor.shape)
    return ((places % 7 - 2) / 4).to(tensor.dtype)


def values_and_gradients(op, arguments):
    given = [
        item.detach().requires_grad_(item.is_floating_point()) for item in arguments
    ]
    outputs = _listed(op(*given))
    inputs = [item for item in given if item.requires_grad]
    grads = torch.autograd.grad(outputs, inputs, list(map(_weights, outputs)))
    return [*outputs, *grads]


def tangents(op, arguments):
    with forward_ad.dual_level():
        duals = (
            (
                forward_ad.make_dual(item, _weights(item))
                if item.is_floating_point()
                else item
            )
            for item in arguments
        )
        return [forward_ad.unpack_dual(item).tangent for item in _listed(op(*duals))]
