"""Walks a formula's syntax tree and builds its typed value."""

from __future__ import annotations

import re
from collections.abc import Callable
from copy import copy
from functools import partial
from itertools import islice
from typing import Any

from derivgen.diagnostics import Diagnostic, Severity, suggest
from derivgen.frontend.formula import tree
from derivgen.frontend.resolve import calls, indexing, operators
from derivgen.frontend.resolve.calls import Callables
from derivgen.frontend.resolve.conversions import (
    as_condition,
    as_required,
    convert,
    has_opaque,
    is_opaque,
    join,
)
from derivgen.frontend.resolve.functions import dtype_limit, tuple_value, unqualified
from derivgen.frontend.resolve.members import length
from derivgen.frontend.resolve.mistakes import Mistake, ambiguous, wrong_type
from derivgen.frontend.resolve.overloads import Arguments, Keyword
from derivgen.frontend.resolve.scope import Scope
from derivgen.frontend.spec import types
from derivgen.frontend.spec.constants import CONSTANTS
from derivgen.frontend.spec.model import Formula
from derivgen.ir.values import (
    Literal,
    Primitive,
    Role,
    Unknown,
    Value,
    Variable,
    literal,
    name_of,
    negation,
    primitive,
    unknown,
    variable,
    walk,
)
from derivgen.limits import MAX_EXPANDED_SIZE

_SHORT_FORMULA_LENGTH = 200
# Finding the nearest name takes milliseconds, which thousands of mistakes would add up.
_MAX_SEARCHES = 100
_MODULES = ("torch", "math", "F")


class FormulaResolver:
    """Resolves one formula. A mistake is reported once, and its value is `Unknown`."""

    def __init__(
        self,
        formula: Formula,
        scope: Scope,
        callables: Callables,
        owner: str | None,
        diagnostics: list[Diagnostic],
    ) -> None:
        self.formula = formula
        self.scope = scope
        self.callables = callables
        self.is_library_form = callables.is_library_form
        self.owner = owner
        self.diagnostics = diagnostics

    def resolve(self, fit: Callable[[Value], Value] | None = None) -> Value:
        """The formula's value, after `fit`, which may raise a `Mistake` too."""
        root = self.formula.tree
        if root is None:
            return unknown("a formula has a syntax error")
        value = self.visit(root)
        try:
            # Some spellings repeat an operand, so a deep nest of them grows quickly.
            is_long = len(self.formula.text.value) > _SHORT_FORMULA_LENGTH
            if is_long and any(islice(walk(value), MAX_EXPANDED_SIZE, None)):
                value = unknown("a formula is too large")
                message = f"a formula may have at most {MAX_EXPANDED_SIZE:,} parts"
                raise Mistake("limit-exceeded", message)
            return fit(value) if fit and not is_opaque(value.type) else value
        except Mistake as mistake:
            return self.report(mistake, root, value)

    def report(self, mistake: Mistake, node: tree.Node, *operands: Value) -> Value:
        is_sure = self.is_library_form or self.callables.table.is_authoritative
        severity: Severity = (
            "warning" if mistake.rests_on_table and not is_sure else "error"
        )
        span = self.formula.locate(mistake.node or node)
        help = mistake.help
        if callable(help):
            help = help() if len(self.diagnostics) < _MAX_SEARCHES else None
        self.diagnostics.append(
            Diagnostic(mistake.rule, mistake.message, span, self.owner, severity, help)
        )
        return unknown(mistake.message, *operands)

    def visit(self, node: tree.Node) -> Value:
        # A plain variable is the commonest node of all.
        if (
            type(node) is tree.Name
            and type(known := self.scope.names.get(node.name)) is Variable
        ):
            return Variable(known.type, (), known.role, known.name, origin=node)
        try:
            value = _VISITORS[type(node)](self, node)
        except Mistake as mistake:
            value = self.report(mistake, node)
        value.origin = node
        return value

    def constant(self, node: tree.Constant) -> Value:
        return literal(node.value)

    def group(self, node: tree.Group) -> Value:
        return self.visit(node.inner)

    def name(self, node: tree.Name) -> Value:
        name = node.name
        if value := self.scope.find(name):
            return _fresh(value)
        if constant := CONSTANTS.get(unqualified(name)):
            return Literal(constant[0], (), constant[1])
        # C++ may have a constant of its own in scope.
        if not self.is_library_form and re.match(r"k[A-Z]|[A-Z][A-Z_]+$|\w+::", name):
            return unknown(f"the constant `{name}` is not known")
        raise self.scope.unknown_name(name)

    def module_path(self, node: tree.Node) -> str | None:
        """`torch.linalg.norm` as text, unless the formula has a `torch` of its own."""
        if type(node) is tree.Attribute:
            owner = self.module_path(node.owner)
            return owner and f"{owner}.{node.name}"
        if type(node) is tree.Name and node.name in _MODULES:
            return None if self.scope.find(node.name) else node.name
        return None

    def attribute(self, node: tree.Attribute) -> Value:
        if path := self.module_path(node):
            if constant := CONSTANTS.get(path):
                return Literal(constant[0], (), constant[1])
            message = f"`{path}` is not a known constant"
            if self.callables.table.overloads(node.name):
                raise Mistake("unknown-name", message, help=f"call it: `{path}(...)`")
            raise Mistake(
                "unknown-name", message, help=partial(suggest, path, CONSTANTS)
            )
        call = node.owner
        if isinstance(call, tree.Call) and len(call.arguments) == 1:
            function = self.module_path(call.function)
            if function in ("torch.finfo", "torch.iinfo") and not call.keywords:
                dtype = self.visit(call.arguments[0])
                if is_opaque(dtype.type):
                    return _opaque(dtype)
                return dtype_limit(function, dtype, node.name)
        return calls.attribute(self.visit(node.owner), node)

    def unary(self, node: tree.Unary) -> Value:
        operand = self.visit(node.operand)
        if is_opaque(operand.type):
            return _opaque(operand)
        if node.operator in ("!", "not"):
            return negation(as_condition(operand, self.is_library_form))
        return operators.unary(node.operator, operand)

    def binary(self, node: tree.Binary) -> Value:
        operator = node.operator
        left, right = self.visit(node.left), self.visit(node.right)
        if self.is_library_form:
            _check_precedence(node)
        if operator in ("and", "or"):
            conditions = [
                as_condition(side, self.is_library_form) for side in (left, right)
            ]
            return primitive(operator, types.BOOL, *conditions)
        if is_opaque(left.type) or is_opaque(right.type):
            return _opaque(left, right)
        return operators.binary(operator, left, right, self.is_library_form)

    def conditional(self, node: tree.Conditional) -> Value:
        condition, then, otherwise = map(self.visit, node.children())
        condition = as_condition(condition, self.is_library_form)
        type = join(then.type, otherwise.type)
        if type is None and (then.type.is_list or otherwise.type.is_list):
            then, otherwise = operators.as_list(then), operators.as_list(otherwise)
            type = join(then.type, otherwise.type)
        if type is None:
            has_tensor = then.type.is_tensor or otherwise.type.is_tensor
            help = (
                "for a tensor of zeros, write `zeros_like(...)`" if has_tensor else None
            )
            raise wrong_type(otherwise, f"`{then.type}` like the other branch", help)
        return primitive(
            "if", type, condition, convert(then, type), convert(otherwise, type)
        )

    def sequence(self, node: tree.Sequence) -> Value:
        if any(map(_is_starred, node.items)):
            return self.unpacked(node.items)
        items = [self.visit(item) for item in node.items]
        return (
            tuple_value(*items) if node.bracket == "(" else operators.list_value(*items)
        )

    def unpacked(self, nodes: tuple[tree.Node, ...]) -> Value:
        """`[*x.shape[:-1], 2]`."""
        parts = []
        for node in nodes:
            value = self.visit(node.operand if _is_starred(node) else node)  # type: ignore[attr-defined]
            if is_opaque(value.type):
                return _opaque(value)
            if _is_starred(node):
                value = operators.as_list(as_required(value))
            is_list = _is_starred(node) and value.type.is_list
            parts.append(value if is_list else operators.list_value(value))
        whole = parts[0]
        for part in parts[1:]:
            whole = operators.concatenation(whole, part)
        return whole

    def comprehension(self, node: tree.Comprehension) -> Value:
        items = operators.as_list(as_required(self.visit(node.iterable)))
        if is_opaque(items.type):
            return _opaque(items)
        if not items.type.is_list:
            raise wrong_type(items, "a list after `in`")
        index = variable(Role.LOCAL, f"index#{node.start}", types.INT)
        # Each item reads the list, which is to be computed once.
        source = items
        if not isinstance(items, Variable) and name_of(items) not in ("list", "sizes"):
            source = variable(Role.LOCAL, f"items#{node.start}", items.type)
        item = self.within({node.variable: indexing.item(source, index)}, node.item)
        type = types.list_of(item.type)
        whole = primitive("each", type, index, length(source), item)
        return (
            whole if source is items else primitive("let", type, source, items, whole)
        )

    def function_literal(self, node: tree.Lambda) -> Value:
        reason = "a C++ lambda cannot be generated"
        names: dict[str, Value] = {name: unknown(reason) for name in node.parameters}
        body = self.within(names, node.body)
        if self.is_library_form:
            raise Mistake("wrong-type", reason, help="write `[... for item in items]`")
        return unknown(reason, body)

    def within(self, names: dict[str, Value], node: tree.Node) -> Value:
        outer, self.scope = self.scope, self.scope.extended(names)
        value = self.visit(node)
        self.scope = outer
        return value

    def subscript(self, node: tree.Subscript) -> Value:
        owner = self.visit(node.owner)
        indices = [self.index(index) for index in node.indices]
        values = [index for index in indices if isinstance(index, Value)]
        if has_opaque((owner, *values)):
            return _opaque(owner, *values)
        try:
            return _fresh(indexing.subscript(owner, indices))
        except Mistake as mistake:
            is_grads = (
                node.owner == tree.Name(0, 0, "grads")
                and "grads" not in self.scope.names
            )
            if (
                is_grads
                and mistake.rule == "index-out-of-range"
                and name_of(owner) == "list"
            ):
                return unknown(mistake.message, owner)  # `check_grad_usage` reports it.
            raise

    def index(self, node: tree.Node) -> indexing.Index:
        if isinstance(node, tree.Slice):
            parts = (node.lower, node.upper, node.step)
            return indexing.Range(
                *(self.visit(part) if part else None for part in parts)
            )
        return None if isinstance(node, tree.Dots) else self.visit(node)

    def call(self, node: tree.Call) -> Value:
        function = node.function
        receiver = None
        if type(function) is tree.Attribute:
            if path := self.module_path(function.owner):
                function = tree.Name(
                    function.start, function.end, f"{path}.{function.name}"
                )
            else:
                receiver = self.visit(function.owner)
        if self.is_library_form and any(map(_is_starred, node.arguments)):
            positional = [self.unpacked(node.arguments)]  # `x.view(*sizes, -1)`
        else:
            positional = [*map(self.visit, node.arguments)]
        keywords = node.keywords and [
            Keyword(item.name, self.visit(item.value), item) for item in node.keywords
        ]
        arguments = Arguments(positional, keywords or (), receiver, False)
        try:
            if type(function) is tree.Name:
                value = self.callables.function(function, arguments)
                if (supplied := self.callables.supplied) and type(value) is Unknown:
                    return supplied(function.name, arguments, self.scope) or value
                return value
            if type(function) is tree.Attribute:
                return self.callables.method(function, arguments)
            raise Mistake(
                "wrong-type", "only a function or a method can be called", function
            )
        except Mistake as mistake:
            return self.report(mistake, node, *arguments.values)


_VISITORS: dict[type, Callable[[FormulaResolver, Any], Value]] = {
    tree.Constant: FormulaResolver.constant,
    tree.Group: FormulaResolver.group,
    tree.Name: FormulaResolver.name,
    tree.Attribute: FormulaResolver.attribute,
    tree.Unary: FormulaResolver.unary,
    tree.Binary: FormulaResolver.binary,
    tree.Conditional: FormulaResolver.conditional,
    tree.Sequence: FormulaResolver.sequence,
    tree.Comprehension: FormulaResolver.comprehension,
    tree.Lambda: FormulaResolver.function_literal,
    tree.Subscript: FormulaResolver.subscript,
    tree.Call: FormulaResolver.call,
}


def _fresh(value: Value) -> Value:
    """A copy of a value that is used in several places, to take one place's origin."""
    if type(value) is Variable:
        return Variable(value.type, (), value.role, value.name)
    if type(value) is Primitive:  # `copy` takes ten times as long.
        return Primitive(value.type, value.operands, value.name)
    return copy(value)


def _opaque(*operands: Value) -> Value:
    return unknown("an operand's type is not known", *operands)


def _is_starred(node: tree.Node) -> bool:
    return isinstance(node, tree.Unary) and node.operator == "*"


def _check_precedence(node: tree.Binary) -> None:
    comparisons = (*operators.COMPARISONS, "is", "is not")
    inner = [side for side in node.children() if isinstance(side, tree.Binary)]
    if not any(side.operator in comparisons for side in inner):
        return
    if node.operator in operators.BITWISE:
        mark = node.operator
        raise ambiguous(
            f"C++ compares before `{mark}`, and Python after",
            f"write `(a > 0) {mark} (b < 1)` for C++'s reading, "
            f"or `a > (0 {mark} b)` for Python's",
        )
    if node.operator in comparisons:
        raise ambiguous(
            "Python chains comparisons, and C++ compares the first one's result",
            "write `(a < b) & (b < c)` for Python's reading, or `(a < b) < c` for C++'s",
        )
