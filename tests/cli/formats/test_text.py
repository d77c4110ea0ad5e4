import io
from textwrap import dedent

import pytest

from derivgen.cli.formats import write_diagnostics
from derivgen.diagnostics import Diagnostic, Label
from derivgen.source import Source, Span
from tests.support.command_line import (
    derivgen,
    in_empty_project,  # noqa: F401
    write,
)


def span(source, word):
    start = source.text.index(word)
    return Span(source, start, start + len(word))


def shown(diagnostic, format="text", stream=None):
    stream = stream or io.StringIO()
    write_diagnostics([diagnostic], format, stream)
    return stream.getvalue()


def excerpt(text, word):
    """The source rows and the caret rows, without their margin."""
    rows = shown(Diagnostic("rule", "message", span(Source("f", text), word)))
    return [row[4:] for row in rows.splitlines()[3:-1]]


def test_a_finding_with_a_label_and_help():
    source = Source("spec.yaml", "\n" * 13 + "  input: grad * a - grads[1] * b\n")
    label = Label(span(source, "grads[1]"), "`grads` is used here")
    diagnostic = Diagnostic(
        "mixed", "both are used", span(source, "grad"), help="one\ntwo", labels=(label,)
    )
    assert shown(diagnostic) == dedent("""\
        error[mixed]: both are used
          --> spec.yaml:14:10
           |
        14 |   input: grad * a - grads[1] * b
           |          ^^^^       -------- `grads` is used here
           = help: one
                   two

        """)
    concise = "spec.yaml:14:10: error[mixed]: both are used"
    assert shown(diagnostic, "concise") == f"{concise}\n"
    assert str(diagnostic) == concise


def test_labels_that_collide_or_lie_in_another_file():
    source, other = Source("a.yaml", "one two"), Source("b.yaml", "three")
    labels = Label(span(source, "one"), "first"), Label(span(other, "three"), "far")
    diagnostic = Diagnostic("rule", "message", span(source, "two"), labels=labels)
    assert shown(diagnostic) == dedent("""\
        error[rule]: message
         --> a.yaml:1:5
          |
        1 | one two
          | --- first
          |     ^^^
         --> b.yaml:1:1
          |
        1 | three
          | ----- far

        """)


@pytest.mark.parametrize(
    ("before", "printed", "width"),
    [
        ("缩放🙂 ", "缩放🙂 ", 7),
        ("e\u0301 ", "e\u0301 ", 2),
        ("a\t", "a    ", 5),
        ("\x1b[2J\u202e ", r"\x1b[2J\u202e ", 14),
    ],
)
def test_carets_stand_under_their_text(before, printed, width):
    assert excerpt(f"{before}oops", "oops") == [f"{printed}oops", " " * width + "^^^^"]


def test_a_span_over_several_lines_is_marked_on_its_first():
    assert excerpt("a + (b\r\n + c)", "(b\r\n + c)") == ["a + (b", "    ^^"]


def test_the_end_of_a_file_gets_a_caret():
    source = Source("f", "a +")
    assert "  |    ^\n" in shown(Diagnostic("rule", "message", Span(source, 3, 3)))


def test_a_long_line_is_cut_around_its_mark():
    text, carets = excerpt("a" * 5000 + "oops" + "b" * 5000, "oops")
    assert text == "..." + "a" * 30 + "oops" + "b" * 86 + "..."
    assert carets == " " * 33 + "^^^^"


def test_a_concise_finding_is_always_one_line():
    diagnostic = Diagnostic("rule", "a\nb", Span(Source("c\rd", ""), 0, 0))
    assert shown(diagnostic, "concise") == "c\\rd:1:1: error[rule]: a\\nb\n"


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize("format", ["text", "concise"])
@pytest.mark.parametrize(
    ("stream", "environment", "has_colour"),
    [
        (Terminal, {}, True),
        (Terminal, {"NO_COLOR": ""}, True),
        (Terminal, {"NO_COLOR": "1"}, False),
        (Terminal, {"TERM": "dumb"}, False),
        (io.StringIO, {}, False),
        (io.StringIO, {"FORCE_COLOR": "1"}, True),
        (io.StringIO, {"FORCE_COLOR": "0"}, False),
        (io.StringIO, {"FORCE_COLOR": "1", "NO_COLOR": "1"}, False),
    ],
)
def test_colour(format, stream, environment, has_colour, monkeypatch):
    for name, value in ({"TERM": "xterm"} | environment).items():
        monkeypatch.setenv(name, value)
    diagnostic = Diagnostic("rule", "message", span(Source("f", "oops"), "oops"))
    text = shown(diagnostic, format, stream())
    assert ("\x1b[1;31merror[rule]\x1b[0m" in text) == ("\x1b" in text) == has_colour


def test_findings_are_lints_result_but_not_generates():
    write("- name: sin(Tensor self) -> Tensor\n  self: grad * slef")
    assert derivgen("lint").stdout == derivgen("generate").stderr != ""
    assert derivgen("generate").stdout == ""
