# Each entry has one mistake. A comment gives the rule that must find it, on that line.
namespace: mistakes

helpers:
  - name: cosine_times_(Tensor factor, Tensor angle) -> Tensor
    python: verify_kernels:overwrite_factor
  - name: times_cosine_(Tensor factor, Tensor angle) -> Tensor
    python: verify_kernels:overwrite_angle
  - name: raw_double(Tensor input) -> Tensor
    python: verify_kernels:raw_double
  - name: double_in_place(Tensor input) -> Tensor
    python: verify_kernels:double_in_place
  - name: single_sine(Tensor input) -> Tensor
    python: verify_kernels:single_sine
  - name: half_sine(Tensor input) -> Tensor
    python: verify_kernels:half_sine

ops:
  # Constants, signs and operands

  - name: third_digit(Tensor x) -> Tensor
    forward: x.erf()
    x: grad * 1.13 * (-x * x).exp()  # wrong-gradient
  - name: small_term(Tensor x) -> Tensor
    forward: (x + 0.0447 * x ** 3).tanh()
    x: grad * (1 - result ** 2) * (1 + 3 * 0.0448 * x * x)  # wrong-gradient
  - name: tiny_slope(Tensor x) -> Tensor
    forward: x * 1e-7
    x: grad * -1e-7  # wrong-gradient
  - name: one_of_two(Tensor a, Tensor b) -> Tensor
    forward: a / b
    a: grad / b
    b: grad * result / b  # wrong-gradient
  - name: forgotten_gradient(Tensor x) -> Tensor
    forward: x.square().sum()
    x: grad.sign().abs() * 2 * x  # wrong-gradient
  - name: huge_neighbour(Tensor x, Tensor mask) -> Tensor
    forward: (x * 2).masked_fill(mask, -1e30)
    x: grad.masked_fill(mask, 0)  # wrong-gradient
    mask: non_differentiable

  # Values

  - name: negative_side(Tensor x) -> Tensor
    forward: elu(x)
    x: grad * where(x > 0, 1, result)  # wrong-gradient
  - name: late_threshold(Tensor x) -> Tensor
    forward: x.clamp(-20, 20)
    x: grad.clone()  # wrong-gradient
  - name: product_with_a_zero(Tensor x) -> Tensor
    forward: x.prod()
    x: grad * result / x.masked_fill(x == 0, 1)  # wrong-gradient
  - name: smooth_at_zero(Tensor x) -> Tensor
    forward: x.expm1()
    x: grad * (x > 0) * x.exp() + grad * (x < 0) * x.exp()  # wrong-gradient
  - name: other_epsilon(Tensor x) -> Tensor
    forward: x * (x.square().sum() + 1e-6).rsqrt()
    x: (grad - result * (grad * result).sum()) * (x.square().sum() + 1e-8).rsqrt()  # wrong-gradient
  - name: distance(Tensor a, Tensor b) -> Tensor
    forward: (a - b).square().sum().sqrt()
    a: grad * (a - b) / result  # nan-gradient
    b: non_differentiable
  - name: power_of_zero(Tensor base, Tensor exponent) -> Tensor
    forward: base.pow(exponent)
    base: non_differentiable
    exponent: grad * result * base.log()  # nan-gradient
  - name: root_of_magnitude(Tensor x) -> Tensor
    forward: x.abs().sqrt()
    x: grad * x.sign() / (2 * result)  # nan-gradient
  - name: unguarded_branch(Tensor x, bool squared=True) -> Tensor
    forward: x.square().sum() if squared else x.square().sum().sqrt()
    x: grad * 2 * x if squared else grad * x / result  # nan-gradient

  # Shapes

  - name: square_only(Tensor x) -> Tensor
    forward: x.mean(0)
    x: grad.expand(x.shape) / (x.size(-1) if x.dim() > 0 else 1)  # wrong-gradient
  - name: missing_transpose(Tensor a, Tensor b) -> Tensor
    forward: a.mm(b)
    a: grad.mm(b)  # wrong-gradient
    b: a.t().mm(grad)
  - name: no_broadcast(Tensor a, Tensor b) -> Tensor
    forward: (a - b).square().sum() / max((a - b).numel(), 1)
    a: grad * 2 * (a - b) / max(a.numel(), 1)  # wrong-gradient
    b: non_differentiable
  - name: no_empty(Tensor x) -> Tensor
    forward: x * 2
    x: (grad.reshape([grad.numel(), -1]) * 2).reshape(x.shape)  # wrong-gradient
  - name: no_scalar(Tensor x) -> Tensor
    forward: x.cumsum(0)
    x: grad.flip(0).cumsum(0).flip(0) + 0 * grad.size(0)  # wrong-gradient
  - name: repeated_index(Tensor x, Tensor index) -> Tensor
    forward: x.index_select(0, index)
    x: zeros_like(x).index_copy(0, index, grad)  # wrong-gradient
    index: non_differentiable
    samples: {x: "randn([3, 2])", index: [2, 0, 2]}
  - name: list_order(Tensor[] items) -> Tensor
    forward: stack(items)
    items: grad.flip(0).unbind(0)  # wrong-gradient

  # Options

  - name: ignored_flag(Tensor x, bool negate=False) -> Tensor
    forward: -x if negate else x.clone()
    x: grad.clone()  # wrong-gradient
  - name: ignored_dim(Tensor x, int dim=-1) -> Tensor
    forward: x.softmax(dim)
    x: result * (grad - (grad * result).sum(-1, keepdim=True))  # wrong-gradient
  - name: negative_dim(Tensor x, int dim=0) -> Tensor
    forward: x.cumsum(dim)
    x: grad.flip(max(dim, 0)).cumsum(dim).flip(max(dim, 0))  # wrong-gradient
  - name: swapped_floats(Tensor x, float a=1.0, float b=1.0) -> Tensor
    forward: a * x + b * x * x
    x: grad * (b + 2 * a * x)  # wrong-gradient
  - name: two_flags(Tensor x, bool first=False, bool second=False) -> Tensor
    forward: x * (2 if first else 1) * (3 if second else 1)
    x: grad * (2 if first else 3 if second else 1)  # wrong-gradient
  - name: ignored_word(Tensor x, str mode="plain") -> Tensor
    forward: x * 2 if mode == "twice" else x.clone()
    x: grad.clone()  # wrong-gradient
  - name: special_case(Tensor x, float p=3.0) -> Tensor
    forward: x.pow(p)
    x: grad * x if p == 2 else grad * p * x.pow(p - 1)  # wrong-gradient
  - name: ignored_limit(Tensor x, float? limit=None) -> Tensor
    forward: x.clone() if limit is None else x.clamp(max=limit)
    x: grad.clone()  # wrong-gradient
  - name: ignored_weight(Tensor x, Tensor? weight=None) -> Tensor
    forward: x * 2 if weight is None else x * weight
    x: grad * 2  # wrong-gradient
    weight: grad * x
    samples: {x: "randn([2, 3])"}
  - name: absent_weight(Tensor x, Tensor? weight=None) -> Tensor
    forward: x * 2 if weight is None else x * weight
    x: grad.clone() if weight is None else grad * weight  # wrong-gradient
    weight: grad * x
  - name: dropout_scale(Tensor x, float p=0.5) -> (Tensor output, Tensor mask)
    forward: native_dropout(x, p, True)
    hidden: mask
    x: grad * mask  # wrong-gradient

  # Complex numbers

  - name: no_conjugate(Tensor x) -> Tensor
    complex: true
    forward: x.exp()
    x: grad * result  # wrong-complex-gradient
  - name: scalar_conjugate(Tensor x, Scalar alpha=1) -> Tensor
    complex: true
    forward: x * alpha
    x: grad * alpha  # wrong-complex-gradient
  - name: only_mixed(Tensor a, Tensor b) -> Tensor
    complex: true
    forward: a * b
    a: grad * (b.conj() if a.is_complex() else b)  # wrong-complex-gradient
    b: grad * a.conj()
  - name: tangent_conjugate(Tensor x) -> Tensor
    complex: true
    forward: x.exp()
    x: grad * result.conj()
    result: x_t * result.conj()  # wrong-tangent

  # Strides, subsets and writes

  - name: viewed_input(Tensor x) -> Tensor
    forward: x.square().sum()
    x: (grad * 2 * x.view(-1)).reshape(x.shape)  # stride-dependent-gradient
  - name: raw_backward(Tensor x) -> Tensor
    forward: x * 2
    x: raw_double(grad)  # stride-dependent-gradient
  - name: raw_forward(Tensor x) -> Tensor
    forward: raw_double(x)  # stride-dependent-gradient
    x: grad * 2
  - name: crossed_mask(Tensor a, Tensor b) -> Tensor
    forward: a * b
    a, b: (grad * b * (1 if grad_input_mask[1] else 0), grad * a)  # inconsistent-gradient
  - name: needs_both(Tensor x) -> (Tensor twice, Tensor thrice)
    forward: (x * 2, x * 3)
    x: grad_twice * 2 + grad_thrice * 3 if grad_twice.defined() else zeros_like(x)  # inconsistent-gradient
  - name: writes_gradient(Tensor x) -> Tensor
    forward: x.sin()
    x: cosine_times_(grad, x)  # overwritten-value
  - name: writes_input(Tensor x) -> Tensor
    forward: x.sin()
    x: times_cosine_(grad, x)  # overwritten-value
  - name: writes_hidden(Tensor x) -> (Tensor output, Tensor angle)
    forward: (x.sin(), x.clone())
    hidden: angle
    x: times_cosine_(grad, angle.detach())  # overwritten-value
  - name: writes_in_forward(Tensor x) -> Tensor
    forward: double_in_place(x)  # overwritten-value
    x: grad * 2

  # Second derivatives and tangents

  - name: detached_result(Tensor x) -> Tensor
    forward: x.exp()
    x: grad * result.detach()  # wrong-second-derivative
  - name: detached_gradient(Tensor x) -> Tensor
    forward: x * 2
    x: grad.detach() * 2  # wrong-second-derivative
  - name: detached_other(Tensor a, Tensor b) -> Tensor
    forward: a * b
    a: grad * b
    b: grad * a.detach()  # wrong-second-derivative
  - name: tangent_term(Tensor a, Tensor b) -> Tensor
    forward: a * b
    a: grad * b
    b: grad * a
    result: a_t * b_p + b_t * b_p  # wrong-tangent
  - name: second_tangent(Tensor x) -> (Tensor up, Tensor down)
    forward: (x.exp(), (-x).exp())
    x: grad_up * up - grad_down * down
    up: x_t * up
    down: x_t * down  # wrong-tangent
  - name: not_elementwise(Tensor x) -> Tensor
    forward: x.cumsum(0)
    x: grad.flip(0).cumsum(0).flip(0)
    result: auto_element_wise  # wrong-tangent
  - name: writes_tangent(Tensor x) -> Tensor
    forward: x * 3
    x: grad * 3
    result: x_t.mul_(3)  # overwritten-value
  - name: viewed_tangent(Tensor x) -> Tensor
    forward: x.flatten() * 3
    x: grad.reshape(x.shape) * 3
    result: x_t.view(-1) * 3  # stride-dependent-gradient
  - name: tangent_at_zero(Tensor x) -> Tensor
    forward: x.abs()
    x: grad * x.sign()
    result: x_t * x_p / result  # nan-gradient

  # Kernels with no float64

  - name: single_third_digit(Tensor x) -> Tensor
    forward: single_sine(x)
    x: grad * x.cos() * 1.01  # wrong-gradient
    reference: x.sin()
  - name: single_without_reference(Tensor x) -> Tensor
    forward: single_sine(x)
    x: grad * x.sin()  # wrong-gradient
  - name: single_second(Tensor x) -> Tensor
    forward: single_sine(x)
    x: grad * x.detach().cos()  # wrong-second-derivative
    reference: x.sin()
  - name: numpy_reference(Tensor x) -> Tensor
    forward: single_sine(x)
    x: grad * x.cos() * 1.01  # wrong-gradient
    reference: verify_kernels:numpy_sine
  - name: half_factor(Tensor x) -> Tensor
    forward: half_sine(x)
    x: grad * x.cos() * 1.1  # wrong-gradient
    reference: x.sin()
  - name: unwaived_estimator(Tensor x) -> Tensor
    forward: x.round()
    x: grad  # wrong-gradient
