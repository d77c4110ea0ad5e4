"""Gives `needs_grad(x)` and `x.requires_grad` a meaning that holds in every mode.

Inside a node the tensor's own flag is false under vmap, `torch.func` and `torch.compile`.
"""

from collections.abc import Callable, Sequence

from derivgen.ir import types
from derivgen.ir.graph import Graph, in_order, variables_in
from derivgen.ir.values import (
    Role,
    Value,
    Variable,
    any_of,
    name_of,
    primitive,
    variable,
)


def asked_for(argument: Variable) -> Value:
    return variable(Role.NEEDS, argument.name, types.BOOL)


def as_in_forward(argument: Variable) -> Value:
    """Backward reads this from what the node saved."""
    return primitive("requires_grad", types.BOOL, argument)


def with_needs(
    graph: Graph,
    roots: Sequence[Value],
    names: Sequence[str],
    answer: Callable[[Variable], Value],
) -> list[Value]:
    """`roots`, with `answer` for each argument that the primitives `names` ask about."""
    answers: dict[Value, Value] = {}
    for value in in_order(roots):
        if name_of(value) in names:
            read = variables_in(value.operands, *Role)
            tensors = [item for item in read if item.type.has_tensors]
            # Of a gradient or an output, `requires_grad` is the tensor's own flag.
            if all(item.role is Role.ARGUMENT for item in tensors):
                answers[value] = any_of(list(map(answer, tensors)))
            else:
                answers[value] = primitive("requires_grad", types.BOOL, *value.operands)
    return graph.substitute(roots, answers)
