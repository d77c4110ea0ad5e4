from tests.support.graphs import graph, lines, plan


def test_only_a_product_within_a_wider_sum_is_replaced():
    operator = plan(
        "(Tensor x, Tensor y) -> (Tensor a, Tensor b)",
        forward="(x, x * y)",
        x="grad_a + grad_b * y",
        y="grad_b * x",
    )
    assert graph(operator) == lines("""
        %0: bool = is_present(grad(a))
        %1: bool = is_present(grad(b))
        %2: bool = or(%0, %1)
        %3: bool = and(needs(x), %2)
        %grad_a_or_zeros: Tensor = or_zeros(grad(a), a_metadata)
        %grad_b_or_zeros: Tensor = or_zeros(grad(b), b_metadata)
        %6: Tensor = mul.Tensor(%grad_b_or_zeros, y)
        %7: Tensor = zero_unless(%1, %6)
        %8: Tensor = add.Tensor(%grad_a_or_zeros, %7)
        %9: bool = and(needs(y), %1)
        %10: Tensor = mul.Tensor(%grad_b_or_zeros, x)
        grad_x = %8 if %3
        grad_y = %10 if %9
    """)
