namespace: fastnorm

ops:
  - name: rms_norm(Tensor input, Tensor weight, float eps=1e-6) -> Tensor
    forward: input * (input.square().mean(-1, keepdim=True) + eps).rsqrt() * weight
    shapes: {input: [..., D], weight: [D]}
    derive: true
