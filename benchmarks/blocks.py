"""Decorated losses and attention that run in blocks, against `torch.compile` and eager mode.

Names on the command line choose among them.
"""

import argparse

import torch
import torch.nn.functional as F

import derivgen
from benchmarks.common import peak_megabytes, print_table
from benchmarks.loops import milliseconds


def linear_loss(hidden, weight, target):
    return F.cross_entropy(F.linear(hidden, weight), target)


def capped_loss(hidden, weight, target):
    logits = 30 * torch.tanh(F.linear(hidden, weight) / 30)
    return F.cross_entropy(logits, target) + 1e-4 * logits.logsumexp(-1).square().mean()


def distilled(hidden, weight, teacher, head):
    student = F.log_softmax(hidden @ weight.T / 2, -1)
    wanted = F.log_softmax(teacher @ head.T / 2, -1)
    return F.kl_div(student, wanted, reduction="batchmean", log_target=True)


def preferred(hidden, weight, target):
    shares = F.linear(hidden, weight).log_softmax(-1)
    totals = shares.gather(-1, target.unsqueeze(-1)).squeeze(-1).sum(-1)
    chosen, rejected = totals.chunk(2)
    return -F.logsigmoid(0.01 * (chosen - rejected)).mean()


def contrastive(image, text):
    logits = 10 * F.normalize(image, dim=-1) @ F.normalize(text, dim=-1).T
    labels = torch.arange(len(logits), device=logits.device)
    return F.cross_entropy(logits, labels) + F.cross_entropy(logits.T, labels)


def sigmoid_pairs(image, text):
    signs = 2 * torch.eye(len(image), device=image.device) - 1
    return -F.logsigmoid(signs * (image @ text.T - 10)).sum() / len(image)


def capped_attention(query, key, value, slope):
    at = torch.arange(query.shape[-2], device=query.device)
    gap = at[None, :] - at[:, None]
    scores = torch.tanh(query @ key.mT / 400) * 50 + slope[:, None, None] * gap
    return scores.masked_fill(gap > 0, float("-inf")).softmax(-1) @ value


def windowed_attention(query, key, value):
    at = torch.arange(query.shape[-2], device=query.device)
    is_near = (at[:, None] - at).abs() <= 128
    return torch.where(is_near, query @ key.mT / 8, -torch.inf).softmax(-1) @ value


def inputs(inner):
    def normal(*shape):
        return (torch.randn(shape) * shape[-1] ** -0.25).requires_grad_()

    words = 32000 if inner <= 128 else 8192
    weight, target = normal(words, inner), torch.randint(words, (2048,))
    hidden, pairs = normal(2048, inner), [normal(4096, inner) for _ in range(2)]
    heads = [normal(1, 8, 1024, 64) for _ in range(3)]
    return {
        linear_loss: (hidden, weight, target),
        capped_loss: (hidden, weight, target),
        distilled: (hidden, weight, hidden.detach().flip(0), weight.detach().flip(0)),
        preferred: (normal(8, 256, inner), weight, target.view(8, 256)),
        contrastive: pairs,
        sigmoid_pairs: pairs,
        capped_attention: (*heads, torch.rand(8)),
        windowed_attention: heads,
    }


def step_of(function, given):
    moving, seed = [at for at in given if at.requires_grad], []

    def step():
        result = function(*given)
        seed[:] = seed or [torch.rand(result.shape)]
        return torch.autograd.grad(result, moving, seed)

    return step


def in_torchs_chunks(hidden, weight, target):
    options = torch.nn.LinearCrossEntropyOptions()
    return F.linear_cross_entropy(hidden, weight, target, options=options)


def row_of(function, given, num_rounds):
    op = derivgen.op(function)
    torch.testing.assert_close(op(*given), function(*given), rtol=1e-3, atol=1e-3)
    steps = [step_of(at, given) for at in (op, torch.compile(function), function)]
    own, compiled, eager = milliseconds(steps, num_rounds)
    memory, most = map(peak_megabytes, steps[:2])
    name = f"`{function.__name__}`"
    return name, own, compiled / own, eager / own, memory, memory / most


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument(
        "--inner", type=int, default=128, help="of the losses' products"
    )
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    torch.set_num_threads(1)
    cases = inputs(options.inner)
    chosen = [at for at in cases if at.__name__ in options.names] or list(cases)
    header = ["Op", "ms", "Times torch.compile", "Times eager"]
    header += ["Peak, in MB", "Peak, to torch.compile"]
    print_table(header, (row_of(at, cases[at], options.rounds) for at in chosen))
    if linear_loss in chosen and hasattr(F, "linear_cross_entropy"):
        step = step_of(in_torchs_chunks, cases[linear_loss])
        row = "`F.linear_cross_entropy`", *milliseconds([step], 1), peak_megabytes(step)
        print_table(["In PyTorch's own chunks", "ms", "Peak, in MB"], [row])
