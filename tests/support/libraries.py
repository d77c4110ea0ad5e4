"""Generates a spec on either back end, and loads the result into this process."""

import functools
import importlib.util
import subprocess
import sys
import textwrap
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import torch

import derivgen

TARGETS = ("python", "cpp")
ROOT = Path(__file__).parents[2]
_TORCHGEN = Path(importlib.util.find_spec("torchgen").origin).parent
PYTORCH_SPEC = _TORCHGEN / "packaged/autograd/derivatives.yaml"
# Kept between runs, since ninja knows what is stale. `derivgen build` locks the folder,
# so test workers that want the same library compile it once.
OUTPUT = ROOT / "build" / "tests" / f"torch-{torch.__version__}"


class Library(NamedTuple):
    target: str
    namespace: str
    path: Path  # The Python package's folder, or the shared library.
    module: ModuleType | None  # Only in Python.

    @property
    def ops(self):
        return getattr(torch.ops, self.namespace)

    def overload(self, name):
        """The dispatcher's op for an entry such as `add.Tensor`."""
        name, _, overload = name.partition(".")
        return getattr(getattr(self.ops, name), overload or "default")

    def function(self, name):
        """What a user of this back end calls for the entry `name`."""
        if self.module is None:
            return self.overload(name)
        return getattr(self.module, name.replace(".", "_"))


def make(
    spec,
    namespace,
    target,
    *,
    sources=(),
    helpers=(),
    keep_going=False,
    fuses=True,
    has_kernels=False,
    output=OUTPUT,
):
    """The path of the generated package, or of the compiled library.

    A Python package is built only if it `has_kernels`.
    """
    if target == "python" and not has_kernels:
        derivgen.generate(
            spec,
            output,
            namespace=namespace,
            targets=target,
            helpers=helpers,
            keep_going=keep_going,
        )
        return output / "python" / namespace
    command = [sys.executable, "-m", "derivgen", "build", spec, "--debug"]
    # A folder each, so that one library's build does not wait for another's.
    command += ["--namespace", namespace, "-o", output / namespace]
    command += ["-I", Path(spec).parent, *["--keep-going"] * keep_going]
    command += ["--target", target]
    command += ["--no-fuse"] * (not fuses)
    command += [word for source in sources for word in ("--source", source)]
    command += [word for path in helpers for word in ("--helpers", path)]
    build = subprocess.run(command, capture_output=True, text=True)
    if build.returncode:
        raise RuntimeError(f"{spec} did not build:\n{build.stderr}{build.stdout}")
    return Path(build.stdout.splitlines()[-1])


def open_library(target, namespace, path):
    """Loads what `make` made. It needs no lock, so a child process can call it."""
    if target == "cpp":
        torch.ops.load_library(path)
        return Library(target, namespace, Path(path), None)
    found = importlib.util.spec_from_file_location(
        f"generated_{namespace}", Path(path) / "__init__.py"
    )
    module = sys.modules[found.name] = importlib.util.module_from_spec(found)
    found.loader.exec_module(module)
    return Library(target, namespace, Path(path), module)


@functools.cache
def _load_once(spec, namespace, target, sources, **options):
    try:
        path = make(spec, namespace, target, sources=sources, **options)
        return open_library(target, namespace, path)
    except Exception as error:  # Kept, or every test would repeat a failed build.
        return error


def load(
    spec, name, target, *, sources=(), keep_going=False, fuses=True, has_kernels=False
):
    """`spec` as the namespace `NAME_TARGET`, since one back end serves a namespace."""
    options = {"keep_going": keep_going, "fuses": fuses, "has_kernels": has_kernels}
    library = _load_once(spec, f"{name}_{target}", target, tuple(sources), **options)
    if isinstance(library, Exception):
        raise library.with_traceback(None)
    return library


def overwriting_all(library):
    """Python then overwrites small temporaries too, as C++ does."""
    if library.module:
        runtime = sys.modules[f"{library.module.__name__}._runtime._temporaries"]
        runtime.MIN_NUMEL = 0
    return library


def load_root_spec(target):
    return load(ROOT / "derivatives.yaml", "demo", target)


def load_twins(target):
    """Every entry of PyTorch's own derivatives.yaml that can be generated."""
    return load(PYTORCH_SPEC, "twin", target, keep_going=True)


def run_in_child(code, *arguments):
    """Runs `code` in a new interpreter that can import `tests`, and gives its output."""
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    child = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert child.returncode == 0, child.stderr
    return child
