"""DistributedDataParallel averages the gradients of generated nodes."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.testing import assert_close

from tests.emit.features.loading import FIRST_ORDER, ROUNDED, reference
from tests.support.libraries import run_in_child

STYLES = ROUNDED + FIRST_ORDER
WORKER = """
    import datetime, json, os, sys
    import torch
    from tests.emit.features import kernels
    from tests.emit.features.loading import FIRST_ORDER, ROUNDED, wave
    from tests.support.libraries import open_library

    rank, store, target, namespace, path = sys.argv[1:]
    kernels.define_external(namespace)
    library = open_library(target, namespace, path)
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.distributed.init_process_group(
        "gloo", store, datetime.timedelta(seconds=120), world_size=2, rank=int(rank)
    )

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
    torch.distributed.destroy_process_group()
"""


@pytest.mark.slow
def test_two_processes_over_gloo(library, tmp_path):
    def run(rank):
        store = (tmp_path / "store").as_uri()
        child = run_in_child(WORKER, rank, store, *library[:3])
        return torch.tensor(json.loads(child.stdout.splitlines()[-1]))

    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(run, range(2)))
    weights = torch.ones(len(STYLES), 3, requires_grad=True)
    for rank in range(2):
        input = torch.arange(6.0).view(2, 3) + rank
        for style, weight in zip(STYLES, weights, strict=True):
            (reference(style)(input, weight).sum() / 2).backward(retain_graph=True)
    assert_close(results, [weights.grad] * 2)
