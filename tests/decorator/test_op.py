"""`derivgen.op` against the function that it decorates."""

import copy
import functools
import inspect
import io
import os
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
import yaml
from torch import nn
from torch.testing import assert_close

import derivgen
from derivgen.compile.cache import cache_folder
from tests.emit.loops.comparing import work
from tests.support.libraries import run_in_child

pytestmark = pytest.mark.cpp
SHIFT = 1.0


@derivgen.op
def norm(input, weight=None, *, eps: float = 1e-6):
    """Scales each row."""
    scaled = input * (input.square().mean(-1, keepdim=True) + eps).rsqrt()
    return scaled if weight is None else scaled * weight


class Gate(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.sharpness = nn.Parameter(torch.randn(5)), 2.0

    @derivgen.op()
    def forward(self, input):
        return (input * self.weight * self.sharpness).sigmoid() * input


def activation(input):
    return input.tanh()


def shifted(input):
    return activation(input + SHIFT) * input


alias = derivgen.op(shifted)


def randn(*sizes, dtype=torch.float32):
    return torch.randn(sizes, dtype=dtype, requires_grad=True)


def both_ways(function, *tensors, **keywords):
    result = function(*tensors, **keywords)
    return result, torch.autograd.grad(result, tensors, result.detach().cos())


def assert_agrees(function, *tensors, **keywords):
    expected = both_ways(function.__wrapped__, *tensors, **keywords)
    assert_close(
        both_ways(function, *tensors, **keywords), expected, atol=1e-4, rtol=1e-4
    )


def shapes_of(function):
    (entry,) = yaml.safe_load(function.spec())["ops"]
    shapes = entry["shapes"]
    return shapes if isinstance(shapes, list) else [shapes]


def test_each_direction_is_one_kernel():
    given = randn(7, 9), randn(9)
    for _ in range(3):
        assert_agrees(norm, *given)
        assert_agrees(norm, *given, eps=0.5)
        assert_agrees(norm, given[0])
    assert work(both_ways, norm, *given) == ["fused", "cos", "fused"]
    assert norm(*given).grad_fn.name() == "NormBackward0"


def test_it_looks_like_the_function():
    assert (norm.__name__, norm.__doc__) == ("norm", "Scales each row.")
    assert str(inspect.signature(norm)) == "(input, weight=None, *, eps: float = 1e-06)"
    with pytest.raises(TypeError):
        norm(randn(2), unknown=1)
    with pytest.raises(TypeError, match="decorate its `forward`"):
        derivgen.op(Gate())


def test_pickles_and_copies():
    gate, input = Gate(), randn(3, 5)
    assert pickle.loads(pickle.dumps(norm)) is copy.deepcopy(norm) is norm
    assert_close(pickle.loads(pickle.dumps(alias))(input), shifted(input))
    for other in pickle.loads(pickle.dumps(gate)), copy.deepcopy(gate):
        assert_close(other(input), gate(input))
        other.weight.data.zero_()
        assert_close(other(input), input / 2)


def test_a_module_s_attributes_are_read_at_each_call():
    gate, input = Gate(), randn(3, 5)
    for sharpness in (1.0, 3.0, 2):
        gate.weight, gate.sharpness = nn.Parameter(torch.randn(5)), sharpness
        results = gate(input), Gate.forward.__wrapped__(gate, input)
        assert_close(*(torch.autograd.grad(at.sum(), gate.weight) for at in results))


def test_it_follows_a_global_and_a_replaced_function(monkeypatch):
    function, module = derivgen.op(shifted), sys.modules[__name__]
    for shift in (1.0, 2.0, 3.0, 4.0):
        monkeypatch.setattr(module, "SHIFT", shift)
        assert_agrees(function, randn(6))
    monkeypatch.setattr(module, "activation", torch.sin)
    assert_agrees(function, randn(6))


def test_another_decorator_around_an_op_is_not_skipped():
    @functools.wraps(norm)
    def doubled(input):
        return norm(input) * 2

    input = randn(7, 9)
    assert_close(derivgen.op(lambda input: doubled(input))(input), norm(input) * 2)


def test_it_composes():
    given = randn(3, 5, dtype=torch.float64), randn(5, dtype=torch.float64)
    assert torch.autograd.gradcheck(norm, given, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(norm, given)
    for transform in torch.func.hessian, torch.func.vmap:
        results = (
            transform(lambda input, f=f: f(input, given[1]).sin().sum())(given[0])
            for f in (norm, norm.__wrapped__)
        )
        assert_close(*results)


def test_graphs_need_no_earlier_call_and_no_derivgen():
    class Fresh(Gate):
        forward = derivgen.op(Gate.forward.__wrapped__)

    gate, input = Fresh(), randn(3, 5)
    compiled = torch.compile(gate, fullgraph=True, backend="aot_eager")
    assert_close(both_ways(compiled, input), both_ways(gate, input))
    gate.sharpness = 0.5
    assert_close(compiled(input), gate(input))
    sizes = ({0: torch.export.Dim.DYNAMIC},)
    program, saved = (
        torch.export.export(gate, (input,), dynamic_shapes=sizes),
        io.BytesIO(),
    )
    torch.export.save(program, saved)
    assert "ops.derivgen" not in program.graph_module.code
    for traced in program.module(), torch.fx.symbolic_trace(gate):
        assert_close(traced(input.repeat(2, 1)), gate(input.repeat(2, 1)))


def test_what_an_op_does_not_take_runs_as_the_function():
    input = randn(4, dtype=torch.complex64)
    assert_close(both_ways(alias, input), both_ways(shifted, input))


def test_sizes_that_do_not_match_are_refused_as_in_pytorch():
    with pytest.raises(RuntimeError, match="must match"):
        derivgen.op(lambda x, y: (x * y).sum(-1).exp())(randn(5, 3), randn(5, 4))


def test_the_function_s_own_error_is_raised():
    @derivgen.op
    def halves(input):
        if input.shape[-1] % 2:
            raise ValueError(f"{input.shape[-1]} is odd")
        return input * 0.5

    assert halves(torch.ones(6)).sum() == 3
    with pytest.raises(ValueError, match="7 is odd"):
        halves(torch.ones(7))


def pairs(x, y, weight):
    return ((x[:, None] - y[None]).square().sum(-1).neg().exp() * weight).sum(1)


@pytest.mark.parametrize("first", [1, 3, 6])
def test_a_new_batch_size_compiles_nothing(first):
    # A constant of its own, so that no other case has made this op.
    function = derivgen.op(lambda x, y, weight: pairs(x, y, weight) * (first + 0.5))
    others = randn(6, 3), randn(6)
    assert_agrees(function, randn(first, 3), *others)
    entries = set(os.listdir(cache_folder() / "entries"))
    for size in (1, 2, 3, 4, 6, 50):
        assert_agrees(function, randn(size, 3), *others)
        assert work(function, randn(size, 3), *others) == ["fused"]
    assert set(os.listdir(cache_folder() / "entries")) == entries
    assert shapes_of(function) == [{"x": ["B", 3], "y": ["N", 3], "weight": ["N"]}]


def six_columns(x, y):
    a, b, c, d, e, f = x.unbind(1)
    return (a * b + c * d + e * f) * y


@pytest.mark.parametrize(
    ("function", "sizes", "expected"),
    [
        (lambda x, y: F.silu(x) * y, [(2, 4), (2, 4)], [["..."], ["..."]]),
        (lambda x, y: x.softmax(-1) * y, [(8, 8, 8), (8,)], [["...", "D"], ["D"]]),
        (lambda x, y: x.sin() + y, [(1, 6, 7), (6, 1)], [["B", "N", "D"], ["N", 1]]),
        (
            lambda x, y: x.sin() + y,
            [(5, 6, 7), (1, 6, 7)],
            [["B", "N", "D"], [1, "N", "D"]],
        ),
        (
            six_columns,
            [(5, 6), (5,)],
            [["B", 6], ["B"]],
        ),
        (
            lambda x, y: F.conv1d(x, y, groups=x.size(1)).sin(),
            [(5, 6, 40), (6, 1, 7)],
            [["B", 6, "N"], [6, 1, 7]],
        ),
    ],
)
def test_which_sizes_are_fixed(function, sizes, expected):
    function = derivgen.op(function)
    function(*(torch.randn(own, device="meta") for own in sizes))
    assert list(shapes_of(function)[0].values()) == expected


def test_another_value_of_a_fixed_size_gets_shapes_of_its_own():
    @derivgen.op
    def filtered(x, y):
        return F.conv1d(x, y, groups=x.size(1)).sin()

    for size, length in (5, 40), (6, 40), (5, 50):
        sizes = (2, size, length), (size, 1, 7)
        filtered(*(torch.randn(own, device="meta") for own in sizes))
    assert [call["y"] for call in shapes_of(filtered)] == [[5, 1, 7], [6, 1, 7]]


@pytest.mark.parametrize(("length", "is_fixed"), [(24, True), (96, False)])
def test_a_reshape_fixes_only_a_short_size(length, is_fixed):
    @derivgen.op
    def regrouped(x):
        return x.exp().view(x.size(0), -1, 48).softmax(-1)

    regrouped(torch.randn(2, 16, length, device="meta"))
    assert (length in shapes_of(regrouped)[0]["x"]) == is_fixed


def test_the_spec_gives_the_same_op(tmp_path):
    function = derivgen.op(Gate.forward.__wrapped__)
    with pytest.raises(RuntimeError, match="before `spec"):
        function.spec()
    gate, input = Gate(), randn(3, 5)
    expected = function(gate, input)
    (tmp_path / "ops.yaml").write_text(function.spec(namespace="shipped"))
    ops = derivgen.import_ops(tmp_path / "ops.yaml")
    (name,) = ops.__all__
    assert_close(getattr(ops, name)(input, weight=gate.weight, sharpness=2.0), expected)


def test_the_spec_is_of_the_function_as_it_is_now(monkeypatch):
    function, module = derivgen.op(shifted), sys.modules[__name__]
    for shift in (1.0, 2.0, 3.0):
        monkeypatch.setattr(module, "SHIFT", shift)
        function(torch.ones(6, device="meta"))
    (entry,) = yaml.safe_load(function.spec())["ops"]
    assert "SHIFT=3.0" in entry["name"] and "tanh" in entry["forward"]
    monkeypatch.setattr(module, "activation", lambda input: input.cosh())
    with pytest.raises(RuntimeError, match="before a change"):
        function.spec()
    function(torch.ones(6, device="meta"))
    (entry,) = yaml.safe_load(function.spec())["ops"]
    assert "cosh" in entry["forward"]


def test_an_integer_makes_a_new_op_only_if_a_size_depends_on_it():
    function = derivgen.op(lambda x, rows, step: x.view(rows, -1).softmax(-1) * step)
    for rows, step in (2, 1), (2, 7), (3, 8):
        function(torch.ones(12, device="meta"), rows, step)
    assert shapes_of(function) == [{"x": ["B"], "rows": 2}, {"x": ["B"], "rows": 3}]


def test_threads_may_make_the_first_call_at_once():
    function = derivgen.op(lambda input: input.cos() * input.exp())
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda size: assert_agrees(function, randn(size)), range(5, 13)))


SCRIPT = """
import sys, torch, derivgen

@derivgen.op
def f(x):
    return x.sin() * x

@derivgen.op
def g(x):
    return x.cos() * x

x = torch.ones(3)
with torch.autograd.profiler.profile() as profile:
    torch.testing.assert_close(f(x) + g(x), x.sin() + x.cos())
print("derivgen::fused" in {event.name for event in profile.function_events})
print("derivgen.pipeline" in sys.modules)
"""


def test_a_script_with_no_compiler_then_with_one_then_cached(tmp_path, monkeypatch):
    (tmp_path / "script.py").write_text(SCRIPT)
    monkeypatch.setenv("DERIVGEN_CACHE_DIR", str(tmp_path / "cache"))
    code = "import runpy, sys; runpy.run_path(sys.argv[1], run_name='__main__')"

    def run():
        child = run_in_child(code, tmp_path / "script.py")
        return *child.stdout.split(), child.stderr.count("RuntimeWarning: ")

    with monkeypatch.context() as without_compiler:
        without_compiler.setenv("PATH", "")
        assert run() == ("False", "True", 1)
    assert run() == ("True", "False", 0)
