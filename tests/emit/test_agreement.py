"""On random formulas, each back end gives what Python's own reading of them gives."""

import math
import re

import pytest
import torch
import yaml
from torch.autograd import forward_ad
from torch.testing import assert_close

from derivgen.output.files import write_if_changed
from tests.emit.features.loading import leaf
from tests.frontend.resolve.drawing import ARGUMENTS, draw_formulas
from tests.support.libraries import OUTPUT, TARGETS, load

NUM_OPS = 30
# Each number stands for a drawn formula. The derivatives are arbitrary, but linear.
ENTRY = {
    "forward": "({0} * 1, {1} + x)",
    "shared": "{2} * grad_second",
    "x": "grad_first * {3} - shared",
    "y": "(grad_first @ {4} + shared.t()) if k else (grad_second / ({5}.abs() + 1))",
    "first": "x_t * {6} + y_t",
    "second": "{7} @ (y_t - x_t * {2})",
}
_DRAWN = draw_formulas(seed=2, number=NUM_OPS * 8, depth=3)


def formulas_of(number, spelling):
    drawn = [f"({getattr(item, spelling)})" for item in _DRAWN[number * 8 :][:8]]
    primals = [re.sub(r"\b([xyb])\b", r"\1_p", text) for text in drawn]
    return {
        key: text.format(*(primals if key in ("first", "second") else drawn))
        for key, text in ENTRY.items()
    }


def entry(number):
    formulas = formulas_of(number, "cpp" if number % 2 else "python")
    name = f"drawn{number}({ARGUMENTS}) -> (Tensor first, Tensor second)"
    let = {"shared": formulas.pop("shared")}
    return {"name": name, "let": let, "b": "non_differentiable", **formulas}


@pytest.fixture(scope="module")
def libraries():
    spec = OUTPUT / "drawn" / "derivatives.yaml"
    text = yaml.safe_dump(
        {"namespace": "drawn", "ops": list(map(entry, range(NUM_OPS)))}
    )
    write_if_changed(spec, text.encode())
    return lambda target: load(spec, "drawn", target)


def evaluate(number, keys, **names):
    names |= {f"{name}_p": names[name] for name in "xyb"}
    names |= {"torch": torch, "F": torch.nn.functional, "math": math}
    formulas = formulas_of(number, "python")
    for key in keys:
        value = eval(formulas[key], names)
        if key == "shared":
            names[key] = value
        else:
            yield value


def subsets():
    return (0,), (1,), (0, 1)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("number", range(NUM_OPS))
@pytest.mark.parametrize("k", [False, True])
def test_a_drawn_op(libraries, target, number, k):
    op = libraries(target).function(f"drawn{number}")
    x, y, bias, *directions = (leaf(3, 3).detach() for _ in range(5))
    given = {
        "x": x,
        "y": y,
        "b": bias if (number + k) % 3 else None,
        "p": 0.7,
        "n": -2,
        "k": k,
    }
    others = list(given.values())[2:]
    assert_close([op(*given.values())], list(evaluate(number, ["forward"], **given)))

    for used in subsets():
        first, second = (item * (at in used) for at, item in enumerate(directions))
        keys = ["shared", "x", "y"]
        gradients = list(
            evaluate(number, keys, grad_first=first, grad_second=second, **given)
        )
        for needed in subsets():
            inputs = [
                item.clone().requires_grad_(at in needed)
                for at, item in enumerate((x, y))
            ]
            outputs = op(*inputs, *others)
            torch.autograd.backward(
                [outputs[at] for at in used], [directions[at] for at in used]
            )
            for at in needed:
                found = (
                    torch.zeros_like(x) if inputs[at].grad is None else inputs[at].grad
                )
                assert_close(found, gradients[at])

        with forward_ad.dual_level():
            duals = [
                forward_ad.make_dual(item, directions[at]) if at in used else item
                for at, item in enumerate((x, y))
            ]
            tangents = [
                forward_ad.unpack_dual(item).tangent for item in op(*duals, *others)
            ]
        expected = evaluate(number, ["first", "second"], x_t=first, y_t=second, **given)
        assert_close(tangents, list(expected))
