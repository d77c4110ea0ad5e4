namespace: corners
ops:
  # Its names are those of a kernel's helpers, and of Triton's launcher.
  - name: clash(Tensor rows, Tensor load, float backend=0.5, int options=1, float debug=2.0, float num_warps=3.0) -> Tensor
    let:
      sizes: rows * backend + options
      tl: (sizes * load).sum(-1, keepdim=True) * debug
    forward: sizes * tl.sigmoid() + num_warps
    derive: true

  # The outputs have unlike shapes, and only one of them indexes.
  - name: pick_apart(Tensor input, Tensor target, Tensor weight) -> (Tensor, Tensor)
    let:
      column: (target - 1).unsqueeze(-1)
    forward: (input.exp().gather(-1, column), column * weight * 2)
    output_differentiability: [false, false]
    shapes: {input: [N, V], target: [N], weight: [K]}

  - name: shifted(Tensor input, Tensor bias) -> Tensor
    forward: input.sin() * 2 + bias
    derive: true

  - name: flagged(Tensor input, bool is_steep=True) -> Tensor
    forward: (input.exp() if is_steep else input.sin()) * 2 + is_steep
    derive: true

  - name: row_losses(Tensor logits, Tensor target) -> Tensor
    forward: F.cross_entropy(logits, target, reduction="none")
    derive: true

  - name: log_total(Tensor input) -> Tensor
    forward: (input * 2).logsumexp([-1])
    derive: true

  - name: picked_share(Tensor input, int dim=-1) -> Tensor
    forward: (input.log_softmax(dim) * input.sin()).sum(dim)
    derive: true

  - name: plane_norm(Tensor input, Tensor weight) -> Tensor
    forward: input * (input.square().mean([-2, -1], keepdim=True) + 0.5).rsqrt() * weight
    derive: true

  - name: scaled_down(Tensor input, float divisor) -> Tensor
    forward: input.sin() * (1 / divisor)
    derive: true
