"""Which calls share a region."""

import pytest

from tests.kernel.compiled import kernels, regions


def calls(forward, **keys):
    return {name: " ".join(at.calls) for name, at in regions(forward, **keys).items()}


@pytest.mark.parametrize(
    ("forward", "expected"),
    [
        ("x * y", []),
        ("F.silu(x)", []),
        ("x.log1p()", []),
        ("F.softplus(x)", ["softplus"]),
        ("F.celu(x, 0.5)", ["celu"]),
        ("x.float().unsqueeze(-1) * y", []),
        ("F.silu(x) * y", ["silu mul"]),
        ("(x * y).sum(-1).sqrt()", ["mul sum sqrt"]),
        ("(x.exp() - y) @ x * 2 + y", ["exp sub", "mul add"]),
        ("(x.exp() @ y) * x.sin()", ["sin mul"]),
        ("x.exp() / x.exp().sum() + y", ["exp sum div add"]),
        ("(x * y).sum(-1).sum(-1) * 2", ["mul sum sum mul"]),
        ("(x.exp() * 2).expand(y.shape)", ["exp mul"]),
        ("(x + y) / (x + y).size(-1)", ["add div"]),
        ("(x * 2).exp().to(torch.float8_e5m2).float() + y", ["mul exp"]),
        ("(x * y).softmax(0) * x", ["mul softmax mul"]),
        ("(x + 1).sin() * rand_like(x)", ["add sin mul"]),
    ],
)
def test_regions(forward, expected):
    assert list(calls(forward).values()) == expected


@pytest.mark.parametrize(
    "forward",
    [
        "F.rms_norm(x + y, x.shape[-1:], y)",
        "F.layer_norm(x, x.shape[-1:], y)",
        "(x - x.mean(-1, keepdim=True)) / x.std(-1, keepdim=True) * y",
        "(x * y).softmax(-1)",
        "x.logsumexp([-1]) * y.mean(-1)",
        "(x.sigmoid() - y).square().mean()",
    ],
)
def test_a_derived_op_is_one_region_each_way(forward):
    found = regions(forward, derive=True)
    assert [name for name in found if "tangents" not in name] == ["forward", "backward"]
    assert len(kernels(found["backward"])) == 1


def test_a_gradient_that_two_products_view_is_written_once():
    shapes = "x: [N, 128], a: [128, 128], b: [128, 128]"
    found = regions("F.linear(F.linear(x, a).relu(), b)", shapes, derive=True)
    assert found["backward"].num_outputs == 1


def test_what_backward_compares_with_the_result_stays_on_aten():
    found = calls("(x * y).exp()", x="grad * ((x * y).exp() == result) * 2", y="grad")
    assert found == {"backward": "eq mul mul"}


def test_a_kink_is_no_reason_not_to_fuse():
    found = calls("(x * y).exp()", x="grad * ((x * y) * result > 1)", y="grad")
    assert found["forward"] == "mul exp"


def test_what_is_kept_in_some_calls_is_written_only_in_those():
    (kernel,) = kernels(regions("F.gelu(x + y)", derive=True)["forward"])
    assert sorted(store.wanted is True for store in kernel.stores) == [False, True]
