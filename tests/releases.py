"""`make test-releases`: the nodes on other releases of PyTorch, each in its own environment.

It needs `micromamba`. An environment is kept, so a second run downloads nothing.
"""

import argparse
import os
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).parents[1]
# conda-forge has small CPU builds. PyPI has the latest, as CUDA builds of several GB.
RELEASES = {
    "2.8": "conda",
    "2.10": "conda",
    "2.12": "conda",
    "2.14": "conda",
    "2.16": "pip",
}
OLDEST_PYTHON = "2.8-py3.10"
TOOLS = [
    "black>=26.1,<27",
    "expecttest",
    "Jinja2",
    "ninja",
    "numpy",
    "pytest",
    "PyYAML",
    "setuptools",
]
MATRIX = ["matrix", "tracing", "graphs", "needs", "writes", "refusals", "devices"]
VARIABLES = {"PYTHONPATH": str(ROOT / "codegen"), "DERIVGEN_ALLOW_ANY_TORCH": ""}
VARIABLES |= {"DERIVGEN_CHECK_TORCH": "1"}
ON_OLDEST_PYTHON = """
import sys, torch
sys.path.insert(0, "generated/python")
import demo
input = torch.randn(3, dtype=torch.float64, requires_grad=True)
assert sys.version_info[:2] == (3, 10)
assert torch.autograd.gradcheck(demo.swish, input, check_forward_ad=True)
hessians = [torch.func.hessian(f)(input) for f in (demo.swish, lambda x: x * x.sigmoid())]
torch.testing.assert_close(*hessians)
"""
WITH_WHEEL = """
import sys, torch
sys.modules["derivgen"] = None
sys.path.insert(0, sys.argv[1])
import fastnorm
torch.set_num_threads(2)
input, weight = torch.randn(500, 300).requires_grad_(), torch.randn(300).requires_grad_()
def results(norm):
    output = norm(input, weight)
    return output, torch.autograd.grad(output, (input, weight), input.detach())
expected = results(lambda input, weight: torch.rms_norm(input, [300], weight, 1e-6))
for _ in range(3):  # A call that repeats takes another path.
    torch.testing.assert_close(results(fastnorm.rms_norm), expected, rtol=1e-4, atol=1e-4)
with torch.autograd.profiler.profile() as profile:
    results(fastnorm.rms_norm)
assert [event.name for event in profile.function_events].count("derivgen::fused") == 2
"""


def python_of(folder, release, source, python=">=3.11"):
    interpreter = folder / "bin/python"
    if not interpreter.exists():
        packages = [f"python{python}", "pip"]
        packages += [f"pytorch-cpu={release}"] * (source == "conda")
        create = ["micromamba", "create", "-qy", "-c", "conda-forge", "-p", folder]
        subprocess.run([*create, *packages], check=True)
    packages = [f"torch=={release}.*"] * (source == "pip") + TOOLS
    subprocess.run(
        [sys.executable, "-m", "uv", "pip", "install", "-qp", interpreter, *packages],
        check=True,
    )
    return interpreter


def passes(*command):
    print(
        "+", *(str(word).strip().partition("\n")[0] for word in command[:5]), flush=True
    )
    return not subprocess.run(command, cwd=ROOT, env=os.environ | VARIABLES).returncode


def build_wheel(python, folder):
    project = shutil.copytree(ROOT / "examples/wheel", folder / "project")
    options = ["--no-build-isolation", "--no-deps", "--no-index", "-qw", folder]
    command = [python, "-m", "pip", "wheel", *options, project]
    subprocess.run(command, env=os.environ | VARIABLES, check=True)
    return next(folder.glob("*.whl"))


def runs_wheel(python, wheel):
    with TemporaryDirectory() as site:
        options = ["--no-deps", "--no-index", "-qt", site]
        is_installed = passes(python, "-m", "pip", "install", *options, wheel)
        return is_installed and passes(python, "-c", WITH_WHEEL, site)


def check(python, targets, folder):
    files = [f"tests/emit/test_{name}.py" for name in MATRIX]
    files.append("tests/emit/memory")  # Reference counts differ between releases.
    files.append("tests/second_order")  # So does the stack of `torch.func`.
    for target in targets:
        chosen = "cpp" if target == "cpp" else "not cpp"
        # Inductor would take longer than all the rest.
        options = [
            "-q",
            "--tb=line",
            "--maxfail=10",
            "--show-capture=no",
            "-Wignore",
            "-m",
            chosen,
            "-k",
            "not inductor",
        ]
        yield passes(python, "-m", "pytest", *options, *files)
        options = ["--quick", "--target", target, "--build-dir", folder / "verify"]
        yield passes(python, "-m", "derivgen", "verify", *options)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the environments are kept")
    parser.add_argument("releases", nargs="*", default=[*RELEASES, OLDEST_PYTHON])
    parser.add_argument("--target", action="append", choices=["python", "cpp"])
    arguments = parser.parse_args()
    targets, rows = arguments.target or ["python", "cpp"], {}
    # The first release builds the wheel, and every one runs it.
    with TemporaryDirectory() as wheel_folder:
        wheel = None
        for release in arguments.releases:
            folder = arguments.folder.absolute() / release
            if release == OLDEST_PYTHON:  # Which derivgen itself does not run on.
                python = python_of(folder, "2.8", "conda", "=3.10")
                wheel = wheel or build_wheel(sys.executable, Path(wheel_folder))
                results = [passes(python, "-c", ON_OLDEST_PYTHON)]
            else:
                python = python_of(folder, release, RELEASES.get(release, "pip"))
                wheel = wheel or build_wheel(python, Path(wheel_folder))
                results = check(python, targets, folder)
            rows[release] = [runs_wheel(python, wheel), *results]
    columns = [
        f"{target} {step}" for target in targets for step in ("matrix", "verify")
    ]
    print("torch", "wheel", *columns, sep=" | ")
    for release, results in rows.items():
        print(release, *("passes" if item else "FAILS" for item in results), sep=" | ")
    return not all(map(all, rows.values()))


if __name__ == "__main__":
    sys.exit(main())
