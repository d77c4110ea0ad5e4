"""Calls that PyTorch's samples lack: kinks, ties, zeros, empty tensors and mixed dtypes."""

from collections import defaultdict
from math import inf, nan

import torch

from derivgen.verify.inputs.opinfo import RecordedCall


def edge_calls():
    calls = defaultdict(list)
    generator = torch.Generator().manual_seed(0)

    def add(names, *args, **kwargs):
        for name in names.split():
            calls[name].append(RecordedCall(args, kwargs))

    def real(*sizes):
        return torch.randn(sizes, dtype=torch.float64, generator=generator)

    def wavy(*sizes):
        return torch.complex(real(*sizes), real(*sizes))

    def given(values):
        return torch.tensor(values, dtype=torch.float64)

    for cases in _arithmetic, _shapes, _reductions, _layers, _matrices:
        cases(add, real, wavy, given)
    return dict(calls)


def _arithmetic(add, real, wavy, given):
    kinks = given([0, 0, 1, -1, 2, 0.5])
    others = given([0, 1, 1, 0, 2, 3])
    for first, second in [
        (real(2, 3), wavy(3)),
        (wavy(2, 1), real(3)),
        (real(), real(0, 2)),
        (real(3), torch.arange(1, 4)),
    ]:
        add("mul.Tensor div.Tensor", first, second)
    add("mul.Scalar div.Scalar", real(3), 2 + 1j)
    for mode in None, "floor":
        add("div.Scalar_mode", real(3), 2.0, rounding_mode=mode)
    for exponent in 0, 1, 2, 0.5, -1, True:
        add("pow.Tensor_Scalar", kinks, exponent)
    add("pow.Tensor_Tensor", given([0, 0, 0, 2]), given([0, 1, 3, 1]))
    add("pow.Tensor_Tensor", kinks, torch.tensor([0, 1, 2, 3, 0, 1]))
    add("pow.Tensor_Tensor", torch.arange(3), given([2, 0.5, -1]))
    for base in 0, 2:
        add("pow.Scalar", base, kinks)
    add("atan2 copysign.Tensor", kinks, others)
    add("sgn angle", torch.complex(kinks, others))
    add("sgn angle sinc special_i1 special_i1e silu mish logit", kinks)
    add("sinc", given([1e-3, -9e-3, 0.011]))
    add("logit", given([0, 0.1, 0.5, 0.9, 2]), 0.1)
    add("silu mish", given([-800, -30, 30, 800]))
    for low, high in (0, 1), (1, 0), (1, 1), (None, 1), (0, None):
        add("clamp", given([-1, 0, 0.5, 1, 2, nan]), low, high)
        bounds = [None if at is None else given([at]) for at in (low, high)]
        add("clamp.Tensor", given([-1, 0, 0.5, 1, 2]), *bounds)
    add("_to_copy", real(3), dtype=torch.complex128)
    add("_to_copy", wavy(3), dtype=torch.float64)
    pair = [real(2).abs(), real(2, 3).abs()]
    add("_foreach_div.List _foreach_pow.List", pair, [real(2), real(2, 3)])
    add("_foreach_pow.ScalarList", pair, [2, 0.5])
    add("_foreach_pow.ScalarAndTensor", 2.0, pair)
    add("_foreach_norm.Scalar", pair, 3)


def _shapes(add, real, wavy, given):
    add("cat", [real(0), real(2, 3), wavy(2, 1), real(2, 0)], -1)
    add("cat", [real(0), real(0)], 1)
    add("cat", [real(0, 2), real(0), real(0, 3)], 1)
    add("cat", [real(0), real(2, 0, 3)], 1)
    add("stack", [real(), wavy()], -1)
    add("block_diag", [real(), wavy(2), real(0, 2), real(2, 1)])
    add("repeat", real(), [])
    add("repeat", real(2, 1), [2, 0, 3])
    add("permute", real(), [])
    add("permute", real(2, 3, 4), [-1, 0, 1])
    add("squeeze.dim", real(), -1)
    add("slice.Tensor", real(2, 5), -1, -4, None, 2)
    add("slice.Tensor", real(2, 5), 1, 7, 3)
    add("split.Tensor", real(0, 2), 3)
    add("split_with_sizes unsafe_split_with_sizes", wavy(2, 5), [2, 0, 3], -1)
    add("constant_pad_nd", real(3, 4), [-1, 2, 1, -2], 5)
    add("take", real(2, 2), torch.tensor([[-1, 3, 0]]))
    add("index.Tensor", real(3, 2, 2), [None, torch.tensor([1, 1, -1])])
    add("index.Tensor", real(3), [torch.tensor([False, False, False])])
    add("masked_fill.Tensor", real(2, 2), torch.tensor([True, False]), real())
    add("roll", real(2, 3), [1, -4], [-1, 0])
    add("roll", real(2, 3), [2])
    add("as_strided", real(6), [3, 3], [1, 1], 1)
    add("as_strided", real(2, 3), [2, 2], [0, 2])
    add("as_strided", real(2, 3), [0, 2], [1, 2])
    add("as_strided", real(), [], [])
    for kind in "prod", "mean", "amax", "amin":
        for include_self in True, False:
            rest = given([0, 2, 3, 0.5]), kind
            index = torch.tensor([0, 0, 1, 1])
            own = given([4, 0.25, 7])
            add("index_reduce", own, -1, index, *rest, include_self=include_self)
    for length in 1, 4, 5:
        add("_fft_r2c", real(length, 2), [1, 0], 2, True)
        add("_fft_c2r", wavy(length // 2 + 1, 2), [1, 0], 1, length)


def _reductions(add, real, wavy, given):
    ties = given([[0, 0, 0], [2, -2, 0], [1, 3, 3], [0, 4, 0]])
    for input, dims in [
        (real(), [0]),
        (real(2, 0), [1]),
        (real(2, 3, 4), [-1, 0]),
        (wavy(2, 3), [0, 1]),
        (ties, [1]),
    ]:
        for keepdim in False, True:
            add("sum.dim_IntList mean.dim amax amin logsumexp", input, dims, keepdim)
            names = "var.correction std.correction"
            names += " var_mean.correction std_mean.correction"
            add(names, input, dims, correction=0.5, keepdim=keepdim)
            if len(dims) == 1:
                add("prod.dim_int", input, dims[0], keepdim)
                add("aminmax", input, dim=dims[0], keepdim=keepdim)
        for p in 0, 0.5, 1, 1.5, 2, 3, -1, inf, -inf:
            add("linalg_vector_norm", input, p, dims)
        add("prod max min aminmax norm.Scalar", input)
        add("norm.ScalarOpt_dtype", input, 3, dtype=input.dtype)
        add("norm.ScalarOpt_dim_dtype", input, None, dims, True, dtype=input.dtype)
    add("sum.dim_IntList mean.dim amax", ties, [])
    add("cumprod cumsum", ties, 1)
    add("cumprod cumsum", real(), 0)
    add("max median nanmedian nansum", given([1, nan, 2, 2, nan]))
    masked = given([[-inf, 0, 1000], [-inf, -inf, -inf]])
    add("_softmax _log_softmax", masked[:1], 1, False)
    add("_safe_softmax", masked, 1)
    add("renorm", ties, 2, 0, 3)
    add("renorm", wavy(2, 3, 2), 3, -2, 1)
    add("dist", ties, ties[0], 1)
    add("_euclidean_dist", real(2, 3, 4), real(2, 5, 4))


def _layers(add, real, wavy, given):
    add("mm", real(2, 0), real(0, 3))
    add("addmm", wavy(3), wavy(2, 4), wavy(4, 3), beta=0, alpha=2j)
    add("_foreach_mm", [real(2, 3)], [real(3, 2)])
    add("native_dropout", real(8), 0.25, True)
    add("native_layer_norm", real(0, 3), [3], real(3), None, 1e-5)
    add("native_layer_norm", real(2, 3), [2, 3], None, real(2, 3), 1e-5)
    statistics = real(3), real(3).abs()
    names = "_native_batch_norm_legit_no_training _batch_norm_no_update"
    add(names, real(2, 3, 2), real(3), real(3), *statistics, 0.1, 1e-5)
    add("native_batch_norm", real(4, 3), None, real(3), None, None, True, 0.1, 1e-5)
    for bias in None, real(4):
        geometry = [2], [1], [1], False, [0], 2
        operands = real(2, 4, 5), real(4, 2, 3), bias
        add("_convolution", *operands, *geometry, False, False, True, True)
    add("max_unpool2d", real(0, 1, 2, 2), torch.zeros(0, 1, 2, 2).long(), [4, 4])


def _matrices(add, real, wavy, given):
    add("_linalg_det _linalg_slogdet", real(2, 0, 0))
    add("_linalg_det _linalg_slogdet", wavy(3, 3).mT)
    add("_linalg_solve_ex", real(3, 3, 3), real(3, 3))
    add("_linalg_solve_ex", real(2, 3, 3), real(3))
    add("_linalg_solve_ex", wavy(3, 3), wavy(2, 1, 3), left=False)
    add("linalg_qr", wavy(2, 4), "complete")
    add("linalg_lstsq", real(5, 2), real(5), driver="gels")
    add("linalg_lstsq", wavy(2, 5, 2), wavy(2, 5, 3), driver="gels")
