"""Which calls share a loop. tests/emit/loops runs the loops."""

import ast
from pathlib import Path

import pytest
import yaml

from derivgen.frontend.resolve.resolver import resolve_spec
from derivgen.frontend.spec.reader import read_spec
from derivgen.ir.graph import in_order
from derivgen.kernel.groups import RULES, Level, LoopCall
from derivgen.kernel.library import fuse_library
from derivgen.ops.records import FOLDER
from derivgen.plan.planner import LibraryPlanner


def groups(forward, **keys):
    entry = {"name": "op(Tensor x, Tensor y) -> Tensor", "forward": forward}
    entry |= keys or {"output_differentiability": [False]}
    text = yaml.safe_dump({"namespace": "test", "ops": [entry]}, sort_keys=False)
    resolved = resolve_spec(read_spec("spec.yaml", text.encode()))
    assert not resolved.diagnostics
    plan, problems = LibraryPlanner(resolved, "test", resolved.ops).library(
        "cpp", False
    )
    assert not problems
    return {
        value.group.name: value.group
        for operator in fuse_library(plan).operators
        for function in operator.functions.values()
        for value in in_order(function.program.roots if function.program else ())
        if isinstance(value, LoopCall)
    }


def loops(forward, **keys):
    """The calls of each of the op's loops, by the loop's name."""
    found = groups(forward, **keys)
    return {name: " ".join(group.calls) for name, group in found.items()}


@pytest.mark.parametrize(
    ("forward", "expected"),
    [
        ("x * y", []),
        ("F.silu(x)", []),
        ("x.log1p()", []),
        ("F.softplus(x)", ["softplus"]),
        ("F.celu(x, 0.5)", ["celu"]),
        ("x.float().unsqueeze(-1) * y", []),
        ("F.silu(x) * y", ["silu mul"]),
        ("(x * y).sum(-1).sqrt()", ["mul sum sqrt"]),
        ("(x.exp() - y) @ x * 2 + y", ["exp sub", "mul add"]),
        ("(x.exp() @ y) * x.sin()", ["sin mul"]),
        ("x.exp() / x.exp().sum() + y", ["exp sum", "div add"]),
        ("(x * y).sum(-1).sum(-1) * 2", ["mul sum", "sum mul"]),
        ("(x.exp() * 2).expand(y.shape)", ["exp mul"]),
        ("(x + y) / (x + y).size(-1)", ["add div"]),
        ("(x * 2).exp().to(torch.float8_e5m2).float() + y", ["mul exp"]),
        ("(x * y).softmax(0) * x", []),
        ("(x + y).log_softmax(-2).exp() * x", ["exp mul"]),
        ("(x + 1).sin() * rand_like(x)", ["add sin mul"]),
    ],
)
def test_groups(forward, expected):
    assert list(loops(forward).values()) == expected


@pytest.mark.parametrize(
    "forward",
    [
        "F.rms_norm(x + y, x.shape[-1:], y)",
        "F.layer_norm(x, x.shape[-1:], y)",
        "(x - x.mean(-1, keepdim=True)) / x.std(-1, keepdim=True) * y",
        "(x * y).softmax(-1)",
        "x.logsumexp([-1]) * y.mean(-1)",
        "(x.sigmoid() - y).square().mean()",
    ],
)
def test_a_derived_op_is_one_loop_each_way(forward):
    names = [name for name in loops(forward, derive=True) if "tangents" not in name]
    assert names == ["op_forward", "op_backward"]


@pytest.mark.parametrize(
    ("forward", "expected"),
    [
        ("F.normalize(x, dim=-1) * y", {"x", "y", "grad_output"}),
        ("F.mse_loss(x, y).sqrt()", {"x", "y"}),
        ("((x * y).sum(-1) / x.norm(dim=-1)).mean()", {"x", "y"}),
    ],
)
def test_backward_reads_a_statistic_once_and_not_for_each_element(forward, expected):
    steps = groups(forward, derive=True)["op_backward"].steps
    arguments = [step for step in steps if step.instruction == "argument"]
    assert expected == {
        step.name
        for step in arguments
        if step.level is Level.ELEMENT and not step.is_single
    }


def test_what_backward_compares_with_the_result_stays_on_aten():
    found = loops("(x * y).exp()", x="grad * ((x * y).exp() == result) * 2", y="grad")
    assert found == {"op_backward": "eq mul mul"}


def test_a_kink_is_no_reason_not_to_fuse():
    found = loops("(x * y).exp()", x="grad * ((x * y) * result > 1)", y="grad")
    assert found["op_forward"] == "mul exp"


def test_each_records_loop_calls_only_instructions():
    forms = {"cast_if_given", "kept_if", "placed", "reshaped", "unfused"}
    called = set()
    for path in Path(FOLDER).glob("*.yaml"):
        for record in yaml.load(path.read_bytes(), yaml.CBaseLoader).values():
            loop = record.get("loop", {})
            for text in loop.values() if isinstance(loop, dict) else [loop]:
                nodes = list(ast.walk(ast.parse(f"({text})")))
                called |= {node.func.id for node in nodes if isinstance(node, ast.Call)}
                assert "body" in record or "body" not in text
    assert called - forms <= RULES.keys()
