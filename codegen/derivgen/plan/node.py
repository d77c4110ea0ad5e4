"""What the two directions of a node share: the op, its formulas, and who is tracked."""

from collections.abc import Sequence

from derivgen.ir import types
from derivgen.ir.builders import METADATA
from derivgen.ir.complex_values import Domains
from derivgen.ir.loops import for_each
from derivgen.ir.schema import Argument
from derivgen.ir.spec import Op
from derivgen.ir.values import (
    FALSE,
    OperatorCall,
    Role,
    Value,
    choice,
    fail,
    name_of,
    of,
    primitive,
    with_operands,
)
from derivgen.link.identifiers import identifier
from derivgen.link.linked import LinkedOp, Variant
from derivgen.plan.model import Evaluate, If, Program, Step

# These read nothing of a tensor that a derivative could pass through.
_INERT = frozenset({"aten.detach", "is_present", "length", *METADATA})


def refuse(condition: Value, message: str) -> If:
    return If(condition, (Evaluate(fail(message)),))


def guard_key(op: Op, output: Argument) -> str:
    return f"{identifier(op.schema)}_{output.name}_guard"


class NodeFormulas:
    def __init__(
        self,
        linked: LinkedOp,
        variant: Variant,
        title: str,
        refusal: str | None = None,
    ) -> None:
        self.op = op = linked.op
        self.graph = linked.graph
        self.title = title
        self.variant = variant
        self.refusal = refusal  # For a private op, why it has no derivative at all.
        constant = {word.value for word in variant.derivatives.non_differentiable}
        tensors = [item for item in op.schema.arguments if item.type.has_tensors]
        written = {op.schema.aliased_by(op.outputs[at]) for at in variant.outputs}
        # Formulas for other inputs give an overwritten constant a history after all.
        self.reborn = [
            item
            for item in tensors
            if item.name in constant
            and item.is_mutated
            and item in written
            and variant.gradients
        ]
        self.constants = [
            item
            for item in tensors
            if item.name in constant and item not in self.reborn
        ]
        self.inputs = [item for item in tensors if item not in self.constants]
        self.outputs = [
            op.outputs[at]
            for at in variant.outputs
            if op.schema.aliased_by(op.outputs[at]) not in self.constants
        ]
        self.guarded = [
            op.outputs[at]
            for at in sorted(op.hidden_positions)
            if at not in (*variant.outputs, *variant.tracked, *linked.inert)
            and op.outputs[at].type.has_tensors
        ]
        self.domains = Domains(op.supports_complex)
        # The refusal of complex numbers does not reach what callers do not see.
        for output in (*linked.may_be_complex, *self.guarded):
            self.domains.known |= {
                of(role, output): True for role in (Role.OUTPUT, Role.GRADIENT)
            }
        self.tracked = [op.outputs[at] for at in variant.tracked]

    def program(self, steps: Sequence[Step], *facts: Sequence[Value]) -> Program:
        add = self.graph.add
        hints = [Step(None, value, FALSE) for value in self.variant.first]
        own = [
            Step(step.target, add(step.value), add(step.condition)) for step in steps
        ]
        return Program(self.graph, (*hints, *own), tuple(map(tuple, facts)))

    def with_guards(self, program: Program) -> Program:
        """Routes hidden values through an op that has no derivative.

        Nothing says how they depend on the inputs, so a higher derivative through one
        would silently miss a term.
        """
        hidden: dict[Value, Argument] = {
            of(Role.OUTPUT, output): output for output in self.guarded
        }

        def route(old: Value, new: Value) -> Value | None:
            if name_of(old) in _INERT and old.operands[0] in hidden:
                return with_operands(new, (old.operands[0], *new.operands[1:]))
            if old not in hidden:
                return None
            key = guard_key(self.op, hidden[old])
            guarded = for_each(self.graph, old, lambda tensor: _guarded(key, tensor))
            guarded.label = f"guarded_{hidden[old].name}"
            return guarded

        return program.rewritten(route) if hidden else program


def _guarded(key: str, tensor: Value) -> Value:
    call = OperatorCall(types.TENSOR, (tensor,), key)
    return choice(primitive("is_tracked", types.BOOL, tensor), call, tensor)
