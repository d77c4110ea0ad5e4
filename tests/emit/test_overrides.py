"""`--namespace aten` replaces a built-in op's node for one dispatch key."""

import json
from pathlib import Path

import pytest

import derivgen
from tests.support.libraries import TARGETS, make, run_in_child

FOLDER = Path(__file__).parent / "overrides"
# In a process of its own, since the change cannot be undone.
PROBE = """
    import json, sys
    import torch
    from tests.support.libraries import open_library

    library = open_library(sys.argv[1], "aten", sys.argv[2])

    def node_and_slope(function):
        input = torch.tensor(2.0, requires_grad=True)
        output = function(input)
        name = output.grad_fn.name()
        return name, round(torch.autograd.grad(output, input)[0].item(), 3)

    print(json.dumps({
        "sin": node_and_slope(torch.sin),
        "div": node_and_slope(lambda input: input / torch.tensor(4.0)),
        "number": node_and_slope(lambda input: input / 4),
        "in_place": node_and_slope(lambda input: input.clone().acosh_()),
        "sin_": node_and_slope(lambda input: input.clone().sin_()),
        "div_": node_and_slope(lambda input: input.clone().div_(4)),
        "cos_": node_and_slope(lambda input: input.clone().cos_()),
        "acosh": node_and_slope(torch.acosh),
        "cos": node_and_slope(torch.cos),
        "meta": torch.ones(1, device="meta", requires_grad=True).sin().grad_fn.name(),
        "func": torch.func.grad(torch.sin)(torch.tensor(2.0)).item(),
        "jvp": torch.func.jvp(torch.sin, (torch.ones([]),), (torch.ones([]),))[1].item(),
        "dtype": str((torch.ones([], requires_grad=True) / 0.1).dtype),
    }))
"""


@pytest.fixture(scope="module", params=TARGETS)
def seen(request):
    spec, helpers = FOLDER / "derivatives.yaml", [FOLDER / "helpers.yaml"]
    path = make(spec, "aten", request.param, helpers=helpers)
    return json.loads(run_in_child(PROBE, request.param, path).stdout)


def test_the_built_in_op_gets_the_new_node(seen):
    assert seen["sin"] == ["SinBackwardAutogradCPU0", 3]
    assert seen["in_place"] == ["AcoshBackwardAutogradCPU0", 5]
    assert seen["func"] == seen["jvp"] == 3


def test_the_in_place_form_gets_it_too(seen):
    assert seen["sin_"] == seen["sin"]
    assert seen["div_"] == seen["div"]


def test_an_entry_for_the_in_place_form_wins(seen):
    assert seen["acosh"][1] == 9
    assert seen["in_place"][1] == 5


def test_a_helpers_file_supplies_what_a_formula_calls(seen):
    assert seen["div"] == ["DivBackwardAutogradCPU0", 40]


def test_a_number_may_still_stand_for_a_tensor(seen):
    assert seen["number"] == ["DivBackwardAutogradCPU0", 40]
    assert seen["dtype"] == "torch.float32"


def test_other_keys_keep_the_built_in_node(seen):
    assert seen["meta"] == "SinBackward0"
    assert seen["cos"] == seen["cos_"] == ["CosBackward0", -0.909]


@pytest.mark.parametrize("target", TARGETS)
def test_without_the_helpers_file_the_helper_is_named(target, tmp_path):
    spec = FOLDER / "derivatives.yaml"
    with pytest.raises(derivgen.SpecError, match="`tenfold_backward` is not defined"):
        derivgen.generate(spec, tmp_path, namespace="aten", targets=target)
