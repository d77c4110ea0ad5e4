# Each entry passes `--quick`, and has one mistake. A comment gives the rule that must find
# it on that line, and words that its message must have.
namespace: deep_mistakes

helpers:
  - name: cosine_times(Tensor grad, Tensor x, int block, bool is_mended) -> Tensor
    python: deep_kernels:cosine_times
  - name: short_counter(Tensor grad, Tensor x) -> Tensor
    python: deep_kernels:short_counter
  - name: gated_backward(Tensor grad, Tensor x, Tensor gate) -> Tensor
    python: deep_kernels:gated_backward
  - name: crash_if_large(Tensor grad) -> Tensor
    python: deep_kernels:crash_if_large
  - name: wrapping(Tensor grad, Tensor x) -> Tensor
    python: deep_kernels:wrapping
  - name: dense_only(Tensor grad) -> Tensor
    python: deep_kernels:dense_only
  - name: column_sums(Tensor terms, bool is_mended) -> Tensor
    python: deep_kernels:column_sums
  - name: rotating_sums(Tensor terms, bool obeys) -> Tensor
    python: deep_kernels:rotating_sums
  - name: same_dtype_product(Tensor left, Tensor right) -> Tensor
    python: deep_kernels:same_dtype_product
  - name: traced_apart(Tensor grad) -> Tensor
    python: deep_kernels:traced_apart
    differentiable: true
  - name: picked_backward(Tensor grad, Tensor x, Tensor labels, int void) -> Tensor
    python: deep_kernels:picked_backward
  - name: strided_sine(Tensor x) -> Tensor
    python: deep_kernels:sine
    fake: empty_like(x)  # fake_strides wrong-fake: wrong strides
  - name: sine_and_scale(Tensor x) -> (Tensor, Tensor)
    python: deep_kernels:sine_and_scale
    fake: (x.new_empty(x.shape), x.new_empty([]))  # fake_dtype wrong-fake: wrong dtype for result 1
  - name: sine_and_blocks(Tensor x) -> (Tensor, int)
    python: deep_kernels:sine_and_blocks
    fake: (x.new_empty(x.shape), 1)  # fake_number wrong-fake: has size 33
  - name: scaled_cosine(Tensor grad, Tensor x, Tensor y, str rounded) -> Tensor
    python: deep_kernels:scaled_cosine
  - name: attend(Tensor query, Tensor key, Tensor value) -> Tensor
    python: deep_kernels:attend
    fake: value.new_empty(value.shape)  # fake_rows wrong-fake: expected [3, 4] (the kernel), actual [6, 4]
  - name: outer(Tensor left, Tensor right) -> Tensor
    python: deep_kernels:outer
    fake: left.new_empty([right.size(0), left.size(0)])  # fake_square wrong-fake: wrong shape

ops:
  # Sizes and layouts

  - name: last_block(Tensor x) -> Tensor
    forward: x.sin()
    x: cosine_times(grad, x, 128, False)  # wrong-gradient: has size 129
  - name: last_row(Tensor x) -> Tensor
    forward: x.sin()
    x: short_counter(grad, x)  # wrong-gradient: has size 65537
    samples: {x: "randn([4])"}
  - name: gated(Tensor x, Tensor gate) -> Tensor
    forward: x.chunk(2, -1)[0] * gate + x.chunk(2, -1)[1]
    x: gated_backward(grad, x, gate)  # wrong-gradient: has size 129
    gate: grad * x.chunk(2, -1)[0]
    samples: {x: "randn([6])", gate: "randn([3])"}
  - name: crashes(Tensor x) -> Tensor  # kernel-crash: x=float64[129]
    forward: x * 2
    x: crash_if_large(grad)
    samples: {x: "randn([4])"}
  - name: five_dimensions(Tensor x) -> Tensor
    forward: x * 2
    x: grad * (2 if x.dim() < 5 else 1)  # wrong-gradient: [[[[[
  - name: no_dimensions(Tensor x, int[] dim) -> Tensor
    forward: x.mean(dim, True)
    x: grad.expand(x.shape) * grad.numel() / max(x.numel(), 1) if len(dim) > 0 else grad.expand(x.shape)  # wrong-gradient: dim=[]
  - name: channels_last(Tensor x) -> Tensor
    forward: x * 2
    x: dense_only(grad)  # stride-dependent-gradient: channels-last
  - name: far_columns(Tensor x) -> Tensor
    forward: x.sin()
    x: wrapping(grad, x)  # stride-dependent-gradient: past 2^31 elements in the last
    samples: {x: "randn([2, 3])"}

  # Dtypes

  - name: half_total(Tensor x, Tensor bias) -> Tensor
    forward: x + bias
    x: grad
    bias: column_sums(grad, False)  # dtype-dependent-gradient: in bfloat16 on a long input
    dtypes: [float64, bfloat16]
    samples: {x: "randn([5, 2])", bias: "randn([2])"}
  - name: half_branch(Tensor x) -> Tensor
    forward: x.sin()
    x: grad * (x.sin() if x.dtype == torch.float16 else x.cos())  # dtype-dependent-gradient: wrong in float16
  - name: missing_dtype(Tensor x) -> Tensor
    forward: special_erfcx(x)  # dtype-dependent-gradient: which `dtypes` lists
    x: grad * 2 * (x * result - 1 / sqrt(M_PI))
    dtypes: [float64, float16]
    samples: {x: "randn([2])"}
  - name: squared_divisor(Tensor a, Tensor b) -> Tensor
    forward: a / b
    a: grad / b
    b: -grad * a * (b * b).reciprocal()  # intermediate-overflow: `reciprocal` overflows
    samples: {a: [0.001], b: [0.003]}
  - name: mixed_by_autocast(Tensor x, Tensor weight) -> Tensor
    forward: x @ weight
    x: same_dtype_product(grad, weight.t())  # dtype-dependent-gradient: under autocast
    weight: non_differentiable
    samples: {x: "randn([2, 3])", weight: "randn([3, 4])"}
  - name: brain_factor(Tensor x, Tensor y) -> Tensor
    forward: x.sin() * y
    x: scaled_cosine(grad, x, y, "factor")  # dtype-dependent-gradient: rounded through bfloat16
    y: non_differentiable
    dtypes: [float16]
    samples: {x: "randn([4])", y: "randn([4])"}
  - name: brain_input(Tensor x, Tensor y) -> Tensor
    forward: x.sin() * y
    x: scaled_cosine(grad, x, y, "input")  # dtype-dependent-gradient: rounded through bfloat16
    y: non_differentiable
    domain: {x: x.tanh() * 2.5}
    dtypes: [float16]
    samples: {x: "randn([4])", y: "randn([4])"}
  - name: brain_result(Tensor x, Tensor y) -> Tensor
    forward: x.sin() * y
    x: scaled_cosine(grad, x, y, "result")  # dtype-dependent-gradient: rounded through bfloat16
    y: non_differentiable
    dtypes: [float16]
    samples: {x: "randn([4])", y: "randn([4])"}

  # Fakes and modes

  - name: fake_rows(Tensor query, Tensor key, Tensor value) -> Tensor
    forward: attend(query, key, value)
    query: grad @ value.mT @ key
    key: value @ grad.mT @ query
    value: key @ query.mT @ grad
    samples: {query: "randn([3, 4])", key: "randn([3, 4])", value: "randn([3, 4])"}
  - name: fake_square(Tensor left, Tensor right) -> Tensor
    forward: outer(left, right)
    left: grad @ right
    right: left @ grad
    samples: {left: "randn([3])", right: "randn([3])"}
  - name: fake_strides(Tensor x) -> Tensor
    forward: strided_sine(x)
    x: grad * x.cos()
  - name: fake_dtype(Tensor x) -> (Tensor output, Tensor scale)
    forward: sine_and_scale(x)
    hidden: scale
    x: grad * x.cos()
    samples: {x: "randn([4])"}
  - name: fake_number(Tensor x) -> (Tensor output, int blocks)
    forward: sine_and_blocks(x)
    hidden: blocks
    x: grad * x.cos()
    samples: {x: "randn([4])"}
  - name: freed_graph(Tensor x, bool negate=False) -> Tensor
    forward: -x if negate else x.clone()
    x: -grad if negate and retain_variables else grad  # mode-dependent-gradient: does not retain
  - name: compiled_apart(Tensor x) -> Tensor
    forward: x * 2
    x: traced_apart(grad)  # mode-dependent-gradient: `torch.compile`
  - name: any_order(Tensor x, Tensor bias) -> Tensor
    forward: x + bias
    x: grad
    bias: rotating_sums(grad, False)  # nondeterministic-kernel: use_deterministic_algorithms
    samples: {x: "randn([32, 4])", bias: "randn([4])"}

  # Values

  - name: upper_clamp(Tensor x) -> Tensor
    forward: x.clamp(max=2000)
    x: grad.clone()  # wrong-gradient: expected 0
  - name: nearly_one(Tensor x) -> Tensor
    forward: x.clamp(-0.9999, 0.9999)
    x: grad * (x.abs() < 1)  # wrong-gradient: expected 0
  - name: small_norm(Tensor x, float eps=1e-4) -> Tensor
    forward: x.square().sum().clamp(min=eps).log()
    x: grad * 2 * x / x.square().sum().clamp(min=eps)  # wrong-gradient: expected 0
    samples: {x: "randn([6])", eps: 1e-4}
  - name: number_bound(Tensor x, float scale=1.0) -> Tensor
    forward: x * scale
    x: grad * (scale if scale < 50 else 50)  # wrong-gradient: scale=55
  - name: void_label(Tensor x, Tensor labels, int void=-1) -> Tensor
    forward: x.gather(1, labels.clamp(min=0)[:, None])[:, 0] * (labels != void)
    x: picked_backward(grad, x, labels, void)  # wrong-gradient: void=-1
    labels: non_differentiable
    samples: {x: "randn([3, 4])", labels: [3, 0, 1], void: -1}
  - name: unnamed_word(Tensor x, str mode="twice") -> Tensor
    forward: x * (2 if mode == "twice" else 3)
    x: grad * (3 if mode == "thrice" else 2)  # wrong-gradient: mode='other'
  - name: masked_column(Tensor x) -> Tensor
    forward: x.logsumexp(0).clamp(min=-1e4)
    x: grad * (result > -1e4) * x.softmax(0)  # nan-gradient: a row of -inf
    samples: {x: "randn([3, 2])"}
  - name: masked_entropy(Tensor x) -> Tensor
    forward: special_entr(x.softmax(-1)).sum(-1, keepdim=True)
    x: -grad * x.softmax(-1) * (x.log_softmax(-1) + result)  # nan-gradient: holds -inf
    samples: {x: "randn([2, 3])"}
  - name: two_zeros(Tensor x) -> Tensor
    forward: x.prod()
    x: grad * (x.masked_fill(x == 0, 1).prod() * (x == 0) if (x == 0).sum().item() == 2 else stack([cat([x[:i], x[i + 1:]]).prod() for i in range(x.size(0))]))  # wrong-gradient: expected 0
    samples: {x: "randn([40])"}
  - name: tied_pair(Tensor a, Tensor b) -> Tensor
    forward: minimum(a, b)
    a: grad * (a < b)  # wrong-gradient: at a tie
    b: grad * (b < a)
  - name: masked_out(Tensor x, Tensor mask) -> Tensor
    let:
      shares: x.masked_fill(mask, -math.inf).softmax(-1)
    forward: shares.nan_to_num(0.0)
    x: shares * (grad - (grad * shares).sum(-1, keepdim=True))  # nan-gradient: [True, True, True]
    mask: non_differentiable
    samples: {x: "randn([2, 3])", mask: [[false, true, false], [false, false, true]]}
