"""Shares work among copies of this process, which start with all that it has worked out."""

import gc
import os
import pickle
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import IO, Any, TypeAlias

Task: TypeAlias = Callable[[], Any]
Runner: TypeAlias = Callable[[Sequence[Task]], list[Any]]
_MAX_PROCESSES = 8


def in_turn(tasks: Sequence[Task]) -> list[Any]:
    results = []
    for task in tasks:
        results.append(task())
        # The collector is paused. This searches only what the task made, mostly garbage.
        gc.collect(0)
    return results


def in_parallel(tasks: Sequence[Task]) -> list[Any]:
    """Only for a process with no other threads. The first task runs in it."""
    num_cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else 1
    count = min(len(tasks), num_cores, _MAX_PROCESSES) or 1
    results: list[Any] = [None] * len(tasks)
    with ExitStack() as stack:
        pipes = {at: _start(tasks[at::count], stack) for at in range(1, count)}
        results[::count] = in_turn(tasks[::count])
        for at, pipe in pipes.items():
            try:
                results[at::count] = pickle.load(pipe)
            except (EOFError, pickle.UnpicklingError):
                # Here the same error comes with its traceback.
                results[at::count] = in_turn(tasks[at::count])
    return results


def _start(tasks: Sequence[Task], stack: ExitStack) -> IO[bytes]:
    reader, writer = os.pipe()
    if not (child := os.fork()):
        try:
            os.close(reader)
            with open(writer, "wb") as pipe:
                pickle.dump(in_turn(tasks), pipe)
        finally:
            os._exit(0)
    os.close(writer)
    stack.callback(os.waitpid, child, 0)
    stack.callback(os.kill, child, signal.SIGKILL)
    return stack.enter_context(open(reader, "rb"))
