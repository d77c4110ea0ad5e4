import resource
import subprocess
import sys
from functools import partial

import numpy
import pytest
import torch
from torch.autograd.function import once_differentiable

from derivgen import SpecError
from derivgen.testing import check_gradients as check_in_depth
from derivgen.testing import make_spec_test

check_gradients = partial(check_in_depth, quick=True)


def function_of(forward, backward, decorator=lambda function: function):
    """A hand-written Function of tensors, which saves them all."""

    class Written(torch.autograd.Function):
        @staticmethod
        def forward(ctx, input, *others):
            ctx.save_for_backward(input, *others)
            return forward(input, *others)

        @staticmethod
        @decorator
        def backward(ctx, *gradients):
            return backward(*gradients, *ctx.saved_tensors)

    return Written.apply


def by_numpy(function):
    def kernel(*tensors):
        return torch.tensor(function(*(item.detach().numpy() for item in tensors)))

    return kernel


def only_in(dtype, function):
    def kernel(input):
        if input.dtype != dtype:
            raise TypeError(f"expected {dtype}")
        return function(input)

    return kernel


@pytest.fixture
def x():
    return torch.randn(2, 3, generator=torch.Generator().manual_seed(0))


def test_a_right_function_passes_and_tells_what_was_skipped(x):
    outcomes = check_gradients(
        function_of(torch.sin, lambda grad, x: grad * x.cos()), x
    )
    assert outcomes.pop("tangent").startswith("skipped: You must implement the jvp")
    assert outcomes == dict.fromkeys(
        ["gradient", "second", "nan", "strides", "writes"], "ok"
    )


def test_any_callable_with_lists_options_and_several_outputs(x):
    def function(items, index, scale):
        return {
            "picked": torch.stack(items).sum(0).gather(1, index) * scale,
            "sum": items[0].sum(),
        }

    outcomes = check_gradients(function, [x, x + 1], torch.tensor([[0], [2]]), 0.5)
    assert set(outcomes.values()) == {"ok"} and "subsets" in outcomes


@pytest.mark.parametrize(
    ("rule", "forward", "backward"),
    [
        ("wrong-gradient", torch.erf, lambda grad, x: grad * 1.13 * (-x * x).exp()),
        ("nan-gradient", torch.abs, lambda grad, x: grad * x / x.abs()),
        ("wrong-second-derivative", torch.sin, lambda grad, x: grad * x.detach().cos()),
        (
            "stride-dependent-gradient",
            torch.clone,
            lambda grad, x: grad.view(-1).view(x.shape),
        ),
        ("overwritten-value", torch.sin, lambda grad, x: grad.mul_(x.cos())),
        ("overwritten-value", torch.sin, lambda grad, x: grad * x.data.cos_()),
        (
            "overwritten-value",
            lambda x: x.data.mul_(2).clone(),
            lambda grad, x: grad * 2,
        ),
    ],
)
def test_a_wrong_function_fails(x, rule, forward, backward):
    with pytest.raises(
        AssertionError, match=rf"^\[{rule}\] Written: .*(`input`|`grad`)"
    ):
        check_gradients(function_of(forward, backward), x)


def test_a_wrong_jvp_and_a_crossed_needs_input_grad(x):
    class Product(torch.autograd.Function):
        @staticmethod
        def forward(left, right):
            return left * right

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.save_for_backward(*inputs)
            ctx.save_for_forward(*inputs)

        @staticmethod
        def backward(ctx, grad):
            left, right = ctx.saved_tensors
            return grad * right, grad * left if ctx.needs_input_grad[0] else None

        @staticmethod
        def jvp(ctx, left_tangent, right_tangent):
            left, right = ctx.saved_tensors
            return left_tangent * right - right_tangent * left

    with pytest.raises(AssertionError) as caught:
        check_gradients(Product.apply, x, x + 1)
    assert "the gradient of `right` changes when only `right` requires grad" in str(
        caught.value
    )
    assert "[wrong-tangent]" in str(caught.value)


def test_only_the_arguments_that_require_grad_are_differentiated(x):
    function = function_of(torch.mul, lambda grad, x, y: (grad * y, None))
    assert check_gradients(function, x.clone().requires_grad_(), x)["gradient"] == "ok"
    with pytest.raises(AssertionError, match=r"the gradient of `args\[1\]` is wrong"):
        check_gradients(function, x, x)


def test_complex_arguments(x):
    z = torch.complex(x, x.flip(0))
    right = function_of(torch.exp, lambda grad, z: grad * z.exp().conj())
    assert check_gradients(right, z)["complex"] == "ok"
    with pytest.raises(AssertionError, match="wrong-complex-gradient"):
        check_gradients(function_of(torch.exp, lambda grad, z: grad * z.exp()), z)


@pytest.mark.parametrize(
    "function",
    [
        function_of(torch.sin, lambda grad, x: grad * x.cos(), once_differentiable),
        function_of(by_numpy(numpy.sin), by_numpy(lambda grad, x: grad * numpy.cos(x))),
    ],
)
def test_a_backward_that_is_not_differentiable_is_skipped(x, function):
    assert check_gradients(function, x)["second"].startswith("skipped")


def test_once_differentiable_within_a_larger_function_is_skipped(x):
    sine = function_of(torch.sin, lambda grad, x: grad * x.cos(), once_differentiable)
    assert check_gradients(lambda x: sine(x * x), x)["second"].startswith("skipped")


def test_an_in_place_function(x):
    class Double(torch.autograd.Function):
        @staticmethod
        def forward(ctx, input):
            ctx.mark_dirty(input)
            return input.mul_(2)

        @staticmethod
        def backward(ctx, grad):
            return grad * 2

    assert check_gradients(Double.apply, x)["gradient"] == "ok"


@pytest.mark.parametrize(
    ("dtype", "error"),
    [(torch.float32, 1.001), (torch.float16, 1.03), (torch.bfloat16, 1.2)],
)
def test_a_reference_stands_in_for_float64(x, dtype, error):
    kernel = only_in(dtype, torch.sin)
    right = function_of(kernel, lambda grad, x: grad * x.cos())
    assert check_gradients(right, x.to(dtype), reference=torch.sin)["gradient"] == "ok"
    wrong = function_of(kernel, lambda grad, x: grad * x.cos() * error)
    with pytest.raises(AssertionError, match=r"wrong-gradient.*\n.*\(the reference\)"):
        check_gradients(wrong, x.to(dtype), reference=torch.sin)


def test_a_mistake_in_one_lower_dtype_is_found(x):
    def backward(grad, x):
        return grad * (x.cos() if x.dtype != torch.bfloat16 else x.sin())

    with pytest.raises(AssertionError, match=r"torch\.bfloat16"):
        check_gradients(function_of(torch.sin, backward), x, reference=torch.sin)


def test_nothing_checked_is_no_pass(x):
    single = function_of(
        only_in(torch.float32, torch.sin), lambda grad, x: grad * x.cos()
    )
    with pytest.raises(AssertionError, match="add a `reference`"):
        check_gradients(single, x)
    with pytest.raises(AssertionError, match="no output requires grad"):
        check_gradients(torch.Tensor.detach, x)
    with pytest.raises(AssertionError, match="cannot be multiplied"):
        check_gradients(torch.mm, x, x)
    with pytest.raises(ValueError, match="no floating or complex tensor"):
        check_gradients(torch.sin, 1.0)


def test_a_rule_can_be_ignored(x):
    estimator = function_of(torch.round, lambda grad, x: grad)
    assert (
        check_gradients(estimator, x, ignore="wrong-gradient")["gradient"] == "waived"
    )
    with pytest.raises(ValueError, match="did you mean `wrong-gradient`"):
        check_gradients(estimator, x, ignore=["wrong-gradients"])


def test_a_warning_is_a_python_warning(x):
    function = function_of(
        torch.exp, lambda grad, x: grad * torch.where(x == 0, 1, x.exp())
    )
    with pytest.warns(UserWarning, match="at an exact zero"):
        assert check_gradients(function, x)["second"] == "warning"


def test_it_leaves_its_arguments_the_generator_and_grad_mode_alone(x):
    before, state = x.clone().requires_grad_(), torch.get_rng_state()
    with torch.no_grad():
        assert check_gradients(torch.nn.functional.dropout, before)["gradient"] == "ok"
        assert not torch.is_grad_enabled()
    assert torch.equal(before, x) and before.grad is None
    assert torch.equal(torch.get_rng_state(), state)


def test_a_large_tensor(x):
    def backward(grad, x):
        gradient = grad * x.cos()
        gradient[-1, -1] = 0  # A kernel's last block is masked wrongly.
        return gradient

    with pytest.raises(AssertionError, match=r"at input\[99, 199\]"):
        check_gradients(function_of(torch.sin, backward), torch.zeros(100, 200))


@pytest.mark.slow
def test_the_deeper_checks_run_by_default(x):
    right = function_of(torch.sin, lambda grad, x: grad * x.cos())
    state = torch.get_num_threads(), resource.getrlimit(resource.RLIMIT_DATA)
    assert check_in_depth(right, x) == check_gradients(right, x)
    assert (torch.get_num_threads(), resource.getrlimit(resource.RLIMIT_DATA)) == state
    assert not torch.are_deterministic_algorithms_enabled()

    def in_one_block(grad, x):
        return grad * x.cos() * (torch.arange(x.size(1)) < 64)

    with pytest.raises(AssertionError, match="dimension 1 of `input` has size 65"):
        check_in_depth(function_of(torch.sin, in_one_block), x)

    product = function_of(torch.mm, lambda grad, a, b: (grad @ b.t(), a.t() @ grad))
    with pytest.raises(AssertionError, match=r"(?s)under autocast.*custom_bwd"):
        check_in_depth(product, x, x.t() + 1)


def test_one_pytest_case_for_each_op(tmp_path):
    (tmp_path / "ops.yaml").write_text(
        "namespace: mine\n"
        "ops:\n"
        "- {name: 'right(Tensor x) -> Tensor', forward: x.sin(), x: grad * x.cos()}\n"
        "- {name: 'wrong.Tensor(Tensor x) -> Tensor', forward: x.sin(), x: grad * x}\n"
        "- {name: 'missing(Tensor x) -> Tensor', x: grad}\n"
    )
    (tmp_path / "test_ops.py").write_text(
        "from derivgen.testing import make_spec_test\n"
        "test_op = make_spec_test('ops.yaml', quick=True)\n"
    )
    words = [sys.executable, "-m", "pytest", "-v", "-p", "no:xdist"]
    out = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True).stdout
    for outcome in ("[right] PASSED", "[wrong.Tensor] FAILED", "[missing] SKIPPED"):
        assert f"test_op{outcome}" in out
    assert "ops.yaml:4:67: error[wrong-gradient]" in out
    assert "repeat: derivgen verify ops.yaml" in out


def test_a_spec_with_errors_makes_no_test(tmp_path):
    spec = tmp_path / "ops.yaml"
    spec.write_text(
        "namespace: a\nops:\n- name: f(Tensor x) -> Tensor\n  x: grad * y\n"
    )
    with pytest.raises(SpecError, match="unknown-name"):
        make_spec_test(spec)
