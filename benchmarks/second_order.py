"""A loss on the gradient, and one on the tangent, of decorated functions, against eager mode.

Names on the command line choose among them.
"""

import statistics
import sys
import time
from functools import partial

import torch
import torch.nn.functional as F

import derivgen
from benchmarks.common import peak_megabytes, print_table
from derivgen.bench.timing import seconds_each


def rms_norm(input, weight):
    return input * torch.rsqrt(input.pow(2).mean(-1, keepdim=True) + 1e-6) * weight


def layer_norm(input, weight, bias):
    return F.layer_norm(input, input.shape[-1:], weight, bias)


def group_norm_silu(input, weight, bias):
    return F.silu(F.group_norm(input, 8, weight, bias))


def mish(input):
    return input * F.softplus(input).tanh()


def swiglu(gate, up):
    return F.silu(gate) * up


def snake(input, alpha):
    return input + torch.sin(alpha * input) ** 2 / alpha


def bessel_basis(distance, frequencies):
    envelope = 0.5 * (torch.cos(distance * 0.6) + 1) / distance
    return torch.sin(frequencies * distance[:, None]) * envelope[:, None]


def gaussian_basis(distance, centres, widths):
    return torch.exp(-widths * (distance[:, None] - centres) ** 2)


def kernel_sum(points, sources, weight):
    squares = (points[:, None] - sources[None]).square().sum(-1)
    return ((-squares).exp() * weight).sum(1)


def soft_coulomb(points, charge):
    squares = (points[:, None] - points[None]).square().sum(-1)
    return (charge[:, None] * charge * torch.rsqrt(squares + 0.1)).sum()


ROWS = 2048, 1024
SHAPES = {
    rms_norm: [ROWS, ROWS[1:]],
    layer_norm: [ROWS, ROWS[1:], ROWS[1:]],
    group_norm_silu: [(16, 128, 32, 32), (128,), (128,)],
    mish: [ROWS],
    swiglu: [ROWS, ROWS],
    snake: [ROWS, ROWS[1:]],
    bessel_basis: [(100_000,), (16,)],
    gaussian_basis: [(50_000,), (48,), (48,)],
    kernel_sum: [(1500, 3), (1500, 3), (1500,)],
    soft_coulomb: [(1500, 3), (1500,)],
}


def on_gradient(function, given, seeds):
    (gradient,) = torch.autograd.grad(
        function(*given), given[0], seeds[0], create_graph=True
    )
    loss = F.mse_loss(gradient, seeds[1])
    return torch.autograd.grad(loss, given, allow_unused=True)


def on_tangent(function, given, seeds):
    _, tangent = torch.func.jvp(
        lambda first: function(first, *given[1:]), (given[0],), (seeds[1],)
    )
    return torch.autograd.grad(F.mse_loss(tangent, seeds[0]), given, allow_unused=True)


def for_each_sample(function, given, seeds):
    def loss(first, seed):
        return (function(first, *others) * seed).sum()

    first, *others = (item.detach() for item in given)
    batches = (torch.stack([item, item]) for item in (first, seeds[0]))
    return torch.vmap(torch.func.grad(loss))(*batches)


def row_of(function):
    given = [torch.rand(shape).add(0.5).requires_grad_() for shape in SHAPES[function]]
    seeds = torch.rand_like(function(*given)), torch.rand_like(given[0])
    ways, row = {"ours": derivgen.op(function), "eager": function}, []
    for job in on_gradient, on_tangent, for_each_sample:
        steps = {name: partial(job, way, given, seeds) for name, way in ways.items()}
        seconds = seconds_each(steps, 5, clock=time.process_time)
        ours, eager = map(peak_megabytes, steps.values())
        row += seconds["eager"] / seconds["ours"], ours / eager
    return [f"`{function.__name__}`", *row]


if __name__ == "__main__":
    torch.set_num_threads(1)
    names = sys.argv[1:] or [function.__name__ for function in SHAPES]
    rows = [row_of(function) for function in SHAPES if function.__name__ in names]
    columns = list(zip(*rows, strict=True))[1:]
    rows.append(["geometric mean", *map(statistics.geometric_mean, columns)])
    jobs = "Loss on the gradient", "On the tangent", "`vmap(grad)`"
    print_table(["Op", *(at for job in jobs for at in (job, "Memory"))], rows)
