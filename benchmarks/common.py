"""Building, timing and printing, for every benchmark."""

import importlib
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib.util import find_spec
from itertools import accumulate
from pathlib import Path
from types import ModuleType

import derivgen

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


def seconds_each(
    cases: Mapping[str, Callable[[], object]],
    num_rounds: int = 15,
    round_seconds: float = 0.01,
    clock: Callable[[], float] = time.perf_counter,
) -> dict[str, float]:
    """The median time of one call. The cases take turns, so that drift hits all alike."""
    counts = {}
    for name, case in cases.items():
        case()
        counts[name] = max(1, round(round_seconds / _timed(case, 2, clock)))
    rounds = [
        {name: _timed(case, counts[name], clock) for name, case in cases.items()}
        for _ in range(num_rounds)
    ]
    return {name: statistics.median(times[name] for times in rounds) for name in cases}


def _timed(case: Callable[[], object], count: int, clock: Callable[[], float]) -> float:
    start = clock()
    for _ in range(count):
        case()
    return (clock() - start) / count


def peak_megabytes(case: Callable[[], object]) -> float:
    """The most that tensors made by `case` take at once."""
    from torch.autograd.profiler import profile

    with profile(profile_memory=True) as record:
        case()
    events = [
        item for item in record.kineto_results.events() if item.name() == "[memory]"
    ]
    events.sort(key=lambda event: event.start_ns())
    return max(accumulate(event.nbytes() for event in events)) / 2**20


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """As Markdown, for docs/performance.md."""
    for row in (header, ["---"] * len(header), *rows):
        cells = (
            f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in row
        )
        print(f"| {' | '.join(cells)} |", flush=True)
    print()
