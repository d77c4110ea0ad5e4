"""Reads from a plan what its node can do, by finding where its code raises."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from derivgen.ir.values import (
    Literal,
    OperatorCall,
    Role,
    Value,
    Variable,
    name_of,
    variables,
)
from derivgen.plan.model import (
    Assign,
    Block,
    If,
    Loop,
    NodePlan,
    OperatorPlan,
    ShapeCheck,
    flattened,
    parts_in,
)

# The op and everything that it calls, by `OperatorPlan.key`.
Operators = Mapping[str, OperatorPlan]


class Support(NamedTuple):
    verdict: str  # `yes`, `no` and `partly`, or a phrase where those do not fit.
    reasons: Sequence[str] = ()  # In the words of the errors that the node raises.


def modes_of(
    operator: OperatorPlan, node: NodePlan, operators: Operators
) -> dict[str, Support]:
    refusal = f"{operator.title} has no complex derivative; if its formulas hold, add `complex: true`"
    return {
        "backward": _backward(operator, node),
        "second derivative": _second_derivative(operator, node, operators),
        "forward mode": _support(node.forward_mode.body, node.tangents.values()),
        "complex inputs": (
            Support("no", [refusal]) if node.refuses_complex else Support("yes")
        ),
        "vmap": _vmap(operator, operators),
        "torch.compile": _tracing(operator, operators),
        "autocast": Support(
            f"casts floating inputs to {operator.autocast}"
            if operator.autocast
            else "backward runs under the state that forward had"
        ),
    }


def _refusals(block: Block) -> list[str]:
    checks = set(parts_in(_shape_checks(block)))
    failures = (at for at in parts_in(block) if name_of(at) == "fail")
    messages = (at.operands[0] for at in failures if at not in checks)
    return list(dict.fromkeys(at.value for at in messages if isinstance(at, Literal)))


def _shape_checks(block: Block) -> Iterator[ShapeCheck]:
    for statement in flattened(block):
        if isinstance(statement, ShapeCheck):
            yield statement
        yield from _shape_checks(getattr(statement, "body", ()))


def _assignments(block: Block) -> Iterator[tuple[Variable, Value]]:
    for statement in flattened(block):
        match statement:
            case Assign(target, value) if name_of(value) != "fail":
                yield target, value
            case Loop(target, _, _, body, item):
                yield from _assignments(body)
                yield target, item


def _computed(block: Block, results: Iterable[Variable]) -> set[Variable]:
    return {target for target, _ in _assignments(block)}.intersection(results)


def _support(block: Block, results: Iterable[Variable]) -> Support:
    reasons = _refusals(block)
    if not reasons:
        return Support("yes")
    return Support("partly" if _computed(block, results) else "no", reasons)


def _backward(operator: OperatorPlan, node: NodePlan) -> Support:
    # Only a higher derivative can send a gradient to a hidden output.
    returns = (
        operator.outputs[: len(operator.schema.returns)]
        if operator.public_schema
        else ()
    )
    hidden = {item.name for at, item in enumerate(returns) if at not in operator.shown}

    def is_for_hidden(condition: Value) -> bool:
        return any(item.name in hidden for item in variables(condition, Role.GRADIENT))

    block = tuple(
        statement
        for statement in node.backward.body
        if not isinstance(statement, If)
        or not is_for_hidden(statement.condition)
        or any(_assignments(statement.then))
    )
    return _support(block, node.gradients.values())


def _second_derivative(
    operator: OperatorPlan, node: NodePlan, operators: Operators
) -> Support:
    """A gradient is as differentiable as the operators that it is made from."""
    first = _backward(operator, node)
    if first.verdict == "no":
        return Support("no")
    obstacles: dict[Variable, list[Support]] = {}
    for target, value in _assignments(node.backward.body):
        found = obstacles.setdefault(target, [])
        for part in _differentiated_parts(value):
            if isinstance(part, Variable) and part != target:
                found += obstacles.get(part, ())
            elif isinstance(part, OperatorCall):
                callee = operators[part.key]
                found += (_backward(callee, item) for item in callee.nodes)
        # Or a chain of lets would double the list at each step.
        found[:] = {id(item): item for item in found}.values()
    results = [obstacles[item] for item in node.gradients.values() if item in obstacles]
    reasons = [text for found in results for item in found for text in item.reasons]
    if not reasons:
        return Support(first.verdict)
    is_blocked = all(any(item.verdict == "no" for item in found) for found in results)
    return Support("no" if is_blocked else "partly", list(dict.fromkeys(reasons)))


def _differentiated_parts(value: Value) -> Iterator[Value]:
    has_tensors = value.type.has_tensors or value.type.is_tuple
    if has_tensors and name_of(value) != "aten.detach":
        yield value
        for operand in value.operands:
            yield from _differentiated_parts(operand)


def _vmap(operator: OperatorPlan, operators: Operators) -> Support:
    if operator.kernel is None:
        return Support("by the rule of the op's own library, or else in a loop")
    if reason := _refusal_of_vmap(operator):
        return Support("no", [reason])
    if operator.batched_schema is None:
        return Support("in a loop, if the tensor that it overwrites is batched")
    limits = [
        reason for item in operators.values() if (reason := _refusal_of_vmap(item))
    ]
    limits += [
        f"{item.title} overwrites `{argument.name}`, which must be batched if any input is"
        for item in operators.values()
        for argument in item.schema.arguments
        if argument.is_mutated
    ]
    loops = [
        f"{item.title} runs once for each sample"
        for item in operators.values()
        if item.is_opaque
    ]
    return Support("partly" if limits else "yes", limits + loops)


def _refusal_of_vmap(operator: OperatorPlan) -> str | None:
    schema = operator.schema
    if any(item.alias and not item.is_mutated for item in schema.returns):
        return f"PyTorch cannot loop over {operator.title}, which returns a view"
    if operator.batched_schema or operator.is_opaque or operator.kernel is None:
        return None
    aliased = [item for item in schema.arguments if item.alias]
    is_in_place = (
        aliased == [*schema.arguments[:1]] == [*map(schema.aliased_by, schema.returns)]
        and bool(aliased)
        and not any(
            item.type.has_tensors and item.type.required.is_list
            for item in schema.arguments
        )
    )
    if is_in_place:
        return None
    return (
        f"PyTorch cannot loop over {operator.title}, which does more than overwrite "
        "and return its first argument"
    )


def _tracing(operator: OperatorPlan, operators: Operators) -> Support:
    reasons = [
        f"{item.title} has no `fake`, which tracing and meta tensors need"
        for item in operators.values()
        if item.is_opaque and not item.fake
    ]
    if reasons:
        return Support("no", reasons)
    is_borrowed = any(
        item.kernel is None
        or any(helper.op and not helper.fake for helper in item.helpers)
        for item in operators.values()
    )
    return Support(
        "if the dispatcher's ops have fake kernels" if is_borrowed else "yes"
    )
