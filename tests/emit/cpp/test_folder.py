"""The C++ library as a whole: its header, its CMake file, and what loading it does."""

import json
import re
import subprocess
import sys

import pytest
import torch
from torch.testing import assert_close

from derivgen.compile.toolchain import find_toolchain
from tests.emit.features.loading import gradients, leaf, load_features
from tests.support.generating import run
from tests.support.libraries import ROOT, load_root_spec, make, open_library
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
    child = _python(
        f"import sys; sys.path.append({str(package.parent)!r}); import demo_cpp\n"
        f"torch.ops.load_library({str(library.path)!r})\n"
        "node = torch.ops.demo_cpp.swish(torch.ones(1, requires_grad=True)).grad_fn\n"
        "print(isinstance(node, torch.autograd.function.BackwardCFunction))"
    )
    assert child.stdout == "True\n"
    assert (
        "`demo_cpp` registers nothing: the Python back end already serves it"
        in child.stderr
    )


@pytest.mark.parametrize(
    ("step", "registers"), [((0, 1, 0), False), ((1, 0, 0), False), ((0, 0, 1), True)]
)
def test_on_another_release_it_says_so_and_registers_nothing(tmp_path, step, registers):
    """A library that is loaded before torch's gives the release that is running."""
    built = re.match(r"\d+\.\d+\.\d+", torch.__version__)[0]
    major, minor, patch = map(sum, zip(map(int, built.split(".")), step, strict=True))
    number = major << 56 | minor << 48 | patch << 40
    (tmp_path / "release.cpp").write_text(
        f'extern "C" unsigned long aoti_torch_abi_version() {{ return {number}; }}'
    )
    run(*find_toolchain().compiler, "-shared", "-fPIC", "release.cpp", cwd=tmp_path)
    code = f"""if True:
        import ctypes
        ctypes.CDLL("./a.out", ctypes.RTLD_GLOBAL)
        import torch
        before = len(torch._C._dispatch_get_all_op_names())
        torch.ops.load_library({str(load_root_spec("cpp").path)!r})
        print(len(torch._C._dispatch_get_all_op_names()) > before)
        """
    *said, has_ops = run(sys.executable, "-c", code, cwd=tmp_path).splitlines()
    assert has_ops == str(registers)
    message = f"built for torch {built}, and this is torch {major}.{minor}.{patch};"
    assert [message in line for line in said] == [True] * (not registers)


def _preprocessed(folder, *flags):
    """The lines of the library's own files that the compiler gets to see."""
    toolchain, lines, is_own = find_toolchain(), [], False
    command = *toolchain.compiler, *toolchain.compile_flags(is_debug=True), "-E", *flags
    for line in run(*command, *sorted(folder.glob("*.cpp"))).splitlines():
        if line.startswith("# "):  # Not `3`, which marks a macro of the system's.
            is_own = str(folder) in line and not re.search(r'" .*3', line)
        elif is_own:
            lines.append(line)
    return "\n".join(lines)


def test_a_compiler_with_no_vector_extensions_gets_none():
    folder = ROOT / "generated/cpp/demo"
    compiler, header = find_toolchain().compiler, folder / "runtime/derivgen_config.h"
    for flags, expected in ([], 1), (["-U__GNUC__", "-U__clang__"], 0):
        macros = run(*compiler, "-E", "-dM", "-w", *flags, header)
        assert f"#define DERIVGEN_HAS_KERNELS {expected}\n" in macros
    # The exceptions come from torch's macros, which know MSVC.
    extension = (
        r"__attribute__|gnu::|__builtin_(?!expect)|#pragma (GCC|clang) (?!diagnostic)"
    )
    assert re.search(extension, _preprocessed(folder))
    assert not re.search(extension, _preprocessed(folder, "-DDERIVGEN_HAS_KERNELS=0"))


def test_without_its_loops_it_says_so_and_is_right(tmp_path):
    said = run(
        *(sys.executable, "-m", "derivgen", "build", ROOT / "derivatives.yaml"),
        *("--debug", "--op", "swiglu", "--namespace", "loopless", "-o", tmp_path),
        CXXFLAGS="-DDERIVGEN_HAS_KERNELS=0",
    )
    assert "`loopless` is built without its fused loops" in said
    library = open_library(
        "cpp", "loopless", tmp_path / "debug/loopless/libloopless.so"
    )
    inputs = leaf(8, 64), leaf(8, 64)
    assert_close(
        gradients(library.ops.swiglu(*inputs), *inputs),
        gradients(torch.nn.functional.silu(inputs[0]) * inputs[1], *inputs),
    )
