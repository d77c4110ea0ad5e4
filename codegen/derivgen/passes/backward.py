"""Plans a node's backward pass, and with it what the node saves."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import NamedTuple

from derivgen.frontend.spec import types
from derivgen.frontend.spec.schema import Argument
from derivgen.ir.values import (
    FALSE,
    Call,
    Literal,
    Role,
    Value,
    Variable,
    all_of,
    any_of,
    element,
    name_of,
    primitive,
    variable,
    walk,
)
from derivgen.ops.signatures import AtenFunction, Flag
from derivgen.passes.model import (
    Assign,
    Block,
    Declare,
    KernelCall,
    OperatorCall,
    Slot,
    Statement,
    Step,
)
from derivgen.passes.node import NodeFormulas, needs, of, refuse, span_of
from derivgen.passes.saving import Saving
from derivgen.passes.statements import Lowering, find_reads
from derivgen.passes.zeros import ZEROS, Zeros, any_present

_MAKES_COMPLEX = re.compile(r"fft|complex|polar|eig|^to$")


class Backward(NamedTuple):
    has_gradient: Value
    body: Block
    gradients: dict[Argument, Variable]
    slots: tuple[Slot, ...]
    missing: tuple[Argument, ...]
    is_costly: bool


def _result(argument: Argument) -> Variable:
    type = types.TENSORS if argument.type.required.is_list else types.TENSOR
    return variable(Role.LOCAL, f"grad_{argument.name}#result", type)


def plan_backward(subject: NodeFormulas) -> Backward:
    incoming = tuple(of(Role.GRADIENT, output) for output in subject.outputs)
    hidden = tuple(of(Role.GRADIENT, output) for output in subject.guarded)
    zeros = Zeros(subject.lets)
    # A let may run for any one gradient, so it can count on no more than this.
    own_lets = {
        let: zeros.protect(value, incoming) for let, value in subject.lets.items()
    }
    steps = _steps(subject, zeros, incoming)
    saving = Saving(subject.op)
    lets = {let: saving.hoist(value) for let, value in zeros.fills.items()}
    for let, value in own_lets.items():
        value = subject.guard_hidden(saving.hoist(value), lets)
        lets[let] = value
    steps = [
        replace(step, value=subject.guard_hidden(saving.hoist(step.value), lets))
        for step in steps
    ]
    reads = find_reads(steps, lets)
    slots = saving.slots(reads)

    answered = {
        name for definition in subject.variant.gradients for name in definition.targets
    }
    missing = tuple(
        item
        for item in subject.inputs
        if item.name not in answered and item not in subject.reborn
    )
    gradients = {
        item: _result(item) for item in subject.inputs if item.name in answered
    }
    spans = dict(
        zip(subject.lets, map(span_of, subject.variant.lets.values()), strict=True)
    )
    body = (
        *_refusals(subject, missing),
        *_contiguous(subject, [read for read in reads if read.type.has_tensors]),
        *map(Declare, gradients.values()),
        *Lowering().steps(steps, lets, spans, reads),
    )
    is_costly = bool(missing or own_lets) or any(
        _is_costly(value) for _, value in subject.gradients
    )
    return Backward(
        any_present(incoming + hidden), body, gradients, slots, missing, is_costly
    )


def _steps(
    subject: NodeFormulas, zeros: Zeros, incoming: tuple[Variable, ...]
) -> list[Step]:
    steps = []
    for definition, whole in subject.gradients:
        arguments = [subject.op.schema.by_name[name] for name in definition.targets]
        groups = [(arguments, whole)]
        if (
            name_of(whole) == "tuple"
        ):  # Its items share no work, so each runs only if needed.
            groups = [
                ([item], value)
                for item, value in zip(arguments, whole.operands, strict=True)
            ]
        for targets, value in groups:
            sources = zeros.sources(value)
            conditions = [any_of([needs(target) for target in targets])]
            if sources and set(sources) != set(incoming):
                conditions.append(any_present(sources))
            value = _in_domain(
                subject, targets, zeros.protect(value, sources or incoming)
            )
            results = tuple(map(_result, targets))
            steps.append(Step(results, value, all_of(conditions), span_of(definition)))
    return steps


def _in_domain(subject: NodeFormulas, targets: list[Argument], value: Value) -> Value:
    """A real input gets the real part of a complex gradient, which the engine refuses."""
    is_plain = isinstance(value, Literal) or name_of(value) in ("fail", *ZEROS)
    parts = [value, *subject.lets.values()]
    if is_plain or not (
        subject.op.supports_complex or any(map(_may_make_complex, parts))
    ):
        return value

    def matched(target: Argument, gradient: Value) -> Value:
        primal = of(Role.ARGUMENT, target)
        if target.type.required.is_list:
            like = primitive("metadata", types.list_of(types.METADATA), primal)
            return primitive("match_domains", types.TENSORS, gradient, like)
        is_complex = primitive("has_complex", types.BOOL, primal)
        flag = is_complex if subject.op.supports_complex else FALSE
        return primitive("match_domain", types.TENSOR, gradient, flag)

    if len(targets) == 1:
        return matched(targets[0], value)
    whole = variable(Role.LOCAL, "gradients#joint", value.type)
    items = [matched(target, element(whole, at)) for at, target in enumerate(targets)]
    return primitive(
        "let", value.type, whole, value, primitive("tuple", value.type, *items)
    )


def _may_make_complex(root: Value) -> bool:
    for value in walk(root):
        if isinstance(value, Call) and _MAKES_COMPLEX.search(value.schema.name):
            return True
        if isinstance(value, Literal) and isinstance(value.value, complex):
            return True
        if isinstance(value, Variable) and value.type.base == types.SCALAR:
            return True
        if isinstance(value, OperatorCall | KernelCall):
            return True
    return False


def _refusals(subject: NodeFormulas, missing: tuple[Argument, ...]) -> list[Statement]:
    title = subject.title
    if subject.refusal:
        return [refuse(any_of([needs(item) for item in missing]), subject.refusal)]
    statements: list[Statement] = [
        refuse(
            any_present([of(Role.GRADIENT, output)]),
            f"{title} has no derivative through its hidden `{output.name}`; "
            f"use `grad_{output.name}` in its formulas",
        )
        for output in subject.guarded
    ]
    for argument in missing:
        name = argument.name
        message = (
            f"{title} has no formula for `{name}`; add `{name}: FORMULA` "
            f"or `{name}: non_differentiable`"
        )
        statements.append(refuse(needs(argument), message))
    return statements


def _contiguous(subject: NodeFormulas, reads: list[Variable]) -> list[Statement]:
    """Hooks may unpack a saved tensor with other strides, so those are seen to as well."""
    op = subject.op
    names = {word.value for word in op.contiguous}
    of_gradients = names - set(op.schema.by_name)
    named = {
        op.outputs[op.output_positions[name[5:]]].name
        for name in of_gradients
        if name[5:] in op.output_positions
    }
    takes_all = any(name[5:] not in op.output_positions for name in of_gradients)
    return [
        Assign(read, primitive("contiguous", read.type, read))
        for read in reads
        if (read.role is Role.ARGUMENT and read.name in names)
        or (read.role is Role.GRADIENT and (takes_all or read.name in named))
    ]


def _is_costly(value: Value) -> bool:
    """Whether asking the engine is cheaper than computing `value` for nothing."""
    calls = [
        part
        for part in walk(value)
        if isinstance(part, Call | OperatorCall | KernelCall)
    ]
    return len(calls) > 1 or not all(
        isinstance(call, Call)
        and isinstance(call.callee, AtenFunction)
        and Flag.POINTWISE in call.callee.flags
        for call in calls
    )
