# Ops that people write autograd glue for by hand. `derivgen generate` turns this file
# into generated/python/demo and generated/cpp/demo. Some entries derive their formulas.
# The others show how to write them, where that is cheaper, safer or not the true derivative.
namespace: demo

helpers:
  - name: rows(Tensor input) -> Tensor
    doc: Folds every leading dimension into one.
    body: input.reshape([-1, input.size(-1)])

  - name: swap_halves(Tensor input) -> Tensor
    doc: Rotates each pair (i, i + n/2) of the last dimension by a quarter turn.
    body: cat([-input[..., input.size(-1) // 2:], input[..., :input.size(-1) // 2]], -1)

  - name: swap_back(Tensor input) -> Tensor
    doc: Undoes `swap_halves`, for an odd size too.
    body: cat([input[..., (input.size(-1) + 1) // 2:], -input[..., :(input.size(-1) + 1) // 2]], -1)

  - name: float8_scale(Tensor input, ScalarType dtype) -> Tensor
    doc: The factor that stretches `input` over the range of `dtype`.
    body: >
      torch.finfo(dtype).max / input.detach().abs().amax().float().clamp(min=1e-12)
      if input.numel() > 0 else input.new_ones([], dtype=torch.float32)

  - name: scaled_cast(Tensor input, Tensor scale, ScalarType dtype) -> Tensor
    body: >
      (input.float() * scale).clamp(-torch.finfo(dtype).max, torch.finfo(dtype).max)
      .to(dtype).float() / scale

  - name: through_float8(Tensor input, ScalarType dtype) -> Tensor
    doc: What is left of `input` after a scaled cast to `dtype`, as float8 hardware sees it.
    body: scaled_cast(input, float8_scale(input, dtype), dtype).to(input.dtype)

  - name: unit_safe(Tensor divisor) -> Tensor
    doc: For a quotient whose numerator is zero wherever `divisor` is.
    body: divisor.masked_fill(divisor == 0, 1)

ops:
  # Activations

  - name: softplus(Tensor input, float beta=1.0) -> Tensor
    doc: Computes `log(1 + exp(beta * input)) / beta` without overflow.
    forward: logaddexp(input * beta, input.new_zeros([])) / beta
    input: grad_output * (input * beta).sigmoid()
    result: auto_element_wise

  - name: swish(Tensor input, float beta=1.0) -> Tensor
    doc: Computes `input * sigmoid(beta * input)`.
    forward: input * (input * beta).sigmoid()
    derive: true

  - name: mish(Tensor input) -> Tensor
    doc: Computes `input * tanh(softplus(input))`.
    forward: input * softplus(input).tanh()
    let:
      squashed: at::softplus(input, 1, 40).tanh()
    input: grad_output * (squashed + input * input.sigmoid() * (1 - squashed * squashed))
    result: auto_element_wise

  - name: gelu_tanh(Tensor input) -> Tensor
    doc: The tanh approximation of GELU.
    forward: 0.5 * input * (1 + (sqrt(2 / M_PI) * (input + 0.044715 * input ** 3)).tanh())
    let:
      squashed: (sqrt(2 / M_PI) * (input + 0.044715 * input ** 3)).tanh()
      slope: sqrt(2 / M_PI) * (1 + 3 * 0.044715 * input * input)
    input: grad_output * 0.5 * (1 + squashed + input * slope * (1 - squashed * squashed))
    result: auto_element_wise

  - name: squared_relu(Tensor input) -> Tensor
    doc: Computes `relu(input) ** 2`.
    forward: input.relu().square()
    derive: true

  - name: soft_cap(Tensor input, float cap=30.0) -> Tensor
    doc: Squashes logits into the range from `-cap` to `cap`.
    forward: (input / cap).tanh() * cap
    input: grad_output * (1 - (result / cap).square())
    result: auto_element_wise

  - name: swiglu(Tensor gate, Tensor value) -> Tensor
    doc: Computes `silu(gate) * value`, and keeps no intermediate for backward.
    forward: gate * gate.sigmoid() * value
    derive: true

  - name: snake(Tensor input, Tensor frequency) -> Tensor
    doc: Computes `input + sin(frequency * input) ** 2`, the periodic activation of vocoders.
    forward: input + (frequency * input).sin().square()
    let:
      ripple: (2 * frequency * input).sin()
    input: grad_output * (1 + frequency * ripple)
    frequency: grad_output * input * ripple
    result: auto

  # Layers

  - name: project(Tensor input, Tensor weight, Tensor? bias=None) -> Tensor
    doc: Multiplies each row of `input` by the transpose of `weight`, and adds `bias`.
    forward: linear(input, weight, bias)
    input: grad_output @ weight
    weight: rows(grad_output).t() @ rows(input)
    bias: grad_output
    result: >
      input_t @ weight_p.t() + input_p @ weight_t.t()
      + (bias_t if bias_p is not None else result.new_zeros([]))
    samples:
      - {input: "randn([2, 3, 4])", weight: "randn([5, 4])", bias: "randn([5])"}
      - {input: "randn([4])", weight: "randn([3, 4])", bias: null}

  # derivgen: ignore[wrong-second-derivative] autograd rounds it to float8 as well
  - name: float8_linear(Tensor input, Tensor weight) -> Tensor
    doc: >
      A linear layer whose three matrix products take scaled float8 operands: e4m3 for
      `input` and `weight`, and e5m2 for the gradient. The casts are real, and the products
      are emulated in the input's dtype.
    forward: >
      through_float8(input, torch.float8_e4m3fn)
      @ through_float8(weight, torch.float8_e4m3fn).t()
    let:
      # derivgen: ignore[nonlinear-gradient]
      grad_float8: through_float8(grad_output, torch.float8_e5m2)
    input: grad_float8 @ through_float8(weight, torch.float8_e4m3fn)
    weight: rows(grad_float8).t() @ rows(through_float8(input, torch.float8_e4m3fn))
    reference: >
      (input + (through_float8(input, torch.float8_e4m3fn) - input).detach())
      @ (weight + (through_float8(weight, torch.float8_e4m3fn) - weight).detach()).t()
    samples:
      - {input: "randn([2, 3, 8])", weight: "randn([5, 8])"}

  - name: rms_norm(Tensor input, Tensor weight, float eps=1e-6) -> Tensor
    doc: Divides each row by its root mean square, and scales it by `weight`.
    let:
      inverse_rms: (input.square().mean(-1, keepdim=True) + eps).rsqrt()
    forward: input * inverse_rms * weight
    derive: true
    samples:
      - {input: "randn([2, 3, 4])", weight: "randn([4])"}

  - name: rotary_embedding(Tensor input, Tensor cos, Tensor sin) -> Tensor
    doc: Rotates the pairs (i, i + n/2) of the last dimension by the given angles.
    forward: input * cos + swap_halves(input) * sin
    input: grad_output * cos + swap_back(grad_output * sin)
    cos: grad_output * input
    sin: grad_output * swap_halves(input)
    result: >
      input_t * cos_p + swap_halves(input_t) * sin_p
      + input_p * cos_t + swap_halves(input_p) * sin_t
    samples:
      - {input: "randn([2, 3, 4])", cos: "randn([3, 4])", sin: "randn([3, 4])"}

  - name: masked_softmax(Tensor input, Tensor mask, int dim=-1) -> Tensor
    doc: A softmax over the places where `mask` is true. The others get zero.
    forward: input.masked_fill(~mask, torch.finfo(input.dtype).min).softmax(dim) * mask
    input: result * (grad_output - (grad_output * result).sum(dim, keepdim=True))
    mask: non_differentiable
    result: result * (input_t - (input_t * result).sum(dim, keepdim=True))
    samples:
      - input: randn([2, 3])
        mask: [[true, false, true], [false, false, false]]

  - name: reverse_cumsum(Tensor input, int dim=-1) -> Tensor
    doc: Sums each element with those after it, as for the returns of a trajectory.
    forward: input.flip(dim).cumsum(dim).flip(dim)
    complex: true
    input: grad_output.cumsum(dim)
    result: auto_linear

  # Losses and distances

  - name: log_cosh(Tensor input) -> Tensor
    doc: Computes `log(cosh(input))` without overflow.
    forward: input.abs() + (-2 * input.abs()).exp().log1p() - M_LN2
    input: grad_output * input.tanh()
    result: auto_element_wise

  - name: safe_norm(Tensor input) -> Tensor
    doc: The length of each row, whose gradient at zero is zero and not NaN.
    forward: input.square().sum(-1).sqrt()
    input: (grad_output / unit_safe(result)).unsqueeze(-1) * input
    result: (input_p * input_t).sum(-1) / unit_safe(result)
    samples:
      - {input: "randn([2, 3, 4])"}

  # Two outputs

  - name: sincos(Tensor input) -> (Tensor sine, Tensor cosine)
    doc: The sine and the cosine, each of which is the other's derivative.
    forward: (input.sin(), input.cos())
    input: grad_sine * cosine - grad_cosine * sine
    sine: input_t * cosine
    cosine: -input_t * sine

  # Complex numbers

  - name: multiply_conjugate(Tensor input, Tensor other) -> Tensor
    doc: Computes `input * conj(other)`, the cross-spectrum of two signals.
    complex: true
    forward: input * other.conj()
    derive: true

  # Gradients that are not the true derivative, on purpose

  - name: round_straight_through(Tensor input) -> Tensor
    doc: Rounds, and passes the gradient on as if it had not.
    forward: input.round()
    input: grad_output
    result: input_t
    reference: input + (input.round() - input).detach()

  - name: reverse_gradient(Tensor input, float scale=1.0) -> Tensor
    doc: Passes `input` on, and its gradient back times `-scale`, for adversarial training.
    forward: input
    input: grad_output * -scale
    result: auto_element_wise
    reference: input.detach() - scale * (input - input.detach())
