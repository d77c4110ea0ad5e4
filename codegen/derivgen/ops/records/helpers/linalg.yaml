- name: block_product(Tensor left, Tensor right, SymInt[] ones) -> Tensor
  body: >
    (left.reshape(interleaved(left.shape, ones))
    * right.reshape(interleaved(ones, right.shape)))
    .reshape([left.size(d) * right.size(d) for d in range(len(ones))])

- name: as_matrix(Tensor input, int split) -> Tensor
  body: input.reshape([math.prod(input.shape[:split]), math.prod(input.shape[split:])])

- name: as_matrices(Tensor[] factors) -> Tensor[]
  doc: The first may be a row, and the last a column.
  body: >
    [factors[k].reshape([1] * (2 - factors[k].ndim if k == 0 else 0) + factors[k].shape
    + [1] * (0 if k == 0 else 2 - factors[k].ndim)) for k in range(len(factors))]

- name: chain_gradient(Tensor gradient, Tensor[] factors, int position) -> Tensor
  doc: Under autocast the product may be narrower than its factors.
  body: >
    gradient if len(factors) == 1
    else linalg_multi_dot([factor.mH.to(gradient.dtype) for factor in factors[:position][::-1]]
    + [gradient.reshape([factors[0].size(0), factors[-1].size(1)])]
    + [factor.mH.to(gradient.dtype) for factor in factors[position + 1:][::-1]])

- name: identity(SymInt size, Tensor like) -> Tensor
  body: eye(size, dtype=like.dtype, device=like.device)

- name: per_matrix(Tensor values) -> Tensor
  body: values[..., None, None]

- name: inverse_or_infinite(Tensor matrix) -> Tensor
  doc: Backward does not raise at a singular matrix that forward accepted.
  body: linalg_inv_ex(matrix).inverse

- name: hermitian_part(Tensor matrix) -> Tensor
  body: (matrix + matrix.mH) / 2

- name: skew_part(Tensor matrix) -> Tensor
  body: (matrix - matrix.mH) / 2

- name: from_lower(Tensor matrix) -> Tensor
  doc: The Hermitian matrix with this lower triangle.
  body: hermitian_part(matrix.tril() + matrix.tril(-1))

- name: triangle(Tensor matrix, bool upper, bool unitriangular) -> Tensor
  doc: The elements that a triangular solve reads.
  body: >
    matrix.triu(1 if unitriangular else 0) if upper
    else matrix.tril(-1 if unitriangular else 0)

- name: over_gaps(Tensor matrix, Tensor values) -> Tensor
  doc: Divides element `i, j` by `values[j] - values[i]`, and zeroes the diagonal.
  body: >
    matrix * ((1 - identity(values.size(-1), values))
    / (values.unsqueeze(-2) - values.unsqueeze(-1) + identity(values.size(-1), values)))

- name: cofactors(Tensor matrix, Tensor determinant) -> Tensor
  doc: >
    The determinant's gradient. Near a singular matrix, its product with the inverse
    loses every digit.
  body: cofactors_by_cases(matrix, determinant, per_matrix(is_regular(matrix, determinant)))

- name: is_regular(Tensor matrix, Tensor determinant) -> Tensor
  doc: Whether it is far from singular, by Hadamard's bound.
  body: >
    determinant.abs()
    > linalg_vector_norm(matrix, 2, [-1]).prod(-1) * math.sqrt(torch.finfo(matrix.dtype).eps)

- name: cofactors_by_cases(Tensor matrix, Tensor determinant, Tensor is_regular) -> Tensor
  doc: Each way is given a harmless matrix where the other applies.
  body: >
    where(is_regular,
    inverse_or_infinite(where(is_regular, matrix, identity(matrix.size(-1), matrix))).mH
    * per_matrix(determinant.conj()),
    cofactors_by_svd(where(is_regular | ~matrix.isfinite(),
    arange(1, matrix.size(-1) + 1, device=matrix.device).diag_embed(), matrix))
    + (matrix - matrix).sum([-2, -1], keepdim=True).detach())

- name: cofactors_by_svd(Tensor matrix) -> Tensor
  body: >
    linalg_svd(matrix).U * product_of_others(linalg_svd(matrix).S, -1).unsqueeze(-2)
    @ linalg_svd(matrix).Vh
    * per_matrix(linalg_det(linalg_svd(matrix).U @ linalg_svd(matrix).Vh).conj())

- name: slogdet_gradient(Tensor matrix, Tensor sign, Tensor grad_sign, Tensor grad_log) -> Tensor
  body: >
    per_matrix(grad_log + without_real_part(grad_sign * sign.conj()) if matrix.is_complex()
    else grad_log) * inverse_or_infinite(matrix).mH

- name: is_vector(Tensor matrix, Tensor right_side) -> bool
  doc: Whether a solve takes its right side for vectors, and not for matrices.
  body: right_side.ndim == 1 or right_side.shape == matrix.shape[:-1]

- name: as_columns(Tensor input, bool is_vector) -> Tensor
  body: input.unsqueeze(-1) if is_vector else input

- name: cholesky_gradient(Tensor gradient, Tensor lower) -> Tensor
  doc: Hermitian, as autograd's is, although the factorisation reads one triangle.
  body: >
    linalg_solve_triangular(lower,
    linalg_solve_triangular(lower.mH, from_lower(lower.mH @ gradient) / 2, upper=True),
    upper=False, left=False)

- name: factor_gradient(Tensor gradient, Tensor factor, bool upper) -> Tensor
  doc: From the gradient of a product of a factor and its adjoint, to the factor's.
  body: factor @ (gradient + gradient.mH) if upper else (gradient + gradient.mH) @ factor

- name: scaled_product(Tensor left, Tensor values, Tensor right) -> Tensor
  body: left * values.unsqueeze(-2) @ right

- name: svd_left_gradient(Tensor gradient, Tensor U, Tensor S, Tensor Vh) -> Tensor
  doc: >
    Through the left singular vectors: their turns among themselves, half of the phase
    that they share with the right ones, and what leaves their span.
  body: >
    (U @ (over_gaps(2 * skew_part(U.mH @ gradient), S.square()) * S.unsqueeze(-2)
    + divide_or_zero(without_real_part((U.conj() * gradient).sum(-2)), 2 * S).diag_embed())
    + ((gradient - U @ (U.mH @ gradient)) / S.unsqueeze(-2) if U.size(-2) > U.size(-1)
    else zeros_like(gradient))) @ Vh

- name: svd_gradient(Tensor grad_U, Tensor grad_S, Tensor grad_Vh, Tensor U, Tensor S,
    Tensor Vh) -> Tensor
  doc: Vectors beyond the singular values are arbitrary, and get no gradient.
  body: >
    scaled_product(U[..., :S.size(-1)], grad_S, Vh[..., :S.size(-1), :])
    + svd_left_gradient(grad_U[..., :S.size(-1)], U[..., :S.size(-1)], S,
    Vh[..., :S.size(-1), :])
    + svd_left_gradient(grad_Vh[..., :S.size(-1), :].mH, Vh[..., :S.size(-1), :].mH, S,
    U[..., :S.size(-1)].mH).mH

- name: from_eigenbasis(Tensor matrix, Tensor vectors) -> Tensor
  body: linalg_solve(vectors.mH, matrix @ vectors.mH)

- name: lu_gradient(Tensor grad_L, Tensor grad_U, Tensor L, Tensor U, SymInt size) -> Tensor
  doc: >
    Of the product `L @ U`. Its leading square of this size is factored, and the rest
    of a tall `L` or a wide `U` comes from a solve.
  body: >
    lu_joined(linalg_solve_triangular(U[..., :size].mH, grad_L[..., size:, :], upper=False,
    left=False), linalg_solve_triangular(L[..., :size, :].mH, grad_U[..., size:], upper=True),
    grad_L[..., :size, :], grad_U[..., :size], L, U, size)

- name: lu_joined(Tensor below, Tensor beside, Tensor grad_L, Tensor grad_U, Tensor L,
    Tensor U, SymInt size) -> Tensor
  body: >
    cat([lu_square(grad_L - beside @ U[..., size:].mH, grad_U - L[..., size:, :].mH @ below,
    L[..., :size, :], U[..., :size]), below if L.size(-2) > size else beside],
    -2 if L.size(-2) > size else -1)

- name: lu_square(Tensor grad_L, Tensor grad_U, Tensor L, Tensor U) -> Tensor
  body: >
    linalg_solve_triangular(U.mH,
    linalg_solve_triangular(L.mH, (L.mH @ grad_L).tril(-1) + (grad_U @ U.mH).triu(),
    upper=True), upper=False, left=False)

- name: lu_product(Tensor LU, Tensor pivots) -> Tensor
  body: lu_unpack(LU, pivots).P @ lu_unpack(LU, pivots).L @ lu_unpack(LU, pivots).U

- name: pinv_gradient(Tensor gradient, Tensor matrix, Tensor inverse) -> Tensor
  doc: The last two terms come from turns of the column space and of the row space.
  body: >
    -(inverse.mH @ gradient @ inverse.mH)
    + (gradient.mH - matrix @ (inverse @ gradient.mH)) @ (inverse @ inverse.mH)
    + inverse.mH @ (inverse @ gradient.mH - inverse @ gradient.mH @ inverse @ matrix)

- name: power_gradient(Tensor gradient, Tensor base, int n) -> Tensor
  body: >
    stack([linalg_matrix_power(base.mH, k) @ gradient @ linalg_matrix_power(base.mH, n - 1 - k)
    for k in range(n)]).sum(0)

- name: spectrum(Tensor input, int[] dim) -> Tensor
  body: linalg_svdvals(input.movedim(dim, [-2, -1]))

- name: extreme(Tensor input, int[] dim, bool keepdim, bool is_largest) -> Tensor
  doc: >
    The copy stands for the composite's result, whose last bit may differ, so that the
    rule compares `input` with its own extreme.
  body: (input.amax(dim, keepdim) if is_largest else input.amin(dim, keepdim)).clone()

- name: matrix_norm_by_order(Tensor input, Scalar ord, int[] dim, bool keepdim) -> Tensor
  body: >
    input.abs().sum(dim, keepdim) if input.numel() == 0
    else restore_dims(extreme(spectrum(input, dim), [-1], False, ord > 0), dim, not keepdim, input.ndim)
    if abs(ord) == 2
    else extreme(input.abs().sum([dim[0 if abs(ord) == 1 else 1]], keepdim=True), dim,
    keepdim, ord > 0)

- name: centered_rows(Tensor input, Tensor weights) -> Tensor
  body: input - (input * weights).sum(1, keepdim=True) / weights.sum()

- name: covariance(Tensor input, int correction, Tensor frequencies, Tensor importance) -> Tensor
  body: >
    centered_rows(input, frequencies * importance) * (frequencies * importance)
    @ centered_rows(input, frequencies * importance).mH
    / ((frequencies * importance).sum() - correction
    * (frequencies * importance.square()).sum() / (frequencies * importance).sum()).clamp_min(0)

- name: correlation(Tensor covariance) -> Tensor
  doc: The diagonal is constant, and its derivative would be all rounding.
  body: >
    where(identity(covariance.size(0), covariance) == 1, 1,
    covariance / real(covariance.diagonal()).sqrt().unsqueeze(1)
    / real(covariance.diagonal()).sqrt())

- name: solved_with(Tensor matrix, Tensor sides, bool left) -> Tensor
  doc: With equal ranks, `linalg_solve` cannot take the right sides for vectors.
  body: linalg_solve(matrix, with_rank(sides, matrix.ndim), left=left)

- name: singular_values_gradient(Tensor gradient, Tensor matrix) -> Tensor
  body: scaled_product(linalg_svd(matrix, False).U, gradient, linalg_svd(matrix, False).Vh)

- name: packed_lu_gradient(Tensor gradient, Tensor LU, Tensor pivots) -> Tensor
  body: >
    lu_unpack(LU, pivots).P @ lu_gradient(
    gradient[..., :pivots.size(-1)], gradient[..., :pivots.size(-1), :],
    lu_unpack(LU, pivots).L, lu_unpack(LU, pivots).U, pivots.size(-1))

- name: solved_tensor(Tensor tensor, Tensor side) -> Tensor
  body: >
    linalg_solve(tensor.reshape([side.numel(), side.numel()]), side.flatten())
    .reshape(tensor.shape[side.ndim:])
