# Fourier transforms of real signals. The adjoint of a transform is the one in the other
# direction, with the same scale.

- name: fft_r2c_backward(Tensor grad, int[] dims, int normalization, bool onesided, SymInt length) -> Tensor
  doc: The half of the spectrum that was left out has no gradient.
  body: >
    torch.real(torch._fft_c2c(
      _resized(grad.movedim(dims[-1], -1), [length]).movedim(-1, dims[-1]) if onesided else grad,
      dims, normalization, False
    ))

- name: fft_c2r_backward(Tensor grad, int[] dims, int normalization) -> Tensor
  body: >
    torch._fft_r2c(grad, dims, normalization, True)
    * _along(
      _num_copies(arange(grad.size(dims[-1]) // 2 + 1, device=grad.device), grad.size(dims[-1])),
      dims[-1], grad.dim()
    )

- name: _num_copies(Tensor frequencies, SymInt length) -> Tensor
  doc: A frequency also stands for its mirror image, unless it is its own.
  body: where((frequencies == 0) | (frequencies * 2 == length), 1, 2)
