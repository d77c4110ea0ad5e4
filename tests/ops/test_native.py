"""Where no kernel of ours runs, a gradient comes from ATen's own backward kernel."""

import functools

import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

from tests.ops.entries import write_spec
from tests.support.libraries import OUTPUT, TARGETS, load

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

_ATTENTION = "F.scaled_dot_product_attention"
_FLASH = "_scaled_dot_product_flash_attention_for_cpu_backward"
_IMAGE = {"x": (3, 4, 5, 2), "w": (4,), "b": (4,)}
_HEADS = {"q": (2, 4, 5, 8), "k": (2, 4, 6, 8), "v": (2, 4, 6, 8)}
# A forward, the sizes of its arguments, and a kernel that its backward calls.
CASES = {
    "gated": ("F.silu(x) * y", {"x": (3, 1), "y": (3, 4)}, "silu_backward"),
    "stacked": ("(F.gelu(x @ w) * y).tanh()", {"x": (1, 3), "w": (3, 4), "y": (5, 4)}, "gelu_backward"),
    "rows": ("(x * w).softmax(-1) @ y", {"x": (3, 4), "w": (4,), "y": (4, 2)}, "_softmax_backward_data"),
    "layer": ("F.layer_norm(x + b, [4], w, w)", {"x": (3, 4), "w": (4,), "b": (4,)}, "native_layer_norm_backward"),
    "group": ("F.silu(F.group_norm(x, 2, w, b))", _IMAGE, "native_group_norm_backward"),
    "batch": ("F.batch_norm(x, None, None, w, b, True).relu()", _IMAGE, "native_batch_norm_backward"),
    "instance": ("F.instance_norm(x, None, None, w, b)", _IMAGE, "native_batch_norm_backward"),
    "causal": (f"{_ATTENTION}(q, q, q, is_causal=True)", {"q": _HEADS["q"]}, _FLASH),
    "masked": (f"{_ATTENTION}(q, k, v, bias > 0) + bias.sum()", _HEADS | {"bias": (5, 6)}, _FLASH),
    "biased": (f"{_ATTENTION}(q, k, v, bias * 2).sin()", _HEADS | {"bias": (5, 6)}, _FLASH),
    "grouped": (f"{_ATTENTION}(q, k[:, :2], v[:, 2:], enable_gqa=True)", _HEADS, _FLASH),
    "unbatched": (f"{_ATTENTION}(q[0], k[0], v[0])", _HEADS, "bmm"),
    "chosen": ("F.group_norm(x, 2, w, b) if x.size(0) > 2 else x * w.sum() + b.sum()", _IMAGE, "native_group_norm_backward"),
    "repeated": ("torch.stack([F.layer_norm(item.transpose(0, 2), [4], w, b) for item in x.unbind(0)])", _IMAGE, "native_layer_norm_backward"),
    "convolved": ("F.conv2d(x, k, b).relu()", {"x": _IMAGE["x"], "k": (3, 4, 2, 1), "b": (3,)}, "convolution_backward"),
    "multiplied": ("(x * y).prod(1)", {"x": (3, 4), "y": (4,)}, "cumprod"),
    "scanned": ("((x * y).cumsum(1) + x).sin() * y", {"x": (3, 4), "y": (3, 4)}, "cos"),
    "capped": ("((x @ y).tanh() * 3).softmax(-1) @ y.T", {"x": (3, 4), "y": (4, 5)}, "tanh_backward"),
    "chain": ("torch.einsum('ij,jk,k->i', x, y, w).sin()", {"x": (30, 20), "y": (20, 40), "w": (40,)}, "bmm"),
    "labels": ("F.cross_entropy(x, x.detach().argmin(1), w.detach().abs(), ignore_index=1)", {"x": (6, 4, 2), "w": (4,)}, "_softmax"),
}  # fmt: skip
# Between them, these have each part of the mechanism. All take too long to compile.
_IN_CPP = ("layer", "group", "causal", "capped", "multiplied")
_RUNNING = {
    "name": "running(Tensor x, Tensor(a!) mean, Tensor(b!) var, Tensor w, bool training) -> Tensor",
    "forward": "F.batch_norm(x, mean, var, w, None, training) * x",
    "mean": "non_differentiable",
    "var": "non_differentiable",
    "derive": True,
}


@functools.cache
def _library(target):
    entries = [
        {
            "name": f"{name}({', '.join(f'Tensor {key}' for key in sizes)}) -> Tensor",
            "forward": forward,
            "derive": True,
        }
        for name, (forward, sizes, _) in CASES.items()
        if target == "python" or name in _IN_CPP
    ]
    entries += [_RUNNING] * (target == "python")
    return load(write_spec(OUTPUT / f"native_{target}.yaml", entries), "native", target)


def _case(name, target):
    """The op, its forward in eager mode, and arguments."""
    forward, sizes, _ = CASES[name]
    eager = eval(f"lambda {', '.join(sizes)}: {forward}", {"torch": torch, "F": F})
    torch.manual_seed(0)
    inputs = [
        torch.randn(size, dtype=torch.float64, requires_grad=True)
        for size in sizes.values()
    ]
    return _library(target).function(name), eager, inputs


def _gradients(output, inputs, **options):
    weights = torch.arange(output.numel()).view(output.shape).cos().to(output.dtype)
    wanted = [item for item in inputs if item.requires_grad]
    return torch.autograd.grad(
        output, wanted, weights, materialize_grads=True, **options
    )


class _Calls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.names.add(function.overloadpacket.__name__)
        return function(*args, **(kwargs or {}))


def _cases(*names):
    pairs = [(name, "python") for name in names or CASES]
    return pytest.mark.parametrize(
        ("name", "target"), pairs + [(name, "cpp") for name in _IN_CPP]
    )


@_cases()
def test_backward_calls_atens_kernel(name, target):
    """A dispatch mode keeps backward off our kernels, whatever forward ran on."""
    op, eager, inputs = _case(name, target)
    output = op(*inputs)
    with _Calls() as calls:
        found = _gradients(output, inputs)
    assert CASES[name][2] in calls.names
    torch.testing.assert_close(found, _gradients(eager(*inputs), inputs))


@_cases()
def test_each_gradient_alone_and_a_forward_on_aten(name, target):
    op, eager, inputs = _case(name, target)
    for wanted in inputs[: 1 if name == "labels" else None]:
        given = [item.detach().requires_grad_(item is wanted) for item in inputs]
        expected = _gradients(eager(*given), given)
        torch.testing.assert_close(_gradients(op(*given), given), expected)
        with _Calls():
            output = op(*given)
        torch.testing.assert_close(_gradients(output, given), expected)


@_cases()
def test_higher_derivatives_and_transforms_take_the_rule(name, target):
    op, eager, inputs = _case(name, target)

    def observed(function):
        first = _gradients(function(*inputs), inputs, create_graph=True)
        second = _gradients(sum(item.square().sum() for item in first), inputs)
        primals = tuple(item.detach() for item in inputs)
        gradient = torch.func.grad(lambda *given: function(*given).sin().sum())
        batch = torch.stack([primals[0], primals[0] * 2])
        each = torch.vmap(lambda item: gradient(item, *primals[1:]))(batch)
        return second, each, torch.func.jvp(gradient, primals, primals)[1]

    found = observed(op)
    with sdpa_kernel(SDPBackend.MATH):  # The others have no derivatives of their own.
        torch.testing.assert_close(found, observed(eager))


@_cases("batch", "instance", "masked", "unbatched", "multiplied", "capped")
def test_a_compiler_sees_the_residuals_that_the_op_gives(name, target):
    op, eager, inputs = _case(name, target)
    torch.compiler.reset()
    compiled = torch.compile(op, backend="aot_eager", fullgraph=True, dynamic=True)
    expected = _gradients(eager(*inputs), inputs)
    torch.testing.assert_close(_gradients(compiled(*inputs), inputs), expected)
    ops = _library(target).ops
    whole = getattr(ops, f"_{name}_with_hidden", None) or getattr(ops, name)
    torch.library.opcheck(whole.default, tuple(inputs), test_utils="test_faketensor")


@_cases("stacked", "layer", "group", "batch", "masked", "labels")
def test_under_autocast(name, target):
    op, eager, inputs = _case(name, target)
    inputs = [item.detach().float().requires_grad_() for item in inputs]
    with torch.autocast("cpu"):
        outputs = op(*inputs), eager(*inputs)
    with _Calls():
        found, expected = (_gradients(output, inputs) for output in outputs)
    torch.testing.assert_close(outputs[0], outputs[1], rtol=0.02, atol=0.02)
    torch.testing.assert_close(found, expected, rtol=0.02, atol=0.02)


@pytest.mark.parametrize("target", TARGETS)
def test_backward_follows_the_kernel_that_forward_ran(target):
    op, eager, inputs = _case("causal", target)
    with sdpa_kernel(SDPBackend.MATH):
        output = op(*inputs)
    with _Calls() as calls:
        found = _gradients(output, inputs)
    assert _FLASH not in calls.names
    torch.testing.assert_close(found, _gradients(eager(*inputs), inputs))


@pytest.mark.parametrize("training", [True, False])
def test_running_statistics_are_updated_once(training):
    _, _, (x, w, _) = _case("batch", "python")

    def observed(function):
        buffers = torch.full_like(w, 0.5).detach(), torch.full_like(w, 2).detach()
        output = function(x, *buffers, w, training)
        with _Calls() as calls:
            gradients = _gradients(output, (x, w))
        assert "native_batch_norm_backward" in calls.names
        return output, gradients, buffers

    expected = observed(
        lambda x, m, v, w, flag: F.batch_norm(x, m, v, w, None, flag) * x
    )
    torch.testing.assert_close(
        observed(_library("python").function("running")), expected
    )


@pytest.mark.parametrize(
    ("name", "call", "is_repeated"),
    [("capped", "_softmax", False), ("group", "native_group_norm", True)],
)
def test_only_an_op_with_a_costly_call_keeps_more_than_its_rows(
    name, call, is_repeated
):
    op, _, inputs = _case(name, "python")
    output = op(*inputs)
    with _Calls() as calls:
        _gradients(output, inputs)
    assert (call in calls.names) == is_repeated


def test_three_factors_are_contracted_in_the_order_that_their_sizes_favour():
    op, eager, _ = _case("chain", "python")

    def work(function, *sizes):
        inputs = [
            torch.randn(size, dtype=torch.float64, requires_grad=True) for size in sizes
        ]
        with FlopCounterMode(display=False) as counter:
            found = _gradients(function(*inputs), inputs)
        torch.testing.assert_close(found, _gradients(eager(*inputs), inputs))
        return counter.get_total_flops()

    sizes = (30, 20), (20, 40), (40,)
    assert work(op, *sizes) <= work(
        lambda x, y, w: (x @ (y @ w[:, None]))[:, 0].sin(), *sizes
    )
    sizes = (2, 20), (20, 40), (40,)
    assert work(op, *sizes) <= work(
        lambda x, y, w: (x @ y @ w[:, None])[:, 0].sin(), *sizes
    )
