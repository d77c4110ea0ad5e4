"""Limits on what an enlarged input may cost. A right formula may be quadratic."""

import math
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch

MAX_ELEMENTS = 2**22  # Of one tensor.
MAX_BYTES = 2**30
MAX_SECONDS_PER_OP = 25.0  # Of CPU time, as the next.
_MAX_SECONDS_AHEAD = 16.0
_NO_MEMORY = re.compile(r"allocate|out of memory|MemoryError|bad_alloc", re.IGNORECASE)


def is_out_of_memory(message: str) -> bool:
    return bool(_NO_MEMORY.search(message))


def may_double(seconds: Sequence[float]) -> bool:
    """From what each size so far took. The faster the cost grows, the sooner it stops."""
    last, earlier = seconds[-1], max(seconds[:-2], default=seconds[0])
    growth = min(max(math.sqrt(last / max(earlier, 1e-3)), 2), 8)
    return last < 0.5 or last * growth**2 <= _MAX_SECONDS_AHEAD


@contextmanager
def threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def limited_memory(device: torch.device) -> Iterator[None]:
    """An allocation past `MAX_BYTES` more raises, as it does on a full accelerator."""
    if sys.platform != "linux" or device.type != "cpu":
        yield
        return
    import resource

    num_pages = int(Path("/proc/self/statm").read_text().split()[5])
    limit = num_pages * resource.getpagesize() + MAX_BYTES
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    if soft != resource.RLIM_INFINITY:
        limit = min(limit, soft)
    # OpenMP ends the process if it cannot allocate the stack of a new thread.
    with threads(1):
        resource.setrlimit(resource.RLIMIT_DATA, (limit, hard))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_DATA, (soft, hard))
