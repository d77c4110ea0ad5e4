namespace: edges

helpers:
  - name: cube(Tensor x) -> Tensor
    python: tests.autodiff.test_edges:cube
    fake: empty_like(x)
  - name: cube_backward(Tensor grad_output, Tensor x) -> Tensor
    python: tests.autodiff.test_edges:cube_backward
    fake: empty_like(x)

ops:
  - name: safe_log(Tensor x) -> Tensor
    forward: where(x > 0, x.log(), 0)
    derive: true

  - name: singular_at_one(Tensor x) -> Tensor
    forward: (1 - x).log().masked_fill(x >= 1, 0)
    derive: true

  - name: twice_masked(Tensor x) -> Tensor
    forward: where(x > 0, x.log(), 0) + where(x > 1, x.log().square(), 0)
    derive: true

  - name: guarded_backward(Tensor x) -> Tensor
    forward: x * 1
    x: where(x > 0, grad / x, 0)
    result: auto

  - name: quantize(Tensor x, Tensor step) -> Tensor
    forward: (x / step).round() * step
    x: grad_output
    step: auto
    result: auto

  - name: uses_quantize(Tensor x) -> Tensor
    forward: quantize(x, x.new_ones([])).square()
    derive: true

  - name: opaque_cube(Tensor x) -> Tensor
    forward: cube(x)
    x: cube_backward(grad, x)
    reference: x ** 3
    derive: true

  - name: clipped(Tensor x) -> Tensor
    forward: x * 2
    x: (grad * 2).clamp(-1, 1)  # derivgen: ignore[nonlinear-gradient]
    derive: true

  - name: scaled_range(Tensor x, Tensor scale) -> Tensor
    forward: (x - x.max(-1, keepdim=True).values).exp() * scale
    derive: true

  - name: scaled_pick(Tensor x, Tensor scale) -> Tensor
    forward: (x + scale).log_softmax(-1).gather(-1, (x + scale).argmax(-1, True)).squeeze(-1)
    derive: true
