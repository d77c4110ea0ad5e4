"""Trains a small Llama-style model whose norm, rotary embedding, SwiGLU and loss are derivgen ops.

Each way has a process of its own, and `torch.compile` starts with an empty cache.
"""

import json
import os
import statistics
import subprocess
import sys
import time
from tempfile import TemporaryDirectory

import torch
import torch.nn.functional as F
from torch import nn

from benchmarks.cases import PLAIN, build_ops, op_of
from benchmarks.common import peak_megabytes, print_table

WAYS = ("eager", "torch.compile", "derivgen")
NUM_LAYERS, WIDTH, HIDDEN_WIDTH, NUM_HEADS, NUM_WORDS = 4, 256, 704, 4, 8192
BATCH_SIZE, LENGTH, NUM_STEPS = 8, 256, 20


def rotary_embedding(input, cos, sin):
    first, second = input.chunk(2, -1)
    return input * cos + torch.cat([-second, first], -1) * sin


class Layer(nn.Module):
    def __init__(self, ops):
        super().__init__()
        self.ops = ops
        self.attention_scale = nn.Parameter(torch.ones(WIDTH))
        self.feed_scale = nn.Parameter(torch.ones(WIDTH))
        self.query, self.key, self.value, self.mix = (
            nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(4)
        )
        self.gate, self.up = (
            nn.Linear(WIDTH, HIDDEN_WIDTH, bias=False) for _ in range(2)
        )
        self.down = nn.Linear(HIDDEN_WIDTH, WIDTH, bias=False)

    def forward(self, state, cos, sin):
        normalized = self.ops["rms_norm"](state, self.attention_scale)
        query, key, value = (
            project(normalized).unflatten(-1, (NUM_HEADS, -1)).transpose(1, 2)
            for project in (self.query, self.key, self.value)
        )
        query, key = (
            self.ops["rotary_embedding"](item, cos, sin) for item in (query, key)
        )
        heads = F.scaled_dot_product_attention(query, key, value, is_causal=True)
        state = state + self.mix(heads.transpose(1, 2).flatten(2))
        normalized = self.ops["rms_norm"](state, self.feed_scale)
        return state + self.down(
            self.ops["swiglu"](self.gate(normalized), self.up(normalized))
        )


class Model(nn.Module):
    def __init__(self, ops):
        super().__init__()
        self.ops = ops
        self.embedding = nn.Embedding(NUM_WORDS, WIDTH)
        self.layers = nn.ModuleList(Layer(ops) for _ in range(NUM_LAYERS))
        self.scale = nn.Parameter(torch.ones(WIDTH))
        self.head = nn.Linear(WIDTH, NUM_WORDS, bias=False)
        rates = 10000 ** -torch.arange(0, 1, 2 * NUM_HEADS / WIDTH)
        angles = torch.arange(LENGTH).outer(rates.repeat(2))
        self.cos, self.sin = angles.cos(), angles.sin()

    def forward(self, words):
        state = self.embedding(words[:, :-1])
        for layer in self.layers:
            state = layer(state, self.cos, self.sin)
        logits = self.head(self.ops["rms_norm"](state, self.scale))
        return self.ops["cross_entropy"](logits.flatten(0, 1), words[:, 1:].flatten())


def train(way: str, libraries: list[str]) -> dict[str, object]:
    torch.manual_seed(0)
    # Each word mostly follows from the one before, so there is something to learn.
    batches = torch.randint(1, 4, (NUM_STEPS + 1, BATCH_SIZE, LENGTH + 1)).cumsum(-1)
    start = time.perf_counter()
    ops = PLAIN | {"rotary_embedding": rotary_embedding}
    if way == "derivgen":
        for path in libraries:
            torch.ops.load_library(path)
        ops = {name: op_of(name) for name in PLAIN}
        ops["rotary_embedding"] = torch.ops.demo.rotary_embedding.default
    model = Model(ops)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    forward = torch.compile(model, dynamic=False) if way == "torch.compile" else model

    def step(words: torch.Tensor) -> float:
        loss = forward(words)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    losses, ends = [], []
    for words in batches[:-1]:
        losses.append(step(words))
        ends.append(time.perf_counter())
    return {
        "losses": losses,
        "first": ends[0] - start,
        "step": statistics.median(
            torch.tensor(ends, dtype=torch.float64).diff().tolist()
        ),
        "peak": peak_megabytes(lambda: step(batches[-1])),
    }


def main() -> None:
    libraries, results = build_ops(), {}
    for way in WAYS:
        with TemporaryDirectory() as cache:
            command = [sys.executable, "-m", "benchmarks.llama", way, *libraries]
            environment = os.environ | {"TORCHINDUCTOR_CACHE_DIR": cache}
            results[way] = json.loads(subprocess.check_output(command, env=environment))
    expected = torch.tensor(results["eager"]["losses"])
    rows = []
    for way, result in results.items():
        losses = torch.tensor(result["losses"])
        torch.testing.assert_close(losses, expected, rtol=1e-4, atol=0)
        gap = f"{(losses - expected).abs().max():.0e}"
        rows.append(
            [way, round(result["step"] * 1e3), result["first"], result["peak"], gap]
        )
    print(f"The loss falls from {expected[0]:.2f} to {expected[-1]:.2f}.\n")
    header = [
        "Way",
        "ms a step",
        "Seconds to the first step",
        "Peak MB",
        "Largest gap in loss",
    ]
    print_table(header, rows)


if __name__ == "__main__":
    print(json.dumps(train(sys.argv[1], sys.argv[2:]))) if sys.argv[1:] else main()
