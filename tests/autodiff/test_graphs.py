from tests.support.graphs import graph, lines, plan

PAIR = "(Tensor x, Tensor y) -> Tensor"
ONE = "(Tensor x) -> Tensor"


def test_reverse_mode():
    operator = plan(ONE, forward="x * x.sigmoid()", derive=True)
    assert graph(operator) == lines("""
        %0: bool = is_present(grad(result))
        %1: bool = and(needs(x), %0)
        %2: bool = prefers_rule(is_differentiating(), 1)
        %3: Tensor = mul.Tensor(grad(result), x)
        %4: Tensor = sigmoid(x)
        %5: Tensor = rsub.Scalar(%4, 1)
        %6: Tensor = mul.Tensor(%4, %5)
        %7: Tensor = mul.Tensor(%3, %6)
        %8: Tensor = sigmoid_backward(%3, %4)
        %9: Tensor = if(%2, %7, %8)
        %10: Tensor = mul.Tensor(grad(result), %4)
        %11: Tensor = add.Tensor(%9, %10)
        grad_x = %11 if %1
    """)


def test_a_product_s_tangent_is_products():
    operator = plan(PAIR, forward="x @ y", derive=True)
    assert graph(operator, "tangents") == lines("""
        %0: bool = is_present(tangent(x))
        %1: bool = is_present(tangent(y))
        %2: bool = or(%0, %1)
        %3: Tensor = matmul(tangent(x), y)
        %4: Tensor = if(%0, %3, None)
        %5: Tensor = matmul(x, tangent(y))
        %6: Tensor = if(%1, %5, None)
        %7: Tensor = add_present(%4, %6)
        result_tangent = %7 if %2
    """)


def test_the_branch_that_is_not_chosen_is_shielded():
    operator = plan(ONE, forward="where(x > 0, x.log(), 0)", derive=True)
    assert graph(operator) == lines("""
        %0: bool = is_present(grad(result))
        %1: bool = and(needs(x), %0)
        %2: Tensor = gt.Scalar(x, 0)
        %3: Tensor = where.ScalarOther(%2, grad(result), 0)
        %4: Tensor = where.ScalarOther(%2, x, 1)
        %5: Tensor = div.Tensor(%3, %4)
        %6: Tensor = where.ScalarOther(%2, %5, 0)
        grad_x = %6 if %1
    """)


def test_a_backward_formula_is_transposed():
    operator = plan(ONE, forward="x.round()", x="grad * x.cos()", result="auto")
    assert graph(operator, "tangents") == lines("""
        %0: bool = is_present(tangent(x))
        %1: Tensor = cos(x)
        %2: Tensor = mul.Tensor(tangent(x), %1)
        result_tangent = %2 if %0
    """)
