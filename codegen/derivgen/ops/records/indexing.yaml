# Gathers, scatters and embeddings.
gather:
  linear: self
  rule:
    self: scattered(grad, self.shape, dim, index)
    index: non_differentiable
  loop: gather(self, dim, index)
take_along_dim:
  linear: self
  body: >
    self.flatten().gather(0, indices.flatten()) if dim is None
    else expanded_along(self, indices.shape, dim)
    .gather(dim, expanded_along(indices, self.shape, dim).remainder(max(self.size(dim), 1)))
  loop: body
index_select:
  linear: self
  rule:
    self: grad.new_zeros(self.shape).index_add(dim, index, grad)
    index: non_differentiable
  loop: index_select(self, dim, index)
index:
  also: [_unsafe_index]
  linear: self
  rule:
    self: grad.new_zeros(self.shape).index_put(indices, grad, True)
    indices: non_differentiable
  loop: indexed(self, indices)
take:
  linear: self
  rule:
    self: grad.new_zeros([self.numel()]).index_put([index], grad, True).reshape(self.shape)
    index: non_differentiable
masked_select:
  linear: self
  rule:
    let:
      whole_mask: broadcast_tensors([mask, mask.new_empty([]).expand(self.shape)])[0]
    self: grad.new_zeros(whole_mask.shape).masked_scatter(whole_mask, grad)
    mask: non_differentiable

scatter.src:
  also: [scatter.value]
  kind: same_shape
  linear: self + src + value
  rule:
    self: grad.scatter(dim, index, 0)
    index: non_differentiable
    src: resized(grad.gather(dim, index), src.shape)
  loop: scatter(self, dim, index, src if src is not None else value)
scatter_add:
  kind: same_shape
  costly: true
  linear: self + src
  rule:
    self: grad
    index: non_differentiable
    src: resized(grad.gather(dim, index), src.shape)
  loop: scatter(self, dim, index, src, adds=True)
scatter_reduce:
  kind: same_shape
  costly: true
  rule:
    let:
      values: resized(src, index.shape)
      is_untouched: ones_like(self, dtype=torch.bool).scatter(dim, index, False)
      takes_part: ones_like(is_untouched) if include_self else is_untouched
      is_extreme: reduce == "amax" or reduce == "amin"
      # Sums, means and extremes share the gradient among the elements that count.
      self_counts: takes_part & (self == result) if is_extreme else takes_part
      value_counts: >
        values == result.gather(dim, index) if is_extreme
        else ones_like(index, dtype=torch.bool)
      share: >
        grad if reduce == "sum"
        else grad / self_counts.long().scatter_add(dim, index, value_counts.long())
      # In a product, a zero cannot be divided out.
      factors: where(takes_part, self, 1)
      is_zero: values == 0
      num_zeros: zeros_like(self, dtype=torch.int64).scatter_add(dim, index, is_zero.long())
      others: >
        where(is_zero,
        where(num_zeros == 1, factors.scatter_reduce(dim, index, where(is_zero, 1, values),
        "prod"), 0).gather(dim, index), divide_or_zero(result.gather(dim, index), values))
    self: >
      grad * (takes_part * ones_like(self).scatter_reduce(dim, index, values, "prod")).conj()
      if reduce == "prod" else share * self_counts
    index: non_differentiable
    src: >
      resized(grad.gather(dim, index) * others.conj() if reduce == "prod"
      else share.gather(dim, index) * value_counts, src.shape)
index_reduce:
  kind: same_shape
  costly: true
  body: >
    self.scatter_reduce(dim, spread_index(index.long(), source.shape, dim), source, reduce,
    include_self=include_self)
index_add:
  kind: same_shape
  costly: true
  linear: self + source
  rule:
    self: grad
    index: non_differentiable
    source: atleast_1d(grad).index_select(dim, index).reshape(source.shape) * alpha.conj()
  loop: index_add(self, dim, index, source * alpha)
index_copy:
  kind: same_shape
  linear: self + source
  rule:
    self: grad.index_fill(dim, index, 0)
    index: non_differentiable
    source: atleast_1d(grad).index_select(dim, index).reshape(source.shape)
index_fill:
  kind: same_shape
  linear: self + value
  rule:
    self: grad.index_fill(dim, index, 0)
    index: non_differentiable
    value: >
      cast_back(where(zeros_like(grad, dtype=torch.bool).index_fill(dim, index, True), grad, 0)
      .sum(), value.dtype)
index_put:
  also: [_unsafe_index_put]
  kind: same_shape
  costly: true
  linear: self + values
  rule:
    self: grad if accumulate else grad.index_put(indices, grad.new_zeros([]))
    indices: non_differentiable
    values: with_rank(torch.index(grad, indices), values.ndim)
  loop: added_at(self, indices, values) if accumulate else unfused()
put:
  kind: same_shape
  linear: self + source
  rule:
    self: grad if accumulate else grad.put(index, grad.new_zeros(index.shape))
    index: non_differentiable
    source: grad.take(index).reshape(source.shape)
masked_scatter:
  linear: self + source
  rule:
    self: where(mask, 0, grad)
    mask: non_differentiable
    source: resized(grad.masked_select(mask), [source.numel()]).reshape(source.shape)
select_scatter:
  kind: same_shape
  linear: self + src
  rule:
    self: grad.select_scatter(grad.new_zeros(src.shape), dim, index)
    src: cast_back(grad.select(dim, index), src.dtype)
  loop: with_row(self, src, dim, index)
slice_scatter:
  kind: same_shape
  linear: self + src
  rule:
    self: grad.slice_scatter(grad.new_zeros(src.shape), dim, start, end, step)
    src: cast_back(grad.slice(dim, start, end, step), src.dtype)
  loop: with_slice(self, src, dim, start, end, step)
diagonal_scatter:
  kind: same_shape
  linear: self + src
  rule:
    self: grad.diagonal_scatter(grad.new_zeros(src.shape), offset, dim1, dim2)
    src: cast_back(grad.diagonal(offset, dim1, dim2), src.dtype)
as_strided_scatter:
  kind: same_shape
  linear: self + src

embedding:
  linear: weight
  rule:
    weight: >
      embedding_dense_backward(grad, indices, weight.size(0), padding_idx,
      scale_grad_by_freq)
    indices: non_differentiable
  loop: >
    ignoring(indexed(weight, (indices,), wraps=False), padding_idx)
    if len(weight.shape) == 2 else unfused()
embedding_dense_backward:
  linear: grad_output
  rule:
    let:
      picked: where((indices == padding_idx).unsqueeze(-1), 0, embedding(grad, indices))
    grad_output: per_occurrence(picked, indices, num_weights) if scale_grad_by_freq else picked
    indices: non_differentiable
  loop: >
    added_at(made(0, (num_weights, grad_output.shape[-1]), grad_output), (indices,),
    where(unsqueeze(indices != padding_idx, -1), grad_output, 0), wraps=False)
embedding_bag:
  body: >
    embedding_bag(weight, indices, offsets, scale_grad_by_freq, mode, sparse,
    per_sample_weights, include_last_offset, None)
embedding_bag.padding_idx:
  rule:
    output_differentiability: [true, false, false, false]
    let:
      positions: arange(indices.size(0), dtype=offsets.dtype, device=offsets.device)
      bags: searchsorted(offsets, positions, right=True) - 1
      padding: -1 if padding_idx is None else wrapped(padding_idx, weight.size(0))
      is_used: (bags < grad.size(0)) & (indices != padding)
      bag_of: where(is_used, bags, 0)
      bag_sizes: bags.new_zeros([grad.size(0)]).index_add(0, bag_of, is_used.long())
      shares: grad / bag_sizes.clamp_min(1).unsqueeze(1) if mode == 1 else grad
      # An index that is not used reads a row of zeros.
      spread: constant_pad_nd(shares, [0, 0, 0, 1]).index_select(0, where(is_used, bags, grad.size(0)))
      weighted: >
        spread if per_sample_weights is None else spread * per_sample_weights.unsqueeze(1)
    # The modes are sum, mean and max. The last result holds the rows of the maxima.
    weight: >
      not_implemented("embedding_bag", "with scale_grad_by_freq") if scale_grad_by_freq
      else scattered(where(bag_sizes.unsqueeze(1) > 0, grad, 0), weight.shape, 0,
      result3.long().clamp_min(0)) if mode == 2
      else grad.new_zeros(weight.shape).index_add(0, indices.long(), weighted)
    indices: non_differentiable
    offsets: non_differentiable
    per_sample_weights: (spread * weight.index_select(0, indices.long())).sum(1)
