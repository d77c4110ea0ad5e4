"""The state of resolving one formula, and the steps that every kind of syntax shares.

It knows no kind of node. `expressions.py` gives it a handler for each.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import Any

from derivgen.diagnostics import Diagnostic, Severity
from derivgen.frontend.resolve import operators, sequences
from derivgen.frontend.resolve.bindings import is_larger
from derivgen.frontend.resolve.calls import Callables, Function
from derivgen.frontend.resolve.scope import Scope
from derivgen.frontend.resolve.static_values import is_zero_dimensional
from derivgen.ir import syntax, types
from derivgen.ir.builders import branch
from derivgen.ir.constants import MODULES
from derivgen.ir.conversions import as_condition, has_opaque, is_opaque, join
from derivgen.ir.mistakes import Mistake, wrong_type
from derivgen.ir.overloads import Arguments, aten
from derivgen.ir.spec import Formula
from derivgen.ir.values import Unknown, Value, negation, unknown
from derivgen.limits import MAX_EXPANDED_SIZE

_SHORT_FORMULA_LENGTH = 200
# Finding the nearest name takes milliseconds, which thousands of mistakes would add up.
_MAX_SEARCHES = 100


class Visitor:
    """Resolves one formula. A mistake is reported once, and its value is `Unknown`."""

    handlers: Mapping[type[syntax.Node], Callable[[Visitor, Any], Value]]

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
        # For each comprehension around here that is being written out, its length.
        self.copies: tuple[int, ...] = ()
        self.fit: Callable[[Value], Value] | None = None  # For each `return`.

    def resolve(self, fit: Callable[[Value], Value] | None = None) -> Value:
        """The formula's value, after `fit`, which may raise a `Mistake` too."""
        root = self.formula.tree
        if root is None:
            return unknown("a formula has a syntax error")
        self.fit = fit
        value = self.visit(root)
        try:
            # Some spellings repeat an operand, so a deep nest of them grows quickly.
            is_long = len(self.formula.text.value) > _SHORT_FORMULA_LENGTH
            if is_long and is_larger(value, MAX_EXPANDED_SIZE):
                value = unknown("a formula is too large")
                message = f"a formula may have at most {MAX_EXPANDED_SIZE:,} parts"
                raise Mistake("limit-exceeded", message)
            return fit(value) if fit and not is_opaque(value.type) else value
        except Mistake as mistake:
            return self.report(mistake, root, value)

    def report(self, mistake: Mistake, node: syntax.Node, *operands: Value) -> Value:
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

    def visit(self, node: syntax.Node) -> Value:
        try:
            value = self.dispatch(node)
        except Mistake as mistake:
            value = self.report(mistake, node)
        value.origin = node
        return value

    def dispatch(self, node: syntax.Node) -> Value:
        return self.handlers[type(node)](self, node)

    def module_path(self, node: syntax.Node) -> str | None:
        """`torch.linalg.norm` as text, unless the formula has a `torch` of its own."""
        if type(node) is syntax.Attribute:
            owner = self.module_path(node.owner)
            return owner and f"{owner}.{node.name}"
        if type(node) is syntax.Name and node.name in MODULES:
            return None if self.scope.find(node.name) else node.name
        return None

    def condition(self, value: Value) -> Value:
        if value.type == types.TENSOR and is_zero_dimensional(value):
            return aten("is_nonzero", value)
        return as_condition(value, self.is_library_form)

    def operate(self, operator: str, left: Value, right: Value) -> Value:
        if is_opaque(left.type) or is_opaque(right.type):
            return opaque(left, right)
        if operator in ("in", "not in"):
            is_in = sequences.contains(right, left)
            return is_in if operator == "in" else negation(is_in)
        return operators.binary(operator, left, right, self.is_library_form)

    def choice(self, condition: Value, then: Value, otherwise: Value) -> Value:
        condition = self.condition(condition)
        if join(then.type, otherwise.type) is None:
            then, otherwise = operators.as_list(then), operators.as_list(otherwise)
        type = join(then.type, otherwise.type)
        if type is None:
            has_tensor = then.type.is_tensor or otherwise.type.is_tensor
            help = (
                "for a tensor of zeros, write `zeros_like(...)`" if has_tensor else None
            )
            raise wrong_type(otherwise, f"`{then.type}` like the other branch", help)
        return branch(type, condition, then, otherwise)

    def call(self, function: Function, arguments: Arguments) -> Value:
        """As ATen or the spec defines it."""
        callables = self.callables
        if isinstance(function, syntax.Attribute):
            return callables.method(function, arguments)
        value = callables.function(function, arguments)
        if callables.supplied and isinstance(value, Unknown):
            return callables.supplied(function.name, arguments, self.scope) or value
        return value

    def starred(self, nodes: Sequence[syntax.Node]) -> tuple[list[Value], list[bool]]:
        """The value of each of `a, *b`, and whether it has a star."""
        return [self.visit(unstarred(at)) for at in nodes], [
            *map(syntax.is_starred, nodes)
        ]

    def packed(self, values: Sequence[Value], stars: Sequence[bool]) -> Value:
        """`[*x.shape[:-1], 2]`."""
        if has_opaque(values):
            return opaque(*values)
        return reduce(
            operators.concatenation,
            (
                sequences.spread(value) if has_star else operators.list_value(value)
                for value, has_star in zip(values, stars, strict=True)
            ),
        )

    @contextmanager
    def names(self, names: dict[str, Value]) -> Iterator[None]:
        outer, self.scope = self.scope, self.scope.extended(names)
        try:
            yield
        finally:
            self.scope = outer


def unstarred(node: syntax.Node) -> syntax.Node:
    return node.children()[0] if syntax.is_starred(node) else node


def opaque(*operands: Value) -> Value:
    return unknown("an operand's type is not known", *operands)
