# Functions whose gradient is zero.
floor:
  also: [ceil, round, special_round, trunc, fix, sign, signbit, floor_divide]
  kind: elementwise
  constant: true
  loop:
    floor: floor(self)
    ceil: ceil(self)
    round: round(self)
    trunc: trunc(self)
    sign: sign(self)
eq:
  also: [ne, not_equal, lt, less, le, less_equal, gt, greater, ge, greater_equal, isclose]
  kind: elementwise
  constant: true
  loop:
    eq: self == other
    ne: self != other
    lt: self < other
    le: self <= other
    gt: self > other
    ge: self >= other
logical_not:
  also: [logical_and, logical_or, logical_xor, bitwise_not, bitwise_and, bitwise_or,
    bitwise_xor, bitwise_left_shift, bitwise_right_shift, gcd, lcm]
  kind: elementwise
  constant: true
  loop:
    logical_not: logical_not(self)
    bitwise_not: bitwise_not(self)
    logical_and: logical_and(self, other)
    logical_or: logical_or(self, other)
    logical_xor: logical_xor(self, other)
    bitwise_and: bitwise_and(self, other)
    bitwise_or: bitwise_or(self, other)
    bitwise_xor: bitwise_xor(self, other)
isnan:
  also: [isfinite, isinf, isneginf, isposinf, isreal]
  kind: elementwise
  constant: finite
  loop:
    isnan: self != self
    isfinite: (self > -inf) & (self < inf)
    isinf: (self == -inf) | (self == inf)
    isneginf: self == -inf
    isposinf: self == inf
all:
  also: [any, count_nonzero]
  kind: reduction
  constant: true
  loop:
    all: logical_not(anywhere(logical_not(self), dim, keepdim))
    any: anywhere(self, dim, keepdim)
    count_nonzero: sum(self != 0, dim, False)
argmax:
  also: [argmin]
  kind: reduction
  constant: true
  loop:
    argmax: argmax(self, dim, keepdim)
    argmin: argmax(-self, dim, keepdim)
argsort:
  kind: same_shape
  constant: true
nonzero:
  also: [nonzero_numpy, nonzero_static, argwhere, where.default, one_hot, bucketize, searchsorted,
    isin, equal, allclose, is_nonzero, histc, linalg_matrix_rank, repeat_interleave.Tensor,
    view.dtype, multinomial, bernoulli, poisson, binomial, normal]
  constant: true
  loop:
    one_hot: one_hot(self, num_classes)
detach:
  also: [detach_copy]
  kind: same_shape
  linear: self
  constant: true
  loop: self
item:
  also: [_local_scalar_dense]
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
  loop:
    zeros: placed(made(0, size, dtype), layout, device)
    new_zeros: placed(made(0, size, self if dtype is None else dtype), layout, device)
zeros_like:
  also: [zero]
  kind: same_shape
  linear: 0
  constant: shape
  loop:
    zeros_like: cast(filled(0, self), dtype)
full:
  also: [new_full]
  linear: fill_value
  constant: shape
  loop:
    full: placed(made(fill_value, size, own_dtype(fill_value) if dtype is None else dtype), layout, device)
    new_full: made(fill_value, size, self)
full_like:
  kind: same_shape
  linear: fill_value
  constant: shape
  loop: filled(fill_value, self)
scalar_tensor:
  linear: s
  constant: shape
ones_like:
  also: [rand_like, randn_like, randint_like, uniform, exponential, cauchy, geometric,
    log_normal, random]
  kind: same_shape
  constant: shape
  loop:
    ones_like: cast(filled(1, self), dtype)
ones:
  also: [new_ones, arange, eye, rand, randn, randint, randperm, tril_indices, triu_indices,
    fft_fftfreq, fft_rfftfreq, hann_window, hamming_window, bartlett_window, blackman_window,
    kaiser_window, linspace.default, logspace.default, range, result_type, promote_types,
    is_same_size]
  constant: shape
  loop:
    ones: placed(made(1, size, dtype), layout, device)
    eye: placed(identity(n, n if m is None else m, dtype), layout, device)
    arange: placed(counting(start, end, dtype), layout, device)
    new_ones: placed(made(1, size, self if dtype is None else dtype), layout, device)
empty:
  also: [empty_like, empty_strided, new_empty, new_empty_strided]
  constant: empty
  loop:
    empty: placed(made(0, size, dtype), layout, device)
    empty_like: cast(filled(0, self), dtype)
    new_empty: placed(made(0, size, self if dtype is None else dtype), layout, device)
