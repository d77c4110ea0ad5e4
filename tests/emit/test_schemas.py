"""Every schema type reaches the kernel and the formulas, whatever it is called."""

import pytest
import torch
from torch.autograd import gradcheck
from torch.autograd.gradcheck import gradgradcheck
from torch.testing import assert_close

from tests.emit.features.loading import leaf


@pytest.fixture(params=["function", "overload"])
def op(library, request):
    """In Python the function goes round the dispatcher, so the two can differ."""
    return getattr(library, request.param)


def slope(output, input):
    return torch.autograd.grad(output.sum(), input)[0].unique().item()


def check_all_derivatives(function, *inputs):
    assert gradcheck(function, inputs, check_forward_ad=True, check_batched_grad=True)
    assert gradgradcheck(function, inputs, check_fwd_over_rev=True)


def test_every_type(op):
    input = leaf(1, 2, 3, 3)
    options = torch.float64, torch.strided, torch.device("cpu"), torch.channels_last
    output = op("every_type")(
        input,
        2,
        5,
        [0, 7],
        [1, 1, 1],
        [0.5],
        [False, True],
        "triple",
        *options,
        gain=11,
    )
    assert output.is_contiguous(memory_format=torch.channels_last)
    assert slope(output, input) == 2 * 5 * 7 * 3 * 0.5 * 2 * 3 * 11


def test_every_optional_type_absent(op):
    input = leaf(3)
    output = op("every_type")(
        input, 1.5, 1, 3, None, None, [True, False], "", *[None] * 4
    )
    assert slope(output, input) == 1.5 * 3


def test_a_list_is_kept_as_it_was_passed(op):
    input, pair = leaf(3), [1, 2]
    output = op("defaults")(
        input, pair, [0], "", 1, 1.0, -5, dtype=torch.int8, flag=False
    )
    pair[1] = 100
    assert slope(output, input) == 2


def test_defaults(op):
    input = leaf(3)
    expected = 3 * 2 * 5 * -2 * 1e-3 * 7 * 11 * 13
    assert slope(op("defaults")(input), input) == pytest.approx(expected, rel=1e-12)


def test_returns_that_are_not_tensors(op):
    input = leaf(3)
    output, *numbers = op("measured")(input)
    assert [(type(item), item) for item in numbers] == [
        (int, 3),
        (float, 1.5),
        (bool, True),
    ]
    assert slope(output, input) == 3
    check_all_derivatives(lambda input: op("measured")(input)[0], input)


@pytest.mark.parametrize("number", [0.5, 0.0, -2.5, 1000.0, torch.inf, torch.nan])
def test_numbers_give_infinity_or_nan_where_python_would_raise(op, number):
    value = torch.tensor(number, dtype=torch.float64)
    expected = [1 / value, value.log(), value.sqrt(), value.exp(), value.acos()]
    expected += [value.floor(), value**-1.5, value**400, torch.ones(()).fmod(value)]
    results = op("arithmetic")(value, number)
    assert {type(item) for item in results} == {float}
    assert_close(results, [item.item() for item in expected], equal_nan=True)


def test_a_hidden_number(op):
    input = leaf(4)
    assert slope(op("hidden_count")(input), input) == 0.25


def test_a_generator(op):
    input = leaf(3)
    output = op("noisy")(input, generator=torch.Generator().manual_seed(5))
    noise = torch.rand(3, generator=torch.Generator().manual_seed(5), dtype=input.dtype)
    assert_close(output, input * noise)
    assert_close(torch.autograd.grad(output.sum(), input)[0], noise)


@pytest.mark.parametrize(
    ("randomness", "num_distinct"), [("same", 1), ("different", 4)]
)
def test_a_random_op_under_vmap(op, randomness, num_distinct):
    input = torch.ones(4, 1, requires_grad=True)
    output = torch.vmap(op("noisy"), randomness=randomness)(input)
    assert len(output.unique()) == num_distinct
    assert_close(torch.autograd.grad(output.sum(), input)[0], output)
    unbatched = torch.vmap(
        lambda row: op("noisy")(input[0]) * row, randomness=randomness
    )
    assert len(unbatched(input).unique()) == num_distinct


def test_an_optional_tensor(op):
    check_all_derivatives(op("biased"), leaf(2, 3), leaf(3))
    check_all_derivatives(op("biased"), leaf(2, 3))
    assert_close(op("biased")(torch.ones(1), bias=None), torch.full([1], 2.0))


def test_a_joint_formula_for_an_absent_tensor(op):
    input = leaf(3)
    assert slope(op("joint_bias")(input), input) == 1


def test_lists_in_and_out(op):
    check_all_derivatives(
        lambda *inputs: tuple(op("squares")(inputs)), leaf(2), leaf(3, 1)
    )
    inputs = [leaf(2).detach(), leaf(3)]
    outputs = op("squares")(inputs)
    assert isinstance(outputs, list)
    assert_close(torch.autograd.grad(outputs[1].sum(), inputs[1])[0], inputs[1] * 2)


def test_a_list_of_optional_tensors(op):
    indices = [None, torch.tensor([2, 0, 2])]
    check_all_derivatives(lambda input: op("gathered")(input, indices), leaf(2, 3))
    input = leaf(3)
    assert slope(op("second_of")([None, input, leaf(3)]), input) == 3


def test_overloads(op):
    check_all_derivatives(op("scale.Tensor"), leaf(3), leaf(2, 1))
    check_all_derivatives(lambda input: op("scale.Scalar")(input, -2.5), leaf(3))


def test_a_real_input_gets_a_real_gradient(op):
    check_all_derivatives(op("scale.Tensor"), leaf(3), leaf(3, dtype=torch.complex128))


def test_a_tangent_is_broadcast_to_its_output(op):
    input, shift = torch.zeros(2, 3, dtype=torch.float64), torch.zeros(3)
    _, tangent = torch.func.jvp(
        lambda shift: op("shifted")(input, shift), (shift,), (shift + 1,)
    )
    assert_close(tangent, torch.ones_like(input))


def test_keywords_and_generated_names(library):
    inputs = [leaf(2) for _ in range(4)]
    calls = [(library.overload("lambda"), "from")]
    if library.module:
        calls.append((library.module.lambda_, "from_"))
    for function, keyword in calls:

        def call(*inputs, function=function, keyword=keyword):
            return function(*inputs, 2.0, 3.0, **{keyword: 5.0})

        assert_close(
            call(*inputs), (inputs[0] * inputs[1] + inputs[2] * inputs[3]) * 30
        )
        assert gradcheck(call, inputs)


def test_a_kernel_that_returns_its_input(op):
    input = leaf(3)
    output = op("passed_on")(input)
    assert input.is_leaf
    assert output.data_ptr() != input.data_ptr()
    assert slope(output, input) == 3


@pytest.mark.parametrize("wrong", ["text", None, [1.0]])
def test_an_argument_of_the_wrong_type(op, wrong):
    with pytest.raises(RuntimeError, match="Expected a value of type"):
        op("scale.Scalar")(leaf(3), wrong)
