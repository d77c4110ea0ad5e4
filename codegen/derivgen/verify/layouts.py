"""The same values, laid out in memory in other ways. Each name reads after "is"."""

import mmap
import sys

import torch
from torch import Tensor

from derivgen.verify.tensors import is_inexact

LAYOUTS = ("transposed", "sliced", "expanded")
CHANNELS_LAST = "channels-last"
FAR_LAYOUTS = (
    "strided past 2^31 elements in the first dimension",
    "strided past 2^31 elements in the last dimension",
)
_FAR = 2**31
_NO_RESERVE = 0x4000 * (sys.platform == "linux")  # `mmap` names it from Python 3.13 on.


def _long_dims(tensor: Tensor) -> list[int]:
    return [dim for dim, size in enumerate(tensor.shape) if size > 1 and tensor.numel()]


def has_layout(tensor: Tensor, layout: str) -> bool:
    """Whether `layout` makes a difference to a tensor of this shape."""
    dims = _long_dims(tensor)
    if layout == CHANNELS_LAST:
        return 1 in dims and dims[-1] > 1
    return len(dims) >= (2 if layout in ("transposed", FAR_LAYOUTS[1]) else 1)


def suited_to(tensor: Tensor, layout: str) -> Tensor:
    """Contiguous values that `layout` can hold: an expanded tensor repeats itself."""
    if layout != "expanded" or not has_layout(tensor, layout):
        return tensor
    return arranged(tensor, layout).contiguous()


def arranged(tensor: Tensor, layout: str | None) -> Tensor:
    """A copy in new memory. A kernel that ignores its strides stays within that memory."""
    shape = tensor.shape
    if layout is None or not has_layout(tensor, layout):
        return tensor.clone(memory_format=torch.contiguous_format)
    if layout == "transposed":
        backwards = tuple(reversed(range(tensor.dim())))
        return tensor.new_empty(shape[::-1]).permute(backwards).detach().copy_(tensor)
    if layout == "sliced":
        memory = tensor.new_full((2 * tensor.numel() + 1,), 7 * is_inexact(tensor))
        return memory[1::2].view(shape).detach().copy_(tensor)
    if layout == CHANNELS_LAST:
        return tensor.movedim(1, -1).contiguous().movedim(-1, 1).detach()
    if layout in FAR_LAYOUTS:
        return _far_apart(tensor, _long_dims(tensor)[-FAR_LAYOUTS.index(layout)])
    memory = tensor.clone(memory_format=torch.contiguous_format)
    strides = list(memory.stride())
    strides[_long_dims(tensor)[0]] = 0
    return memory.as_strided(shape, strides).detach()


def _far_apart(tensor: Tensor, dim: int) -> Tensor:
    """The last slice along `dim` is just past where a 32-bit offset wraps."""
    count = tensor.size(dim)
    strides = list(tensor.select(dim, 0).contiguous().stride())
    # Not a power of two, which could wrap on to another slice.
    stride = (_FAR // (count - 1) + tensor.numel()) // 64 * 64 + 192
    strides.insert(dim, stride)
    # An offset that wraps is negative, and should read zeros rather than crash.
    start = _FAR * (tensor.device.type == "cpu")
    memory = _untouched(tensor, start + stride * (count - 1) + tensor.numel())
    return memory.as_strided(tensor.shape, strides, start).detach().copy_(tensor)


def _untouched(model: Tensor, count: int) -> Tensor:
    if sys.platform == "win32" or model.device.type != "cpu":
        return model.new_empty(count)
    # Such pages count against no limit until they are used.
    pages = mmap.mmap(-1, count * model.element_size(), mmap.MAP_SHARED | _NO_RESERVE)
    return torch.frombuffer(pages, dtype=model.dtype)
