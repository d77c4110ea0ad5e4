"""Comprehensions and generators: written out where the items are known, else a loop."""

from collections.abc import Sequence
from functools import partial, reduce
from math import prod

from derivgen.diagnostics import count
from derivgen.frontend.resolve.bindings import Bindings
from derivgen.frontend.resolve.operators import concatenation, list_value
from derivgen.frontend.resolve.sequences import Items, each, items_of, true_positions
from derivgen.frontend.resolve.static_values import known_truth
from derivgen.frontend.resolve.visitor import Visitor, opaque
from derivgen.ir import syntax, types
from derivgen.ir.builders import item, length, with_length
from derivgen.ir.conversions import has_opaque, is_opaque
from derivgen.ir.mistakes import Mistake
from derivgen.ir.values import Value, element, literal, name_of, primitive

# How often one item's formula may be written out, over all the loops around it.
_MAX_COPIES = 64
_MAX_WRITTEN_LENGTH = 5000  # In characters, with every copy.
_MAX_TYPE_SIZE = 500
# Each failed try at writing out is followed by a loop, which doubles the work.
_MAX_WRITTEN_LOOPS = 3


def comprehension(resolver: Visitor, node: syntax.Comprehension) -> Value:
    return _loop(resolver, node.item, node.loops)


def as_comprehension(call: syntax.Call) -> syntax.Comprehension | None:
    """`fmap(items, [](int item){ return ...; })`, which no body could stand for."""
    match call:
        case syntax.Call(
            function=syntax.Name(name="fmap"),
            arguments=(items, syntax.Lambda(parameters=(name,), body=body)),
            keywords=(),
        ):
            target = syntax.Name(call.start, call.end, name)
            loop = syntax.Loop(call.start, call.end, target, items, ())
            return syntax.Comprehension(call.start, call.end, body, (loop,))
    return None


def _loop(resolver: Visitor, body: syntax.Node, loops: Sequence[syntax.Loop]) -> Value:
    source = resolver.visit(loops[0].iterable)
    if is_opaque(source.type):
        return opaque(source)
    bindings = Bindings()
    items = items_of(source, bindings)
    outer = resolver.copies
    try:
        value = _try_writing_out(resolver, body, loops, items)
        resolver.copies = (*outer, 1) if items.written else outer
        value = value or _at_run_time(resolver, body, loops, items)
    finally:
        resolver.copies = outer
    return bindings.close(value)


def _result(resolver: Visitor, body: syntax.Node) -> Value:
    """Refuses `(u, u)` nested so often that its type would be too large to handle."""
    value = resolver.visit(body)
    parts = [value.type]
    for part in parts:
        parts += part.items
        if len(parts) > _MAX_TYPE_SIZE:
            message = f"an item's type may have at most {_MAX_TYPE_SIZE} parts"
            raise Mistake("limit-exceeded", message, body)
    return value


def _try_writing_out(
    resolver: Visitor,
    body: syntax.Node,
    loops: Sequence[syntax.Loop],
    items: Items,
) -> Value | None:
    """None if a copy has a mistake, which may be in a branch that its item never takes."""
    copies = (*resolver.copies, len(items.written or ()))
    most = min(_MAX_COPIES, _MAX_WRITTEN_LENGTH // (loops[-1].end - body.start))
    if not 0 < prod(copies) <= most or len(copies) > _MAX_WRITTEN_LOOPS:
        return None
    num_earlier = len(resolver.diagnostics)
    resolver.copies = copies
    try:
        parts = [_one(resolver, body, loops, value) for value in items.written or ()]
        if len(resolver.diagnostics) == num_earlier:
            return _joined(parts)
    except Mistake:
        if loops[1:]:
            raise
    if loops[1:]:
        return opaque()
    del resolver.diagnostics[num_earlier:]
    return None


def _joined(parts: Sequence[Value]) -> Value:
    if has_opaque(parts):
        return opaque(*parts)
    if all(name_of(part) == "list" for part in parts):
        return list_value(*(value for part in parts for value in part.operands))
    return reduce(concatenation, parts)


def _one(
    resolver: Visitor,
    body: syntax.Node,
    loops: Sequence[syntax.Loop],
    value: Value,
) -> Value:
    """The list that one item adds."""
    with resolver.names(_unpacked(loops[0].target, value)):
        test = _test(resolver, loops[0])
        if test and known_truth(test) is False:
            return list_value()
        if loops[1:]:
            added = _loop(resolver, body, loops[1:])
        else:
            added = list_value(_result(resolver, body))
    if not test or known_truth(test):
        return added
    return primitive("if", added.type, test, added, primitive("list", added.type))


def _test(resolver: Visitor, loop: syntax.Loop) -> Value | None:
    tests = [resolver.condition(resolver.visit(node)) for node in loop.conditions]
    return reduce(partial(primitive, "and", types.BOOL), tests) if tests else None


def _at_run_time(
    resolver: Visitor,
    body: syntax.Node,
    loops: Sequence[syntax.Loop],
    items: Items,
) -> Value:
    loop = loops[0]
    if loops[1:]:
        raise Mistake(
            "wrong-type",
            "before a second `for`, the first needs a short list that is written out",
            loop.iterable,
            "nest two comprehensions, and join the inner lists with `torch.cat`",
        )

    def result(index: Value) -> Value:
        with resolver.names(_unpacked(loop.target, items.at(index))):
            return _result(resolver, body)

    def test(index: Value) -> Value:
        with resolver.names(_unpacked(loop.target, items.at(index))):
            return _test(resolver, loop) or literal(True)

    if not loop.conditions:
        return each(items.size, result)
    bindings = Bindings()
    kept = bindings.share(true_positions(each(items.size, test)), "kept")
    return bindings.close(each(length(kept), lambda at: result(item(kept, at))))


def _unpacked(target: syntax.Node, value: Value) -> dict[str, Value]:
    if isinstance(target, syntax.Name):
        return {target.name: value}
    targets, type = target.children(), value.type
    if is_opaque(type):
        parts = [value] * len(targets)
    elif type.is_tuple:
        parts = [element(value, at) for at in range(len(type.items))]
    elif name_of(value) == "list":
        parts = [*value.operands]
    elif type.is_list:
        message = f"each item must be a list of {len(targets)} values"
        checked = with_length(value, len(targets), message)
        parts = [item(checked, literal(at)) for at in range(len(targets))]
    else:
        parts = [value]
    if len(parts) != len(targets) or (len(parts) == 1 and parts[0] is value):
        message = f"each item is `{type}`, not {count(len(targets), 'value')}"
        raise Mistake("wrong-value-count", message, target)
    names: dict[str, Value] = {}
    for inner, part in zip(targets, parts, strict=True):
        names |= _unpacked(inner, part)
    return names
