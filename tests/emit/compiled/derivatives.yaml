# Forwards that a tracer cannot follow by shapes alone, or that make tensors.
derive: true

ops:
  # They read values.
  - name: by_largest(Tensor input, Tensor other) -> Tensor
    forward: input * other / input.abs().max().item()
  - name: by_sign(Tensor input, Tensor other) -> Tensor
    forward: (input * other).exp() if (input * other).sum() > 0 else (input * other).sin()
  - name: by_count(Tensor input, Tensor other) -> Tensor
    forward: input * other * int((input > 0).sum().item())
  - name: selected(Tensor input, Tensor other) -> Tensor
    forward: (input * other).masked_select(input > 0)
  - name: selected_sum(Tensor input, Tensor other) -> Tensor
    forward: (input * other)[input > 0].square().sum()
  - name: read_in_backward(Tensor input, Tensor other) -> Tensor
    forward: input * other
    input: grad * other / other.abs().max().item()
    other: grad * input

  # They make tensors.
  - name: plus_eye(Tensor input, Tensor other) -> Tensor
    forward: input * other + torch.eye(input.shape[0], input.shape[1], dtype=input.dtype, device=input.device)
  - name: ramp(Tensor input, Tensor other) -> Tensor
    forward: input * other * torch.arange(input.shape[-1], dtype=input.dtype, device=input.device)
  - name: spaced(Tensor input, Tensor other) -> Tensor
    forward: input * other * torch.linspace(0, 1, input.shape[-1], device=input.device)
  - name: causal(Tensor input, Tensor other) -> Tensor
    forward: (input @ other.t()) * torch.ones([input.shape[0]] * 2, device=input.device).tril()
  - name: filled(Tensor input, Tensor other) -> Tensor
    forward: input * other * torch.full([input.shape[-1]], input.shape[0], device=input.device)
  - name: counting(SymInt size) -> Tensor
    forward: torch.arange(size) * 2.0

  # They compute with sizes.
  - name: scaled(Tensor input, Tensor other) -> Tensor
    forward: input * other / sqrt(input.shape[-1]) + input / input.numel()
  - name: halves(Tensor input, Tensor other) -> Tensor
    forward: (input * other).flatten()[:input.numel() // 2].reshape([1, -1])
  - name: padded(Tensor input, Tensor other) -> Tensor
    forward: F.pad(input * other, [1, input.shape[0]]).roll(input.shape[0], -1)

  # They are one composite call.
  - name: entropy(Tensor input, Tensor other) -> Tensor
    forward: F.cross_entropy(input, other.argmax(-1))
  - name: soft_entropy(Tensor input, Tensor other) -> Tensor
    forward: F.cross_entropy(input, other)
  - name: normalized(Tensor input, Tensor other) -> Tensor
    forward: F.layer_norm(input, [input.shape[-1]], other[0], other[1])
  - name: attention(Tensor input, Tensor other) -> Tensor
    forward: F.scaled_dot_product_attention(input[None], other[None], other[None], is_causal=True)
  - name: similarity(Tensor input, Tensor other) -> Tensor
    forward: F.cosine_similarity(input, other)
  - name: contracted(Tensor input, Tensor other) -> Tensor
    forward: torch.einsum("ik,jk->ij", input, other)
  - name: squared_error(Tensor input, Tensor other) -> Tensor
    forward: F.mse_loss(input, other)

  # Their backward has a kernel that PyTorch's own compiled code does without.
  - name: resized(Tensor input, Tensor other) -> Tensor
    forward: F.interpolate(stack([input, other], -1).permute([2, 0, 1])[None], scale_factor=2.0, mode="bilinear")
  - name: stretched(Tensor input, Tensor other) -> Tensor
    forward: F.interpolate(stack([input, other]), size=[9])
  - name: shrunk(Tensor input, Tensor other) -> Tensor
    forward: F.hardshrink(input) * F.softshrink(other)
