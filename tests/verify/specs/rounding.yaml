# Ops that are less precise inside than their dtype. A name says if the formulas are right.
namespace: rounding

helpers:
  - name: single_norm(Tensor x) -> Tensor
    python: verify_kernels:single_norm
  - name: numpy_single_norm(Tensor x) -> Tensor
    python: verify_kernels:numpy_single_norm
  - name: brain_tanh(Tensor x) -> Tensor
    python: verify_kernels:brain_tanh
  - name: inverse_rms(Tensor x) -> Tensor
    body: (x.float().square().mean(-1, keepdim=True) + 1e-6).rsqrt()
  - name: norm_backward(Tensor grad, Tensor x, Tensor scale) -> Tensor
    body: (grad - x * scale * (grad * x * scale).mean(-1, keepdim=True)) * scale

ops:
  # float32 inside

  - name: right_llama(Tensor x, Tensor weight) -> Tensor
    forward: weight * (x.float() * inverse_rms(x)).to(x.dtype)
    derive: true
  - name: right_llama_by_hand(Tensor x, Tensor weight) -> Tensor
    forward: weight * (x.float() * inverse_rms(x)).to(x.dtype)
    x: norm_backward(grad * weight, x, inverse_rms(x))
    weight: grad * x * inverse_rms(x)
  - name: right_layer_norm(Tensor x, Tensor weight) -> Tensor
    let:
      centered: x.float() - x.float().mean(-1, keepdim=True)
    forward: (centered * inverse_rms(centered)).to(x.dtype) * weight
    derive: true
  - name: right_softmax(Tensor x, Tensor value) -> Tensor
    forward: x.softmax(-1, torch.float32).to(x.dtype) * value
    derive: true
  - name: right_single_result(Tensor x, Tensor y) -> Tensor
    forward: (x * y).float().log_softmax(-1)
    derive: true
  - name: right_kernel(Tensor x) -> Tensor
    forward: single_norm(x)
    x: norm_backward(grad, x, inverse_rms(x))
  - name: right_unseen_kernel(Tensor x) -> Tensor
    forward: numpy_single_norm(x)
    x: norm_backward(grad, x, inverse_rms(x))
  - name: right_kernel_with_reference(Tensor x) -> Tensor
    forward: single_norm(x)
    x: norm_backward(grad, x, inverse_rms(x))
    reference: x * (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt()
  - name: wrong_llama_constant(Tensor x) -> Tensor
    forward: (x.float() * inverse_rms(x)).to(x.dtype)
    x: norm_backward(grad, x, inverse_rms(x)) * 1.001
  - name: wrong_llama_epsilon(Tensor x) -> Tensor
    forward: (x.float() * inverse_rms(x)).to(x.dtype)
    x: norm_backward(grad, x, (x.square().mean(-1, keepdim=True) + 1e-5).rsqrt())
  - name: wrong_llama_second(Tensor x) -> Tensor
    forward: (x.float() * inverse_rms(x)).to(x.dtype)
    x: norm_backward(grad, x, inverse_rms(x).detach())
  - name: wrong_llama_tangent(Tensor x) -> Tensor
    forward: (x.float() * inverse_rms(x)).to(x.dtype)
    x: norm_backward(grad, x, inverse_rms(x))
    result: norm_backward(x_t, x_p, inverse_rms(x_p)) * 1.001
  - name: wrong_coarser_backward(Tensor x) -> Tensor
    forward: x.float().sin().to(x.dtype)
    x: grad * x.bfloat16().cos()
  - name: wrong_kernel(Tensor x) -> Tensor
    forward: numpy_single_norm(x)
    x: norm_backward(grad, x, inverse_rms(x)) * 1.01

  # 16 bits inside

  - name: right_brain_product(Tensor x, Tensor y) -> Tensor
    forward: (x * y).bfloat16().to(x.dtype) * 2.3
    derive: true
  - name: right_brain_by_hand(Tensor x, Tensor y) -> Tensor
    forward: x.bfloat16().tanh().to(x.dtype) * y
    x: grad * y * (1 - x.tanh().square())
    y: grad * x.tanh()
    result: x_t * y_p * (1 - x_p.tanh().square()) + y_t * x_p.tanh()
  - name: right_half_gate(Tensor x, Tensor y) -> Tensor
    forward: (F.silu(x.half()) * y.half()).to(x.dtype)
    derive: true
  - name: right_brain_matmul(Tensor x, Tensor y) -> Tensor
    forward: (x.bfloat16() @ y.bfloat16()).to(x.dtype).relu()
    derive: true
    samples: {x: "randn([2, 3])", y: "randn([3, 4])"}
  - name: right_brain_softmax(Tensor x) -> Tensor
    forward: x.bfloat16().softmax(-1).to(x.dtype)
    derive: true
  - name: right_brain_threshold(Tensor x) -> Tensor
    forward: x.bfloat16().clamp(-0.7, 1.3).to(x.dtype)
    derive: true
  - name: right_half_sine(Tensor x, Tensor y) -> Tensor
    forward: (x + y).half().sin().to(x.dtype)
    derive: true
  - name: right_brain_kernel(Tensor x) -> Tensor
    forward: brain_tanh(x)
    x: grad * (1 - result * result)
  - name: right_brain_reference(Tensor x) -> Tensor
    forward: brain_tanh(x)
    reference: x.bfloat16().tanh().to(x.dtype)
    derive: true
  - name: wrong_brain_constant(Tensor x, Tensor y) -> Tensor
    forward: (x * y).bfloat16().to(x.dtype) * 2.3
    x: grad * y * 2.37
    y: grad * x * 2.3
  - name: wrong_brain_tangent(Tensor x) -> Tensor
    forward: x.bfloat16().to(x.dtype) * 2.3
    x: grad * 2.3
    result: x_t * 2.4
  - name: wrong_brain_second(Tensor x) -> Tensor
    forward: x.bfloat16().sin().to(x.dtype)
    x: grad * x.detach().bfloat16().cos()
  - name: wrong_brain_kernel(Tensor x) -> Tensor
    forward: brain_tanh(x)
    x: grad * (1 - result * result) * 1.05

  # A large term, which leaves few digits

  - name: right_mask(Tensor x, Tensor mask) -> Tensor
    forward: (x + (1 - mask.to(x.dtype)) * -10000.0).logsumexp(-1)
    derive: true
  - name: right_larger_mask(Tensor x, Tensor keep) -> Tensor
    forward: (x + (1 - keep.to(x.dtype)) * -1e9).log_softmax(-1)
    derive: true
  - name: right_floating_mask(Tensor x, Tensor m) -> Tensor
    forward: (x + (1 - m) * -1e9).logsumexp(-1)
    derive: true
  - name: right_single_mask(Tensor x, Tensor m) -> Tensor
    forward: (x.float() + (1 - m.float()) * -10000.0).softmax(-1).to(x.dtype)
    derive: true
  - name: right_least_mask(Tensor x, Tensor mask) -> Tensor
    forward: (x + (mask == 0).to(x.dtype) * torch.finfo(x.dtype).min).softmax(-1)
    derive: true
  - name: right_offset(Tensor x) -> Tensor
    forward: (x + 1e8).logsumexp(-1, keepdim=True)
    x: grad * (x + 1e8 - result).exp()
  - name: wrong_mask(Tensor x, Tensor mask) -> Tensor
    let:
      masked: x + (1 - mask.to(x.dtype)) * -10000.0
    forward: masked.logsumexp(-1, keepdim=True)
    x: grad * masked.softmax(-1) * 1.001
    mask: non_differentiable
  - name: wrong_mask_second(Tensor x, Tensor m) -> Tensor
    let:
      masked: x + (1 - m) * -10000.0
    forward: masked.logsumexp(-1, keepdim=True)
    x: grad * (masked - result.detach()).exp()
    m: non_differentiable
