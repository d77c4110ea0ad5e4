"""Runs derivgen's command line, and writes the files for it."""

import io
import json
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from textwrap import dedent
from typing import NamedTuple
from unittest.mock import patch

import pytest

from derivgen.cli.main import main

ROOT = Path(__file__).parents[2]


class Outcome(NamedTuple):
    status: int
    stdout: str
    stderr: str


def _stream(data=b""):
    return io.TextIOWrapper(io.BytesIO(data), "utf-8", newline="", write_through=True)


def derivgen(*argv, stdin=b""):
    """Runs in this process, which is far quicker than a new one."""
    streams = _stream(), _stream()
    with (
        patch.object(sys, "stdin", _stream(stdin)),
        redirect_stdout(streams[0]),
        redirect_stderr(streams[1]),
    ):
        status = main([str(item) for item in argv])
    texts = (
        item.buffer.getvalue().decode(errors="surrogateescape") for item in streams
    )
    return Outcome(status, *texts)


def findings(*argv):
    """What `lint --format json` prints."""
    outcome = derivgen("lint", "--format", "json", *argv)
    assert outcome.stderr == ""
    return json.loads(outcome.stdout)


def places(*argv):
    return [(item["line"], item["rule"]) for item in findings(*argv)]


def write(text, name="derivatives.yaml"):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    is_text = isinstance(text, str)
    path.write_bytes(dedent(text).lstrip("\n").encode() if is_text else text)
    return path


@pytest.fixture(autouse=True)
def in_empty_project(tmp_path, monkeypatch):
    """Importing this runs each test of a module in a repository of its own."""
    (tmp_path / ".git").mkdir()
    monkeypatch.chdir(tmp_path)
    for name in ("NO_COLOR", "FORCE_COLOR"):
        monkeypatch.delenv(name, raising=False)
