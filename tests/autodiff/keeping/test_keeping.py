import pytest
import torch

from tests.ops.entries import write_spec
from tests.support.graphs import graph, lines, plan, saved
from tests.support.libraries import OUTPUT, load

PAIR = "(Tensor x, Tensor y) -> Tensor"
ONE = "(Tensor x) -> Tensor"


def test_forward_returns_a_row_s_statistic():
    operator = plan(ONE, forward="x / x.sum(-1, keepdim=True)", derive=True)
    assert graph(operator, "forward") == lines("""
        %0: Tensor = sum.dim_IntList(x, [-1], True)
        %1: Tensor = div.Tensor(x, %0)
        %2: (Tensor, Tensor) = tuple(%1, %0)
        return %2
    """)


@pytest.mark.parametrize(
    ("forward", "keys", "expected"),
    [
        ("(x * y).sin() * y", {}, ["x", "y"]),
        ("(x + y).tanh()", {}, ["result"]),
        ("x.topk(2)[0].sin() * y", {}, ["y", "kept_topk", "kept_topk1"]),
        ("where(x > 0, x, y)", {}, ["kept_gt"]),
        ("u.sin()", {"let": {"u": "x @ y"}}, ["x", "y", "kept_u"]),
        ("u.sin()", {"let": {"u": "x @ y"}, "recompute": "u"}, ["x", "y"]),
        ("u.sin()", {"let": {"u": "x * y"}, "save": "u"}, ["x", "y", "kept_u"]),
        ("x * u", {"let": {"u": "rand_like(y)"}}, ["kept_u"]),
    ],
)
def test_what_is_kept(forward, keys, expected):
    assert saved(plan(PAIR, forward=forward, derive=True, **keys)) == expected


@pytest.mark.parametrize(("sizes", "expected"), [([3, 4], [12]), ([4], [12, 4])])
def test_a_sum_is_kept_in_place_of_its_terms_but_not_of_a_bias(sizes, expected):
    entry = {"name": f"f{PAIR}", "forward": "(x + y).sin()", "derive": True}
    op = load(write_spec(OUTPUT / "biased.yaml", [entry]), "biased", "python").function(
        "f"
    )
    inputs = [torch.randn(item, requires_grad=True) for item in ([3, 4], sizes)]
    counts = []

    def note(tensor):
        counts.append(tensor.numel())
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        op(*inputs)
    assert counts == expected
    inputs = [item.double() for item in inputs]
    assert torch.autograd.gradgradcheck(op, inputs, check_fwd_over_rev=True)


def test_an_entry_that_shares_no_let_keeps_only_what_it_names():
    operator = plan(PAIR, forward="(x @ y).sin()", x="grad * (x @ y).cos() @ y.t()")
    assert (saved(operator), operator.has_wrapper) == (["x", "y"], False)
