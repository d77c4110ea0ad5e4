import ast

import pytest

from derivgen.diagnostics import TextError
from derivgen.frontend.formula.parser import parse_formula
from derivgen.ir import syntax
from tests.support.formula_text import print_formula


def grouped(node):
    """The formula with parentheses around each operation."""
    match node:
        case syntax.Binary():
            return f"({grouped(node.left)} {node.operator} {grouped(node.right)})"
        case syntax.Unary():
            return f"({node.operator} {grouped(node.operand)})"
        case syntax.Conditional():
            condition, then, otherwise = map(grouped, node.children())
            return f"({then} if {condition} else {otherwise})"
    return print_formula(node)


@pytest.mark.parametrize(
    "text",
    [
        "a - b - c + d",
        "a + b * c @ d // e % f / g",
        "-a ** -b ** c * d",
        "~a.b(c)[d] ** 2",
        "a << 1 + b >> c",
        "a | b ^ c & d",
        "a or b and not c < d",
        "a is not None and b is None",
        "a if b else c if d or e else f + 1",
    ],
)
def test_operators_bind_as_in_python(text):
    assert ast.dump(ast.parse(grouped(parse_formula(text)))) == ast.dump(
        ast.parse(text)
    )


def test_comparisons_bind_tighter_than_bitwise_operators_as_in_cpp():
    assert grouped(parse_formula("a > 0 & b == c < 1")) == "((a > 0) & (b == (c < 1)))"


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("c ? a : d ? b : e", "a if c else b if d else e"),
        ("a && b || c", "a and b or c"),
        ("f(/*keepdim=*/true, false)", "f(True, False)"),
        ("bias->sizes()", "bias.sizes()"),
        ("::std::nullopt", "std::nullopt"),
        ("IntArrayRef{1, 2}", "IntArrayRef({1, 2})"),
        ("a, b", "(a, b,)"),
        ("0.5f + 2L + 0x1f + 1_000", ".5 + 2 + 31 + 1000"),
        ("0x1e-2", "30 - 2"),
        ("'it\\'s'", '"it\'s"'),
        ("a  # one\n + b", "a + b"),
        ("x[::2, a:]", "x[ : : 2, a : : ]"),
    ],
)
def test_two_spellings_give_one_tree(one, other):
    assert parse_formula(one) == parse_formula(other)


@pytest.mark.parametrize(
    ("one", "other"), [("1", "1.0"), ("1", "true"), ("(a)", "(a,)"), ("[a]", "{a}")]
)
def test_these_differ(one, other):
    assert parse_formula(one) != parse_formula(other)


def test_angle_brackets_are_a_template_only_before_a_call():
    call = parse_formula("std::array<std::vector<bool>, 2>{a}")
    assert call.function.template == ("std::vector<bool>", "2")
    assert grouped(parse_formula("at::kOne < a > b")) == "((at::kOne < a) > b)"


def test_the_words_of_a_template_argument_stay_apart():
    call = parse_formula("static_cast<unsigned long>(a)")
    assert call.function.template == ("unsigned long",)


@pytest.mark.parametrize(
    "inside", ["1 0", " <bool>, 2", "a<b> 2 2", "a<b>,", ",a", "a,,b"]
)
def test_broken_template_arguments_are_not_glued_together(inside):
    with pytest.raises(TextError, match="expected"):
        parse_formula(f"std::get<{inside}>(t)")


def test_a_node_spans_its_text():
    text = " f(a.b, k = -x[1:2]) * [&](int i) { return i; } "
    nodes = syntax.walk(parse_formula(text))
    assert {"a.b", "k = -x[1:2]", "1:2", "[&](int i) { return i; }", text.strip()} < {
        text[node.start : node.end] for node in nodes
    }


@pytest.mark.parametrize(
    ("text", "message", "offset"),
    [
        ("a *", "expected a value, found the end", 3),
        ("f(a", "expected `)`", 3),
        ("a b", "expected an operator, found `b`", 2),
        ("a ? b", "expected `:`", 5),
        ("a if b", "expected `else`", 6),
        ("a.", "expected a name", 2),
        ("x[]", "expected a value", 2),
        ("f(k=1, 2)", "expected a keyword argument", 7),
        ("a \N{MINUS SIGN} b", "U+2212", 2),
        ("f('a)", "never closed", 2),
        ("a /*/ b", "never closed", 2),
        ("'\\q'", "unknown escape", 1),
        ("010", "not a number", 0),
        ("0x", "not a number", 0),
        ("2x", "not a number", 0),
        ("9223372036854775808", "does not fit in 64 bits", 0),
        ("[](int i) { i; }", "expected `return`", 12),
        ("/* nothing */", "expected a value", 13),
    ],
)
def test_a_mistake_is_named_where_it_is(text, message, offset):
    with pytest.raises(TextError) as caught:
        parse_formula(text)
    assert message in caught.value.message
    assert caught.value.start == offset
