- name: tenfold_backward(Tensor grad, Tensor factor) -> Tensor
  body: grad * factor * 10
