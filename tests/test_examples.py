"""The projects in examples/ install with pip, and then run without derivgen."""

import os
import shutil
import subprocess
import sys
from importlib.metadata import distributions, version

import pytest

from tests.releases import build_wheel, runs_wheel
from tests.support.libraries import ROOT, run_in_child

START = """
    import sys
    import torch
    from torch.autograd import gradcheck
    from torch.testing import assert_close

    sys.modules["derivgen"] = None
    sys.path.insert(0, sys.argv[1])
"""


def install(name, folder):
    project, site = folder / name, folder / "site"
    shutil.copytree(
        ROOT / "examples" / name, project, ignore=shutil.ignore_patterns("build")
    )
    command = [sys.executable, "-m", "pip", "install", project, "--target", site]
    command += ["--no-build-isolation", "--no-deps", "--no-index"]
    flags = dict.fromkeys(("CFLAGS", "CXXFLAGS"), "-O0 -g0")
    pip = subprocess.run(
        command, env=os.environ | flags, capture_output=True, text=True
    )
    assert pip.returncode == 0, pip.stderr
    shutil.rmtree(project)
    return site


@pytest.mark.slow
def test_rms_norm(tmp_path):
    code = """
    from fused_norm import rms_norm

    input = torch.randn(2, 4, 3, dtype=torch.float64).mT.requires_grad_()
    weight = torch.randn(4, dtype=torch.float64, requires_grad=True)
    assert gradcheck(rms_norm, (input, weight), check_batched_grad=True)

    def results(op):
        output = op(input, weight)
        return output, torch.autograd.grad(output.sin().sum(), (input, weight))

    expected = results(lambda input, weight: torch.rms_norm(input, [4], weight, 1e-6))
    assert_close(results(rms_norm), expected)
    assert_close(results(torch.compile(rms_norm, backend="aot_eager", fullgraph=True)), expected)
    with torch.autocast("cpu", torch.bfloat16):
        output = rms_norm(input.bfloat16(), weight.float())
    print(output.grad_fn.name(), output.dtype)
    """
    child = run_in_child(START + code, install("rms_norm", tmp_path))
    assert child.stdout.split() == ["RmsNormBackward0", "torch.float32"]


@pytest.mark.slow
def test_reuse_memory(tmp_path):
    code = """
    import lean
    from torch.nn import functional

    input, up = torch.randn(2, 256, 1024, dtype=torch.float64, requires_grad=True)
    weight = torch.randn(1024, dtype=torch.float64, requires_grad=True)
    target = torch.randint(1024, [256])

    def ours(input, up, weight):
        hidden = input + lean.rms_norm(input * 2, weight)
        return lean.cross_entropy(lean.swiglu(hidden * 2, up * 2), target)

    def plain(input, up, weight):
        hidden = input + torch.rms_norm(input * 2, [1024], weight, 1e-6)
        return functional.cross_entropy(functional.silu(hidden * 2) * (up * 2), target)

    def results(model):
        loss = model(input, up, weight)
        return loss, torch.autograd.grad(loss * 3, (input, up, weight))

    expected = results(plain)
    assert_close(results(ours), expected)
    assert_close(results(torch.compile(ours, backend="aot_eager", fullgraph=True)), expected)
    assert_close(torch.func.grad(ours)(input, up, weight) * 3, expected[1][0])

    with torch.no_grad():
        assert_close(ours(input, up, weight), expected[0])
        assert peak_megabytes(lambda: lean.cross_entropy(input, target)) < 1
    # One activation takes 2 MB.
    assert peak_megabytes(lambda: lean.cross_entropy(input * 2, target)) < 3
    """
    start = "\n    from benchmarks.common import peak_megabytes" + START
    run_in_child(start + code, install("reuse_memory", tmp_path))


@pytest.mark.cpp
def test_wheel(tmp_path, monkeypatch):
    monkeypatch.setenv("CXXFLAGS", "-O0")
    wheel = build_wheel(sys.executable, tmp_path)
    assert "-py3-none-" in wheel.name and not wheel.stem.endswith("any")
    assert runs_wheel(sys.executable, wheel)


@pytest.mark.cpp
def test_scatter_max(tmp_path):
    code = """
    from scatter import scatter_max

    source = torch.tensor([1.0, 5.0, -3.0, 2.0], dtype=torch.float64, requires_grad=True)
    index = torch.tensor([0, 0, 2, 0])

    def largest(source):
        return scatter_max(source, index, 3)[0]

    assert gradcheck(largest, source, check_forward_ad=True, check_batched_grad=True)
    for op in largest, torch.compile(largest, backend="aot_eager", fullgraph=True):
        output = op(source)
        assert output.tolist() == [5, 0, -3]
        assert torch.autograd.grad(output.sum(), source)[0].tolist() == [0, 1, 1, 0]
    assert largest(source.repeat_interleave(2)[::2]).tolist() == [5, 0, -3]
    print(largest(source).grad_fn.name())
    """
    site = install("scatter_max", tmp_path)
    assert run_in_child(START + code, site).stdout.split() == ["ScatterMaxBackward0"]
    (package,) = distributions(path=[str(site)])
    assert package.requires == [f"torch=={'.'.join(version('torch').split('.')[:2])}.*"]
