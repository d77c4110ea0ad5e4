"""C++ nodes against `torch.compile` of the same forward, in forward plus backward."""

import sys
from collections.abc import Sequence
from functools import cache
from inspect import signature
from statistics import geometric_mean
from typing import NamedTuple

import torch

from benchmarks.cases import DERIVED, PLAIN, WRITTEN, build_ops, inputs_of, op_of
from benchmarks.common import ROOT, bench, megabytes, print_table, speed_up
from derivgen.bench.timing import seconds_each

ROW_OPS = ["rms_norm", "layer_norm", "capped_softmax", "cross_entropy"]
SPECS = {ROOT / "derivatives.yaml": WRITTEN, ROOT / "benchmarks/derived.yaml": DERIVED}
# The entries have no `shapes`, so every other tensor is [N, D] and needs a gradient.
FLAGS = {name: f"--shape={name}=D" for name in ("weight", "bias", "frequency")}
FLAGS |= {name: f"--constant={name}" for name in ("share", "teacher")}
FLAGS["target"] = "--shape=target=N"


class Setting(NamedTuple):
    shape: tuple[int, int]
    num_threads: int = 1
    dtype: str = "float32"


LARGE = Setting((4096, 1024))
SETTINGS = {
    "8 elements": Setting((1, 8)),
    "2^18": Setting((256, 1024)),
    "2^22": LARGE,
    "2^22, two threads": LARGE._replace(num_threads=2),
    "2^22, bfloat16": LARGE._replace(dtype="bfloat16"),
}
ROW_SETTINGS = {
    f"rows of {length:,}": Setting((2**22 // length, length)) for length in (16, 2**17)
}


@cache
def results(names: tuple[str, ...], setting: Setting) -> dict[str, dict]:
    (num_rows, length), num_threads, dtype = setting
    flags = [f"--size=N={num_rows}", f"--size=D={length}"]
    flags += [f"--threads={num_threads}", f"--dtype={dtype}"]
    found = {}
    for spec, ops in SPECS.items():
        if own := [name for name in names if name in ops]:
            tensors = {at for name in own for at in signature(ops[name]).parameters}
            own_flags = map(FLAGS.get, tensors & FLAGS.keys())
            found |= bench(spec, own, "--compile", *flags, *own_flags)
    if len(found) < len(names):
        sys.exit(f"an op failed at {setting}")
    return found


def print_speed_ups(names: Sequence[str], settings: dict[str, Setting]) -> None:
    columns = [results(tuple(names), item) for item in settings.values()]
    rows = {name: [speed_up(column[name]) for column in columns] for name in names}
    rows["geometric mean"] = list(map(geometric_mean, zip(*rows.values(), strict=True)))
    print_table(["Op", *settings], ([name, *row] for name, row in rows.items()))


def memory_row(name: str) -> list[object]:
    """A kernel's bytes are those of the tensors that it must read and write."""
    result = results(tuple(WRITTEN if name in WRITTEN else DERIVED), LARGE)[name]
    inputs = inputs_of(name, LARGE.shape, torch.float32)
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
    shares = (f"{rates[key] / rates['copy']:.0%}" for key in ("forward", "backward"))
    return [name, *shares, *megabytes(result, "derivgen", "compiled", "eager")]


def main() -> None:
    torch.set_num_threads(1)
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
