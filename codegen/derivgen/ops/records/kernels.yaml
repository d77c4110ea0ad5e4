# ATen's backward kernels. A tangent needs their transposes, so most have a rule for the
# incoming gradient alone.
avg_pool2d_backward:
  linear: grad_output
  shape_only: [self]
  rule:
    grad_output: >
      avg_pool2d(grad, kernel_size, stride, padding, ceil_mode,
      count_include_pad, divisor_override)
    self: non_differentiable
  loop: >
    average_unpooled(grad_output, self, kernel_size, stride, padding, count_include_pad,
    divisor_override)
_adaptive_avg_pool2d_backward:
  linear: grad_output
  shape_only: [self]
  rule:
    grad_output: _adaptive_avg_pool2d(grad, grad_output.shape[-2:])
    self: non_differentiable
avg_pool3d_backward:
  linear: grad_output
  shape_only: [self]
  rule:
    grad_output: >
      avg_pool3d(grad, kernel_size, stride, padding, ceil_mode,
      count_include_pad, divisor_override)
    self: non_differentiable
_adaptive_avg_pool3d_backward:
  linear: grad_output
  shape_only: [self]
  rule:
    grad_output: _adaptive_avg_pool3d(grad, grad_output.shape[-3:])
    self: non_differentiable
max_pool2d_with_indices_backward:
  also: [adaptive_max_pool2d_backward, fractional_max_pool2d_backward]
  linear: grad_output
  shape_only: [self]
  rule:
    grad_output: pooled(grad, indices, 2)
    self: non_differentiable
    indices: non_differentiable
max_pool3d_with_indices_backward:
  also: [adaptive_max_pool3d_backward, fractional_max_pool3d_backward]
  linear: grad_output
  shape_only: [self]
  rule:
    grad_output: pooled(grad, indices, 3)
    self: non_differentiable
    indices: non_differentiable
reflection_pad1d_backward:
  linear: grad_output
  shape_only: [self]
  rule:
    grad_output: reflection_pad1d(grad, padding)
    self: non_differentiable
  loop: unbordered(grad_output, self, padding, True)
reflection_pad2d_backward:
  linear: grad_output
  shape_only: [self]
  rule:
    grad_output: reflection_pad2d(grad, padding)
    self: non_differentiable
  loop: unbordered(grad_output, self, padding, True)
reflection_pad3d_backward:
  linear: grad_output
  shape_only: [self]
  rule:
    grad_output: reflection_pad3d(grad, padding)
    self: non_differentiable
  loop: unbordered(grad_output, self, padding, True)
replication_pad1d_backward:
  linear: grad_output
  shape_only: [self]
  rule:
    grad_output: replication_pad1d(grad, padding)
    self: non_differentiable
  loop: unbordered(grad_output, self, padding, False)
replication_pad2d_backward:
  linear: grad_output
  shape_only: [self]
  rule:
    grad_output: replication_pad2d(grad, padding)
    self: non_differentiable
  loop: unbordered(grad_output, self, padding, False)
replication_pad3d_backward:
  linear: grad_output
  shape_only: [self]
  rule:
    grad_output: replication_pad3d(grad, padding)
    self: non_differentiable
  loop: unbordered(grad_output, self, padding, False)
grid_sampler_2d_backward:
  linear: grad_output
  rule:
    let:
      # With each channel as an image of its own, the kernel sums nothing.
      images: input.flatten(0, 1).unsqueeze(1)
      slopes: >
        grid_sampler_2d_backward(images.new_ones(images.shape[:2] + grid.shape[1:-1]), images,
        grid.repeat_interleave(input.size(1), 0), interpolation_mode, padding_mode,
        align_corners, [False, True])[1].unflatten(0, input.shape[:2])
      from_grid: (slopes * grads[1].unsqueeze(1)).sum(-1)
      from_input: >
        grid_sampler_2d(grads[0], grid, interpolation_mode, padding_mode, align_corners)
    grad_output: >
      from_input + from_grid if output_mask[0] and output_mask[1]
      else from_input if output_mask[0] else from_grid
grid_sampler_3d_backward:
  linear: grad_output
  rule:
    let:
      # With each channel as an image of its own, the kernel sums nothing.
      images: input.flatten(0, 1).unsqueeze(1)
      slopes: >
        grid_sampler_3d_backward(images.new_ones(images.shape[:2] + grid.shape[1:-1]), images,
        grid.repeat_interleave(input.size(1), 0), interpolation_mode, padding_mode,
        align_corners, [False, True])[1].unflatten(0, input.shape[:2])
      from_grid: (slopes * grads[1].unsqueeze(1)).sum(-1)
      from_input: >
        grid_sampler_3d(grads[0], grid, interpolation_mode, padding_mode, align_corners)
    grad_output: >
      from_input + from_grid if output_mask[0] and output_mask[1]
      else from_input if output_mask[0] else from_grid

select_backward:
  linear: grad_output
  rule:
    grad_output: grad.select(dim, index)
  loop: unselected(grad_output, input_sizes, dim, index)
slice_backward:
  linear: grad_output
  rule:
    grad_output: grad.slice(dim, start, end, step)
  loop: unsliced(grad_output, input_sizes, dim, start, end, step)
diagonal_backward:
  linear: grad_output
  rule:
    grad_output: grad.diagonal(offset, dim1, dim2)
  loop: undiagonal(grad_output, input_sizes, offset, dim1, dim2)
unfold_backward:
  linear: grad_in
  rule:
    grad_in: grad.unfold(dim, size, step)
matrix_exp_backward:
  linear: grad
  rule:
    grad_output: matrix_exp_backward(self.mH, grad)

# These scale each element by a slope, and so are their own transposes.
threshold_backward:
  kind: elementwise
  linear: grad_output
  rule:
    grad_output: threshold_backward(grad, self, threshold)
hardtanh_backward:
  kind: elementwise
  linear: grad_output
  rule:
    grad_output: hardtanh_backward(grad, self, min_val, max_val)
leaky_relu_backward:
  kind: elementwise
  linear: grad_output
  rule:
    grad_output: leaky_relu_backward(grad, self, negative_slope, self_is_result)
elu_backward:
  kind: elementwise
  linear: grad_output
  rule:
    grad_output: elu_backward(grad, alpha, scale, input_scale, is_result, self_or_result)
gelu_backward:
  kind: elementwise
  linear: grad_output
  rule:
    grad_output: gelu_backward(grad, self, approximate=approximate)
silu_backward:
  kind: elementwise
  linear: grad_output
  rule:
    grad_output: silu_backward(grad, self.conj())
mish_backward:
  kind: elementwise
  linear: grad_output
  rule:
    grad_output: mish_backward(grad, self)
softplus_backward:
  kind: elementwise
  linear: grad_output
  rule:
    grad_output: softplus_backward(grad, self, beta, threshold)
hardsigmoid_backward:
  kind: elementwise
  linear: grad_output
  rule:
    grad_output: hardsigmoid_backward(grad, self)
hardswish_backward:
  kind: elementwise
  linear: grad_output
  rule:
    grad_output: hardswish_backward(grad, self)
hardshrink_backward:
  kind: elementwise
  linear: grad_out
  rule:
    grad_out: hardshrink_backward(grad, self, lambd)
softshrink_backward:
  kind: elementwise
  linear: grad_output
  rule:
    grad_output: softshrink_backward(grad, self, lambd)
logit_backward:
  kind: elementwise
  linear: grad_output
  rule:
    grad_output: logit_backward(grad, self, eps)
log_sigmoid_backward:
  linear: grad_output
  rule:
    grad_output: log_sigmoid_backward(grad, self, buffer)
sigmoid_backward:
  kind: elementwise
  linear: grad_output
  body: grad_output * (output * (1 - output)).conj()
tanh_backward:
  kind: elementwise
  linear: grad_output
  body: grad_output * (1 - output.square()).conj()
native_dropout_backward:
  kind: elementwise
  linear: grad_output
  body: grad_output * mask * scale
_softmax_backward_data:
  kind: same_shape
  linear: grad_output
  body: through_softmax(grad_output, output, dim).to(input_dtype)
_log_softmax_backward_data:
  kind: same_shape
  linear: grad_output
  body: (grad_output - output.exp() * grad_output.sum(dim, keepdim=True)).to(input_dtype)
