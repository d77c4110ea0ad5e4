"""Statements mean what they do in Python, or are refused at their place."""

import re
from pathlib import Path

import pytest
import torch
import yaml

from tests.checks.linting import lint, marked
from tests.frontend.resolve import random_programs
from tests.frontend.resolve.programs import ARGUMENTS, assert_same, module_of, spec_of
from tests.support.graphs import graph, plan

_PARTS = re.split(
    r"(?m)^--- (\w+)\n", Path(__file__).with_name("statements.txt").read_text()
)
PROGRAMS = dict(zip(_PARTS[1::2], _PARTS[2::2], strict=True))
# The statements, with ` | ` between lines. Then the text that is marked, and some words.
REFUSED = [
    ("while k: |   x = x * 2 | return x", "while k:", "no `while`"),
    ("for t in (x, y): |   break | return x", "break", "no `break`"),
    ("for t in (x, y): |   continue | return x", "continue", "no `continue`"),
    ("h = {1: x} | return x", "{1: x}", "dictionaries"),
    ("import os | return x", "import os", "`import`"),
    ("h = x + | return h", None, "invalid syntax"),
    ("if k: |   h = x | return h", "h", "only one branch"),
    ("def f(): |   return x | f()", "f()", "no `return`"),
    ("h = x | del h | return h", "h", "deleted"),
    ("h = g | g = x | return h", "g", "has no value"),
    ("a, c = x, y, x | return a", "a, c", "3 values for 2 names"),
    ("x += y | return x * 2", "x += y", "writes to `x`"),
    ("h = x.float() | h *= 2 | return h * y", "h *= 2", "writes to `x`"),
    ("h = x * 2 | v = h[0] | h += 1 | return v * 2", "v", "may share memory"),
    ("h = x * 2 | v = h.view(-1) | v[0] = 1 | return h * 2", "h", "may share memory"),
    ("ts = (t for t in (x, y)) | return sum(ts)", "(t for t in (x, y))", "only once"),
    ("ts = [x] | for t in ts: |   ts.append(t) | return x", "ts", "changes while"),
    (
        "a = [[x]] | c = a + [] | a[0].append(y) | return c[0][0]",
        "a[0]",
        "another value",
    ),
    ("at = x.shape[:1] | return y[at]", "at", "tuple of indices"),
    ("return x * (x.shape == [3, 4])", "[3, 4]", "equal to a list"),
    ("return x * (x * 2).requires_grad", "(x * 2).requires_grad", "only an argument"),
    ("f = lambda t: f(t) | return f(x)", None, "30 deep"),
    ("f = lambda t: t | return f(x, y)", "f(x, y)", "too many"),
    ("f = lambda t: t | return f", "f", "cannot return a function"),
    ("return max(x)", "max(x)", "does not suit a tensor"),
    (
        "with torch.no_grad(): |   h = x.float() | return h * y",
        "h",
        "keeps its gradient",
    ),
    ("a = (x, x) | for _ in range(9): |   a = (a, a) | return x", None, "nest at most"),
    (
        "for i in range(16): |  for j in range(16): |   for m in range(16): |    x = x * y"
        " | return x",
        None,
        "at most 3,000",
    ),
]


@pytest.fixture(scope="module")
def ops(tmp_path_factory):
    return module_of(spec_of(PROGRAMS), tmp_path_factory.mktemp("statements"))


@pytest.mark.parametrize("name", PROGRAMS)
def test_an_op_gives_what_python_does(ops, name):
    assert_same(getattr(ops, name), PROGRAMS[name])


@pytest.mark.parametrize(("text", "place", "words"), REFUSED)
def test_a_mistake_is_reported_at_its_place(text, place, words):
    (finding,) = lint(spec_of({"f": text.replace(" | ", "\n")}))
    assert words in finding.message
    assert place in (None, marked(finding))


def test_local_names_reach_the_graph():
    text = "scaled = x * p\nshare = scaled.exp()\nreturn share / share.sum()"
    printed = graph(
        plan("f(Tensor x, float p) -> Tensor", forward=text, derive=True), "forward"
    )
    assert [line.partition(":")[0] for line in printed[:2]] == ["%scaled", "%share"]


def test_a_helper_and_a_gradient_may_be_statements(tmp_path):
    spec = {
        "namespace": "demo",
        "helpers": [
            {"name": "cubed(Tensor t) -> Tensor", "body": "c = t * t\nc *= t\nreturn c"}
        ],
        "ops": [
            {
                "name": f"f({ARGUMENTS}) -> Tensor",
                "let": {"twice": "y * 2"},
                "forward": "rows, _ = x.shape\nreturn cubed(x) * rows + twice",
                "reference": "h = x**3\nreturn h * len(x) + 2 * y",
                "x": "slope = 3 * x * x\nslope *= len(x)\nreturn grad * slope",
                "derive": True,
            }
        ],
    }
    assert_same(module_of(yaml.dump(spec), tmp_path).f, "return x**3 * 3 + 2 * y")


@pytest.mark.parametrize(
    ("name", "changed", "message"),
    [
        ("checks", {"n": 101}, "too many"),
        ("checks", {"b": torch.ones(1)}, r"b.shape == x.shape\[1:\]"),
        ("checks_in_a_function", {"x": torch.ones(1, 4)}, r"t.shape\[0\] == 3"),
        ("unpacking", {"x": torch.ones(1, 3, 4)}, "`rows, columns` needs a list of 2"),
        ("update", {"x": torch.ones(1, 4)}, "doesn't match the broadcast shape"),
        ("update", {"x": torch.ones(3, 4, dtype=torch.int64)}, "can't be cast"),
    ],
)
def test_an_op_raises_where_python_does(ops, name, changed, message):
    given = {
        "x": torch.ones(3, 4),
        "y": torch.ones(3, 4),
        "b": None,
        "n": 1,
        "p": 1.0,
        "k": True,
    }
    with pytest.raises(RuntimeError, match=message):
        getattr(ops, name)(**given | changed)


def test_random_programs_give_what_python_does(tmp_path):
    checks = random_programs.check_valid, random_programs.check_function
    assert sum(bool(check(seed, tmp_path)) for seed in range(6) for check in checks) > 6


def test_damaged_programs_give_only_findings():
    for seed in range(30):
        random_programs.check_damaged(seed)
