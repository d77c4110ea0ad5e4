namespace: fastops

ops:
  - name: soft_cap(Tensor input, float cap=30.0) -> Tensor
    forward: (input / cap).tanh() * cap
    input: grad_output * (1 - (result / cap).square())
