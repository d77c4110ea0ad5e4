"""Arguments for the ops of the root spec and of the benchmarks, and a use of every mode."""

import inspect

import torch
import yaml
from torch.autograd import forward_ad

from tests.emit.triton.loading import SPECS

# Limits that take small tensors down the paths of large ones.
SMALL = {"TILE": 16, "ROW_BLOCK": 32, "COMPONENTS": 4, "NUM_SUMMING_PROGRAMS": 2}
_PARAMETERS = ("weight", "bias", "frequency")
_SIZES = dict(B=2, C=3, D=10, E=19, G=2, H=5, K=9, L=19, M=37, N=7, T=3, V=37, W=7)
_SIZES["..."] = 19
_OWN_SIZES = {
    "lstm_cell": {"G": 20},
    "group_norm_silu": {"N": 2, "C": 64, "H": 2, "W": 3},
    "batch_norm_relu": {"N": 2},
    "dice_loss": {"N": 2},
    "total_variation": {"N": 2},
}
# Each with the size that it is below.
_INDICES = dict.fromkeys(("source", "target", "first", "second"), "N") | {"index": "V"}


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


def shaped_arguments(name, dtype=torch.float32, device="cpu", sizes=()):
    """For an op of `benchmarks/shaped.yaml`. Its sizes are small and odd, unless they are given."""
    entries = yaml.safe_load(SPECS["shaped"]().read_text())["ops"]
    shapes = next(at["shapes"] for at in entries if at["name"].startswith(f"{name}("))
    sizes = _SIZES | _OWN_SIZES.get(name, {}) | dict(sizes)

    def draw(parameter, shape):
        shape = [sizes.get(size, size) for size in shape]
        if parameter in _INDICES:
            return torch.randint(sizes[_INDICES[parameter]], shape, device=device)
        return torch.randn(shape, device=device).to(dtype)

    torch.manual_seed(0)
    return [draw(*item) for item in shapes.items()]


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
