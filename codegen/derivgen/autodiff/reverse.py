"""Reverse mode over a model: one loop, from the outputs to the inputs.

A *cotangent* is the gradient of one value. Within element-wise work it may be larger than
its value, and is summed down only where it has to be.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from typing import NamedTuple

from derivgen.autodiff.context import CannotDerive, exists, is_given, title_of
from derivgen.autodiff.modelling import Model
from derivgen.autodiff.overflows import Overflows
from derivgen.autodiff.pullbacks import Pullback
from derivgen.autodiff.recurrences import Cotangent, LoopDeriver, Seed
from derivgen.autodiff.vanishing import Vanishing
from derivgen.ir import types
from derivgen.ir.affine import Integers, combined
from derivgen.ir.builders import (
    arithmetic,
    checked_length,
    is_complex,
    is_positive,
    item,
    length,
    metadata,
)
from derivgen.ir.facts import aliased_places, is_literal, is_nothing, kind_of, record_of
from derivgen.ir.graph import Graph, in_order
from derivgen.ir.guards import ALWAYS, Guard, common_start
from derivgen.ir.loops import each, each_anew
from derivgen.ir.nouns import suggest
from derivgen.ir.overloads import aten
from derivgen.ir.recurrences import Passing, Recurrence
from derivgen.ir.shapes import Shape
from derivgen.ir.turns import reversed_list, sliced
from derivgen.ir.values import (
    FALSE,
    TRUE,
    Call,
    Literal,
    Primitive,
    Value,
    absent,
    all_of,
    any_of,
    any_present,
    choice,
    element,
    literal,
    name_of,
    primitive,
)

# Takes a call over the values that formulas should read, and what it comes to.
Pullbacks = Callable[[Value, Value], Pullback]
# A sum of more terms with guards of their own starts from zeros. To tell which term is
# the first would double the paths to each earlier one.
_MAX_CASES = 3
_OF_LISTS = ("list", "concatenate", "slice", "each")


class Part(NamedTuple):
    """One term of a cotangent."""

    value: Value
    guard: Guard = ALWAYS  # It is zero, and not to be computed, unless this holds.
    # None if it has the shape of what it is for. Equal ones can be added.
    shape: Shape | None = None
    place: Value | None = None  # If it is for one item of a list or a tuple.
    is_narrow: bool = False  # It is to be broadcast to what it is for.


class Reverse:
    def __init__(self, model: Model, pullback: Pullbacks) -> None:
        self.model = model
        self.pullback = pullback
        self.context = model.context
        self.add = model.graph.add
        self.guards = model.context.guards
        self.parts: dict[Value, list[Part]] = {}
        self.overflows = Overflows(model)
        self.zeroed: list[Value] = []  # What a rule gave zeros.

    def run(
        self,
        seeds: Iterable[tuple[Value, Part]],
        is_leaf: Callable[[Value], bool] = lambda _: False,
    ) -> dict[Value, list[Part]]:
        """The terms that reach each source, or each value for which `is_leaf` holds."""
        roots = []
        for root, part in seeds:
            roots.append(root)
            self.send(root, part)

        def parts(value: Value) -> Sequence[Value]:
            return () if is_leaf(value) else self.model.active_operands(value)

        for value in reversed(in_order(roots, parts)):
            if value in self.parts and parts(value):
                self._step(value, self.parts.pop(value))
        return self.parts

    def _step(self, value: Value, terms: list[Part]) -> None:
        if type(value) is Primitive:
            self._primitive(value, terms)
        elif isinstance(value, Recurrence):
            self._recurrence(value, terms)
        elif value in self.model.casts:
            self._cast(value, terms)
        else:
            self._call(value, terms)

    def when(self, condition: Value, guard: Guard = ALWAYS) -> Guard:
        """Where both hold."""
        return self.guards.both(guard, self.guards.of(self.add(condition)))

    def send(self, target: Value, part: Part) -> None:
        if not part.guard or not self.model.is_active(target) or is_nothing(part.value):
            return
        if part.is_narrow and target.type.is_tensor and name_of(target) != "if":
            value = self.context.expanded(part.value, self.model.value(target))
            part = part._replace(value=value, is_narrow=False)
        self.parts.setdefault(target, []).append(
            part._replace(value=self.add(part.value))
        )

    def total(
        self, target: Value, parts: Sequence[Part], is_exact: bool = True
    ) -> Part:
        """The sum of the terms for a tensor or a list."""
        value = self.model.value(target)
        if target.type.required.is_list:
            return self._list(value, parts)
        if is_exact or len({part.shape for part in parts}) > 1:
            groups: dict[Shape | None, list[Part]] = {}
            for part in parts:
                groups.setdefault(part.shape, []).append(part)
            parts = [
                self._reduced(self._sum(group, value), value)
                for group in groups.values()
            ]
        return self._sum(parts, value)

    def _name(self, cotangent: Value, value: Value) -> None:
        if self.model.sources.isdisjoint(self.context.stand_ins):  # Or it is a tangent.
            suggest(cotangent, "grad_{}", value)

    def _reduced(self, part: Part, like: Value) -> Part:
        if part.shape is None:
            return part
        summed = aten("sum_to_size", part.value, metadata("sizes", like))
        return Part(self.add(summed), part.guard)

    def _sum(self, parts: Sequence[Part], like: Value) -> Part:
        groups: dict[Guard, list[Value]] = {}
        for part in reversed(parts):  # In the order of the forward.
            groups.setdefault(part.guard, []).append(part.value)
        totals = [
            Part(reduce(self._plus, values), guard, parts[0].shape)
            for guard, values in groups.items()
        ]
        if len(totals) <= _MAX_CASES:
            return reduce(self._guarded_plus, totals)
        guards = self.guards
        start = common_start(tuple(path for guard in groups for path in guard))
        conditions = [
            guards.condition(tuple(path[len(start) :] for path in guard))
            for guard in groups
        ]
        total = choice(conditions[0], totals[0].value, self.context.zeros(like))
        for condition, part in zip(conditions[1:], totals[1:], strict=True):
            total = self.add(choice(condition, self._plus(total, part.value), total))
        return Part(total, self.when(any_of(conditions), (start,)), parts[0].shape)

    def _plus(self, first: Value, second: Value) -> Value:
        return self.add(aten("add", first, second))

    def _guarded_plus(self, first: Part, second: Part) -> Part:
        guards = self.guards
        start = len(common_start(first.guard + second.guard))
        has_first, has_second = (
            guards.condition(tuple(path[start:] for path in part.guard))
            for part in (first, second)
        )
        value = second.value
        if guards.both(first.guard, second.guard):
            value = self._plus(first.value, second.value)
            if not guards.implies(second.guard, first.guard):
                value = choice(has_first, value, second.value)
        if not guards.implies(first.guard, second.guard):
            value = choice(has_second, value, first.value)
        return Part(
            self.add(value), guards.either(first.guard, second.guard), first.shape
        )

    def or_zeros(self, part: Part | None, like: Value, known: Guard = ALWAYS) -> Value:
        """The value of `part`, wherever `known` holds."""
        if not part:
            return self.context.zeros(like)
        if self.guards.implies(known, part.guard):
            return part.value
        condition = self.guards.condition(part.guard)
        return self.add(choice(condition, part.value, self.context.zeros(like)))

    def _by_place(self, like: Value, parts: Sequence[Part]) -> dict[Value, Part]:
        groups: dict[Value, list[Part]] = {}
        for part in parts:
            assert part.place
            groups.setdefault(part.place, []).append(part._replace(place=None))
        return {
            place: (
                self._list(item(like, place), group)
                if group[0].value.type.is_list
                else self._sum(group, item(like, place))
            )
            for place, group in groups.items()
        }

    def _by_position(self, whole: Value, parts: Sequence[Part]) -> dict[int, Part]:
        """For a tuple."""
        pairs = self._by_place(whole, parts).items()
        return {at.value: part for at, part in pairs if isinstance(at, Literal)}

    def _list(self, like: Value, parts: Sequence[Part]) -> Part:
        guard = self.guards.any(part.guard for part in parts)
        wholes = [part for part in parts if part.place is None]
        if len(wholes) == len(parts) == 1:
            return parts[0]
        items = self._by_place(like, [part for part in parts if part.place])
        unpacked = self.model.unpacked.get(like)
        known = unpacked and checked_length(unpacked)
        places: list[Value] = list(map(literal, range(known or _num_items(like) or 0)))
        if not wholes and ({*items} == {*places} or (known and {*items} < {*places})):
            for at, part in items.items():
                self._name(part.value, self.add(item(unpacked or like, at)))
            values = [
                self.or_zeros(items.get(at), item(like, at), guard) for at in places
            ]
            return Part(self.add(primitive("list", types.TENSORS, *values)), guard)
        index, count = self.model.graph.local("index", types.INT), length(like)
        terms = [
            part._replace(value=self.add(item(part.value, index))) for part in wholes
        ]
        terms += self._at_index(like, items, index, guard)
        one = item(like, index)
        value = self.or_zeros(self._sum(terms, one), one, guard)
        is_narrow = any(part.is_narrow for part in parts)
        return Part(self.add(each(index, count, value)), guard, is_narrow=is_narrow)

    def _at_index(
        self, like: Value, items: dict[Value, Part], index: Value, guard: Guard
    ) -> list[Part]:
        """The terms for the item at `index`. What has a name is computed before the loop."""
        named = self.model.graph.named
        wrapped = {place: arithmetic("%", place, length(like)) for place in items}
        values = {
            place: self.or_zeros(part, item(like, wrapped[place]), guard)
            for place, part in items.items()
        }
        first: list[Value] = []
        while literal(len(first)) in values:
            first.append(values.pop(literal(len(first))))
        cases = [
            (arithmetic("==", index, wrapped[place]), named(value, "grad_item"))
            for place, value in values.items()
        ]
        if first:
            whole = self.add(primitive("list", types.TENSORS, *first))
            is_here = arithmetic("<", index, literal(len(first)))
            cases.append((is_here, self.add(item(named(whole, "grad_items"), index))))
        return [Part(value, self.when(test, guard)) for test, value in cases]

    def _primitive(self, value: Primitive, parts: list[Part]) -> None:
        name, operands = value.name, list(map(self.model.value, value.operands))
        wide = [part for part in parts if not part.is_narrow]
        if value.type.is_tensor and wide:
            parts = [part for part in parts if part.is_narrow]
            parts.append(self.total(value, wide, is_exact=name != "if"))
        if name == "if":
            for holds, branch in zip((True, False), value.operands[1:], strict=True):
                chosen = self.guards.of(operands[0], holds)
                for part in parts:
                    guard = self.guards.both(part.guard, chosen)
                    self.send(branch, part._replace(guard=guard))
        elif name in ("some", "unwrap", "convert"):
            for part in parts:
                self.send(value.operands[0], part)
        elif name in ("get", "item"):
            if not value.type.is_tensor:
                parts = [self.total(value, parts)]
            for part in parts:
                self.send(value.operands[0], part._replace(place=operands[1]))
        elif name == "tuple":
            for part in parts:
                assert isinstance(part.place, Literal)
                self.send(value.operands[part.place.value], part._replace(place=None))
        elif name in _OF_LISTS and value.type.item.is_tensor:
            self._items(value, self.total(value, parts), operands)
        else:
            raise CannotDerive(
                f"{title_of(value)} of tensors has no derivative rule", value
            )

    def _items(self, value: Primitive, whole: Part, operands: list[Value]) -> None:
        """The value of `whole` is a list. `operands` are as the forward says them."""
        items = whole.value
        if value.name == "each":
            return self._loop(value, whole)
        if value.name == "list":
            terms = [item(items, literal(at)) for at in range(len(operands))]
        elif value.name == "concatenate":
            split = length(operands[0])
            terms = [sliced(items, None, split), sliced(items, split, None)]
        else:
            source, start, _ = operands
            index = self.model.graph.local("index", types.INT)
            before = primitive("slice", source.type, source, absent(start.type), start)
            at = arithmetic(
                "-", index, literal(0) if is_literal(start, None) else length(before)
            )
            bounds = arithmetic(">=", at, literal(0)), arithmetic(
                "<", at, length(items)
            )
            zeros = self.context.zeros(item(source, index))
            terms = [
                each(
                    index,
                    length(source),
                    choice(all_of(bounds), item(items, at), zeros),
                )
            ]
        for operand, term in zip(value.operands, terms, strict=False):
            self.send(operand, whole._replace(value=term))

    def _loop(self, loop: Value, whole: Part) -> None:
        model, graph = self.model, self.model.graph
        index, count, body = loop.operands
        seed = Part(item(whole.value, index), is_narrow=whole.is_narrow)
        inner = type(self)(model, self.pullback)
        found = inner.run([(body, seed)], lambda at: index not in graph.indices(at))
        has_items = self.when(is_positive(count), whole.guard)
        for target, parts in found.items():
            like = model.value(target)
            place = not target.type.is_tensor and _sole_place(graph, loop, like, parts)
            if place:
                one = item(like, place)
                term = self.or_zeros(self._sum(parts, one), one)
                terms = self.add(each_anew(graph, index, count, term))
                terms = terms if place == index else reversed_list(graph, terms)
                self.send(target, Part(terms, whole.guard))
                continue
            term = self.or_zeros(inner.total(target, parts), like)
            if target.type.is_tensor:
                total = _sum_of(each(index, count, term))
            else:
                other = graph.local("index", types.INT)
                terms = each_anew(graph, index, count, item(term, other))
                total = each(other, length(like), _sum_of(terms))
            self.send(target, Part(total, has_items))

    def _recurrence(self, loop: Recurrence, parts: Sequence[Part]) -> None:
        context, real = self.context, self.add(self.model.with_values(loop))
        assert isinstance(real, Recurrence)
        items = self._by_position(real, parts)
        guard = self.guards.any(part.guard for part in items.values())
        cotangents = {
            at: self._as_given(
                self._cotangent(part, self.add(element(real, at)), guard)
            )
            for at, part in items.items()
        }
        places = [
            at for at, own in enumerate(loop.operands) if self.model.is_active(own)
        ]
        of_turn = partial(self._of_turn, any(part.is_narrow for part in items.values()))
        found = LoopDeriver(context, real, places).backward(cotangents, of_turn)
        for place, gradient in found.items():
            operand = real.operands[place]
            is_total = real.body.parameters[place - 1].passing is Passing.TOTAL
            shape = context.shapes[gradient] if is_total else None
            is_there = is_given(operand)
            if operand.type.is_list:  # No rule can stack the gradients of no items.
                is_there = is_positive(real.operands[0])
            self.send(
                loop.operands[place], Part(gradient, self.when(is_there, guard), shape)
            )

    def _of_turn(
        self, is_narrow: bool, seeds: Sequence[Seed], inputs: Sequence[Value]
    ) -> list[Cotangent]:
        context = self.context
        model = Model(context, [seed.value for seed in seeds], frozenset(inputs))
        inner, given = type(self)(model, self.pullback), []
        for value, cotangent, is_wide, is_there in seeds:
            if not (is_wide or is_narrow):
                context.alike(cotangent, value)
            shape = context.shapes[cotangent] if is_wide else None
            guard = self.guards.of(is_there)
            given.append(Part(cotangent, guard, shape, None, is_narrow and not is_wide))
        found = inner.run(zip(model.roots, given, strict=True))
        return [
            inner._cotangent(inner.total(at, found[at]) if at in found else None, at)
            for at in inputs
        ]

    def _cotangent(
        self, part: Part | None, like: Value, guard: Guard = ALWAYS
    ) -> Cotangent:
        is_there: Value = FALSE
        if part:
            is_sure = self.guards.implies(guard, part.guard)
            is_there = TRUE if is_sure else self.guards.condition(part.guard)
        return Cotangent(self.or_zeros(part, like, guard), is_there)

    def _as_given(self, cotangent: Cotangent) -> Cotangent:
        """Of an op with several outputs, the caller may use only some."""
        sources = Vanishing([cotangent.value]).supports[cotangent.value]
        if not sources or not self.context.has_several_outputs:
            return cotangent
        is_there = all_of([cotangent.is_there, any_present(sources)])
        return cotangent._replace(is_there=self.add(is_there))

    def _cast(self, cast: Value, parts: list[Part]) -> None:
        """Element-wise rules promote a cotangent, and the engine casts an input's."""
        total, operand = self.total(cast, parts, False), cast.operands[0]
        value = total.value
        if not self.model.casts[cast]:
            if operand.operands:
                value = self.context.cast(value, self.model.value(operand))
        elif kind_of(self.model.value(cast)) != "elementwise":
            value = self.context.widened(value)
        self.send(operand, total._replace(value=value))

    def _call(self, call: Value, parts: list[Part]) -> None:
        model, context = self.model, self.context
        result, real = model.value(call), model.with_values(call)
        pullback = self.pullback(real, result)
        outputs = pullback.outputs
        is_elementwise = kind_of(call) == "elementwise" and call.type.is_tensor
        shape: Shape | None = None
        if call.type.is_tuple:
            items = self._by_position(result, parts)
            for position in items:
                pullback.refuse_hidden(position)
            guard = self.guards.any(items[at].guard for at in outputs if at in items)
            likes = [self.add(element(result, at)) for at in outputs]
            pairs = zip(map(items.get, outputs), likes, strict=True)
            cotangents = [self.or_zeros(part, like, guard) for part, like in pairs]
        else:
            is_exact = not is_elementwise or context.shapes.is_small(result)
            total = self.total(call, parts, is_exact)
            self._name(total.value, result)
            guard, shape = total.guard, total.shape
            likes, cotangents = [result], [total.value]
        places = pullback.places_of(call, model.active_operands(call))
        if not guard or not places:
            return
        if _is_strict(call):
            cotangents = list(map(context.cast, cotangents, likes))
        for place, gradient in zip(
            places, pullback.gradients(cotangents, places), strict=True
        ):
            operand, like = call.operands[place], real.operands[place]
            own = self.when(exists(gradient), guard)
            if is_nothing(gradient) and gradient.operands:
                self.zeroed.append(operand)
            if is_elementwise:
                gradient = self.overflows.tamed(call, gradient, cotangents[0])
                wide = context.shapes[result] if shape is None else shape
            else:
                is_sole = sum(item.type.has_tensors for item in call.operands) == 1
                is_sure = (is_sole and call.aten_name) or not like.type.is_tensor
                wide = context.shapes[like if is_sure else gradient]
            if like.type.is_tensor and operand.operands and not is_nothing(gradient):
                gradient = self._in_domain(gradient, real, like)
                if name_of(call) == "aten.to":
                    gradient = context.cast(gradient, like)
            is_same = wide == context.shapes[like]
            self.send(operand, Part(gradient, own, None if is_same else wide))

    def _in_domain(self, gradient: Value, call: Value, operand: Value) -> Value:
        """A real value's gradient is the real part."""
        domains, record = self.context.domains, record_of(call)
        others = [item for item in call.operands if item != operand and domains[item]]
        if not domains[gradient] or (
            record and not record.gives and not others and domains[operand]
        ):
            return gradient
        real = aten("real", gradient)
        return self.add(
            choice(is_complex(operand), gradient, real) if domains[operand] else real
        )


def _sum_of(tensors: Value) -> Value:
    return aten("sum", aten("stack", tensors), literal(0))


def _is_strict(call: Value) -> bool:
    """Whether the rule may need a cotangent of just the result's dtype."""
    is_view = isinstance(call, Call) and aliased_places(call, is_sure=True)
    return kind_of(call) not in ("elementwise", "reduction") and not is_view


def _num_items(items: Value) -> int | None:
    name = name_of(items)
    if name == "list":
        return len(items.operands)
    if name == "aten.chunk" and isinstance(count := items.operands[1], Literal):
        return int(count.value) if count.value <= 64 else None
    return _num_items(items.operands[1]) if name == "aten.split_with_sizes" else None


def _sole_place(
    graph: Graph, loop: Value, items: Value, parts: Sequence[Part]
) -> Value | None:
    """Where a comprehension reads `items`, if it goes through them once, either way."""
    index, count, _ = loop.operands
    place, *others = {part.place for part in parts}
    integers = Integers(graph, count)
    if others or not place or integers.form(graph.add(length(items))) != integers.count:
        return None
    backwards = combined(integers.count, {None: 1, index: 1}, -1)
    return place if place == index or integers.form(place) == backwards else None
