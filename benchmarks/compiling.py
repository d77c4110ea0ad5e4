"""What the generated C++ costs to compile at -O2, with and without fusion.

An op's cost is that of one file of PyTorch's twins, less that file with no op in it.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

from benchmarks.common import OUTPUT, PYTORCH_SPEC, print_table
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


def row(title: str, *flags: str) -> list[object]:
    command = [
        sys.executable,
        "-m",
        "derivgen",
        "generate",
        PYTORCH_SPEC,
        "--target",
        "cpp",
        *flags,
    ]
    command += ["--namespace", title, "--keep-going", "-o", OUTPUT]
    subprocess.run(command, check=True, capture_output=True)
    folder = OUTPUT / "cpp" / title
    text = (folder / "nodes_0.cpp").read_text(encoding="utf-8")
    empty = OUTPUT / "no_ops.cpp"
    headers = re.findall(r'#include "(.*)"', text)
    empty.write_text(
        "".join(f'#include "{folder / name}"\n' for name in headers), encoding="utf-8"
    )
    fixed = seconds_to_compile(empty)
    each = (seconds_to_compile(folder / "nodes_0.cpp") - fixed) / text.count(
        "constexpr Operator "
    )
    runtime = sum(
        map(seconds_to_compile, [folder / "library.cpp", *folder.glob("vector_*.cpp")])
    )
    return [title, runtime, fixed, each]


def main() -> None:
    header = ["CPU seconds", "The runtime, once", "Each file of ops", "Each op"]
    print_table(header, [row("unfused", "--no-fuse"), row("fused")])


if __name__ == "__main__":
    main()
