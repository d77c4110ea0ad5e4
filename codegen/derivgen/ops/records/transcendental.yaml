# Exponentials, logarithms and trigonometry.
exp:
  kind: elementwise
  grows: positive
  # Its slope at infinity is infinite, and so still spoils the gradient.
  flat_above: [self]
  flat_below: [self]
  rule:
    self: grad * result.conj()
  loop: exp(self)
exp2:
  also: [special_exp2]
  kind: elementwise
  grows: positive
  flat_above: [self]
  flat_below: [self]
  rule:
    self: grad * (result * M_LN2).conj()
  loop: exp2(self)
expm1:
  also: [special_expm1]
  kind: elementwise
  grows: positive
  flat_above: [self]
  flat_below: [self]
  rule:
    self: grad * self.exp().conj()
  loop: expm1(self)
log:
  kind: elementwise
  rule:
    self: grad / self.conj()
  loop: log(self)
log2:
  kind: elementwise
  rule:
    self: grad / (self * M_LN2).conj()
  loop: log2(self)
log10:
  kind: elementwise
  rule:
    self: grad * M_LOG10E / self.conj()
  loop: log10(self)
log1p:
  also: [special_log1p]
  kind: elementwise
  rule:
    self: grad / (1 + self).conj()
  loop: log1p(self)
sigmoid:
  also: [special_expit]
  kind: elementwise
  flat_above: [self]
  flat_below: [self]
  rule:
    self: grad * (result * (1 - result)).conj()
  native:
    self: sigmoid_backward(grad, result)
  loop: sigmoid(self)

sin:
  kind: elementwise
  rule:
    self: grad * self.cos().conj()
  loop: sin(self)
cos:
  kind: elementwise
  rule:
    self: -grad * self.sin().conj()
  loop: cos(self)
tan:
  kind: elementwise
  rule:
    self: grad * (1 + result.square()).conj()
  loop: tan(self)
asin:
  also: [arcsin]
  kind: elementwise
  rule:
    self: grad * ((1 - self) * (1 + self)).rsqrt().conj()
  loop: asin(self)
acos:
  also: [arccos]
  kind: elementwise
  rule:
    self: -grad * ((1 - self) * (1 + self)).rsqrt().conj()
  loop: acos(self)
atan:
  also: [arctan]
  kind: elementwise
  widens: [self]
  flat_above: [self]
  flat_below: [self]
  rule:
    self: grad / (1 + self.square()).conj()
  loop: atan(self)
sinh:
  kind: elementwise
  grows: true
  rule:
    self: grad * self.cosh().conj()
  loop: sinh(self)
cosh:
  kind: elementwise
  grows: positive
  rule:
    self: grad * self.sinh().conj()
  loop: cosh(self)
tanh:
  kind: elementwise
  flat_above: [self]
  flat_below: [self]
  rule:
    self: grad * (1 - result.square()).conj()
  native:
    self: tanh_backward(grad, result)
  loop: tanh(self)
asinh:
  also: [arcsinh]
  kind: elementwise
  rule:
    # A square would overflow.
    self: >
      grad * ((1 + times_i(self)).rsqrt() * (1 - times_i(self)).rsqrt()).conj()
      if self.is_complex() else grad / self.hypot(self.new_ones([]))
atanh:
  also: [arctanh]
  kind: elementwise
  rule:
    self: grad / ((1 - self) * (1 + self)).conj()
acosh:
  also: [arccosh]
  kind: elementwise
  rule:
    # One root of the product would take the wrong branch left of the imaginary axis.
    self: grad * ((self - 1).rsqrt() * (self + 1).rsqrt()).conj()
atan2:
  also: [arctan2]
  kind: elementwise
  flat_above: [self, other]
  flat_below: [self, other]
  rule:
    let:
      # A sum of squares would leave the range of float16.
      radius: self.hypot(other)
    self: grad * divide_or_zero(divide_or_zero(other, radius), radius)
    other: -grad * divide_or_zero(divide_or_zero(self, radius), radius)
  loop: atan2(self, other)
sinc:
  also: [special_sinc]
  kind: elementwise
  widens: [self]
  rule:
    let:
      # Near zero the difference cancels, so the series takes over.
      is_near: self.abs() < 0.1
      far: where(is_near, 1, self)
      slope: ((math.pi * far).cos() - far.sinc()) / far
    self: grad * where(is_near, sinc_slope(where(is_near, self, 0) * math.pi), slope).conj()

logit:
  also: [special_logit]
  kind: elementwise
  rule:
    let:
      margin: 0.0 if eps is None else max(eps.value(), 0.0)
      is_outside: (self < margin) | (self > 1 - margin)
      spread: self * (1 - self)
    self: >
      grad / where(is_outside, math.nan, spread) if eps is None or eps < 0
      else where(is_outside, 0, grad / where(is_outside, 1, spread))
  native:
    self: logit_backward(grad, self, eps)
  loop: >
    log((share := floating(self) if eps is None or eps < 0
    else where(self < eps, eps, where(self > 1 - eps, 1 - eps, floating(self)))) / (1 - share))
logaddexp:
  kind: elementwise
  flat_below: [self, other]
  rule:
    self: grad * share_of_sum(self - other, result).conj()
    other: grad * share_of_sum(other - self, result).conj()
  slow: true
  loop: >
    maximum(self, other) + log1p(exp(where(unrounded(gap := -abs(self - other)) < 0, gap, 0)))
logaddexp2:
  kind: elementwise
  rule:
    self: grad * share_of_sum((self - other) * M_LN2, result)
    other: grad * share_of_sum((other - self) * M_LN2, result)
xlogy:
  also: [special_xlogy]
  kind: elementwise
  linear: self
  rule:
    self: grad * where((self == 0) & (other <= 0), 1, other).to(result.dtype).log()
    other: grad * (self / where((self == 0) & (other == 0), 1, other))
  loop: where((self == 0) & (other == other), 0, self * log(other))
xlogy.Scalar_Self:
  also: [special_xlogy.self_scalar]
  kind: elementwise
  linear: self
  body: xlogy(other.new_full([], self), other)
xlogy.Scalar_Other:
  also: [special_xlogy.other_scalar]
  kind: elementwise
  linear: self
  body: xlogy(self, self.new_full([], other))
special_xlog1py:
  kind: elementwise
  linear: self
  rule:
    self: grad * where((self == 0) & (other <= -1), 0, other).to(result.dtype).log1p()
    other: grad * (self / where((self == 0) & (other == -1), 1, 1 + other))
special_xlog1py.self_scalar:
  kind: elementwise
  linear: self
  body: special_xlog1py(other.new_full([], self), other)
special_xlog1py.other_scalar:
  kind: elementwise
  linear: self
  body: special_xlog1py(self, self.new_full([], other))

# Special functions.
erf:
  also: [special_erf]
  kind: elementwise
  flat_above: [self]
  flat_below: [self]
  rule:
    self: grad * ((-self.square()).exp() * M_2_SQRTPI)
  loop: erf(self)
erfc:
  also: [special_erfc]
  kind: elementwise
  flat_above: [self]
  flat_below: [self]
  rule:
    self: grad * ((-self.square()).exp() * -M_2_SQRTPI)
  loop: erfc(self)
erfinv:
  also: [special_erfinv]
  kind: elementwise
  rule:
    self: grad * (result.square().exp() / M_2_SQRTPI)
special_erfcx:
  kind: elementwise
  rule:
    # Far out the difference cancels, so the series takes over.
    self: >
      grad * where(self > 20, erfcx_slope(self.clamp_min(20) ** -2),
      2 * self * result - M_2_SQRTPI)
special_ndtr:
  kind: elementwise
  flat_above: [self]
  flat_below: [self]
  rule:
    self: grad * normal_density(self)
  loop: (1 + erf(self * 0.7071067811865476)) * 0.5
special_ndtri:
  kind: elementwise
  rule:
    self: grad / normal_density(result)
special_log_ndtr:
  kind: elementwise
  rule:
    # On the left, both the density and the share underflow.
    self: >
      grad * where(self < 0, 0.7978845608028654 / special_erfcx(self.clamp_max(0) * -M_SQRT1_2),
      normal_density(self) / result.clamp_min(-1).exp())
special_entr:
  kind: elementwise
  rule:
    self: -grad * (self.log() + 1)
lgamma:
  also: [special_gammaln]
  kind: elementwise
  rule:
    self: grad * self.digamma()
digamma:
  also: [special_digamma, special_psi]
  kind: elementwise
  rule:
    self: grad * polygamma(1, self)
polygamma:
  also: [special_polygamma]
  kind: elementwise
  rule:
    self: grad * polygamma(n + 1, self)
mvlgamma:
  also: [special_multigammaln]
  kind: elementwise
  rule:
    self: >
      grad * (self.unsqueeze(-1) - arange(p, dtype=self.dtype, device=self.device) / 2)
      .digamma().sum(-1)
i0:
  also: [special_i0]
  kind: elementwise
  grows: true
  rule:
    self: grad * special_i1(self)
special_i0e:
  kind: elementwise
  rule:
    self: grad * (special_i1e(self) - self.sign() * result)
special_i1:
  kind: elementwise
  rule:
    self: grad * where(self == 0, 0.5, self.i0() - divide_or_zero(result, self))
special_i1e:
  kind: elementwise
  rule:
    let:
      slope: special_i0e(self) - divide_or_zero(result, self) - self.sign() * result
    self: grad * where(self == 0, 0.5, slope)
igamma:
  also: [special_gammainc]
  kind: elementwise
  rule:
    other: grad * gamma_density(self, other)
igammac:
  also: [special_gammaincc]
  kind: elementwise
  rule:
    other: -grad * gamma_density(self, other)
special_zeta:
  kind: elementwise
  rule:
    other: -grad * self * special_zeta(self + 1, other)
