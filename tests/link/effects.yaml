# Each entry once gave a wrong result with no error. The tests have the right one.
namespace: effects

helpers:
  - name: twice(Tensor a) -> Tensor
    body: a + a
  - name: second(Tensor a, Tensor b) -> Tensor
    body: b * 1

ops:
  - name: momentum(Tensor(a!) m, Tensor(b!) p, Tensor g) -> (Tensor(a!), Tensor(b!))
    forward: (m.mul_(0.9).add_(g), p.sub_(m))
    g: non_differentiable

  - name: hoisted(Tensor x, Tensor(a!) last) -> Tensor
    forward: (x - last) + twice(last.copy_(x)) * 0
    x: grad
    last: non_differentiable

  - name: unread_argument(Tensor x, Tensor(a!) last) -> Tensor
    forward: second(last.copy_(x), x)
    x: grad
    last: non_differentiable

  - name: unread_item(Tensor x, Tensor(a!) last) -> Tensor
    forward: (last.copy_(x), x * 1)[1]
    x: grad
    last: non_differentiable

  - name: unread_list_item(Tensor x, Tensor(a!) last) -> Tensor
    forward: "[last.copy_(x), x * 1][1]"
    x: grad
    last: non_differentiable

  - name: only_its_shape(Tensor x, Tensor(a!) last) -> Tensor
    forward: x * len([last.copy_(x)])
    x: grad
    last: non_differentiable

  - name: mirrored(Tensor x, Tensor(a!) last) -> Tensor
    forward: last.sum().item() - last.add_(x)
    x: -grad
    last: non_differentiable

  - name: equal_outputs(Tensor x) -> (Tensor a, Tensor b)
    forward: (x * 2, x * 2)
    x: (grad_a + grad_b) * 2

  - name: equal_temporaries(Tensor x) -> Tensor
    forward: (x * 2).add_(1) + (x * 2).mul_(3) + x * 2
    x: grad * 10

  - name: strided(Tensor x) -> Tensor
    forward: x * 1
    x: (zeros_like(x) + grad).as_strided(x.shape, x.stride())

  - name: zero_signs(Tensor x) -> Tensor
    forward: torch.stack([x.copysign(0.0), x.copysign(-0.0), 1 / (x * 0.0), 1 / (x * -0.0)])
    x: non_differentiable

  - name: one_types(Tensor x) -> (Tensor whole, Tensor real)
    forward: (x * 1, x * 1.0)
    x: non_differentiable

  - name: contract(Tensor x, Tensor y) -> Tensor
    forward: at::tensordot(x, y, [1], [0])
    x: grad @ y.t()
    y: x.t() @ grad

  - name: missing.addcmul(Tensor x, Tensor y) -> (Tensor a, Tensor b)
    forward: &pair (x * 2, x * y)
    x: torch.addcmul(grad_a * 2, grad_b, y)
    y: non_differentiable

  - name: missing.addcdiv(Tensor x, Tensor y) -> (Tensor a, Tensor b)
    forward: *pair
    x: torch.addcdiv(grad_a * 2, grad_b, 1 / y)
    y: non_differentiable

  - name: missing.einsum(Tensor x, Tensor y) -> (Tensor a, Tensor b)
    forward: *pair
    x: grad_a * 2 + torch.einsum("i,i->i", grad_b, y)
    y: non_differentiable

  - name: missing.swapaxes(Tensor x, Tensor y) -> (Tensor a, Tensor b)
    forward: *pair
    x: grad_a * 2 + grad_b.swapaxes(0, 0) * y
    y: non_differentiable

  - name: missing.stack(Tensor x, Tensor y) -> (Tensor a, Tensor b)
    forward: *pair
    x: torch.stack([grad_a * 2, grad_b * y]).sum(0)
    y: non_differentiable

  - name: missing.stacked_first(Tensor x, Tensor y) -> (Tensor a, Tensor b)
    forward: *pair
    x: grad_a * 2 + torch.stack([grad_b]).squeeze(0) * y
    y: non_differentiable

  - name: missing.linear(Tensor x, Tensor y) -> (Tensor a, Tensor b)
    forward: *pair
    x: F.linear(grad_b, y.diag(), grad_a * 2)
    y: non_differentiable

  - name: missing.shared(Tensor x, Tensor y) -> (Tensor a, Tensor b)
    forward: *pair
    let:
      scaled: grad_b * y
    x: twice(grad_a) + scaled
    y: non_differentiable
