"""Choices between a function's plain maths, which kernels fuse, and ATen's own kernels for it.

Each is an `if` whose test is `prefers_rule(condition, number)`. Both branches give the same
tensor, so a kernel takes the first, and elsewhere `condition` decides.
"""

from derivgen.ir import types
from derivgen.ir.graph import Graph
from derivgen.ir.values import Value, literal, name_of, primitive


def prefers_rule(graph: Graph, condition: Value) -> Value:
    """Its number tells it from every other, whatever becomes of its condition."""
    number = literal(graph.stamp(False).number)
    return graph.add(primitive("prefers_rule", types.BOOL, condition, number))


def is_native_test(value: Value) -> bool:
    return name_of(value) == "prefers_rule"


def is_native_choice(value: Value) -> bool:
    return name_of(value) == "if" and is_native_test(value.operands[0])
