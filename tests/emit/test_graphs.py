"""A recorded graph gives what eager mode gives, or raises."""

import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

from tests.emit.features.loading import leaf

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit")
RANDOM = ("dropped", "noisy", "noisy_again", "jittered")
LOST = "holds the forward of .* and not its formulas"

needs_torchscript = pytest.mark.skipif(
    not hasattr(torch.jit, "trace"), reason="this release has no TorchScript"
)


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


class Model(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def decomposed(function, *inputs):
    return torch.export.export(Model(function), inputs).run_decompositions().module()


def traced(function, *inputs):
    return make_fx(function)(*inputs)


def compiled(function):
    # This back end merges equal calls just as Inductor does.
    return torch.compile(function, backend="aot_eager", fullgraph=True)


def _difference(op):
    return lambda input: op(input) - op(input)


@pytest.mark.parametrize(
    "name", [*RANDOM, *(f"batched {name}" for name in RANDOM[:-1])]
)
def test_compiling_keeps_two_draws(library, name):
    op, input = library.function(name.split()[-1]), leaf(2, 50)
    op = torch.vmap(op, randomness="different") if " " in name else op
    results = []
    for function in _difference(op), compiled(_difference(op)):
        torch.manual_seed(0)
        output = function(input)
        results.append((output, torch.autograd.grad(output.sum(), input)))
    assert results[0][0].any()
    assert_close(*results)


@pytest.mark.cpp
def test_inductor_keeps_two_draws(library):
    functions = [_difference(library.function(name)) for name in RANDOM]
    everything = torch.compile(lambda input: [item(input) for item in functions])
    assert all(output.any() for output in everything(leaf(50)))


@pytest.mark.parametrize("name", RANDOM)
@needs_torchscript
def test_torchscript_keeps_two_draws(library, name):
    function = _difference(library.function(name))
    graph = torch.jit.trace(function, leaf(50), check_trace=False)
    assert all(graph(leaf(50)).any() for _ in range(3))  # It optimises after a run.


@needs_torchscript
def test_torchscript_refuses_a_random_view(ops):
    with pytest.raises(
        NotImplementedError, match="::random_row, which returns a random"
    ):
        torch.jit.trace(_difference(ops.random_row), torch.ones(2, 2))


@needs_torchscript
def test_torchscript_keeps_writes_and_views(ops):
    def step(total, count, state, input):
        ops.tally(total, input.detach())
        ops.square_(state)
        return ops.first_row(ops.counted(input, count) + ops.counted(input, count))

    def run(function):
        buffers = [torch.full([2, 3], 2.0, dtype=torch.float64) for _ in range(3)]
        input = torch.ones(2, 3, dtype=torch.float64)
        return [function(*buffers, input) for _ in range(3)], buffers

    examples = [torch.ones(2, 3, dtype=torch.float64) for _ in range(4)]
    assert_close(run(torch.jit.trace(step, examples, check_trace=False)), run(step))


def test_a_view_keeps_its_formula_in_a_plain_trace_and_as_a_compiled_result(ops):
    op = ops.first_row
    for graph in traced(op, torch.ones(2, 1)), compiled(lambda input: op(input)):
        graph(input := leaf(2, 1)).sum().backward()
        assert input.grad.tolist() == [[2], [0]]


def _under_autocast(op):
    def function(*inputs):
        with torch.autocast("cpu", torch.bfloat16):
            return op(*inputs)

    return function


@pytest.mark.parametrize(
    ("record", "name"),
    [
        (decomposed, "first_row"),
        (decomposed, "matrix_product"),
        (traced, "matrix_product"),
    ],
)
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad])
def test_a_graph_that_lost_the_formulas_runs_but_has_no_derivative(
    library, record, name, mode
):
    op, is_view = library.function(name), name == "first_row"
    function = op if is_view else _under_autocast(op)
    inputs = [leaf(2, 2, dtype=torch.float32) for _ in range(2 - is_view)]
    with mode():
        graph = record(function, *inputs)
    output = graph(*inputs)
    assert_close(output, function(*inputs))
    with pytest.raises(NotImplementedError, match=LOST):
        output.sum().backward()
    with pytest.raises(NotImplementedError, match=LOST):
        torch.func.grad(lambda *inputs: graph(*inputs).sum())(*inputs)
    batches = [input.expand(3, 2, 2) for input in inputs]
    with pytest.raises(NotImplementedError, match=LOST):
        torch.vmap(graph)(*batches).sum().backward()
    with pytest.raises(NotImplementedError, match=LOST), forward_ad.dual_level():
        graph(*(forward_ad.make_dual(item.detach(), item.detach()) for item in inputs))


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_it_raises_at_once_if_backward_could_pass_the_op_by(ops, mode):
    with mode():
        graph = traced(_under_autocast(ops.binarized), torch.ones(2), torch.ones(2))
    with pytest.raises(NotImplementedError, match=LOST):
        graph(leaf(2), leaf(2))


@pytest.mark.cpp
def test_such_a_graph_can_still_be_compiled(ops):
    input = leaf(2, 2)
    graph = decomposed(ops.first_row, input)
    with torch.no_grad():
        assert_close(torch.compile(graph)(input), input[0])
    with pytest.raises(RuntimeError, match=LOST):
        compiled(graph)(input).sum().backward()


def test_compiling_under_autocast_keeps_the_formula(ops):
    inputs = leaf(3, dtype=torch.float32), leaf(3, dtype=torch.float32)
    compiled(_under_autocast(ops.binarized))(*inputs).sum().backward()
    assert inputs[0].grad.tolist() == [1, 1, 1]
