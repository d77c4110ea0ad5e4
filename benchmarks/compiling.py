"""What each file of the root spec's C++ costs to compile at -O2."""

import os
import subprocess
import sys
from pathlib import Path

import derivgen
from benchmarks.common import OUTPUT, ROOT, print_table
from derivgen.compile.toolchain import find_toolchain


def seconds_to_compile(source: Path) -> float:
    toolchain = find_toolchain()
    flags = [*toolchain.compile_flags(is_debug=False), "-c", "-o", OUTPUT / "scratch.o"]
    _, status, usage = os.wait4(
        subprocess.Popen([*toolchain.compiler, *flags, source]).pid, 0
    )
    if status:
        sys.exit(f"{source} did not compile")
    return usage.ru_utime + usage.ru_stime


def main() -> None:
    derivgen.generate(ROOT / "derivatives.yaml", OUTPUT, targets="cpp")
    sources = sorted((OUTPUT / "cpp/demo").glob("*.cpp"))
    rows = ([f"`{source.name}`", seconds_to_compile(source)] for source in sources)
    print_table(["File", "CPU seconds"], rows)


if __name__ == "__main__":
    main()
