"""Runs the commands that write files, and looks at what they leave."""

import os
import subprocess
import sysconfig
from pathlib import Path

SCRIPTS = Path(sysconfig.get_path("scripts"))


def run(*command, cwd=None, status=0, **variables):
    """Runs a program as in an activated environment, and gives all that it printed.

    A `status` of None stands for any failure.
    """
    path = f"{SCRIPTS}{os.pathsep}{os.environ['PATH']}"
    process = subprocess.run(
        command,
        cwd=cwd,
        env=os.environ | {"PATH": path} | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    )
    is_expected = (
        process.returncode == status if status is not None else process.returncode
    )
    assert is_expected, process.stdout
    return process.stdout


def edit(path, old, new):
    text = Path(path).read_text()
    assert text.count(old) == 1
    Path(path).write_text(text.replace(old, new))


def tree_of(folder):
    paths = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def stamps_of(folder, pattern="*"):
    return {
        path: (path.stat().st_ino, path.stat().st_mtime_ns)
        for path in Path(folder).rglob(pattern)
        if path.is_file()
    }


def touched_since(stamps, folder, pattern="*"):
    """The files that have been made, replaced or removed since `stamps_of`."""
    differing = stamps.items() ^ stamps_of(folder, pattern).items()
    return sorted({path for path, _ in differing})


def many_ops(num_ops, factor=2):
    """A library-form spec with the ops `op0`, `op1` and so on."""
    entries = [
        f"  - name: op{number}(Tensor input) -> Tensor\n"
        f"    forward: input.sin() * {factor} + {number}\n"
        f"    input: grad * input.cos() * {factor}  # of op{number}\n"
        for number in range(num_ops)
    ]
    return "namespace: demo\nops:\n" + "".join(entries)
