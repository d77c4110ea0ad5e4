# Indexing, and reductions by index.

- name: index_backward(Tensor zeros, Tensor?[] indices, Tensor grad) -> Tensor
  body: zeros.index_put(indices, grad, True)

- name: take_backward(Tensor grad, Tensor input, Tensor index) -> Tensor
  body: grad.new_zeros(input.shape).put(index, grad, True)

- name: masked_fill_backward(Tensor grad, Tensor mask) -> Tensor
  body: where(mask, grad, 0).sum()

- name: gather_with_keepdimed_indices(Tensor input, int dim, Tensor indices, bool keepdim) -> Tensor
  body: >
    input.gather(dim, indices) if keepdim
    else input.gather(dim, indices.unsqueeze(dim)).squeeze(dim)

- name: embedding_dense_double_backward_symint(Tensor grad, Tensor indices, SymInt padding_idx) -> Tensor
  body: torch.embedding(grad, indices).masked_fill((indices == padding_idx).unsqueeze(-1), 0)

# Each element of the result reduces a group: its own element of `input`, if that takes
# part, and those of `source` that `index` sends there. A member's slope is the
# derivative of the result with respect to it.

- name: scatter_reduce_backward(Tensor grad, Tensor input, int dim, Tensor index, Tensor source, str reduce, bool include_self, Tensor result) -> (Tensor, Tensor)
  body: >
    _scatter_gradients(
      grad, dim, index, source.shape,
      _scatter_slopes(input, dim, index, _fitted(source, index.shape), reduce, include_self, result)
    )

- name: _scatter_gradients(Tensor grad, int dim, Tensor index, SymInt[] sizes, Tensor[] slopes) -> (Tensor, Tensor)
  body: (grad * slopes[0].conj(), _fitted(grad.gather(dim, index) * slopes[1].conj(), sizes))

- name: index_reduce_backward(Tensor grad, Tensor input, int dim, Tensor index, Tensor source, str reduce, bool include_self, Tensor result) -> (Tensor, Tensor)
  body: >
    scatter_reduce_backward(
      grad, input, dim, _along(index, dim, source.dim()).expand(source.shape).long(), source,
      reduce, include_self, result
    )

- name: _along(Tensor vector, int dim, int rank) -> Tensor
  doc: Shaped to broadcast along one dimension of a tensor of that rank.
  body: vector.reshape([vector.numel() if at == _position(dim, rank) else 1 for at in range(rank)])

- name: _fitted(Tensor input, SymInt[] sizes) -> Tensor
  doc: The source may be larger than the index, and then only its corner is read.
  body: >
    input if input.shape == sizes
    else input.new_zeros(sizes) if input.numel() == 0
    else _resized(torch.atleast_1d(input), sizes if len(sizes) > 0 else [1]).reshape(sizes)

- name: _scatter_slopes(Tensor input, int dim, Tensor index, Tensor source, str reduce, bool include_self, Tensor result) -> Tensor[]
  body: >
    _slopes_by_kind(
      input, dim, index, source, reduce, result,
      ones_like(input) if include_self else ones_like(input).scatter(dim, index, 0)
    )

- name: _slopes_by_kind(Tensor input, int dim, Tensor index, Tensor source, str reduce, Tensor result, Tensor takes_part) -> Tensor[]
  body: >
    [takes_part, ones_like(source)] if reduce == "sum"
    else _even_shares(takes_part, dim, index, ones_like(source)) if reduce == "mean"
    else _product_slopes(where(takes_part == 0, 1, input), dim, index, source, takes_part)
    if reduce == "prod"
    else _even_shares(
      takes_part * (input == result), dim, index, (source == result.gather(dim, index)).to(input.dtype)
    )

- name: _even_shares(Tensor own, int dim, Tensor index, Tensor sent) -> Tensor[]
  body: _shares_of(own, dim, index, sent, _widened(own).scatter_add(dim, index, _widened(sent)))

- name: _shares_of(Tensor own, int dim, Tensor index, Tensor sent, Tensor count) -> Tensor[]
  body: "[own / count, sent / count.gather(dim, index)]"

- name: _product_slopes(Tensor own, int dim, Tensor index, Tensor sent, Tensor takes_part) -> Tensor[]
  body: >
    _slopes_of_groups(
      own, dim, index, sent, takes_part,
      _nonzero(own).scatter_reduce(dim, index, _nonzero(sent), "prod"),
      (own == 0).long().scatter_add(dim, index, (sent == 0).long()),
      _zeros_of(own).scatter_add(dim, index, _zeros_of(sent))
    )

- name: _slopes_of_groups(Tensor own, int dim, Tensor index, Tensor sent, Tensor takes_part, Tensor product, Tensor num_zeros, Tensor sum_of_zeros) -> Tensor[]
  body: >
    [
      takes_part * _product_without(own, product, num_zeros, sum_of_zeros),
      _product_without(
        sent, product.gather(dim, index), num_zeros.gather(dim, index), sum_of_zeros.gather(dim, index)
      )
    ]

- name: _zeros_of(Tensor input) -> Tensor
  doc: Zero, but with the derivatives of the elements that are zero.
  body: where(input == 0, input, 0)

- name: _product_without(Tensor member, Tensor product, Tensor num_zeros, Tensor sum_of_zeros) -> Tensor
  doc: "`product` leaves out the group's zeros."
  body: >
    product / _nonzero(member)
    * _product_of_zeros(num_zeros - (member == 0).long(), sum_of_zeros - _zeros_of(member))

- name: _product_of_zeros(Tensor count, Tensor total) -> Tensor
  doc: A lone zero is its own sum. With more, the product and its derivative vanish.
  body: where(count == 0, 1, where(count == 1, total, 0))
