"""What the two directions of a node share: the op, its formulas, and who is tracked."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property

from derivgen.frontend.resolve.indexing import item
from derivgen.frontend.resolve.members import METADATA, length
from derivgen.frontend.resolve.model import ResolvedDefinition, ResolvedDerivatives
from derivgen.frontend.spec import types
from derivgen.frontend.spec.model import Op
from derivgen.frontend.spec.schema import Argument
from derivgen.ir.values import (
    Role,
    Value,
    Variable,
    any_of,
    literal,
    name_of,
    primitive,
    rewrite,
    variable,
)
from derivgen.passes.linking import Linker, identifier
from derivgen.passes.model import Block, Evaluate, If, OperatorCall
from derivgen.source import Span


def fail(message: str) -> Value:
    return primitive("fail", types.NEVER, literal(message))


def refuse(condition: Value, message: str) -> If:
    return If(condition, (Evaluate(fail(message)),))


def of(role: Role, argument: Argument) -> Variable:
    return variable(role, argument.name, argument.type)


def needs(argument: Argument) -> Variable:
    return variable(Role.NEEDS, argument.name, types.BOOL)


def for_each(value: Value, change: Callable[[Value], Value]) -> Value:
    """`change` applied to a tensor, or to each of a list of them."""
    if not value.type.is_list:
        return change(value)
    index = variable(Role.LOCAL, "index#each", types.INT)
    whole = (
        value
        if isinstance(value, Variable)
        else variable(Role.LOCAL, "sequence#each", value.type)
    )
    changed = change(item(whole, index))
    loop = primitive("each", types.list_of(changed.type), index, length(whole), changed)
    return loop if whole is value else primitive("let", loop.type, whole, value, loop)


def guard_key(op: Op, output: Argument) -> str:
    return f"{identifier(op.schema)}_{output.name}_guard"


class NodeFormulas:
    def __init__(
        self,
        op: Op,
        title: str,
        variant: ResolvedDerivatives,
        linker: Linker,
        refusal: str | None = None,
    ) -> None:
        self.op = op
        self.title = title
        self.variant = variant
        self.linker = linker
        self.refusal = refusal  # For a private op, why it has no derivative at all.
        self.guards: dict[str, Argument] = {}  # The hidden values that formulas read.
        constant = {word.value for word in variant.derivatives.non_differentiable}
        tensors = [item for item in op.schema.arguments if item.type.has_tensors]
        written = {
            op.schema.aliased_by(op.outputs[at]): op.outputs[at]
            for at in variant.outputs
        }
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
            if at not in variant.outputs and op.outputs[at].type.has_tensors
        ]

    def linked(self, definition: ResolvedDefinition) -> Value:
        return self.linker.link(definition.value, span_of(definition))

    @cached_property
    def lets(self) -> dict[Variable, Value]:
        return {
            variable(Role.LET, name, definition.value.type): self.linked(definition)
            for name, definition in self.variant.lets.items()
        }

    @cached_property
    def gradients(self) -> list[tuple[ResolvedDefinition, Value]]:
        return [(item, self.linked(item)) for item in self.variant.gradients]

    def guard_hidden(self, root: Value, guards: dict[Variable, Value]) -> Value:
        """Routes hidden values through an op that has no derivative.

        Nothing says how they depend on the inputs, so a higher derivative through one
        would silently miss a term. `guards` receives the lets that this adds.
        """
        hidden = {of(Role.OUTPUT, output): output for output in self.guarded}

        def route(value: Value) -> Value | None:
            is_inert = name_of(value) in (
                "aten.detach",
                "is_present",
                "length",
                *METADATA,
            )
            if is_inert and isinstance(value.operands[0], Variable):
                return value
            if not isinstance(value, Variable) or value not in hidden:
                return None
            key = guard_key(self.op, hidden[value])
            self.guards[key] = hidden[value]
            guarded = variable(Role.LET, f"guarded_{value.name}#hidden", value.type)
            guards[guarded] = for_each(value, lambda tensor: _guarded(key, tensor))
            return guarded

        return rewrite(root, route) if hidden else root

    def complex_check(self, role: Role, tensors: Sequence[Argument]) -> Block:
        if self.op.supports_complex or not tensors:
            return ()
        tests = [
            primitive("has_complex", types.BOOL, of(role, item)) for item in tensors
        ]
        message = f"{self.title} has no complex derivative; if its formulas hold, add `complex: true`"
        return (refuse(any_of(tests), message),)


def _guarded(key: str, tensor: Value) -> Value:
    call = OperatorCall(types.TENSOR, (tensor,), key)
    return primitive(
        "if", types.TENSOR, primitive("is_tracked", types.BOOL, tensor), call, tensor
    )


def span_of(definition: ResolvedDefinition) -> Span:
    return definition.definition.formula.text.span
