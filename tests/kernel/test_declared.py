"""Inferred shapes, and the calls that are drawn from them, against PyTorch's own."""

import json
import math

import pytest
import torch
import yaml

from derivgen.kernel.declared import concrete_call, written_formulas
from derivgen.kernel.inference import infer
from derivgen.link.callees import Callees
from tests.checks.linting import resolve
from tests.ops.forwards import FORWARDS, draw_arguments, in_pytorch, names_in


def linked(schema, forward, shapes):
    entry = {"name": f"f({schema}) -> Tensor", "forward": forward, "shapes": shapes}
    resolved = resolve(json.dumps({"ops": [entry | {"derive": True}]}))
    assert not resolved.spec.diagnostics and not resolved.diagnostics
    (entry,) = resolved.ops
    return written_formulas(entry, Callees(resolved)).formulas, entry.op.shapes[0]


@pytest.mark.parametrize("is_named", [False, True])
def test_no_forward_gets_a_wrong_shape_or_a_false_mismatch(is_named):
    every, num_known = draw_arguments(), 0
    for forward in FORWARDS:
        arguments = {name: every[name] for name in every if name in names_in(forward)}
        tensors = {name: at for name, at in arguments.items() if torch.is_tensor(at)}
        schema = (f"{'Tensor' if at in tensors else 'float'} {at}" for at in arguments)
        shapes = {
            name: [f"N{size}" if is_named else size for size in tensor.shape]
            for name, tensor in tensors.items()
        }
        formulas, call = linked(", ".join(schema), forward, shapes)
        found = infer(formulas, call)
        assert not found.mismatches(found.forward), forward
        if not is_named and (shape := found.shape(*formulas.forward)) is not None:
            assert shape == in_pytorch(forward, arguments).shape, forward
        num_known += found.shape(*formulas.forward) is not None
    assert num_known > 0.6 * len(FORWARDS)


def draw(forward, shapes, *arguments, **keywords):
    formulas, call = linked("Tensor x, Tensor y", forward, yaml.safe_load(shapes))
    return concrete_call(formulas, call, *arguments, **keywords)


@pytest.mark.parametrize("seed", [None, 0, 1])
@pytest.mark.parametrize(
    ("forward", "shapes"),
    [
        ("x.chunk(4, 1)[0] * y", "{x: [N, G], y: [N, H]}"),
        ("x[..., ::2] * x[..., 1::2] * y", "{x: [..., D], y: [H]}"),
        ("x.flatten(1) @ y", "{x: [N, H, W], y: [K, M]}"),
        ("x.flatten() * y.flatten()", "{x: [A, B], y: [C, D]}"),
        ("x[:, 9:] * y", "{x: [N, D], y: [H]}"),
        ("x.narrow(1, 5, 3) * y", "{x: [N, D], y: [3]}"),
        ("F.group_norm(x, 8, y)", "{x: [N, C, L], y: [K]}"),
        ("x[y]", "{x: [N, D], y: [E]}"),
        ("x[y[0]] * x[y[1]]", "{x: [N, D], y: [2, E]}"),
        ("x.gather(1, y)", "{x: [N, V], y: [N, K]}"),
        ("F.cross_entropy(x, y)", "{x: [N, V], y: [N]}"),
    ],
)
def test_pytorch_takes_what_is_drawn(forward, shapes, seed):
    call = draw(forward, shapes, 1, seed=seed)
    arguments = {
        name: (
            torch.full(shape, call.bounds[name] - 1)
            if name in call.bounds
            else torch.ones(shape)
        )
        for name, shape in call.shapes.items()
    }
    assert in_pytorch(forward, arguments).numel()
    for name in call.bounds:
        with pytest.raises((IndexError, RuntimeError)):
            in_pytorch(forward, arguments | {name: arguments[name] + 1})


def test_sizes_that_may_differ_do():
    call = draw("x @ y", "{x: [..., N, K], y: [K, M]}", 1, leading_rank=2, seed=0)
    assert sorted({*call.shapes["x"], *call.shapes["y"]}) == [2, 3, 4, 5, 6]


def test_the_caller_may_fix_a_size_that_follows_from_another():
    shapes = "{x: [N, G], y: [N, H]}"
    call = draw("x.chunk(4, 1)[0] * y", shapes, 4096, {"G": 64})
    assert call.shapes == {"x": (64, 64), "y": (64, 16)}
    assert draw("x.chunk(4, 1)[0] * y", shapes, 4096, {"G": 64, "H": 3}) is None


def test_the_largest_value_may_be_no_argument():
    call = draw("(x[:, None] - y).sum(1)", "{x: [N, 3], y: [M, 3]}", 10**6)
    assert 10**6 / 3 < call.shapes["x"][0] * math.prod(call.shapes["y"]) <= 10**6


def test_masks_and_indices_that_must_not_repeat():
    assert draw("x.masked_fill(y, 0)", "{x: [N], y: [N]}", 1).masks == {"y"}
    for seed in range(4):
        call = draw("x.scatter(1, y, 0)", "{x: [N, V], y: [N, K]}", 1, seed=seed)
        assert call.distinct == {"y"}
        assert call.shapes["y"][1] <= call.bounds["y"] == call.shapes["x"][1]
