"""How ATen's functions treat a multiple of their operands. What is absent is not judged."""

from __future__ import annotations

from enum import Enum

from derivgen.frontend.spec.schema import Argument


class Shape(Enum):
    LINEAR = "linear in its first operand"
    PRODUCT = "linear in each operand, the others held"
    QUOTIENT = "linear in its first operand, and not in its second"
    SUM = "linear in its terms together"
    ADDS_PRODUCT = "its first operand, plus the product of the next two"
    ADDS_BIAS = "the product of its first two operands, plus the third"
    OVERWRITE = "a sum whose first term may leave no trace"
    NONLINEAR = "not linear in any operand"
    FINITE_TEST = "the same for every finite multiple"
    ZEROS = "zeros, whatever the operands"
    EMPTY = "memory for something else to fill"
    FILL = "its last term everywhere"
    FACTORY = "reads no tensor's values"


_NAMES = {
    Shape.LINEAR: """
        _adaptive_avg_pool2d _adaptive_avg_pool3d _fft_c2c _fft_c2r _fft_r2c
        _unsafe_view adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d adjoint
        alias as_strided atleast_1d atleast_2d atleast_3d avg_pool1d avg_pool2d
        avg_pool3d broadcast_to channel_shuffle chunk clone coalesce col2im conj
        conj_physical contiguous cumsum deg2rad detach diag diag_embed diagflat diagonal
        dropout expand expand_as fft_fft fft_fft2 fft_fftn fft_fftshift fft_ifft
        fft_ifft2 fft_ifftn fft_ifftshift fft_irfft fft_irfft2 fft_irfftn fft_rfft
        fft_rfft2 fft_rfftn flatten flip fliplr flipud gather im2col imag index
        index_select item mH mT masked_select matrix_H mean moveaxis movedim nan_to_num
        nansum narrow neg negative numpy_T permute pixel_shuffle pixel_unshuffle
        positive rad2deg ravel real reflection_pad1d reflection_pad2d reflection_pad3d
        repeat repeat_interleave replication_pad1d replication_pad2d replication_pad3d
        reshape reshape_as resolve_conj resolve_neg roll rot90 select slice sparse_mask
        split split_with_sizes squeeze sum sum_to_size swapaxes swapdims t take
        take_along_dim tensor_split tile to to_dense to_sparse trace transpose tril triu
        type_as unbind unflatten unfold unsqueeze upsample_bicubic2d upsample_bilinear2d
        upsample_linear1d upsample_nearest1d upsample_nearest2d upsample_nearest3d
        upsample_trilinear3d view view_as view_as_complex view_as_real""",
    Shape.PRODUCT: """
        bmm cross dot einsum ger inner kron linalg_cross linalg_matmul linalg_multi_dot
        linalg_vecdot matmul mm mul multiply mv outer tensordot vdot""",
    Shape.QUOTIENT: """
        _log_softmax_backward_data _softmax_backward_data div divide elu_backward
        gelu_backward glu_backward hardshrink_backward hardsigmoid_backward
        hardswish_backward hardtanh_backward leaky_relu_backward logit_backward
        mish_backward sigmoid_backward silu_backward softplus_backward
        softshrink_backward special_xlog1py tanh_backward threshold_backward true_divide
        xlogy""",
    Shape.ADDS_PRODUCT: "addbmm addcmul addmm addmv addr baddbmm",
    Shape.ADDS_BIAS: """
        conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d
        convolution linear""",
    Shape.SUM: """
        add cat complex concat concatenate constant_pad_nd hstack index_add index_fill
        lerp masked_fill pad rsub scatter_add stack sub subtract vstack where""",
    Shape.OVERWRITE: """
        diagonal_scatter index_copy index_put masked_scatter put scatter select_scatter
        slice_scatter""",
    Shape.NONLINEAR: """
        abs absolute acos acosh all amax amin aminmax angle any argmax argmin argsort
        asin asinh atan atan2 atanh ceil celu clamp clamp_max clamp_min clip copysign
        cos cosh cummax cummin cumprod det digamma elu eq erf erfc erfinv exp exp2 expm1
        float_power floor floor_divide fmax fmin fmod frac ge gelu greater gt hardshrink
        hardsigmoid hardswish hardtanh heaviside hypot i0 inverse kthvalue le leaky_relu
        less lgamma linalg_det linalg_inv linalg_matrix_norm linalg_norm
        linalg_vector_norm log log10 log1p log2 log_sigmoid log_softmax logaddexp
        logcumsumexp logit logsumexp lt max maximum median min minimum mish mvlgamma ne
        norm polygamma pow prod reciprocal relu relu6 remainder renorm round rsqrt selu
        sgn sigmoid sign signbit silu sin sinc sinh softmax softplus softshrink sort
        special_entr special_erfcx special_expit special_i0e special_i1 special_i1e
        special_log_ndtr special_ndtr special_ndtri sqrt square std tan tanh threshold
        topk trunc var""",
    Shape.FINITE_TEST: "isfinite isinf isnan isneginf isposinf",
    Shape.ZEROS: "_efficientzerotensor new_zeros zero zeros zeros_like",
    Shape.EMPTY: "empty empty_like empty_strided new_empty new_empty_strided",
    Shape.FILL: "copy fill full full_like new_full scalar_tensor",
    Shape.FACTORY: "new_ones ones_like rand_like randint_like randn_like",
}
# In-place variants go by their name without the last `_`.
SHAPES = {name: shape for shape, names in _NAMES.items() for name in names.split()}
_TERMS = frozenset(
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


def is_term(parameter: Argument) -> bool:
    """Whether a sum or a fill takes its values from `parameter`, and not their place."""
    # The `end` of `lerp` is a term, and that of `slice_scatter` is not.
    name = parameter.name
    return name in _TERMS or (name == "end" and parameter.type.is_tensor)
