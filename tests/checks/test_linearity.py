import pytest

from tests.checks.linting import (
    library_form,
    lines,
    lint,
    marks,
    pytorch_form,
    rows,
    rules,
)

SCHEMA = "f(Tensor x, Tensor w, Tensor? b, float p=1.0, bool k=False) -> Tensor"
PAIR = "f(Tensor x, Tensor w) -> (Tensor a, Tensor b)"

LINEAR = """
    grad * x
    grad.sum() * x
    (grad * x).mean(-1, keepdim=True) - grad
    where(x > 0, grad, 0)
    where(x > 0, grad, zeros_like(x))
    grad.masked_fill(x > 0, 0)
    addcmul(grad, grad, x)
    lerp(grad, grad * x, 0.5)
    grad / x
    x.reciprocal() * grad
    grad * x.pow(2)
    grad.to(x.dtype)
    grad.to(torch.float32)
    x.new_zeros(x.shape).index_add(0, w, grad)
    cat([grad, zeros_like(grad)])
    F.pad(grad, [1, 1])
    constant_pad_nd(grad, [1,1], 0)
    grad if k else zeros_like(grad)
    grad * ones_like(grad)
    grad * grad.numel()
    grad * grad.shape[0]
    grad.expand_as(x)
    x.expand_as(grad) * grad
    x.type_as(grad) * grad
    x.to(grad) * grad
    einsum("ij,jk,kl->il", x, w, grad)
    einsum("ij,jk->ik", [x, grad])
    where(grad == 0, 0, grad * x)
    grad * x.masked_fill(grad == 0, 0)
    nan_to_num(grad * x)
    F.linear(grad, w.t())
    conv1d(grad, w)
    conv1d(x, grad)
    linalg_solve(x, grad)
    grad - 0
    0 - grad
    grad * (x + 0 * x)
    grad + 0 * x
    grad + x * 0.0
    complex(grad.real, -grad.imag)
    stack([grad, grad]).sum(0)
    x.new_full(x.shape, 1) * grad
    full_like(x, grad.item())
    ones_like(x) * grad.item()
    grad.sum().item() * x
    grad ** 1
    torch.tanh_backward(grad, result)
    index_put(zeros_like(x), [w], grad, True)
    zeros_like(x).index_fill(0, w, grad)
    grad.detach()
    grad.cumsum(0).flip(0)
    torch.sub(grad, grad * x, alpha=p)
    torch.add(grad, x * grad, alpha=2)
    [g * 2 for g in grad.unbind(0)][0]
    cat([g * 2 for g in grad.chunk(2)])
    x.dot(grad) * x
    grad[0] * x
    grad[w]
    x[w] * grad
    zeros(x.shape, device=x.device)
    grad.new_zeros(x.shape)
    grad * isfinite(grad)
    diag_embed(grad) @ x
    grad.mT.contiguous().mT
    grad * p if p != 0 else zeros_like(x)
    slice_scatter(grad, zeros_like(x), 0, 1, 2)
    addmm(x, grad, w, beta=0)
    Tensor()
    None
    not_implemented("f")
"""
# The formula, and the first step that is not linear if that is not all of it.
NONLINEAR = """
    grad + x
    grad + p
    1 - grad
    grad * x + 1e-8
    (grad * x + w).sum()  grad * x + w
    x / grad
    grad * grad
    grad @ grad
    grad ** 2
    2 ** grad
    grad // 2
    grad % 2
    grad.exp().abs() * x  grad.exp()
    grad.clamp(-1, 1)
    softmax(grad, 0)
    grad.to(torch.int8)
    grad.to(torch.float8_e5m2).float()  grad.to(torch.float8_e5m2)
    where(grad > 0, grad, 0)  grad > 0
    where(x > 0, grad, 1)
    grad.masked_fill(x > 0, 1)
    grad if k else x
    cat([grad, x])
    addcmul(x, grad, w)
    addcmul(grad, grad, grad)
    addmm(x, grad, w)
    lerp(grad, x, 0.5)
    F.linear(grad, w, b)
    conv1d(grad, grad)
    F.pad(grad, [1, 1], value=1.0)
    einsum('i,i,i->i', x, grad, grad)
    torch.tanh_backward(result, grad)
    ones_like(x).index_add(0, w, grad)
"""
CONSTANT = """
    x
    1 - result ** 2
    ones_like(grad)
    x * grad.numel()
    x.to(grad.dtype)
    x.expand_as(grad)
    x if grad.defined() else w
    torch.tanh_backward(x, result)
"""


@pytest.mark.parametrize("formula", lines(LINEAR))
def test_a_linear_formula_is_quiet(formula):
    assert rules(library_form(SCHEMA, x=formula)) == []


@pytest.mark.parametrize("row", rows(NONLINEAR), ids=lambda row: row[0])
def test_the_first_step_that_is_not_linear_is_marked(row):
    assert marks(library_form(SCHEMA, x=row[0])) == [("nonlinear-gradient", row[-1])]


@pytest.mark.parametrize("formula", lines(CONSTANT))
def test_a_formula_that_ignores_the_gradient(formula):
    assert marks(library_form(SCHEMA, x=formula)) == [("ignored-gradient", formula)]


@pytest.mark.parametrize("formula", ["x", "grad * grad"])
def test_the_form_decides_the_severity(formula):
    forms = library_form, pytorch_form
    found = [lint(form(SCHEMA, x=formula))[0].severity for form in forms]
    assert found == ["error", "warning"]


def test_lets_are_followed_and_reported_once():
    text = library_form(SCHEMA, let={"u": "grad.abs()"}, x="u * w", w="u * x")
    assert marks(text) == [("nonlinear-gradient", "grad.abs()")]
    text = library_form(SCHEMA, let={"u": "grad * w"}, x="u * grad")
    assert marks(text) == [("nonlinear-gradient", "u * grad")]
    text = library_form(SCHEMA, let={"u, v": "(grad, w)"}, x="u * v", w="v * v")
    assert marks(text) == [("ignored-gradient", "v * v")]


@pytest.mark.parametrize(
    ("body", "call", "expected"),
    [
        ("g * y.exp()", "h(grad, x)", []),
        ("g * y.exp()", "h(x, grad)", ["nonlinear-gradient"]),
        ("g * y + shift", "h(grad, x)", []),
        ("g * y + shift", "h(grad, x, 1.0)", ["nonlinear-gradient"]),
        ("y.to(g.dtype)", "h(grad, x)", ["ignored-gradient"]),
    ],
)
def test_a_body_is_followed_and_reported_at_the_call(body, call, expected):
    helper = {"name": "h(Tensor g, Tensor y, float shift=0) -> Tensor", "body": body}
    assert marks(library_form(SCHEMA, [helper], x=call)) == [
        (rule, call) for rule in expected
    ]


def test_a_kernel_is_trusted_with_the_gradient_only():
    kernel = [{"name": "h(Tensor g, Tensor y) -> Tensor", "python": "kernels:h"}]
    assert rules(library_form(SCHEMA, kernel, x="h(x, grad)")) == []
    assert rules(library_form(SCHEMA, kernel, x="h(grad, grad.abs().max())")) == []
    assert rules(library_form(SCHEMA, kernel, x="h(x, w)")) == ["ignored-gradient"]
    assert rules(library_form(SCHEMA, kernel, x="h(grad.abs(), w)")) == [
        "nonlinear-gradient"
    ]


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("helper(x, grad).conj() * w", []),
        ("raises_an_error()", []),
        ("helper(x, w)", ["ignored-gradient"]),
        ("f_backward(grad, x) + w", ["nonlinear-gradient"]),
        ("f_backward(grad, x).abs()", ["nonlinear-gradient"]),
    ],
)
def test_cpp_helpers(formula, expected):
    assert rules(pytorch_form(SCHEMA, x=formula)) == expected


def test_each_value_of_a_joint_formula_is_judged():
    (finding,) = lint(library_form(SCHEMA, **{"x, w": "(grad * w, x)"}))
    assert (
        finding.message == "the formula of `w` does not depend on the incoming gradient"
    )


def test_a_broken_formula_is_not_judged_too():
    assert rules(library_form(SCHEMA, x="grda * w + x")) == ["unknown-name"]
    assert rules(library_form(PAIR, x="grad_a + grad_bb")) == ["unknown-name"]


@pytest.mark.parametrize(
    ("keys", "is_unread"),
    [
        ({"x": "grad_a"}, True),
        ({"x": "grads[1]"}, True),
        ({"x": "grad_a * grad_b.numel()"}, True),
        ({"x": "grad_a", "w": "grad_b"}, False),
        ({"x": "stack(grads).sum(0)"}, False),
        ({"x": "grad_a", "hidden": "b"}, False),
        ({"x": "grad_a", "output_differentiability": [True, False]}, False),
        ({"x": 'not_implemented("b") if grad_b.defined() else grad_a'}, False),
        ({"x": "zeros_like(x)"}, False),
    ],
)
def test_unread_gradient(keys, is_unread):
    assert rules(library_form(PAIR, **keys)) == ["unread-gradient"] * is_unread


def test_outputs_declared_differentiable_beside_a_bare_grad():
    text = pytorch_form(PAIR, x="grad", output_differentiability=[True, True])
    assert marks(text) == [("unread-gradient", "f")]
    assert rules(pytorch_form(PAIR, x="grad")) == []


@pytest.mark.parametrize(
    ("tangent", "gradient", "expected"),
    [
        ("x_t * w_p + x_p * w_t", "grad * x", []),
        ("x_t * w_p", "grad * x", ["ignored-tangent"]),
        ("x_t * w_p", "zeros_like(w)", []),
        ("x_t * w", "non_differentiable", []),
        ("x_p * w_p", "grad * x", ["ignored-tangent"]),
        ("x_t * w_t", "grad * x", ["nonlinear-gradient"]),
        ("x_t + w_t + x_p", "grad * x", ["nonlinear-gradient"]),
    ],
)
def test_forward_mode(tangent, gradient, expected):
    assert (
        rules(library_form(SCHEMA, x="grad * w", w=gradient, result=tangent))
        == expected
    )


def test_a_tangent_may_move_only_an_output_with_no_formula():
    assert rules(library_form(PAIR, x="grad_a", w="grad_b", a="x_t")) == []


@pytest.mark.parametrize(
    ("keys", "is_misuse"),
    [
        ({"x": "grad.expand(x.shape) * p"}, False),
        ({"x": "grad * w", "w": "non_differentiable"}, False),
        ({"x": "grad", "w": "-grad", "forward": "x - w"}, False),
        ({"x": "grad * x.cos()"}, True),
        ({"x": "grad * result"}, True),
        ({"x": "grad * w", "w": "grad * x"}, True),
        ({"x": "grad", "forward": "x + 1"}, True),
        ({"x": "grad", "forward": "x.round()"}, True),
        ({"x": "non_differentiable"}, True),
    ],
)
def test_auto_linear(keys, is_misuse):
    text = library_form(SCHEMA, result="auto_linear", **keys)
    assert marks(text) == [("auto-misuse", "auto_linear")] * is_misuse


def test_auto_linear_on_the_twin_of_a_curve():
    keys = {"self": "hidden_helper(grad, self)", "result": "auto_linear"}
    assert rules(pytorch_form("log1p(Tensor self) -> Tensor", **keys)) == [
        "auto-misuse"
    ]
    assert rules(pytorch_form("trace(Tensor self) -> Tensor", **keys)) == []


@pytest.mark.parametrize(
    ("schema", "keys"),
    [
        (SCHEMA, {"x": "grad", "w": "grad", "result": "auto_element_wise"}),
        (SCHEMA, {"x": "auto_element_wise"}),
        (SCHEMA, {"x": "auto_linear"}),
        (PAIR, {"x": "grad_a + grad_b", "a, b": "auto_element_wise"}),
        (PAIR, {"x": "grad_a + grad_b", "b, a": "auto_linear"}),
        (
            "f(Tensor[] x) -> Tensor",
            {"x": "grad.unbind(0)", "result": "auto_element_wise"},
        ),
    ],
)
def test_an_automatic_formula_in_the_wrong_place(schema, keys):
    assert rules(library_form(schema, **keys)) == ["auto-misuse"]
