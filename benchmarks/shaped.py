"""The ops of shaped.yaml against `torch.compile`, by kind, in forward plus backward.

Other flags, such as `--dtype bfloat16` or `--threads 2`, go to `derivgen bench`.
"""

import argparse
import re
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path
from statistics import geometric_mean

from benchmarks.common import bench, megabytes, print_table, speed_up

SPEC = Path(__file__).with_name("shaped.yaml")
# As in the fields that they come from.
SIZES = {
    "rotary": "B=4 H=9 G=3 T=512 D=64",
    "rotary_interleaved": "B=32 T=512 D=128 H=64",
    "packed_swiglu": "...=2048 D=3072",
    "lstm_cell": "B=128 G=2048 H=512",
    "group_norm_silu": "N=4 C=256 H=32 W=32",
    "batch_norm_relu": "N=16 C=64 H=56 W=56",
    "modulated_norm": "B=8 T=256 D=1152",
    "standardize_columns": "N=4096 D=512",
    "dice_loss": "N=4 C=21 H=128 W=128",
    "quaternion_product": "N=200000",
    "rotate": "N=200000",
    "splat_covariance": "N=200000",
    "splat_project": "N=200000",
    "harmonics": "N=200000 K=9",
    "unit_vectors": "...=1000000",
    "wave_step": "H=1024 W=1024",
    "total_variation": "N=12 H=512 W=512",
    "burgers_step": "N=256 L=4096",
    "token_shift": "B=4 T=512 D=768",
    "volume_weights": "N=8192 L=192",
    "decayed_sum": "B=4 T=1024 D=512",
    "kernel_sum": "N=2000 M=2000",
    "lennard_jones": "N=1728",
    "chamfer": "N=2000 M=2000",
    "soft_minimum": "N=2000 M=2000",
    "mixture": "N=4096 M=64 D=16",
    "message_passing": "N=10000 D=64 E=200000",
    "springs": "N=50000 E=400000",
    "several_picks": "N=512 V=32768 K=8",
}
CONSTANTS = {"rotary": "cos sin", "rotary_interleaved": "cos sin", "dice_loss": "truth"}
# glibc then keeps what is freed, so that after the first call no page is faulted in.
NO_FAULTS = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**40)}
MAX_COUNTED = 20  # So that no one op makes a mean.


def kinds(spec: Path, patterns: list[str]) -> dict[str, list[str]]:
    """Each comment among the ops starts a kind."""
    found: dict[str, list[str]] = {}
    for section in spec.read_text().partition("\nops:\n")[2].split("  # ")[1:]:
        kind = section.partition("\n")[0]
        for name in re.findall(r"- name: (\w+)", section):
            if any(
                fnmatch(at, item) for at in (name, kind.lower()) for item in patterns
            ):
                found.setdefault(kind, []).append(name)
    return found


def size_flags(names: list[str]) -> Iterator[str]:
    for name in names:
        yield from (f"--size={name}:{size}" for size in SIZES.get(name, "").split())
        yield from (f"--constant={item}" for item in CONSTANTS.get(name, "").split())


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.shaped", description=__doc__
    )
    parser.add_argument(
        "--only",
        action="append",
        metavar="GLOB",
        help="an op, or a kind such as `pairs`",
    )
    arguments, flags = parser.parse_known_args()
    groups = kinds(SPEC, arguments.only or ["*"])
    names = [name for own in groups.values() for name in own]
    if not names:
        parser.error("no op or kind matches")
    flags += ["--compile", *size_flags(names)]
    usual = bench(SPEC, names, *flags)
    faultless = bench(SPEC, names, *flags, environment=NO_FAULTS)
    names = [name for name in names if name in usual and name in faultless]
    groups = {key: [at for at in own if at in names] for key, own in groups.items()}

    def ratios(own: list[str], most: float = MAX_COUNTED) -> list[object]:
        ratio, without = (
            geometric_mean(min(speed_up(results[name]), most) for name in own)
            for results in (usual, faultless)
        )
        return [ratio, without, f"{1 - without / ratio:.0%}"]

    def memory_ratio(name: str) -> float:
        own, compiled = megabytes(usual[name], "derivgen", "compiled")
        return own / compiled

    header = ["Times as fast", "With no page faults", "Share that is page faults"]
    print_table(
        ["Op", *header, "ms", "Peak MB", "Peak MB, compiled", "On ATen"],
        (
            [
                f"`{name}`",
                *ratios([name], float("inf")),
                usual[name]["derivgen"]["seconds"] * 1e3,
                *megabytes(usual[name], "derivgen", "compiled"),
                ", ".join(dict.fromkeys(usual[name]["on_aten"])),
            ]
            for name in names
        ),
    )
    rows = []
    for kind, own in (groups | {"All": names}).items():
        if not own:
            continue
        slowest = min(own, key=lambda name: speed_up(usual[name]))
        largest = max(own, key=memory_ratio)
        worst = f"`{slowest}`, {speed_up(usual[slowest]):.2f}"
        rows.append(
            [kind, *ratios(own), worst, f"`{largest}`, {memory_ratio(largest):.2f}"]
        )
    print(f"Geometric means, in which no op counts for more than {MAX_COUNTED}.\n")
    print_table(["Kind", *header, "Worst op", "Worst ratio of peak memory"], rows)


if __name__ == "__main__":
    main()
