"""A file as people save it gives what a clean one gives, with the right columns."""

import json
import re
from textwrap import dedent

import pytest
import yaml

from tests.support.command_line import (
    derivgen,
    findings,
    in_empty_project,  # noqa: F401
    write,
)

SPEC = dedent("""\
    namespace: mylib
    ops:
      - name: scale(Tensor input, Tensor weight) -> Tensor
        doc: Mise à l'échelle, 缩放 🙂
        forward: input * weight
        input: grad_output * weight
        weight: grad_output * input
      - name: clip(Tensor input) -> Tensor
        forward: input.clone()
        input: grad_output.clamp(-1, 1)  # derivgen: ignore[nonlinear-gradient]
      - name: broken(Tensor input) -> Tensor
        forward: input.sin()
        input: grad_output * inptu.cos()
    """)
SAME_PLACES = {
    "crlf": SPEC.replace("\n", "\r\n").encode(),
    "cr": SPEC.replace("\n", "\r").encode(),
    "mixed line ends": SPEC.replace("\n", "\r\n", 5).encode(),
    "no final newline": SPEC.rstrip().encode(),
    "trailing spaces": SPEC.replace("\n", "  \n").encode(),
    "comments": SPEC.replace("\n", "  # über 🙂\n").encode(),
    **{
        f"{codec} {bool(mark)}": (mark + SPEC.replace("\n", "\r\n")).encode(codec)
        for codec in ("utf-8", "utf-16-le", "utf-16-be", "utf-32-le")
        for mark in ("", "\ufeff")
    },
}
MOVED = {
    "document markers": f"%YAML 1.2\n---\n{SPEC}...\n",
    "empty second document": f"{SPEC}---\n",
    "indented": re.sub("(?m)^ +", lambda match: match[0] + "     ", SPEC),
    "unindented list": re.sub("(?m)^  ", "", SPEC),
    "single quotes": re.sub(
        r"(input|name): ([^#\n]*\S)( |$)$", r"\1: '\2'", SPEC, flags=re.M
    ),
    "anchors": SPEC.replace(
        "forward: input.clone()", "<<: &copy {forward: input.clone()}"
    ),
}


def essence(found):
    return [(item["rule"], item["op"], item["message"]) for item in found]


@pytest.mark.parametrize("name", SAME_PLACES)
def test_encodings_and_line_ends(name):
    write(SPEC)
    expected = findings(), derivgen("explain", "scale")
    assert [(item["line"], item["column"]) for item in expected[0]] == [(13, 26)]
    assert "Mise à l'échelle, 缩放 🙂" in expected[1].stdout
    write(SAME_PLACES[name])
    assert (findings(), derivgen("explain", "scale")) == expected


@pytest.mark.parametrize("name", MOVED)
def test_other_layouts(name):
    write(SPEC)
    expected = essence(findings()), derivgen("explain", "scale")
    assert MOVED[name] != SPEC
    write(MOVED[name].encode())
    assert (essence(findings()), derivgen("explain", "scale")) == expected


@pytest.mark.parametrize("path", ["my files (2)/dérivées.YAML", "缩放/a,b:c.yml"])
def test_paths(path):
    write(SPEC, path)
    assert [item["file"] for item in findings(path)] == [path]


@pytest.mark.parametrize(
    ("old", "new", "line", "cause", "mend"),
    [
        ("    forward: input.sin()", "\tforward: input.sin()", 12, "a tab", "spaces"),
        ("inptu.cos()", "(true ? 1 : 2)", 13, "`a ? b : c`", "quotes"),
        ("grad_output * inptu.cos()", "", 13, "is empty", "non_differentiable"),
        ("broken(Tensor input)", "broken(input)", 11, "no types", "Tensor input"),
        ("namespace: ", "namespace:\xa0", 1, "a space after", "U+00A0"),
        ("namespace", "```yaml\nnamespace", 1, "Markdown fence", "remove"),
    ],
)
def test_a_refusal_names_the_cause_and_the_mend(old, new, line, cause, mend):
    write(SPEC.replace(old, new))
    [found] = findings()
    assert (found["line"], found["severity"]) == (line, "error")
    assert cause in found["message"]
    assert mend in found["help"]


def test_a_legacy_encoding_is_refused_at_its_first_odd_byte():
    write(SPEC.encode("cp1252", "ignore"))
    [found] = findings()
    assert (found["line"], found["column"], found["help"]) == (
        4,
        15,
        "save it as UTF-8",
    )


SCALARS = [
    "grad * oops",
    "grad\n    * self\n\n    * oops",
    "\n    grad * oops",
    "'grad * oops'",
    "'grad /* it''s ''é'' */\n    * oops'",
    '"grad * oops"',
    r'"grad /* \"\\ \u00e9 \U0001F642 \/ */ \t*\x20\n oops"',
    '"grad * \\\n    \\ self *\n\n    oops"',
    "|\n    grad\n      * oops\n",
    "|-  # oops, a comment\n    grad\n    * oops",
    "|2+\n      grad\n    * oops\n\n",
    ">\n\n    grad * self\n\n      * self\n    * oops",
    ">-\n    grad /* 缩放 🙂 e\u0301 */ * oops",
    "&oops grad * oops",
    "!!str &anchor  # oops\n    'grad * oops'",
    "&anchor >\n    grad * oops",
]


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize("scalar", SCALARS)
def test_columns_in_every_kind_of_scalar(scalar, line_end):
    text = f"- name: sin(Tensor self) -> Tensor  # 🙂\n  self: {scalar}\n"
    write(text.replace("\n", line_end).encode())
    assert_marks_last(text, "oops")


@pytest.mark.parametrize("style", [None, "'", '"', "|", ">"])
@pytest.mark.parametrize("is_flow", [False, True])
@pytest.mark.parametrize("width", [10, 33, 200])
def test_columns_in_what_yaml_writes(style, is_flow, width):
    formula = 'grad /* "é" isn\'t: 🙂 */ * self.sum({0, 1})\n  * self * oops + grad'
    spec = [{"name": "sin(Tensor self) -> Tensor", "self": formula}]
    options = {"default_style": style, "default_flow_style": is_flow, "width": width}
    text = yaml.safe_dump(spec, allow_unicode=width == 33, **options)
    write(text.encode())
    assert_marks_last(text, "oops")


def test_columns_in_json():
    text = json.dumps(
        [{"name": "sin(Tensor self) -> Tensor", "self": "grad/*é*/*oops"}]
    )
    write(text)
    assert_marks_last(text, "oops")


def assert_marks_last(text, word):
    *earlier, start = text[: text.rindex(word)].split("\n")
    line, column = len(earlier) + 1, len(start) + 1
    [found] = findings()
    assert found["rule"] == "unknown-name"
    assert (found["line"], found["column"]) == (line, column)
    assert (found["end_line"], found["end_column"]) == (line, column + len(word))
