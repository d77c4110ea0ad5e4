"""What the nodes do on a release of PyTorch that they do not know."""

import pytest
import torch

from tests.emit.features.loading import leaf
from tests.support.libraries import load, load_root_spec, run_in_child

_CODE = """
import sys, torch
from tests.support.libraries import open_library
{}
try:
    with torch.inference_mode():
        library = open_library(*sys.argv[1:])
    input = torch.zeros(1, requires_grad=True)
    print(torch.func.vmap(library.function("swish"))(input).sum().backward(), input.grad)
except (ImportError, RuntimeError) as error:
    print(error)
"""
RIGHT = "None tensor([0.5000])"
LATER = 'torch.__version__ = "3.1.0.dev1"\n'
REMOVAL = "del torch._C._will_engine_execute_node\n"


def outcome(target, change):
    library = load_root_spec(target)
    code = _CODE.format(change)
    return run_in_child(code, target, library.namespace, library.path).stdout.strip()


def test_a_later_release_runs():
    assert outcome("python", LATER) == RIGHT


def test_a_missing_private_api_is_named():
    assert outcome("python", LATER + REMOVAL).startswith(
        "these nodes cannot run on torch 3.1.0.dev1: "
        "it has no `torch._C._will_engine_execute_node`"
    )


def test_a_private_api_that_behaves_differently_is_noticed():
    """With forward mode off in `jvp`, a nested tangent is zero with no error."""
    change = "torch._C._is_fwd_grad_enabled = lambda: False"
    assert ": a tangent of a tangent " in outcome("python", LATER + change)


def test_an_early_release_is_refused():
    refusal = outcome("python", 'torch.__version__ = "2.7.1"')
    assert "need torch 2.8 or later, not 2.7.1" in refusal


@pytest.mark.parametrize("change", ['torch.__version__ = "2.7.1"', LATER + REMOVAL])
@pytest.mark.slow
def test_any_release_can_be_allowed(change, monkeypatch):
    monkeypatch.setenv("DERIVGEN_ALLOW_ANY_TORCH", "1")
    assert outcome("python", change) == RIGHT


@pytest.mark.slow
def test_the_check_passes_on_this_release_and_can_fail(target, monkeypatch):
    monkeypatch.setenv("DERIVGEN_CHECK_TORCH", "1")
    assert outcome(target, "") == RIGHT
    change = """
broken = torch.library.Library("aten", "IMPL")
broken.impl("mul.Tensor", lambda first, second: torch.zeros(1), "CPU")
"""
    assert "a gradient comes out as 0" in outcome(target, change)


def test_a_missing_function_fails_only_the_op_that_calls_it(tmp_path, monkeypatch):
    (tmp_path / "spec.yaml").write_text("""
namespace: unused
ops:
  - name: early(Tensor input) -> Tensor
    forward: torch.where(input > 0, input, input)
    input: grad
  - name: late(Tensor input) -> Tensor
    forward: input * 1
    input: torch.where(input > 0, grad, grad)
""")
    library = load(tmp_path / "spec.yaml", "lacking", "python")
    monkeypatch.delattr(torch, "where")
    for ops in library.module, library.ops:
        for input in leaf(1), leaf(1).detach():
            with pytest.raises(RuntimeError, match=r"::early calls `torch\.where`, wh"):
                ops.early(input)
        with torch.autograd.forward_ad.dual_level():
            outputs = [ops.late(leaf(1))]
        for output in *outputs, ops.late(leaf(1)):
            with pytest.raises(RuntimeError, match=r"::late calls `torch\.where`, whi"):
                output.backward()
