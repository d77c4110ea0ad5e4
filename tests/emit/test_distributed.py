"""DistributedDataParallel averages the gradients of generated nodes."""

import json

import pytest
import torch
from torch.testing import assert_close

from tests.emit.features.loading import FIRST_ORDER, ROUNDED, reference
from tests.support.distributed import run_in_group

STYLES = ROUNDED + FIRST_ORDER
WORKER = """
    import json
    from tests.emit.features.loading import FIRST_ORDER, ROUNDED, wave

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.ops = [wave(library, style) for style in ROUNDED + FIRST_ORDER]
            self.weights = torch.nn.ParameterList(torch.ones(3) for _ in self.ops)

        def forward(self, input):
            return sum(op(input, weight).sum() for op, weight in zip(self.ops, self.weights))

    model = torch.nn.parallel.DistributedDataParallel(Model())
    for _ in range(2):
        model.zero_grad()
        model(torch.arange(6.0).view(2, 3) + int(rank)).backward()
    print(json.dumps([weight.grad.tolist() for weight in model.parameters()]))
"""


@pytest.mark.slow
def test_two_processes_over_gloo(library, tmp_path):
    printed = run_in_group(WORKER, library, tmp_path)
    results = [torch.tensor(json.loads(text.splitlines()[-1])) for text in printed]
    weights = torch.ones(len(STYLES), 3, requires_grad=True)
    for rank in range(2):
        input = torch.arange(6.0).view(2, 3) + rank
        for style, weight in zip(STYLES, weights, strict=True):
            (reference(style)(input, weight).sum() / 2).backward(retain_graph=True)
    assert_close(results, [weights.grad] * 2)
