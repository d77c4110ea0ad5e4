"""What a node keeps for backward: a tensor only if its values are read, and only when."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from derivgen.frontend.resolve.members import METADATA, metadata
from derivgen.frontend.resolve.overloads import aten
from derivgen.frontend.spec import types
from derivgen.frontend.spec.model import Op
from derivgen.ir.values import (
    TRUE,
    Call,
    Role,
    Value,
    Variable,
    literal,
    name_of,
    primitive,
    rewrite,
    variable,
    walk,
    with_operands,
)
from derivgen.passes.model import Slot
from derivgen.passes.statements import Path, condition_of

_BY_SHAPE = {
    "aten.expand_as": "expand",
    "aten.view_as": "view",
    "aten.reshape_as": "reshape",
}
_FACTORIES = ("zeros", "ones", "full", "empty")
_LIKE = {f"aten.{name}_like": name for name in _FACTORIES}
_NEW = {f"aten.new_{name}": name for name in _FACTORIES}
_OPTIONS = ("dtype", "layout", "device")
# Suffixes for what a primitive reads from a tensor or a list without its storage.
_SUFFIXES = {name: name for name in METADATA} | {
    "is_present": "is_present",
    "has_complex": "is_complex",
    "length": "length",
}
# What a stand-in of the same shape and dtype would get wrong.
_OF_STORAGE = (
    "strides",
    "storage_offset",
    "memory_format",
    "is_contiguous",
    "requires_grad",
)


def is_primal(value: Value) -> bool:
    """Whether `value` is a tensor, or a list of them, from the forward pass."""
    is_forward = isinstance(value, Variable) and value.role in (
        Role.ARGUMENT,
        Role.OUTPUT,
    )
    return is_forward and value.type.has_tensors


def _is_template(value: Value) -> bool:
    return is_primal(value.operands[0] if name_of(value) == "item" else value)


def _without_template(call: Value) -> Value | None:
    """`zeros_like(x)` and its like, spelt so that they read only `x`'s metadata."""
    name, operands = name_of(call), call.operands
    if not isinstance(call, Call) or not operands:
        return None
    if len(operands) == 2 and operands[1].type.is_tensor and _is_template(operands[1]):
        tensor, template = operands
        if name in _BY_SHAPE:
            return aten(_BY_SHAPE[name], tensor, metadata("sizes", template))
        if name in ("aten.type_as", "aten.to"):
            return aten(
                "to", tensor, metadata("device", template), metadata("dtype", template)
            )
    if (name in _LIKE or name in _NEW) and _is_template(template := operands[0]):
        given = list(call.bound())[1:]
        positional = [
            value for parameter, value in given if not parameter.is_keyword_only
        ]
        keywords = {
            parameter.name: value
            for parameter, value in given
            if parameter.is_keyword_only
        }
        if set(keywords) <= set(_OPTIONS) and all(
            name_of(item) == "some" for item in keywords.values()
        ):
            if name in _LIKE:
                positional.insert(0, metadata("sizes", template))
            options = {option: metadata(option, template) for option in _OPTIONS}
            return aten((_LIKE | _NEW)[name], *positional, **(options | keywords))
    return None


class Saving:
    def __init__(self, op: Op) -> None:
        self.op = op
        self.metadata: dict[Variable, Value] = {}

    def hoist(self, root: Value) -> Value:
        """`root`, reading saved metadata wherever it needs no more of a tensor."""
        return rewrite(root, self._hoist)

    def _hoist(self, value: Value) -> Value | None:
        name, operands = name_of(value), value.operands
        if isinstance(value, Call):
            if (
                operands
                and value.schema.arguments[0].is_mutated
                and name_of(operands[0]) in _LIKE | _NEW
            ):
                # Under vmap, what is written to must be batched as its template is.
                return with_operands(
                    value, [operands[0], *map(self.hoist, operands[1:])]
                )
            simpler = _without_template(value)
            return simpler and self.hoist(simpler)
        if name not in _SUFFIXES:
            return None
        owner = operands[0]
        if isinstance(owner, Variable) and is_primal(owner):
            key = f"{owner.name}_{_SUFFIXES[name]}#{owner.role.value}"
            saved = variable(Role.SAVED, key, value.type)
            self.metadata[saved] = value
            return saved
        if (
            name in ("sizes", *_OPTIONS)
            and name_of(owner) == "item"
            and _is_template(owner)
        ):
            whole = primitive(
                "metadata", types.list_of(types.METADATA), owner.operands[0]
            )
            one = self.hoist(
                primitive("item", types.METADATA, whole, owner.operands[1])
            )
            return primitive("from_metadata", value.type, one, literal(name))
        return None

    def slots(self, reads: Mapping[Variable, Sequence[Path]]) -> tuple[Slot, ...]:
        slots = []
        for role, items in (Role.ARGUMENT, self.op.schema.arguments), (
            Role.OUTPUT,
            self.op.outputs,
        ):
            for item in items:
                primal = variable(role, item.name, item.type)
                is_after = self._is_after_kernel(primal)
                if primal in reads:
                    slots.append(self._slot(primal, reads[primal], is_after))
                for saved, value in self.metadata.items():
                    if saved in reads and value.operands[0] == primal:
                        slots.append(
                            Slot(saved, value, self._is_readable(value), is_after)
                        )
        return tuple(slots)

    def _slot(self, primal: Variable, paths: Sequence[Path], is_after: bool) -> Slot:
        if not primal.type.has_tensors:
            return Slot(primal, primal, TRUE, is_after)
        condition = condition_of(paths, _is_known_in_forward)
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
        if may_be_absent and name_of(read) not in (
            "metadata",
            "is_present",
            "has_complex",
        ):
            return primitive("is_present", types.BOOL, owner)
        return TRUE


def storage_reads(slots: Sequence[Slot], role: Role) -> set[str]:
    """The tensors of one role that backward needs more of than a shape and a dtype."""
    needed = (
        slot for slot in slots if slot.is_tensor or name_of(slot.value) in _OF_STORAGE
    )
    parts = (part for slot in needed for part in walk(slot.value))
    return {
        part.name for part in parts if isinstance(part, Variable) and part.role is role
    }


def _is_known_in_forward(condition: Value) -> bool:
    """Whether `condition` holds in forward whenever it will hold in backward."""
    found = [part for part in walk(condition) if isinstance(part, Variable)]
    if any(part.role is Role.NEEDS for part in found):
        # Backward may need fewer gradients than forward thought, so none may be negated.
        return all(
            name_of(part) in ("and", "or")
            or (isinstance(part, Variable) and part.role is Role.NEEDS)
            for part in walk(condition)
        )
    is_of_backward = any(
        name_of(part) in ("is_grad_enabled", "retains_graph")
        for part in walk(condition)
    )
    return not is_of_backward and all(
        part.role is Role.ARGUMENT and not part.type.has_tensors for part in found
    )
