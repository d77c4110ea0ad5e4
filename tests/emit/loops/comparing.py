"""What the tests of fused loops share."""

import itertools

import torch
from torch.testing import assert_close

DTYPES = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
SPECIAL = [0.0, -0.0, 0.5, -0.5, 1, -1, 2, -2, 2.5, 30, -30, 1e-3]
SPECIAL += [torch.inf, -torch.inf, torch.nan]
# Around each vector's width, a sum's stretch, and a block of buffered or of plain memory.
LENGTHS = [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 511, 512, 513]
LENGTHS += [1023, 1025, 2047, 2048, 2049, 16383, 16385, 32768, 32769, 70001]
# They move no data.
_VIEWS = {
    "aten::as_strided",
    "aten::detach",
    "aten::to",
    "aten::empty_strided",
    "aten::slice",
}


def special_pairs(dtype):
    return (
        torch.tensor(list(itertools.product(SPECIAL, repeat=2)))
        .to(dtype)
        .T.contiguous()
    )


def work(function, *arguments, **keywords):
    """The loops and the outermost ATen calls that `function` makes."""
    with torch.autograd.profiler.profile() as profile:
        function(*arguments, **keywords)

    def is_work(event):
        return event is not None and event.name.startswith(
            ("aten::", "derivgen::fused")
        )

    events = filter(is_work, profile.function_events)
    return [
        event.name.partition("::")[2]
        for event in events
        if not is_work(event.cpu_parent) and event.name not in _VIEWS
    ]


def assert_same(actual, expected, message="", **tolerance):
    assert_close(
        actual,
        expected,
        equal_nan=True,
        msg=lambda text: f"{message}\n{text}",
        **tolerance,
    )
    dims = [dim for dim, size in enumerate(expected.shape) if size > 1]
    if expected.numel():
        assert [actual.stride(dim) for dim in dims] == [
            expected.stride(dim) for dim in dims
        ], message


def scrambled(shape, generator, dtype=torch.float64):
    """Random numbers whose dimensions are permuted, stepped over, or of stride 0."""
    order = generator.sample(range(len(shape)), len(shape))
    steps = [generator.choice([1, 1, 1, 2, 0]) for _ in shape]
    tensor = torch.randn([max(shape[dim] * steps[dim], 1) for dim in order]).to(dtype)
    tensor = tensor.permute([order.index(dim) for dim in range(len(shape))])
    return tensor[tuple(slice(None, None, step or 1) for step in steps)].expand(shape)


def broadcastable(shape, generator):
    kept = shape[generator.choice([0, 0, 0, 1, 4]) :]
    return [size if generator.random() < 0.8 else 1 for size in kept]


def gradients(op, first, second, grad, needs=(True, True), *options):
    inputs = [
        tensor.detach().requires_grad_(need)
        for tensor, need in zip((first, second), needs, strict=True)
    ]
    output = op(*inputs, *options)
    wanted = [tensor for tensor in inputs if tensor.requires_grad]
    return output, *torch.autograd.grad(output, wanted, grad.to(output.dtype))
