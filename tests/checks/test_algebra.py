"""What the table says of ATen's functions is true in PyTorch."""

import pytest
import torch

from derivgen.checks.algebra import SHAPES, Shape
from derivgen.frontend.spec import types
from derivgen.ops.signatures import packaged_table


def unary_functions(shape):
    """Those that can be called with one tensor and nothing else."""
    for name in (name for name in SHAPES if SHAPES[name] is shape):
        for function in packaged_table().overloads(name):
            required = [
                item for item in function.schema.arguments if item.default is None
            ]
            if [item.type for item in required] == [types.TENSOR]:
                yield name
                break


def is_additive(name):
    function = getattr(torch.ops.aten, name)
    generator = torch.Generator().manual_seed(0)
    first, second = torch.randn(2, 6, 6, dtype=torch.float64, generator=generator) * 3
    first[0, 0] = second[1, 1] = 0
    parts = [function(tensor) for tensor in (first, second, first - 2 * second)]
    if isinstance(parts[0], list | tuple):
        parts = [part[0] for part in parts]
    first, second, both = (part.to_dense().to(torch.complex128) for part in parts)
    return torch.allclose(first - 2 * second, both)


def test_every_name_is_atens():
    table = packaged_table()
    missing = [
        n for n in SHAPES if not table.overloads(n) and not table.overloads(f"{n}_")
    ]
    assert missing == []


# These need a bound, another shape, or a complex, sparse or integer tensor.
NEEDS_OTHER_INPUT = {
    "clamp",
    "clip",
    "coalesce",
    "imag",
    "item",
    "repeat_interleave",
    "view_as_complex",
    "view_as_real",
}


@pytest.mark.parametrize(
    ("shape", "least"), [(Shape.LINEAR, 40), (Shape.NONLINEAR, 70)]
)
def test_a_function_of_one_tensor_is_what_the_table_says(shape, least):
    names = set(unary_functions(shape)) - NEEDS_OTHER_INPUT
    assert len(names) >= least
    assert [
        name for name in names if is_additive(name) != (shape is Shape.LINEAR)
    ] == []
