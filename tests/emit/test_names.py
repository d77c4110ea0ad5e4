"""A node has PyTorch's kind of name wherever it is seen."""

import pytest
import torch

from tests.emit.features.loading import leaf, wave

NAMES = {
    "formula": "FormulaWaveBackward0",
    "opaque": "OpaqueWaveBackward0",
    "external": "ExternalWaveBackward0",
    "listed": "ListedWaveBackward0",
    "fused": "FusedWaveBackward0",
}
every_style = pytest.mark.parametrize("style", NAMES)


@every_style
def test_name_and_repr(library, style):
    output = wave(library, style)(leaf(3), leaf(3))
    assert output.grad_fn.name() == NAMES[style]
    assert f"grad_fn=<{NAMES[style]}>" in repr(output)


@every_style
def test_inside_torch_func(library, style):
    names = []

    def loss(input):
        output = wave(library, style)(input, input)
        names.append(output.grad_fn.name())
        return output.sum()

    torch.func.grad(loss)(leaf(3))
    torch.func.grad(lambda input: torch.func.grad(loss)(input).sum().detach())(leaf(3))
    assert names == [NAMES[style]] * 2


@every_style
def test_in_anomaly_mode(library, style):
    weight = torch.full([3], torch.nan, dtype=torch.float64)
    with (
        pytest.warns(
            UserWarning, match=f"Anomaly Detection|Error detected in {NAMES[style]}"
        ),
        torch.autograd.detect_anomaly(),
        pytest.raises(RuntimeError, match=f"Function '{NAMES[style]}' returned nan"),
    ):
        wave(library, style)(leaf(3), weight).sum().backward()


@every_style
def test_in_the_profiler(library, style):
    with torch.autograd.profiler.profile() as profile:
        wave(library, style)(leaf(3), leaf(3)).sum().backward()
    assert NAMES[style] in {event.name for event in profile.function_events}


def test_overloads_are_numbered_in_file_order(library):
    by_tensor = library.function("scale.Tensor")(leaf(1), leaf(1))
    by_number = library.function("scale.Scalar")(leaf(1), 2)
    names = by_tensor.grad_fn.name(), by_number.grad_fn.name()
    assert names == ("ScaleBackward0", "ScaleBackward1")
