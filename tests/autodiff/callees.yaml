# Derived ops whose right derivatives are not those of autograd on the same text.
namespace: callees
derive: true

helpers:
  - name: exp_kernel(Tensor self) -> Tensor
    op: aten::exp
  - name: mul_kernel(Tensor self, Tensor other) -> Tensor
    op: aten::mul.Tensor

ops:
  - name: eager_slope(Tensor x) -> (Tensor loss, Tensor slope)
    forward: (x.square().sum(), 2 * x if needs_grad(x) else zeros_like(x))
    hidden: slope
    x: grad * slope
  - name: calls_eager_slope(Tensor x, Tensor y) -> Tensor
    forward: eager_slope(x.sin()) * y

  - name: if_asked(Tensor x, Tensor y) -> Tensor
    forward: x * y
    x: grad * y if x.requires_grad else None
    y: grad * x if needs_grad(y) else None
  - name: calls_if_asked(Tensor x, Tensor y) -> Tensor
    forward: if_asked(x.sin(), y.sin())

  - name: with_constant(Tensor x, Tensor y) -> Tensor
    forward: (x * y).sin()
    y: non_differentiable
  - name: calls_with_constant(Tensor x, Tensor y) -> Tensor
    forward: with_constant(x, x * y) * y

  - name: with_hidden(Tensor x) -> (Tensor output, Tensor power)
    forward: (x.exp() * 2, x.exp())
    hidden: power
    x: grad * power * 2
  - name: calls_with_hidden(Tensor x, Tensor y) -> Tensor
    forward: with_hidden(x).sin() * y

  - name: by_kernels(Tensor x) -> Tensor
    forward: exp_kernel(x)
    reference: x.exp()
    x: mul_kernel(grad, result)
  - name: calls_by_kernels(Tensor x, Tensor y) -> Tensor
    forward: by_kernels(x * y).sin()

  - name: used_again(Tensor x, Tensor y) -> Tensor
    forward: (x.log() * y).masked_fill(x <= 0, 0).sum(-1).sin()
  - name: in_condition(Tensor x, Tensor y) -> Tensor
    forward: torch.where(x > 0, x.log() * y if x.dim() > 1 else x.sqrt(), 0)
  - name: filled_inside(Tensor x, Tensor y) -> Tensor
    forward: torch.where(x > 0, (x.log() * y).masked_fill(y > 1, 2.0), 0)
  - name: two_masks(Tensor x, Tensor y) -> Tensor
    forward: torch.where(x > 0, x.log(), 0) * torch.where(x > y.abs(), x.log(), 1)
  - name: nested(Tensor x, Tensor y) -> Tensor
    forward: torch.where(x > 0, torch.where(x > 1, x.log(), x.log().sin() * y), 0)

  - name: divides(Tensor x, Tensor y) -> (Tensor twice, Tensor ratio)
    forward: (x * 2, x / y)
    x: torch.addcdiv(grad_twice * 2, grad_ratio, y)
    y: non_differentiable
  - name: calls_in_backward(Tensor x, Tensor y) -> (Tensor twice, Tensor ratio)
    forward: (x * 2, x / y)
    x: grad_twice * 2 + if_asked(grad_ratio, 1 / y)
    y: non_differentiable
