"""Runs a region as Triton kernels, if its arguments suit that.

They do not where a kernel would hide something, such as a call from autograd or from a
dispatch mode, or where no guard holds. The caller then makes ATen's calls one by one.
"""

import contextlib
import functools
import importlib
import operator
import os
import re
import warnings

import torch

from . import _devices, _internals
from ._formulas import Metadata
from ._releases import private
from ._tracking import has_tangent
from ._triton_host import DTYPES, Argument
from ._triton_plans import Call, Constant, Unsuited, add_up, require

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


def _plain_keys(backend):
    """The bits of a tensor whose memory is just its numbers."""
    names = backend, "ADInplaceOrView", f"Autograd{backend}", f"Autocast{backend}"
    sets = (_KeySet(_internals._parse_dispatch_key(name)) for name in names)
    return functools.reduce(_KeySet.__or__, sets).raw_repr()


# By type of device. ROCm's is "cuda" too.
PLAIN_KEYS = {"cuda": _plain_keys("CUDA")}
if _IS_INTERPRETED:
    PLAIN_KEYS["cpu"] = _plain_keys("CPU")


class _Edge(tuple):
    """The sizes and the dtype that autograd expects of a gradient."""


def edges(*tensors):
    """So that a kernel can sum and cast each one's gradient."""
    return [_edge(tensor) for tensor in tensors]


def _edge(tensor):
    if type(tensor) not in _PLAIN_TYPES or tensor.is_nested:
        return None
    dtype = (
        getattr(tensor, "grad_dtype", tensor.dtype) if tensor.is_leaf else tensor.dtype
    )
    return _Edge((tensor.shape, None, dtype))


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


def _is_watched():
    return (
        torch.compiler.is_dynamo_compiling()
        or _internals.is_transforming()
        or _num_dispatch_modes()
        or _internals.has_function_mode()
        or _is_jit_tracing()
    )


def _described(value, device, keys):
    """All that a plan may depend on: an `Argument`'s fields. Equal descriptions share a plan."""
    kind = type(value)
    if kind in _PLAIN_TYPES:
        require(not _keys_of(value).raw_repr() & ~keys and value.device == device)
        if (value.requires_grad and torch.is_grad_enabled()) or has_tangent(value):
            require(_is_excluded(_Key.AutogradFunctionality))
        return value.shape, value.stride(), value.dtype
    if value is None or kind in (bool, int, _Edge):
        return value
    if kind is float:
        return value.hex()  # It tells 0.0 from -0.0, and a NaN is equal to itself.
    if kind in _LISTS:
        require(all(type(item) is int for item in value))
        return (tuple(value),)
    if kind is Metadata:
        require(value.device == device and value.layout == torch.strided)
        return *_described(value.sizes, device, keys), None, value.dtype
    if kind is torch.dtype:
        return (), None, value
    # As a flag, a device or a layout says whether it is that of the kernel.
    require(kind in (torch.device, torch.layout))
    return value in (device, torch.strided)


def _argument(description):
    if description is None:
        return Argument(is_present=False)
    if not isinstance(description, tuple):
        is_real = type(description) is str
        return Argument(number=float.fromhex(description) if is_real else description)
    argument = Argument(tuple(description[0]), *description[1:])
    require(argument.dtype is None or argument.dtype in DTYPES)
    return argument


def launch(kernel, num_programs, arguments, num_warps):
    """On the current stream. Nothing here waits for the device."""
    if not _IS_INTERPRETED:
        kernel[(num_programs,)](*arguments, num_warps=num_warps, **_options())
        return
    import numpy

    with numpy.errstate(all="ignore"):
        kernel[(num_programs,)](*arguments)


class _Plan:
    """A `Call` that is ready to repeat. Its tensors are numbered: the arguments, and then its own."""

    def __init__(self, call, kernels, device):
        self._places = {item: place for place, item in enumerate(call.arguments)}
        self._device, self._makers, self._launches = device, [], []
        for name, num_programs, num_warps, operands in call.launches:
            holes = [
                (at, self._getter(item))
                for at, item in enumerate(operands)
                if _has_tensor(item)
            ]
            fixed = list(map(_in_triton, operands))
            self._launches.append(
                (kernels[name], num_programs, num_warps, fixed, holes)
            )
        self._outputs = [self._getter(item) for item in call.outputs]

    def _getter(self, item):
        """From the list of tensors to an operand."""
        if type(item) is tuple:
            getters = list(map(self._getter, item))
            return lambda tensors: tuple([get(tensors) for get in getters])
        if not isinstance(item, Argument):
            value = _in_triton(item)
            return lambda tensors: value
        if item not in self._places:
            self._makers.append(self._maker(item))
            self._places[item] = len(self._places)
        return operator.itemgetter(self._places[item])

    def _maker(self, memory):
        sizes, strides, dtype, start = (
            memory.sizes,
            memory.strides,
            memory.dtype,
            memory.start,
        )
        if memory.source:
            source = self._getter(memory.source)
            return lambda tensors: source(tensors).detach().contiguous()
        empty = functools.partial(
            torch.empty_strided, sizes, strides, dtype=dtype, device=self._device
        )
        return lambda tensors: empty() if start is None else empty().fill_(start)

    def run(self, arguments, attempt):
        tensors = list(arguments)
        for make in self._makers:
            tensors.append(make(tensors))
        for kernel, num_programs, num_warps, fixed, holes in self._launches:
            operands = fixed.copy()
            for place, get in holes:
                operands[place] = get(tensors)
            attempt(launch, kernel, num_programs, operands, num_warps)
        return (True, *[get(tensors) for get in self._outputs])


def _has_tensor(operand):
    is_tuple = type(operand) is tuple
    return any(map(_has_tensor, operand)) if is_tuple else isinstance(operand, Argument)


def _in_triton(operand):
    import triton.language as tl

    if type(operand) is tuple:
        return tuple(map(_in_triton, operand))
    if type(operand) is torch.dtype:
        return getattr(tl, str(operand).removeprefix("torch."))
    return tl.constexpr(operand.value) if type(operand) is Constant else operand


class Region:
    """Calling it gives whether its kernels ran, and then the outputs.

    The first of `guards` that holds plans the call. The kernels are imported late, so `digest`
    tells whether they are still those that the guards were written for.
    """

    def __init__(self, name, digest, num_outputs, *guards):
        self.name = name
        self.digest = digest
        self.num_outputs = num_outputs
        self.guards = guards
        self._declined = (False, *[None] * num_outputs)
        self._has_failed = False
        self._plans = functools.lru_cache(256, typed=True)(self._plan)

    def _plan(self, device, default_dtype, is_autocast, is_deterministic, *described):
        """The guards ask torch for the default dtype. Here it only tells plans apart."""
        for guard in self.guards:
            # Arithmetic that fails in a guard, such as a division by zero, is left to ATen.
            with contextlib.suppress(Unsuited, ArithmeticError, ValueError):
                arguments = list(map(_argument, described))
                call = Call(arguments, self.num_outputs, is_autocast, is_deterministic)
                if guard(call):
                    add_up(call, call.outputs)
                    break
        else:
            return None
        kernels = self._attempt(_load, self.digest)
        return kernels and _Plan(call, kernels, device)

    def __call__(self, *arguments):
        if self._has_failed or _is_watched():
            return self._declined
        tensor = next((item for item in arguments if type(item) in _PLAIN_TYPES), None)
        if tensor is None:
            return self._declined
        device = tensor.device
        keys = PLAIN_KEYS.get(device.type)
        if keys is None:
            return self._declined
        try:
            plan = self._plans(
                device,
                torch.get_default_dtype(),
                _internals.is_common_autocast_enabled(),
                torch.are_deterministic_algorithms_enabled(),
                *[_described(item, device, keys) for item in arguments],
            )
            require(plan)
            with _devices.current([tensor]):
                return plan.run(arguments, self._attempt)
        except Unsuited:
            return self._declined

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
