"""Runs a fused group as a Triton kernel, if its arguments suit that.

They do not where a kernel would hide something, such as a call from autograd or from a
dispatch mode, or where ATen would raise. The caller then makes ATen's calls one by one.
"""

import functools
import importlib
import math
import os
import re
import warnings
from typing import NamedTuple

import torch

from . import _devices, _internals
from ._releases import private
from ._tracking import has_tangent
from ._triton_inference import REALS, Tensor
from ._triton_plans import Edge, Sum, plan
from ._triton_shapes import Unsuited, require

_Key = private("_C.DispatchKey")
_KeySet = private("_C.DispatchKeySet")
_keys_of = private("_C._dispatch_keys")
_is_excluded = private("_C._dispatch_tls_is_dispatch_key_excluded")
_num_dispatch_modes = private("_C._len_torch_dispatch_stack")
_is_jit_tracing = private("_C._is_tracing")

_OLDEST_TRITON = (3, 6)
_IS_INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)
_LISTS = (list, tuple, torch.Size)
# A plan needs to know of a float only which of these it is within.
_SIZES = (
    0.0,
    math.nextafter(torch.finfo(torch.float32).tiny, 0),
    *sorted(torch.finfo(dtype).max for dtype in (*REALS, torch.float64)),
)


def _plain_keys(backend):
    """The bits of a tensor whose memory is just its numbers."""
    names = backend, "ADInplaceOrView", f"Autograd{backend}", f"Autocast{backend}"
    sets = (_KeySet(_internals._parse_dispatch_key(name)) for name in names)
    return functools.reduce(_KeySet.__or__, sets).raw_repr()


# By type of device. ROCm's is "cuda" too.
PLAIN_KEYS = {"cuda": _plain_keys("CUDA")}
if _IS_INTERPRETED:
    PLAIN_KEYS["cpu"] = _plain_keys("CPU")


class Output(NamedTuple):
    step: int
    wanted: int | None = None  # The argument that says so, unless it always is.
    finish: str = "value"  # Or "gradient", "sum_to", "sum" or "mean", by `target`.
    target: int | None = None
    keeps_dims: bool = False


def edges(*tensors):
    """What autograd will expect of each gradient, so that a kernel can sum and cast it."""
    return [_edge(tensor) for tensor in tensors]


def _edge(tensor):
    if type(tensor) not in _PLAIN_TYPES or tensor.is_nested:
        return None
    dtype = (
        getattr(tensor, "grad_dtype", tensor.dtype) if tensor.is_leaf else tensor.dtype
    )
    return Edge(tuple(tensor.shape), dtype)


@functools.cache
def _load(digest):
    """The module of kernels, and `add_up`. None on a machine without Triton."""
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
    return kernels, importlib.import_module("._triton_tiles", __package__).add_up


@functools.cache
def _options():
    """The interpreter ignores them all."""
    import triton

    # Contraction would make `x * y - (x * y).amax()` positive. `debug` keeps the assertions.
    options = {"enable_fp_fusion": False, "debug": True, "sanitize_overflow": False}
    if triton.runtime.driver.active.get_current_target().backend == "cuda":
        options["enable_reflect_ftz"] = False  # Or `log` of a subnormal is -inf.
    return options


def _is_watched():
    return (
        torch.compiler.is_dynamo_compiling()
        or _internals.is_transforming()
        or _num_dispatch_modes()
        or _internals.has_function_mode()
        or _internals.is_common_autocast_enabled()
        or _is_jit_tracing()
    )


def _described(value, device, keys):
    """All that a plan may depend on. Equal descriptions share one."""
    kind = type(value)
    if kind in _PLAIN_TYPES:
        is_plain = not _keys_of(value).raw_repr() & ~keys
        require(is_plain and value.device == device)
        if (value.requires_grad and torch.is_grad_enabled()) or has_tangent(value):
            require(_is_excluded(_Key.AutogradFunctionality))
        return Tensor(tuple(value.shape), value.stride(), value.dtype)
    if kind is float:
        return next((size for size in _SIZES if abs(value) <= size), math.inf)
    if kind in _LISTS:
        require(all(type(item) is int for item in value))
        return tuple(value)
    # As a flag, a device or a layout says whether it is that of the kernel.
    if kind in (torch.device, torch.layout):
        return value in (device, torch.strided)
    require(value is None or kind in (bool, int, Edge, torch.dtype))
    return value


def _allocate(tensor, device):
    shape, strides, dtype = tensor
    return torch.empty_strided(shape, strides, dtype=dtype, device=device)


def launch(kernel, num_programs, arguments, num_warps):
    """On the current stream. Nothing here waits for the device."""
    if not _IS_INTERPRETED:
        kernel[(num_programs,)](*arguments, num_warps=num_warps, **_options())
        return
    import numpy

    with numpy.errstate(all="ignore"):
        kernel[(num_programs,)](*arguments)


def _in_triton(value):
    import triton.language as tl

    if type(value) is torch.dtype:
        name = str(value).removeprefix("torch.")
        return getattr(tl, "int1" if name == "bool" else name)
    return tl.constexpr(value.value) if type(value) is Sum else value


def _for_triton(item):
    outputs = (
        output._replace(operand=tuple(map(_in_triton, output.operand)))
        for output in item.outputs
    )
    constants = map(_in_triton, item.constants)
    return item._replace(outputs=tuple(outputs), constants=tuple(constants))


class Group:
    """Calling it gives whether the kernel ran, and then the outputs.

    A step is `(rule, level, *operands)`, and the first steps are the arguments. The kernel
    takes the steps in `inputs`, the outputs, the sizes, a constant for each step in
    `settings`, and the tile. It can sum the outputs in `summable`. It is imported late, so
    `digest` tells whether it is still the kernel that these describe.
    """

    def __init__(
        self, name, digest, steps, outputs, inputs, settings, summable, has_rows
    ):
        self.name = name
        self.digest = digest
        self.steps = steps
        self.outputs = outputs
        self.inputs = inputs
        self.settings = settings
        self.summable = summable
        self.has_rows = has_rows
        self._declined = (False, *[None] * len(outputs))
        self._has_failed = False
        self._plans = functools.lru_cache(256, typed=True)(self._plan)

    def _plan(self, *arguments):
        try:
            launches, passed_on = plan(self, arguments)
            require(self._attempt(_load, self.digest))
        except Unsuited:
            return None
        return list(map(_for_triton, launches)), passed_on

    def __call__(self, *arguments):
        if self._has_failed or _is_watched():
            return self._declined
        tensor = next((item for item in arguments if type(item) in _PLAIN_TYPES), None)
        if tensor is None or torch.get_default_dtype() != torch.float32:
            return self._declined
        device, results = tensor.device, [None] * len(self.outputs)
        keys = PLAIN_KEYS.get(device.type)
        if keys is None:
            return self._declined
        try:
            found = self._plans(*[_described(item, device, keys) for item in arguments])
            require(found)
            launches, passed_on = found
            with _devices.current([tensor]):
                sums = []
                for item in launches:
                    sums += self._run(item, arguments, device, results)
                if sums:
                    self._add_up(tuple(sums))
        except Unsuited:
            return self._declined
        for position, index in passed_on.items():
            results[position] = arguments[index]
        return (True, *results)

    def _run(self, item, arguments, device, results):
        """Gives the jobs that are left for `add_up`."""
        inputs = list(item.inputs)
        for place, index, strides in item.given:
            inputs[place] = (
                (arguments[index], *strides) if strides else arguments[index]
            )
        outputs, jobs = [None] * len(self.outputs), []
        for output in item.outputs:
            memory = results[output.position] = _allocate(output.memory, device)
            outputs[output.position] = (memory, *output.operand)
            if output.parts:
                result = results[output.position] = _allocate(output.result, device)
                jobs.append((memory, result, *output.parts, float(output.divisor)))
        kernel = getattr(_load(self.digest)[0], self.name)
        values = (*inputs, *outputs, item.sizes, *item.constants)
        self._attempt(launch, kernel, item.num_programs, values, item.num_warps)
        for output in item.outputs:
            if output.result and not output.parts:
                results[output.position] = _summed(results[output.position], output)
        return jobs

    def _add_up(self, jobs):
        kernel, length = _load(self.digest)[1], max(job[4] for job in jobs)
        rows, columns = (64, 32) if length > 1 else (2048, 1)
        self._attempt(launch, kernel, -(-length // columns), (jobs, rows, columns), 4)

    def _attempt(self, function, *arguments):
        """Triton needs a C compiler and a recent GPU, and ATen neither."""
        try:
            return function(*arguments)
        except Exception as error:
            if _IS_INTERPRETED and function is launch:
                raise
            self._has_failed = True
            message = (
                f"the kernel {self.name} cannot run, so ATen does its work: {error}"
            )
            warnings.warn(message, RuntimeWarning, stacklevel=1)
            raise Unsuited from error


def _summed(terms, output):
    total = terms.sum_to_size(output.summed)
    total = total if output.divisor == 1 else total / output.divisor
    total = total.to(output.result.dtype).contiguous()
    return torch.ops.aten._unsafe_view.default(total, output.result.shape)
