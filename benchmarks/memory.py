"""The ops of examples/reuse_memory, beside hand-written Functions over the same kernels.

The Functions overwrite without asking, so they are as lean and as quick as can be.
"""

import runpy
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from time import process_time
from types import ModuleType, SimpleNamespace

import torch
import yaml

from benchmarks.common import (
    OUTPUT,
    ROOT,
    build,
    import_package,
    peak_megabytes,
    print_table,
)
from derivgen.bench.timing import seconds_each

EXAMPLE = ROOT / "examples" / "reuse_memory"
SPEC = EXAMPLE / "derivatives.yaml"
# From 32 MB on, the allocator maps each tensor anew, whatever ran before.
NUM_ROWS, WIDTH, NUM_CLASSES = 4096, 2048, 4096

# Without the example's package, which exists only once it is installed.
kernels = sys.modules["lean.kernels"] = ModuleType("lean.kernels")
vars(kernels).update(runpy.run_path(str(EXAMPLE / "lean" / "kernels.py")))


class RmsNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, input, weight):
        output, inverse_rms = kernels.rms_norm(input, weight, 1e-6)
        ctx.save_for_backward(input, weight, inverse_rms)
        return output

    @staticmethod
    def backward(ctx, grad):
        return kernels.rms_norm_backward_(grad.contiguous(), *ctx.saved_tensors)


class Swiglu(torch.autograd.Function):
    @staticmethod
    def forward(ctx, gate, up):
        ctx.save_for_backward(gate, up)
        return kernels.swiglu(gate, up)

    @staticmethod
    def backward(ctx, grad):
        return kernels.swiglu_backward_(grad.contiguous(), *ctx.saved_tensors)


class CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx, logits, target):
        loss, gradient = kernels.cross_entropy_with_gradient_(logits.detach(), target)
        ctx.save_for_backward(gradient)
        return loss

    @staticmethod
    def backward(ctx, grad):
        return kernels.scale_(*ctx.saved_tensors, grad), None


def spec_over_ops(library: torch.library.Library) -> Path:
    """The same spec, with its kernels as ops of the dispatcher, which C++ can call."""
    spec = yaml.safe_load(SPEC.read_text())
    for helper in spec["helpers"]:
        name = library.define(helper["name"])
        kernel = getattr(kernels, helper.pop("python").partition(":")[2])
        library.impl(name, kernel, "CPU")
        helper["op"] = f"{library.ns}::{name}"
    OUTPUT.mkdir(parents=True, exist_ok=True)
    path = OUTPUT / "lean_over_ops.yaml"
    path.write_text(yaml.safe_dump(spec, sort_keys=False))
    return path


def cases() -> dict[str, Callable[..., object]]:
    """As in a model, an op gets activations from one node and gradients from another."""
    input, up = (torch.randn(NUM_ROWS, WIDTH, requires_grad=True) for _ in range(2))
    weight, readout = torch.randn(WIDTH, requires_grad=True), torch.randn(WIDTH)
    logits = torch.randn(NUM_ROWS, NUM_CLASSES, requires_grad=True)
    target = torch.randint(NUM_CLASSES, [NUM_ROWS])

    def rms_norm(op):
        loss = (op(input.clone(), weight) @ readout).sum()
        return torch.autograd.grad(loss, [input, weight])

    def swiglu(op):
        loss = (op(input.clone(), up.clone()) @ readout).sum()
        return torch.autograd.grad(loss, [input, up])

    def cross_entropy(op):
        named = logits.clone()
        return torch.autograd.grad(op(named, target), logits)

    return {case.__name__: case for case in (rms_norm, swiglu, cross_entropy)}


def main() -> None:
    torch.set_num_threads(1)
    library = torch.library.Library("lean_kernels", "DEF")
    torch.ops.load_library(build(spec_over_ops(library), "lean_cpp"))
    ways = {
        "Function": SimpleNamespace(
            rms_norm=RmsNorm.apply,
            swiglu=Swiglu.apply,
            cross_entropy=CrossEntropy.apply,
        ),
        "Python": import_package(SPEC, "lean_python"),
        "C++": torch.ops.lean_cpp,
    }
    nodes, rows = ["Python", "C++"], []
    for name, case in cases().items():
        runs = {way: partial(case, getattr(ops, name)) for way, ops in ways.items()}
        for way in nodes:
            torch.testing.assert_close(runs[way](), runs["Function"](), rtol=0, atol=0)
        peaks = {way: peak_megabytes(run) for way, run in runs.items()}
        times = seconds_each(runs, num_rounds=25, clock=process_time)
        row = [f"`{name}`", peaks["Function"]]
        row += [f"{peaks[way] / peaks['Function']:.3f}" for way in nodes]
        row += [times["Function"] * 1e3]
        rows.append(row + [times[way] / times["Function"] for way in nodes])
    print_table(["Op", "Function's peak MB", *nodes, "Function's CPU ms", *nodes], rows)


if __name__ == "__main__":
    main()
