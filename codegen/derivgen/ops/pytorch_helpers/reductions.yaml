# Reductions and scans. No `dims`, or an empty list of them, means every dimension.

- name: _listed(int[]? dims) -> int[]
  body: dims.value_or([])

- name: restore_reduced_dims(Tensor reduced, int[] dims, bool keepdim) -> Tensor
  doc: Shaped to broadcast against what was reduced.
  body: >
    reduced if keepdim or len(dims) == 0
    else reduced.unsqueeze(dims[0]) if len(dims) == 1
    else reduced.reshape(reduced.shape + [1] * len(dims)).movedim(range(-len(dims), 0), dims)

- name: _restored(Tensor reduced, int[]? dims, bool keepdim, int rank) -> Tensor
  doc: A tensor of no dimensions can be reduced over dimension 0, and then loses none.
  body: restore_reduced_dims(reduced, _listed(dims), keepdim or rank == 0)

# Sums and moments

- name: sum_backward(Tensor grad, SymInt[] sizes, int[]? dims, bool keepdim) -> Tensor
  body: _restored(grad, dims, keepdim, len(sizes)).expand(sizes)

- name: nansum_backward(Tensor grad, Tensor input, int[]? dims, bool keepdim) -> Tensor
  body: where(input.isnan(), 0, _restored(grad, dims, keepdim, input.dim()))

- name: mean_backward(Tensor grad, SymInt[] sizes, int[]? dims, SymInt numel, bool keepdim) -> Tensor
  body: sum_backward(grad, sizes, dims, keepdim) / (numel // max(grad.numel(), 1))

- name: var_backward(Tensor grad, Tensor input, int[]? dims, Scalar? correction, bool keepdim) -> Tensor
  body: >
    _restored(grad, dims, keepdim, input.dim())
    * _variance_slope(input, input.mean(dims, True), correction.value_or(1))

- name: _variance_slope(Tensor input, Tensor mean, Scalar correction) -> Tensor
  body: (input - mean) * 2 / max(input.numel() // max(mean.numel(), 1) - correction, 0)

- name: std_backward(Tensor result, Tensor grad, Tensor input, int[]? dims, Scalar? correction, bool keepdim) -> Tensor
  body: var_backward(_quotient_or_zero(grad / 2, result), input, dims, correction, keepdim)

- name: var_mean_backward(Tensor? grad_var, Tensor grad_mean, Tensor input, int[]? dims, Scalar? correction, bool keepdim) -> Tensor
  body: >
    _plus(
      mean_backward(grad_mean, input.shape, dims, input.numel(), keepdim),
      None if grad_var is None else var_backward(grad_var, input, dims, correction, keepdim)
    )

- name: std_mean_backward(Tensor? grad_std, Tensor grad_mean, Tensor input, Tensor std, int[]? dims, Scalar? correction, bool keepdim) -> Tensor
  body: >
    _plus(
      mean_backward(grad_mean, input.shape, dims, input.numel(), keepdim),
      None if grad_std is None else std_backward(std, grad_std, input, dims, correction, keepdim)
    )

- name: _plus(Tensor value, Tensor? more) -> Tensor
  body: value if more is None else value + more

- name: cumsum_backward(Tensor grad, int dim) -> Tensor
  body: grad.flip([dim]).cumsum(dim).flip([dim])

# Extremes and medians. Elements that tie share evenly.

- name: scale_grad_by_count(Tensor grad, Tensor mask, int[] dims) -> Tensor
  body: mask * (grad / mask.sum(dims, True))

- name: _matches(Tensor input, Tensor value) -> Tensor
  body: (input == value) | (input.isnan() & value.isnan())

- name: _mean_where(Tensor values, Tensor mask, int[] dims, bool keepdim) -> Tensor
  body: where(mask, values, 0).sum(dims, keepdim) / mask.sum(dims, keepdim)

- name: evenly_distribute_backward(Tensor grad, Tensor input, Tensor value) -> Tensor
  body: _shared(grad, _matches(input, value))

- name: _shared(Tensor grad, Tensor mask) -> Tensor
  body: where(mask, grad / mask.sum(), 0)

- name: evenly_read_jvp(Tensor tangent, Tensor input, Tensor value) -> Tensor
  body: _mean_where(tangent, _matches(input, value), [], False)

- name: amaxamin_jvp(Tensor input, Tensor tangent, Tensor result, int[] dims, bool keepdim) -> Tensor
  body: _mean_where(tangent, input == _restored(result, dims, keepdim, input.dim()), dims, keepdim)

- name: aminmax_jvp(Tensor input, Tensor tangent, Tensor result, int? dim, bool keepdim) -> Tensor
  body: amaxamin_jvp(input, tangent, result, [] if dim is None else [dim.value()], keepdim)

- name: aminmax_backward(Tensor input, int? dim, bool keepdim, Tensor grad_min, Tensor grad_max, Tensor min, Tensor max) -> Tensor
  body: >
    _extreme_gradient(grad_min, input, min, [] if dim is None else [dim.value()], keepdim)
    + _extreme_gradient(grad_max, input, max, [] if dim is None else [dim.value()], keepdim)

- name: _extreme_gradient(Tensor grad, Tensor input, Tensor result, int[] dims, bool keepdim) -> Tensor
  body: >
    scale_grad_by_count(
      _restored(grad, dims, keepdim, input.dim()),
      input == _restored(result, dims, keepdim, input.dim()),
      dims
    )

# Products. Nothing is divided by an element that could be zero.

- name: prod_backward(Tensor grad, Tensor input, Tensor result) -> Tensor
  body: grad * _product_of_others(input.flatten(), 0).reshape(input.shape).conj()

- name: prod_backward.dim(Tensor grad, Tensor input, Tensor result, int dim, bool keepdim) -> Tensor
  body: _restored(grad, [dim], keepdim, input.dim()) * _product_of_others(input, dim).conj()

- name: _product_of_others(Tensor input, int dim) -> Tensor
  body: >
    ones_like(input) if input.numel() <= 1
    else _product_before(input, dim) * _product_before(input.flip([dim]), dim).flip([dim])

- name: _product_before(Tensor input, int dim) -> Tensor
  body: cat([ones_like(input.narrow(dim, 0, 1)), input.slice(dim, 0, -1).cumprod(dim)], dim)

- name: cumprod_jvp(Tensor tangent, Tensor input, Tensor result, int dim) -> Tensor
  doc: >
    Takes the first two zeros of each row out as factors of their own. Past a third zero,
    the first and the second derivatives vanish.
  body: >
    _with_first_zero(
      tangent.to(result.dtype), input.to(result.dtype), dim, _is_first_zero(input, dim)
    )

- name: _is_first_zero(Tensor input, int dim) -> Tensor
  body: (input == 0) & ((input == 0).cumsum(dim) == 1)

- name: _with_first_zero(Tensor tangent, Tensor input, int dim, Tensor is_taken) -> Tensor
  body: >
    _with_factor(
      tangent, input, dim, is_taken,
      _with_second_zero(
        tangent.masked_fill(is_taken, 0), input.masked_fill(is_taken, 1), dim,
        _is_first_zero(input.masked_fill(is_taken, 1), dim)
      )
    )

- name: _with_second_zero(Tensor tangent, Tensor input, int dim, Tensor is_taken) -> Tensor
  body: >
    _with_factor(
      tangent, input, dim, is_taken,
      input.masked_fill(is_taken, 1).cumprod(dim)
      * (tangent.masked_fill(is_taken, 0) / _nonzero(input)).cumsum(dim)
    )

- name: _with_factor(Tensor tangent, Tensor input, int dim, Tensor is_taken, Tensor tangent_of_rest) -> Tensor
  doc: The product rule, for the element that is taken out and the product of the rest.
  body: >
    tangent_of_rest * where(is_taken, input, 1).cumprod(dim)
    + input.masked_fill(is_taken, 1).cumprod(dim) * where(is_taken, tangent, 0).cumsum(dim)

# Sums of exponentials

- name: logsumexp_backward(Tensor grad, Tensor input, Tensor result, int[] dims, bool keepdim) -> Tensor
  body: >
    _restored(grad, dims, keepdim, input.dim())
    * (input - _restored(result, dims, keepdim, input.dim())).exp().conj()

- name: logsumexp_jvp(Tensor input, Tensor tangent, int[] dims, bool keepdim) -> Tensor
  body: _weighted_mean(tangent, (input - _peak(input, dims)).exp(), dims, keepdim)

- name: safe_logsumexp_jvp(Tensor input, Tensor tangent, int[] dims, bool keepdim) -> Tensor
  doc: Finite for a row that is all `-inf`.
  body: >
    logsumexp_jvp(
      input.masked_fill(_peak(input, dims).isneginf(), 0),
      tangent.masked_fill(_peak(input, dims).isneginf(), 0),
      dims,
      keepdim
    )

- name: _peak(Tensor input, int[] dims) -> Tensor
  body: input.new_zeros([]) if input.numel() == 0 else torch.real(input.detach()).amax(dims, True)

- name: _weighted_mean(Tensor values, Tensor weights, int[] dims, bool keepdim) -> Tensor
  body: (values * weights).sum(dims, keepdim) / weights.sum(dims, keepdim)
