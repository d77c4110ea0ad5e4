# Element-wise arithmetic, choices and casts.
add:
  kind: elementwise
  linear: self + other
  rule:
    self: grad
    other: scaled_by(grad, alpha)
  loop: self + scaled(other, alpha)
sub:
  also: [subtract]
  kind: elementwise
  linear: self + other
  rule:
    self: grad
    other: -grad * alpha.conj()
  loop: self - scaled(other, alpha)
rsub:
  kind: elementwise
  linear: self + other
  rule:
    self: -grad * alpha.conj()
    other: grad
  loop: other - scaled(self, alpha)
neg:
  also: [negative, _neg_view, _neg_view_copy]
  kind: elementwise
  linear: self
  rule:
    self: -grad
  loop:
    neg: -self
    negative: -self
mul:
  also: [multiply]
  kind: elementwise
  linear: self * other
  view: false
  rule:
    self: grad * other.conj()
    other: grad * self.conj()
  loop: self * other
div:
  also: [divide, true_divide]
  kind: elementwise
  linear: self
  widens_tangent: [other]
  flat_above: [other]
  flat_below: [other]
  rule:
    self: grad / other.conj()
    other: -grad * (result / other).conj()
  loop: self / other
div.Tensor_mode:
  also: [div.Scalar_mode, divide.Tensor_mode, divide.Scalar_mode]
  kind: elementwise
  linear: self
  unless: [rounding_mode]
  rule:
    self: grad / other.conj() if rounding_mode is None else zeros_like(grad)
    other: -grad * (result / other).conj() if rounding_mode is None else zeros_like(grad)
reciprocal:
  kind: elementwise
  flat_above: [self]
  flat_below: [self]
  rule:
    self: -grad * result.conj() * result.conj()
  loop: 1 / self
addcmul:
  kind: elementwise
  linear: self + tensor1 * tensor2
  body: self + value * tensor1 * tensor2
  loop: body
addcdiv:
  kind: elementwise
  linear: self + tensor1
  body: self + value * tensor1 / tensor2
  loop: body
lerp:
  kind: elementwise
  linear: self + end
  rule:
    self: grad * (1 - weight).conj()
    end: grad * weight.conj()
    weight: grad * (end - self).conj()
  loop: >
    where(abs(weight) < 0.5, self + weight * (end - self), end - (end - self) * (1 - weight))
fmod:
  kind: elementwise
  rule:
    self: grad
    other: -grad * self.div(other, rounding_mode="trunc")
  loop: fmod(self, other)
remainder:
  kind: elementwise
  rule:
    self: grad
    other: -grad * (self // other)
  loop: remainder(self, other)
remainder.Scalar_Tensor:
  kind: elementwise
  rule:
    other: -grad * (full_like(other, self) // other)
frac:
  kind: elementwise
  rule:
    self: grad
  loop: floating(self) - trunc(self)
deg2rad:
  kind: elementwise
  linear: self
  body: self * (math.pi / 180)
  loop: body
rad2deg:
  kind: elementwise
  linear: self
  body: self * (180 / math.pi)
  loop: body
ldexp:
  kind: elementwise
  linear: self
  body: self * 2.0 ** other.to(result_type(self, other))
frexp:
  rule:
    output_differentiability: [true, false]
    self: grad * (-exponent.to(self.dtype)).exp2()
nextafter:
  kind: elementwise
  rule:
    self: grad
    other: non_differentiable

square:
  kind: elementwise
  view: false
  grows: true
  rule:
    self: grad * (2 * self).conj()
  loop: squared(self)
sqrt:
  kind: elementwise
  rule:
    self: grad / (2 * result).conj()
  loop: sqrt(self)
rsqrt:
  kind: elementwise
  flat_above: [self]
  flat_below: [self]
  rule:
    # The cube alone would leave the range of float16 for an input under 0.0006.
    self: grad * (-0.5 * result).conj() * result.conj() * result.conj()
  loop: 1 / sqrt(self)
pow:
  kind: elementwise
  rule:
    self: grad * (exponent * self ** (exponent if exponent == 0 else exponent - 1)).conj()
  loop: self ** exponent
pow.Tensor_Tensor:
  kind: elementwise
  grows: true
  rule:
    let:
      base: self.to(result.dtype)
      # Zero to an imaginary power is NaN.
      is_flat: (exponent == 0) | (real(exponent) == 1) if result.is_complex() else exponent == 0
      nonzero_base: where((self == 0) & is_flat, 1, base)
    self: grad * (exponent * nonzero_base ** (exponent - 1)).conj()
    exponent: grad * power_by_exponent(base, exponent, result).conj()
  loop: self ** exponent
pow.Scalar:
  kind: elementwise
  grows: positive
  rule:
    exponent: >
      grad * result.conj() * math.log(self) if not self.isComplex() and self > 0
      else grad * power_by_exponent(result.new_full([], self), exponent, result).conj()
  loop: contiguous(self ** exponent)
float_power.Tensor_Scalar:
  kind: elementwise
  body: self.to(promote_types(self.dtype, torch.float64)) ** exponent
float_power.Scalar:
  kind: elementwise
  body: self ** exponent.to(promote_types(exponent.dtype, torch.float64))
float_power.Tensor_Tensor:
  kind: elementwise
  body: >
    self.to(promote_types(self.dtype, torch.float64))
    ** exponent.to(promote_types(exponent.dtype, torch.float64))
hypot:
  kind: elementwise
  rule:
    self: grad * divide_or_zero(self, result)
    other: grad * divide_or_zero(other, result)
  loop: hypot(self, other)

abs:
  also: [absolute]
  kind: elementwise
  gives: real
  rule:
    self: grad * self.sgn()
  loop: abs(self)
sgn:
  kind: elementwise
  rule:
    # Only the part of the gradient along the unit circle counts.
    self: >
      divide_or_zero(grad - result * real(grad * result.conj()), self.abs())
      if self.is_complex() else zeros_like(grad)
  loop: sign(self)
copysign:
  kind: elementwise
  rule:
    self: grad * (self.sign() * result.sign())
    other: zeros_like(grad)
angle:
  kind: elementwise
  gives: real
  rule:
    self: >
      grad * divide_or_zero(times_i(self.sgn()), self.abs())
      if self.is_complex() else zeros_like(grad)
conj:
  also: [_conj, _conj_copy]
  kind: elementwise
  linear: self
  rule:
    self: grad.conj()
  loop: self
conj_physical:
  also: [_conj_physical]
  kind: elementwise
  linear: self
  view: true
  rule:
    self: grad.conj()
real:
  kind: elementwise
  linear: self
  gives: real
  rule:
    self: grad.to(self.dtype)
  loop: self
imag:
  kind: elementwise
  linear: self
  gives: real
  rule:
    self: complex(zeros_like(grad), grad)
complex:
  kind: elementwise
  linear: real + imag
  gives: complex
  rule:
    real: torch.real(grad)
    imag: torch.imag(grad)
polar:
  kind: elementwise
  linear: abs
  gives: complex
  widens: [abs, angle]
  body: complex(abs * angle.cos(), abs * angle.sin())

where.self:
  also: [where.ScalarSelf, where.ScalarOther, where.Scalar]
  kind: elementwise
  linear: self + other
  rule:
    condition: non_differentiable
    self: where(condition, grad, 0)
    other: where(condition, 0, grad)
  loop: where(condition, self, other)
masked_fill:
  kind: elementwise
  linear: self + value
  rule:
    self: where(mask, 0, grad)
    mask: non_differentiable
    value: where(mask, grad, 0)
  loop: contiguous(cast(where(mask, value, self), self))
heaviside:
  kind: elementwise
  rule:
    self: zeros_like(grad)
    values: where(self == 0, grad, 0)
nan_to_num:
  kind: elementwise
  nearly_linear: true
  flat_above: [self]
  flat_below: [self]
  rule:
    self: where(self.isfinite(), grad, 0)
  loop: >
    where((x := rounded(floating(self))) != x, 0 if nan is None else nan,
    where(x == inf, largest(x) if posinf is None else posinf,
    where(x == -inf, -largest(x) if neginf is None else neginf, x)))
maximum:
  also: [max.other]
  kind: elementwise
  flat_below: [self, other]
  rule:
    self: split_at_tie(grad, self < other, self == other)
    other: split_at_tie(grad, other < self, self == other)
  loop: maximum(self, other)
minimum:
  also: [min.other]
  kind: elementwise
  flat_above: [self, other]
  rule:
    self: split_at_tie(grad, self > other, self == other)
    other: split_at_tie(grad, other > self, self == other)
  loop: minimum(self, other)
fmax:
  kind: elementwise
  body: where((self >= other) | other.isnan(), self, other)
  loop: body
fmin:
  kind: elementwise
  body: where((self <= other) | other.isnan(), self, other)
  loop: body
clamp_min:
  kind: elementwise
  flat_below: [self]
  rule:
    self: where(self >= min, grad, 0)
    min: where(self < min, grad, 0)
  loop: maximum(self, min)
clamp_max:
  kind: elementwise
  flat_above: [self]
  rule:
    self: where(self <= max, grad, 0)
    max: where(self > max, grad, 0)
  loop: minimum(self, max)
clamp:
  also: [clip]
  kind: elementwise
  flat_above: [self]
  flat_below: [self]
  rule:
    self: >
      where(self <= max if min is None else self >= min if max is None
      else (self >= min) & (self <= max), grad, 0)
    min: where(self < min if max is None else (self < min) & (min <= max), grad, 0)
    max: where(self > max if min is None else (self > max) | (min > max), grad, 0)
  loop: >
    (minimum(maximum(self, min), max) if max is not None else maximum(self, min))
    if min is not None else minimum(self, max)

clone:
  also: [contiguous, alias, positive, resolve_conj, resolve_neg, lift_fresh,
    lift_fresh_copy, alias_copy]
  kind: same_shape
  linear: self
  rule:
    self: grad
  loop:
    clone: self
    contiguous: contiguous(self)
to.dtype:
  kind: elementwise
  linear: self
  rule:
    self: unless_rounded(grad, dtype)
  loop: cast(self, dtype)
to.device:
  also: [to.dtype_layout, _to_copy]
  kind: same_shape
  linear: self
  rule:
    self: >
      cast_back(unless_rounded(grad, result.dtype), self.dtype).to(self.device)
      if result.layout == self.layout else not_implemented("to", "it changes the layout")
  loop: placed(cast(self, dtype), layout, device)
type_as:
  also: [to.other]
  kind: same_shape
  linear: self
  shape_only: [other]
  view: true
  rule:
    self: cast_back(unless_rounded(grad, other.dtype), self.dtype).to(self.device)
    other: non_differentiable
  loop: cast(self, other)
copy:
  kind: same_shape
  linear: src
  shape_only: [self]
  rule:
    self: non_differentiable
    src: cast_back(unless_rounded(grad, self.dtype), src.dtype).to(src.device)
fill:
  kind: same_shape
  linear: value
  shape_only: [self]
  rule:
    self: non_differentiable
    value: cast_back(unless_rounded(grad, self.dtype), value.dtype).sum().to(value.device)
