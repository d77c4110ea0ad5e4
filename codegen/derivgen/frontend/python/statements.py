"""What each kind of Python statement adds to the op."""

import ast
import operator
import sys
from collections import defaultdict
from collections.abc import Callable
from copy import copy
from typing import Any, NoReturn

import torch

from derivgen.frontend.formula.blocks import message_of, refusal_of
from derivgen.frontend.python import objects
from derivgen.frontend.python.known import (
    Group,
    Item,
    Known,
    Origin,
    call_of,
    each_item,
    is_data,
    is_number,
    reserved,
)
from derivgen.frontend.python.sources import Definition, Unreadable
from derivgen.frontend.python.translator import (
    Purpose,
    Scope,
    Translator,
    bindings_in,
    bindings_of,
    function,
    without_grad,
)


def target_of(reader: Translator, node: ast.expr) -> ast.expr:
    """A place that the op assigns."""
    with reader.at(node):
        match node:
            case ast.Name(name):
                reader.scope.names[name] = ast.Name(name)
                return reader.placed(ast.Name(name), node)
            case ast.Tuple(parts) | ast.List(parts):
                return reader.placed(
                    ast.Tuple([target_of(reader, part) for part in parts]), node
                )
            case ast.Starred(inner):
                return ast.Starred(target_of(reader, inner))
            case ast.Subscript(owner):
                _check_own(reader, owner)
                return reader.tree(node)
        help = "return the value, and assign it outside the op"
        raise Unreadable("an op cannot assign an attribute", help)


def _check_own(reader: Translator, node: ast.expr) -> None:
    owner = reader.item(node)
    if objects.is_object(owner) or isinstance(owner, Group):
        objects.changed(reader, owner)
        raise Unreadable("an op cannot change this in place", "assign the new item")


def _assign_to(reader: Translator, target: ast.expr, item: Item) -> None:
    if isinstance(target, ast.Name):
        return reader.store(target.id, item)
    if isinstance(target, ast.Subscript):
        owner = reader.item(target.value)
        if isinstance(owner, Group) and not is_data(owner):
            return _put(reader, objects.changed(reader, owner), target.slice, item)
    targets = target.elts if isinstance(target, ast.Tuple | ast.List) else []
    is_plain = not any(isinstance(part, ast.Starred) for part in targets)
    # Known items stay known, where no assignment can change one of them.
    is_settled = isinstance(item, Group) and all(
        isinstance(part, Known) and not part.spell for part in item.items
    )
    if targets and is_plain and (is_settled or not is_data(item, has_lists=True)):
        parts = objects.items_of(reader, reader.settled(item, reader.temporary))
        if parts is not None and len(parts) == len(targets):
            for inner, part, old in zip(
                targets, parts, getattr(item, "items", parts), strict=True
            ):
                if isinstance(part, Group) and isinstance(old, Group):
                    part.is_held = old.is_held  # `first, second = {}, {}`
                _assign_to(reader, inner, part)
            return None
    value = reader.code(item)
    return reader.lines.append(ast.Assign([target_of(reader, target)], value, lineno=0))


def _put(reader: Translator, group: Group, index: ast.expr, item: Item) -> None:
    known = reader.item(index)
    if not isinstance(known, Known) or objects.is_tensor(known):
        raise Unreadable("this key or index must be known before the op runs")
    key, item = reader.fix(known), reader.settled(item, reader.temporary)
    if group.kind is dict and key not in group.keys:
        group.keys.append(key)
        group.items.append(item)
    else:
        at = group.keys.index(key) if group.kind is dict else key
        reader.derived(operator.setitem, Known(group.items), Known(at), Known(item))


def _assign(reader: Translator, node: ast.Assign | ast.AnnAssign) -> None:
    if not node.value:
        return
    item = reader.item(node.value)
    first, *others = node.targets if isinstance(node, ast.Assign) else [node.target]
    if others and is_data(item):
        value = reader.code(item)
        targets = [target_of(reader, target) for target in (first, *others)]
        reader.lines.append(ast.Assign(targets, value, lineno=0))
        return
    item = reader.settled(item, reader.temporary) if others else item
    for target in first, *others:
        _assign_to(reader, target, item)


def _update(reader: Translator, node: ast.AugAssign) -> None:
    target = node.target
    old = reader.item(target) if isinstance(target, ast.Name) else None
    if isinstance(old, Known) and is_number(old.value):
        whole = ast.copy_location(ast.BinOp(target, node.op, node.value), node)
        return _assign_to(reader, target, reader.item(whole))
    if old and not is_data(old):
        _check_own(reader, target)
    value = reader.tree(node.value)
    return reader.lines.append(ast.AugAssign(target_of(reader, target), node.op, value))  # type: ignore[arg-type]


def _evaluate(reader: Translator, node: ast.Expr) -> None:
    match node.value:
        case ast.Call(ast.Attribute(ast.Name() as name, "append"), [added], []):
            if isinstance(owner := reader.item(name), Group):
                last = reader.settled(reader.item(added), reader.temporary)
                objects.changed(reader, owner).items.append(last)
                return
    if not isinstance(item := reader.item(node.value), Known):
        reader.lines.append(ast.Expr(reader.code(item)))


def _return(reader: Translator, node: ast.Return) -> bool:
    """Whoever reads the function gives the line its value."""
    line = ast.copy_location(ast.Return(), node)
    reader.lines.append(line)
    reader.scope.returns.append(
        (line, reader.item(node.value) if node.value else Known(None))
    )
    return True


def _raise(reader: Translator, node: ast.Raise) -> bool:
    error = node.exc.func if isinstance(node.exc, ast.Call) else node.exc
    name = ast.unparse(error).rpartition(".")[2] if error else "RuntimeError"
    message = ast.Constant(message_of(node.exc) or f"the op raises {name}")
    kind = reserved(name if name.isidentifier() else "RuntimeError")
    reader.lines.append(ast.Raise(ast.Call(kind, [message], [])))
    return True


def _assert(reader: Translator, node: ast.Assert) -> bool:
    test = reader.test(node.test) if __debug__ else True
    message = message_of(node.msg) or f"`{ast.unparse(node.test)}` does not hold"
    if test is not True:
        reader.lines.append(
            ast.Assert(test or ast.Constant(False), ast.Constant(message))
        )
    return test is False


def _delete(reader: Translator, node: ast.Delete) -> None:
    for target in node.targets:
        if not isinstance(target, ast.Name):
            raise Unreadable(
                "an op can delete only a name", "build a new list from slices"
            )
        reader.scope.names[target.id] = Unreadable(f"`{target.id}` has been deleted")


def _if(reader: Translator, node: ast.If) -> bool:
    test = reader.test(node.test)
    if isinstance(test, bool):
        return reader.run(node.body if test else node.orelse)
    scope, before = reader.scope, reader.scope.names
    bodies, outcomes = [], []
    for branch in node.body, node.orelse:
        scope.names = dict(before)
        lines, has_ended = reader.block(branch)
        bodies.append(lines)
        outcomes += [] if has_ended else [scope.names]
    reader.lines.append(ast.If(test, bodies[0] or [ast.Pass()], bodies[1]))
    _join(reader, outcomes or [before], "a condition that the op tests")
    return not outcomes


def _join(
    reader: Translator, outcomes: list[dict[str, Item | Unreadable]], reason: str
) -> None:
    """What is known after any one of several paths."""
    every = {name for names in outcomes for name in names}
    first = outcomes[0]
    differing = [
        name
        for name in every
        if any(names.get(name) is not first.get(name) for names in outcomes)
    ]
    joined: dict[str, Item | Unreadable] = {}
    for names in outcomes:
        reader.scope.names = dict(names)
        reader.forget(differing, reason)
        lost = {
            name: item for name, item in joined.items() if isinstance(item, Unreadable)
        }
        joined = joined | reader.scope.names | lost
    reader.scope.names = joined


def _for(reader: Translator, node: ast.For) -> bool:
    scope = reader.scope
    before, num_returns = scope.names, len(scope.returns)
    try:
        source = reader.tree(node.iter)
        scope.names = dict(before)
        reader.forget(bindings_in([node.target, *node.body]), "the step of a loop")
        entered = dict(scope.names)
        target = target_of(reader, node.target)
        body = reader.block(node.body)[0] or [ast.Pass()]
        _join(reader, [entered, scope.names], "the step of a loop")
        kept = (at for at in before if not isinstance(before[at], Unreadable))
        if any(isinstance(scope.names[name], Unreadable) for name in kept):
            help = "assign only tensors and numbers"
            raise Unreadable("a loop cannot choose between objects", help)
        reader.lines.append(ast.For(target, source, body, [], lineno=0))
    except Unreadable:  # Perhaps for an item that is an object, such as a layer.
        reader.scope, scope.names = scope, before
        del scope.returns[num_returns:]
        items = steps_of(reader, node.iter, reader.temporary)
        if items is None:
            raise
        for item in items:
            _assign_to(reader, node.target, item)
            if reader.run(node.body):
                return True
    return reader.run(node.orelse)


def steps_of(
    reader: Translator, node: ast.expr, name: Callable[[ast.expr], str]
) -> list[Item] | None:
    """The items of a loop, if the reader can count them. `name` computes a value first."""
    is_plain = isinstance(node, ast.Call) and isinstance(node.func, ast.Name)
    callee = reader.item(node.func) if is_plain else None  # type: ignore[attr-defined]
    kind = callee.value if isinstance(callee, Known) else None
    if not isinstance(node, ast.Call) or not any(
        kind is item for item in (zip, enumerate, reversed)
    ):
        if isinstance(whole := reader.item(node), ast.expr):
            return None
        return objects.items_of(reader, reader.settled(whole, name))
    reader.require_same(callee)  # type: ignore[arg-type]
    columns = [
        steps_of(reader, part, name) for part in node.args[: None if kind is zip else 1]
    ]
    counted = [column for column in columns if column is not None]
    if not counted:
        return None
    if kind is reversed:
        return counted[0][::-1]
    size = min(map(len, counted))
    if kind is enumerate:
        given = [*node.args[1:], *(keyword.value for keyword in node.keywords)]
        start = reader.item(given[0]) if given else Known(0)
        if not isinstance(start, Known):
            return None
        columns.insert(0, [Known(reader.fix(start) + at) for at in range(size)])
    for at, column in enumerate(columns):
        if column is None:
            listed = name(call_of("list", reader.tree(node.args[at])))
            columns[at] = each_item(ast.Name(listed), size)
    return [Group(tuple, [*row]) for row in zip(*columns, strict=False)]


def _with(reader: Translator, node: ast.With) -> bool:
    (first, *others), body = node.items, node.body
    if others:
        body = [ast.copy_location(ast.With(others, body), node)]
    context = first.context_expr
    if not isinstance(context, ast.Call) or first.optional_vars:
        _refuse(reader, node)
    if not isinstance(callee := reader.item(context.func), Known):
        _refuse(reader, node)
    if reader.fix(callee) is torch.no_grad:
        had_grad, reader.has_grad = reader.has_grad, False
        try:
            lines, has_ended = reader.block(body)
        finally:
            reader.has_grad = had_grad
        reader.lines.append(without_grad(lines or [ast.Pass()]))
        return has_ended
    kind = callee.value if isinstance(callee.value, type) else object
    if kind is torch.profiler.record_function:  # The op has an entry of its own there.
        return reader.run(body)
    switches = [item.value for item in context.keywords if item.arg == "enabled"]
    is_autocast = issubclass(kind, torch.autocast)
    if is_autocast and switches and reader.test(switches[0]) is False:
        is_on = reader.asked(torch._C._is_any_autocast_enabled)
        if reader.purpose is Purpose.CALL and not reader.decide(is_on):
            return reader.run(body)
        help = "turn autocast off around the op's call"
        raise Unreadable("an op cannot turn autocast off", help)
    raise Unreadable(*refusal_of(node))


def local_function(reader: Translator, node: Definition) -> tuple[ast.arguments, Scope]:
    """The parameters of a `def` or a `lambda` that the op keeps, and its scope."""
    given = copy(node.args)
    if given.kwarg or (isinstance(node, ast.FunctionDef) and node.decorator_list):
        help = "define it outside this function"
        raise Unreadable("a local function can have no `**` and no decorator", help)
    for group in "posonlyargs", "args", "kwonlyargs":
        setattr(given, group, [ast.arg(item.arg) for item in getattr(given, group)])
    given.vararg = given.vararg and ast.arg(given.vararg.arg)
    given.defaults = [*map(reader.tree, given.defaults)]
    given.kw_defaults = [item and reader.tree(item) for item in given.kw_defaults]
    return given, reader.inner_scope(bindings_of(node), is_function=True)


def _define(reader: Translator, node: ast.FunctionDef) -> None:
    parameters, scope = local_function(reader, node)
    reader.scope.names[node.name] = ast.Name(node.name)
    with reader.within(scope):
        body = reader.block(node.body)[0]
        for line, result in scope.returns:
            with reader.at(line):
                line.value = reader.code(result)
    reader.lines.append(function(node.name, parameters, body))


def _import(reader: Translator, node: ast.Import | ast.ImportFrom) -> None:
    for alias in node.names:
        first = alias.name.partition(".")[0]
        path = getattr(node, "module", alias.name if alias.asname else first)
        if path not in sys.modules or vars(node).get("level"):
            raise Unreadable(
                "an op cannot import this", "import it outside the function"
            )
        found: Item = Known(
            sys.modules[path], f"{reader.held(sys.modules)}[{path!r}]", Origin.GLOBAL
        )
        if isinstance(node, ast.ImportFrom):
            found = objects.attribute(reader, found, alias.name)
        reader.store(alias.asname or first, found)


def _refuse(reader: Translator, node: ast.stmt) -> NoReturn:
    raise Unreadable(*refusal_of(node))


STATEMENTS: dict[type[ast.AST], Callable[[Translator, Any], bool | None]] = defaultdict(
    lambda: _refuse,
    {
        ast.Pass: lambda reader, node: None,
        **dict.fromkeys((ast.Assign, ast.AnnAssign), _assign),
        ast.AugAssign: _update,
        ast.Expr: _evaluate,
        ast.Return: _return,
        ast.Raise: _raise,
        ast.Assert: _assert,
        ast.Delete: _delete,
        ast.If: _if,
        ast.For: _for,
        ast.With: _with,
        ast.FunctionDef: _define,
        **dict.fromkeys((ast.Import, ast.ImportFrom), _import),
    },
)
