derive: true

ops:
  # Elements of the result share memory.
  - name: row_mean(Tensor input) -> Tensor
    forward: input.mean(-1, keepdim=True).sigmoid().expand_as(input)
  - name: windows(Tensor input) -> Tensor
    forward: input.sin().unfold(-1, 2, 1)
  - name: grid(Tensor input) -> (Tensor, Tensor)
    forward: (input[:1].sin().expand_as(input), input[:, :1].cos().expand_as(input))
  - name: pooled(Tensor input) -> Tensor
    forward: input.mean(-1, keepdim=True).expand_as(input)
    input: grad
    result: input_t
  - name: each(Tensor first, Tensor second) -> (Tensor, Tensor)
    forward: (first.sin(), second.cos())
  - name: repeated(Tensor(a) input) -> Tensor(a)
    forward: input.expand([3, -1])

  # The formula gives a tangent that another tensor has.
  - name: shifted(Tensor input) -> Tensor
    forward: input + 1
  - name: flat(Tensor input) -> Tensor
    forward: (input + 1).flatten()
  - name: twins(Tensor input) -> (Tensor, Tensor)
    forward: (input * 2, input * 2 + 1)
