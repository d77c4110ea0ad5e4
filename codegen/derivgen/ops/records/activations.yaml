# Activations, softmaxes and dropout.
relu:
  kind: elementwise
  flat_below: [self]
  rule:
    self: where(result <= 0, 0, grad)
  native:
    self: threshold_backward(grad, result, 0)
  loop: maximum(self, 0)
relu6:
  kind: elementwise
  view: false
  flat_above: [self]
  flat_below: [self]
  body: hardtanh(self, 0, 6)
  rule:
    self: where((self <= 0) | (self >= 6), 0, grad)
  native:
    self: hardtanh_backward(grad, self, 0, 6)
  loop: body
hardtanh:
  kind: elementwise
  widens: [self]
  flat_above: [self]
  flat_below: [self]
  rule:
    self: where((self <= min_val) | (self >= max_val), 0, grad)
  native:
    self: hardtanh_backward(grad, self, min_val, max_val)
  loop: minimum(maximum(floating(self), min_val), max_val)
threshold:
  kind: elementwise
  widens: [self]
  accepts: self.is_floating_point()
  body: where(self <= threshold, value, self)
  native:
    self: threshold_backward(grad, self, threshold)
  loop: body
leaky_relu:
  kind: elementwise
  accepts: self.is_floating_point()
  body: where(self > 0, self, self * negative_slope)
  native:
    self: leaky_relu_backward(grad, self, negative_slope, False)
  loop: body
_prelu_kernel:
  kind: elementwise
  body: where(self > 0, self, self * weight)
  accepts: weight.dtype == self.dtype
  loop: floating(body)
prelu:
  kind: same_shape
  view: false
  body: _prelu_kernel(self, per_channel(weight, self.ndim))
  accepts: >
    weight.ndim < 2 and weight.dtype == self.dtype
    and (weight.numel() == 1 or (self.ndim > 1 and weight.numel() == self.size(1)))
  native:
    let:
      slopes: per_channel(weight, self.ndim).type_as(grad)
      gradients: _prelu_kernel_backward(grad, self.type_as(grad), slopes)
    self: gradients[0]
    weight: gradients[1].sum_to_size(slopes.shape).reshape(weight.shape)
  loop: without_autocast(body)
rrelu:
  kind: elementwise
  rule:
    self: >
      not_implemented("rrelu", "training draws its slopes out of sight") if training
      else where(self > 0, grad, grad * ((lower + upper) / 2.0))
  native:
    when: not training
    self: leaky_relu_backward(grad, self, (lower + upper) / 2.0, False)
elu:
  kind: elementwise
  widens: [self]
  flat_below: [self]
  rule:
    self: grad * elu_slope(self, alpha, scale, input_scale)
  native:
    self: elu_backward(grad, alpha, scale, input_scale, False, self)
  slow: true
  loop: where(self > 0, floating(self) * scale, expm1(self * input_scale) * (alpha * scale))
celu:
  kind: elementwise
  accepts: alpha != 0
  body: elu(self, alpha, 1, 1.0 / alpha)
  slow: true
  loop: body
selu:
  kind: elementwise
  view: false
  body: elu(self, 1.6732632423543772, 1.0507009873554805)
  slow: true
  loop: body
gelu:
  kind: elementwise
  widens: [self]
  accepts: self.is_floating_point()
  body: self * (gelu_gate(self) if approximate == "tanh" else normal_share(self))
  rule:
    self: grad * gelu_slope(self, approximate)
  native:
    # oneDNN's kernel neither broadcasts nor promotes. The tanh form's gives NaN past 1e19.
    self: >
      gelu_backward(grad, self.clamp(-1000, 1000), approximate="tanh") if approximate == "tanh"
      else gelu_backward(grad.type_as(self), self.expand_as(grad))
  loop: body
silu:
  kind: elementwise
  widens: [self]
  accepts: self.is_floating_point()
  body: self * self.sigmoid()
  rule:
    let:
      gate: self.sigmoid()
    self: grad * (gate * (1 + self * (1 - gate))).conj()
  native:
    self: silu_backward(grad, self)
  loop: body
mish:
  kind: elementwise
  widens: [self]
  body: self * softplus(self, 1, 40).tanh()
  native:
    self: mish_backward(grad, self)
  loop: body
softplus:
  kind: elementwise
  widens: [self]
  flat_below: [self]
  rule:
    self: where(self * beta > threshold, grad, grad * (self * beta).sigmoid())
  native:
    self: softplus_backward(grad, self, beta, threshold)
  slow: true
  loop: where((steep := floating(self) * beta) > threshold, self, log1p(exp(steep)) / beta)
log_sigmoid:
  kind: elementwise
  view: false
  flat_above: [self]
  rule:
    self: grad * (-self).sigmoid()
  slow: true
  loop: contiguous(minimum(floating(self), 0) - log1p(exp(-abs(self))))
hardsigmoid:
  kind: elementwise
  flat_above: [self]
  flat_below: [self]
  rule:
    self: where((self > -3) & (self < 3), grad / 6, 0)
  native:
    self: hardsigmoid_backward(grad, self)
  loop: minimum(maximum(floating(self) + 3, 0), 6) / 6
hardswish:
  kind: elementwise
  widens: [self]
  rule:
    self: where(self <= -3, 0, where(self < 3, grad * (self / 3 + 0.5), grad))
  native:
    self: hardswish_backward(grad, self)
  loop: floating(self) * minimum(maximum(self + 3, 0), 6) / 6
hardshrink:
  also: [softshrink]
  kind: elementwise
  rule:
    self: grad if lambd == 0 else where(self.abs() <= lambd, 0, grad)
  native:
    when: lambd > 0 and self.is_cpu and is_untraced(self)
    self: hardshrink_backward(grad, self, lambd)
  loop:
    hardshrink: where((self >= -lambd) & (self <= lambd), 0, floating(self))
glu:
  widens: [self]
  body: self.chunk(2, dim)[0] * self.chunk(2, dim)[1].sigmoid()
  rule:
    let:
      half: self.size(dim) // 2
      gate: self.narrow(dim, half, half).sigmoid()
      gated: grad * gate
    self: cat([gated, gated * self.narrow(dim, 0, half) * (1 - gate)], dim)
  native:
    self: glu_backward(grad.type_as(self), self, dim)
  loop: body

softmax:
  also: [special_softmax]
  kind: same_shape
  view: false
  widens: [self]
  flat_below: [self]
  accepts: self.is_floating_point()
  body: plain_softmax(cast_if_given(self, dtype), dim)
  rule:
    self: undo_cast(through_softmax(grad, result, dim), self.dtype, dtype)
  native:
    self: >
      undo_cast(_softmax_backward_data(grad.type_as(result), result, dim, result.dtype),
      self.dtype, dtype)
  loop: contiguous(body)
_safe_softmax:
  kind: same_shape
  widens: [self]
  rule:
    self: undo_cast(through_softmax(grad, result, dim), self.dtype, dtype)
_softmax:
  kind: same_shape
  body: softmax(self.float() if half_to_float else self, dim)
  loop: contiguous(body)
log_softmax:
  also: [special_log_softmax]
  kind: same_shape
  view: false
  widens: [self]
  accepts: self.is_floating_point()
  body: plain_log_softmax(cast_if_given(self, dtype), dim)
  rule:
    self: undo_cast(grad - result.exp() * grad.sum(dim, keepdim=True), self.dtype, dtype)
  native:
    self: >
      undo_cast(_log_softmax_backward_data(grad.type_as(result), result, dim, result.dtype),
      self.dtype, dtype)
  loop: contiguous(body)
_log_softmax:
  kind: same_shape
  body: log_softmax(self.float() if half_to_float else self, dim)
  loop: contiguous(body)

native_dropout:
  rule:
    output_differentiability: [true, false]
    input: >
      grad * result1 * (0.0 if p == 1 else 1 / (1 - p)) if train.value_or(True) else grad
dropout:
  kind: same_shape
  linear: input
  view: true
  body: native_dropout(input, p, True)[0] if train and p > 0 else input
feature_dropout:
  kind: same_shape
  linear: input
  view: true
  body: >
    input * dropout(input.new_ones(channel_sizes(input)), p, True)
    if train and p > 0 else input
alpha_dropout:
  kind: same_shape
  view: true
  body: dropped_to_saturation(input, input.shape, p) if train and p > 0 else input
feature_alpha_dropout:
  kind: same_shape
  view: true
  body: >
    dropped_to_saturation(input, channel_sizes(input), p) if train and p > 0 else input
