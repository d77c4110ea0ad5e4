# Vector norms and distances.

- name: _norm_slope(Tensor input, Scalar p, Tensor norm, int[] dims) -> Tensor
  doc: The gradient of `norm`, which has kept its dimensions. A kink at zero counts as flat.
  body: >
    _quotient_or_zero(input, norm) if p == 2
    else input.sgn() if p == 1
    else zeros_like(input) if p == 0
    else scale_grad_by_count(input.sgn(), _matches(_magnitude(input, norm.dtype), norm), dims)
    if abs(p) == math.inf
    else input.sgn() * _power_of_ratio(input.abs(), norm, p - 1)

- name: _magnitude(Tensor input, ScalarType dtype) -> Tensor
  doc: Rounded as it was in a norm of that dtype.
  body: (input.to(torch.complex128) if input.is_complex() and dtype == torch.float64 else input).abs()

- name: _power_of_ratio(Tensor magnitude, Tensor norm, Scalar exponent) -> Tensor
  body: (_nonzero(magnitude) / _nonzero(norm)).pow(exponent).masked_fill((magnitude == 0) | (norm == 0), 0)

- name: norm_backward(Tensor grad, Tensor input, Scalar? p, Tensor norm, int[] dims=[], bool keepdim=False) -> Tensor
  body: >
    _restored(grad, dims, keepdim, input.dim())
    * _norm_slope(input, p.value_or(2), _restored(norm, dims, keepdim, input.dim()), dims)

- name: norm_jvp(Tensor input, Tensor tangent, Scalar? p, Tensor norm, int[] dims=[], bool keepdim=False) -> Tensor
  body: >
    _real_inner(
      _norm_slope(input, p.value_or(2), _restored(norm, dims, keepdim, input.dim()), dims),
      tangent, dims, keepdim
    )

- name: _real_inner(Tensor left, Tensor right, int[] dims, bool keepdim) -> Tensor
  body: torch.real(left.conj() * right).sum(dims, keepdim)

- name: linalg_vector_norm_backward(Tensor grad, Tensor input, Scalar p, Tensor norm, int[]? dims, bool keepdim) -> Tensor
  body: norm_backward(grad, input, p, norm, _listed(dims), keepdim)

- name: linalg_vector_norm_jvp(Tensor input, Tensor tangent, Scalar p, Tensor norm, int[]? dims, bool keepdim) -> Tensor
  body: norm_jvp(input, tangent, p, norm, _listed(dims), keepdim)

# `renorm` scales each slice whose norm is too large by `limit / (norm + 1e-7)`.

- name: renorm_backward(Tensor grad, Tensor input, Scalar p, int dim, Scalar limit) -> Tensor
  body: _renorm_change(grad, input, p, _all_but(dim, input.dim()), limit, True)

- name: renorm_jvp(Tensor input, Tensor tangent, Scalar p, int dim, Scalar limit) -> Tensor
  body: _renorm_change(tangent, input, p, _all_but(dim, input.dim()), limit, False)

- name: _all_but(int dim, int rank) -> int[]
  body: "[at if at < _position(dim, rank) else at + 1 for at in range(rank - 1)]"

- name: _renorm_change(Tensor change, Tensor input, Scalar p, int[] dims, Scalar limit, bool is_backward) -> Tensor
  body: >
    _rescaled_change(
      change, input, p, dims, limit, is_backward,
      torch.linalg.vector_norm(_widened(input), p, dims, True)
    )

- name: _rescaled_change(Tensor change, Tensor input, Scalar p, int[] dims, Scalar limit, bool is_backward, Tensor norm) -> Tensor
  body: >
    where(
      norm > limit,
      (
        change - (
          _norm_slope(_widened(input), p, norm, dims) * _real_inner(input, change, dims, True)
          if is_backward
          else input * _real_inner(_norm_slope(_widened(input), p, norm, dims), change, dims, True)
        ) / (norm + 1e-7)
      ) * limit / (norm + 1e-7),
      change
    )

# Distances between the rows of two matrices

- name: _euclidean_dist_backward(Tensor grad, Tensor first, Tensor second, Tensor distances) -> (Tensor, Tensor)
  body: _pulls(_quotient_or_zero(grad, distances), first, second)

- name: _pulls(Tensor weights, Tensor first, Tensor second) -> (Tensor, Tensor)
  body: (_pull(weights, first, second), _pull(weights.mT, second, first))

- name: _pull(Tensor weights, Tensor rows, Tensor others) -> Tensor
  body: rows * weights.sum(-1, True) - weights @ others
