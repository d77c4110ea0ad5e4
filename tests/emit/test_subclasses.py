"""An op that is a formula works on DTensor and on jagged tensors, and exports to ONNX."""

import pytest
import torch
from torch.testing import assert_close

from tests.emit.features.loading import leaf, reference, wave
from tests.support.distributed import run_in_group

pytestmark = pytest.mark.filterwarnings("ignore")
# Each process compares its share with the same work on whole, plain tensors.
WORKER = """
    import copy
    import pytest
    from torch.distributed.fsdp import fully_shard
    from torch.distributed.tensor import Replicate, Shard, distribute_tensor, init_device_mesh
    from torch.distributed.tensor import experimental, parallel
    from torch.testing import assert_close
    from tests.emit.features.loading import gradients, leaf, reference, wave

    mesh = init_device_mesh("cpu", (2,))
    torch.manual_seed(0)
    inputs = leaf(4, 6), leaf(6)
    expected = gradients(reference("formula_rounded")(*inputs), *inputs)

    def check(op, *placements):
        parts = [distribute_tensor(*pair) for pair in zip(inputs, [mesh] * 2, placements)]
        output = op(*parts)
        assert output.placements == parts[0].placements
        whole, results = gradients(output.full_tensor(), *parts)
        assert_close((whole, [item.full_tensor() for item in results]), expected)

    op, by_rows = wave(library, "formula_rounded"), ([Shard(0)], [Replicate()])
    check(op, *by_rows)
    check(library.function("nested_wave"), *by_rows)
    check(op, [Shard(1)], [Shard(0)])
    check(torch.compile(op, backend="aot_eager", fullgraph=True), *by_rows)

    opaque = wave(library, "opaque_rounded")
    with pytest.raises(NotImplementedError, match="register_sharding") as caught:
        check(opaque, *by_rows)
    named = str(caught.value).partition("register_sharding(")[2].partition(")")[0]
    rule = lambda *_: [([Shard(0)], [Shard(0), Replicate(), None])]
    experimental.register_sharding(eval(named))(rule)
    check(opaque, *by_rows)

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.up, self.down = (torch.nn.Linear(6, 6).double() for _ in range(2))

        def forward(self, input):
            hidden = self.up(input)
            return self.down(op(hidden, hidden))

    model = Model()
    plan = {
        "up": parallel.ColwiseParallel(use_local_output=False),
        "down": parallel.RowwiseParallel(),
    }
    split = parallel.parallelize_module(copy.deepcopy(model), mesh, plan)
    sharded = fully_shard(copy.deepcopy(model), mesh=mesh)
    for each in model, split, sharded:
        each(inputs[0].detach()).square().sum().backward()
    for each in split, sharded:
        assert_close(each.up.weight.grad.full_tensor(), model.up.weight.grad)
    print("agrees")
"""


@pytest.mark.slow
def test_dtensor_in_two_processes(library, tmp_path):
    assert run_in_group(WORKER, library, tmp_path) == ["agrees\n"] * 2


def test_jagged_tensors(library):
    values, weight, offsets = leaf(5, 3), leaf(3), torch.tensor([0, 2, 5])
    results = []
    for op in wave(library, "formula_rounded"), reference("formula_rounded"):
        output = op(torch.nested.nested_tensor_from_jagged(values, offsets), weight)
        assert output.is_nested
        loss = output.values().square().sum()
        results.append((output.values(), torch.autograd.grad(loss, (values, weight))))
    assert_close(*results)
    with torch.inference_mode():
        input = torch.nested.nested_tensor_from_jagged(values.clone(), offsets)
        output = wave(library, "formula_rounded")(input, weight)
        assert_close(output.values(), results[1][0])


@pytest.mark.slow
def test_onnx(library):
    pytest.importorskip("onnxscript")
    from onnx.reference import ReferenceEvaluator

    functions = [
        library.overload(name)
        for name in ("guarded_wave", "square_", "first_row", "nested_wave")
    ]

    class Model(torch.nn.Module):
        def forward(self, input, weight):
            output = functions[2](functions[1](functions[0](input, weight)))
            return functions[3](output, weight)

    inputs = torch.randn(2, 3), torch.randn(3)
    program = torch.onnx.export(Model().eval(), inputs, dynamo=True, verbose=False)
    feeds = {"input": inputs[0].numpy(), "weight": inputs[1].numpy()}
    (output,) = ReferenceEvaluator(program.model_proto).run(None, feeds)
    row = (inputs[0][0].sin() * inputs[1]).square()
    assert_close(torch.from_numpy(output), (row.sin() * inputs[1]).round())
