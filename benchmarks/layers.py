"""The root spec's element-wise ops in C++, against plain autograd and `torch.compile`.

Each is forward plus backward, on 2^22 elements of float32.
"""

import math
from collections.abc import Callable
from inspect import signature
from itertools import accumulate

import torch

from benchmarks.common import ROOT, build, print_table, seconds_each

SIZE = 2**22
# Each op's `forward`, as it would be written with no derivgen.
PLAIN = {
    "softplus": lambda input: torch.logaddexp(input, input.new_zeros(())),
    "swish": lambda input: input * input.sigmoid(),
    "mish": lambda input: input * torch.logaddexp(input, input.new_zeros(())).tanh(),
    "gelu_tanh": lambda input: 0.5
    * input
    * (1 + (math.sqrt(2 / math.pi) * (input + 0.044715 * input**3)).tanh()),
    "squared_relu": lambda input: input.relu().square(),
    "soft_cap": lambda input: (input / 30).tanh() * 30,
    "swiglu": lambda gate, value: gate * gate.sigmoid() * value,
    "snake": lambda input, frequency: input + (frequency * input).sin().square(),
    "log_cosh": lambda input: input.abs()
    + (-2 * input.abs()).exp().log1p()
    - math.log(2),
}


def step(
    function: Callable[..., torch.Tensor], num_inputs: int
) -> Callable[[], object]:
    torch.manual_seed(0)
    inputs = [torch.randn(SIZE, requires_grad=True) for _ in range(num_inputs)]
    grad_output = torch.randn(SIZE)
    return lambda: torch.autograd.grad(function(*inputs), inputs, grad_output)


def peak_megabytes(case: Callable[[], object]) -> int:
    """The most that tensors made by `case` take at once."""
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        case()
    events = [
        event for event in profile.kineto_results.events() if event.name() == "[memory]"
    ]
    events.sort(key=lambda event: event.start_ns())
    return round(max(accumulate(event.nbytes() for event in events)) / 2**20)


def row(name: str) -> list[object]:
    plain = PLAIN[name]
    num_inputs = len(signature(plain).parameters)
    ratios = []
    for num_threads in (1, 2):
        torch.set_num_threads(num_threads)
        torch.compiler.reset()  # Inductor fixes the number of threads when it compiles.
        ways = {
            "derivgen": getattr(torch.ops.demo, name),
            "plain": plain,
            "compiled": torch.compile(plain),
        }
        cases = {way: step(function, num_inputs) for way, function in ways.items()}
        torch.testing.assert_close(
            cases["derivgen"](), cases["plain"](), rtol=1e-4, atol=1e-4
        )
        times = seconds_each(cases, num_rounds=9)
        ratios += [times[peer] / times["derivgen"] for peer in ("plain", "compiled")]
    return [
        name,
        *ratios,
        " / ".join(str(peak_megabytes(case)) for case in cases.values()),
    ]


def main() -> None:
    torch.ops.load_library(build(ROOT / "derivatives.yaml", "demo"))
    peers = [
        f"{peer}, {threads}"
        for threads in ("1 thread", "2 threads")
        for peer in ("plain", "compiled")
    ]
    print("How many times as fast derivgen's op is as each peer.\n")
    print_table(["Op", *peers, "Peak MB: derivgen / plain / compiled"], map(row, PLAIN))


if __name__ == "__main__":
    main()
