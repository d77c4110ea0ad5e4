# The small general helpers that PyTorch's format takes for granted.
- name: handle_r_to_c(ScalarType dtype, Tensor gradient) -> Tensor
  body: real(gradient) if gradient.is_complex() and not dtype.is_complex else gradient

- name: handle_r_to_c.tensor(Tensor input, Tensor gradient) -> Tensor
  body: handle_r_to_c(input.dtype, gradient)

- name: maybe_multiply(Tensor input, Scalar factor) -> Tensor
  body: input if factor == 1 else input * factor

- name: apply_loss_reduction(Tensor losses, int reduction) -> Tensor
  body: >
    losses.mean() if reduction == Reduction::Mean
    else losses.sum() if reduction == Reduction::Sum
    else losses
