# Each forward is also plain Python, which autograd then judges.
# `index` is drawn below N, `target` below D with some ignored, and `scale` above 0.5.
namespace: second
derive: true
ops:
  # Each of these is one kernel's work in every direction.
  - name: rms_norm(Tensor input, Tensor weight, Tensor? bias=None, float eps=0.01) -> Tensor
    forward: |
      hidden = input * torch.rsqrt(input.pow(2).mean(-1, keepdim=True) + eps) * weight
      return hidden if bias is None else hidden + bias
    shapes: {input: [..., D], weight: [D], bias: [D]}

  - name: gated(Tensor gate, Tensor up) -> Tensor
    forward: F.silu(gate) * up
    shapes: {gate: [..., D], up: [..., D]}

  - name: radial_basis(Tensor scale, Tensor frequencies) -> Tensor
    forward: torch.sin(scale[:, None] * frequencies) / scale[:, None]
    shapes: {scale: [N], frequencies: [D]}

  - name: kernel_sum(Tensor points, Tensor sources, Tensor weight) -> Tensor
    forward: ((-(points[:, None] - sources[None]).square().sum(-1)).exp() * weight).sum(1)
    shapes: {points: [N, 3], sources: [D, 3], weight: [D]}

  - name: directions(Tensor points) -> Tensor
    forward: points * (points.square().sum(-1, keepdim=True) + 0.1).rsqrt()
    shapes: {points: [..., 3]}

  - name: springs(Tensor points, Tensor index) -> Tensor
    forward: ((points[index] - points).square().sum(-1) + 0.1).sqrt().sum()
    shapes: {points: [N, 3], index: [N]}

  - name: capped_loss(Tensor input, Tensor target) -> Tensor
    forward: F.cross_entropy(3 * (input / 3).tanh(), target)
    shapes: {input: [N, D], target: [N]}

  # Backward reads the result.
  - name: soft_maximum(Tensor input) -> Tensor
    forward: (input / 0.3).logsumexp(-1)
    shapes: {input: [..., D]}

  # The second result has an infinite slope wherever the input is negative.
  - name: two_results(Tensor input, Tensor other) -> (Tensor, Tensor)
    forward: (input * other).sin(), (input * (input > 0)).sqrt() * other
    shapes: {input: [N, D], other: [N, D]}

  - name: with_scale(Tensor input, Tensor? bias=None) -> (Tensor, Tensor)
    forward: |
      scale = torch.rsqrt(input.square().mean(-1, keepdim=True) + 0.1)
      hidden = input * scale if bias is None else input * scale + bias
      return hidden.tanh(), scale.squeeze(-1)
    shapes: {input: [N, D], bias: [D]}

  - name: masked_logarithm(Tensor input) -> Tensor
    forward: torch.where(input > 0, input.log() * input, input.exp())
    shapes: {input: [...]}

  # Its second derivative is not symmetric.
  - name: half_detached(Tensor input, Tensor other) -> Tensor
    forward: input.sin() * (input * other).detach().cos() * other
    shapes: {input: [...], other: [...]}

  # Its arguments have the names that a private op would choose.
  - name: clashing(Tensor grad_result, Tensor like_result, int wants_like_result=2) -> Tensor
    forward: (grad_result.exp() + like_result).roll(1, 0) ** wants_like_result
    shapes: {grad_result: [N, D], like_result: [D]}

  # These have a loop, or ATen's calls between their kernels.
  - name: two_layers(Tensor input, Tensor first, Tensor second) -> Tensor
    forward: (F.silu(input @ first) * input.sum(-1, keepdim=True)) @ second
    shapes: {input: [N, D], first: [D, D], second: [D, D]}

  - name: blurred(Tensor input, Tensor window) -> Tensor
    forward: F.conv1d(input.tanh() * input, window, padding=1).sigmoid().square()
    shapes: {input: [2, N, D], window: [2, N, 3]}

  - name: attending(Tensor input, Tensor other) -> Tensor
    forward: F.scaled_dot_product_attention(input.tanh() * input, other, other.sin() * other)
    shapes: {input: [2, N, D], other: [2, N, D]}

  - name: recurrent(Tensor input, Tensor other) -> Tensor
    forward: |
      state, states = torch.zeros_like(input[0]), []
      for row in input.unbind(0):
          state = (state * other + row).tanh()
          states.append(state)
      return torch.stack(states)
    shapes: {input: [N, D], other: [D]}

  - name: solved(Tensor matrix, Tensor input, Tensor other) -> Tensor
    forward: torch.linalg.inv(matrix + 9 * torch.eye(5, dtype=matrix.dtype)).sum() * input.sin().exp() + other.cos() * other
    shapes: {matrix: [5, 5], input: [D], other: [D]}

  - name: dropped(Tensor input) -> Tensor
    forward: F.dropout(input.sin() * input, 0.4).tanh() * input
    shapes: {input: [N, D]}

  - name: by_hand(Tensor input, Tensor other) -> Tensor
    forward: (input * other).sin()
    input: grad * (input * other).cos() * other
    other: grad * (input * other).cos() * input
    shapes: {input: [N, D], other: [D]}

  - name: undeclared(Tensor gate, Tensor up) -> Tensor
    forward: F.silu(gate) * up

  # It has the name that a private op would choose.
  - name: gated_derivatives(Tensor input) -> Tensor
    forward: input.sin()
