# Each entry is checked against autograd of the same text, run as plain PyTorch.
namespace: derived
derive: true

helpers:
  - name: gated(Tensor input, Tensor gate) -> Tensor
    body: input * gate.sigmoid()

ops:
  - name: swish(Tensor x, float beta=1.5) -> Tensor
    forward: x * (x * beta).sigmoid()
    samples: [{x: "randn(2, 3)"}, {x: "randn([])"}, {x: "randn(0, 3)"}]

  - name: broadcasts(Tensor x, Tensor y, Tensor z) -> Tensor
    forward: (x * y.exp() + z).tanh() * x + y.sum()
    samples:
      - {x: "randn(2, 1)", y: "randn(3)", z: "randn(4, 1, 1)"}
      - {x: "randn(2, 3)", y: "randn([])", z: "randn(2, 3)"}

  - name: rms_norm(Tensor x, Tensor weight, float eps=1e-6) -> Tensor
    let:
      inverse_rms: (x.square().mean(-1, keepdim=True) + eps).rsqrt()
    forward: x * inverse_rms * weight
    samples:
      - {x: "randn(2, 3, 4)", weight: "randn(4)"}
      - {x: "randn(3, 1)", weight: "randn(2, 1, 4)"}

  - name: layer_norm(Tensor x, Tensor? weight, Tensor? bias, int dim=-1) -> Tensor
    let:
      centered: x - x.mean(dim, keepdim=True)
      normalized: centered * (centered.square().mean(dim, keepdim=True) + 1e-5).rsqrt()
      scaled: normalized if weight is None else normalized * weight
    forward: scaled if bias is None else scaled + bias
    samples:
      - {x: "randn(3, 4)", weight: "randn(4)", bias: "randn(4)"}
      - {x: "randn(3, 4)", weight: null, bias: "randn(4)", dim: 0}
      - {x: "randn(3, 4)", weight: "randn(4)", bias: null}

  - name: mlp(Tensor x, Tensor first, Tensor bias, Tensor second) -> Tensor
    forward: F.gelu(x @ first + bias) @ second
    samples:
      - {x: "randn(2, 3, 4)", first: "randn(4, 5)", bias: "randn(5)", second: "randn(5, 2)"}

  - name: attention(Tensor query, Tensor key, Tensor value) -> Tensor
    forward: (query @ key.transpose(-1, -2) / math.sqrt(query.shape[-1])).softmax(-1) @ value
    samples: [{query: "randn(2, 3, 4)", key: "randn(2, 5, 4)", value: "randn(2, 5, 2)"}]

  - name: cross_entropy(Tensor logits, Tensor labels) -> Tensor
    forward: (logits.logsumexp(-1) - logits.gather(-1, labels.unsqueeze(-1)).squeeze(-1)).mean()
    samples: [{logits: "randn(3, 5)", labels: "torch.tensor([4, 0, 2])"}]

  - name: library_loss(Tensor logits, Tensor labels) -> Tensor
    forward: F.cross_entropy(logits * 2, labels)
    samples: [{logits: "randn(3, 5)", labels: "torch.tensor([4, -100, 2])"}]

  - name: three_inputs(Tensor x, Tensor y, Tensor z) -> Tensor
    forward: (x + y + z).sin()
    samples: [{x: "randn(2, 3)", y: "randn(2, 3)", z: "randn(3)"}]

  - name: modes(Tensor x, Tensor y, str mode) -> Tensor
    let:
      product: x @ y
    forward: product.sin() if mode == "sin" else product.sum(0) if mode == "sum" else x.exp()
    samples:
      - {x: "randn(2, 3)", y: "randn(3, 2)", mode: sin}
      - {x: "randn(2, 3)", y: "randn(3, 2)", mode: sum}
      - {x: "randn(2, 3)", y: "randn(1)", mode: other}

  - name: several(Tensor x, Tensor y) -> (Tensor wave, Tensor peak, Tensor place)
    forward: ((x * y).sin(), x.max(-1).values * 2, x.argmax(-1))
    samples: [{x: "randn(2, 3)", y: "randn(3)"}]

  - name: halves(Tensor x) -> Tensor
    let:
      value, gate: x.chunk(2, -1)
    forward: gated(value, gate)
    samples: [{x: "randn(2, 6)"}]

  - name: last_part(Tensor x) -> Tensor
    forward: x.split(2, -1)[-1].exp() * x.unbind(0)[1].sum()
    samples: [{x: "randn(2, 5)"}]

  - name: each_scaled(Tensor[] xs, Tensor weight) -> Tensor[]
    forward: "[(x * weight.exp()).sin() for x in xs]"
    samples: [{xs: ["randn(2, 3)", "randn(3)"], weight: "randn(3)"}]

  - name: neighbours(Tensor[] xs) -> Tensor
    forward: torch.cat([xs[n] * xs[n - 1] for n in range(len(xs))] + xs[1:])
    samples: [{xs: ["randn(2)", "randn(2)", "randn(2)"]}]

  - name: powers(Tensor x, int count) -> Tensor
    forward: torch.stack([x.tanh() ** n for n in range(1, count)]).sum(0)
    samples: [{x: "randn(2, 3)", count: 4}]

  - name: spectrum(Tensor x, Tensor gain) -> Tensor
    forward: (torch.fft.rfft(x) * gain * x.sum()).abs() + torch.fft.rfft(x).imag
    samples: [{x: "randn(2, 6)", gain: "randn(4)"}]

  - name: phases(Tensor z, Tensor scale) -> Tensor
    complex: true
    forward: z.abs() * (z * scale.exp()).sin() + z.conj().sum()
    samples:
      - {z: "randn(2, 3, dtype=torch.complex128)", scale: "randn(3)"}
      - {z: "randn(2, 3)", scale: "randn(3, dtype=torch.complex128)"}

  - name: widened(Tensor x, Tensor weight) -> Tensor
    forward: (x.double() * x.double().square().mean(-1, keepdim=True).rsqrt()).to(x.dtype) * weight
    samples: [{x: "randn(2, 3)", weight: "randn(3)"}]

  - name: pieces(Tensor x, Tensor alpha) -> Tensor
    forward: torch.where(x > 0, x, alpha * (x.exp() - 1)).masked_fill(x > 1, 2.0)
    samples: [{x: "randn(3, 4)", alpha: "randn(4)"}]

  - name: sorted_rows(Tensor x) -> Tensor
    forward: (x * x).sort(-1).values.cumsum(-1) * x.amax(-1, keepdim=True)
    samples: [{x: "randn(3, 4)"}]

  - name: solved(Tensor matrix, Tensor vector) -> Tensor
    forward: torch.linalg.solve(matrix @ matrix.mT + 1, vector).square()
    samples: [{matrix: "randn(3, 6)", vector: "randn(3)"}]

  - name: calls_derived(Tensor x, Tensor weight) -> Tensor
    forward: swish(rms_norm(x, weight))
    samples: [{x: "randn(2, 4)", weight: "randn(4)"}]

  - name: by_hand(Tensor x, Tensor y) -> Tensor
    let:
      product: (x @ y).tanh()
      slope: grad * 2 * (1 - product * product)
    forward: product * 2
    x: slope @ y.t()
    y: x.t() @ slope
    samples: [{x: "randn(2, 3)", y: "randn(3, 4)"}]

  - name: half_by_hand(Tensor x, Tensor y) -> Tensor
    forward: (x * y).exp()
    x: grad * result * y
    samples: [{x: "randn(2, 3)", y: "randn(3)"}]

  - name: calls_by_hand(Tensor x, Tensor y) -> Tensor
    forward: half_by_hand(by_hand(x, y), y.sum(0) * 0.1).sin()
    samples: [{x: "randn(2, 3)", y: "randn(3, 4)"}]

  - name: saved(Tensor x, Tensor y) -> Tensor
    let:
      opening: (x * y).sigmoid()
      product: opening @ y
    save: opening
    recompute: product
    forward: product.sin()
    samples: [{x: "randn(2, 3)", y: "randn(3)"}]

  - name: noisy(Tensor x, float p) -> Tensor
    let:
      noise: torch.rand_like(x)
    forward: (F.dropout(x.sin(), p, True) * noise).exp()
    samples: [{x: "randn(4, 5)", p: 0.5}, {x: "randn(4, 5)", p: 0.0}]

  - name: gumbel(Tensor x, Tensor y) -> Tensor
    forward: F.gumbel_softmax(x * y, tau=0.5, hard=True) * y
    samples: [{x: "randn(4, 5)", y: "randn(5)"}]

  - name: one_hot(Tensor x) -> Tensor
    forward: torch.zeros_like(x).scatter_(-1, x.argmax(-1, keepdim=True), 1.0) * x.sin()
    samples: [{x: "randn(4, 5)"}]

  - name: repeated(Tensor x, Tensor y, int count) -> Tensor
    forward: torch.cat([x, y.exp()] * count).sin()
    samples: [{x: "randn(2)", y: "randn(3)", count: 3}]

  - name: temporaries(Tensor x) -> Tensor
    forward: (x * 2).add_(x.sin()).masked_fill_(x > 1, 0).exp_()
    samples: [{x: "randn(4, 5)"}]

  - name: running(Tensor x, Tensor(a!) average, bool updates) -> Tensor
    let:
      before: average.clone()
    forward: (x * before).sin() * (average.lerp_(x.detach().mean(0), 0.5) if updates else average).clone()
    samples:
      - {x: "randn(4, 3)", average: "randn(3)", updates: true}
      - {x: "randn(4, 3)", average: "randn(3)", updates: false}

  - name: cube_(Tensor(a!) x, Tensor y) -> Tensor(a!)
    forward: x.pow_(3).mul_(y)
    samples: [{x: "randn(2, 3)", y: "randn(3)"}]
