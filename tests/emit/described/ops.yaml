# One op for each answer that `derivgen explain` can give.
helpers:
  - name: cosine(Tensor input) -> Tensor
    python: torch:cos
    fake: empty_like(input)

  - name: unshaped_sine(Tensor input) -> Tensor
    python: torch:sin

  - name: sorted_with_places(Tensor input) -> (Tensor, Tensor)
    python: torch:sort

ops:
  - name: product(Tensor input, Tensor other) -> Tensor
    doc: Multiplies.
    forward: input * other
    complex: true
    input: grad * other.conj()
    other: grad * input.conj()
    result: input_t * other_p + input_p * other_t

  - name: total(Tensor input) -> Tensor
    forward: input.sum()
    autocast: float32
    input: grad.expand(input.shape)
    result: auto_linear

  - name: half_done(Tensor input, Tensor other) -> Tensor
    forward: input * other
    input: grad * other
    result: input_t * other_p

  - name: not_begun(Tensor input) -> Tensor
    forward: input.exp()
    input: not_implemented("not_begun")

  - name: opaque_forward(Tensor input) -> Tensor
    forward: unshaped_sine(input)
    input: grad * input.cos()
    result: auto_element_wise

  - name: opaque_backward(Tensor input) -> Tensor
    forward: input.sin()
    let:
      slope: cosine(input)
    input: grad * slope

  - name: opaque_pair(Tensor input) -> Tensor
    forward: input.sin()
    input: sorted_with_places(grad)[0]

  - name: opaque_for_one(Tensor input, Tensor other) -> Tensor
    forward: input.sin() + other.sin()
    input: grad * cosine(input)
    other: grad * other.cos()

  - name: opaque_constant(Tensor input) -> Tensor
    forward: input.sin()
    input: grad * cosine(input).detach()

  - name: with_hidden(Tensor input) -> (Tensor output, Tensor slope)
    forward: (input.sin(), input.cos())
    hidden: slope
    input: grad * slope

  - name: calls_unfinished(Tensor input) -> Tensor
    forward: input.exp()
    input: grad * not_begun(input)

  - name: scale_(Tensor(a!) input, Tensor other) -> Tensor(a!)
    forward: input.mul_(other)
    input: grad * other
    other: grad * input

  - name: flattened(Tensor(a) input) -> Tensor(a)
    forward: input.view([-1])
    input: grad.reshape(input.shape)
