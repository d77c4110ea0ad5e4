"""C++ nodes against `torch.compile` of the same forward, in forward plus backward."""

import sys
from collections.abc import Callable, Sequence
from statistics import geometric_mean
from typing import NamedTuple

import torch

from benchmarks.cases import (
    DERIVED,
    PLAIN,
    WRITTEN,
    Function,
    build_ops,
    inputs_of,
    op_of,
)
from benchmarks.common import peak_megabytes, print_table, seconds_each

ROW_OPS = ["rms_norm", "layer_norm", "capped_softmax", "cross_entropy"]


class Setting(NamedTuple):
    shape: tuple[int, int]
    num_threads: int = 1
    dtype: torch.dtype = torch.float32


LARGE = Setting((4096, 1024))
SETTINGS = {
    "8 elements": Setting((1, 8)),
    "2^18": Setting((256, 1024)),
    "2^22": LARGE,
    "2^22, two threads": LARGE._replace(num_threads=2),
    "2^22, bfloat16": LARGE._replace(dtype=torch.bfloat16),
}
ROW_SETTINGS = {
    f"rows of {length:,}": Setting((2**22 // length, length)) for length in (16, 2**17)
}


def step(function: Function, inputs: Sequence[torch.Tensor]) -> Callable[[], object]:
    leaves = [tensor for tensor in inputs if tensor.requires_grad]
    output = function(*inputs)
    torch.manual_seed(1)
    grad_output = torch.randn(output.shape).bfloat16().to(output.dtype)

    def run() -> list[torch.Tensor]:
        output = function(*inputs)
        return [output, *torch.autograd.grad(output, leaves, grad_output)]

    return run


def steps(name: str, setting: Setting) -> dict[str, Callable[[], object]]:
    """Ours and the compiled one, once ours is seen to be right."""
    torch.set_num_threads(setting.num_threads)
    torch.compiler.reset()  # Inductor fixes the number of threads when it compiles.
    inputs = inputs_of(name, setting.shape, setting.dtype)
    ours = step(op_of(name), inputs)
    wide = [
        tensor.float() if tensor.is_floating_point() else tensor for tensor in inputs
    ]
    tolerance = 1e-4 if setting.dtype == torch.float32 else 2e-2
    for actual, expected in zip(ours(), step(PLAIN[name], wide)(), strict=True):
        if (actual - expected).abs().max() > tolerance * expected.abs().max():
            sys.exit(f"{name} is wrong at {setting}")
    return {
        "ours": ours,
        "compiled": step(torch.compile(PLAIN[name], dynamic=False), inputs),
    }


def speed_up(name: str, setting: Setting) -> float:
    times = seconds_each(steps(name, setting))
    return times["compiled"] / times["ours"]


def print_speed_ups(names: Sequence[str], settings: dict[str, Setting]) -> None:
    rows = {
        name: [speed_up(name, item) for item in settings.values()] for name in names
    }
    rows["geometric mean"] = list(map(geometric_mean, zip(*rows.values(), strict=True)))
    print_table(["Op", *settings], ([name, *row] for name, row in rows.items()))


def memory_row(name: str) -> list[object]:
    """A kernel's bytes are those of the tensors that it must read and write."""
    cases = steps(name, LARGE)
    inputs = inputs_of(name, LARGE.shape, LARGE.dtype)
    leaves = [tensor for tensor in inputs if tensor.requires_grad]
    output = op_of(name)(*inputs)
    grad_output, source = torch.randn_like(output), torch.randn(LARGE.shape)
    target = torch.empty_like(source)
    traffic = {
        "copy": [source, target],
        "forward": [*inputs, output],
        "backward": [*inputs, grad_output, *leaves],
    }
    times = seconds_each(
        {
            "copy": lambda: target.copy_(source),
            "forward": lambda: op_of(name)(*inputs),
            "backward": lambda: torch.autograd.grad(output, leaves, grad_output, True),
        }
    )
    rates = {
        key: sum(item.nbytes for item in traffic[key]) / times[key] for key in times
    }
    cases["eager"] = step(PLAIN[name], inputs)
    shares = (f"{rates[key] / rates['copy']:.0%}" for key in ("forward", "backward"))
    return [name, *shares, *map(peak_megabytes, cases.values())]


def main() -> None:
    for path in build_ops():
        torch.ops.load_library(path)
    print("How many times as fast derivgen's op is as `torch.compile`.\n")
    print_speed_ups(list(WRITTEN), SETTINGS)
    print_speed_ups(list(DERIVED), {key: SETTINGS[key] for key in ("2^18", "2^22")})
    print_speed_ups(ROW_OPS, ROW_SETTINGS)
    print("The share of a copy's bandwidth, and peak MB, at 2^22 elements.\n")
    header = ["Op", "Forward", "Backward", "MB", "MB, compiled", "MB, eager"]
    print_table(header, map(memory_row, PLAIN))


if __name__ == "__main__":
    main()
