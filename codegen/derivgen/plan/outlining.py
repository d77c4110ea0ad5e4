"""Makes a node's backward and its tangents one private op, whose own node has kernels too.

Autograd then records one node where it would record each call, and `torch.func` hands the
kernels plain tensors. The op takes gradients or tangents, never both, and gives the other kind.
With no second derivatives of its own, it serves only calls that nothing else differentiates.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest

from derivgen.errors import CannotGenerate
from derivgen.ir import types
from derivgen.ir.builders import metadata, tuple_value
from derivgen.ir.closing import inside
from derivgen.ir.facts import linearity_of, record_of
from derivgen.ir.graph import in_order
from derivgen.ir.schema import Argument, Schema
from derivgen.ir.spec import DEFAULT_KEY
from derivgen.ir.types import REGION_RESULT
from derivgen.ir.values import (
    FALSE,
    TRUE,
    Call,
    Literal,
    OperatorCall,
    Role,
    Value,
    Variable,
    absent,
    all_of,
    any_present,
    element,
    fail,
    is_present,
    literal,
    name_of,
    needs,
    negation,
    of,
    primitive,
    variable,
    with_operands,
)
from derivgen.link.linked import IS_DIFFERENTIATING
from derivgen.plan.model import (
    Assign,
    Block,
    Declare,
    Evaluate,
    Function,
    If,
    NodePlan,
    OperatorPlan,
    Program,
    SecondOrder,
    Shortcut,
    Slot,
    Step,
    result_variable,
    variables_read,
)
from derivgen.plan.saving import OF_STORAGE, is_primal, saved_as
from derivgen.plan.scheduling import schedule
from derivgen.plan.schemas import batched_schema, check_schema
from derivgen.plan.second_order import need_of, plain_name

_NOTHING = absent(types.OPTIONAL_TENSOR)


def outlined(operator: OperatorPlan, second: SecondOrder | None) -> list[OperatorPlan]:
    """The private op, and then `operator` calling it. Raises `CannotGenerate` if it cannot."""
    outline = _Outline(operator, second)
    check_schema(outline.schema)
    return [outline.private_operator(), outline.caller()]


class _Outline:
    """Each parameter stands for a variable of the node's functions.

    A tensor that the node may not have saved has a second one, of which only the shape and the
    dtype are read.
    """

    def __init__(self, operator: OperatorPlan, second: SecondOrder | None) -> None:
        (self.node,) = (node,) = operator.nodes
        self.operator, self.second = operator, second
        # No entry's key ends like this.
        self.key = f"{operator.key.removesuffix('_op')}_derivatives"
        arguments, outputs = operator.schema.arguments, operator.outputs
        self.inputs = [arguments[at] for at in node.gradients]
        self.outputs = [outputs[at] for at in node.outputs if at not in node.guarded]
        self.backward = _program(node.backward)
        serves_tangents = second.serves_tangents if second else bool(node.tangents)
        self.tangents = _program(node.forward_mode) if serves_tangents else None
        # The outputs whose tangents it gives.
        self.moved = [outputs[at] for at in node.tangents if serves_tangents]
        more = second.slots if second else ()
        self.slots = {slot.variable: slot for slot in (*more, *node.slots)}
        self.certain = {at.variable for at in node.slots if at.condition == TRUE}
        self.taken: set[str] = set()
        programs = self.backward, self.tangents, second and _program(second.function)
        read = set(in_order(root for at in programs if at for root in at.roots))
        primals = [of(Role.ARGUMENT, item) for item in arguments]
        primals += (of(Role.OUTPUT, item) for item in outputs)
        described = {of(Role.ARGUMENT, item) for item in self.inputs}
        described |= set(filter(is_primal, second.results if second else ()))
        described |= {slot.variable for slot in more if slot.is_tensor}
        for slot in self.slots.values():
            if slot.variable.role is Role.SAVED and slot.variable in read:
                (owner,) = slot.value.operands or [None]
                if name_of(slot.value) in OF_STORAGE and owner not in self.certain:
                    raise CannotGenerate(
                        "backward reads strides that are not passed on"
                    )
                described.add(_variable(owner))
        self.described_for_backward = described - self.certain
        described |= {of(Role.OUTPUT, item) for item in self.moved}
        given = [at for at in primals if at in read or at in described & self.certain]
        self.incoming = [of(Role.GRADIENT, item) for item in self.outputs]
        of_tangents = set(in_order(self.tangents.roots if self.tangents else ()))
        tangents = (of(Role.TANGENT, arguments[at]) for at in node.inputs)
        self.moving = [item for item in tangents if item in of_tangents]
        self.parameters = {
            at: self._named(plain_name(at), self._type(at))
            for at in (*given, *self.incoming, *self.moving)
        }
        self.likes = {
            at: self._named(f"like_{at.name}", types.OPTIONAL_TENSOR)
            for at in primals
            if at in described - self.certain
        }
        self.flags = {
            needs(at): self._named(f"wants_{at.name}", types.BOOL) for at in self.inputs
        }
        returns = [f"grad_{item.name}" for item in self.inputs]
        returns += (f"{item.name}_tangent" for item in self.moved)
        self.schema = Schema(
            f"_{self.key}",
            "",
            (*self.parameters.values(), *self.likes.values(), *self.flags.values()),
            tuple(self._named(name, types.TENSOR) for name in returns),
        )

    def _named(self, name: str, type: types.Type) -> Argument:
        while name in self.taken:
            name += "_"
        self.taken.add(name)
        return Argument(name, type)

    def _type(self, item: Variable) -> types.Type:
        is_sure = item in self.certain and item.role is Role.ARGUMENT
        return item.type if is_sure or not item.type.is_tensor else _NOTHING.type

    # Within the private op.

    def _own(self, item: Variable) -> Value:
        parameter = self.parameters.get(item)
        return of(Role.ARGUMENT, parameter) if parameter else _NOTHING

    def _like(self, tensor: Variable) -> Value:
        like = self.likes.get(tensor)
        return of(Role.ARGUMENT, like) if like else self._own(tensor)

    def _moved(self, program: Program, known: Mapping[Value, Value]) -> Program:
        """`program` over the parameters."""

        def change(old: Value, _: Value) -> Value | None:
            if old in known:
                return known[old]
            if not isinstance(old, Variable):
                return None
            if old.role is Role.SAVED:
                read = self.slots[old].value
                owner = self._like(_variable(read.operands[0]))
                return primitive(str(name_of(read)), read.type, owner)
            return self._own(old) if old in self.parameters else None

        tests = [test for group in program.facts for test in group]
        new = program.graph.rewrite(tests, change)
        facts = tuple(tuple(map(new.__getitem__, group)) for group in program.facts)
        program = replace(program, facts=facts, before=(), after=())
        return program.rewritten(change)

    def _filled(self, program: Program) -> Program:
        """Only terms that are missing read what the node has not saved. A kernel needs no zeros."""
        filled: dict[Value, Value] = {
            own: primitive(
                "or_zeros", at.type, own, metadata("metadata", self._like(at))
            )
            for at in self.likes
            if (own := self._own(at)) is not _NOTHING
        }

        def change(old: Value, new: Value) -> Value | None:
            if old.type.name != REGION_RESULT:
                return filled.get(old)
            pairs = zip(old.operands, new.operands, strict=True)
            return with_operands(new, [at if at in filled else to for at, to in pairs])

        return program.rewritten(change)

    def _edges(
        self, program: Program, owners: Sequence[Variable]
    ) -> dict[Value, Value]:
        """In place of each edge of the node, the tensor that a kernel fits a gradient to."""
        found: dict[Value, Value] = {}
        for value in in_order(program.roots):
            if name_of(value) == "edge" and isinstance(
                place := value.operands[0], Literal
            ):
                found[value] = metadata("metadata", self._like(owners[place.value]))
        return found

    def _part(
        self, program: Program, results: Mapping[Variable, tuple[Variable, Variable]]
    ) -> Block:
        """`results` has what `program` leaves for each return, and what that is like."""
        arguments = self.operator.schema.arguments
        flags = self._edges(program, [of(Role.ARGUMENT, item) for item in arguments])
        flags |= {needs(item): FALSE for item in arguments}
        flags |= {flag: of(Role.ARGUMENT, item) for flag, item in self.flags.items()}

        def unrecorded(_: Value, value: Value) -> Value | None:
            return FALSE if name_of(value) == "is_differentiating" else None

        moved = self._moved(program.rewritten(inside(program.graph, unrecorded)), flags)
        body = list(schedule(moved).body)
        for target, (value, owner) in results.items():
            like = metadata("metadata", self._like(owner))
            fit = "fitted_tangent" if owner.role is Role.OUTPUT else "fitted_gradient"
            body.append(Assign(target, primitive(fit, value.type, value, like)))
        return tuple(body)

    def _kernel(self) -> Function:
        node, outputs = self.node, self.operator.outputs
        returns = self.schema.returns
        targets = [result_variable(f"{at.name}#fitted", at.type) for at in returns]
        owners = (of(Role.ARGUMENT, item) for item in self.inputs)
        pairs = zip(node.gradients.values(), owners, strict=True)
        body = self._part(self.backward, dict(zip(targets, pairs, strict=False)))
        if self.tangents:
            results = {
                target: (node.tangents[outputs.index(item)], of(Role.OUTPUT, item))
                for target, item in zip(
                    targets[len(self.inputs) :], self.moved, strict=True
                )
            }
            has_gradients = any_present(map(self._own, self.incoming))
            body = (If(has_gradients, body, self._part(self.tangents, results)),)
        result = tuple_value(*targets) if targets[1:] else targets[0]
        return Function((*map(Declare, targets), *body), result, self.backward)

    def _backward(
        self, second: SecondOrder
    ) -> tuple[Program, dict[Argument, Variable]]:
        """Whichever kind was not given is the gradient of the kind that was returned."""
        received = [of(Role.GRADIENT, item) for item in self.schema.returns]
        kinds = *(of(Role.TANGENT, item) for item in self.inputs), *self.incoming
        known = self._edges(_program(second.function), [*second.results])
        known |= {need_of(at): needs(self.parameters[at]) for at in second.results}
        before = []
        for kind, gradient in zip_longest(kinds, received):
            ways = [at for at in (self._own(kind), gradient) if at and at != _NOTHING]
            known[kind] = kind if ways[1:] else ways[0]
            if ways[1:]:
                either = primitive("add_present", kind.type, *ways)
                before.append(Assign(kind, either, is_new=True))
        program = self._filled(self._moved(_program(second.function), known))
        results = {self.parameters[at]: to for at, to in second.results.items()}
        steps = list(program.steps)
        if self.tangents:
            given: dict[Value, Value] = dict.fromkeys(self.moving, _NOTHING)
            given |= zip(self.incoming, received[len(self.inputs) :], strict=True)
            tangents = (self.parameters.get(at) for at in kinds[: len(self.inputs)])
            places = {item: at for at, item in enumerate(tangents) if item}
            wanted: list[Value] = [FALSE] * len(self.inputs)
            for parameter, place in places.items():
                wanted[place] = needs(parameter)
            call = self._call(
                lambda at: given.get(at) or self._own(at), self._like, wanted
            )
            call.label = "derivatives"
            for parameter, place in places.items():
                target = result_variable(f"grad_{parameter.name}", types.TENSOR)
                value = program.graph.add(element(call, place))
                steps.append(Step(target, value, wanted[place]))
                results[parameter] = target
        return replace(program, steps=tuple(steps), before=tuple(before)), results

    def _node(self) -> NodePlan:
        parameters, title = self.schema.arguments, self.operator.title
        reason = "that torch.func took cannot be differentiated here"
        refusal = Function((Evaluate(fail(f"a derivative of {title} {reason}")),))
        function, results = refusal, dict[Argument, Variable]()
        if self.second:
            program, results = self._backward(self.second)
            function = schedule(program)
        arguments, outputs = self.operator.schema.arguments, self.operator.outputs
        tracked = {of(Role.ARGUMENT, arguments[at]) for at in self.node.inputs}
        tracked |= {of(Role.OUTPUT, outputs[at]) for at in self.node.outputs}
        tracked |= {*self.incoming, *self.moving}
        inputs = [at for at, item in enumerate(self.parameters) if item in tracked]
        tensors = [at for at, item in enumerate(parameters) if item.type.is_tensor]
        read = variables_read(function.body)
        given = (of(Role.ARGUMENT, item) for item in parameters)
        received = (of(Role.GRADIENT, item) for item in self.schema.returns)
        return NodePlan(
            name=self.node.name.replace("Backward", "BackwardBackward", 1),
            dispatch_key=DEFAULT_KEY,
            inputs=tuple(inputs),
            outputs=tuple(range(len(self.schema.returns))),
            constants=tuple(at for at in tensors if at not in inputs),
            slots=tuple(Slot(at, at, TRUE, False) for at in given if at in read),
            lacks_gradient=all_of([negation(is_present(at)) for at in received]),
            backward=function,
            gradients={parameters.index(at): to for at, to in results.items()},
            asks_engine=True,
            forward_mode=refusal,
            arguments_read=tuple(tensors),
        )

    def private_operator(self) -> OperatorPlan:
        return OperatorPlan(
            key=self.key,
            title=f"a derivative of {self.operator.title}",
            span=self.operator.span,
            schema=self.schema,
            outputs=self.schema.returns,
            kernel=self._kernel(),
            nodes=(self._node(),),
            callees=(*self.operator.callees, self.key),
            may_alias=True,
            batched_schema=batched_schema(self.schema),
            shown=tuple(range(len(self.schema.returns))),
            is_derived=True,
        )

    # Within the op's own node.

    def _call(
        self,
        given: Callable[[Variable], Value],
        like: Callable[[Variable], Value],
        flags: Sequence[Value],
    ) -> Value:
        operands = *map(given, self.parameters), *map(like, self.likes), *flags
        return OperatorCall(self.schema.return_type, operands, self.key)

    def _shortcut(
        self,
        program: Program,
        tests: Sequence[Value],
        call: Value,
        places: Mapping[int, int],
    ) -> Shortcut:
        """`places` has the return that is for each position."""
        whole = variable(Role.LOCAL, "derivatives", call.type)
        results = {
            position: element(whole, at) if call.type.is_tuple else whole
            for position, at in places.items()
        }
        body = *program.before, Assign(whole, call, is_new=True)
        return Shortcut(all_of(tests), body, results)

    def _runs_as_op(self, tensors: Sequence[Value], is_for_tangents: Value) -> Value:
        items = primitive("list", types.list_of(types.OPTIONAL_TENSOR), *tensors)
        has_derivatives = literal(bool(self.second))
        return primitive(
            "runs_as_op", types.BOOL, items, is_for_tangents, has_derivatives
        )

    def _new_slots(self) -> Iterator[Slot]:
        for tensor in filter(self.described_for_backward.__contains__, self.likes):
            read = metadata("metadata", tensor)
            yield Slot(saved_as(read), read, TRUE, tensor.role is Role.OUTPUT)
        for item in self.parameters:
            if not item.type.is_tensor:
                yield Slot(item, item, TRUE, item.role is Role.OUTPUT)

    def _for_backward(self, saved: Collection[Variable]) -> Shortcut:
        node, at_hand = self.node, {*saved, *self.incoming}
        tensors = [at for at in self.parameters if at in at_hand and at.type.is_tensor]
        tests = [IS_DIFFERENTIATING, self._runs_as_op(tensors, FALSE)]
        kept = (of(Role.GRADIENT, self.operator.outputs[at]) for at in node.guarded)
        tests += (negation(is_present(item)) for item in kept)
        roots = _program(self.second.function).roots if self.second else ()
        if any(map(_may_refuse_zeros, in_order(roots))):
            tests += (is_present(at) for at in tensors if at in self.likes)

        def like(tensor: Variable) -> Value:
            own = saved_as(metadata("metadata", tensor))
            return _stand_in(own) if own in saved else _NOTHING

        call = self._call(
            lambda at: at if at in at_hand else _NOTHING,
            like,
            [*self.flags],
        )
        places = {position: at for at, position in enumerate(node.gradients)}
        return self._shortcut(self.backward, tests, call, places)

    def _for_tangents(self, program: Program) -> Shortcut:
        given = [at for at in self.parameters if at not in self.incoming]
        test = self._runs_as_op([at for at in given if at.type.is_tensor], TRUE)
        call = self._call(
            lambda at: at if at in given else _NOTHING,
            lambda at: _stand_in(metadata("metadata", at)),
            [FALSE] * len(self.flags),
        )
        places = {
            self.operator.outputs.index(item): at
            for at, item in enumerate(self.moved, len(self.inputs))
        }
        return self._shortcut(program, [test], call, places)

    def caller(self) -> OperatorPlan:
        slots = {slot.variable: slot for slot in (*self.node.slots, *self._new_slots())}
        node = replace(
            self.node,
            slots=tuple(slots.values()),
            backward_shortcut=self._for_backward(slots),
            tangents_shortcut=(
                self._for_tangents(self.tangents) if self.tangents else None
            ),
        )
        callees = (*self.operator.callees, self.key)
        return replace(self.operator, nodes=(node,), callees=callees)


def _program(function: Function) -> Program:
    assert function.program
    return function.program


def _variable(value: Value | None) -> Variable:
    if not isinstance(value, Variable):
        raise CannotGenerate("backward reads what is not passed on")
    return value


def _stand_in(description: Value) -> Value:
    return primitive("stand_in", types.OPTIONAL_TENSOR, description)


def _may_refuse_zeros(value: Value) -> bool:
    """As a solver does. Zeros stand in for what the node has not saved."""
    if not (isinstance(value, Call) and value.type.has_tensors):
        return False
    record = record_of(value)
    return not (
        linearity_of(value) or (record and (record.kind or "loop" in record.fields))
    )
