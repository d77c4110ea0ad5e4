"""Views and joins become arithmetic on indices."""

from inspect import cleandoc

import pytest

from tests.kernel.compiled import fused, printed


def test_element_wise_work_needs_no_shapes():
    found = printed("F.silu(x) * y")
    expected = """
        parallel vector for i < num_rows:
          %0 = x[i * leading_step(x)]
          %1 = y[i * leading_step(y)]
          result[i * leading_step(result)] = mul(mul(%0, sigmoid(%0)), %1)
    """
    assert found == cleandoc(expected)


def test_a_transpose_and_a_reshape_cancel():
    found = printed("x.T.reshape(-1, 2).sum(1) * 2", "x: [2, N]")
    expected = """
        parallel vector for i < N:
          %0 = x[i * x.1]
          %1 = x[i * x.1 + x.2]
          result[i * result.1] = mul(add(%0, %1), 2.0)
    """
    assert found == cleandoc(expected)


def test_a_slice_is_an_offset():
    found = printed("x[:, 1:] * x[:, :-1].exp()", "x: [N, M]")
    expected = """
        parallel for i < N:
          vector for j < M - 1:
            %0 = x[j * x.1 + i * x.2 + x.1]
            %1 = x[j * x.1 + i * x.2]
            result[j * result.1 + i * result.2] = mul(%0, exp(%1))
    """
    assert found == cleandoc(expected)


def test_each_half_of_a_join_has_its_own_store():
    found = printed(
        "torch.cat([-x.chunk(2, 1)[1], x.chunk(2, 1)[0].exp()], 1)", "x: [N, D]"
    )
    expected = """
        parallel for i < N:
          vector for j < D_part:
            %0 = x[j * x.1 + i * x.2 + D_part * x.1]
            %1 = x[j * x.1 + i * x.2]
            result[j * result.1 + i * result.2] = neg(%0)
            result[j * result.1 + i * result.2 + D_part * result.1] = exp(%1)
    """
    assert found == cleandoc(expected)


def test_a_load_that_may_stray_has_a_mask():
    found = printed("x.roll(1, 0) * x", "x: [N]")
    expected = """
        parallel vector for i < N:
          %0 = is_nonnegative(-1 * i)
          %1 = x[i * x.1 + N * x.1 - x.1 if %0]
          %2 = x[i * x.1 - x.1 if is_nonnegative(i - 1)]
          %3 = x[i * x.1]
          result[i * result.1] = mul(where(%0, %1, %2), %3)
    """
    assert found == cleandoc(expected)


def test_every_index_is_checked():
    found = printed("x.index_add(0, edge, x[edge].exp())", "x: [N, D], edge: [E]")
    expected = """
        parallel for i < N:
          vector for j < D:
            %0 = x[j * x.1 + i * x.2]
            result[j * result.1 + i * result.2] += %0

        parallel for i < E:
          %0 = edge[i * edge.1]
          %1 = checked(%0, N)
          %2 = where(is_nonnegative(%0), 0, N)
          %3 = checked(%0 + %2, N)
          vector for j < D:
            %4 = x[j * x.1 + %3 * x.2]
            result[j * result.1 + %1 * result.2] += exp(%4)
    """
    assert found == cleandoc(expected)


@pytest.mark.parametrize(
    ("forward", "shapes", "reason"),
    [
        ("x.T.exp() * y", None, "it is fused only with `shapes`"),
        (
            "(x @ y).exp() * 2",
            "x: [N, K], y: [K, M]",
            "ATen's matrix product is faster",
        ),
        (
            "x.exp().view(x.size(0), -1, 48).softmax(-1)",
            "x: [N, M, 16, K]",
            "`shapes` does not show how its rows divide",
        ),
        (
            "F.conv1d(x, y, groups=x.size(1)).exp() * 2",
            "x: [N, C, T], y: [C, 1, K]",
            "`shapes` does not fix the size of its window",
        ),
        ("(x > 0).sum(1, dtype=torch.bool)", "x: [N, M]", "it computes with integers"),
        ("x.lgamma().exp() * 2", "x: [N]", "no kernel computes it"),
        ("x.long().exp() * 2", "x: [N]", "it casts a real to an integer"),
        ("rand_like(x).exp() * x", "x: [N]", "it draws, writes, or must keep its turn"),
    ],
)
def test_each_call_left_to_aten_has_a_reason(forward, shapes, reason):
    lowering = fused(forward, shapes).specializations[0].lowerings["forward"]
    assert set(map(str, lowering.opaque.values())) == {reason}


def test_padding_with_zeros_is_only_a_mask():
    found = printed("F.avg_pool1d(x, 3, 1, 1).exp()", "x: [1, N]")
    expected = """
        parallel vector for i < N:
          %0 = x[i * x.1 - x.1 if is_nonnegative(i - 1)]
          %1 = x[i * x.1]
          %2 = x[i * x.1 + x.1 if is_nonnegative(-1 * i + N - 2)]
          result[i * result.1] = exp(div(add(add(%0, %1), %2), 3.0))
    """
    assert found == cleandoc(expected)


@pytest.mark.parametrize(
    "forward",
    ["F.avg_pool1d(x.sin().exp(), 5, 1)", "x.softmax(-1).flatten()[1:].roll(1, 0)"],
)
def test_costly_work_is_done_once_however_often_it_is_read(forward):
    *earlier, last = printed(forward, "x: [N, M]").split("\n\n")
    assert "exp" in "".join(earlier) and "exp" not in last


@pytest.mark.parametrize("part", ["forward", "backward"])
def test_a_roll_repeats_no_costly_work(part):
    found = printed("x.exp().sin().tanh().cos().roll(1, 0).erf()", "x: [N, M]", part)
    assert found.count("tanh(") == 1
