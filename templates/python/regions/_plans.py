"""What a guard that holds leaves behind: the tensors to allocate, and the launches."""

import math
from dataclasses import dataclass

import torch

from ._host import REALS, Argument, has_shape, stride, strides_for

STARTS = (None, 0.0, -math.inf)  # What a new tensor may have to hold.


class Unsuited(Exception):
    """ATen must do the work."""


def require(condition):
    if not condition:
        raise Unsuited


@dataclass(eq=False)
class Memory(Argument):
    """A tensor that each call makes: a copy of `source`, or else one that holds `start`."""

    start: float | None = None
    source: Argument | None = None
    parts: "Memory | None" = None  # Of a total that Triton's programs share.
    is_max: bool = False
    is_finished: bool = False


class Call:
    def __init__(
        self, arguments, num_outputs, is_autocast, is_widening, is_deterministic
    ):
        self.arguments = arguments
        self.outputs = [None] * num_outputs
        self.is_autocast = is_autocast
        self.is_widening = is_widening  # It is on a GPU, under that one's autocast.
        self.is_deterministic = is_deterministic
        self.launches, self.plans_launches = [], True
        self.batch_sizes = max(item.batch[0] for item in arguments) if arguments else ()

    def batch_of(self, sizes):
        """For a new tensor, whose samples lie one after another."""
        batch = self.batch_sizes
        return batch, batch and strides_for((*batch, math.prod(sizes)), ())[:-1]


def is_autocast(call):
    return call.is_autocast


def is_widening(call):
    return call.is_widening


def widened(call, dtype):
    return torch.float32 if call.is_widening and dtype in REALS[:2] else dtype


def contiguous(call, tensor):
    dense = Memory(
        tensor.sizes,
        strides_for(tensor.sizes, ()),
        tensor.dtype,
        call.batch_of(tensor.sizes),
        source=tensor,
    )
    dims = range(-len(tensor.sizes), 0)
    is_dense = all(stride(tensor, dim) == stride(dense, dim) for dim in dims)
    return tensor if is_dense or tensor.strides is None else dense


def allocate(call, output, is_wanted, sizes, dtype, order, contents):
    if not is_wanted:
        return Argument(is_present=False)
    require(dtype is not None and all(size >= 0 for size in sizes))
    start = STARTS[contents]
    tensor = Memory(
        sizes,
        strides_for(sizes, order),
        dtype,
        call.batch_of(sizes),
        start=start,
        is_max=bool(start),
    )
    if output >= 0:  # Else it is a temporary.
        call.outputs[output] = tensor
    return tensor


def share(call, output, is_wanted, sizes, dtype, tensor):
    """Makes `tensor` itself the output, if it has that shape and dtype."""
    fits = (
        tensor.strides is not None
        and tensor.dtype == dtype
        and has_shape(tensor, sizes)
    )
    if is_wanted and fits:
        call.outputs[output] = tensor
    return is_wanted and fits
