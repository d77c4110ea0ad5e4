"""Runs a region as kernels, if its arguments suit that.

They do not where a kernel would hide something, such as a call from autograd or from a
dispatch mode, or where no guard holds. The caller then makes ATen's calls one by one.

A back end has `device_types`, `has_kernels`, `takes_batches` and two methods. `load(call)` takes a
plan and gives its kernels, or None. `write(call, kernels, script)` adds the lines that launch them.
If it `has_patterns`, both take the numbers of `_patterns.py`.
"""

import contextlib
import functools
import warnings

import torch

from . import _internals
from ._formulas import Metadata
from ._host import DTYPES, Argument
from ._patterns import Trace, concrete, pattern_of
from ._plans import Call, Unsuited, require
from ._releases import private
from ._samples import Samples
from ._scripts import Script
from ._tracking import has_tangent

_Key = private("_C.DispatchKey")
_KeySet = private("_C.DispatchKeySet")
_keys_of = private("_C._dispatch_keys")
_is_excluded = private("_C._dispatch_tls_is_dispatch_key_excluded")
_included_keys = private("_C._dispatch_tls_local_include_set")
_is_profiling = private("_C._autograd._profiler_enabled")
_Record = private("_C._profiler._RecordFunctionFast")
_is_dynamo_compiling = torch.compiler.is_dynamo_compiling
_has_function_mode = _internals.has_function_mode
_num_dispatch_modes = _internals.num_dispatch_modes
_forward_ad = torch.autograd.forward_ad

_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)
_LISTS = (list, tuple, torch.Size)
_MAX_NUM_PLANS, _MAX_NUM_RECENT, _MAX_NUM_TRACES = 256, 8, 16


def _bits(*names):
    sets = (_KeySet(_internals._parse_dispatch_key(name)) for name in names)
    return functools.reduce(_KeySet.__or__, sets).raw_repr()


def _plain_keys(backend):
    """Those of a tensor whose memory is just its numbers."""
    return _bits(backend, "ADInplaceOrView", f"Autograd{backend}", f"Autocast{backend}")


_USUAL_KEYS = _bits("BackendSelect", "ADInplaceOrView")
_LAYER_KEYS = _bits(
    "FuncTorchDynamicLayerFrontMode",
    "FuncTorchDynamicLayerBackMode",
    "FuncTorchVmapMode",
)
_back_ends = set()  # Those of the package's regions.
# By type of device. ROCm's is "cuda" too.
PLAIN_KEYS = {"cpu": _plain_keys("CPU"), "cuda": _plain_keys("CUDA")}


class _Edge(tuple):
    """The sizes and the dtype that autograd expects of a gradient."""


def is_traced(tensor):
    """Whether it stands for a plain tensor while a graph is made."""
    return type(tensor).__name__ in ("FakeTensor", "FunctionalTensor")


def edges(*tensors):
    """So that a kernel can sum and cast each one's gradient."""
    return [_edge(tensor) for tensor in tensors]


def _edge(tensor):
    if not (type(tensor) in _PLAIN_TYPES or is_traced(tensor)) or tensor.is_nested:
        return None
    dtype = (
        getattr(tensor, "grad_dtype", tensor.dtype) if tensor.is_leaf else tensor.dtype
    )
    return _Edge((tensor.shape, None, dtype))


def runs_as_op(tensors, is_for_tangents, has_derivatives):
    """Whether a backward, or else the tangents, should run as one op over `tensors`.

    Only autograd and `torch.func` may be watching. That op has no tangents, and may have no
    derivatives at all.
    """
    if _is_dynamo_compiling() or _has_function_mode() or _num_dispatch_modes():
        return False
    tensors = [item for item in tensors if item is not None]
    layers = _internals.transform_names()
    plain = list(map(_internals.without_transforms, tensors))
    requires_grad = _internals.any_requires_grad(*plain)
    if is_for_tangents and not (layers or (requires_grad and torch.is_grad_enabled())):
        return False  # Nothing is in the way of the node's own kernels.
    device = plain[0].device.type
    if (
        _internals.num_tangent_levels() > is_for_tangents
        or "Functionalize" in layers
        or _included_keys().raw_repr() & ~(_USUAL_KEYS | _LAYER_KEYS)
        or not any(at.has_kernels and device in at.device_types for at in _back_ends)
        or not all(_is_plain(item, PLAIN_KEYS[device]) for item in plain)
    ):
        return False
    # The last backward of `torch.func.grad` records a graph that nothing can use.
    has_dead = any(_internals.unwrap_if_dead(item) is not item for item in tensors)
    is_last = not (is_for_tangents or has_dead or _internals.retains_graph())
    return has_derivatives or (not requires_grad and layers.count("Grad") <= is_last)


def _is_plain(tensor, keys):
    return type(tensor) in _PLAIN_TYPES and not _keys_of(tensor).raw_repr() & ~keys


def described(value, device, keys, num_batch_dims=0):
    """All that a plan may depend on: an `Argument`'s fields. Equal descriptions share a plan."""
    kind = type(value)
    if kind in _PLAIN_TYPES:
        require(_is_plain(value, keys) and value.device == device)
        if (value.requires_grad and torch.is_grad_enabled()) or has_tangent(value):
            require(_is_excluded(_Key.AutogradFunctionality))
        if not num_batch_dims:
            return value.shape, value.stride(), value.dtype
        pairs = (value.shape, value.stride())
        batch = tuple(item[:num_batch_dims] for item in pairs)
        return *(item[num_batch_dims:] for item in pairs), value.dtype, batch
    if value is None or kind in (bool, int, _Edge, torch.SymInt):
        return value
    if kind is float:
        return value.hex()  # It tells 0.0 from -0.0, and a NaN is equal to itself.
    if kind in _LISTS:
        require(all(type(item) in (int, torch.SymInt) for item in value))
        return (tuple(value),)
    if kind is Metadata:
        require(value.device == device and value.layout == torch.strided)
        return *described(value.sizes, device, keys), None, value.dtype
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


def _is_widening(device):
    return device.type == "cuda" and torch.is_autocast_enabled("cuda")


def settings_of(device):
    """Those of a `Call`."""
    return (
        _internals.is_common_autocast_enabled(),
        _is_widening(device),
        torch.are_deterministic_algorithms_enabled(),
    )


class _Plan:
    """What one kind of call runs."""

    def __init__(self, script, has_kernels):
        self.script = script
        self.has_kernels = has_kernels
        self.run = script.function()
        self.num_runs = 0


class Region:
    """Calling it gives whether its kernels ran, and then the outputs.

    `guards` has those of each back end. The first that holds plans the call.
    """

    def __init__(self, name, num_outputs, guards):
        self.name = name
        self.num_outputs = num_outputs
        self.guards = guards
        _back_ends.update(guards)
        self._declined = (False, *[None] * num_outputs)
        # It takes the region and the arguments, if a graph can hold kernels.
        self.in_trace = None
        self.forget_plans()

    def forget_plans(self):
        self.plans = functools.lru_cache(_MAX_NUM_PLANS, typed=True)(self._plan)
        self._traces = functools.lru_cache(_MAX_NUM_PLANS)(lambda *pattern: [])
        self._recent = ()  # Each runs a plan if the call is like an earlier one.

    def __call__(self, *arguments):
        if _is_dynamo_compiling() or _has_function_mode() or _num_dispatch_modes():
            if self.in_trace and not _is_dynamo_compiling():
                with contextlib.suppress(Unsuited):
                    return self.in_trace(self, arguments)
            return self._declined
        # `_recent` cannot see tangents, and makes no record.
        is_usual = _forward_ad._current_level < 0 and not _is_profiling()
        try:
            for repeat in self._recent if is_usual else ():
                if results := repeat(*arguments):
                    return results
            return self._call(arguments, is_usual)
        except Unsuited:
            return self._declined

    def _call(self, arguments, is_usual):
        # Any key that a thread has turned on may be watching, as `torch.func`'s do.
        if not (keys := _included_keys().raw_repr() & ~_USUAL_KEYS):
            return self._run(arguments, is_usual)
        require(not keys & ~_LAYER_KEYS)
        samples = Samples(arguments)
        has_run, *outputs = self._run(samples.arguments, False, len(samples.levels))
        return has_run, *map(samples.wrapped, outputs)

    def _run(self, arguments, is_usual, num_batch_dims=0):
        tensor = next((item for item in arguments if type(item) in _PLAIN_TYPES), None)
        require(tensor is not None)
        device = tensor.device
        serving = (at for at in self.guards if device.type in at.device_types)
        back_end = next((at for at in serving if at.has_kernels), None)
        require(back_end and (back_end.takes_batches or not num_batch_dims))
        keys = PLAIN_KEYS[device.type]
        plan = self.plans(
            back_end,
            device,
            torch.get_default_dtype(),
            *settings_of(device),
            *[described(item, device, keys, num_batch_dims) for item in arguments],
        )
        plan.num_runs += 1
        # Where more kinds of call take turns than `_recent` holds, this is seldom done.
        is_due = is_usual and plan.num_runs > 1 and plan.num_runs.bit_count() == 1
        if is_due and (repeat := plan.script.function_for(arguments)):
            self._recent = (repeat, *self._recent[: _MAX_NUM_RECENT - 1])
        require(plan.has_kernels)
        with _Record("derivgen::fused"):
            return plan.run(*arguments)

    def _plan(self, back_end, device, default_dtype, *descriptions):
        """The guards ask torch for the default dtype. Here it only tells plans apart."""
        numbers = []
        traces = back_end.has_patterns and self._traces(
            back_end, device, default_dtype, pattern_of(descriptions, numbers)
        )
        for follow, script, has_kernels in traces or ():
            if (constants := follow(*numbers)) is not None:
                return _Plan(script.having(constants), has_kernels)
        if traces is False or len(traces) >= _MAX_NUM_TRACES:
            return _Plan(*self._script(back_end, device, descriptions))
        trace = Trace()
        script, has_kernels = self._script(
            back_end, device, trace.described(descriptions)
        )
        constants = tuple(script.constants)
        traces.append((trace.function(constants), script, has_kernels))
        return _Plan(script.having(concrete(constants)), has_kernels)

    def _script(self, back_end, device, descriptions):
        """And whether it launches kernels."""
        settings, descriptions = descriptions[:3], descriptions[3:]
        attempt = functools.partial(self.attempt, back_end)
        script = Script(len(descriptions), device, attempt)
        call = self.planned(back_end, settings, descriptions)
        kernels = call and attempt(back_end.load, call)
        if kernels is None:
            script.lines.append(f"return {self._declined}")
        else:
            script.write(call, functools.partial(back_end.write, call, kernels))
        return script, kernels is not None

    def planned(self, back_end, settings, descriptions, launches=True):
        """By the first guard that holds. With no `launches`, sizes may be symbolic."""
        for guard in self.guards.get(back_end, ()):
            # Arithmetic that fails in a guard, such as a division by zero, is left to ATen.
            with contextlib.suppress(Unsuited, ArithmeticError, ValueError):
                arguments = list(map(_argument, descriptions))
                call = Call(arguments, self.num_outputs, *settings)
                call.plans_launches = launches
                if guard(call):
                    return call
        return None

    def attempt(self, back_end, function, *arguments):
        """Kernels may need a compiler or a recent GPU, and ATen needs neither."""
        try:
            return function(*arguments)
        except Exception as error:
            self.guards = {at: own for at, own in self.guards.items() if at != back_end}
            self.forget_plans()
            message = (
                f"the kernel {self.name} cannot run, so ATen does its work: {error}"
            )
            warnings.warn(message, RuntimeWarning, stacklevel=1)
            raise Unsuited from error
