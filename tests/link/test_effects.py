"""Writes and draws keep their order, and sharing or dropping a value changes no result."""

import math
import random
from pathlib import Path

import pytest
import torch
import yaml
from torch.testing import assert_close

from tests.support.libraries import OUTPUT, TARGETS, load
from tests.support.plain import Plain

FIXED = yaml.safe_load(Path(__file__).with_name("effects.yaml").read_text())
SCHEMA = "(Tensor x, Tensor(a!) a, Tensor(b!) b, bool k, int n) -> Tensor"
NUM_DRAWN = 60
pytestmark = pytest.mark.parametrize("target", TARGETS)


def drawn_formula(choose, depth, names, is_pure=False):
    def part(names=names):
        return drawn_formula(choose, depth - 1, names, is_pure)

    if depth <= 0:
        return choose.choice(names)
    buffer = choose.choice("ab")
    forms = [
        lambda: f"({part()} {choose.choice('+-*')} {part()})",
        lambda: f"({part()}).{choose.choice(['sin', 'tanh', 'neg'])}()",
        lambda: "({0} + {0})".format(part()),
        lambda: f"twice({part()})",
        lambda: f"second({part()}, {part()})",
        lambda: f"({part()} if {choose.choice(['k', 'not k', 'n > 1'])} else {part()})",
        lambda: f"({part()} * 2).add_({part()})",
        lambda: f"({part()} + torch.rand_like(x))",
        lambda: f"torch.stack([{part()} * m for m in range(n)]).sum(0)",
        lambda: f"torch.where(x > 0, other={part()} * 1, input={part()} * 1)",
    ]
    writes = [
        lambda: f"{buffer}.{choose.choice(['add_', 'mul_', 'copy_'])}({part()} * 0.5)",
        lambda: f"({buffer}.add_(1), {part()})[1]",
        lambda: f"({buffer}[0].add_(1) * {part()})",
    ]
    return choose.choice(forms + writes * 2 * (not is_pure))()


def drawn_entry(seed):
    choose, lets = random.Random(seed), {}
    is_pure = seed % 3 == 0  # Then equal parts are shared.
    for name in "uv"[: choose.randrange(3)]:
        lets[name] = f"{drawn_formula(choose, 2, [*'xab', *lets], is_pure)} * 1"
    forward = " + ".join(
        [drawn_formula(choose, 3, [*"xab", *lets], is_pure), *lets, "0"]
    )
    entry = {"name": f"drawn{seed}{SCHEMA}", "let": lets, "forward": forward}
    return entry | dict.fromkeys("xab", "non_differentiable")


DRAWN = {"helpers": FIXED["helpers"], "ops": list(map(drawn_entry, range(NUM_DRAWN)))}
PLAIN = Plain(yaml.safe_dump(DRAWN, sort_keys=False))


@pytest.fixture
def library(target):
    path = OUTPUT / "effects.yaml"
    text = yaml.safe_dump(FIXED | {"ops": FIXED["ops"] + DRAWN["ops"]}, sort_keys=False)
    if not path.exists() or path.read_text() != text:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return load(path, "effects", target)


def outcome(op, flag, count):
    torch.manual_seed(0)
    x, a, b = (torch.randn(3, dtype=torch.float64) for _ in range(3))
    return op(x, a, b, flag, count), a, b, torch.rand(1)


@pytest.mark.parametrize("seed", range(NUM_DRAWN))
def test_a_drawn_formula_runs_as_plain_pytorch_does(library, seed):
    op, plain = library.function(f"drawn{seed}"), PLAIN[f"drawn{seed}"]
    for flag, count in (True, 1), (False, 2):
        assert_close(outcome(op, flag, count), outcome(plain, flag, count))
    if seed < NUM_DRAWN // 4:
        torch.compiler.reset()
        compiled = torch.compile(
            lambda *values: op(*values), backend="aot_eager", fullgraph=True
        )
        assert_close(outcome(compiled, True, 2), outcome(plain, True, 2))


def one(number):
    return torch.tensor([float(number)])


def test_operands_run_left_to_right(library):
    _, position = library.function("momentum")(one(0), one(0), one(1))
    assert position.item() == -1
    assert library.function("hoisted")(one(5), one(1)).item() == 4
    assert library.function("mirrored")(one(5), one(1)).item() == -5


@pytest.mark.parametrize(
    "name", ["unread_argument", "unread_item", "unread_list_item", "only_its_shape"]
)
def test_a_write_that_nothing_reads_still_runs(library, name):
    last = one(1)
    library.function(name)(one(5), last)
    assert last.item() == 5


def test_equal_values_do_not_share_memory_that_is_written(library):
    first, second = library.function("equal_outputs")(one(1))
    first.add_(1)
    assert second.item() == 2
    assert library.function("equal_temporaries")(one(1)).item() == 11


def test_zeros_like_keeps_strides_that_a_formula_sees(library):
    x, grad = torch.randn(3, 2).t().requires_grad_(), torch.randn(2, 3)
    library.function("strided")(x).backward(grad)
    assert x.grad.equal(grad)


def test_equal_constants_of_another_sign_or_type_stay_apart(library):
    assert library.function("zero_signs")(one(1)).flatten().tolist() == [
        1,
        -1,
        math.inf,
        -math.inf,
    ]
    whole, real = library.function("one_types")(torch.tensor([1]))
    assert (whole.dtype, real.dtype) == (torch.int64, torch.float32)


def test_a_fresh_result_is_no_view(library):
    x, y = torch.ones(2, 3, requires_grad=True), torch.ones(3, 2)
    library.function("contract")(x, y).relu_().sum().backward()
    assert x.grad.eq(2).all()


@pytest.mark.parametrize(
    "name",
    [
        entry["name"].partition("(")[0]
        for entry in FIXED["ops"]
        if "missing" in entry["name"]
    ],
)
def test_a_missing_gradient_meets_infinity(library, name):
    x = one(1).requires_grad_()
    library.function(name)(x, one(math.inf))[0].backward()
    assert x.grad.item() == 2
