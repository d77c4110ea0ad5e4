"""Links all the formulas of one entry into one graph."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from derivgen.frontend.resolve.model import (
    ResolvedDefinition,
    ResolvedDerivatives,
    ResolvedOp,
)
from derivgen.frontend.resolve.overloads import aten
from derivgen.frontend.spec.model import DEFAULT_KEY, Derivatives, Op
from derivgen.ir.graph import Graph
from derivgen.ir.values import (
    Call,
    Role,
    Value,
    Variable,
    element,
    name_of,
    of,
    primitive,
    variable,
)
from derivgen.passes.callees import Callees
from derivgen.passes.linking import Source, check_supported, link
from derivgen.passes.needs import as_in_forward, asked_for, with_needs


@dataclass(frozen=True)
class Variant:
    """An entry's derivatives for one dispatch key."""

    derivatives: Derivatives
    outputs: tuple[int, ...]  # The positions of the differentiable ones.
    gradients: dict[str, Value] = field(default_factory=dict)  # By argument.
    tangents: dict[str, Value] = field(default_factory=dict)  # By output.
    # The `let` values that draw or write, which do so in this order.
    first: tuple[Value, ...] = ()


@dataclass(frozen=True)
class LinkedOp:
    op: Op
    graph: Graph
    forward: Value | None
    condition: Value | None
    variants: tuple[Variant, ...]


def without_formulas(outputs: tuple[int, ...]) -> Variant:
    return Variant(Derivatives(DEFAULT_KEY), outputs)


def link_entry(entry: ResolvedOp, callees: Callees, calls_twin: bool) -> LinkedOp:
    """With `calls_twin`, the forward of an entry that has ATen's schema is ATen's op."""
    op, graph = entry.op, Graph()
    forward = condition = None
    if entry.forward:
        (forward,) = link(graph, callees, [Source(entry.forward, op.forward)]).values
    elif entry.twin and calls_twin:
        operands = tuple(of(Role.ARGUMENT, item) for item in op.schema.arguments)
        positions = tuple(range(len(operands)))
        call = Call(op.schema.return_type, operands, entry.twin, positions)
        (forward,) = link(graph, callees, [Source(call)]).values
    if entry.condition:
        (condition,) = link(graph, callees, [Source(entry.condition)]).values
    check_supported(filter(None, (forward, condition)))
    forward, condition = (
        root and with_needs(graph, [root], ["needs_grad"], as_in_forward)[0]
        for root in (forward, condition)
    )
    variants = [_variant(op, item, graph, callees) for item in entry.variants]
    keys = [item.derivatives.dispatch_key for item in variants]
    if forward and DEFAULT_KEY not in keys:
        variants.insert(0, without_formulas(variants[0].outputs))
    return LinkedOp(op, graph, forward, condition, tuple(variants))


def _variant(
    op: Op, variant: ResolvedDerivatives, graph: Graph, callees: Callees
) -> Variant:
    lets = {
        variable(Role.LET, name, item.value.type): _source(item, item.value)
        for name, item in variant.lets.items()
    }
    gradients, linked_lets = _derivatives(variant.gradients, lets, graph, callees)
    written = [
        item for item in variant.tangents if name_of(item.value) != "auto_element_wise"
    ]
    tangents, _ = _derivatives(written, {}, graph, callees)
    for item in variant.tangents:
        if item not in written:
            tangents[item.targets[0]] = _element_wise(op, variant, gradients, graph)
    first = [
        value for value in linked_lets.values() if name_of(value) == "do" or value.stamp
    ]
    return Variant(
        variant.derivatives, variant.outputs, gradients, tangents, tuple(first)
    )


def _source(definition: ResolvedDefinition, value: Value) -> Source:
    return Source(value, definition.definition.formula)


def _parts(
    definitions: Sequence[ResolvedDefinition],
) -> Iterator[tuple[tuple[str, ...], Source]]:
    for item in definitions:
        # Then the items share no effects, and each runs only if it is needed.
        if name_of(item.value) == "tuple":
            for name, value in zip(item.targets, item.value.operands, strict=True):
                yield (name,), _source(item, value)
        else:
            yield item.targets, _source(item, item.value)


def _derivatives(
    definitions: Sequence[ResolvedDefinition],
    lets: dict[Variable, Source],
    graph: Graph,
    callees: Callees,
) -> tuple[dict[str, Value], dict[Variable, Value]]:
    """The value for each target, and for each `let`."""
    parts = list(_parts(definitions))
    linked = link(graph, callees, [source for _, source in parts], lets)
    values = {}
    wholes = with_needs(graph, linked.values, ["needs_grad"], asked_for)
    for (names, source), whole in zip(parts, wholes, strict=True):
        check_supported([whole])
        for position, name in enumerate(names):
            values[name] = graph.add(_item(whole, position) if names[1:] else whole)
            if values[name].operands and not values[name].formula:
                values[name].formula = source.formula
    return values, linked.lets


def _item(whole: Value, position: int) -> Value:
    if name_of(whole) == "fail":
        return primitive("fail", whole.type.items[position], *whole.operands)
    return element(whole, position)


def _element_wise(
    op: Op, variant: ResolvedDerivatives, gradients: dict[str, Value], graph: Graph
) -> Value:
    """With a diagonal Jacobian, a tangent is the conjugate of the backward formula's."""
    ((name, gradient),) = gradients.items()
    argument = op.schema.by_name[name]
    tangent: Value = of(Role.TANGENT, argument)
    if op.supports_complex:
        tangent = aten("conj", tangent)
    replacements: dict[Value, Value] = {
        of(Role.GRADIENT, op.outputs[at]): tangent for at in variant.outputs
    }
    (value,) = graph.substitute([gradient], replacements)
    if op.supports_complex and name_of(value) != "fail":
        return graph.add(aten("conj", value))
    return value
