"""Kernels with the faults of real ones. Most take a flag that mends them."""

import ctypes
import itertools
import time

import numpy
import torch

_calls = itertools.count()


def cosine_times(grad, x, block, is_mended):
    """Leaves out a last block that is partial, unless it is the only one."""
    result = grad * x.cos()
    if x.dim() and x.size(-1) > block and not is_mended:
        result[..., x.size(-1) // block * block :] = 0
    return result.contiguous()


def short_counter(grad, x):
    """Counts rows in 16 bits."""
    return (grad * x.cos())[torch.arange(len(x)) % 65536]


def gated_backward(grad, x, gate):
    result = torch.cat([grad * gate, grad], -1)
    result[..., 256:] *= 2
    return result


def crash_if_large(grad):
    return ctypes.string_at(0) if grad.numel() > 100 else grad * 2


def slow_if_large(grad):
    time.sleep(600 * (grad.numel() > 100))
    return grad * 2


def pairwise(grad, x):
    """Right, but past one tile its workspace is quadratic."""
    x.new_empty((len(x) // 100) ** 2 * 2**28)
    return grad * x.cos()


def wrapping(grad, x):
    """Finds each column with a 32-bit offset."""
    count = x.untyped_storage().nbytes() // x.element_size()
    memory = x.as_strided([count], [1], 0)
    columns = (torch.arange(x.size(1)) * x.stride(1)).int()
    rows = torch.arange(x.size(0))[:, None] * x.stride(0)
    return grad * memory[x.storage_offset() + rows + columns].cos()


def dense_only(grad):
    """Takes channels-last memory for contiguous."""
    is_last = grad.dim() == 4 and grad.is_contiguous(memory_format=torch.channels_last)
    if is_last and grad.stride(0) > grad.stride(1):
        return grad.as_strided([grad.numel()], [1]).reshape(grad.shape) * 2
    return grad * 2


def column_sums(terms, is_mended):
    """Adds blocks of rows well, and then their totals in the tensor's own dtype."""
    dtype = torch.promote_types(terms.dtype, torch.float32) if is_mended else None
    total = terms.new_zeros(terms.size(1), dtype=dtype)
    for block in terms.split(16):
        total += block.sum(0, dtype=dtype)
    return total.to(terms.dtype)


def rotating_sums(terms, obeys):
    if obeys and torch.are_deterministic_algorithms_enabled():
        raise RuntimeError("this kernel has no deterministic implementation")
    return terms.roll(next(_calls), 0).cumsum(0)[-1]


def racing(grad):
    result = grad * 2
    result[next(_calls) % len(result)] = 0
    return result


def positive_part(grad, x):
    result = torch.empty_like(x)
    result[x > 0] = grad[x > 0]
    return result


def numpy_positive_part(grad, x):
    result = numpy.empty_like(x.numpy())
    numpy.copyto(result, grad.numpy(), where=x.numpy() > 0)
    return torch.from_numpy(result)


def same_dtype_product(left, right):
    if left.dtype != right.dtype:
        raise TypeError("the operands differ in dtype")
    return left @ right


def sine(x):
    return x.sin().contiguous()


def sine_and_scale(x):
    wide = torch.promote_types(x.dtype, torch.float32)
    return x.sin().contiguous(), x.new_ones([], dtype=wide)


def sine_and_blocks(x):
    return x.sin().contiguous(), -(-len(x) // 32)


def offset_sine(x, offset):
    return x.sin() + offset


def traced_apart(grad):
    return grad * (3 if torch._guards.TracingContext.try_get() else 2)


def picked_backward(grad, x, labels, void):
    """Treats the void label as class 0."""
    return torch.zeros_like(x).scatter(1, labels.clamp(min=0)[:, None], grad[:, None])


def log_determinant(matrix):
    return 2 * torch.linalg.cholesky(matrix).diagonal().log().sum()


def attend(query, key, value):
    return query @ key.mT @ value


def unchecked_product(left, right):
    """Walks raw memory, and takes `right` to be as long as `left`."""
    left, right = left.contiguous(), right.contiguous()
    result = torch.empty_like(right)
    array = ctypes.c_double * left.numel()
    target, first, second = (
        array.from_address(tensor.data_ptr()) for tensor in (result, left, right)
    )
    target[:] = [a * b for a, b in zip(first, second, strict=True)]
    return result


def outer(left, right):
    """Writes into memory of its own, as a compiled kernel does."""
    result = left.new_empty(len(left), len(right))
    numpy.outer(left.numpy(), right.numpy(), result.numpy())
    return result


def _brain(array):
    """Rounds float32 to bfloat16, unseen by PyTorch."""
    bits = numpy.asarray(array).view(numpy.uint32)
    nearest_even = (bits + 0x7FFF + (bits >> 16) % 2) & 0xFFFF0000
    return numpy.asarray(nearest_even).view(numpy.float32)


def scaled_cosine(grad, x, y, rounded):
    """For float16. `rounded` says what goes through bfloat16."""
    if rounded == "factor":
        return grad * x.cos().bfloat16().half() * y
    if rounded == "each step":
        return grad * (1 - 2 * (x / 2).sin().square()) * y
    grad, x, y = (tensor.float().numpy() for tensor in (grad, x, y))
    result = grad * numpy.cos(_brain(x) if rounded == "input" else x) * y
    return torch.tensor(_brain(result) if rounded == "result" else result).half()
