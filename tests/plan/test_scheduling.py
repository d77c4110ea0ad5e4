from tests.support.graphs import code, lines, plan

FLAGS = "(Tensor x, Tensor y, bool k, int n) -> Tensor"


def test_a_let_runs_once_and_only_if_needed():
    operator = plan(
        "(Tensor x, Tensor y, Tensor z) -> Tensor",
        forward="x",
        let={"a": "x.exp()", "b": "a.sin()"},
        x="grad * b * b",
        y="grad * a",
        z="grad",
    )
    assert code(operator) == lines("""
        if needs_x or needs_y:
            a = x.exp()
        grad_x = None
        if needs_x:
            b = a.sin()
            grad_x = grad_output * b * b
        grad_y = None
        if needs_y:
            grad_y = grad_output * a
        grad_z = None
        if needs_z:
            grad_z = grad_output
    """)


def test_shared_work_stays_in_its_branch():
    operator = plan(FLAGS, forward="x.exp() * x.exp() if k else y")
    assert code(operator, "forward") == lines("""
        if k:
            exp_x = x.exp()
            product = exp_x * exp_x
        else:
            product = y
        return product
    """)


def test_a_value_waits_for_a_condition_that_needs_it():
    operator = plan(
        FLAGS, forward="x.exp() if (x.exp() if k else y).sum().item() > 0 else y"
    )
    assert code(operator, "forward") == lines("""
        if k:
            exp_x = x.exp()
        condition = (exp_x if k else y).sum().item() > 0
        if condition and not k:
            exp_x = x.exp()
        return exp_x if condition else y
    """)


def test_what_no_turn_changes_comes_before_the_loop():
    operator = plan(FLAGS, forward="stack([x.exp() * m for m in range(n)])")
    assert code(operator, "forward") == lines("""
        if torch.sym_max(n, 0) > 0:
            exp_x = x.exp()
        items = []
        for index in range(torch.sym_max(n, 0)):
            items.append(exp_x * index)
        return torch.stack(items)
    """)


def test_what_comes_before_a_loop_keeps_the_conditions_within_it():
    operator = plan(
        FLAGS,
        let={"a": "x.inverse()"},
        forward="stack([(a if k else y) if m > 0 else x for m in range(n)])",
    )
    assert code(operator, "forward")[:2] == lines("""
        if torch.sym_max(n, 0) > 0 and k:
            a = x.inverse()
    """)


def test_a_value_that_both_sides_of_a_conjunction_need_has_no_condition():
    operator = plan(
        FLAGS,
        let={"a": "x.exp()"},
        forward="a.sin() if n > 0 and x.size(0) > n else a.cos()",
    )
    assert code(operator, "forward")[0] == "a = x.exp()"
