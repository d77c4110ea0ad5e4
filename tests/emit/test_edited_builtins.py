"""PyTorch's commonest entries, copied and edited, replace the built-in nodes."""

import json
import re

import pytest
import yaml

from tests.support.libraries import OUTPUT, PYTORCH_SPEC, TARGETS, make, run_in_child

# Each call reaches one entry, or that entry's in-place form.
CALLS = {
    "mul.Tensor": ["x * y", "x.mul_(y)", "x.mul_(3)", "x[0].mul_(y[0])"],
    "div.Tensor": ["x / y", "x.div_(y)"],
    "pow.Tensor_Scalar": ["x ** 3", "x.pow_(3)"],
    "mm": ["x @ y"],
    "addmm": ["torch.addmm(x[0], x, y)", "x.addmm_(y, y.t(), beta=3)"],
    "sum.dim_IntList": ["x.sum(1)"],
    "mean.dim": ["x.mean(0, keepdim=True)"],
    "cat": ["torch.cat([x, y], 1)"],
    "stack": ["torch.stack([x, y])"],
    "slice.Tensor": ["x[1:]"],
    "_softmax": ["x.softmax(1)"],
    "native_layer_norm": ["torch.layer_norm(x, [3], y[0], y[1])"],
    "convolution": ["torch.conv1d(x[None], y[..., None], y[0])"],
}
# In a process of its own, since the change cannot be undone.
PROBE = """
    import json, sys
    import torch
    from torch.autograd import forward_ad
    from tests.support.libraries import open_library

    torch.manual_seed(0)
    values, tangents = torch.rand(2, 2, 3, 3, dtype=torch.float64) + 1

    def derivatives(call):
        leaves = values.clone().requires_grad_()
        x, y = (leaf.clone() for leaf in leaves.unbind())
        output = eval(call)
        (gradient,) = torch.autograd.grad(output, leaves, output.detach().cos())
        with forward_ad.dual_level():
            x, y = map(forward_ad.make_dual, map(torch.clone, values), map(torch.clone, tangents))
            tangent = forward_ad.unpack_dual(eval(call)).tangent
        return gradient.flatten().tolist(), tangent.flatten().tolist()

    calls = sys.argv[3:]
    before = [derivatives(call) for call in calls]
    library = open_library(sys.argv[1], "aten", sys.argv[2])
    print(json.dumps({call: (old, derivatives(call)) for call, old in zip(calls, before)}))
"""
EVERY_CALL = [call for calls in CALLS.values() for call in calls]


def doubled(entry):
    """The entry, for CPU tensors, with twice its gradients."""
    name = entry.pop("name")
    formulas = entry["dispatch"]["Default"] if "dispatch" in entry else entry
    edited = {
        key: re.sub(r"\bgrad\b(?!\.defined)", "(grad + grad)", formula)
        for key, formula in formulas.items()
    }
    return {"name": name, "dispatch": {"AutogradCPU": edited}}


@pytest.fixture(scope="module", params=TARGETS)
def seen(request):
    entries = yaml.load(PYTORCH_SPEC.read_bytes(), yaml.CSafeLoader)
    chosen = [entry for entry in entries if entry["name"].partition("(")[0] in CALLS]
    spec = OUTPUT / f"edited_{request.param}" / "derivatives.yaml"
    spec.parent.mkdir(parents=True, exist_ok=True)
    spec.write_text(yaml.safe_dump([doubled(entry) for entry in chosen]))
    path = make(spec, "aten", request.param, output=spec.parent)
    return json.loads(run_in_child(PROBE, request.param, path, *EVERY_CALL).stdout)


@pytest.mark.parametrize("call", EVERY_CALL)
def test_the_edit_takes_effect(seen, call):
    (old_gradient, old_tangent), (gradient, tangent) = seen[call]
    assert any(old_gradient)
    assert gradient == pytest.approx([2 * item for item in old_gradient], rel=1e-12)
    # The tangent of `pow` is `auto_element_wise`, and so follows the edit.
    factor = 2 if call in CALLS["pow.Tensor_Scalar"] else 1
    assert tangent == pytest.approx([factor * item for item in old_tangent], rel=1e-12)
