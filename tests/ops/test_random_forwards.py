"""Random forwards, with broadcasting and mixed dtypes, agree with autograd.

DERIVGEN_SEEDS=START:STOP tries other seeds.
"""

import functools
import os
import random
from typing import NamedTuple

import pytest
import torch

from tests.ops.comparing import GRADIENTS, TANGENTS, Trial
from tests.ops.entries import write_spec
from tests.ops.forwards import in_pytorch
from tests.support.libraries import OUTPUT, load, overwriting_all

_SEEDS = range(*map(int, os.environ.get("DERIVGEN_SEEDS", "0:100").split(":")))
_NUM_IN_CPP = 16
_NUM_STEPS = 7
_SHAPES = [
    (),
    (1,),
    (4,),
    (3, 1),
    (3, 4),
    (3, 4),
    (4, 4),
    (1, 3, 4),
    (2, 1, 4),
    (2, 3, 4),
]
# `{a}`, `{b}` and `{c}` are earlier values, and `{d}` is a dimension.
_STEPS = """
    {a} + {b}; {a} - 2 * {b}; {a} * {b}; {a} * {b}; {a} / ({b}.abs() + 1); 1 - {a}
    torch.addcmul({a}, {b}, {c}, value=0.5); torch.lerp({a}, {b}, 0.3); {a} ** 2
    ({a}.abs() + 0.5) ** {b}.sin(); {a}.sin(); {a}.tanh(); {a}.sigmoid(); {a}.cos().exp()
    ({a}.abs() + 1).log(); ({a}.abs() + 1).rsqrt(); {a}.erf(); {a}.conj(); {a}.real
    torch.complex({a}, {b}); {a}.imag; {a}.abs(); {a}.detach() * {b}; {a}.floor() * {b}
    F.gelu({a}); F.silu({a}); F.softplus({a}); {a}.relu(); {a}.clamp(-0.53, 0.71)
    torch.maximum({a}, {b} + 0.013); torch.where({a} > 0.11, {b}, {c})
    {a}.masked_fill({b} < 0.17, 2.0); ({a} > 0.11) * {b}; torch.logaddexp({a}, {b})
    {a}.float(); {a}.double(); {a}.to({b}.dtype); {a}.type_as({b}); ({a} * 1.37).long() * {b}
    {a}.sum(); {a}.mean(); {a}.sum({d}); {a}.mean({d}, keepdim=True); {a}.sum([0, -1])
    {a}.amax({d}); {a}.max({d}).values; {a}.logsumexp({d}, keepdim=True); {a}.prod({d})
    {a}.var({d}, correction=0); ({a} + 3).norm(dim={d}); {a}.sum({d}, dtype=torch.float64)
    {a}.softmax({d}); {a}.log_softmax({d}); {a}.cumsum({d}); {a}.sort({d}).values
    F.layer_norm({a}, {a}.shape[-1:], eps=0.1); F.mse_loss({a}, {b})
    {a}.unsqueeze({d}); {a}.squeeze({d}); {a}.transpose(0, -1); {a}.flatten(); {a}.flip({d})
    {a}.expand_as({b}); {a}.reshape(-1, 2); {a}.view(-1); {a}[0]; {a}[..., 1:]; {a}[..., ::2]; {a}.tril()
    {a}.chunk(2, {d})[-1]; {a}.unbind({d})[0]; {a}.repeat(2, 1, 1); F.pad({a}, [1, 0])
    torch.cat([{a}, {b}], {d}); torch.stack([{a}, {b}], {d}); {a}.gather({d}, {b}.argsort({d}))
    {a} @ {b}; {a} @ {b}.mT; F.linear({a}, {b}); torch.einsum("...i,...i->...", {a}, {b})
    torch.fft.rfft({a}); torch.fft.ifft({a}); {a}.sin() if {b}.ndim > 1 else {c}
    torch.stack([part * {c} for part in [{a}, {b}]]).sum(0)
"""


def steps_in(text):
    return [step.strip() for step in text.replace("\n", ";").split(";") if step.strip()]


STEPS = steps_in(_STEPS)


class Program(NamedTuple):
    arguments: dict
    lets: dict
    forward: str

    def _values(self, arguments):
        values = dict(arguments)
        for name, formula in self.lets.items():
            values[name] = in_pytorch(formula, values)
        return values

    def evaluate(self, arguments):
        return in_pytorch(self.forward, self._values(arguments))

    @property
    def has_mixed_power(self):
        """Whether it raises a real base to a complex exponent."""
        values = self._values(self.arguments)
        return any(
            ") ** " in formula and values[name].is_complex()
            for name, formula in self.lets.items()
        )


class _ByReverseMode(Trial):
    """Autograd's tangent of a mixed power is wrong, as test_edges.py shows.

    Finite differences would see through a `detach`, so its gradients set the standard.
    """

    def expected(self, reference, stage, positions):
        if stage == TANGENTS:
            return self.transposed_tangents(reference, positions)
        return super().expected(reference, stage, positions)


def _value_if_tame(formula, values):
    """None if PyTorch refuses the step, or if it loses digits or an imaginary part."""
    try:
        value = in_pytorch(formula, values)
    except (RuntimeError, IndexError, TypeError, ValueError, UserWarning):
        return None
    return value if 0 < value.numel() <= 200 and value.abs().max() < 50 else None


def draw_lets(choices, arguments, steps, count):
    values, lets = dict(arguments), {}
    while len(lets) < count:
        names = list(values)
        operands = [names[-1], *choices.choices(names, k=2)]
        if choices.random() < 0.4:
            choices.shuffle(operands)
        fields = dict(
            zip("abc", operands, strict=True), d=choices.choice([0, 1, -1, -2])
        )
        formula = choices.choice(steps).format(**fields)
        if (value := _value_if_tame(formula, values)) is not None:
            name = f"v{len(lets)}"
            lets[name], values[name] = formula, value
    return lets


@functools.cache
def draw_program(seed):
    choices = random.Random(seed)
    torch.manual_seed(seed)
    dtypes = choices.choice(
        [
            [torch.float64],
            [torch.float64, torch.float32],
            [torch.float64, torch.complex128],
            [torch.float64, torch.float32, torch.complex64],
        ]
    )
    arguments = {
        name: torch.randn(choices.choice(_SHAPES), dtype=choices.choice(dtypes))
        for name in "xyz"
    }
    lets = draw_lets(choices, arguments, STEPS, _NUM_STEPS)
    # Every value reaches an output, so that no step is dropped.
    rest = " + ".join(f"{name}.sin().mean()" for name in [*arguments, *lets][:-1])
    return Program(arguments, lets, f"({list(lets)[-1]} * 1, {rest})")


@functools.cache
def _library(target):
    entries = [
        {
            "name": f"f{seed}(Tensor x, Tensor y, Tensor z) -> (Tensor, Tensor)",
            "let": draw_program(seed).lets,
            "forward": draw_program(seed).forward,
            "derive": True,
            "complex": True,
        }
        for seed in _SEEDS[: _NUM_IN_CPP if target == "cpp" else None]
    ]
    spec = write_spec(OUTPUT / f"random_{target}.yaml", entries)
    return overwriting_all(load(spec, "random", target))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("target", "seed"),
    [("python", seed) for seed in _SEEDS]
    + [("cpp", seed) for seed in _SEEDS[:_NUM_IN_CPP]],
)
def test_a_random_forward_agrees_with_autograd(target, seed):
    program, op = draw_program(seed), _library(target).function(f"f{seed}")
    is_single = "float()" in str(program.lets) or any(
        item.real.dtype == torch.float32 for item in program.arguments.values()
    )
    trial = (_ByReverseMode if program.has_mixed_power else Trial)(program.arguments)
    found = trial.differences(
        lambda arguments: op(**arguments),
        program.evaluate,
        tolerance=2e-4 if is_single else 1e-8,
    )
    assert GRADIENTS in found
    assert not any(found.values()), (found, program)
