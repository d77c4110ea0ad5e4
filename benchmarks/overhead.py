"""Forward plus backward over a chain of 100 multiplications of one-element tensors."""

from collections.abc import Callable
from pathlib import Path
from time import process_time

import torch

from benchmarks import kernels
from benchmarks.common import build, import_package, print_table
from derivgen.bench.timing import seconds_each

SPEC = Path(__file__).with_name("multiply.yaml")
CHAIN_LENGTH = 100


def multiply_backward(ctx, grad_output):
    input, other = ctx.saved_tensors
    needs_input, needs_other = ctx.needs_input_grad
    return (
        grad_output * other if needs_input else None,
        grad_output * input if needs_other else None,
    )


class Multiply(torch.autograd.Function):
    @staticmethod
    def forward(ctx, input, other):
        ctx.save_for_backward(input, other)
        return input * other

    backward = staticmethod(multiply_backward)


class MultiplyByKernels(torch.autograd.Function):
    @staticmethod
    def forward(ctx, input, other):
        ctx.save_for_backward(input, other)
        return kernels.product(input, other)

    @staticmethod
    def backward(ctx, grad_output):
        return kernels.product_backward(grad_output, *ctx.saved_tensors)


@torch.library.custom_op("overhead_custom::multiply", mutates_args=())
def custom_multiply(input: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
    return input * other


custom_multiply.register_autograd(
    multiply_backward,
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
)


def chain(multiply: Callable[..., torch.Tensor]) -> Callable[[], None]:
    start, factor = (torch.ones(1, requires_grad=True) for _ in range(2))

    def run() -> None:
        value = start
        for _ in range(CHAIN_LENGTH):
            value = multiply(value, factor)
        value.backward()

    return run


def main() -> None:
    torch.set_num_threads(1)
    torch.ops.load_library(build(SPEC, "overhead_cpp", "--op", "multiply"))
    package = import_package(SPEC, "overhead_python")
    aten, function = "`torch.ops.aten.mul.Tensor`", "hand-written `autograd.Function`"
    by_kernels = "hand-written Function over kernels"
    ways = {
        aten: torch.ops.aten.mul.Tensor,
        "C++ node": torch.ops.overhead_cpp.multiply.default,
        function: Multiply.apply,
        "Python node": package.multiply,
        by_kernels: MultiplyByKernels.apply,
        "Python node over kernels": package.multiply_by_kernels,
        "`custom_op`": custom_multiply,
    }
    times = seconds_each(
        {name: chain(way) for name, way in ways.items()},
        num_rounds=200,
        clock=process_time,
    )
    print_table(
        ["Way", "µs an op", "Ratio to `torch.ops.aten`", "Ratio to the Function"],
        (
            [
                name,
                time / CHAIN_LENGTH * 1e6,
                time / times[aten],
                time / times[by_kernels if "kernels" in name else function],
            ]
            for name, time in times.items()
        ),
    )


if __name__ == "__main__":
    main()
