"""Ops with `shapes` against autograd in float64, inside those shapes and outside them."""

import functools
import random
from math import inf, nan

import pytest
import torch
import yaml
from torch.autograd import forward_ad
from torch.testing import assert_close

from tests.emit.loops.comparing import scrambled, work
from tests.emit.loops.shaped_spec import SEEDS, TIED, WRITTEN, arguments_for, write_spec
from tests.second_order.judging import gradients
from tests.support.libraries import ROOT, load
from tests.support.plain import Plain

pytestmark = [pytest.mark.cpp, pytest.mark.usefixtures("two_threads")]
FIELDS = ROOT / "benchmarks/shaped.yaml"
FIELD_OPS = {
    op["name"].partition("(")[0]: op for op in yaml.safe_load(FIELDS.read_text())["ops"]
}
# `Plain` turns a `let` that raises into a name that is missing.
REFUSALS = (
    RuntimeError,
    IndexError,
    ValueError,
    NameError,
    ZeroDivisionError,
    AssertionError,
)
# Around each vector's width.
SIZES = [2, 3, 4, 5, 6, 7, 8, 9, 15, 16, 17, 18, 32, 33, 34]
# Sizes that the formulas relate, from two free ones.
RELATED = {
    "rotary": lambda n, m: {"D": 2 * n},
    "rotary_interleaved": lambda n, m: {"D": 2 * n, "H": n},
    "packed_swiglu": lambda n, m: {"D": 2 * n},
    "lstm_cell": lambda n, m: {"G": 4 * n, "H": n},
    # PyTorch's own gradient of an empty image is NaN.
    "group_norm_silu": lambda n, m: {
        "C": 32 * (m % 3 + 1),
        "N": m % 3 + 1,
        "H": n + 1,
        "W": m + 1,
    },
    "mixture": lambda n, m: {
        "M": m + 1
    },  # And so is its tangent of an empty `logsumexp`.
    "harmonics": lambda n, m: {"K": 9},
    "wave_step": lambda n, m: {"H": n + 1, "W": m + 1},
}
# Each argument that is an index, with the size that it stays below.
INDICES = {"source": "N", "target": "N", "first": "N", "second": "N", "index": "V"}


def _listed(result):
    return list(result) if isinstance(result, tuple) else [result]


def everything(op, arguments, generator_seed, needs, copy=torch.clone):
    """Its results, gradients and tangents."""
    generator = random.Random(generator_seed)
    torch.manual_seed(generator_seed)
    given = [
        item.detach().requires_grad_(need and item.is_floating_point())
        for item, need in zip(arguments, needs, strict=True)
    ]
    outputs = _listed(op(*given))
    inputs = [item for item in given if item.requires_grad]
    weights = [scrambled(list(item.shape), generator) for item in outputs]
    pairs = [pair for pair in zip(outputs, weights, strict=True)]
    total = sum((output * weight).sum() for output, weight in pairs)
    grads = (
        torch.autograd.grad(total, inputs, materialize_grads=True)
        if total.requires_grad
        else []
    )
    grads = grads or [torch.zeros_like(item) for item in inputs]
    with forward_ad.dual_level():
        duals = [
            (
                forward_ad.make_dual(
                    copy(item.detach()), torch.randn(item.shape, dtype=item.dtype)
                )
                if item.is_floating_point()
                else item
            )
            for item in given
        ]
        tangents = [
            forward_ad.unpack_dual(item).tangent for item in _listed(op(*duals))
        ]
    return outputs, list(grads), tangents


def twice(op, arguments, seed, needs):
    """The gradients of a loss on some of its gradients."""
    generator = random.Random(seed)
    given = [
        item.detach().requires_grad_(need and item.is_floating_point())
        for item, need in zip(arguments, needs, strict=True)
    ]
    inputs = [item for item in given if item.requires_grad]
    chosen = [item for item in inputs if generator.random() < 0.7] or inputs
    first = gradients(
        [at.sin() for at in _listed(op(*given))], chosen, create_graph=True
    )
    return [*first, *gradients(first, inputs)]


def agree_twice(op, plain, *call):
    """Wherever autograd has a second derivative, and that is finite."""
    try:
        expected = twice(plain, *call)
    except NotImplementedError:
        return
    for ours, theirs in zip(twice(op, *call), expected, strict=True):
        is_finite = theirs.isfinite()
        assert_close(ours[is_finite], theirs[is_finite], rtol=1e-7, atol=1e-7)


def agree(op, plain, arguments, generator):
    """False if PyTorch refuses the arguments, which the op must then do too."""
    seed = generator.randrange(1000)
    needs = [at == 0 or generator.random() < 0.7 for at in range(len(arguments))]
    message = str([(tuple(item.shape), item.stride()) for item in arguments])
    try:
        plain(*arguments)
    except REFUSALS:
        # A kernel takes any strides, even where `view` does not.
        if any(item.stride() != item.contiguous().stride() for item in arguments):
            return agree(
                op, plain, [item.contiguous() for item in arguments], generator
            )
        with pytest.raises(REFUSALS):
            op(*arguments)
        return False
    try:
        # PyTorch has no tangent of a channels-last group norm.
        dense = functools.partial(torch.clone, memory_format=torch.contiguous_format)
        expected = everything(plain, arguments, seed, needs, dense)
    except RuntimeError:  # Its forward of an empty tensor checks no index.
        assert not all(item.numel() for item in arguments), message
        return False
    found = everything(op, arguments, seed, needs)
    assert_close(
        found,
        expected,
        equal_nan=True,
        rtol=1e-8,
        atol=1e-8,
        msg=lambda text: f"{message}\n{text}",
    )
    if all(item.numel() for item in arguments):
        agree_twice(op, plain, arguments, seed, needs)
    for ours, theirs in zip(found[0], expected[0], strict=True):
        dims = [dim for dim, size in enumerate(ours.shape) if size > 1 and ours.numel()]
        assert [ours.stride(dim) for dim in dims] == [
            theirs.stride(dim) for dim in dims
        ], message
    return True


def outside(arguments, generator):
    """The same call with one tensor of another shape."""
    at = generator.choice(
        [at for at, item in enumerate(arguments) if item.is_floating_point()]
    )
    tensor = arguments[at]
    dim = generator.randrange(tensor.ndim)
    changed = generator.choice(
        [
            tensor[None],
            tensor.narrow(dim, 0, min(tensor.size(dim), 1)),
            torch.cat([tensor, tensor + 1], dim),
        ]
    )
    return [*arguments[:at], changed, *arguments[at + 1 :]]


def strided(generator):
    """Of any strides. Expanded ones would tie, where the choice of a maximum is free."""

    def make(shape):
        like = scrambled(shape, generator)
        steps = [stride or 1 for stride in like.stride()]
        is_expanded = any(stride == 0 for stride in like.stride())
        values = torch.randn(shape, dtype=torch.float64)
        return values if is_expanded or not steps else like.copy_(values)

    return (
        make
        if generator.random() < 0.6
        else lambda shape: torch.randn(shape, dtype=torch.float64)
    )


def compare_composed(name, generator):
    """Gives the op and the arguments of a typical call."""
    plain = Plain(write_spec().read_text())
    op, shapes = (
        load(write_spec(), "composed", "cpp").overload(name),
        plain.entries[name]["shapes"],
    )
    num_compared = 0
    for turn in range(24):
        choices = (
            [0, 1, 1, *SIZES[:3]] if turn % 4 == 3 else SIZES[:: 1 if turn % 2 else 2]
        )
        sizes = {size: generator.choice(choices) for size in "ABCE"}
        sizes["..."] = [
            generator.choice(choices) for _ in range(generator.randrange(3))
        ]
        torch.manual_seed(turn)
        arguments = arguments_for(shapes, sizes, strided(generator))
        if turn % 6 == 5:
            arguments = outside(arguments, generator)
        num_compared += agree(op, plain[name], arguments, generator)
    typical = arguments_for(
        shapes, {"A": 36, "B": 34, "C": 18, "E": 40, "...": [4, 40]}
    )
    assert agree(op, plain[name], typical, generator) and num_compared
    return op, typical


@pytest.mark.parametrize("seed", SEEDS)
def test_random_compositions(seed):
    op, typical = compare_composed(f"random{seed}", random.Random(seed))
    assert "fused" in work(op, *typical)


@pytest.mark.parametrize("name", WRITTEN)
def test_written_compositions(name):
    op, (x, y, index) = compare_composed(name, random.Random(name))
    inputs = x.requires_grad_(), y.requires_grad_()
    result = op(x, y, index)
    backward = work(torch.autograd.grad, result, inputs, torch.ones_like(result))
    assert set(work(op, x, y, index)) == set(backward) == {"fused"}


@pytest.mark.parametrize("name", TIED)
def test_a_maximum_equals_one_of_its_values(name):
    compare_composed(name, random.Random(name))


def test_a_pooled_tie_or_nan_takes_the_gradient_where_aten_puts_it():
    op, (x, y, index) = compare_composed("pooled", random.Random(0))
    x = x.round()
    x[0, 0, :3, :3], x[1, 0, :4] = nan, -inf
    plain = Plain(write_spec().read_text())["pooled"]
    assert agree(op, plain, [x, y, index], random.Random(0))
    assert set(work(op, x.requires_grad_(), y, index)) == {"fused"}


def test_distances_between_points_take_no_memory_for_each_pair():
    def plain(x, y, _):  # PyTorch's `cdist` has no tangent.
        return (-(x[:, None] - y).norm(dim=-1)).exp().sum(1)

    op = load(write_spec(), "composed", "cpp").overload("distances")
    x, y, index = arguments_for({"x": [40, 3], "y": [50, 3]}, {"E": 1})
    y[0] = x[0]
    assert agree(op, plain, [x, y, index], random.Random(0))
    result = op(x.requires_grad_(), y.requires_grad_(), index)
    assert set(work(result.backward, torch.ones_like(result))) == {"fused"}
    assert set(work(op, x, y, index)) == {"fused"}


def test_labels_that_are_padded_are_still_labels():
    op = load(write_spec(), "composed", "cpp").overload("next_labels")
    plain = Plain(write_spec().read_text())["next_labels"]
    x, y, index = arguments_for({"x": [3, 9, 20], "y": [20]}, {"E": 9})
    assert agree(op, plain, [x, y, index], random.Random(0))
    result = op(x.requires_grad_(), y.requires_grad_(), index)
    assert set(work(result.backward, torch.ones_like(result))) == {"fused"}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_logcumsumexp_over_the_whole_range(dtype):
    op = load(write_spec(), "composed", "cpp").overload("log_scans")
    plain = Plain(write_spec().read_text())["log_scans"]
    shapes, generator = {"x": "ABC", "y": ["A", 1, "C"]}, random.Random(0)
    for size in 1, 5, 16, 37:
        x, y, index = arguments_for(shapes, {"A": 4, "B": size, "C": size, "E": 1})
        assert agree(op, plain, [x, y, index], generator)
    x, y = (x * 300).to(dtype), y.abs().to(dtype)
    x[0, :3], x[1, :, -20:], x[2, 5, 7], x[3, 9, 2] = -inf, -inf, inf, nan
    expected = plain(x, y, index)
    assert_close(op(x, y, index), expected, equal_nan=True, rtol=1e-5, atol=1e-3)
    assert set(work(op, x, y, index)) == {"fused"}


def field_arguments(name, sizes, make):
    shapes = FIELD_OPS[name]["shapes"]

    def shape(declared):
        return [size if isinstance(size, int) else sizes[size] for size in declared]

    return [
        (
            torch.randint(max(sizes[INDICES[key]], 1), shape(declared))
            if key in INDICES
            else make(shape(declared))
        )
        for key, declared in shapes.items()
    ]


def field_sizes(name, generator, choices):
    sizes = {size: generator.choice(choices) for size in [*"BCDEGHKLMNTVW", "..."]}
    return sizes | RELATED.get(name, lambda n, m: {})(sizes["L"], sizes["M"])


@pytest.mark.parametrize("name", FIELD_OPS)
def test_ops_from_many_fields(name):
    generator, plain = random.Random(name), Plain(FIELDS.read_text())[name]
    op = load(FIELDS, "shaped", "cpp").overload(name)
    for turn in range(16):
        sizes = field_sizes(
            name, generator, [0, 1, 1, 2, 3] if turn % 4 == 3 else SIZES
        )
        torch.manual_seed(turn)
        arguments = field_arguments(name, sizes, strided(generator))
        if turn % 5 == 4:
            arguments = outside(arguments, generator)
        assert agree(op, plain, arguments, generator) or turn % 4 == 3 or turn % 5 == 4


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("name", FIELD_OPS)
def test_each_dtype_runs_in_kernels_on_two_threads(name, dtype):
    op, plain = (
        load(FIELDS, "shaped", "cpp").overload(name),
        Plain(FIELDS.read_text())[name],
    )
    rank = max(map(len, FIELD_OPS[name]["shapes"].values()))
    sizes = field_sizes(name, random.Random(0), [{4: 17, 3: 41}.get(rank, 275)])
    torch.manual_seed(0)
    arguments = field_arguments(
        name, sizes, lambda shape: (torch.rand(shape) + 0.5).to(dtype)
    )

    def run(function, arguments):
        given = [
            item.detach().requires_grad_(item.is_floating_point()) for item in arguments
        ]
        outputs = _listed(function(*given))
        weights = [
            torch.linspace(-1, 2, item.numel()).to(dtype).to(item).view(item.shape)
            for item in outputs
        ]
        inputs = [item for item in given if item.requires_grad]
        return lambda: [
            *outputs,
            *torch.autograd.grad(outputs, inputs, weights, retain_graph=True),
        ]

    wide = [item.double() if item.is_floating_point() else item for item in arguments]
    ours = run(op, arguments)
    for found, eager, exact in zip(
        ours(), run(plain, arguments)(), run(plain, wide)(), strict=True
    ):
        error, eagers = ((item - exact).norm() for item in (found, eager))
        assert found.dtype == eager.dtype
        assert (
            not eagers.isfinite()
            or error <= 2 * eagers + 4 * torch.finfo(dtype).eps * exact.norm()
        )
    assert_close(ours(), ours(), rtol=0, atol=0, equal_nan=True)
    views = {"flatten", "reshape", "view"}
    assert {*work(op, *arguments), *work(ours)} - views == {"fused"}


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("name", FIELD_OPS)
def test_channels_last_and_transposed_inputs(name, threads):
    torch.set_num_threads(threads)
    generator, plain = random.Random(name), Plain(FIELDS.read_text())[name]
    op = load(FIELDS, "shaped", "cpp").overload(name)

    def make(shape):
        dim = 1 if len(shape) > 3 else max(len(shape) - 2, 0)
        tensor = torch.randn(shape, dtype=torch.float64)
        return tensor.movedim(dim, -1).contiguous().movedim(-1, dim)

    for _ in range(3):
        arguments = field_arguments(name, field_sizes(name, generator, SIZES), make)
        assert agree(op, plain, arguments, generator)


@pytest.mark.parametrize("length", [1, 16, 127, 128, 129])
@pytest.mark.parametrize("name", ["modulated_norm", "several_picks", "mixture"])
def test_rows_in_batches_and_one_by_one(name, length):
    generator, plain = random.Random(name), Plain(FIELDS.read_text())[name]
    op = load(FIELDS, "shaped", "cpp").overload(name)
    for count in 1, 17, 301:
        sizes = (
            {"B": 3, "K": 2} | dict.fromkeys("DV", length) | dict.fromkeys("MNT", count)
        )
        assert agree(
            op, plain, field_arguments(name, sizes, strided(generator)), generator
        )


@pytest.mark.parametrize("place", [0, 17, -1])
@pytest.mark.parametrize("wrong", [40, -41, 2**40])
@pytest.mark.parametrize("name", ["message_passing", "springs", "several_picks"])
def test_an_index_out_of_range_raises_as_in_aten(name, wrong, place):
    op = load(FIELDS, "shaped", "cpp").overload(name)
    sizes = dict.fromkeys("DEKNV", 40)
    for at in (1, 2)[: 1 if name == "several_picks" else 2]:
        arguments = field_arguments(name, sizes, torch.randn)
        arguments[at].view(-1)[place] = wrong
        with pytest.raises((IndexError, RuntimeError), match=r"out of (range|bounds)"):
            op(*arguments)


@pytest.mark.parametrize(
    "name", ["kernel_sum", "chamfer", "soft_minimum", "lennard_jones"]
)
def test_pairs_take_no_memory_for_each_pair(name):
    op = load(FIELDS, "shaped", "cpp").overload(name)
    arguments = [
        item.requires_grad_()
        for item in field_arguments(name, {"N": 300, "M": 400}, torch.randn)
    ]
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        op(*arguments).sum().backward()
    events = profile.kineto_results.events()
    assert (
        0
        < max(item.nbytes() for item in events if item.name() == "[memory]")
        <= 400 * 3 * 4
    )
