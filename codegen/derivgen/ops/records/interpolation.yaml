# Interpolation, and the kernels that transpose it.
upsample_nearest1d:
  linear: self
  rule:
    self: >
      upsample_nearest1d_backward(grad, output_size, self.shape,
      scales)
  loop: upsampled(self, output_size, scales)
upsample_nearest1d.vec:
  linear: input
  body: >
    upsample_nearest1d(input, scaled_sizes(input.shape, output_size, scale_factors),
    scale_at(scale_factors, 0))
  accepts: (output_size is None) != (scale_factors is None)
  loop: body
upsample_nearest1d_backward:
  linear: grad_output
  rule:
    grad_output: >
      upsample_nearest1d(grad, output_size, scales)
  loop: downsampled(grad_output, output_size, input_size, scales)
upsample_nearest2d:
  linear: self
  rule:
    self: >
      upsample_nearest2d_backward(grad, output_size, self.shape,
      scales_h, scales_w)
  loop: upsampled(self, output_size, scales_h, scales_w)
upsample_nearest2d.vec:
  linear: input
  body: >
    upsample_nearest2d(input, scaled_sizes(input.shape, output_size, scale_factors),
    scale_at(scale_factors, 0), scale_at(scale_factors, 1))
  accepts: (output_size is None) != (scale_factors is None)
  loop: body
upsample_nearest2d_backward:
  linear: grad_output
  rule:
    grad_output: >
      upsample_nearest2d(grad, output_size, scales_h, scales_w)
  loop: downsampled(grad_output, output_size, input_size, scales_h, scales_w)
upsample_nearest3d:
  linear: self
  rule:
    self: >
      upsample_nearest3d_backward(grad, output_size, self.shape,
      scales_d, scales_h, scales_w)
upsample_nearest3d.vec:
  linear: input
  body: >
    upsample_nearest3d(input, scaled_sizes(input.shape, output_size, scale_factors),
    scale_at(scale_factors, 0), scale_at(scale_factors, 1), scale_at(scale_factors, 2))
upsample_nearest3d_backward:
  linear: grad_output
  rule:
    grad_output: >
      upsample_nearest3d(grad, output_size, scales_d, scales_h, scales_w)
_upsample_nearest_exact1d:
  linear: self
  rule:
    self: >
      _upsample_nearest_exact1d_backward(grad, output_size, self.shape,
      scales)
_upsample_nearest_exact1d.vec:
  linear: input
  body: >
    _upsample_nearest_exact1d(input, scaled_sizes(input.shape, output_size, scale_factors),
    scale_at(scale_factors, 0))
_upsample_nearest_exact1d_backward:
  linear: grad_output
  rule:
    grad_output: >
      _upsample_nearest_exact1d(grad, output_size, scales)
_upsample_nearest_exact2d:
  linear: self
  rule:
    self: >
      _upsample_nearest_exact2d_backward(grad, output_size, self.shape,
      scales_h, scales_w)
_upsample_nearest_exact2d.vec:
  linear: input
  body: >
    _upsample_nearest_exact2d(input, scaled_sizes(input.shape, output_size, scale_factors),
    scale_at(scale_factors, 0), scale_at(scale_factors, 1))
_upsample_nearest_exact2d_backward:
  linear: grad_output
  rule:
    grad_output: >
      _upsample_nearest_exact2d(grad, output_size, scales_h, scales_w)
_upsample_nearest_exact3d:
  linear: self
  rule:
    self: >
      _upsample_nearest_exact3d_backward(grad, output_size, self.shape,
      scales_d, scales_h, scales_w)
_upsample_nearest_exact3d.vec:
  linear: input
  body: >
    _upsample_nearest_exact3d(input, scaled_sizes(input.shape, output_size, scale_factors),
    scale_at(scale_factors, 0), scale_at(scale_factors, 1), scale_at(scale_factors, 2))
_upsample_nearest_exact3d_backward:
  linear: grad_output
  rule:
    grad_output: >
      _upsample_nearest_exact3d(grad, output_size, scales_d, scales_h, scales_w)
upsample_linear1d:
  linear: self
  rule:
    self: >
      upsample_linear1d_backward(grad, output_size, self.shape,
      align_corners, scales)
upsample_linear1d.vec:
  linear: input
  body: >
    upsample_linear1d(input, scaled_sizes(input.shape, output_size, scale_factors),
    align_corners, scale_at(scale_factors, 0))
upsample_linear1d_backward:
  linear: grad_output
  rule:
    grad_output: >
      upsample_linear1d(grad, output_size, align_corners, scales)
upsample_bilinear2d:
  linear: self
  rule:
    self: >
      upsample_bilinear2d_backward(grad, output_size, self.shape,
      align_corners, scales_h, scales_w)
upsample_bilinear2d.vec:
  linear: input
  body: >
    upsample_bilinear2d(input, scaled_sizes(input.shape, output_size, scale_factors),
    align_corners, scale_at(scale_factors, 0), scale_at(scale_factors, 1))
upsample_bilinear2d_backward:
  linear: grad_output
  rule:
    grad_output: >
      upsample_bilinear2d(grad, output_size, align_corners, scales_h, scales_w)
upsample_trilinear3d:
  linear: self
  rule:
    self: >
      upsample_trilinear3d_backward(grad, output_size, self.shape,
      align_corners, scales_d, scales_h, scales_w)
upsample_trilinear3d.vec:
  linear: input
  body: >
    upsample_trilinear3d(input, scaled_sizes(input.shape, output_size, scale_factors),
    align_corners, scale_at(scale_factors, 0), scale_at(scale_factors, 1), scale_at(scale_factors, 2))
upsample_trilinear3d_backward:
  linear: grad_output
  rule:
    grad_output: >
      upsample_trilinear3d(grad, output_size, align_corners, scales_d, scales_h, scales_w)
upsample_bicubic2d:
  linear: self
  rule:
    self: >
      upsample_bicubic2d_backward(grad, output_size, self.shape,
      align_corners, scales_h, scales_w)
upsample_bicubic2d.vec:
  linear: input
  body: >
    upsample_bicubic2d(input, scaled_sizes(input.shape, output_size, scale_factors),
    align_corners, scale_at(scale_factors, 0), scale_at(scale_factors, 1))
upsample_bicubic2d_backward:
  linear: grad_output
  rule:
    grad_output: >
      upsample_bicubic2d(grad, output_size, align_corners, scales_h, scales_w)
_upsample_bilinear2d_aa:
  linear: self
  rule:
    self: >
      _upsample_bilinear2d_aa_backward(grad, output_size, self.shape,
      align_corners, scales_h, scales_w)
_upsample_bilinear2d_aa.vec:
  linear: input
  body: >
    _upsample_bilinear2d_aa(input, scaled_sizes(input.shape, output_size, scale_factors),
    align_corners, scale_at(scale_factors, 0), scale_at(scale_factors, 1))
_upsample_bilinear2d_aa_backward:
  linear: grad_output
  rule:
    grad_output: >
      _upsample_bilinear2d_aa(grad, output_size, align_corners, scales_h, scales_w)
_upsample_bicubic2d_aa:
  linear: self
  rule:
    self: >
      _upsample_bicubic2d_aa_backward(grad, output_size, self.shape,
      align_corners, scales_h, scales_w)
_upsample_bicubic2d_aa.vec:
  linear: input
  body: >
    _upsample_bicubic2d_aa(input, scaled_sizes(input.shape, output_size, scale_factors),
    align_corners, scale_at(scale_factors, 0), scale_at(scale_factors, 1))
_upsample_bicubic2d_aa_backward:
  linear: grad_output
  rule:
    grad_output: >
      _upsample_bicubic2d_aa(grad, output_size, align_corners, scales_h, scales_w)
