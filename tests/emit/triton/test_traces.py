"""The kernels in a graph of `torch.compile`."""

import pytest
import torch
from torch.testing import assert_close

from tests.emit.triton.calls import arguments_of, values_and_gradients
from tests.emit.triton.loading import DEVICE, with_kernels, without_kernels

pytestmark = pytest.mark.slow


def launches(library, name, function, *shapes, dtype=torch.float32):
    """Of the last call. `function` is the op, compiled."""
    ops, plain = with_kernels(library), getattr(without_kernels(library).module, name)
    for shape in shapes:
        arguments = arguments_of(ops.module, name, shape, dtype, DEVICE)
        with ops.launches() as names:
            results = values_and_gradients(function, arguments)
        assert_close(results, values_and_gradients(plain, arguments))
    return [item.removeprefix(f"{name}_") for item in names]


def compiled(library, name, backend="aot_eager", **options):
    torch.compiler.reset()
    op = getattr(with_kernels(library).module, name)
    return torch.compile(op, backend=backend, fullgraph=True, **options)


@pytest.mark.parametrize(
    ("library", "name", "expected"),
    [
        ("demo", "rms_norm", "forward backward add_up"),
        ("layers", "cross_entropy", "forward forward backward backward"),
    ],
)
def test_one_graph_serves_every_batch_size(library, name, expected):
    function = compiled(library, name, dynamic=True)
    assert launches(library, name, function, (3, 19)) == expected.split()
    with torch.compiler.set_stance("fail_on_recompile"):
        assert launches(library, name, function, (5, 19), (8, 19)) == expected.split()


def test_inductor():
    function = compiled("demo", "swiglu", "inductor")
    assert launches("demo", "swiglu", function, (3, 5)) == ["forward", "backward"]


def test_a_gradient_that_is_passed_on():
    ops, arguments = with_kernels("corners"), torch.randn(2, 3, 5, device=DEVICE)
    with ops.launches() as names:
        results = values_and_gradients(compiled("corners", "shifted"), arguments)
    assert names == ["shifted_forward", "shifted_backward"]
    assert_close(results, values_and_gradients(ops.module.shifted, arguments))


def test_under_autocast():
    function = compiled("demo", "rms_norm")
    with torch.autocast(DEVICE):
        names = launches("demo", "rms_norm", function, (3, 5))
    assert names == ["forward", "backward", "add_up"]


def test_where_no_guard_holds_aten_s_calls_are_traced():
    function = compiled("demo", "rms_norm")
    assert launches("demo", "rms_norm", function, (3, 5), dtype=torch.float64) == []


def test_an_exported_program_holds_no_kernel():
    class Norm(torch.nn.Module):
        def forward(self, input, weight):
            with torch.autocast(DEVICE):
                return with_kernels("demo").module.rms_norm(input, weight)

    given = torch.randn(3, 5, device=DEVICE), torch.randn(5, device=DEVICE)
    program = torch.export.export(Norm(), given).run_decompositions()
    assert "regions_" not in str(program)
    assert_close(program.module()(*given), Norm()(*given))
