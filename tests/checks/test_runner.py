"""The rules together, on whole files."""

import pytest

from derivgen.frontend.resolve.headers import declared_functions
from derivgen.ops.signatures import read_native_functions
from tests.checks.linting import lint, marks, resolve
from tests.frontend.resolve.resolving import needs_the_table_s_torch

# Each is a true fault of PyTorch's file.
PYTORCH_WARNINGS = [
    # The backward call leaves out `window_size`, so it attends beyond the window.
    ("dropped-argument", "_efficient_attention_forward"),
    # Wrong on purpose, to tell dispatch keys apart in PyTorch's tests.
    ("nonlinear-gradient", "_test_autograd_multiple_dispatch.fullcoverage"),
    ("nonlinear-gradient", "_test_autograd_multiple_dispatch.fullcoverage"),
    ("nonlinear-gradient", "_test_autograd_multiple_dispatch.ntonly"),
    ("nonlinear-gradient", "_test_autograd_multiple_dispatch_view"),
    # The tangent takes the scalar's value where it should take its tangent, zero.
    ("nonlinear-gradient", "_foreach_minimum.Scalar"),
    ("nonlinear-gradient", "_foreach_minimum.ScalarList"),
    ("nonlinear-gradient", "_foreach_maximum.Scalar"),
    ("nonlinear-gradient", "_foreach_maximum.ScalarList"),
]


@pytest.mark.parametrize("is_informed", [False, True], ids=["alone", "with signatures"])
def test_pytorchs_file_has_only_its_known_faults(
    pytorch_derivatives, pytorch_header, is_informed
):
    options = {}
    if is_informed:
        path = pytorch_derivatives.parents[1] / "ATen/native/native_functions.yaml"
        options["table"] = read_native_functions(path.name, path.read_bytes())
        options["declared"] = declared_functions(pytorch_header.read_text())
    findings = lint(pytorch_derivatives.read_text(), **options)
    assert [(item.rule, item.op) for item in findings] == PYTORCH_WARNINGS
    assert {item.severity for item in findings} == {"warning"}


@needs_the_table_s_torch
def test_every_entry_of_pytorchs_file_is_a_twin(pytorch_derivatives):
    entries = resolve(pytorch_derivatives.read_text()).ops
    assert len(entries) == 687
    assert [entry.op.name for entry in entries if not entry.twin] == []


def test_a_dialect_with_its_own_types_and_helpers_is_clean():
    text = """
        backward:
          - name: pool(Tensor input, int64_t[] stride={1, 1}, DType dtype=Undefined) -> Tensor
            input: vendor::pool_backward(grad, input, stride).to(dtype)
            version: [v1, newest]
          - name: shift(Array data, double amount) -> Array
            data: grad.scaled(amount) * kHalfStep
            version: all
    """
    assert marks(text, entries_key="backward", extra_keys=["version"]) == []


def test_one_broken_entry_hides_no_others_findings():
    text = """
        - name: a(x) -> Tensor
        - name: b(Tensor x, bool k) -> Tensor
          x: k ? grad : -grad
        - name: c(Tensor x, Tensor y) -> Tensor
          x: grad * (
          y: grad * grad
    """
    assert sorted((item.op, item.rule) for item in lint(text)) == [
        ("a", "invalid-schema"),
        ("b", "invalid-yaml"),
        ("c", "nonlinear-gradient"),
        ("c", "syntax-error"),
    ]
