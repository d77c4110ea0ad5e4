# Each comment gives a warning. The entry is right for the inputs that it was meant for.
namespace: deep_doubts

helpers:
  - name: column_sums(Tensor terms, bool is_mended) -> Tensor
    python: deep_kernels:column_sums
  - name: slow_if_large(Tensor grad) -> Tensor
    python: deep_kernels:slow_if_large

ops:
  - name: swapped_halves(Tensor x) -> Tensor
    forward: x.roll(x.size(0) // 2, 0)
    x: grad.roll(x.size(0) // 2, 0)  # wrong-gradient: no sample has an odd size
    samples: {x: "randn([4])"}
  - name: permuted(Tensor x, Tensor order) -> Tensor
    forward: x.index_select(0, order)
    x: zeros_like(x).index_copy(0, order, grad)  # wrong-gradient: no sample has a repeated index
    order: non_differentiable
    samples: {x: "randn([3])", order: [2, 0, 1]}
  - name: unmeant_half(Tensor x, Tensor bias) -> Tensor
    forward: x + bias
    x: grad
    bias: column_sums(grad, False)  # dtype-dependent-gradient: on a long input
    samples: {x: "randn([5, 2])", bias: "randn([2])"}
  - name: root_of_squares(Tensor x) -> Tensor
    forward: x.asinh()
    x: grad * (x * x + 1).sqrt() / (x * x + 1)  # intermediate-overflow: `mul` overflows
    samples: {x: [0.5, 2]}
  - name: infinite_row(Tensor x) -> Tensor
    forward: x.logsumexp(-1, keepdim=True)
    x: grad * (x - result).exp()  # nan-gradient: a row of -inf
    dtypes: [float64]
    samples: {x: "randn([2, 3])"}
  - name: slow(Tensor x) -> Tensor
    forward: x * 2
    x: slow_if_large(grad)
    samples: {x: "randn([4])"}
  - name: aligned(Tensor logits, Tensor labels) -> Tensor  # nan-gradient: holds -inf
    forward: F.ctc_loss(logits.log_softmax(-1), labels, [6, 6], [2, 2])
    derive: true
    samples: {logits: "randn([6, 2, 4])", labels: [[1, 2], [3, 3]]}
  - name: looked_up(Tensor table, Tensor ids) -> Tensor  # wrong-second-derivative: for empty tensors
    forward: F.embedding(ids, table)
    derive: true
  - name: kink_at_zero(Tensor x) -> Tensor
    forward: x.relu()
    x: grad * (x >= 0)  # reference-mismatch: expected 0 (the reference)
    reference: x.relu()
    dtypes: [float32]
    samples: {x: "randn([4])"}
  - name: kink_at_tie(Tensor p, Tensor q) -> Tensor
    forward: maximum(p, q)
    p: grad * (p >= q)  # reference-mismatch: at a kink
    # derivgen: ignore[reference-mismatch]
    q: grad * (p < q)
    reference: maximum(p, q)
    dtypes: [float64]
    samples: {p: "randn([4])", q: "randn([4])"}
  - name: kink_at_bound(Tensor x) -> Tensor
    forward: x.clamp(max=2.5)
    x: grad * (x < 2.5)  # reference-mismatch: x=tensor([2.5,
    reference: x.clamp(max=2.5)
    dtypes: [float64]
    samples: {x: "randn([4])"}
