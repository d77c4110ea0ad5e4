"""Verifies PyTorch's own entries, and then the built-in op of each one that fails.

`python -m tests.verify.pytorch_entries [GLOB ...]` takes them all, where the test takes a few.

That takes about half an hour. In torch 2.13.0 it finds:

- Wrong gradients: the `_upsample_*_aa` ops from 3 by 1 to 2 by 1, `upsample_nearest3d_backward`
  if a scale disagrees with the sizes, `cumprod` from complex to real, and `nll_loss_backward`,
  which ignores `total_weight`.
- At a tie or a zero: `clamp` between equal bounds, `segment_reduce`, `nextafter`, and
  `softshrink` with `lambd=0`.
- For a strided argument: `rrelu_with_noise`, `as_strided`, and batch norm's `weight`.
- Wrong tangents: `_foreach_minimum` and `_foreach_maximum` with scalars, and `native_dropout`
  with `train=None`.
- NaN at zero: `hypot`, `xlogy`, the tangent of `atan2`, and complex `pow`, `qr` and `lu`.
- Derivatives that raise: `conv_tbc`, `nll_loss2d_forward` and `_embedding_bag` on strided
  tensors, `addr`, `sigmoid_backward` and `tanh_backward` on mixed real and complex ones, and
  the tangent of `masked_scatter_backward`.
- A crash: `grid_sampler_2d`, when it reflects an infinite position.
- By design: `embedding` with `padding_idx`, the `fake_quantize` ops, and a value that a
  repeated index overwrites.

The rest break an assumption of their formulas, are ill-conditioned, or give a private kernel
arguments that it does not check.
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
