"""Runs Triton's real compiler and launcher on a machine with no GPU. No kernel runs."""

import ctypes
import importlib
import re
import subprocess
import tempfile
import warnings
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import CompiledKernel

TARGETS = {"sm_90": GPUTarget("cuda", 90, 32), "gfx942": GPUTarget("hip", "gfx942", 64)}
_IDLE = """cuCtxGetDevice cuCtxGetLimit cuCtxSetCurrent cuCtxSetLimit cuDeviceGet
    cuDevicePrimaryCtxRetain cuDriverGetVersion cuFuncSetAttribute cuFuncSetCacheConfig
    cuGetErrorString cuModuleUnload cuOccupancyMaxActiveClusters cuPointerGetAttributes
    cuStreamIsCapturing cuTensorMapEncodeIm2col cuTensorMapEncodeTiled"""
_LIBCUDA = """
long num_launches;
int cuLaunchKernelEx() { ++num_launches; return 0; }
int cuCtxGetCurrent(long* context) { *context = 1; return 0; }
int cuModuleLoadData(long* module, void* image) { *module = 1; return 0; }
int cuModuleGetFunction(long* function, long module, char* name) { *function = 1; return 0; }
int cuDeviceGetAttribute(int* value, int attribute, int device) { *value = 232448; return 0; }
int cuFuncGetAttribute(int* value, int attribute, long function) {
  *value = attribute == 0 ? 1024 : 0;  // The most threads, and then what it uses.
  return 0;
}
int cuPointerGetAttribute(long* value, int attribute, long address) { *value = address; return 0; }
"""


class _Device(NamedTuple):
    """All that Triton asks of a device before it launches."""

    target: GPUTarget

    def get_current_target(self) -> GPUTarget:
        return self.target

    def get_current_device(self) -> int:
        return 0

    def get_current_stream(self, device: int) -> int:
        return 0


def taking(package: ModuleType, device: str) -> ModuleType:
    """Makes a package take tensors of `device` for a GPU's. It gives the module that launches."""
    warnings.filterwarnings("error", "the kernel .* cannot run")
    launching, runtime = (
        importlib.import_module(f"{package.__name__}._runtime.{name}")
        for name in ("_launching", "_triton_launch")
    )
    keys = torch._C._dispatch_keys(torch.empty(0, device=device))
    launching.PLAIN_KEYS[device] = keys.raw_repr()
    runtime.TritonKernels.device_types = (device,)
    return runtime


def read_cubin(built: CompiledKernel, flag: str) -> str:
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        Path(file.name).write_bytes(built.asm["cubin"])
        command = [triton.knobs.nvidia.cuobjdump.path, flag, file.name]
        return subprocess.check_output(command, stderr=subprocess.STDOUT, text=True)


def compile_only(package: ModuleType, target: str) -> list[CompiledKernel]:
    """The list gets each kernel that the package would launch on meta tensors.

    Those have no values, so a launch that would have to wait for the device raises.
    """
    triton.runtime.driver.set_active(_Device(TARGETS[target]))
    runtime, compiled = taking(package, "meta"), []
    launch = runtime.launch

    class Unloaded:
        """What a driver would tell of a build, and its launch."""

        run = True

        def __init__(self, built: CompiledKernel) -> None:
            self.built, self.asm = built, built.asm

        @property
        def n_spills(self) -> int:
            usage = read_cubin(self.built, "--dump-resource-usage")
            return int(re.search(r"STACK:(\d+)", usage)[1]) // 4

        def __getitem__(self, grid):
            return lambda *_: compiled.append(self.built)

    class Unlaunched(NamedTuple):
        kernel: triton.JITFunction

        def warmup(self, *arguments, **options) -> Unloaded:
            return Unloaded(self.kernel.warmup(*arguments, **options))

    def compile(kernel: triton.JITFunction, *arguments) -> None:
        launch(Unlaunched(kernel), *arguments)

    runtime.launch = compile
    return compiled


def launch_into_nothing() -> ctypes.c_long:
    """Gives Triton a `libcuda` whose functions do nothing, and gives its count of launches."""
    from triton.backends.nvidia.driver import CudaDriver

    source = _LIBCUDA + "".join(f"int {at}() {{ return 0; }}\n" for at in _IDLE.split())
    # Triton links to it later, so the folder lasts as long as the process.
    folder = tempfile.TemporaryDirectory()
    path = Path(folder.name, "libcuda.so.1")
    command = ["cc", "-shared", "-fPIC", f"-Wl,-soname,{path.name}", "-xc", "-"]
    subprocess.run([*command, "-o", path], input=source, text=True, check=True)
    library = ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL)
    triton.knobs.nvidia.libcuda_path = folder.name
    driver, device = CudaDriver(), _Device(TARGETS["sm_90"])
    for name in "get_current_target", "get_current_device", "get_current_stream":
        setattr(driver, name, getattr(device, name))
    driver.folder = folder
    triton.runtime.driver.set_active(driver)
    return ctypes.c_long.in_dll(library, "num_launches")
