"""What each kind of statement does, and the value of a formula that is a block of them."""

from collections.abc import Callable
from functools import partial
from typing import Any

from derivgen.frontend.resolve import assignments, local_functions, objects
from derivgen.frontend.resolve.block import (
    NO_GRAD,
    RESULT,
    Block,
    Pending,
    Raised,
    Stopped,
    followed_by,
)
from derivgen.frontend.resolve.branches import run_if
from derivgen.frontend.resolve.loops import run_loop
from derivgen.frontend.resolve.variables import (
    HANDLE,
    Lost,
    checked,
    closed,
    has_functions,
)
from derivgen.frontend.resolve.visitor import Visitor
from derivgen.ir import syntax
from derivgen.ir.mistakes import Mistake
from derivgen.ir.values import Value, fail, literal, name_of

_Rest = Pending | None
_MAY_HAVE_HISTORY = Lost(
    "this may be a tensor from before `torch.no_grad()`, which keeps its gradient",
    "`detach()` it under `torch.no_grad()`",
)


def resolve_block(caller: Visitor, root: syntax.Block) -> Value:
    block = _Resolver(caller, root)
    variables = block.variables
    ending = syntax.Raise(root.start, root.end, "the statements end with no `return`")
    try:
        value = variables.current(local_functions.returned(block, root, ending))
        if has_functions(value.type):
            raise Mistake("wrong-type", "an op cannot return a function")
        value.origin = _last_return(root)
        return checked(variables.steps, caller.fit(value) if caller.fit else value)
    except Raised as raised:
        if raised.failure.origin is ending:
            raise Mistake("wrong-type", ending.message, _last_return(root)) from None
        return closed(variables.steps, raised.failure)
    except Stopped as stopped:
        return stopped.value
    except RecursionError:
        raise Mistake("limit-exceeded", "these statements nest too deeply") from None
    except Mistake as mistake:
        mistake.node = mistake.node or _last_return(root)
        raise


def _last_return(root: syntax.Block) -> syntax.Node:
    last = root.statements[-1] if root.statements else root
    return last.value if isinstance(last, syntax.Return) else last


def _assign(block: Block, node: syntax.Assign, rest: _Rest) -> _Rest:
    if any(not isinstance(target, syntax.Sequence) for target in node.targets):
        objects.check_kept(block, node.value)
    held = block.evaluate(node.value)
    for target in node.targets:
        assignments.assign(block, target, held)
    return rest


def _update(block: Block, node: syntax.Update, rest: _Rest) -> _Rest:
    assignments.update(block, node)
    return rest


def _delete(block: Block, node: syntax.Delete, rest: _Rest) -> _Rest:
    for target in node.targets:
        assignments.delete(block, target)
    return rest


def _return(block: Block, node: syntax.Return, rest: _Rest) -> None:
    block.store(RESULT, block.evaluate(node.value))
    if (block.frame, _NO_GRAD_START) in block.variables.state.names:
        _leave_no_grad(block)


def _raise(block: Block, node: syntax.Raise, rest: _Rest) -> None:
    failure = fail(node.message)
    failure.origin = node
    raise Raised(failure)


def _for(block: Block, node: syntax.For, rest: _Rest) -> _Rest:
    variables, source = block.variables, block.show(node.iterable)
    items = variables.written_items(source)
    if items is None:
        is_held = not source.operands or name_of(source) == "tuple"
        run_loop(block, node, variables.current(source) if is_held else source)
        return rest
    lists = [
        held
        for part in syntax.walk(node.iterable)
        if isinstance(part, syntax.Name) and _is_walked(node.iterable, part)
        if (held := variables.state.names.get((block.frame, part.name)))
        if isinstance(held, Value) and held.type == HANDLE
    ] + [source] * (source.type == HANDLE)
    before = [*map(variables.written_items, lists)]

    def begin(at: int) -> None:
        try:
            for handle, old in zip(lists, before, strict=True):
                new = variables.written_items(handle)
                # Only the item of the step that has just run may have been replaced.
                if old and (not new or new[at:] != old[at:] or len(new) != len(old)):
                    help = "loop over a copy, as in `list(items)`"
                    message = "this list changes while the loop runs over it"
                    raise Mistake("wrong-type", message, help=help)
            if at < len(items):
                assignments.assign(block, node.target, items[at])
        except Mistake as mistake:
            raise Stopped(block.report(mistake, node.iterable)) from None

    rest = Pending(partial(begin, len(items)), rest)
    for at in reversed(range(len(items))):
        rest = followed_by([partial(begin, at), node.body], rest)
    return rest


def _is_walked(iterable: syntax.Node, name: syntax.Name) -> bool:
    """Whether Python reads the list `name` step by step, and not before the loop."""
    if isinstance(iterable, syntax.Call):
        is_lazy = getattr(iterable.function, "name", "") in objects.ITERATORS
        return is_lazy and any(_is_walked(item, name) for item in iterable.arguments)
    return iterable is name


_NO_GRAD_START = "#no_grad_start"


def _no_grad(block: Block, node: syntax.NoGrad, rest: _Rest) -> _Rest:
    if not block.has_grad:
        return Pending(node.body, rest)
    block.store(NO_GRAD, literal(True))
    block.store(_NO_GRAD_START, literal(len(block.variables.lets)))
    return followed_by([node.body, partial(_leave_no_grad, block)], rest)


def _leave_no_grad(block: Block) -> None:
    variables = block.variables
    del variables.state.names[block.frame, NO_GRAD]
    start = variables.state.names.pop((block.frame, _NO_GRAD_START))
    newer = {*[*variables.lets][getattr(start, "value", 0) :]}
    for local in newer:
        if objects.may_have_history(block, local, newer):
            variables.state.contents[local] = _MAY_HAVE_HISTORY


_STATEMENTS: dict[type[syntax.Node], Callable[[Block, Any, _Rest], _Rest]] = {
    syntax.Block: lambda block, node, rest: followed_by(node.statements, rest),
    syntax.Assign: _assign,
    syntax.Update: _update,
    syntax.Delete: _delete,
    syntax.If: run_if,
    syntax.For: _for,
    syntax.NoGrad: _no_grad,
    syntax.Return: _return,
    syntax.Raise: _raise,
}


class _Resolver(Block):
    statements = _STATEMENTS
    overrides = objects.OVERRIDES

    def show(self, node: syntax.Node) -> Value:
        return objects.show(self, node)

    def hold(self, value: Value) -> Value:
        return objects.hold(self, value)
