"""Fuses the forward, the backward and the tangents of each operator."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache, partial
from itertools import count

from derivgen.errors import CannotGenerate
from derivgen.ir.graph import Graph, in_order
from derivgen.ir.shapes import SCALAR
from derivgen.ir.values import Call, Role, Value, element, name_of, of, walk
from derivgen.kernel.composites import Composites
from derivgen.kernel.groups import REDUCTIONS, Group, LoopCall
from derivgen.kernel.partition import subterms
from derivgen.kernel.programs import Context, Known, fuse_program
from derivgen.kernel.spelling import Part, Term, spelt
from derivgen.kernel.ties import tied_values
from derivgen.link.bodies import body_of
from derivgen.ops.signatures import AtenFunction, Flag
from derivgen.plan.model import Function, LibraryPlan, NodePlan, OperatorPlan, Program
from derivgen.plan.scheduling import schedule
from derivgen.plan.statements import values_in

_ANY_SIZE = 10_000  # In parts of expressions.
_MAX_GROWTH = 5


def fuse_library(library: LibraryPlan) -> LibraryPlan:
    operators = (_fuse_operator(item) for item in library.operators)
    return replace(library, operators=tuple(operators))


def groups_of(operator: OperatorPlan) -> list[Group]:
    programs = (function.program for function in operator.functions.values())
    values = in_order(root for item in programs if item for root in item.roots)
    groups = (value.group for value in values if isinstance(value, LoopCall))
    return list(dict.fromkeys(groups))


def _fuse_operator(operator: OperatorPlan) -> OperatorPlan:
    stem = operator.key.removesuffix("_op")
    names = {
        part: _names(f"{stem}_{part}") for part in ("forward", "backward", "tangents")
    }
    forward = operator.kernel.program if operator.kernel else None
    known = {
        node.name: cache(partial(_known, operator, node, forward))
        for node in operator.nodes
    }
    tied: set[Value] = set()
    for node in operator.nodes:
        kept = _kept(operator, node, forward)
        for program in (node.backward.program, node.forward_mode.program):
            if program:
                tied |= tied_values(program.graph, program.roots, kept)

    def fused(function: Function, part: str, node: NodePlan | None = None) -> Function:
        program = function.program
        if not program or (not node and _is_built_in(operator, program)):
            return function
        context = Context(names[part], partial(body_of, program.graph), tied)
        if node:
            context = context._replace(
                known=known[node.name],
                gradients={target: at for at, target in node.gradients.items()},
            )
        return _with_loops(function, context)

    nodes = (
        replace(
            node,
            backward=fused(node.backward, "backward", node),
            forward_mode=fused(node.forward_mode, "tangents", node),
        )
        for node in operator.nodes
    )
    kernel = operator.kernel and fused(operator.kernel, "forward")
    return replace(operator, kernel=kernel, nodes=tuple(nodes))


def _is_built_in(operator: OperatorPlan, forward: Program) -> bool:
    """An entry with no `forward` of its own keeps ATen's kernel, with its checks."""
    return any(
        isinstance(value, Call)
        and isinstance(value.callee, AtenFunction)
        and value.aten_name == operator.schema.name
        and value.formula is None
        and Flag.COMPOSITE not in value.callee.flags
        for value in in_order(forward.roots)
    )


def _with_loops(function: Function, context: Context) -> Function:
    """Whether each loop ran is one more condition. Where those multiply, it has no loops."""
    assert function.program
    try:
        program = fuse_program(function.program, context)
        if program is function.program:
            return function
        fused = schedule(program)
    except CannotGenerate:
        return function
    size = _size(fused)
    is_too_large = size > _ANY_SIZE and size > _MAX_GROWTH * _size(function)
    return function if is_too_large else fused


def _size(function: Function) -> int:
    return sum(1 for value in values_in(function.body) for _ in walk(value))


def _names(first: str) -> Iterator[str]:
    yield first
    yield from (f"{first}_{number}" for number in count(2))


def _kept(
    operator: OperatorPlan, node: NodePlan, program: Program | None
) -> dict[Value, Value]:
    """What forward computes for each variable by which a node knows an output."""
    if not program or not program.returns_value:
        return {}
    whole = program.steps[-1].value
    while name_of(whole) == "do":
        whole = whole.operands[-1]
    kept: dict[Value, Value] = {
        of(Role.OUTPUT, item): (
            element(whole, position) if whole.type.is_tuple else whole
        )
        for position, item in enumerate(operator.outputs)
    }
    return kept | {
        slot.variable: kept[slot.value] for slot in node.slots if slot.value in kept
    }


def _known(operator: OperatorPlan, node: NodePlan, forward: Program | None) -> Known:
    if not forward:
        return Known()
    composites = Composites(forward.graph, partial(body_of, forward.graph), ())
    kept = _kept(operator, node, composites.written_out(forward))
    scalars = [
        name
        for name, value in kept.items()
        if value.type.is_tensor and composites.shapes[value] == SCALAR
    ]
    outputs = [item for item in operator.outputs if of(Role.OUTPUT, item) in scalars]
    scalars += (of(Role.GRADIENT, item) for item in outputs)
    return Known(_row_values(forward.graph, kept), scalars)


def _row_values(graph: Graph, kept: Mapping[Value, Value]) -> set[Value]:
    """Those of `kept` that have one value a row, so that work on them is done once a row."""
    found: set[Value] = set()

    def is_row(part: Part) -> bool:
        if not isinstance(part, Term):
            return part in found
        if part.instruction in ("squeeze", "expand") or part.instruction in REDUCTIONS:
            return part.instruction in REDUCTIONS
        operands = part.operands[:1] if part.instruction == "cast" else part.operands
        tensors = [item for item in operands if _has_tensor(item)]
        return bool(tensors) and all(map(is_row, tensors))

    for value in in_order(kept.values()):
        term = spelt(value, graph)
        if term and not term.instruction.startswith("total_") and is_row(term):
            found.add(value)
    return {name for name, value in kept.items() if value in found}


def _has_tensor(part: Part) -> bool:
    leaves = [item for term in subterms(part) for item in term.operands] or [part]
    return any(isinstance(item, Value) and item.type.is_tensor for item in leaves)
