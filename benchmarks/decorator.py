"""What `derivgen.op` costs: its first call in a process, and a call on 8 elements."""

import os
import subprocess
import sys
import time
import timeit
from tempfile import TemporaryDirectory

import torch


def rms_norm(input, weight, eps=1e-6):
    hidden = input.float()
    hidden = hidden * torch.rsqrt(hidden.pow(2).mean(-1, keepdim=True) + eps)
    return weight * hidden.to(input.dtype)


class RmsNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, input, weight):
        scale = torch.rsqrt(input.pow(2).mean(-1, keepdim=True) + 1e-6)
        normalized = input * scale
        ctx.save_for_backward(normalized, weight, scale)
        return normalized * weight

    @staticmethod
    def backward(ctx, grad_output):
        normalized, weight, scale = ctx.saved_tensors
        scaled = grad_output * weight
        along = (scaled * normalized).mean(-1, keepdim=True)
        return (scaled - normalized * along) * scale, (grad_output * normalized).sum(0)


def swiglu(gate, value):
    return torch.nn.functional.silu(gate) * value


class Swiglu(torch.autograd.Function):
    @staticmethod
    def forward(ctx, gate, value):
        opened = torch.nn.functional.silu(gate)
        ctx.save_for_backward(gate, value, opened)
        return opened * value

    @staticmethod
    def backward(ctx, grad_output):
        gate, value, opened = ctx.saved_tensors
        grad_gate = torch.ops.aten.silu_backward(grad_output * value, gate)
        return grad_gate, grad_output * opened


def decorated(function):
    import derivgen  # Its import counts.

    return derivgen.op(function)


WAYS = {"derivgen.op": decorated, "torch.compile": torch.compile}


def first_call(way: str) -> list[float]:
    """The seconds of forward and backward: by the clock, and of CPU with the compiler's."""
    given = [torch.randn(*shape, requires_grad=True) for shape in ([64, 256], [256])]
    start, used = time.perf_counter(), sum(os.times()[:4])
    WAYS[way](rms_norm)(*given).sum().backward()
    return [time.perf_counter() - start, sum(os.times()[:4]) - used]


def first_calls() -> list[list[object]]:
    rows = []
    for way in WAYS:
        with TemporaryDirectory() as cache:
            caches = dict.fromkeys(
                ["DERIVGEN_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"], cache
            )
            # Inductor keeps its precompiled headers in the temporary folder.
            environment = os.environ | caches | {"TMPDIR": cache}
            command = [sys.executable, "-m", "benchmarks.decorator", way]
            runs = (subprocess.check_output(command, env=environment) for _ in range(2))
            rows.append([way, *(float(word) for run in runs for word in run.split())])
    return rows


def timer_of(function, given) -> timeit.Timer:
    gradient = torch.randn(1, 8)
    return timeit.Timer(
        lambda: torch.autograd.grad(function(*given), given, gradient),
        timer=time.process_time,
    )


def small_calls() -> list[list[object]]:
    rows = []
    for plain, by_hand, shape in (rms_norm, RmsNorm, [8]), (swiglu, Swiglu, [1, 8]):
        given = [torch.randn(*own, requires_grad=True) for own in ([1, 8], shape)]
        functions = [*(make(plain) for make in WAYS.values()), by_hand.apply, plain]
        timers = [timer_of(function, given) for function in functions]
        rounds = [
            [timer.timeit(200) / 200 * 1e6 for timer in timers] for _ in range(15)
        ]
        rows.append([plain.__name__, *map(round, map(min, zip(*rounds, strict=True)))])
    return rows


if __name__ == "__main__":
    if sys.argv[1:]:
        print(*first_call(sys.argv[1]))
    else:
        from benchmarks.common import print_table  # It imports derivgen.

        print_table(
            ["First call, in seconds", "Empty cache", "CPU", "Cached", "CPU"],
            first_calls(),
        )
        header = ["8 elements, in µs", *WAYS, "autograd.Function", "eager"]
        print_table(header, small_calls())
