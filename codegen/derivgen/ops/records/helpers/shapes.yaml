- name: wrapped(int dim, int rank) -> int
  body: dim + rank if dim < 0 else dim

- name: padded_sizes(SymInt[] sizes, int rank) -> SymInt[]
  body: "[1] * max(rank - len(sizes), 0) + sizes"

- name: with_rank(Tensor input, int rank) -> Tensor
  doc: Adds leading dimensions of size one, as broadcasting does.
  body: input.reshape(padded_sizes(input.shape, rank))

- name: interleaved(SymInt[] even, SymInt[] odd) -> SymInt[]
  body: >
    [even[k // 2] if remainder(k, 2) == 0 else odd[k // 2] for k in range(2 * len(even))]

- name: resized(Tensor input, SymInt[] sizes) -> Tensor
  doc: Cuts each dimension at its end, or pads it there with zeros.
  body: >
    input if input.shape == sizes
    else input.new_zeros(sizes) if input.numel() == 0
    else input.reshape(sizes) if input.ndim != len(sizes)
    else constant_pad_nd(input, interleaved([0] * len(sizes),
    [sizes[-1 - d] - input.size(-1 - d) for d in range(len(sizes))]))

- name: rows(Tensor input) -> Tensor
  body: atleast_2d(input).flatten(0, -2)

- name: rows_like(Tensor gradient, Tensor input, SymInt length) -> Tensor
  doc: It has no `flatten`, and to ask a gradient for its sizes may make a kernel write out its terms.
  body: gradient.reshape([rows(input).size(0), length])

- name: merged_last(Tensor input, int count) -> Tensor
  doc: A gradient cannot take `flatten` or `unflatten` under `is_grads_batched`.
  body: input.reshape(input.shape[:-count] + [math.prod(input.shape[-count:])])

- name: per_channel(Tensor values, int rank) -> Tensor
  doc: One value for each channel, in a shape that broadcasts along dimension 1.
  body: values.reshape([values.numel()] * min(rank, 1) + [1] * max(rank - 2, 0))

- name: as_part(Tensor gradient, Tensor part) -> Tensor
  doc: A join promotes its parts, and `cat` skips an empty vector whatever its rank.
  body: cast_back(gradient, part.dtype).reshape(part.shape)

- name: on_axis(Tensor vector, int axis, Tensor[] vectors) -> Tensor
  body: >
    vector.reshape([vector.numel()] + [1] * (len(vectors) - 1 - axis))
    .expand([other.numel() for other in vectors])

- name: wrapped_around(Tensor input, SymInt[] pad, int position) -> Tensor
  doc: Circular padding of one dimension, counted from the last. A negative amount cuts.
  body: >
    input if len(pad) <= 2 * position
    else repeated_around(
    input.slice(-1 - position, max(-pad[2 * position], 0),
    input.size(-1 - position) + min(pad[2 * position + 1], 0)),
    -1 - position, max(pad[2 * position], 0), max(pad[2 * position + 1], 0))

- name: repeated_around(Tensor input, int dim, SymInt before, SymInt after) -> Tensor
  body: >
    cat([input.slice(dim, input.size(dim) - before), input, input.slice(dim, 0, after)], dim)

- name: expanded_along(Tensor input, SymInt[] sizes, int dim) -> Tensor
  doc: Broadcasts against `sizes` in every dimension but `dim`.
  body: >
    input.expand([input.size(d) if d == wrapped(dim, input.ndim) or sizes[d] == 1
    else sizes[d] for d in range(input.ndim)])

- name: spread_index(Tensor index, SymInt[] sizes, int dim) -> Tensor
  doc: A vector of positions along `dim`, as the index of a scatter from `sizes`.
  body: >
    index.reshape([]) if len(sizes) == 0
    else index.reshape([-1] + [1] * (len(sizes) - 1 - wrapped(dim, len(sizes)))).expand(sizes)

- name: per_occurrence(Tensor gradient, Tensor indices, SymInt num_rows) -> Tensor
  doc: Divides each row by how often its index occurs.
  body: >
    gradient / indices.new_zeros([num_rows])
    .index_add(0, indices.flatten(), ones_like(indices).flatten())[indices].unsqueeze(-1)

- name: at_least(Tensor input, SymInt[] sizes) -> Tensor
  body: input.expand(infer_size(input.shape, sizes))

- name: as_operand(Tensor gradient, SymInt[] sizes, ScalarType dtype) -> Tensor
  doc: In a product, either side may have been broadcast along any dimension.
  body: >
    cast_back(gradient if gradient.shape == sizes
    else at_least(gradient, sizes).sum_to_size(sizes), dtype)

- name: sides(SymInt amount, str side) -> SymInt[]
  body: '[amount, 0] if side == "left" else [0, amount]'
