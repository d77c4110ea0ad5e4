"""Entries in PyTorch form, which take their samples from PyTorch's own tests."""

import pytest

from tests.verify.verifying import verify, write

SPEC = """\
    - name: flip(Tensor self, int[] dims) -> Tensor
      self: grad.flip(dims)
      result: auto_linear
    - name: gather(Tensor self, int dim, Tensor index, *, bool sparse_grad=False) -> Tensor
      self: at::zeros_like(self).scatter(dim, index, grad)
      index: non_differentiable
    - name: exp(Tensor self) -> Tensor
      self: grad * result
    - name: acos(Tensor self) -> Tensor
      self: -grad * (1 - self * self).rsqrt().conj()
    - name: erf(Tensor self) -> Tensor
      self: grad * M_2_SQRTPI * (-self * self).exp()
    - name: mul_.Tensor(Tensor(a!) self, Tensor other) -> Tensor(a!)
      self: grad * other.conj()
      other: grad * self.conj()
    - name: igamma(Tensor self, Tensor other) -> Tensor
      self: 'not_implemented("igamma: input")'
      other: grad * ((self - 1) * other.log() - other - self.lgamma()).exp()
      samples: {self: [1.5], other: [0.5]}
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    spec = write(tmp_path_factory.mktemp("twins") / "twins.yaml", SPEC)
    return verify(spec, "--namespace", "twin")


@pytest.mark.parametrize("op", ["flip", "acos", "mul_.Tensor"])
@pytest.mark.slow
def test_right_twins_pass_with_complex_inputs_too(run, op):
    assert run.of(op) == []
    assert (run.table[op]["result"], run.table[op]["complex"]) == ("passed", "ok")


def test_a_twin_that_aten_keeps_real_gets_no_complex_input(run):
    assert (run.table["erf"]["result"], run.table["erf"]["complex"]) == ("passed", "-")


def test_wrong_twins_fail(run):
    assert run.rules("exp") == [("error", "wrong-complex-gradient")]
    assert run.rules("gather") == [("error", "wrong-gradient")]


def test_a_gradient_that_is_not_implemented_leaves_the_others_to_check(run):
    assert run.table["igamma"]["gradient"] == "ok"
