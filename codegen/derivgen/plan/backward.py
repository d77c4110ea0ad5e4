"""Plans a node's backward pass, and with it what the node saves."""

from collections.abc import Iterator
from dataclasses import replace

from derivgen.ir import types
from derivgen.ir.facts import is_zeros, kind_of
from derivgen.ir.graph import in_order
from derivgen.ir.schema import Argument
from derivgen.ir.values import (
    FALSE,
    Call,
    KernelCall,
    Literal,
    OperatorCall,
    Role,
    Value,
    Variable,
    all_of,
    any_of,
    any_present,
    is_present,
    name_of,
    needs,
    negation,
    of,
    primitive,
)
from derivgen.plan.consuming import with_reuse
from derivgen.plan.model import (
    Assign,
    Block,
    If,
    NodePlan,
    Program,
    Statement,
    Step,
    result_variable,
)
from derivgen.plan.node import NodeFormulas, refuse
from derivgen.plan.saving import Saving, storage_reads
from derivgen.plan.scheduling import pruned, schedule
from derivgen.plan.zeros import with_missing_as_zeros


def _result(argument: Argument) -> Variable:
    type = types.TENSORS if argument.type.required.is_list else types.TENSOR
    return result_variable(f"grad_{argument.name}", type)


def plan_backward(node: NodeFormulas, plan: NodePlan) -> NodePlan:
    op, formulas = node.op, node.variant.gradients
    incoming = [of(Role.GRADIENT, output) for output in node.outputs]
    hidden = [of(Role.GRADIENT, output) for output in node.guarded]
    answered = [op.schema.by_name[name] for name in formulas]
    gradients = {item: _result(item) for item in answered if item in node.inputs}
    missing = [
        item for item in node.inputs if item not in answered and item not in node.reborn
    ]
    steps = [
        Step(result, _in_domain(node, item, formulas[item.name]), needs(item))
        for item, result in gradients.items()
    ]
    tracked = [of(Role.GRADIENT, output) for output in node.tracked]
    facts: list[list[Value]] = [
        list(map(needs, node.inputs)),
        list(map(is_present, incoming + tracked)),
    ]
    saving = Saving(op, node.inputs)

    def prepared(program: Program) -> Program:
        program = pruned(saving.hoisted(with_missing_as_zeros(program)))
        return _with_contiguous(node, node.with_guards(program))

    programs = [prepared(node.program(steps, *facts))]
    totals = {
        result: _higher(node, item)
        for item, result in gradients.items()
        if item.name in node.variant.higher
    }
    if node.variant.higher:
        some = list(map(is_present, tracked))
        programs.append(prepared(node.program(list(totals.values()), facts[0], some)))
    programs, obstacles = with_reuse(programs)
    after = _added(programs[1], tracked, totals) if node.variant.higher else ()
    program = replace(programs[0], before=tuple(_refusals(node, missing)), after=after)
    function, slots = schedule(program), saving.slots(programs)
    is_costly = bool(missing) or any(map(_is_costly, formulas.values()))
    arguments = op.schema.arguments
    return replace(
        plan,
        slots=slots,
        lacks_gradient=all_of(
            [negation(is_present(item)) for item in incoming + hidden + tracked]
        ),
        backward=function,
        gradients={arguments.index(item): result for item, result in gradients.items()},
        asks_engine=is_costly and len(node.inputs) > 1,
        arguments_read=storage_reads(slots, Role.ARGUMENT, arguments),
        outputs_read=storage_reads(slots, Role.OUTPUT, op.outputs),
        obstacles=obstacles,
        reused_gradients=tuple(
            at
            for at, item in enumerate(op.outputs)
            if not obstacles.get(of(Role.GRADIENT, item), True)
        ),
    )


def _higher(node: NodeFormulas, argument: Argument) -> Step:
    """What the gradients of the kept values add, in a higher derivative."""
    value = _in_domain(node, argument, node.variant.higher[argument.name])
    return Step(
        result_variable(f"more_{argument.name}", types.TENSOR), value, needs(argument)
    )


def _added(
    program: Program, tracked: list[Variable], steps: dict[Variable, Step]
) -> Block:
    body = list(schedule(program).body)
    for gradient, step in steps.items():
        assert step.target
        total = primitive("add_gradients", types.TENSOR, gradient, step.target)
        body.append(Assign(gradient, total))
    return (If(any_present(tracked), tuple(body)),)


def _in_domain(node: NodeFormulas, argument: Argument, gradient: Value) -> Value:
    """A real input gets the real part of a complex gradient, which the engine refuses."""
    supports_complex = node.op.supports_complex
    is_plain = isinstance(gradient, Literal) or is_zeros(gradient)
    if is_plain or not node.domains[gradient]:
        return gradient
    primal = of(Role.ARGUMENT, argument)
    if argument.type.required.is_list:
        like = primitive("metadata", types.list_of(types.METADATA), primal)
        matched = primitive("match_domains", types.TENSORS, gradient, like)
    else:
        is_complex = primitive("has_complex", types.BOOL, primal)
        flag = is_complex if supports_complex else FALSE
        matched = primitive("match_domain", types.TENSOR, gradient, flag)
    matched.formula = gradient.formula
    return matched


def _refusals(node: NodeFormulas, missing: list[Argument]) -> Iterator[Statement]:
    if node.refusal:
        yield refuse(any_of([needs(item) for item in missing]), node.refusal)
        return
    for output in node.guarded:
        yield refuse(
            any_present([of(Role.GRADIENT, output)]),
            f"{node.title} has no derivative through its hidden `{output.name}`; "
            f"use `grad_{output.name}` in its formulas",
        )
    for argument in missing:
        name = argument.name
        yield refuse(
            needs(argument),
            f"{node.title} has no formula for `{name}`; add `{name}: FORMULA` "
            f"or `{name}: non_differentiable`",
        )


def _with_contiguous(node: NodeFormulas, program: Program) -> Program:
    """Hooks may unpack a saved tensor with other strides, so those are seen to as well."""
    op = node.op
    names = {word.value for word in op.contiguous}
    of_gradients = names - set(op.schema.by_name)
    named = {
        op.outputs[op.output_positions[name[5:]]].name
        for name in of_gradients
        if name[5:] in op.output_positions
    }
    takes_all = any(name[5:] not in op.output_positions for name in of_gradients)

    def change(old: Value, new: Value) -> Value | None:
        if (
            name_of(old) in ("is_present", "any_present")
            and not old.operands[0].operands
        ):
            return old
        if isinstance(old, Variable) and (
            (old.role is Role.ARGUMENT and old.name in names)
            or (old.role is Role.GRADIENT and (takes_all or old.name in named))
        ):
            made = primitive("contiguous", old.type, old)
            is_gradient = old.role is Role.GRADIENT
            made.label = f"contiguous_{'grad' if is_gradient else old.name}"
            return made
        return None

    return program.rewritten(change) if names else program


def _is_costly(value: Value) -> bool:
    """Whether asking the engine is cheaper than computing `value` for nothing."""
    parts = in_order([value])
    calls = [
        item for item in parts if isinstance(item, Call | OperatorCall | KernelCall)
    ]
    return len(calls) > 1 or any(kind_of(call) != "elementwise" for call in calls)
