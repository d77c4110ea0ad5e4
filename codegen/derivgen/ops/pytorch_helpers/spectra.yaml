# Eigenvalues and singular values. In the basis of the vectors, the diagonal of a change
# moves the values, and the rest, divided by the gaps between them, turns the vectors.

- name: _diagonal(Tensor matrix) -> Tensor
  body: matrix.diagonal(0, -2, -1)

- name: _skew(Tensor matrix) -> Tensor
  body: (matrix - matrix.mH) / 2

- name: _is_diagonal(Tensor values) -> Tensor
  body: torch.eye(values.size(-1), dtype=torch.bool, device=values.device)

- name: _over_gaps(Tensor matrix, Tensor values) -> Tensor
  body: >
    (matrix / (values.unsqueeze(-2) - values.unsqueeze(-1)).masked_fill(_is_diagonal(values), 1))
    .masked_fill(_is_diagonal(values), 0)

- name: _without_phase(Tensor turns) -> Tensor
  doc: >
    A complex vector is defined only up to a factor of size 1. The imaginary diagonal of
    `turns` is the gradient of that factor, so it must be zero.
  body: >
    not_implemented("a decomposition", "the loss depends on the phase of a complex vector, which is arbitrary")
    if turns.is_complex() and (torch.imag(_diagonal(turns)).abs() > 0.01).any().is_nonzero()
    else turns

# Eigenvalues

- name: linalg_eig_jvp(Tensor tangent, Tensor values, Tensor V, bool is_hermitian) -> (Tensor, Tensor)
  body: >
    _hermitian_tangents(V.mH @ tangent @ V, values, V) if is_hermitian
    else _general_tangents(torch.linalg.solve(V, tangent.to(V.dtype) @ V), values, V)

- name: _hermitian_tangents(Tensor change, Tensor values, Tensor V) -> (Tensor, Tensor)
  body: (torch.real(_diagonal(change)), V @ _over_gaps(change, values))

- name: _general_tangents(Tensor change, Tensor values, Tensor V) -> (Tensor, Tensor)
  body: (_diagonal(change), _keeping_lengths(V @ _over_gaps(change, values), V))

- name: _keeping_lengths(Tensor change, Tensor V) -> Tensor
  body: change - V * _real_inner(V, change, [-2], True)

- name: linalg_eig_backward(Tensor grad_values, Tensor? grad_V, Tensor values, Tensor V, bool is_hermitian) -> Tensor
  body: >
    _from_eigenbasis(
      _plus(
        grad_values.diag_embed().to(V.dtype),
        None if grad_V is None else _over_gaps(
          _without_phase(_skew(V.mH @ grad_V) if is_hermitian else V.mH @ _keeping_lengths(grad_V, V)),
          values.conj()
        )
      ) @ V.mH,
      V,
      is_hermitian
    )

- name: _from_eigenbasis(Tensor rows, Tensor V, bool is_hermitian) -> Tensor
  body: V @ rows if is_hermitian else torch.linalg.solve(V.mH, rows)

# Singular values. As in PyTorch, the extra vectors of `full_matrices` count as constant.

- name: _over_sums(Tensor skew, Tensor S) -> Tensor
  doc: The diagonal of a real `skew` is zero, even where a singular value is.
  body: >
    skew / (S.unsqueeze(-2) + S.unsqueeze(-1)) if skew.is_complex()
    else skew / (S.unsqueeze(-2) + S.unsqueeze(-1)).masked_fill(_is_diagonal(S), 1)

- name: _outside_span(Tensor columns, Tensor basis, Tensor S) -> Tensor?
  body: >
    (columns - basis @ (basis.mH @ columns)) / S.unsqueeze(-2) if basis.size(-2) > basis.size(-1)
    else None

- name: linalg_svd_jvp(Tensor tangent, Tensor U, Tensor S, Tensor Vh, bool full_matrices) -> (Tensor, Tensor, Tensor)
  body: >
    _svd_tangents(tangent, U[..., :S.size(-1)], S, Vh.mH[..., :S.size(-1)], U.size(-1), Vh.size(-2))

- name: _svd_tangents(Tensor tangent, Tensor U, Tensor S, Tensor V, SymInt num_left, SymInt num_right) -> (Tensor, Tensor, Tensor)
  body: >
    (
      _resized(_vector_tangent(tangent @ V, U, S), [num_left]),
      torch.real(_diagonal(U.mH @ (tangent @ V))),
      _resized(_vector_tangent(tangent.mH @ U, V, S), [num_right]).mH
    )

- name: _vector_tangent(Tensor columns, Tensor basis, Tensor S) -> Tensor
  body: _plus(basis @ _turn(basis.mH @ columns, S), _outside_span(columns, basis, S))

- name: _turn(Tensor change, Tensor S) -> Tensor
  body: _over_gaps(_plus_adjoint(change) / 2, S) + _over_sums(_skew(change), S)

- name: svd_backward(Tensor? grad_U, Tensor grad_S, Tensor? grad_Vh, Tensor U, Tensor S, Tensor Vh) -> Tensor
  body: >
    (U * grad_S.unsqueeze(-2)) @ Vh if grad_U is None and grad_Vh is None
    else _plus(
      _plus(
        U @ (
          grad_S.diag_embed() + _turn_gradient(
            _skew(U.mH @ (zeros_like(U) if grad_U is None else grad_U)),
            _skew(Vh @ (zeros_like(Vh) if grad_Vh is None else grad_Vh).mH),
            S
          )
        ) @ Vh,
        None if grad_U is None or U.size(-2) == S.size(-1) else _outside_span(grad_U, U, S) @ Vh
      ),
      None if grad_Vh is None or Vh.size(-1) == S.size(-1) else U @ _outside_span(grad_Vh.mH, Vh.mH, S).mH
    )

- name: _turn_gradient(Tensor left, Tensor right, Tensor S) -> Tensor
  body: _over_gaps(_without_phase(left + right), S) + _over_sums(left - right, S)
