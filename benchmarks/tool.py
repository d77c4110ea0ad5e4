"""`lint` and `generate` against torchgen, as whole processes on PyTorch's own file."""

import compileall
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import derivgen
from benchmarks.common import PYTORCH_SPEC, TORCHGEN, print_table

NUM_ROUNDS = 7
_NATIVE = [
    str(TORCHGEN / "ATen/native" / name)
    for name in ("native_functions.yaml", "tags.yaml")
]
_LOAD = "import sys, torchgen.packaged.autograd.load_derivatives as m; m.load_derivatives(*sys.argv[1:])"
_GENERATE = [
    "-m",
    "derivgen",
    "generate",
    PYTORCH_SPEC,
    "--namespace",
    "twin",
    "--keep-going",
]
PEERS = {
    "`load_derivatives`": ["-c", _LOAD, PYTORCH_SPEC, *_NATIVE],
    "`gen_autograd`": [
        "-m",
        "torchgen.packaged.autograd.gen_autograd",
        *_NATIVE,
        ".",
        PYTORCH_SPEC.parent,
    ],
}
COMMANDS = {
    "`lint`": (["-m", "derivgen", "lint", PYTORCH_SPEC], "`load_derivatives`"),
    "`generate --target cpp`": ([*_GENERATE, "--target", "cpp"], "`gen_autograd`"),
    "`generate`": (_GENERATE, "`gen_autograd`"),
}


def measure(arguments: list[object]) -> tuple[float, int]:
    """Seconds and peak MB, in an empty folder."""
    with TemporaryDirectory() as folder:
        start = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, *arguments],
            cwd=folder,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
    if status:
        sys.exit(f"{arguments} failed")
    return seconds, round(usage.ru_maxrss / 1024)


def main() -> None:
    # pip does this when it installs a package, as it has for torchgen.
    compileall.compile_dir(Path(derivgen.__file__).parent, quiet=1)
    cases = PEERS | {name: arguments for name, (arguments, _) in COMMANDS.items()}
    rounds = [
        {name: measure(arguments) for name, arguments in cases.items()}
        for _ in range(NUM_ROUNDS)
    ]
    seconds = {
        name: statistics.median(item[name][0] for item in rounds) for name in cases
    }
    print_table(
        ["Command", "Seconds", "Peak MB", "Peer", "Peer's seconds", "Times as fast"],
        (
            [
                name,
                seconds[name],
                max(item[name][1] for item in rounds),
                peer,
                seconds[peer],
                seconds[peer] / seconds[name],
            ]
            for name, (_, peer) in COMMANDS.items()
        ),
    )


if __name__ == "__main__":
    main()
