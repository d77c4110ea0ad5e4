"""The process that runs the user's kernels, so that a crash costs only one op.

It reads a `Job` and then one `Entry` at a time from standard input. For the job it
answers None or a `UsageError`. For an entry it sends a string for each step, then a
`Report`.
"""

from __future__ import annotations

import faulthandler
import os
import pickle
import signal
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any, BinaryIO

import torch

from derivgen.errors import UsageError
from derivgen.verify.examination import examine
from derivgen.verify.jobs import Entry
from derivgen.verify.loading import InvalidSource, Library
from derivgen.verify.results import Report, all_skipped
from derivgen.verify.subject import Arguments

_PULSE_SECONDS = 0.1


class _Channel:
    def __init__(self, stream: BinaryIO) -> None:
        self.stream = stream
        self.step = ""
        self.sent_at = 0.0

    def send(self, message: object) -> None:
        self.stream.write(pickle.dumps(message))
        self.stream.flush()
        self.sent_at = time.monotonic()

    def announce(self, step: str) -> None:
        self.step = step
        self.send(step)

    def pulsing(
        self, function: Callable[[Arguments], Any]
    ) -> Callable[[Arguments], Any]:
        """So that the time limit is on one call, however many a step makes."""

        def wrapped(arguments: Arguments) -> Any:
            if time.monotonic() - self.sent_at > _PULSE_SECONDS:
                self.send(self.step)
            return function(arguments)

        return wrapped


def _report(library: Library, entry: Entry, channel: _Channel) -> Report:
    try:
        subject = library.subject(entry)
    except InvalidSource as error:
        return Report(entry.schema.full_name, all_skipped(str(error)), [error.failure])
    function = channel.pulsing(subject.function)
    report = examine(replace(subject, function=function, announce=channel.announce))
    # After a fault on an accelerator every later call fails, so this process must end.
    torch.zeros(1, device=library.device).item()
    return report


def main() -> None:
    # Whatever a kernel prints or reads must stay out of the messages.
    requests = os.fdopen(os.dup(0), "rb")
    channel = _Channel(os.fdopen(os.dup(1), "wb"))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent ends this process.
    faulthandler.enable()
    torch.set_num_threads(1)  # On tensors this small, a pool of threads only waits.
    try:
        library = Library(pickle.load(requests))
    except UsageError as error:
        channel.send(error)
        return
    channel.send(None)
    while requests.peek(1):
        channel.send(_report(library, pickle.load(requests), channel))


if __name__ == "__main__":
    main()
