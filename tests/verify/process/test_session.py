"""The command: samples, waivers, crashes, formats, and repeating a failure."""

import json
import os
import pty
import shlex
import subprocess
import sys

import pytest

from derivgen.cli.main import main
from tests.verify.verifying import command, verify, write

KERNELS = """
import ctypes
import os
import random
import time

import torch

def crash(input):
    return ctypes.string_at(0)

def leave(input):
    os._exit(3)

def hang(input):
    time.sleep(600)

def chatter(input):
    print("not JSON")
    os.write(1, b"nor this\\n")
    return input * 2

def single(input):
    assert input.dtype == torch.float32, "float32 only"
    return input * 2

def unseeded(input):
    return input + random.random()

def refuse(input):
    raise ValueError("never")

def record(input, count, flag):
    with open("calls.txt", "a") as file:
        print(list(input.shape), count, flag, input.is_contiguous(), input.sum().item(), sep=";", file=file)
    return input * count

def samples():
    yield {"x": torch.randn(2, 5)}

def misnamed():
    return [{"xx": torch.randn(2)}]

library = torch.library.Library("flow", "FRAGMENT")
library.define("own(Tensor x) -> (Tensor, Tensor)")
library.impl("own", lambda x: (x.sin(), x.cos()), "CompositeExplicitAutograd")
"""
HELPERS = "".join(
    f"  - {{name: '{name}(Tensor input) -> Tensor', python: 'kernels:{name}'}}\n"
    for name in ("crash", "leave", "hang", "chatter", "single", "unseeded", "refuse")
)
SPEC = f"""\
namespace: flow
helpers:
{HELPERS}
  - name: record(Tensor input, int count, bool flag) -> Tensor
    python: kernels:record
ops:
  - name: crashes(Tensor x) -> Tensor
    forward: x * 2
    x: crash(grad)
  - name: leaves(Tensor x) -> Tensor
    forward: leave(x)
    x: grad
  - name: hangs(Tensor x) -> Tensor
    forward: hang(x)
    x: grad
  - name: prints(Tensor x) -> Tensor
    forward: chatter(x)
    x: grad * 2
    samples: {{x: [1]}}

  - name: no_reference(Tensor x) -> Tensor
    forward: single(x)
    x: grad * 2
  - name: not_repeatable(Tensor x) -> Tensor
    forward: unseeded(x)
    x: grad
  - name: other_draw(Tensor x) -> Tensor
    forward: x * rand_like(x)
    x: grad * result / x.masked_fill(x == 0, 1)
    reference: x * (1 - rand_like(x))
  - name: refuses(Tensor x) -> Tensor
    forward: refuse(x)
    x: grad
  - name: undefined(Tensor x) -> Tensor
    x: grad
  - name: constant(Tensor x) -> Tensor
    forward: x.sign()
    x: non_differentiable

  - name: sampled(Tensor x, int count=1, bool flag=False) -> Tensor
    forward: record(x, count, flag)
    x: grad * count
    samples: {{x: "ones([5, 2])", count: 7}}
  - name: from_function(Tensor x) -> Tensor
    forward: x.t() * 2
    x: grad.reshape([5, 2]).t() * 2
    samples: kernels:samples
  - name: own(Tensor x) -> (Tensor sine, Tensor cosine)
    hidden: cosine
    x: grad * cosine
  - name: by_other_op(Tensor x) -> Tensor
    forward: x.sin() * 2
    x: grad * 2 * x.cos()
    samples: {{x: "own(randn([3]))"}}
    reference: 2 * own(x)

  - name: bad_name(Tensor x) -> Tensor
    forward: x * 2
    x: grad * 2
    samples: {{x: "rand_n([2])"}}  # bad_name
  - name: bad_type(Tensor x, int count=1) -> Tensor
    forward: x * count
    x: grad * count
    samples: {{x: [1.5], count: 2.5}}  # bad_type
  - name: bad_shape(Tensor x) -> Tensor
    forward: x.mm(x)
    x: grad.mm(x.t()) + x.t().mm(grad)
    samples:
      - x: [[1, 2], [3, 4]]
      - x: [[1, 2, 3]]  # bad_shape
  - name: ragged(Tensor x) -> Tensor
    forward: x * 2
    x: grad * 2
    samples: {{x: [[1, 2], [3]]}}  # ragged
  - name: bad_key(Tensor x) -> Tensor
    forward: x * 2
    x: grad * 2
    samples: kernels:misnamed  # bad_key
  - name: no_module(Tensor x) -> Tensor
    forward: x * 2
    x: grad * 2
    reference: nowhere:double  # no_module
  - name: bad_reference(Tensor x) -> Tensor
    forward: x * 2
    x: grad * 2
    reference: x.sum() * 2  # bad_reference
  - name: other_value(Tensor x) -> Tensor
    forward: x * 2
    x: grad * 2
    reference: x * 2 + 1

  - name: waived_line(Tensor x, Tensor y) -> Tensor
    forward: x.round() * y
    x: grad * y  # derivgen: ignore[wrong-gradient]
    y: grad * x.round()  # derivgen: ignore[wrong-second-derivative]
  # derivgen: ignore[wrong-gradient]
  - name: waived_entry(Tensor x) -> Tensor
    forward: x.round()
    x: grad
    result: x_t
  - name: waived_other(Tensor x, Tensor y) -> Tensor
    forward: x.round() + y
    x: grad  # derivgen: ignore[wrong-gradient]
    y: -grad
  - name: waived_nan(Tensor x) -> Tensor
    forward: x.abs()
    x: grad * x / result  # derivgen: ignore[nan-gradient]

  - name: one_tangent(Tensor x, Tensor y) -> Tensor
    forward: x * y
    x: grad * y
    y: grad * x
    result: x_t * y_p  # derivgen: ignore[ignored-tangent]
    samples: {{x: [2], y: [3]}}

  - name: positive_only(Tensor x, float scale=1.0) -> Tensor
    forward: (x * scale).abs()
    x: grad * x.sign() * scale
  - name: overflows(Tensor x) -> Tensor
    forward: logaddexp(x, zeros_like(x))
    x: grad * x.exp() / (1 + x.exp())
  - name: masked_curvature(Tensor x) -> Tensor
    forward: x.exp()
    x: grad * where(x == 0, 1, result)
  - name: gate(Tensor x, float sharpness=1.0) -> Tensor
    forward: (x * sharpness).sigmoid()
    x: grad * result * (1 - result)
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a project")
    write(folder / "kernels.py", KERNELS)
    write(folder / "my ops.yaml", SPEC)
    return folder


@pytest.fixture(scope="module")
def run(project):
    return verify(
        "my ops.yaml", "--import", "kernels", "--seed", 5, "--op", "[!h]*", cwd=project
    )


def line_of(mark):
    return next(
        at for at, line in enumerate(SPEC.split("\n"), 1) if line.endswith(mark)
    )


@pytest.mark.slow
def test_a_crash_is_that_ops_failure_and_the_rest_still_run(run):
    assert run.rules("crashes") == run.rules("leaves") == [("error", "kernel-crash")]
    message = run.of("crashes")[0]["message"]
    assert "Segmentation fault" in message
    assert "in backward\ninputs: x=float64[2, 3, 4]\nrepeat: derivgen verify" in message
    assert "status 3 in the forward" in run.of("leaves")[0]["message"]
    assert run.table["crashes"]["result"] == "FAILED"
    assert run.table["prints"]["result"] == "passed"


def test_a_hang_is_that_ops_failure(project):
    run = verify("my ops.yaml", "--op", "hangs", "--timeout", 1, cwd=project)
    assert run.rules("hangs") == [("error", "kernel-crash")]
    assert "hung for 1 seconds" in run.of("hangs")[0]["message"]


@pytest.mark.parametrize(
    ("op", "reason"),
    [
        ("no_reference", "no float64"),
        ("not_repeatable", "is random"),
        ("other_draw", "is random"),
        ("refuses", "ValueError: never"),
        ("undefined", "flow::undefined, which is not defined"),
    ],
)
def test_what_could_not_be_checked_is_not_shown_as_passed(run, op, reason):
    assert run.rules(op) == [("warning", "unverified-op")]
    assert reason in run.of(op)[0]["message"]
    assert (run.table[op]["gradient"], run.table[op]["result"]) == (
        "skipped",
        "unverified",
    )


def test_an_op_with_no_derivative_is_skipped_quietly(run):
    assert run.of("constant") == []
    assert run.table["constant"]["result"] == "unverified"
    assert "constant: every check: no argument has a derivative" in run.text


def test_samples_fix_shapes_and_named_arguments_and_the_rest_varies(run, project):
    assert run.table["sampled"]["result"] == "passed"
    calls = [
        line.split(";") for line in (project / "calls.txt").read_text().splitlines()
    ]
    shapes, counts, flags, strides, sums = map(set, zip(*calls, strict=True))
    assert (shapes, counts) == ({"[5, 2]"}, {"7"})
    assert flags == strides == {"True", "False"}
    assert {"0.0", "10.0"} < sums and min(map(float, sums)) < 0


@pytest.mark.parametrize("op", ["from_function", "own", "by_other_op"])
def test_samples_references_and_ops_from_elsewhere(run, op):
    assert (run.of(op), run.table[op]["result"]) == ([], "passed")


@pytest.mark.parametrize(
    ("op", "cause"),
    [
        ("bad_name", "rand_n"),
        ("bad_type", "`int`"),
        ("bad_shape", "shapes cannot be multiplied"),
        ("ragged", "length 2"),
        ("bad_key", "no argument `xx`"),
        ("no_module", "No module named 'nowhere'"),
        ("bad_reference", "has the shape []"),
    ],
)
def test_a_bad_sample_or_reference_is_an_error_on_its_line(run, op, cause):
    [finding] = run.of(op)
    assert (finding["severity"], finding["rule"]) == ("error", "invalid-sample")
    assert finding["line"] == line_of(f"# {op}")
    assert cause in finding["message"]
    assert run.table[op]["result"] == "FAILED"


def test_a_reference_with_another_value_is_a_warning(run):
    assert run.rules("other_value") == [("warning", "reference-mismatch")]


def test_a_waiver_covers_its_own_formula_and_rule(run):
    assert run.of("waived_line") == run.of("waived_entry") == run.of("waived_nan") == []
    assert run.table["waived_entry"]["gradient"] == "waived"
    assert run.table["waived_entry"]["tangent"] == "ok"
    assert (run.table["waived_nan"]["nan"], run.table["waived_nan"]["gradient"]) == (
        "waived",
        "ok",
    )
    assert [item["line"] for item in run.of("waived_other")] == [line_of("y: -grad")]


def test_a_check_that_ran_in_part_says_so(run):
    assert run.table["one_tangent"]["tangent"] == "ok"
    assert "one_tangent: tangent, in part: flow::one_tangent has no" in run.text


def test_doubtful_failures_are_warnings(run):
    assert run.rules("positive_only") == [("warning", "wrong-gradient")]
    assert "for a negative `scale`" in run.of("positive_only")[0]["message"]
    assert run.rules("overflows") == [("warning", "nan-gradient")]
    assert run.rules("masked_curvature") == [("warning", "wrong-second-derivative")]
    assert run.table["masked_curvature"]["second"] == "warning"


def test_progress_and_totals(run):
    count = len(run.table)
    assert f"[1/{count}] crashes: FAILED\n" in run.text
    assert f"[{count}/{count}] gate: FAILED\n" in run.text
    assert run.text.endswith("11 failed, 13 passed, 6 unverified\n")


def test_the_given_command_repeats_the_failure(run, project):
    [finding] = run.of("gate")
    words = shlex.split(finding["message"].rpartition("repeat: ")[2])
    assert words[:2] == ["derivgen", "verify"]
    again = command(*words[2:], cwd=project)
    assert again.returncode == 1
    assert all(line in again.stderr for line in finding["message"].split("\n"))
    assert f"--> my ops.yaml:{finding['line']}:8" in again.stderr
    assert again.stdout.startswith("op ")


@pytest.mark.parametrize("format", ["concise", "github", "sarif"])
@pytest.mark.slow
def test_formats(project, monkeypatch, capsys, format):
    monkeypatch.chdir(project)
    assert main(["verify", "my ops.yaml", "--op", "gate", "--format", format]) == 1
    out, err = capsys.readouterr()
    line = SPEC.count("\n")
    if format == "sarif":
        [result] = json.loads(out)["runs"][0]["results"]
        region = result["locations"][0]["physicalLocation"]["region"]
        assert (result["ruleId"], region["startLine"]) == ("wrong-gradient", line)
    else:
        start = {
            "concise": f"my ops.yaml:{line}:8: error[wrong-gradient]",
            "github": "::error file=my ops.yaml",
        }
        [found] = [
            item for item in (out + err).split("\n") if item.startswith(start[format])
        ]
        assert "expected" in found and "repeat: derivgen verify" in found


def test_strict_fails_on_a_warning_and_a_terminal_gets_one_line_of_progress(project):
    ours, theirs = pty.openpty()
    words = [sys.executable, "-m", "derivgen", "verify", "my ops.yaml", "--strict"]
    words += ["--quick"]
    words += ["--op", "constant", "--op", "from_function", "--op", "refuses"]
    done = subprocess.run(words, stderr=theirs, stdout=subprocess.PIPE, cwd=project)
    shown = os.read(ours, 2**16).decode()
    os.close(ours), os.close(theirs)
    assert done.returncode == 1
    assert "[3/3] from_function\r " in shown and "from_function: passed" not in shown
    assert "[1/3] refuses: unverified" in shown


def test_lint_errors_stop_it(tmp_path, capsys):
    spec = write(
        tmp_path / "ops.yaml",
        "namespace: a\nops:\n- name: f(Tensor x) -> Tensor\n  x: grad * y\n",
    )
    assert main(["verify", str(spec), "--format", "json"]) == 1
    assert [item["rule"] for item in json.loads(capsys.readouterr().out)] == [
        "unknown-name"
    ]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--device", "meta"], "cannot use the device `meta`"),
        (["--import", "nowhere"], "cannot import nowhere"),
        (["--timeout", "0"], "not between 0 and"),
    ],
)
def test_a_wrong_call_exits_with_2(project, monkeypatch, capsys, flags, message):
    monkeypatch.chdir(project)
    assert main(["verify", "my ops.yaml", "--op", "gate", *flags]) == 2
    assert message in capsys.readouterr().err
