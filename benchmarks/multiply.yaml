namespace: overhead

ops:
  - name: multiply(Tensor input, Tensor other) -> Tensor
    forward: input * other
    input: grad_output * other
    other: grad_output * input
    result: input_t * other_p + input_p * other_t
