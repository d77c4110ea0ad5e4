# Forwards from several fields, with the shapes that they are called with.
namespace: shaped
derive: true

helpers:
  - name: half_turn(Tensor x) -> Tensor
    body: torch.cat([-x[..., x.shape[-1] // 2:], x[..., :x.shape[-1] // 2]], -1)

ops:
  # Layout

  - name: rotary(Tensor q, Tensor k, Tensor cos, Tensor sin) -> (Tensor, Tensor)
    let:
      c: cos.unsqueeze(1)
      s: sin.unsqueeze(1)
    forward: (q * c + half_turn(q) * s, k * c + half_turn(k) * s)
    shapes: {q: [B, H, T, D], k: [B, G, T, D], cos: [1, T, D], sin: [1, T, D]}

  - name: rotary_interleaved(Tensor x, Tensor cos, Tensor sin) -> Tensor
    let:
      even: x[..., 0::2]
      odd: x[..., 1::2]
    forward: torch.stack([even * cos - odd * sin, odd * cos + even * sin], -1).flatten(-2)
    shapes: {x: [B, T, D], cos: [T, H], sin: [T, H]}

  - name: packed_swiglu(Tensor gate_up) -> Tensor
    let:
      gate, up: gate_up.chunk(2, dim=-1)
    forward: F.silu(gate) * up
    shapes: {gate_up: [..., D]}

  - name: lstm_cell(Tensor gates, Tensor c) -> (Tensor, Tensor)
    let:
      i, f, g, o: gates.chunk(4, 1)
      cell: f.sigmoid() * c + i.sigmoid() * g.tanh()
    forward: (o.sigmoid() * cell.tanh(), cell)
    shapes: {gates: [B, G], c: [B, H]}

  - name: group_norm_silu(Tensor x, Tensor weight, Tensor bias) -> Tensor
    forward: F.silu(F.group_norm(x, 32, weight, bias))
    shapes: {x: [N, C, H, W], weight: [C], bias: [C]}

  - name: batch_norm_relu(Tensor x, Tensor weight, Tensor bias) -> Tensor
    let:
      centered: x - x.mean([0, 2, 3], keepdim=True)
      scale: (centered.square().mean([0, 2, 3], keepdim=True) + 1e-5).rsqrt()
    forward: (centered * scale * weight[:, None, None] + bias[:, None, None]).relu()
    shapes: {x: [N, C, H, W], weight: [C], bias: [C]}

  - name: modulated_norm(Tensor x, Tensor shift, Tensor scale) -> Tensor
    forward: F.layer_norm(x, x.shape[-1:]) * (1 + scale[:, None]) + shift[:, None]
    shapes: {x: [B, T, D], shift: [B, D], scale: [B, D]}

  - name: standardize_columns(Tensor x, Tensor weight) -> Tensor
    forward: (x - x.mean(0)) / (x.std(0) + 1e-5) * weight
    shapes: {x: [N, D], weight: [D]}

  - name: dice_loss(Tensor logits, Tensor truth) -> Tensor
    let:
      shares: logits.softmax(1)
    forward: 1 - (2 * (shares * truth).sum([2, 3]) / ((shares + truth).sum([2, 3]) + 1)).mean()
    shapes: {logits: [N, C, H, W], truth: [N, C, H, W]}

  # Small last dimensions

  - name: quaternion_product(Tensor a, Tensor b) -> Tensor
    let:
      aw, ax, ay, az: a.unbind(-1)
      bw, bx, by, bz: b.unbind(-1)
    forward: >
      torch.stack([aw * bw - ax * bx - ay * by - az * bz, aw * bx + ax * bw + ay * bz - az * by,
      aw * by - ax * bz + ay * bw + az * bx, aw * bz + ax * by - ay * bx + az * bw], -1)
    shapes: {a: [N, 4], b: [N, 4]}

  - name: rotate(Tensor q, Tensor v) -> Tensor
    let:
      twice: 2 * torch.cross(q[:, 1:], v, dim=-1)
    forward: v + q[:, :1] * twice + torch.cross(q[:, 1:], twice, dim=-1)
    shapes: {q: [N, 4], v: [N, 3]}

  - name: splat_covariance(Tensor quat, Tensor scale) -> Tensor
    let:
      w, x, y, z: F.normalize(quat, dim=-1).unbind(-1)
      rotation: >
        torch.stack([1 - 2 * (y * y + z * z), 2 * (x * y - w * z), 2 * (x * z + w * y),
        2 * (x * y + w * z), 1 - 2 * (x * x + z * z), 2 * (y * z - w * x), 2 * (x * z - w * y),
        2 * (y * z + w * x), 1 - 2 * (x * x + y * y)], -1).reshape(-1, 3, 3)
      stretched: rotation * scale[:, None, :]
    forward: stretched @ stretched.transpose(-1, -2)
    shapes: {quat: [N, 4], scale: [N, 3]}

  - name: splat_project(Tensor mean, Tensor cov, float focal=500.0) -> (Tensor, Tensor)
    let:
      x, y, z: mean.unbind(-1)
      zero: torch.zeros_like(z)
      jacobian: >
        torch.stack([focal / z, zero, -focal * x / z**2, zero, focal / z, -focal * y / z**2], -1)
        .reshape(-1, 2, 3)
    forward: (focal * mean[:, :2] / z[:, None], torch.einsum("nij,njk,nlk->nil", jacobian, cov, jacobian))
    shapes: {mean: [N, 3], cov: [N, 3, 3]}

  - name: harmonics(Tensor dirs, Tensor coefficients) -> Tensor
    let:
      x, y, z: F.normalize(dirs, dim=-1).unbind(-1)
      basis: >
        torch.stack([torch.full_like(x, 0.2821), -0.4886 * y, 0.4886 * z, -0.4886 * x,
        1.0925 * x * y, -1.0925 * y * z, 0.3154 * (3 * z * z - 1), -1.0925 * x * z,
        0.5463 * (x * x - y * y)], -1)
    forward: (basis[..., None] * coefficients).sum(-2)
    shapes: {dirs: [N, 3], coefficients: [N, K, 3]}

  - name: unit_vectors(Tensor x) -> Tensor
    forward: F.normalize(x, dim=-1)
    shapes: {x: [..., 3]}

  # Neighbours

  - name: wave_step(Tensor u, Tensor before, Tensor speed) -> Tensor
    let:
      middle: u[1:-1, 1:-1]
      laplacian: u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * middle
    forward: 2 * middle - before[1:-1, 1:-1] + speed[1:-1, 1:-1] * laplacian
    shapes: {u: [H, W], before: [H, W], speed: [H, W]}

  - name: total_variation(Tensor x) -> Tensor
    forward: x.diff(dim=-1).abs().mean() + x.diff(dim=-2).abs().mean()
    shapes: {x: [N, H, W]}

  - name: burgers_step(Tensor u, float dt=0.01) -> Tensor
    let:
      left: u.roll(1, -1)
      right: u.roll(-1, -1)
    forward: u + dt * (0.1 * (left + right - 2 * u) - 0.5 * u * (right - left))
    shapes: {u: [N, L]}

  - name: token_shift(Tensor x, Tensor mix) -> Tensor
    forward: x + (F.pad(x, (0, 0, 1, -1)) - x) * mix.sigmoid()
    shapes: {x: [B, T, D], mix: [D]}

  - name: volume_weights(Tensor density, Tensor step) -> Tensor
    let:
      alpha: 1 - (-density.square() * step.abs()).exp()
      passed: torch.cat([torch.ones_like(alpha[:, :1]), 1 - alpha[:, :-1] + 1e-10], -1)
    forward: alpha * passed.cumprod(-1)
    shapes: {density: [N, L], step: [N, L]}

  - name: decayed_sum(Tensor x, Tensor gate) -> Tensor
    let:
      weight: F.softplus(gate)
    forward: (x * weight).cumsum(1) / weight.cumsum(1)
    shapes: {x: [B, T, D], gate: [B, T, D]}

  # Pairs

  - name: kernel_sum(Tensor x, Tensor y, Tensor weight) -> Tensor
    forward: ((-(x[:, None] - y[None]).square().sum(-1)).exp() * weight).sum(1)
    shapes: {x: [N, 3], y: [M, 3], weight: [M]}

  - name: lennard_jones(Tensor position) -> Tensor
    let:
      squared: >
        (position[:, None] - position[None]).square().sum(-1)
        + torch.eye(position.shape[0], dtype=position.dtype, device=position.device) * 1e9
      sixth: squared.reciprocal() ** 3
    forward: 2 * (sixth * sixth - sixth).sum()
    shapes: {position: [N, 3]}

  - name: chamfer(Tensor x, Tensor y) -> Tensor
    let:
      squared: (x[:, None] - y[None]).square().sum(-1)
    forward: squared.min(1).values.mean() + squared.min(0).values.mean()
    shapes: {x: [N, 3], y: [M, 3]}

  - name: soft_minimum(Tensor x, Tensor y, Tensor potential) -> Tensor
    forward: -(potential - (x[:, None] - y[None]).square().sum(-1)).logsumexp(1)
    shapes: {x: [N, 3], y: [M, 3], potential: [M]}

  - name: mixture(Tensor x, Tensor mean, Tensor scale) -> Tensor
    forward: (-((x[:, None] - mean) * scale).square().mean(-1)).logsumexp(-1)
    shapes: {x: [N, D], mean: [M, D], scale: [M, D]}

  # Indices

  - name: message_passing(Tensor x, Tensor source, Tensor target, Tensor weight) -> Tensor
    forward: torch.zeros_like(x).index_add(0, target, x.index_select(0, source) * weight[:, None])
    shapes: {x: [N, D], source: [E], target: [E], weight: [E]}

  - name: springs(Tensor position, Tensor first, Tensor second, Tensor rest) -> Tensor
    forward: ((position[first] - position[second]).norm(dim=-1) - rest).square().sum()
    shapes: {position: [N, 3], first: [E], second: [E], rest: [E]}

  - name: several_picks(Tensor logits, Tensor index) -> Tensor
    forward: logits.log_softmax(-1).gather(-1, index)
    shapes: {logits: [N, V], index: [N, K]}
