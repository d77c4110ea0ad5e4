- name: shifted(Tensor input, int dim) -> Tensor
  doc: No exponential of it overflows. A softmax does not depend on the shift.
  body: input - input.detach().amax([dim], keepdim=True)

- name: plain_softmax(Tensor input, int dim) -> Tensor
  body: >
    (shifted(widened(input), dim).exp()
    / shifted(widened(input), dim).exp().sum(dim, keepdim=True)).to(input.dtype)

- name: plain_log_softmax(Tensor input, int dim) -> Tensor
  body: >
    (shifted(widened(input), dim)
    - shifted(widened(input), dim).exp().sum(dim, keepdim=True).log()).to(input.dtype)

- name: through_softmax(Tensor gradient, Tensor shares, int dim) -> Tensor
  body: shares * (gradient - (gradient * shares).sum(dim, keepdim=True))

- name: dropped_to_saturation(Tensor input, SymInt[] sizes, float p) -> Tensor
  doc: Dropped elements take SELU's lowest value, and mean and variance are restored.
  body: >
    input * 0 if p == 1
    else (where(input.new_empty(sizes).bernoulli(1 - p) > 0, input, -1.7580993408473766)
    + p * 1.7580993408473766) / math.sqrt((1 - p) * (1 + p * 1.7580993408473766 ** 2))

- name: channel_sizes(Tensor input) -> SymInt[]
  body: "[input.size(0), input.size(1)] + [1] * (input.ndim - 2)"

- name: last_dims(int count) -> int[]
  body: "[-1] if count == 1 else range(-count, 0)"

- name: all_but(int dim, int rank) -> int[]
  body: range(dim) + range(dim + 1, rank)

- name: centered(Tensor input, int[] dims) -> Tensor
  body: input - input.mean(dims, keepdim=True)

- name: inverse_rms(Tensor input, int[] dims, float eps) -> Tensor
  body: (input.square().mean(dims, keepdim=True) + eps).rsqrt()

- name: inverse_std(Tensor input, int[] dims, float eps) -> Tensor
  body: inverse_rms(centered(input, dims), dims, eps)

- name: standardized(Tensor input, int[] dims, float eps) -> Tensor
  body: centered(input, dims) * inverse_std(input, dims, eps)

- name: through_standardized(Tensor gradient, Tensor input, int[] dims, float eps) -> Tensor
  doc: Neither a shift nor a scale of the input matters, so those two parts drop out.
  body: >
    (centered(gradient, dims) - standardized(input, dims, eps)
    * (gradient * standardized(input, dims, eps)).mean(dims, keepdim=True))
    * inverse_std(input, dims, eps)

- name: weighted(Tensor input, Tensor? weight) -> Tensor
  body: input if weight is None else input * weight

- name: biased(Tensor input, Tensor? bias) -> Tensor
  body: input if bias is None else input + bias

- name: weighted_by_channel(Tensor input, Tensor? weight, int rank) -> Tensor
  body: input if weight is None else input * per_channel(weight, rank)

- name: biased_by_channel(Tensor input, Tensor? bias, int rank) -> Tensor
  body: input if bias is None else input + per_channel(bias, rank)

- name: in_groups(Tensor input, int num_groups) -> Tensor
  body: input.reshape([input.size(0), num_groups, math.prod(input.shape[1:]) // num_groups])

- name: running_scale(Tensor variance, float eps, int rank) -> Tensor
  body: per_channel((widened(variance) + eps).rsqrt(), rank)

- name: by_running(Tensor input, Tensor mean, Tensor variance, float eps) -> Tensor
  body: (widened(input) - per_channel(mean, input.ndim)) * running_scale(variance, eps, input.ndim)

- name: are_by_channel(Tensor? first, Tensor? second, Tensor input) -> bool
  body: >
    is_parameter(first, input, [input.size(1)]) and is_parameter(second, input, [input.size(1)])
    and (first is None or second is None or first.dtype == second.dtype)

- name: channel_sums(Tensor input, int num_spatial) -> Tensor
  doc: The channels come just before the spatial dimensions, with or without a batch.
  body: input.sum(all_but(input.ndim - 1 - num_spatial, input.ndim))

- name: rms_eps(float? eps, ScalarType dtype) -> float
  body: eps.value_or(torch.finfo(promote_types(dtype, torch.float32)).eps)

- name: slice_norms(Tensor input, Scalar p, int dim) -> Tensor
  doc: The norm of each slice along `dim`, in a shape that broadcasts against the input.
  body: >
    input.abs() if input.ndim == 1
    else linalg_vector_norm(input, p, all_but(wrapped(dim, input.ndim), input.ndim), True)

- name: unit_vectors(Tensor input, int dim, float eps) -> Tensor
  doc: As in ATen, the gradient does not see the lower bound on the length.
  body: >
    input / (linalg_vector_norm(input, 2, [dim], True)
    + (eps - linalg_vector_norm(input, 2, [dim], True)).clamp_min(0).detach())

- name: real_convolution_gradient(int position, Tensor gradient, Tensor input, Tensor weight,
    SymInt[] stride, SymInt[] padding, SymInt[] dilation, bool transposed,
    SymInt[] output_padding, SymInt groups) -> Tensor
  doc: Of the input, at position 0, or of the weight. The input may lack a batch.
  body: >
    convolution_backward(with_rank(gradient, weight.ndim), with_rank(input, weight.ndim),
    weight, None, stride, padding, dilation, transposed, output_padding, groups,
    [True, False, False])[0].reshape(input.shape) if position == 0
    else convolution_backward(with_rank(gradient, weight.ndim), with_rank(input, weight.ndim),
    weight, None, stride, padding, dilation, transposed, output_padding, groups,
    [False, True, False])[1]

- name: convolution_gradient(int position, Tensor gradient, Tensor input, Tensor weight,
    SymInt[] stride, SymInt[] padding, SymInt[] dilation, bool transposed,
    SymInt[] output_padding, SymInt groups) -> Tensor
  doc: >
    Autocast may have narrowed the operands. The kernel takes no complex numbers, so their
    product is written out.
  body: >
    real_convolution_gradient(position, gradient, input.to(gradient.dtype),
    weight.to(gradient.dtype), stride, padding, dilation, transposed, output_padding, groups)
    if not weight.is_complex()
    else complex(
    real_convolution_gradient(position, real(gradient), real(input), real(weight), stride,
    padding, dilation, transposed, output_padding, groups)
    + real_convolution_gradient(position, imag(gradient), imag(input), imag(weight), stride,
    padding, dilation, transposed, output_padding, groups),
    real_convolution_gradient(position, imag(gradient), real(input), real(weight), stride,
    padding, dilation, transposed, output_padding, groups)
    - real_convolution_gradient(position, real(gradient), imag(input), imag(weight), stride,
    padding, dilation, transposed, output_padding, groups))

- name: padded_as(Tensor input, str padding, Tensor weight, SymInt[] dilation) -> Tensor
  doc: For "same", an odd total puts the extra element at the end.
  body: >
    input if padding == "valid"
    else constant_pad_nd(input, [((weight.size(-1 - k // 2) - 1)
    * dilation[max(len(dilation) - 1 - k // 2, 0)] + remainder(k, 2)) // 2
    for k in range(2 * (weight.ndim - 2))])

- name: unpooled(Tensor gradient, Tensor indices, SymInt[] sizes, int num_spatial) -> Tensor
  body: >
    scattered(gradient.reshape(indices.flatten(-num_spatial).shape),
    sizes[:-num_spatial] + [math.prod(sizes[-num_spatial:])], -1,
    indices.flatten(-num_spatial)).reshape(sizes)

- name: pooled(Tensor input, Tensor indices, int num_spatial) -> Tensor
  body: >
    merged_last(input, num_spatial).gather(-1, indices.flatten(-num_spatial)).reshape(indices.shape)

- name: scaled_sizes(SymInt[] sizes, SymInt[]? given, float[]? factors) -> SymInt[]
  body: >
    given.value() if given is not None
    else [int(sizes[d + 2] * factors[d]) for d in range(len(factors))]

- name: scale_at(float[]? factors, int position) -> float?
  body: None if factors is None else factors[position]

- name: heads_for(Tensor input, SymInt num_heads, bool is_grouped) -> Tensor
  body: input.repeat_interleave(num_heads // input.size(-3), -3) if is_grouped else input

- name: summed_over_group(Tensor gradient, SymInt[] sizes, bool is_grouped) -> Tensor
  body: >
    gradient.reshape(gradient.shape[:-3] + [sizes[-3], gradient.size(-3) // sizes[-3]]
    + gradient.shape[-2:]).sum(-3) if is_grouped else gradient

- name: masked(Tensor scores, Tensor? mask) -> Tensor
  body: >
    scores if mask is None
    else where(mask, scores, -math.inf) if mask.dtype == torch.bool else scores + mask

- name: causal(Tensor scores, bool is_causal) -> Tensor
  body: >
    where(ones(scores.shape[-2:], dtype=torch.bool, device=scores.device).tril(), scores,
    -math.inf) if is_causal else scores

- name: gru_step(Tensor[] from_input, Tensor[] from_state, Tensor state) -> Tensor
  doc: The parts are for the reset gate, the update gate and the candidate.
  body: >
    (from_input[2] + (from_input[0] + from_state[0]).sigmoid() * from_state[2]).tanh()
    .lerp(state, (from_input[1] + from_state[1]).sigmoid())

- name: lstm_memory(Tensor[] gates, Tensor memory) -> Tensor
  doc: The parts are for the input gate, the forget gate, the candidate and the output gate.
  body: gates[1].sigmoid() * memory + gates[0].sigmoid() * gates[2].tanh()

- name: lstm_step(Tensor[] gates, Tensor memory) -> (Tensor, Tensor)
  body: (gates[3].sigmoid() * lstm_memory(gates, memory).tanh(), lstm_memory(gates, memory))

- name: as_autocast(Tensor? operand, Tensor probe) -> Tensor?
  doc: Off the CPU, autocast widens a norm's operands. `probe` is that norm of an empty batch.
  body: operand if operand is None or operand.is_cpu else operand.type_as(probe)
