"""Real calls of ATen ops, recorded from the samples of PyTorch's own test suite."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from derivgen.verify.budget import threads
from derivgen.verify.inputs.cases import outline
from derivgen.verify.tensors import is_inexact

_DTYPES = (torch.float64, torch.complex128)
_MAX_ELEMENTS = 1000
_MAX_SAMPLES = 24
# An OpInfo is left after this many samples in a row that add no call.
_PATIENCE = 3


class RecordedCall(NamedTuple):
    """Tensors are detached and contiguous. Clone one before an op overwrites it."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]


def record_calls(
    names: Collection[str] | None = None, limit: int = 12, only_own: bool = False
) -> dict[str, list[RecordedCall]]:
    """Up to `limit` float64 and `limit` complex128 calls of each op, such as `add.Tensor`.

    Calls from an op's own OpInfo come first. `only_own` runs no other OpInfo, which is
    quick for a few names. Raises `ImportError` without `expecttest` and `numpy`.
    """
    with warnings.catch_warnings(), torch.random.fork_rng(devices=[]), threads(1):
        warnings.simplefilter("ignore")
        from torch.testing._internal.common_methods_invocations import op_db

        recorder = _Recorder(names, limit)
        for info in op_db:
            recorder.source = (info.aten_name or info.name).replace(".", "_")
            is_wanted = names is None or any(map(recorder.is_own, names))
            if is_wanted or (info.supports_autograd and not only_own):
                for dtype in _DTYPES:
                    if info.supports_dtype(dtype, "cpu"):
                        recorder.run_samples(info, dtype)
    return recorder.calls()


def _tensors(values: Iterable[Any]) -> Iterator[Tensor]:
    return (at for at in tree_leaves(list(values)) if isinstance(at, Tensor))


class _Recorder(TorchDispatchMode):
    def __init__(self, names: Collection[str] | None, limit: int) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.names = None if names is None else frozenset(names)
        self.limit = limit
        self.source = ""  # The running OpInfo's name.
        self.num_recorded = 0
        # By name, then by whether the call is another op's and whether it is complex.
        self.found: dict[str, dict[tuple[bool, bool], dict[Any, RecordedCall]]] = (
            defaultdict(lambda: defaultdict(dict))
        )

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def is_own(self, name: str) -> bool:
        return name.partition(".")[0].strip("_") in self.source

    def run_samples(self, info: Any, dtype: torch.dtype) -> None:
        torch.default_generator.manual_seed(0)
        # `sample_inputs` would also seed Python and NumPy, and search the stack.
        samples = info.sample_inputs_func(info, "cpu", dtype, info.supports_autograd)
        num_fruitless = 0
        differentiates = True
        for sample in islice(samples, _MAX_SAMPLES):
            num_before = self.num_recorded
            differentiates = self.run(info, sample, differentiates)
            self.run_variants(info, sample)
            num_fruitless = 0 if self.num_recorded > num_before else num_fruitless + 1
            if num_fruitless == _PATIENCE:
                break

    def run_variants(self, info: Any, sample: Any) -> None:
        """The sample in place, and with numbers for its tensors of no dimensions."""
        tensors = tree_map_only(Tensor, Tensor.detach, (sample.input, *sample.args))
        for function in filter(None, (info.op, info.inplace_variant)):
            for at in (None, *range(len(tensors))):
                values = list(tree_map_only(Tensor, Tensor.clone, tensors))
                if at is not None:
                    if not isinstance(values[at], Tensor) or values[at].dim():
                        continue
                    values[at] = values[at].item()
                elif function is info.op:
                    continue
                with suppress(Exception), self:  # Few ops take a number everywhere.
                    function(*values, **sample.kwargs)

    def run(self, info: Any, sample: Any, differentiates: bool) -> bool:
        """Whether differentiating the sample, twice, added a call."""
        arguments = [sample.input, sample.args, *sample.kwargs.values()]
        num_before = None
        # Some samples have no derivative, and the calls before the error still count.
        with suppress(RuntimeError, AssertionError), self:
            outputs = info.op(sample.input, *sample.args, **sample.kwargs)
            num_before = self.num_recorded
            for _ in range(2 if differentiates else 0):
                roots = _requiring_grad([outputs])
                if not roots:
                    break
                gradients = [
                    torch.randn(root.shape, dtype=root.dtype, requires_grad=True)
                    for root in roots
                ]
                arguments = _requiring_grad(arguments)
                outputs = torch.autograd.grad(
                    roots, arguments, gradients, create_graph=True, allow_unused=True
                )
                arguments += gradients
        return num_before is not None and self.num_recorded > num_before

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        name = func.__name__.removesuffix(".default")
        if self.names is not None and name not in self.names:
            return func(*args, **kwargs)
        tensors = list(_tensors((*args, *kwargs.values())))
        is_foreign = not self.is_own(name)
        is_complex = any(tensor.is_complex() for tensor in tensors)
        group = self.found[name][is_foreign, is_complex]
        capacity = self.limit * (1 if is_foreign else 3)
        is_wanted = len(group) < capacity and _are_usable(tensors)
        if not is_wanted or (key := outline([args, sorted(kwargs.items())])) in group:
            return func(*args, **kwargs)
        call = RecordedCall(*tree_map_only(Tensor, _copy, (tuple(args), kwargs)))
        result = func(*args, **kwargs)
        group[key] = call
        self.num_recorded += 1
        return result

    def calls(self) -> dict[str, list[RecordedCall]]:
        calls: dict[str, list[RecordedCall]] = defaultdict(list)
        for name, groups in sorted(self.found.items()):
            counts: Counter[bool] = Counter()
            for (_, is_complex), group in sorted(groups.items()):
                chosen = _spread(list(group.values()), self.limit - counts[is_complex])
                counts[is_complex] += len(chosen)
                calls[name] += chosen
        return {name: found for name, found in calls.items() if found}


def _spread(calls: list[RecordedCall], count: int) -> list[RecordedCall]:
    """Evenly spaced, since neighbouring samples differ in little."""
    if len(calls) <= count:
        return calls
    return [calls[index * len(calls) // count] for index in range(count)]


def _requiring_grad(values: list[Any]) -> list[Tensor]:
    return [tensor for tensor in _tensors(values) if tensor.requires_grad]


def _are_usable(tensors: list[Tensor]) -> bool:
    inexact = list(filter(is_inexact, tensors))
    return (
        bool(inexact)
        and all(item.dtype in _DTYPES for item in inexact)
        and all(
            item.layout == torch.strided
            and item.device.type == "cpu"
            and not item.is_nested
            and not item._is_zerotensor()
            and item.numel() <= _MAX_ELEMENTS
            for item in tensors
        )
    )


def _copy(tensor: Tensor) -> Tensor:
    copy = torch.empty(tensor.shape, dtype=tensor.dtype)
    return copy.copy_(tensor.detach())
