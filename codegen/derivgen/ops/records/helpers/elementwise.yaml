- name: divide_or_zero(Tensor numerator, Tensor denominator) -> Tensor
  doc: Never divides by zero, so its own derivatives have no NaN either.
  body: where(denominator == 0, 0, numerator / where(denominator == 0, 1, denominator))

- name: cast_back(Tensor gradient, ScalarType dtype) -> Tensor
  body: handle_r_to_c(dtype, gradient).to(dtype)

- name: unless_rounded(Tensor gradient, ScalarType dtype) -> Tensor
  doc: A cast to whole numbers is piecewise constant.
  body: gradient if dtype.is_floating_point or dtype.is_complex else zeros_like(gradient)

- name: undo_cast(Tensor gradient, ScalarType source, ScalarType? target) -> Tensor
  doc: For a function whose `dtype` parameter casts its input first.
  body: gradient if target is None else cast_back(unless_rounded(gradient, target), source)

- name: cast_if_given(Tensor input, ScalarType? dtype) -> Tensor
  body: input if dtype is None else input.to(dtype.value())

- name: widened(Tensor input) -> Tensor
  doc: In float32 at least, for where a record's `widens` does not reach.
  body: input.to(promote_types(input.dtype, torch.float32))

- name: promoted(Tensor input, Tensor other) -> Tensor
  body: input.to(promote_types(input.dtype, other.dtype))

- name: times_i(Tensor input) -> Tensor
  body: complex(-imag(input), real(input))

- name: without_real_part(Tensor input) -> Tensor
  body: input - real(input)

- name: split_at_tie(Tensor gradient, Tensor is_beaten, Tensor is_tied) -> Tensor
  body: where(is_beaten, 0, where(is_tied, gradient / 2, gradient))

- name: power_by_exponent(Tensor base, Tensor exponent, Tensor power) -> Tensor
  doc: A power of zero is flat in an exponent that is not negative.
  body: power * where((base == 0) & (real(exponent) >= 0), 1, base).log()

- name: share_of_sum(Tensor lead, Tensor log_total) -> Tensor
  doc: One of two exponentials over their sum, given by how much its exponent leads.
  body: where(log_total == -math.inf, -math.inf, lead).sigmoid()

- name: elu_slope(Tensor input, Scalar alpha, Scalar scale, Scalar input_scale) -> Tensor
  body: >
    where(input > 0, scale,
    (where(input >= 0, 0, input) * input_scale).exp() * (alpha * scale * input_scale))

- name: normal_density(Tensor input) -> Tensor
  body: (input.square() * -0.5).exp() * 0.3989422804014327

- name: normal_share(Tensor input) -> Tensor
  body: ((input * M_SQRT1_2).erf() + 1) * 0.5

- name: gelu_gate(Tensor input) -> Tensor
  doc: The tanh form's `(1 + tanh(u)) / 2`, written as `sigmoid(2 * u)`.
  body: (input * (input.square() * 0.044715 + 1) * 1.5957691216057308).sigmoid()

- name: gated_slope(Tensor input, Tensor gate, Tensor bump) -> Tensor
  doc: "`bump` is zero far out, and so comes first, before a square can overflow."
  body: gate + (bump + bump * input * input * 0.134145) * 1.5957691216057308

- name: gelu_slope(Tensor input, str approximate) -> Tensor
  body: >
    gated_slope(input, gelu_gate(input), gelu_gate(input) * (1 - gelu_gate(input)) * input)
    if approximate == "tanh" else normal_share(input) + input * normal_density(input)

- name: sinc_slope(Tensor angle) -> Tensor
  body: >
    angle * (-math.pi / 3) * (1 - angle.square() / 10 * (1 - angle.square() / 28
    * (1 - angle.square() / 54 * (1 - angle.square() / 88))))

- name: erfcx_slope(Tensor u) -> Tensor
  doc: In the inverse square of a large input.
  body: >
    u * (-M_2_SQRTPI / 2)
    * (1 - 1.5 * u * (1 - 2.5 * u * (1 - 3.5 * u * (1 - 4.5 * u * (1 - 5.5 * u)))))

- name: gamma_density(Tensor shape, Tensor input) -> Tensor
  body: (xlogy(shape - 1, input) - input - shape.lgamma()).exp()

- name: scaled_by(Tensor input, Scalar factor) -> Tensor
  doc: A factor that is an argument is usually 1, which takes no pass.
  body: input if factor == 1 else input * factor.conj()

- name: is_untraced(Tensor like) -> bool
  doc: For a backward kernel that takes no fake tensors.
  body: is_surely(like.new_ones([], dtype=torch.bool))
