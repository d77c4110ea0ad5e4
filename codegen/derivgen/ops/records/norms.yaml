# Normalisation, distances and attention. A rule here reads only the inputs, and works
# out each row's statistics again. ATen's own kernels pass them on.
layer_norm:
  kind: same_shape
  view: false
  widens: [input]
  accepts: >
    ends_in(input, normalized_shape) and is_parameter(weight, input, normalized_shape)
    and is_parameter(bias, input, normalized_shape)
    and (weight is None or bias is None or weight.dtype == bias.dtype)
  body: >
    biased(weighted(standardized(widened(input), last_dims(len(normalized_shape)), eps),
    weight), bias).to(input.dtype)
  rule:
    let:
      dims: last_dims(len(normalized_shape))
    input: through_standardized(weighted(grad, weight), input, dims, eps)
    weight: grad * standardized(input, dims, eps)
    bias: grad
  native:
    let:
      whole: native_layer_norm(input, normalized_shape, weight, bias, eps)
      mean: whole[1]
      rstd: whole[2]
      probe: layer_norm(input.unsqueeze(0)[:0], normalized_shape)
      operand: as_autocast(input, probe).value()
    forward: whole[0]
    save: [mean, rstd]
    input, weight, bias: >
      native_layer_norm_backward(grad.type_as(operand), operand, normalized_shape, mean, rstd,
      as_autocast(weight, probe), as_autocast(bias, probe), grad_input_mask)
  loop: contiguous(body)
native_layer_norm:
  body: >
    (layer_norm(input, normalized_shape, weight, bias, eps),
    input.detach().mean(last_dims(len(normalized_shape)), keepdim=True),
    inverse_std(input.detach(), last_dims(len(normalized_shape)), eps))
rms_norm:
  kind: same_shape
  view: false
  widens: [input]
  accepts: ends_in(input, normalized_shape) and (weight is None or weight.shape == normalized_shape)
  body: >
    weighted(widened(input) * inverse_rms(widened(input), last_dims(len(normalized_shape)),
    rms_eps(eps, input.dtype)), weight).to(input.dtype)
  rule:
    let:
      dims: last_dims(len(normalized_shape))
      scale: inverse_rms(input, dims, rms_eps(eps, input.dtype)).conj()
      normalized: input.conj() * scale
      scaled: grad if weight is None else grad * weight.conj()
    input: (scaled - normalized * (scaled * normalized).mean(dims, keepdim=True)) * scale
    weight: grad * normalized
  loop: contiguous(body)
group_norm:
  kind: same_shape
  view: false
  widens: [input]
  body: >
    biased_by_channel(weighted_by_channel(
    standardized(in_groups(widened(input), num_groups), [-1], eps).reshape(input.shape),
    weight, input.ndim), bias, input.ndim).to(input.dtype)
  rule:
    let:
      groups: in_groups(input, num_groups)
      scaled: in_groups(weighted_by_channel(grad, weight, input.ndim), num_groups)
      normalized: standardized(groups, [-1], eps).reshape(input.shape)
    input: through_standardized(scaled, groups, [-1], eps).reshape(input.shape)
    weight: channel_sums(grad * normalized, input.ndim - 2)
    bias: channel_sums(grad, input.ndim - 2)
  native:
    let:
      probe: group_norm(input[:0], num_groups, weight, bias)
      # Only the CPU's kernel takes channels last.
      layout: input.suggest_memory_format() if input.is_cpu else torch.contiguous_format
      dense: as_autocast(input, probe).value().contiguous(memory_format=layout)
      gain: None if weight is None else as_autocast(weight, probe).value().contiguous()
      shift: None if bias is None else as_autocast(bias, probe).value().contiguous()
      area: math.prod(input.shape[2:])
      whole: native_group_norm(dense, gain, shift, input.size(0), input.size(1), area, num_groups, eps)
      mean: whole[1]
      rstd: whole[2]
    forward: whole[0]
    save: [mean, rstd]
    input, weight, bias: >
      native_group_norm_backward(grad.type_as(dense).contiguous(memory_format=layout), dense,
      mean, rstd, gain, input.size(0), input.size(1), area, num_groups, grad_input_mask)
  loop: formatted(body, input)
native_group_norm:
  body: >
    (group_norm(input.reshape([N, C, HxW]), group, weight, bias, eps).reshape(input.shape),
    input.reshape([N, group, C // group * HxW]).mean(-1),
    inverse_std(widened(input).reshape([N, group, C // group * HxW]), [-1], eps)
    .squeeze(-1).to(input.dtype))
batch_norm:
  kind: same_shape
  view: false
  writes: [running_mean, running_var]
  widens: [input]
  rule:
    let:
      dims: all_but(1, input.ndim)
      scaled: weighted_by_channel(grad, weight, input.ndim)
      scale: running_scale(running_var, eps, input.ndim)
      normalized: >
        standardized(input, dims, eps) if training
        else (input - per_channel(running_mean, input.ndim)) * scale
    input: through_standardized(scaled, input, dims, eps) if training else scaled * scale
    weight: (grad * normalized).sum(dims)
    bias: grad.sum(dims)
    running_mean: >
      zeros_like(running_mean) if training
      else -(scaled * scale).sum(dims).expand(running_mean.shape)
    running_var: >
      zeros_like(running_var) if training
      else (scaled * normalized * (-0.5 * scale.square())).sum(dims)
      .expand(running_var.shape)
  native:
    let:
      whole: >
        _batch_norm_impl_index(input, weight, bias, running_mean, running_var, training, momentum,
        eps, cudnn_enabled)
      mean: whole[1]
      rstd: whole[2]
    forward: whole[0]
    save: [mean, rstd]
    when: input.numel() > 0
    input, weight, bias: >
      native_batch_norm_backward(grad.type_as(input), input, weight,
      None if training else running_mean, None if training else running_var, mean, rstd,
      training, eps, grad_input_mask)
  accepts: >
    are_by_channel(weight, bias, input) and (running_mean is None and running_var is None
    if training else are_by_channel(running_mean, running_var, input)
    and (weight is None or weight.dtype == running_mean.dtype)
    and (bias is None or bias.dtype == running_mean.dtype))
  body: >
    biased_by_channel(weighted_by_channel(
    standardized(widened(input), all_but(1, input.ndim), eps) if training
    else by_running(input, running_mean, running_var, eps),
    weight, input.ndim), bias, input.ndim).to(input.dtype)
  loop: formatted(body, input)
instance_norm:
  kind: same_shape
  view: false
  writes: [running_mean, running_var]
  widens: [input]
  rule:
    let:
      dims: range(2, input.ndim)
      scaled: weighted_by_channel(grad, weight, input.ndim)
      scale: running_scale(running_var, eps, input.ndim)
      normalized: >
        zeros_like(input) if use_input_stats and input.ndim == 2
        else standardized(input, dims, eps) if use_input_stats
        else (input - per_channel(running_mean, input.ndim)) * scale
    input: >
      zeros_like(scaled) if use_input_stats and input.ndim == 2
      else through_standardized(scaled, input, dims, eps) if use_input_stats
      else scaled * scale
    weight: channel_sums(grad * normalized, input.ndim - 2)
    bias: channel_sums(grad, input.ndim - 2)
    running_mean: >
      zeros_like(running_mean) if use_input_stats
      else -channel_sums(scaled * scale, input.ndim - 2)
    running_var: >
      zeros_like(running_var) if use_input_stats
      else channel_sums(scaled * normalized * (-0.5 * scale.square()), input.ndim - 2)
  native:
    let:
      # As in ATen, each channel of each sample is a channel of a batch of one.
      is_plain: >
        use_input_stats and running_mean is None and running_var is None and input.ndim > 2
        and input.numel() > 0 and (weight is None or weight.ndim == 1)
        and (bias is None or bias.ndim == 1)
      sizes: "[1, input.size(0) * input.size(1)] + input.shape[2:]"
      channels: input.contiguous().view(sizes)
      gain: None if weight is None else weight.repeat([input.size(0)])
      whole: >
        _batch_norm_impl_index(channels, gain, None if bias is None else bias.repeat([input.size(0)]),
        None, None, True, momentum, eps, cudnn_enabled)
      mean: whole[1] if is_plain else input.new_empty([0])
      rstd: whole[2] if is_plain else input.new_empty([0])
      gradients: >
        native_batch_norm_backward(grad.type_as(channels).reshape(sizes), channels, gain, None,
        None, mean, rstd, True, eps, [True, weight is not None, bias is not None])
    forward: >
      whole[0].view(input.shape) if is_plain
      else instance_norm(input, weight, bias, running_mean, running_var, use_input_stats, momentum,
      eps, cudnn_enabled)
    save: [mean, rstd]
    when: is_plain
    input: gradients[0].reshape(input.shape)
    weight: gradients[1].view(input.shape[:2]).sum(0)
    bias: gradients[2].view(input.shape[:2]).sum(0)
  accepts: >
    use_input_stats and running_mean is None and running_var is None and input.ndim > 2
    and are_by_channel(weight, bias, input)
  body: >
    biased_by_channel(weighted_by_channel(
    zeros_like(widened(input)) if use_input_stats and input.ndim == 2
    else standardized(widened(input), range(2, input.ndim), eps) if use_input_stats
    else by_running(input, running_mean, running_var, eps),
    weight, input.ndim), bias, input.ndim).to(input.dtype)
  loop: contiguous(body)
norm_except_dim:
  gives: real
  body: linalg_vector_norm(v, pow) if dim == -1 else slice_norms(v, pow, dim)
_weight_norm:
  kind: same_shape
  widens: [v, g]
  body: v * (g / norm_except_dim(v, 2, dim))
renorm:
  kind: same_shape
  widens: [self]
  body: >
    self * where(slice_norms(self, p, dim) > maxnorm,
    maxnorm / (slice_norms(self, p, dim) + 1e-7), 1)

cosine_similarity:
  view: false
  widens: [x1, x2]
  body: >
    (unit_vectors(promoted(x1, x2).expand((x1 * x2).shape), dim, eps)
    * unit_vectors(promoted(x2, x1).expand((x1 * x2).shape), dim, eps)).sum(dim)
  loop: body
pairwise_distance:
  gives: real
  view: false
  accepts: x1.dtype != torch.bool and x2.dtype != torch.bool
  body: linalg_vector_norm(x1 - x2 + eps, p, [-1], keepdim)
  loop: body
cdist:
  also: [_cdist_forward]
  widens: [x1, x2]
  rule:
    let:
      # Where forward multiplies matrices, which is quicker and less exact, so does this.
      uses_products: >
        p == 2 and (compute_mode.value_or(0) == 1
        or (compute_mode.value_or(0) == 0 and max(x1.size(-2), x2.size(-2)) > 25))
      pulls: divide_or_zero(grad, result)
      gaps: x1.unsqueeze(-2) - x2.unsqueeze(-3)
      terms: grad.unsqueeze(-1) * norm_slope(gaps, result.unsqueeze(-1), p, [-1])
    x1: pulls.sum(-1, keepdim=True) * x1 - pulls @ x2 if uses_products else terms.sum(-2)
    x2: pulls.sum(-2).unsqueeze(-1) * x2 - pulls.mT @ x1 if uses_products else -terms.sum(-3)
  native:
    let:
      uses_products: >
        p == 2 and (compute_mode.value_or(0) == 1
        or (compute_mode.value_or(0) == 0 and max(x1.size(-2), x2.size(-2)) > 25))
    when: >
      not uses_products and p != math.inf and x1.shape[:-2] == x2.shape[:-2] and result.numel() > 0
    x1: >
      _cdist_backward(grad.type_as(result).contiguous(), x1.type_as(result), x2.type_as(result), p,
      result.contiguous())
    x2: >
      _cdist_backward(grad.type_as(result).mT.contiguous(), x2.type_as(result), x1.type_as(result),
      p, result.mT.contiguous())
  loop:
    cdist: distances(x1, x2, compute_mode) if p == 2 else unfused()
pdist:
  also: [_pdist_forward]
  widens: [self]
  rule:
    let:
      pairs: triu_indices(self.size(0), self.size(0), 1, device=self.device)
      gaps: self.index_select(0, pairs[0]) - self.index_select(0, pairs[1])
      terms: grad.unsqueeze(-1) * norm_slope(gaps, result.unsqueeze(-1), p, [-1])
    self: zeros_like(self).index_add(0, pairs[0], terms).index_add(0, pairs[1], -terms)
  native:
    when: p != math.inf and result.numel() > 0
    self: _pdist_backward(grad.type_as(result), self.type_as(result).contiguous(), p, result.contiguous())

scaled_dot_product_attention:
  view: false
  widens: [query, key, value]
  # Like ATen's fused kernels, this keeps no matrix of attention weights.
  rule:
    let:
      factor: scale.value_or(1 / math.sqrt(query.size(-1)))
      num_heads: query.size(-3) if enable_gqa else 1
      queries: query * factor
      keys: heads_for(key, num_heads, enable_gqa)
      values: heads_for(value, num_heads, enable_gqa)
      shares: >
        not_implemented("scaled_dot_product_attention", "its dropout is drawn out of sight")
        if dropout_p > 0
        else _safe_softmax(causal(masked(queries @ keys.mT, attn_mask), is_causal), -1)
      grad_scores: through_softmax(grad @ values.mT, shares, -1)
    query: grad_scores @ keys * factor
    key: summed_over_group(grad_scores.mT @ queries, key.shape, enable_gqa)
    value: summed_over_group(shares.mT @ grad, value.shape, enable_gqa)
    attn_mask: grad_scores
  native:
    let:
      whole: attention_forward(query, key, value, attn_mask, dropout_p, is_causal, scale, enable_gqa)
      # Backward cannot choose again, since it may run outside an `sdpa_kernel` block.
      kernel: whole[1]
      logsumexp: whole[2]
      seed: whole[3]
      offset: whole[4]
    forward: whole[0]
    save: [kernel, logsumexp, seed, offset]
    when: kernel.size(1) != 0
    query, key, value: >
      attention_backward(grad.type_as(result), query, key, value, attn_mask, result, kernel,
      logsumexp, seed, offset, is_causal, scale)
