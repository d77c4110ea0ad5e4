# Linear systems, inverses and determinants.
#
# The `LU` that `det`, `slogdet` and `solve` save has no history, so a higher derivative
# through it would miss a term. Their helpers factor the matrix again.

- name: _identity(SymInt size, Tensor like) -> Tensor
  body: torch.eye(size, dtype=like.dtype, device=like.device)

- name: _plus_adjoint(Tensor matrix) -> Tensor
  body: matrix + matrix.mH

- name: _adjoint_if(Tensor matrix, bool condition) -> Tensor
  body: matrix.mH if condition else matrix

- name: _as_matrix(Tensor input, bool is_vector) -> Tensor
  body: input.unsqueeze(-1) if is_vector else input

- name: _as_given(Tensor matrix, bool is_vector) -> Tensor
  body: matrix.squeeze(-1) if is_vector else matrix

# The system is `A @ X == B` if `left`, and `X @ A == B` otherwise.

- name: _applied(Tensor A, Tensor X, bool left) -> Tensor
  body: A @ X if left else X @ A

- name: _coefficient_gradient(Tensor grad_B, Tensor X, bool left) -> Tensor
  body: -_applied(grad_B, X.mH, left)

- name: linalg_solve_backward(Tensor grad, Tensor X, Tensor A, Tensor LU, Tensor pivots, bool left, bool needs_B) -> (Tensor, Tensor)
  body: >
    _solve_gradients(
      torch.linalg.solve_ex(A.mH, _as_matrix(grad, X.dim() < A.dim()), left=left)[0],
      X, left, X.dim() < A.dim()
    )

- name: _solve_gradients(Tensor grad_B, Tensor X, bool left, bool is_vector) -> (Tensor, Tensor)
  body: (_coefficient_gradient(grad_B, _as_matrix(X, is_vector), left), _as_given(grad_B, is_vector))

- name: linalg_solve_jvp(Tensor A_t, Tensor B_t, Tensor X, Tensor LU, Tensor pivots, bool left, *, Tensor primal) -> Tensor
  body: _solve_tangent(primal, A_t, B_t, X, left, X.dim() < primal.dim())

- name: _solve_tangent(Tensor A, Tensor A_t, Tensor B_t, Tensor X, bool left, bool is_vector) -> Tensor
  body: >
    _as_given(
      torch.linalg.solve_ex(
        A, _as_matrix(B_t, is_vector) - _applied(A_t, _as_matrix(X, is_vector), left), left=left
      )[0],
      is_vector
    )

# Triangular systems

- name: _triangle(Tensor matrix, bool upper, bool is_strict) -> Tensor
  body: matrix.triu(int(is_strict)) if upper else matrix.tril(-int(is_strict))

- name: linalg_solve_triangular_backward(Tensor grad, Tensor A, Tensor X, bool upper, bool left, bool unitriangular, bool[2] mask) -> (Tensor?, Tensor)
  body: >
    _triangular_gradients(
      torch.linalg.solve_triangular(A.mH, grad, upper=not upper, left=left, unitriangular=unitriangular),
      X, upper, left, unitriangular, mask[0]
    )

- name: _triangular_gradients(Tensor grad_B, Tensor X, bool upper, bool left, bool unitriangular, bool needs_A) -> (Tensor?, Tensor)
  body: >
    (_triangle(_coefficient_gradient(grad_B, X, left), upper, unitriangular) if needs_A else None, grad_B)

- name: linalg_solve_triangular_forward_AD(Tensor A_t, Tensor B_t, Tensor A, Tensor X, bool upper, bool left, bool unitriangular) -> Tensor
  body: >
    torch.linalg.solve_triangular(
      A, B_t - _applied(_triangle(A_t, upper, unitriangular), X, left),
      upper=upper, left=left, unitriangular=unitriangular
    )

# Systems given by a Cholesky factor. As in PyTorch, the whole factor counts, and not
# only the triangle that the kernel reads.

- name: _gram_tangent(Tensor factor, Tensor tangent, bool upper) -> Tensor
  body: _plus_adjoint(_applied(tangent, factor.mH, not upper))

- name: _gram_gradient(Tensor grad, Tensor factor, bool upper) -> Tensor
  body: _applied(_plus_adjoint(grad), factor, not upper)

- name: cholesky_solve_backward(Tensor grad, Tensor B, Tensor factor, Tensor X, bool upper, bool[2] mask) -> (Tensor, Tensor?)
  body: _cholesky_gradients(grad.cholesky_solve(factor, upper), factor, X, upper, mask[1])

- name: _cholesky_gradients(Tensor grad_B, Tensor factor, Tensor X, bool upper, bool needs_factor) -> (Tensor, Tensor?)
  body: >
    (grad_B, _gram_gradient(_coefficient_gradient(grad_B, X, True), factor, upper) if needs_factor else None)

- name: cholesky_solve_jvp(Tensor X, Tensor factor, Tensor factor_t, Tensor B_t, bool upper) -> Tensor
  body: (B_t - _gram_tangent(factor, factor_t, upper) @ X).cholesky_solve(factor, upper)

# Systems given by an LU factorization

- name: linalg_lu_solve_LU(Tensor grad, Tensor LU, Tensor pivots, Tensor X, bool left, bool adjoint) -> Tensor
  body: >
    _packed_gradient(
      _permutation(LU, pivots).mT @ _adjoint_if(
        _coefficient_gradient(
          torch.linalg.lu_solve(LU, pivots, grad, left=left, adjoint=not adjoint), X, left
        ),
        adjoint
      ),
      LU
    )

- name: _packed_gradient(Tensor grad_product, Tensor LU) -> Tensor
  body: (grad_product @ LU.triu().mH).tril(-1) + (_square_lower(LU).mH @ grad_product).triu()

- name: linalg_lu_solve_jvp(Tensor X, Tensor LU, Tensor pivots, Tensor LU_t, Tensor B_t, bool left, bool adjoint) -> Tensor
  body: >
    torch.linalg.lu_solve(
      LU,
      pivots,
      B_t - _applied(
        _adjoint_if(
          _permutation(LU, pivots) @ (LU_t.tril(-1) @ LU.triu() + _square_lower(LU) @ LU_t.triu()),
          adjoint
        ),
        X,
        left
      ),
      left=left,
      adjoint=adjoint
    )

# Pseudoinverses and least squares, at constant rank

- name: pinv_jvp(Tensor A, Tensor inverse, Tensor tangent) -> Tensor
  body: _pinv_change(A, inverse, tangent)

- name: pinv_backward(Tensor grad, Tensor inverse, Tensor A) -> Tensor
  doc: The derivative at `A.mH` is the adjoint of the one at `A`.
  body: _pinv_change(A.mH, inverse.mH, grad)

- name: _pinv_change(Tensor A, Tensor inverse, Tensor change) -> Tensor
  body: >
    _outside_range(change @ inverse @ inverse.mH, A, inverse).mH
    + _outside_range(change.mH @ inverse.mH @ inverse, A.mH, inverse.mH)
    - inverse @ change @ inverse

- name: _outside_range(Tensor columns, Tensor A, Tensor inverse) -> Tensor
  body: columns - A @ (inverse @ columns)

- name: _is_vector(Tensor B, Tensor A) -> bool
  body: B.dim() == 1 or B.shape == A.shape[:-1]

- name: linalg_lstsq_backward(Tensor grad, Tensor grad_residuals, Tensor A, Tensor B, Tensor X, bool[2] mask) -> (Tensor, Tensor)
  body: >
    _least_squares_gradients(
      _as_matrix(grad, _is_vector(B, A)), A, torch.linalg.pinv(A),
      _as_matrix(B, _is_vector(B, A)), _as_matrix(X, _is_vector(B, A)), grad_residuals, _is_vector(B, A)
    )

- name: _least_squares_gradients(Tensor grad, Tensor A, Tensor inverse, Tensor B, Tensor X, Tensor grad_residuals, bool is_vector) -> (Tensor, Tensor)
  doc: The residuals are empty unless the system is overdetermined. `X` minimizes them, so it is as if fixed.
  body: >
    _with_misfit(
      pinv_backward(grad @ B.mH, inverse, A), inverse.mH @ grad, X, is_vector,
      None if grad_residuals.numel() == 0 else (A @ X - B) * (2 * grad_residuals.unsqueeze(-2))
    )

- name: _with_misfit(Tensor grad_A, Tensor grad_B, Tensor X, bool is_vector, Tensor? grad_misfit) -> (Tensor, Tensor)
  body: >
    (
      grad_A if grad_misfit is None else grad_A + grad_misfit @ X.mH,
      _as_given(grad_B if grad_misfit is None else grad_B - grad_misfit, is_vector)
    )

- name: linalg_lstsq_solution_jvp(Tensor A, Tensor B, Tensor A_t, Tensor B_t) -> Tensor
  body: _least_squares_tangent(A, torch.linalg.pinv(A), B, A_t, B_t, _is_vector(B, A))

- name: _least_squares_tangent(Tensor A, Tensor inverse, Tensor B, Tensor A_t, Tensor B_t, bool is_vector) -> Tensor
  body: >
    _as_given(
      pinv_jvp(A, inverse, A_t) @ _as_matrix(B, is_vector) + inverse @ _as_matrix(B_t, is_vector),
      is_vector
    )

- name: linalg_lstsq_residuals_jvp(Tensor A, Tensor B, Tensor A_t, Tensor B_t, Tensor X, Tensor residuals) -> Tensor
  body: >
    zeros_like(residuals) if residuals.numel() == 0
    else 2 * _real_inner(
      _misfit(A, X, B, _is_vector(B, A)), _misfit(A_t, X, B_t, _is_vector(B, A)), [-2], False
    )

- name: _misfit(Tensor A, Tensor X, Tensor B, bool is_vector) -> Tensor
  body: A @ _as_matrix(X, is_vector) - _as_matrix(B, is_vector)

# Determinants

- name: _for_matrices(Tensor numbers) -> Tensor
  body: numbers.unsqueeze(-1).unsqueeze(-1)

- name: linalg_det_backward(Tensor grad, Tensor det, Tensor A, Tensor LU, Tensor pivots) -> Tensor
  body: _for_matrices(grad) * cofactors(A, det)

- name: linalg_det_jvp(Tensor tangent, Tensor det, Tensor LU, Tensor pivots, bool is_transposed, *, Tensor primal) -> Tensor
  body: (cofactors(primal, det).conj() * tangent).sum([-2, -1])

- name: slogdet_backward(Tensor grad_sign, Tensor grad_log, Tensor A, Tensor sign, Tensor LU, Tensor pivots) -> Tensor
  body: >
    _for_matrices(
      torch.complex(grad_log, torch.imag(grad_sign * sign.conj())) if A.is_complex() else grad_log
    ) * torch.linalg.inv_ex(A)[0].mH

- name: slogdet_jvp(Tensor LU, Tensor pivots, Tensor tangent, Tensor sign, bool is_transposed, *, Tensor primal) -> (Tensor, Tensor)
  body: _polar_tangents((torch.linalg.inv_ex(primal)[0].mT * tangent).sum([-2, -1]), sign)

- name: _polar_tangents(Tensor log_t, Tensor sign) -> (Tensor, Tensor)
  body: (sign * 1j * torch.imag(log_t) if sign.is_complex() else zeros_like(sign), torch.real(log_t))

- name: linalg_matrix_exp_differential(Tensor A, Tensor change, bool adjoint) -> Tensor
  doc: The derivative at `A.mH` is the adjoint of the one at `A`.
  body: torch.matrix_exp_backward(_adjoint_if(A, not adjoint), change)
