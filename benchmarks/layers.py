"""C++ nodes against `torch.compile` of the same forward, in forward plus backward."""

import sys
from inspect import signature
from statistics import geometric_mean
from typing import NamedTuple

from benchmarks.cases import DERIVED, PLAIN, WRITTEN
from benchmarks.common import ROOT, bench, megabytes, print_table, speed_up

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
    "Two threads": LARGE._replace(num_threads=2),
    "bfloat16": LARGE._replace(dtype="bfloat16"),
    "Rows of 16": Setting((2**18, 16)),
}


def results(setting: Setting) -> dict[str, dict]:
    (num_rows, length), num_threads, dtype = setting
    flags = [f"--size=N={num_rows}", f"--size=D={length}"]
    flags += [f"--threads={num_threads}", f"--dtype={dtype}"]
    found = {}
    for spec, ops in SPECS.items():
        tensors = {at for op in ops.values() for at in signature(op).parameters}
        found |= bench(
            spec,
            list(ops),
            "--compile",
            *flags,
            *map(FLAGS.get, tensors & FLAGS.keys()),
        )
    if len(found) < len(PLAIN):
        sys.exit(f"an op failed at {setting}")
    return found


def main() -> None:
    columns = list(map(results, SETTINGS.values()))
    rows = {f"`{name}`": [speed_up(at[name]) for at in columns] for name in PLAIN}
    rows["geometric mean"] = list(map(geometric_mean, zip(*rows.values(), strict=True)))
    peaks = (
        [megabytes(at, "derivgen", "compiled") for at in own.values()]
        for own in columns
    )
    rows["worst ratio of peak memory"] = [
        max(ours / theirs for ours, theirs in own) for own in peaks
    ]
    print("How many times as fast derivgen's op is as `torch.compile`.\n")
    print_table(["Op", *SETTINGS], ([name, *row] for name, row in rows.items()))


if __name__ == "__main__":
    main()
