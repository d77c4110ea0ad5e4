# Losses, and the derivatives of their backward kernels. The node sums the gradient of a
# `grad_output` that was broadcast.

- name: _averaged(Tensor gradient, int reduction, SymInt count) -> Tensor
  body: gradient / count if reduction == Reduction::Mean else gradient

- name: _weighted(Tensor value, Tensor? weight) -> Tensor
  body: value if weight is None else value * weight

# Regression

- name: mse_loss_double_backward(Tensor grad, Tensor input, int reduction) -> Tensor
  body: _averaged(grad * 2, reduction, input.numel())

- name: smooth_l1_loss_double_backward(Tensor grad, Tensor input, Tensor target, int reduction, float beta) -> Tensor
  body: >
    zeros_like(grad) if beta == 0
    else huber_loss_double_backward(grad, input, target, reduction, beta) / beta

- name: huber_loss_double_backward(Tensor grad, Tensor input, Tensor target, int reduction, float delta) -> Tensor
  body: _averaged(where((input - target).abs() < delta, grad, 0), reduction, input.numel())

- name: huber_loss_double_backward_grad_output(Tensor grad, Tensor grad_output, Tensor input, Tensor target, int reduction, float delta) -> Tensor
  body: _averaged(grad * (input - target).clamp(-delta, delta), reduction, input.numel())

# Classification

- name: soft_margin_loss_double_backward(Tensor grad, Tensor input, Tensor target, int reduction) -> Tensor
  body: _averaged(grad * target * target * _sigmoid_slope(input * target), reduction, input.numel())

- name: soft_margin_loss_double_backward_grad_output(Tensor grad, Tensor grad_output, Tensor input, Tensor target, int reduction) -> Tensor
  body: _averaged(-grad * target * (-input * target).sigmoid(), reduction, input.numel())

- name: binary_cross_entropy_with_logits_backward(Tensor grad, Tensor input, Tensor target, Tensor? weight, Tensor? pos_weight, int reduction) -> Tensor
  body: >
    _averaged(
      _weighted(grad, weight) * (
        input.sigmoid() - target if pos_weight is None
        else (1 - target) * input.sigmoid() - pos_weight * target * (-input).sigmoid()
      ),
      reduction,
      input.numel()
    )

- name: binary_cross_entropy_with_logits_target_backward(Tensor grad, Tensor input, Tensor target, Tensor? weight, Tensor? pos_weight, int reduction) -> Tensor
  body: >
    _averaged(
      _weighted(grad, weight) * (
        -input if pos_weight is None
        else torch.log_sigmoid(-input) - pos_weight * torch.log_sigmoid(input)
      ),
      reduction,
      target.numel()
    )

- name: binary_cross_entropy_target_backward(Tensor grad, Tensor input, Tensor target, Tensor? weight, int reduction) -> Tensor
  doc: The loss holds each logarithm above -100.
  body: >
    _averaged(
      _weighted(grad, weight) * ((-input).log1p().clamp_min(-100) - input.log().clamp_min(-100)),
      reduction,
      target.numel()
    )

# The backward kernel gives `grad_output * weight * (input - target) / variance`.

- name: _bernoulli_variance(Tensor chance) -> Tensor
  doc: Kept from zero by the same margin as in PyTorch.
  body: (_widened(chance) + 1e-12) * (1 - _widened(chance) + 1e-12)

- name: binary_cross_entropy_double_backward(Tensor grad_output, Tensor grad, Tensor input, Tensor target, Tensor? weight, int reduction) -> Tensor
  body: >
    _averaged(
      _weighted(grad * grad_output, weight)
      * ((input - target).square() + target * (1 - target)) / _bernoulli_variance(input).square(),
      reduction,
      input.numel()
    )

- name: binary_cross_entropy_double_backward_target(Tensor grad, Tensor grad_output, Tensor input, Tensor target, Tensor? weight, int reduction) -> Tensor
  body: >
    _averaged(
      _weighted(-grad * grad_output, weight) / (_widened(input) * (1 - input)).clamp_min(1e-12),
      reduction,
      target.numel()
    )

- name: binary_cross_entropy_double_backward_grad_output(Tensor grad, Tensor input, Tensor target, Tensor? weight, int reduction) -> Tensor
  body: >
    _averaged(
      _weighted(grad, weight) * (input - target) / _bernoulli_variance(input), reduction, input.numel()
    )
