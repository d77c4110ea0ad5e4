"""A seeded spec with every function that has a `loop`, and random formulas made of them."""

import functools
import random

import yaml

from derivgen.output.files import locked, write_if_changed
from tests.support.libraries import OUTPUT, load

NUM_RANDOM_OPS = 16
# Operands are calls too, so that there is something to fuse. Neither of them rounds.
_OPERANDS = {
    "A": "(-first)",
    "B": "(second * 2)",
    "C": "(-second)",
    "M": "(first > second)",
}
_UNARY = """abs acos asin atan ceil cos cosh erf erfc exp exp2 expm1 floor frac isfinite isinf
    isnan isneginf isposinf log log10 log1p log2 neg reciprocal relu relu6 round rsqrt sgn
    sigmoid sign sin sinh sqrt square tan tanh trunc silu mish selu celu elu leaky_relu
    hardtanh hardsigmoid hardswish hardshrink log_sigmoid at::softplus deg2rad
    rad2deg logical_not"""
_WITH_NUMBERS = (
    "add sub rsub mul div clamp_min clamp_max fmod remainder eq ne lt le gt ge"
)
_BINARY = "atan2 hypot logaddexp maximum minimum fmax fmin xlogy logical_and logical_or"
_ELEMENT_WISE = [
    *(f"{name}(A)" for name in _UNARY.split()),
    *(f"{name}(A, {other})" for name in _WITH_NUMBERS.split() for other in ("B", 0.5)),
    *(f"{name}(A, B)" for name in _BINARY.split()),
    *(f"A ** {power}" for power in (0, 1, 2, 3, 4, -1, -2, 2.5)),
    *"""0.5 ** A; A ** B; A.abs() ** 0.5; add(A, B, alpha=2); A.clamp(0.5, 1.5); A.clamp(min=0.5); A.clamp(max=B)
    where(M, A, B); where(mask, A, 0.5); where(M, 0.5, B); A.masked_fill(mask, 0.5)
    M & mask; M | mask; M ^ mask; ~M; logical_xor(M, A); A * M; M * 2 - 1; M * 0.5
    addcmul(A, B, C, value=2); addcdiv(A, B, C); threshold(A, 0.5, 2); lerp(A, B, 0.25)
    gelu(A, approximate='tanh'); -conj(A); -real(A); -A.detach().clone(); A.contiguous() * 2
    A.to(torch.bfloat16) * 2; A.half().float() * 2; M.type_as(first) * 2; A.bool() | mask
    zeros_like(first) + A; ones_like(A) + B; full_like(first, 3) * A; A + A.new_zeros([])
    M + mask; (M + mask) * A; M.square(); A.nan_to_num(); A.nan_to_num(2, 3, -0.5)
    A.float().logit(); A.float().logit(0.25); A.float().logit(0.75)
    -A * first.new_ones([]); A * first.new_full([], 3) * 2; A.expand_as(first) * 2
    """.replace(
        "\n", ";"
    ).split(
        ";"
    ),
]
_ALONG_ROWS = """A.sum(-1); A.mean(-1, keepdim=True); A.amax(-1); A.amin(-1, keepdim=True)
    A.logsumexp([-1]); A.softmax(-1); A.log_softmax(-1); A.var(-1); A.std(-1, correction=0)
    A.var(-1, False); A.norm(2, [-1]); linalg_vector_norm(A, 1, [-1]); M.sum(-1); A * B.sum(-1).unsqueeze(-1)
    linalg_vector_norm(A, math.inf, [-1], True); A.sum(); A.mean(); M.sum(); A.sum(0); A.mean(0, True)
    A.gather(-1, index); A.softmax(-1).gather(-1, index).squeeze(-1); A.scatter(-1, index, 2)
    A.scatter_add(-1, index, B.gather(-1, index)); layer_norm(A, first.shape[-1:], eps=0.5)
    rms_norm(A, first.shape[-1:], None, 0.5); mse_loss(A, B); l1_loss(A, B, 0); huber_loss(A, B, 2)
    smooth_l1_loss(A, B); binary_cross_entropy_with_logits(A, B.sigmoid(), reduction=1); kl_div(A, B.sigmoid(), 0)
    soft_margin_loss(A, B); poisson_nll_loss(A, B, True, False, 1e-8, 1); pairwise_distance(A, B)
    hinge_embedding_loss(A, B.sign(), 1, 2); margin_ranking_loss(A, B, C.sign(), 0, 1)
    A.log_softmax(-1).exp(); A.exp().log1p().tanh().softmax(-1).sin(); special_ndtr(A); gelu(A.clamp(max=50)); A.argmax(-1); A.argmin(-1, keepdim=True)
    M.any(-1); M.all(-1, True); A.all(); B.any([-1], True); A.count_nonzero(-1)
    A.max(-1).values; A.max(-1).indices; A.min(-1, True)[0]; A.min(-1, True)[1]
    cosine_similarity(A, B, -1); var_mean(A, [-1], correction=0)[0]; std_mean(A.clamp(-50, 50), [-1], False)[1]
    """.replace(
    "\n", ";"
).split(
    ";"
)


def _batches(uses):
    uses = [use.strip() for use in uses if use.strip()]
    return [uses[start : start + 10] for start in range(0, len(uses), 10)]


ELEMENT_WISE, ALONG_ROWS = _batches(_ELEMENT_WISE), _batches(_ALONG_ROWS)


def _batch_op(name, last_parameter, uses):
    formula = f"({', '.join(uses)},)"
    for letter, operand in _OPERANDS.items():
        formula = formula.replace(letter, operand)
    returns = ", ".join(["Tensor"] * len(uses))
    return {
        "name": f"{name}(Tensor first, Tensor second, Tensor {last_parameter}) -> ({returns})",
        "forward": formula,
        "output_differentiability": [False] * len(uses),
    }


def _factor(generator, depth):
    """Stays near 1 for inputs near 1, so that rounding stays small."""
    if depth == 0:
        return generator.choice(["first", "second", "first", "result"])
    left, right = (_factor(generator, generator.randrange(depth)) for _ in range(2))
    unary = generator.choice(["sin", "cos", "tanh", "sigmoid", "erf", "atan", "abs"])
    return generator.choice(
        [
            f"({left} + {right})",
            f"({left} - {right} * scale)",
            f"({left} * {right})",
            f"({left} / ({right} ** 2 + 1))",
            f"{left}.{unary}()",
            f"(1.5 - {left})",
            f"where(first > 0.25, {left}, {right})",
            f"maximum({left}, {right})",
            f"({left} if scale > 1 else {right}.{unary}())",
            f"({left} * {right}.sum().tanh())",
            f"({left} * first.unsqueeze(-1).{unary}().mean(-1))",
            f"({left} - {right}.{unary}().mean(-1, keepdim=True))",
            f"({left} * {right}.softmax(-1))",
        ]
    )


def _random_op(number):
    generator = random.Random(number)
    return {
        "name": f"random{number}(Tensor first, Tensor second, float scale) -> Tensor",
        "forward": f"first * second + {_factor(generator, 2).replace('result', 'second')}",
        "let": {"shared": _factor(generator, 3)},
        "first": f"grad * shared * {_factor(generator, 3)}",
        "second": f"grad * ({_factor(generator, 3)} + shared) * scale",
    }


_WRITTEN = """
- name: siblings(Tensor first, Tensor second) -> Tensor
  forward: first * second.sigmoid()
  let:
    opening: second.sigmoid()
  first: grad * opening
  second: grad * first * opening * (1 - opening)
  result: first_t * second_p.sigmoid() + second_t * result * (1 - second_p.sigmoid())
- name: norm(Tensor first, Tensor? second, int dim=-1) -> Tensor
  forward: >
    first * (first.square().mean(dim, keepdim=True) + 1).rsqrt() if second is None
    else first * (first.square().mean(dim, keepdim=True) + 1).rsqrt() * second
  let:
    scale: (first.square().mean(dim, keepdim=True) + 1).rsqrt()
    scaled: grad if second is None else grad * second
  first: (scaled - first * scale * (scaled * first * scale).mean(dim, keepdim=True)) * scale
  second: grad * first * scale
- name: added_norm(Tensor first, Tensor second) -> Tensor
  let:
    centered: first + second - (first + second).mean(-1, keepdim=True)
  forward: centered * (centered.square().mean(-1, keepdim=True) + 0.5).rsqrt() * second
  derive: true
- name: builtin_norm(Tensor first, Tensor second) -> Tensor
  forward: F.silu(F.layer_norm(first, first.shape[-1:], second, second, 0.5))
  derive: true
- name: biased_norm(Tensor first, Tensor second) -> Tensor
  forward: F.layer_norm(first, first.shape[-1:], None, second, 0.5)
  derive: true
- name: peak_norm(Tensor first, Tensor second) -> Tensor
  forward: first * second / (first.abs().max(-1, keepdim=True).values + 1)
  derive: true
- name: root_error(Tensor first, Tensor second) -> Tensor
  forward: F.mse_loss(first, second).sqrt() + F.smooth_l1_loss(first * 2, second)
  derive: true
- name: distance(Tensor first, Tensor second) -> Tensor
  forward: F.triplet_margin_loss(first, second, first * second, margin=5.0)
  derive: true
- name: batch_scaled(Tensor first, Tensor second) -> Tensor
  forward: (first - first.mean(0)) * (first.square().mean(0) + 1).rsqrt() * second
  derive: true
- name: globally_scaled(Tensor first, Tensor second) -> Tensor
  let:
    length: first.norm(2, dim=-1, keepdim=True)
  forward: second * (first * length / (length.mean() + 1)) + first
  derive: true
- name: biased_gelu(Tensor first, Tensor second) -> Tensor
  forward: F.gelu(first + second)
  derive: true
- name: weighted_mean(Tensor first, Tensor? second=None) -> Tensor
  forward: first.sin().mean() if second is None else (first.sin() * second).sum() / second.sum()
  derive: true
- name: masked_means(Tensor first, Tensor second) -> Tensor
  forward: (first.sin() * second).sum(-1) / second.sum(-1).clamp(min=1)
  derive: true
- name: optional_norm(Tensor first, Tensor? second=None) -> Tensor
  forward: F.layer_norm(first, first.shape[-1:], second).sin()
  derive: true
- name: cross_entropy(Tensor first, Tensor target, int reduction=1) -> Tensor
  forward: cross_entropy_loss(first, target, None, reduction, 1, 0.1)
  derive: true
- name: late_write(Tensor first) -> Tensor
  forward: first * 1
  let:
    base: first.flip(0)
    before: base * 2 + 1
    after: base.add_(1)  # derivgen: ignore[unsafe-in-place]
  first: grad * (before + after)
- name: two_writes(Tensor first, Tensor second) -> Tensor
  forward: first.maximum(second)
  first: where(first == second, grad / 2, grad).masked_fill_(first < second, 0)
  second: where(first == second, grad / 2, grad).masked_fill_(first > second, 0)
- name: tie(Tensor first) -> Tensor
  forward: first * 0.3
  first: grad * 0.3 * (first * 0.3 == result)
- name: peak(Tensor first) -> Tensor
  forward: (first * 0.7).exp().amax(-1, keepdim=True)
  first: grad * ((first * 0.7).exp() == result) * result * 0.7
- name: erf_ratio(Tensor first) -> Tensor
  forward: first.erf() / first
  first: non_differentiable
- name: whole(Tensor first) -> (Tensor, Tensor)
  forward: ((first * 3 + 1) * 0.5, (first * 0.3).floor())
  output_differentiability: [false, false]
- name: sums(Tensor first) -> (Tensor, Tensor, Tensor)
  forward: (first.abs().sum(-1), first.abs().sum(0), first.abs().mean())
  output_differentiability: [false, false, false]
"""


@functools.cache
def write_spec():
    ops = [
        _batch_op(f"{stem}{number}", parameter, uses)
        for stem, parameter, batches in (
            ("each", "mask", ELEMENT_WISE),
            ("rows", "index", ALONG_ROWS),
        )
        for number, uses in enumerate(batches)
    ]
    ops += map(_random_op, range(NUM_RANDOM_OPS))
    folder = OUTPUT / "specs"
    folder.mkdir(parents=True, exist_ok=True)
    text = yaml.safe_dump({"namespace": "fused", "ops": ops}, sort_keys=False)
    with locked(folder):
        write_if_changed(folder / "fused.yaml", (text + _WRITTEN).encode())
    return folder / "fused.yaml"


def load_fused(target):
    return load(write_spec(), "fused", target)
