"""Holds what `derivgen explain` and DERIVGEN_LOG_SHAPES say of kernels to what runs."""

import functools
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import yaml

import derivgen
from derivgen.emit.describe import describe_op
from derivgen.pipeline import analyze
from tests.emit.loops.comparing import work
from tests.support import libraries
from tests.support.generating import run

SPEC = Path(__file__).parent / "described" / "kernels.yaml"


@functools.cache
def described(name, spec=SPEC, shows_graphs=False):
    resolved = analyze(derivgen.load(spec)).resolved
    [entry] = [entry for entry in resolved.ops if entry.op.name == name]
    return describe_op(resolved, entry, "covered", shows_graphs=shows_graphs).text


def titles(name):
    return re.findall(r"(?m)^For (.*)", described(name))


@pytest.fixture(scope="module")
def library():
    output = libraries.OUTPUT / "covered"
    command = [sys.executable, "-m", "derivgen", "build", SPEC, "--debug", "-o", output]
    command += ["--op", "project", "--op", "turn"]
    return run(*command, CXX=libraries.quick_compiler()).splitlines()[-1]


def test_each_call_that_is_left_has_its_reason():
    text = described("project")
    assert "Fused in C++\n  project_forward   add, tanh\n" in text
    assert """
Left to ATen
  forward   matmul: ATen's matrix product is faster
            sort: no kernel computes it
            exp: one call alone gains nothing from a kernel
  backward  matmul, matmul: ATen's matrix product is faster
""" in text
    assert "Nothing is fused in C++\nLeft to ATen\n  forward   exp: one" in described(
        "lone"
    )
    assert "Left to ATen" not in described("normalized")


@pytest.mark.cpp
def test_the_calls_that_are_said_to_be_left_are_those_that_run(library):
    torch.ops.load_library(library)
    arguments = torch.randn(6, 5), torch.randn(5, 7), torch.randn(7)
    ran = work(lambda: torch.ops.covered.project(*arguments))
    forward = described("project").partition("Left to ATen")[2].partition("backward")[0]
    said = set(re.findall(r"(\w+):", forward))
    assert set(ran) - {"new_empty"} == said | {"fused"}


def test_what_is_saved_has_its_shape_under_each_signature():
    sections = described("normalized").split("\n\nFor ")[1:]
    assert [text.partition("Saved\n")[2] for text in sections] == [
        "  input  [..., D]\n  rsqrt  [..., 1]",
        "  input  [N, 3]\n  rsqrt  [N, 1]",
    ]


def test_an_entry_with_no_shapes_is_told_what_they_would_fuse():
    assert re.search(
        r"Give the entry `shapes` to fuse chunk, .*cat", described("packed")
    )
    assert "Give the entry" not in described("shares") + described("turn")


def test_signatures_with_the_same_sizes_have_different_titles():
    for name, particulars in {
        "shares": "dim: 0, squares: true",
        "labelled": "integer target",
    }.items():
        assert len(set(titles(name))) == len(titles(name))
        assert any(title.endswith(particulars) for title in titles(name))


def test_graph_adds_the_loops():
    heading = "Kernel normalized_forward_kernel1, for input: [N, 3]\n"
    assert re.match(
        r" +parallel.* for i < N:",
        described("normalized", SPEC, True).split(heading)[1],
    )
    assert heading not in described("normalized")


CALLS = """
import sys, torch
torch.ops.load_library(sys.argv[1])
ops = torch.ops.covered
def new(*sizes):
    return torch.randn(sizes, requires_grad=True)
def step(op, *arguments, **options):
    torch.autograd.grad(op(*arguments).sum(), arguments[0], **options)
for count in 8, 9:
    step(ops.turn, new(count, 3))
    step(ops.turn, new(count, 3), create_graph=True)
    step(ops.turn, new(0, 5))
    step(ops.turn, new(count, 5, 3), None, 1, count / 7)
    step(ops.turn, new(count, 4).double(), new(4), 2)
    step(ops.project, new(count, 5, 6), new(6, 7), new(7))
"""


def logged(library, value):
    environment = os.environ | {"DERIVGEN_LOG_SHAPES": value}
    command = [sys.executable, "-W", "ignore", "-c", CALLS, library]
    return subprocess.run(
        command, env=environment, capture_output=True, text=True, check=True
    ).stderr


@pytest.mark.cpp
def test_each_kind_of_call_that_fits_nothing_is_logged_once(library, tmp_path):
    text = logged(library, "1")
    assert re.findall(
        r"call of (.*) that fits no kernel. It has\n +shapes: (.*)", text
    ) == [
        ("covered::turn(Float)", "{points: [A, B, 3]}"),
        ("covered::turn(Double, Float)", "{points: [A, 4], scale: [4], shift: 2}"),
        (
            "covered::project(Float, Float, Float)",
            "{input: [A, B, C], weight: [C, D], bias: [D]}",
        ),
    ]
    assert logged(library, "") == ""

    spec = yaml.safe_load(SPEC.read_text())
    spec["ops"][1]["shapes"] = list(map(yaml.safe_load, re.findall("{points.*", text)))
    (tmp_path / "served.yaml").write_text(yaml.safe_dump(spec))
    served = described("turn", tmp_path / "served.yaml")
    assert "For points: [A, B, 3]\nFused" in served and "Left to ATen" not in served
    assert "For points: [A, 4], scale: [4], shift: 2\nFused" in served
