"""The ops that are timed, each with its `forward` as it would be written with no derivgen."""

import math
from collections.abc import Callable
from inspect import signature

import torch
import torch.nn.functional as F

from benchmarks.common import ROOT, build

Function = Callable[..., torch.Tensor]


def gelu_tanh(input):
    inner = math.sqrt(2 / math.pi) * (input + 0.044715 * input**3)
    return 0.5 * input * (1 + inner.tanh())


def rms_norm(input, weight):
    return input * (input.square().mean(-1, keepdim=True) + 1e-6).rsqrt() * weight


def layer_norm(input, weight, bias):
    centered = input - input.mean(-1, keepdim=True)
    inverse_std = (centered.square().mean(-1, keepdim=True) + 1e-5).rsqrt()
    return centered * inverse_std * weight + bias


def add_rms_norm(input, residual, weight):
    total = (input + residual).float()
    normalized = total * (total.square().mean(-1, keepdim=True) + 1e-6).rsqrt()
    return normalized.to(input.dtype) * (1 + weight)


def z_loss(logits, target):
    log_total = logits.logsumexp(-1)
    picked = logits.gather(-1, target.unsqueeze(-1)).squeeze(-1)
    return (log_total - picked + 1e-4 * log_total.square()).mean()


def focal_loss(logits, share):
    miss = share * (1 - logits.sigmoid()) + (1 - share) * logits.sigmoid()
    return (miss.square() * (F.softplus(logits) - share * logits)).mean()


def distillation(student, teacher):
    log_teacher = teacher.log_softmax(-1)
    return (log_teacher.exp() * (log_teacher - student.log_softmax(-1))).sum(-1).mean()


# From the root spec, whose formulas are written by hand.
WRITTEN: dict[str, Function] = {
    "softplus": lambda input: torch.logaddexp(input, input.new_zeros(())),
    "swish": lambda input: input * input.sigmoid(),
    "gelu_tanh": gelu_tanh,
    "swiglu": lambda gate, value: gate * gate.sigmoid() * value,
    "snake": lambda input, frequency: input + (frequency * input).sin().square(),
    "log_cosh": lambda input: input.abs()
    + (-2 * input.abs()).exp().log1p()
    - math.log(2),
    "rms_norm": rms_norm,
}
# From derived.yaml.
DERIVED: dict[str, Function] = {
    "geglu": lambda gate, value: F.gelu(gate) * value,
    "smooth_elu": lambda input: torch.where(
        input > 0, F.softplus(input) - math.log(2), input.expm1() / 2
    ),
    "layer_norm": layer_norm,
    "add_rms_norm": add_rms_norm,
    "unit_length": lambda input: input / input.norm(2, [-1], True).clamp(min=1e-12),
    "capped_softmax": lambda input: ((input / 30).tanh() * 30).softmax(-1),
    "cross_entropy": lambda logits, target: F.cross_entropy(logits, target),
    "z_loss": z_loss,
    "focal_loss": focal_loss,
    "distillation": distillation,
}
PLAIN = WRITTEN | DERIVED


def build_ops() -> list[str]:
    """The paths of the two libraries."""
    return [
        build(ROOT / "derivatives.yaml", "demo"),
        build(ROOT / "benchmarks/derived.yaml", "derived"),
    ]


def op_of(name: str) -> Function:
    return getattr(
        torch.ops.demo if name in WRITTEN else torch.ops.derived, name
    ).default


def inputs_of(
    name: str, shape: tuple[int, int], dtype: torch.dtype
) -> list[torch.Tensor]:
    """A parameter's name says what it holds."""

    def draw(parameter: str) -> torch.Tensor:
        if parameter == "target":
            return torch.randint(shape[1], shape[:1])
        if parameter == "share":
            return torch.rand(shape).to(dtype)
        sizes = shape[1:] if parameter in ("weight", "bias", "frequency") else shape
        return torch.randn(sizes).to(dtype).requires_grad_(parameter != "teacher")

    torch.manual_seed(0)
    return list(map(draw, signature(PLAIN[name]).parameters))
