"""`dtypes`: any other floating dtype raises before the kernel runs."""

from contextlib import nullcontext
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from tests.support.libraries import TARGETS, load

SPEC = Path(__file__).with_name("dtypes") / "derivatives.yaml"
REFUSAL = "does not take (torch.float64|Double) for `input`; its `dtypes` are "
CALLS = []


@pytest.fixture(scope="module", params=TARGETS)
def library(request):
    def kernel(input):
        CALLS.append(input.dtype)
        return input * 2

    own = torch.library.Library(f"dtypes_{request.param}", "FRAGMENT")
    own.define("users(Tensor input) -> Tensor")
    own.impl("users", kernel, "CPU")
    yield load(SPEC, "dtypes", request.param)


@pytest.mark.parametrize("mode", [nullcontext, torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("name", ["sine", "doubled_", "users"])
def test_another_dtype_raises_before_the_kernel_runs(library, name, mode):
    function = library.function(name)
    input = torch.ones(2, dtype=torch.float64, requires_grad=True).clone()
    CALLS.clear()
    with mode():
        with pytest.raises(RuntimeError, match=REFUSAL):
            function(input)
        assert (input.tolist(), CALLS) == ([1, 1], [])
        assert function(input.float()).dtype == torch.float32


def test_every_floating_tensor_counts_and_no_other(library):
    scaled, input = library.function("scaled"), torch.ones(2, requires_grad=True)
    factor = torch.full([2], 3, dtype=torch.bfloat16)
    scaled(input, [factor], torch.arange(2)).sum().backward()
    assert input.grad.tolist() == [3, 3]
    with pytest.raises(RuntimeError, match="for `factors`"):
        scaled(input, [factor, factor.half()])


def test_complex_autocast_and_transforms(library):
    sine, input = library.function("sine"), torch.ones(2, 2)
    assert_close(sine(input * 1j), (input * 1j).sin())
    with pytest.raises(RuntimeError, match="does not take"):
        sine(input.double() * 1j)
    with torch.autocast("cpu"):
        assert sine(input.bfloat16()).dtype == torch.float32
    compiled = torch.compile(sine, backend="aot_eager", fullgraph=True)
    for function in (torch.vmap(sine), compiled):
        assert_close(function(input), input.sin())
        with pytest.raises(Exception, match="does not take"):
            function(input.double())
