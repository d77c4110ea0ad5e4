# Views, joins and padding.

- name: _position(int dim, int rank) -> int
  body: dim + rank if dim < 0 else dim

- name: _resized(Tensor input, SymInt[] sizes) -> Tensor
  doc: Cuts or pads with zeros the ends of the last `len(sizes)` dimensions.
  body: >
    torch.constant_pad_nd(
      input,
      [
        0 if remainder(at, 2) == 0 else sizes[-1 - at // 2] - input.size(-1 - at // 2)
        for at in range(2 * len(sizes))
      ]
    )

- name: reverse_list(int[] items) -> int[]
  body: "[items[-1 - at] for at in range(len(items))]"

- name: reverse_list_symint(SymInt[] items) -> SymInt[]
  body: "[items[-1 - at] for at in range(len(items))]"

# Views

- name: permute_backwards(Tensor grad, int[] dims) -> Tensor
  body: grad.movedim(range(len(dims)), dims)

- name: unsqueeze_to(Tensor grad, SymInt[] sizes) -> Tensor
  body: grad.reshape(sizes)

- name: unsqueeze_to.dim(Tensor grad, int dim, SymInt[] sizes) -> Tensor
  body: grad.reshape(sizes)

- name: unsqueeze_to.dims(Tensor grad, int[] dims, SymInt[] sizes) -> Tensor
  body: grad.reshape(sizes)

- name: unsqueeze_multiple(Tensor input, int[]? dims, int rank) -> Tensor
  body: >
    input.reshape([1] * rank) if len(_listed(dims)) == 0
    else restore_reduced_dims(input, _listed(dims), False)

- name: slice_backward_wrapper(Tensor grad, SymInt[] sizes, int dim, SymInt? start, SymInt? end, SymInt step) -> Tensor
  body: torch.slice_backward(grad, sizes, dim, start.value_or(0), end.value_or(sizes[dim]), step)

# Strided views. Each element is matched to its place in a stretch of storage that holds
# both the input and the view. Elements of the input that share a place share its gradient.

- name: TensorGeometry(Tensor input) -> SymInt[][]
  body: "[input.shape, input.stride(), [input.storage_offset()]]"

- name: as_strided_backward(Tensor grad, SymInt[][] input, SymInt[] sizes, SymInt[] strides, SymInt? offset) -> Tensor
  body: >
    grad.new_zeros(input[0]) if grad.numel() == 0 or 0 in input[0]
    else _through_storage(grad, input, [sizes, strides, [offset.value_or(input[2][0])]])

- name: _through_storage(Tensor grad, SymInt[][] input, SymInt[][] view) -> Tensor
  body: >
    _by_place(
      grad, input, view, min(input[2][0], view[2][0]),
      arange(max(_end(input), _end(view)) - min(input[2][0], view[2][0]), device=grad.device)
    )

- name: _end(SymInt[][] geometry) -> SymInt
  body: geometry[2][0] + sum((size - 1) * stride for size, stride in zip(geometry[0], geometry[1])) + 1

- name: _by_place(Tensor grad, SymInt[][] input, SymInt[][] view, SymInt start, Tensor places) -> Tensor
  body: >
    _shared_by_place(
      grad.new_zeros(places.shape).index_add(
        0, places.as_strided(view[0], view[1], view[2][0] - start).flatten(), grad.flatten()
      ),
      places.as_strided(input[0], input[1], input[2][0] - start).flatten()
    ).reshape(input[0])

- name: _shared_by_place(Tensor stored, Tensor places) -> Tensor
  body: >
    stored.index_select(0, places)
    / places.new_zeros(stored.shape).index_add(0, places, ones_like(places)).index_select(0, places)

# Padding and tiling

- name: constant_pad_nd_backward(Tensor grad, SymInt[] pad) -> Tensor
  body: torch.constant_pad_nd(grad, [-width for width in pad])

- name: repeat_backward(Tensor grad, SymInt[] repeats, SymInt[] sizes) -> Tensor
  body: _sum_of_tiles(grad, repeats, [1] * (len(repeats) - len(sizes)) + sizes).reshape(sizes)

- name: _sum_of_tiles(Tensor tiled, SymInt[] repeats, SymInt[] sizes) -> Tensor
  body: >
    tiled
    .reshape([
      repeats[at // 2] if remainder(at, 2) == 0 else sizes[at // 2] for at in range(2 * len(sizes))
    ])
    .sum([2 * at for at in range(len(sizes))])

# Splitting. The node puts zeros in place of a part's missing gradient.

- name: split_backward(Tensor[] grads, SymInt split_size, int dim, SymInt[] sizes, ScalarType dtype, Layout layout, Device device) -> Tensor
  body: cat(grads, dim)

- name: split_with_sizes_backward(Tensor[] grads, SymInt[] split_sizes, int dim, SymInt[] sizes, ScalarType dtype, Layout layout, Device device) -> Tensor
  body: cat(grads, dim)

- name: unbind_backward(Tensor[] grads, int dim) -> Tensor
  body: stack(grads, dim)

- name: unbind_backward_nested(Tensor[] grads, Tensor sizes, int dim, ScalarType dtype, Layout layout, Device device) -> Tensor
  body: not_implemented("unbind", "derivgen has no formula for nested tensors")

- name: unbind_backward_nested_jagged(Tensor[] grads, Tensor input, int dim) -> Tensor
  body: not_implemented("unbind", "derivgen has no formula for nested tensors")

- name: _nested_split_with_sizes_backward(Tensor[] grads, SymInt[] split_sizes, int dim, Tensor sizes, ScalarType dtype, Layout layout, Device device) -> Tensor
  body: not_implemented("split_with_sizes", "derivgen has no formula for nested tensors")

# Joining

- name: to_args_sizes(Tensor[] tensors) -> SymInt[][]
  body: "[tensor.shape for tensor in tensors]"

- name: to_args_sizes_symint(Tensor[] tensors) -> SymInt[][]
  body: "[tensor.shape for tensor in tensors]"

- name: to_args_scalartypes(Tensor[] tensors) -> ScalarType[]
  body: "[tensor.dtype for tensor in tensors]"

- name: _in_domains(Tensor[] gradients, ScalarType[] dtypes) -> Tensor[]
  body: "[_in_domain(gradients[at], dtypes[at]) for at in range(len(dtypes))]"

- name: _reshaped(Tensor[] tensors, SymInt[][] shapes) -> Tensor[]
  body: "[tensors[at].reshape(shapes[at]) for at in range(len(shapes))]"

- name: cat_tensors_backward(Tensor grad, SymInt[][] shapes, ScalarType[] dtypes, int dim) -> Tensor[]
  doc: "`cat` skips a tensor of shape `[0]`, whatever `dim` and the other shapes are."
  body: >
    _in_domains(
      _reshaped(
        [grad] * len(shapes) if grad.numel() == 0
        else grad.split_with_sizes([shape[0 if len(shape) == 1 else dim] for shape in shapes], dim),
        shapes
      ),
      dtypes
    )

- name: cat_jvp(Tensor[] tensors, int dim, *, Tensor[] tangents) -> Tensor
  body: cat(tangents, dim)

- name: stack_tensors_backward(Tensor grad, int dim, ScalarType[] dtypes) -> Tensor[]
  body: _in_domains(grad.unbind(dim), dtypes)

- name: stack_jvp(Tensor[] tensors, int dim, *, Tensor[] tangents) -> Tensor
  body: stack(tangents, dim)

- name: block_diag_backward(Tensor grad, SymInt[][] shapes, ScalarType[] dtypes) -> Tensor[]
  doc: A vector is one row, and a number one element.
  body: >
    _in_domains(
      _reshaped(
        _diagonal_blocks(
          grad.split_with_sizes([shape[0] if len(shape) == 2 else 1 for shape in shapes], 0),
          [shape[-1] if len(shape) > 0 else 1 for shape in shapes]
        ),
        shapes
      ),
      dtypes
    )

- name: _diagonal_blocks(Tensor[] bands, SymInt[] widths) -> Tensor[]
  body: "[bands[at].split_with_sizes(widths, 1)[at] for at in range(len(widths))]"

- name: block_diag_jvp(Tensor[] tensors, *, Tensor[] tangents) -> Tensor
  body: torch.block_diag(tangents)
