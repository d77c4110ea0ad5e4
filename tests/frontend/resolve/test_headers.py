import pytest

from derivgen.frontend.resolve.headers import CppFunction, declared_functions
from tests.frontend.resolve.resolving import mistake_in, resolve_formula

HEADER = r"""
#pragma once
#define WRAP(x) \
  Tensor in_macro(x);
// Tensor in_comment(int);
namespace mine::details {
TORCH_API Tensor scale(const Tensor& grad, double factor = f(1, 2) /* , int no */);
Tensor scale(const Tensor&, std::array<bool, 2> mask, IntArrayRef dims = {0, 1});
inline std::tuple<Tensor, Tensor> both(void) noexcept(true) { return in_body("}"); }
template <typename... T> std::vector<Tensor> gather_all(Tensor first, T... rest);
struct Box { Tensor method(int n); };
C10_DECLARE_bool(flag);
Tensor cos(const Tensor& self, int terms);
}
"""
DECLARED = declared_functions(HEADER)


def test_only_functions_at_namespace_scope_are_found():
    assert {
        "scale": [
            CppFunction(("grad", "factor"), 1, False, 1),
            CppFunction(("Tensor", "mask", "dims"), 2, False, 1),
        ],
        "both": [CppFunction((), 0, False, 2)],
        "gather_all": [CppFunction(("first",), 1, True, None)],
        "cos": [CppFunction(("self", "terms"), 2, False, 1)],
    } == DECLARED


def test_line_ends_do_not_matter():
    assert declared_functions(HEADER.replace("\n", "\r\n")) == DECLARED


@pytest.mark.parametrize(
    "formula",
    [
        "scale(x)",
        "scale(x, k, dims)",
        "gather_all(x, y, x, y)",
        "cos(x, 3)",
        "other::f(x)",
        "TensorGeometry(x)",
    ],
)
def test_a_declared_call(formula):
    assert resolve_formula(formula, "pytorch", declared=DECLARED)[1] == ()


@pytest.mark.parametrize(
    ("formula", "rule", "help"),
    [
        ("scael(x)", "unknown-function", "did you mean `scale`?"),
        ("both(x)", "wrong-arguments", "the header declares `both()`"),
    ],
)
def test_a_header_makes_other_calls_errors(formula, rule, help):
    finding = mistake_in(formula, "pytorch", declared=DECLARED)
    assert (finding.rule, finding.severity, finding.help) == (rule, "error", help)
    assert resolve_formula(formula, "pytorch")[1] == ()
