"""Statements mean what they do in Python, or are refused at their place."""

import re
from pathlib import Path

import pytest

from tests.checks.linting import lint, marked
from tests.frontend.resolve.programs import assert_same, module_of, spec_of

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
