from tests.support.graphs import graph, lines, plan

PAIR = "(Tensor x, Tensor y) -> Tensor"


def test_equal_parts_are_shared():
    operator = plan(PAIR, forward="x.exp() * y + x.exp()")
    assert graph(operator, "forward") == lines("""
        %0: Tensor = exp(x)
        %1: Tensor = mul.Tensor(%0, y)
        %2: Tensor = add.Tensor(%1, %0)
        return %2
    """)


def test_draws_are_not():
    operator = plan(PAIR, forward="rand_like(x) - rand_like(x)")
    assert graph(operator, "forward") == lines("""
        %0: Tensor = !rand_like(x)
        %1: Tensor = !rand_like(x)
        %2: Tensor = sub.Tensor(%0, %1)
        %3: Tensor = do(%0, %1, %2)
        return %3
    """)


def test_a_write_gives_every_read_its_turn():
    operator = plan("(Tensor x, Tensor(a!) y) -> Tensor", forward="(x - y) * y.add_(1)")
    assert graph(operator, "forward") == lines("""
        %0: Tensor = !sub.Tensor(x, y)
        %1: Tensor = !add_.Scalar(y, 1)
        %2: Tensor = !mul.Tensor(%0, %1)
        %3: Tensor = do(%0, %1, %2, %2)
        return %3
    """)


def test_a_write_to_a_temporary_is_no_effect():
    operator = plan(PAIR, forward="(x * 2).add_(y)")
    assert graph(operator, "forward") == lines("""
        %0: Tensor = mul.Scalar(x, 2)
        %1: Tensor = own(%0)
        %2: Tensor = add_.Tensor(%1, y)
        return %2
    """)


def test_a_helper_is_written_in_and_keeps_its_name():
    operator = plan(
        PAIR,
        [
            {
                "name": "rows(Tensor a, bool flat=True) -> Tensor",
                "body": "a.flatten() if flat else a",
            }
        ],
        forward="rows(x) + y",
    )
    assert graph(operator, "forward") == lines("""
        %rows_x: Tensor = flatten.using_ints(x)
        %1: Tensor = add.Tensor(%rows_x, y)
        return %1
    """)
