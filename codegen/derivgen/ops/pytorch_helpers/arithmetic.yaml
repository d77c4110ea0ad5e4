# Arithmetic and special functions. A gradient is the incoming one times the conjugate of
# the derivative.

- name: _in_domain(Tensor gradient, ScalarType dtype) -> Tensor
  doc: A real input gets the real part of its gradient.
  body: torch.real(gradient) if gradient.is_complex() and not dtype.is_complex else gradient

- name: _wide_dtype(ScalarType dtype) -> ScalarType
  body: torch.float32 if dtype == torch.float16 or dtype == torch.bfloat16 else dtype

- name: _widened(Tensor input) -> Tensor
  body: input.to(_wide_dtype(input.dtype))

- name: _nonzero(Tensor divisor) -> Tensor
  body: divisor.masked_fill(divisor == 0, 1)

- name: _quotient_or_zero(Tensor dividend, Tensor divisor) -> Tensor
  body: (dividend / _nonzero(divisor)).masked_fill(divisor == 0, 0)

- name: _to_copy_backward(Tensor grad, ScalarType dtype, Layout layout, Device device) -> Tensor
  body: _in_domain(grad, dtype).to(device, dtype)

# Products and quotients

- name: mul_tensor_backward(Tensor grad, Tensor other, ScalarType dtype) -> Tensor
  body: _in_domain(grad * other.conj(), dtype)

- name: mul_tensor_backward.Scalar(Tensor grad, Scalar other, ScalarType dtype) -> Tensor
  body: _in_domain(grad * other.conj(), dtype)

- name: div_tensor_self_backward(Tensor grad, Tensor other, ScalarType dtype, str? rounding_mode=None) -> Tensor
  body: _in_domain(grad / other.conj(), dtype) if rounding_mode is None else zeros_like(grad)

- name: div_tensor_self_backward.Scalar(Tensor grad, Scalar other, ScalarType dtype, str? rounding_mode=None) -> Tensor
  body: _in_domain(grad / other.conj(), dtype) if rounding_mode is None else zeros_like(grad)

- name: div_tensor_other_backward(Tensor grad, Tensor input, Tensor other, str? rounding_mode=None) -> Tensor
  doc: Divides twice, since the square of `other` could overflow.
  body: >
    _in_domain(-grad * (input / other / other).conj(), other.dtype)
    if rounding_mode is None else zeros_like(grad)

# Powers. Tangents use these too, so taking the real part is left to the node.

- name: pow_backward(Tensor grad, Tensor base, Scalar exponent) -> Tensor
  body: >
    zeros_like(grad) if exponent == 0
    else grad * (_complex_if(base, exponent.isComplex()).pow(exponent - 1) * exponent).conj()

- name: _complex_if(Tensor input, bool condition) -> Tensor
  doc: The tangent of PyTorch's own `pow` is wrong if one operand is real and the other complex.
  body: input + 0j if condition and not input.is_complex() else input

- name: pow_backward_self(Tensor grad, Tensor base, Tensor exponent) -> Tensor
  body: >
    grad * _power_slope(
      _complex_if(base, exponent.is_complex()),
      _complex_if(exponent, base.is_complex())
      if exponent.is_floating_point() or exponent.is_complex() else exponent.to(grad.dtype)
    ).conj()

- name: _power_slope(Tensor base, Tensor exponent) -> Tensor
  doc: A zeroth power is flat even where the base has no inverse.
  body: exponent * where((exponent == 0) & ~base.reciprocal().isfinite(), 1, base).pow(exponent - 1)

- name: pow_backward_exponent(Tensor grad, Tensor base, Tensor exponent, Tensor result) -> Tensor
  body: grad * (result * _log_of_base(base.to(result.dtype), exponent)).conj()

- name: pow_backward_exponent.Scalar(Tensor grad, Scalar base, Tensor exponent, Tensor result) -> Tensor
  body: >
    grad * (
      result * _log_of_base(result.new_full([], base, dtype=_wide_dtype(result.dtype)), exponent)
    ).conj()

- name: _log_of_base(Tensor base, Tensor exponent) -> Tensor
  doc: The finite powers of zero count as flat in the exponent.
  body: where((base == 0) & (torch.real(exponent) >= 0), 1, base).log()

# Angles and signs

- name: deg2rad_backward(Tensor grad) -> Tensor
  body: grad * (math.pi / 180)

- name: rad2deg_backward(Tensor grad) -> Tensor
  body: grad * (180 / math.pi)

- name: atan2_backward(Tensor grad, Tensor up, Tensor across, bool[2] mask) -> (Tensor?, Tensor?)
  body: _turned(_quotient_or_zero(grad, up * up + across * across), up, across, mask)

- name: _turned(Tensor scale, Tensor up, Tensor across, bool[2] mask) -> (Tensor?, Tensor?)
  body: (scale * across if mask[0] else None, -scale * up if mask[1] else None)

- name: angle_backward(Tensor grad, Tensor input) -> Tensor
  body: _quotient_or_zero(grad * 1j, input.conj()) if input.is_complex() else zeros_like(input)

- name: sgn_backward(Tensor input, Tensor grad, Tensor sign) -> Tensor
  doc: Only the part of `grad` that is at right angles to `sign` turns it.
  body: >
    _quotient_or_zero(sign * 1j * torch.imag(grad * sign.conj()), input.abs())
    if input.is_complex() else zeros_like(input)

- name: polar_backward(Tensor grad, Tensor result) -> (Tensor, Tensor)
  body: (torch.real(grad * result.sgn().conj()), torch.imag(grad * result.conj()))

- name: copysign_tensor_self_backward(Tensor grad, Tensor input, Tensor result) -> Tensor
  body: grad * _quotient_or_zero(result, input)

# Clamping. A value on a bound follows the input, and `max` wins where the bounds cross.

- name: clamp_backward(Tensor grad, Tensor input, Scalar? min, Scalar? max) -> Tensor
  body: >
    (grad if max is None else where(input <= max, grad, 0)) if min is None
    else where(input >= min if max is None else (input >= min) & (input <= max), grad, 0)

- name: clamp_backward.Tensor(Tensor grad, Tensor input, Tensor? min, Tensor? max) -> Tensor
  body: >
    (grad if max is None else where(input <= max, grad, 0)) if min is None
    else where(input >= min if max is None else (input >= min) & (input <= max), grad, 0)

- name: clamp_backward_min_max(Tensor grad, Tensor input, Tensor? min, Tensor? max, bool[2] mask) -> (Tensor?, Tensor?)
  body: >
    (
      where(input < min if max is None else (input < min) & (min < max), grad, 0)
      if mask[0] and min is not None else None,
      where(input > max if min is None else (input > max) | (min > max), grad, 0)
      if mask[1] and max is not None else None
    )

- name: clamp_jvp(Tensor input, Tensor input_t, Tensor? min, Tensor? min_t, Tensor? max, Tensor? max_t) -> Tensor
  doc: As in PyTorch's forward mode, a value on a lone bound follows the bound.
  body: >
    (input_t if max is None else where(input < max, input_t, max_t)) if min is None
    else where(input > min, input_t, min_t) if max is None
    else where(torch.maximum(input, min) > max, max_t, where(input < min, min_t, input_t))

# Special functions

- name: log1p_backward(Tensor grad, Tensor input) -> Tensor
  body: grad / (1 + input).conj()

- name: sinc_backward(Tensor grad, Tensor input) -> Tensor
  body: grad * _sinc_slope(input, input.abs() < 0.01).conj()

- name: _sinc_slope(Tensor input, Tensor is_small) -> Tensor
  doc: The closed form cancels near zero, so a series takes over there.
  body: >
    where(
      is_small,
      _sinc_series(input.masked_fill(~is_small, 0) * math.pi),
      ((input * math.pi).cos() - input.sinc()) / input.masked_fill(is_small, 1)
    )

- name: _sinc_series(Tensor angle) -> Tensor
  body: (angle ** 7 / 45360 - angle ** 5 / 840 + angle ** 3 / 30 - angle / 3) * math.pi

- name: i1_backward(Tensor grad, Tensor input, Tensor result) -> Tensor
  body: grad * (input.i0() - _bessel_ratio(result, input))

- name: i1e_backward(Tensor grad, Tensor input, Tensor result) -> Tensor
  body: grad * (torch.special.i0e(input) - result * input.sign() - _bessel_ratio(result, input))

- name: _bessel_ratio(Tensor result, Tensor input) -> Tensor
  doc: "`result / input`, whose limit at zero is a half."
  body: (result / _nonzero(input)).masked_fill(input.abs() < torch.finfo(input.dtype).eps, 0.5)

- name: mvlgamma_backward(Tensor grad, Tensor input, int p) -> Tensor
  body: >
    grad * (input.unsqueeze(-1) - arange(p, dtype=input.dtype, device=input.device) / 2)
    .digamma().sum(-1)
