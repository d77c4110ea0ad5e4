"""Measures how `lint` and `generate` grow from PyTorch's derivatives.yaml to ten times it.

The other nine copies have their ops renamed.
"""

import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

NUM_RUNS = 3
COMMANDS = {
    "lint": ["lint"],
    "generate": ["generate", "--namespace", "twin", "--keep-going"],
}


def copies(text: str, num_copies: int) -> str:
    """The first is `text` itself."""
    return "\n".join(
        re.sub(r"(?m)^- name: +\"?", rf"\g<0>copy{number}_", text) if number else text
        for number in range(num_copies)
    )


def measure(command: list[str], text: str) -> tuple[float, float]:
    """The least CPU seconds of a whole process, and its peak memory in MB."""
    results = []
    for _ in range(NUM_RUNS):
        with TemporaryDirectory() as folder:
            Path(folder, "derivatives.yaml").write_text(text, encoding="utf-8")
            process = subprocess.Popen(
                [sys.executable, "-m", "derivgen", *command],
                cwd=folder,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"`derivgen {command[0]}` failed")
        results.append((usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000))
    return min(results)


def main() -> None:
    package = Path(find_spec("torchgen").origin).parent
    text = (package / "packaged/autograd/derivatives.yaml").read_text(encoding="utf-8")
    for name, command in COMMANDS.items():
        time, memory = measure(command, copies(text, 1))
        time10, memory10 = measure(command, copies(text, 10))
        print(
            f"{name}: {time:.2f} s to {time10:.2f} s ({time10 / time:.1f} times), "
            f"{memory:.0f} MB to {memory10:.0f} MB ({memory10 / memory:.1f} times)"
        )


if __name__ == "__main__":
    main()
