"""Which entries get blocks, as `explain` tells, and that a decorated function does."""

import pytest
import torch
import torch.nn.functional as F
import yaml

import derivgen
from tests.emit.loops.comparing import work
from tests.loops.judging import assert_agrees, first_order
from tests.plan.blocks.judging import arguments_for, ran_in_blocks
from tests.support import command_line, libraries
from tests.support.command_line import in_empty_project, write  # noqa: F401


def explained(forward, *flags, **keys):
    entry = {
        "name": "op(Tensor left, Tensor right) -> Tensor",
        "forward": forward,
        "shapes": {"left": ["B", "N", "D"], "right": ["B", "V", "D"]},
    }
    write(yaml.safe_dump({"namespace": "demo", "derive": True, "ops": [entry | keys]}))
    status, stdout, stderr = command_line.derivgen("explain", "op", *flags)
    assert status == 0, stderr
    return " ".join(stdout.partition("In blocks")[2].partition("\n\n")[0].split())


@pytest.mark.parametrize(
    ("forward", "words"),
    [
        ("(left @ right.mT).logsumexp(-1)", "`matmul` along [0, 1]."),
        ("(left @ right.mT).softmax(1).square().sum(1)", "`matmul` along [0, 2]."),
        ("(left @ right.mT).sin().mean()", "with the gradients in forward"),
        ("(left @ right.mT).sin().mean().exp()", "along [0, 1]."),
        ("(left @ right.mT).sort().values.sum(-1)", "needs a product's result whole"),
        ("F.dropout(left @ right.mT, 0.5).logsumexp(-1)", "it draws"),
    ],
)
def test_explain_says_how_or_why_not(forward, words):
    assert words in explained(forward, "--no-fuse")


def test_a_product_that_is_returned_stays_whole():
    assert not explained("(left @ right.mT).softmax(-1)", "--no-fuse")


def test_formulas_by_hand_are_not_passed_over():
    forward, formula = "(left @ right.mT).logsumexp(-1)", "grad[..., None] * left"
    assert "formulas or options" in explained(forward, "--no-fuse", left=formula)


def test_a_join_before_a_softmax_is_fused_without_a_circle():
    forward = """
scores = left @ right.mT
scores = scores + torch.ones(scores.shape[1:], device=left.device).triu(1)
scores = torch.cat([scores, left[..., :1]], -1)
scores = scores - scores.max(-1, keepdim=True).values
return scores.softmax(-1)[..., :-1] @ right
"""
    assert "along [0, 1]" in explained(forward)


def z_loss(hidden, weight, target):
    logits = hidden @ weight.T
    return F.cross_entropy(logits, target) + logits.logsumexp(-1).square().mean()


@pytest.mark.cpp
def test_a_decorated_function_has_a_kernel_for_each_block(monkeypatch):
    monkeypatch.setenv("DERIVGEN_CACHE_DIR", str(libraries.OUTPUT / "cache"))
    monkeypatch.setenv("CXXFLAGS", "-O0")
    op, arguments = derivgen.op(z_loss), arguments_for("linear_loss", N=32, D=6)
    assert_agrees(op, z_loss, arguments)
    assert ran_in_blocks(op(*arguments))
    # Each block has half as many rows as terms.
    assert work(first_order, op, arguments).count("fused") == 11
    monkeypatch.setenv("DERIVGEN_BLOCK_SIZE", "0")
    assert not ran_in_blocks(op(*arguments))
    torch.testing.assert_close(op(*arguments), z_loss(*arguments))
