"""Compares a function's derivatives with autograd's, on one call."""

import warnings
from itertools import count

import torch
from torch.autograd import forward_ad
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from tests.ops.sampling import is_inexact

VALUES, GRADIENTS, SECOND, TANGENTS = STAGES = (
    "values",
    "gradients",
    "second derivatives",
    "tangents",
)


def noise(like, seed):
    generator = torch.Generator().manual_seed(seed)
    wide = torch.complex128 if like.is_complex() else torch.float64
    return torch.randn(like.shape, dtype=wide, generator=generator).to(like.dtype)


def _differentiate(roots, inputs, seeds, create_graph):
    """The gradients, with zeros for those that are missing, and what came in."""
    incoming = [noise(root, next(seeds)).requires_grad_(create_graph) for root in roots]
    pairs = [
        pair for pair in zip(roots, incoming, strict=True) if pair[0].requires_grad
    ]
    found = [None] * len(inputs)
    if pairs:
        live, weights = zip(*pairs, strict=True)
        found = torch.autograd.grad(
            live, inputs, weights, create_graph=create_graph, allow_unused=True
        )
    return [
        torch.zeros_like(input) if gradient is None else gradient.to_dense()
        for gradient, input in zip(found, inputs, strict=True)
    ], incoming


class Trial:
    """`arguments` is any nest of values. A function takes it whole."""

    def __init__(self, arguments):
        self.leaves, self.structure = tree_flatten(arguments)

    def call(self, function, replacements):
        leaves = [
            replacements.get(at, leaf.clone()) if torch.is_tensor(leaf) else leaf
            for at, leaf in enumerate(self.leaves)
        ]
        torch.default_generator.manual_seed(0)
        with warnings.catch_warnings(action="ignore"):
            outputs = function(tree_unflatten(leaves, self.structure))
        return list(filter(is_inexact, tree_leaves(outputs)))

    def observe(self, function, stage, positions):
        if stage == VALUES:
            return self.call(function, {})
        if stage == TANGENTS:
            return self._tangents(function, positions)
        inputs = [self.leaves[at].clone().requires_grad_() for at in positions]
        outputs = self.call(function, dict(zip(positions, inputs, strict=True)))
        seeds = count(100)
        gradients, incoming = _differentiate(outputs, inputs, seeds, stage == SECOND)
        if stage == SECOND:
            return _differentiate(gradients, inputs + incoming, seeds, False)[0]
        return gradients

    def _tangents(self, function, positions):
        with forward_ad.dual_level():
            duals = {
                at: forward_ad.make_dual(
                    self.leaves[at].clone(), noise(self.leaves[at], at)
                )
                for at in positions
            }
            pairs = map(forward_ad.unpack_dual, self.call(function, duals))
            return [
                torch.zeros_like(primal) if tangent is None else tangent.clone()
                for primal, tangent in pairs
            ]

    def transposed_tangents(self, function, positions):
        """What reverse mode implies, for a function that has no forward mode."""
        inputs = [self.leaves[at].clone().requires_grad_() for at in positions]
        outputs = self.call(function, dict(zip(positions, inputs, strict=True)))
        gradients, incoming = _differentiate(outputs, inputs, count(100), True)
        return _differentiate(gradients, incoming, iter(positions), False)[0]

    def expected(self, reference, stage, positions):
        """None if autograd has no answer."""
        ways = [lambda: self.observe(reference, stage, positions)]
        if stage == TANGENTS:
            ways.append(lambda: self.transposed_tangents(reference, positions))
        for way in ways:
            try:
                return way()
            except RuntimeError:
                pass
        return None

    def differences(self, function, reference, stages=STAGES, held=(), tolerance=1e-8):
        """For each stage that autograd can answer, how `function` differs, or None."""
        positions = [
            at
            for at, leaf in enumerate(self.leaves)
            if is_inexact(leaf)
            and not any(leaf is other for other in held)
            and self.expected(reference, GRADIENTS, [at]) is not None
        ]
        found = {}
        for stage in stages if positions else {VALUES} & set(stages):
            if (expected := self.expected(reference, stage, positions)) is None:
                continue
            try:
                seen = self.observe(function, stage, positions)
            except Exception as error:
                found[stage] = f"raises {type(error).__name__}: {error}"
            else:
                found[stage] = mismatch(seen, expected, tolerance)
        return found


def mismatch(seen, expected, tolerance=1e-8):
    """Autograd sets no standard where its answer is NaN or infinite."""
    if len(seen) != len(expected):
        return f"{len(seen)} results, not {len(expected)}"
    for position, (ours, theirs) in enumerate(zip(seen, expected, strict=True)):
        if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
            return f"result {position} is {ours.dtype} {list(ours.shape)}, not {theirs.dtype} {list(theirs.shape)}"
        is_finite = theirs.isfinite()
        ours, theirs = ours.detach()[is_finite], theirs.detach()[is_finite]
        size = max(1, theirs.abs().max().item()) if theirs.numel() else 1
        if not torch.allclose(ours, theirs, rtol=0, atol=tolerance * size):
            return f"result {position} is off by {(ours - theirs).abs().max():.2g} of {size:.2g}"
    return None


def outline(call):
    """A call on one line, for a failure's message."""
    leaves, structure = tree_flatten(call)
    shown = [
        f"{str(leaf.dtype)[6:]}{list(leaf.shape)}" if torch.is_tensor(leaf) else leaf
        for leaf in leaves
    ]
    return str(tree_unflatten(shown, structure)).replace("'", "")
