"""Calls of ATen's functions, composites included, taken from PyTorch's OpInfo samples."""

import os
import warnings
from collections import defaultdict
from contextlib import suppress
from functools import cache, partial
from itertools import islice, product
from pathlib import Path

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from tests.ops.extra_calls import extra_calls
from tests.support.libraries import OUTPUT

DTYPES = (torch.float64, torch.complex128)
_MAX_ELEMENTS = 1300
_MAX_SAMPLES = 150  # Of each OpInfo and dtype.
_MAX_DIFFERENTIATED = 12
_MAX_FOREIGN = 8


def builtin(name):
    """ATen's overload for a name such as `add.Tensor`."""
    base, _, overload = name.partition(".")
    return getattr(getattr(torch.ops.aten, base), overload or "default")


def is_inexact(value):
    return torch.is_tensor(value) and (value.is_floating_point() or value.is_complex())


def has_complex(values):
    return any(item.is_complex() for item in filter(is_inexact, tree_leaves(values)))


def has_elements(call):
    sizes = [item.numel() for item in filter(is_inexact, tree_leaves(call))]
    return min(sizes, default=0) > 0 and max(sizes) > 1


def _is_usable(tensors):
    inexact = list(filter(is_inexact, tensors))
    return (
        inexact
        and all(item.dtype in DTYPES for item in inexact)
        and all(
            item.layout == torch.strided
            and item.device.type == "cpu"
            and not (item.is_nested or item._is_zerotensor())
            and item.numel() <= _MAX_ELEMENTS
            for item in tensors
        )
        # PyTorch masks with the lowest number, where a difference has no digit left.
        and not any((item == torch.finfo(item.dtype).min).any() for item in inexact)
    )


def _copy(tensor):
    with torch.inference_mode(False):
        return torch.empty(tensor.shape, dtype=tensor.dtype).copy_(tensor.detach())


class _Recorder(TorchDispatchMode):
    """Keeps every call that an OpInfo makes of its own function, and a few of others."""

    def __init__(self):
        super().__init__()
        self.source = ""
        self.calls = defaultdict(list)
        self.num_foreign = defaultdict(int)
        self.sees_composites = False

    @classmethod
    def _should_skip_dynamo(cls):
        return False

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        name = func.__name__.removesuffix(".default")
        tensors = list(filter(torch.is_tensor, tree_leaves((args, kwargs))))
        key = name, has_complex(tensors)
        base = name.partition(".")[0].strip("_")
        is_own = self.sees_composites and (base in self.source or self.source in base)
        call = None
        if (is_own or self.num_foreign[key] < _MAX_FOREIGN) and _is_usable(tensors):
            self.num_foreign[key] += not is_own
            names = [item.name for item in func._schema.arguments]
            call = dict(zip(names, args, strict=False)) | kwargs
            call = tree_map_only(torch.Tensor, _copy, call)
        result = func(*args, **kwargs)
        if call and "generator" not in call:
            self.calls[name].append(call)
        return result

    def run(self, function, differentiates=True):
        # Without autograd, a composite reaches this mode whole.
        self.sees_composites = True
        with suppress(Exception), torch.inference_mode(), self:
            function()
        self.sees_composites = False
        if differentiates:
            with suppress(Exception), self:
                outputs = filter(is_inexact, tree_leaves(function()))
                roots = [item for item in outputs if item.requires_grad]
                torch.autograd.backward(roots, list(map(torch.randn_like, roots)))


def _record():
    from torch.testing._internal.common_methods_invocations import op_db

    recorder = _Recorder()
    for info, dtype in product(op_db, DTYPES):
        if info.supports_dtype(dtype, "cpu"):
            recorder.source = info.name.removeprefix("nn.functional.").replace(".", "_")
            torch.manual_seed(0)
            samples = info.sample_inputs_func(
                info, "cpu", dtype, info.supports_autograd
            )
            for number, sample in enumerate(islice(samples, _MAX_SAMPLES)):
                function = partial(info.op, sample.input, *sample.args, **sample.kwargs)
                recorder.run(function, number < _MAX_DIFFERENTIATED)
    extra = _Recorder()
    for dtype in DTYPES:
        for function, *arguments in extra_calls(dtype):
            extra.run(partial(function, *arguments))
    return dict(recorder.calls), dict(extra.calls)


@cache
def _recorded():
    """OpInfo's calls and our own, by overload. Each has its arguments by name."""
    path = OUTPUT / "opinfo_calls.pickle"
    sources = Path(__file__), Path(__file__).with_name("extra_calls.py")
    if not path.exists() or path.stat().st_mtime < max(map(os.path.getmtime, sources)):
        with (
            warnings.catch_warnings(action="ignore"),
            torch.random.fork_rng(devices=[]),
        ):
            calls = _record()
        path.parent.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_suffix(f".{os.getpid()}")
        torch.save(calls, unfinished, pickle_protocol=4)
        unfinished.replace(path)
    return torch.load(path, weights_only=False)


def _as_type(value, type_name):
    """A number as a tensor, or the reverse, where an overload wants the other."""
    if type_name in ("Tensor", "Optional[Tensor]") and isinstance(
        value, float | complex | int
    ):
        return torch.tensor(value, dtype=DTYPES[isinstance(value, complex)])
    if "number" in type_name and torch.is_tensor(value) and value.numel():
        return value.flatten()[0].item()
    return value


def _fitted(call, schema):
    """`call` as the arguments of another overload or alias, or None."""
    types = {item.name: str(item.type) for item in schema.arguments}
    if not set(call) <= set(types):
        return None
    return {name: _as_type(value, types[name]) for name, value in call.items()}


def run(function, schema, call):
    positional = [item for item in schema.arguments if not item.kwarg_only]
    keywords = {item.name for item in schema.arguments if item.kwarg_only}
    return function(
        *[call.get(item.name, item.default_value) for item in positional],
        **{name: value for name, value in call.items() if name in keywords},
    )


def _is_accepted(function, call):
    try:
        with warnings.catch_warnings(action="ignore"):
            run(function, function._schema, tree_map_only(torch.Tensor, _copy, call))
    except (RuntimeError, IndexError, ValueError, TypeError):
        return False
    return any(map(is_inexact, tree_leaves(call)))


def spread(calls, limit):
    """Evenly spaced, since neighbouring samples differ in little."""
    if limit is None or len(calls) <= limit:
        return calls
    return [calls[index * len(calls) // limit] for index in range(limit)]


def _few(calls, limit):
    """Empty samples recur at even steps, so a spread alone may hold no other."""
    chosen = spread(calls, limit)
    if any(map(has_elements, chosen)):
        return chosen
    return chosen + spread(list(filter(has_elements, calls)), 1)


def calls_of(name, relatives=(), limit=None):
    """Our own calls, and about `limit` real and `limit` complex ones of OpInfo's.

    An overload with few borrows those of its siblings and of `relatives`.
    """
    function, (recorded, extra) = builtin(name), _recorded()
    bases = [other.partition(".")[0] for other in (name, *relatives)]
    siblings = [other for other in recorded if other.partition(".")[0] in bases]
    found = {False: [], True: []}
    for source in dict.fromkeys([name, *siblings]):
        if source != name and len(found[False]) >= 5:
            break
        for call in recorded.get(source, ()):
            call = _fitted(call, function._schema)
            if call and (source == name or _is_accepted(function, call)):
                found[has_complex(call)].append(call)
    chosen = [call for calls in found.values() for call in _few(calls, limit)]
    chosen += [_fitted(call, function._schema) for call in extra.get(name, ())[:limit]]
    return [call for call in chosen if _is_accepted(function, call)]
