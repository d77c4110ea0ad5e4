"""The back end that runs a region's plan as Triton kernels."""

import functools
import importlib
import os
import re

import torch

from ._host import Argument
from ._patterns import traced
from ._triton_plans import Constant, add_up

_OLDEST_TRITON = (3, 6)
_NUM_REGISTERS = 2**16
_ALIGNMENT = 16  # Triton compiles a kernel anew for an address that is no multiple.
_IS_INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"


@functools.cache
def _load(digest):
    """The kernels by name. None on a machine without Triton."""
    try:
        import triton
    except ImportError:
        return None
    if tuple(map(int, re.findall(r"\d+", triton.__version__)[:2])) < _OLDEST_TRITON:
        oldest = ".".join(map(str, _OLDEST_TRITON))
        raise ImportError(f"it needs Triton {oldest}, not {triton.__version__}")
    kernels = importlib.import_module(".._triton_kernels", __package__)
    if digest != kernels.DIGEST:
        raise ImportError("the package was generated again after it was imported")
    tiles = importlib.import_module("._triton_tiles", __package__)
    return vars(kernels) | {"add_up": tiles.add_up}


@functools.cache
def _options():
    """The interpreter ignores them all."""
    import triton

    # Contraction would make `x * y - (x * y).amax()` positive. `debug` keeps the assertions.
    options = {"enable_fp_fusion": False, "debug": True, "sanitize_overflow": False}
    if triton.runtime.driver.active.get_current_target().backend == "cuda":
        options["enable_reflect_ftz"] = False  # Or `log` of a subnormal is -inf.
    return options


@functools.cache
def _spills(built):
    """On NVIDIA's GPUs. Any use of the stack counts, though `sin` may only have an array there."""
    return (
        "ptx" in built.asm and bool(built.run) and built.n_spills > 0
    )  # `run` loads it.


def launch(kernel, num_programs, arguments, num_warps):
    """On the current stream. Nothing here waits for the device. Gives what was compiled."""
    grid = num_programs, 1, 1
    if _IS_INTERPRETED:
        import numpy

        with numpy.errstate(all="ignore"):
            kernel[grid](*arguments)
        return None
    options = {"grid": grid, "num_warps": num_warps, **_options()}
    built = kernel.warmup(*arguments, **options)
    if _spills(
        built
    ):  # Left to choose, ptxas spills a few registers to fit more programs.
        most = min(_NUM_REGISTERS // (32 * num_warps), 255)
        built = kernel.warmup(*arguments, maxnreg=most, **options)
    built[grid](*arguments)
    return built


class TritonKernels:
    """They are imported late, so `digest` tells whether they still suit the guards."""

    device_types = ("cuda", "cpu") if _IS_INTERPRETED else ("cuda",)
    has_kernels = has_patterns = True
    takes_batches = False

    def __init__(self, digest):
        self.digest = digest

    def load(self, call):
        add_up(call, call.outputs)
        return _load(self.digest)

    def write(self, call, kernels, script):
        for name, num_programs, num_warps, operands in call.launches:
            arguments = _Arguments(script)
            given = arguments.text(tuple(operands))
            # Other numbers may need another build, so they get another launcher.
            make = functools.partial(_Launcher, kernels[name], num_warps)
            launcher = script.constant(
                traced(make, num_programs, tuple(arguments.numbers))
            )
            if _IS_INTERPRETED:  # It raises for an index that is out of range.
                script.lines.append(f"{launcher}({given.format(*arguments.tensors)})")
                continue
            addresses = [f"address{at}" for at in range(len(arguments.tensors))]
            pairs = zip(addresses, arguments.tensors, strict=True)
            watcher, stream = map(script.constant, _triton_state(script.device))
            attempt = script.constant(script.attempt)
            script.lines += [
                *(f"{address} = {tensor}.data_ptr()" for address, tensor in pairs),
                f"is_aligned = not ({' | '.join(addresses) or 0}) % {_ALIGNMENT}",
                f"if is_aligned and {launcher}.build and not {watcher}():",
                f"    run_it, function, metadata = {launcher}.build",
                f"    run_it({script.constant(num_programs)}, 1, 1, {stream}(), function, "
                f"metadata, None, None, None, {given.format(*addresses)[1:]}",
                "else:",
                f"    {attempt}({launcher}, {given.format(*arguments.tensors)}, is_aligned)",
            ]


class _Launcher:
    """Triton finds the build for its arguments at each launch, which takes most of the time.

    A plan fixes all that it goes by but the tensors' alignment, so the `build` is kept.
    """

    def __init__(self, kernel, num_warps, num_programs, _numbers):
        self.kernel, self.num_programs, self.num_warps = kernel, num_programs, num_warps
        self.build = None

    def __call__(self, arguments, is_aligned=False):
        built = launch(self.kernel, self.num_programs, arguments, self.num_warps)
        if built and is_aligned:
            self.build = built.run, built.function, built.packed_metadata


def _triton_state(device):
    """Functions that give whether a profiler has hooked Triton's launches, and the stream."""
    import triton

    def is_hooked(knobs=triton.knobs.runtime):
        return getattr(knobs.launch_enter_hook, "calls", knobs.launch_enter_hook)

    def stream():
        return triton.runtime.driver.active.get_current_stream(device.index)

    return is_hooked, stream


class _Arguments:
    def __init__(self, script):
        self.script, self.tensors, self.numbers = script, [], []

    def text(self, item):
        """With `{}` in the place of each of `tensors`."""
        import triton.language as tl

        if type(item) is tuple:
            return f"({''.join(f'{self.text(part)}, ' for part in item)})"
        if isinstance(item, Argument):
            self.tensors.append(self.script.tensor(item, fills=True))
            return "{}"
        if type(item) is torch.dtype:
            item = getattr(tl, str(item).removeprefix("torch."))
        self.numbers.append(
            tl.constexpr(item.value) if type(item) is Constant else item
        )
        return self.script.constant(self.numbers[-1])
