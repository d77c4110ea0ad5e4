# Functions with traits and no rule.
_adaptive_avg_pool2d:
  also: [_adaptive_avg_pool3d, _conj, _conj_copy, _fft_c2c, _fft_c2r, _fft_r2c, _masked_scale,
    _neg_view, _neg_view_copy, _pad_circular, _reshape_alias, _reshape_alias_copy, _reshape_copy,
    _to_copy, _to_dense, _unsafe_index, _upsample_bicubic2d_aa, _upsample_bilinear2d_aa, _upsample_nearest_exact1d,
    _upsample_nearest_exact2d, _upsample_nearest_exact3d, adaptive_avg_pool1d, adaptive_avg_pool2d,
    adaptive_avg_pool3d, adjoint, alias, alias_copy, as_strided, as_strided_copy, avg_pool1d,
    avg_pool2d, avg_pool3d, broadcast_to, chalf, channel_shuffle, cholesky_solve, chunk, coalesce,
    col2im, detach_copy, diag, diag_embed, diagflat, diagonal, diagonal_copy, dsplit, expand,
    expand_copy, fft_fft, fft_fft2, fft_fftn, fft_fftshift, fft_hfft, fft_hfft2, fft_hfftn,
    fft_ifft, fft_ifft2, fft_ifftn, fft_ifftshift, fft_ihfft, fft_ihfft2, fft_ihfftn, fft_irfft,
    fft_irfft2, fft_irfftn, fft_rfft, fft_rfft2, fft_rfftn, flatten, fliplr, flipud, gather,
    hsplit, im2col, imag, index, index_select, item, lift_fresh, lift_fresh_copy, lu_solve,
    mH, mT, masked_select, matrix_H, max_unpool2d, max_unpool3d, moveaxis, movedim, narrow,
    narrow_copy, numpy_T, permute, permute_copy, pixel_shuffle, pixel_unshuffle, ravel, real,
    reflection_pad1d, reflection_pad2d, reflection_pad3d, repeat, repeat_interleave.self_Tensor,
    repeat_interleave.self_int, replication_pad1d, replication_pad2d, replication_pad3d, reshape,
    resolve_conj, resolve_neg, rot90, select, select_copy, slice, slice_copy, sparse_mask,
    special_xlogy, split, split_copy, split_with_sizes, split_with_sizes_copy, squeeze, squeeze_copy,
    swapaxes, swapdims, t, t_copy, take, take_along_dim, tensor_split, tile, to_sparse, trace,
    transpose, transpose_copy, unbind, unbind_copy, unflatten, unfold, unfold_copy, unsqueeze,
    unsqueeze_copy, upsample_bicubic2d, upsample_bilinear2d, upsample_linear1d, upsample_nearest1d,
    upsample_nearest2d, upsample_nearest3d, upsample_trilinear3d, view, view_as_complex, view_as_complex_copy,
    view_as_real, view_as_real_copy, view_copy, vsplit]
  linear: self
_adaptive_avg_pool2d_backward:
  also: [_adaptive_avg_pool3d_backward, _batch_norm_impl_index_backward, _grid_sampler_2d_cpu_fallback_backward,
    _log_softmax_backward_data, _masked_softmax_backward, _nested_select_backward, _prelu_kernel_backward,
    _slow_conv2d_backward, _softmax_backward_data, _sparse_log_softmax_backward_data, _sparse_softmax_backward_data,
    _upsample_bicubic2d_aa_backward, _upsample_bilinear2d_aa_backward, _upsample_lanczos2d_aa_backward,
    _upsample_nearest_exact1d_backward, _upsample_nearest_exact2d_backward, _upsample_nearest_exact3d_backward,
    adaptive_max_pool2d_backward, adaptive_max_pool3d_backward, avg_pool2d_backward, avg_pool3d_backward,
    binary_cross_entropy_backward, convolution_backward, cudnn_batch_norm_backward, cudnn_grid_sampler_backward,
    diagonal_backward, elu_backward, embedding_dense_backward, fractional_max_pool2d_backward,
    fractional_max_pool3d_backward, glu_backward, grid_sampler_2d_backward, grid_sampler_3d_backward,
    hardsigmoid_backward, hardswish_backward, hardtanh_backward, huber_loss_backward, leaky_relu_backward,
    linear_backward, log_sigmoid_backward, masked_scatter_backward, max_pool2d_backward, max_pool2d_with_indices_backward,
    max_pool3d_with_indices_backward, miopen_batch_norm_backward, mish_backward, mkldnn_adaptive_avg_pool2d_backward,
    mkldnn_linear_backward, mkldnn_max_pool2d_backward, mkldnn_max_pool3d_backward, mps_convolution_backward,
    mps_convolution_transpose_backward, mse_loss_backward, multi_margin_loss_backward, multilabel_margin_loss_backward,
    nll_loss2d_backward, nll_loss_backward, reflection_pad1d_backward, reflection_pad2d_backward,
    reflection_pad3d_backward, replication_pad1d_backward, replication_pad2d_backward, replication_pad3d_backward,
    rrelu_with_noise_backward, select_backward, slice_backward, smooth_l1_loss_backward, soft_margin_loss_backward,
    softplus_backward, softshrink_backward, upsample_bicubic2d_backward, upsample_bilinear2d_backward,
    upsample_linear1d_backward, upsample_nearest1d_backward, upsample_nearest2d_backward,
    upsample_nearest3d_backward, upsample_trilinear3d_backward]
  linear: grad_output
_backward: {linear: gradient}
_cdist_backward:
  also: [_ctc_loss_backward, _embedding_bag_backward, _embedding_bag_dense_backward, _embedding_bag_per_sample_weights_backward,
    _embedding_bag_sparse_backward, _fake_quantize_learnable_per_channel_affine_backward,
    _fake_quantize_learnable_per_tensor_affine_backward, _gather_sparse_backward, _nested_sum_backward,
    _pack_padded_sequence_backward, _pdist_backward, _segment_reduce_backward, _sparse_sum_backward,
    affine_grid_generator_backward, cudnn_affine_grid_generator_backward, cummaxmin_backward,
    cumprod_backward, embedding_backward, embedding_sparse_backward, fake_quantize_per_channel_affine_cachemask_backward,
    fake_quantize_per_tensor_affine_cachemask_backward, gather_backward, index_select_backward,
    infinitely_differentiable_gelu_backward, masked_select_backward, matmul_backward, matrix_exp_backward,
    to_dense_backward, to_mkldnn_backward, trace_backward, value_selecting_reduction_backward]
  linear: grad
_conj_physical:
  also: [conj, deg2rad, ldexp, neg, negative, positive, rad2deg, special_xlog1py, true_divide,
    xlogy]
  linear: self
  kind: elementwise
_convolution:
  also: [conv1d, conv2d, conv3d, conv_transpose1d, conv_transpose2d, conv_transpose3d, convolution,
    linear]
  linear: input * weight + bias
_efficientzerotensor:
  also: [new_zeros, zero, zeros, zeros_like]
  linear: 0
  constant: shape
_fused_rms_norm_backward:
  also: [_sparse_mm_reduce_impl_backward, batch_norm_backward, hardshrink_backward, native_batch_norm_backward,
    native_group_norm_backward, native_layer_norm_backward]
  linear: grad_out
_stack:
  also: [block_diag, cat, column_stack, concat, concatenate, dstack, hstack, row_stack, stack,
    vstack]
  linear: tensors
_thnn_differentiable_gru_cell_backward:
  also: [_thnn_fused_gru_cell_backward]
  linear: grad_hy
_unsafe_view:
  also: [atleast_1d, atleast_2d, atleast_3d, lift, sum_to_size, to_dense, unsafe_chunk, unsafe_split,
    unsafe_split_with_sizes]
  linear: self
  view: true
_upsample_bicubic2d_aa.vec:
  also: [_upsample_bilinear2d_aa.vec, _upsample_nearest_exact1d.vec, _upsample_nearest_exact2d.vec,
    _upsample_nearest_exact3d.vec, grid_sampler, grid_sampler_2d, grid_sampler_3d, upsample_bicubic2d.vec,
    upsample_bilinear2d.vec, upsample_linear1d.vec, upsample_nearest1d.vec, upsample_nearest2d.vec,
    upsample_nearest3d.vec, upsample_trilinear3d.vec]
  linear: input
_weight_norm_differentiable_backward:
  also: [_weight_norm_interface_backward]
  linear: grad_w
abs:
  also: [absolute, acos, acosh, angle, asin, asinh, atan, atan2, atanh, celu, clamp, clamp_max,
    clamp_min, clip, copysign, cos, cosh, digamma, elu, erf, erfc, erfinv, exp, exp2, expm1,
    float_power, fmax, fmin, fmod, frac, gelu, hardshrink, hardsigmoid, hardswish, hardtanh,
    hypot, i0, leaky_relu, lgamma, log, log10, log1p, log2, log_sigmoid, logaddexp, logit,
    maximum, minimum, mish, mvlgamma, nan_to_num, polygamma, pow, reciprocal, relu, relu6,
    remainder, rsqrt, selu, sgn, sigmoid, silu, sin, sinc, sinh, softplus, softshrink, special_entr,
    special_erfcx, special_i0e, special_i1, special_i1e, special_log_ndtr, special_ndtri,
    sqrt, square, tan, tanh, threshold]
  kind: elementwise
add:
  also: [rsub, sub, subtract, where.Scalar, where.ScalarOther, where.ScalarSelf, where.self]
  linear: self + other
  kind: elementwise
addbmm:
  also: [baddbmm]
  linear: self + batch1 * batch2
addcdiv: {linear: self + tensor1, kind: elementwise}
addcmul: {linear: self + tensor1 * tensor2, kind: elementwise}
addmm: {linear: self + mat1 * mat2}
addmv: {linear: self + mat * vec}
addr: {linear: self + vec1 * vec2}
affine_grid_generator: {linear: theta}
all:
  also: [any]
  constant: true
  kind: reduction
alpha_dropout:
  also: [cartesian_prod, dequantize, feature_alpha_dropout]
  view: true
amax:
  also: [amin, linalg_vector_norm, logsumexp, prod, std, var]
  kind: reduction
aminmax:
  also: [cummax, cummin, det, inverse, kthvalue, linalg_det, linalg_inv, linalg_matrix_norm,
    linalg_norm, max, median, min, norm, renorm, sort, special_expit, special_ndtr, topk]
arange:
  also: [eye, new_ones, ones, ones_like, rand_like, randint_like, randn_like]
  constant: shape
argmax:
  also: [argmin, argsort, bucketize, count_nonzero, fix, floor_divide, greater, greater_equal,
    isclose, less, less_equal, nonzero, not_equal, one_hot, searchsorted]
  constant: true
as_strided_scatter:
  also: [diagonal_scatter, scatter.src, select_scatter, slice_scatter]
  linear: self + src
atleast_1d.Sequence:
  also: [atleast_2d.Sequence, atleast_3d.Sequence, broadcast_tensors, meshgrid]
  linear: tensors
  view: true
bilinear: {linear: input1 * input2 * weight + bias}
bitwise_and:
  also: [bitwise_not, bitwise_or, bitwise_xor, ceil, eq, floor, ge, gt, heaviside, le, logical_and,
    logical_not, logical_or, logical_xor, lt, ne, round, sign, signbit, trunc]
  constant: true
  kind: elementwise
bmm:
  also: [mm]
  linear: self * mat2
  view: false
clone:
  also: [contiguous, cumsum, flip, roll, tril, triu]
  linear: self
  kind: same_shape
complex: {linear: real + imag}
conj_physical: {linear: self, view: true, kind: elementwise}
constant_pad_nd:
  also: [pad, scatter.value]
  linear: self + value
copy:
  linear: src
  shape_only: [self]
cross:
  also: [inner, kron, linalg_cross, matmul, tensordot, vdot]
  linear: self * other
  view: false
cumprod:
  also: [log_softmax, logcumsumexp, softmax]
  kind: same_shape
data: {linear: self, constant: true, view: true}
detach: {linear: self, constant: true, kind: same_shape}
diff: {linear: self + prepend + append, view: true}
div:
  also: [divide]
  linear: self
  unless: [rounding_mode]
  kind: elementwise
dot: {linear: self * tensor, view: false}
dropout:
  also: [feature_dropout]
  linear: input
  view: true
einsum: {linear: product(tensors), view: true}
embedding: {linear: weight}
empty:
  also: [empty_like, empty_strided, new_empty, new_empty_strided]
  constant: empty
expand_as:
  also: [reshape_as, to, view_as]
  linear: self
  shape_only: &id001 [other]
fill:
  linear: value
  shape_only: [self]
full:
  also: [full_like, new_full]
  linear: fill_value
  constant: shape
gelu_backward:
  also: [logit_backward, native_dropout_backward, sigmoid_backward, silu_backward, tanh_backward,
    threshold_backward]
  linear: grad_output
  kind: elementwise
ger:
  also: [outer]
  linear: self * vec2
  view: false
index_add:
  also: [index_copy]
  linear: self + source
  kind: same_shape
index_fill: {linear: self + value, kind: same_shape}
index_put: {linear: self + values, kind: same_shape}
isfinite:
  also: [isinf, isnan, isneginf, isposinf]
  constant: finite
  kind: elementwise
lerp: {linear: self + end, kind: elementwise}
linalg_diagonal: {linear: A}
linalg_lu_solve:
  also: [linalg_solve, linalg_solve_triangular]
  linear: B
linalg_matmul: {linear: self * other}
linalg_multi_dot: {linear: product(tensors)}
linalg_vecdot: {linear: x * y, view: false}
masked_fill: {linear: self + value, kind: elementwise}
masked_scatter:
  also: [put]
  linear: self + source
mean:
  also: [nanmean, nansum, sum]
  linear: self
  kind: reduction
mul:
  also: [multiply]
  linear: self * other
  view: false
  kind: elementwise
mv: {linear: self * vec, view: false}
polar: {linear: abs}
scalar_tensor: {linear: s, constant: shape}
scatter_add: {linear: self + src, kind: same_shape}
type_as:
  linear: self
  shape_only: *id001
  view: true
unfold_backward: {linear: grad_in}
