"""The kernels of the memory spec, as ops of the dispatcher."""

import functools

import torch

WRITTEN = []  # The address of each tensor that a kernel overwrote.


def _scale(grad, factor):
    WRITTEN.append(grad.data_ptr())
    return grad.mul_(factor)


def _squares(x, wanted):
    WRITTEN.append(x.data_ptr())
    total = x.square().sum()
    return total, x.mul_(2) if wanted else x


def _tallied(x, tally):
    tally.add_(1)
    return x * 3, None


def _triple_into(x, out):
    torch.mul(x, 3, out=out)


_KERNELS = {
    "scale_(Tensor(a!) grad, Tensor factor) -> Tensor(a!)": _scale,
    "squares(Tensor(a!) x, bool wanted) -> (Tensor, Tensor(a!))": _squares,
    "square_rows(Tensor x) -> (Tensor, Tensor)": lambda x: (x * x, x.reshape(-1)),
    "counted(Tensor x) -> (Tensor, int)": lambda x: (x * len(x), len(x)),
    "maybe(Tensor x, bool wanted) -> (Tensor, Tensor?)": (
        lambda x, wanted: (x * 3, x * 3 if wanted else None)
    ),
    "tallied(Tensor x, Tensor(a!) tally) -> (Tensor, Tensor?)": _tallied,
    "triple_into(Tensor x, Tensor(a!) out) -> ()": _triple_into,
    "listed(Tensor[] xs) -> Tensor[]": lambda xs: [x * 3 for x in xs],
}


@functools.cache
def define():
    library = torch.library.Library("memory_kernels", "DEF")
    for schema, kernel in _KERNELS.items():
        library.impl(library.define(schema), kernel, "CompositeExplicitAutograd")
    return library
