# Right formulas that a careless checker would report.
namespace: sound

helpers:
  - name: raw_double(Tensor input) -> Tensor
    python: verify_kernels:raw_double
  - name: single_sine(Tensor input) -> Tensor
    python: verify_kernels:single_sine
  - name: half_sine(Tensor input) -> Tensor
    python: verify_kernels:half_sine
  - name: half_layer_norm(Tensor input, float eps) -> Tensor
    python: verify_kernels:half_layer_norm

ops:
  # Kinks, ties and jumps

  - name: rectify(Tensor x) -> Tensor
    forward: x.relu()
    x: grad * (x >= 0)
    result: x_t * (x_p > 0)
  - name: slight_kink(Tensor x) -> Tensor
    forward: where(x > 0, x, 0.999 * x)
    x: where(x > 0, grad, 0.999 * grad)
  - name: larger(Tensor a, Tensor b) -> Tensor
    forward: maximum(a, b)
    a: grad * (a >= b)
    b: grad * (a < b)
  - name: middle(Tensor x) -> Tensor
    forward: x.median()
    x: grad * (x == result) / (x == result).sum()
    samples: {x: "randn([7])"}
  - name: between(Tensor x, Tensor low, Tensor high) -> Tensor
    forward: x.maximum(low).minimum(high)
    x: grad * (x >= low) * (x <= high)
    low: grad * (x < low) * (low <= high)
    high: grad * (x.maximum(low) > high)
  - name: ordered(Tensor x, int dim=-1, bool descending=False) -> (Tensor values, Tensor indices)
    forward: x.sort(dim, descending)
    output_differentiability: [true, false]
    x: zeros_like(x).scatter(dim, indices, grad)
  - name: sawtooth(Tensor x) -> Tensor
    forward: x - x.floor()
    x: grad.clone()
  - name: signed_square(Tensor x) -> Tensor
    forward: x * x.abs()
    x: grad * 2 * x.abs()
  - name: huber(Tensor x, float delta=1.0) -> Tensor
    forward: where(x.abs() < delta, 0.5 * x * x, delta * (x.abs() - 0.5 * delta))
    x: grad * where(x.abs() < delta, x, delta * x.sign())
  - name: unit_vector(Tensor x) -> Tensor
    forward: x / x.norm().clamp(min=1e-12)
    x: (grad - result * (grad * result).sum()) / x.norm().clamp(min=1e-12)
  - name: magnitude(Tensor x) -> Tensor
    complex: true
    forward: x.abs()
    x: grad * x.sgn()

  # Narrow domains and infinite slopes

  - name: root(Tensor x) -> Tensor
    forward: x.sqrt()
    x: grad / (2 * result)
    result: auto_element_wise
  - name: shifted_root(Tensor x, Tensor y) -> Tensor
    forward: x.sqrt() + y
    x: grad / (2 * x.sqrt())
    y: grad
    samples: {x: "rand([1])", y: "randn([8])"}
  - name: arc(Tensor x) -> Tensor
    forward: x.acos()
    x: -grad * (1 - x * x).rsqrt()
  - name: area(Tensor x) -> Tensor
    forward: x.acosh()
    x: grad * (x * x - 1).rsqrt()
  - name: two_domains(Tensor x, Tensor y) -> Tensor
    forward: x.acosh() + y.asin()
    x: grad * (x * x - 1).rsqrt()
    y: grad * (1 - y * y).rsqrt()
  - name: poles(Tensor x) -> Tensor
    forward: x.tan()
    x: grad * (1 + result * result)
  - name: rapid(Tensor x) -> Tensor
    forward: (x * 300).sin()
    x: grad * 300 * (x * 300).cos()
  - name: inverted(Tensor x) -> Tensor
    forward: x.inverse()
    x: -result.mT @ grad @ result.mT
  - name: only_complex(Tensor x) -> Tensor
    complex: true
    forward: view_as_real(x).square().sum(-1)
    x: 2 * grad * x

  # Rounding

  - name: six_digits(Tensor x) -> Tensor
    forward: x.erf()
    x: grad * 1.12838 * (-x * x).exp()
  - name: single_inside(Tensor x, Tensor y) -> Tensor
    forward: x.float().tanh().to(x.dtype) * y
    x: grad * y * (1 - x.float().tanh().square())
    y: grad * x.float().tanh()
  - name: steep_and_flat(Tensor x, Tensor y) -> Tensor
    forward: x.exp() + y
    x: grad * x.exp()
    y: grad
  - name: masked(Tensor x, Tensor mask) -> Tensor
    forward: x.masked_fill(mask, torch.finfo(x.dtype).min)
    x: grad.masked_fill(mask, 0)
    mask: non_differentiable
  - name: standardized(Tensor x, float eps=1e-5) -> Tensor
    forward: (x - x.mean(-1, True)) * (x.var(-1, False, True) + eps).rsqrt()
    x: >
      (grad - grad.mean(-1, True) - result * (grad * result).mean(-1, True))
      * (x.var(-1, False, True) + eps).rsqrt()
  - name: single(Tensor x) -> Tensor
    forward: single_sine(x)
    x: grad * x.cos()
    result: auto_element_wise
    reference: x.sin()
  - name: single_by_numpy(Tensor x) -> Tensor
    forward: single_sine(x)
    x: grad * x.cos()
    reference: verify_kernels:numpy_sine
  - name: halved(Tensor x) -> Tensor
    forward: half_sine(x)
    x: grad * x.cos()
    result: auto_element_wise
    reference: x.sin()
  - name: half_norm(Tensor x, float eps=1e-5) -> Tensor
    forward: half_layer_norm(x, eps)
    x: >
      (grad - grad.mean(-1, True) - result * (grad * result).mean(-1, True))
      * (x.var(-1, False, True) + eps).rsqrt()
    reference: layer_norm(x, [x.size(-1)], None, None, eps)
    samples: {x: "randn([3, 16])"}
  - name: kinked_reference(Tensor x) -> Tensor
    forward: x.abs()
    x: where(x >= 0, grad, -grad)
    reference: x.square().sqrt()
  - name: tied_reference(Tensor x) -> Tensor
    forward: x.max()
    x: zeros_like(x).put(x.argmax(), grad)
    reference: x.amax()
    samples: {x: "randn([40])"}

  # Randomness

  - name: drop(Tensor x, float p=0.5) -> (Tensor output, Tensor mask)
    forward: native_dropout(x, p, True)
    hidden: mask
    x: grad * mask / (1 - p)
  - name: jitter(Tensor x) -> Tensor
    forward: x + randn_like(x)
    x: grad.clone()
    result: x_t

  # Shapes, dtypes and arguments that have to be guessed

  - name: product(Tensor a, Tensor b) -> Tensor
    complex: true
    forward: a.mm(b)
    a: grad.mm(b.mH)
    b: a.mH.mm(grad)
  - name: affine(Tensor x, Tensor matrix, Tensor vector) -> Tensor
    forward: addmv(x, matrix, vector)
    x: grad
    matrix: grad.outer(vector)
    vector: matrix.t().mv(grad)
  - name: picked(Tensor x, int dim, Tensor index) -> Tensor
    forward: x.gather(dim, index)
    x: zeros_like(x).scatter_add(dim, index, grad)
    index: non_differentiable
    samples: {x: "randn([3, 3])", index: [[0, 2], [2, 2]]}
  - name: chosen(Tensor x, Tensor which) -> Tensor
    forward: x * which
    x: where(which, grad, 0)
    which: non_differentiable
  - name: joined(Tensor[] items, int dim=0) -> Tensor
    forward: stack(items, dim)
    items: grad.unbind(dim)
  - name: reshaped(Tensor x, SymInt[] shape) -> Tensor
    forward: x.reshape(shape).clone()
    x: grad.reshape(x.shape)
  - name: doubled_(Tensor(a!) x) -> Tensor(a!)
    forward: x.mul_(2)
    x: grad * 2
    result: x_t * 2
  - name: made_contiguous(Tensor x) -> Tensor
    forward: raw_double(x)
    contiguous: [x, grad]
    x: raw_double(grad)
  - name: viewed(Tensor x) -> Tensor
    forward: x.view(-1).clone()
    x: grad.reshape(x.shape)
