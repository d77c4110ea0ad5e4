"""Runs `derivgen verify` as a user does, and reads what it says."""

import json
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import NamedTuple

from derivgen.checks.selection import JUDGEMENTS

SPECS = Path(__file__).with_name("specs")
ROOT = Path(__file__).parents[2]
# So that lint lets a mistake through, and the numerical checks have to find it.
WITHOUT_LINT = ("--ignore", ",".join(sorted(JUDGEMENTS)))


class Run(NamedTuple):
    status: int
    diagnostics: list
    table: dict  # By op, then by column.
    text: str  # Progress, the table and the reasons for skipping.

    def of(self, op):
        return [item for item in self.diagnostics if item["op"] == op]

    def rules(self, op):
        return [(item["severity"], item["rule"]) for item in self.of(op)]


def command(*arguments, cwd=None):
    words = [sys.executable, "-m", "derivgen", "verify", *map(str, arguments)]
    return subprocess.run(words, capture_output=True, text=True, cwd=cwd)


def read_table(text):
    rows = [line.split() for line in text.splitlines()]
    start = next((at for at, row in enumerate(rows) if row[:1] == ["op"]), None)
    if start is None:
        return {}
    header, *body = rows[start : rows.index([], start)]
    return {row[0]: dict(zip(header[1:], row[1:], strict=True)) for row in body}


def verify(spec, *flags, cwd=None, is_quick=True):
    flags += ("--quick",) * is_quick
    done = command(spec, "--format", "json", *flags, cwd=cwd)
    assert done.returncode in (0, 1), done.stderr
    diagnostics = json.loads(done.stdout)
    return Run(done.returncode, diagnostics, read_table(done.stderr), done.stderr)


def write(path, text):
    path.write_text(textwrap.dedent(text))
    return path
