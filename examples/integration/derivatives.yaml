namespace: fastops

ops:
  - name: reverse_cumsum(Tensor input, int dim=-1) -> Tensor
    forward: input.flip(dim).cumsum(dim).flip(dim)
    input: grad_output.cumsum(dim)
