"""Long chains of calls to other ops, in which each step adds a term or a condition."""

import json
from functools import cache, partial

import pytest
import torch
import torch.autograd.forward_ad as forward_ad
from torch.testing import assert_close

import derivgen
from tests.support.libraries import OUTPUT, TARGETS, load

CALLEES = [
    {
        "name": "step(Tensor x, Tensor state) -> Tensor",
        "forward": "(state + x).sin()",
    },
    {
        "name": "gated(Tensor state, Tensor w, bool is_on) -> Tensor",
        "forward": "(state * w).sin() if is_on else state",
    },
]
# The next state, from `{state}` and the number of the step.
STEPS = {
    "in_order": "step(rows[{at}], {state})",
    "from_both_ends": "step(rows[-1 - {at}] * rows[2 * {at}], {state})",
    "from_offset": "step(rows[n + {at}], {state})",
    "while_there": "step(rows[4 * {at}], {state}) if len(rows) > 4 * {at} else {state}",
    "by_count": "gated({state}, w, n > {at})",
    "by_flags": "gated({state}, w, flags[{at}])",
}
LENGTH = 10


def spec_of(names, length):
    ops = list(CALLEES)
    for name in names:
        lets = {"rows": "x.unbind(0)", "state0": "rows[0] * 2"}
        for at in range(length):
            lets[f"state{at + 1}"] = STEPS[name].format(at=at, state=f"state{at}")
        schema = f"{name}(Tensor x, Tensor w, int n, bool[] flags) -> Tensor"
        ops.append({"name": schema, "let": lets, "forward": f"state{length}"})
    return json.dumps({"namespace": "chains", "derive": True, "ops": ops}, indent=1)


@cache
def spec_path():
    OUTPUT.mkdir(parents=True, exist_ok=True)
    path = OUTPUT / "chains.yaml"
    path.write_text(spec_of(STEPS, LENGTH))
    return path


def in_eager_mode(name, x, w, n, flags):
    scope = {
        "step": lambda x, state: (state + x).sin(),
        "gated": lambda state, w, is_on: (state * w).sin() if is_on else state,
    }
    scope |= {"rows": x.unbind(0), "w": w, "n": n, "flags": flags}
    scope["state"] = scope["rows"][0] * 2
    for at in range(LENGTH):
        scope["state"] = eval(STEPS[name].format(at=at, state="state"), scope)
    return scope["state"]


def derivatives(function, tensors, options, wanted):
    inputs = [item.clone() for item in tensors]
    leaves = [inputs[at].requires_grad_() for at in wanted]

    def gradients(outputs, **flags):
        total = sum(item.sin().sum() for item in outputs if item is not None)
        if not getattr(total, "requires_grad", False):
            return [None] * len(leaves)
        return torch.autograd.grad(total, leaves, allow_unused=True, **flags)

    first = gradients([function(*inputs, *options)])
    second = gradients(gradients([function(*inputs, *options)], create_graph=True))
    with forward_ad.dual_level():
        duals = (forward_ad.make_dual(item, item.cos()) for item in tensors)
        tangent = forward_ad.unpack_dual(function(*duals, *options)).tangent
    return first, second, tangent


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", STEPS)
def test_a_chain_has_autograds_derivatives(target, name):
    op = load(spec_path(), "chains", target).function(name)
    generator = torch.Generator().manual_seed(0)
    for n in (0, 1, 4, 8, 9):
        x = torch.randn(20 + 2 * n, 3, dtype=torch.float64, generator=generator)
        w = torch.randn(2, 1, dtype=torch.float64, generator=generator)
        flags = (torch.rand(LENGTH, generator=generator) < n / 9).tolist()
        for wanted in ([0], [1], [0, 1]):
            functions = op, partial(in_eager_mode, name)
            assert_close(
                *(derivatives(f, (x, w), (n, flags), wanted) for f in functions)
            )


@pytest.mark.parametrize(
    ("name", "stride"), [("in_order", 20), ("from_offset", 10), ("by_flags", 10)]
)
def test_the_code_grows_as_the_chain_does(name, stride, tmp_path):
    def num_lines(length):
        spec = tmp_path / f"{length}.yaml"
        spec.write_text(spec_of([name], length))
        derivgen.generate(spec, tmp_path / str(length), targets="python")
        texts = (path.read_text() for path in (tmp_path / str(length)).rglob("*.py"))
        return sum(text.count("\n") for text in texts)

    short, middle, long = map(num_lines, (stride, 2 * stride, 3 * stride))
    assert long - middle < 1.5 * (middle - short)
