"""When a call of one of PyTorch's C++ helpers gets the package's body."""

import pytest

import derivgen
from derivgen.frontend.resolve.headers import declared_functions
from derivgen.frontend.resolve.pytorch_helpers import PyTorchHelpers
from tests.checks.linting import rules

MUL = "- name: mul.Tensor(Tensor self, Tensor other) -> Tensor\n  self: {}\n"
FITTING = MUL.format("mul_tensor_backward(grad, other, self.scalar_type())")


def generated(folder, text, helpers=None):
    (spec := folder / "derivatives.yaml").write_text(text)
    (file := folder / "helpers.yaml").write_text(helpers or "")
    options = {"namespace": "own", "targets": "python"}
    derivgen.generate(spec, folder, helpers=[file] if helpers else [], **options)
    return (folder / "python/own/_nodes.py").read_text()


def test_every_body_resolves_and_every_step_is_used():
    resolved = {}
    helpers = PyTorchHelpers(resolved)
    for name in helpers.names():
        helpers.packaged[name]
    assert not helpers.packaged.diagnostics
    assert {helper.schema.name for helper in resolved} == set(helpers.packaged)


def test_the_signatures_are_pytorchs(pytorch_derivatives):
    header = "torch/include/torch/csrc/autograd/FunctionsManual.h"
    declared = declared_functions((pytorch_derivatives.parents[3] / header).read_text())
    helpers = PyTorchHelpers({})
    names = set(helpers.names())
    assert {name[:8] for name in names - set(declared)} <= {"to_args_", "TensorGe"}
    for name in names & set(declared):
        for helper in helpers.packaged[name]:
            given = [
                item for item in helper.schema.arguments if not item.is_keyword_only
            ]
            # C++ passes a dtype, a layout and a device as one `TensorOptions`.
            count = len(given) - 2 * any(item.name == "device" for item in given)
            assert any(overload.takes(count) for overload in declared[name]), name


def test_a_call_that_fits_gets_the_body(tmp_path):
    assert "other.conj()" in generated(tmp_path, FITTING)


def test_a_helper_of_your_own_wins(tmp_path):
    own = "- name: mul_tensor_backward(Tensor a, Tensor b, ScalarType c) -> Tensor\n"
    text = generated(tmp_path, FITTING, own + "  body: a * b.cosh()\n")
    assert "other.cosh()" in text
    assert "other.conj()" not in text


@pytest.mark.parametrize(
    "call",
    [
        "mul_tensor_backward(grad, other)",
        "mul_tensor_backward(grad, other, self.sym_sizes())",
        "mul_tensor_backward(grad, other, self.scalar_type(), true)",
        "_nonzero(grad)",  # A step of the shipped bodies, and no helper of PyTorch's.
        "linalg_det_jvp(grad, self, self, self, true)",  # There is no tangent here.
    ],
)
def test_any_other_call_stays_unknown(tmp_path, call):
    name = call.partition("(")[0]
    with pytest.raises(derivgen.SpecError, match=f"`{name}` is not defined"):
        generated(tmp_path, MUL.format(call))


def test_library_form_does_not_see_them(tmp_path):
    text = "ops:\n- name: f(Tensor x) -> Tensor\n  x: deg2rad_backward(grad)\n"
    with pytest.raises(derivgen.SpecError, match="no function `deg2rad_backward`"):
        generated(tmp_path, text)


def test_a_formula_that_they_make_too_large_is_refused(tmp_path):
    formula = "sinc_backward(" * 150 + "grad" + ", self)" * 150
    with pytest.raises(derivgen.SpecError, match="with its helpers written out"):
        generated(tmp_path, MUL.format(formula))


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("grad.expand(at::infer_size(self.sym_sizes(), other.sym_sizes()))", []),
        ("grad.sum(at::maybe_wrap_dim(-1, self.dim()))", []),
        ("at::is_expandable_to({1}, {2}) ? grad : -grad", []),
        ("at::isTensorSubclassLike(grad) ? grad : -grad", []),
        ("grad.to(at::TensorOptions().dtype(at::toRealValueType(self.dtype())))", []),
        ("at::mul_outf(grad, other, at::empty_like(grad))", []),
        ("self.is_quantized() || self.element_size() > 4 ? grad : -grad", []),
        ("grad.expand(at::infer_sizes({2}, {1}))", ["unknown-function"]),
        ("at::sigmod_out(grad, grad)", ["unknown-function"]),
        ("self.element_sise() > 4 ? grad : -grad", ["unknown-method"]),
    ],
)
def test_what_cpp_has_beside_ops_is_known(formula, expected):
    assert rules(MUL.format(f'"{formula}"')) == expected
