"""The time, the memory and the calls of a function of no arguments."""

import os
import statistics
import time
from collections.abc import Callable, Mapping
from itertools import accumulate
from typing import Any, NamedTuple

Step = Callable[[], object]


class Trace(NamedTuple):
    peak_bytes: int  # The most that the tensors which it makes take at once.
    aten_calls: list[str]  # The outermost ones that make or write a tensor.


def seconds_each(
    steps: Mapping[str, Step],
    num_rounds: int = 15,
    round_seconds: float = 0.01,
    clock: Callable[[], float] = time.perf_counter,
    wait: Step = lambda: None,
) -> dict[str, float]:
    """The median time of one call. The steps take turns, so that drift hits all alike.

    `wait` waits for a device. It runs between rounds, so the host runs ahead as in training.
    """

    def timed(step: Step, count: int, clock: Callable[[], float] = clock) -> float:
        wait()
        start = clock()
        for _ in range(count):
            step()
        wait()
        return (clock() - start) / count

    counts = {}
    for name, step in steps.items():
        step()
        # The least, since another program may take the core in any one.
        seconds = min(timed(step, 1, time.perf_counter) for _ in range(3))
        counts[name] = max(1, round(round_seconds / seconds))
    rounds = [
        {name: timed(step, counts[name]) for name, step in steps.items()}
        for _ in range(num_rounds)
    ]
    return {name: statistics.median(times[name] for times in rounds) for name in steps}


def trace(step: Step) -> Trace:
    from torch.autograd.profiler import profile

    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # Or it logs each start and stop.
    record: Any = profile(profile_memory=True)
    with record:
        step()
    changes = [at for at in record.kineto_results.events() if at.name() == "[memory]"]
    changes.sort(key=lambda event: event.start_ns())

    def is_aten(event: Any) -> bool:
        return event is not None and event.name.startswith("aten::")

    calls = [
        event.name.removeprefix("aten::")
        for event in filter(is_aten, record.function_events)
        if not is_aten(event.cpu_parent)
        if max(event.cpu_memory_usage, event.device_memory_usage) > 0
        or event.name.endswith("_")
    ]
    return Trace(max(accumulate(at.nbytes() for at in changes), default=0), calls)
