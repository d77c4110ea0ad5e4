# Cholesky, LU, QR and Householder products.

- name: _half_upper(Tensor matrix) -> Tensor
  doc: The upper triangle with half of the diagonal, which undoes `_plus_adjoint`.
  body: (matrix.triu() + matrix.triu(1)) / 2

# Cholesky. Changes of the matrix are taken to be Hermitian.

- name: cholesky_jvp(Tensor tangent, Tensor factor, bool upper) -> Tensor
  body: _adjoint_if(_lower_factor_tangent(tangent, _adjoint_if(factor, upper)), upper)

- name: _lower_factor_tangent(Tensor tangent, Tensor L) -> Tensor
  body: L @ _half_upper(_between_inverses(L, tangent, False).mT).mT

- name: cholesky_backward(Tensor grad, bool upper, Tensor factor) -> Tensor
  body: _lower_factor_gradient(_adjoint_if(grad, upper), _adjoint_if(factor, upper))

- name: _lower_factor_gradient(Tensor grad, Tensor L) -> Tensor
  body: _between_inverses(L.mH, _mirrored(L.mH @ grad) / 2, True)

- name: _mirrored(Tensor matrix) -> Tensor
  body: matrix.tril() + matrix.mH.triu(1)

- name: _between_inverses(Tensor triangle, Tensor middle, bool upper) -> Tensor
  doc: "`inv(triangle) @ middle @ inv(triangle).mH`."
  body: >
    torch.linalg.solve_triangular(
      triangle.mH, torch.linalg.solve_triangular(triangle, middle, upper=upper),
      upper=not upper, left=False
    )

# LU. The factors of a matrix that is not square are filled out with the identity, and a
# pair of factors, or of changes to them, is packed into one matrix.

- name: _permutation(Tensor LU, Tensor pivots) -> Tensor
  body: torch.lu_unpack(LU.detach(), pivots, False)[0]

- name: _square_lower(Tensor LU) -> Tensor
  body: _resized(LU, [LU.size(-2)]).tril(-1) + _identity(LU.size(-2), LU)

- name: _square_upper(Tensor LU) -> Tensor
  body: >
    _resized(LU, [LU.size(-1), LU.size(-1)]).triu()
    + (arange(LU.size(-1), device=LU.device) >= LU.size(-2)).diag_embed()

- name: lu_unpack_backward(Tensor lower, Tensor upper, SymInt rows, SymInt columns) -> Tensor
  body: _resized(lower.tril(-1), [rows, columns]) + _resized(upper.triu(), [rows, columns])

- name: _packed(Tensor L, Tensor U) -> Tensor
  body: lu_unpack_backward(L, U, L.size(-2), U.size(-1))

- name: _lu_tangent(Tensor tangent, Tensor? P, Tensor L, Tensor U) -> Tensor
  body: >
    _split_change(
      torch.linalg.solve_triangular(
        U,
        torch.linalg.solve_triangular(
          L, tangent if P is None else P.mT @ tangent, upper=False, unitriangular=True
        ),
        upper=True,
        left=False
      ),
      L,
      U
    )

- name: _split_change(Tensor relative, Tensor L, Tensor U) -> Tensor
  body: L @ relative.tril(-1) + relative.triu() @ U

- name: _lu_gradient(Tensor grad, Tensor? P, Tensor L, Tensor U) -> Tensor
  body: >
    _permuted(P, torch.linalg.solve_triangular(
      L.mH,
      torch.linalg.solve_triangular(
        U.mH, (L.mH @ grad).tril(-1) + (grad @ U.mH).triu(), upper=False, left=False
      ),
      upper=True,
      unitriangular=True
    ))

- name: _permuted(Tensor? P, Tensor matrix) -> Tensor
  body: matrix if P is None else P @ matrix

- name: lu_factor_ex_backward(Tensor grad, Tensor LU, Tensor pivots, bool pivot) -> Tensor
  body: >
    _lu_gradient(grad, _permutation(LU, pivots) if pivot else None, _square_lower(LU), _square_upper(LU))

- name: lu_factor_ex_jvp(Tensor tangent, Tensor LU, Tensor pivots, bool pivot) -> Tensor
  body: >
    _lu_tangent(tangent, _permutation(LU, pivots) if pivot else None, _square_lower(LU), _square_upper(LU))

- name: linalg_lu_backward(Tensor grad_L, Tensor grad_U, Tensor P, Tensor L, Tensor U, bool pivot) -> Tensor
  body: _lu_gradient(_packed(grad_L, grad_U), P if pivot else None, _square_lower(L), _square_upper(U))

- name: linalg_lu_jvp(Tensor tangent, Tensor P, Tensor L, Tensor U, bool pivot) -> (Tensor, Tensor)
  body: >
    _unpacked(_lu_tangent(tangent, P if pivot else None, _square_lower(L), _square_upper(U)), L.size(-1))

- name: _unpacked(Tensor packed, SymInt rank) -> (Tensor, Tensor)
  body: (packed[..., :rank].tril(-1), packed[..., :rank, :].triu())

# QR. `Q` depends only on the leading square of columns, and `R` is `Q.mH @ A`.

- name: _differentiable_Q(Tensor Q, Tensor R, str mode) -> Tensor
  body: >
    not_implemented("linalg_qr", "it needs Q, so use mode='reduced'") if mode == "r"
    else not_implemented("linalg_qr", "the complete Q of a tall matrix is not unique")
    if R.size(-2) > R.size(-1)
    else Q

- name: linalg_qr_jvp(Tensor tangent, Tensor Q, Tensor R, str mode) -> (Tensor, Tensor)
  body: >
    _qr_tangents(
      tangent, Q, R,
      _Q_tangent(
        _differentiable_Q(Q, R, mode),
        torch.linalg.solve_triangular(
          R[..., :R.size(-2)], tangent[..., :R.size(-2)], upper=True, left=False
        )
      )
    )

- name: _Q_tangent(Tensor Q, Tensor relative) -> Tensor
  body: relative - Q @ _half_upper(_plus_adjoint(Q.mH @ relative))

- name: _qr_tangents(Tensor tangent, Tensor Q, Tensor R, Tensor Q_t) -> (Tensor, Tensor)
  body: (Q_t, (Q.mH @ (tangent - Q_t @ R)).triu())

- name: linalg_qr_backward(Tensor grad_Q, Tensor grad_R, Tensor Q, Tensor R, str mode) -> Tensor
  body: _qr_gradient(grad_Q, _differentiable_Q(Q, R, mode) @ grad_R, Q, R)

- name: _qr_gradient(Tensor grad_Q, Tensor direct, Tensor Q, Tensor R) -> Tensor
  body: >
    direct + _resized(
      torch.linalg.solve_triangular(
        R[..., :R.size(-2)].mH, _Q_gradient(Q, grad_Q - direct @ R.mH), upper=False, left=False
      ),
      [R.size(-1)]
    )

- name: _Q_gradient(Tensor Q, Tensor grad) -> Tensor
  body: grad - Q @ _plus_adjoint(_half_upper(Q.mH @ grad))

# Products of the reflections `I - tau * v @ v.mH`, whose `v` are the columns of `V`. Each
# column of `Y` has gone through the reflections before its own, and each of `Z` through
# the adjoints of those after it.

- name: _reflectors(Tensor input, Tensor tau) -> Tensor
  body: >
    input[..., :tau.size(-1)].tril(-1)
    + torch.eye(input.size(-2), tau.size(-1), dtype=input.dtype, device=input.device)

- name: _reflected(Tensor V, Tensor tau, bool by_earlier) -> Tensor
  body: >
    torch.linalg.solve_triangular(
      tau.unsqueeze(-1) * (V.mH @ V), V, upper=by_earlier, left=False, unitriangular=True
    )

- name: householder_product_backward(Tensor grad, Tensor result, Tensor input, Tensor tau) -> (Tensor, Tensor)
  body: >
    _reflection_gradients(
      grad, _reflectors(input, tau), tau.unsqueeze(-2),
      _reflected(_reflectors(input, tau), tau, True),
      grad @ _reflected(_reflectors(input, tau), tau.conj(), False)[..., :grad.size(-1), :],
      input.size(-1)
    )

- name: _reflection_gradients(Tensor grad, Tensor V, Tensor tau, Tensor Y, Tensor grad_on_Z, SymInt columns) -> (Tensor, Tensor)
  body: >
    (
      _resized(
        (
          V @ _plus_adjoint((tau.mH * (Y.mH @ grad_on_Z) * tau.conj()).triu(1))
          - grad_on_Z * tau.conj()
          - _resized(grad.mH @ Y * tau, V.shape[-2:])
        ).tril(-1),
        [columns]
      ),
      -(Y.conj() * grad_on_Z).sum(-2)
    )

- name: ormqr_backward(Tensor grad, Tensor result, Tensor input, Tensor tau, Tensor other, bool left, bool transpose, bool[3] mask) -> (Tensor?, Tensor?, Tensor?)
  body: >
    (
      _ormqr_gradients(grad, input, tau, other, left, transpose)[0] if mask[0] else None,
      _ormqr_gradients(grad, input, tau, other, left, transpose)[1] if mask[1] else None,
      input.ormqr(tau, grad, left, not transpose) if mask[2] else None
    )

- name: _ormqr_gradients(Tensor grad, Tensor input, Tensor tau, Tensor other, bool left, bool transpose) -> (Tensor, Tensor)
  body: >
    householder_product_backward(_adjoint_if(_applied(grad, other.mH, left), transpose), grad, input, tau)
