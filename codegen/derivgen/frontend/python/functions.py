"""Follows a call into a Python function, which becomes a local function of the op."""

import ast
import inspect
from collections.abc import Mapping, Sequence
from functools import partial
from types import FunctionType

from derivgen.frontend.python.known import (
    Group,
    Item,
    Known,
    Origin,
    each_item,
    is_data,
)
from derivgen.frontend.python.library import is_library
from derivgen.frontend.python.sources import Definition, Unreadable, definition_of
from derivgen.frontend.python.translator import (
    Scope,
    Translator,
    assignment,
    bindings_of,
    function,
    signature,
    without_grad,
)
from derivgen.limits import MAX_CALL_DEPTH
from derivgen.source import Span


def opened(
    reader: Translator, callee: Known, caller: Span | None
) -> tuple[Scope, Definition]:
    """Any function with this code and these globals would do, such as another closure."""
    found: FunctionType = callee.value
    file, node = definition_of(found)
    reader.require_type(callee)
    reader.require(callee, f"{{}}.__code__ is {reader.held(found.__code__)}")
    reader.require(callee, f"{{}}.__globals__ is {reader.held(found.__globals__)}")
    place = caller if is_library(found) else None
    return Scope(file, callee, bindings_of(node), caller=place), node


def body_of(reader: Translator, node: Definition) -> list[ast.stmt]:
    """In the function's own scope, whose parameters are set."""
    scope, first = reader.scope, list[ast.stmt]()
    for name, item in scope.names.items():
        # A branch or a loop may assign it, so the op needs it from the start.
        if isinstance(item, Unreadable) or scope.bindings[name] < 2:
            continue
        if is_data(item, has_lists=True):
            with reader.at(node):
                value = reader.code(item)
            if not isinstance(value, ast.Name) or value.id != name:
                first.append(assignment(name, value))
            scope.names[name] = (
                item.called(name) if isinstance(item, Known) else ast.Name(name)
            )
    body = node.body
    if isinstance(body, ast.expr):
        body = [ast.copy_location(ast.Return(body), body)]
    return first + reader.block(body)[0]


def own_signature(found: FunctionType) -> inspect.Signature:
    """That of its code, whatever it wraps or claims."""
    bare = FunctionType(found.__code__, {}, None, found.__defaults__, found.__closure__)
    bare.__kwdefaults__ = found.__kwdefaults__
    return inspect.signature(bare)


def _bound(
    reader: Translator,
    callee: Known,
    positional: Sequence[Item],
    keywords: Mapping[str, Item],
) -> dict[str, Item]:
    found, name = callee.value, callee.value.__name__
    if any(isinstance(item, ast.Starred) for item in positional):
        help = "unpack them first, as in `a, b = x.unbind(-1)`"
        raise Unreadable(f"the number of arguments of `{name}` is not known", help)
    parameters = own_signature(found)
    try:
        given = parameters.bind(*positional, **keywords).arguments
    except TypeError as error:
        raise Unreadable(f"`{name}` refuses this call: {error}") from None
    items: dict[str, Item] = {}
    for at, (key, parameter) in enumerate(parameters.parameters.items()):
        if parameter.kind is parameter.VAR_POSITIONAL:
            items[key] = Group(tuple, [*given.get(key, ())])
        elif parameter.kind is parameter.VAR_KEYWORD:
            more = given.get(key, {})
            items[key] = Group(dict, [*more.values()], [*more])
        elif key in given:
            items[key] = given[key]
        else:
            is_keyword = parameter.kind is parameter.KEYWORD_ONLY
            place = (
                f"__kwdefaults__[{key!r}]"
                if is_keyword
                else f"__defaults__[{at - found.__code__.co_argcount}]"
            )
            source = None if is_library(found) else f"{reader.source(callee)}.{place}"
            origin = Origin.GLOBAL if source else Origin.DERIVED
            items[key] = Known(parameter.default, source, origin, (key,))
    return items


def _is_inert(node: ast.AST) -> bool:
    """Whether it cannot draw or write, so that its turn does not matter."""
    return not any(isinstance(part, ast.Call) for part in ast.walk(node))


def follow(
    reader: Translator,
    callee: Known,
    positional: Sequence[Item],
    keywords: Mapping[str, Item],
    place: Span,
    *,
    has_grad: bool = True,
) -> Item:
    """The function is written for what the reader knows of these arguments."""
    if reader.depth >= MAX_CALL_DEPTH:
        message = f"functions may call each other at most {MAX_CALL_DEPTH} deep"
        raise Unreadable(message, "write the recursion as a loop")
    scope, node = opened(reader, callee, place)
    given = _bound(reader, callee, positional, keywords)
    passed: dict[str, ast.expr] = {}
    # In the order of the call, which is the order in which they are computed.
    order = [id(item) for item in (*positional, *keywords.values())]

    def turn(key: str) -> int:
        item = given[key]
        ids = map(id, (item, *item.items) if isinstance(item, Group) else (item,))
        return next((order.index(part) for part in ids if part in order), 0)

    def name(key: str, is_one: bool, value: ast.expr) -> str:
        own = key if is_one else reader.symbol(key)
        passed[own] = value
        return own

    for key in sorted(given, key=turn):
        item = given[key]
        is_one = not isinstance(item, Group) or (item.kind is list and is_data(item))
        scope.names[key] = reader.settled(item, partial(name, key, is_one))
    parameters, had_grad = dict(scope.names), reader.has_grad
    reader.depth, reader.has_grad = reader.depth + 1, had_grad and has_grad
    try:
        with reader.within(scope):
            body = body_of(reader, node)
    finally:
        reader.depth, reader.has_grad = reader.depth - 1, had_grad
    if len(body) == 1 and isinstance(body[0], ast.Return) and has_grad:
        result = scope.returns[0][1]
        # So that `exists(bias)` or `self.activation()` is known to the caller.
        if isinstance(result, Known) and all(map(_is_inert, passed.values())):
            same = [given[key] for key, item in parameters.items() if item is result]
            if same or not result.spell:
                return same[0] if same else result
    with reader.within(scope):
        record = write_returns(reader)
    if not has_grad:
        body = [without_grad(body)]
    title = _title(callee.value, next(iter(given.values()), None))
    text = f"{title}({[*passed]}){[*map(ast.dump, body)]}"
    if text not in reader.helpers:
        reader.helpers[text] = function(reader.symbol(title), signature(passed), body)
    call = ast.Call(
        ast.Name(vars(reader.helpers[text])["name"]), [*passed.values()], []
    )
    if not record:
        return call
    return Group(record.kind, each_item(call, len(record.keys)), record.keys, call)


def write_returns(reader: Translator) -> Group | None:
    """Gives each `return` its value. A dictionary or a named tuple goes as a tuple.

    The result is one of those, if that is what the function returns.
    """
    records: dict[object, Group | None] = {}
    for line, result in reader.scope.returns:
        with reader.at(line):
            record = result if isinstance(result, Group) and result.keys else None
            records[record and (record.kind, *record.keys)] = record
            if len(records) > 1:
                raise Unreadable("this has other fields than a `return` before it")
            plain = Group(tuple, record.items, whole=record.whole) if record else result
            line.value = reader.code(plain)
    return next(iter(records.values()), None)


def _title(found: FunctionType, first: Item | None) -> str:
    """A layer's `forward` is named after the layer."""
    is_layer = found.__name__ in ("forward", "__call__") and isinstance(first, Known)
    words = getattr(first, "words", ()) if is_layer else ()
    return "_".join(words) or found.__name__.strip("<>")
