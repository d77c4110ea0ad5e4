"""Puts the plan of one op into words, for `derivgen explain`."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from derivgen.diagnostics import Diagnostic
from derivgen.emit.columns import table, wrapped
from derivgen.emit.describe_kernels import kernel_sections
from derivgen.emit.names import Names
from derivgen.emit.python.expressions import Printer
from derivgen.ir.resolved import ResolvedOp, ResolvedSpec
from derivgen.ir.schema import Argument
from derivgen.ir.spec import DEFAULT_KEY, Formula
from derivgen.ir.values import TRUE, Role, Value, Variable, name_of, role_of, walk
from derivgen.link.identifiers import key_of
from derivgen.plan.copies import copies_of
from derivgen.plan.model import NodePlan, OperatorPlan, Slot
from derivgen.plan.modes import Operators, modes_of
from derivgen.plan.planner import LANGUAGES, LibraryPlanner

_SAVED_AS = {
    "snapshot": "tensor {}, copied before the write",
    "metadata": "sizes, dtype and device of {}",
    "is_present": "whether {} is given",
    "has_complex": "whether {} is complex",
    "is_contiguous": "whether {} is contiguous",
    "is_nested": "whether {} is nested",
    "requires_grad": "whether {} requires grad",
}


class Description(NamedTuple):
    text: str  # Empty if no back end can generate the op.
    diagnostics: list[Diagnostic]  # Why not.


def describe_op(
    resolved: ResolvedSpec,
    entry: ResolvedOp,
    namespace: str,
    fuses: bool = True,
    shows_graphs: bool = False,
    uses_triton: bool = False,
) -> Description:
    """What the nodes of `entry` save, when, and which modes they support."""
    if uses_triton:
        resolved = resolved.for_gpu()
        entry = next(item for item in resolved.ops if item.op is entry.op)
    planner = LibraryPlanner(resolved, namespace, [entry])
    libraries, refusals = {}, {}
    for target in LANGUAGES:
        library, diagnostics = planner.library(target, keep_going=False)
        if diagnostics:
            # Its own help names a flag of `generate`.
            help = "`derivgen explain cannot-generate` says what to do"
            refusals[target] = replace(diagnostics[0], help=help)
        else:
            libraries[target] = library
    if not libraries:
        return Description("", list(dict.fromkeys(refusals.values())))
    operators = {item.key: item for item in next(iter(libraries.values())).operators}
    operator = operators[key_of(entry.op)]
    back_ends = [" and ".join(LANGUAGES[target] for target in libraries)]
    back_ends += [item.message.partition(": ")[2] for item in refusals.values()]
    sections = [
        [f"{namespace}::{operator.public_schema}"],
        table([("Kernel", [_kernel(entry, operator)]), ("Back ends", back_ends)], ""),
    ]
    if operator.doc:
        sections.insert(1, wrapped(operator.doc))
    for node in operator.nodes:
        sections += _node(entry, operator, node, operators)
    if copies := copies_of(operator, operators):
        sections.append(["Copies", *table(copies.items())])
    if operator.blocks:
        lines = (line for note in operator.blocks for line in wrapped(note, 2))
        sections.append(["In blocks", *(f"  {line}" for line in lines)])
    if shows_graphs:
        sections += _graphs(operator)
    emitters = ("cpp", "C++", fuses), ("python", "Triton", uses_triton)
    for target, language, is_on in emitters:
        if is_on and target in libraries:
            plans = libraries[target].operators
            own = next(item for item in plans if item.key == operator.key)
            sections += kernel_sections(own, language, shows_graphs)
    return Description("\n\n".join("\n".join(lines) for lines in sections), [])


def _graphs(operator: OperatorPlan) -> Iterator[list[str]]:
    for title, function in operator.functions.items():
        if function.program:
            yield [
                f"Graph of {title}",
                *(f"  {line}" for line in function.program.lines()),
            ]


def _kernel(entry: ResolvedOp, operator: OperatorPlan) -> str:
    if entry.forward:
        return "the `forward` formula"
    if entry.twin:
        return f"aten::{entry.op.name}"
    return f"the dispatcher's {operator.title}, which another library defines"


def _node(
    entry: ResolvedOp, operator: OperatorPlan, node: NodePlan, operators: Operators
) -> Iterator[list[str]]:
    scope = "" if node.dispatch_key == DEFAULT_KEY else f" for {node.dispatch_key}"
    if not node.inputs:
        yield [f"No node is made{scope}: nothing is differentiable."]
        return
    arguments = operator.schema.arguments
    # The others are tracked only so that a derivative through them raises.
    variants = {item.derivatives.dispatch_key: item for item in entry.variants}
    differentiable = variants.get(node.dispatch_key, entry.variants[0]).outputs
    outputs = [position for position in node.outputs if position in differentiable]
    rows = [
        ("inputs", _names(arguments, node.inputs)),
        ("constants", _names(arguments, node.constants)),
        ("outputs", _names(operator.outputs, outputs)),
    ]
    for flag in entry.op.output_differentiability or ():
        if isinstance(flag, Formula):
            rows.append(("made only if", flag.text.value))
    yield [f"{node.name}{scope}", *table((key, [text]) for key, text in rows if text)]
    printer = Printer(Names(operator, ()))
    kept = {item.name for item in operator.outputs[len(entry.op.outputs) :]}
    saved = [
        (_saved(slot, kept), [_when(slot.condition, len(node.inputs), printer)])
        for slot in sorted(node.slots, key=lambda slot: not slot.is_tensor)
    ]
    yield ["Saves", *table(saved)] if saved else ["Saves nothing"]
    if operator.recomputed:
        yield [
            "Computes again",
            *(f"  {line}" for line in wrapped(", ".join(operator.recomputed), 2)),
        ]
    modes = modes_of(operator, node, operators).items()
    yield ["Modes", *table((name, [verdict, *why]) for name, (verdict, why) in modes)]


def _names(items: Sequence[Argument], positions: Iterable[int]) -> str:
    return ", ".join(items[position].name for position in positions)


def _saved(slot: Slot, kept: Collection[str]) -> str:
    owner = next(part for part in walk(slot.value) if isinstance(part, Variable))
    if owner.role is Role.OUTPUT and owner.name in kept:
        noun = owner.name.removeprefix("kept_").removeprefix("shape_of_")
        owner = replace(owner, name=f"{noun}, from forward" if slot.is_tensor else noun)
    if kind := name_of(slot.value):
        return _SAVED_AS.get(kind, f"{kind} of {{}}").format(owner.name)
    if owner.role is Role.NEEDS:
        return _SAVED_AS["requires_grad"].format(owner.name)
    if not slot.is_tensor:
        return f"value of {owner.name}"
    return f"{'tensors' if owner.type.required.is_list else 'tensor'} {owner.name}"


def _when(condition: Value, num_inputs: int, printer: Printer) -> str:
    # A node is made only if one of its inputs needs a gradient.
    roles = [role_of(part) for part in _parts(condition, "or")]
    if condition == TRUE or roles.count(Role.NEEDS) == num_inputs:
        return "always"
    return f"if {_phrase(condition, printer)}"


def _parts(condition: Value, junction: str) -> list[Value]:
    if name_of(condition) != junction:
        return [condition]
    parts = (part for side in condition.operands for part in _parts(side, junction))
    return list(dict.fromkeys(parts))


def _phrase(condition: Value, printer: Printer, is_nested: bool = False) -> str:
    junction = name_of(condition)
    if junction not in ("and", "or"):
        if isinstance(condition, Variable) and condition.role is Role.NEEDS:
            return f"{condition.name} needs a gradient"
        return printer.text(condition)
    parts = _parts(condition, junction)
    text = f" {junction} ".join(_phrase(part, printer, True) for part in parts)
    return f"({text})" if is_nested else text
