"""Attention by the kernel that autograd would use, with what that kernel's backward reads."""

import math

import torch

from . import _internals

aten = torch.ops.aten
_MATH, _FLASH, _EFFICIENT, _CUDNN = range(4)  # As in `SDPBackend`.
_ALIGNMENT = 16  # Of the strides of a mask, for the memory-efficient kernel.


def _as_kernels_take(query, key, value, mask):
    """In autocast's dtype, and with a mask that is added to the scores."""
    operands, device = [query, key, value, mask], query.device.type
    if torch.is_autocast_enabled(device):
        for place, item in enumerate(operands):
            is_floating = item is not None and item.is_floating_point()
            if is_floating and item.dtype != torch.float64:
                operands[place] = item.to(torch.get_autocast_dtype(device))
    if mask is not None and mask.dtype == torch.bool:
        zero = operands[0].new_zeros([])
        operands[3] = torch.where(mask, zero, zero - math.inf)
    return operands


def _aligned(mask, query, key):
    if mask is None:
        return None
    size = mask.shape[-1]
    padded = aten.constant_pad_nd.default(mask, [0, -size % _ALIGNMENT])
    return padded.contiguous()[..., :size].expand(*query.shape[:-1], key.shape[-2])


def _kernel_for(query, key, value, mask, is_causal, enable_gqa):
    """Plain maths where ATen would pad or repeat, or might choose otherwise for a gradient."""
    if mask is not None and mask.dtype not in (query.dtype, torch.float32):
        return _MATH
    # Through the dispatcher, this raises under vmap and has another answer for fake tensors.
    kernel = aten._fused_sdp_choice.default.redispatch(
        _internals.backend_keys("CPU" if query.is_cpu else "CUDA"),
        *(query, key, value, mask, 0.0, is_causal),
        enable_gqa=enable_gqa,
    )
    width = query.shape[-1]
    if query.is_cpu:
        fits = True
    elif kernel == _FLASH:
        fits = width % 8 == 0 and width <= 192
    elif kernel == _EFFICIENT:
        is_whole = mask is None or mask.shape[-1] == key.shape[-2]
        is_alike = mask is None or mask.dtype == query.dtype
        fits = is_whole and is_alike and key.shape[1] == query.shape[1]
    else:
        fits = kernel == _CUDNN and mask is None and width <= 128 and query.shape[2] > 1
    return kernel if fits else _MATH


def attention_forward(query, key, value, mask, dropout_p, is_causal, scale, enable_gqa):
    """The result, an empty tensor whose `size(1)` names the kernel, and three residuals."""
    kernel, given = _MATH, (query, key, value, mask)
    has_kernels = query.is_cpu or (query.is_cuda and torch.backends.cuda.is_built())
    if has_kernels and dropout_p == 0 and not query.is_nested and query.numel():
        query, key, value, mask = _as_kernels_take(*given)
        kernel = _kernel_for(query, key, value, mask, is_causal, enable_gqa)
    if kernel == _MATH:
        result = aten.scaled_dot_product_attention.default(
            *given, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
        )
        found = (result,)
    elif query.is_cpu:
        found = aten._scaled_dot_product_flash_attention_for_cpu.default(
            query, key, value, 0.0, is_causal, attn_mask=mask, scale=scale
        )
    elif kernel == _FLASH:
        found = aten._scaled_dot_product_flash_attention.default(
            query, key, value, 0.0, is_causal, scale=scale
        )
        found = *found[:2], *found[6:8]
    elif kernel == _EFFICIENT:
        found = aten._scaled_dot_product_efficient_attention.default(
            *(query, key, value, _aligned(mask, query, key), True, 0.0, is_causal),
            scale=scale,
        )
    else:
        found = aten._scaled_dot_product_cudnn_attention.default(
            query, key, value, None, True, 0.0, is_causal, scale=scale
        )
        found = *found[:2], *found[6:8]
    name, *unused = (
        torch.empty([0, kernel], dtype=query.dtype, device=query.device)
        for _ in range(5 - len(found))
    )
    return found[0], name, *found[1:], *unused


def attention_backward(
    grad, query, key, value, mask, result, name, logsumexp, seed, offset, causal, scale
):
    """Of the query, the key and the value."""
    query, key, value, mask = _as_kernels_take(query, key, value, mask)
    first = grad, query, key, value
    if query.is_cpu:
        # This raises if a compiled forward has run under another `sdpa_kernel`.
        logsumexp = logsumexp.expand(query.shape[:-1])
        return aten._scaled_dot_product_flash_attention_for_cpu_backward.default(
            *first, result, logsumexp, 0.0, causal, attn_mask=mask, scale=scale
        )
    last = query.shape[2], key.shape[2], 0.0, causal
    if name.shape[1] == _FLASH:
        return aten._scaled_dot_product_flash_attention_backward.default(
            *first, result, logsumexp, None, None, *last, seed, offset, scale=scale
        )
    if name.shape[1] == _EFFICIENT:
        return aten._scaled_dot_product_efficient_attention_backward.default(
            *(*first, _aligned(mask, query, key), result, logsumexp, seed, offset),
            *(0.0, [True, True, True, False], causal),
            scale=scale,
        )[:3]
    return aten._scaled_dot_product_cudnn_attention_backward.default(
        *first, result, logsumexp, seed, offset, None, None, None, *last, scale=scale
    )
