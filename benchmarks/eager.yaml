# Forwards that shaped.yaml has no like of, for the comparison with eager mode.
namespace: eager
derive: true

ops:
  # Element-wise

  - name: silu_product(Tensor gate, Tensor up) -> Tensor
    forward: F.silu(gate) * up

  - name: spelt_gelu(Tensor x) -> Tensor
    forward: 0.5 * x * (1.0 + torch.tanh(math.sqrt(2.0 / math.pi) * (x + 0.044715 * torch.pow(x, 3.0))))

  - name: smooth_elu(Tensor x) -> Tensor
    forward: torch.where(x > 0, F.softplus(x) - 0.693, x.expm1() / 2)

  - name: spiking_step(Tensor x, Tensor membrane, float decay=0.9) -> (Tensor, Tensor)
    let:
      charged: decay * membrane + x
      soft: torch.atan(math.pi * (charged - 1)) / math.pi
      fired: (charged > 1).to(x.dtype) + (soft - soft.detach())
    forward: (fired, charged - fired.detach())

  - name: kepler_step(Tensor mean, Tensor eccentricity) -> Tensor
    let:
      first: mean + eccentricity * mean.sin() / (2 - eccentricity.tanh() * mean.cos())
    forward: first - (first - eccentricity * first.sin() - mean) / (2 - eccentricity.tanh() * first.cos())

  # Rows

  - name: rms_norm(Tensor x, Tensor weight, float eps=1e-5) -> Tensor
    let:
      wide: x.to(torch.float32)
      normalized: wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + eps)
    forward: weight * normalized.to(x.dtype)
    shapes: {x: [N, D], weight: [D]}

  - name: layer_norm(Tensor x, Tensor weight, Tensor bias, float eps=1e-5) -> Tensor
    let:
      centered: x - x.mean(-1, keepdim=True)
    forward: centered * (centered.square().mean(-1, keepdim=True) + eps).rsqrt() * weight + bias
    shapes: {x: [N, D], weight: [D], bias: [D]}

  - name: unit_length(Tensor x) -> Tensor
    forward: x / x.norm(2, [-1], True).clamp(min=1e-12)

  - name: capped_softmax(Tensor x) -> Tensor
    forward: ((x / 30).tanh() * 30).softmax(-1)

  # Losses

  - name: next_token_loss(Tensor logits, Tensor labels) -> Tensor
    let:
      shifted: logits[:, :-1].float().flatten(0, 1)
    forward: F.cross_entropy(shifted, labels)
    shapes: {logits: [2, 65, 32768], labels: [128]}

  - name: picked_log_share(Tensor logits, Tensor index) -> Tensor
    forward: logits.log_softmax(-1).gather(-1, index.unsqueeze(-1)).squeeze(-1)
    shapes: {logits: [2, 64, 32768], index: [2, 64]}

  - name: clipped_policy_loss(Tensor logits, Tensor index, Tensor advantage) -> Tensor
    let:
      picked: (logits[:, :-1] / 0.9).log_softmax(-1).gather(-1, index.unsqueeze(-1)).squeeze(-1)
      ratio: (picked + 11).exp()
    forward: -torch.min(ratio * advantage[:, None], ratio.clamp(0.8, 1.2) * advantage[:, None]).mean()
    shapes: {logits: [2, 65, 32768], index: [2, 64], advantage: [2]}

  - name: z_loss(Tensor logits, Tensor target) -> Tensor
    let:
      log_total: logits.logsumexp([-1])
      picked: logits.gather(-1, target.unsqueeze(-1)).squeeze(-1)
    forward: (log_total - picked + 1e-4 * log_total.square()).mean()
    shapes: {logits: [N, V], target: [N]}

  - name: focal_loss(Tensor logits, Tensor share) -> Tensor
    let:
      miss: share * (1 - logits.sigmoid()) + (1 - share) * logits.sigmoid()
    forward: (miss.square() * (F.softplus(logits) - share * logits)).mean()

  - name: distillation(Tensor student, Tensor teacher) -> Tensor
    let:
      log_teacher: teacher.log_softmax(-1)
    forward: (log_teacher.exp() * (log_teacher - student.log_softmax(-1))).sum(-1).mean()

  # Heavy calls

  - name: linear_loss(Tensor hidden, Tensor weight, Tensor target) -> Tensor
    forward: F.cross_entropy(F.linear(hidden, weight), target)
    shapes: {hidden: [512, 128], weight: [8192, 128], target: [512]}

  - name: feed_forward(Tensor x, Tensor first, Tensor second) -> Tensor
    forward: F.linear(F.gelu(F.linear(x, first)), second)
    shapes: {x: [1024, 256], first: [1024, 256], second: [256, 1024]}

  - name: causal_attention(Tensor q, Tensor k, Tensor v) -> Tensor
    forward: F.scaled_dot_product_attention(q, k, v, is_causal=True)
    shapes: {q: [1, 4, 1024, 64], k: [1, 4, 1024, 64], v: [1, 4, 1024, 64]}

  - name: capped_attention(Tensor q, Tensor k, Tensor v) -> Tensor
    let:
      place: torch.arange(q.shape[-2], device=q.device)
      scores: (q @ k.transpose(-1, -2) * q.shape[-1] ** -0.5 / 50).tanh() * 50
    forward: scores.masked_fill(place[None, :] > place[:, None], float("-inf")).softmax(-1) @ v
    shapes: {q: [1, 4, 1024, 64], k: [1, 4, 1024, 64], v: [1, 4, 1024, 64]}

  - name: convolution_relu(Tensor x, Tensor weight, Tensor bias) -> Tensor
    forward: F.conv2d(x, weight, bias, padding=1).relu()
    shapes: {x: [8, 32, 56, 56], weight: [32, 32, 3, 3], bias: [32]}

  - name: log_space_recurrence(Tensor hidden, Tensor gate) -> Tensor
    let:
      total: (-F.softplus(gate)).cumsum(1)
      log_value: -F.softplus(-gate) - F.softplus(-hidden)
    forward: (total + (log_value - total).logcumsumexp(1)).exp()
    shapes: {hidden: [4, 256, 256], gate: [4, 256, 256]}
