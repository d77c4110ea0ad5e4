"""The Python nodes' CPU kernels: compiled into the package, or on demand into the cache."""

import os
import shutil
import subprocess
import sys
from unittest.mock import patch

import pytest
import torch
from torch.autograd import forward_ad
from torch.testing import assert_close

import derivgen
from tests.emit.loops.comparing import work
from tests.support.libraries import OUTPUT, open_library, run_in_child

pytestmark = pytest.mark.cpp
SPEC = """
namespace: loaded
ops:
  - name: gate(Tensor input, Tensor weight, float scale=2.) -> Tensor
    forward: (input * weight * scale).sigmoid() * input
    derive: true
  - name: partly(Tensor input, Tensor weight) -> Tensor
    forward: input * weight
    input: grad * weight.sin().asin()
    weight: not_implemented("weight")
  - name: pick(Tensor table, Tensor index) -> Tensor
    forward: table[index].exp() * 2
    shapes: {table: [V, D], index: [N]}
    derive: true
"""


def gate(input, weight, scale=2.0):
    return (input * weight * scale).sigmoid() * input


def build(folder, text=SPEC):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "ops.yaml").write_text(text)
    command = ["build", "ops.yaml", "--target", "python", "--debug", "-o", "."]
    subprocess.run([sys.executable, "-m", "derivgen", *command], cwd=folder, check=True)
    return folder / "python" / "loaded"


@pytest.fixture(scope="module")
def package():
    return build(OUTPUT / "loaded")


@pytest.fixture(scope="module")
def ops(package):
    return open_library("python", "loaded", package).module


def both_ways(function, *arguments):
    leaves = [item.detach().requires_grad_() for item in arguments[:2]]
    result = function(*leaves, *arguments[2:])
    return result, *torch.autograd.grad(result, leaves, result.detach())


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "bfloat16"])
@pytest.mark.parametrize("num_threads", [1, 2])
def test_kernels_give_autograd_s_values(ops, dtype, num_threads):
    dtype, before = getattr(torch, dtype), torch.get_num_threads()
    given = torch.randn(700, 67).to(dtype), torch.randn(67).to(dtype)
    torch.set_num_threads(num_threads)
    try:
        assert work(both_ways, ops.gate, *given) == ["fused", "fused"]
        actual = both_ways(ops.gate, *given)
    finally:
        torch.set_num_threads(before)
    expected = both_ways(gate, *(item.double() for item in given))
    for one, other in zip(actual, expected, strict=True):
        assert one.dtype == dtype
        limit = 8 * torch.finfo(dtype).eps * other.abs().max().item()
        assert_close(one.double(), other, atol=limit, rtol=0)


def test_a_repeated_call_is_told_from_every_other(ops):
    input, weight = torch.randn(4, 4), torch.randn(4)
    calls = [
        (input, weight),
        (input.T, weight),
        (input[:3], weight),
        (input.double(), weight),
        (input, weight, 3.0),
        (input, weight, torch.nan),
        (input, input),
        (input._neg_view(), weight),
    ]
    for arguments in calls * 3:
        expected = both_ways(gate, *arguments)
        assert_close(both_ways(ops.gate, *arguments), expected, equal_nan=True)
    assert torch.autograd.gradgradcheck(
        ops.gate, [item.double().requires_grad_() for item in (input, weight)]
    )
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(input, input.cos())
        results = (forward_ad.unpack_dual(at(dual, weight)) for at in (ops.gate, gate))
        assert_close(*results)


def test_a_gradient_that_is_not_asked_for_cannot_raise(ops):
    input, weight = (torch.rand(3, requires_grad=True) for _ in range(2))
    output = ops.partly(input, weight)
    assert_close(torch.autograd.grad(output.sum(), input)[0], weight)


def test_an_index_out_of_range_raises_as_in_aten(ops):
    table, index = torch.randn(3, 5), torch.tensor([0, 2])
    for _ in range(3):
        assert work(ops.pick, table, index) == ["fused"]
        assert_close(ops.pick(table, index), table[index].exp() * 2)
    with pytest.raises(IndexError, match="out of bounds"):
        ops.pick(table, index + 1)


def test_the_package_needs_neither_derivgen_nor_its_kernels(package, tmp_path):
    code = """
        import sys, torch
        sys.modules["derivgen"] = None
        sys.path.insert(0, sys.argv[1])
        import loaded
        with torch.autograd.profiler.profile() as profile:
            assert loaded.gate(torch.zeros(3), torch.ones(3)).tolist() == [0, 0, 0]
        print("derivgen::fused" in {event.name for event in profile.function_events})
    """
    assert run_in_child(code, package.parent).stdout == "True\n"
    shutil.copytree(package, tmp_path / "loaded", ignore=shutil.ignore_patterns("lib*"))
    child = run_in_child(code, tmp_path)
    assert child.stdout == "False\n"
    assert "Warning" not in child.stderr


def test_a_new_build_takes_the_old_library_away(package, tmp_path):
    shutil.copytree(package, tmp_path / "python" / "loaded")
    assert len(list(package.glob("*kernels-*"))) == 1
    text = SPEC.partition("    forward")[0] + "    forward: input\n    derive: true\n"
    assert not list(build(tmp_path, text).glob("*kernels-*"))


def test_import_ops_compiles_what_a_call_needs(tmp_path, monkeypatch):
    monkeypatch.setenv("DERIVGEN_CACHE_DIR", str(tmp_path))
    (tmp_path / "ops.yaml").write_text(SPEC.replace("loaded", "on_demand"))
    with patch.dict(os.environ, CXXFLAGS="-O0"):
        ops = derivgen.import_ops(tmp_path / "ops.yaml")
        assert not list(tmp_path.rglob("libkernels*"))
        for size in (1, 5, 40):
            given = torch.randn(size, 3), torch.randn(3)
            assert work(ops.gate, *given) == ["fused"]
            assert_close(ops.gate(*given), gate(*given))
    assert len(list(tmp_path.rglob("libkernels*"))) == 2  # With the launcher.
