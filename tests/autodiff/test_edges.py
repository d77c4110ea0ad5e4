"""Where derived formulas are better than autograd's, and where deriving is refused."""

import json
from pathlib import Path

import pytest
import torch
from torch.func import grad, jvp

import derivgen
from tests.checks.linting import lint, marked
from tests.support.libraries import load

CALLS = []


def cube(x):
    CALLS.append("forward")
    return torch.as_tensor(x.numpy() ** 3)


def cube_backward(grad_output, x):
    CALLS.append("backward")
    return torch.as_tensor(3 * grad_output.numpy() * x.numpy() ** 2)


def op(name):
    return load(Path(__file__).with_name("edges.yaml"), "edges", "python").function(
        name
    )


def derivatives(name, number):
    """The gradient, the tangent, and each second derivative."""

    def tangent(function):
        return lambda x: jvp(function, (x,), (torch.ones_like(x),))[1]

    first = grad(op(name)), tangent(op(name))
    second = [outer(inner) for inner in first for outer in (grad, tangent)]
    return [function(torch.tensor(number)).item() for function in (*first, *second)]


@pytest.mark.parametrize(
    ("name", "number"),
    [
        ("safe_log", 0.0),
        ("singular_at_one", 1.0),
        ("twice_masked", 0.0),
    ],
)
def test_the_branch_that_is_not_chosen_gives_exactly_zero(name, number):
    assert derivatives(name, number) == [0] * 6


def test_transposing_brings_back_no_nan():
    _, tangent, _, _, *of_tangent = derivatives("guarded_backward", 0.0)
    assert [tangent, *of_tangent] == [0, 0, 0]


def test_the_chosen_branch_is_untouched():
    assert derivatives("safe_log", 2.0) == [0.5] * 2 + [-0.25] * 4


@pytest.mark.parametrize("name", ["scaled_range", "scaled_pick"])
def test_a_wider_tensor_with_no_dimensions_does_not_widen_a_scatter(name):
    x, scale = torch.linspace(-1, 2, 6).reshape(2, 3), torch.tensor(1.5).double()
    gradients = grad(lambda x, scale: op(name)(x, scale).sum(), (0, 1))
    expected = gradients(x.double(), scale)
    torch.testing.assert_close(
        gradients(x, scale), expected, check_dtype=False, rtol=1e-5, atol=1e-5
    )


def test_a_straight_through_estimator_stays_one():
    assert derivatives("uses_quantize", 2.25)[:2] == [4, 4]


def test_kernels_serve_first_order_and_the_reference_the_rest():
    CALLS.clear()
    x = torch.tensor(2.0, requires_grad=True)
    op("opaque_cube")(x).backward()
    assert (x.grad.item(), CALLS) == (12, ["forward", "backward"])
    assert derivatives("opaque_cube", 2.0) == [12] * 6


def test_under_derive_a_tangent_that_cannot_be_derived_only_makes_forward_mode_raise():
    x = torch.tensor(1.0)
    assert grad(op("clipped"))(x) == 1
    with pytest.raises(NotImplementedError, match="`clamp` is not provably linear"):
        jvp(op("clipped"), (x,), (x,))


KERNEL = {"name": "kernel(Tensor x) -> Tensor", "python": "a:b"}


@pytest.mark.parametrize(
    ("keys", "cause", "help"),
    [
        (
            {"forward": "torch.special.airy_ai(x) * 2", "x": "auto"},
            "torch.special.airy_ai(x)",
            "`x: FORMULA`",
        ),
        ({"forward": "kernel(x) + 1", "derive": True}, "kernel(x)", "`reference`"),
        ({"forward": "x * 2", "reference": "a:b", "x": "auto"}, "auto", "`x: FORMULA`"),
        ({"x": "auto"}, "auto", "`x: FORMULA`"),
        ({"x": "kernel(grad)", "result": "auto"}, "kernel(grad)", "`result: FORMULA`"),
        (
            {"x": "grad.to(torch.float8_e5m2).float()", "result": "auto"},
            "grad.to(torch.float8_e5m2)",
            "`result: FORMULA`",
        ),
        (
            {"x": "grad * rand_like(x)", "result": "auto"},
            "rand_like(x)",
            "`result: FORMULA`",
        ),
        (
            {
                "let": {"u": "rand_like(x)"},
                "recompute": "u",
                "forward": "x * u",
                "x": "grad * u",
            },
            "u",
            "`recompute`",
        ),
    ],
)
def test_lint_points_at_the_cause_and_says_what_to_write(keys, cause, help):
    entry = {"name": "f(Tensor x) -> Tensor", **keys}
    found = lint(json.dumps({"namespace": "demo", "helpers": [KERNEL], "ops": [entry]}))
    (finding,) = (item for item in found if item.rule == "cannot-derive")
    assert (finding.severity, marked(finding)) == ("error", cause)
    assert help in finding.help


def test_a_name_that_an_entry_gives_keeps_its_meaning():
    entry = {"name": "f(Tensor x, Tensor auto) -> Tensor", "x": "auto"}
    (finding,) = lint(json.dumps({"namespace": "demo", "ops": [entry]}))
    assert finding.rule == "ignored-gradient"


@pytest.mark.parametrize(
    "step",
    [
        "{0}.sin() * {0} + y",
        "where({0} > 0, {0}.log(), y)",
        "{0}.exp() if k else {0} * y",
        "({0} @ y + x).tanh()",
    ],
)
def test_the_output_grows_linearly_with_the_forward(tmp_path, step):
    def size(count):
        lets = {f"v{n}": step.format(f"v{n - 1}" if n else "x") for n in range(count)}
        entry = {"name": "f(Tensor x, Tensor y, bool k) -> Tensor", "let": lets}
        entry |= {"forward": f"v{count - 1}", "derive": True}
        (tmp_path / "spec.yaml").write_text(
            json.dumps({"namespace": "demo", "ops": [entry]})
        )
        derivgen.generate(tmp_path / "spec.yaml", tmp_path, targets="python")
        return len((tmp_path / "python/demo/_nodes.py").read_text())

    assert size(24) < 2.3 * size(12)
