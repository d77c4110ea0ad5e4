"""Makes a failing case as small and as plain as it can be while it still fails."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import torch
from torch import Tensor

from derivgen.verify.inputs.cases import Case, inexact_of
from derivgen.verify.op import CheckedOp
from derivgen.verify.results import Failure
from derivgen.verify.trial import Trial

_MAX_ATTEMPTS = 120


def shrink(
    op: CheckedOp, case: Case, failure: Failure, fails: Callable[[Case], Failure | None]
) -> Failure:
    """`fails` gives the same kind of failure for another case, if that has one."""
    num_attempts = 0
    for step in (_fewer_tracked, _defaults, _smaller, _unit_gradients, _rounder):
        is_shrinking = True
        while is_shrinking:
            is_shrinking = False
            for candidate in step(op, case):
                num_attempts += 1
                if num_attempts > _MAX_ATTEMPTS:
                    return failure
                if found := fails(candidate):
                    case, failure, is_shrinking = candidate, found, True
                    break
    return failure


def _fewer_tracked(op: CheckedOp, case: Case) -> Iterator[Case]:
    tracked = Trial(op, case).tracked
    for key in tracked if len(tracked) > 1 else ():
        yield replace(case, frozen=case.frozen | (set(tracked) - {key}))


def _defaults(op: CheckedOp, case: Case) -> Iterator[Case]:
    for parameter in op.parameters:
        name, value = parameter.name, case.arguments[parameter.name]
        is_named = any(name in sample for sample in op.samples)
        is_default = (
            value is None if parameter.default is None else value == parameter.default
        )
        if parameter.has_default and not (is_named or is_default):
            yield case.with_arguments({name: parameter.default})


def _smaller(op: CheckedOp, case: Case) -> Iterator[Case]:
    # A user's kernel may count on the shapes of its samples. ATen's check theirs.
    if op.samples and not op.has_recorded_samples:
        return
    tensors = case.tensors
    sizes = {size for tensor in tensors.values() for size in tensor.shape if size > 1}
    for size in sorted(sizes, reverse=True):
        half, last = size // 2, size - 1
        cuts = (0, 1), (last, 1), (0, half), (half, size - half), (0, last), (1, last)
        for cut in dict.fromkeys(cuts):
            parts = {key: _narrowed(item, size, *cut) for key, item in tensors.items()}
            yield case.with_tensors(parts)
    rank = max(tensor.dim() for tensor in tensors.values())
    highest = [(key, item) for key, item in tensors.items() if item.dim() == rank]
    for dim in range(rank if rank > 1 else 0):
        if all(item.size(dim) == 1 for _, item in highest):
            yield case.with_tensors({key: item.squeeze(dim) for key, item in highest})
        elif all(item.size(dim) > 1 for _, item in highest):
            parts = {key: at.narrow(dim, 0, at.size(dim) - 1) for key, at in highest}
            yield case.with_tensors({key: at.contiguous() for key, at in parts.items()})


def _narrowed(tensor: Tensor, size: int, start: int, length: int) -> Tensor:
    """Dimensions of one size are cut alike, since the op may need them to match."""
    for dim in range(tensor.dim()):
        if tensor.size(dim) == size:
            tensor = tensor.narrow(dim, start, length)
    return tensor.contiguous()


def _unit_gradients(op: CheckedOp, case: Case) -> Iterator[Case]:
    if not case.has_unit_gradients:
        yield replace(case, has_unit_gradients=True)


def _rounder(op: CheckedOp, case: Case) -> Iterator[Case]:
    inexact = inexact_of(case.arguments)
    for decimals in (0, 1, 2, 4):
        rounded = {key: _rounded(item, decimals) for key, item in inexact.items()}
        if not all(rounded[key].equal(item) for key, item in inexact.items()):
            yield case.with_tensors(rounded)


def _rounded(tensor: Tensor, decimals: int) -> Tensor:
    """Never to zero, where the op may fail for another reason."""
    if tensor.is_complex():
        return torch.complex(
            _rounded(tensor.real, decimals), _rounded(tensor.imag, decimals)
        )
    rounded = tensor.round(decimals=decimals)
    return torch.where(rounded == 0, tensor.sign() * 10.0**-decimals, rounded)
