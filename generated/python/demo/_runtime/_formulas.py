"""What generated formulas call, beside PyTorch."""

import cmath
import math
import os
import struct
from typing import NamedTuple

import torch

from . import _attention, _internals, _memory, _ownership, _temporaries
from ._structure import LISTS, map_tensors
from ._tracking import is_differentiable

attention_forward = _attention.attention_forward
attention_backward = _attention.attention_backward
retains_graph = _internals.retains_graph
reusable, offer_saved = _memory.reusable, _memory.offer_saved
note_owner, let_go = _memory.note_owner, _memory.let_go
spare, in_place = _temporaries.spare, _temporaries.in_place
into, product, shield = _temporaries.into, _temporaries.product, _temporaries.shield
slice_backward = _temporaries.slice_backward
select_backward = _temporaries.select_backward
gather_backward = _temporaries.gather_backward
index_select_backward = _temporaries.index_select_backward
index_backward = _temporaries.index_backward


def fail(message):
    raise NotImplementedError(message)


def refuse_complex(title):
    fail(
        f"{title} has no complex derivative; if its formulas hold, add `complex: true`"
    )


class Metadata(NamedTuple):
    sizes: torch.Size
    dtype: torch.dtype
    layout: torch.layout
    device: torch.device


def metadata(value):
    def read(tensor):
        return Metadata(tensor.shape, tensor.dtype, tensor.layout, tensor.device)

    return map_tensors(read, value)


def any_present(tensors):
    return tensors is not None and any(tensor is not None for tensor in tensors)


def has_complex(value):
    if isinstance(value, torch.Tensor):
        return value.is_complex()
    tensors = value if isinstance(value, LISTS) else [value]
    return any(tensor is not None and tensor.is_complex() for tensor in tensors)


def or_zeros(value, like):
    if isinstance(like, list):
        return list(map(or_zeros, value, like))
    if value is not None or like is None:
        return value
    options = {"dtype": like.dtype, "layout": like.layout, "device": like.device}
    return torch.zeros(like.sizes, **options)


def stand_in(like):
    """A tensor of that shape and dtype, with none of the memory."""
    if like is None:
        return None
    return torch.zeros((), dtype=like.dtype, device=like.device).expand(like.sizes)


def fitted_gradient(gradient, like):
    """Summed and cast, as autograd's engine would."""
    if gradient is None or not like.dtype.is_floating_point:
        return None
    if gradient.shape != like.sizes:
        gradient = gradient.sum_to_size(like.sizes)
    return gradient.to(like.dtype)


def fitted_tangent(tangent, like):
    """Cast and broadcast. Autograd does neither."""
    if tangent is None or not (
        like and (like.dtype.is_floating_point or like.dtype.is_complex)
    ):
        return None
    tangent = match_domain(tangent, like.dtype.is_complex).to(like.dtype)
    return tangent if tangent.shape == like.sizes else tangent.expand(like.sizes)


def zero_unless(is_present, product):
    """A product of zeros that stand for a missing gradient may hold NaN."""
    return product if is_present or product is None else torch.zeros_like(product)


def add_present(first, second):
    if first is None or second is None:
        return second if first is None else first
    return first + second


def add_gradients(gradient, more):
    """`gradient` may be larger than its argument, and `more` has the argument's shape."""
    if gradient is None or more is None:
        return more if gradient is None else gradient
    return gradient.sum_to_size(more.shape) + more


def uncast_matmul(left, right):
    dtype = torch.promote_types(left.dtype, right.dtype)
    with _internals.WithoutAutocast():
        return left.to(dtype) @ right.to(dtype)


def _fit_for(op, tensors):
    """The vmap of `is_grads_batched` refuses a call on a list, but takes those it is made of."""
    is_traced = torch.compiler.is_dynamo_compiling()
    is_batched = not is_traced and any(map(_internals.is_legacy_batchedtensor, tensors))
    return op.decompose if is_batched else op


def einsum(equation, tensors, path=None):
    op = _fit_for(torch.ops.aten.einsum.default, tensors)
    return op(equation, tensors, path=path)


def linalg_multi_dot(tensors):
    return _fit_for(torch.ops.aten.linalg_multi_dot.default, tensors)(tensors)


def is_surely(mask):
    """Whether all of it is true. False wherever its values cannot be read, as in a trace."""
    is_watched = torch.compiler.is_dynamo_compiling() or _internals.is_rewriting()
    is_readable = not is_watched and _ownership.is_plain(mask) and not mask.is_meta
    return is_readable and bool(mask.all())


def block_size(tensors):
    """In elements. It is 0 wherever an op has to run whole, as in a trace."""
    if torch.compiler.is_dynamo_compiling() or _internals.is_rewriting():
        return 0
    if not all(map(_ownership.is_plain, tensors)):
        return 0
    if size := os.environ.get("DERIVGEN_BLOCK_SIZE"):
        if not (size.isascii() and size.isdecimal() and len(size) < 19):
            raise ValueError(
                f"DERIVGEN_BLOCK_SIZE is `{size}`, not a whole number below 10^18"
            )
        return int(size)
    return 1 << 20 if tensors[0].is_cpu else 1 << 26


def broadcast_shapes(first, second):
    if len(first) < len(second):
        first, second = second, first
    start = len(first) - len(second)
    pairs = zip(first[start:], second, strict=True)
    return [*first[:start], *(other if size == 1 else size for size, other in pairs)]


def reduced_shape(sizes, dims, keepdim):
    reduced = (
        [dim % len(sizes) for dim in dims] if dims and sizes else range(len(sizes))
    )
    if keepdim:
        return [1 if dim in reduced else size for dim, size in enumerate(sizes)]
    return [size for dim, size in enumerate(sizes) if dim not in reduced]


def unsqueezed_shape(sizes, dim):
    dim %= len(sizes) + 1
    return [*sizes[:dim], 1, *sizes[dim:]]


def match_domain(gradient, is_complex):
    if gradient is None or is_complex or not gradient.is_complex():
        return gradient
    return gradient.real


def match_domains(gradients, likes):
    return [
        None if like is None else match_domain(gradient, like.dtype.is_complex)
        for gradient, like in zip(gradients, likes or (), strict=True)
    ]


def contiguous(value):
    if isinstance(value, torch.Tensor):
        return value.contiguous()
    return map_tensors(lambda tensor: tensor.contiguous(), value)


def copy(value):
    return map_tensors(lambda tensor: tensor.clone(), value)


def snapshot(value):
    """A copy, with its history and its tangent, of what is about to be overwritten."""
    with _internals.with_grad_modes(True, True):
        return copy(value)


def is_tracked(tensor):
    """Whether a derivative may be taken through what is computed from `tensor`."""
    return _internals.may_record() and is_differentiable(tensor)


# In backward: whether a derivative may be taken of what it computes.
is_differentiating = _internals.may_record


def memory_format(tensor):
    """Channels last if the strides grow in that order. `is_contiguous` raises under vmap."""
    rank, sizes = tensor.ndim, tensor.shape
    if rank not in (4, 5) or tensor.layout != torch.strided:
        return torch.contiguous_format
    strides, least = tensor.stride(), 1
    for dim in (1, *range(rank - 1, 1, -1), 0):
        is_ambiguous = dim == 0 and least == strides[1]
        if sizes[dim] == 0 or strides[dim] < least or is_ambiguous:
            return torch.contiguous_format
        least = strides[dim] * sizes[dim]
    return torch.channels_last if rank == 4 else torch.channels_last_3d


# Python raises where C++ gives an infinity or NaN. These follow C++.


def divide(numerator, denominator):
    if denominator == 0:
        return numerator * math.copysign(math.inf, denominator.real)
    return numerator / denominator


def power(base, exponent):
    if isinstance(base, complex) or isinstance(exponent, complex):
        return base**exponent
    if exponent % 1 and base < 0:
        return math.nan
    try:
        return base**exponent
    except (ZeroDivisionError, OverflowError):
        return torch.tensor(base, dtype=torch.float64).pow(exponent).item()


def sqrt(number):
    if isinstance(number, complex):
        return cmath.sqrt(number)
    return math.nan if number < 0 else torch.sym_sqrt(number)


def _as_in_c(function):
    name = function.__name__

    def total(number):
        try:
            return torch.sym_float(function(number))
        except (ValueError, OverflowError):
            return getattr(torch, name)(
                torch.tensor(number, dtype=torch.float64)
            ).item()

    return total


exp, expm1, erf, erfc = map(_as_in_c, (math.exp, math.expm1, math.erf, math.erfc))
log, log2, log10, log1p = map(_as_in_c, (math.log, math.log2, math.log10, math.log1p))
sin, cos, tan, asin = map(_as_in_c, (math.sin, math.cos, math.tan, math.asin))
acos, atan, sinh, cosh = map(_as_in_c, (math.acos, math.atan, math.sinh, math.cosh))
tanh, lgamma, floor, ceil = map(
    _as_in_c, (math.tanh, math.lgamma, math.floor, math.ceil)
)
asinh, acosh, atanh = map(_as_in_c, (math.asinh, math.acosh, math.atanh))


def truncating_divide(numerator, denominator):
    quotient = abs(numerator) // abs(denominator)
    return quotient if (numerator < 0) == (denominator < 0) else -quotient


def fmod(numerator, denominator):
    if isinstance(numerator, float):
        is_defined = denominator != 0 and not math.isinf(numerator)
        return math.fmod(numerator, denominator) if is_defined else math.nan
    return numerator - truncating_divide(numerator, denominator) * denominator


def round_to_float32(number):
    return struct.unpack("f", struct.pack("f", number))[0]


def as_list(items):
    return None if items is None else list(items)


list_sum, list_product, sorted = sum, math.prod, sorted


def true_positions(flags):
    return [position for position, flag in enumerate(flags) if flag]


def conjugate(number):
    return number.conjugate() if isinstance(number, complex) else number
