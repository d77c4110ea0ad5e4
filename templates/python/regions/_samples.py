"""Takes the tensors of a call under vmap apart, so that kernels can go over the samples."""

import torch

from . import _internals
from ._plans import require

_MAX_NUM_LEVELS = 4


class Samples:
    """`arguments` has each tensor with every batch dimension, in front and outermost first."""

    def __init__(self, arguments):
        layers = _internals.transform_names()
        require(set(layers) == {"Vmap"} and len(layers) <= _MAX_NUM_LEVELS)
        self.sizes = {}  # By level.
        parts = [self._unwrapped(item, len(layers)) for item in arguments]
        self.levels = sorted(self.sizes)
        require(all(self.sizes.values()))
        self.arguments = [self._whole(*part) for part in parts]

    def _unwrapped(self, item, num_levels):
        """With the level of each of its dimensions, or None for a sample's own."""
        if not isinstance(item, torch.Tensor):
            return item, None
        require(type(item) in (torch.Tensor, torch.nn.Parameter))
        dims = [None] * item.dim()
        for level in range(num_levels, 0, -1):
            item, dim = _internals.unwrap_batched(item, level)
            if dim is not None:
                dims.insert(dim, level)
                self.sizes[level] = item.shape[dim]
        return item, dims

    def _whole(self, item, dims):
        if dims is None:
            return item
        require(item.layout is torch.strided and not item.is_nested)
        own = [at for at, level in enumerate(dims) if level is None]
        steps = dict(zip(dims, item.stride(), strict=True))
        return item.as_strided(
            [*map(self.sizes.get, self.levels), *(item.shape[at] for at in own)],
            [*(steps.get(at, 0) for at in self.levels), *map(item.stride, own)],
        )

    def wrapped(self, tensor):
        for level in self.levels if tensor is not None else ():
            tensor = _internals.add_batch_dim(tensor, 0, level)
        return tensor
