"""Chooses the dtypes that an op is checked in, and its first cases in each."""

from collections.abc import Iterator
from typing import NamedTuple

import torch

from derivgen.verify.inputs.cases import Case, outline
from derivgen.verify.inputs.drawing import NOT_FINITE, Drawer
from derivgen.verify.inputs.variations import Base, Variations
from derivgen.verify.op import Arguments, CheckedOp
from derivgen.verify.results import Failure, Place

_DTYPES = (torch.float64, torch.float32, torch.float16, torch.bfloat16)


class Start(NamedTuple):
    drawer: Drawer
    bases: list[Base]
    rejected: list[Failure]  # One for each sample that the op does not take.


def _base(drawer: Drawer, sample: Arguments) -> Base | None:
    fallback = None
    for given, floating in drawer.readings(sample):
        drawer.rejection = ""
        for case in drawer.complete(given, limit=1):
            if not floating or drawer.has_gradients(case, floating):
                return Base(case, given)
            fallback = fallback or Base(case, given)
    return fallback


def _start(op: CheckedOp, dtype: torch.dtype | None, limit: int | None = None) -> Start:
    drawer = Drawer(op, dtype)
    if not op.samples:
        cases = drawer.complete({}, limit)
        if not cases and op.supports_complex and dtype == torch.float64:
            rejection, drawer = drawer.rejection, Drawer(op, dtype, is_complex=True)
            cases, drawer.rejection = drawer.complete({}, limit), rejection
        return Start(drawer, [Base(case) for case in cases], [])
    start = Start(drawer, [], [])
    for number, sample in enumerate(op.samples):
        if base := _base(drawer, sample):
            start.bases.append(base)
        elif not op.has_recorded_samples:
            place, inputs = Place("sample", str(number)), outline(sample)
            if drawer.rejection == NOT_FINITE:  # It may be right, as a mask of -inf is.
                summary = "the op is not finite on this sample, so it is not checked"
                failure = Failure("unverified-op", place, summary, is_warning=True)
            else:
                summary = "the op does not take this sample"
                failure = Failure(
                    "invalid-sample", place, summary, drawer.rejection, inputs
                )
            start.rejected.append(failure)
    return start


def has_dtype(device: torch.device, dtype: torch.dtype | None) -> bool:
    try:
        torch.empty(0, dtype=dtype, device=device)
    except (RuntimeError, TypeError):  # Some accelerators have no float64.
        return False
    return True


def dtypes_of(op: CheckedOp) -> list[torch.dtype]:
    """The most precise first."""
    listed = (dtype for dtype in _DTYPES if not op.dtypes or dtype in op.dtypes)
    return [dtype for dtype in listed if has_dtype(op.device, dtype)]


def find_starts(op: CheckedOp) -> list[Start]:
    """The most precise dtype that works and, with a reference, each lower one too.

    If none works, the one start has no bases.
    """
    found: list[Start] = []
    fallbacks: list[Start] = []
    # None leaves each tensor of a sample as it is, for a kernel that mixes dtypes.
    for dtype in (*dtypes_of(op), *[None] * bool(op.samples)):
        # ATen's kernels have float64 if they have anything that could be checked.
        if (found and not (op.reference and dtype)) or (fallbacks and op.original):
            break
        start = _start(op, dtype, 3 if found else None)
        # Without a reference, a spec's backward has to take whatever its forward does.
        may_be_narrower = op.reference or not op.is_generated
        is_usable = start.bases and not start.rejected
        if is_usable and (
            not may_be_narrower or start.drawer.differentiates(start.bases[0].case)
        ):
            found.append(start)
        else:
            fallbacks.append(start)
    if found:
        return found

    # What is wrong with a sample shows best in a dtype that the op does have.
    def merit(start: Start) -> tuple[int, bool]:
        return len(start.bases), "float" not in start.drawer.rejection.lower()

    return [max(fallbacks, key=merit)]


def cases_of(starts: list[Start]) -> Iterator[Case]:
    first, *lower = starts
    yield from Variations(first.drawer, first.bases)
    for start in lower:
        drawn = (start.drawer.redrawn(base.case) for base in start.bases)
        yield from filter(None, drawn)
