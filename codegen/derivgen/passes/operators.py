"""Plans the dispatcher ops: one for each entry, opaque helper and guarded hidden value."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from derivgen.frontend.resolve.conversions import default_of
from derivgen.frontend.resolve.model import (
    ResolvedDerivatives,
    ResolvedOp,
    ResolvedSpec,
)
from derivgen.frontend.resolve.overloads import aten
from derivgen.frontend.spec import types
from derivgen.frontend.spec.model import DEFAULT_KEY, Derivatives, Helper, Op
from derivgen.frontend.spec.schema import Argument, Schema
from derivgen.ir.values import Call, Literal, Role, Unknown, Value, walk
from derivgen.ops.signatures import AtenFunction, Flag
from derivgen.passes.aliasing import may_alias
from derivgen.passes.backward import plan_backward
from derivgen.passes.linking import Linker, is_supported, key_of
from derivgen.passes.model import (
    CannotGenerate,
    Function,
    KernelCall,
    NodePlan,
    OperatorPlan,
)
from derivgen.passes.node import NodeFormulas, guard_key, of
from derivgen.passes.reuse import with_reused_formulas
from derivgen.passes.saving import storage_reads
from derivgen.passes.statements import Lowering
from derivgen.passes.tangents import plan_forward_mode
from derivgen.source import Span

# The C++ runtime holds a set of positions in one word.
_MAX_POSITIONS = 63
# PyTorch reads schemas with TorchScript's lexer, which takes none of these for a name.
SCHEMA_KEYWORDS = frozenset(
    {"Ellipsis", "False", "None", "NoneType", "True", "and", "as", "assert", "break"}
    | {"class", "continue", "def", "del", "elif", "else", "for", "global", "if"}
    | {"import", "in", "is", "not", "or", "pass", "raise", "return", "while", "with"}
)


def node_prefix(name: str) -> str:
    """`NllLossBackward` for `nll_loss_forward`, as PyTorch has it."""
    camel = "".join(word.title() for word in name.split("_"))
    return f"{camel}Backward".replace("ForwardBackward", "Backward")


def node_numbers(ops: Iterable[Op]) -> dict[Op, int]:
    """Entries with one prefix are numbered in file order."""
    seen: Counter[str] = Counter()
    numbers = {}
    for op in ops:
        prefix = node_prefix(op.schema.name)
        numbers[op] = seen[prefix]
        seen[prefix] += 1
    return numbers


class OperatorPlanner:
    def __init__(self, resolved: ResolvedSpec, namespace: str) -> None:
        self.resolved = resolved
        self.namespace = namespace
        self.numbers = node_numbers(resolved.spec.ops)
        self.entries = {entry.op.name: entry for entry in resolved.ops}

    def entry(self, entry: ResolvedOp) -> tuple[list[OperatorPlan], Linker]:
        """The entry's operator, then the guards of its hidden values."""
        op = entry.op
        _check_schema(op.schema)
        if words := {op.schema.name, op.schema.overload} & SCHEMA_KEYWORDS:
            raise CannotGenerate(
                f"the dispatcher does not take `{min(words)}` as a name"
            )
        linker = Linker(self.resolved)
        title = f"{self.namespace}::{op.name}"
        entry, namesake = with_reused_formulas(entry, self.entries)
        forward = self._forward(entry, linker)
        variants = list(entry.variants)
        if forward and all(
            item.derivatives.dispatch_key != DEFAULT_KEY for item in variants
        ):
            variants.insert(0, _no_formulas(variants[0].outputs))
        condition = None
        if entry.condition:
            condition = Lowering().function(
                linker.link(entry.condition, None), True, None
            )
        variants_formulas = [
            NodeFormulas(entry.op, title, variant, linker) for variant in variants
        ]
        prefix, number = node_prefix(namesake.schema.name), self.numbers[namesake]
        nodes = tuple(
            _node(subject, prefix, number, condition) for subject in variants_formulas
        )
        guarded = {
            key: output
            for subject in variants_formulas
            for key, output in subject.guards.items()
        }

        schema = replace(op.schema, namespace="")
        public = replace(op.public_schema, namespace="")
        if forward and op.hidden:
            schema = replace(schema, name=f"_{schema.name}_with_hidden")
        span = op.forward.text.span if op.forward else None
        contiguous = {word.value for word in op.contiguous}
        plan = OperatorPlan(
            key=key_of(op),
            title=title,
            span=op.name_span,
            schema=schema,
            outputs=op.outputs,
            kernel=(
                Lowering().function(forward, bool(schema.returns), span)
                if forward
                else None
            ),
            nodes=nodes,
            callees=(*linker.callees, *guarded),
            helpers=tuple(linker.direct_helpers),
            may_alias=bool(forward and (may_alias(forward) or schema.is_mutating)),
            is_random=bool(forward and _is_random(forward)),
            contiguous=_positions(schema.arguments, contiguous),
            autocast=op.autocast,
            supports_complex=op.supports_complex,
            forbids_view_writes=op.is_library_form,
            batched_schema=_batched(schema) if forward else None,
            functional_schema=_functional(schema) if self.namespace != "aten" else None,
            public_schema=public,
            shown=tuple(
                at for at in range(len(schema.returns)) if at not in op.hidden_positions
            ),
            doc=op.doc,
        )
        return [
            plan,
            *(self._guard(op, title, output) for output in guarded.values()),
        ], linker

    def _forward(self, entry: ResolvedOp, linker: Linker) -> Value | None:
        op = entry.op
        if entry.forward and op.forward:
            return linker.link(entry.forward, op.forward.text.span)
        if entry.twin is None or self.namespace == "aten":
            return None
        operands = tuple(
            of(Role.ARGUMENT, argument) for argument in op.schema.arguments
        )
        return Call(
            op.schema.return_type, operands, entry.twin, tuple(range(len(operands)))
        )

    def helper(
        self, helper: Helper, users: Sequence[str]
    ) -> tuple[list[OperatorPlan], Linker]:
        """An op around a user's kernel, so that it is traced, batched and never differentiated."""
        _check_schema(helper.schema)
        key = key_of(helper)
        schema = replace(helper.schema, name=f"_{key}", overload="", namespace="")
        title = f"the helper `{helper.name}` of {', '.join(users)}"
        refusal = (
            f"{title} is opaque, so no derivative can pass through it; "
            "if it is made of PyTorch ops, add `differentiable: true`"
        )
        operands = tuple(of(Role.ARGUMENT, argument) for argument in schema.arguments)
        call = KernelCall(schema.return_type, operands, helper)
        linker = Linker(self.resolved)
        fake = self.resolved.helpers[helper].fake
        span = helper.fake.text.span if helper.fake else None
        has_returns = bool(schema.returns)
        traced: Function | None
        if fake:
            traced = Lowering().function(linker.link(fake, span), has_returns, span)
        elif helper.op:  # The dispatcher's op has a fake kernel of its own.
            traced = Lowering().function(call, has_returns, None)
        else:
            traced = None if has_returns else Function((), None)
        prefix = node_prefix(helper.schema.name)
        plan = replace(
            self._private(key, title, helper, schema, call, prefix, refusal),
            callees=tuple(linker.callees),
            helpers=(helper, *linker.direct_helpers),
            is_opaque=True,
            fake=traced,
            may_alias=True,
            functional_schema=_functional(schema),
        )
        return [plan], linker

    def _guard(self, op: Op, title: str, output: Argument) -> OperatorPlan:
        key = guard_key(op, output)
        value = Argument("value", types.TENSOR)
        schema = Schema(f"_{key}", "", (value,), (Argument("", types.TENSOR),))
        refusal = (
            f"{title} has no second derivative, since its formulas read the hidden "
            f"`{output.name}`; use `grad_{output.name}` in them too, or "
            f"`{output.name}.detach()` if it is constant"
        )
        prefix = node_prefix(f"{op.schema.name}_{output.name}")
        forward = aten("clone", of(Role.ARGUMENT, value))
        plan = self._private(key, title, op, schema, forward, prefix, refusal)
        return replace(plan, batched_schema=_batched(schema))

    def _private(
        self,
        key: str,
        title: str,
        owner: Op | Helper,
        schema: Schema,
        forward: Value,
        prefix: str,
        refusal: str,
    ) -> OperatorPlan:
        op = Op(schema, owner.name_text, owner.span, True, (), supports_complex=True)
        outputs = tuple(
            at for at, item in enumerate(op.outputs) if item.type.has_tensors
        )
        subject = NodeFormulas(
            op, title, _no_formulas(outputs), Linker(self.resolved), refusal
        )
        span: Span = owner.name_text.span
        return OperatorPlan(
            key=key,
            title=title,
            span=span,
            schema=schema,
            outputs=op.outputs,
            kernel=Lowering().function(forward, bool(schema.returns), span),
            nodes=(_node(subject, prefix, 0, None),),
            callees=(),
            helpers=(),
        )


def _no_formulas(outputs: tuple[int, ...]) -> ResolvedDerivatives:
    return ResolvedDerivatives(Derivatives(DEFAULT_KEY), outputs, {}, (), ())


def _node(
    subject: NodeFormulas, prefix: str, number: int, condition: Function | None
) -> NodePlan:
    op = subject.op
    arguments = op.schema.arguments
    key = subject.variant.derivatives.dispatch_key
    name = f"{prefix}{'' if key == DEFAULT_KEY else key}{number}"
    constants = tuple(map(arguments.index, subject.constants))
    if not subject.inputs or not subject.outputs:
        return NodePlan(name, key, constants=constants)
    backward = plan_backward(subject)
    forward_mode = plan_forward_mode(subject)
    return NodePlan(
        name=name,
        dispatch_key=key,
        inputs=tuple(map(arguments.index, subject.inputs)),
        constants=constants,
        outputs=tuple(sorted(map(op.outputs.index, subject.outputs + subject.guarded))),
        condition=condition,
        input_checks=subject.complex_check(
            Role.ARGUMENT, subject.inputs + subject.constants
        ),
        output_checks=subject.complex_check(Role.OUTPUT, subject.outputs),
        slots=backward.slots,
        has_gradient=backward.has_gradient,
        backward=backward.body,
        gradients={
            arguments.index(item): result for item, result in backward.gradients.items()
        },
        asks_engine=backward.is_costly and len(subject.inputs) > 1,
        forward_mode=forward_mode.body,
        tangents={
            op.outputs.index(item): result
            for item, result in forward_mode.tangents.items()
        },
        tangents_read_original=forward_mode.reads_original,
        arguments_read=_positions(
            arguments, storage_reads(backward.slots, Role.ARGUMENT)
        ),
        outputs_read=_positions(op.outputs, storage_reads(backward.slots, Role.OUTPUT)),
    )


def _positions(items: Sequence[Argument], names: set[str]) -> tuple[int, ...]:
    return tuple(at for at, item in enumerate(items) if item.name in names)


def _check_schema(schema: Schema) -> None:
    for group in (schema.arguments, schema.returns):
        if len(group) > _MAX_POSITIONS:
            raise CannotGenerate(
                f"it has more than {_MAX_POSITIONS} arguments or returns"
            )
        for item in group:
            is_nested = (
                item.type.required.is_list and item.type.required.item.required.is_list
            )
            if not is_supported(item.type) or is_nested:
                raise CannotGenerate(f"the type `{item.type}` is not supported")
            if item.default is not None:
                _check_default(item)
    for result in schema.returns:
        if result.alias and not schema.aliased_by(result):
            raise CannotGenerate(
                f"no argument has the alias mark of the return `{result}`"
            )


def _check_default(argument: Argument) -> None:
    default = default_of(argument)
    if isinstance(default, Unknown):
        raise CannotGenerate(default.reason)
    numbers = (part.value for part in walk(default) if isinstance(part, Literal))
    if any(isinstance(item, float) and not math.isfinite(item) for item in numbers):
        raise CannotGenerate(
            f"the dispatcher has no spelling for the default of `{argument.name}`; "
            "make the argument optional"
        )


def _is_random(forward: Value) -> bool:
    callees = (value.callee for value in walk(forward) if isinstance(value, Call))
    return any(
        isinstance(item, AtenFunction) and Flag.RANDOM in item.flags for item in callees
    )


def _plain(items: Sequence[Argument]) -> tuple[Argument, ...]:
    """Positional, with no default and no alias mark."""
    return tuple(Argument(item.name, item.type) for item in items)


def _batched(schema: Schema) -> Schema | None:
    items = (*schema.arguments, *schema.returns)
    if any(item.alias for item in items) or not schema.returns:
        return None
    levels = Argument("_vmap_levels", types.SIZES)
    arguments = (*_plain(schema.arguments), levels)
    return Schema(
        f"_{schema.name}_batched", schema.overload, arguments, _plain(schema.returns)
    )


def _functional(schema: Schema) -> Schema | None:
    """Returns the new value of each mutated argument, then the other returns."""
    mutated = [argument for argument in schema.arguments if argument.is_mutated]
    # PyTorch itself can trace a mutation, but not a return that aliases one.
    if not any(result.is_mutated for result in schema.returns):
        return None
    others = [result for result in schema.returns if not result.is_mutated]
    returns = tuple(Argument("", item.type) for item in mutated + others)
    return Schema(
        f"_{schema.name}_functional", schema.overload, _plain(schema.arguments), returns
    )
