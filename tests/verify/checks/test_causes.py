"""Faults that even `--quick` must see, and name: tiny gradients, memory, and `domain`."""

import os
import subprocess
import sys

import pytest

from derivgen.cli.main import main
from tests.verify.verifying import SPECS, verify, write

SPEC = """\
namespace: causes
helpers:
  - {name: 'positive_part(Tensor grad, Tensor x) -> Tensor', python: 'deep_kernels:positive_part'}
  - {name: 'numpy_part(Tensor grad, Tensor x) -> Tensor', python: 'deep_kernels:numpy_positive_part'}
  - {name: 'racing(Tensor grad) -> Tensor', python: 'deep_kernels:racing'}
  - {name: 'offset_sine(Tensor x, float offset) -> Tensor', python: 'deep_kernels:offset_sine'}
ops:
  - name: unwritten(Tensor x) -> Tensor
    forward: x.relu()
    x: positive_part(grad, x)
  - name: unwritten_by_numpy(Tensor x) -> Tensor
    forward: x.relu()
    x: numpy_part(grad, x)
  - name: race(Tensor x) -> Tensor
    forward: x * 2
    x: racing(grad)
    samples: {x: "randn([7])"}

  - name: tiny_term(Tensor a, Tensor b) -> Tensor
    forward: a + b.sin() * 1e-11
    a: grad
    b: grad * b.sin() * 1e-11
  - name: tiny_kernel(Tensor x) -> Tensor
    forward: offset_sine(x, 0) * 1e-20
    x: grad * x.cos() * 2e-20
  - name: tiny_by_reference(Tensor x) -> Tensor
    forward: offset_sine(x, 0) * 1e-20
    x: grad * 0
    reference: x.sin() * 1e-20
  - name: under_large_value(Tensor x) -> Tensor
    forward: x.sin() + 1e18
    x: grad * x.cos() * 2
  - name: right_tiny_kernel(Tensor x) -> Tensor
    forward: offset_sine(x, 0) * 1e-20
    x: grad * x.cos() * 1e-20
  - name: right_under_large_value(Tensor x) -> Tensor
    forward: x.sin() + 1e18
    x: grad * x.cos()
  - name: hidden(Tensor x) -> Tensor
    forward: offset_sine(x, 1e18)
    x: grad * x.cos() * 2

  - name: derived_from_another(Tensor x) -> Tensor
    forward: offset_sine(x, 1)
    reference: x.sin()
    derive: true
  - name: derived_from_nearly(Tensor x) -> Tensor
    forward: offset_sine(x, 0) + (x > 20)
    reference: x.sin()
    x: grad * x.cos()
    derive: true
  - name: right_derived(Tensor x) -> Tensor
    forward: offset_sine(x, 1)
    reference: x.sin() + 1
    derive: true

  - name: right_on_simplex(Tensor p) -> Tensor
    forward: p / p.sum(-1, keepdim=True)
    p: grad - (grad * p).sum(-1, keepdim=True)
    domain: {p: p.softmax(-1)}
    samples: {p: "randn([2, 3])"}
  - name: wrong_on_simplex(Tensor p) -> Tensor
    forward: p.square()
    p: grad * p
    domain: {p: p.softmax(-1)}
    samples: {p: "randn([2, 3])"}
  - name: right_if_positive(Tensor x, Tensor? scale=None) -> Tensor
    forward: x.abs() if scale is None else (x * scale).abs()
    x: grad if scale is None else grad * scale
    scale: grad * x
    domain: {x: x.abs() + 0.1, scale: scale.abs() + 0.1}
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    spec = write(tmp_path_factory.mktemp("causes") / "ops.yaml", SPEC)
    return verify(spec, "--ignore", "ignored-gradient", cwd=SPECS)


@pytest.mark.parametrize(
    ("op", "rule"),
    [
        ("unwritten", "unwritten-memory"),
        ("unwritten_by_numpy", "unwritten-memory"),
        ("race", "nondeterministic-kernel"),
        ("tiny_term", "wrong-gradient"),
        ("tiny_kernel", "wrong-gradient"),
        ("tiny_by_reference", "wrong-gradient"),
        ("under_large_value", "wrong-gradient"),
        ("wrong_on_simplex", "wrong-gradient"),
        ("derived_from_another", "reference-mismatch"),
        ("derived_from_nearly", "reference-mismatch"),
    ],
)
def test_the_cause_is_named(run, op, rule):
    assert run.rules(op) == [("error", rule)]


def test_right_entries_pass(run):
    names = [name for name in run.table if name.startswith("right_")]
    assert len(names) == 5
    assert [item for name in names for item in run.of(name)] == []
    assert {run.table[name]["result"] for name in names} == {"passed"}


def test_a_gradient_that_nothing_can_see_is_unverified(run):
    assert run.rules("hidden") == [("warning", "unverified-op")]
    assert "too small beside the op's value" in run.of("hidden")[0]["message"]
    assert (run.table["hidden"]["gradient"], run.table["hidden"]["result"]) == (
        "skipped",
        "unverified",
    )


def test_a_failure_shows_the_inputs_inside_the_domain(run):
    assert (
        "`domain` makes them p=tensor([[0." in run.of("wrong_on_simplex")[0]["message"]
    )


def test_findings_print_before_the_next_op_runs(tmp_path):
    spec = write(tmp_path / "ops.yaml", SPEC)
    words = [sys.executable, "-m", "derivgen", "verify", os.fspath(spec), "--quick"]
    words += ["--op", "race", "--op", "tiny_term", "--keep-going"]
    text = subprocess.run(words, cwd=SPECS, capture_output=True, text=True).stderr
    marks = [
        "[1/2]",
        "error[nondeterministic-kernel]",
        "[2/2]",
        "error[wrong-gradient]",
    ]
    assert sorted(marks, key=text.index) == marks


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ('samples: {x: "rand_n([2])"}', "rand_n"),
        ("samples: {x: \"'text'\"}", "expected a tensor or numbers"),
        ("samples: {x: [1], count: 2.5}", "`int`"),
        ('samples: {x: "compiled(ones([2]))"}', "has no kernel"),
        ("domain: {x: y.abs()}", "`y`"),
        ("domain: {count: x}", "`int`"),
    ],
)
def test_lint_finds_what_could_not_run_and_generate_goes_on(
    tmp_path, capsys, line, words
):
    text = f"""\
    namespace: linted
    helpers:
      - {{name: 'compiled(Tensor x) -> Tensor', cpp: 'my::compiled'}}
    ops:
      - name: scaled(Tensor x, int count=1) -> Tensor
        forward: x * count
        x: grad * count
        {line}
    """
    spec = os.fspath(write(tmp_path / "ops.yaml", text))
    assert main(["lint", spec, "--format", "concise"]) == 1
    shown = "".join(capsys.readouterr()).splitlines()
    [error] = [item for item in shown if "error[" in item]
    assert ":8:" in error and "[invalid-sample]" in error and words in error
    assert main(["generate", spec, "-o", os.fspath(tmp_path / "out")]) == 0


def test_every_form_of_a_tensor_sample_runs(tmp_path):
    forms = ["arange(4)", "[randn([2]), ones([2])]", "eye(2).to_sparse()", "1.5"]
    samples = ", ".join(f'{{x: "{form}"}}' for form in forms)
    text = f"""\
    namespace: forms
    ops:
      - name: twice(Tensor x) -> Tensor
        forward: x * 2
        x: grad * 2
        samples: [{samples}]
    """
    run = verify(write(tmp_path / "ops.yaml", text))
    assert (run.diagnostics, run.table["twice"]["result"]) == ([], "passed")
