"""Compiled and exported code differentiates the formulas, and never the forward."""

import pytest
import torch
from torch._dynamo import compiled_autograd
from torch._dynamo.testing import CompileCounterWithBackend
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

from tests.emit.features.loading import (
    FIRST_ORDER,
    ROUNDED,
    gradients,
    leaf,
    reference,
    wave,
)

STYLES = (*ROUNDED, "hidden", *FIRST_ORDER)
every_style = pytest.mark.parametrize("style", STYLES)


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()
    # A graph from an earlier run would hide a change to the nodes.
    with torch._functorch.config.patch(enable_autograd_cache=False):
        yield


class Model(torch.nn.Module):
    def __init__(self, op):
        super().__init__()
        self.op = op

    def forward(self, input, weight):
        return self.op(input * 2, weight) + 1


def compiled(function, **options):
    return torch.compile(
        function, **{"backend": "aot_eager", "fullgraph": True} | options
    )


@every_style
def test_one_graph_serves_every_shape(library, style):
    counter = CompileCounterWithBackend("aot_eager")
    model = compiled(Model(wave(library, style)), backend=counter, dynamic=True)
    for rows, columns in (3, 4), (5, 7), (2, 6):
        inputs = leaf(rows, columns), leaf(columns)
        expected = gradients(Model(reference(style))(*inputs), *inputs)
        assert_close(gradients(model(*inputs), *inputs), expected)
    assert counter.frame_count == 1


@pytest.mark.cpp
def test_inductor(library):
    def everything(ops):
        return lambda input, weight: sum(op(input.t(), weight) for op in ops)

    ours = compiled(
        everything([wave(library, style) for style in STYLES]), backend="inductor"
    )
    theirs = everything([reference(style) for style in STYLES])
    inputs = leaf(4, 3), leaf(4)
    assert_close(gradients(ours(*inputs), *inputs), gradients(theirs(*inputs), *inputs))


@every_style
@pytest.mark.slow
def test_compiled_autograd(library, style):
    graphs = []

    def compiler(graph):
        graphs.append(graph)
        return compiled(graph)

    for _ in range(2):  # The second pass reuses the graph, with other saved tensors.
        inputs = leaf(3, 4), leaf(4)
        expected = torch.autograd.grad(reference(style)(*inputs).sum(), inputs)
        loss = wave(library, style)(*inputs).sum()
        with compiled_autograd._enable(compiler):
            loss.backward()
        assert_close([item.grad for item in inputs], expected)
    assert len(graphs) == 1


def test_compiled_autograd_sees_each_call_s_numbers(library):
    for factor in (2.0, 3.0, 5):
        input = leaf(3)
        loss = library.function("scale.Scalar")(input, factor).sum()
        with compiled_autograd._enable(compiled):
            loss.backward()
        assert_close(input.grad, torch.full_like(input, factor))


@every_style
@pytest.mark.parametrize("form", ["plain", "strict", "decomposed"])
def test_export_then_backward(agrees, style, form):
    def use(op, input, weight):
        model = Model(op)
        if op.__qualname__.startswith("reference"):
            return gradients(model(input, weight), input, weight)
        examples = torch.ones_like(input), torch.ones_like(weight)
        program = torch.export.export(model, examples, strict=form == "strict")
        if form == "decomposed":
            program = program.run_decompositions({})
        return gradients(program.module()(input, weight), input, weight)

    agrees(use)


@every_style
def test_a_traced_graph_keeps_the_op(library, style):
    graph = make_fx(wave(library, style))(leaf(3, 4).detach(), leaf(4).detach())
    inputs = leaf(3, 4), leaf(4)
    expected = gradients(reference(style)(*inputs), *inputs)
    assert_close(gradients(graph(*inputs), *inputs), expected)


@pytest.mark.parametrize("style", ["formula_rounded", "opaque_rounded"])
def test_a_compiled_transform(library, style):
    def per_row(op):
        return torch.vmap(torch.func.grad(lambda *inputs: op(*inputs).sum()), (0, None))

    inputs = leaf(3, 4).detach(), leaf(4).detach()
    ours = compiled(per_row(wave(library, style)))
    assert_close(ours(*inputs), per_row(reference(style))(*inputs))


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("formula_wave", lambda: (leaf(3, 4), leaf(4), True)),
        ("opaque_wave", lambda: (leaf(4, 3).t().detach().requires_grad_(), leaf(4))),
        ("external_wave", lambda: (leaf(3, 4), leaf(4))),
        ("fused_wave", lambda: (leaf(3, 4), leaf(4))),
        ("squares", lambda: ([leaf(3), leaf(2, 2)],)),
        ("biased", lambda: (leaf(3), None)),
        ("passed_on", lambda: (leaf(3),)),
        ("tally", lambda: (leaf(3).detach(), leaf(3).detach())),
        ("opaque_wave_", lambda: (leaf(3, 4).detach(), leaf(4).detach())),
    ],
)
def test_opcheck(library, name, arguments):
    results = torch.library.opcheck(library.overload(name), arguments())
    assert set(results.values()) == {"SUCCESS"}


def test_compiled_writes_reach_the_caller(ops):
    tally, counted, square_ = ops.tally, ops.counted, ops.square_

    def step(total, count, state, input):
        tally(total, input.detach())
        square_(state)
        return counted(input, count)

    total, count, state = (torch.full([3], 2.0, dtype=torch.float64) for _ in range(3))
    input = leaf(3)
    compiled(step)(total, count, state, input).sum().backward()
    assert_close(total, input.detach() + 2)
    assert count.tolist() == input.grad.tolist() == [3, 3, 3]
    assert state.tolist() == [4, 4, 4]


def test_a_compiled_op_gives_numbers(ops):
    measured = ops.measured
    input = leaf(3)
    output = compiled(lambda input: measured(input)[0] * measured(input)[1])
    assert_close(torch.autograd.grad(output(input).sum(), input)[0].tolist(), [9.0] * 3)
