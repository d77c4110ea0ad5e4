"""The back end that runs a region's plan as Triton kernels."""

import functools
import importlib
import os
import re

import torch

from ._host import Argument
from ._triton_plans import Constant, add_up

_OLDEST_TRITON = (3, 6)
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


def launch(kernel, num_programs, arguments, num_warps):
    """On the current stream. Nothing here waits for the device."""
    if not _IS_INTERPRETED:
        kernel[(num_programs,)](*arguments, num_warps=num_warps, **_options())
        return
    import numpy

    with numpy.errstate(all="ignore"):
        kernel[(num_programs,)](*arguments)


class TritonKernels:
    """They are imported late, so `digest` tells whether they still suit the guards."""

    device_types = ("cuda", "cpu") if _IS_INTERPRETED else ("cuda",)
    has_kernels = True

    def __init__(self, digest):
        self.digest = digest

    def load(self, call):
        add_up(call, call.outputs)
        return _load(self.digest)

    def write(self, call, kernels, script):
        # An interpreted kernel raises for an index that is out of range.
        start = (
            _launch if _IS_INTERPRETED else functools.partial(script.attempt, _launch)
        )
        for name, num_programs, num_warps, operands in call.launches:
            start_it = functools.partial(start, kernels[name], num_programs, num_warps)
            texts = [_operand(item, script) for item in operands]
            script.lines.append(f"{script.constant(start_it)}([{', '.join(texts)}])")


def _launch(kernel, num_programs, num_warps, arguments):
    launch(kernel, num_programs, arguments, num_warps)


def _operand(item, script):
    import triton.language as tl

    if type(item) is tuple:
        return f"({''.join(f'{_operand(part, script)}, ' for part in item)})"
    if isinstance(item, Argument):
        return script.tensor(item, fills=True)
    if type(item) is torch.dtype:
        item = getattr(tl, str(item).removeprefix("torch."))
    return script.constant(tl.constexpr(item.value) if type(item) is Constant else item)
