"""Expressions among statements that need more than a value: lists, functions and constants.

`show` keeps track of which object an expression is, where it is all of a statement's value.
Within a larger one, `OVERRIDES` stand before the handlers that every formula has.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import Any

from derivgen.frontend.resolve import (
    local_functions,
    python_builtins,
    sequences,
    writes,
)
from derivgen.frontend.resolve.block import Block, Raised
from derivgen.frontend.resolve.conditions import first_that_decides
from derivgen.frontend.resolve.local_functions import Closure
from derivgen.frontend.resolve.operators import as_list, concatenation, list_value
from derivgen.frontend.resolve.sequences import to_list
from derivgen.frontend.resolve.static_values import known_truth
from derivgen.frontend.resolve.subscripts import new_axes, unwritten_indices
from derivgen.frontend.resolve.variables import HANDLE, closed, has_functions
from derivgen.frontend.resolve.visitor import unstarred
from derivgen.ir import syntax, types
from derivgen.ir.builders import tuple_value
from derivgen.ir.constants import CONSTANTS
from derivgen.ir.conversions import has_opaque, is_opaque
from derivgen.ir.mistakes import Mistake
from derivgen.ir.values import (
    Call,
    Literal,
    Role,
    Value,
    Variable,
    literal,
    name_of,
    primitive,
    role_of,
)

ITERATORS = ("zip", "enumerate", "reversed", "map")
_LIST_METHODS = ("append", "extend", "insert", "pop", "reverse")
_MAYBE_ITSELF = (
    *("to", "type_as", "contiguous", "flatten", "reshape", "dropout"),
    *("expand", "expand_as", "sum_to_size", "squeeze"),
)


def show(block: Block, node: syntax.Node) -> Value:
    """A held value where `node` names an object or makes one. Else a tree."""
    try:
        return _show(block, syntax.ungrouped(node))
    except Mistake as mistake:
        mistake.node = mistake.node or node
        raise


def _show(block: Block, node: syntax.Node) -> Value:
    variables = block.variables
    match node:
        case syntax.Name(name=name) if held := block.held(name):
            return held
        case syntax.Sequence() if whole := _sequence(block, node):
            return variables.new_list(whole) if node.bracket == "[" else whole
        case syntax.Subscript() if found := _held_item(block, node):
            return found
        case syntax.Conditional() if (truth := _constant(block, node)) is not None:
            return show(block, node.then if truth else node.otherwise)
        case syntax.Attribute() if _is_function(block, node):
            return Literal(types.FUNCTION, (), _Named(node))
        case syntax.Call() if found := _call(block, node):
            return found
    num_read = len(variables.lists_read)
    value = variables.opened(block.checked(block.visit(node)))
    is_new_list = is_list(block, node)
    _freeze_copied(block, node, value, variables.lists_read[num_read:])
    if is_new_list and (value.type.is_list or value.type.is_tuple):
        held = variables.hold(value)
        return variables.new_list(
            variables.latest(held) if held.type == HANDLE else held
        )
    return variables.hold(value) if name_of(value) in ("list", "tuple") else value


def hold(block: Block, value: Value) -> Value:
    variables = block.variables
    num_steps = len(variables.steps)
    held = writes.hold(variables, value)
    for local, _ in () if block.has_grad else variables.steps[num_steps:]:
        variables.constants.add(local)
    return held


def may_have_history(block: Block, local: Value, newer: Collection[Value]) -> bool:
    """Under `torch.no_grad()`, `x.float()` or `[x][0]` may be `x`, which keeps its gradient.

    `newer` holds what has been computed there.
    """
    variables = block.variables
    value = variables.lets[local].value
    name = value.aten_name if isinstance(value, Call) else None
    is_read = name == "detach" and isinstance(value.operands[0], Variable)
    older = variables.roots[local] - variables.constants - {*newer}
    is_shared = any("[" not in root.name for root in older)
    return is_shared and (is_read or not name or name in _MAYBE_ITSELF)


def check_kept(block: Block, node: syntax.Node) -> None:
    """Refuses to give an iterator a name, since Python would read it only once."""
    is_generator = block.formula.text.value[node.start] == "("
    if (isinstance(node, syntax.Comprehension) and is_generator) or (
        python_builtins.name_called(block, node) in ITERATORS
    ):
        message = "Python would read these items only once"
        raise Mistake("wrong-type", message, node, "put `list(...)` around them")


def is_list(block: Block, node: syntax.Node) -> bool:
    """Whether Python gives a list. Here a tuple or a shape can have a list's type too."""
    match node:
        case syntax.Name(name=name):
            held = block.held(name)
            return bool(held and held.type == HANDLE)
        case syntax.Sequence() | syntax.Comprehension():
            return block.formula.text.value[node.start :].startswith("[") and (
                getattr(node, "bracket", "[") == "["
            )
        case syntax.Binary(operator="+" | "*"):
            return any(is_list(block, side) for side in node.children())
        case syntax.Subscript(owner=owner, indices=(syntax.Slice(),)):
            return is_list(block, owner)
    return python_builtins.name_called(block, node) in ("list", "sorted")


def _freeze_copied(
    block: Block,
    node: syntax.Node,
    value: Value,
    lists: Sequence[tuple[Value, types.Type]],
) -> None:
    """A list that `value` may hold must not change, since `value` has only a copy."""
    is_new = (
        is_list(block, node)
        or python_builtins.name_called(block, node) == "tuple"
        or getattr(node, "operator", None) in ("+", "*")
    )
    parts = [] if isinstance(value, Call) else [value.type]
    for part in parts:
        parts += part.items
    inner = parts[is_new:]
    for handle, type in lists:
        if any(part.is_list or (type.is_tuple and part.is_tuple) for part in inner):
            block.variables.frozen.add(handle)


def spread(block: Block, nodes: Sequence[syntax.Node]) -> list[Value] | None:
    """The items of `a, *b`, as they are held. None if their number is not known."""
    variables = block.variables
    items: list[Value] = []
    for node in nodes:
        held, has_star = block.evaluate(unstarred(node)), syntax.is_starred(node)
        parts = variables.written_items(held) if has_star else [held]
        if parts is None:
            return None
        items += parts
        variables.check_size(tuple_value(*items)) if has_star else None
    return items


def _sequence(block: Block, node: syntax.Sequence) -> Value | None:
    variables = block.variables
    state, num_steps = variables.state.copy(), len(variables.steps)
    items = spread(block, node.items)
    if items is None:  # It is read again, as one expression.
        variables.state = state
        del variables.steps[num_steps:]
    return None if items is None else tuple_value(*items)


def held_place(block: Block, node: syntax.Node) -> Value | None:
    """What a name holds, or `name[0][1]`. It computes nothing."""
    if isinstance(node, syntax.Name):
        return block.held(node.name)
    return _held_item(block, node) if isinstance(node, syntax.Subscript) else None


def _held_item(block: Block, node: syntax.Subscript) -> Value | None:
    owner = held_place(block, node.owner)
    if owner and owner.type == HANDLE:
        owner = block.variables.latest(owner)
    is_slice = isinstance(node.indices[0], syntax.Slice)
    if not owner or name_of(owner) != "tuple" or is_slice:
        return None
    position = position_in(block, node.indices, len(owner.operands))
    return None if position is None else owner.operands[position]


def position_in(block: Block, indices: Sequence[syntax.Node], size: int) -> int | None:
    """A constant index of a list, counted from its start."""
    index = block.checked(block.visit(indices[0]))
    if indices[1:] or not isinstance(index, Literal) or index.type != types.INT:
        return None
    if not -size <= index.value < size:
        message = f"index {index.value} is out of range for a length of {size}"
        raise Mistake("index-out-of-range", message, indices[0])
    return int(index.value % size)


def _constant(block: Block, node: syntax.Conditional) -> bool | None:
    return known_truth(block.condition(block.checked(block.visit(node.condition))))


@dataclass(eq=False, repr=False)
class _Named:
    """One of PyTorch's functions, which a name holds."""

    node: syntax.Attribute


def _is_function(block: Block, node: syntax.Attribute) -> bool:
    path = block.module_path(node)
    is_known = block.callables.table.overloads(node.name) or f"{path}"[:2] == "F."
    return bool(path and path not in CONSTANTS and is_known)


def _callee(block: Block, node: syntax.Node) -> Any:
    """The local function that `node` is. None if it is not the block's own."""
    if isinstance(node, syntax.Attribute):
        return None
    if isinstance(node, syntax.Name) and not block.scope.names.get(node.name):
        held = block.held(node.name)
        if not held:
            return None
    else:
        held = block.evaluate(node)
    if not isinstance(held, Literal) or held.type != types.FUNCTION:
        raise Mistake("wrong-type", "only a function or a method can be called", node)
    return held.value


def _call(block: Block, node: syntax.Call) -> Value | None:
    """The result of a local function, or of a list's method."""
    function = node.function
    if isinstance(function, syntax.Attribute):
        is_method = function.name in _LIST_METHODS
        return _list_method(block, function, node) if is_method else None
    callee = _callee(block, function)
    if isinstance(callee, _Named):
        parts = callee.node, node.arguments, node.keywords
        return show(block, syntax.Call(node.start, node.end, *parts))
    if not isinstance(callee, Closure):
        return None
    for item in (*node.arguments, *(keyword.value for keyword in node.keywords)):
        check_kept(block, item)
    positional = spread(block, node.arguments)
    if positional is None:
        help = "unpack them first, as in `a, b = x.unbind(-1)`"
        message = "the number of these arguments is not known"
        raise Mistake("wrong-arguments", message, help=help)
    keywords = {item.name: block.evaluate(item.value) for item in node.keywords}
    return local_functions.call(block, callee, positional, keywords)


def changed_list(block: Block, node: syntax.Node) -> Variable:
    """The handle of a list that is about to change."""
    handle, variables = block.evaluate(node), block.variables
    if not isinstance(handle, Variable) or handle.type != HANDLE:
        help = "make one with `list(...)`, and give it a name"
        raise Mistake("wrong-type", "only a list can change in this way", node, help)
    if handle not in variables.own:
        help = "make the call a statement of its own, as in `y = f(x)`"
        message = "this list cannot change in the middle of an expression"
        raise Mistake("wrong-type", message, node, help)
    if handle in variables.frozen:
        help = "make a new list, as in `items = [*items, item]`"
        message = "this list cannot change, since another value may hold it"
        raise Mistake("wrong-type", message, node, help)
    return handle


def extend(block: Block, handle: Variable, added: Value) -> None:
    variables = block.variables
    first, second = variables.written_items(handle), variables.written_items(added)
    if first is not None and second is not None:
        variables.state.contents[handle] = tuple_value(*first, *second)
        return variables.check_size(handle)
    sides = (to_list(as_list(variables.current(side))) for side in (handle, added))
    variables.state.contents[handle] = variables.bind(concatenation(*sides))
    return None


def _list_method(block: Block, method: syntax.Attribute, node: syntax.Call) -> Value:
    variables, handle = block.variables, changed_list(block, method.owner)
    given = None if node.keywords else spread(block, node.arguments)
    result: Value = literal(None)
    match method.name, given:
        case "append", [item]:
            extend(block, handle, tuple_value(item))
            return result
        case "extend", [added]:
            extend(block, handle, added)
            return result
    written = variables.written_items(handle)
    items = list(written or ())
    match method.name, given:
        case "reverse", [] if written is None:
            backwards = sequences.reverse(variables.current(handle))
            variables.state.contents[handle] = variables.bind(backwards)
            return result
        case _ if written is None:
            message = f"`{method.name}` needs a list whose length is known"
            raise Mistake("wrong-type", message, help="make a new list from slices")
        case "reverse", []:
            items.reverse()
        case "insert", [Literal(value=int(position)), item]:
            items.insert(position, item)
        case "pop", [] if items:
            result = items.pop()
        case "pop", [Literal(value=int(at))] if -len(items) <= at < len(items):
            result = items.pop(at)
        case _:
            message = f"`{method.name}` cannot take these arguments"
            raise Mistake(
                "wrong-arguments", message, help="a position must be constant"
            )
    variables.state.contents[handle] = tuple_value(*items)
    return result


def _call_within(block: Block, node: syntax.Call) -> Value | None:
    """A call inside an expression has steps of its own, and changes nothing outside."""
    function, variables = node.function, block.variables
    is_plain = isinstance(function, syntax.Attribute) or (
        isinstance(function, syntax.Name) and not block.scope.find(function.name)
    )
    if is_plain and getattr(function, "name", "") not in _LIST_METHODS:
        return python_builtins.call(block, node)
    with variables.apart(owns=False) as steps:
        try:
            shown = _call(block, node)
            if shown is None:
                return None
            value = block.as_read(variables.current(block.hold(shown)))
        except Raised as raised:
            value = raised.failure
        if has_functions(value.type):
            help = "give it a name first, as in `f = make(2)`"
            message = "a function cannot be returned in the middle of an expression"
            raise Mistake("wrong-type", message, help=help)
        is_whole = {*value.type.items} <= {types.INT, types.SYMINT}
        if steps and is_whole and name_of(value) == "tuple":
            # Sizes. Only a list can be converted behind its steps, and as one that is not
            # written out it is never taken for a list of indices.
            value = concatenation(as_list(value), list_value())
        return closed(steps, value)


def _conditional(block: Block, node: syntax.Conditional) -> Value:
    test = block.visit(node.condition)
    truth = known_truth(block.condition(test))
    if truth is not None:
        return block.visit(node.then if truth else node.otherwise)
    return block.choice(test, block.visit(node.then), block.visit(node.otherwise))


def _binary(block: Block, node: syntax.Binary) -> Value | None:
    if node.operator in ("==", "!="):
        _check_compared(block, node)
    if node.operator not in ("and", "or"):
        return _with_constant_choices(block, node)
    left = block.visit(node.left)
    truth = None if is_opaque(left.type) else known_truth(block.condition(left))
    if truth is not None:
        return left if truth == (node.operator == "or") else block.visit(node.right)
    right = block.visit(node.right)
    if has_opaque((left, right)):
        return left if is_opaque(left.type) else right
    if left.type == right.type == types.BOOL:
        is_settled = known_truth(right) == (node.operator == "or")
        return (
            right if is_settled else primitive(node.operator, types.BOOL, left, right)
        )
    if value := first_that_decides(block, node, left, right):
        return value
    if not block.is_tested(node):
        message = (
            f"`{node.operator}` cannot choose between `{left.type}` and `{right.type}`"
        )
        raise Mistake("wrong-type", message, help="write `a if ... else b`")
    return primitive(node.operator, types.BOOL, *map(block.condition, (left, right)))


def _check_compared(block: Block, node: syntax.Binary) -> None:
    for one, other in permutations(node.children()):
        if getattr(one, "bracket", "") == "[" and not is_list(block, other):
            message = "in Python, no tuple and no shape is equal to a list"
            help = "write a tuple, or `list(...)` on both sides"
            raise Mistake("wrong-type", message, one, help)


def _with_constant_choices(block: Block, node: syntax.Binary) -> Value | None:
    """An operand such as `(b if b is not None else 0)`, of which one branch is read."""
    sides = []
    for side in node.children():
        while isinstance(side, syntax.Conditional):
            if (truth := _constant(block, side)) is None:
                break
            side = side.then if truth else side.otherwise
        is_open = isinstance(side, syntax.Conditional)
        sides.append(syntax.Group(side.start, side.end, side) if is_open else side)
    if all(side is child for side, child in zip(sides, node.children(), strict=True)):
        return None
    if any(isinstance(side, syntax.Group) for side in sides):
        changed = syntax.Binary(node.start, node.end, node.operator, *sides)
        return block.handlers[syntax.Binary](block, changed)
    return block.operate(node.operator, *map(block.visit, sides))


def _subscript(block: Block, node: syntax.Subscript) -> Value | None:
    if held := _held_item(block, node):
        return block.as_read(block.variables.current(held))
    index, at = node.indices[0], (node.indices[0].start, node.indices[0].end)
    if node.indices[1:] or isinstance(index, syntax.Sequence) or new_axes(node.indices):
        return None
    # A tuple holds an index for each dimension, and a list several for the first.
    if is_list(block, index):
        listed = syntax.Sequence(*at, "[", (syntax.Unary(*at, "*", index),))
        changed = syntax.Subscript(node.start, node.end, node.owner, (listed,))
        return block.handlers[syntax.Subscript](block, changed)
    if isinstance(index, syntax.Name | syntax.Binary | syntax.Subscript):
        type = block.visit(index).type
        if type.is_list and not type.has_tensors:
            raise unwritten_indices(index)
    return None


def _attribute(block: Block, node: syntax.Attribute) -> None:
    if node.name == "requires_grad":
        owner = block.visit(node.owner)
        if role_of(owner) is not Role.ARGUMENT:
            message = "within an op, only an argument can require a gradient"
            raise Mistake(
                "wrong-type", message, help="ask the arguments that it comes from"
            )


def _misplaced(block: Block, node: syntax.Node) -> Value:
    raise Mistake("syntax-error", "a slice can stand only among a subscript's indices")


def _unary(block: Block, node: syntax.Unary) -> Value | None:
    if node.operator == "*":
        raise Mistake("syntax-error", "`*` can stand only in a call, a list or a tuple")
    return None


OVERRIDES: dict[type[syntax.Node], Callable[[Block, Any], Value | None]] = {
    syntax.Call: _call_within,
    syntax.Conditional: _conditional,
    syntax.Binary: _binary,
    syntax.Subscript: _subscript,
    syntax.Attribute: _attribute,
    syntax.Slice: _misplaced,
    syntax.Unary: _unary,
    syntax.Function: local_functions.define,
}
