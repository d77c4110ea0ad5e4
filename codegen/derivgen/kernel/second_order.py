"""Gives the derivatives of an op's backward their kernels, and an op to run in.

- `autodiff/second_order.py`: derives `sum(gradient * tangent)`. That is also `sum(grad *
  result_tangent)`, so one function is the backward of both directions.
- `plan/second_order.py`: plans it over the op's own variables, so it is fused with the op's
  shapes and rounds as forward does.
- `plan/outlining.py`: makes the fused backward and tangents one private op,
  `_NAME_derivatives`, whose node runs that function. The op's own node calls it where
  `runs_as_op` holds.

The dispatcher takes the wrappers of `torch.func.grad` and `jvp` off that op's arguments. Under
vmap a region is planned for one sample, and `derivgen_samples_impl.h` takes the batch for more
rows, or else launches each sample.
"""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from derivgen.errors import CannotGenerate
from derivgen.ir.graph import variables_in
from derivgen.ir.spec import DEFAULT_KEY
from derivgen.ir.values import Call, Role
from derivgen.kernel.facts import CPU, Backend
from derivgen.kernel.fusion import Fused, fuse_operator, regions_in
from derivgen.plan.model import Function, NodePlan, OperatorPlan, SecondOrder
from derivgen.plan.outlining import outlined


class Whole(NamedTuple):
    operators: list[OperatorPlan]  # Any private one, and then the entry's.
    first: Fused
    second: Fused | None = None  # Its one node's backward is the second derivative.


def fuse_whole(operator: OperatorPlan, backend: Backend = CPU) -> Whole:
    first = fuse_operator(operator, backend)
    functions = first.operator.functions.values()
    if not (operator.plan_second_order and any(map(regions_in, functions))):
        return Whole([first.operator], first)
    second = None if _leaves_gradients(first) else operator.plan_second_order()
    fused = None
    if second:
        fused = fuse_operator(_of(operator, second), backend, is_second_order=True)
        second = replace(second, function=fused.operator.nodes[0].backward)
        if _leaves_gradients(fused) or not regions_in(second.function):
            second = fused = None
    with suppress(CannotGenerate):
        return Whole(outlined(first.operator, second), first, fused)
    return Whole([first.operator], first)


def _of(operator: OperatorPlan, second: SecondOrder) -> OperatorPlan:
    node = NodePlan(
        operator.nodes[0].name,
        DEFAULT_KEY,
        slots=second.slots,
        backward=second.function,
        gradients=dict(enumerate(second.results.values())),
    )
    return replace(
        operator,
        kernel=Function(program=second.forward),
        nodes=(node,),
    )


def _leaves_gradients(fused: Fused) -> bool:
    """Whether ATen works on a gradient between kernels, as for a matrix product.

    Autograd's own second derivative is then the quicker, since it computes nothing again.
    """
    regions = [at for title, at in fused.regions.items() if "backward" in title]
    return any(
        isinstance(value, Call)
        and value.type.has_tensors
        and value not in own.scope.refused
        and variables_in([value], Role.GRADIENT, Role.TANGENT)
        for own in regions
        for value in own.specializations[0].lowerings[own.title].opaque
    )
