"""Parses the one grammar that holds both the C++ and the Python spellings."""

from functools import lru_cache

from derivgen.diagnostics import TextError, quote
from derivgen.frontend.formula.lexer import Token, number_of, string_of, tokenize
from derivgen.ir import syntax
from derivgen.ir.syntax import Node
from derivgen.limits import MAX_FORMULA_DEPTH, MAX_FORMULA_LENGTH, allow_deep_recursion

# C++'s order. Where Python's differs, the resolver asks for parentheses.
_LEVELS = (
    ("or", "||"),
    ("and", "&&"),
    ("not",),
    ("|",),
    ("^",),
    ("&",),
    ("==", "!=", "is", "in"),
    ("<", "<=", ">", ">="),
    ("<<", ">>"),
    ("+", "-"),
    ("*", "/", "//", "%", "@"),
)
_PRECEDENCE = {
    operator: level for level, group in enumerate(_LEVELS, 1) for operator in group
}
_NOT = _PRECEDENCE["not"]
_PRECEDENCE["not"] = _PRECEDENCE["in"]  # Between two values, it opens `not in`.
_UNARY = len(_LEVELS) + 1
_PREFIXES = frozenset({"-", "+", "~", "!", "*"})
_MAX_TEMPLATE_TOKENS = 24
# What may come after each kind of token in a template's arguments.
_TEMPLATE_FOLLOWERS = {
    "<": ("name", "number", ">", ">>"),
    ",": ("name", "number"),
    "name": ("name", "<", ",", ">", ">>"),
    **dict.fromkeys(("number", ">", ">>"), (",", ">", ">>")),
}
_SYNONYMS = {"||": "or", "&&": "and"}
_CONSTANTS = {"true": True, "True": True, "false": False, "False": False, "None": None}
_CLOSING = {"(": ")", "[": "]", "{": "}"}
_HINTS = {
    "for": "put a comprehension in brackets of its own: `[f(a) for a in items]`",
    ":": "formulas have no dictionary and no `:=`: choose with `if`, name with `let`",
    "**": "give each keyword argument by its name",
    "=": "compare with `==`, or end these statements with a `return`",
    ";": "a formula with no `return` is one expression: name values with `let`",
}


@lru_cache(maxsize=1024)  # A third of PyTorch's formulas repeat an earlier one.
def parse_formula(text: str, keeps_lines: bool = True) -> Node:
    """The tree of `text`. Raises `TextError` at the first mistake."""
    if len(text) > MAX_FORMULA_LENGTH:
        message = f"a formula may have at most {MAX_FORMULA_LENGTH:,} characters"
        raise TextError(message, 0, 1, rule="limit-exceeded")
    allow_deep_recursion()
    tokens = tokenize(text, keeps_lines)
    root = _Parser(tokens).formula()
    if len(tokens) > MAX_FORMULA_DEPTH // 2:  # Fewer cannot nest that deep.
        _check_depth(root)
    return root


def too_deep(offset: int) -> TextError:
    return TextError(
        f"a formula may nest at most {MAX_FORMULA_DEPTH} levels deep",
        offset,
        offset + 1,
        help="name its parts with `let` or a helper",
        rule="limit-exceeded",
    )


def _check_depth(root: Node) -> None:
    # A long chain such as `a + b + ...` is deep without the parser recursing.
    level = [root]
    for _ in range(MAX_FORMULA_DEPTH):
        level = [child for node in level for child in node.children()]
        if not level:
            return
    raise too_deep(level[0].start)


class _Parser:
    def __init__(self, tokens: list[Token]) -> None:
        self.tokens = tokens
        self.position = self.depth = 0
        self.kind, self.text, self.start = tokens[0]

    def advance(self) -> Token:
        self.position += 1
        self.kind, self.text, self.start = self.tokens[self.position]
        return self.tokens[self.position - 1]

    def kinds_ahead(self, count: int) -> list[str]:
        start = self.position + 1
        return [token.kind for token in self.tokens[start : start + count]]

    def accept(self, kind: str) -> bool:
        return self.kind == kind and bool(self.advance())

    def expect(self, kind: str) -> Token:
        if self.kind != kind:
            raise self.unexpected("a name" if kind == "name" else f"`{kind}`")
        return self.advance()

    def unexpected(self, expected: str) -> TextError:
        kind, text, start = self.tokens[self.position]
        found = "the end of the formula" if kind == "end" else quote(text)
        message = f"expected {expected}, found {found}"
        help = _HINTS.get(kind)
        if self.position and self.tokens[self.position - 1].text == "lambda":
            help = "only statements have `lambda`: write a comprehension, or a `return`"
        return TextError(message, start, start + len(text), help)

    # formula: expression ("," expression)* [";"]
    def formula(self) -> Node:
        items = [self.expression()]
        while self.accept(","):
            items.append(self.expression())
        if [self.kind, *self.kinds_ahead(1)] not in (["end"], [";", "end"]):
            raise self.unexpected("an operator")
        if len(items) == 1:
            return items[0]
        return syntax.Sequence(items[0].start, items[-1].end, "(", tuple(items))

    # expression: binary ["?" expression ":" expression | "if" binary "else" expression]
    def expression(self) -> Node:
        has_star = self.kind == "*"
        first = self.binary(1)
        if has_star:
            first = syntax.with_star_outside(first)
        if self.kind != "?" and self.kind != "if":
            return first
        self.depth += 1
        if self.advance().kind == "?":
            condition, then = first, self.expression()
            self.expect(":")
        else:
            condition, then = self.binary(1), first
            self.expect("else")
        otherwise = self.expression()
        self.depth -= 1
        return syntax.Conditional(
            first.start, otherwise.end, condition, then, otherwise
        )

    # binary: ("not" binary | unary) (OPERATOR binary)*
    # unary: ("-" | "+" | "~" | "!" | "*") unary | primary postfix
    def binary(self, lowest: int) -> Node:
        self.deepen()
        left: Node
        if self.kind == "not" and lowest <= _NOT:
            start = self.advance().start
            operand = self.binary(_NOT)
            left = syntax.Unary(start, operand.end, "not", operand)
        elif self.kind in _PREFIXES:
            operator, _, start = self.advance()
            operand = self.binary(_UNARY)
            left = syntax.Unary(start, operand.end, operator, operand)
        else:
            left = self.postfix(self.primary())
        while (level := _PRECEDENCE.get(self.kind, 0)) >= lowest:
            operator = self.advance().kind
            if operator == "is" and self.accept("not"):
                operator = "is not"
            elif operator == "not":
                operator = f"not {self.expect('in').kind}"
            right = self.binary(level + 1)
            operator = _SYNONYMS.get(operator, operator)
            left = syntax.Binary(left.start, right.end, operator, left, right)
        self.depth -= 1
        return left

    # postfix: (("." | "->") NAME | "(" arguments ")" | "[" indices "]")* ["**" unary]
    def postfix(self, node: Node) -> Node:
        while True:
            kind = self.kind
            if kind == "." or kind == "->":
                self.advance()
                _, name, start = self.expect("name")
                node = syntax.Attribute(node.start, start + len(name), node, name)
            elif kind == "(" or (kind == "{" and isinstance(node, syntax.Name)):
                node = self.call(node)
            elif kind == "[":
                self.advance()
                indices = [self.index()]
                while self.accept(",") and self.kind != "]":
                    indices.append(self.index())
                end = self.expect("]").start + 1
                node = syntax.Subscript(node.start, end, node, tuple(indices))
            elif kind == "**":
                self.advance()
                exponent = self.binary(_UNARY)
                return syntax.Binary(node.start, exponent.end, "**", node, exponent)
            else:
                return node

    # arguments: (expression ",")* (NAME "=" expression ",")*
    def call(self, function: Node) -> Node:
        if self.kind == "{":  # `IntArrayRef{1, 2}` is `IntArrayRef({1, 2})`.
            braced = self.sequence()
            return syntax.Call(function.start, braced.end, function, (braced,))
        self.advance()
        arguments: list[Node] = []
        keywords: list[syntax.Keyword] = []
        while self.kind != ")":
            if self.kind == "name" and self.tokens[self.position + 1].kind == "=":
                _, name, start = self.advance()
                self.advance()
                value = self.expression()
                keywords.append(syntax.Keyword(start, value.end, name, value))
            elif keywords:
                raise self.unexpected("a keyword argument or `)`")
            else:
                argument = self.expression()
                is_generator = self.kind == "for"
                arguments.append(
                    self.comprehension(argument) if is_generator else argument
                )
            if not self.accept(","):
                break
        end = self.expect(")").start + 1
        return syntax.Call(function.start, end, function, (*arguments,), (*keywords,))

    # index: expression | [expression] ":" [expression] [":" [expression]]
    def index(self) -> Node:
        start = self.start
        lower = None if self.kind == ":" else self.expression()
        if lower and self.kind != ":":
            return lower
        self.advance()
        upper = None if self.kind in (":", ",", "]") else self.expression()
        has_step = self.accept(":") and self.kind not in (",", "]")
        step = self.expression() if has_step else None
        return syntax.Slice(start, self.start, lower, upper, step)

    # primary: NAME [template] | NUMBER | STRING | "..." | lambda | sequence
    def primary(self) -> Node:
        kind = self.kind
        if kind == "name":
            _, name, start = self.advance()
            end = start + len(name)
            if name in _CONSTANTS:
                return syntax.Constant(start, end, _CONSTANTS[name])
            name = name.removeprefix("::")
            if self.kind == "<" and ("::" in name or name == "static_cast"):
                return self.template(name, start, end)
            return syntax.Name(start, end, name)
        if kind == "number" or kind == "string":
            _, text, start = self.advance()
            value = (
                number_of(text, start) if kind == "number" else string_of(text, start)
            )
            return syntax.Constant(start, start + len(text), value)
        if kind == "[":
            ahead = self.kinds_ahead(3)
            if ahead[:2] == ["]", "("] or ahead in (["&", "]", "("], ["=", "]", "("]):
                return self.function_literal()
        if kind in _CLOSING:
            return self.sequence()
        if kind == "...":
            start = self.advance().start
            return syntax.Dots(start, start + 3)
        word = self.tokens[self.position + 1].text if kind == "." else ""
        if word.lower() in ("inf", "nan"):  # As in YAML.
            start = self.advance().start
            return syntax.Constant(start, self.advance().start + 3, float(word))
        raise self.unexpected("a value")

    # template: "<" TYPE ("," TYPE)* ">", before "(" or "{". Else the "<" compares.
    def template(self, name: str, start: int, end: int) -> Node:
        arguments = [""]
        depth = 1
        for position in range(self.position + 1, self.position + _MAX_TEMPLATE_TOKENS):
            kind, text, offset = self.tokens[position]
            previous = self.tokens[position - 1].kind
            if kind not in _TEMPLATE_FOLLOWERS[previous]:
                break
            depth += text.count("<") - text.count(">")
            if depth <= 0:
                if depth or self.tokens[position + 1].kind not in ("(", "{"):
                    break
                arguments[-1] += text[1:]
                self.position = position
                self.advance()
                return syntax.Name(start, offset + len(text), name, tuple(arguments))
            if kind == "," and depth == 1:
                arguments.append("")
            else:
                arguments[-1] += f" {text}" if kind == previous == "name" else text
        return syntax.Name(start, end, name)

    # lambda: "[" ["&" | "="] "]" "(" (TYPE NAME ",")* ")" "{" "return" expression ";" "}"
    def function_literal(self) -> Node:
        start = self.advance().start
        while not self.accept("("):
            self.advance()
        parameters = []
        while self.kind in ("name", "&", "<", ">", ","):
            kind, text, _ = self.advance()
            if kind == "name" and self.kind in (",", ")"):
                parameters.append(text)
        self.expect(")")
        self.expect("{")
        if self.text != "return":
            raise self.unexpected("`return`")
        self.advance()
        body = self.expression()
        self.expect(";")
        return syntax.Lambda(start, self.expect("}").start + 1, tuple(parameters), body)

    # comprehension: expression ("for" targets "in" binary ("if" binary)*)+
    def comprehension(self, item: Node) -> syntax.Comprehension:
        loops = []
        while self.kind == "for":
            start = self.advance().start
            self.deepen()  # Each is a level to the resolver.
            target = self.targets()
            self.expect("in")
            parts = [self.binary(1)]
            while self.accept("if"):
                self.deepen()
                parts.append(self.binary(1))
            loops.append(
                syntax.Loop(start, parts[-1].end, target, parts[0], (*parts[1:],))
            )
        self.depth -= sum(len(loop.children()) for loop in loops)
        return syntax.Comprehension(item.start, loops[-1].end, item, tuple(loops))

    # targets: (NAME | "(" targets ")") ("," (NAME | "(" targets ")"))* [","]
    def targets(self) -> Node:
        self.deepen()
        items: list[Node] = []
        has_comma = False
        while not items or (has_comma and self.kind in ("name", "(")):
            if self.accept("("):
                items.append(self.targets())
                self.expect(")")
            else:
                _, name, start = self.expect("name")
                items.append(syntax.Name(start, start + len(name), name))
            has_comma = self.accept(",")
        self.depth -= 1
        if len(items) == 1 and not has_comma:
            return items[0]
        return syntax.Sequence(items[0].start, items[-1].end, "(", tuple(items))

    def deepen(self) -> None:
        self.depth += 1
        if self.depth > MAX_FORMULA_DEPTH:
            raise too_deep(self.start)

    # sequence: OPEN (expression ",")* CLOSE | OPEN comprehension CLOSE
    def sequence(self) -> Node:
        bracket, _, start = self.advance()
        closing = _CLOSING[bracket]
        items: list[Node] = []
        has_comma = False
        while self.kind != closing:
            items.append(self.expression())
            if self.kind == "for" and bracket != "{" and not has_comma:
                loops = self.comprehension(items[0]).loops
                end = self.expect(closing).start + 1
                return syntax.Comprehension(start, end, items[0], loops)
            if not self.accept(","):
                break
            has_comma = True
        end = self.expect(closing).start + 1
        if bracket == "(" and items and not has_comma:
            return syntax.Group(start, end, items[0])
        return syntax.Sequence(start, end, bracket, tuple(items))
