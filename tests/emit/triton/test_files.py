"""The flag, the setting, the text of the kernels, and their page."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from derivgen.emit.python.formatting import format_source
from tests.emit.triton.loading import DEVICE, with_kernels
from tests.support.command_line import (  # noqa: F401
    ROOT,
    derivgen,
    in_empty_project,
    write,
)

PAGE = (ROOT / "docs/triton.md").read_text()
KERNELS = Path("generated/python/mine/_triton_kernels.py")
SPEC = """
    namespace: mine
    ops:
      - name: gate(Tensor input, Tensor weight) -> Tensor
        let:
          opening: (input * weight).sigmoid()
        forward: input * opening
        derive: true
        dtypes: [float32, float64]
        samples:
          - {input: "randn([2, 3])", weight: "randn([3])"}
"""


def test_kernels_come_only_with_the_flag_or_the_setting():
    write(SPEC)
    assert derivgen("generate", "--triton").status == 0
    assert "def gate_backward(" in KERNELS.read_text()
    assert "opening = sigmoid(input_value * weight_value)" in KERNELS.read_text()
    assert derivgen("generate").status == 0
    assert not list(KERNELS.parent.rglob("_triton*"))
    assert "Triton" not in derivgen("explain", "gate").stdout
    write("[tool.derivgen]\ntriton = true\n", "pyproject.toml")
    assert derivgen("generate").status == 0
    assert KERNELS.exists()
    assert "Fused in Triton\n  gate_forward" in derivgen("explain", "gate").stdout


def test_a_spec_with_nothing_to_fuse_gets_no_kernels():
    write(SPEC.replace("input * opening", "input @ weight"))
    assert derivgen("generate", "--triton", "--op", "gate").status == 0
    assert not KERNELS.exists()


@pytest.mark.slow
def test_generated_code_is_formatted_and_has_no_unused_name():
    folder = Path(with_kernels("demo").module.__file__).parent
    paths = [
        folder / name for name in ("_regions.py", "_triton_kernels.py", "_nodes.py")
    ]
    for path in paths:
        assert format_source(path.read_text()) == path.read_text()
    command = [sys.executable, "-m", "ruff", "check", "--isolated", "--select", "F,I"]
    subprocess.run([*command, *paths], check=True)


@pytest.mark.slow
def test_verify_finds_a_wrong_kernel(monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    write(SPEC)
    name = "python/triton/_triton_maths.py"
    right = (ROOT / "templates" / name).read_text()
    write(right.replace("return 1 / (1 + lib", "return 1 / (2 + lib"), f"wrong/{name}")
    command = "verify", "--triton", "--device", DEVICE
    assert derivgen(*command).status == 0
    outcome = derivgen(*command, "--templates", "wrong")
    assert outcome.status == 1
    assert "in float32" in outcome.stdout + outcome.stderr


def test_the_page_s_examples():
    shutil.copy(ROOT / "derivatives.yaml", ".")
    examples = re.findall(r"(?s)\$ derivgen ([^\n]*)\n(.*?)(?=\$ |```)", PAGE)
    assert len(examples) == 2
    for command, expected in examples:
        outcome = derivgen(*shlex.split(command))
        pattern = re.escape(expected).replace(re.escape("..."), "(?s:.*)")
        assert outcome.status == 0
        assert re.fullmatch(pattern, outcome.stdout + outcome.stderr)


def test_the_page_states_the_rule_for_tiles():
    plans = with_kernels("demo").part("_triton_plans")
    for text in (
        f"At most {plans.ROW_BLOCK:,} if rows are reduced",
        f"As many as make {plans.TILE:,} elements",
        f"each {plans.ELEMENTS_PER_WARP} elements, and at most {plans.MAX_WARPS}.",
        f"About {plans.NUM_SUMMING_PROGRAMS} at most",
        f"about 2^{plans.MAX_PARTS.bit_length() - 1} elements",
        f"are up to {plans.COMPONENTS} times smaller",
        f"past 2^{plans.MAX_NARROW_OFFSET.bit_length() - 1} elements",
    ):
        assert text in PAGE


@pytest.mark.slow
def test_bench_fails_if_a_kernel_does_not_launch():
    """The second op is called with a shape that its kernels are not for."""
    second = """
      - name: halves(Tensor packed) -> Tensor
        forward: packed.chunk(2, -1)[0].sin() * packed.chunk(2, -1)[1]
        shapes: {packed: [N, D]}
        derive: true
    """
    write(SPEC + second.removeprefix("\n"))
    write("def gate(x, w): return x * w", "other.py")
    flags = (
        "--device",
        DEVICE,
        "--elements=32",
        "--shape=packed=2,2,4",
        "--beside=other",
    )
    command = [sys.executable, "-m", "derivgen", "bench", *flags, "--format=json"]
    run = subprocess.run(command, capture_output=True, text=True)
    gate, halves = json.loads(run.stdout)
    assert all(gate[way]["seconds"] > 0 for way in ("derivgen", "eager", "other"))
    assert ("graph_seconds" in gate["derivgen"]) == (DEVICE == "cuda")
    assert "no Triton kernel launched for halves_forward" in halves["error"]
    assert run.returncode == 1
