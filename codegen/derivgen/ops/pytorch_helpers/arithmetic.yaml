# Products, quotients and powers. A gradient is the incoming one times the conjugate of
# the derivative.

- name: _in_domain(Tensor gradient, ScalarType dtype) -> Tensor
  doc: A real input gets the real part of its gradient.
  body: torch.real(gradient) if gradient.is_complex() and not dtype.is_complex else gradient

- name: mul_tensor_backward(Tensor grad, Tensor other, ScalarType dtype) -> Tensor
  body: _in_domain(grad * other.conj(), dtype)

- name: mul_tensor_backward.Scalar(Tensor grad, Scalar other, ScalarType dtype) -> Tensor
  body: _in_domain(grad * other.conj(), dtype)
