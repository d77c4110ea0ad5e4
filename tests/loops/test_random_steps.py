"""Draws steps at random. DERIVGEN_SEEDS=START:STOP tries other seeds."""

import os
import random

import pytest
import yaml

import derivgen
from tests.loops.judging import (
    arguments_for,
    assert_agrees,
    first_order,
    second_order,
    tangents,
)
from tests.support import libraries
from tests.support.plain import Plain

_SEEDS = range(*map(int, os.environ.get("DERIVGEN_SEEDS", "0:24").split(":")))
_WITH_KERNELS = _SEEDS[:: 1 if "DERIVGEN_SEEDS" in os.environ else 6]
_HEADERS = [
    "for t in range(input.shape[1]):\n    row = input[:, t]",
    "for t in range(1, input.shape[1]):\n    row = input[:, t] - input[:, t - 1]",
    "for t in reversed(range(input.shape[1])):\n    row = input[:, t]",
    "for t, row in enumerate(input.unbind(1)):",
    "for t, row in zip(range(input.size(1)), reversed(input.unbind(1))):",
]
_FORMS = [
    "{0} * {1}",
    "({0} - 0.5 * {1})",
    "({0} * gate + {1})",
    "{0}.sigmoid() * {1}",
    "({0} / (1 + {1}.square()))",
    "({0} - {1}.mean(-1, keepdim=True))",
    "({0} * {1}.mean(0))",
    "({0} * {1}.mean())",
    "({0} + {1}.logsumexp(-1, keepdim=True))",
    "({0}.softmax(-1) + {1})",
    "({0} @ weight * 0.3 + {1})",
    "({0}.roll(1, -1) * {1})",
    "({0}.flip(0) + {1}.detach())",
    "torch.where(row > 0, {0}, {1})",
    "({0} if t % 3 == 0 else {1})",
    "({0} + {1} / (t + 1))",
]
_STARTS = ["torch.zeros_like(input[:, 0])", "input[:, -1]", "input.mean(1) * gate"]
_RESULTS = [
    "torch.stack(items, 1)",
    "torch.stack(items[::-1]) * gate",
    "torch.cat(items, 1)",
    "first * second",
    "torch.stack(items).sum(0) + first",
]


def _forward(seed):
    draw = random.Random(seed)
    names = ["first", "second", "row"]
    lines = [f"{name} = {draw.choice(_STARTS)}" for name in names[:2]]
    lines += [f"items = {draw.choice(['[]', '[first]'])}", draw.choice(_HEADERS)]
    body = []
    for _ in range(draw.randint(2, 4)):
        value = draw.choice(_FORMS).format(*draw.choices(names, k=2))
        value = draw.choice(_FORMS).format(value, draw.choice(names))
        body.append(
            f"{draw.choice(names[:2])} = torch.{draw.choice(['tanh', 'sin'])}({value})"
        )
    body += ["first, second = second, first"] * (draw.random() < 0.3)
    item = draw.choice([*names[:2], "first * row"])
    body.insert(draw.randint(0, len(body)), f"items.append({item})")
    lines += [f"    {line}" for line in body]
    return "\n".join([*lines, f"return {draw.choice(_RESULTS)}", ""])


def _spec(seed, folder):
    entry = {
        "name": "step(Tensor input, Tensor gate, Tensor weight) -> Tensor",
        "forward": _forward(seed),
        "shapes": {"input": ["B", "T", "D"], "gate": ["D"], "weight": ["D", "D"]},
        "derive": True,
    }
    path = folder / "step.yaml"
    path.write_text(yaml.dump({"namespace": f"steps{seed}", "ops": [entry]}))
    return path, Plain(path.read_text())


@pytest.mark.parametrize("seed", _SEEDS)
def test_on_aten(seed, tmp_path):
    path, plain = _spec(seed, tmp_path)
    package = libraries.make(path, f"calls{seed}", "python", output=tmp_path)
    step = libraries.open_library("python", f"calls{seed}", package).function("step")
    measures = first_order, second_order, tangents
    assert_agrees(step, plain["step"], arguments_for("step", plain, T=4), measures)
    assert_agrees(step, plain["step"], arguments_for("step", plain, T=34))


@pytest.mark.cpp
@pytest.mark.parametrize("seed", _WITH_KERNELS)
def test_with_kernels(seed, tmp_path, monkeypatch):
    monkeypatch.setenv("DERIVGEN_CACHE_DIR", str(libraries.OUTPUT / "cache"))
    monkeypatch.setenv("CXXFLAGS", "-O0")
    path, plain = _spec(seed, tmp_path)
    step = derivgen.import_ops(path).step
    for sizes in {"T": 2}, {"T": 34, "B": 5, "D": 19}:
        assert_agrees(step, plain["step"], arguments_for("step", plain, **sizes))
    for chosen in range(3):
        arguments = arguments_for("step", plain)
        alone = [
            at.requires_grad_(place == chosen) for place, at in enumerate(arguments)
        ]
        assert_agrees(step, plain["step"], alone)
