"""The loops of each schedule. `printed` also validates them."""

from inspect import cleandoc

from tests.kernel.compiled import printed, regions


def test_a_row_takes_passes_and_stages_what_is_costly():
    found = printed("(x * y).softmax(-1)")
    expected = """
        parallel for i < num_rows:
          %0 = max
          vector for j < columns:
            %1 = x[i * leading_step(x) + j * x.1]
            %2 = y[i * leading_step(y) + j * y.1]
            %0 max= mul(%1, %2)
          %3 = sum
          vector for j < columns:
            %1 = x[i * leading_step(x) + j * x.1]
            %2 = y[i * leading_step(y) + j * y.1]
            %4 = exp(sub(mul(%1, %2), %0))
            %3 += %4
            stage 0 = %4
          %5 = div(1.0, %3)
          vector for j < columns:
            %4 = staged 0
            result[i * leading_step(result) + j * result.1] = mul(%4, %5)
    """
    assert found == cleandoc(expected)


def test_columns_add_up_in_memory_order():
    found = printed("(x - x.mean(0)).exp()", "x: [N, M]")
    expected = """
        parallel for i < N:
          vector for j < M:
            %0 = x[i * x.2 + j * x.1]
            totals1[j] += %0

        parallel vector for i < M:
          %0 = totals1[i]
          part0[i] = div(%0, N)

        parallel for i < N:
          vector for j < M:
            %0 = x[i * x.2 + j * x.1]
            %1 = part0[j]
            result[i * result.2 + j * result.1] = exp(sub(%0, %1))
    """
    assert found == cleandoc(expected)


def test_a_total_of_everything_is_shared_among_threads():
    found = printed("(x * y).sum().sqrt()", "x: [N], y: [N]")
    expected = """
        %0 = sum
        parallel vector for i < N:
          %1 = x[i * x.1]
          %2 = y[i * y.1]
          %0 += mul(%1, %2)
        totals0[0] += %0

        %0 = totals0[0]
        result[0] = sqrt(%0)
    """
    assert found == cleandoc(expected)


def test_a_parameters_gradient_is_summed_in_the_same_pass():
    found = printed("(x * y).exp()", "x: [N, D], y: [D]", "backward")
    expected = """
        parallel for i < N:
          vector for j < D:
            %0 = grad_output[j * grad_output.1 + i * grad_output.2]
            %1 = x[j * x.1 + i * x.2]
            %2 = y[j * y.1]
            %3 = mul(%0, exp(mul(%1, %2)))
            %4 = mul(%3, %2)
            grad_x[j * grad_x.1 + i * grad_x.2] = %4
            grad_y[j * grad_y.1] += mul(%3, %1)
    """
    assert found == cleandoc(expected)


def test_components_unroll_and_the_vector_runs_across_them():
    found = printed("x / x.norm(dim=-1, keepdim=True)", "x: [N, 3]")
    expected = """
        parallel vector for i < N:
          %0 = dense_x[3 * i]
          %1 = dense_x[3 * i + 1]
          %2 = dense_x[3 * i + 2]
          %3 = sqrt(add(add(mul(%0, %0), mul(%1, %1)), mul(%2, %2)))
          result[3 * i] = div(%0, %3)
          result[3 * i + 1] = div(%1, %3)
          result[3 * i + 2] = div(%2, %3)
    """
    assert found == cleandoc(expected)


def test_pairs_are_never_stored():
    found = printed(
        "(x[:, None] - y).square().sum(-1).exp().sum(1)", "x: [N, 2], y: [M, 2]"
    )
    expected = """
        parallel vector for i < M:
          %0 = dense_y[2 * i]
          %1 = dense_y[2 * i + 1]
          part0[i] = %0
          part1[i] = %1

        parallel for i < N:
          %0 = dense_x[2 * i]
          %1 = dense_x[2 * i + 1]
          %2 = sum
          vector for j < M:
            %3 = part0[j]
            %4 = sub(%0, %3)
            %5 = part1[j]
            %6 = sub(%1, %5)
            %2 += exp(add(mul(%4, %4), mul(%6, %6)))
          result[i * result.1] = %2
    """
    assert found == cleandoc(expected)


def test_an_images_last_dimensions_merge():
    found = printed("x * y.exp()[:, None, None]", "x: [N, C, H, W], y: [C]")
    expected = """
        parallel vector for i < C:
          %0 = y[i * y.1]
          part0[i] = exp(%0)

        parallel for i < N:
          parallel for j < C:
            %0 = part0[j]
            merged for k < H:
              vector merged for l < W:
                %1 = x[j * x.3 + k * x.2 + l * x.1 + i * x.4]
                result[j * result.3 + k * result.2 + l * result.1 + i * result.4] = mul(%1, %0)
    """
    assert found == cleandoc(expected)


def test_a_scan_fills_a_row_that_later_passes_read():
    found = printed("(x.cumsum(1) * x.flip(1).cumprod(1).flip(1))", "x: [N, M]")
    expected = """
        parallel for i < N:
          %0 = sum
          %1 = reversed_prod
          vector for j < M:
            %2 = x[i * x.2 + j * x.1]
            %0 next %2
            %1 next %2
          vector for j < M:
            result[i * result.2 + j * result.1] = mul(item(%0, j), item(%1, j))
    """
    assert found == cleandoc(expected)


def test_pairs_of_long_vectors_are_reduced_once():
    found = printed("(x[:, None] * y).sum(-1).logsumexp(1)", "x: [N, D], y: [M, D]")
    expected = """
        parallel for i < N:
          %0 = copy
          for j < M:
            %1 = sum
            vector for k < D:
              %2 = x[k * x.1 + i * x.2]
              %3 = y[k * y.1 + j * y.2]
              %1 += mul(%2, %3)
            %0 next %1
          %4 = max
          vector for j < M:
            %4 max= item(%0, j)
          %5 = where(eq(rounded(abs(%4)), inf), 0.0, %4)
          %6 = sum
          vector for j < M:
            %6 += exp(sub(item(%0, j), %5))
          result[i * result.1] = add(%5, log(%6))
    """
    assert found == cleandoc(expected)


def test_channels_last_has_loops_of_its_own():
    shapes = "x: [N, C, H, W], y: [C]"
    found = printed("x * y.exp()[:, None, None]", shapes, is_transposed=True)
    expected = """
        parallel for i < N:
          parallel for j < H:
            parallel for k < W:
              vector for l < C:
                %0 = x[l * x.3 + j * x.2 + k * x.1 + i * x.4]
                %1 = part0[l]
                result[l * result.3 + j * result.2 + k * result.1 + i * result.4] = mul(%0, %1)
    """
    assert found.endswith(cleandoc(expected))


def test_columns_are_reduced_once_before_the_row_of_their_results():
    first, second = printed("x.sum(1).softmax(-1)", "x: [B, N, M]").split("\n\n")
    assert first.count("x[") == 1 and "x[" not in second


def test_a_total_joins_the_kernel_that_does_its_maths():
    forward = "F.gelu(F.conv1d(x, y, z, groups=x.size(1)))"
    found = printed(forward, "x: [N, C, T], y: [C, 1, 4], z: [C]", "backward")
    assert found.count("erf") == 1


def test_a_step_that_adds_up_by_an_index_is_left_to_aten():
    forward = cleandoc("""
        total = torch.zeros_like(x[y[0]])
        for t in range(len(y)):
            total = total + x[y[t]]
        return total
    """)
    found = regions(forward, "x: [N, D], y: [T, B]", derive=True)
    assert "forward" in found and "backward" not in found


def test_columns_that_one_pass_reads_stay_in_its_kernel():
    found = printed("x.logsumexp(1).sin().sum(-1)", "x: [B, N, M]")
    assert found.count("parallel for") == 1
