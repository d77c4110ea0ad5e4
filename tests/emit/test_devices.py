"""The nodes on devices other than the CPU, which are simulated or fake."""

import json

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.utils import backend_registration

from tests.emit.features.loading import load_features
from tests.support.libraries import run_in_child

needs_simulation = pytest.mark.skipif(
    not hasattr(backend_registration, "_setup_privateuseone_for_python_backend"),
    reason="this torch cannot simulate a device",
)
START = """
    import ctypes, json, sys, torch
    from tests.emit.simulated_device import DEVICE, calls, empty
    from tests.support.libraries import open_library

    op = open_library(*sys.argv[1:4]).function
    torch.autograd.set_multithreading_enabled(False)
"""


def run(library, code, *arguments):
    names = library.target, library.namespace, library.path
    return json.loads(run_in_child(START + code, *names, *arguments).stdout)


@needs_simulation
def test_backward_has_the_autocast_of_forward(library):
    code = """
    def products(before, after):
        inputs = [empty(2, 2).requires_grad_() for _ in range(2)]
        with torch.autocast(DEVICE, torch.float16, enabled=before):
            output = op("scaled_product")(torch.ones((), requires_grad=True), *inputs)
        calls.clear()
        with torch.autocast(DEVICE, torch.bfloat16, enabled=after):
            torch.autograd.grad(output, inputs, empty(2, 2, dtype=output.dtype))
        return [str(dtype) for name, dtype in calls if name.startswith("aten::mm")]

    with torch.autocast(DEVICE, torch.float16):
        cast = op("cast_down")(torch.ones(()), empty(2)).dtype
    cases = (True, False), (True, True), (False, True)
    print(json.dumps([*(products(*case) for case in cases), str(cast)]))
    """
    half, single = ["torch.float16"] * 2, ["torch.float32"] * 2
    assert run(library, code) == [half, half, single, "torch.bfloat16"]


@needs_simulation
@pytest.mark.cpp
def test_a_kernel_runs_with_its_input_s_device_current(library):
    code = """
    ctypes.CDLL(sys.argv[4]).simulate_eight_devices()
    tensor = empty(2)
    torch.accelerator.set_device_index(3)
    seen = [op("current_device")(torch.ones(()), tensor)[1]]
    seen.append(op("current_device")(torch.ones((), requires_grad=True), tensor)[1])
    with torch.inference_mode():
        seen.append(op("current_device")(torch.ones(()), tensor)[1])
    print(json.dumps([tensor.device.index, seen, torch.accelerator.current_device_index()]))
    """
    assert run(library, code, load_features("cpp").path) == [0, [0, 0, 0], 3]


@pytest.mark.parametrize("device", ["mps", "xpu", "hpu", "ipu", "xla", "mtia", "maia"])
def test_autocast_reaches_every_type_of_device(library, device):
    key = torch._C._parse_dispatch_key(f"Autocast{device.upper()}")
    assert torch._C._dispatch_has_kernel_for_dispatch_key(
        f"{library.namespace}::cast_down", key
    )


def test_autocast_on_mps(ops):
    with FakeTensorMode():
        inputs = [torch.empty(2, 2, device="mps") for _ in range(2)]
        with torch.autocast("mps", torch.float16):
            assert ops.cast_down(*inputs).dtype == torch.bfloat16
            assert ops.matrix_product(*inputs).dtype == torch.float16
