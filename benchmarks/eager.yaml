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

  - name: four_layers(Tensor x, Tensor a, Tensor b, Tensor c, Tensor d) -> Tensor
    forward: F.linear(F.linear(F.linear(F.linear(x, a).relu(), b).relu(), c).relu(), d)
    shapes: {x: [8192, 128], a: [128, 128], b: [128, 128], c: [128, 128], d: [128, 128]}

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

  # Other fields

  - name: option_price(Tensor spot, Tensor strike, Tensor volatility, float rate=0.03) -> Tensor
    let:
      spread: volatility.abs() + 0.1
      first: ((spot.square() + 1) / (strike.square() + 1)).log() / spread + (rate + spread.square() / 2) / spread
      second: first - spread
    forward: >
      spot * 0.5 * (1 + (first / math.sqrt(2)).erf())
      - strike * math.exp(-rate) * 0.5 * (1 + (second / math.sqrt(2)).erf())

  - name: haversine(Tensor start, Tensor end) -> Tensor
    let:
      half: (end - start) / 2
      chord: half[:, 0].sin() ** 2 + start[:, 0].cos().abs() * end[:, 0].cos().abs() * half[:, 1].sin() ** 2
    forward: 12742 * torch.atan2(chord.sqrt(), (2.1 - chord).sqrt())
    shapes: {start: [1000000, 2], end: [1000000, 2]}

  - name: box_overlap(Tensor first, Tensor second) -> Tensor
    let:
      low: torch.maximum(first[:, :2], second[:, :2])
      high: torch.minimum(first[:, :2] + first[:, 2:].exp(), second[:, :2] + second[:, 2:].exp())
      common: (high - low).clamp(min=0).prod(-1)
    forward: common / (first[:, 2:].sum(-1).exp() + second[:, 2:].sum(-1).exp() - common)
    shapes: {first: [500000, 4], second: [500000, 4]}

  - name: reaction_diffusion(Tensor u, Tensor v) -> (Tensor, Tensor)
    let:
      reaction: u * v * v
      around_u: u.roll(1, 0) + u.roll(-1, 0) + u.roll(1, 1) + u.roll(-1, 1)
      around_v: v.roll(1, 0) + v.roll(-1, 0) + v.roll(1, 1) + v.roll(-1, 1)
    forward: >
      (u + 0.16 * (around_u - 4 * u) - reaction + 0.035 * (1 - u),
      v + 0.08 * (around_v - 4 * v) + reaction - 0.1 * v)
    shapes: {u: [1024, 1024], v: [1024, 1024]}

  - name: gaussian_divergence(Tensor mean, Tensor log_variance, Tensor noise) -> (Tensor, Tensor)
    forward: >
      (mean + noise * (0.5 * log_variance).exp(),
      -0.5 * (1 + log_variance - mean.pow(2) - log_variance.exp()).sum(-1).mean())

  - name: contrastive_loss(Tensor image, Tensor text) -> Tensor
    let:
      scores: F.normalize(image, dim=-1) @ F.normalize(text, dim=-1).T / 0.07
    forward: (scores.logsumexp(0) + scores.logsumexp(1) - 2 * scores.diagonal()).mean()
    shapes: {image: [2048, 64], text: [2048, 64]}

  - name: correlation(Tensor x, Tensor y) -> Tensor
    let:
      a: x - x.mean(-1, keepdim=True)
      b: y - y.mean(-1, keepdim=True)
    forward: (a * b).sum(-1) / (a.square().sum(-1) * b.square().sum(-1)).sqrt()

  - name: pinball_loss(Tensor forecast, Tensor actual, Tensor level) -> Tensor
    let:
      error: actual[:, None] - forecast
    forward: torch.maximum(level * error, (level - 1) * error).mean()
    shapes: {forecast: [200000, 16], actual: [200000], level: [16]}

  - name: snake(Tensor x, Tensor alpha) -> Tensor
    forward: x + (alpha[:, None] * x).sin().pow(2) / (alpha[:, None].abs() + 0.1)
    shapes: {x: [4, 256, 4096], alpha: [256]}

  - name: log_spectrum(Tensor signal, Tensor window) -> Tensor
    forward: (torch.fft.rfft(signal * window).abs().square() + 1e-3).log()
    shapes: {signal: [4096, 512], window: [512]}

  - name: squeeze_excite(Tensor x, Tensor down, Tensor up) -> Tensor
    forward: x * F.linear(F.linear(x.mean([2, 3]), down).relu(), up).sigmoid()[:, :, None, None]
    shapes: {x: [16, 128, 40, 40], down: [16, 128], up: [128, 16]}

  - name: factorization_machine(Tensor table, Tensor index) -> Tensor
    let:
      rows: F.embedding(index, table)
    forward: 0.5 * (rows.sum(1).square() - rows.square().sum(1)).sum(-1)
    shapes: {table: [50000, 32], index: [4096, 24]}

  - name: negative_binomial(Tensor count, Tensor log_mean, Tensor log_shape) -> Tensor
    let:
      shape: log_shape.exp()
      log_total: torch.logaddexp(log_mean, log_shape)
    forward: >
      (torch.lgamma(count.abs() + shape) - torch.lgamma(shape) + shape * (log_shape - log_total)
      + count.abs() * (log_mean - log_total)).sum(-1)
    shapes: {count: [1024, 1024], log_mean: [1024, 1024], log_shape: [1024]}

  - name: edge_smoothness(Tensor depth, Tensor image) -> Tensor
    let:
      across: (image[..., 1:] - image[..., :-1]).abs().mean(1, keepdim=True)
      down: (image[..., 1:, :] - image[..., :-1, :]).abs().mean(1, keepdim=True)
    forward: >
      ((depth[..., 1:] - depth[..., :-1]).abs() * (-across).exp()).mean()
      + ((depth[..., 1:, :] - depth[..., :-1, :]).abs() * (-down).exp()).mean()
    shapes: {depth: [4, 1, 384, 512], image: [4, 3, 384, 512]}

  - name: affine_coupling(Tensor x, Tensor parameters) -> (Tensor, Tensor)
    let:
      kept, moved: x.chunk(2, -1)
      shift, raw: parameters.chunk(2, -1)
      log_scale: 2 * (raw / 2).tanh()
    forward: (torch.cat([kept, moved * log_scale.exp() + shift], -1), log_scale.sum(-1))
    shapes: {x: [4096, 1024], parameters: [4096, 1024]}
