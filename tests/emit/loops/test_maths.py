"""The vector maths against libm's `long double`, for each compiler and instruction set."""

import shutil
import subprocess
from pathlib import Path

import pytest
import torch

from tests.support.libraries import ROOT

HERE = Path(__file__).parent
# Each is a compiler, what runs its programs, and how many numbers to try.
MACHINES = {
    "g++": (["g++"], [], 100_003),
    "clang": (["clang++"], [], 20_003),
    "arm": (["aarch64-linux-gnu-g++", "-static"], ["qemu-aarch64"], 2_003),
}
EXACT = {"ceil": 0, "floor": 0, "round": 0, "trunc": 0, "sqrt": 0.5}


@pytest.mark.cpp
@pytest.mark.parametrize("machine", MACHINES)
def test_each_function_is_within_4_ulp(machine, tmp_path):
    compiler, runner, size = MACHINES[machine]
    if not all(map(shutil.which, [compiler[0], *runner])):
        pytest.skip(f"needs {' and '.join([compiler[0], *runner])}")
    (tmp_path / "derivgen_namespace.h").write_text(
        "#define DERIVGEN_NAMESPACE accuracy\n"
    )
    runtime = ROOT / "templates/cpp"
    folders = [f"-I{item}" for item in (HERE, runtime, runtime / "loops", tmp_path)]
    flags = ["-std=c++20", "-O2", "-Wall", "-Wextra", "-Werror", *folders]
    program = tmp_path / "accuracy"
    subprocess.run(
        [*compiler, *flags, HERE / "accuracy.cpp", "-o", program], check=True
    )
    capability = None if runner else torch.backends.cpu.get_cpu_capability()
    num_targets = {"AVX2": 2, "AVX512": 3}.get(capability, 1)
    command = [*runner, program, str(num_targets), str(size)]
    lines = subprocess.check_output(command, text=True).splitlines()
    assert len(lines) == 27 * 2 * num_targets
    assert [
        line for line in lines if float(line.split()[0]) > EXACT.get(line.split()[1], 4)
    ] == []
