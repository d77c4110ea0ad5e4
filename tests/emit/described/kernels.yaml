namespace: covered
derive: true
ops:
  - name: project(Tensor input, Tensor weight, Tensor bias) -> Tensor
    forward: (input @ weight + bias).tanh().sort(-1).values.exp()
    shapes: {input: [N, D], weight: [D, H], bias: [H]}

  - name: turn(Tensor points, Tensor? scale=None, int shift=1, float gain=2.0) -> Tensor
    forward: (points.roll(shift, -1) * gain).sin() * (points if scale is None else scale)
    shapes: {points: [N, 3]}

  - name: packed(Tensor input) -> Tensor
    let:
      gate, value: input.chunk(2, -1)
    forward: F.silu(gate) * value

  - name: shares(Tensor input, int dim=-1, bool squares=False) -> Tensor
    forward: (input * input).sum(dim).log() if squares else input.exp() / input.exp().sum(dim, True)

  - name: labelled(Tensor input, Tensor target) -> Tensor
    forward: F.cross_entropy(input.tanh(), target)

  - name: normalized(Tensor input) -> Tensor
    forward: input * (input.square().mean(-1, keepdim=True) + 1).rsqrt()
    shapes: [{input: [..., D]}, {input: [N, 3]}]

  - name: lone(Tensor input) -> Tensor
    forward: input.exp()
