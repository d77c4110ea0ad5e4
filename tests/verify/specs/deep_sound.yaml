# Right entries that the deeper checks could report by mistake.
namespace: deep_sound

helpers:
  - name: cosine_times(Tensor grad, Tensor x, int block, bool is_mended) -> Tensor
    python: deep_kernels:cosine_times
    fake: x.new_empty(x.shape)
  - name: pairwise(Tensor grad, Tensor x) -> Tensor
    python: deep_kernels:pairwise
  - name: column_sums(Tensor terms, bool is_mended) -> Tensor
    python: deep_kernels:column_sums
  - name: rotating_sums(Tensor terms, bool obeys) -> Tensor
    python: deep_kernels:rotating_sums
  - name: log_determinant(Tensor matrix) -> Tensor
    python: deep_kernels:log_determinant
  - name: scaled_cosine(Tensor grad, Tensor x, Tensor y, str rounded) -> Tensor
    python: deep_kernels:scaled_cosine
  - name: unchecked_product(Tensor left, Tensor right) -> Tensor
    python: deep_kernels:unchecked_product
    fake: left.new_empty(left.shape)

ops:
  - name: blocks(Tensor x) -> Tensor
    forward: x.sin()
    x: cosine_times(grad, x, 128, True)
    samples: {x: "randn([4])"}
  - name: quadratic(Tensor x) -> Tensor
    forward: x.sin()
    x: pairwise(grad, x)
    dtypes: [float64]
    samples: {x: "randn([4])"}
  - name: wide_total(Tensor x, Tensor bias) -> Tensor
    forward: x + bias
    x: grad
    bias: column_sums(grad, True)
    dtypes: [float64, bfloat16]
    samples: {x: "randn([5, 2])", bias: "randn([2])"}
  - name: refusing_order(Tensor x, Tensor bias) -> Tensor
    forward: x + bias
    x: grad
    bias: rotating_sums(grad, True)
    dtypes: [float64]
    samples: {x: "randn([32, 1])", bias: "randn([1])"}
  - name: fixed_shape(Tensor x) -> Tensor
    forward: x.t() * 2
    x: grad.reshape([5, 2]).t() * 2
    samples: {x: "randn([2, 5])"}
  - name: embedded(Tensor table, Tensor index) -> Tensor
    forward: table.index_select(0, index)
    table: zeros_like(table).index_add(0, index, grad)
    index: non_differentiable
    samples: {table: "randn([4, 2])", index: [3, 0, 3]}
  - name: shared_maximum(Tensor x) -> Tensor
    forward: x.abs().amax(-1, keepdim=True)
    x: grad * x.sign() * (x.abs() == result) / (x.abs() == result).sum(-1, keepdim=True)
    samples: {x: "randn([2, 3])"}
  - name: bell(Tensor x) -> Tensor
    forward: (-x * x).exp().sum(-1)
    x: grad[..., None] * -2 * x * (-x * x).exp()
    dtypes: [float32]
    samples: {x: "randn([2, 3])"}
  - name: shifted_softmax(Tensor x, Tensor shift) -> Tensor
    doc: The gradient of `shift` is what rounding leaves of zero.
    forward: (x + shift).softmax(-1)
    x: result * (grad - (grad * result).sum(-1, keepdim=True))
    shift: result * (grad - (grad * result).sum(-1, keepdim=True))
    samples: {x: "randn([2, 3])", shift: "randn([])"}
  - name: positive_definite(Tensor matrix) -> Tensor
    forward: log_determinant(matrix)
    matrix: grad * matrix.inverse()
    domain: {matrix: "matrix @ matrix.mT / matrix.norm().square().clamp(min=1) + eye(matrix.size(0))"}
    dtypes: [float64, float32]
  - name: elsewhere(Tensor x) -> Tensor
    forward: x * 2
    samples: {x: "randn([4])"}
    dispatch:
      Default: {x: grad * 2}
      AutogradCUDA: {x: grad * 3}
  - name: half_steps(Tensor x, Tensor y) -> Tensor
    forward: x.sin() * y
    x: scaled_cosine(grad, x, y, "each step")
    y: non_differentiable
    dtypes: [float16]
    samples: {x: "randn([4])", y: "randn([4])"}
  - name: half_once(Tensor x, Tensor y) -> Tensor
    forward: x.sin() * y
    x: scaled_cosine(grad, x, y, "nothing")
    y: non_differentiable
    dtypes: [float16]
    samples: {x: "randn([4])", y: "randn([4])"}
  - name: same_shapes(Tensor a, Tensor b) -> Tensor
    doc: On unequal sizes its kernel leaves its tensors, and its `fake` is not the kernel's.
    forward: unchecked_product(a, b)
    a: unchecked_product(grad, b)
    b: unchecked_product(grad, a)
    dtypes: [float64]
    samples: {a: "randn([40])", b: "randn([40])"}
  - name: same_kinks(Tensor p, Tensor q) -> Tensor
    forward: (p - q).abs() + p.clamp(max=2.5)
    reference: (p - q).abs() + p.clamp(max=2.5)
    p: grad * ((p - q).sign() + (p <= 2.5))
    q: grad * (q - p).sign()
    dtypes: [float64]
    samples: {p: "randn([4])", q: "randn([4])"}

  # `derive` gives an index and a mask a formula too.
  - name: derived_pick(Tensor input, Tensor index, Tensor keep) -> Tensor
    forward: torch.where(keep, input.gather(1, index), 0)
    derive: true
    samples:
      - {input: [[1, 2, 3], [4, 5, 6]], index: [[2], [0]], keep: [[true], [false]]}

  - name: derived_guess(Tensor input, Tensor index, Tensor positions) -> Tensor
    forward: input.gather(-1, index) + positions.sin()
    derive: true

  # A shift changes the gradients of these no more than a softmax's, but they take no -inf.
  - name: distances(Tensor points) -> Tensor
    forward: torch.pdist(points)
    derive: true
    samples: {points: "randn([4, 1])"}

  - name: determinants(Tensor matrices) -> Tensor
    forward: torch.linalg.det(matrices)
    derive: true
    samples: {matrices: "randn([3, 1, 1])"}

  # Its forward also takes floating labels, and its backward does not.
  - name: derived_alignment(Tensor logits, Tensor labels) -> Tensor
    forward: F.ctc_loss(logits.log_softmax(-1), labels, [6, 6], [2, 2])
    derive: true
    domain: {logits: logits.tanh()}
    samples: {logits: "randn([6, 2, 4])", labels: [[1, 2], [3, 3]]}
