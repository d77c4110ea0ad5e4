"""Turns formulas into a graph: `let` values and helpers are written in, and effects ordered."""

from collections import ChainMap
from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from enum import IntEnum
from typing import NamedTuple

from derivgen.ir import types
from derivgen.ir.affine import plain_count
from derivgen.ir.aliasing import may_alias, sources_of
from derivgen.ir.builders import tuple_value
from derivgen.ir.closing import as_stack
from derivgen.ir.conversions import default_of
from derivgen.ir.facts import draws, is_product, linearity_of, record_of, written_places
from derivgen.ir.graph import Graph, in_order
from derivgen.ir.overloads import aten
from derivgen.ir.recurrences import result_of_loop, stem_of
from derivgen.ir.schema import Schema
from derivgen.ir.spec import Formula, Helper, Op
from derivgen.ir.turns import OpenLoop, listed
from derivgen.ir.values import (
    Call,
    KernelCall,
    Literal,
    OperatorCall,
    Primitive,
    Role,
    Unknown,
    Value,
    Variable,
    element,
    literal,
    name_of,
    of,
    primitive,
    rebuilt,
    walk,
    with_operands,
)
from derivgen.link.callees import Callees, Effect
from derivgen.link.identifiers import key_of
from derivgen.link.linked import items_of
from derivgen.link.loops import linked_loop, with_turns
from derivgen.ops.signatures import AtenFunction, Flag

# Comprehensions of a known length become lists, up to this many items in all.
_MAX_UNROLLED = 16
# What a write such as `t_` or `resize_` changes.
_GEOMETRY = ("sizes", "strides", "numel", "storage_offset", "is_contiguous")


def all_arguments(call: Call) -> tuple[Value, ...]:
    given = dict(zip(call.positions, call.operands, strict=True))
    parameters = enumerate(call.schema.arguments)
    return tuple(given.get(at) or default_of(parameter) for at, parameter in parameters)


class Source(NamedTuple):
    """A resolved formula."""

    value: Value
    formula: Formula | None = None


class Linked(NamedTuple):
    values: list[Value]
    lets: dict[Variable, Value]
    has_writes: bool


class _Care(IntEnum):
    """How much of a function is stamped, and so never shared."""

    DRAWS = 0
    BUFFERS = 1  # A kernel may fill a `clone()` or an `empty_like()` without saying so.
    READS = 2  # There is a write that something else may see.


class _NeedsCare(Exception):
    def __init__(self, care: _Care) -> None:
        self.care = care


def link(
    graph: Graph,
    callees: Callees,
    sources: Sequence[Source],
    lets: Mapping[Variable, Source] | None = None,
    known: Mapping[Value, Value] | None = None,
    call: Value | None = None,
    *,
    expands: bool = False,
) -> Linked:
    """The formulas of one function. Each of `lets` comes after those that it reads.

    `known` gives values of the graph for some variables. With `call`, the formulas are
    those of its callee. With `expands`, what a derivative has to see into is written out:
    derived ops, composites that draw, and chains of products.
    """
    care = _Care.DRAWS
    while True:
        linker = _Linker(graph, callees, care, call, expands)
        try:
            return linker.function(sources, lets or {}, known or {})
        except _NeedsCare as signal:
            care = signal.care


def arguments_of(graph: Graph, schema: Schema, call: Value) -> dict[Value, Value]:
    """What each parameter of its callee stands for, in a call of the graph."""

    def copied(default: Value) -> Value:
        if default in graph or not default.operands:
            return graph.add(default)
        return graph.add(rebuilt(default, tuple(map(copied, default.operands))))

    operands = all_arguments(call) if isinstance(call, Call) else call.operands
    parameters = (of(Role.ARGUMENT, item) for item in schema.arguments)
    return dict(zip(parameters, map(copied, operands), strict=True))


def link_body(
    graph: Graph, callees: Callees, call: Value, field: str = "body"
) -> Value | None:
    """A composite call, written out, if its record has a `body` that fits."""
    entry = callees.records.body_for(call, field)
    if not entry or not entry.forward or isinstance(entry.forward, Unknown):
        return None
    known = arguments_of(graph, entry.op.schema, call)
    return link(graph, callees, [Source(entry.forward)], {}, known, call).values[0]


class _Linker:
    def __init__(
        self,
        graph: Graph,
        callees: Callees,
        care: _Care,
        call: Value | None,
        expands: bool,
    ) -> None:
        self.expands = expands
        self.caller = call
        self.graph = graph
        self.callees = callees
        self.care = care
        # What variables stand for, and each part of the tree that has been linked.
        self.scope: MutableMapping[Value, Value] = {}
        self.steps: list[Value] = []  # Of the innermost branch or loop.
        self.indices: frozenset[Variable] = frozenset()
        self.num_copies = 1  # That the unrolled comprehensions around make.
        self.formula: Formula | None = None
        self.helper_call = call  # The outermost one that is under way.
        self.expansions: dict[tuple[object, tuple[Value, ...]], Value] = {}

    def function(
        self,
        sources: Sequence[Source],
        lets: Mapping[Variable, Source],
        known: Mapping[Value, Value],
    ) -> Linked:
        self.scope.update(known.items())
        for let, (value, self.formula) in lets.items():
            self.scope[let] = self.region(value, let.name)[0]
        values = []
        for value, self.formula in sources:
            values.append(self.region(value)[0])
        return Linked(
            values, {let: self.scope[let] for let in lets}, self.care is _Care.READS
        )

    def region(self, value: Value, label: str | None = None) -> tuple[Value, bool]:
        """`value` after its own steps, and whether it has any."""
        outer, self.steps = self.steps, []
        result = self.visit(value)
        steps, self.steps = self.steps, outer
        # The spec's name is better than a helper's, and a rule's name is not.
        if label and result.operands and not (self.caller and result.label):
            result.label = label
        if not steps:
            return result, False
        whole = self.graph.add(primitive("do", result.type, *steps, result))
        return whole, True

    def visit(self, value: Value) -> Value:
        if found := self.scope.get(value):
            return found
        if type(value) in (Variable, Literal):
            return self.graph.add(value)
        if type(value) is Call:
            linked = self.call(value)
        elif type(value) is Primitive and value.name in _SPECIAL:
            linked = _SPECIAL[value.name](self, value)
        else:
            changed = rebuilt(value, self.in_written_order(value.operands))
            is_read = self.care is _Care.READS and value.operation in _GEOMETRY
            linked = self.add(changed, value, Effect.ORDER if is_read else Effect.NONE)
        # Some spellings repeat an operand, which must still run once.
        self.scope[value] = linked
        return linked

    def in_written_order(self, operands: Sequence[Value]) -> tuple[Value, ...]:
        """`2 - x` and keywords reorder operands, and they must run left to right."""
        if len(operands) > 1:
            written = [item for item in operands if item.origin and item.operands]
            for item in sorted(written, key=lambda item: item.origin.start):  # type: ignore[union-attr]
                self.visit(item)
        return tuple(map(self.visit, operands))

    def placed(self, value: Value, source: Value) -> Value:
        value.formula = self.caller.formula if self.caller else self.formula
        value.origin = (self.helper_call or source).origin
        return value

    def add(self, value: Value, source: Value, effect: Effect = Effect.NONE) -> Value:
        if effect:
            value.stamp = self.graph.stamp(effect is Effect.KEPT, self.indices)
        value = self.graph.add(self.placed(value, source))
        if effect:
            self.steps.append(value)
        return value

    def let(self, value: Value) -> Value:
        while name_of(value) == "let" and value not in self.scope:
            local, bound, value = value.operands
            self.scope[local] = self.visit(bound)
            assert isinstance(local, Variable)
            label = local.name if local.role is Role.LET else local.label
            self.graph.named(self.scope[local], label)
        return self.visit(value)

    def effect(self, value: Value) -> Value:
        (step,) = value.operands
        linked = rebuilt(step, self.in_written_order(step.operands))
        return self.add(linked, step, Effect.KEPT)

    def branches(self, value: Value) -> Value:
        test, *branches = value.operands
        test = self.visit(test)
        if type(test) is Literal:
            if value.operation == "if":
                return self.visit(branches[not test.value])
            is_settled = bool(test.value) == (value.operation == "or")
            return test if is_settled else self.visit(branches[0])
        linked, have_steps = zip(*map(self.region, branches), strict=True)
        chosen = self.add(rebuilt(value, (test, *linked)), value)
        if any(have_steps):
            self.steps.append(chosen)
        return chosen

    def turn(self, body: Value, known: Mapping[Value, Value]) -> Value:
        """One turn of a loop that is unrolled. Nothing in it is linked for the next."""
        outer, self.scope = self.scope, ChainMap(dict(known), self.scope)
        result, self.scope = self.visit(body), outer
        return result

    def any_turn(
        self, body: Value, known: Mapping[Value, Value], index: Variable
    ) -> tuple[Value, bool]:
        """As `region`, for the body of a loop over `index`."""
        outer = self.scope, self.indices
        self.scope = ChainMap(dict(known), self.scope)
        self.indices |= {index}
        linked = self.region(body)
        self.scope, self.indices = outer
        return linked

    def comprehension(self, value: Value) -> Value:
        index, count, item = value.operands
        count = self.visit(count)
        if type(count) is Literal and count.value * self.num_copies <= _MAX_UNROLLED:
            num_copies, self.num_copies = self.num_copies, self.num_copies * count.value
            positions = (self.graph.add(literal(at)) for at in range(count.value))
            items = [self.turn(item, {index: at}) for at in positions]
            self.num_copies = num_copies
            return self.add(primitive("list", value.type, *items), value)

        own = self.graph.local("index", types.INT)
        item, has_steps = self.any_turn(item, {index: own}, own)
        effect = Effect.KEPT if has_steps else Effect.NONE
        if not has_steps and any(map(result_of_loop, in_order([item]))):
            return self.add(listed(self.graph, own, count, item), value)
        return self.add(rebuilt(value, (own, count, item)), value, effect)

    def recurrence(self, value: Value) -> Value:
        index, count, variables, initial, *bodies = value.operands
        count, starts = self.visit(count), self.in_written_order(initial.operands)
        graph, keys = self.graph, (index, *variables.operands)
        own = graph.local("index", types.INT)
        is_plain = not bodies[1:] and value.type == variables.type == initial.type
        if is_plain and type(count) is Literal and count.value <= _MAX_UNROLLED:
            for at in range(count.value):
                known = zip(keys, map(graph.add, (literal(at), *starts)), strict=True)
                starts = tuple(
                    map(graph.add, items_of(self.turn(bodies[0], dict(known))))
                )
            return graph.add(tuple_value(*starts))

        states = [graph.local(stem_of(item), item.type) for item in variables.operands]
        given = {
            self.scope[at] for body in bodies for at in walk(body) if at in self.scope
        }
        names: dict[Value, Value] = dict(zip(keys, (own, *states), strict=True))
        turns = [self.any_turn(body, names, own) for body in bodies]
        place = self.placed(Value(value.type, ()), value)
        if any(has_steps for _, has_steps in turns):
            place.stamp = graph.stamp(True, self.indices)
        loop = OpenLoop(own, plain_count(graph, count), [], [], given=given)
        firsts = dict(zip(states, starts, strict=True))
        loop = with_turns(graph, loop, firsts, [whole for whole, _ in turns])
        whole, made = linked_loop(graph, loop, place)
        self.steps += [made] * bool(place.stamp)
        return whole

    def call(self, call: Call) -> Value:
        linked = rebuilt(call, self.in_written_order(call.operands))
        assert isinstance(linked, Call)
        callee = call.callee
        if call.aten_name == "matmul" and _is_beyond_autocast(self.caller):
            return self.add(aten("uncast_matmul", *linked.operands), call)
        if isinstance(callee, Helper) and (body := self.callees.body_of(callee)):
            return self.inline(callee, body, linked)
        if self.expands and (body := self.expansion(linked)):
            return self.inline(callee, body, linked)
        places = written_places(call.schema, linked)
        if places:
            linked, places = self.with_own_operands(call, linked, places)
        effect = self.effect_of(linked, bool(places))
        if not isinstance(callee, Op | Helper):
            return self.add((not effect and as_stack(linked)) or linked, call, effect)
        operands = tuple(map(self.argument, all_arguments(linked)))
        if isinstance(callee, Helper) and callee.is_differentiable:
            return self.add(KernelCall(call.type, operands, callee), call, effect)
        type = callee.schema.return_type
        whole = self.add(
            OperatorCall(type, operands, key_of(callee), callee), call, effect
        )
        if isinstance(callee, Helper) or not callee.hidden:
            return whole
        positions = set(range(len(callee.schema.returns))) - callee.hidden_positions
        shown = [
            element(whole, at) if type.is_tuple else whole for at in sorted(positions)
        ]
        return self.graph.add(shown[0] if len(shown) == 1 else tuple_value(*shown))

    def argument(self, value: Value) -> Value:
        """An operand that is linked already, or a default."""
        is_linked = value in self.graph or not value.operands
        return self.graph.add(value) if is_linked else self.visit(value)

    def with_own_operands(
        self, call: Call, linked: Call, places: Iterable[int]
    ) -> tuple[Call, list[int]]:
        """Only a call's results show a write to what is consumed, or to a nameless temporary.

        It also gives those of `places` that are not consumed.
        """
        operands, others = list(linked.operands), []
        for place in places:
            written, tensor = call.operands[place], operands[place]
            type = tensor.type
            if not (self.graph.consumed and sources_of(tensor) & self.graph.consumed):
                others.append(place)
                if self.care is _Care.READS or name_of(written) == "own":
                    continue
                if not written.aten_name or may_alias(self.graph, [tensor]):
                    raise _NeedsCare(_Care.READS)
                type = written.type
            operands[place] = self.graph.add(primitive("own", type, tensor))
        return with_operands(linked, operands), others

    def effect_of(self, call: Call, writes: bool) -> Effect:
        callee = call.callee
        if isinstance(callee, Op | Helper):
            effect = self.callees.effect_of(callee)
            if effect and self.care is _Care.DRAWS:
                raise _NeedsCare(_Care.BUFFERS)
        else:
            effect = Effect.KEPT if draws(call) else Effect.NONE
        if self.care is _Care.READS:
            return Effect.KEPT if writes else max(effect, Effect.ORDER)
        if self.care is _Care.BUFFERS and _makes_buffer(call):
            return max(effect, Effect.ORDER)
        return effect

    def expansion(self, call: Call) -> Value | None:
        if isinstance(call.callee, Op):
            body = self.callees.inlined_forward(call.callee)
            self.callees.spend(sum(1 for _ in walk(body)) if body else 0)
            return body
        records = self.callees.records
        linearity = linearity_of(call)
        is_chain = linearity and linearity.multiplies_items
        if not (draws(call) or is_chain) or records.rule_for(call):
            return None
        entry = records.body_for(call)
        return entry.forward if entry else None

    def inline(
        self, helper: Helper | Op | AtenFunction, body: Value, call: Call
    ) -> Value:
        operands = tuple(map(self.argument, all_arguments(call)))
        if found := self.expansions.get((helper, operands)):
            return found
        parameters = (of(Role.ARGUMENT, item) for item in helper.schema.arguments)
        outer, num_steps = (self.scope, self.helper_call), len(self.steps)
        self.scope = dict(zip(parameters, operands, strict=True))
        self.helper_call = self.helper_call or call
        result = self.visit(body)
        self.scope, self.helper_call = outer
        if len(self.steps) == num_steps:
            self.expansions[helper, operands] = result
        is_named = isinstance(helper, Helper) and self.callees.keeps_name(helper)
        if is_named and result not in operands:
            self.graph.named(result, _label(helper.schema.name, operands))
        return result


_SPECIAL = {
    "let": _Linker.let,
    "effect": _Linker.effect,
    "each": _Linker.comprehension,
    "loop": _Linker.recurrence,
    **dict.fromkeys(("if", "and", "or"), _Linker.branches),
}


def _is_beyond_autocast(call: Value | None) -> bool:
    """Whether the products in the rule or the body of `call` must not be narrowed."""
    if not isinstance(call, Call) or not isinstance(call.callee, AtenFunction):
        return False
    return Flag.OWN in call.callee.flags or not is_product(call)


def _makes_buffer(call: Call) -> bool:
    record = record_of(call)
    is_factory = record is not None and record.constant in ("shape", "empty")
    return is_factory or call.aten_name == "clone"


def _label(name: str, operands: Sequence[Value]) -> str:
    """`rows_input` for `rows(input)`."""
    first = operands[0] if operands else None
    if not isinstance(first, Variable) or first.role is Role.LOCAL:
        return name
    kind = {Role.GRADIENT: "grad", Role.TANGENT: "tangent"}.get(first.role, first.name)
    return f"{name}_{kind}"
