"""Gives the forward, the backward and the tangents of each operator their kernels."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cache, partial
from itertools import count
from typing import NamedTuple

from derivgen.errors import CannotGenerate
from derivgen.ir import types
from derivgen.ir.graph import in_order
from derivgen.ir.shapes import Shapes
from derivgen.ir.values import (
    Call,
    Role,
    Value,
    Variable,
    element,
    literal,
    name_of,
    of,
    primitive,
)
from derivgen.kernel.calls import has_steps, needs_shapes, num_passes
from derivgen.kernel.conditions import Conditions
from derivgen.kernel.facts import CPU, Backend
from derivgen.kernel.lowering import Scope
from derivgen.kernel.native import plain_maths, settled, verdicts
from derivgen.kernel.regions import Region, RegionCall, Regions
from derivgen.kernel.rounding import repeated_values, tied_values
from derivgen.kernel.specialization import (
    MAX_SIGNATURES,
    Specialization,
    Subject,
    specializations,
)
from derivgen.link.bodies import body_of
from derivgen.link.linked import result_of
from derivgen.ops.signatures import AtenFunction, Flag
from derivgen.plan.model import (
    Function,
    NodePlan,
    OperatorPlan,
    Program,
    parts_in,
)
from derivgen.plan.scheduling import schedule

_ANY_SIZE = 10_000  # In parts of expressions.
_MAX_GROWTH = 5
_EDGE = types.Type("gradient edge")


class Fused(NamedTuple):
    operator: OperatorPlan
    specializations: list[Specialization]
    regions: dict[str, Regions]  # By the title of each function that may have any.


def regions_in(function: Function) -> list[Region]:
    values = in_order(function.program.roots if function.program else ())
    return [value.region for value in values if isinstance(value, RegionCall)]


def regions_of(operator: OperatorPlan) -> list[Region]:
    return [
        at for function in operator.functions.values() for at in regions_in(function)
    ]


def fuse_operator(
    operator: OperatorPlan,
    backend: Backend = CPU,
    refused: Mapping[Value, str] = {},
    is_second_order: bool = False,
) -> Fused:
    """A few calls show only when scheduled that they cannot fuse. The rest then go without.

    If it `is_second_order`, forward is there only for its shapes.
    """
    fused = _fused(operator, backend, refused, is_second_order)
    late = {
        value: str(error)
        for regions in fused.regions.values()
        for _, under, error in regions.failures
        for value in error.culprits
        if under is fused.specializations[0] and value not in refused
    }
    if late:
        return fuse_operator(operator, backend, {**refused, **late}, is_second_order)
    return fused


def _fused(
    operator: OperatorPlan,
    backend: Backend,
    refused: Mapping[Value, str],
    is_second_order: bool,
) -> Fused:
    programs = _programs(operator) if operator.fuses else {}
    titles = [
        title
        for title, (program, _) in programs.items()
        if _may_pay(plain_maths(program)[0], bool(operator.shapes))
        and not (
            title == "forward" and (is_second_order or _is_built_in(operator, program))
        )
    ]
    if not titles and not operator.shapes:
        return Fused(operator, [], {})
    programs = {at: programs[at] for at in programs if at in (*titles, "forward")}
    natives = {}
    for title, (program, node) in programs.items():
        prepared = _prepared(program, node if "backward" in title else None)
        program, natives[title] = plain_maths(prepared)
        programs[title] = program, node
    conditions = {
        title: Conditions(program) for title, (program, _) in programs.items()
    }
    subject = _subject(operator, programs, conditions, backend, refused)
    is_twin = "forward" not in programs or _is_built_in(
        operator, programs["forward"][0]
    )
    found = specializations(subject, operator.shapes, 1 if is_twin else MAX_SIGNATURES)
    if found and not is_second_order:
        lowerings = {at: found[0].lowerings[at] for at in titles}
        if chosen := verdicts(natives, lowerings):
            return _fused(settled(operator, chosen), backend, refused, False)
    regions = {
        title: Regions(
            title,
            programs[title][0],
            subject.functions[title][0],
            conditions[title],
            found,
            may_transpose=not (is_second_order or title.startswith("tangents")),
        )
        for title in titles
        if found
    }
    stem = operator.key.removesuffix("_op")
    names = {
        part: _names(f"{stem}_{part}{'_twice' * is_second_order}")
        for part in ("forward", "backward", "tangents")
    }

    def fused(function: Function, part: str, node: NodePlan | None = None) -> Function:
        if (title := _title(part, node)) not in regions:
            return function
        fuse = partial(regions[title].fused, names[part], natives[title])
        return _with_kernels(function, fuse)

    kernel = operator.kernel and fused(operator.kernel, "forward")
    nodes = (
        replace(
            node,
            backward=fused(node.backward, "backward", node),
            forward_mode=fused(node.forward_mode, "tangents", node),
        )
        for node in operator.nodes
    )
    return Fused(replace(operator, kernel=kernel, nodes=tuple(nodes)), found, regions)


def _may_pay(program: Program, has_shapes: bool) -> bool:
    calls = (at for at in in_order(program.roots) if has_shapes or not needs_shapes(at))
    return sum(map(num_passes, calls)) > 1


def _title(part: str, node: NodePlan | None) -> str:
    return f"{part} of {node.name}" if node else part


def _programs(operator: OperatorPlan) -> dict[str, tuple[Program, NodePlan | None]]:
    functions: list[tuple[str, Function | None, NodePlan | None]]
    functions = [("forward", operator.kernel, None)]
    for node in operator.nodes:
        functions += ("backward", node.backward, node), (
            "tangents",
            node.forward_mode,
            node,
        )
    return {
        _title(part, node): (function.program, node)
        for part, function, node in functions
        if function and function.program
    }


def _prepared(program: Program, node: NodePlan | None) -> Program:
    """It asks no tensor for sizes that follow from others', and marks a node's gradients."""
    shapes = Shapes(program.graph)
    program = program.rewritten(lambda _, value: shapes.inferred(value))
    places = {target: at for at, target in node.gradients.items()} if node else {}
    steps = []
    for step in program.steps:
        if step.target and step.target in places and step.value.type.is_tensor:
            name = step.target.stem
            owner = literal(places[step.target]), literal(name.removeprefix("grad_"))
            edge = primitive("edge", _EDGE, *owner)
            marker = primitive("gradient", step.value.type, step.value, edge)
            marker.label = name
            step = replace(step, value=program.graph.add(marker))
        steps.append(step)
    return replace(program, steps=tuple(steps))


def _subject(
    operator: OperatorPlan,
    programs: Mapping[str, tuple[Program, NodePlan | None]],
    conditions: Mapping[str, Conditions],
    backend: Backend,
    refused: Mapping[Value, str],
) -> Subject:
    outputs = (
        _outputs(operator, programs["forward"][0]) if "forward" in programs else {}
    )
    tied: set[Value] = set()
    pinned: set[Value] = set()
    for program, node in programs.values():
        steps = filter(has_steps, in_order(program.roots))
        pinned.update(in_order(operand for step in steps for operand in step.operands))
        if node:
            kept: dict[Value, Value] = {
                of(Role.OUTPUT, at): outputs[at.name]
                for at in operator.outputs
                if outputs
            }
            tied |= tied_values(program.roots, kept)
            pinned |= repeated_values(program.roots, kept)
    functions = {}
    for title, (program, node) in programs.items():
        own, graph = conditions[title], program.graph
        values = {value for value in own.places if not graph.indices(value)}
        slots = node.slots if node and "backward" in title else ()
        saved: dict[Value, Value] = {slot.variable: slot.value for slot in slots}
        reasons = {
            value: why for value in values if (why := _refusal(value, own, tied))
        }
        scope = Scope(
            operator.schema,
            graph,
            values,
            cache(partial(body_of, graph)),
            {**refused, **reasons},
            pinned,
            {slot.variable: slot for slot in slots},
            own.decided,
            {value: name for name, value in outputs.items()},
            backend,
            {value for value in values if _casts_to_tracked(value, own, saved)},
        )
        functions[title] = scope, program.roots
    return Subject(functions, outputs)


def _casts_to_tracked(
    value: Value, conditions: Conditions, saved: Mapping[Value, Value]
) -> bool:
    """Whether it takes the dtype of an argument, and only runs if that needs a gradient."""
    dtype = value.operand("dtype") if name_of(value) == "aten.to" else None
    read = dtype and saved.get(dtype, dtype)
    owner = read.operands[0] if read and name_of(read) == "dtype" else None
    if type(owner) is not Variable or owner.role is not Role.ARGUMENT:
        return False
    test = Variable(types.BOOL, (), Role.NEEDS, owner.name), True
    return all(test in path for path in conditions.needs[value])


def _refusal(value: Value, conditions: Conditions, tied: set[Value]) -> str | None:
    if not value.operands or not value.type.is_tensor:
        return None
    if value in tied:
        return "backward compares it with a value from forward, bit for bit"
    paths = (
        any(holds and name_of(test) == "is_differentiating" for test, holds in path)
        for path in conditions.needs[value]
    )
    return "only a higher derivative needs it" if all(paths) else None


def _outputs(operator: OperatorPlan, forward: Program) -> dict[str, Value]:
    if not forward.returns_value:
        return {}
    whole = result_of(forward.steps[-1].value)
    return {
        item.name: (
            forward.graph.add(element(whole, at)) if whole.type.is_tuple else whole
        )
        for at, item in enumerate(operator.outputs)
    }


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


def _with_kernels(function: Function, fuse: Callable[[], Program | None]) -> Function:
    """Whether each region ran is one more condition. Where those multiply, it has none."""
    try:
        if not (program := fuse()):
            return function
        fused = schedule(program)
    except CannotGenerate:
        return function
    size = _size(fused)
    is_too_large = size > _ANY_SIZE and size > _MAX_GROWTH * _size(function)
    return function if is_too_large else fused


def _size(function: Function) -> int:
    return sum(1 for _ in parts_in(function.body))


def _names(first: str) -> Iterator[str]:
    yield first
    yield from (f"{first}_{number}" for number in count(2))
