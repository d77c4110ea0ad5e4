"""Packages with Triton kernels, on a GPU if there is one, and else under the interpreter."""

import contextlib
import functools
import os
import sys
from unittest.mock import patch

import torch

import derivgen
from tests.emit.loops.fused_spec import write_spec
from tests.support.libraries import OUTPUT, ROOT, load, open_library

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
DTYPES = [torch.float32, torch.float16, torch.bfloat16]
SPECS = {
    "demo": lambda: ROOT / "derivatives.yaml",
    "fused": write_spec,
    "layers": lambda: ROOT / "benchmarks/derived.yaml",
    "corners": lambda: ROOT / "tests/emit/triton/corners.yaml",
}


def interpreting():
    """Only for a while, since it would change what other tests compile."""
    return patch.dict(os.environ, {"TRITON_INTERPRET": "1"} if DEVICE == "cpu" else {})


def generate(name, output=OUTPUT):
    """The namespace and the folder."""
    namespace = f"{name}_triton"
    derivgen.generate(
        SPECS[name](), output, namespace=namespace, targets="python", triton=True
    )
    return namespace, output / "python" / namespace


class Ops:
    """A package's functions. They take and give CPU tensors, whatever `DEVICE` is."""

    def __init__(self, library):
        self.module = library.module

    def __getattr__(self, name):
        def call(*arguments):
            moved = (_to(item, DEVICE) for item in arguments)
            return _to(getattr(self.module, name)(*moved), "cpu")

        return call

    def part(self, name):
        return sys.modules[f"{self.module.__name__}._runtime.{name}"]

    @contextlib.contextmanager
    def launches(self):
        """Lists the name of each kernel that runs."""
        runtime, names = self.part("_triton_launch"), []
        launch = runtime.launch

        def recorded(kernel, *arguments):
            launch(kernel, *arguments)
            names.append(kernel.fn.__name__)

        with patch.object(runtime, "launch", recorded):
            yield names

    @contextlib.contextmanager
    def only_kernels(self):
        """Asserts that kernels run, and that no group is left to ATen."""
        kind = self.part("_triton").Group
        call = kind.__call__

        def checked(group, *arguments):
            results = call(group, *arguments)
            assert results[0], f"{group.name} did not run"
            return results

        with patch.object(kind, "__call__", checked), self.launches() as names:
            yield names
        assert names

    @contextlib.contextmanager
    def with_limits(self, **limits):
        """Small tiles take small tensors down the paths of large ones."""
        with patch.multiple(self.part("_triton_plans"), **limits):
            try:
                self._forget_plans()
                yield
            finally:
                self._forget_plans()

    def _forget_plans(self):
        for group in self.groups.values():
            group._plans.cache_clear()

    @property
    def groups(self):
        names = vars(self.part("_triton"))
        return {
            key: item for key, item in names.items() if type(item) is names["Group"]
        }


def _to(value, device):
    if isinstance(value, tuple):
        return tuple(_to(item, device) for item in value)
    return value.to(device) if isinstance(value, torch.Tensor) else value


@functools.cache
def with_kernels(name):
    with interpreting():
        return Ops(open_library("python", *generate(name)))


def without_kernels(name):
    return Ops(load(SPECS[name](), name, "python"))
