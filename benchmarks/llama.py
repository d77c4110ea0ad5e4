"""Trains examples/llama.py, whose norm, rotary embedding, SwiGLU and loss are derivgen ops.

Each way has a process of its own, and those that compile start with an empty cache.
"""

import json
import os
import statistics
import subprocess
import sys
import time
from tempfile import TemporaryDirectory

import torch

import derivgen
from benchmarks.cases import build_ops, op_of
from benchmarks.common import peak_megabytes, print_table

WAYS = ("eager", "torch.compile", "derivgen.op", "C++ nodes")
BATCH_SIZE, LENGTH, NUM_STEPS = 8, 256, 20


def train(way: str, libraries: list[str]) -> dict[str, object]:
    start = time.perf_counter()
    if way != "derivgen.op":
        derivgen.op = lambda function: function
    from examples import llama

    if way == "C++ nodes":
        for path in libraries:
            torch.ops.load_library(path)
        norm = op_of("rms_norm")
        llama.RMSNorm.forward = lambda self, input: norm(input, self.weight)
        llama.swiglu, llama.cross_entropy = op_of("swiglu"), op_of("cross_entropy")
        llama.rotary_embedding = torch.ops.demo.rotary_embedding.default
    torch.manual_seed(0)
    batches = llama.batches(NUM_STEPS + 1, BATCH_SIZE, LENGTH)
    model = llama.Model(LENGTH)
    if way == "torch.compile":
        model.compile(dynamic=False)
    step = llama.trainer(model)
    losses, ends = [], []
    for words in batches[:-1]:
        losses.append(step(words))
        ends.append(time.perf_counter())
    return {
        "losses": losses,
        "first": ends[0] - start,
        "step": statistics.median(
            torch.tensor(ends, dtype=torch.float64).diff().tolist()
        ),
        "peak": peak_megabytes(lambda: step(batches[-1])),
    }


def main() -> None:
    libraries, results = build_ops(), {}
    for way in WAYS:
        with TemporaryDirectory() as cache:
            command = [sys.executable, "-m", "benchmarks.llama", way, *libraries]
            caches = "TORCHINDUCTOR_CACHE_DIR", "DERIVGEN_CACHE_DIR"
            environment = os.environ | dict.fromkeys(caches, cache)
            results[way] = json.loads(subprocess.check_output(command, env=environment))
    expected = torch.tensor(results["eager"]["losses"])
    rows = []
    for way, result in results.items():
        losses = torch.tensor(result["losses"])
        torch.testing.assert_close(losses, expected, rtol=1e-4, atol=0)
        gap = f"{(losses - expected).abs().max():.0e}"
        rows.append(
            [way, round(result["step"] * 1e3), result["first"], result["peak"], gap]
        )
    print(f"The loss falls from {expected[0]:.2f} to {expected[-1]:.2f}.\n")
    header = [
        "Way",
        "ms a step",
        "Seconds to the first step",
        "Peak MB",
        "Largest gap in loss",
    ]
    print_table(header, rows)


if __name__ == "__main__":
    print(json.dumps(train(sys.argv[1], sys.argv[2:]))) if sys.argv[1:] else main()
