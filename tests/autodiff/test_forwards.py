"""Derived nodes agree with autograd of the forward, in every mode, on both back ends."""

from pathlib import Path

import pytest
import torch
import torch.autograd.forward_ad as forward_ad
from torch.testing import assert_close
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from tests.support.libraries import TARGETS, load
from tests.support.plain import Plain

SPEC = Path(__file__).with_name("forwards.yaml")
PLAIN = Plain(SPEC.read_text())
BUFFERS = {"running": 1}
# These write or draw, which torch.func does not take as they stand.
IMPURE = {"running", "cube_", "noisy", "gumbel"}

pytestmark = pytest.mark.parametrize("target", TARGETS)
every_op = pytest.mark.parametrize("name", PLAIN.entries)


def is_floating(item):
    return isinstance(item, torch.Tensor) and (
        item.is_floating_point() or item.is_complex()
    )


def like(tensors, seed):
    generator = torch.Generator().manual_seed(seed)
    return [
        torch.randn(item.shape, dtype=item.dtype, generator=generator)
        for item in tensors
    ]


def agree(target, name, use, **tolerance):
    """`use` takes a function from the floating inputs to the floating outputs, and those."""
    torch.manual_seed(0)
    for sample in PLAIN.samples(name):
        leaves, structure = tree_flatten(sample)
        places = [
            at
            for at, item in enumerate(leaves)
            if is_floating(item) and at != BUFFERS.get(name)
        ]
        found = []
        for op in (load(SPEC, "derived", target).function(name), PLAIN[name]):

            def function(
                *inputs, op=op, leaves=leaves, structure=structure, places=places
            ):
                given = dict(zip(places, inputs, strict=True))
                items = [given.get(at, item) for at, item in enumerate(leaves)]
                if name in IMPURE:
                    items = [
                        item.clone() if is_floating(item) else item for item in items
                    ]
                    torch.manual_seed(1)
                return list(
                    filter(
                        is_floating, tree_leaves(op(*tree_unflatten(items, structure)))
                    )
                )

            function.is_oracle = op is PLAIN[name]
            found.append(use(function, [leaves[at].clone() for at in places]))
        assert_close(*found, **tolerance)


def gradients(outputs, inputs, seed, **options):
    outputs = [item for item in outputs if item.requires_grad]
    if not outputs:
        return [torch.zeros_like(item) for item in inputs]
    cotangents = like(outputs, seed)
    found = torch.autograd.grad(
        outputs, inputs, cotangents, allow_unused=True, **options
    )
    return [
        torch.zeros_like(input) if item is None else item
        for item, input in zip(found, inputs, strict=True)
    ]


def tangents(outputs):
    pairs = map(forward_ad.unpack_dual, outputs)
    return [
        torch.zeros_like(primal) if tangent is None else tangent
        for primal, tangent in pairs
    ]


@every_op
def test_values_and_gradients(target, name):
    def use(function, inputs):
        outputs = function(*[item.requires_grad_() for item in inputs])
        return outputs, gradients(outputs, inputs, 0)

    agree(target, name, use)


@every_op
def test_one_input_or_one_output_at_a_time(target, name):
    def use(function, inputs):
        found = []
        for moving in inputs:
            for item in inputs:
                item.requires_grad_(item is moving)
            found.append(gradients(function(*inputs)[-1:], [moving], 0))
        return found

    agree(target, name, use)


@every_op
def test_tangents(target, name):
    def use(function, inputs):
        found = []
        for moving in (range(len(inputs)), [0], [len(inputs) - 1]):
            with forward_ad.dual_level():
                duals = list(map(forward_ad.make_dual, inputs, like(inputs, 0)))
                given = [
                    duals[at] if at in moving else item
                    for at, item in enumerate(inputs)
                ]
                found.append(tangents(function(*given)))
        return found

    agree(target, name, use)


@every_op
def test_reverse_over_reverse(target, name):
    def use(function, inputs):
        outputs = function(*[item.requires_grad_() for item in inputs])
        first = gradients(outputs, inputs, 0, create_graph=True)
        return gradients(first, inputs, 1, retain_graph=True), gradients(
            first + outputs, inputs, 1
        )

    agree(target, name, use)


@every_op
def test_forward_over_reverse(target, name):
    def use(function, inputs):
        with forward_ad.dual_level():
            leaves = [item.requires_grad_() for item in inputs]
            duals = list(map(forward_ad.make_dual, leaves, like(inputs, 1)))
            # Without it, autograd's own `solve` misses a term.
            is_oracle = name == "solved" and function.is_oracle
            return tangents(
                gradients(function(*duals), duals, 0, create_graph=is_oracle)
            )

    agree(target, name, use)


@pytest.mark.parametrize(
    "name", ["rms_norm", "layer_norm", "mlp", "three_inputs", "modes", "by_hand"]
)
@pytest.mark.slow
def test_kept_values_under_transforms_and_compile(target, name):
    def use(function, inputs):
        def loss(first):
            return function(first, *inputs[1:])[0].square().sum()

        batch = torch.stack([inputs[0], inputs[0] * 2])
        leaf = inputs[0].clone().requires_grad_()
        torch.compiler.reset()
        return (
            torch.func.hessian(loss)(inputs[0]),
            torch.func.vmap(torch.func.grad(loss))(batch),
            torch.autograd.grad(
                torch.func.vmap(loss)(batch.requires_grad_()).sum(), batch
            ),
            torch.autograd.grad(torch.compile(loss, backend="aot_eager")(leaf), leaf),
        )

    agree(target, name, use)
