"""What is kept where `shapes` says how large each value is."""

from functools import cache
from zlib import crc32

import pytest
import torch
import yaml

from derivgen.ir.graph import in_order
from derivgen.ir.values import Role, of
from derivgen.plan.operators import OperatorPlanner
from tests.checks.linting import resolve
from tests.ops.entries import write_spec
from tests.support.graphs import plan, saved
from tests.support.libraries import OUTPUT, ROOT, load

SHAPED = ROOT / "benchmarks/shaped.yaml"
TRIPLE = "(Tensor x, Tensor y, Tensor z) -> Tensor"
POINTS = {"x": ["N", 3], "y": ["M", 3], "z": ["M"]}
WIDE = {"x": ["N", "D"], "y": ["M", "D"], "z": ["M"]}
EDGES = {"x": ["N", 3], "y": ["N", 3], "z": ["E"]}
ROWS = {"x": ["...", "D"], "y": ["D"], "z": ["D"]}


@cache
def operators(path):
    resolved = resolve(path.read_text())
    planner = OperatorPlanner(resolved, "demo")
    return {item.op.name: planner.entry(item).operators[0] for item in resolved.ops}


def hidden(operator):
    return operator.outputs[len(operator.public_schema.returns) :]


@pytest.mark.parametrize(
    ("forward", "shapes", "expected"),
    [
        ("(x[:, None] - y).square().sum(-1).exp() @ z", POINTS, []),
        ("(x[:, None] - y).square().sum(-1).exp() @ z", WIDE, []),
        ("(x @ y.t()).sin() @ z", POINTS, []),
        ("F.linear(x, y, z).sin().sum(1)", POINTS, []),
        ("(x @ y.t()).sin() @ z", WIDE, ["kept_matmul"]),
        ("F.linear(x, y, z).sin().sum(1)", WIDE, ["kept_linear"]),
        ("(x @ y.t()).sin() @ z", [POINTS, WIDE], ["kept_matmul"]),
        ("(x.sum(1)[:, None] * y.sum(1)).sin() @ z", WIDE, ["kept_sum", "kept_sum1"]),
        ("x * x.square().sum(-1, keepdim=True).sin()", POINTS, []),
        ("x * x.square().sum(-1, keepdim=True).sin()", WIDE, ["kept_sin", "kept_sum"]),
        ("x * x.square().sum(0).sin()", POINTS, ["kept_sin", "kept_sum"]),
        ("torch.cross(x, y, dim=1).sin()", EDGES, []),
        ("(x + y)[z].sin()", EDGES, []),
        ("(x * y + z).sin()", ROWS, []),
        ("(x + y + z).sin()", ROWS, []),
        # No rule gives the shape of a sorted tensor, so it counts as much as an input.
        ("x.sort()[0].sin() * y", ROWS, ["kept_sort", "kept_sort1"]),
    ],
)
def test_what_is_kept_beside_inputs(forward, shapes, expected):
    operator = plan(TRIPLE, forward=forward, derive=True, shapes=shapes)
    assert sorted(name for name in saved(operator) if "kept" in name) == expected


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("kernel_sum", []),
        ("lennard_jones", []),
        ("soft_minimum", ["kept_logsumexp"]),
        ("chamfer", ["kept_min", "kept_min1"]),
        ("springs", []),
        ("quaternion_product", []),
        ("rotate", []),
        ("splat_covariance", []),
        ("wave_step", []),
        ("batch_norm_relu", ["kept_mean", "kept_scale"]),
    ],
)
def test_hidden_outputs(name, expected):
    assert [item.name for item in hidden(operators(SHAPED)[name])] == expected


@pytest.mark.parametrize("path", [SHAPED, ROOT / "benchmarks/derived.yaml"])
def test_every_hidden_output_is_read(path):
    outputs = [(at, item) for at in operators(path).values() for item in hidden(at)]
    assert outputs
    for operator, output in outputs:
        read = in_order(slot.value for slot in operator.nodes[0].slots)
        assert of(Role.OUTPUT, output) in read, (operator.key, output.name)


def function(name):
    return load(SHAPED, "shaped", "python").function(name)


def drawn(*shapes):
    torch.manual_seed(0)
    return [torch.randn(at, dtype=torch.float64, requires_grad=True) for at in shapes]


@pytest.mark.parametrize("name", ["kernel_sum", "soft_minimum", "chamfer"])
def test_memory_grows_with_the_points_and_not_with_the_pairs(name):
    entries = yaml.safe_load(SHAPED.read_text())["ops"]
    (entry,) = (item for item in entries if item["name"].startswith(name))
    inputs, counts = drawn([50, 3], [70, 3], [70])[: len(entry["shapes"])], []

    def note(tensor):
        counts.append(tensor.numel())
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        function(name)(*inputs)
    assert 3 * (50 + 70) <= sum(counts) <= 4 * (50 + 70)


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("kernel_sum", [[2, 5], [3, 1], [1]]),
        ("soft_minimum", [[2, 2, 3], [2, 1, 3], []]),
        ("quaternion_product", [[2, 1, 4], [3, 4]]),
        ("rotate", [[1, 4], [2, 3]]),
        ("splat_covariance", [[2, 4], [1, 3]]),
        ("wave_step", [[4, 3, 2], [3, 3, 1], [3, 4, 2]]),
        ("lstm_cell", [[1, 8], [3, 1]]),
        ("batch_norm_relu", [[2, 2, 2, 2], [1], [2]]),
    ],
)
def test_it_serves_calls_that_are_not_declared(name, shapes):
    op, inputs = function(name), drawn(*shapes)
    assert torch.autograd.gradcheck(op, inputs, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(op, inputs, check_fwd_over_rev=True)


@pytest.mark.parametrize(
    "forward",
    [
        'einsum("i,j->ij", [x, y]).cumsum(0)',
        "x.expand_as(y * 2)[1:] * 2",
        "stack(broadcast_tensors([x, y * 2]))[0] * x",
        "broadcast_tensors([x, y])[1] * x",
        "x[1:].reshape(2, 1).t().contiguous() * y[:, None]",
    ],
)
def test_the_shape_of_what_may_be_a_view(forward):
    entries = [
        {"name": "f(Tensor x, Tensor y) -> Tensor", "forward": forward, "derive": True}
        | {"shapes": {"x": ["N"], "y": ["M"]}}
    ]
    name = f"viewed_{crc32(forward.encode())}"
    op = load(write_spec(OUTPUT / f"{name}.yaml", entries), name, "python").function(
        "f"
    )
    assert torch.autograd.gradcheck(op, drawn([3], [3]))


def test_a_view_s_shape_does_not_keep_its_base():
    u, before, speed = drawn([4, 5], [4, 5], [4, 5])
    field = u * 1
    result = function("wave_step")(field, before, speed.detach())
    (expected,) = torch.autograd.grad(result.sum(), u, retain_graph=True)
    field.zero_()
    (found,) = torch.autograd.grad(result.sum(), u)
    assert torch.equal(found, expected)
