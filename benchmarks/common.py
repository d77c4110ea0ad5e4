"""Building, measuring and printing, for every benchmark."""

import importlib
import json
import os
import subprocess
import sys
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

import derivgen
from derivgen.bench.timing import trace

ROOT = Path(__file__).parents[1]
OUTPUT = ROOT / "build" / "benchmarks"
TORCHGEN = Path(find_spec("torchgen").origin).parent / "packaged"
PYTORCH_SPEC = TORCHGEN / "autograd" / "derivatives.yaml"


def build(spec: Path, namespace: str, *flags: str) -> str:
    """The path of the optimised C++ library."""
    command = [sys.executable, "-m", "derivgen", "build", spec, *flags]
    command += ["--namespace", namespace, "-o", OUTPUT]
    run = subprocess.run(command, capture_output=True, text=True)
    if run.returncode:
        sys.exit(run.stderr + run.stdout)
    return run.stdout.splitlines()[-1]


def import_package(spec: Path, namespace: str, triton: bool = False) -> ModuleType:
    derivgen.generate(
        spec, OUTPUT, namespace=namespace, targets="python", triton=triton
    )
    sys.path.append(str(OUTPUT / "python"))
    return importlib.import_module(namespace)


def bench(
    spec: Path, names: Sequence[str], *flags: str, environment: Mapping[str, str] = {}
) -> dict[str, dict]:
    """What `derivgen bench` finds, by op. One that fails is named, and left out."""
    command = [sys.executable, "-m", "derivgen", "bench", spec, *flags]
    command += [word for name in names for word in ("--op", name)]
    # A folder for each choice of ops, so that none is compiled twice.
    folder = OUTPUT / f"{spec.stem}-{zlib.crc32(str(names).encode()):08x}"
    command += ["--format", "json", "--build-dir", folder]
    run = subprocess.run(command, stdout=subprocess.PIPE, env=os.environ | environment)
    rows = json.loads(run.stdout or "[]")
    if not rows or "rule" in rows[0]:
        sys.exit(run.stdout.decode() or run.returncode)
    results = {}
    for row in rows:
        if error := row.get("error") or row.get("compiled", {}).get("error"):
            print(f"**`{row['op']}` has no figure: {error}**\n")
        else:
            results[row["op"]] = row
    return results


def speed_up(result: dict) -> float:
    return result["compiled"]["seconds"] / result["derivgen"]["seconds"]


def megabytes(result: dict, *ways: str) -> list[float]:
    return [result[way]["peak_bytes"] / 2**20 for way in ways]


def peak_megabytes(case: Callable[[], object]) -> float:
    return trace(case).peak_bytes / 2**20


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """As Markdown, for docs/performance.md."""
    for row in (header, ["---"] * len(header), *rows):
        cells = (
            f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in row
        )
        print(f"| {' | '.join(cells)} |", flush=True)
    print()
