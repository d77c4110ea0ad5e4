# Solves, factorisations and functions of matrices.
linalg_inv:
  kind: same_shape
  costly: true
  view: false
  rule:
    A: -(result.mH @ grad @ result.mH)
linalg_inv_ex:
  rule:
    output_differentiability: [true, false]
    A: -(inverse.mH @ grad @ inverse.mH)
inverse:
  kind: same_shape
  costly: true
  body: linalg_inv(self)
linalg_pinv:
  also: [pinverse]
  widens: [self]
  rule:
    self: pinv_gradient(grad, self, result)
    atol: non_differentiable
    rtol: non_differentiable
    rcond: non_differentiable
linalg_tensorinv:
  widens: [self]
  body: >
    linalg_inv(as_matrix(self, ind)).reshape(self.shape[ind:] + self.shape[:ind])
linalg_tensorsolve:
  linear: other
  widens: [self, other]
  body: >
    solved_tensor(self if dims is None else self.movedim(dims, range(-len(dims), 0)), other)
linalg_det:
  view: false
  rule:
    A: per_matrix(grad) * cofactors(A, result)
  native:
    when: is_surely(is_regular(A, result))
    A: per_matrix(grad * result) * inverse_or_infinite(A).mH
det:
  body: linalg_det(self)
logdet:
  rule:
    self: per_matrix(grad) * inverse_or_infinite(self).mH
linalg_slogdet:
  rule:
    A: slogdet_gradient(A, sign, grad_sign, grad_logabsdet)
slogdet:
  body: linalg_slogdet(self)

linalg_solve:
  linear: B
  view: false
  rule:
    let:
      has_vectors: is_vector(A, B)
      solved: solved_with(A.mH, as_columns(grad, has_vectors), left)
      solution: as_columns(result, has_vectors)
    A: -(solved @ solution.mH if left else solution.mH @ solved)
    B: solved.squeeze(-1) if has_vectors else solved
  native:
    let:
      # It has the dtype that autocast gives, and refuses two that differ.
      probe: linalg_solve(A.new_empty([0, 0]), B.new_empty([0, 0]))
      # Some releases factor the transpose of a matrix that lies by rows.
      by_columns: A.type_as(probe).mT.contiguous().mT
      whole: _linalg_solve_ex(by_columns, B.type_as(probe), left=left, check_errors=True)
      factors: whole[1]
      pivots: whole[2]
      has_vectors: is_vector(A, B)
      solved: >
        linalg_lu_solve(factors, pivots, as_columns(grad.type_as(factors), has_vectors), left=left,
        adjoint=True)
      solution: as_columns(result, has_vectors)
    forward: whole[0]
    save: [factors, pivots]
    A: (-solved @ solution.mT if left else solution.mT @ -solved).sum_to_size(A.shape)
    B: (solved.squeeze(-1) if has_vectors else solved).sum_to_size(B.shape)
linalg_solve_ex:
  body: (linalg_solve(A, B, left=left), linalg_inv_ex(A.detach()).info)
linalg_solve_triangular:
  linear: B
  rule:
    let:
      solved: >
        linalg_solve_triangular(self.mH, grad, upper=not upper, left=left,
        unitriangular=unitriangular)
    self: -triangle(solved @ result.mH if left else result.mH @ solved, upper, unitriangular)
    B: solved
triangular_solve:
  body: >
    (linalg_solve_triangular(widened(A.mT if transpose else A), widened(self),
    upper=upper != transpose, unitriangular=unitriangular),
    A.expand(broadcast_tensors([A[..., :0, :0], self[..., :0, :0]])[0].shape[:-2] + A.shape[-2:]))
linalg_lu_solve:
  linear: B
  body: >
    solved_with(lu_product(LU, pivots).mH if adjoint else lu_product(LU, pivots), B, left)
lu_solve:
  linear: self
  widens: [self, LU_data]
  body: linalg_lu_solve(LU_data, LU_pivots, self)
linalg_lstsq:
  rule:
    output_differentiability: [true, true, false, false]
    let:
      has_vectors: is_vector(self, b)
      # The only driver for GPUs takes the rank to be full.
      ignores_rcond: self.is_cuda or driver.value_or("") == "gels"
      cutoff: torch.finfo(solution.dtype).eps * max(self.size(-2), self.size(-1))
      # Autocast would narrow the product inside `linalg_pinv`.
      inverse: pinverse(self.to(solution.dtype), cutoff if ignores_rcond else rcond.value_or(cutoff))
      columns: as_columns(grad_solution, has_vectors)
      sides: as_columns(b, has_vectors)
      found: as_columns(solution, has_vectors)
      # Only an overdetermined system of full rank has residuals.
      misfit: >
        (self @ found - sides) * (2 * grad_residuals.unsqueeze(-2)) if residuals.numel() > 0
        else zeros_like(sides).expand(found.shape[:-2] + sides.shape[-2:])
      grad_sides: inverse.mH @ columns - misfit
    self: pinv_gradient(columns @ sides.mH, self, inverse) + misfit @ found.mH
    b: grad_sides.squeeze(-1) if has_vectors else grad_sides

linalg_cholesky:
  also: [cholesky]
  kind: same_shape
  costly: true
  view: false
  rule:
    self: cholesky_gradient(grad.mH if upper else grad, result.mH if upper else result)
linalg_cholesky_ex:
  rule:
    output_differentiability: [true, false]
    self: cholesky_gradient(grad.mH if upper else grad, L.mH if upper else L)
cholesky_solve:
  linear: self
  rule:
    let:
      solved: cholesky_solve(grad, input2, upper)
    self: solved
    input2: -factor_gradient(solved @ result.mH, input2, upper)
cholesky_inverse:
  kind: same_shape
  costly: true
  rule:
    self: -factor_gradient(result @ grad @ result, self, upper)
linalg_qr:
  rule:
    let:
      size: R.size(-2)
      # The leading square is factored. The rest of a wide `R` is `Q.mH` times the rest.
      grad_rest: grad_R[..., size:]
      grad_basis: grad_Q + Q @ (R[..., size:] @ grad_rest.mH)
      square: R[..., :size]
      turn: from_lower(square @ grad_R[..., :size].mH - grad_basis.mH @ Q)
      leading: linalg_solve_triangular(square.mH, grad_basis + Q @ turn, upper=False, left=False)
    A: >
      not_implemented("linalg_qr", "it needs the reduced Q")
      if mode == "r" or (mode == "complete" and A.size(-2) > A.size(-1))
      else cat([leading, Q @ grad_rest], -1)
qr:
  body: linalg_qr(self, "reduced" if some else "complete")
linalg_lu:
  rule:
    output_differentiability: [false, true, true]
    let:
      permuted: lu_gradient(grad_L, grad_U, L, U, L.size(-1))
    A: P @ permuted if pivot else permuted
linalg_lu_factor:
  rule:
    output_differentiability: [true, false]
    A: packed_lu_gradient(grad, LU, pivots)
linalg_lu_factor_ex:
  rule:
    output_differentiability: [true, false, false]
    A: packed_lu_gradient(grad, LU, pivots)
lu_unpack:
  rule:
    output_differentiability: [false, true, true]
    LU_data: >
      resized(grad_L.tril(-1), LU_data.shape) + resized(grad_U.triu(), LU_data.shape)
    LU_pivots: non_differentiable

linalg_eigh:
  rule:
    let:
      turn: over_gaps(skew_part(eigenvectors.mH @ grad_eigenvectors), eigenvalues)
    self: >
      (eigenvectors * grad_eigenvalues.unsqueeze(-2) + eigenvectors @ turn) @ eigenvectors.mH
linalg_eigvalsh:
  gives: real
  rule:
    let:
      vectors: linalg_eigh(self, UPLO).eigenvectors
    self: scaled_product(vectors, grad, vectors.mH)
linalg_eig:
  gives: complex
  rule:
    let:
      # The vectors have unit length, so the part along each does nothing.
      along: real((eigenvectors.conj() * grad_eigenvectors).sum(-2, keepdim=True))
      turn: >
        over_gaps(eigenvectors.mH @ (grad_eigenvectors - eigenvectors * along),
        eigenvalues.conj())
    self: >
      handle_r_to_c(self.dtype,
      from_eigenbasis(grad_eigenvalues.diag_embed() + turn, eigenvectors))
linalg_eigvals:
  gives: complex
  rule:
    self: >
      handle_r_to_c(self.dtype,
      from_eigenbasis(grad.diag_embed(), linalg_eig(self).eigenvectors))
linalg_svd:
  rule:
    A: svd_gradient(grad_U, grad_S, grad_Vh, U, S, Vh)
svd:
  rule:
    self: >
      svd_gradient(grad_U, grad_S, grad_V.mH, U, S, V.mH) if compute_uv
      else singular_values_gradient(grad_S, self)
linalg_svdvals:
  gives: real
  rule:
    A: singular_values_gradient(grad, A)
  native:
    let:
      whole: linalg_svd(A, False, driver=driver)
      left: whole[0]
      right: whole[2]
    forward: whole[1]
    save: [left, right]
    A: scaled_product(left, grad.type_as(left), right)

linalg_matrix_power:
  also: [matrix_power]
  kind: same_shape
  costly: true
  rule:
    let:
      inverse: linalg_inv(self)
    self: >
      zeros_like(grad) if n == 0 else power_gradient(grad, self, n) if n > 0
      else -(inverse.mH @ power_gradient(grad, inverse, -n) @ inverse.mH)
linalg_matrix_exp:
  also: [matrix_exp]
  kind: same_shape
  costly: true
  rule:
    self: matrix_exp_backward(self, grad)
linalg_matrix_norm:
  gives: real
  body: matrix_norm_by_order(cast_if_given(self, dtype), ord, dim, keepdim)
linalg_matrix_norm.str_ord:
  gives: real
  body: >
    linalg_vector_norm(self, 2, dim, keepdim, dtype=dtype) if ord == "fro"
    else nuclear_norm(cast_if_given(self, dtype), dim, keepdim)
nuclear_norm:
  gives: real
  body: nuclear_norm(self, [-2, -1], keepdim)
nuclear_norm.dim:
  gives: real
  widens: [self]
  body: restore_dims(spectrum(self, dim).sum(-1), dim, not keepdim, self.ndim)
linalg_norm:
  view: false
  gives: real
  body: >
    linalg_matrix_norm(self, ord.value(), dim.value_or([0, 1]), keepdim, dtype=dtype)
    if ord is not None and (self.ndim if dim is None else len(dim)) == 2
    else linalg_vector_norm(self, ord.value_or(2), dim, keepdim, dtype=dtype)
  loop: body
linalg_norm.ord_str:
  gives: real
  body: linalg_matrix_norm(self, ord, dim.value_or([0, 1]), keepdim, dtype=dtype)
linalg_cond:
  gives: real
  widens: [self]
  body: >
    self.abs().sum([-2, -1]) if self.numel() == 0
    else (linalg_svdvals(self)[..., 0] / linalg_svdvals(self)[..., -1]) ** (p.value_or(2) / 2.0)
    if abs(p.value_or(2)) == 2
    else linalg_matrix_norm(self, p.value()) * linalg_matrix_norm(linalg_inv(self), p.value())
linalg_cond.p_str:
  gives: real
  widens: [self]
  body: linalg_matrix_norm(self, p) * linalg_matrix_norm(linalg_inv(self), p)
linalg_vander:
  body: atleast_1d(x).unsqueeze(-1) ** arange(N.value_or(atleast_1d(x).size(-1)), device=x.device)
vander:
  body: >
    x.unsqueeze(-1) ** arange(N.value_or(x.size(0)), device=x.device)
    .flip([-1][:0 if increasing else 1])
cov:
  widens: [self]
  body: >
    covariance(atleast_2d(self), correction,
    real(self).new_ones([atleast_1d(self).size(-1)]) if fweights is None
    else fweights.to(real(self).dtype),
    real(self).new_ones([]) if aweights is None else aweights).squeeze()
  native:
    let:
      wide: atleast_2d(widened(self))
      square: grad.type_as(wide).reshape([wide.size(0), wide.size(0)])
    when: fweights is None and aweights is None and wide.size(1) > correction
    self: >
      uncast_matmul((square + square.mT) / (wide.size(1) - correction), wide - wide.mean(1, True))
      .reshape(self.shape)
corrcoef:
  widens: [self]
  body: correlation(atleast_2d(cov(self))).squeeze()
