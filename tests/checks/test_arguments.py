import pytest

from derivgen.frontend.resolve.headers import declared_functions
from tests.checks.linting import library_form, lint, marks, pytorch_form, rules

SCHEMA = "f(Tensor x, Tensor w, Tensor mask, float scale=1.0, int dim=0) -> Tensor"
SLOPE = {"name": "slope(Tensor g, float scale=1.0) -> Tensor", "body": "g * scale"}


@pytest.mark.parametrize(
    ("formula", "is_wrong"),
    [
        ("grad.to(w.dtype)", True),
        ("grad.to(dtype=w.dtype)", True),
        ("grad.to(w)", True),
        ("grad.type_as(w).sum(0).t()", True),
        ("handle_r_to_c(w.scalar_type(), grad)", True),
        ("handle_r_to_c(w, grad)", True),
        ("grad if dim == 0 else grad.to(w.dtype)", True),
        ("helper(grad).to(w.dtype)", True),
        ("grad.to(x.dtype)", False),
        ("grad.to(w.dtype) @ w", False),
        ("grad.to(w.dtype).to(x.dtype)", False),
        ("grad.to(w.device)", False),
        ("grad.to(mask.dtype)", False),
        ("helper(grad).to(x.dtype)", False),
    ],
)
def test_a_cast_by_another_input(formula, is_wrong):
    found = rules(pytorch_form(SCHEMA, x=formula, w="grad"))
    assert found == ["wrong-gradient-dtype"] * is_wrong


def test_a_cast_is_followed_through_lets_and_tuples():
    let = {"u, v": "(grad.to(x.dtype), grad.to(w.dtype))"}
    assert rules(library_form(SCHEMA, let=let, **{"x, w": "(u, v)"})) == []
    assert marks(
        library_form(SCHEMA, let=let, **{"x, w": "(u, u + v if dim else u)"})
    ) == [("wrong-gradient-dtype", "grad.to(x.dtype)")]


@pytest.mark.parametrize(
    ("formula", "severities"),
    [
        ("slope(grad)", ["error"]),
        ("slope(grad) * scale", ["warning"]),
        ("slope(grad * scale)", []),
        ("slope(grad, scale)", []),
        ("slope(grad, scale=1.0)", []),
    ],
)
def test_a_helpers_default_in_place_of_the_argument(formula, severities):
    found = [
        (item.rule, item.severity)
        for item in lint(library_form(SCHEMA, [SLOPE], x=formula))
    ]
    assert found == [("dropped-argument", severity) for severity in severities]


def test_a_helper_drops_its_own_argument():
    outer = {"name": "outer(Tensor g, float scale) -> Tensor", "body": "slope(g)"}
    (finding,) = lint(library_form(SCHEMA, [SLOPE, outer], x="outer(grad, scale)"))
    assert (finding.rule, finding.op) == ("dropped-argument", "outer")


def test_of_aten_only_backward_functions_and_the_ops_namesake_count():
    gelu = 'gelu(Tensor x, str approximate="none") -> Tensor'
    assert rules(library_form(gelu, x="gelu_backward(grad, x)")) == ["dropped-argument"]
    assert rules(library_form(gelu, forward="torch.gelu(x)")) == ["dropped-argument"]
    assert rules(library_form(SCHEMA, x="cat([grad, grad])")) == []


HEADER = declared_functions("""
    Tensor one(const Tensor& grad, double scale = 1.0);
    std::tuple<Tensor, Tensor> two(const Tensor& grad);
    std::array<Tensor, 2> some(const Tensor& grad);
""")


def test_a_default_in_a_header():
    assert rules(pytorch_form(SCHEMA, x="one(grad)"), declared=HEADER) == [
        "dropped-argument"
    ]
    assert rules(pytorch_form(SCHEMA, x="one(grad, scale)"), declared=HEADER) == []
    assert rules(pytorch_form(SCHEMA, x="one(grad)")) == []


@pytest.mark.parametrize(
    ("key", "formula", "is_wrong"),
    [
        ("x, w", "two(grad)", False),
        ("x, w", "some(grad)", False),
        ("x", "std::get<0>(two(grad))", False),
        ("x", "two(grad)", True),
        ("x, w, mask", "two(grad)", True),
        ("x, w", "one(grad, scale)", True),
    ],
)
def test_a_header_tells_how_many_values_a_helper_gives(key, formula, is_wrong):
    found = marks(pytorch_form(SCHEMA, **{key: formula}), declared=HEADER)
    assert found == [("wrong-value-count", formula)] * is_wrong
