namespace: fused_norm

helpers:
  - name: norm(Tensor input, Tensor weight, float eps) -> (Tensor, Tensor)
    python: fused_norm.kernels:norm
    fake: (input.new_empty(input.shape), input.new_empty(input.shape[:-1]))

  - name: >-
      norm_backward(Tensor grad, Tensor input, Tensor weight, Tensor inverse_rms)
      -> (Tensor, Tensor)
    python: fused_norm.kernels:norm_backward
    fake: (input.new_empty(input.shape), weight.new_empty(weight.shape))

ops:
  - name: >-
      rms_norm(Tensor input, Tensor weight, float eps=1e-6)
      -> (Tensor output, Tensor inverse_rms)
    doc: Divides each row by its root mean square, and scales it by `weight`.
    forward: norm(input, weight, eps)
    hidden: inverse_rms
    contiguous: [input, weight, grad]
    autocast: float32
    input, weight: norm_backward(grad, input, weight, inverse_rms)
    samples:
      - {input: "randn([2, 3, 4])", weight: "randn([4])"}
