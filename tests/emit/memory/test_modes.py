"""Every mode that `explain` claims works, whatever the shape of the schema."""

import re
from pathlib import Path

import pytest
import torch
from torch import func
from torch.testing import assert_close

from derivgen.cli.main import main

SPEC = Path(__file__).with_name("derivatives.yaml")
# Each of these triples its input, if that has three rows.
NAMES = re.findall(r"name: (with_\w+)", SPEC.read_text())


@pytest.fixture
def explain(capsys):
    def run(name):
        assert main(["explain", name, str(SPEC)]) == 0
        return capsys.readouterr().out

    return run


def gradient(op, x, **options):
    return torch.autograd.grad(op(x).square().sum(), x, **options)[0]


def compiled(op, x):
    torch.compiler.reset()
    return gradient(torch.compile(op, backend="aot_eager", fullgraph=True), x)


MODES = {
    "backward": gradient,
    "second derivative": lambda op, x: torch.autograd.grad(
        gradient(op, x, create_graph=True).sum(), x
    ),
    "forward mode": lambda op, x: func.jvp(op, (x,), (x,)),
    "vmap": lambda op, x: func.vmap(func.grad(lambda x: op(x).square().sum()))(x),
    "torch.compile": compiled,
}


@pytest.mark.parametrize("name", NAMES)
def test_each_claim_holds(ops, explain, name):
    text, function, tally = explain(name), getattr(ops, name), torch.zeros(1)

    def op(x):
        result = function(x, tally) if "buffer" in name else function(x)
        return result[int("first" in name)] if isinstance(result, tuple) else result

    verdicts = dict(re.findall(r"(?m)^  (\S.*?)  +(yes|no|partly|if)\b", text))
    claims = [mode for mode in MODES if verdicts[mode] != "no"]
    assert {"backward", "torch.compile"} <= set(claims)
    assert ("vmap" in claims) == ("buffer" not in name)
    x = torch.randn(3, 3, requires_grad=True)
    for mode in claims:
        tally.zero_()
        assert_close(MODES[mode](op, x), MODES[mode](lambda x: x * 3, x))
        assert tally.item() == ("buffer" in name)
    for mode in MODES.keys() - claims:
        with pytest.raises((NotImplementedError, RuntimeError)):
            MODES[mode](op, x)


def test_a_placeholder_in_fake_raises_when_compiled(ops):
    x = torch.randn(4, requires_grad=True)
    with pytest.raises(RuntimeError, match="returned 4 where its `fake` gives 1"):
        compiled(ops.placeholder, x)
    assert_close(gradient(ops.placeholder, x), 32 * x)


def test_a_result_is_cast_back(ops):
    x = torch.randn(3, dtype=torch.bfloat16, requires_grad=True)
    weight = torch.randn(3, requires_grad=True)
    with torch.autocast("cpu"):
        output = ops.cast(x, weight)
        assert func.vmap(ops.cast)(x, weight).dtype == torch.bfloat16
    assert_close(output, (x.float() * weight).bfloat16())
    assert_close(torch.autograd.grad(output.sum(), weight)[0], x.float())
    assert ops.cast(x, weight).dtype == torch.float32


def test_explain_lists_the_copies(explain):
    def copies(name):
        return " ".join(explain(name).partition("\nCopies\n")[2].split())

    assert "grad_result in backward, always, since another part" in copies("both")
    assert "always, since backward reads the value" in copies("reread")
    assert "using it after the call raises" in copies("loss")
    assert "square_rows()[1] if it shares memory" in copies("shown")
    assert "square_rows()[1] only under torch.compile" in copies("square")
    assert "x in forward, if it is a leaf" in copies("branching_loss")


@pytest.mark.parametrize(
    ("helper", "keys", "message"),
    [
        (
            "k(Tensor x, Callable f) -> Tensor",
            "forward: k(x, x)",
            "a `str` or an `int`",
        ),
        ("k(Tensor(a!) x) -> Tensor", "forward: k(x)", "add `consumes: x`"),
        (
            "k(Tensor(a!) x) -> Tensor",
            "forward: k(x) + x, consumes: x",
            "not return it",
        ),
        ("k(Tensor x) -> Tensor", "forward: k(x), consumes: result", "still holds"),
        ("k(Tensor x) -> Tensor", "forward: k(x), cast_back: true", "needs `autocast`"),
    ],
)
def test_a_mistake_says_what_to_do(tmp_path, capsys, helper, keys, message):
    lines = re.split(r", (?=\w+:)", keys)
    spec = tmp_path / "derivatives.yaml"
    spec.write_text(
        f"namespace: n\nhelpers:\n- name: {helper}\n  python: a:b\n"
        "ops:\n- name: f(Tensor x) -> Tensor\n  x: grad\n  " + "\n  ".join(lines)
    )
    assert main(["generate", str(spec), "-o", str(tmp_path), "--target", "python"])
    assert message in " ".join("".join(capsys.readouterr()).split())
