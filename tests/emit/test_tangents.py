"""An output's tangent is right however the output and the tangent lie in memory."""

from pathlib import Path

import pytest
import torch
from torch import func
from torch.autograd import forward_ad
from torch.testing import assert_close

from tests.emit.features.loading import leaf
from tests.support.libraries import load

PLAIN = {
    "row_mean": lambda input: input.mean(-1, keepdim=True).sigmoid().expand_as(input),
    "windows": lambda input: input.sin().unfold(-1, 2, 1),
    "grid": lambda input: torch.broadcast_tensors(input[:1].sin(), input[:, :1].cos()),
    "shifted": lambda input: input + 1,
    "flat": lambda input: (input + 1).flatten(),
    "twins": lambda input: (input * 2, input * 2 + 1),
    # Its tangent differs along the dimension that the result is expanded in.
    "pooled": lambda input: input + (input.mean(-1, keepdim=True) - input).detach(),
}


def dual(function, input):
    with forward_ad.dual_level():
        outputs = function(forward_ad.make_dual(input, input.cos()))
        outputs = outputs if isinstance(outputs, tuple | list) else [outputs]
        return [tuple(forward_ad.unpack_dual(output)) for output in outputs]


def written(function):
    """Writes to the first output, and then reads the input and the others."""

    def use(input):
        input = input * 1
        outputs = function(input)
        first, *others = outputs if isinstance(outputs, tuple) else [outputs]
        return first.mul_(3), input, *others

    return use


def total(function):
    return lambda input: sum(item.square().sum() for item in function(input))


USES = {
    "dual": dual,
    "jvp": lambda function, input: func.jvp(function, (input,), (input.cos(),)),
    "jacfwd": lambda function, input: func.jacfwd(function)(input),
    "hessian": lambda function, input: func.hessian(total(function))(input),
    "jvp_of_vmap": lambda function, input: dual(
        func.vmap(function), torch.stack([input, input * 2])
    ),
    "gradient_of_tangent": lambda function, input: torch.autograd.grad(
        dual(function, input)[0][1].square().sum(), input
    ),
}


@pytest.fixture
def library(target):
    return load(Path(__file__).with_name("tangents.yaml"), "tangents", target)


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("name", PLAIN)
def test_it_is_autograd_s(library, name, use):
    input = leaf(3, 4)
    assert_close(
        USES[use](library.function(name), input), USES[use](PLAIN[name], input)
    )


@pytest.mark.parametrize("use", ["dual", "jvp"])
@pytest.mark.parametrize("name", ["shifted", "flat", "twins"])
def test_a_write_to_an_output_changes_no_other_tangent(library, name, use):
    input = leaf(3, 4)
    ours, plain = written(library.function(name)), written(PLAIN[name])
    assert_close(USES[use](ours, input), USES[use](plain, input))


def test_a_result_that_is_the_same_for_a_whole_batch(library):
    """vmap expands it."""

    def use(op, input):
        return dual(lambda row: func.vmap(op, (0, None))(input, row), input[0])

    input = leaf(3, 4)
    plain = use(lambda first, second: (first.sin(), second.cos()), input)
    assert_close(use(library.function("each"), input)[1], plain[1])


def test_an_expanded_view(library):
    input = leaf(1, 4)
    plain = dual(lambda input: input.expand(3, -1), input)
    assert_close(dual(library.function("repeated"), input), plain)
