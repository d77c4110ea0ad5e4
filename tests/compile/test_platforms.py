"""Builds with nvcc, and the commands for systems that tests cannot run on."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
import torch

from derivgen.compile.ninja_file import ninja_text, object_name
from derivgen.compile.platforms import MacOS, Windows
from derivgen.compile.toolchain import find_toolchain
from tests.support.libraries import make, open_library

SPEC = """
namespace: unused
helpers:
  - name: doubled(Tensor input) -> Tensor
    cpp: doubled
    include: kernels.h
ops:
  - name: scale(Tensor input) -> Tensor
    forward: doubled(input)
    input: grad * 3
"""
CUDA = """
#include <ATen/core/Tensor.h>

__global__ void double_each(float* items) { items[blockIdx.x] *= 2; }

at::Tensor doubled(const at::Tensor& input) {
  if (!input.is_cuda()) return input.mul(2);
  const at::Tensor output = input.contiguous().clone();
  double_each<<<output.numel(), 1>>>(output.data_ptr<float>());
  return output;
}
"""


@pytest.mark.cpp
@pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not installed")
def test_a_cuda_source_is_compiled_into_the_library(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "8.0+PTX")
    monkeypatch.setenv("CXX", os.environ.get("CXX", "g++"))  # nvcc takes no launcher.
    (tmp_path / "spec.yaml").write_text(SPEC)
    (tmp_path / "kernels.h").write_text("at::Tensor doubled(const at::Tensor& input);")
    (source := tmp_path / "kernels.cu").write_text(CUDA)
    path = make(
        tmp_path / "spec.yaml", "cuda_test", "cpp", sources=[source], output=tmp_path
    )
    assert b".nv_fatbin" in path.read_bytes()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    input = torch.ones(1, device=device, requires_grad=True)
    output = open_library("cpp", "cuda_test", path).ops.scale(input)
    assert (output.item(), torch.autograd.grad(output, input)[0].item()) == (2, 3)


@pytest.mark.parametrize(
    ("platform", "wanted", "unwanted"),
    [
        (
            MacOS(),
            ["-dynamiclib", "-rpath", "libns.dylib"],
            ["--no-undefined", "-rpath=", "-fopenmp"],
        ),
        (
            Windows(),
            ["/std:c++20", "/MD", "/LD", "torch_cpu.lib", "ns.dll"],
            ["-fPIC", "rpath", "-ldl", "&&"],
        ),
    ],
)
def test_the_commands_of_other_systems(platform, wanted, unwanted, tmp_path):
    toolchain = find_toolchain()._replace(platform=platform, has_sources=True)
    name, source = platform.library_name.format("ns"), Path("nodes.cpp")
    objects = {source: object_name(source, toolchain)}
    text = ninja_text(
        toolchain,
        name,
        objects,
        cached=(),
        sources=[source],
        include_dirs=[],
        is_debug=False,
    )
    (tmp_path / "build.ninja").write_text(text)
    command = [toolchain.ninja, "-t", "commands", name]
    commands = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert [word for word in wanted + unwanted if word in commands] == wanted
