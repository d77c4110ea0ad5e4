"""`needs_grad` in `forward` is right in every mode."""

import pytest
import torch
from torch import func
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

from tests.emit.features.loading import leaf


def compiled(function):
    torch.compiler.reset()
    return torch.compile(function, backend="aot_eager", fullgraph=True)


def exported(function, *inputs):
    class Model(torch.nn.Module):
        def forward(self, *inputs):
            return function(*inputs)

    examples = tuple(input.detach() for input in inputs)
    return torch.export.export(Model(), examples).run_decompositions().module()(*inputs)


WAYS = {
    "eager": lambda op, *inputs: op(*inputs),
    "vmap": lambda op, *inputs: func.vmap(op)(*inputs),
    "compiled": lambda op, *inputs: compiled(op)(*inputs),
    "exported": exported,
    "traced": lambda op, *inputs: make_fx(op)(*map(torch.detach, inputs))(*inputs),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", ["wanted", "wanted_"])
def test_each_input_has_its_own_answer(library, name, way):
    op = library.function(name)

    def function(first, second):
        return op(first * 1, second * 1)

    for bits in range(4):
        inputs = [leaf(2).requires_grad_(bool(bits & bit)) for bit in (1, 2)]
        assert WAYS[way](function, *inputs)[0] == bits
    with torch.no_grad():
        assert WAYS[way](function, *inputs)[0] == 0


def test_every_level_and_a_tangent_count(ops):
    op, one = ops.wanted, torch.ones(())
    assert func.grad_and_value(op, 1)(one, one)[1] == 2
    assert func.grad_and_value(op, 1)(leaf(), one)[1] == 3
    assert func.jvp(lambda first: op(first, one), (one,), (one,)) == (1, 1)
    with forward_ad.dual_level():
        assert op(one, forward_ad.make_dual(one, one)) == 2
    with torch.inference_mode():
        assert op(leaf(), leaf()) == 0


@pytest.mark.parametrize("way", WAYS)
def test_a_gradient_that_forward_computes(ops, way):
    op, input = ops.eager_slope, leaf(2, 3)
    WAYS[way](lambda input: op(input * 1), input).sum().backward()
    assert_close(input.grad, 2 * input)


def test_it_under_torch_func(ops):
    op, input = ops.eager_slope, leaf(2, 3).detach()
    assert_close(func.grad(op)(input), 2 * input)
    assert_close(func.vmap(func.grad(op))(input), 2 * input)
    assert_close(func.grad(lambda input: func.vmap(op)(input).sum())(input), 2 * input)


@pytest.mark.parametrize("way", WAYS)
def test_requires_grad_in_backward(ops, way):
    op, input, other = ops.product_if_tracked, leaf(2), leaf(2)
    WAYS[way](lambda *inputs: op(*inputs), input, other).sum().backward()
    assert_close(input.grad, other)
