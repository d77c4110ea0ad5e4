import pytest

from tests.checks.linting import library_form, marked, resolve
from tests.frontend.resolve.resolving import show

SCHEMA = "f(Tensor x) -> Tensor"


def lets(let):
    resolved = resolve(library_form(SCHEMA, let=let))
    assert not resolved.diagnostics
    return {
        name: show(item.value)
        for name, item in resolved.ops[0].variants[0].lets.items()
    }


def test_each_comes_after_those_that_it_reads():
    assert list(lets({"c": "a * b", "b": "-a", "a": "x.exp()"}).items()) == [
        ("a", "exp(x)"),
        ("b", "neg(let:a)"),
        ("c", "mul.Tensor(let:a, let:b)"),
    ]


def test_a_long_chain_written_backwards():
    chain = {f"v{number}": f"v{number - 1} + 1" for number in range(300, 0, -1)}
    assert list(lets(chain | {"v0": "x"})) == [f"v{number}" for number in range(301)]


def test_several_names_share_one_value():
    assert lets({"peak, place": "x.max(0)", "u": "place"}) == {
        "peak_and_place": "max.dim(x, 0)",
        "u": "get(let:peak_and_place, 1)",
    }


def test_a_list_of_unknown_length_is_checked_when_it_runs():
    assert (
        "fail('`a, b` needs a list of 2 values')"
        in lets({"a, b": "x.unbind(0)"})["a_and_b"]
    )


@pytest.mark.parametrize(
    ("let", "rule", "mark"),
    [
        ({"a": "a + 1"}, "recursive-definition", "a"),
        ({"a": "b", "b": "x * a"}, "recursive-definition", "a"),
        ({"a, b": "x"}, "wrong-value-count", "x"),
        ({"a, b": "x.chunk(3)"}, "wrong-value-count", "x.chunk(3)"),
        ({"a, b, c": "x.max(0)"}, "wrong-value-count", "x.max(0)"),
        ({"a": "None"}, "wrong-type", "None"),
        ({"a": "z", "b": "a.sum()", "c": "a + b"}, "unknown-name", "z"),
    ],
)
def test_a_mistake_is_reported_once(let, rule, mark):
    (finding,) = resolve(library_form(SCHEMA, let=let)).diagnostics
    assert (finding.rule, marked(finding)) == (rule, mark)
