"""Builds comprehensions in a graph."""

from collections.abc import Callable, Sequence

from derivgen.ir import types
from derivgen.ir.builders import item, length
from derivgen.ir.graph import Graph, in_order
from derivgen.ir.values import Value, name_of, primitive, with_operands


def each(index: Value, count: Value, value: Value) -> Value:
    return primitive("each", types.list_of(value.type), index, count, value)


def each_anew(graph: Graph, index: Value, count: Value, value: Value) -> Value:
    """Under an index of its own, since `value` may hold another loop over `index`."""
    value = graph.add(value)
    changed: dict[Value, Value] = {index: graph.local("index", types.INT)}

    def parts(part: Value) -> Sequence[Value]:
        return part.operands if index in graph.indices(part) else ()

    for part in in_order([value], parts):
        if parts(part):
            operands = [changed.get(item, item) for item in part.operands]
            changed[part] = graph.add(with_operands(part, operands))
    return each(changed[index], count, changed.get(value, value))


def for_each(graph: Graph, value: Value, change: Callable[[Value], Value]) -> Value:
    """`change` applied to a tensor, or to each of a list of them."""
    if not value.type.is_list:
        return change(value)
    if name_of(value) == "list":
        return primitive("list", value.type, *map(change, value.operands))
    index = graph.local("index", types.INT)
    return each(index, length(value), change(item(value, index)))
