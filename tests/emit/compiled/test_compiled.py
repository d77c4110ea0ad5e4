"""Under torch.compile an op gives its eager values and gradients, whatever came before."""

import functools
import gc
import random
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

import derivgen
from tests.emit.loops.test_shapes import field_arguments, field_sizes
from tests.support.libraries import IS_EXHAUSTIVE, ROOT, load, run_in_child

AWKWARD = Path(__file__).with_name("derivatives.yaml")
# By the names that other tests load them under, so that each is built once.
BENCHMARKS = {
    name: ROOT / "benchmarks" / f"{file}.yaml"
    for name, file in {
        "layers": "derived",
        "multiply": "multiply",
        "shaped": "shaped",
    }.items()
}
SPECS = {"demo": ROOT / "derivatives.yaml", "compiled": AWKWARD} | BENCHMARKS
# A graph cannot hold these unless it captures scalars, as `fullgraph` has it do.
READ_VALUES = ("by_largest", "selected", "selected_sum", "read_in_backward")
# These need the value itself.
BRANCH = ("by_sign", "by_count")
PYTHON_ONLY = {"multiply": ("multiply_by_kernels",)}


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()
    with torch._functorch.config.patch(enable_autograd_cache=False):
        yield


def _arguments(op, rows, columns):
    """A parameter's name says what it holds, unless the entry has `shapes`."""
    if op.shapes:
        sizes = field_sizes(op.name, random.Random(rows), [rows, columns])
        make = functools.partial(torch.randn, dtype=torch.float64, requires_grad=True)
        return field_arguments(op.name, sizes, make)

    def draw(name):
        if name == "size":
            return rows
        if name == "target":
            return torch.randint(columns, [rows])
        if name == "mask":
            return torch.rand(rows, columns) < 0.7
        is_matrix = name == "weight" and op.name in ("project", "float8_linear")
        is_row = name in ("weight", "bias", "frequency") and not is_matrix
        shape = [columns] if is_row else [rows, columns]
        # These ops compute in float32, whatever they are given.
        is_single = op.name in ("float8_linear", "add_rms_norm")
        dtype = torch.float32 if is_single else torch.float64
        return torch.randn(shape, dtype=dtype, requires_grad=True)

    parameters = op.schema.arguments
    return [draw(item.name) for item in parameters if item.default is None]


def _with_gradients(function, ops, calls):
    outputs = function(calls)
    leaves = {
        (op.name, position): item
        for op, arguments in zip(ops, calls, strict=True)
        for position, item in enumerate(arguments)
        if getattr(item, "requires_grad", False)
    }
    # The leaves' own terms keep a lost history from raising.
    loss = sum(item.sin().sum() for item in tree_leaves([outputs, leaves]))
    gradients = torch.autograd.grad(loss, list(leaves.values()))
    return outputs, dict(zip(leaves, gradients, strict=True))


def _compare(library, ops, find=None, **options):
    """All of `ops` go into one function, which is called with two shapes."""
    functions = [(find or library.function)(op.name) for op in ops]

    def call_all(calls):
        return [functions[index](*calls[index]) for index in range(len(functions))]

    compiled = torch.compile(call_all, backend="aot_eager", **options)
    for shape in (5, 6), (7, 4):
        gc.collect()  # A guard in a dead traceback would now undo this thread's state.
        calls = [_arguments(op, *shape) for op in ops]
        assert_close(
            _with_gradients(compiled, ops, calls), _with_gradients(call_all, ops, calls)
        )


def _awkward(*names):
    return [op for op in derivgen.load(AWKWARD).ops if op.name in names]


def _fail_to_compile(target):
    """Raises from within a kernel, for a wrong shape and then for a value."""
    library = load(AWKWARD, "compiled", target)
    input = torch.randn(3, 4, requires_grad=True)
    for name, other in ("plus_eye", input.t()), ("by_sign", input):
        op = library.function(name)
        with pytest.raises(RuntimeError, match=r"broadcast|data-dependent"):
            torch.compile(op, backend="aot_eager", fullgraph=True)(input, other)


@pytest.mark.slow
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("spec", SPECS)
def test_every_op_after_a_compile_that_raised(target, spec, dynamic):
    missing = PYTHON_ONLY.get(spec, ()) if target == "cpp" else ()
    library = load(SPECS[spec], spec, target, keep_going=bool(missing))
    ops = derivgen.load(SPECS[spec]).ops
    ops = [op for op in ops if op.name not in BRANCH + missing]
    is_cpp = target == "cpp"
    if spec == "demo" and not IS_EXHAUSTIVE:
        # Tracing is slow. Each op still meets both back ends, and both kinds of size.
        ops = ops[is_cpp == dynamic :: 2]
    elif spec in BENCHMARKS and ops[4:] and not IS_EXHAUSTIVE:
        ops = ops[2 * is_cpp + dynamic :: 4]  # Each meets one of the four.
    _fail_to_compile(target)
    _compare(library, ops, fullgraph=True, dynamic=dynamic)


@pytest.mark.filterwarnings("ignore:Error detected in")
@pytest.mark.parametrize("name", READ_VALUES + BRANCH)
def test_an_op_that_reads_values_breaks_the_graph(target, name):
    """The second shape is compiled as a dynamic one."""
    _compare(load(AWKWARD, "compiled", target), _awkward(name))


def test_a_size_that_only_a_hidden_output_has(target):
    library = load(AWKWARD, "compiled", target)
    _compare(library, _awkward("selected_sum"), library.overload, fullgraph=True)


@pytest.mark.slow
@pytest.mark.cpp
def test_the_first_call_may_come_from_another_op_s_fake():
    run_in_child(
        """
        import sys, torch
        from torch._subclasses import FakeTensorMode
        from torch.fx.experimental.symbolic_shapes import ShapeEnv

        torch.ops.load_library(sys.argv[1])
        torch.library.define("mine::outer", "(Tensor input) -> Tensor")
        inner = torch.ops.compiled_cpp.plus_eye
        torch.library.register_fake("mine::outer", lambda input: inner(input, input))
        input = FakeTensorMode(shape_env=ShapeEnv()).from_tensor(torch.ones(3, 4))
        result = torch.ops.mine.outer(input)
        assert result.device.type == "cpu", result
        assert list(map(str, result.shape)) == list(map(str, input.shape)), result
        """,
        load(AWKWARD, "compiled", "cpp").path,
    )
