"""The Triton kernels against eager, `torch.compile` and Liger: forward plus backward, bfloat16.

Under TRITON_INTERPRET=1 it rehearses on small CPU tensors, and its times mean nothing.
"""

import argparse
import os
import warnings
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec

import torch

from benchmarks.cases import PLAIN, WRITTEN, Function, inputs_of
from benchmarks.common import (
    ROOT,
    import_package,
    peak_megabytes,
    print_table,
)
from derivgen.bench.timing import seconds_each

IS_REHEARSAL = os.environ.get("TRITON_INTERPRET") == "1"
DEVICE, SHAPE = ("cpu", (4, 64)) if IS_REHEARSAL else ("cuda", (4096, 4096))
# Between two waits for the device, so that the host runs ahead of it as in training.
NUM_STEPS = 1 if IS_REHEARSAL else 20
PEERS = ("eager", "compiled", "Liger")
Step = Callable[[], tuple[torch.Tensor, ...]]


def liger_functions() -> dict[str, Function]:
    if IS_REHEARSAL or not find_spec("liger_kernel"):
        return {}
    from liger_kernel.transformers import functional

    return {
        "swiglu": functional.liger_swiglu,
        "rms_norm": partial(functional.liger_rms_norm, eps=1e-6),
        "layer_norm": partial(functional.liger_layer_norm, eps=1e-5),
        "cross_entropy": functional.liger_cross_entropy,
    }


def inputs_on_device(name: str, dtype: torch.dtype) -> list[torch.Tensor]:
    """The same numbers in any dtype."""
    return [
        item.detach()
        .to(DEVICE, dtype if item.is_floating_point() else item.dtype)
        .requires_grad_(item.requires_grad)
        for item in inputs_of(name, SHAPE, torch.bfloat16)
    ]


def step_of(name: str, function: Function, dtype: torch.dtype = torch.bfloat16) -> Step:
    """With tensors of its own, since Liger overwrites some."""
    inputs = inputs_on_device(name, dtype)
    wanted = [item for item in inputs if item.requires_grad]
    grad_output = torch.randn(PLAIN[name](*inputs).shape).bfloat16().to(DEVICE, dtype)

    def step() -> tuple[torch.Tensor, ...]:
        output = function(*inputs)
        return output.detach(), *torch.autograd.grad(output, wanted, grad_output)

    return step


def check(name: str, step: Step) -> None:
    exact = step_of(name, PLAIN[name], torch.float32)()
    for actual, expected in zip(step(), exact, strict=True):
        error = 0.03 * expected.abs().max().item()
        torch.testing.assert_close(actual.float(), expected, rtol=0.03, atol=error)


def seconds_of(steps: dict[str, Callable[[], object]]) -> dict[str, float]:
    def repeat(step: Callable[[], object]) -> None:
        for _ in range(NUM_STEPS):
            step()
        if not IS_REHEARSAL:
            torch.cuda.synchronize()

    cases = {key: partial(repeat, step) for key, step in steps.items()}
    times = seconds_each(cases, num_rounds=1 if IS_REHEARSAL else 15)
    return {key: time / NUM_STEPS for key, time in times.items()}


def megabytes_of(step: Step) -> float:
    if IS_REHEARSAL:
        return peak_megabytes(step)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    step()
    return (torch.cuda.max_memory_allocated() - before) / 2**20


def copy_bandwidth() -> float:
    """Bytes read and written in a second, by a copy that no cache holds."""
    source, target = torch.zeros(2, 8 * SHAPE[0] * SHAPE[1], device=DEVICE)
    seconds = seconds_of({"copy": lambda: target.copy_(source)})["copy"]
    return 2 * source.nbytes / seconds


def least_bytes(name: str, step: Step) -> int:
    """Each direction reads the inputs. The output is written, and its gradient is read."""
    output, *grads = step()
    inputs = inputs_on_device(name, torch.bfloat16)
    return sum(item.nbytes for item in (*inputs, *inputs, output, output, *grads))


def measure(name: str, op: Function, bandwidth: float) -> list[object]:
    backend = "aot_eager" if IS_REHEARSAL else "inductor"
    functions = {
        "derivgen": op,
        "eager": PLAIN[name],
        "compiled": torch.compile(PLAIN[name], backend=backend, dynamic=False),
        "Liger": liger_functions().get(name),
    }
    steps = {key: step_of(name, item) for key, item in functions.items() if item}
    check(name, steps["derivgen"])
    times, size = seconds_of(steps), least_bytes(name, steps["derivgen"])
    own = times["derivgen"]
    return [
        name,
        round(own * 1e6),
        *(times[key] / own if key in times else "-" for key in PEERS),
        " / ".join(f"{megabytes_of(step):.0f}" for step in steps.values()),
        " / ".join(f"{size / times[key] / bandwidth:.0%}" for key in steps),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.gpu", description=__doc__
    )
    parser.add_argument("names", nargs="*", metavar="OP", help=", ".join(PLAIN))
    names = parser.parse_args().names or list(PLAIN)
    if unknown := [name for name in names if name not in PLAIN]:
        parser.error(f"there is no op `{unknown[0]}`")
    if not find_spec("triton") or not (IS_REHEARSAL or torch.cuda.is_available()):
        parser.error("it needs a CUDA GPU and Triton")
    # Or it would time ATen in place of a kernel that failed.
    warnings.filterwarnings("error", "the kernel .* cannot run")
    written = import_package(ROOT / "derivatives.yaml", "demo_gpu", triton=True)
    derived = import_package(
        ROOT / "benchmarks/derived.yaml", "derived_gpu", triton=True
    )
    bandwidth = copy_bandwidth()
    device = "A rehearsal" if IS_REHEARSAL else torch.cuda.get_device_name()
    print(f"{device}, torch {torch.__version__}, shape {SHAPE}.")
    print(f"A copy moves {bandwidth / 1e9:.0f} GB/s. Times include the host's work.")
    print(f"The last two columns are for derivgen / {' / '.join(PEERS)}.\n")
    ratios = [f"Times as fast as {peer}" for peer in PEERS]
    print_table(
        ["Op", "µs", *ratios, "Peak MB", "Share of a copy's bandwidth"],
        [
            measure(
                name, getattr(written if name in WRITTEN else derived, name), bandwidth
            )
            for name in names
        ],
    )


if __name__ == "__main__":
    main()
