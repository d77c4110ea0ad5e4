"""Draws random well-typed formulas, each in a C++ and a Python spelling.

All of them run, and are smooth almost everywhere, for square matrices `x` and `y`.
"""

import random
import re
from typing import NamedTuple

ARGUMENTS = "Tensor x, Tensor y, Tensor? b, float p, int n, bool k"

# A capital between `<>` is a smaller formula: a tensor, a mask, a float, an integer or a
# condition. Each has its C++ spelling, then its Python one where that differs.
_FORMS = {
    "T": """
        (<T> + <T>)
        (<T> - <T>)
        (<T> * <T>)
        (<T> / (<T>.abs() + 1))
        (<F> * <T>)
        (<F> - <T>)
        (<T> + <I>)
        (<F> / (<T>.square() + 2))
        (-<T>)
        <T>.pow(2)  (<T> ** 2)
        at::matmul(<T>, <T>)  (<T> @ <T>)
        at::sin(<T>)  torch.sin(<T>)
        <T>.tanh()
        at::sigmoid(<T>)  F.sigmoid(<T>)
        at::add(<T>, <T>, <F>)  torch.add(<T>, <T>, alpha=<F>)
        <T>.mT()  <T>.mT
        <T>.cumsum(-1)  <T>.cumsum(dim=-1)
        <T>.roll({<I>}, {0})  <T>.roll([<I>], dims=0)
        <T>.softmax(1)  F.softmax(<T>, dim=1)
        <T>.sum({0}, /*keepdim=*/true).expand_symint(x.sym_sizes())  <T>.sum(0, keepdim=True).expand(x.shape)
        <T>.reshape({-1}).flip({0}).view_as(y)  <T>.reshape(-1).flip(0).view_as(y)
        (<T>.select(-1, 0).unsqueeze(1) * <T>)  (<T>[..., 0][:, None] * <T>)
        at::cat({<T>.slice(0, 1, std::nullopt), <T>.slice(0, std::nullopt, 1)})  torch.cat([<T>[1:], <T>[:1]])
        (std::get<0>(<T>.max(0)) + <T>)  (<T>.max(dim=0).values + <T>)
        at::where(<M>, <T>, <T>)  torch.where(<M>, <T>, <T>)
        <T>.masked_fill(<M>, <F>)
        (<C> ? <T> : <T>)  (<T#2> if <C#1> else <T#3>)
        (b.defined() ? <T> * b : <T>)  (<T> * b if b is not None else <T>)
    """,
    "M": """
        (x > <F>)
        (<F> <= y)
        <M>.bitwise_not()  (~<M>)
        (<M> & <M>)
        (<M> | <M>)
    """,
    "F": """
        (<F> + <F>)
        (<F> * <I>)
        (<I> / 4.0)
        (-<F>)
        std::cos(<F>)  math.cos(<F>)
        std::sqrt(std::abs(<F>))  math.sqrt(abs(<F>))
        std::pow(<F>, 2)  ((<F>) ** 2)
        (<C> ? <F> : <F>)  (<F#2> if <C#1> else <F#3>)
    """,
    "I": """
        (<I> + <I>)
        (<I> - <I>)
        (<I> * 2)
        (<I> // 2)
        std::min(<I>, <I>)  min(<I>, <I>)
        (<C> ? <I> : <I>)  (<I#2> if <C#1> else <I#3>)
    """,
    "C": """
        (<I> < <I>)
        (<I> == <I>)
        (!<C>)  (not <C>)
        (<C> && <C>)  (<C> and <C>)
        (<C> || <C>)  (<C> or <C>)
    """,
}
_LEAVES = {
    "T": "x\n y",
    "M": "(x > y)\n (y < 0)",
    "F": "p\n 0.5\n 2.5e-1\n M_PI  math.pi",
    "I": "n\n 1\n 3\n x.dim()  x.ndim",
    "C": "k\n true  True\n b.has_value()  (b is not None)",
}
_HOLE = re.compile(r"<([A-Z])(?:#(\d))?>")


class Drawn(NamedTuple):
    cpp: str
    python: str  # Python itself can evaluate it, given `torch`, `F` and `math`.


def draw_formulas(seed, number, depth=4):
    generator = random.Random(seed)
    return [_draw(generator, "T", depth, is_root=True) for _ in range(number)]


def _draw(generator, kind, depth, is_root=False):
    is_leaf = depth == 0 or (not is_root and generator.random() < 0.25)
    line = generator.choice((_LEAVES if is_leaf else _FORMS)[kind].strip().split("\n"))
    spellings = line.strip().split("  ")
    parts = [
        _draw(generator, hole[1], depth - 1) for hole in _HOLE.finditer(spellings[0])
    ]
    return Drawn(
        _fill(spellings[0], [part.cpp for part in parts]),
        _fill(spellings[-1], [part.python for part in parts]),
    )


def _fill(form, parts):
    """A hole takes the next part, or the one that its number names."""
    in_order = iter(parts)
    return _HOLE.sub(
        lambda hole: parts[int(hole[2]) - 1] if hole[2] else next(in_order), form
    )
