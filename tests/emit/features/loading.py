"""Loads the feature spec, and lists the styles of its `sin(input) * weight`."""

from pathlib import Path

import torch

from tests.emit.features import kernels
from tests.support.libraries import load

FOLDER = Path(__file__).parent
# These have every derivative.
COMPLETE = ("formula", "opaque", "external", "in_place", "listed", "hidden")
# Their values are rounded, so only their formulas give the reference's derivatives.
ROUNDED = tuple(f"{style}_rounded" for style in COMPLETE[:-1])
# Their backward is a raw kernel.
FIRST_ORDER = ("fused", "let")


def load_features(target):
    kernels.define_support()
    kernels.define_external(f"features_{target}")
    spec, sources = FOLDER / "derivatives.yaml", [FOLDER / "kernels.cpp"]
    return load(spec, "features", target, sources=sources)


def wave(library, style):
    """The op of one style, as a function of `input` and `weight`."""
    name, is_rounded = style.removesuffix("_rounded"), style.endswith("_rounded")
    if name == "in_place":
        op = library.function("opaque_wave_")
        layout = torch.contiguous_format
        return lambda input, weight: op(
            input.clone(memory_format=layout), weight.contiguous(), is_rounded
        )
    op = library.function(f"{name}_wave")
    if name == "listed":
        return lambda input, weight: op([input, weight], is_rounded)[0]
    if is_rounded:
        return lambda input, weight: op(input, weight, True)
    return lambda input, weight: op(input, weight)


def reference(style):
    """The same values and derivatives, from built-in ops."""

    def function(input, weight):
        exact = input.sin() * weight
        is_rounded = style.endswith("_rounded")
        return exact + (exact.round() - exact).detach() if is_rounded else exact

    return function


def leaf(*shape, dtype=torch.float64):
    return torch.randn(shape, dtype=dtype, requires_grad=True)


def gradients(output, *inputs):
    return output, torch.autograd.grad(output.square().sum() + output.sum(), inputs)
