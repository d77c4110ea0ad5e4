"""Generates a spec on either back end, and loads the result into this process."""

import functools
import importlib.util
import os
import shlex
import subprocess
import sys
import textwrap
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import torch

import derivgen
from derivgen.compile.toolchain import find_toolchain
from derivgen.output.files import locked, read_if_present, write_if_changed

TARGETS = ("python", "cpp")
ROOT = Path(__file__).parents[2]
_TORCHGEN = Path(importlib.util.find_spec("torchgen").origin).parent
PYTORCH_SPEC = _TORCHGEN / "packaged/autograd/derivatives.yaml"
# Kept between runs, since ninja knows what is stale. `derivgen build` locks the folder,
# so test workers that want the same library compile it once.
OUTPUT = ROOT / "build" / "tests" / f"torch-{torch.__version__}"

# Without it, a sweep that is slow to compile or to trace takes only some of its cases.
IS_EXHAUSTIVE = bool(os.environ.get("DERIVGEN_ALL_SAMPLES"))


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


def once_in_run(name, key, function):
    """The path that `function` makes, unless a process of this run has made it for `key`."""
    if not (run := os.environ.get("DERIVGEN_TEST_RUN")):
        return function()
    (folder := OUTPUT / "made" / name).mkdir(parents=True, exist_ok=True)
    with locked(folder):
        heading = f"{run} {key!r}\n".encode()
        note = read_if_present(folder / "note") or b""
        if not note.startswith(heading):
            note = heading + os.fsencode(function())
            write_if_changed(folder / "note", note)
        return Path(os.fsdecode(note.removeprefix(heading)))


def quick_compiler():
    """A `CXX` for debug builds, with which the files of nodes need not each parse torch."""
    if "CXX" in os.environ:
        return os.environ["CXX"]
    toolchain, support = find_toolchain(), Path(__file__).parent
    # Its collector would take a tenth of the time.
    compiler = [*toolchain.compiler, "--param=ggc-min-heapsize=1500000"]
    text = (support / "torch_headers.h").read_bytes()
    (folder := OUTPUT / "precompiled").mkdir(parents=True, exist_ok=True)
    with locked(folder):
        header = folder / "torch_headers.h"
        if read_if_present(header) != text:
            flags = [*toolchain.compile_flags(is_debug=True), "-o", f"{header}.gch"]
            subprocess.run([*compiler, *flags, support / header.name], check=True)
            header.write_bytes(text)
    return shlex.join(map(str, [support / "compiler.sh", header, *compiler]))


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
    variables = os.environ | ({"CXX": quick_compiler()} if target == "cpp" else {})
    build = subprocess.run(command, env=variables, capture_output=True, text=True)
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
        made = functools.partial(
            make, spec, namespace, target, sources=sources, **options
        )
        path = once_in_run(namespace, (spec, sources, options), made)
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
