"""`make test-releases`: the nodes on other releases of PyTorch, each in its own environment.

It needs `micromamba`. An environment is kept, so a second run downloads nothing.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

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
    print("+", *command[:5], flush=True)
    return not subprocess.run(command, cwd=ROOT, env=os.environ | VARIABLES).returncode


def check(python, targets, folder):
    files = [f"tests/emit/test_{name}.py" for name in MATRIX]
    files.append("tests/emit/memory")  # Reference counts differ between releases.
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
    for release in arguments.releases:
        folder = arguments.folder.absolute() / release
        if release == OLDEST_PYTHON:
            python = python_of(folder, "2.8", "conda", "=3.10")
            rows[release] = [passes(python, "-c", ON_OLDEST_PYTHON)]
        else:
            python = python_of(folder, release, RELEASES.get(release, "pip"))
            rows[release] = list(check(python, targets, folder))
    columns = [
        f"{target} {step}" for target in targets for step in ("matrix", "verify")
    ]
    print("torch", *columns, sep=" | ")
    for release, results in rows.items():
        print(release, *("passes" if item else "FAILS" for item in results), sep=" | ")
    return not all(map(all, rows.values()))


if __name__ == "__main__":
    sys.exit(main())
