"""What the tests of fused loops share."""

import itertools

import torch
from torch.testing import assert_close

from tests.emit.loops.fused_spec import ALONG_ROWS, ELEMENT_WISE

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
    "aten::new_empty",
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


def compare_each(fused, unfused, *arguments):
    for number, uses in enumerate(ELEMENT_WISE):
        results = (
            getattr(ops, f"each{number}")(*arguments) for ops in (fused, unfused)
        )
        for use, actual, expected in zip(uses, *results, strict=True):
            assert_same(actual, expected, use)


def compare_rows(fused, unfused, first, second, index):
    """ATen rounds a half type between steps, so its float64 result is the one to match."""
    tolerance = max(
        torch.finfo(first.dtype).eps * 2, 1e-12 if first.itemsize == 8 else 5e-5
    )
    for number, uses in enumerate(ALONG_ROWS):
        name = f"rows{number}"
        results = zip(
            uses,
            getattr(fused, name)(first, second, index),
            getattr(unfused, name)(first, second, index),
            getattr(unfused, name)(first.double(), second.double(), index),
            strict=True,
        )
        for use, actual, like, exact in results:
            message = f"{use} on {first.shape} {first.stride()} {first.dtype}"
            # A sum's error goes with the size of its terms.
            error = tolerance * (first.numel() ** 0.5 if "sum" in use else 1)
            assert_same(
                actual,
                torch.empty_like(like).copy_(exact),
                message,
                rtol=tolerance,
                atol=error,
            )


def compare_random(fused, unfused, number, shape, dtypes, generator):
    first, second = (
        scrambled(broadcastable(shape, generator), generator, dtype) for dtype in dtypes
    )
    grad = scrambled(list(torch.broadcast_shapes(first.shape, second.shape)), generator)
    needs = generator.choice([(True, True), (True, False), (False, True)])
    arguments = first, second, grad, needs, generator.choice([0.5, 1.5])
    results = (
        gradients(getattr(ops, f"random{number}"), *arguments)
        for ops in (fused, unfused)
    )
    # A sum of many float32 terms loses a few digits either way.
    tolerance = 1e-4 if torch.float32 in dtypes else 1e-11
    for actual, expected in zip(*results, strict=True):
        assert_same(
            actual, expected, f"{shape} {dtypes}", rtol=tolerance, atol=tolerance
        )


def compare_gradients(fused, unfused, name, shape, dtypes, generator):
    """With mixed dtypes, and a parameter of any shape that broadcasts."""
    first = scrambled(shape, generator, generator.choice(dtypes))
    sizes = [
        generator.choice([size, 1]) for size in shape[generator.randrange(len(shape)) :]
    ]
    second = scrambled(sizes, generator, generator.choice([first.dtype, torch.float32]))
    grad = scrambled(shape, generator, torch.bfloat16).half()
    needs = generator.choice([(True, True), (True, False), (False, True)])
    results = zip(
        gradients(getattr(fused, name), first, second, grad, needs),
        gradients(getattr(unfused, name), first, second, grad, needs),
        gradients(getattr(unfused, name), first.double(), second.double(), grad, needs),
        strict=True,
    )
    for actual, like, exact in results:
        tolerance = max(torch.finfo(like.dtype).eps, 1e-5)
        num_terms = first.numel() / like.numel()
        assert_same(
            actual,
            torch.empty_like(like).copy_(exact),
            f"{name} of {shape} {first.dtype} and {sizes} {second.dtype}",
            rtol=tolerance,
            atol=1e-5 * num_terms**0.5,
        )
