"""Differentiates an op's backward formulas."""

from collections.abc import Mapping, Sequence

from derivgen.autodiff.context import Context
from derivgen.autodiff.deriver import Deriver
from derivgen.autodiff.simplifying import as_gradients, simplified
from derivgen.ir.closing import everything, inside
from derivgen.ir.graph import in_order
from derivgen.ir.guards import ALWAYS
from derivgen.ir.native import is_native_choice
from derivgen.ir.supported import check_supported
from derivgen.ir.values import TRUE, Role, Value, Variable, name_of, role_of, variable

_WHEN_RECORDING = ("is_differentiating", "is_grad_enabled", "retains_graph")


def as_recorded(context: Context, gradients: Sequence[Value]) -> list[Value]:
    """What autograd would see of them under `create_graph`, if all were asked for."""

    def change(_: Value, value: Value) -> Value | None:
        if is_native_choice(value):
            return value.operands[1]
        is_flag = role_of(value) is Role.NEEDS
        return TRUE if is_flag or name_of(value) in _WHEN_RECORDING else None

    return context.graph.rewritten(gradients, inside(context.graph, change))


def second_derivatives(
    context: Context, gradients: Mapping[Variable, Value], sources: Sequence[Variable]
) -> dict[Variable, Value]:
    """The gradient of `sum(gradient * tangent)`, over the arguments in `gradients`.

    That sum is also `sum(grad * result_tangent)`. So if each argument's tangent stands for the
    gradient of its gradient, these are the derivatives of backward, and if `grad` stands for the
    gradient of the result's tangent, they are those of forward mode.
    """
    graph = context.graph
    for source in sources:
        if source.role is Role.GRADIENT:
            context.alike(source, graph.add(_as(Role.OUTPUT, source)))
    seeds = [
        (value, context.alike(_as(Role.TANGENT, input), graph.add(input)), ALWAYS)
        for input, value in gradients.items()
    ]
    found = Deriver(context).gradients(seeds, sources, is_narrow=True)
    first = set(in_order(gradients.values()))
    values = simplified(context, context.without_stand_ins([*found.values()]), first)
    values = context.with_shields(as_gradients(context, sources, values, first))
    check_supported(everything(values))
    return dict(zip(sources, values, strict=True))


def _as(role: Role, item: Variable) -> Variable:
    return variable(role, item.name, item.type)
