"""These stand in for Triton or CUDA kernels, and take contiguous tensors.

Each works on a few rows at a time, so its temporaries are small. Those whose names end
in an underscore write their result over an argument.
"""

import torch

BLOCK_SIZE = 2**16


def _blocks(input, *others):
    """The same few rows of each tensor. One of `others` has a row or a number for each."""
    num_rows = input.shape[:-1].numel()
    step = max(1, BLOCK_SIZE // max(1, input.size(-1)))
    if not input.numel():
        return ()
    tables = [tensor.view(num_rows, -1) for tensor in (input, *others)]
    return zip(*(table.split(step) for table in tables), strict=True)


def rms_norm(input, weight, eps):
    output, inverse_rms = torch.empty_like(input), input.new_empty(input.shape[:-1])
    for rows, result, scale in _blocks(input, output, inverse_rms):
        torch.rsqrt(rows.square().mean(-1, keepdim=True) + eps, out=scale)
        torch.mul(rows * scale, weight, out=result)
    return output, inverse_rms


def rms_norm_backward_(grad, input, weight, inverse_rms):
    grad_weight = torch.zeros_like(weight)
    for incoming, rows, scale in _blocks(grad, input, inverse_rms):
        normalized = rows * scale
        grad_weight += (incoming * normalized).sum(0)
        incoming *= weight
        along = (incoming * normalized).mean(-1, keepdim=True)
        incoming.addcmul_(normalized, along, value=-1).mul_(scale)
    return grad, grad_weight


def swiglu(gate, up):
    output = torch.empty_like(gate)
    for gates, ups, result in _blocks(gate, up, output):
        torch.mul(gates * gates.sigmoid(), ups, out=result)
    return output


def swiglu_backward_(grad, gate, up):
    for incoming, gates, ups in _blocks(grad, gate, up):
        opening = gates.sigmoid()
        swish = gates * opening
        torch.mul(opening + swish * (1 - opening), incoming * ups, out=gates)
        torch.mul(swish, incoming, out=ups)
    return gate, up


def cross_entropy(logits, target):
    total = logits.new_zeros(())
    for rows, labels in _blocks(logits, target):
        total += (rows.logsumexp(-1, keepdim=True) - rows.gather(-1, labels)).sum()
    return total / target.numel()


def cross_entropy_with_gradient_(logits, target):
    total = logits.new_zeros(())
    for rows, labels in _blocks(logits, target):
        rows -= rows.logsumexp(-1, keepdim=True)
        total -= rows.gather(-1, labels).sum()
        rows.exp_().scatter_add_(-1, labels, rows.new_full(labels.shape, -1))
        rows /= target.numel()
    return total / target.numel(), logits


def scale_(input, factor):
    return input.mul_(factor)
