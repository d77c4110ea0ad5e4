"""Expressions as PyTorch's users type them give what PyTorch gives."""

import json
import math
import warnings
from functools import cache
from pathlib import Path

import pytest

from derivgen.frontend.resolve.functional import definition_of, definitions
from tests.checks.linting import library_form, lint, resolve, rows
from tests.frontend.resolve.resolving import mark_in, mistake_in, show, value_of

ARGUMENTS = (
    "Tensor x, Tensor y, Tensor w, Tensor? b, Tensor probs, Tensor mask, Tensor labels, "
    "Tensor seq, Tensor image, Tensor[] ts, int n, float p, bool k, int? d, int[] dims, "
    "str mode"
)
CORPUS = Path(__file__).with_name("python_calls.txt").read_text(encoding="utf-8")
GROUPS = {
    title.removeprefix("# "): formulas
    for title, *formulas in map(str.splitlines, CORPUS.split("\n\n")[1:])
}
# Each from its own seed, so that one that draws too much does not fail the rest.
GROUPS |= {formula: [formula] for formula in GROUPS.pop("Dropout and other draws")}


def draw_arguments(is_first):
    import torch

    torch.manual_seed(is_first)

    def draw(*sizes):
        return torch.randn(sizes, dtype=torch.float64)

    return {
        "x": draw(3, 4),
        "y": draw(3, 4),
        "w": draw(4),
        "b": draw(4) if is_first else None,
        "probs": draw(3, 4).softmax(-1),
        "mask": torch.tensor([[1, 0, 1, 1], [0, 0, 1, 0], [1, 1, 0, 0]]).bool(),
        "labels": torch.tensor([2, 0, 1]),
        "seq": draw(2, 4, 6),
        "image": draw(2, 4, 6, 6),
        "ts": [draw(3, 4) for _ in range(3 if is_first else 2)],
        "n": 3,
        "p": 0.7 if is_first else 0.4,
        "k": is_first,
        "d": None if is_first else 1,
        "dims": [0, 2] if is_first else [2, 1],
        "mode": "mean" if is_first else "sum",
    }


def in_pytorch(formulas, arguments):
    import numpy
    import torch

    modules = {"torch": torch, "nn": torch.nn, "F": torch.nn.functional}
    names = modules | {"math": math, "np": numpy} | arguments
    torch.manual_seed(0)
    with warnings.catch_warnings(action="ignore"):
        return [eval(formula, names) for formula in formulas]


@cache
def spec_path():
    from tests.support.libraries import OUTPUT

    # A whole group is one op, which keeps the C++ build short.
    ops = [
        {"name": f"f{at}({ARGUMENTS}) -> Tensor[]", "forward": f"[{', '.join(group)}]"}
        for at, group in enumerate(GROUPS.values())
    ]
    path = OUTPUT / "everyday.yaml"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"namespace": "everyday", "ops": ops}, indent=1))
    return path


@pytest.mark.parametrize("target", ["python", "cpp"])
@pytest.mark.parametrize("title", GROUPS)
def test_each_back_end_gives_pytorch_s_value(title, target):
    import torch

    from tests.support.libraries import load

    function = load(spec_path(), "everyday", target).function(
        f"f{[*GROUPS].index(title)}"
    )
    for is_first in True, False:
        arguments = draw_arguments(is_first)
        expected = in_pytorch(GROUPS[title], arguments)
        torch.manual_seed(0)
        actual = function(**arguments)
        for formula, ours, theirs in zip(GROUPS[title], actual, expected, strict=True):
            torch.testing.assert_close(ours, theirs, msg=f"{formula}: {{}}".format)


def test_a_reduction_that_is_left_out_is_the_mean(tmp_path):
    import torch

    from tests.support.libraries import make, open_library

    forward = "torch.binary_cross_entropy_with_logits(x, y) + torch.kl_div(x, y)"
    spec = tmp_path / "spec.yaml"
    spec.write_text(library_form("f(Tensor x, Tensor y) -> Tensor", forward=forward))
    path = make(spec, "left_out", "python", output=tmp_path)
    x, y = torch.rand(2, 3)
    aten = torch.ops.aten
    expected = aten.binary_cross_entropy_with_logits(x, y, None, None, 1)
    actual = open_library("python", "left_out", path).module.f(x, y)
    torch.testing.assert_close(actual, expected + aten.kl_div(x, y, 1))


def test_every_definition_parses():
    assert all(map(definition_of, definitions()))


# The left side leaves nothing for run time that the right side does not.
WRITTEN_OUT = """
    F.cross_entropy(x, y, reduction='sum')  at::cross_entropy_loss(x, y, None, 2, -100, 0.0)
    F.interpolate(x, (2, 3))  at::upsample_nearest2d(x, [2, 3], None)
    F.softsign(x)  x / (x.abs() + 1)
    sum(x * i for i in range(1, 6, 2) if i != 3)  x * 1 + 0 + x * 5
    [a * c for a, c in zip((x, y), (2, 3))][::-1]  [y * 3, x * 2]
    1 / 3  1.0 / 3.0
    0 < p < 1  0 < p and p < 1
    n in (1, m)  n == 1 or n == m
    [*b, x]  [b] + [x]
    torch.add(x, *b)  x + b
    sum(x)  at::sum(x)
    max(x, y)  at::max(x, y)
    round(x)  at::round(x)
    all(x)  at::all(x)
"""
REFUSED = """
    n / 2  write `a // b`
    n / m  write `a // b`
    0 < x < 1  (0 < x) & (x < 1)
    1 in x  (tensor == value).any()
    F.softmax(x)  dim=-1
    F.mse_loss(x, y, size_average=False)  leave it out
    F.normalise(x)  F.normalize
    F.soft_plus(x)  F.softplus
    F.normalize(x, dims=1)  did you mean `dim`?
    F.normalize(x, mode)  its signature is `F.normalize(input, p=2.0
    F.interpolate(x, 2, mode='cubic')  bicubic
    torch.nn.ReLU()(x)  F.relu(x)
    np.tanh(x)  PyTorch's function
    torch.tensor(x.tolist())  [int(item) for item in x]
    torch.full([2], x.max())  its signature is
    map(x, ts)  comprehension
    isinstance(b, int)  is None
    torch.atan2(*ts)  a, b: x.unbind(-1)
    max(ts)  torch.stack(items)
    x[: y.max()]  int(tensor)
    x[(0,) * n]  one by one
    x[tuple(dims)]  one by one
    x[(y,) + (None,) * n]  one by one
    dims[::n]  range(start, stop, step)
    round(p, 2)  round(number * 100) / 100
    [i + j for i in dims for j in dims]  nest two comprehensions
"""


@pytest.mark.parametrize("row", rows(WRITTEN_OUT), ids=lambda row: row[0])
def test_what_is_known_is_decided_while_resolving(row):
    assert show(value_of(row[0])) == show(value_of(row[1]))


@pytest.mark.parametrize("row", rows(REFUSED), ids=lambda row: row[0])
def test_a_refusal_shows_what_to_write(row):
    assert row[1] in mistake_in(row[0]).help


@pytest.mark.parametrize(
    ("formula", "marked"),
    [
        ("x + F.mse_loss(x, y, reduction='avg')", "F.mse_loss(x, y, reduction='avg')"),
        ("F.cross_entropy(x, mode)", "mode"),
        ("sum(x * z for i in range(3))", "z"),
        ("[a for a, e in ts]", "a, e"),
    ],
)
def test_a_mistake_is_marked_once_in_the_user_s_text(formula, marked):
    assert mark_in(formula)[1] == marked


def test_an_operand_is_computed_once():
    for formula in "F.softsign(x.exp())", "sum(u * u for u in [x.exp()])":
        assert show(value_of(formula)).count("exp") == 1


def nested(pattern, innermost, depth):
    for _ in range(depth):
        innermost = pattern.replace("$", innermost)
    return innermost


@pytest.mark.parametrize(
    ("formula", "rules"),
    [
        (nested("[(u, u) for u in $]", "[x]", 60), {"limit-exceeded"}),
        (nested("[[u, u] for u in $]", "[x]", 60), set()),
        (nested("sum($ * i for i in range(4))", "x", 30), set()),
        (nested("sum($ for i in [1])", "z", 40), {"unknown-name"}),
        (nested("F.softsign($)", "x", 150), set()),
        (nested("list(zip($, dims))[::-2]", "dims", 30), set()),
        (f"sum([{'x, ' * 12000}])", set()),
        (f"n in ({'1, ' * 12000})", set()),
    ],
    ids=range(8),
)
def test_writing_out_does_not_blow_up(formula, rules):
    text = library_form(f"f({ARGUMENTS}) -> ()", forward=formula)
    assert {finding.rule for finding in lint(text)} == rules


def test_a_let_keeps_the_names_of_its_call_s_returns():
    def resolved(field):
        let = {"top": "x.topk(2)", "part": f"top.{field}"}
        return resolve(library_form("f(Tensor x) -> Tensor", let=let))

    lets = resolved("indices").ops[0].variants[0].lets
    assert show(lets["part"].value) == "get(let:top, 1)"
    assert [item.rule for item in resolved("U").diagnostics] == ["unknown-method"]


def test_a_spec_s_own_names_come_first():
    helpers = [{"name": "zip(Tensor a, Tensor b) -> Tensor", "body": "a + b"}]
    assert show(value_of("zip(x, y)", helpers=helpers)) == "zip(x, y)"
    assert mistake_in("zip(ts, ts)", helpers=helpers).rule == "wrong-type"
    assert show(value_of("[F.abs() * float for F, float in [(x, y)]]")) == (
        "[mul.Tensor(abs(x), y)]"
    )


def test_pytorch_form_keeps_the_meaning_of_cpp():
    assert show(value_of("1 / n", "pytorch")) == "truncating_divide(1, n)"
    assert show(value_of("0 < p < 1", "pytorch")) == "<(<(0.0, p), 1)"
    assert str(value_of("n || m", "pytorch").type) == "bool"
    assert show(value_of("reversed(p)", "pytorch")).startswith("unknown(")
