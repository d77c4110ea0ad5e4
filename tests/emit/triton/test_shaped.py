"""Ops with `shapes`: views, small dimensions, neighbours, pairs and indices."""

import functools
import random

import pytest
import torch
import yaml
from torch.testing import assert_close

from tests.emit.loops import shaped_spec
from tests.emit.loops.comparing import scrambled
from tests.emit.triton.calls import SMALL, shaped_arguments, values_and_gradients
from tests.emit.triton.loading import DEVICE, SEEDS, SPECS, WINDOWS, with_kernels
from tests.support.plain import Plain

NAMES = [
    entry["name"].partition("(")[0]
    for entry in yaml.safe_load(SPECS["shaped"]().read_text())["ops"]
]
pytestmark = pytest.mark.slow


@functools.cache
def plain(library):
    return Plain(SPECS[library]().read_text())


def compare(name, arguments, tolerance=1e-4, library="shaped"):
    """With autograd's results in float64."""
    wide = [item.double() if item.is_floating_point() else item for item in arguments]
    results = values_and_gradients(getattr(with_kernels(library), name), arguments)
    expected = values_and_gradients(plain(library)[name], wide)
    for actual, exact in zip(results, expected, strict=True):
        error = tolerance * exact.abs().max().item()
        assert_close(actual.double(), exact, rtol=tolerance, atol=error)


@pytest.mark.parametrize("limits", [{}, SMALL], ids=["one tile", "several tiles"])
@pytest.mark.parametrize("name", NAMES)
def test_values_and_gradients(name, limits):
    ops = with_kernels("shaped")
    with ops.with_limits(**limits), ops.only_kernels() as names:
        compare(name, shaped_arguments(name))
    assert {f"{name}_forward", f"{name}_backward"} <= {*names}


@pytest.mark.parametrize("seed", SEEDS)
def test_random_compositions(seed):
    ops, name, generator = (
        with_kernels("composed"),
        f"random{seed}",
        random.Random(seed),
    )
    shapes = plain("composed").entries[name]["shapes"]
    sizes = {"A": 6, "B": 4, "C": 6, "E": 5, "...": [2, 3]}

    def make(shape):
        """Expanded ones would tie, where the choice of a maximum is free."""
        like = scrambled(shape, generator, torch.float32)
        return torch.randn(shape) if 0 in like.stride() else like

    torch.manual_seed(seed)
    with ops.with_limits(**SMALL), ops.launches() as names:
        compare(
            name, shaped_spec.arguments_for(shapes, sizes, make), library="composed"
        )
    assert names


@pytest.mark.parametrize("name", WINDOWS)
def test_windows(name):
    ops, shapes = with_kernels("windows"), plain("windows").entries[name]["shapes"]
    sizes = {"A": 2, "B": 3, "C": 6, "E": 10}
    torch.manual_seed(0)
    with ops.with_limits(**SMALL), ops.only_kernels() as names:
        arguments = shaped_spec.arguments_for(shapes, sizes, torch.randn)
        compare(name, arguments, library="windows")
    assert {f"{name}_forward", f"{name}_backward"} <= {*names}


@pytest.mark.parametrize("name", ["rotate", "token_shift", "kernel_sum", "springs"])
def test_operands_with_gaps(name):
    spread = (
        item.repeat_interleave(2, -1)[..., ::2] for item in shaped_arguments(name)
    )
    with with_kernels("shaped").launches() as names:
        compare(name, list(spread))
    assert f"{name}_backward" in names


@pytest.mark.skipif(DEVICE != "cpu", reason="only the CPU's memory is free until used")
def test_a_neighbour_past_32_bits():
    memory = torch.empty(2**31 + 8, dtype=torch.float16)
    input = memory.as_strided((2, 5), (1, 2**29 + 1)).copy_(torch.randn(2, 5))
    with with_kernels("shaped").launches() as names:
        compare("burgers_step", [input], 2**-9)
    assert "burgers_step_backward" in names


@pytest.mark.parametrize("name", ["message_passing", "modulated_norm"])
def test_a_total_in_a_half_type_is_added_in_float32(name):
    with with_kernels("shaped").only_kernels():
        compare(name, shaped_arguments(name, torch.bfloat16), 2**-7)


def test_a_sum_by_index_goes_through_aten_if_it_must_be_deterministic():
    ops, arguments = with_kernels("shaped"), shaped_arguments("springs")
    with ops.only_kernels():  # This plan must not be taken for that.
        compare("springs", arguments)
    torch.use_deterministic_algorithms(True)
    try:
        with ops.launches() as names:
            compare("springs", arguments)
    finally:
        torch.use_deterministic_algorithms(False)
    assert {*names} == {"springs_forward", "add_up"}


@pytest.mark.skipif(
    DEVICE != "cpu", reason="on a GPU it would end the process's use of it"
)
@pytest.mark.parametrize("place", [1, 2], ids=["read", "added to"])
@pytest.mark.parametrize("index", [-1, 7, 2**40])
def test_an_index_out_of_range_raises(place, index):
    arguments = shaped_arguments("message_passing")
    arguments[place][-1] = index
    with pytest.raises(Exception, match="index out of bounds"):
        with_kernels("shaped").message_passing(*arguments)
