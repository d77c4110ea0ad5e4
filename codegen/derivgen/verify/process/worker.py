"""The process that runs the user's kernels, so that a crash costs only one op.

It reads a `Job` and then one `Entry` at a time from standard input. For the job it
answers None or a `UsageError`. For an entry it sends None now and then to show that it
lives, a `Checkpoint` before each deeper check, and then a `Report`.
"""

import faulthandler
import os
import pickle
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from queue import SimpleQueue
from threading import Thread
from typing import Any, BinaryIO

import torch

from derivgen.errors import UsageError
from derivgen.verify.process.jobs import Entry
from derivgen.verify.process.loading import InvalidSource, Library
from derivgen.verify.results import Outcome, Report, all_skipped, unverified
from derivgen.verify.runner import examine

_PULSE_SECONDS = 0.1


def _send(answers: BinaryIO, message: object) -> None:
    answers.write(pickle.dumps(message))
    answers.flush()


def _pulse(answers: BinaryIO) -> Callable[[], None]:
    """So that the time limit is on one call of the op, however many a check makes."""
    due = 0.0

    def pulse() -> None:
        nonlocal due
        if time.monotonic() >= due:
            _send(answers, None)
            due = time.monotonic() + _PULSE_SECONDS

    return pulse


def _unused_variants(entry: Entry, device: torch.device) -> dict[str, Outcome]:
    own = f"Autograd{torch._C._dispatch_key_for_device(device.type)}"
    used = own if own in entry.dispatch_keys else "Default"
    names = ", ".join(f"`{key}`" for key in entry.dispatch_keys if key != used)
    reason = f"the formulas for {names} do not run on `{device.type}`; see `--device`"
    return {"dispatch": Outcome("skipped", reason)} if names else {}


def _is_elsewhere(entry: Entry, device: torch.device) -> bool:
    """Whether ATen has a formula for the op, and yet makes it of other ops here."""
    has_kernel = partial(
        torch._C._dispatch_has_kernel_for_dispatch_key,
        f"aten::{entry.name}",
    )
    with suppress(RuntimeError):  # This release lacks the op, as its first call says.
        return (
            has_kernel("Autograd")
            and has_kernel("CompositeImplicitAutograd")
            and not has_kernel(torch._C._dispatch_key_for_device(device.type))
        )
    return False


def _report(
    library: Library, entry: Entry, answers: BinaryIO, announce: Callable[[str], None]
) -> Report:
    if entry.is_twin and not entry.samples and _is_elsewhere(entry, library.device):
        reason = f"ATen has this formula's kernel only for other devices than `{library.device.type}`"
        return unverified(entry.name, reason, "see `--device`")
    announce("its samples")
    try:
        op = library.checked_op(entry)
    except InvalidSource as error:
        return Report(entry.name, all_skipped(str(error)), [error.failure])
    checkpoint = partial(_send, answers)
    report = examine(
        replace(op, announce=announce, pulse=_pulse(answers), checkpoint=checkpoint)
    )
    report.outcomes |= _unused_variants(entry, library.device)
    # After a fault on an accelerator every later call fails, so this process must end.
    torch.zeros(1, device=library.device).item()
    return report


def _read_requests(stream: BinaryIO, requests: SimpleQueue[Any]) -> None:
    with suppress(EOFError):
        while True:
            requests.put(pickle.load(stream))
    os._exit(0)  # The parent is gone, and a kernel that hangs must not outlive it.


def main() -> None:
    # Whatever a kernel prints or reads must stay out of the messages.
    questions, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent ends this process.
    faulthandler.enable(all_threads=False)
    torch.set_num_threads(1)  # On tensors this small, a pool of threads only waits.
    requests: SimpleQueue[Any] = SimpleQueue()
    Thread(target=_read_requests, args=(questions, requests), daemon=True).start()
    job = requests.get()
    try:
        library = Library(job)
    except UsageError as error:
        _send(answers, error)
        return
    with open(job.step_file, "wb", buffering=0) as steps:

        def announce(step: str) -> None:
            steps.seek(0)
            steps.write(step.encode(errors="replace") + b"\0")

        _send(answers, None)
        while True:
            _send(answers, _report(library, requests.get(), answers, announce))


if __name__ == "__main__":
    main()
