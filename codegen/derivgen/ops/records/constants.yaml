# Functions whose gradient is zero.
floor:
  also: [ceil, round, special_round, trunc, fix, sign, signbit, floor_divide, heaviside]
  kind: elementwise
  constant: true
eq:
  also: [ne, not_equal, lt, less, le, less_equal, gt, greater, ge, greater_equal, isclose]
  kind: elementwise
  constant: true
logical_not:
  also: [logical_and, logical_or, logical_xor, bitwise_not, bitwise_and, bitwise_or,
    bitwise_xor, bitwise_left_shift, bitwise_right_shift, gcd, lcm]
  kind: elementwise
  constant: true
isnan:
  also: [isfinite, isinf, isneginf, isposinf, isreal]
  kind: elementwise
  constant: finite
all:
  also: [any, argmax, argmin, count_nonzero]
  kind: reduction
  constant: true
argsort:
  kind: same_shape
  constant: true
nonzero:
  also: [nonzero_numpy, nonzero_static, argwhere, where.default, one_hot, bucketize, searchsorted,
    isin, equal, allclose, is_nonzero, histc, linalg_matrix_rank, repeat_interleave.Tensor,
    view.dtype, multinomial, bernoulli, poisson]
  constant: true
detach:
  also: [detach_copy]
  kind: same_shape
  linear: self
  constant: true
data:
  kind: same_shape
  linear: self
  constant: true
  view: true

zeros:
  also: [new_zeros, _efficientzerotensor]
  linear: 0
  constant: shape
zeros_like:
  also: [zero]
  kind: same_shape
  linear: 0
  constant: shape
full:
  also: [new_full]
  linear: fill_value
  constant: shape
full_like:
  kind: same_shape
  linear: fill_value
  constant: shape
scalar_tensor:
  linear: s
  constant: shape
ones_like:
  also: [rand_like, randn_like, randint_like]
  kind: same_shape
  constant: shape
ones:
  also: [new_ones, arange, eye, rand, randn, randint, randperm, tril_indices, triu_indices,
    fft_fftfreq, fft_rfftfreq, hann_window, hamming_window, result_type, promote_types,
    is_same_size]
  constant: shape
empty:
  also: [empty_like, empty_strided, new_empty, new_empty_strided]
  constant: empty
