"""Writes out the functions of `ops/functional.yaml`, which PyTorch defines in Python.

Unlike a `body` helper, one is resolved anew at each call, and only in the branches that
its arguments take. So the result's type can depend on a flag, and no test of a constant
reaches the generated code.
"""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

import yaml

from derivgen import ops
from derivgen.diagnostics import count, suggest
from derivgen.frontend.formula.parser import parse_formula
from derivgen.frontend.resolve.bindings import Bindings
from derivgen.frontend.resolve.calls import Callables
from derivgen.frontend.resolve.scope import Scope
from derivgen.frontend.resolve.static_values import known_truth
from derivgen.frontend.resolve.visitor import Visitor
from derivgen.ir import syntax, types
from derivgen.ir.conversions import has_opaque
from derivgen.ir.mistakes import Mistake
from derivgen.ir.overloads import SYNONYMS, Arguments
from derivgen.ir.types import Type
from derivgen.ir.values import Literal, Value, fail, literal, primitive, unknown

_MAX_DEPTH = 30  # Only lists within lists make a function call itself.
_TYPE_TESTS: dict[str, Callable[[Type], bool]] = {
    "is_tensor": lambda type: type.is_tensor,
    "is_list": lambda type: type.required.is_list or type.is_tuple,
    "is_text": lambda type: type.required == types.STR,
    "is_number": lambda type: type.required in types.NUMBERS,
}


class Refusal(Mistake):
    """A mistake that the definition itself describes."""


class Definition(NamedTuple):
    parameters: dict[str, syntax.Node | None]  # With their defaults.
    body: syntax.Node
    read: set[str]  # The names in the body.


@cache
def definitions() -> dict[str, tuple[str, str]]:
    """For each name, the text of its signature and of its body."""
    text = Path(ops.__file__).with_name("functional.yaml").read_text("utf-8")
    table: dict[str, tuple[str, str]] = {}
    for key, body in yaml.load(text, yaml.CBaseLoader).items():
        names, _, parameters = key.partition("(")
        table |= dict.fromkeys(names.split(), (f"f({parameters}", body))
    return table


@cache
def definition_of(name: str) -> Definition:
    signature, body = map(parse_formula, definitions()[name])
    assert isinstance(signature, syntax.Call)
    required = {
        item.name: None for item in signature.arguments if isinstance(item, syntax.Name)
    }
    optional = {item.name: item.value for item in signature.keywords}
    read = {node.name for node in syntax.walk(body) if isinstance(node, syntax.Name)}
    return Definition(required | optional, body, read)


def expand(caller: Visitor, name: str, arguments: Arguments) -> Value:
    if has_opaque(arguments.values):
        message = f"an argument of `{name}` has no known type"
        return unknown(message, *arguments.values)
    definition = definition_of(name)
    given = _bind(name, definition, arguments)
    resolver = _BodyResolver(caller)
    bindings = Bindings()
    names = {key: bindings.share(value, key) for key, value in given.items()}
    for key, default in definition.parameters.items():
        if key not in given:
            assert default
            names[key] = resolver.visit(default)
        elif key not in definition.read and not _is_default(given[key], default):
            message = f"formulas do not take `{key}` in `{name}`"
            help = "leave it out, or call the function in a `python` helper"
            raise Refusal("wrong-arguments", message, given[key].origin, help)
    resolver.scope = Scope(names)
    try:
        return bindings.close(resolver.visit(definition.body))
    except Mistake as mistake:
        # Only the arguments have a place in the user's formula.
        origins = [value.origin for value in given.values()]
        if not any(mistake.node is origin for origin in origins):
            mistake.node = None
        if not isinstance(mistake, Refusal | _Inner) and not name.startswith("_"):
            message = f"`{name}` cannot take these arguments: {mistake.message}"
            raise _Inner(mistake.rule, message, mistake.node, _usage(name)) from None
        raise


def from_library(resolver: Visitor, name: str, *positional: Value) -> Value:
    """A call that the resolver itself adds."""
    return expand(resolver, name, Arguments(positional))


class _Inner(Mistake):
    pass


def _is_default(value: Value, default: syntax.Node | None) -> bool:
    is_constant = isinstance(value, Literal) and isinstance(default, syntax.Constant)
    return is_constant and getattr(value, "value", 0) == getattr(default, "value", 1)


def _usage(name: str) -> str:
    return f"its signature is `{name}{definitions()[name][0][1:]}`"


def _bind(name: str, definition: Definition, arguments: Arguments) -> dict[str, Value]:
    def misfit(
        message: str, node: syntax.Node | None, help: str | None = None
    ) -> Mistake:
        return Mistake("wrong-arguments", f"`{name}` {message}", node, help or usage)

    usage, parameters = _usage(name), definition.parameters
    positional = [*filter(None, [arguments.receiver]), *arguments.positional]
    if extra := positional[len(parameters) :]:
        raise misfit(
            f"takes at most {count(len(parameters), 'argument')}", extra[0].origin
        )
    given = dict(zip(parameters, positional, strict=False))
    for key, value, node in arguments.keywords:
        spelling = key if key in parameters else SYNONYMS.get(key, key)
        if spelling not in parameters:
            raise misfit(f"has no parameter `{key}`", node, suggest(key, parameters))
        if given.setdefault(spelling, value) is not value:
            raise misfit(f"is given `{key}` twice", node)
    for key, default in parameters.items():
        if default is None and key not in given:
            raise misfit(f"needs the argument `{key}`", None)
    return given


class _BodyResolver(Visitor):
    """Raises at the first mistake, and leaves out the branches that are never taken."""

    def __init__(self, caller: Visitor) -> None:
        callables = Callables(caller.callables.table, {}, {}, True)
        super().__init__(caller.formula, Scope({}), callables, caller.owner, [])
        self.handlers, self.copies = caller.handlers, caller.copies
        is_nested = isinstance(caller, _BodyResolver)
        self.is_certain: bool = not is_nested or getattr(caller, "is_certain", True)
        self.depth: int = getattr(caller, "depth", 0) + 1
        if self.depth > _MAX_DEPTH:
            raise Refusal("limit-exceeded", "these lists nest too deeply")

    def report(self, mistake: Mistake, node: syntax.Node, *operands: Value) -> Value:
        raise mistake

    def visit(self, node: syntax.Node) -> Value:
        if isinstance(node, syntax.Name) and node.name in self.scope.names:
            return self.scope.names[node.name]
        if isinstance(node, syntax.Group):
            return self.visit(node.inner)
        if isinstance(node, syntax.Conditional):
            return self._conditional(node)
        if isinstance(node, syntax.Binary):
            return self._binary(node)
        if isinstance(node, syntax.Call) and isinstance(node.function, syntax.Name):
            return self._special(node.function.name, node) or self.dispatch(node)
        return self.dispatch(node)

    def _conditional(self, node: syntax.Conditional) -> Value:
        test = self.condition(self.visit(node.condition))
        truth = known_truth(test)
        if truth is not None:
            return self.visit(node.then if truth else node.otherwise)
        was_certain, self.is_certain = self.is_certain, False
        then, otherwise = self.visit(node.then), self.visit(node.otherwise)
        self.is_certain = was_certain
        return self.choice(test, then, otherwise)

    def _binary(self, node: syntax.Binary) -> Value:
        operator, left = node.operator, self.visit(node.left)
        if operator in ("and", "or"):
            truth = known_truth(left)
            if truth is None:
                return primitive(operator, types.BOOL, left, self.visit(node.right))
            is_decided = truth == (operator == "or")
            return literal(truth) if is_decided else self.visit(node.right)
        if operator in ("is", "is not") and left.type == types.TENSOR:
            return literal(operator == "is not")
        return self.operate(operator, left, self.visit(node.right))

    def _special(self, name: str, node: syntax.Call) -> Value | None:
        if name in _TYPE_TESTS:
            return literal(_TYPE_TESTS[name](self.visit(node.arguments[0]).type))
        if name == "refuse":
            message, *help = (
                str(getattr(text, "value", "")) for text in node.arguments
            )
            if self.is_certain:
                raise Refusal("wrong-arguments", message, help=next(iter(help), None))
            return fail(message)
        if name == "misfit":
            raise Mistake("wrong-type", "no overload fits")
        if name.startswith("_"):
            return expand(self, name, Arguments([*map(self.visit, node.arguments)]))
        return None
