"""The backward of element-wise twins against the built-in op's, in float32 on one thread."""

from collections.abc import Callable
from statistics import geometric_mean
from time import process_time

import torch

from benchmarks.common import PYTORCH_SPEC, build, print_table
from derivgen.bench.timing import seconds_each

HEADLINE = ["acos", "asinh", "atan", "erf", "log10", "sin"]
# The other twins of tensors alone whose formulas are two or more element-wise calls.
OTHERS = [
    "abs",
    "acosh",
    "addcdiv",
    "addcmul",
    "asin",
    "atanh",
    "clamp_max.Tensor",
    "clamp_min.Tensor",
    "cos",
    "cosh",
    "erfc",
    "erfinv",
    "exp2",
    "expm1",
    "hypot",
    "lerp.Tensor",
    "log2",
    "logaddexp",
    "logaddexp2",
    "maximum",
    "minimum",
    "nan_to_num",
    "reciprocal",
    "rsqrt",
    "sinh",
    "special_entr",
    "special_erfcx",
    "special_log_ndtr",
    "special_ndtri",
    "sqrt",
    "tan",
]
POWERS = (3, 10, 16, 18, 20, 22)


def backward(namespace: object, name: str, size: int) -> Callable[[], object]:
    packet, _, overload = name.partition(".")
    op = getattr(getattr(namespace, packet), overload or "default")
    torch.manual_seed(0)
    num_tensors = sum(str(item.type) == "Tensor" for item in op._schema.arguments)
    lowest = 1.1 if name == "acosh" else 0.1  # Within each op's domain.
    inputs = [
        (torch.rand(size) * 0.8 + lowest).requires_grad_() for _ in range(num_tensors)
    ]
    output, grad_output = op(*inputs), torch.randn(size)
    return lambda: torch.autograd.grad(output, inputs, grad_output, retain_graph=True)


def speed_up(name: str, power: int) -> float:
    cases = {
        key: backward(getattr(torch.ops, key), name, 2**power)
        for key in ("aten", "twin")
    }
    torch.testing.assert_close(cases["twin"](), cases["aten"]())
    times = seconds_each(cases, num_rounds=9 if power > 20 else 25, clock=process_time)
    return times["aten"] / times["twin"]


def main() -> None:
    torch.set_num_threads(1)
    chosen = [word for name in HEADLINE + OTHERS for word in ("--op", name)]
    torch.ops.load_library(build(PYTORCH_SPEC, "twin", "--keep-going", *chosen))
    results = {name: [speed_up(name, power) for power in POWERS] for name in HEADLINE}
    results["geometric mean"] = list(
        map(geometric_mean, zip(*results.values(), strict=True))
    )
    print_table(
        ["Twin", *(f"2^{power}" for power in POWERS)],
        ([name, *row] for name, row in results.items()),
    )
    others = {name: [speed_up(name, 3), speed_up(name, 22)] for name in OTHERS}
    others["geometric mean"] = list(
        map(geometric_mean, zip(*others.values(), strict=True))
    )
    print_table(["Twin", "2^3", "2^22"], ([name, *row] for name, row in others.items()))


if __name__ == "__main__":
    main()
