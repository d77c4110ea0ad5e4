# Convolution, pooling and resampling. Autocast changes the dtype that some of these compute
# in, and not that of their backward kernels, so those rules cast.
convolution:
  also: [_convolution]
  linear: input * weight + bias
  rule:
    input: >
      convolution_gradient(0, grad, input, weight, stride, padding, dilation, transposed,
      output_padding, groups)
    weight: >
      convolution_gradient(1, grad, input, weight, stride, padding, dilation, transposed,
      output_padding, groups)
    bias: channel_sums(grad, weight.ndim - 2)
  native:
    when: input.ndim == weight.ndim
    input, weight, bias: >
      convolution_backward(grad, input.type_as(grad), weight.type_as(grad), [grad.size(1)], stride,
      padding, dilation, transposed, output_padding, groups, grad_input_mask)
conv1d:
  also: [conv2d, conv3d]
  linear: input * weight + bias
  view: false
  rule:
    input: convolution_gradient(0, grad, input, weight, stride, padding, dilation, False, [0], groups)
    weight: convolution_gradient(1, grad, input, weight, stride, padding, dilation, False, [0], groups)
    bias: channel_sums(grad, weight.ndim - 2)
  native:
    when: input.ndim == weight.ndim
    input, weight, bias: >
      convolution_backward(grad, input.type_as(grad), weight.type_as(grad), [grad.size(1)], stride,
      padding, dilation, False, [0], groups, grad_input_mask)
  loop:
    conv1d: convolved(input, weight, bias, groups, stride, padding, dilation)
conv_transpose1d:
  also: [conv_transpose2d, conv_transpose3d]
  linear: input * weight + bias
  view: false
  rule:
    input: >
      convolution_gradient(0, grad, input, weight, stride, padding, dilation, True,
      output_padding, groups)
    weight: >
      convolution_gradient(1, grad, input, weight, stride, padding, dilation, True,
      output_padding, groups)
    bias: channel_sums(grad, weight.ndim - 2)
  native:
    when: input.ndim == weight.ndim
    input, weight, bias: >
      convolution_backward(grad, input.type_as(grad), weight.type_as(grad), [grad.size(1)], stride,
      padding, dilation, True, output_padding, groups, grad_input_mask)
conv1d.padding:
  linear: input * weight + bias
  body: conv1d(padded_as(input, padding, weight, dilation), weight, bias, stride, [0], dilation, groups)
  accepts: padding == "valid" or (padding == "same" and math.prod(stride) == 1)
  loop: body
conv2d.padding:
  linear: input * weight + bias
  body: conv2d(padded_as(input, padding, weight, dilation), weight, bias, stride, [0], dilation, groups)
conv3d.padding:
  linear: input * weight + bias
  body: conv3d(padded_as(input, padding, weight, dilation), weight, bias, stride, [0], dilation, groups)
convolution_backward:
  linear: grad_output
  rule:
    let:
      nothing: grad_output.new_zeros([])
      from_input: >
        convolution(grads[0], weight, None, stride, padding, dilation, transposed,
        output_padding, groups) if output_mask[0] else nothing
      from_weight: >
        convolution(input, grads[1], None, stride, padding, dilation, transposed,
        output_padding, groups) if output_mask[1] else nothing
      from_bias: per_channel(grads[2], weight.ndim) if output_mask[2] else nothing
    grad_output: (from_input + from_weight + from_bias).expand(grad_output.shape)
  loop: >
    unfused() if transposed or output_padding != (0,) * len(output_padding)
    else ignoring(convolution_gradients(grad_output, input, weight, output_mask, groups, stride,
    padding, dilation), bias_sizes)
im2col:
  linear: self
  rule:
    self: col2im(grad, self.shape[-2:], kernel_size, dilation, padding, stride)
col2im:
  linear: self
  rule:
    self: im2col(grad, kernel_size, dilation, padding, stride)

avg_pool1d:
  linear: self
  body: >
    avg_pool2d(self.unsqueeze(-2), [1] + kernel_size, [1] * len(stride) + stride,
    [0] + padding, ceil_mode, count_include_pad).squeeze(-2)
  # Through the body, backward would pool again to learn the result's shape.
  rule:
    self: >
      avg_pool2d_backward(grad.unsqueeze(-2), grad.new_empty(self.shape).unsqueeze(-2),
      [1] + kernel_size, [1] * len(stride) + stride, [0] + padding, ceil_mode, count_include_pad,
      None).squeeze(-2)
  loop: body
adaptive_avg_pool1d:
  linear: self
  body: adaptive_avg_pool2d(self.unsqueeze(-2), [1] + output_size).squeeze(-2)
  accepts: 2 <= self.ndim <= 3
  loop: body
avg_pool2d:
  linear: self
  rule:
    self: >
      avg_pool2d_backward(grad, self, kernel_size, stride, padding, ceil_mode,
      count_include_pad, divisor_override)
  loop: average_pooled(self, kernel_size, stride, padding, count_include_pad, divisor_override)
adaptive_avg_pool2d:
  also: [_adaptive_avg_pool2d]
  linear: self
  rule:
    # To one element, ATen takes a mean, of any rank.
    self: >
      (grad / math.prod(self.shape[-2:])).expand(self.shape) if output_size == [1, 1]
      else _adaptive_avg_pool2d_backward(grad, self)
  loop:
    adaptive_avg_pool2d: mean(self, (-2, -1)) if output_size == (1, 1) else unfused()
avg_pool3d:
  linear: self
  rule:
    self: >
      avg_pool3d_backward(grad, grad.new_empty(self.shape), kernel_size, stride, padding, ceil_mode,
      count_include_pad, divisor_override)
adaptive_avg_pool3d:
  also: [_adaptive_avg_pool3d]
  linear: self
  rule:
    self: _adaptive_avg_pool3d_backward(grad.to(self.dtype), self)

max_pool1d:
  body: max_pool1d_with_indices(self, kernel_size, stride, padding, dilation, ceil_mode)[0]
  native:
    let:
      whole: max_pool1d_with_indices(self, kernel_size, stride, padding, dilation, ceil_mode)
      indices: whole[1]
    # Only the kernel with indices takes integers.
    forward: >
      whole[0] if self.is_floating_point()
      else max_pool1d(self, kernel_size, stride, padding, dilation, ceil_mode)
    save: [indices]
    self: unpooled(grad, indices, self.shape, 1)
max_pool1d_with_indices:
  also: [adaptive_max_pool1d]
  rule:
    output_differentiability: [true, false]
    self: unpooled(grad, result1, self.shape, 1)
max_pool2d:
  body: max_pool2d_with_indices(self, kernel_size, stride, padding, dilation, ceil_mode)[0]
  native:
    let:
      whole: max_pool2d_with_indices(self, kernel_size, stride, padding, dilation, ceil_mode)
      indices: whole[1]
    forward: whole[0]
    save: [indices]
    self: unpooled(grad, indices, self.shape, 2)
  loop: body
max_pool2d_with_indices:
  also: [adaptive_max_pool2d, fractional_max_pool2d]
  rule:
    output_differentiability: [true, false]
    self: unpooled(grad, result1, self.shape, 2)
    random_samples: non_differentiable
  loop:
    max_pool2d_with_indices: max_pooled(self, kernel_size, stride, padding, dilation)
max_unpool2d:
  linear: self
  rule:
    self: pooled(grad, indices, 2)
    indices: non_differentiable
max_pool3d:
  body: max_pool3d_with_indices(self, kernel_size, stride, padding, dilation, ceil_mode)[0]
  native:
    let:
      # The CPU's autocast widens this function, and not the one with indices.
      operand: self.type_as(max_pool3d(self.new_empty([0, 1, 1, 1, 1]), [1, 1, 1]))
      whole: max_pool3d_with_indices(operand, kernel_size, stride, padding, dilation, ceil_mode)
      indices: whole[1]
    forward: whole[0]
    save: [indices]
    self: unpooled(grad, indices, self.shape, 3)
max_pool3d_with_indices:
  also: [adaptive_max_pool3d, fractional_max_pool3d]
  rule:
    output_differentiability: [true, false]
    self: unpooled(grad, result1, self.shape, 3)
    random_samples: non_differentiable
max_unpool3d:
  linear: self
  rule:
    self: pooled(grad, indices, 3)
    indices: non_differentiable

reflection_pad1d:
  linear: self
  rule:
    self: reflection_pad1d_backward(grad.to(self.dtype), self, padding)
  loop: bordered(self, padding, True)
reflection_pad2d:
  linear: self
  rule:
    self: reflection_pad2d_backward(grad.to(self.dtype), self, padding)
  loop: bordered(self, padding, True)
reflection_pad3d:
  linear: self
  rule:
    self: reflection_pad3d_backward(grad.to(self.dtype), self, padding)
  loop: bordered(self, padding, True)
replication_pad1d:
  linear: self
  rule:
    self: replication_pad1d_backward(grad.to(self.dtype), self, padding)
  loop: bordered(self, padding, False)
replication_pad2d:
  linear: self
  rule:
    self: replication_pad2d_backward(grad.to(self.dtype), self, padding)
  loop: bordered(self, padding, False)
replication_pad3d:
  linear: self
  rule:
    self: replication_pad3d_backward(grad.to(self.dtype), self, padding)
  loop: bordered(self, padding, False)

grid_sampler:
  linear: input
  body: >
    grid_sampler_2d(input, grid, interpolation_mode, padding_mode, align_corners)
    if input.ndim == 4
    else grid_sampler_3d(input, grid, interpolation_mode, padding_mode, align_corners)
grid_sampler_2d:
  linear: input
  rule:
    input: >
      grid_sampler_2d_backward(grad, input.to(grad.dtype), grid.to(grad.dtype),
      interpolation_mode, padding_mode, align_corners, [True, False])[0]
    grid: >
      grid_sampler_2d_backward(grad, input.to(grad.dtype), grid.to(grad.dtype),
      interpolation_mode, padding_mode, align_corners, [False, True])[1]
grid_sampler_3d:
  linear: input
  rule:
    input: >
      grid_sampler_3d_backward(grad, input.to(grad.dtype), grid.to(grad.dtype),
      interpolation_mode, padding_mode, align_corners, [True, False])[0]
    grid: >
      grid_sampler_3d_backward(grad, input.to(grad.dtype), grid.to(grad.dtype),
      interpolation_mode, padding_mode, align_corners, [False, True])[1]
affine_grid_generator:
  linear: theta
  rule:
    let:
      unmoved: eye(theta.size(1), theta.size(2), dtype=theta.dtype, device=theta.device)
      points: affine_grid_generator(unmoved.unsqueeze(0), [1] + size[1:], align_corners)
    theta: merged_last(grad.movedim(-1, 1), grad.ndim - 2) @ constant_pad_nd(points.flatten(1, -2), [0, 1], 1)
