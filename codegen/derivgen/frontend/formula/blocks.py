"""Parses a formula that is a block of statements. Those are Python's, and so is the parser."""

import ast
import re
import warnings
from collections.abc import Iterable, Sequence
from contextlib import suppress
from inspect import Parameter
from itertools import accumulate

from derivgen.diagnostics import TextError, quote
from derivgen.frontend.formula.parser import parse_formula, too_deep
from derivgen.ir import syntax
from derivgen.ir.syntax import Node
from derivgen.limits import MAX_FORMULA_DEPTH, MAX_FORMULA_LENGTH

_RETURN = re.compile(r"\breturn\b")
_CPP_LAMBDA = re.compile(r"\{\s*return\b")
_OPERATORS: dict[type[ast.AST], str] = {
    **{ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.MatMult: "@", ast.Div: "/"},
    **{ast.FloorDiv: "//", ast.Mod: "%", ast.Pow: "**", ast.LShift: "<<"},
    **{ast.RShift: ">>", ast.BitOr: "|", ast.BitXor: "^", ast.BitAnd: "&"},
    **{ast.And: "and", ast.Or: "or", ast.Not: "not", ast.Invert: "~", ast.UAdd: "+"},
    **{ast.USub: "-", ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<="},
    **{ast.Gt: ">", ast.GtE: ">=", ast.Is: "is", ast.IsNot: "is not", ast.In: "in"},
    ast.NotIn: "not in",
}
_EVERY_STEP = "run every step, and choose what to keep with `if` or `torch.where`"
_PASS_IT = "pass the value in, and return the new one"
_USE_NAMES = "give each value a name, or put them in a tuple"
# What statements do not have, and what to write instead.
_REFUSED: dict[type[ast.AST], tuple[str, str]] = {
    ast.While: ("`while`", "write a `for` over a `range` of the most steps it needs"),
    ast.Break: ("`break`", _EVERY_STEP),
    ast.Continue: ("`continue`", "put the rest of the step under an `if`"),
    ast.Global: ("`global`", _PASS_IT),
    ast.Nonlocal: ("`nonlocal`", _PASS_IT),
    ast.Try: ("`try`", "test for the case with `if`"),
    ast.Match: ("`match`", "write `if` and `elif`"),
    ast.With: ("`with` but `with torch.no_grad():`", "put it around the op's call"),
    ast.ClassDef: ("classes", "write a function"),
    ast.NamedExpr: ("`:=`", "assign on a line of its own"),
    ast.JoinedStr: ("f-string but in `assert` and `raise`", "write a plain string"),
    **dict.fromkeys(
        (ast.Import, ast.ImportFrom), ("`import`", "use `torch`, `F` and `math`")
    ),
    **dict.fromkeys((ast.Dict, ast.DictComp), ("dictionaries", _USE_NAMES)),
    **dict.fromkeys((ast.Set, ast.SetComp), ("sets", "write a tuple")),
    **dict.fromkeys((ast.Yield, ast.YieldFrom), ("`yield`", "`append` to a list")),
}


def parse_text(text: str, keeps_lines: bool) -> Node:
    """Statements if `text` has a `return` of Python's, and else one expression."""
    if len(text) > MAX_FORMULA_LENGTH or not _RETURN.search(text):
        return parse_formula(text, keeps_lines)
    with suppress(TextError):  # The word may be in a comment, a string or a C++ lambda.
        tree = parse_formula(text, keeps_lines)
        if not any(node == syntax.Name(0, 0, "return") for node in syntax.walk(tree)):
            return tree
    if _CPP_LAMBDA.search(text):
        return parse_formula(text, keeps_lines)
    return _Reader(text, keeps_lines).root()


def refusal_of(node: ast.stmt | ast.expr) -> tuple[str, str | None]:
    """The message and the help for syntax that statements do not have."""
    what, help = _REFUSED.get(type(node)) or (quote(ast.unparse(node)), None)
    return f"an op can hold no {what}", help


def message_of(node: ast.expr | None) -> str | None:
    """The text of an error. The fields of an f-string stay as they are written."""
    match node:
        case ast.Constant(value=str(text)):
            return text
        case ast.JoinedStr(values=parts):
            return "".join(message_of(part) or "" for part in parts)
        case ast.FormattedValue(value=value):
            return f"{{{ast.unparse(value)}}}"
        case ast.Call(func=ast.Attribute(value=first, attr="format")):
            return message_of(first)
        case ast.Call(args=[first, *_]) | ast.BinOp(left=first):
            return message_of(first)
    return None


class _Reader:
    def __init__(self, text: str, keeps_lines: bool) -> None:
        self.text, self.keeps_lines = text, keeps_lines
        self.lines = re.split(r"(?<=\n)|(?<=\r)(?!\n)", text)
        self.starts = [0, *accumulate(map(len, self.lines))]

    def root(self) -> syntax.Block:
        help = None if self.keeps_lines else "open statements with `|`, to keep lines"
        if help and "#" in self.text and "\n" not in self.text.strip():
            at = self.text.index("#")
            raise TextError("this `#` would hide the lines after it", at, at + 1, help)
        try:
            with warnings.catch_warnings(action="ignore"):
                module = ast.parse(self.text)
        except SyntaxError as error:
            line = min(error.lineno or 1, len(self.lines))
            at = self.starts[line - 1] + max(error.offset or 1, 1) - 1
            raise TextError(error.msg, at, at + 1, help) from None
        except ValueError:
            raise TextError("statements must be plain text", 0, 1) from None
        except (RecursionError, MemoryError):
            raise too_deep(0) from None
        level: list[ast.AST] = [*module.body]
        for _ in range(MAX_FORMULA_DEPTH):
            level = [child for node in level for child in ast.iter_child_nodes(node)]
        if level:
            raise too_deep(0)
        return self.block(module.body, 0, len(self.text))

    def offset(self, line: int, column: int) -> int:
        """Python counts columns in bytes."""
        text = self.lines[line - 1]
        if not text.isascii():
            column = len(text.encode()[:column].decode(errors="ignore"))
        return self.starts[line - 1] + column

    def span(
        self, node: ast.stmt | ast.expr | ast.arg | ast.keyword
    ) -> tuple[int, int]:
        start = self.offset(node.lineno, node.col_offset)
        return start, self.offset(node.end_lineno or 1, node.end_col_offset or 0)

    def refusal(self, node: ast.stmt | ast.expr) -> TextError:
        start, end = self.span(node)
        first_line = self.text[start:end].partition("\n")[0]
        message, help = refusal_of(node)
        return TextError(message, start, start + len(first_line), help)

    def block(self, nodes: Iterable[ast.stmt], start: int, end: int) -> syntax.Block:
        return syntax.Block(start, end, (*filter(None, map(self.statement, nodes)),))

    def statement(self, node: ast.stmt) -> Node | None:
        at = self.span(node)
        match node:
            case ast.Pass() | ast.Expr(ast.Constant()) | ast.AnnAssign(value=None):
                return None
            case ast.Expr(value):
                return syntax.Assign(*at, (), self.value(value))
            case ast.Assign(targets, value):
                return syntax.Assign(*at, self.values(targets), self.value(value))
            case ast.AnnAssign(target, _, value) if value:
                return syntax.Assign(*at, (self.value(target),), self.value(value))
            case ast.AugAssign(changed, operator, value):
                mark = _OPERATORS[type(operator)]
                return syntax.Update(*at, self.value(changed), mark, self.value(value))
            case ast.Delete(targets):
                return syntax.Delete(*at, self.values(targets))
            case ast.Return(returned):
                none = syntax.Constant(*at, None)
                return syntax.Return(*at, self.value(returned) if returned else none)
            case ast.Raise(error):
                name = ast.unparse(error) if error else "an error"
                return syntax.Raise(*at, message_of(error) or f"the op raises {name}")
            case ast.Assert(test, reason):
                message = message_of(reason) or f"`{ast.unparse(test)}` does not hold"
                failure = syntax.Block(*at, (syntax.Raise(*at, message),))
                return syntax.If(*at, self.value(test), syntax.Block(*at, ()), failure)
            case ast.If(test, then, otherwise):
                condition = self.value(test)
                branches = self.block(then, *at), self.block(otherwise, *at)
                return syntax.If(*at, condition, *branches)
            case ast.For(name, iterable, body, after):
                header = self.value(name), self.value(iterable)
                loop = syntax.For(*at, *header, self.block(body, *at))
                rest = self.block(after, *at).statements  # No `break` can skip them.
                return syntax.Block(*at, (loop, *rest)) if rest else loop
            case ast.With([item], body) if ast.unparse(item) == "torch.no_grad()":
                return syntax.NoGrad(*at, self.block(body, *at))
            case ast.FunctionDef(decorator_list=[first, *_]):
                message = "a local function can have no decorator"
                raise TextError(message, *self.span(first))
            case ast.FunctionDef(title, parameters, body):
                start = self.text.find(title, at[0] + len("def"))
                named = syntax.Name(start, start + len(title), title)
                signature = self.parameters(parameters)
                function = syntax.Function(*at, signature, self.block(body, *at))
                return syntax.Assign(*at, (named,), function)
        raise self.refusal(node)

    def parameters(self, node: ast.arguments) -> tuple[syntax.Parameter, ...]:
        if node.kwarg:
            help = "give each keyword a parameter of its own"
            raise TextError("an op can hold no `**`", *self.span(node.kwarg), help)
        positional = [*node.posonlyargs, *node.args]
        defaults = dict(zip(positional[::-1], node.defaults[::-1], strict=False))
        optional = zip(node.kwonlyargs, node.kw_defaults, strict=True)
        defaults |= {item: default for item, default in optional if default}
        groups = {
            Parameter.POSITIONAL_ONLY: node.posonlyargs,
            Parameter.POSITIONAL_OR_KEYWORD: node.args,
            Parameter.VAR_POSITIONAL: [node.vararg] if node.vararg else [],
            Parameter.KEYWORD_ONLY: node.kwonlyargs,
        }
        found: dict[str, syntax.Parameter] = {}
        for kind, item in ((key, item) for key in groups for item in groups[key]):
            start, end = self.span(item)
            if item.arg in found:
                raise TextError(f"two parameters are called `{item.arg}`", start, end)
            name = syntax.Name(start, start + len(item.arg), item.arg)
            default = self.optional(defaults.get(item))
            found[item.arg] = syntax.Parameter(start, end, name, kind, default)
        return (*found.values(),)

    def values(self, nodes: Iterable[ast.expr]) -> tuple[Node, ...]:
        return (*map(self.value, nodes),)

    def optional(self, node: ast.expr | None) -> Node | None:
        return self.value(node) if node else None

    def operand(self, node: ast.expr) -> Node:
        """In parentheses where it needs them to stay apart from a chain."""
        inner = self.value(node)
        is_test = isinstance(node, ast.Compare)
        return syntax.Group(inner.start, inner.end, inner) if is_test else inner

    def chain(self, marks: Sequence[ast.AST], nodes: Sequence[ast.expr]) -> Node:
        if len(nodes) > MAX_FORMULA_DEPTH // 2:
            raise too_deep(self.span(nodes[0])[0])
        left, *others = map(self.operand, nodes)
        for mark, right in zip(marks, others, strict=True):
            operator = _OPERATORS[type(mark)]
            left = syntax.Binary(left.start, right.end, operator, left, right)
        return left

    def value(self, node: ast.expr) -> Node:
        at = self.span(node)
        match node:
            case ast.Name(name):
                return syntax.Name(*at, name)
            case ast.Constant(int(number)) if number >= 2**63:
                message = "this number does not fit in 64 bits"
                raise TextError(message, *at, help="write it as a float")
            case ast.Constant(int() | float() | complex() | str() | None as constant):
                return syntax.Constant(*at, constant)
            case ast.Constant(other) if other is ...:
                return syntax.Dots(*at)
            case ast.Attribute(owner, name):
                return syntax.Attribute(*at, self.value(owner), name)
            case ast.UnaryOp(sign, inner):
                return syntax.Unary(*at, _OPERATORS[type(sign)], self.value(inner))
            case ast.Starred(inner):
                return syntax.Unary(*at, "*", self.value(inner))
            case ast.BinOp(left, operator, right):
                sides = self.operand(left), self.operand(right)
                return syntax.Binary(*at, _OPERATORS[type(operator)], *sides)
            case ast.BoolOp(junction, parts):
                return self.chain([junction] * (len(parts) - 1), parts)
            case ast.Compare(
                left, [ast.In() | ast.NotIn() as mark], [ast.Set() as box]
            ):
                items = syntax.Sequence(*self.span(box), "(", self.values(box.elts))
                sign_text = _OPERATORS[type(mark)]
                return syntax.Binary(*at, sign_text, self.operand(left), items)
            case ast.Compare(left, marks, parts):
                return self.chain(marks, [left, *parts])
            case ast.IfExp(test, then, otherwise):
                return syntax.Conditional(*at, *self.values((test, then, otherwise)))
            case ast.Tuple(parts) | ast.List(parts):
                bracket = "[" if isinstance(node, ast.List) else "("
                return syntax.Sequence(*at, bracket, self.values(parts))
            case ast.Slice(lower, upper, step):
                return syntax.Slice(*at, *map(self.optional, (lower, upper, step)))
            case ast.Subscript(owner, index):
                is_several = isinstance(index, ast.Tuple) and index.elts
                indices = self.values(index.elts if is_several else [index])  # type: ignore[attr-defined]
                return syntax.Subscript(*at, self.value(owner), indices)
            case ast.Call(function, parts, keywords):
                callee, positional = self.value(function), self.values(parts)
                named = (*map(self.keyword, keywords),)
                return syntax.Call(*at, callee, positional, named)
            case ast.ListComp(item, loops) | ast.GeneratorExp(item, loops):
                first = self.value(item)
                return syntax.Comprehension(*at, first, (*map(self.loop, loops),))
            case ast.Lambda(parameters, result):
                body = syntax.Block(*at, (syntax.Return(*at, self.value(result)),))
                return syntax.Function(*at, self.parameters(parameters), body)
        raise self.refusal(node)

    def keyword(self, node: ast.keyword) -> syntax.Keyword:
        if node.arg is None:
            help = "give each keyword argument by its name"
            raise TextError("an op can hold no `**`", *self.span(node), help)
        return syntax.Keyword(*self.span(node), node.arg, self.value(node.value))

    def loop(self, node: ast.comprehension) -> syntax.Loop:
        target, *parts = self.values([node.target, node.iter, *node.ifs])
        for part in syntax.walk(target):
            if node.is_async or not isinstance(part, syntax.Name | syntax.Sequence):
                message = "a comprehension can assign only to plain names"
                raise TextError(message, part.start, part.end)
        return syntax.Loop(target.start, parts[-1].end, target, parts[0], (*parts[1:],))
