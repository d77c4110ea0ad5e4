import pytest

from derivgen.ir import syntax
from derivgen.source import Source
from tests.support.reading import only_finding, read, spelling

HEAD = "- name: f(Tensor x) -> Tensor\n"
# The same formula in each of YAML's styles.
STYLES = {
    "plain": "  x: grad * first + second\n",
    "plain on two lines": "  x: grad *\n    first\n\n     + second\n",
    "on the next line": "  x:\n    grad * first + second\n",
    "single quotes": "  x: 'f(''é'', grad) * first + second'\n",
    "double quotes": '  x: "f(\\"\\u00e9\\\\n\\", grad)\\t* first\\n+ second"\n',
    "escaped line end": '  x: "grad * \\\n    first\n    + second"\n',
    "escaped spaces": '  x: "grad\\x20*\\u0020first\\ +\\_second"\n',
    "folded": "  x: >-  # first\n    grad *\n      first\n    + second\n",
    "literal": "  x: |2\n     grad *  # second\n    first + second\n",
    "anchor": "  x: &first grad * first + second\n",
    "tag and anchor": "  x: !!str &second 'grad * first + second'\n",
    "after wide characters": "  doc: é 😀 ∂\n  x: f('😀', grad) * first + second\n",
}


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("style", STYLES)
def test_each_name_is_found_where_it_is_written(style, line_end):
    spec = read((HEAD + STYLES[style]).replace("\n", line_end).encode())
    formula = spec.ops[0].derivatives[0].gradients[0].formula
    names = [node for node in formula.nodes if isinstance(node, syntax.Name)]
    assert [node.name for node in names][-3:] == ["grad", "first", "second"]
    assert [spelling(formula.locate(node)) for node in names] == [
        node.name for node in names
    ]
    assert formula.locate(names[-1]).start == spec.source.text.rindex("second")


def test_every_name_of_pytorchs_file_is_found(pytorch_derivatives):
    spec = read(pytorch_derivatives.read_bytes())
    pairs = [
        (node.name, spelling(item.formula.locate(node)).removeprefix("::"))
        for op in spec.ops
        for variant in op.derivatives
        for item in (*variant.gradients, *variant.tangents)
        for node in item.formula.nodes
        if isinstance(node, syntax.Name) and not node.template
    ]
    assert len(pairs) > 5000
    assert [pair for pair in pairs if pair[0] != pair[1]] == []


def test_a_syntax_error_has_the_line_and_column_of_the_file():
    finding = only_finding(HEAD + "  x: >\n    grad *\n    (x $ 2)\n")
    assert (finding.line, finding.column) == (4, 8)


def test_an_error_at_the_end_points_just_past_the_formula():
    finding = only_finding(HEAD + '  x: "grad * "\n')
    assert (finding.line, finding.column) == (2, 13)


def test_lines_end_in_any_of_three_ways():
    source = Source("a", "one\r\ntwo\rthree\n")
    assert source.position(source.text.index("hree")) == (3, 2)
    assert [source.line_text(line) for line in (1, 2, 4)] == ["one", "two", ""]
