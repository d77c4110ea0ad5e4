"""Functions and layers in the styles that people type, each with the arguments of a call."""

# ruff: noqa: B905, E731

import enum
import functools
import itertools
import math
import operator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
import torch as t
import torch.nn.functional as F
from torch import nn
from torch.nn.functional import silu as act

CASES = {}
_GENERATOR = torch.Generator().manual_seed(0)


def normal(*shape):
    return torch.randn(
        shape, dtype=torch.float64, generator=_GENERATOR
    ).requires_grad_()


def indices(high, *shape):
    return torch.randint(high, shape, generator=_GENERATOR)


def case(*args, **kwargs):
    def register(subject):
        built = subject().double() if isinstance(subject, type) else subject
        CASES[subject.__name__] = built, args, kwargs
        return subject

    return register


@dataclass
class Settings:
    heads: int = 2
    activation: str = "gelu"
    cap: float | None = 5.0


ACTIVATIONS = {"gelu": F.gelu, "silu": nn.SiLU()}
BETAS = torch.linspace(0.1, 0.9, 5, dtype=torch.float64)


@case(normal(2, 3, 4), indices(2, 2, 3).bool(), unused=None)
class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.settings = Settings()
        self.project, self.drop = nn.Linear(4, 12, bias=False), nn.Dropout(0.2)

    def by_head(self, packed, **options):
        return packed.view(*packed.shape[:2], self.settings.heads, -1).transpose(1, 2)

    def forward(self, tokens, visible=None, **options):
        batch, length, width = tokens.size()
        assert width % self.settings.heads == 0, f"{width} does not split"
        query, key, value = map(self.by_head, self.project(tokens).chunk(3, dim=-1))
        scores = query @ key.mT / math.sqrt(key.size(-1))
        if getattr(self.settings, "cap", None) is not None:
            scores = (scores / self.settings.cap).tanh() * self.settings.cap
        if visible is not None:
            limits = torch.finfo(scores.dtype)
            scores.masked_fill_(~visible[:, None, None], limits.min)
        mixed = self.drop(nn.Softmax(dim=-1)(scores)) @ value
        mixed = mixed.transpose(1, 2).reshape(batch, length, width)
        return ACTIVATIONS[self.settings.activation](mixed), None


@case(normal(2, 4, 3, 3))
class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(4, 4, 3, padding=1), nn.BatchNorm2d(4).eval()
        )
        self.rectify, self.shortcut = nn.ReLU(inplace=True), None

    def forward(self, image):
        features = self.body(image)
        features += self.shortcut(image) if self.shortcut else image
        return self.rectify(features)


@case(indices(5, 3))
class Tower(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(5, 4)
        self.layers = nn.ModuleList(nn.Linear(4, 4) for _ in range(2))

    def forward(self, ids):
        state, seen = self.embed(ids), []
        for depth, layer in enumerate(self.layers):
            state = layer(state) if depth == len(self.layers) - 1 else act(layer(state))
            seen.append(state)
        again = [layer(item) for layer, item in zip(reversed(self.layers), seen)]
        decay = sum(weight.square().sum() for weight in self.parameters())
        return nn.CrossEntropyLoss()(torch.cat(again, -1), ids) + decay


@case(normal(3, 4))
class Gained(nn.LayerNorm):
    def __init__(self):
        super().__init__(4)
        self.__gain = 2.0

    @property
    def gain(self):
        return self.weight.exp() * self.__gain

    @torch.no_grad()
    def spread(self, input):
        return input.std(-1, keepdim=True).to(input.dtype)

    def forward(self, input):
        return (
            super().forward(input).type(input.type()) * self.gain / self.spread(input)
        )


@case(normal(4, 3, 2), 0.3, is_training=True)
def skip_samples(input, rate=0.0, is_training=False):
    if not is_training or rate == 0:
        return input
    kept = input.new_empty((len(input),) + (1,) * (input.dim() - 1))
    kept.bernoulli_(1 - rate).div_(1 - rate)
    return input * kept


@case(normal(4, 5), indices(5, 4), reduction="SUM")
def soft_labels(logits, true, share=0.1, reduction="mean"):
    with torch.no_grad():
        wanted = torch.full_like(logits, share / logits.size(1))
        wanted.scatter_(1, true[:, None], 1 - share)
    losses = -(wanted * logits.log_softmax(1)).sum(1)
    if reduction.lower() not in ("mean", "sum"):
        raise ValueError(f"no such reduction: {reduction}")
    return getattr(torch, reduction.lower())(losses)


@case(normal(5, 4))
def corners(boxes):
    result = boxes.clone() if isinstance(boxes, torch.Tensor) else np.array(boxes)
    result[..., :2] -= boxes[..., 2:] / 2
    result[:, [1, 3]] *= 2
    result.T[0].clamp_(min=0)
    result[result > 1] = 1
    gram = result @ result.T
    gram.fill_diagonal_(0)
    return {"corners": result, "gram": gram}


@case(normal(4, 3))
def waves(points, octaves=3):
    parts = [points]
    for octave in range(octaves):
        for wave in (t.sin, t.cos):
            parts.append(wave(2**octave * np.pi * points))
    return torch.cat(parts, -1)


def given(value):
    return value is not None


def or_else(value, fallback):
    if given(value):
        return value
    return fallback() if callable(fallback) else fallback


@case(normal(3, 2, 2), normal(3, 2, 2), indices(5, 3))
def noised(x, x_t, step, noise=None):
    noise = or_else(noise, lambda: torch.randn_like(x))
    beta = BETAS[step][(...,) + (None,) * (x.ndim - 1)]
    return x * (1 - beta).sqrt() + beta * noise - x_t


class Moments(NamedTuple):
    mean: torch.Tensor
    spread: torch.Tensor


def moments(samples):
    return Moments(samples.mean(0), spread=samples.std(0))


@case(normal(4, 3))
def whitened(samples):
    found, terms = moments(samples), {}
    terms["mean"] = found.mean
    terms["white"] = (samples - found.mean) / found.spread
    return Moments(sum(terms.values()), moments(samples * 2).spread)


def spring(state, stiffness=1.0, damping=0.1):
    F = -stiffness * state[..., 0] - damping * state[..., 1]
    return torch.stack([state[..., 1], torch.nn.functional.softsign(F)], dim=-1)


@case(functools.partial(spring, stiffness=3.0), normal(4, 2), 0.05)
def midpoint(slope, state, dt):
    for _ in range(2):
        state = state + dt * slope(state + dt / 2 * slope(state))
    return state


@case(normal(3), normal(3), normal(3))
def product_and_peak(*factors, scale=2):
    peak = functools.reduce(torch.maximum, factors)
    return functools.reduce(operator.mul, factors) * scale + peak


@case(normal(3, 2), (normal(3, 2), normal(3, 2)), {"weight": normal(4, 2), "leak": 0.5})
def cell(input, state, parameters):
    hidden, memory = state
    gate, new = F.linear(
        input + hidden, parameters["weight"], parameters.get("bias")
    ).chunk(2, 1)
    memory = memory * parameters["leak"] + gate.sigmoid() * new
    return memory.tanh(), (hidden, [memory])


@case(normal(3, 4, 2), 1)
def steps_along(input, dim):
    after, before = [slice(None)] * input.dim(), [slice(None)] * input.dim()
    after[dim], before[dim] = slice(1, None), slice(-1)
    options = {"device": input.device, "dtype": input.dtype}
    return input[tuple(after)] - input[tuple(before)] + torch.ones(2, **options)


KNOTS = np.array([0.5, 1.5])


@case(normal(3, 3, 2), indices(2, 3))
def blended(grid, lengths):
    longest, total = lengths.max().item() + 1, 0
    shortest = lengths.min().item()
    for row, column in itertools.product((0, 1), repeat=2):
        total = total + grid[row, column:][:2] * KNOTS[row]
    return total[shortest:longest] * torch.from_numpy(KNOTS)


@case(normal(3), normal(3, 2, 2))
def padded_to_rank(gain, input):
    for _ in range(input.dim() - gain.dim()):
        gain = gain.unsqueeze(-1)
    return gain * input


class Phase(enum.Enum):
    SINE, COSINE = 1, 2


def doubled(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return 2 * function(*args, **kwargs)

    return wrapper


@doubled
def raised(input, power=3):
    return input**power


@case(normal(3, 4), Phase.COSINE)
def peaks(input, phase):
    wave = lambda item, function=torch.cos: function(item)
    input = input.sin() if phase is Phase.SINE else wave(input)
    return (raised(input, power=2) + raised(input)).max(dim=1)
