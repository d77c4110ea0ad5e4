"""Plans the derivatives of a node's backward and of its tangents, which are one function."""

from collections.abc import Collection
from dataclasses import replace

from derivgen.autodiff.context import Context, is_kernel
from derivgen.autodiff.second_order import as_recorded, second_derivatives
from derivgen.errors import CannotGenerate
from derivgen.ir import types
from derivgen.ir.closing import everything
from derivgen.ir.facts import is_nothing
from derivgen.ir.graph import variables_in
from derivgen.ir.recurrences import Recurrence
from derivgen.ir.values import (
    TRUE,
    OperatorCall,
    Role,
    Value,
    Variable,
    is_present,
    of,
    variable,
)
from derivgen.link.callees import Callees
from derivgen.plan.model import (
    NodePlan,
    Program,
    SecondOrder,
    Step,
    result_variable,
)
from derivgen.plan.node import NodeFormulas
from derivgen.plan.saving import Saving
from derivgen.plan.scheduling import pruned, schedule
from derivgen.plan.zeros import with_missing_as_zeros

_PREFIXES = {Role.GRADIENT: "grad_{}", Role.TANGENT: "{}_tangent"}


def plain_name(item: Variable) -> str:
    return _PREFIXES.get(item.role, "{}").format(item.name)


def need_of(source: Variable) -> Variable:
    """Whether a second derivative is wanted for `source`."""
    name = f"{plain_name(source)}#{source.role.value}"
    return variable(Role.NEEDS, name, types.BOOL)


def plan_second_order(
    node: NodeFormulas, plan: NodePlan, forward: Program, callees: Callees
) -> SecondOrder | None:
    """None if autograd must take them through ATen's calls."""
    if any(map(_is_closed, everything(node.variant.gradients.values()))):
        return None
    try:
        return _planned(node, plan, forward, callees)
    except CannotGenerate:
        return None


def can_outline(node: NodeFormulas, plan: NodePlan) -> bool:
    """Whether a private op could be handed all that the node has."""
    op = node.op
    items = (*op.schema.arguments, *op.outputs)
    return not (
        op.supports_complex
        or op.contiguous
        or op.consumes
        or node.guarded
        or node.variant.first
        or not plan.gradients
        or any(item.alias or item.type.base == types.GENERATOR for item in items)
        or any(item.type.has_tensors and not item.type.is_tensor for item in items)
    )


def _is_closed(value: Value) -> bool:
    is_call = isinstance(value, OperatorCall | Recurrence) or is_kernel(value)
    return is_call or bool(value.stamp)


def _planned(
    node: NodeFormulas, plan: NodePlan, forward: Program, callees: Callees
) -> SecondOrder:
    op, arguments = node.op, node.op.schema.arguments
    inputs = [of(Role.ARGUMENT, arguments[at]) for at in plan.gradients]
    formulas = [node.variant.gradients[item.name] for item in inputs]
    # Deriving names values, which must not show in the op's own functions.
    graph, roots = node.graph.copied([*formulas, *forward.roots])
    context = Context(op, graph, callees)
    formulas = as_recorded(context, roots[: len(inputs)])
    read = variables_in(formulas, Role.ARGUMENT, Role.OUTPUT, Role.GRADIENT)
    sources = [of(Role.ARGUMENT, item) for item in node.inputs]
    sources += (of(Role.OUTPUT, item) for item in node.outputs + node.tracked)
    sources += (of(Role.GRADIENT, item) for item in node.outputs)
    found = second_derivatives(
        context,
        dict(zip(inputs, formulas, strict=True)),
        [item for item in sources if item in read],
    )
    results = {
        source: result_variable(f"grad_{source.name}#{at}", types.TENSOR)
        for at, (source, value) in enumerate(found.items())
        if not is_nothing(value)
    }
    steps = [Step(result, found[at], need_of(at)) for at, result in results.items()]
    tangents = [variable(Role.TANGENT, item.name, item.type) for item in inputs]
    incoming = [of(Role.GRADIENT, item) for item in node.outputs]
    facts = tuple(tuple(map(is_present, group)) for group in (tangents, incoming))
    program = Program(graph, tuple(steps), facts)
    program = program.with_roots(map(graph.add, program.roots))
    for group in tangents, incoming:
        program = _linear_in(program, {*tangents, *incoming}.difference(group))
    saving = Saving(op, node.inputs)
    certain = {slot.variable for slot in plan.slots if slot.condition == TRUE}
    program = pruned(saving.hoisted(program))
    slots = (
        (
            replace(slot, condition=_presence(slot.variable, certain))
            if slot.is_tensor
            else slot
        )
        for slot in saving.slots([program])
    )
    return SecondOrder(
        replace(forward, graph=graph).with_roots(roots[len(inputs) :]),
        schedule(program),
        tuple(slots),
        results,
        serves_tangents=_are_transposed(node, plan),
    )


def _linear_in(program: Program, others: Collection[Variable]) -> Program:
    """Makes what is missing count as zero, but for `others`, which are factors of it."""
    graph = program.graph
    hidden: dict[Value, Value] = {at: graph.local("factor", at.type) for at in others}
    program = with_missing_as_zeros(program.substituted(hidden))
    return program.substituted({new: old for old, new in hidden.items()})


def _presence(tensor: Variable, certain: Collection[Variable]) -> Value:
    return TRUE if tensor in certain else is_present(tensor)


def _are_transposed(node: NodeFormulas, plan: NodePlan) -> bool:
    """Whether the tangents are those of backward's own formulas, and no others."""
    definitions = node.variant.derivatives.tangents
    is_derived = all(item.is_auto for item in definitions)
    program = plan.forward_mode.program
    is_whole = bool(definitions and program and not program.before)
    return is_derived and is_whole and not node.tracked
