- name: restore_dims(Tensor reduced, int[]? dim, bool keepdim, int rank) -> Tensor
  doc: What a reduction gave, in a shape that broadcasts against its input.
  body: >
    reduced if keepdim or dim is None or len(dim) == 0
    else restore_dims(reduced, dim[0], False, rank) if len(dim) == 1
    else reduced.reshape([1] * len(dim) + reduced.shape).movedim(range(len(dim)), dim)

- name: restore_dims.one(Tensor reduced, int dim, bool keepdim, int rank) -> Tensor
  body: reduced if keepdim or rank == 0 else reduced.unsqueeze(dim)

- name: num_reduced(SymInt[] sizes, int[]? dim) -> SymInt
  body: >
    math.prod(sizes) if dim is None or len(dim) == 0 or len(sizes) == 0
    else math.prod([sizes[d] for d in dim])

- name: shared_among(Tensor gradient, Tensor is_chosen, int[]? dim) -> Tensor
  doc: Equal shares for the elements that tie.
  body: gradient / is_chosen.sum(dim, keepdim=True) * is_chosen

- name: is_same(Tensor input, Tensor other) -> Tensor
  body: (input == other) | (input.isnan() & other.isnan())

- name: scattered(Tensor gradient, SymInt[] sizes, int dim, Tensor index) -> Tensor
  doc: The transpose of `gather`.
  body: gradient.new_zeros(sizes).scatter_add(dim, index, gradient)

- name: scattered_from_row(Tensor gradient, SymInt[] sizes, int dim, bool keepdim, Tensor index)
    -> Tensor
  doc: For a reduction that picks one element of each row.
  body: >
    scattered(restore_dims(gradient, dim, keepdim, len(sizes)), sizes, dim,
    restore_dims(index, dim, keepdim, len(sizes)))

- name: reverse_cumsum(Tensor input, int dim) -> Tensor
  body: input.flip([dim]).cumsum(dim).flip([dim]) if input.dim() else input

- name: product_before(Tensor input, int dim) -> Tensor
  body: >
    cat([ones_like(input.slice(dim, 0, 1)), input.slice(dim, 0, -1)], dim).cumprod(dim)

- name: product_of_others(Tensor input, int dim) -> Tensor
  doc: Has no division, so zeros need no care.
  body: product_before(input, dim) * product_before(input.flip([dim]), dim).flip([dim])

- name: cofactors_of(Tensor input, int dim) -> Tensor
  doc: A partial product may overflow where the whole does not, so this divides if it can.
  body: >
    where(is_normal(input.prod(dim, True)),
    divide_or_zero(input.prod(dim, True), input), product_of_others(input, dim))

- name: is_normal(Tensor input) -> Tensor
  body: input.isfinite() & (input.abs() >= torch.finfo(input.dtype).tiny)

- name: cumprod_at_zero(Tensor gradient, Tensor input, int dim, Tensor is_here) -> Tensor
  body: >
    where(is_here,
    reverse_cumsum(gradient * where(is_here, 1, input).cumprod(dim).conj(), dim), 0)

- name: deviation(Tensor input, int[]? dim, Scalar? correction) -> Tensor
  doc: The distance from the mean, over the degrees of freedom.
  body: >
    (input - input.mean(dim, keepdim=True))
    / max(num_reduced(input.shape, dim) - correction.value_or(1), 0)

- name: norm_slope(Tensor input, Tensor norm, Scalar ord, int[]? dim) -> Tensor
  doc: The gradient of a vector norm, which is taken as zero at zero.
  body: >
    divide_or_zero(input, norm) if ord == 2
    else input.sgn() if ord == 1
    else zeros_like(input) if ord == 0
    else shared_among(input.sgn(), is_same(input.abs(), norm), dim) if abs(ord) == math.inf
    else power_norm_slope(input, norm, ord, (input == 0) | (norm == 0))

- name: power_norm_slope(Tensor input, Tensor norm, Scalar ord, Tensor is_flat) -> Tensor
  body: >
    where(is_flat, 0,
    input.sgn() * (where(is_flat, 1, input.abs()) / where(is_flat, 1, norm)) ** (ord - 1))

- name: unless_empty_sum(Tensor log_total) -> Tensor
  doc: Subtracting this from terms that are all `-inf` gives `-inf`, and not NaN.
  body: where(real(log_total) == -math.inf, 0, log_total)

- name: in_blocks(Tensor input, SymInt size, Scalar filler) -> Tensor
  doc: The last dimension as a square of this size.
  body: >
    constant_pad_nd(input, [0, size * size - input.size(-1)], filler)
    .reshape(input.shape[:-1] + [size, size])

- name: decays(Tensor sources, Tensor totals, int offset) -> Tensor
  doc: "`exp(sources[i] - totals[j])` where `j >= i + offset`, and zero elsewhere."
  body: >
    (sources.unsqueeze(-1) - unless_empty_sum(totals).unsqueeze(-2)).triu(offset)
    .exp().triu(offset).conj()

- name: times_vector(Tensor matrix, Tensor vector) -> Tensor
  body: (matrix @ vector.unsqueeze(-1)).squeeze(-1)

- name: through_log_scan(Tensor gradient, Tensor terms, Tensor totals) -> Tensor
  doc: >
    For each `i`, the sum of `gradient[j] * exp(terms[i] - totals[j])` over `j >= i`.
    The arguments are in blocks, so that it takes `n ** 1.5` exponentials, and no
    exponent is positive.
  body: >
    times_vector(decays(terms, totals, 0), gradient)
    + (terms - unless_empty_sum(totals[..., -1:])).exp().conj()
    * times_vector(decays(totals[..., -1], totals[..., 0], 1),
    (gradient * (totals[..., :1] - unless_empty_sum(totals)).exp().conj()).sum(-1))
    .unsqueeze(-1)

- name: through_log_sums(Tensor gradient, Tensor terms, Tensor totals, int dim) -> Tensor
  doc: What `through_log_scan` gives for the part of `gradient` that is positive.
  body: >
    ((gradient.clamp_min(0).log() - totals).flip([dim]).logcumsumexp(dim).flip([dim]) + terms).exp()

- name: interpolated(Tensor ordered, Tensor rank, str interpolation) -> Tensor
  doc: The values at fractional positions of the last dimension.
  body: >
    ordered.gather(-1, rank.floor().long()) if interpolation == "lower"
    else ordered.gather(-1, rank.ceil().long()) if interpolation == "higher"
    else ordered.gather(-1, rank.round().long()) if interpolation == "nearest"
    else ordered.gather(-1, rank.floor().long()).lerp(ordered.gather(-1, rank.ceil().long()),
    full_like(rank, 0.5) if interpolation == "midpoint" else rank - rank.floor())

- name: quantiles(Tensor rows, Tensor q, bool skips_nan, str interpolation) -> Tensor
  doc: Of the last dimension. NaN sorts last, and is the answer unless it is skipped.
  body: >
    interpolated(rows.sort(-1).values,
    q * ((~rows.isnan()).sum(-1, keepdim=True) - 1).clamp_min(0) if skips_nan
    else where(rows.isnan().any(-1, keepdim=True), rows.size(-1) - 1, q * (rows.size(-1) - 1)),
    interpolation)

- name: quantiles_over(Tensor input, Tensor q, int? dim, bool keepdim, bool skips_nan,
    str interpolation) -> Tensor
  body: >
    quantiles(input.flatten() if dim is None or input.ndim == 0 else input.movedim(dim, -1),
    q.flatten(), skips_nan, interpolation).movedim(-1, 0).reshape(q.shape + (
    [1] * (input.ndim if keepdim else 0) if dim is None or input.ndim == 0
    else input.shape[:wrapped(dim, input.ndim)] + [1] * (1 if keepdim else 0)
    + input.shape[wrapped(dim, input.ndim) + 1:]))

- name: trapezoids(Tensor y, int dim) -> Tensor
  body: (y.slice(dim, 0, -1) + y.slice(dim, 1)) / 2

- name: widths(Tensor x, int dim, int rank) -> Tensor
  doc: The steps between points, which are one vector or broadcast from the last dimension.
  body: >
    x.diff().reshape([x.size(0) - 1] + [1] * (rank - 1 - wrapped(dim, rank))) if x.ndim == 1
    else with_rank(x, rank).diff(1, wrapped(dim, rank))
