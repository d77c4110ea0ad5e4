import random

import pytest

from derivgen.frontend.formula.parser import parse_formula
from derivgen.ir import syntax
from tests.support.formula_text import print_formula
from tests.support.reading import read

LEAVES = [
    *("grad", "x", "at::kFloat", "true", "None", "M_PI", "é", "[]", "()", "{}"),
    *("0", "7", "0xFF", "2.", "1e-7", "1e400", "0.5f", "3j", "1e999j"),
    *('"a\\"\\\\\\n"', "'it\\'s'", '"# /* ("'),
]
OPERATORS = [
    "+",
    "-",
    "*",
    "/",
    "//",
    "%",
    "@",
    "**",
    "<",
    "<=",
    ">",
    ">=",
    "==",
    "!=",
    "&",
    "|",
    "^",
    "<<",
    ">>",
    "&&",
    "||",
    "and",
    "or",
    "is",
]
# Each `_` is a smaller formula. Every one of these parses, whatever fills it.
FORMS = [
    *(f"_ {operator} _" for operator in OPERATORS),
    *("- _", "+ _", "~ _", "! _", "* _", "(not _)", "(_ is not _)", "(_)"),
    *("(_ ? _ : _)", "(_ if _ else _)", "(_ ? _ ? _ : _ : _ ? _ : _)"),
    *("_ .mT", "_ ->sizes()", "_ .sum(_, keepdim=_)", "f()", "at::where(_, _, _,)"),
    *("std::get<0>(_)", "static_cast<double>(_)", "IntArrayRef{_, _}"),
    *("x[_]", "x[..., _ : _ : _]", "x[:, : _]", "x[_ :]", "x[: : _]"),
    *("[_, _]", "{_}", "(_,)", "(_, _)", "[_ for i in _]", "/* c */ _"),
    "[&](const Tensor& a, int b) { return _; }",
]


def draw(generator, depth):
    if depth == 0 or generator.random() < 0.1:
        return generator.choice(LEAVES)
    first, *rest = generator.choice(FORMS).replace("static_", "static\0").split("_")
    parts = [draw(generator, depth - 1) + text for text in rest]
    return "".join([first, *parts]).replace("\0", "_")


@pytest.mark.parametrize("seed", range(4))
def test_a_random_formula_prints_and_parses_back(seed):
    generator = random.Random(seed)
    kinds = set()
    for _ in range(500):
        text = draw(generator, 4)
        node = parse_formula(text)
        printed = print_formula(node)
        assert parse_formula(printed) == node, text
        assert print_formula(parse_formula(printed)) == printed
        kinds |= {type(item).__name__ for item in syntax.walk(node)}
    assert kinds | {"Statement"} == {
        kind.__name__ for kind in syntax.Node.__subclasses__()
    }


def test_each_of_pytorchs_formulas_prints_and_parses_back(pytorch_derivatives):
    nodes = [
        item.formula.tree
        for op in read(pytorch_derivatives.read_bytes()).ops
        for variant in op.derivatives
        for item in (*variant.gradients, *variant.tangents)
    ]
    assert len(nodes) > 1200
    assert [parse_formula(print_formula(node)) for node in nodes] == nodes
