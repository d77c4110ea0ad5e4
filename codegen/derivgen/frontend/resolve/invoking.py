"""A call in a formula: first as ATen or the spec defines it, then as Python does."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING

from derivgen.ir import syntax
from derivgen.ir.mistakes import Mistake
from derivgen.ir.overloads import Arguments, Keyword
from derivgen.ir.values import Unknown, Value

if TYPE_CHECKING:
    from derivgen.frontend.resolve.expressions import FormulaResolver

Function = syntax.Name | syntax.Attribute
# PyTorch form takes a name that ATen lacks for a C++ helper's, unless Python has it.
_PYTHON_ONLY = ("zip", "enumerate", "reversed", "sorted", "divmod")


def call(resolver: FormulaResolver, node: syntax.Call) -> Value:
    if resolver.callables.supplied:
        from derivgen.frontend.resolve.pytorch_helpers import as_comprehension

        if comprehension := as_comprehension(node):
            return resolver.visit(comprehension)
    function = node.function
    receiver = None
    if type(function) is syntax.Attribute:
        if path := resolver.module_path(function.owner):
            function = syntax.Name(
                function.start, function.end, f"{path}.{function.name}"
            )
        else:
            receiver = resolver.visit(function.owner)
    stars = None
    if resolver.is_library_form and any(map(syntax.is_starred, node.arguments)):
        positional, stars = resolver.starred(node.arguments)
    else:
        positional = [*map(resolver.visit, node.arguments)]
    keywords = node.keywords and [
        Keyword(item.name, resolver.visit(item.value), item) for item in node.keywords
    ]
    arguments = Arguments(positional, keywords or (), receiver, False)
    try:
        if not isinstance(function, Function):
            # In `nn.ReLU()(x)`, the inner call says what is wrong.
            inner = isinstance(function, syntax.Call) and resolver.visit(function)
            if isinstance(inner, Unknown) and resolver.is_library_form:
                return Unknown(inner.type, (inner, *arguments.values), inner.reason)
            message = "only a function or a method can be called"
            raise Mistake("wrong-type", message, function)
        if stars:
            from derivgen.frontend.resolve.python_calls import call_with_stars

            return call_with_stars(resolver, function, arguments, stars)
        return invoke(resolver, function, arguments)
    except Mistake as mistake:
        return resolver.report(mistake, node, *arguments.values)


def native_call(
    resolver: FormulaResolver, function: Function, arguments: Arguments
) -> Value:
    callables = resolver.callables
    if isinstance(function, syntax.Attribute):
        return callables.method(function, arguments)
    value = callables.function(function, arguments)
    if callables.supplied and type(value) is Unknown:
        return callables.supplied(function.name, arguments, resolver.scope) or value
    return value


def invoke(
    resolver: FormulaResolver, function: Function, arguments: Arguments
) -> Value:
    name = function.name
    try:
        value = native_call(resolver, function, arguments)
    except Mistake as mistake:
        if _is_own(resolver, name, arguments):
            raise
        return _as_python(resolver, function, arguments, mistake)
    if (
        type(value) is Unknown
        and (name in _PYTHON_ONLY or "." in name)
        and not _is_own(resolver, name, arguments)
    ):
        with suppress(Mistake):
            missing = Mistake("unknown-function", value.reason)
            return _as_python(resolver, function, arguments, missing)
    return value


def _is_own(resolver: FormulaResolver, name: str, arguments: Arguments) -> bool:
    helpers, ops = resolver.callables.helpers, resolver.callables.ops
    return not arguments.receiver and (name in helpers or name in ops)


def _as_python(
    resolver: FormulaResolver,
    function: Function,
    arguments: Arguments,
    mistake: Mistake,
) -> Value:
    from derivgen.frontend.resolve.python_calls import call_as_python

    return call_as_python(resolver, function, arguments, mistake)


def from_library(resolver: FormulaResolver, name: str, *positional: Value) -> Value:
    """A call of a function of `functional.yaml`."""
    from derivgen.frontend.resolve.functional import expand

    return expand(resolver, name, Arguments(positional))
