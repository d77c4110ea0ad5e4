"""Keeps a worker process going, and turns its death or its silence into a failure."""

import os
import pickle
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from queue import Empty, SimpleQueue
from threading import Thread
from typing import IO

from derivgen.errors import UsageError
from derivgen.verify.process.jobs import Entry, Job
from derivgen.verify.results import (
    ENTRY,
    FORWARD,
    Checkpoint,
    Failure,
    Outcome,
    Report,
    all_skipped,
    unverified,
)

# Importing torch, the user's modules or PyTorch's samples is slow, and no kernel's fault.
_LOADING_SECONDS = 300.0
_ENDED = object()
_SILENT = object()


def _forward_messages(stream: IO[bytes], messages: SimpleQueue[object]) -> None:
    with stream, suppress(EOFError, pickle.UnpicklingError):
        while True:
            messages.put(pickle.load(stream))
    messages.put(_ENDED)


class _Worker:
    def __init__(self) -> None:
        self.process = subprocess.Popen(
            # -P: a file of the user's must not stand in for a module that derivgen imports.
            [sys.executable, "-P", "-m", "derivgen.verify.process.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            # ATen would repeat a warning about an odd input for each of many calls.
            env={"TORCH_CPP_LOG_LEVEL": "ERROR", **os.environ},
        )
        self.messages: SimpleQueue[object] = SimpleQueue()
        Thread(
            target=_forward_messages,
            args=(self.process.stdout, self.messages),
            daemon=True,
        ).start()

    def send(self, message: object) -> None:
        assert self.process.stdin
        with suppress(BrokenPipeError):  # `receive` tells of that.
            self.process.stdin.write(pickle.dumps(message))
            self.process.stdin.flush()

    def receive(self, timeout: float) -> object:
        try:
            return self.messages.get(timeout=timeout)
        except Empty:
            return _SILENT

    def stop(self) -> None:
        assert self.process.stdin
        self.process.kill()
        self.process.wait()
        with suppress(BrokenPipeError):
            self.process.stdin.close()

    def fate(self, message: object, timeout: float) -> str:
        """Stops it, and says what became of it."""
        if message is _ENDED:
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(5)
        status = self.process.poll()
        self.stop()
        if status is None:
            return f"hung for {timeout:g} seconds"
        if status < 0:
            return f"crashed ({signal.strsignal(-status)})"
        return f"ended the process with status {status}"


class Supervisor:
    def __init__(self, job: Job, timeout: float) -> None:
        self.job = job
        self.timeout = timeout
        self._worker: _Worker | None = None

    def _started(self) -> _Worker:
        if self._worker is None:
            worker = self._worker = _Worker()
            worker.send(self.job)
            timeout = max(self.timeout, _LOADING_SECONDS)
            if (answer := worker.receive(timeout)) is not None:
                fate, self._worker = worker.fate(answer, timeout), None
                raise (
                    answer
                    if isinstance(answer, UsageError)
                    else UsageError(f"loading the nodes {fate}")
                )
        return self._worker

    def verify(self, entry: Entry) -> Report:
        worker = self._started()
        timeout = patience = max(self.timeout, _LOADING_SECONDS)
        checkpoint: Checkpoint | None = None
        try:
            worker.send(entry)
            while isinstance(message := worker.receive(timeout), Checkpoint | None):
                checkpoint = message or checkpoint
                is_compiling = checkpoint and checkpoint.pace == "compiling"
                timeout = patience if is_compiling else self.timeout
        except BaseException:  # Or its answer would be taken for the next entry's.
            self.close()
            raise
        if isinstance(message, Report):
            return message
        fate, self._worker = worker.fate(message, timeout), None
        # That is how the system answers a process that takes too much memory.
        is_killed = worker.process.returncode == -9
        return self._after_death(entry, checkpoint, fate, message is _SILENT, is_killed)

    def _after_death(
        self,
        entry: Entry,
        checkpoint: Checkpoint | None,
        fate: str,
        is_hung: bool,
        is_killed: bool,
    ) -> Report:
        step = Path(self.job.step_file).read_bytes().partition(b"\0")[0].decode()
        where, _, inputs = step.partition(", on ")
        name, summary = entry.name, f"the op {fate} in {where}"
        help = "`--timeout SECONDS` gives a slow kernel longer" * is_hung
        failure = Failure("kernel-crash", ENTRY, summary, inputs=inputs, help=help)
        # Some of ATen's private ops trust their caller, and no formula has run.
        is_atens = entry.is_twin and where == FORWARD
        if checkpoint is None and is_atens:
            reason = f"ATen's kernel {fate} on {inputs}"
            return unverified(name, reason, "add `samples`")
        if checkpoint is None:
            return Report(name, all_skipped(f"the op {fate}"), [failure])
        report, column, rest, pace = checkpoint
        reason = f"the op {fate} on {inputs}"
        if pace == "enlarged" and is_hung:
            reason = f"time ran out on {inputs}"
        report.outcomes |= dict.fromkeys(rest, Outcome("skipped", reason))
        if not is_atens and not (pace == "enlarged" and (is_hung or is_killed)):
            # A formula in Python calls only ATen, and the input was drawn to be odd.
            is_plain = entry.has_plain_forward and not self.job.options.may_fuse
            is_warning = is_plain and where == FORWARD
            report.outcomes[column] = Outcome("warning" if is_warning else "FAILED")
            report.failures.append(replace(failure, is_warning=is_warning))
        return report

    def close(self) -> None:
        if self._worker:
            self._worker.stop()
            self._worker = None
