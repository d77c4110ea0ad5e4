"""What a node keeps for backward: a tensor only if its values are read, and only when."""

from collections.abc import Collection, Sequence

from derivgen.ir import types
from derivgen.ir.builders import METADATA, OPTION_NAMES
from derivgen.ir.graph import in_order
from derivgen.ir.guards import Guard, Guards, Path, Test, condition_of
from derivgen.ir.like_functions import (
    has_template,
    strided_likenesses,
    without_template,
)
from derivgen.ir.schema import Argument
from derivgen.ir.spec import Op
from derivgen.ir.values import (
    TRUE,
    Call,
    Role,
    Value,
    Variable,
    literal,
    name_of,
    needs,
    of,
    primitive,
    role_of,
    variable,
    variables,
    walk,
)
from derivgen.plan.model import Program, Slot
from derivgen.plan.scheduling import needs_of

# Suffixes for what a primitive reads from a tensor or a list without its storage.
_SUFFIXES = {name: name for name in METADATA} | {
    "is_present": "is_present",
    "has_complex": "is_complex",
    "length": "length",
}
# What a stand-in of the same shape and dtype would get wrong.
OF_STORAGE = (
    "strides",
    "storage_offset",
    "memory_format",
    "is_contiguous",
    "requires_grad",
)
_OF_ABSENT_TOO = ("metadata", "is_present", "has_complex")
_OF_BACKWARD = (
    "is_grad_enabled",
    "is_differentiating",
    "retains_graph",
    "prefers_rule",
)


def is_primal(value: Value) -> bool:
    """Whether `value` is a tensor, or a list of them, from the forward pass."""
    return role_of(value) in (Role.ARGUMENT, Role.OUTPUT) and value.type.has_tensors


def saved_as(read: Value) -> Variable:
    """What backward knows a tensor's metadata as."""
    (owner,) = read.operands
    assert isinstance(owner, Variable)
    key = f"{owner.name}_{_SUFFIXES[str(name_of(read))]}#{owner.role.value}"
    return variable(Role.SAVED, key, read.type)


def _is_template(value: Value) -> bool:
    return is_primal(value.operands[0] if name_of(value) == "item" else value)


def _without_templates(program: Program) -> Program:
    order = in_order(program.roots)
    strided = strided_likenesses(order)

    def change(old: Value, new: Value) -> Value | None:
        if not isinstance(new, Call) or not new.operands or old.stamp or old in strided:
            return None
        return without_template(new, _is_template)

    return program.rewritten(change) if any(map(has_template, order)) else program


class Saving:
    def __init__(self, op: Op, inputs: Sequence[Argument]) -> None:
        self.op = op
        self.inputs = {of(Role.ARGUMENT, item): item for item in inputs}
        self.metadata: dict[Variable, Value] = {}

    def hoisted(self, program: Program) -> Program:
        """`program`, reading saved metadata wherever it needs no more of a tensor."""
        return _without_templates(program).rewritten(self._hoist)

    def _hoist(self, _: Value, value: Value) -> Value | None:
        name, operands = name_of(value), value.operands
        if name not in _SUFFIXES:
            return None
        owner = operands[0]
        if isinstance(owner, Variable) and is_primal(owner):
            read = primitive(name, value.type, owner)
            self.metadata[saved := saved_as(read)] = read
            return saved
        if (
            name in ("sizes", *OPTION_NAMES)
            and name_of(owner) == "item"
            and _is_template(owner)
        ):
            whole = primitive(
                "metadata", types.list_of(types.METADATA), owner.operands[0]
            )
            items = self._hoist(whole, whole) or whole
            one = primitive("item", types.METADATA, items, owner.operands[1])
            return primitive("from_metadata", value.type, one, literal(name))
        return None

    def slots(self, programs: Sequence[Program]) -> tuple[Slot, ...]:
        guards = Guards(programs[0].graph, programs[0].facts)
        reads: dict[Value, Guard] = {}
        for program in programs:
            for value, guard in needs_of(program).guards.items():
                if isinstance(value, Variable):
                    reads[value] = (*reads.get(value, ()), *guard)
        slots = []
        known: dict[Value, Value] = {
            saved: read
            for saved, read in self.metadata.items()
            if self._is_settled(read)
        }
        primals = [of(Role.ARGUMENT, item) for item in self.op.schema.arguments]
        primals += [of(Role.OUTPUT, item) for item in self.op.outputs]
        for primal in primals:
            is_after = self._is_after_kernel(primal)
            if primal in reads:
                paths = (
                    _known_in_forward(path, guards, known) for path in reads[primal]
                )
                guard = guards.any((path,) for path in paths)
                (condition,) = guards.graph.substitute([condition_of(guard)], known)
                slots.append(self._slot(primal, condition, is_after))
            for saved, value in self.metadata.items():
                if saved not in reads or value.operands[0] != primal:
                    continue
                # Under vmap or torch.func, the tensor's own flag is false.
                if name_of(value) == "requires_grad" and primal in self.inputs:
                    slots.append(Slot(saved, needs(self.inputs[primal]), TRUE, False))
                else:
                    slots.append(Slot(saved, value, self._is_readable(value), is_after))
        return tuple(slots)

    def _is_settled(self, read: Value) -> bool:
        """Whether forward can ask an argument for this at any time, and get one answer."""
        owner = read.operands[0]
        assert isinstance(owner, Variable)
        is_argument = owner.role is Role.ARGUMENT and owner.type == types.TENSOR
        return (
            is_argument
            and name_of(read) in ("sizes", "dtype")
            and not self.op.schema.by_name[owner.name].is_mutated
        )

    def _slot(self, primal: Variable, condition: Value, is_after: bool) -> Slot:
        if not primal.type.has_tensors:
            return Slot(primal, primal, TRUE, is_after)
        is_output = primal.role is Role.OUTPUT
        is_overwritten = not is_after and self.op.schema.by_name[primal.name].is_mutated
        value = primitive("snapshot", primal.type, primal) if is_overwritten else primal
        return Slot(primal, value, condition, is_after, is_output)

    def _is_after_kernel(self, primal: Variable) -> bool:
        """Formulas see a buffer as the kernel left it, and an in-place input as it was."""
        if primal.role is Role.OUTPUT:
            return True
        argument = self.op.schema.by_name[primal.name]
        outputs = map(self.op.schema.aliased_by, self.op.outputs)
        return argument.is_mutated and argument not in outputs

    def _is_readable(self, read: Value) -> Value:
        owner = read.operands[0]
        assert isinstance(owner, Variable)
        # ATen's ops leave out some of several outputs without saying so in the schema.
        is_one_of_several = owner.role is Role.OUTPUT and len(self.op.outputs) > 1
        may_be_absent = owner.type.is_optional or (
            is_one_of_several and owner.type.is_tensor
        )
        if may_be_absent and name_of(read) not in _OF_ABSENT_TOO:
            return primitive("is_present", types.BOOL, owner)
        return TRUE


def storage_reads(
    slots: Sequence[Slot], role: Role, items: Sequence[Argument]
) -> tuple[int, ...]:
    """The positions of the `items` that backward needs more of than a shape and a dtype."""
    needed = (
        slot for slot in slots if slot.is_tensor or name_of(slot.value) in OF_STORAGE
    )
    names = {item.name for slot in needed for item in variables(slot.value, role)}
    return tuple(at for at, item in enumerate(items) if item.name in names)


def _known_in_forward(path: Path, guards: Guards, known: Collection[Value]) -> Path:
    """The tests of `path` that hold in forward whenever they will hold in backward."""
    kept: list[Test] = []
    is_safe = True
    for test, holds in path:
        parts = list(walk(test)) if guards.is_static(test) else [test]
        found = [part for part in parts if isinstance(part, Variable)]
        if role_of(test) is Role.NEEDS:
            # Backward may need fewer gradients than forward thought.
            kept += [(test, holds)] * holds
        elif (
            (is_safe or guards.is_harmless(test))
            and guards.is_static(test)
            and _is_of_arguments([part for part in parts if part not in known])
        ):
            kept.append((test, holds))
        elif len(found) != 1 or found[0].role is not Role.GRADIENT:
            is_safe = False  # A later test may raise where this one fails.
    return tuple(kept)


def _is_of_arguments(parts: Sequence[Value]) -> bool:
    return all(
        (
            part.role is Role.ARGUMENT and not part.type.has_tensors
            if isinstance(part, Variable)
            else name_of(part) not in _OF_BACKWARD
        )
        for part in parts
    )
