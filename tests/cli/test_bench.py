"""`derivgen bench`. Nothing here depends on how long anything takes."""

import json
import subprocess
import sys

import pytest

from tests.support.command_line import derivgen, in_empty_project, write  # noqa: F401
from tests.support.libraries import OUTPUT

SPEC = """
namespace: timed
helpers:
  - {name: doubled(Tensor x) -> Tensor, python: "kernels:doubled", fake: empty_like(x)}
ops:
  - name: gated(Tensor packed, Tensor weight, Tensor? bias=None) -> Tensor
    let:
      gate, value: packed.chunk(2, -1)
    forward: F.silu(gate) * value * weight
    shapes: {packed: [..., D], weight: [H]}
    derive: true

  - name: pairs(Tensor x, Tensor y) -> Tensor
    forward: (x[:, None] - y[None]).square().sum(-1).neg().exp().sum(1).sort().values
    shapes: [{x: [N, 3], y: [M, 3]}, {x: [N, 2], y: [M, 2]}]
    derive: true

  - name: picked(Tensor x, Tensor index) -> Tensor
    forward: (x - x.amax().detach())[index].exp()
    shapes: {x: [N], index: [E]}
    derive: true

  - name: scaled(Tensor input, Tensor factor) -> Tensor
    forward: input * factor
    input: grad * factor
    factor: grad * input * 1.01

  - name: opaque(Tensor input) -> Tensor
    forward: doubled(input)
    input: grad * 2

  - name: referred(Tensor input) -> Tensor
    forward: doubled(input)
    input: grad * 2
    reference: kernels:doubled
"""
KERNELS = "def doubled(x): return x * 2"


def bench(*flags):
    """In a process of its own, since it loads a library."""
    write(SPEC), write(KERNELS, "kernels.py")
    command = [sys.executable, "-m", "derivgen", "bench", "--elements", "5000", *flags]
    return subprocess.run(command, capture_output=True, text=True)


def results(run):
    return {item["op"]: item for item in reversed(json.loads(run.stdout))}


def test_it_times_what_is_right_on_inputs_of_the_shapes():
    sizes = "--size", "N=7", "--size", "picked:N=3", "--size", "...=10"
    run = bench("--target", "python", "--no-fuse", "--format", "json", *sizes)
    found = results(run)
    assert run.returncode == 1 and "[7/7] referred" in run.stderr
    assert found["gated"]["arguments"] == {
        "packed": "float32[10, 384]",
        "weight": "float32[192]",
        "bias": "None",
    }
    assert found["pairs"]["arguments"] == {"x": "float32[7, 3]", "y": "float32[192, 3]"}
    assert found["picked"]["arguments"] == {"x": "float32[3]", "index": "int64[4096]"}
    for name in "gated", "pairs", "picked", "referred":
        for way in "derivgen", "eager":
            assert found[name][way]["seconds"] > 0 < found[name][way]["peak_bytes"]
        assert "compiled" not in found[name]
    assert "the gradient of `factor` differs" in found["scaled"]["error"]
    assert "derivgen" not in found["scaled"]
    assert "nothing checks it" in found["opaque"]["eager"]["error"]
    # Its result, and its gradient.
    assert found["opaque"]["derivgen"]["peak_bytes"] in range(
        2 * 4 * 7 * 512, 2 * 4 * 7 * 512 + 64
    )


def test_a_peer_that_takes_too_long_is_only_noted():
    flags = (
        "--op",
        "scaled",
        "--constant",
        "factor",
        "--shape",
        "factor=D",
        "--dtype",
        "bfloat16",
    )
    run = bench(
        "--target", "python", "--no-fuse", *flags, "--compile", "--timeout", "0.001"
    )
    assert run.returncode == 0, run.stderr
    header, row, _, *notes = run.stdout.splitlines()
    assert "eager ms" in header and "compiled ms" in header
    assert [cell == "-" for cell in row.split()] == [False] * 6 + [True] * 3
    assert notes == [
        "scaled(input=bfloat16[64, 64], factor=bfloat16[64])",
        "  on ATen: mul (2)",
        "  no time for compiled: it took more than 0.001 seconds to compile",
    ]


@pytest.mark.cpp
@pytest.mark.slow
def test_cpp_nodes_beside_the_compiler():
    flags = "--op", "gated", "--compile", "--format", "json"
    run = bench(*flags, "--build-dir", OUTPUT / "timed")
    found = results(run)["gated"]
    assert found["on_aten"] == []
    assert found["compiled"]["seconds"] > 0
    assert found["derivgen"]["peak_bytes"] < found["eager"]["peak_bytes"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--size Q=4", "`--size` names `Q`, which no chosen op has"),
        ("--size gated:N=4", "`--size` names `gated:N`"),
        ("--size N", "`N` is not like `N=4096`"),
        ("--size N=0", "`0` is not a whole number above 0"),
        ("--shape wieght=D", "did you mean `weight`"),
        ("--shape weight=[D]", "is not like `input=N,3`"),
        ("--constant nothing", "`--constant` names `nothing`"),
    ],
)
def test_a_wrong_flag_is_refused_before_anything_is_built(flags, message):
    write(SPEC)
    outcome = derivgen("bench", "--target", "python", *flags.split())
    assert outcome.status == 2 and message in outcome.stderr


def test_sizes_that_the_formulas_refuse_are_an_error():
    run = bench(
        "--target",
        "python",
        "--no-fuse",
        "--op",
        "gated",
        "--size",
        "D=8",
        "--size",
        "H=5",
    )
    assert run.returncode == 1 and "error: no sizes were found" in run.stdout
