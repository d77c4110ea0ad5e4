"""Plans a node's forward mode: the tangents of its outputs."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from derivgen.autodiff.vanishing import Vanishing
from derivgen.ir import types
from derivgen.ir.aliasing import may_alias
from derivgen.ir.builders import metadata
from derivgen.ir.graph import in_order
from derivgen.ir.loops import for_each
from derivgen.ir.overloads import aten
from derivgen.ir.schema import Argument
from derivgen.ir.values import (
    FALSE,
    TRUE,
    Role,
    Value,
    Variable,
    all_of,
    any_of,
    any_present,
    fail,
    is_present,
    literal,
    name_of,
    needs,
    of,
    primitive,
)
from derivgen.link.needs_grad import asked_for, with_needs
from derivgen.plan.model import (
    Evaluate,
    Function,
    NodePlan,
    Program,
    Statement,
    Step,
    result_variable,
)
from derivgen.plan.node import NodeFormulas, refuse
from derivgen.plan.scheduling import pruned, schedule
from derivgen.plan.zeros import sum_of_present, with_missing_as_zeros


def _result(output: Argument) -> Variable:
    type = types.TENSORS if output.type.is_list else types.TENSOR
    return result_variable(f"{output.name}_tangent", type)


def plan_forward_mode(node: NodeFormulas, plan: NodePlan) -> NodePlan:
    op, graph = node.op, node.graph
    formulas = {
        output: node.variant.tangents[output.name]
        for output in node.outputs + node.tracked
        if output.name in node.variant.tangents
    }
    refusals = [value for value in formulas.values() if name_of(value) == "fail"]
    if len(refusals) == len(formulas):
        message = node.refusal or _no_formula(node, node.outputs[0])
        refusal = refusals[0] if refusals else fail(message)
        return replace(plan, forward_mode=Function((Evaluate(refusal),)))
    flags: dict[Value, Value] = {needs(item): FALSE for item in op.schema.arguments}
    flags |= {needs(item): is_present(of(Role.TANGENT, item)) for item in node.inputs}
    values = with_needs(graph, list(formulas.values()), ["requires_grad"], asked_for)
    formulas = dict(zip(formulas, graph.substitute(values, flags), strict=True))
    vanishing = Vanishing(list(formulas.values()))
    steps = [
        Step(_result(output), sum_of_present(graph, value, vanishing))
        for output, value in formulas.items()
    ]
    incoming = [is_present(of(Role.TANGENT, item)) for item in node.inputs]
    program = with_missing_as_zeros(node.program(steps, incoming))
    program = _unshared(node.with_guards(pruned(program)), formulas)
    # Its presence makes a guard raise. It is NaN in case it is ever seen.
    markers = [
        Step(_result(item), graph.add(for_each(graph, of(Role.OUTPUT, item), _marker)))
        for item in node.guarded
    ]
    answered = [item for item in op.outputs if item in (*formulas, *node.guarded)]
    read = set(in_order(formulas.values()))
    program = replace(
        program,
        steps=(*program.steps, *markers),
        before=tuple(_refusals(node, read, answered)),
    )
    overwritten = (item for item in op.schema.arguments if item.is_mutated)
    return replace(
        plan,
        forward_mode=schedule(program),
        tangents={op.outputs.index(item): _result(item) for item in answered},
        tangents_read_original=any(
            of(Role.ARGUMENT, item) in read for item in overwritten
        ),
    )


def _marker(output: Value) -> Value:
    return aten("mul", aten("detach", output), literal(float("nan")))


def _unshared(program: Program, outputs: Iterable[Argument]) -> Program:
    """A later write to an output's tangent must reach no other tensor."""
    fresh = {_result(output) for output in outputs if not output.alias}
    steps, taken = [], list[Value]()
    for step in program.steps:
        value = step.value
        inner = value.operands[0] if name_of(value) == "aten.conj" else value
        if step.target in fresh and may_alias(program.graph, [*taken, inner]):
            value = program.graph.add(primitive("own", value.type, value))
        elif step.target in fresh:
            taken.append(inner)
        steps.append(replace(step, value=value))
    return replace(program, steps=tuple(steps))


def _no_formula(node: NodeFormulas, output: Argument) -> str:
    return f"{node.title} has no forward-mode formula; add `{output.name}: FORMULA`"


def _refusals(
    node: NodeFormulas, read: set[Value], answered: list[Argument]
) -> Iterator[Statement]:
    for output in node.outputs:
        if output not in answered:
            yield refuse(_is_differentiable(output), _no_formula(node, output))
    for argument in node.inputs:
        tangent, name = of(Role.TANGENT, argument), argument.name
        if tangent in read or argument in node.reborn:
            continue
        # An input may be left out only if backward says that nothing depends on it.
        if not _is_inert(node.variant.gradients.get(name)):
            message = (
                f"{node.title} has no forward-mode formula for `{name}`; "
                f"use `{name}_t` in `{node.outputs[0].name}`"
            )
            yield refuse(any_present([tangent]), message)


def _is_inert(gradient: Value | None) -> bool:
    if gradient is None or name_of(gradient) == "fail":
        return False
    vanishing = Vanishing([gradient])
    return vanishing.supports[gradient] == () or not vanishing.sources[gradient]


def _is_differentiable(output: Argument) -> Value:
    tensor = of(Role.OUTPUT, output)
    if not output.type.is_tensor:
        return TRUE
    dtype = metadata("dtype", tensor)
    tests = [
        primitive(name, types.BOOL, dtype)
        for name in ("is_floating_dtype", "is_complex_dtype")
    ]
    return all_of([any_present([tensor]), any_of(tests)])
