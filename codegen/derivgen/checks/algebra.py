"""How ATen's functions treat a multiple of their operands. What is absent is not judged."""

from __future__ import annotations

from enum import Enum


class Shape(Enum):
    LINEAR = "linear in its first operand"
    PRODUCT = "linear in each operand, the others held"
    QUOTIENT = "linear in its first operand, and not in its second"
    SUM = "linear in its terms together"
    OVERWRITE = "a sum whose first term may leave no trace"
    NONLINEAR = "not linear in any operand"
    FINITE_TEST = "the same for every finite multiple"
    ZEROS = "zeros, whatever the operands"
    EMPTY = "memory for something else to fill"
    FILL = "its last term everywhere"
    FACTORY = "reads no tensor's values"


_NAMES = {
    Shape.LINEAR: """
        adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d adjoint alias
        as_strided atleast_1d atleast_2d atleast_3d avg_pool1d avg_pool2d avg_pool3d
        broadcast_to chunk clone coalesce conj conj_physical contiguous cumsum deg2rad
        detach diag diag_embed diagonal dropout expand expand_as fft_fft fft_fft2 fft_fftn
        fft_ifft fft_ifft2 fft_ifftn fft_irfft fft_rfft flatten flip fliplr flipud gather
        imag index index_select item mH mT masked_select matrix_H mean moveaxis movedim
        nan_to_num nansum narrow neg negative numpy_T permute pixel_shuffle
        pixel_unshuffle positive rad2deg ravel real repeat repeat_interleave reshape
        reshape_as resolve_conj resolve_neg roll rot90 select slice sparse_mask split
        split_with_sizes squeeze sum sum_to_size swapaxes swapdims t take take_along_dim
        tensor_split tile to to_dense to_sparse trace transpose tril triu type_as unbind
        unflatten unfold unsqueeze view view_as view_as_complex view_as_real""",
    Shape.PRODUCT: """
        bmm cross dot einsum inner kron linalg_cross linalg_matmul linalg_multi_dot
        linalg_vecdot matmul mm mul multiply mv outer tensordot vdot""",
    Shape.QUOTIENT: "div divide true_divide",
    Shape.SUM: """
        add cat complex concat concatenate constant_pad_nd hstack index_add index_fill
        masked_fill rsub scatter_add stack sub subtract vstack where""",
    Shape.OVERWRITE: """
        diagonal_scatter index_copy index_put masked_scatter put scatter select_scatter
        slice_scatter""",
    Shape.NONLINEAR: """
        abs absolute acos acosh all amax amin aminmax angle any argmax argmin argsort asin
        asinh atan atan2 atanh ceil celu clamp clamp_max clamp_min clip copysign cos cosh
        cummax cummin cumprod det digamma elu eq erf erfc erfinv exp exp2 expm1
        float_power floor floor_divide fmax fmin fmod frac ge gelu greater gt hardshrink
        hardsigmoid hardswish hardtanh heaviside hypot inverse kthvalue le leaky_relu less
        lgamma linalg_det linalg_inv linalg_matrix_norm linalg_norm linalg_vector_norm log
        log10 log1p log2 log_sigmoid log_softmax logaddexp logcumsumexp logit logsumexp lt
        max maximum median min minimum mish ne norm pow prod reciprocal relu relu6
        remainder renorm round rsqrt selu sgn sigmoid sign signbit silu sin sinc sinh
        softmax softplus softshrink sort sqrt square std tan tanh threshold topk trunc
        var""",
    Shape.FINITE_TEST: "isfinite isinf isnan isneginf isposinf",
    Shape.ZEROS: "_efficientzerotensor new_zeros zero zeros zeros_like",
    Shape.EMPTY: "empty empty_like empty_strided new_empty new_empty_strided",
    Shape.FILL: "copy fill full full_like new_full scalar_tensor",
    Shape.FACTORY: "new_ones ones_like rand_like randint_like randn_like",
}
# In-place variants go by their name without the last `_`.
SHAPES = {name: shape for shape, names in _NAMES.items() for name in names.split()}
# The parameters that are terms of a sum or a fill. The others say where the terms go.
TERMS = frozenset(
    {"self", "other", "tensors", "real", "imag", "value", "values", "source", "src"}
    | {"fill_value", "s"}
)
# These read only the sizes or the dtype of their second operand.
TAKES_A_MODEL = frozenset({"expand_as", "reshape_as", "to", "type_as", "view_as"})
# The same for the operators, on numbers or on what a C++ helper returns.
OPERATORS = {
    "+": Shape.SUM,
    "-": Shape.SUM,
    "*": Shape.PRODUCT,
    "@": Shape.PRODUCT,
    "/": Shape.QUOTIENT,
    "negate": Shape.LINEAR,
    "conjugate": Shape.LINEAR,
}
