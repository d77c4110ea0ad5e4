# Activations, dropout and pooling. A `double_backward` differentiates a backward kernel.

- name: _sigmoid_slope(Tensor input) -> Tensor
  body: input.sigmoid() * (-input).sigmoid()

- name: infinitely_differentiable_silu_backward(Tensor grad, Tensor input) -> Tensor
  body: grad * (input.sigmoid() * (1 + input * (-input).sigmoid())).conj()

- name: infinitely_differentiable_mish_backward(Tensor grad, Tensor input) -> Tensor
  body: grad * _mish_slope(input, torch.softplus(input).tanh())

- name: _mish_slope(Tensor input, Tensor gate) -> Tensor
  body: gate + (1 - gate * gate) * input.sigmoid() * input

- name: infinitely_differentiable_logit_backward(Tensor grad, Tensor input, float? eps) -> Tensor
  doc: Past `eps` the op is flat. Without one, it has no value outside 0 to 1.
  body: >
    where(
      (input >= eps.value_or(0.0)) & (input <= 1 - eps.value_or(0.0)),
      grad / (input * (1 - input)),
      math.nan if eps is None else 0.0
    )

- name: gelu_double_backward(Tensor grad, Tensor grad_output, Tensor input, str approximate) -> Tensor
  body: >
    grad * grad_output * (
      _tanh_gelu_curvature(input, math.sqrt(2 / math.pi), 0.044715) if approximate == "tanh"
      else (2 - input * input) * (input * input / -2).exp() / math.sqrt(math.tau)
    )

- name: _tanh_gelu_curvature(Tensor input, float scale, float cubic) -> Tensor
  body: >
    _gated_curvature(
      input,
      ((input + input ** 3 * cubic) * scale).tanh(),
      (1 + input ** 2 * (3 * cubic)) * scale,
      input * (6 * cubic * scale)
    )

- name: _gated_curvature(Tensor input, Tensor gate, Tensor slope, Tensor curvature) -> Tensor
  doc: Of `input * (1 + gate) / 2`, where `gate` is the tanh of a function with these derivatives.
  body: (1 - gate * gate) * (slope + input * (curvature / 2 - gate * slope * slope))

- name: elu_double_backward(Tensor grad, Tensor grad_output, Scalar alpha, Scalar scale, Scalar input_scale, bool is_result, Tensor value) -> Tensor
  body: >
    where(
      value < 0,
      grad * grad_output * input_scale if is_result
      else torch.elu_backward(grad * grad_output * input_scale, alpha, scale, input_scale, False, value),
      0
    )

- name: log_sigmoid_double_backward(Tensor grad, Tensor input) -> Tensor
  body: -grad * _sigmoid_slope(input)

- name: softplus_double_backward(Tensor grad, Tensor input, Scalar beta, Scalar threshold) -> Tensor
  body: where(input * beta < threshold, grad * _sigmoid_slope(input * beta) * beta, 0)

- name: softmax_double_backward(Tensor grad, Tensor grad_output, int dim, Tensor output) -> Tensor
  body: >
    grad * (grad_output - (grad_output * output).sum(dim, True))
    - grad_output * (grad * output).sum(dim, True)

# GLU multiplies the first half of its input by the sigmoid of the second.

- name: glu_double_backward(Tensor grad, Tensor grad_output, Tensor input, int dim) -> Tensor
  body: >
    cat(_glu_curvature(grad.tensor_split(2, dim), grad_output, input.tensor_split(2, dim)), dim)

- name: _glu_curvature(Tensor[] grads, Tensor grad_output, Tensor[] halves) -> Tensor[]
  body: >
    [
      part * grad_output * _sigmoid_slope(halves[1])
      for part in [grads[1], grads[0] - grads[1] * halves[0] * (halves[1] / 2).tanh()]
    ]

- name: glu_double_backward_grad_output(Tensor grad, Tensor input, int dim) -> Tensor
  body: _glu_tangent(grad.tensor_split(2, dim), input.tensor_split(2, dim))

- name: _glu_tangent(Tensor[] changes, Tensor[] halves) -> Tensor
  body: changes[0] * halves[1].sigmoid() + changes[1] * halves[0] * _sigmoid_slope(halves[1])

# Dropout

- name: infinitely_differentiable_native_dropout_backward(Tensor grad, Tensor mask, float scale) -> Tensor
  body: grad * mask * scale

- name: native_dropout_double_backward(Tensor grad, Tensor grad_output, Tensor mask, float scale) -> Tensor
  body: grad.to(grad_output.dtype) * mask * scale

- name: _fused_dropout_backward(Tensor grad, Tensor mask, float share_kept) -> Tensor
  body: grad * mask / share_kept

# Pooling

- name: max_pool_double_backward(Tensor grad, Tensor indices, int num_dims) -> Tensor
  doc: An index counts through the last `num_dims` dimensions as if they were one.
  body: grad.flatten(-num_dims).gather(-1, indices.flatten(-num_dims)).reshape(indices.shape)

- name: error_for_max_pool2d_double_backward() -> Tensor
  body: not_implemented("max_pool2d_backward", "pool with `return_indices=True`")
