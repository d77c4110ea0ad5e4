"""A small Llama-style model in plain PyTorch. The four decorators are all that derivgen adds.

`python examples/llama.py` trains it. `python -m benchmarks llama` times it with and without them.
"""

import torch
import torch.nn.functional as F
from torch import nn

import derivgen

NUM_LAYERS, WIDTH, HIDDEN_WIDTH, NUM_HEADS, NUM_WORDS = 4, 256, 704, 4, 8192


class RMSNorm(nn.Module):
    def __init__(self, width, eps=1e-6):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))
        self.eps = eps

    @derivgen.op
    def forward(self, input):
        hidden = input.float()
        hidden = hidden * torch.rsqrt(hidden.pow(2).mean(-1, keepdim=True) + self.eps)
        return self.weight * hidden.to(input.dtype)


@derivgen.op
def rotary_embedding(input, cos, sin):
    first, second = input.chunk(2, -1)
    return input * cos + torch.cat([-second, first], -1) * sin


@derivgen.op
def swiglu(gate, value):
    return F.silu(gate) * value


@derivgen.op
def cross_entropy(logits, target):
    return F.cross_entropy(logits, target)


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention_norm, self.feed_norm = RMSNorm(WIDTH), RMSNorm(WIDTH)
        self.query, self.key, self.value, self.mix = (
            nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(4)
        )
        self.gate, self.up = (
            nn.Linear(WIDTH, HIDDEN_WIDTH, bias=False) for _ in range(2)
        )
        self.down = nn.Linear(HIDDEN_WIDTH, WIDTH, bias=False)

    def forward(self, state, cos, sin):
        normalized = self.attention_norm(state)
        query, key, value = (
            project(normalized).unflatten(-1, (NUM_HEADS, -1)).transpose(1, 2)
            for project in (self.query, self.key, self.value)
        )
        query, key = (rotary_embedding(item, cos, sin) for item in (query, key))
        heads = F.scaled_dot_product_attention(query, key, value, is_causal=True)
        state = state + self.mix(heads.transpose(1, 2).flatten(2))
        normalized = self.feed_norm(state)
        return state + self.down(swiglu(self.gate(normalized), self.up(normalized)))


class Model(nn.Module):
    def __init__(self, length):
        super().__init__()
        self.embedding = nn.Embedding(NUM_WORDS, WIDTH)
        self.layers = nn.ModuleList(Layer() for _ in range(NUM_LAYERS))
        self.norm = RMSNorm(WIDTH)
        self.head = nn.Linear(WIDTH, NUM_WORDS, bias=False)
        rates = 10000 ** -torch.arange(0, 1, 2 * NUM_HEADS / WIDTH)
        angles = torch.arange(length).outer(rates.repeat(2))
        self.cos, self.sin = angles.cos(), angles.sin()

    def forward(self, words):
        state = self.embedding(words[:, :-1])
        for layer in self.layers:
            state = layer(state, self.cos, self.sin)
        logits = self.head(self.norm(state))
        return cross_entropy(logits.flatten(0, 1), words[:, 1:].flatten())


def batches(count, batch_size, length):
    """Each word mostly follows from the one before, so there is something to learn."""
    return torch.randint(1, 4, (count, batch_size, length + 1)).cumsum(-1)


def trainer(model):
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)

    def step(words):
        loss = model(words)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    return step


if __name__ == "__main__":
    step = trainer(Model(length=64))
    for words in batches(20, batch_size=4, length=64):
        print(f"{step(words):.2f}")
