"""Trains a small state-space model whose scan is a decorated loop, beside the same in eager mode."""

import copy
import statistics
import time

import torch
import torch.nn.functional as F
from torch import nn

import derivgen

NUM_WORDS, WIDTH, NUM_STATES, DELAY = 16, 64, 16, 3


def scan(input, step, rates, write, read):
    """Each channel has a few states, which decay and take in the input at rates of their own."""
    state = input.new_zeros(input.shape[0], *rates.shape)
    outputs = []
    for t in range(input.shape[1]):
        size = step[:, t, :, None]
        added = size * input[:, t, :, None] * write[:, t, None]
        state = torch.exp(size * rates) * state + added
        outputs.append((state * read[:, t, None]).sum(-1))
    return torch.stack(outputs, 1)


class Model(nn.Module):
    def __init__(self, scan):
        super().__init__()
        self.scan = scan
        self.embedding = nn.Embedding(NUM_WORDS, WIDTH)
        self.select = nn.Linear(WIDTH, WIDTH + 2 * NUM_STATES)
        self.log_rates = nn.Parameter(
            torch.linspace(-2, 1, NUM_STATES).repeat(WIDTH, 1)
        )
        self.head = nn.Linear(WIDTH, NUM_WORDS)

    def forward(self, words):
        input = self.embedding(words)
        step, write, read = self.select(input).split(
            [WIDTH, NUM_STATES, NUM_STATES], -1
        )
        output = self.scan(input, F.softplus(step), -self.log_rates.exp(), write, read)
        return self.head(F.rms_norm(output, [WIDTH]))


def trainer(model):
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.02)

    def step(words):
        """The model has to recall the word from a few steps back."""
        logits = model(words)[:, DELAY:]
        loss = F.cross_entropy(logits.flatten(0, 1), words[:, :-DELAY].flatten())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    return step


def train(num_steps, batch_size=8, length=256):
    """The losses and the seconds of each step, by way."""
    torch.manual_seed(0)
    eager = Model(scan)
    fused = copy.deepcopy(eager)
    fused.scan = derivgen.op(scan)
    steps = {"eager": trainer(eager), "derivgen": trainer(fused)}
    found = {way: [] for way in steps}
    for words in torch.randint(NUM_WORDS, (num_steps, batch_size, length)):
        for way, step in steps.items():
            start = time.perf_counter()
            found[way].append((step(words), time.perf_counter() - start))
    return {way: tuple(zip(*pairs, strict=True)) for way, pairs in found.items()}


if __name__ == "__main__":
    for way, (losses, seconds) in train(40).items():
        milliseconds = statistics.median(seconds) * 1e3
        print(
            f"{way}: loss {losses[0]:.2f} to {losses[-1]:.2f}, {milliseconds:.1f} ms a step"
        )
