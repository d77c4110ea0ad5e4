"""Walks a formula's syntax tree and builds its typed value."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from functools import partial, reduce
from itertools import islice
from typing import Any

from derivgen.diagnostics import Diagnostic, Severity, suggest
from derivgen.frontend.resolve import calls, invoking, operators, sequences, subscripts
from derivgen.frontend.resolve.calls import Callables
from derivgen.frontend.resolve.functions import dtype_limit, unqualified
from derivgen.frontend.resolve.scope import Scope
from derivgen.ir import syntax, types
from derivgen.ir.builders import tuple_value
from derivgen.ir.constants import CONSTANTS, PYTHON_TYPES
from derivgen.ir.conversions import as_condition, convert, has_opaque, is_opaque, join
from derivgen.ir.mistakes import Mistake, wrong_type
from derivgen.ir.overloads import aten
from derivgen.ir.spec import Formula
from derivgen.ir.values import (
    Literal,
    Primitive,
    Role,
    Value,
    Variable,
    literal,
    name_of,
    negation,
    primitive,
    unknown,
    walk,
)
from derivgen.limits import MAX_EXPANDED_SIZE

_SHORT_FORMULA_LENGTH = 200
# Finding the nearest name takes milliseconds, which thousands of mistakes would add up.
_MAX_SEARCHES = 100
_COMPOUND = (syntax.Binary, syntax.Group)
_MODULES = ("torch", "math", "F", "nn", "np")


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
        # For each comprehension around here that is being written out, its length.
        self.copies: tuple[int, ...] = ()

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
        # A plain variable is the commonest node of all.
        if (
            type(node) is syntax.Name
            and type(known := self.scope.names.get(node.name)) is Variable
        ):
            value: Value = Variable(known.type, (), known.role, known.name)
        else:
            try:
                value = _VISITORS[type(node)](self, node)
            except Mistake as mistake:
                value = self.report(mistake, node)
        value.origin = node
        return value

    def dispatch(self, node: syntax.Node) -> Value:
        return _VISITORS[type(node)](self, node)

    def constant(self, node: syntax.Constant) -> Value:
        return literal(node.value)

    def dots(self, node: syntax.Dots) -> Value:
        raise Mistake(
            "syntax-error", "`...` can stand only as an index, as in `x[..., 0]`"
        )

    def group(self, node: syntax.Group) -> Value:
        return self.visit(node.inner)

    def name(self, node: syntax.Name) -> Value:
        name = node.name
        if value := self.scope.find(name):
            return _fresh(value)
        if constant := CONSTANTS.get(unqualified(name)):
            return Literal(constant[0], (), constant[1])
        if name in PYTHON_TYPES:  # `dtype=bool`
            return Literal(types.DTYPE, (), PYTHON_TYPES[name])
        # C++ may have a constant of its own in scope.
        if not self.is_library_form and re.match(r"k[A-Z]|[A-Z][A-Z_]+$|\w+::", name):
            return unknown(f"the constant `{name}` is not known")
        raise self.scope.unknown_name(name)

    def module_path(self, node: syntax.Node) -> str | None:
        """`torch.linalg.norm` as text, unless the formula has a `torch` of its own."""
        if type(node) is syntax.Attribute:
            owner = self.module_path(node.owner)
            return owner and f"{owner}.{node.name}"
        if type(node) is syntax.Name and node.name in _MODULES:
            return None if self.scope.find(node.name) else node.name
        return None

    def attribute(self, node: syntax.Attribute) -> Value:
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
        if isinstance(call, syntax.Call) and len(call.arguments) <= 1:
            function = self.module_path(call.function)
            if function in ("torch.finfo", "torch.iinfo") and not call.keywords:
                dtype = (
                    self.visit(call.arguments[0])
                    if call.arguments
                    else invoking.from_library(self, "torch.get_default_dtype")
                )
                if is_opaque(dtype.type):
                    return _opaque(dtype)
                return dtype_limit(function, dtype, node.name)
        owner = self.visit(node.owner)
        field = None
        if type(owner) is Variable and owner.role is Role.LET and owner.type.is_tuple:
            field = self.scope.find(f"{owner.name}.{node.name}")
        return field or calls.attribute(owner, node)

    def unary(self, node: syntax.Unary) -> Value:
        operand = self.visit(node.operand)
        if is_opaque(operand.type):
            return _opaque(operand)
        if node.operator in ("!", "not"):
            return negation(self.condition(operand))
        return operators.unary(node.operator, operand)

    def condition(self, value: Value) -> Value:
        if value.type == types.TENSOR:
            from derivgen.frontend.resolve.static_values import is_zero_dimensional

            if is_zero_dimensional(value):
                return aten("is_nonzero", value)
        return as_condition(value, self.is_library_form)

    def binary(self, node: syntax.Binary) -> Value:
        if node.operator in ("and", "or"):
            return self.junction(node)
        if self.is_library_form and (
            type(node.left) in _COMPOUND or type(node.right) in _COMPOUND
        ):
            from derivgen.frontend.resolve.conditions import library_form_binary

            return library_form_binary(self, node)
        return self.operate(
            node.operator, self.visit(node.left), self.visit(node.right)
        )

    def operate(self, operator: str, left: Value, right: Value) -> Value:
        if is_opaque(left.type) or is_opaque(right.type):
            return _opaque(left, right)
        if operator in ("in", "not in"):
            is_in = sequences.contains(right, left)
            return is_in if operator == "in" else negation(is_in)
        return operators.binary(operator, left, right, self.is_library_form)

    def junction(self, node: syntax.Binary) -> Value:
        left, right = self.visit(node.left), self.visit(node.right)
        if not left.type == right.type == types.BOOL:
            from derivgen.frontend.resolve.conditions import first_that_decides

            if value := first_that_decides(self, node, left, right):
                return value
        conditions = map(self.condition, (left, right))
        return primitive(node.operator, types.BOOL, *conditions)

    def conditional(self, node: syntax.Conditional) -> Value:
        return self.choice(*map(self.visit, node.children()))

    def choice(self, condition: Value, then: Value, otherwise: Value) -> Value:
        condition = self.condition(condition)
        type = join(then.type, otherwise.type)
        is_sequence = any(
            side.type.is_list or side.type.is_tuple for side in (then, otherwise)
        )
        if type is None and is_sequence:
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

    def sequence(self, node: syntax.Sequence) -> Value:
        if any(map(syntax.is_starred, node.items)):
            return self.packed(*self.starred(node.items))
        items = [self.visit(item) for item in node.items]
        make = tuple_value if node.bracket == "(" else operators.list_value
        return make(*items)

    def starred(self, nodes: Sequence[syntax.Node]) -> tuple[list[Value], list[bool]]:
        """The value of each of `a, *b`, and whether it has a star."""
        stars = [*map(syntax.is_starred, nodes)]
        pairs = zip(nodes, stars, strict=True)
        return [self.visit(n.children()[0] if star else n) for n, star in pairs], stars

    def packed(self, values: Sequence[Value], stars: Sequence[bool]) -> Value:
        """`[*x.shape[:-1], 2]`."""
        if has_opaque(values):
            return _opaque(*values)
        return reduce(
            operators.concatenation,
            (
                sequences.spread(value) if has_star else operators.list_value(value)
                for value, has_star in zip(values, stars, strict=True)
            ),
        )

    def comprehension(self, node: syntax.Comprehension) -> Value:
        from derivgen.frontend.resolve.comprehensions import comprehension

        return comprehension(self, node)

    def function_literal(self, node: syntax.Lambda) -> Value:
        reason = "a C++ lambda cannot be generated"
        names: dict[str, Value] = {name: unknown(reason) for name in node.parameters}
        with self.names(names):
            body = self.visit(node.body)
        if self.is_library_form:
            raise Mistake("wrong-type", reason, help="write `[... for item in items]`")
        return unknown(reason, body)

    @contextmanager
    def names(self, names: dict[str, Value]) -> Iterator[None]:
        outer, self.scope = self.scope, self.scope.extended(names)
        try:
            yield
        finally:
            self.scope = outer

    def subscript(self, node: syntax.Subscript) -> Value:
        owner = self.visit(node.owner)
        if owner.type.is_tensor and (axes := subscripts.new_axes(node.indices)):
            place, count = literal(axes[0]), self.visit(axes[1])
            return invoking.from_library(self, "_with_axes", owner, place, count)
        indices = [self.index(index) for index in node.indices]
        values = [
            part
            for index in indices
            for part in (index if isinstance(index, tuple) else [index])
            if part
        ]
        if has_opaque((owner, *values)):
            return _opaque(owner, *values)
        tensorize = partial(invoking.from_library, self, "_indices")
        try:
            return _fresh(subscripts.subscript(owner, indices, tensorize))
        except Mistake as mistake:
            is_grads = (
                node.owner == syntax.Name(0, 0, "grads")
                and "grads" not in self.scope.names
            )
            if (
                is_grads
                and mistake.rule == "index-out-of-range"
                and name_of(owner) == "list"
            ):
                return unknown(mistake.message, owner)  # `check_grad_usage` reports it.
            raise

    def index(self, node: syntax.Node) -> subscripts.Index:
        if isinstance(node, syntax.Slice):
            parts = (node.lower, node.upper, node.step)
            return subscripts.Range(
                *(self.visit(part) if part else None for part in parts)
            )
        return None if isinstance(node, syntax.Dots) else self.visit(node)


_VISITORS: dict[type, Callable[[FormulaResolver, Any], Value]] = {
    syntax.Constant: FormulaResolver.constant,
    syntax.Dots: FormulaResolver.dots,
    syntax.Group: FormulaResolver.group,
    syntax.Name: FormulaResolver.name,
    syntax.Attribute: FormulaResolver.attribute,
    syntax.Unary: FormulaResolver.unary,
    syntax.Binary: FormulaResolver.binary,
    syntax.Conditional: FormulaResolver.conditional,
    syntax.Sequence: FormulaResolver.sequence,
    syntax.Comprehension: FormulaResolver.comprehension,
    syntax.Lambda: FormulaResolver.function_literal,
    syntax.Subscript: FormulaResolver.subscript,
    syntax.Call: invoking.call,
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
