"""`derivgen derive` prints entries that, pasted back, lint and give the same derivatives."""

import pytest
import torch
import yaml
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves, tree_map_only

from tests.autodiff.test_forwards import (
    PLAIN,
    SPEC,
    gradients,
    is_floating,
    like,
    tangents,
)
from tests.support.command_line import derivgen as run
from tests.support.command_line import findings
from tests.support.libraries import ROOT, load


@pytest.fixture(scope="module")
def pasted(tmp_path_factory):
    head = SPEC.read_text().partition("ops:\n")[0].replace("derive: true\n", "")
    outcomes = [run("derive", name, SPEC) for name in PLAIN.entries]
    assert [(item.status, item.stderr) for item in outcomes if item.status] == []
    path = tmp_path_factory.mktemp("pasted") / "derivatives.yaml"
    path.write_text(f"{head}ops:\n" + "".join(item.stdout for item in outcomes))
    return path


@pytest.mark.slow
def test_nothing_is_left_to_derive_and_it_lints(pasted):
    entries = yaml.safe_load(pasted.read_text())["ops"]
    assert [entry["name"] for entry in entries if "auto" in entry.values()] == []
    assert findings(pasted) == []


@pytest.mark.parametrize("name", PLAIN.entries)
@pytest.mark.slow
def test_the_derivatives_are_the_same(pasted, name):
    for sample in PLAIN.samples(name):
        found = []
        for library in load(SPEC, "derived", "python"), load(
            pasted, "pasted", "python"
        ):
            inputs = []

            def dual(tensor, inputs=inputs, sample=sample):
                if not is_floating(tensor) or (
                    name == "running" and tensor is sample[1]
                ):
                    return tensor.clone()
                inputs.append(tensor.clone().requires_grad_())
                tangent = like([tensor], 1)[0]
                return torch.autograd.forward_ad.make_dual(inputs[-1], tangent).clone()

            with torch.autograd.forward_ad.dual_level():
                arguments = tree_map_only(torch.Tensor, dual, sample)
                torch.manual_seed(0)
                result = library.function(name)(*arguments)
                outputs = list(filter(is_floating, tree_leaves(result)))
                moved = tangents(outputs)
            found.append((outputs, moved, gradients(outputs, inputs, 0)))
        assert_close(*found)


def test_what_is_written_by_hand_stays(tmp_path):
    spec = tmp_path / "derivatives.yaml"
    spec.write_text(
        "namespace: demo\nops:\n"
        "  - name: quantize(Tensor input, Tensor step) -> Tensor\n"
        "    forward: (input / step).round() * step\n"
        "    input: grad_output.clamp(-1, 1)  # derivgen: ignore[nonlinear-gradient]\n"
        "    step: auto\n"
    )
    assert run("derive", "quantize", spec).stdout == (
        "  # derivgen: ignore[nonlinear-gradient]\n"
        "  - name: quantize(Tensor input, Tensor step) -> Tensor\n"
        "    forward: (input / step).round() * step\n"
        "    input: grad_output.clamp(-1, 1)\n"
        "    step: grad * (input / step).round()\n"
    )


def test_an_unknown_op():
    outcome = run("derive", "swosh", SPEC)
    assert outcome.status == 2
    assert "did you mean `swish`" in outcome.stderr


def test_shapes_are_printed_and_the_formulas_fit_them(tmp_path):
    spec = ROOT / "benchmarks/shaped.yaml"
    head = spec.read_text().partition("ops:\n")[0].replace("derive: true\n", "")
    entries = yaml.safe_load(spec.read_text())["ops"]
    shapes = {item["name"].partition("(")[0]: item["shapes"] for item in entries}
    names = "rotary", "packed_swiglu", "springs"
    outcomes = [run("derive", name, spec) for name in names]
    path = tmp_path / "derivatives.yaml"
    path.write_text(f"{head}ops:\n" + "".join(item.stdout for item in outcomes))
    printed = yaml.safe_load(path.read_text())["ops"]
    assert [item["shapes"] for item in printed] == [shapes[name] for name in names]
    assert findings(path) == []


@pytest.mark.parametrize(
    ("forward", "sign"),
    [
        ("F.gelu(x * 2)", "promote_types"),
        ("torch.linalg.inv(x)", "uncast_matmul"),
        ("x / (1 + (-x).exp())", "isinf"),
        ("x.round()", "zeros_like"),
    ],
)
def test_what_guards_range_and_precision_can_be_pasted(forward, sign, tmp_path):
    spec, copy = tmp_path / "derived.yaml", tmp_path / "copy.yaml"
    head, entry = "namespace: demo\nops:\n", "  - name: f(Tensor x) -> Tensor\n"
    spec.write_text(f"{head}{entry}    forward: {forward}\n    derive: true\n")
    copy.write_text(head + run("derive", "f", spec).stdout)
    assert sign in copy.read_text()
    assert findings(copy) == []
    x = torch.tensor([[-95.0, 1.0], [2.0, 3.0]], requires_grad=True)
    with torch.autocast("cpu"):
        totals = [
            load(path, f"{path.stem}_{sign}", "python").function("f")(x).sum()
            for path in (spec, copy)
        ]
    assert_close(*(torch.autograd.grad(total, x) for total in totals))
