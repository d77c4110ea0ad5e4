"""Plans a node's forward mode: the tangents of its outputs."""

from __future__ import annotations

from typing import NamedTuple

from derivgen.frontend.resolve.members import metadata
from derivgen.frontend.resolve.overloads import aten
from derivgen.frontend.spec import types
from derivgen.frontend.spec.schema import Argument
from derivgen.ir.values import (
    TRUE,
    Role,
    Value,
    Variable,
    all_of,
    any_of,
    element,
    literal,
    name_of,
    primitive,
    substitute,
    variable,
    variables,
)
from derivgen.passes.aliasing import may_alias
from derivgen.passes.model import Block, Declare, Evaluate, Statement, Step
from derivgen.passes.node import NodeFormulas, fail, for_each, of, refuse, span_of
from derivgen.passes.statements import Lowering, find_reads
from derivgen.passes.zeros import Zeros, any_present


class ForwardMode(NamedTuple):
    body: Block
    tangents: dict[Argument, Variable]
    reads_original: bool


def _result(output: Argument) -> Variable:
    type = types.TENSORS if output.type.is_list else types.TENSOR
    return variable(Role.LOCAL, f"{output.name}_tangent#result", type)


def plan_forward_mode(subject: NodeFormulas) -> ForwardMode:
    op = subject.op
    outputs = {output.name: output for output in op.outputs}
    definitions = [
        definition
        for definition in subject.variant.tangents
        if any(outputs[name] in subject.outputs for name in definition.targets)
    ]
    if not definitions:
        message = subject.refusal or _no_formula(subject, subject.outputs[0])
        return ForwardMode((Evaluate(fail(message)),), {}, False)

    own_lets: dict[Variable, Value] = {}
    values = [
        (
            _element_wise(subject, own_lets)
            if name_of(item.value) == "auto_element_wise"
            else subject.linked(item)
        )
        for item in definitions
    ]
    zeros = Zeros(own_lets)
    lets: dict[Variable, Value] = {}
    for let, value in own_lets.items():
        value = subject.guard_hidden(zeros.protect(value, zeros.sources(value)), lets)
        lets[let] = value
    steps = []
    for definition, value in zip(definitions, values, strict=True):
        targets = [outputs[name] for name in definition.targets]
        sources = zeros.sources(value)
        safe = _unshared(targets, zeros.sum_of_present(value, sources))
        condition = any_present(sources) if sources else TRUE
        results = tuple(map(_result, targets))
        steps.append(
            Step(
                results,
                subject.guard_hidden(safe, lets),
                condition,
                span_of(definition),
            )
        )
    # Its presence makes a guard raise. It is NaN in case it is ever seen.
    for output in subject.guarded:
        marker = for_each(of(Role.OUTPUT, output), _marker)
        steps.append(Step((_result(output),), marker, TRUE))

    lets = zeros.fills | lets
    reads = find_reads(steps, lets)
    assigned = {target for step in steps for target in step.targets}
    tangents = {
        output: _result(output) for output in op.outputs if _result(output) in assigned
    }
    sources_read = {source for value in values for source in zeros.sources(value)}
    body = (
        *_refusals(subject, sources_read, tangents),
        *map(Declare, tangents.values()),
        *Lowering().steps(steps, lets, {}, reads),
    )
    overwritten = (
        of(Role.ARGUMENT, item) for item in op.schema.arguments if item.is_mutated
    )
    formulas = (*values, *own_lets.values())
    read = {item for value in formulas for item in variables(value, Role.ARGUMENT)}
    return ForwardMode(body, tangents, any(item in read for item in overwritten))


def _marker(output: Value) -> Value:
    return aten("mul", aten("detach", output), literal(float("nan")))


def _element_wise(subject: NodeFormulas, lets: dict[Variable, Value]) -> Value:
    """With a diagonal Jacobian, a tangent is the conjugate of the backward formula's."""
    definition, value = subject.gradients[0]
    argument = subject.op.schema.by_name[definition.targets[0]]
    tangent: Value = of(Role.TANGENT, argument)
    is_complex = subject.op.supports_complex
    if is_complex:
        tangent = aten("conj", tangent)
    replacements = {of(Role.GRADIENT, output): tangent for output in subject.outputs}
    replacements[variable(Role.NEEDS, argument.name, types.BOOL)] = TRUE
    lets |= {let: substitute(item, replacements) for let, item in subject.lets.items()}
    value = substitute(value, replacements)
    return aten("conj", value) if is_complex and name_of(value) != "fail" else value


def _unshared(targets: list[Argument], value: Value) -> Value:
    """A later write to the output's tangent must not reach an input's."""
    inner = value.operands[0] if name_of(value) == "aten.conj" else value
    if not may_alias(inner) or all(target.alias for target in targets):
        return value
    if len(targets) == 1:
        return primitive("copy", value.type, value)
    whole = variable(Role.LOCAL, "tangents#joint", value.type)
    items = [element(whole, at) for at in range(len(targets))]
    copies = [
        item if target.alias else primitive("copy", item.type, item)
        for target, item in zip(targets, items, strict=True)
    ]
    return primitive(
        "let", value.type, whole, value, primitive("tuple", value.type, *copies)
    )


def _no_formula(subject: NodeFormulas, output: Argument) -> str:
    return f"{subject.title} has no forward-mode formula; add `{output.name}: FORMULA`"


def _refusals(
    subject: NodeFormulas,
    sources_read: set[Variable],
    tangents: dict[Argument, Variable],
) -> list[Statement]:
    arguments = subject.inputs + subject.constants
    statements = [
        *subject.complex_check(Role.ARGUMENT, arguments),
        *subject.complex_check(Role.OUTPUT, subject.outputs),
    ]
    for output in subject.outputs:
        if output not in tangents:
            statements.append(
                refuse(_is_differentiable(output), _no_formula(subject, output))
            )
    # An input may be left out only if backward says that nothing depends on it.
    zeros = Zeros(subject.lets)
    inert = {
        name
        for definition, value in subject.gradients
        for name in definition.targets
        if name_of(value) != "fail"
        and (zeros.support(value) == () or not zeros.sources(value))
    }
    for argument in subject.inputs:
        tangent = of(Role.TANGENT, argument)
        if (
            tangent not in sources_read
            and argument.name not in inert
            and argument not in subject.reborn
        ):
            name = argument.name
            message = (
                f"{subject.title} has no forward-mode formula for `{name}`; "
                f"use `{name}_t` in `{subject.outputs[0].name}`"
            )
            statements.append(refuse(any_present([tangent]), message))
    return statements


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
