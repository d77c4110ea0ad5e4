"""Compares a function's derivatives with autograd's, or with finite differences."""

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
# A steep function needs the smaller step, and a large value the other.
_STEPS = (1e-5, 1e-8)
_FINITE_TOLERANCE = 1e-6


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


def _inner(firsts, seconds):
    terms = ((a.conj() * b).real.sum() for a, b in zip(firsts, seconds, strict=True))
    return sum(terms, torch.zeros([], dtype=torch.float64))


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
            except (RuntimeError, IndexError):
                pass
        return None

    def _slopes(self, function, stage, positions, directions, size):
        """Of what `stage` observes, as the leaves move in `directions`."""

        def moved(step):
            leaves = [
                leaf + step * directions[at] if at in directions else leaf
                for at, leaf in enumerate(self.leaves)
            ]
            trial = Trial(tree_unflatten(leaves, self.structure))
            return trial.observe(function, stage, positions)

        points = [moved(count * size) for count in (1, -1, 2, -2)]
        return [
            (8 * (near - back) - (far - far_back)) / (12 * size)
            for near, back, far, far_back in zip(*points, strict=True)
        ]

    def _finite_mismatch(self, seen, function, reference, stage, positions, step):
        """A gradient is compared along one random direction of its input."""
        directions = {at: noise(self.leaves[at], at) for at in positions}
        if stage == TANGENTS:
            slopes = self._slopes(reference, VALUES, positions, directions, step)
            return mismatch(seen, slopes, _FINITE_TOLERANCE)
        seeds = count(100)  # As in `observe`.
        weights = [noise(item, next(seeds)) for item in self.call(reference, {})]
        source, lower, by_incoming = reference, VALUES, []
        if stage == SECOND:
            # The function's own gradients, which the stage before has checked.
            source, lower = function, GRADIENTS
            weights = [noise(self.leaves[at], next(seeds)) for at in positions]
            along = dict(zip(positions, weights, strict=True))
            by_incoming = self._slopes(reference, VALUES, positions, along, step)
        ours, theirs = list(seen), []
        for place, (at, direction) in enumerate(directions.items()):
            ours[place] = _inner([seen[place]], [direction])
            slopes = self._slopes(source, lower, positions, {at: direction}, step)
            theirs.append(_inner(slopes, weights))
        return mismatch(ours, theirs + by_incoming, _FINITE_TOLERANCE)

    def _inexact(self, held):
        return [
            at
            for at, leaf in enumerate(self.leaves)
            if is_inexact(leaf) and not any(leaf is other for other in held)
        ]

    def moving(self, reference, held=()):
        """The positions of the leaves for which autograd has a gradient."""
        return [
            at
            for at in self._inexact(held)
            if self.expected(reference, GRADIENTS, [at]) is not None
        ]

    def differences(self, function, reference, stages=STAGES, held=(), tolerance=1e-8):
        """For each stage that autograd can answer, how `function` differs, or None."""
        positions, found = self.moving(reference, held), {}
        for stage in stages if positions else {VALUES} & set(stages):
            if (expected := self.expected(reference, stage, positions)) is None:
                continue
            try:
                seen = self.observe(function, stage, positions)
            except Exception as error:
                found[stage] = _raises(error)
            else:
                found[stage] = mismatch(seen, expected, tolerance)
        return found

    def finite_differences(self, function, reference, stages, held=()):
        """For each stage, how `function` differs from the slopes of `reference`'s values."""
        positions, found = self._inexact(held), {}
        for stage in stages if positions else ():
            try:
                seen = self.observe(function, stage, positions)
            except Exception as error:
                found[stage] = _raises(error)
            else:
                for step in _STEPS:
                    message = self._finite_mismatch(
                        seen, function, reference, stage, positions, step
                    )
                    if not message:
                        break
                found[stage] = message and f"by finite differences, {message}"
        return found


def _raises(error):
    return f"raises {type(error).__name__}: {error}"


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
