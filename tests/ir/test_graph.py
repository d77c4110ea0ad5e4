import pytest

from derivgen.ir import types
from derivgen.ir.graph import Graph, in_order
from derivgen.ir.guards import ALWAYS, NEVER, Guards
from derivgen.ir.overloads import aten
from derivgen.ir.values import Role, choice, literal, negation, primitive, variable
from tests.ir.validation import problems

X = variable(Role.ARGUMENT, "x", types.TENSOR)
A, B, C = (variable(Role.ARGUMENT, name, types.BOOL) for name in "abc")


def test_equal_values_are_one_object():
    graph = Graph()
    assert graph.add(aten("exp", X)) is graph.add(aten("exp", X))


@pytest.mark.parametrize(("first", "second"), [(0.0, -0.0), (1, 1.0), (1, True)])
def test_constants_that_python_calls_equal_stay_apart(first, second):
    graph = Graph()
    products = [
        graph.add(aten("mul", X, literal(number))) for number in (first, second)
    ]
    assert products[0] is not products[1]


def test_a_value_that_doubles_at_each_level_is_visited_once():
    graph, value = Graph(), X
    for _ in range(200):
        value = graph.add(aten("add", value, value))
    assert len(in_order([value])) == 201
    (changed,) = graph.substitute([value], {X: aten("exp", X)})
    assert len(in_order([changed])) == 202


@pytest.mark.parametrize(
    ("make", "problem"),
    [
        (lambda graph: aten("exp", X), "is not shared"),
        (lambda graph: graph.add(aten("rand_like", X)), "has an effect and no stamp"),
        (lambda graph: graph.add(aten("exp_", X)), "has an effect and no stamp"),
        (lambda graph: graph.add(choice(A, X, B)), "has a branch of another type"),
        (lambda graph: graph.local("index", types.INT), "reads a loop's index"),
        (lambda graph: variable(Role.LET, "u", types.TENSOR), "was not written in"),
    ],
)
def test_the_validator(make, problem):
    graph = Graph()
    (found,) = problems(graph, [make(graph)])
    assert problem in found


def test_guards_are_kept_simple():
    graph = Graph()
    guards = Guards(graph, facts=[[B, C]])
    a, b, c = map(guards.of, (A, B, C))
    not_a = guards.of(graph.add(negation(A)))
    assert guards.both(a, not_a) == NEVER
    assert guards.either(guards.both(b, a), guards.both(b, not_a)) == b
    assert guards.either(a, guards.both(a, b)) == a
    assert guards.either(b, c) == ALWAYS


def test_a_test_that_may_raise_stays_behind_the_one_before_it():
    graph = Graph()
    size = primitive("numel", types.SYMINT, X)
    either = graph.add(
        primitive("or", types.BOOL, A, primitive(">", types.BOOL, size, size))
    )
    assert Guards(graph).of(either) == (((either, True),),)
