"""Plans the dispatcher ops: one for each entry, opaque helper and guarded hidden value."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from derivgen.autodiff.entry_graph import link_entry
from derivgen.errors import CannotGenerate
from derivgen.ir import types
from derivgen.ir.aliasing import may_alias
from derivgen.ir.builders import tuple_value
from derivgen.ir.closing import everything, inside
from derivgen.ir.facts import draws
from derivgen.ir.graph import Graph, variables_in
from derivgen.ir.overloads import aten
from derivgen.ir.resolved import ResolvedOp, ResolvedSpec
from derivgen.ir.schema import Argument, Schema
from derivgen.ir.spec import DEFAULT_KEY, Helper, Op
from derivgen.ir.supported import check_supported
from derivgen.ir.values import (
    KernelCall,
    OperatorCall,
    Role,
    Value,
    element,
    name_of,
    of,
    primitive,
    rebuilt,
)
from derivgen.link.callees import Callees
from derivgen.link.identifiers import key_of
from derivgen.link.in_place import with_reused_formulas
from derivgen.link.linked import LinkedOp, without_formulas
from derivgen.link.linker import Source, link
from derivgen.link.needs_grad import asked_for, with_needs
from derivgen.plan.backward import plan_backward
from derivgen.plan.consuming import consuming_key, lent_results, with_reuse
from derivgen.plan.model import Function, NodePlan, OperatorPlan, Origin, Program, Step
from derivgen.plan.node import NodeFormulas, guard_key
from derivgen.plan.scheduling import pruned, schedule
from derivgen.plan.schemas import (
    SCHEMA_KEYWORDS,
    batched_schema,
    check_schema,
    consuming_schema,
    functional_schema,
)
from derivgen.plan.second_order import can_outline, plan_second_order
from derivgen.plan.tangents import plan_forward_mode


class Planned(NamedTuple):
    operators: list[OperatorPlan]  # The one that was asked for, then any that it adds.
    callees: list[Op | Helper]  # The other operators that they call.


def _program_of(graph: Graph, value: Value, returns_value: bool) -> Program:
    steps = (Step(None, graph.add(value)),)
    return pruned(Program(graph, steps, returns_value=returns_value))


def function_of(graph: Graph, value: Value, returns_value: bool = True) -> Function:
    return schedule(_program_of(graph, value, returns_value))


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
        self.callees = Callees(resolved)
        self._has_shared_values = any(entry.may_keep for entry in resolved.ops)
        self.numbers = node_numbers(resolved.spec.ops)

    def entry(self, entry: ResolvedOp) -> Planned:
        """The entry's operator, then the guards of its hidden values."""
        declared = entry.op
        check_schema(declared.schema)
        if words := {declared.schema.name, declared.schema.overload} & SCHEMA_KEYWORDS:
            raise CannotGenerate(
                f"the dispatcher does not take `{min(words)}` as a name"
            )
        title = f"{self.namespace}::{declared.name}"
        entry, namesake = with_reused_formulas(entry, self.callees.by_name)
        linked = link_entry(entry, self.callees, self.namespace != "aten")
        if self._has_shared_values:
            linked = linked.rewritten(inside(linked.graph, self.widened))
        op, graph, forward = linked.op, linked.graph, linked.forward
        if forward:
            (forward,) = with_needs(graph, [forward], ["requires_grad"], asked_for)
        condition = function_of(graph, linked.condition) if linked.condition else None
        prefix, number = node_prefix(namesake.schema.name), self.numbers[namesake]
        formulas = [NodeFormulas(linked, variant, title) for variant in linked.variants]
        nodes = tuple(plan_node(item, prefix, number, condition) for item in formulas)
        schema = replace(op.schema, namespace="")
        kept = tuple(Argument("", item.type) for item in op.kept)
        schema = replace(schema, returns=schema.returns + kept)
        if forward and op.hidden_positions:
            schema = replace(schema, name=f"_{schema.name}_with_hidden")
        plan = OperatorPlan(
            key=key_of(op),
            title=title,
            span=op.name_span,
            schema=schema,
            outputs=op.outputs,
            kernel=None,
            nodes=nodes,
            may_alias=bool(
                forward and (may_alias(graph, [forward]) or schema.is_mutating)
            ),
            is_random=bool(forward and any(map(self._draws, everything([forward])))),
            reads_needs=bool(forward and variables_in([forward], Role.NEEDS)),
            contiguous=_positions(
                schema.arguments, {word.value for word in declared.contiguous}
            ),
            autocast=op.autocast,
            dtypes=op.dtypes,
            forbids_view_writes=op.is_library_form,
            batched_schema=batched_schema(schema) if forward else None,
            functional_schema=(
                functional_schema(schema) if self.namespace != "aten" else None
            ),
            public_schema=replace(op.public_schema, namespace=""),
            shown=tuple(
                at for at in range(len(schema.returns)) if at not in op.hidden_positions
            ),
            doc=op.doc,
            shapes=op.shapes,
            is_derived=any(variant.derived for variant in linked.variants),
            recomputed=linked.recomputed,
        )
        if forward:
            program = _program_of(graph, forward, bool(schema.returns))
            plan = _with_kernel(plan, op, program)
            if op.shapes and len(nodes) == 1 and can_outline(formulas[0], nodes[0]):
                parts = formulas[0], nodes[0], program, self.callees
                plan = replace(
                    plan, plan_second_order=partial(plan_second_order, *parts)
                )
        if op.casts_back:
            fresh = (at for at in plan.shown if not schema.returns[at].alias)
            tensors = (at for at in fresh if schema.returns[at].type.has_tensors)
            plan = replace(plan, cast_back=tuple(tensors))
        planned = with_callees(plan)
        for output in op.outputs:
            if guard_key(op, output) in planned.operators[0].callees:
                planned.operators.append(self._guard(op, title, output))
        return planned

    def widened(self, _: Value, call: Value) -> Value | None:
        """A call of an op that keeps values gives those too, after what it declares."""
        if not isinstance(call, OperatorCall) or not isinstance(call.callee, Op):
            return None
        entry = self.callees.entries.get(call.callee)
        if not entry or not entry.may_keep:
            return None
        try:
            kept = link_entry(entry, self.callees).op.kept
        except CannotGenerate:
            return None  # The caller is then left out.
        if not kept:
            return None
        declared = call.type.items if call.type.is_tuple else (call.type,)
        whole = rebuilt(call, call.operands)
        whole.type = types.tuple_of(*declared, *(item.type for item in kept))
        whole.label = None
        items = [element(whole, at) for at in range(len(declared))]
        return tuple_value(*items) if call.type.is_tuple else items[0]

    def _draws(self, value: Value) -> bool:
        callee = value.callee if isinstance(value, OperatorCall) else None
        return self.callees.is_random(callee) if callee else draws(value)

    def helper(self, helper: Helper, users: Sequence[str]) -> Planned:
        """An op around a user's kernel, so that it is traced, batched and never differentiated."""
        check_schema(helper.schema, is_helper=True)
        planned = self._helper(helper, users, key_of(helper), helper.schema)
        if helper.schema.is_mutating:
            key, schema = consuming_key(key_of(helper)), consuming_schema(helper.schema)
            planned.operators.extend(self._helper(helper, users, key, schema).operators)
        return planned

    def _helper(
        self, helper: Helper, users: Sequence[str], key: str, schema: Schema
    ) -> Planned:
        schema = replace(schema, name=f"_{key}", overload="", namespace="")
        title = f"the helper `{helper.name}` of {', '.join(users)}"
        refusal = (
            f"{title} is opaque, so no derivative can pass through it; "
            "if it is made of PyTorch ops, add `differentiable: true`"
        )
        operands = tuple(
            (
                primitive("reusable", item.type, of(Role.ARGUMENT, item))
                if item.is_mutated and not schema.is_mutating
                else of(Role.ARGUMENT, item)
            )
            for item in helper.schema.arguments
        )
        graph = Graph(self.callees.records)
        call = KernelCall(schema.return_type, operands, helper)
        call.stamp = graph.stamp(True)
        has_returns = bool(schema.returns)
        traced: Function | None
        if fake := self.resolved.helpers[helper].fake:
            values = link(graph, self.callees, [Source(fake, helper.fake)]).values
            values = [graph.rewrite(values, self.widened)[values[0]]]
            check_supported(values)
            traced = function_of(graph, values[0], has_returns)
        elif helper.op:  # The dispatcher's op has a fake kernel of its own.
            traced = function_of(graph, call, has_returns)
        else:
            traced = None if has_returns else Function()
        prefix = node_prefix(helper.schema.name)
        plan = replace(
            self._private(key, title, helper, schema, call, prefix, refusal),
            is_opaque=True,
            fake=traced,
            may_alias=True,
            functional_schema=functional_schema(schema),
        )
        return with_callees(plan)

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
        return replace(plan, batched_schema=batched_schema(schema))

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
        graph, variant = Graph(self.callees.records), without_formulas(outputs)
        linked = LinkedOp(op, graph, forward, None, (variant,))
        node = NodeFormulas(linked, variant, title, refusal)
        kernel = function_of(graph, forward, bool(schema.returns))
        span = owner.name_text.span
        return OperatorPlan(
            key=key,
            title=title,
            span=span,
            schema=schema,
            outputs=op.outputs,
            kernel=replace(kernel, body=(Origin(span), *kernel.body)),
            nodes=(plan_node(node, prefix, 0, None),),
        )


def _with_kernel(plan: OperatorPlan, op: Op, program: Program) -> OperatorPlan:
    kept = {slot.variable for node in plan.nodes for slot in node.slots}
    reuse = with_reuse([program], kept)
    (program,) = reuse.programs
    kernel = schedule(program)
    lent = lent_results(op, program)
    if not plan.may_alias:
        lent.pop("", None)
    return replace(
        plan,
        kernel=kernel,
        obstacles=reuse.obstacles,
        reused=_positions(op.schema.arguments, {item.name for item in reuse.offered}),
        lent=lent,
        delegate=_delegate(op.schema, program),
    )


def _delegate(schema: Schema, program: Program) -> str | None:
    call = program.steps[0].value
    while name_of(call) == "do" and len(set(call.operands)) == 1:
        call = call.operands[0]
    if not (isinstance(call, OperatorCall) and isinstance(call.callee, Helper)):
        return None
    arguments = tuple(of(Role.ARGUMENT, item) for item in schema.arguments)
    is_same = call.operands == arguments and call.type == schema.return_type
    return call.key if is_same else None


def with_callees(plan: OperatorPlan) -> Planned:
    parts = [part for function in plan.functions.values() for part in function.parts()]
    calls = {part.key: part.callee for part in parts if isinstance(part, OperatorCall)}
    helpers = dict.fromkeys(
        part.helper for part in parts if isinstance(part, KernelCall)
    )
    plan = replace(plan, callees=tuple(calls), helpers=tuple(helpers))
    return Planned([plan], list(filter(None, calls.values())))


def plan_node(
    node: NodeFormulas, prefix: str, number: int, condition: Function | None
) -> NodePlan:
    op = node.op
    arguments = op.schema.arguments
    key = node.variant.derivatives.dispatch_key
    name = f"{prefix}{'' if key == DEFAULT_KEY else key}{number}"
    constants = tuple(map(arguments.index, node.constants))
    if not node.inputs or not node.outputs:
        return NodePlan(name, key, constants=constants)
    hidden = node.guarded + node.tracked
    plan = NodePlan(
        name=name,
        dispatch_key=key,
        inputs=tuple(map(arguments.index, node.inputs)),
        constants=constants,
        outputs=tuple(sorted(map(op.outputs.index, node.outputs + hidden))),
        condition=condition,
        refuses_complex=not op.supports_complex,
        guarded=tuple(sorted(map(op.outputs.index, hidden))),
    )
    return plan_forward_mode(node, plan_backward(node, plan))


def _positions(items: Sequence[Argument], names: set[str]) -> tuple[int, ...]:
    return tuple(at for at, item in enumerate(items) if item.name in names)
