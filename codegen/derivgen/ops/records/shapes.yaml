# Views, splits, joins and padding.
view:
  also: [reshape, flatten, unflatten, ravel, squeeze, _reshape_alias, _reshape_copy,
    view_copy, squeeze_copy]
  linear: self
  rule:
    self: grad.reshape(self.shape)
  loop:
    view: reshape(self, size)
    reshape: reshape(self, shape)
    flatten: flatten(self, start_dim, end_dim)
    unflatten: unflatten(self, dim, sizes)
    ravel: contiguous(flatten(self))
    squeeze: squeeze(self, dim)
_unsafe_view:
  also: [atleast_1d, atleast_2d, atleast_3d]
  linear: self
  view: true
  rule:
    self: grad.reshape(self.shape)
  loop:
    _unsafe_view: reshape(self, size)
    atleast_1d: at_least(self, 1)
    atleast_2d: at_least(self, 2)
view_copy.dtype:
  constant: true
atleast_1d.Sequence:
  also: [atleast_2d.Sequence, atleast_3d.Sequence]
  linear: tensors
  view: true
  rule:
    tensors: grads[i].reshape(tensors[i].shape)
view_as:
  also: [reshape_as]
  linear: self
  shape_only: [other]
  body: self.reshape(other.shape)
  loop: body
unsqueeze:
  also: [unsqueeze_copy]
  linear: self
  rule:
    self: grad.squeeze(dim)
  loop:
    unsqueeze: unsqueeze(self, dim)
expand:
  also: [broadcast_to, expand_copy]
  linear: self
  rule:
    self: grad.sum_to_size(self.shape)
  loop:
    expand: expand(self, size)
    broadcast_to: expand(self, size)
expand_as:
  linear: self
  shape_only: [other]
  body: self.expand(other.shape)
  loop: body
sum_to_size:
  linear: self
  view: true
  rule:
    self: grad.expand(self.shape)
  loop: sum_to(self, size)
broadcast_tensors:
  linear: tensors
  view: true
  rule:
    tensors: grads[i].sum_to_size(tensors[i].shape)
view_as_real:
  also: [view_as_real_copy]
  linear: self
  gives: real
  rule:
    self: complex(grad[..., 0], grad[..., 1])
view_as_complex:
  also: [view_as_complex_copy]
  linear: self
  gives: complex
  widens_tangent: [self]
  rule:
    self: view_as_real(grad.resolve_conj())

t:
  also: [t_copy]
  linear: self
  rule:
    self: grad.t()
  loop:
    t: self if len(self.shape) < 2 else permute(self, (1, 0))
numpy_T:
  linear: self
  body: self.permute([self.ndim - 1 - d for d in range(self.ndim)])
  loop: body
matrix_H:
  linear: self
  body: self.t().conj()
mT:
  linear: self
  rule:
    self: grad.mT
  loop: transpose(self, -2, -1)
mH:
  also: [adjoint]
  linear: self
  rule:
    self: grad.mH
  loop: transpose(self, -2, -1)
transpose:
  also: [swapdims, transpose_copy]
  linear: self
  rule:
    self: grad.transpose(dim0, dim1)
  loop: transpose(self, dim0, dim1)
swapaxes:
  linear: self
  body: self.transpose(axis0, axis1)
  loop: body
permute:
  also: [permute_copy]
  linear: self
  rule:
    self: grad.movedim(range(len(dims)), dims)
  loop:
    permute: permute(self, dims)
movedim:
  also: [moveaxis]
  linear: self
  rule:
    self: grad.movedim(destination, source)
  loop: movedim(self, source, destination)
flip:
  kind: same_shape
  linear: self
  rule:
    self: grad.flip(dims)
  loop: flip(self, dims)
fliplr:
  kind: same_shape
  linear: self
  body: self.flip([1])
  loop: body
flipud:
  kind: same_shape
  linear: self
  body: self.flip([0])
  loop: body
roll:
  kind: same_shape
  linear: self
  rule:
    self: grad.roll([-shift for shift in shifts], dims)
  loop: roll(self, shifts, dims)
rot90:
  linear: self
  rule:
    self: grad.rot90(-k, dims)
pixel_shuffle:
  linear: self
  rule:
    self: pixel_unshuffle(grad, upscale_factor)
  accepts: upscale_factor > 0
  body: >
    self.unflatten(-3, [-1, upscale_factor, upscale_factor]).movedim([-4, -3], [-3, -1])
    .flatten(-4, -3).flatten(-2)
  loop: formatted(body, self)
pixel_unshuffle:
  linear: self
  rule:
    self: pixel_shuffle(grad, downscale_factor)
  accepts: downscale_factor > 0
  body: >
    self.unflatten(-1, [-1, downscale_factor]).unflatten(-3, [-1, downscale_factor])
    .movedim([-3, -1], [-4, -3]).flatten(-5, -3)
  loop: formatted(body, self)
channel_shuffle:
  also: [native_channel_shuffle]
  kind: same_shape
  linear: self
  body: self.unflatten(1, [groups, self.size(1) // groups]).transpose(1, 2).flatten(1, 2)

select:
  also: [select_copy]
  linear: self
  rule:
    self: select_backward(grad, self.shape, dim, index)
  loop:
    select: select(self, dim, index)
slice:
  also: [slice_copy]
  linear: self
  rule:
    self: >
      slice_backward(grad, self.shape, dim, start.value_or(0), end.value_or(self.size(dim)),
      step)
  loop:
    slice: sliced(self, dim, start, end, step)
narrow:
  also: [narrow_copy]
  linear: self
  rule:
    let:
      first: start + self.size(dim) if start < 0 else start
    self: slice_backward(grad, self.shape, dim, first, first + length, 1)
  loop:
    narrow: narrow(self, dim, start, length)
narrow.Tensor:
  linear: self
  body: self.narrow(dim, int(start), length)
unfold:
  also: [unfold_copy]
  linear: self
  rule:
    self: unfold_backward(grad, self.shape, dimension, size, step)
as_strided:
  also: [as_strided_copy]
  # A tangent need not be laid out as its value is.
  nearly_linear: true
  rule:
    let:
      first: storage_offset.value_or(self.storage_offset()) - self.storage_offset()
      positions: arange(self.numel(), device=self.device).as_strided(size, stride, first)
    self: >
      grad.new_zeros(self.shape).put(positions, grad, True) if self.is_contiguous()
      else not_implemented("as_strided", "its input is not contiguous")
diagonal:
  also: [diagonal_copy]
  linear: self
  rule:
    self: diagonal_backward(grad, self.shape, offset, dim1, dim2)
  loop:
    diagonal: diagonal(self, offset, dim1, dim2)
linalg_diagonal:
  linear: A
  body: A.diagonal(offset, dim1, dim2)
diag_embed:
  linear: self
  rule:
    self: grad.diagonal(offset, dim1, dim2)
diag:
  linear: self
  body: self.diag_embed(diagonal) if self.ndim == 1 else self.diagonal(diagonal)
diagflat:
  linear: self
  body: self.flatten().diag_embed(offset)
tril:
  kind: same_shape
  linear: self
  rule:
    self: grad.tril(diagonal)
  loop: triangle(self, diagonal, -1)
triu:
  kind: same_shape
  linear: self
  rule:
    self: grad.triu(diagonal)
  loop: triangle(self, diagonal, 1)

split:
  also: [split_with_sizes, chunk, tensor_split.sections, split_copy, split_with_sizes_copy]
  linear: self
  rule:
    self: cat(grads, dim)
  loop:
    split: split(self, split_size, dim)
    split_with_sizes: split(self, split_sizes, dim)
    chunk: chunk(self, chunks, dim)
unsafe_split:
  also: [unsafe_split_with_sizes, unsafe_chunk]
  linear: self
  view: true
  rule:
    self: cat(grads, dim)
tensor_split.indices:
  linear: self
  rule:
    let:
      whole: cat(grads, dim)
      positions: cat(arange(self.size(dim), device=self.device).tensor_split(indices))
    # Indices that do not ascend give parts that overlap.
    self: >
      whole if whole.size(dim) == self.size(dim)
      else whole.new_zeros(self.shape).index_add(dim, positions, whole)
tensor_split.tensor_indices_or_sections:
  linear: self
hsplit.int:
  linear: self
  body: self.tensor_split(sections, min(self.ndim - 1, 1))
hsplit.array:
  linear: self
  body: self.tensor_split(indices, min(self.ndim - 1, 1))
vsplit.int:
  linear: self
  body: self.tensor_split(sections, 0)
vsplit.array:
  linear: self
  body: self.tensor_split(indices, 0)
dsplit.int:
  linear: self
  body: self.tensor_split(sections, 2)
dsplit.array:
  linear: self
  body: self.tensor_split(indices, 2)
unbind:
  also: [unbind_copy]
  linear: self
  rule:
    self: stack(grads, dim)
  loop:
    unbind: unbind(self, dim)

cat:
  also: [concat, concatenate]
  linear: tensors
  rule:
    let:
      parts: >
        [grad] * len(tensors) if grad.shape == [0] else grad.split_with_sizes(
        [part.size(dim) if part.ndim == grad.ndim else 0 for part in tensors], dim)
    tensors: as_part(parts[i], tensors[i])
  loop: cat(tensors, dim)
stack:
  also: [_stack]
  linear: tensors
  rule:
    tensors: cast_back(grad.select(dim, i), tensors[i].dtype)
  loop: stack(tensors, dim)
hstack:
  linear: tensors
  body: cat([atleast_1d(part) for part in tensors], 1 if tensors[0].ndim > 1 else 0)
  loop: body
vstack:
  also: [row_stack]
  linear: tensors
  body: cat([atleast_2d(part) for part in tensors], 0)
  loop: body
dstack:
  linear: tensors
  body: cat([atleast_3d(part) for part in tensors], 2)
  loop: body
column_stack:
  linear: tensors
  body: >
    cat([part.reshape([part.numel(), 1] if part.ndim < 2 else part.shape)
    for part in tensors], 1)
  loop: body
pad_sequence:
  body: >
    stack([constant_pad_nd(sequence, [0, 0] * (sequence.ndim - 1)
    + sides(max([other.size(0) for other in sequences]) - sequence.size(0), padding_side),
    padding_value) for sequence in sequences], 0 if batch_first else 1)
block_diag:
  linear: tensors
  rule:
    let:
      heights: "[padded_sizes(part.shape, 2)[0] for part in tensors]"
      widths: "[padded_sizes(part.shape, 2)[1] for part in tensors]"
    tensors: >
      as_part(grad.narrow(0, sum(heights[:i]), heights[i])
      .narrow(1, sum(widths[:i]), widths[i]), tensors[i])
meshgrid:
  linear: tensors
  view: true
  body: "[on_axis(tensors[k], k, tensors) for k in range(len(tensors))]"
meshgrid.indexing:
  linear: tensors
  view: true
  body: >
    [on_axis(tensors[k], k, tensors).transpose(0, 1 if indexing == "xy" and len(tensors) > 1
    else 0) for k in range(len(tensors))]
cartesian_prod:
  linear: tensors
  view: true
  body: >
    tensors[0] if len(tensors) == 1
    else stack([on_axis(tensors[k], k, tensors).flatten() for k in range(len(tensors))], 1)

repeat:
  linear: self
  rule:
    let:
      sizes: padded_sizes(self.shape, len(repeats))
    self: >
      grad.reshape(interleaved(repeats, sizes))
      .sum_to_size(interleaved([1] * len(repeats), sizes)).reshape(self.shape)
  loop: tiled(self, repeats)
tile:
  linear: self
  body: self.repeat(padded_sizes(dims, self.ndim))
  loop: body
repeat_interleave.self_int:
  linear: self
  rule:
    let:
      axis: 0 if dim is None else wrapped(dim, self.ndim)
      sizes: "[self.numel()] if dim is None else self.shape"
    self: >
      grad.reshape(sizes[:axis + 1] + [repeats] + sizes[axis + 1:]).sum(axis + 1).reshape(self.shape)
  loop: repeated(self, repeats, dim)
repeat_interleave.self_Tensor:
  linear: self
  body: >
    (self.flatten() if dim is None else self).index_select(dim.value_or(0),
    torch.repeat_interleave(repeats.expand([self.numel() if dim is None else self.size(dim)]),
    output_size=output_size))

constant_pad_nd:
  linear: self + value
  rule:
    self: constant_pad_nd(grad, [-amount for amount in pad])
  loop: padded(self, pad, value)
_pad_circular:
  linear: self
  body: wrapped_around(wrapped_around(wrapped_around(self, pad, 0), pad, 1), pad, 2)
  loop: body
pad:
  linear: self + value
  body: >
    constant_pad_nd(self, pad, value.value_or(0.0)) if mode == "constant"
    else _pad_circular(self, pad) if mode == "circular"
    else (reflection_pad1d(self, pad) if len(pad) == 2
    else reflection_pad2d(self, pad) if len(pad) == 4 else reflection_pad3d(self, pad))
    if mode == "reflect"
    else replication_pad1d(self, pad) if len(pad) == 2
    else replication_pad2d(self, pad) if len(pad) == 4 else replication_pad3d(self, pad)
  loop: body
