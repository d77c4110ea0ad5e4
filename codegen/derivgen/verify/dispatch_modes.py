"""Watches the calls that an op makes, down into kernels that are made of PyTorch ops."""

import math
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from derivgen.verify.tensors import is_inexact

_BUILT_IN = ("aten", "prim", "prims", "profiler")
_ALLOCATORS = ("empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided")
_THRESHOLDS = re.compile(
    r"eq|ne|[lg][te]|clamp(_min|_max)?|(max|min)imum|fmax|fmin|threshold|hardtanh"
    r"|(hard|soft)shrink|softplus|logit|(huber|smooth_l1)_loss|renorm"
)
_IGNORED_LABELS = ("ignore_index", "padding_idx")


class Watcher(TorchDispatchMode):
    """`built_in` gets each call of PyTorch's own ops, and `custom` each other one."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        backend = torch._C._dispatch_key_for_device(device.type)
        self.keys = torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, backend))

    def __init_subclass__(cls) -> None:
        """The base class would wrap `__torch_dispatch__`, which no subclass replaces."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Or it is imported, which takes seconds.

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        handle = self.built_in if func.namespace in _BUILT_IN else self.custom
        return handle(func, args, kwargs or {})

    def built_in(self, op: Any, args: Any, kwargs: Any) -> Any:
        return op(*args, **kwargs)

    def custom(self, op: Any, args: Any, kwargs: Any) -> Any:
        with self:
            return op.redispatch(self.keys, *args, **kwargs)


def name_of(op: Any) -> str:
    return str(op.__name__).partition(".")[0].rstrip("_")


def inexact_in(values: Any) -> list[Tensor]:
    leaves = tree_leaves(values)
    return [item for item in leaves if isinstance(item, Tensor) and is_inexact(item)]


class Threshold(NamedTuple):
    value: float
    operand: float  # The usual magnitude of what is compared with it.


class Thresholds(Watcher):
    """The constants that tensors are compared or clamped with."""

    def __init__(self, device: torch.device) -> None:
        super().__init__(device)
        self.floats: dict[float, Threshold] = {}
        self.labels: dict[int, None] = {}  # Those that integers are tested for.

    def built_in(self, op: Any, args: Any, kwargs: Any) -> Any:
        parameters = op._schema.arguments
        given = dict(zip((item.name for item in parameters), args, strict=False))
        name = name_of(op)
        for item in parameters:
            value = (given | kwargs).get(item.name, item.default_value)
            if item.name in _IGNORED_LABELS and type(value) is int:
                self.labels[value] = None
            elif _THRESHOLDS.fullmatch(name) and value is not args[0]:
                self._add(name, args[0], value, str(item.type))
        return op(*args, **kwargs)

    def _add(self, name: str, operand: Any, value: Any, type_name: str) -> None:
        if not isinstance(operand, Tensor) or not operand.numel():
            return
        if isinstance(value, Tensor) and not value.dim() and operand.dim():
            value = value.item()
        if type(value) not in (int, float) or type_name == "int":
            return
        if operand.is_floating_point():
            if 0 < abs(value) < 1e30:
                usual = float(operand.detach().abs().double().median())
                self.floats.setdefault(value, Threshold(value, usual))
        elif name in ("eq", "ne") and type(value) is int:
            self.labels[value] = None


class Overflows(Watcher):
    """The first function that makes an infinity of finite numbers."""

    first = ""

    def built_in(self, op: Any, args: Any, kwargs: Any) -> Any:
        operands = inexact_in([args, kwargs])
        is_finite = all(bool(item.isfinite().all()) for item in operands) and not any(
            isinstance(item, float) and math.isinf(item) for item in args
        )
        result = op(*args, **kwargs)
        name = name_of(op)
        is_suspect = operands and is_finite and name not in _ALLOCATORS
        if is_suspect and any(item.isinf().any() for item in inexact_in(result)):
            self.first = self.first or ("to" if name == "_to_copy" else name)
        return result


class Padding(Watcher):
    """Leaves room after each new tensor, in case a kernel takes it for a larger one.

    The room holds NaN, so that a result shows if it was read.
    """

    def __init__(self, device: torch.device, count: int) -> None:
        super().__init__(device)
        self.count = count

    def built_in(self, op: Any, args: Any, kwargs: Any) -> Any:
        result = op(*args, **kwargs)
        is_new = not any(item.alias_info for item in op._schema.returns)
        for item in tree_leaves(result) if is_new else ():
            if isinstance(item, Tensor) and item.untyped_storage().resizable():
                storage, width = item.untyped_storage(), item.element_size()
                end = storage.nbytes() // width
                storage.resize_(max(end + self.count, end << item.dim()) * width)
                room = item.new_empty(0).set_(storage)[end:]
                room.fill_(math.nan if is_inexact(item) else 0)
        return result


class _Zeroing(Watcher):
    def built_in(self, op: Any, args: Any, kwargs: Any) -> Any:
        result = op(*args, **kwargs)
        return result.zero_() if name_of(op) in _ALLOCATORS else result


@contextmanager
def deterministic(*, raises: bool) -> Iterator[None]:
    """`torch.use_deterministic_algorithms`, without its slow import of the compiler."""
    was_on = torch.are_deterministic_algorithms_enabled()
    only_warned = torch.is_deterministic_algorithms_warn_only_enabled()
    torch._C._set_deterministic_algorithms(True, warn_only=not raises)
    try:
        yield
    finally:
        torch._C._set_deterministic_algorithms(was_on, warn_only=only_warned)


@contextmanager
def _filling_numpy(name: str, value: float) -> Iterator[None]:
    numpy = sys.modules["numpy"]
    allocate = getattr(numpy, name)

    def filled(*args: Any, **kwargs: Any) -> Any:
        array = allocate(*args, **kwargs)
        if array.dtype.kind in "fc":
            array.fill(value)
        return array

    setattr(numpy, name, filled)
    try:
        yield
    finally:
        setattr(numpy, name, allocate)


@contextmanager
def new_memory(device: torch.device, *, is_nan: bool) -> Iterator[None]:
    """Fills what `empty` gives, in PyTorch and in NumPy, with NaN or else with zeros."""
    with ExitStack() as stack:
        stack.enter_context(deterministic(raises=False))  # PyTorch then fills in NaN.
        if not is_nan:
            stack.enter_context(_Zeroing(device))
        for name in ("empty", "empty_like") if "numpy" in sys.modules else ():
            stack.enter_context(_filling_numpy(name, math.nan if is_nan else 0))
        yield
