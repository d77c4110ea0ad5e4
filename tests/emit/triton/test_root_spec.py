"""Every kernel of the root spec, and of the layers that the benchmarks time."""

import pytest
import torch
from torch.testing import assert_close

import derivgen
from tests.emit.triton.calls import arguments_of, tangents, values_and_gradients
from tests.emit.triton.loading import DTYPES, SPECS, with_kernels, without_kernels

NOTHING_FUSED = {
    "project",
    "reverse_cumsum",
    "round_straight_through",
    "reverse_gradient",
}
OPS = [
    (library, op.name)
    for library in ("demo", "layers")
    for op in derivgen.load(SPECS[library]()).ops
    if op.name not in {*NOTHING_FUSED, "float8_linear"}
]
# Ragged tiles of several rows, a whole tile, and rows just past a tile and a block.
SHAPES = [(37, 30), (2, 2048), (2, 2049), (1, 8193)]


def compare(library, name, use, shape, dtype):
    """ATen rounds a half type between steps, so its float64 result is the one to match."""
    fused, unfused = with_kernels(library), getattr(without_kernels(library), name)
    arguments = arguments_of(fused.module, name, shape, dtype)
    wide = [item.double() if item.is_floating_point() else item for item in arguments]
    with fused.launches() as names:
        results = use(getattr(fused, name), arguments)
    tolerance = max(4 * torch.finfo(dtype).eps, 1e-5)
    for actual, exact in zip(results, use(unfused, wide), strict=True):
        error = tolerance * exact.abs().max().item()
        assert_close(actual, exact.to(dtype), rtol=tolerance, atol=error)
    return names


@pytest.mark.slow
@pytest.mark.parametrize(("library", "name"), OPS)
def test_values_and_gradients(library, name):
    for place, shape in enumerate(SHAPES):
        dtype = DTYPES[(place + OPS.index((library, name))) % 3]
        names = compare(library, name, values_and_gradients, shape, dtype)
        assert any(item.startswith(f"{name}_backward") for item in names)
        assert f"{name}_forward" in names or name == "multiply_conjugate"


@pytest.mark.parametrize(("library", "name"), OPS)
def test_tangents(library, name):
    names = compare(library, name, tangents, SHAPES[0], torch.float32)
    assert any(item.startswith(f"{name}_tangents") for item in names)


def test_float8_linear_rounds_as_aten_does():
    fused = with_kernels("demo")
    arguments = arguments_of(fused.module, "float8_linear", (37, 30), torch.float32)
    with fused.only_kernels():
        results = values_and_gradients(fused.float8_linear, arguments)
    unfused = without_kernels("demo").float8_linear
    assert_close(results, values_and_gradients(unfused, arguments))


def test_no_other_op_has_a_kernel():
    names = with_kernels("demo").regions
    assert not [name for name in names if name.startswith(tuple(NOTHING_FUSED))]


@pytest.mark.parametrize(
    ("library", "name", "expected"),
    [
        ("demo", "swiglu", "forward backward"),
        ("demo", "masked_softmax", "forward backward"),
        ("demo", "rms_norm", "forward backward add_up"),
        ("layers", "layer_norm", "forward backward add_up"),
        ("corners", "row_losses", "forward backward"),
        ("layers", "z_loss", "forward forward backward"),
        ("layers", "cross_entropy", "forward forward backward backward"),
    ],
)
def test_launches(library, name, expected):
    ops = with_kernels(library)
    arguments = arguments_of(ops.module, name, (5, 300), torch.bfloat16)
    with ops.launches() as names:
        values_and_gradients(getattr(ops, name), arguments)
    assert [item.removeprefix(f"{name}_") for item in names] == expected.split()
