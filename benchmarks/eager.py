"""Derived ops with no kernels against eager mode, by kind, in forward plus backward.

Other flags, such as `--dtype bfloat16` or `--threads 2`, go to `derivgen bench`.
"""

import argparse
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import geometric_mean

from benchmarks.common import bench, megabytes, print_table
from benchmarks.shaped import SPEC, kinds, size_flags

SPECS = Path(__file__).with_name("eager.yaml"), SPEC
HEAVY = "Heavy calls"  # No kernel takes most of their work, so C++ is timed too.


def speed(result: dict) -> float:
    return result["eager"]["seconds"] / result["derivgen"]["seconds"]


def memory(result: dict) -> float:
    own, eager = megabytes(result, "derivgen", "eager")
    return own / eager


def summary(results: Mapping[str, dict]) -> list[object]:
    speeds = {name: speed(result) for name, result in results.items()}
    peaks = {name: memory(result) for name, result in results.items()}
    slowest, largest = min(speeds, key=speeds.get), max(peaks, key=peaks.get)
    return [
        geometric_mean(speeds.values()),
        f"`{slowest}`, {speeds[slowest]:.2f}",
        geometric_mean(peaks.values()),
        f"`{largest}`, {peaks[largest]:.2f}",
    ]


def measured(
    spec: Path, names: Sequence[str], target: str, flags: Sequence[str]
) -> dict[str, dict]:
    return bench(spec, names, "--target", target, *size_flags(names), *flags)


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.eager", description=__doc__
    )
    parser.add_argument(
        "--only",
        action="append",
        metavar="GLOB",
        help="an op, or a kind such as `pairs`",
    )
    parser.add_argument("--no-cpp", action="store_true", help="build nothing")
    arguments, flags = parser.parse_known_args()
    chosen = {spec: kinds(spec, arguments.only or ["*"]) for spec in SPECS}
    if not any(chosen.values()):
        parser.error("no op or kind matches")
    groups: dict[str, dict[str, dict]] = {}
    for spec, own in chosen.items():
        if names := [name for items in own.values() for name in items]:
            results = measured(spec, names, "python", [*flags, "--no-fuse"])
            for kind, items in own.items():
                groups[kind] = {at: results[at] for at in items if at in results}
    groups["All"] = {at: item for own in groups.values() for at, item in own.items()}
    print_tables(groups)
    if HEAVY in groups and not arguments.no_cpp:
        results = measured(SPECS[0], [*groups[HEAVY]], "cpp", flags)
        print_tables({f"{HEAVY}, in C++": results})


def print_tables(groups: Mapping[str, Mapping[str, dict]]) -> None:
    print_table(
        ["Kind", "Op", "Speed, to eager", "ms", "Peak MB", "Peak MB, eager"],
        (
            [
                kind,
                f"`{name}`",
                speed(result),
                result["derivgen"]["seconds"] * 1e3,
                *megabytes(result, "derivgen", "eager"),
            ]
            for kind, own in groups.items()
            if kind != "All"
            for name, result in own.items()
        ),
    )
    print_table(
        ["Kind", "Speed, to eager", "Slowest", "Peak memory, to eager", "Largest"],
        ([kind, *summary(own)] for kind, own in groups.items() if own),
    )


if __name__ == "__main__":
    main()
