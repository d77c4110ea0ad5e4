"""Whatever follows a product, the op runs in blocks or declines, and is right either way.

Many of the steps mix rows, read positions, or spell out sizes. `NUM_SEEDS` draws more.
"""

import os
import random

import pytest
import torch
import yaml

from tests.loops.judging import assert_agrees
from tests.plan.blocks.judging import ran_in_blocks
from tests.support import libraries
from tests.support.plain import Plain

SEEDS = range(int(os.environ.get("NUM_SEEDS", 8)))
_STEPS = """
x.tanh()
x * scale
x + scale[:, None]
x.softmax({dim})
x.log_softmax({dim})
x.cumsum({dim}) / 4
x.flip({dim})
x.roll(1, {dim})
x.mT
x + x.mT
x.tril({dim})
x.triu(1)
x - x.mean({dim}, keepdim=True)
x / (x.std({dim}, keepdim=True) + 1)
x - x.amax({dim}, keepdim=True)
x - x.logsumexp({dim}, keepdim=True).detach()
x / x.shape[{dim}]
x / x.numel()
x - x.mean()
x * x.diagonal(0, -2, -1)[..., None]
x + x[:, :1]
x + x[..., -1:]
x + torch.arange(x.size(1), dtype=x.dtype, device=x.device)[:, None] / 9
F.pad(x, (0, 0, 1, 0))[:, :-1]
F.pad(x[..., 1:], (1, 0))
torch.cat([x[:, 2:], x[:, :2]], 1)
x.flatten(0, 1).sin().view_as(x)
x.flatten(1).sin().reshape(x.shape)
x.unsqueeze(1).expand(-1, 2, -1, -1).sum(1)
x.sort({dim}).values
F.layer_norm(x, x.shape[-1:])
F.normalize(x, dim={dim})
torch.where(x > 0, x, torch.zeros_like(x))
x + left.cos() @ right.sin().mT
""".strip().split("\n")
_ENDS = """
x.logsumexp({dim})
x.square().sum({dim})
x.sin().mean()
x.logsumexp((1, 2))
x.amax({dim}).sum()
x.var({dim}).mean()
x.softmax(-1) @ right
x.softmax({dim}).mT @ left
x.logsumexp(1) + x.logsumexp(2)
x.square().sum().sqrt()
F.mse_loss(x, x.mT.detach())
x.diagonal(0, 1, 2).sum() - x.logsumexp({dim}).sum()
""".strip().split("\n")


def entry_for(seed):
    draw = random.Random(seed)
    texts = [*draw.choices(_STEPS, k=draw.randint(1, 3)), draw.choice(_ENDS)]
    *steps, end = (
        text.format(dim=draw.choice([-1, -1, 2, 1, -2, 0])) for text in texts
    )
    lines = ["x = left @ right.mT", *(f"x = {step}" for step in steps), f"return {end}"]
    return {
        "name": f"drawn{seed}(Tensor left, Tensor right, Tensor scale) -> Tensor",
        "forward": "\n".join(lines),
        "shapes": {"left": ["B", "N", "D"], "right": ["B", "N", "D"], "scale": ["N"]},
    }


@pytest.fixture(scope="module")
def ops(tmp_path_factory):
    text = yaml.safe_dump({"derive": True, "ops": list(map(entry_for, SEEDS))})
    path = tmp_path_factory.mktemp("drawn") / "ops.yaml"
    path.write_text(text)
    return libraries.load(path, "drawn_blocks", "python"), Plain(text)


def arguments_for(batch, length):
    torch.manual_seed(length)
    shapes = (batch, length, 2), (batch, length, 2), (length,)
    return [torch.randn(at, dtype=torch.float64, requires_grad=True) for at in shapes]


@pytest.mark.parametrize("seed", SEEDS)
def test_agrees_with_autograd(ops, seed, monkeypatch):
    library, plain = ops
    for batch, length, size in (2, 9, 1), (3, 37, 120), (40, 5, 60):
        monkeypatch.setenv("DERIVGEN_BLOCK_SIZE", str(size))
        pair = library.function(f"drawn{seed}"), plain[f"drawn{seed}"]
        assert_agrees(*pair, arguments_for(batch, length))


def test_many_of_them_run_in_blocks(ops, monkeypatch):
    monkeypatch.setenv("DERIVGEN_BLOCK_SIZE", "1")
    results = [ops[0].function(f"drawn{at}")(*arguments_for(2, 9)) for at in SEEDS]
    assert sum(map(ran_in_blocks, results)) >= len(SEEDS) / 2
