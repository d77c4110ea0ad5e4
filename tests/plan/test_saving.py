from tests.support.graphs import graph, lines, plan

PAIR = "(Tensor x, Tensor y) -> Tensor"


def test_a_template_is_not_saved():
    operator = plan(PAIR, forward="x", x="grad.reshape_as(x)", y="zeros_like(y)")
    assert graph(operator) == lines("""
        %0: bool = is_present(grad(result))
        %1: bool = and(needs(x), %0)
        %2: Tensor = reshape(grad(result), x_sizes)
        %3: Tensor = zeros(y_sizes, y_dtype, y_layout, y_device)
        grad_x = %2 if %1
        grad_y = %3 if needs(y)
    """)
