"""The host's time for forward plus backward with Triton kernels, beside Liger's. It needs no GPU.

Both go through Triton's real launcher, into a `libcuda` that does nothing. The tensors are small
and on the CPU, so neither pays for CUDA's allocator or driver.
"""

import itertools
import sys
import time
from importlib.util import find_spec

import torch

from benchmarks.cases import WRITTEN, Function, inputs_of
from benchmarks.common import ROOT, import_package, print_table
from benchmarks.without_gpu import launch_into_nothing, taking
from derivgen.bench.timing import Step, seconds_each

NAMES = ("swiglu", "rms_norm", "layer_norm", "cross_entropy")
NUM_ROWS, NUM_COLUMNS = 2, 512
NUM_BATCH_SIZES = 300  # More than a region keeps plans for.


def step_of(name: str, function: Function, num_rows: int = NUM_ROWS) -> Step:
    inputs = inputs_of(name, (num_rows, NUM_COLUMNS), torch.bfloat16)
    wanted = [item for item in inputs if item.requires_grad]
    grad_output = torch.ones_like(function(*inputs))
    return lambda: torch.autograd.grad(function(*inputs), wanted, grad_output)


def main() -> None:
    if not find_spec("liger_kernel"):
        sys.exit("it needs Liger: pip install --no-deps liger-kernel")
    from benchmarks import liger

    torch.set_num_threads(1)
    num_launches = launch_into_nothing()
    written = import_package(ROOT / "derivatives.yaml", "demo_gpu", triton=True)
    derived = import_package(
        ROOT / "benchmarks/derived.yaml", "derived_gpu", triton=True
    )
    taking(written, "cpu")
    taking(derived, "cpu")

    def launches(step: Step) -> int:
        before = num_launches.value
        step()
        return num_launches.value - before

    rows = []
    for name in NAMES:
        op = getattr(written if name in WRITTEN else derived, name)
        sizes = range(NUM_ROWS + 1, NUM_ROWS + NUM_BATCH_SIZES)
        changing = itertools.cycle([step_of(name, op, size) for size in sizes])
        for _ in sizes:  # Whatever has to be compiled.
            next(changing)()
        steps = {
            "ours": step_of(name, op),
            "Liger": step_of(name, getattr(liger, name)),
        }
        counts = list(map(launches, steps.values()))
        assert counts[0] >= 2, f"{name} launched no kernel"
        times = seconds_each(steps, 31, clock=time.process_time)
        times |= seconds_each(
            {"new": lambda at=changing: next(at)()}, clock=time.process_time
        )
        ours, peer, new = (round(at * 1e6) for at in times.values())
        rows.append([f"`{name}`", ours, peer, new, *counts])
    header = ["Op", "µs", "Liger, µs", "At a new batch size, µs"]
    print_table([*header, "Launches", "Liger's Triton launches"], rows)


if __name__ == "__main__":
    main()
