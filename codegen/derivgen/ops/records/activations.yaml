# Activations, softmaxes and dropout.
relu:
  kind: elementwise
  rule:
    self: where(result <= 0, 0, grad)
relu6:
  kind: elementwise
  view: false
  body: hardtanh(self, 0, 6)
hardtanh:
  kind: elementwise
  rule:
    self: where((self <= min_val) | (self >= max_val), 0, grad)
threshold:
  kind: elementwise
  body: where(self <= threshold, value, self)
leaky_relu:
  kind: elementwise
  body: where(self > 0, self, self * negative_slope)
_prelu_kernel:
  kind: elementwise
  body: where(self > 0, self, self * weight)
prelu:
  kind: same_shape
  view: false
  body: _prelu_kernel(self, per_channel(weight, self.ndim))
rrelu:
  kind: elementwise
  rule:
    self: >
      not_implemented("rrelu", "training draws its slopes out of sight") if training
      else where(self > 0, grad, grad * ((lower + upper) / 2.0))
elu:
  kind: elementwise
  rule:
    self: grad * elu_slope(self, alpha, scale, input_scale)
celu:
  kind: elementwise
  body: elu(self, alpha, 1, 1.0 / alpha)
selu:
  kind: elementwise
  view: false
  body: elu(self, 1.6732632423543772, 1.0507009873554805)
gelu:
  kind: elementwise
  body: self * (gelu_gate(self) if approximate == "tanh" else normal_share(self))
  rule:
    self: grad * gelu_slope(self, approximate)
silu:
  kind: elementwise
  body: self * self.sigmoid()
  rule:
    let:
      gate: self.sigmoid()
    self: grad * (gate * (1 + self * (1 - gate))).conj()
mish:
  kind: elementwise
  body: self * softplus(self, 1, 40).tanh()
softplus:
  kind: elementwise
  rule:
    self: where(self * beta > threshold, grad, grad * (self * beta).sigmoid())
log_sigmoid:
  kind: elementwise
  view: false
  rule:
    self: grad * (-self).sigmoid()
hardsigmoid:
  kind: elementwise
  rule:
    self: where((self > -3) & (self < 3), grad / 6, 0)
hardswish:
  kind: elementwise
  rule:
    self: where(self <= -3, 0, where(self < 3, grad * (self / 3 + 0.5), grad))
hardshrink:
  also: [softshrink]
  kind: elementwise
  rule:
    self: where(self.abs() <= lambd, 0, grad)
glu:
  body: self.chunk(2, dim)[0] * self.chunk(2, dim)[1].sigmoid()
  rule:
    let:
      half: self.size(dim) // 2
      gate: self.narrow(dim, half, half).sigmoid()
      gated: grad * gate
    self: cat([gated, gated * self.narrow(dim, 0, half) * (1 - gate)], dim)

softmax:
  also: [special_softmax]
  kind: same_shape
  view: false
  body: plain_softmax(cast_if_given(self, dtype), dim)
  rule:
    self: undo_cast(through_softmax(grad, result, dim), self.dtype, dtype)
_safe_softmax:
  kind: same_shape
  rule:
    self: undo_cast(through_softmax(grad, result, dim), self.dtype, dtype)
_softmax:
  kind: same_shape
  body: softmax(self.float() if half_to_float else self, dim)
log_softmax:
  also: [special_log_softmax]
  kind: same_shape
  view: false
  body: plain_log_softmax(cast_if_given(self, dtype), dim)
  rule:
    self: undo_cast(grad - result.exp() * grad.sum(dim, keepdim=True), self.dtype, dtype)
_log_softmax:
  kind: same_shape
  body: log_softmax(self.float() if half_to_float else self, dim)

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
    input * dropout(input.new_ones(input.shape[:2] + [1] * (input.ndim - 2)), p, True)
    if train and p > 0 else input
alpha_dropout:
  kind: same_shape
  view: true
  body: dropped_to_saturation(input, input.shape, p) if train and p > 0 else input
feature_alpha_dropout:
  kind: same_shape
  view: true
  body: >
    dropped_to_saturation(input, input.shape[:2] + [1] * (input.ndim - 2), p)
    if train and p > 0 else input
