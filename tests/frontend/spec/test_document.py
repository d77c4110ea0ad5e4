"""Files as people save and type them."""

import pytest
import yaml

from tests.support.reading import meaning, only_finding, read

CLEAN = """\
namespace: demo
helpers:
  - name: twice(Tensor input) -> Tensor
    body: input * 2
ops:
  - name: first(Tensor input, bool flag) -> Tensor
    doc: Dérivée ∂
    forward: twice(input)
    input: "flag ? twice(grad) : grad"
  - name: second(Tensor input) -> Tensor
    forward: twice(input)
    input: twice(grad)
"""
DATA = yaml.safe_load(CLEAN)
SAVED = {
    "CRLF": CLEAN.replace("\n", "\r\n").encode(),
    "CR": CLEAN.replace("\n", "\r").encode(),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "big-endian UTF-16": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "UTF-16 with no mark": CLEAN.encode("utf-16-le"),
    "no last line end": CLEAN.rstrip(),
    "markers": f"%YAML 1.1\n---\n{CLEAN}...\n",
    "trailing ---": f"{CLEAN}---\n# nothing more\n",
    "comments": "# top\n" + CLEAN.replace("\n", "  # it's: a, comment\n\n# more\n"),
    "trailing white space": CLEAN.replace("\n", " \t\n"),
    "other indentation": yaml.dump(DATA, indent=6, sort_keys=False),
    "sorted keys, wrapped lines": yaml.dump(DATA, width=20),
    "flow style": yaml.dump(DATA, default_flow_style=True),
    "single quotes": yaml.dump(DATA, default_style="'"),
    "double quotes": yaml.dump(DATA, default_style='"', width=20),
    "folded": yaml.dump(DATA, default_style=">", allow_unicode=True),
    "alias": CLEAN.replace("forward: t", "forward: &same t", 1).replace(
        "forward: twice(input)", "forward: *same"
    ),
    "merge": CLEAN.replace("- name: first", "- &base\n    name: first").replace(
        "    forward: twice(input)\n    input: twice", "    <<: *base\n    input: twice"
    ),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_saved_form_means_what_the_clean_file_does(form):
    clean = CLEAN + "    doc: Dérivée ∂\n" if form == "merge" else CLEAN
    assert not read(clean).diagnostics
    assert meaning(read(SAVED[form])) == meaning(read(clean))


@pytest.mark.parametrize(
    ("lines", "message", "line", "column"),
    [
        ("\tx: grad", "a tab indents this line", 2, 1),
        ("  x: grad\n  \ty: grad", "a tab indents this line", 3, 3),
        ("  x: grad\n\xa0\xa0y: grad", "U+00A0 indents this line", 3, 1),
        ("  x: flag ? grad : -grad", "the `:` of `a ? b : c`", 2, 18),
        ("  x: flag ?\n    grad : -grad", "the `:` of `a ? b : c`", 3, 10),
        ("  doc: Note: it doubles", "takes this `:` for the end of a key", 2, 12),
        ("  x:grad\n  y: grad", "a space after this `:`", 2, 4),
        ("  x:\xa0grad\n  y: grad", "a space after this `:`", 2, 4),
        ("```", "a Markdown fence", 2, 1),
        ("  x: grad\n-name: g()", "a space after this `-`", 3, 1),
        ("  x: [grad, grad][0] * 2", "the `[` that starts this value", 2, 6),
        ('  x: "a" == mode', 'the `"` that starts this value', 2, 6),
        ("  x: *grads", "the `*` that starts this value", 2, 6),
        ("  x: - grad", "the `-` that starts this value", 2, 6),
        ('  x: "grad\n  y: grad', "this quote is never closed", 2, 6),
        ("  x: grad\n    y: grad", "indentation fits nothing", 3, 5),
        ("  x: grad\n y: grad", "indentation fits nothing", 3, 2),
        ("  x: grad\n  + 1\n  y: grad", "this line has no key", 3, 3),
        ("  x: grad  # why\n    + grad", "the comment on the line above", 3, 5),
        ("  samples: {x: randn([2, 3])}", "flow mapping", 2, 22),
        ('  doc: "\\partial"', "unknown escape", 2, 9),
        ("  doc: é\x07", "the character U+0007", 2, 9),
        ("<<<<<<< HEAD\n  x: grad\n=======", "merge conflict", 2, 1),
        ("---\n- name: g() -> ()", "a second YAML document", 3, 1),
    ],
)
def test_a_yaml_error_names_its_cause(lines, message, line, column):
    head = "- name: f(Tensor x, Tensor y, bool flag) -> Tensor\n"
    finding = only_finding(f"{head}{lines}\n".encode())
    assert finding.rule == "invalid-yaml"
    assert message in finding.message
    assert (finding.line, finding.column) == (line, column)


@pytest.mark.parametrize("gap", ["", "\xa0"])
@pytest.mark.parametrize(("key", "line"), [("namespace:", 1), ("name:", 3)])
def test_a_first_key_without_its_space_is_named(key, line, gap):
    finding = only_finding(CLEAN.replace(f"{key} ", key + gap, 1))
    assert (finding.message, finding.line) == (
        "YAML needs a space after this `:`",
        line,
    )


def test_latin_1_is_named():
    finding = only_finding(CLEAN.replace("∂", "").encode("latin-1"))
    assert (finding.message, finding.line) == ("the file is not valid UTF-8", 7)


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_broken_yaml_in_one_entry_hides_nothing_in_the_others(line_end):
    text = """\
namespace: demo
helpers:
  - name: pick(Tensor x, bool flag) -> Tensor
    body: flag ? x : -x
ops:
  - name: a(Tensor x) -> Tensor
    x: &shared grad * 2
  - name: b(Tensor x) -> Tensor
    x: "grad

  # A comment between entries.
  - name: c(Tensor x) -> Tensor
    x: "grad *"
    forward: *shared
  - name: d(Tensor x) -> Tensor
\tx: grad
  - name: e(x: Tensor) -> Tensor
  - name: f(Tensor x) -> Tensor
    y: grad
"""
    spec = read(text.replace("\n", line_end).encode())
    assert sorted((item.line, item.rule, item.op) for item in spec.diagnostics) == [
        (4, "invalid-yaml", "pick"),
        (9, "invalid-yaml", "b"),
        (13, "syntax-error", "c"),
        (16, "invalid-yaml", "d"),
        (17, "invalid-yaml", "e"),
        (19, "unknown-key", "f"),
    ]
    assert [helper.name for helper in spec.helpers] == ["pick"]
    assert [op.name for op in spec.ops if not op.has_errors] == ["a"]
    assert [op.name for op in spec.ops] == ["a", "b", "c", "d", "f"]


def test_an_anchor_lost_with_a_broken_entry_is_not_reported_too():
    finding = only_finding("""
        - name: a(Tensor x) -> Tensor
          forward: &shared x
          x: x ? grad : grad
        - name: b(Tensor x) -> Tensor
          forward: *shared
        """)
    assert finding.line == 3
