# Matrix products, convolution and normalization layers.

- name: _scaled(Tensor input, Scalar factor) -> Tensor
  body: input if factor == 1 else input * factor

- name: mm_mat1_backward(Tensor grad, Tensor mat2, SymInt[] sizes, SymInt[] strides, Layout layout, Scalar alpha) -> Tensor
  body: _scaled(grad.mm(mat2.t().conj()), alpha.conj())

- name: mm_mat2_backward(Tensor grad, Tensor mat1, SymInt[] sizes, SymInt[] strides, Layout layout, Scalar alpha) -> Tensor
  body: _scaled(mat1.t().conj().mm(grad), alpha.conj())

- name: _trilinear_backward(Tensor grad, Tensor? first, Tensor? second, Tensor? third, int[] expand1, int[] expand2, int[] expand3, int[] sumdim, bool[3] mask) -> (Tensor?, Tensor?, Tensor?)
  doc: The gradient takes a factor's place, and the dimensions that the factor lacked are summed.
  body: >
    (
      torch._trilinear(grad, second.conj(), third.conj(), sumdim, expand2, expand3, expand1)
      if mask[0] else None,
      torch._trilinear(first.conj(), grad, third.conj(), expand1, sumdim, expand3, expand2)
      if mask[1] else None,
      torch._trilinear(first.conj(), second.conj(), grad, expand1, expand2, sumdim, expand3)
      if mask[2] else None
    )

# Convolution

- name: convolution_jvp(Tensor input, Tensor input_t, Tensor weight, Tensor weight_t, Tensor? bias, Tensor? bias_t, SymInt[] stride, SymInt[] padding, SymInt[] dilation, bool transposed, SymInt[] output_padding, SymInt groups) -> Tensor
  body: >
    torch.convolution(input_t, weight, None, stride, padding, dilation, transposed, output_padding, groups)
    + torch.convolution(input, weight_t, bias_t, stride, padding, dilation, transposed, output_padding, groups)

- name: _convolution_jvp(Tensor input, Tensor input_t, Tensor weight, Tensor weight_t, Tensor? bias, Tensor? bias_t, SymInt[] stride, SymInt[] padding, SymInt[] dilation, bool transposed, SymInt[] output_padding, SymInt groups, bool benchmark, bool deterministic, bool cudnn_enabled, bool allow_tf32) -> Tensor
  body: >
    torch._convolution(
      input_t, weight, None, stride, padding, dilation, transposed, output_padding, groups,
      benchmark, deterministic, cudnn_enabled, allow_tf32
    ) + torch._convolution(
      input, weight_t, bias_t, stride, padding, dilation, transposed, output_padding, groups,
      benchmark, deterministic, cudnn_enabled, allow_tf32
    )

- name: convolution_backward_jvp_grad_bias(Tensor grad_output_t, Tensor? grad_bias) -> Tensor?
  body: None if grad_bias is None else grad_output_t.sum(_all_but(1, grad_output_t.dim()))

# Normalization. `normalized` is `(input - mean) * rstd`, before the weight and the bias.

- name: _last(int count) -> int[]
  body: range(-count, 0)

- name: _centered(Tensor input, int[] dims) -> Tensor
  body: input - input.mean(dims, True)

- name: _through_norm(Tensor change, Tensor normalized, Tensor rstd, int[] dims) -> Tensor
  doc: The Jacobian of `normalized` is symmetric, so this serves gradients and tangents.
  body: (_centered(change, dims) - normalized * (change * normalized).mean(dims, True)) * rstd

- name: _affine_tangent(Tensor normalized, Tensor normalized_t, Tensor? weight, Tensor? weight_t, Tensor? bias_t) -> Tensor
  body: >
    _plus(normalized_t if weight is None else normalized_t * weight + normalized * weight_t, bias_t)

- name: _norm_tangent(Tensor centered, Tensor tangent, Tensor rstd, int[] dims, Tensor? weight, Tensor? weight_t, Tensor? bias_t) -> Tensor
  body: >
    _affine_tangent(
      centered * rstd, _through_norm(tangent, centered * rstd, rstd, dims), weight, weight_t, bias_t
    )

- name: _by_channel(Tensor? vector, int rank) -> Tensor?
  body: None if vector is None else _along(vector, 1, rank)

# Layer norm and batch norm save statistics that have no history. They are computed
# again, or a derivative of the tangent would miss a term.

- name: layer_norm_jvp(Tensor input, Tensor input_t, Tensor? weight, Tensor? weight_t, Tensor? bias, Tensor? bias_t, Tensor mean, Tensor rstd, SymInt[] normalized_shape) -> Tensor
  body: >
    _layer_tangent(
      _centered(_widened(input), _last(len(normalized_shape))), input_t, rstd.detach(),
      _last(len(normalized_shape)), weight, weight_t, bias_t
    )

- name: _layer_tangent(Tensor centered, Tensor tangent, Tensor rstd, int[] dims, Tensor? weight, Tensor? weight_t, Tensor? bias_t) -> Tensor
  body: >
    _norm_tangent(
      centered, tangent, _with_history(rstd, centered.square().mean(dims, True)), dims,
      weight, weight_t, bias_t
    )

- name: _with_history(Tensor rstd, Tensor variance) -> Tensor
  doc: "`(variance + eps).rsqrt()`, from its value `rstd`, where `eps` is not known."
  body: rstd * (1 + (variance - variance.detach()) * rstd * rstd).rsqrt()

- name: batch_norm_jvp(Tensor input, Tensor input_t, Tensor? weight, Tensor? weight_t, Tensor? bias, Tensor? bias_t, Tensor? running_mean, Tensor? running_var, Tensor mean, Tensor rstd, bool is_training, float eps) -> Tensor
  body: >
    _batch_tangent(
      _widened(input), input_t, _all_but(1, input.dim()),
      _by_channel(weight, input.dim()),
      None if weight is None else _along(weight_t, 1, input.dim()),
      None if bias is None else _along(bias_t, 1, input.dim()),
      running_mean, running_var, is_training, eps
    )

- name: _batch_tangent(Tensor input, Tensor tangent, int[] dims, Tensor? weight, Tensor? weight_t, Tensor? bias_t, Tensor? running_mean, Tensor? running_var, bool is_training, float eps) -> Tensor
  body: >
    _norm_tangent(
      _centered(input, dims), tangent, (_centered(input, dims).square().mean(dims, True) + eps).rsqrt(),
      dims, weight, weight_t, bias_t
    )
    if is_training
    else _frozen_tangent(
      input - _along(running_mean, 1, input.dim()), tangent,
      (_along(running_var, 1, input.dim()) + eps).rsqrt(), weight, weight_t, bias_t
    )

- name: _frozen_tangent(Tensor centered, Tensor tangent, Tensor rstd, Tensor? weight, Tensor? weight_t, Tensor? bias_t) -> Tensor
  body: _affine_tangent(centered * rstd, tangent * rstd, weight, weight_t, bias_t)

# RMS norm. Its `rstd` is a differentiable output that has kept its dimensions.

- name: rms_norm_rstd_jvp(Tensor input, Tensor input_t, Tensor rstd, int[] normalized_shape) -> Tensor
  body: -rstd * rstd * (input * rstd * input_t).mean(_last(len(normalized_shape)), True)

- name: rms_norm_jvp(Tensor input, Tensor input_t, Tensor? weight, Tensor? weight_t, Tensor rstd, int[] normalized_shape) -> Tensor
  body: >
    _affine_tangent(
      input * rstd,
      input_t * rstd + input * rms_norm_rstd_jvp(input, input_t, rstd, normalized_shape),
      weight, weight_t, None
    )

- name: infinitely_differentiable_native_rms_norm_backward(Tensor grad, Tensor grad_rstd, Tensor input, int[] normalized_shape, Tensor rstd, Tensor? weight, bool[2] mask) -> (Tensor?, Tensor?)
  body: >
    (
      _rms_gradient(
        grad if weight is None else grad * weight.conj(), grad_rstd, (input * rstd).conj(),
        rstd.conj(), _last(len(normalized_shape))
      ) if mask[0] else None,
      (grad * (input * rstd).conj()).sum_to_size(normalized_shape) if mask[1] else None
    )

- name: _rms_gradient(Tensor grad, Tensor grad_rstd, Tensor normalized, Tensor rstd, int[] dims) -> Tensor
  body: >
    rstd * (
      grad - normalized * (
        (grad * normalized).mean(dims, True)
        + grad_rstd * rstd / (normalized.numel() // max(rstd.numel(), 1))
      )
    )
