"""Runs the benchmarks that are named, or all. Each has a process of its own."""

import argparse
import subprocess
import sys

NAMES = (
    "overhead",
    "memory",
    "fusion",
    "layers",
    "shaped",
    "eager",
    "decorator",
    "loops",
    "blocks",
    "second_order",
    "llama",
    "tool",
    "compiling",
    "scaling",
)

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(NAMES))
names = parser.parse_args().names or NAMES
if unknown := [name for name in names if name not in NAMES]:
    parser.error(f"there is no benchmark `{unknown[0]}`")
for name in names:
    print(f"\n## {name}\n", flush=True)
    if status := subprocess.call([sys.executable, "-m", f"benchmarks.{name}"]):
        sys.exit(status)
