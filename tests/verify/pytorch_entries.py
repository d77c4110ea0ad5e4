"""Verifies PyTorch's own entries, and then the built-in op of each one that fails.

`python -m tests.verify.pytorch_entries [GLOB ...]` takes them all, where the test takes a few.
"""

import sys
from collections import Counter
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import torch

import derivgen
from derivgen.verify.process.compiler import compile_spec
from derivgen.verify.process.jobs import Options
from derivgen.verify.process.session import Session
from derivgen.verify.process.supervisor import Supervisor
from tests.support.libraries import PYTORCH_SPEC


class Outcome(NamedTuple):
    name: str
    verdict: str
    shared: list  # The errors that the built-in op earns too.
    own: list


def _errors(report):
    failures = (item for item in report.failures if not item.is_warning)
    return {(item.rule, item.place): item for item in failures}


def _unearned(errors, entry, aten):
    """A run stops at an error, so the built-in op's are waived until it has no more."""
    while errors and (found := _errors(aten.verify(entry))):
        raised = {item.evidence for item in found.values() if not item.is_placed}
        errors = {
            key: item
            for key, item in errors.items()
            if key not in found and item.evidence not in raised
        }
        if entry.waivers >= found.keys():  # A crash.
            break
        entry = replace(entry, waivers=entry.waivers | frozenset(found))
    return list(errors.values())


def outcomes(patterns=()):
    options = Options(op_patterns=patterns, keep_going=True)
    compiled = compile_spec(derivgen.load(PYTORCH_SPEC), (), "twin", options)
    with closing(Session(compiled, options)) as session:
        # To the worker, ATen is a C++ library of ops like any other.
        library = next(Path(torch.__file__).parent.glob("lib/*torch_cpu.*"))
        compiled_options = replace(options, target="cpp")
        job = replace(
            session.start().job,
            namespace="aten",
            options=compiled_options,
            library=str(library),
        )
        with closing(Supervisor(job, options.timeout)) as aten:
            for name in session.op_names:
                report, _ = session.verify(name)
                errors = _errors(report)
                own = _unearned(errors, compiled.entries[name], aten)
                shared = [item for item in errors.values() if item not in own]
                yield Outcome(name, report.verdict, shared, own)


def main():
    counts = Counter()
    for name, verdict, shared, own in outcomes(sys.argv[1:]):
        counts["failed alone" if own else verdict] += 1
        for label, failures in ("built-in too", shared), ("ALONE", own):
            for item in failures:
                print(f"{label}: {name}: {'; '.join(item.lines)[:400]}", flush=True)
    print(dict(counts))
    return int("failed alone" in counts)


if __name__ == "__main__":
    sys.exit(main())
