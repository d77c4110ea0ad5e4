namespace: overhead

helpers:
  - name: product(Tensor input, Tensor other) -> Tensor
    python: benchmarks.kernels:product
    fake: empty_like(input)
  - name: product_backward(Tensor grad, Tensor input, Tensor other) -> (Tensor, Tensor)
    python: benchmarks.kernels:product_backward
    fake: (empty_like(input), empty_like(other))

ops:
  - name: multiply_by_kernels(Tensor input, Tensor other) -> Tensor
    forward: product(input, other)
    input, other: product_backward(grad_output, input, other)

  - name: multiply(Tensor input, Tensor other) -> Tensor
    forward: input * other
    input: grad_output * other
    other: grad_output * input
    result: input_t * other_p + input_p * other_t
