# Reductions, scans and sorting.
sum:
  kind: reduction
  linear: self
  rule:
    self: undo_cast(grad, self.dtype, dtype).expand(self.shape)
  loop: sum(summand(self, dtype), None, False)
sum.dim_IntList:
  kind: reduction
  linear: self
  rule:
    self: >
      restore_dims(undo_cast(grad, self.dtype, dtype), dim, keepdim, self.ndim)
      .expand(self.shape)
  loop: sum(summand(self, dtype), dim, keepdim)
mean:
  kind: reduction
  linear: self
  rule:
    self: (undo_cast(grad, self.dtype, dtype) / self.numel()).expand(self.shape)
  loop: mean(cast(self, dtype), None, False)
mean.dim:
  kind: reduction
  linear: self
  rule:
    let:
      share: undo_cast(grad, self.dtype, dtype) / num_reduced(self.shape, dim)
    self: restore_dims(share, dim, keepdim, self.ndim).expand(self.shape)
  loop: mean(cast(self, dtype), dim, keepdim)
nansum:
  kind: reduction
  linear: self
  body: where(self.isnan(), 0, self).sum(dim, keepdim, dtype=dtype)
nanmean:
  kind: reduction
  nearly_linear: true
  rule:
    let:
      restored: restore_dims(undo_cast(grad, self.dtype, dtype), dim, keepdim, self.ndim)
    self: where(self.isnan(), 0, restored / (~self.isnan()).sum(dim, keepdim=True).clamp_min(1))
prod:
  kind: reduction
  widens: [self]
  rule:
    let:
      others: cofactors_of(cast_if_given(self, dtype).flatten(), 0)
    self: undo_cast(grad * others.reshape(self.shape).conj(), self.dtype, dtype)
  native:
    when: dtype is None and is_surely(is_normal(result))
    self: grad * (result / self)
prod.dim_int:
  kind: reduction
  widens: [self]
  rule:
    let:
      others: cofactors_of(atleast_1d(cast_if_given(self, dtype)), dim)
      restored: restore_dims(grad, dim, keepdim, self.ndim)
    self: undo_cast(restored * others.reshape(self.shape).conj(), self.dtype, dtype)
  native:
    let:
      has_no_zeros: is_surely(is_normal(result))
      # Numbers, since ATen is slow with masks.
      zeros: 1 - self.sign().abs()
      factors: self + zeros
      nonzero: factors.prod(dim, True)
    when: dtype is None and (has_no_zeros or is_surely(is_normal(nonzero)))
    # A factor counts if no other in its row is zero.
    self: >
      restore_dims(grad, dim, keepdim, self.ndim)
      * (restore_dims(result, dim, keepdim, self.ndim) / self if has_no_zeros
      else (zeros + (1 - zeros.sum(dim, True))).clamp_min(0) * nonzero / factors)
  loop: prod(self, dim, keepdim)
logsumexp:
  also: [special_logsumexp]
  kind: reduction
  widens_tangent: [self]
  flat_below: [self]
  rule:
    let:
      log_total: restore_dims(unless_empty_sum(result), dim, keepdim, self.ndim)
    self: restore_dims(grad, dim, keepdim, self.ndim) * (self - log_total).exp().conj()
  loop: >
    kept_if((shift := where(abs(peak := amax(self, dim)) == inf, 0, peak))
    + log(sum(exp(self - shift), dim)), dim, keepdim)
trace:
  linear: self
  rule:
    self: diagonal_backward(grad.expand([min(self.shape)]), self.shape, 0, 0, 1)

var.correction:
  kind: reduction
  gives: real
  widens: [self]
  rule:
    self: restore_dims(grad * 2, dim, keepdim, self.ndim) * deviation(self, dim, correction)
  loop: kept_if(variance(self, dim, correction), dim, keepdim)
std.correction:
  kind: reduction
  gives: real
  widens: [self]
  rule:
    self: >
      restore_dims(divide_or_zero(grad, result), dim, keepdim, self.ndim)
      * deviation(self, dim, correction)
  loop: kept_if(deviation(self, dim, correction), dim, keepdim)
var:
  kind: reduction
  view: false
  gives: real
  body: self.var(None, correction=1 if unbiased else 0)
  loop: body
var.dim:
  kind: reduction
  view: false
  gives: real
  body: self.var(dim, correction=1 if unbiased else 0, keepdim=keepdim)
  loop: body
std:
  kind: reduction
  view: false
  gives: real
  body: self.std(None, correction=1 if unbiased else 0)
  loop: body
std.dim:
  kind: reduction
  view: false
  gives: real
  body: self.std(dim, correction=1 if unbiased else 0, keepdim=keepdim)
  loop: body
var_mean:
  body: (self.var(unbiased), self.mean())
var_mean.dim:
  body: (self.var(dim, unbiased, keepdim), self.mean(dim, keepdim))
  loop: body
var_mean.correction:
  body: (self.var(dim, correction=correction, keepdim=keepdim), self.mean(dim, keepdim))
  loop: body
std_mean:
  body: (self.std(unbiased), self.mean())
std_mean.dim:
  body: (self.std(dim, unbiased, keepdim), self.mean(dim, keepdim))
  loop: body
std_mean.correction:
  body: (self.std(dim, correction=correction, keepdim=keepdim), self.mean(dim, keepdim))
  loop: body

linalg_vector_norm:
  kind: reduction
  gives: real
  widens: [self]
  rule:
    let:
      norm: restore_dims(result, dim, keepdim, self.ndim)
      restored: restore_dims(grad, dim, keepdim, self.ndim)
      # The usual norm divides once for each row, and not for each element.
      gradient: >
        divide_or_zero(restored, norm) * self if ord == 2
        else restored * norm_slope(cast_if_given(self, dtype), norm, ord, dim)
    self: undo_cast(gradient, self.dtype, dtype)
  native:
    let:
      norm: widened(restore_dims(result, dim, keepdim, self.ndim))
      divisor: where(norm == 0, 1, norm)
    when: 2 < ord < math.inf and dtype is None
    self: >
      (self.abs().type_as(norm) / divisor) ** (ord - 2) * self / divisor
      * restore_dims(grad, dim, keepdim, self.ndim)
  loop: >
    kept_if(sqrt(sum((real := floating(cast(self, dtype))) * real, dim)) if ord == 2
    else sum(abs(floating(cast(self, dtype))), dim) if ord == 1
    else amax(abs(floating(cast(self, dtype))), dim) if ord == inf
    else unfused(), dim, keepdim)
norm.Scalar:
  kind: reduction
  gives: real
  body: linalg_vector_norm(self, p)
  loop: body
norm.ScalarOpt_dtype:
  kind: reduction
  gives: real
  body: linalg_vector_norm(self, p.value_or(2), dtype=dtype)
norm.ScalarOpt_dim:
  kind: reduction
  gives: real
  body: linalg_vector_norm(self, p.value_or(2), dim, keepdim)
  loop: body
norm.ScalarOpt_dim_dtype:
  kind: reduction
  gives: real
  body: linalg_vector_norm(self, p.value_or(2), dim, keepdim, dtype=dtype)
frobenius_norm:
  kind: reduction
  gives: real
  body: linalg_vector_norm(self, 2, dim, keepdim)
dist:
  gives: real
  widens: [self]
  body: linalg_vector_norm(self - other, p)

amax:
  also: [amin]
  kind: reduction
  rule:
    let:
      is_extreme: self == restore_dims(result, dim, keepdim, self.ndim)
    self: shared_among(restore_dims(grad, dim, keepdim, self.ndim), is_extreme, dim)
  loop:
    amax: amax(self, dim, keepdim)
    amin: amin(self, dim, keepdim)
aminmax:
  body: >
    (self.min(), self.max()) if dim is None and not keepdim
    else (self.amin([], True), self.amax([], True)) if dim is None
    else (self.amin([dim.value()], keepdim), self.amax([dim.value()], keepdim))
max:
  also: [min, median, nanmedian]
  kind: reduction
  rule:
    self: shared_among(grad, is_same(self, result), None)
  native:
    when: is_surely(result == result)
    self: shared_among(grad, self == result, None)
  loop: {max: "amax(self, None, False)", min: "amin(self, None, False)"}
max.dim:
  kind: reduction
  body: (self.amax([dim], keepdim), self.argmax(dim, keepdim))
  rule:
    output_differentiability: [true, false]
    self: scattered_from_row(grad, self.shape, dim, keepdim, indices)
  loop: body
min.dim:
  kind: reduction
  body: (self.amin([dim], keepdim), self.argmin(dim, keepdim))
  rule:
    output_differentiability: [true, false]
    self: scattered_from_row(grad, self.shape, dim, keepdim, indices)
  loop: body
median.dim:
  also: [nanmedian.dim, mode, kthvalue]
  rule:
    output_differentiability: [true, false]
    self: scattered_from_row(grad, self.shape, dim, keepdim, indices)
sort:
  also: [topk, cummax, cummin]
  rule:
    output_differentiability: [true, false]
    self: scattered(grad, self.shape, dim, indices)
msort:
  kind: same_shape
  costly: true
  body: self.sort(0).values
  native:
    let:
      whole: self.sort(0)
      indices: whole[1]
    forward: whole[0]
    save: [indices]
    self: scattered(grad, self.shape, 0, indices)
quantile:
  widens: [self, q]
  body: quantiles_over(self, q, dim, keepdim, False, interpolation)
quantile.scalar:
  widens: [self]
  body: quantiles_over(self, self.new_full([], q), dim, keepdim, False, interpolation)
nanquantile:
  widens: [self, q]
  body: quantiles_over(self, q, dim, keepdim, True, interpolation)
nanquantile.scalar:
  widens: [self]
  body: quantiles_over(self, self.new_full([], q), dim, keepdim, True, interpolation)

cumsum:
  kind: same_shape
  costly: true
  linear: self
  rule:
    self: undo_cast(reverse_cumsum(grad, dim), self.dtype, dtype)
  loop: cumsum(summand(self, dtype), dim)
cumprod:
  kind: same_shape
  costly: true
  rule:
    let:
      factors: cast_if_given(self, dtype)
      is_zero: factors == 0
      rank: is_zero.cumsum(dim, dtype=torch.float32) * is_zero
      # Autograd's derivative of `result` is wrong if `dtype` drops an imaginary part.
      products: result if dtype is None else factors.cumprod(dim)
      # A zero cannot be divided out. The first in a row has a gradient of its own, the
      # second has only a second derivative, and later ones have neither.
      gradient: >
        divide_or_zero(reverse_cumsum(grad * products.conj(), dim), factors.conj())
        + cumprod_at_zero(grad, factors, dim, rank == 1)
        + cumprod_at_zero(grad, factors, dim, rank == 2)
    self: undo_cast(gradient, self.dtype, dtype)
  native:
    when: dtype is None
    self: cumprod_backward(grad.type_as(result), self.type_as(result), dim, result)
  loop: cumprod(self, dim)
logcumsumexp:
  also: [_logcumsumexp]
  kind: same_shape
  costly: true
  widens_tangent: [self]
  rule:
    let:
      terms: atleast_1d(self).movedim(dim, -1)
      size: int(math.sqrt(terms.size(-1))) + 1
      # Padding with the last total adds no exponent that is positive.
      positions: arange(size * size, device=self.device).clamp_max(terms.size(-1) - 1)
      totals: atleast_1d(result).movedim(dim, -1).index_select(-1, positions)
      blocks: >
        through_log_scan(in_blocks(atleast_1d(grad).movedim(dim, -1), size, 0),
        in_blocks(terms, size, -math.inf), totals.unflatten(-1, [size, size]))
    self: >
      grad if self.numel() == 0
      else merged_last(blocks, 2)[..., :terms.size(-1)].movedim(-1, dim).reshape(self.shape)
  native:
    # In logarithms it takes one scan for each sign, but is not linear in `grad`.
    let:
      totals: unless_empty_sum(widened(result))
    self: >
      through_log_sums(widened(grad), widened(self), totals, dim)
      - through_log_sums(-widened(grad), widened(self), totals, dim)
  loop: logcumsumexp(self, dim)
diff:
  linear: self + prepend + append
  view: true
  rule:
    let:
      # The transpose of a difference is the negated difference, with zeros at both ends.
      whole: >
        grad if n == 0 else constant_pad_nd(grad.movedim(dim, -1), [n, n]).diff(n).movedim(-1, dim)
        * (1 - 2 * remainder(n, 2))
      start: 0 if prepend is None or n == 0 else prepend.size(dim)
      end: start + self.size(dim)
    self: cast_back(whole.slice(dim, start, end), self.dtype)
    prepend: zeros_like(prepend) if n == 0 else cast_back(whole.slice(dim, 0, start), prepend.dtype)
    append: >
      zeros_like(append) if n == 0
      else cast_back(whole.narrow(dim, end, append.size(dim)), append.dtype)
  loop: difference(self, n, dim)
trapezoid.dx:
  also: [trapz.dx]
  linear: y
  body: trapezoids(y, dim).sum(dim) * dx
trapezoid.x:
  also: [trapz.x]
  linear: y * x
  body: (trapezoids(y, dim) * widths(x, dim, y.ndim)).sum(wrapped(dim, y.ndim))
cumulative_trapezoid.dx:
  linear: y
  body: trapezoids(y, dim).cumsum(dim) * dx
cumulative_trapezoid.x:
  linear: y * x
  body: (trapezoids(y, dim) * widths(x, dim, y.ndim)).cumsum(wrapped(dim, y.ndim))
