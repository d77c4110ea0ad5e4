"""The twins of PyTorch's own entries give PyTorch's own derivatives.

A *twin* is an op rebuilt from ATen's kernel and an entry's formulas. The shipped helpers share
PyTorch's assumptions: those in docs/derive.md, a constant rank for `pinv` and `lstsq`, constant
extra vectors of `svd` under `full_matrices`, and a positive `abs` for `polar`. `unbind` and
`split_with_sizes` raise in backward for nested tensors.

Twins differ from the built-in ops on these inputs, which the samples do not reach:

- `det` of a singular matrix. The built-in gradient is 0. The twin's is right, and so is its
  second derivative, unless a singular value repeats: then that is NaN.
- `pow` of a real and a complex operand. The built-in tangent is wrong.
- `var` and `std` with `dim=[]`. The built-in gradient has the wrong scale.
- Complex vectors of `svd`, `eig` or `eigh` under vmap. The twin's check for a dependence on
  their phase raises, where the built-in op makes none.

These entries have no twin, since a right formula could not match:

- `native_group_norm`, whose built-in gradient is wrong if only one of the mean and `rstd` is
  used, and `as_strided_scatter`, whose gradient of `self` is.
- For a wrong built-in tangent: `cholesky_inverse`, `triangular_solve` with `transpose`,
  `logcumsumexp` of widely spread values, and `scatter_reduce` with `prod`.
- `linalg_householder_product`, whose built-in second derivative rounds too coarsely.

Nor have those whose helpers are not written: 13 for sparse and nested tensors, 10 for backward
kernels, 8 for kernels of cuDNN and the like, and a test op.
"""

import pytest
import torch

from tests.conformance.replay import SECOND, TANGENTS
from tests.conformance.survey import Survey, builtin, sample_calls, twin_names
from tests.support.libraries import TARGETS, load, load_twins

WRONG_TWINS = """\
- name: sin(Tensor self) -> Tensor
  self: grad * self.cos()
  result: auto_element_wise

- name: exp(Tensor self) -> Tensor
  self: grad * result.conj().detach()
  result: auto_element_wise

- name: tanh(Tensor self) -> Tensor
  self: tanh_backward(grad, result)
  result: self_t * (1 + result * result)
"""


@pytest.fixture(scope="module")
def survey():
    return Survey(sample_calls())


@pytest.fixture(scope="module", params=TARGETS)
def outcomes(request, survey):
    library = load_twins(request.param)
    return survey.run(library, twin_names(library))


@pytest.mark.slow
def test_most_entries_have_a_twin(outcomes):
    assert len(outcomes) >= 640


@pytest.mark.slow
def test_no_twin_differs(outcomes):
    firsts = {name: item.differences[:1] for name, item in outcomes.items()}
    assert not {name: first for name, first in firsts.items() if first}


@pytest.mark.slow
def test_enough_twins_match(outcomes):
    matches = [outcome for outcome in outcomes.values() if outcome.is_match]
    assert len(matches) >= 405
    assert sum(outcome.agreements[SECOND] > 0 for outcome in matches) >= 395
    assert sum(outcome.agreements[TANGENTS] > 0 for outcome in matches) >= 380
    assert sum(outcome.has_complex for outcome in matches) >= 190


@pytest.fixture(scope="module")
def wrong_twins(tmp_path_factory):
    spec = tmp_path_factory.mktemp("wrong") / "derivatives.yaml"
    spec.write_text(WRONG_TWINS)
    return load(spec, "wrong_twin", "python")


@pytest.mark.parametrize(
    ("name", "first"),
    [
        ("sin", "gradients for tensors [0] of (complex128"),
        ("exp", "second derivatives"),
        ("tanh", "tangents"),
    ],
)
def test_a_wrong_formula_is_noticed(survey, wrong_twins, name, first):
    outcome = survey.run(wrong_twins, [name])[name]
    assert outcome.differences[0].startswith(first)


def test_the_built_in_op_does_not_pass_for_a_twin(survey):
    outcome = survey.compare("sin", [builtin("sin")])
    assert "PyTorch's own SinBackward0" in outcome.differences[0]


def test_a_twin_without_a_node_is_noticed(survey):
    outcome = survey.compare("sin", [torch.no_grad()(builtin("sin"))])
    assert not outcome.is_match
    assert outcome.differences[0].startswith("gradients")


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("written", [0, 1], ids=["view", "base"])
def test_a_twin_s_view_can_be_written_to(target, written):
    gradients = []
    for select in load_twins(target).overload("select.int"), builtin("select.int"):
        input = torch.arange(6.0).view(2, 3).requires_grad_()
        base = input.clone()
        row = select(base, 0, 1)
        (row, base)[written].mul_(3)
        gradients += torch.autograd.grad(base.square().sum() + row.sum(), input)
    assert gradients[0].equal(gradients[1])
