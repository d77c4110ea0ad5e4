"""Packages with Triton kernels, on a GPU if there is one, and else under the interpreter."""

import contextlib
import functools
import os
import re
import sys
from unittest.mock import patch

import torch

import derivgen
from tests.emit.loops import shaped_spec
from tests.emit.loops.fused_spec import write_spec
from tests.loops import judging
from tests.support.libraries import OUTPUT, ROOT, load, once_in_run, open_library

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
DTYPES = [torch.float32, torch.float16, torch.bfloat16]
# The interpreter is slow, so these are a third of the C++ kernels' random compositions.
SEEDS = shaped_spec.SEEDS[1::3]
_WRITTEN = shaped_spec.WRITTEN | shaped_spec.OTHERS
SCANS = [name for name, (forward, _) in _WRITTEN.items() if "cum" in forward]
WINDOWS = [
    name
    for name, (forward, _) in _WRITTEN.items()
    if re.search("pool|conv1d|interpolate", forward)
]
_LOOPS = """gated state_space advantages two_poles spiking smoothed orbit likelihood balanced
    tracking_loss elman substeps with_resets shortest"""
LOOPS = _LOOPS.split()
SECOND = ["rms_norm", "kernel_sum", "capped_loss"]
_CHOSEN = {
    "composed": [f"random{seed}" for seed in SEEDS],
    "scans": SCANS,
    "windows": WINDOWS,
    "loops": LOOPS,
    "second": SECOND,
    "blocks": ["linear_loss", "distilled"],
}
SPECS = {
    "demo": lambda: ROOT / "derivatives.yaml",
    "fused": write_spec,
    "layers": lambda: ROOT / "benchmarks/derived.yaml",
    "shaped": lambda: ROOT / "benchmarks/shaped.yaml",
    "composed": shaped_spec.write_spec,
    "scans": shaped_spec.write_spec,
    "windows": shaped_spec.write_spec,
    "loops": lambda: judging.SPEC,
    "second": lambda: ROOT / "tests/second_order/ops.yaml",
    "blocks": lambda: ROOT / "tests/plan/blocks/ops.yaml",
    "corners": lambda: ROOT / "tests/emit/triton/corners.yaml",
}


def interpreting():
    """Only for a while, since it would change what other tests compile."""
    return patch.dict(os.environ, {"TRITON_INTERPRET": "1"} if DEVICE == "cpu" else {})


@contextlib.contextmanager
def gpu_autocast():
    """`torch.autocast` would turn itself off where there is no GPU."""
    before = torch.get_autocast_dtype("cuda")
    torch.set_autocast_dtype("cuda", torch.bfloat16)
    torch.set_autocast_enabled("cuda", True)
    try:
        yield
    finally:
        torch.set_autocast_enabled("cuda", False)
        torch.set_autocast_dtype("cuda", before)


def package_of(name):
    """The namespace and the folder."""
    return f"{name}_triton", OUTPUT / "python" / f"{name}_triton"


def region_of(kernel_name):
    return re.sub(r"_kernel\d+$", "", kernel_name)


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
        """Lists the region of each kernel that runs."""
        runtime, names = self.part("_triton_launch"), []
        launch = runtime.launch

        def recorded(kernel, *arguments):
            launch(kernel, *arguments)
            names.append(region_of(kernel.fn.__name__))

        # With a hook of Triton's, every launch on a GPU takes that way too.
        knobs = sys.modules["triton.knobs"].runtime
        hooked = patch.object(knobs, "launch_enter_hook", lambda _: None)
        with patch.object(runtime, "launch", recorded), hooked:
            yield names

    @contextlib.contextmanager
    def only_kernels(self):
        """Asserts that kernels run, and that no region is left to ATen."""
        kind = self.part("_launching").Region
        call = kind.__call__

        def checked(region, *arguments):
            results = call(region, *arguments)
            assert results[0], f"{region.name} did not run"
            return results

        with patch.object(kind, "__call__", checked), self.launches() as names:
            yield names
        assert names

    @contextlib.contextmanager
    def with_limits(self, **limits):
        """Small tiles take small tensors down the paths of large ones."""
        with patch.dict(vars(self.part("_triton_plans")), limits):
            try:
                self._forget_plans()
                yield
            finally:
                self._forget_plans()

    def _forget_plans(self):
        for region in self.regions.values():
            region.forget_plans()

    @property
    def regions(self):
        names = vars(sys.modules[f"{self.module.__name__}._regions"])
        return {
            key: item for key, item in names.items() if type(item) is names["Region"]
        }


def _to(value, device):
    if isinstance(value, tuple):
        return tuple(_to(item, device) for item in value)
    return value.to(device) if isinstance(value, torch.Tensor) else value


@functools.cache
def with_kernels(name):
    namespace, folder = package_of(name)

    def generate():
        options = {"targets": "python", "ops": _CHOSEN.get(name, ()), "triton": True}
        derivgen.generate(SPECS[name](), OUTPUT, namespace=namespace, **options)
        return folder

    once_in_run(namespace, name, generate)
    with interpreting():
        return Ops(open_library("python", namespace, folder))


def without_kernels(name):
    return Ops(load(SPECS[name](), name, "python"))
