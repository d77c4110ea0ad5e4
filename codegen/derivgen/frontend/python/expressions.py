"""What each kind of Python expression comes to."""

import ast
import operator
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from derivgen.frontend.formula.blocks import refusal_of
from derivgen.frontend.python import calls, objects, statements
from derivgen.frontend.python.known import (
    Group,
    Item,
    Known,
    is_data,
    is_number,
    is_whole,
)
from derivgen.frontend.python.sources import Unreadable
from derivgen.frontend.python.translator import Translator, bindings_in, signature
from derivgen.limits import MAX_HELD_ITEMS

_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.USub: operator.neg,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.In: lambda item, whole: item in whole,
    ast.NotIn: lambda item, whole: item not in whole,
}


def _attribute(reader: Translator, node: ast.Attribute) -> Item:
    owner = reader.item(node.value)
    return calls.attribute(reader, owner, calls.mangled(reader, node.attr), node)


def _worked_out(
    reader: Translator,
    mark: ast.AST,
    parts: Sequence[Item],
    spell: Callable[[], ast.expr],
) -> Item:
    """Arithmetic on known numbers stays in the op, and the reader knows its result too."""
    numbers = [
        part for part in parts if isinstance(part, Known) and is_number(part.value)
    ]
    if len(numbers) < len(parts) or type(mark) not in _OPERATORS:
        return spell()
    try:
        return replace(reader.derived(_OPERATORS[type(mark)], *numbers), spell=spell)
    except Unreadable:
        return spell()


def _unary(reader: Translator, node: ast.UnaryOp) -> Item:
    if isinstance(node.op, ast.Not):
        outcome = reader.test(node)
        return Known(outcome) if isinstance(outcome, bool) else outcome
    operand = reader.item(node.operand)
    found = _worked_out(
        reader, node.op, [operand], lambda: ast.UnaryOp(node.op, reader.code(operand))
    )
    if isinstance(found, Known) and isinstance(node.operand, ast.Constant):
        return Known(found.value)
    return found


def _joined(reader: Translator, mark: ast.AST, left: Item, right: Item) -> Group | None:
    """Sums and repeats of what may hold slices and `...`, which only a subscript takes."""
    if not isinstance(left, Group) or left.kind not in (tuple, list) or left.whole:
        return None
    if isinstance(mark, ast.Add) and isinstance(right, Group):
        is_alike = right.kind is left.kind and not right.whole
        return Group(left.kind, left.items + right.items) if is_alike else None
    is_count = isinstance(right, Known) and is_whole(right.value)
    if not (isinstance(mark, ast.Mult) and isinstance(right, Known) and is_count):
        return None
    is_repeatable = all(
        isinstance(item, Known) or not is_data(item) for item in left.items
    )
    if is_repeatable and right.value <= MAX_HELD_ITEMS:
        return Group(left.kind, left.items * reader.fix(right))
    return None


def _binary(reader: Translator, node: ast.BinOp) -> Item:
    left, right = reader.item(node.left), reader.item(node.right)
    if isinstance(node.op, ast.BitOr) and all(map(calls.is_class, (left, right))):
        return Group(tuple, [left, right])
    if joined := _joined(reader, node.op, left, right):
        return joined

    def spell() -> ast.expr:
        return reader.placed(
            ast.BinOp(reader.code(left), node.op, reader.code(right)), node
        )

    is_power = isinstance(node.op, ast.Pow | ast.LShift)
    if is_power and isinstance(right, Known) and is_whole(right.value):
        # It decides the result's type, or makes the power a product.
        right = Known(int(reader.fix(right)))
    return _worked_out(reader, node.op, [left, right], spell)


def _compare(reader: Translator, node: ast.Compare) -> Item:
    parts = [*map(reader.item, (node.left, *node.comparators))]
    for at, mark in enumerate(node.ops):
        outcome = _compared(reader, mark, parts[at], parts[at + 1])
        if outcome is None:
            left, *others = map(reader.code, parts[at:])
            return ast.Compare(left, node.ops[at:], others)
        if not outcome:
            return Known(False)
    return Known(True)


def _compared(
    reader: Translator, mark: ast.cmpop, left: Item, right: Item
) -> bool | None:
    function = _OPERATORS[type(mark)]
    is_identity = isinstance(mark, ast.Is | ast.IsNot)
    if isinstance(right, Group) and isinstance(mark, ast.In | ast.NotIn):
        found = False
        for item in objects.items_of(reader, right) or ():
            is_equal = _compared(reader, ast.Eq(), left, item)
            if is_equal is None:
                return None
            found |= is_equal
        return found == isinstance(mark, ast.In)
    if is_identity and isinstance(left, Group) and not is_data(left):
        return function(left, right)  # type: ignore[no-any-return]
    first, second = reader.as_known(left), reader.as_known(right)
    if not first or not second:
        return None
    if not is_identity and any(map(objects.is_tensor, (first, second))):
        return None
    if is_identity and first.source and second.value is None and not second.source:
        reader.require(first, "{} is None" if first.value is None else "{} is not None")
        return bool(function(first.value, None))
    for part in first, second:
        reader.require_type(part)
    return reader.truth(reader.derived(function, first, second))


def _junction(reader: Translator, node: ast.BoolOp) -> Item:
    for at, part in enumerate(node.values[:-1]):
        truth = reader.truth(found := reader.item(part))
        if truth is None:
            others = ast.BoolOp(node.op, node.values[at + 1 :])
            rest = reader.tree(ast.copy_location(others, node))
            return ast.BoolOp(node.op, [reader.code(found), rest])
        if truth == isinstance(node.op, ast.Or):
            return found
    return reader.item(node.values[-1])


def _conditional(reader: Translator, node: ast.IfExp) -> Item:
    test = reader.test(node.test)
    if isinstance(test, bool):
        return reader.item(node.body if test else node.orelse)
    return ast.IfExp(test, reader.tree(node.body), reader.tree(node.orelse))


def _sequence(reader: Translator, node: ast.Tuple | ast.List | ast.Set) -> Item:
    kind = list if isinstance(node, ast.List) else tuple
    items = calls.spread(reader, node.elts)
    if any(isinstance(item, ast.Starred) for item in items):
        return reader.sequence(kind, items)
    return Group(set if isinstance(node, ast.Set) else kind, items)


def _dictionary(reader: Translator, node: ast.Dict) -> Item:
    entries: dict[Any, Item] = {}
    for key, value in zip(node.keys, node.values, strict=True):
        if key is None:
            entries |= objects.entries_of(reader, reader.item(value))
        elif objects.is_object(known := reader.item(key)):
            entries[reader.fix(known)] = reader.item(value)  # type: ignore[arg-type]
        else:
            raise Unreadable("a dictionary's keys must be constants")
    return Group(dict, [*entries.values()], [*entries])


def _slice(reader: Translator, node: ast.Slice) -> Item:
    parts = node.lower, node.upper, node.step
    return Group(slice, [reader.item(part) if part else Known(None) for part in parts])


def _subscript(reader: Translator, node: ast.Subscript) -> Item:
    owner, index = reader.item(node.value), reader.item(node.slice)
    key = index
    if isinstance(index, Group) and index.kind is slice and not is_data(owner):
        ends = [reader.fix(end) for end in index.items if isinstance(end, Known)]
        key = Known(slice(*ends)) if len(ends) == 3 else index
    found = objects.item_at(reader, owner, key)
    return found or ast.Subscript(reader.code(owner), _index(reader, index))


def _index(reader: Translator, index: Item) -> ast.expr:
    if isinstance(index, Known) and isinstance(index.value, slice):
        names = "start", "stop", "step"
        reader.require_type(index)
        index = Group(slice, [objects.attribute(reader, index, name) for name in names])
    elif isinstance(index, Known) and type(index.value) is tuple and not index.spell:
        index = Group(tuple, [*reader.items(index)])
    if isinstance(index, Group) and index.kind is slice:
        ends, nothing = map(reader.code, index.items), ast.dump(ast.Constant(None))
        return ast.Slice(*(None if ast.dump(end) == nothing else end for end in ends))
    if isinstance(index, Group) and index.kind is tuple:
        return ast.Tuple([_index(reader, item) for item in index.items])
    return reader.code(index)


def _comprehension(reader: Translator, node: ast.ListComp | ast.GeneratorExp) -> Item:
    targets = bindings_in(loop.target for loop in node.generators)
    try:
        first = reader.tree(node.generators[0].iter)
        with reader.within(reader.inner_scope(targets, is_function=False)):
            loops = [
                ast.comprehension(
                    statements.target_of(reader, loop.target),
                    reader.tree(loop.iter) if at else first,
                    [*map(reader.tree, loop.ifs)],
                    0,
                )
                for at, loop in enumerate(node.generators)
            ]
            return type(node)(reader.tree(node.elt), loops)
    except Unreadable:  # Perhaps for an item that is an object, such as a layer.
        names: dict[str, ast.expr] = {}
        items = _written_out(reader, node.elt, node.generators, names)
        if items is None:
            raise
    whole = Group(list, items)
    if not names:
        return whole
    return ast.Call(
        ast.Lambda(signature(names), reader.code(whole)), [*names.values()], []
    )


def _written_out(
    reader: Translator,
    result: ast.expr,
    loops: Sequence[ast.comprehension],
    names: dict[str, ast.expr],
) -> list[Item] | None:
    """`names` gets what the op has to compute first."""

    def name(value: ast.expr) -> str:
        names[symbol := reader.symbol("item")] = value
        return symbol

    if not loops:
        return [reader.item(result)]
    loop, found = loops[0], list[Item]()
    items = statements.steps_of(reader, loop.iter, name)
    if items is None:
        return None
    for item in items:
        scope = reader.inner_scope(bindings_in([loop.target]), is_function=False)
        with reader.within(scope):
            _bind(reader, loop.target, item)
            tests = [*map(reader.test, loop.ifs)]
            if False in tests:
                continue
            inner = _written_out(reader, result, loops[1:], names)
        if inner is None or any(test is not True for test in tests):
            return None
        found += inner
    return found


def _bind(reader: Translator, target: ast.expr, item: Item) -> None:
    if isinstance(target, ast.Name):
        reader.scope.names[target.id] = item
        return
    parts = objects.items_of(reader, item)
    if not isinstance(target, ast.Tuple | ast.List) or len(parts or ()) != len(
        target.elts
    ):
        raise Unreadable("these items cannot be unpacked", "give the item one name")
    for inner, part in zip(target.elts, parts or (), strict=True):
        _bind(reader, inner, part)


def _lambda(reader: Translator, node: ast.Lambda) -> Item:
    parameters, scope = statements.local_function(reader, node)
    with reader.within(scope):
        return ast.Lambda(parameters, reader.tree(node.body))


def _refuse(reader: Translator, node: ast.expr) -> Item:
    raise Unreadable(*refusal_of(node))


EXPRESSIONS: dict[type[ast.AST], Callable[[Translator, Any], Item]] = defaultdict(
    lambda: _refuse,
    {
        ast.Constant: lambda reader, node: Known(node.value),
        ast.Name: lambda reader, node: reader.lookup(node.id),
        ast.Attribute: _attribute,
        ast.UnaryOp: _unary,
        ast.BinOp: _binary,
        ast.Compare: _compare,
        ast.BoolOp: _junction,
        ast.IfExp: _conditional,
        ast.Tuple: _sequence,
        ast.List: _sequence,
        ast.Set: _sequence,
        ast.Dict: _dictionary,
        ast.Slice: _slice,
        ast.Subscript: _subscript,
        ast.ListComp: _comprehension,
        ast.GeneratorExp: _comprehension,
        ast.Lambda: _lambda,
        ast.Call: calls.call,
    },
)
