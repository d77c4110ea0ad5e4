"""Calls of the overloads that no OpInfo reaches, and of cases that none has."""

import math

import torch
from torch.nn import functional as F

aten = torch.ops.aten
INF = math.inf


def _of_any_dtype(new):
    """`new` draws a tensor of the given sizes."""
    matrix, other, cube = new(3, 3), new(3, 3), new(2, 3, 4)
    dtype, mask = matrix.dtype, torch.eye(3, dtype=torch.bool)
    yield aten.copy, matrix, new(3)
    yield aten._unsafe_index, cube, [None, torch.tensor([2, 0, 2])]
    yield aten.multiply, matrix, new(3)
    yield aten.divide, matrix, new(3)
    yield aten.roll, cube, [1, -2], [0, 2]
    yield aten.roll, cube, [5]
    yield lambda: aten.index_add(cube, 1, torch.tensor([2, 2]), new(2, 2, 4), alpha=2),
    yield aten.im2col, new(2, 2, 5, 4), [2, 3], [2, 1], [1, 1], [1, 2]
    yield aten.col2im, new(2, 12, 10), [5, 4], [2, 3], [2, 1], [1, 1], [1, 2]
    yield aten.linalg_vecdot, cube, new(3, 4)
    yield aten.linalg_pinv.rcond_tensor, new(4, 2), torch.tensor(
        1e-15, dtype=torch.float64
    )
    yield aten.multiply.Scalar, matrix, 2.5
    yield aten.movedim, cube, 0, -1
    yield aten.moveaxis, cube, 0, -1
    yield aten.moveaxis, cube, [0, 2], [1, 0]
    yield aten.swapaxes, cube, 0, -1
    yield aten.swapdims, cube, 0, -1
    yield aten._reshape_alias, cube, [6, 4], [4, 1]
    yield aten.slice_scatter, cube, new(2, 3, 2), -1, 1, None, 2
    yield aten.split.sizes, cube, [1, 3], 2
    yield aten.unsafe_split_with_sizes, cube, [1, 3], 2
    yield aten.split_copy, cube, 3, 2
    yield aten.tensor_split, cube, [3, 1], 2
    yield aten.select_copy, cube, 1, -1
    yield aten.slice_copy, cube, 1, 1
    yield aten.squeeze_copy.dims, new(1, 3, 1), [0, 2]
    yield aten.type_as, matrix, matrix.real
    yield aten.to.other, matrix.real, matrix
    yield aten.chain_matmul, [matrix, other, new(3, 2)]
    yield aten.meshgrid, [new(2), new(3)]
    yield aten._pad_circular, cube, [1, 2]
    yield aten._pad_circular, cube, [-1, 2]
    yield aten.pad, cube, [1, 2], "circular"
    yield aten.norm.Scalar, cube, 3
    yield lambda: aten.norm.ScalarOpt_dtype(cube, 1, dtype=dtype),
    yield lambda: aten.norm.ScalarOpt_dim_dtype(cube, None, [1], True, dtype=dtype),
    yield aten.frobenius_norm, cube, [0, 2]
    yield aten.nuclear_norm, matrix
    yield aten.nuclear_norm.dim, cube, [2, 0], True
    yield aten.linalg_cond, matrix, "fro"
    yield aten.linalg_cond, matrix, 1
    yield aten.linalg_pinv.default, new(4, 2), 1e-15
    for function in aten.det, aten.slogdet, aten.inverse:
        yield function, matrix
    yield aten.where, mask, matrix, new(1)
    yield aten.cat, [matrix, new(0), matrix.real], 1
    yield aten.cat, [new(0), new(0)], 2
    yield aten.tensordot, new(3, 1), other, [1], [0]
    yield aten.index_put, matrix, [torch.tensor([0, 2])], new(1, 1, 3)
    yield aten.linalg_solve, new(2, 2, 2), new(2, 2)
    yield aten.einsum, "bii->bi", [new(2, 3, 3)]
    yield aten.einsum, "ij,jk,kl", [new(2, 3), new(3, 1), new(4, 2)]
    yield aten.einsum, "...ab,...bc->...c", [new(5, 1, 2, 3), new(4, 3, 2)]
    yield aten.einsum, "a...b,b->a", [new(2, 3, 4, 5), new(5)]


def _of_real_numbers(new):
    matrix, image, volume = new(3, 4), new(1, 2, 4, 5), new(1, 2, 3, 3, 4)
    yield aten.native_dropout, matrix, 0.3, True
    yield aten.native_dropout, matrix, 0.3, False
    yield F.affine_grid, new(2, 2, 3), [2, 1, 3, 4], False
    yield F.affine_grid, new(1, 3, 4), [1, 2, 2, 3, 4], True
    for mode in "bilinear", "bicubic":
        yield lambda mode=mode: F.interpolate(image, (3, 2), mode=mode, antialias=True),
    yield lambda: F.interpolate(volume, scale_factor=1.5, mode="nearest-exact"),
    yield aten.special_xlogy, matrix, matrix.abs()
    yield aten.special_xlogy, 2.0, matrix.abs()
    yield aten.special_xlogy, matrix, 2.0
    yield aten.special_softmax, matrix, 0
    yield aten.special_log_softmax, matrix, 0
    yield aten.embedding_bag, matrix, torch.tensor([0, 2, 2]), torch.tensor([0, 1])
    yield aten.instance_norm, matrix, new(4), new(4), None, None, True, 0.1, 0.5, False
    yield aten.norm_except_dim, image, 2, 1
    yield aten._weight_norm, matrix, new(3, 1), 0
    yield aten.pad_sequence, [new(2, 3), new(4, 3)], True, 1.5
    yield aten.pad_sequence, [new(3), new(1)], False, 0.0, "left"
    yield aten.cdist, new(2, 30, 3), new(4, 3)
    query, key, mask = new(1, 2, 3, 4), new(1, 2, 5, 4), new(3, 5)
    yield aten.scaled_dot_product_attention, query, key, new(1, 2, 5, 4), mask
    yield aten.scaled_dot_product_attention, query, key, key, mask > 1, 0.0, True
    yield aten.scaled_dot_product_attention, query, key, key, mask > 1
    yield aten.vander, new(4)
    yield aten.vander, new(4), 3, True
    state = new(3, 2)
    for cell, size in (
        (aten.rnn_tanh_cell, 2),
        (aten.rnn_relu_cell, 2),
        (aten.gru_cell, 6),
    ):
        yield cell, matrix, state, new(size, 4), new(size, 2), new(size), new(size)
    yield aten.lstm_cell, matrix, [state, new(3, 2)], new(8, 4), new(8, 2)
    yield aten.logcumsumexp, new(2, 30) * 300, 1
    yield aten.logcumsumexp, torch.cat([new(3) - INF, new(9)]), 0
    yield aten.prod, new(4, 5) * (new(4, 5) > -0.5), 1
    yield aten.cumprod, new(6, 5) * (new(6, 5) > -0.5), 1
    scores, labels = new(5, 2, 4).log_softmax(-1), torch.tensor([[1, 2, 2], [3, 1, 0]])
    for reduction in "none", "mean", "sum":
        for lengths in ([5, 4], [3, 2]), (torch.tensor([5, 1]), torch.tensor([3, 2])):
            yield F.ctc_loss, scores, labels, *lengths, 0, reduction, True
    yield F.ctc_loss, scores[:, 0], labels[0], [5], [3]
    yield aten._ctc_loss.Tensor, scores, labels, torch.tensor([5, 4]), torch.tensor(
        [3, 2]
    )
    yield aten.linalg_det, torch.eye(3, dtype=torch.float64)


def extra_calls(dtype):
    """Each item is a function, followed by its arguments."""

    def new(*sizes):
        return torch.randn(sizes, dtype=dtype, requires_grad=True)

    yield from _of_any_dtype(new)
    if not dtype.is_complex:
        yield from _of_real_numbers(new)
