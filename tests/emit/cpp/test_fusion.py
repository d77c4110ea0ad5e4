"""Fused C++ against the Python back end, which makes the same ATen calls one by one."""

import itertools
import os
import platform
import random
import re
import subprocess
import sys

import pytest
import torch
from torch.testing import assert_close
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils._python_dispatch import TorchDispatchMode

from tests.emit.cpp.fused_spec import GROUPS, NUM_RANDOM_OPS, load_fused
from tests.support.libraries import ROOT

pytestmark = pytest.mark.cpp
DTYPES = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
SPECIAL = [0.0, -0.0, 0.5, -0.5, 1, -1, 2, -2, 2.5, 30, -30, 1e-3]
SPECIAL += [torch.inf, -torch.inf, torch.nan]


@pytest.fixture
def fused():
    return load_fused("cpp").ops


@pytest.fixture
def unfused():
    return load_fused("python").ops


class Watching(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.names.append(function.__name__)
        return function(*args, **(kwargs or {}))


def num_loops(function, *arguments, **keywords):
    with torch.autograd.profiler.profile() as profile:
        function(*arguments, **keywords)
    return sum(event.name == "derivgen::fused" for event in profile.function_events)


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


def compare_groups(fused, unfused, *arguments):
    for number, uses in enumerate(GROUPS):
        results = (
            getattr(ops, f"group{number}")(*arguments) for ops in (fused, unfused)
        )
        for use, actual, expected in zip(uses, *results, strict=True):
            assert_same(actual, expected, use)


@pytest.mark.parametrize("dtype", DTYPES)
def test_each_primitive_on_special_values(fused, unfused, dtype):
    first, second = (
        torch.tensor(list(itertools.product(SPECIAL, repeat=2)))
        .to(dtype)
        .T.contiguous()
    )
    compare_groups(fused, unfused, first, second, torch.rand(first.shape) > 0.5)


def test_each_primitive_is_one_loop(fused):
    arguments = torch.randn(5), torch.randn(5), torch.rand(5) > 0.5
    for number, uses in enumerate(GROUPS):
        assert num_loops(getattr(fused, f"group{number}"), *arguments) == len(uses)


@pytest.mark.parametrize("seed", range(40))
def test_each_primitive_broadcasts_and_orders_strides_as_aten_does(
    fused, unfused, seed
):
    generator = random.Random(seed)
    shape = [generator.choice([1, 2, 3, 5, 32]) for _ in range(generator.randint(1, 3))]
    dtype = generator.choice(DTYPES)
    first, second, mask = (
        scrambled(broadcastable(shape, generator), generator, dtype) for _ in range(3)
    )
    compare_groups(fused, unfused, first, second, mask > 0)


def test_each_primitive_falls_back_to_the_same_call(fused, unfused):
    """Any dispatch key that a thread turns on may be watching. This one does nothing."""
    arguments = *torch.randn(2, 7, dtype=torch.float64), torch.rand(7) > 0.5
    with torch._C._IncludeDispatchKeyGuard(torch._C.DispatchKey.AutocastCUDA):
        assert num_loops(fused.group0, *arguments) == 0
        compare_groups(fused, unfused, *arguments)


def gradients(op, first, second, grad, needs=(True, True), *options):
    inputs = [
        tensor.detach().requires_grad_(need)
        for tensor, need in zip((first, second), needs, strict=True)
    ]
    output = op(*inputs, *options)
    wanted = [tensor for tensor in inputs if tensor.requires_grad]
    return output, *torch.autograd.grad(output, wanted, grad.to(output.dtype))


@pytest.mark.parametrize("number", range(NUM_RANDOM_OPS))
def test_random_formulas(fused, unfused, number):
    generator = random.Random(number)
    for _ in range(12):
        shape = [
            generator.choice([0, 1, 3, 3, 8, 8, 33])
            for _ in range(generator.randint(0, 3))
        ]
        dtypes = generator.choice(
            [[torch.float64] * 2] * 3 + [DTYPES[:2], DTYPES[1::-1], DTYPES[:1] * 2]
        )
        first, second = (
            scrambled(broadcastable(shape, generator), generator, dtype)
            for dtype in dtypes
        )
        grad = scrambled(
            list(torch.broadcast_shapes(first.shape, second.shape)), generator
        )
        needs = generator.choice([(True, True), (True, False), (False, True)])
        arguments = first, second, grad, needs, generator.choice([0.5, 1.5])
        results = (
            gradients(getattr(ops, f"random{number}"), *arguments)
            for ops in (fused, unfused)
        )
        # A sum of many float32 terms loses a few digits either way.
        tolerance = (
            {"rtol": 1e-4, "atol": 1e-4}
            if torch.float32 in dtypes
            else {"rtol": 1e-11, "atol": 1e-11}
        )
        for actual, expected in zip(*results, strict=True):
            assert_same(actual, expected, f"{shape} {dtypes}", **tolerance)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("length", [31, 256, 257, 70001])
def test_long_tensors_on_two_threads(fused, unfused, dtype, length):
    """Narrow dtypes are computed in float32, so they are rounded only once."""
    torch.set_num_threads(2)
    wide = torch.promote_types(dtype, torch.float32)
    values = torch.randn(3, length).to(dtype)
    results = [
        gradients(ops.siblings, first, second, grad)
        for ops, (first, second, grad) in ((fused, values), (unfused, values.to(wide)))
    ]
    for actual, expected in zip(*results, strict=True):
        assert_same(actual, expected.to(dtype))


def siblings_graph(ops, make=lambda: torch.randn(9)):
    inputs = [make().requires_grad_() for _ in range(2)]
    return ops.siblings(*inputs), inputs, make()


def test_sibling_gradients_come_from_one_loop(fused):
    graph = siblings_graph(fused)
    assert num_loops(torch.autograd.grad, *graph) == 1


def test_create_graph_is_unfused(fused):
    graph = siblings_graph(fused)
    assert num_loops(torch.autograd.grad, *graph, create_graph=True) == 0
    inputs = [torch.randn(3, dtype=torch.float64, requires_grad=True) for _ in range(2)]
    assert torch.autograd.gradgradcheck(fused.siblings, inputs, check_fwd_over_rev=True)


def test_a_tangent_passes_through_backward_without_create_graph(fused, unfused):
    first, second, tangent = torch.randn(3, 9)
    results = []
    for ops in (fused, unfused):
        with torch.autograd.forward_ad.dual_level():
            dual = torch.autograd.forward_ad.make_dual(
                second.clone().requires_grad_(), tangent
            )
            (grad,) = torch.autograd.grad(ops.siblings(first, dual).sum(), dual)
            results.append(torch.autograd.forward_ad.unpack_dual(grad).tangent)
    assert results[1] is not None
    assert_close(*results)


def test_a_dispatch_mode_sees_each_call(fused):
    graph = siblings_graph(fused)
    with Watching() as mode:
        torch.autograd.grad(*graph)
    assert mode.names.count("sigmoid.default") == 1
    assert mode.names.count("mul.Tensor") == 4


@pytest.mark.parametrize(
    "make",
    [
        lambda: TwoTensor(torch.randn(9), torch.randn(9)),
        lambda: torch.randn(9, device="meta"),
    ],
    ids=["subclass", "meta"],
)
def test_other_tensors_are_unfused(fused, make):
    graph = siblings_graph(fused, make)
    assert num_loops(torch.autograd.grad, *graph) == 0


def test_a_call_does_not_wait_past_a_write(fused):
    first = torch.tensor([1.0, 2.0], requires_grad=True)
    fused.late_write(first).sum().backward()
    assert first.grad.tolist() == [8, 5]


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_comparison_sees_rounded_values(fused, dtype):
    first = torch.randn(64).to(dtype).requires_grad_()
    fused.tie(first).sum().backward()
    assert_close(first.grad, torch.full_like(first, 0.3))


def test_unlike_shapes_raise_as_in_aten(fused):
    with pytest.raises(RuntimeError, match="must match the size"):
        fused.siblings(torch.ones(2), torch.ones(3))


def test_the_baseline_instructions_agree():
    load_fused("cpp")
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        __file__,
        "-k",
        "special_values or one_loop or long_tensors",
    ]
    environment = {**os.environ, "ATEN_CPU_CAPABILITY": "default"}
    run = subprocess.run(
        command, cwd=ROOT, env=environment, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stdout


@pytest.mark.skipif(
    platform.machine() != "x86_64", reason="only x86 chooses at run time"
)
def test_no_shared_function_needs_more_than_the_baseline():
    """The linker keeps one copy of an inline function, for every file that calls it."""
    objects = list(load_fused("cpp").path.parent.glob("vector_avx*.o"))
    assert len(objects) == 2
    for path in objects:
        text = subprocess.run(
            ["objdump", "-dC", "--no-show-raw-insn", path],
            capture_output=True,
            text=True,
            check=True,
        ).stdout
        functions = re.split(r"\n[0-9a-f]+ <(.*)>:\n", text)[1:]
        wide = [
            name
            for name, code in zip(functions[::2], functions[1::2], strict=True)
            if re.search(r":\tv[a-z]", code)
        ]
        assert len(wide) > 10
        assert [
            name
            for name in wide
            if not re.search(r"::AVX\d+::|\(anonymous|__vector", name)
        ] == []


def test_no_fuse_leaves_the_fusion_runtime_out(tmp_path):
    for name, flags in {"fused": [], "plain": ["--no-fuse"]}.items():
        command = [
            sys.executable,
            "-m",
            "derivgen",
            "generate",
            "--target",
            "cpp",
            "-o",
            tmp_path / name,
            *flags,
        ]
        subprocess.run(command, cwd=ROOT, check=True)
        folder = tmp_path / name / "cpp/demo"
        assert ("Lazy" in (folder / "nodes.cpp").read_text()) == (not flags)
        assert (folder / "vector_avx2.cpp").exists() == (not flags)


def test_explain_shows_what_is_fused():
    command = [sys.executable, "-m", "derivgen", "explain", "swiglu"]
    text = subprocess.check_output(command, cwd=ROOT, text=True)
    assert text.partition("Fused in C++\n")[2].splitlines() == [
        "  forward     sigmoid, mul, mul",
        "  opening     sigmoid",
        "  grad_gate   mul, mul, rsub, mul, add, mul",
        "  grad_value  mul, mul",
    ]
    assert "Fused" not in subprocess.check_output(
        [*command, "--no-fuse"], cwd=ROOT, text=True
    )
