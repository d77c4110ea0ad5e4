"""What each kind of node in a formula's syntax tree comes to."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from derivgen.diagnostics import suggest
from derivgen.frontend.resolve import calls, invoking, operators, subscripts
from derivgen.frontend.resolve.comprehensions import comprehension
from derivgen.frontend.resolve.conditions import first_that_decides, library_form_binary
from derivgen.frontend.resolve.functional import from_library
from derivgen.frontend.resolve.functions import dtype_limit, unqualified
from derivgen.frontend.resolve.statements import resolve_block
from derivgen.frontend.resolve.visitor import Visitor, opaque
from derivgen.ir import syntax, types
from derivgen.ir.builders import dtype_literal, tuple_value
from derivgen.ir.constants import CONSTANTS, PYTHON_TYPES
from derivgen.ir.conversions import has_opaque, is_opaque
from derivgen.ir.mistakes import Mistake
from derivgen.ir.values import (
    Literal,
    Value,
    Variable,
    literal,
    name_of,
    negation,
    primitive,
    rebuilt,
    unknown,
)

_COMPOUND = (syntax.Binary, syntax.Group)


def _dots(resolver: Visitor, node: syntax.Dots) -> Value:
    raise Mistake("syntax-error", "`...` can stand only as an index, as in `x[..., 0]`")


def _name(resolver: Visitor, node: syntax.Name) -> Value:
    name = node.name
    if value := resolver.scope.find(name):
        return _fresh(value)
    if constant := CONSTANTS.get(unqualified(name)):
        return Literal(constant[0], (), constant[1])
    if name in PYTHON_TYPES:  # `dtype=bool`
        return dtype_literal(PYTHON_TYPES[name])
    # C++ may have a constant of its own in scope.
    if not resolver.is_library_form and re.match(r"k[A-Z]|[A-Z][A-Z_]+$|\w+::", name):
        return unknown(f"the constant `{name}` is not known")
    raise resolver.scope.unknown_name(name)


def _attribute(resolver: Visitor, node: syntax.Attribute) -> Value:
    if path := resolver.module_path(node):
        if constant := CONSTANTS.get(path):
            return Literal(constant[0], (), constant[1])
        message = f"`{path}` is not a known constant"
        if resolver.callables.table.overloads(node.name):
            raise Mistake("unknown-name", message, help=f"call it: `{path}(...)`")
        raise Mistake("unknown-name", message, help=partial(suggest, path, CONSTANTS))
    call = node.owner
    if isinstance(call, syntax.Call) and len(call.arguments) <= 1:
        function = resolver.module_path(call.function)
        if function in ("torch.finfo", "torch.iinfo") and not call.keywords:
            dtype = (
                resolver.visit(call.arguments[0])
                if call.arguments
                else from_library(resolver, "torch.get_default_dtype")
            )
            if is_opaque(dtype.type):
                return opaque(dtype)
            return dtype_limit(function, dtype, node.name)
    owner = resolver.visit(node.owner)
    field = None
    if type(owner) is Variable and owner.type.is_tuple:
        field = resolver.scope.find(f"{owner.name}.{node.name}")
    return field or calls.attribute(owner, node)


def _unary(resolver: Visitor, node: syntax.Unary) -> Value:
    operand = resolver.visit(node.operand)
    if is_opaque(operand.type):
        return opaque(operand)
    if node.operator in ("!", "not"):
        return negation(resolver.condition(operand))
    return operators.unary(node.operator, operand)


def _binary(resolver: Visitor, node: syntax.Binary) -> Value:
    if node.operator in ("and", "or"):
        return _junction(resolver, node)
    if resolver.is_library_form and (
        type(node.left) in _COMPOUND or type(node.right) in _COMPOUND
    ):
        return library_form_binary(resolver, node)
    return resolver.operate(
        node.operator, resolver.visit(node.left), resolver.visit(node.right)
    )


def _junction(resolver: Visitor, node: syntax.Binary) -> Value:
    left, right = resolver.visit(node.left), resolver.visit(node.right)
    is_plain = left.type == right.type == types.BOOL
    if not is_plain and (value := first_that_decides(resolver, node, left, right)):
        return value
    conditions = map(resolver.condition, (left, right))
    return primitive(node.operator, types.BOOL, *conditions)


def _conditional(resolver: Visitor, node: syntax.Conditional) -> Value:
    return resolver.choice(*map(resolver.visit, node.children()))


def _fresh(value: Value) -> Value:
    """A copy of a value that is used in several places, to take one place's origin."""
    return rebuilt(value, value.operands)


def _sequence(resolver: Visitor, node: syntax.Sequence) -> Value:
    if any(map(syntax.is_starred, node.items)):
        return resolver.packed(*resolver.starred(node.items))
    items = [resolver.visit(item) for item in node.items]
    make = tuple_value if node.bracket == "(" else operators.list_value
    return make(*items)


def _function_literal(resolver: Visitor, node: syntax.Lambda) -> Value:
    reason = "a C++ lambda cannot be generated"
    names: dict[str, Value] = {name: unknown(reason) for name in node.parameters}
    with resolver.names(names):
        body = resolver.visit(node.body)
    if resolver.is_library_form:
        raise Mistake("wrong-type", reason, help="write `[... for item in items]`")
    return unknown(reason, body)


def _subscript(resolver: Visitor, node: syntax.Subscript) -> Value:
    owner = resolver.visit(node.owner)
    if owner.type.is_tensor and (axes := subscripts.new_axes(node.indices)):
        place, count = literal(axes[0]), resolver.visit(axes[1])
        return from_library(resolver, "_with_axes", owner, place, count)
    indices = [_index(resolver, index) for index in node.indices]
    ranges = (index if isinstance(index, tuple) else [index] for index in indices)
    values = [part for parts in ranges for part in parts if part]
    if has_opaque((owner, *values)):
        return opaque(owner, *values)
    tensorize = partial(from_library, resolver, "_indices")
    try:
        return _fresh(subscripts.subscript(owner, indices, tensorize))
    except Mistake as mistake:
        is_grads = node.owner == syntax.Name(0, 0, "grads") and name_of(owner) == "list"
        is_gradient = is_grads and "grads" not in resolver.scope.names
        if is_gradient and mistake.rule == "index-out-of-range":
            return unknown(mistake.message, owner)  # `check_grad_usage` reports it.
        raise


def _index(resolver: Visitor, node: syntax.Node) -> subscripts.Index:
    if isinstance(node, syntax.Slice):
        parts = (node.lower, node.upper, node.step)
        return subscripts.Range(
            *(resolver.visit(part) if part else None for part in parts)
        )
    return None if isinstance(node, syntax.Dots) else resolver.visit(node)


_HANDLERS: dict[type[syntax.Node], Callable[[Visitor, Any], Value]] = {
    syntax.Constant: lambda resolver, node: literal(node.value),
    syntax.Dots: _dots,
    syntax.Group: lambda resolver, node: resolver.visit(node.inner),
    syntax.Name: _name,
    syntax.Attribute: _attribute,
    syntax.Unary: _unary,
    syntax.Binary: _binary,
    syntax.Conditional: _conditional,
    syntax.Sequence: _sequence,
    syntax.Comprehension: comprehension,
    syntax.Lambda: _function_literal,
    syntax.Subscript: _subscript,
    syntax.Call: invoking.call,
    syntax.Block: resolve_block,
}


class FormulaResolver(Visitor):
    handlers = _HANDLERS
