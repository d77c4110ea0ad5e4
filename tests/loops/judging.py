"""Compares an op that has a loop with its own text, as autograd runs that."""

from pathlib import Path

import torch
from torch.testing import assert_close

from tests.support.plain import Plain

SPEC = Path(__file__).with_name("ops.yaml")
PLAIN = Plain(SPEC.read_text())
PLAIN.names["straight_through"] = lambda x: x + (x.round() - x).detach()
NAMES = [name for name in PLAIN.entries if name != "straight_through"]
FUSED = [name for name in NAMES if "shapes" in PLAIN.entries[name]]
_UNDECLARED = {"input": ["T", "B", "D"], "gate": ["D"], "weight": ["D", "N"]}


def arguments_for(name, plain=PLAIN, dtype=torch.float64, seed=0, **sizes):
    sizes = {"B": 3, "D": 5, "N": 6, "T": 7} | sizes
    shapes = plain.entries[name].get("shapes", _UNDECLARED)
    generator, found = torch.Generator().manual_seed(seed), []
    for item in plain.schema(name).arguments:
        if item.name not in shapes:
            found.append(sizes["T"] if item.name == "steps" else item.default_value)
            continue
        shape = [sizes.get(size, size) for size in shapes[item.name]]
        values = torch.rand(shape, generator=generator, dtype=torch.float64)
        if item.name == "mask":
            found.append(values < 0.2)
        elif item.name == "lengths":
            found.append((values * sizes["T"]).long() + 1)
        else:
            values = values if item.name == "gate" else 2 * values - 1
            found.append(values.to(dtype).requires_grad_())
    return found


def _tuple(result):
    return result if isinstance(result, tuple) else (result,)


def _pattern(tensor):
    steps = torch.arange(tensor.numel(), dtype=torch.float64)
    return (steps * 0.7).cos().view(tensor.shape).to(tensor.dtype)


def _moving(arguments):
    return [item for item in arguments if getattr(item, "requires_grad", False)]


def _gradients(outputs, inputs, **options):
    outputs = _moving(outputs)
    if not outputs:
        return [torch.zeros_like(item) for item in inputs]
    seeds = list(map(_pattern, outputs))
    return torch.autograd.grad(
        outputs, inputs, seeds, materialize_grads=True, **options
    )


def first_order(function, arguments):
    outputs = _tuple(function(*arguments))
    return [*outputs, *_gradients(outputs, _moving(arguments))]


def second_order(function, arguments):
    inputs = _moving(arguments)
    first = _gradients(_tuple(function(*arguments)), inputs, create_graph=True)
    return [*first, *_gradients([item.sin() for item in first], inputs)]


def tangents(function, arguments):
    forward = torch.autograd.forward_ad
    with forward.dual_level():
        duals = [
            forward.make_dual(at.detach(), _pattern(at)) if _moving([at]) else at
            for at in arguments
        ]
        pairs = map(forward.unpack_dual, _tuple(function(*duals)))
        return [0 * value if own is None else own for value, own in pairs]


def _seeded(measure, function, arguments):
    torch.manual_seed(0)
    return measure(function, arguments)


def assert_agrees(function, expected, arguments, measures=(first_order,), **tolerance):
    tolerance = {"rtol": 1e-8, "atol": 1e-9} | tolerance
    for measure in measures:
        assert_close(
            _seeded(measure, function, arguments),
            _seeded(measure, expected, arguments),
            msg=lambda text, name=measure.__name__: f"{name}: {text}",
            **tolerance,
        )
