"""The C++ library as a whole: its header, its CMake file, and what loading it does."""

import json
import subprocess
import sys

import pytest
import torch

from derivgen.compile.toolchain import find_toolchain
from tests.emit.features.loading import load_features
from tests.support.libraries import ROOT, load_root_spec, make
from tests.support.projects import needs_cmake_package

pytestmark = pytest.mark.cpp
_PROGRAM = """
#include <demo_cpp/demo_cpp.h>
#include <features_cpp/features_cpp.h>
#include <ATen/ops/ones.h>
#include <torch/csrc/autograd/function.h>
#include <iostream>

int main() {
  const at::Tensor input = at::ones({2}).requires_grad_();
  const auto [sine, cosine] = demo_cpp::sincos(input.sub(1));
  const at::Tensor output = demo_cpp::reverse_gradient(sine.add(demo_cpp::softplus(cosine)), 3.0);
  output.sum().backward();
  std::cout << output.grad_fn()->name() << " " << input.grad().sum().item<float>() << " ";
  demo_cpp::project(input, at::ones({4, 2})).sum().backward();
  std::cout << input.grad().sum().item<float>();
}
"""


def _folder_of(library):
    return library.path.parents[2] / "cpp"


def _python(code):
    return subprocess.run(
        [sys.executable, "-c", f"import torch\n{code}"],
        cwd=ROOT,
        capture_output=True,
        text=True,
    )


def test_a_program_with_no_python_calls_the_ops(tmp_path):
    """The feature spec's header is there for its many types and defaults."""
    demo, toolchain = load_root_spec("cpp"), find_toolchain()
    (tmp_path / "main.cpp").write_text(_PROGRAM)
    includes = [f"-I{_folder_of(library)}" for library in (demo, load_features("cpp"))]
    link = [flag for flag in toolchain.link_flags() if flag != "-shared"]
    flags = [*toolchain.compile_flags(is_debug=True), "-Wall", "-Werror", *includes]
    subprocess.run(
        [*toolchain.compiler, *flags, "main.cpp", demo.path, *link],
        cwd=tmp_path,
        check=True,
    )
    assert (
        subprocess.check_output(tmp_path / "a.out", text=True)
        == "ReverseGradientBackward0 -6 2"
    )


@needs_cmake_package
def test_its_cmake_file_compiles_every_source(tmp_path):
    folder = ROOT / "generated/cpp/demo"
    settings = [
        f"-DCMAKE_PREFIX_PATH={torch.utils.cmake_prefix_path}",
        "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON",
    ]
    subprocess.run(
        ["cmake", "-S", folder, "-B", tmp_path, *settings],
        check=True,
        capture_output=True,
    )
    commands = json.loads((tmp_path / "compile_commands.json").read_text())
    assert sorted(item["file"] for item in commands) == sorted(
        map(str, folder.glob("*.cpp"))
    )
    assert all("++20" in item["command"] for item in commands)


def test_loaded_after_python_it_says_so_and_registers_nothing(tmp_path):
    library = load_root_spec("cpp")
    package = make(
        ROOT / "derivatives.yaml", library.namespace, "python", output=tmp_path
    )
    run = _python(
        f"import sys; sys.path.append({str(package.parent)!r}); import demo_cpp\n"
        f"torch.ops.load_library({str(library.path)!r})\n"
        "node = torch.ops.demo_cpp.swish(torch.ones(1, requires_grad=True)).grad_fn\n"
        "print(isinstance(node, torch.autograd.function.BackwardCFunction))"
    )
    assert run.stdout == "True\n"
    assert (
        "`demo_cpp` registers nothing: the Python back end already serves it"
        in run.stderr
    )
