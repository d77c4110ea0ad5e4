"""Compiles kernels for a GPU that is not there, through the steps of a real launch.

It needs a process without the interpreter. The tensors are meta tensors, so a launch that
read a value, and would have to wait for the device, raises here.
"""

import functools
import warnings
from typing import NamedTuple

import torch
import triton
from triton.backends.compiler import GPUTarget

from tests.emit.triton.loading import Ops, package_of
from tests.support.libraries import OUTPUT, open_library

TARGETS = {"sm_90": GPUTarget("cuda", 90, 32), "gfx942": GPUTarget("hip", "gfx942", 64)}


class Driver(NamedTuple):
    """All that Triton asks of a device before it launches."""

    target: GPUTarget

    def get_current_target(self):
        return self.target

    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0


@functools.cache
def compiling_ops(name, target):
    """The ops that `with_kernels` has generated, and a list that gets each kernel which they would launch."""
    triton.knobs.cache.dir = str(OUTPUT / "triton")
    triton.runtime.driver.set_active(Driver(TARGETS[target]))
    warnings.filterwarnings("error", "the kernel .* cannot run")
    ops, compiled = Ops(open_library("python", *package_of(name))), []
    runtime = ops.part("_triton_launch")
    keys = torch._C._dispatch_keys(torch.empty(0, device="meta"))
    ops.part("_launching").PLAIN_KEYS["meta"] = keys.raw_repr()
    runtime.TritonKernels.device_types = ("meta",)
    launch = runtime.launch

    class Unlaunched(NamedTuple):
        kernel: triton.JITFunction

        def __getitem__(self, grid):
            return lambda *arguments, **options: compiled.append(
                self.kernel.warmup(*arguments, grid=grid, **options)
            )

    runtime.launch = lambda kernel, *arguments: launch(Unlaunched(kernel), *arguments)
    return ops, compiled
