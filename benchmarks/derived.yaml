# Ops that give only their forward.
namespace: derived
derive: true

ops:
  - name: geglu(Tensor gate, Tensor value) -> Tensor
    forward: F.gelu(gate) * value

  - name: smooth_elu(Tensor input) -> Tensor
    forward: where(input > 0, F.softplus(input) - M_LN2, input.expm1() / 2)

  - name: layer_norm(Tensor input, Tensor weight, Tensor bias, float eps=1e-5) -> Tensor
    let:
      centered: input - input.mean(-1, keepdim=True)
      inverse_std: (centered.square().mean(-1, keepdim=True) + eps).rsqrt()
    forward: centered * inverse_std * weight + bias

  - name: add_rms_norm(Tensor input, Tensor residual, Tensor weight) -> Tensor
    let:
      total: (input + residual).float()
      normalized: total * (total.square().mean(-1, keepdim=True) + 1e-6).rsqrt()
    forward: normalized.to(input.dtype) * (1 + weight)

  - name: unit_length(Tensor input) -> Tensor
    forward: input / input.norm(2, [-1], True).clamp(min=1e-12)

  - name: capped_softmax(Tensor input) -> Tensor
    forward: ((input / 30).tanh() * 30).softmax(-1)

  - name: cross_entropy(Tensor logits, Tensor target) -> Tensor
    forward: F.cross_entropy(logits, target)

  - name: z_loss(Tensor logits, Tensor target) -> Tensor
    let:
      log_total: logits.logsumexp([-1])
      picked: logits.gather(-1, target.unsqueeze(-1)).squeeze(-1)
    forward: (log_total - picked + 1e-4 * log_total.square()).mean()

  - name: focal_loss(Tensor logits, Tensor share) -> Tensor
    let:
      miss: share * (1 - logits.sigmoid()) + (1 - share) * logits.sigmoid()
      entropy: F.softplus(logits) - share * logits
    forward: (miss.square() * entropy).mean()

  - name: distillation(Tensor student, Tensor teacher) -> Tensor
    let:
      log_teacher: teacher.log_softmax(-1)
    forward: (log_teacher.exp() * (log_teacher - student.log_softmax(-1))).sum(-1).mean()
