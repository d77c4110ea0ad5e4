# Products of vectors, matrices and tensors.
dot:
  linear: self * tensor
  view: false
  rule:
    self: grad * tensor.conj()
    tensor: grad * self.conj()
  loop: matmul(self, tensor)
vdot:
  linear: self * other
  view: false
  body: self.conj().dot(other)
linalg_vecdot:
  linear: x * y
  view: false
  accepts: is_like(y, x) and x.size(dim) == y.size(dim)
  body: (x.conj() * y).sum(dim)
  loop: without_autocast(body)
mv:
  linear: self * vec
  view: false
  rule:
    self: grad.outer(vec.conj())
    vec: self.mH.mv(grad)
  loop: matmul(self, vec)
outer:
  also: [ger]
  linear: self * vec2
  view: false
  accepts: self.ndim == 1 and vec2.ndim == 1
  body: self.unsqueeze(1) * vec2
  loop: body
mm:
  linear: self * mat2
  view: false
  rule:
    self: grad.mm(mat2.mH)
    mat2: self.mH.mm(grad)
  loop: matmul(self, mat2)
bmm:
  linear: self * mat2
  view: false
  rule:
    self: grad.bmm(mat2.mH)
    mat2: self.mH.bmm(grad)
  loop: matmul(self, mat2)
mm.dtype:
  also: [bmm.dtype]
  linear: self * mat2
  body: self.to(out_dtype) @ mat2.to(out_dtype)
matmul:
  also: [linalg_matmul, uncast_matmul]
  linear: self * other
  view: false
  rule:
    # One product for every rank. A kernel that took one of several would keep the others' operands alive.
    let:
      matrices: grad.unsqueeze(-1) if other.ndim == 1 else grad.unsqueeze(-2) if self.ndim == 1 else grad
    self: matrices @ (other.unsqueeze(-1) if other.ndim == 1 else other).mH
    # An operand with no batch takes one product over all the rows, and no sum.
    other: >
      (rows(self) if other.ndim <= 2 else atleast_2d(self)).mH
      @ (grad.reshape([-1]) if other.ndim == 1
      else rows_like(grad, self, other.size(1)) if other.ndim == 2 else matrices)
  loop: matmul(self, other)
linear:
  linear: input * weight + bias
  view: false
  rule:
    input: (grad.unsqueeze(-1) if weight.ndim == 1 else grad) @ atleast_2d(weight).conj()
    weight: >
      (grad.reshape([-1]) if weight.ndim == 1 else rows_like(grad, input, weight.size(0)).mT)
      @ rows(input).conj()
    bias: grad
  loop: affine(input, transpose(weight, 0, -1), bias)
bilinear:
  linear: input1 * input2 * weight + bias
  body: >
    biased(uncast_matmul((input1.unsqueeze(-1) * input2.unsqueeze(-2)).flatten(-2),
    weight.flatten(1).mT), bias)
addmm:
  linear: self + mat1 * mat2
  rule:
    self: grad * beta.conj()
    mat1: grad.mm(mat2.mH) * alpha.conj()
    mat2: mat1.mH.mm(grad) * alpha.conj()
  loop: affine(mat1, mat2, self)
addmm.dtype:
  linear: self + mat1 * mat2
  body: >
    self.to(out_dtype).addmm(mat1.to(out_dtype), mat2.to(out_dtype), beta=beta, alpha=alpha)
baddbmm:
  also: [addbmm]
  linear: self + batch1 * batch2
  rule:
    self: grad * beta.conj()
    batch1: grad @ batch2.mH * alpha.conj()
    batch2: batch1.mH @ grad * alpha.conj()
baddbmm.dtype:
  linear: self + batch1 * batch2
  body: >
    self.to(out_dtype)
    .baddbmm(batch1.to(out_dtype), batch2.to(out_dtype), beta=beta, alpha=alpha)
addmv:
  linear: self + mat * vec
  rule:
    self: grad * beta.conj()
    mat: grad.outer(vec.conj()) * alpha.conj()
    vec: mat.mH.mv(grad) * alpha.conj()
addr:
  linear: self + vec1 * vec2
  body: vec1.outer(vec2) * alpha if beta == 0 else self * beta + vec1.outer(vec2) * alpha
  native:
    vec1: uncast_matmul(grad, vec2) * alpha
    vec2: uncast_matmul(vec1, grad) * alpha
    self: (zeros_like(grad) if beta == 0 else scaled_by(grad, beta)).sum_to_size(self.shape)
linalg_cross:
  linear: self * other
  view: false
  rule:
    self: linalg_cross(other.conj(), grad, dim=dim)
    other: linalg_cross(grad, self.conj(), dim=dim)
  loop: cross(self, other, dim)
cross:
  linear: self * other
  view: false
  body: >
    linalg_cross(self, other, dim=dim.value_or(
    min([d if self.size(d) == 3 else self.ndim for d in range(self.ndim)])))
  loop: body
kron:
  linear: self * other
  view: false
  body: >
    block_product(with_rank(self, other.ndim), with_rank(other, self.ndim),
    [1] * max(self.ndim, other.ndim))
inner:
  linear: self * other
  view: false
  body: self * other if self.ndim == 0 or other.ndim == 0 else tensordot(self, other, [-1], [-1])
tensordot:
  linear: self * other
  view: false
  rule:
    let:
      count: len(dims_self)
      num_free: self.ndim - count
      # The contracted dimensions go last in `self`, and first in `other`.
      # Autocast narrows the result or does not, by its shape.
      left: self.movedim(dims_self, range(num_free, self.ndim)).to(grad.dtype)
      right: other.movedim(dims_other, range(count)).to(grad.dtype)
    self: >
      at_least(uncast_matmul(as_matrix(grad, num_free), as_matrix(right, count).mH)
      .reshape(left.shape[:num_free] + right.shape[:count])
      .movedim(range(num_free, self.ndim), dims_self), self.shape)
    other: >
      at_least(uncast_matmul(as_matrix(left, num_free).mH, as_matrix(grad, num_free))
      .reshape(left.shape[num_free:] + right.shape[count:])
      .movedim(range(count), dims_other), other.shape)
einsum:
  # Its rule and its body are in ops/einsum.py.
  linear: product(tensors)
  view: true
  wrapped: true
  loop: einsum(equation, tensors)
linalg_multi_dot:
  wrapped: true
  linear: product(tensors)
  rule:
    tensors: chain_gradient(grad, as_matrices(tensors), i).reshape(tensors[i].shape)
chain_matmul:
  linear: product(matrices)
  rule:
    matrices: chain_gradient(grad, matrices, i)

rnn_tanh_cell:
  body: (linear(input, w_ih, b_ih) + linear(hx, w_hh, b_hh)).tanh()
rnn_relu_cell:
  body: (linear(input, w_ih, b_ih) + linear(hx, w_hh, b_hh)).relu()
gru_cell:
  body: gru_step(linear(input, w_ih, b_ih).chunk(3, -1), linear(hx, w_hh, b_hh).chunk(3, -1), hx)
lstm_cell:
  body: lstm_step((linear(input, w_ih, b_ih) + linear(hx[0], w_hh, b_hh)).chunk(4, -1), hx[1])
