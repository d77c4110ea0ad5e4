"""With no kernels, derived ops overwrite and free their temporaries, and stay right.

DERIVGEN_SEEDS=START:STOP tries other seeds.
"""

import functools
import os
import random

import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from derivgen.bench.timing import trace
from derivgen.plan.overwriting import METHODS, WITH_OUT
from tests.ops.comparing import GRADIENTS, Trial
from tests.ops.entries import write_spec
from tests.ops.forwards import in_pytorch
from tests.ops.test_random_forwards import Program, draw_lets, steps_in
from tests.support.libraries import OUTPUT, TARGETS, load, overwriting_all

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

_SEEDS = range(*map(int, os.environ.get("DERIVGEN_SEEDS", "0:60").split(":")))
_NUM_IN_CPP = 6
_SHAPES = [(), (4,), (4, 1), (1, 4), *[(4, 4)] * 5, (2, 4, 4), (2, 1, 4)]
# What the simplifying passes rewrite, and what has temporaries, views and casts of them.
_STEPS = steps_in("""
    {a} * {b} + {a} * {c}; {a} * {c} - {b} * {c}; {a} * {a}.sigmoid(); {a} * {a} * 3 - {b} / 2
    -({a} * 2) * {b} * 0.5; 1 - (-{a}).exp() / 30; ({a} + {b}).tanh() * {a}; {a} - {b} - {c}
    {a} / ({c}.square() + 1) + {b} / ({c}.square() + 1); ({a} > 0.1) * {c} + ({b} > 0.1) * {c}
    {a} * ({a}.square().mean({d}, keepdim=True) + 0.1).rsqrt() * {b}; {a} - {a}.mean({d}, keepdim=True)
    {a} / ({a}.pow(2).sum({d}, keepdim=True) + 0.1).sqrt() * {b}; {a}.square().mean({d}) * {b}
    ({a}.square().mean([0, -1], keepdim=True) + 0.1).rsqrt() * {a} + {b}; ({a} * {b}).sum() * 2
    ({a} * {b}).float() * {c}; ({a} + 1).to({b}.dtype).sin() * {a}; ({a} * 2).contiguous() + {b}
    ({a} * {b}).mT * {c}; ({a} + {b})[0] * {c}; ({a} * 2).expand_as({b}) * {c}; {a}.mT; {a}.flatten()
    {a}[1:] - {a}[:-1]; {a}[1:, 1:] * {a}[:-1, :-1]; {a}[..., 0] * {a}[..., 1] + {a}[..., 0]
    {a}.gather({d}, {a}.argsort({d})) + {a}; {a}[{b}.argsort(-1).flatten()[:3]] + {a}[0]
    {a}.index_select({d}, {b}.flatten().argsort() % 2) * 2; {a}.unbind({d})[1] * {a}.unbind({d})[0]
    {a}.log_softmax({d}).gather({d}, {b}.argsort({d})[..., :1]); ({a} * {b}).softmax({d}) * {c}
    torch.where({b} > 0.1, ({a}.abs() + 1).log(), {a}.expm1() / 2); F.silu({a} * {b}) * {c}
    ({a}.tanh() * 5).masked_fill({b} > 0.3, -2.0); F.gelu({a} + {b}); ({a} - {b}).relu() * {c}
    {a} / (1 + {a}.square().exp()); ({a} * 1.37).long() * 2 * {b}; ({a} * {b}).clamp(-0.53, 0.71)
    """)
_ARGUMENTS = {"pow": "3", "clamp": "0.5, 2.0", "clamp_min": "0.5", "clamp_max": "2.0"}
_ARGUMENTS |= {"masked_fill": "y > 0, 2.0", "scatter_add": "0, y.argsort(0), z"}
_ARGUMENTS |= {"index_add": "0, y[0].argsort(), z"}
_WITH_OUT = steps_in("""
    F.silu({}); F.gelu({}); F.elu({}); F.softplus({}); F.leaky_relu({}); F.hardtanh({})
    F.relu({}); {}.sigmoid(); {}.tanh(); {}.softmax(-1); {}.log_softmax(-1); {}.softmax(0)
    {}.log_softmax(0); torch.where(y > 0, {}, 0)
    """)
FORWARDS = {
    # Each has a temporary of its own.
    "methods": " + ".join(
        f"(x.square() + {0.3 + at / 100}).{name}({_ARGUMENTS.get(name, '')})"
        for at, name in enumerate(METHODS)
    ),
    "with_out": " + ".join(
        f"{call.format(f'(x * y + {at / 10})')} * (z + {at})"
        for at, call in enumerate(_WITH_OUT)
    ),
    "chain": "((x * y + z).sin() * 2 + x).exp() * y - z",
    "stencil": "x[2:, 1:-1] + x[:-2, 1:-1] + x[1:-1, 2:] + x[1:-1, :-2] + y[0, 0] + z[0, 0]",
    "picks": "x.log_softmax(-1).gather(-1, y[:, :2].argsort(-1)) * z[0, 0].detach()",
    "layers": "(((x @ y).sin() @ z).sin() @ y.detach()).sin()",
    "turned": "x.T * y[0].detach() + torch.cat([-x.T[2:], x.T[:2]]) * z[0].detach()",
    "components": "{x}[0] * {y}[1] + {x}[1] * {y}[0]".format(
        x="x.view(-1, 2).unbind(1)", y="y.view(-1, 2).unbind(1)"
    ),
    "rows": "x * (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt() * y[0] + z[0]",
}


@functools.cache
def draw_program(seed):
    choices = random.Random(seed)
    torch.manual_seed(seed)
    dtypes = choices.choice([[torch.float64], [torch.float64, torch.float32]])
    arguments = {}
    for name in "xyz":
        shape, dtype = choices.choice(_SHAPES), choices.choice(dtypes)
        arguments[name] = tensor = torch.randn(shape, dtype=dtype)
        if tensor.ndim > 1 and choices.random() < 0.25:
            arguments[name] = tensor.mT.contiguous().mT
    lets = draw_lets(choices, arguments, _STEPS, 4)
    rest = " + ".join(f"{name}.sin().mean()" for name in [*arguments, *lets][:-1])
    return Program(arguments, lets, f"({list(lets)[-1]} * 1, {rest})")


@functools.cache
def _library(target):
    arguments = "(Tensor x, Tensor y, Tensor z)"
    entries = [
        {"name": f"{name}{arguments} -> Tensor", "forward": forward, "derive": True}
        for name, forward in FORWARDS.items()
    ]
    entries += [
        {
            "name": f"f{seed}{arguments} -> (Tensor, Tensor)",
            "let": draw_program(seed).lets,
            "forward": draw_program(seed).forward,
            "derive": True,
        }
        for seed in _SEEDS[: _NUM_IN_CPP if target == "cpp" else None]
    ]
    spec = write_spec(OUTPUT / f"unfused_{target}.yaml", entries)
    return overwriting_all(load(spec, "unfused", target, fuses=False))


def _step(function, inputs, weight=None):
    result = function(*inputs)
    weight = torch.ones_like(result) if weight is None else weight
    return result, *torch.autograd.grad(result, inputs, weight, allow_unused=True)


def _eager(name):
    return lambda x, y, z: in_pytorch(FORWARDS[name], {"x": x, "y": y, "z": z})


def _inputs(size=4, dtype=torch.float64):
    torch.manual_seed(0)
    return [torch.randn(size, size, dtype=dtype, requires_grad=True) for _ in "xyz"]


@pytest.mark.parametrize(
    ("target", "seed"),
    [("python", seed) for seed in _SEEDS]
    + [("cpp", seed) for seed in _SEEDS[:_NUM_IN_CPP]],
)
def test_a_random_forward_agrees_with_autograd_and_writes_only_its_own(target, seed):
    program, op = draw_program(seed), _library(target).function(f"f{seed}")
    is_single = "float()" in str(program.lets) or any(
        item.dtype == torch.float32 for item in program.arguments.values()
    )
    found = Trial(program.arguments).differences(
        lambda arguments: op(**arguments),
        program.evaluate,
        tolerance=2e-4 if is_single else 1e-8,
    )
    assert GRADIENTS in found
    assert not any(found.values()), (found, program)

    inputs = [item.clone().requires_grad_() for item in program.arguments.values()]
    outputs = op(*inputs)
    expected = program.evaluate(program.arguments)
    assert [_layout(item) for item in outputs] == [_layout(item) for item in expected]
    weights = [torch.randn_like(item) for item in outputs]
    given = [*inputs, *outputs, *weights]
    before = [item.detach().clone() for item in given]
    first, second = (
        torch.autograd.grad(outputs, inputs, weights, retain_graph=True) for _ in "12"
    )
    assert_close([*given, *first], [*before, *second], rtol=0, atol=0)


def _layout(tensor):
    return [
        step
        for size, step in zip(tensor.shape, tensor.stride(), strict=True)
        if size > 1
    ]


@pytest.mark.parametrize("name", FORWARDS)
@pytest.mark.parametrize("target", TARGETS)
def test_each_function_that_overwrites_gives_autograds_values(target, name):
    op = _library(target).function(name)
    assert_close(_step(op, _inputs()), _step(_eager(name), _inputs()))


def test_those_forwards_overwrite_with_each_function():
    text = (_library("python").path / "_nodes.py").read_text()
    flat = "".join(text.split())
    missing = [name for name in WITH_OUT if f"into(torch.ops.aten.{name}." not in flat]
    calls = trace(lambda: _step(_library("python").function("methods"), _inputs()))
    missing += [name for name in METHODS if f"{name}_" not in calls.aten_calls]
    assert missing == []


@pytest.mark.parametrize(
    ("name", "num_tensors"),
    [
        ("chain", 6),
        ("stencil", 4),
        ("rows", 5),
        ("layers", 6),
        ("picks", 1),
        ("turned", 4),
        ("components", 3.5),
    ],
)
@pytest.mark.parametrize("target", TARGETS)
def test_the_peak_is_a_few_tensors(target, name, num_tensors):
    op, inputs = _library(target).function(name), _inputs(256)
    weight = torch.ones_like(op(*inputs))
    peak = trace(lambda: _step(op, inputs, weight)).peak_bytes
    assert peak <= (num_tensors + 0.1) * inputs[0].nbytes
    assert peak <= trace(lambda: _step(_eager(name), inputs, weight)).peak_bytes


@pytest.mark.parametrize("name", ["chain", "stencil", "rows"])
@pytest.mark.parametrize("target", TARGETS)
def test_batched_gradients_are_not_written_to_plain_tensors(target, name):
    inputs = _inputs()

    def gradients(function):
        result = function(*inputs)
        weights = torch.arange(2.0 * result.numel()).double().view(2, *result.shape)
        return torch.autograd.grad(result, inputs, weights, is_grads_batched=True)

    assert_close(gradients(_library(target).function(name)), gradients(_eager(name)))


@pytest.mark.parametrize("target", TARGETS)
def test_what_was_kept_is_freed_only_with_the_graph(target):
    inputs = _inputs()
    result = _library(target).function("layers")(*inputs).sum()
    first = torch.autograd.grad(result, inputs, retain_graph=True)
    assert_close(torch.autograd.grad(result, inputs), first)
    with pytest.raises(RuntimeError, match="a second time"):
        torch.autograd.grad(result, inputs)


@pytest.mark.parametrize("target", TARGETS)
def test_a_dispatch_mode_may_keep_what_it_sees(target):
    seen = []

    class Keeper(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
            result = function(*arguments, **(keywords or {}))
            if isinstance(result, torch.Tensor):
                seen.append((result, result.clone()))
            return result

    inputs = _inputs()
    result = _library(target).function("chain")(*inputs)
    with Keeper():
        torch.autograd.grad(result, inputs, torch.ones_like(result))
    assert len(seen) > 5
    assert all(torch.equal(*pair) for pair in seen)
