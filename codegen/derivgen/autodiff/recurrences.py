"""Derivatives of a loop with state. Each is a loop again, over the derivatives of one turn."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from derivgen.autodiff.context import CannotDerive, Context, moving_operands
from derivgen.autodiff.simplifying import simplified
from derivgen.ir import types
from derivgen.ir.affine import plain_count, unbound
from derivgen.ir.builders import OPTION_NAMES, arithmetic, item, metadata, sizes_list
from derivgen.ir.closing import closed, everything, gathered, residuals
from derivgen.ir.facts import is_product, kind_of, record_of, written_places
from derivgen.ir.graph import Graph, in_order, up_to
from derivgen.ir.like_functions import without_template
from derivgen.ir.overloads import aten
from derivgen.ir.recurrences import Gathering, Passing, Recurrence, Result, stem_of
from derivgen.ir.turns import (
    Carried,
    OpenLoop,
    in_first_turn,
    opened,
    operands_at,
    sizes_without,
    with_plain_reads,
)
from derivgen.ir.values import (
    FALSE,
    TRUE,
    Call,
    Value,
    Variable,
    all_of,
    any_of,
    choice,
    is_present,
    literal,
    name_of,
)


class Seed(NamedTuple):
    value: Value
    cotangent: Value
    is_wide: bool = False  # It is that of a total, to which `value` is broadcast.
    is_there: Value = TRUE  # Or else its terms are dropped.


class Cotangent(NamedTuple):
    value: Value  # Zeros if it is missing.
    is_there: Value


# Gives a gradient for each of some variables of a turn.
Gradients = Callable[[Sequence[Seed], Sequence[Value]], list[Cotangent]]
# Takes values of a turn and the tangents of variables, and gives a tangent for each value.
Tangents = Callable[[Sequence[Value], Mapping[Value, Value]], list[Value]]


class LoopDeriver:
    """`places` are those of the operands that move."""

    def __init__(
        self, context: Context, loop: Recurrence, places: Collection[int]
    ) -> None:
        self.context, self.graph = context, context.graph
        self.loop, self.body = loop, loop.body
        self.index = self.graph.local("index", types.INT)
        self.states = loop.body.having(Passing.STATE)
        self.residuals = residuals(self.graph, loop)
        self.operands: dict[Value, Value] = {
            at.variable: own for at, own in loop.bound()
        }
        self.passings = {at.variable: at.passing for at in loop.body.parameters}
        self.places = {
            at.variable: place for place, at in enumerate(self.body.parameters, 1)
        }
        self.given = [at for at, place in self.places.items() if place in places]
        for parameter, operand in loop.bound():
            source = loop if parameter.next else operand
            context.domains.known[parameter.variable] = context.domains[source]
            if parameter.passing is Passing.REPLAYED:
                raise CannotDerive(
                    "a loop that reads checkpoints has no derivative", loop
                )
        for value in everything(loop.body.roots):
            if isinstance(value, Call) and any(
                name_of(value.operands[at]) != "own"
                for at in written_places(value.schema, value)
            ):
                raise CannotDerive(
                    "a loop that is derived may not write to a tensor", value
                )
        self.moving = set[Value](self.given)
        while more := [
            state
            for state, value in loop.body.having(*Passing).items()
            if state not in self.moving and self._moves(value)
        ]:
            self.moving.update(more)

    def _moves(self, value: Value) -> bool:
        return not self.moving.isdisjoint(self.context.activity[value])

    def _local(
        self, like: Value, name: str = "grad_{}", type: types.Type = types.TENSOR
    ) -> Variable:
        """Its dtype is not known: a state's may widen in the first turn."""
        variable = self.graph.local(name.format(stem_of(like)), type)
        self.context.dtypes.known[variable] = (variable,)
        self.context.domains.known[variable] = self.context.domains[like]
        return variable

    def backward(
        self, cotangents: Mapping[int, Cotangent], gradients: Gradients
    ) -> dict[int, Value]:
        """By the operand's place. `cotangents` are by the result's position."""
        seeds: list[Seed] = []
        known: dict[Value, Value] = {}
        lasts: dict[Value, Cotangent] = {}

        def seed(value: Value, like: Value, given: Cotangent) -> None:
            own, flag = self._local(like), given.is_there
            if flag != TRUE:
                flag = self.graph.local(f"has_grad_{stem_of(like)}", types.BOOL)
                known[flag] = given.is_there
            known[own] = given.value
            seeds.append(Seed(value, own, value is not like, flag))

        for position, cotangent in cotangents.items():
            gathering, value = self.body.results[position]
            if gathering is Gathering.LAST:
                lasts[value] = cotangent
            elif gathering is not Gathering.LIST:
                raise CannotDerive("what a loop keeps has no derivative", self.loop)
            elif self._moves(value):
                seed(value, value, self._item_of(cotangent))
        found: dict[Value, Value] = {}
        for total, term in self.body.having(Passing.TOTAL).items():
            if total in lasts:
                seed(term, total, lasts[total])
                found[total] = lasts[total].value
        carried = self._carried(seeds, lasts)
        # Zeros cannot stand for a gradient that is missing, since any slope may overflow.
        sure = self._surely_reached(seeds, lasts)
        flags = {
            at: self.graph.local(f"has_grad_{stem_of(at)}", types.BOOL)
            for at in carried
            if self.states[at] not in sure
        }
        seeds += [
            Seed(self.states[at], carried[at], False, flags.get(at, TRUE))
            for at in carried
        ]
        reached = self._reached(item.value for item in seeds)
        others = [at for at in self.given if at in reached and not self._is_carried(at)]
        inputs = [*carried, *others]
        parts = gradients(seeds, inputs)
        values = [part.value for part in parts]
        values += [parts[inputs.index(at)].is_there for at in flags]
        values = self._over_operands(values, known)
        terms = dict(zip(inputs, values, strict=False))
        backward = self._reversed(carried, terms, {at: lasts[at].value for at in lasts})
        firsts = (lasts[at].is_there if at in lasts else FALSE for at in flags)
        presences = map(Carried, flags.values(), firsts, values[len(inputs) :])
        backward = replace(backward, carried=[*backward.carried, *presences])
        found |= zip(inputs, closed(self.graph, backward)[1], strict=True)
        return {self.places[at]: found[at] for at in self.given if at in found}

    def _surely_reached(
        self, seeds: Sequence[Seed], lasts: Mapping[Value, Cotangent]
    ) -> set[Value]:
        """The values to which autograd would bring a gradient in every turn."""

        def parts(value: Value) -> Sequence[Value]:
            # An item of a list or a tuple, or a branch, may be the one that is not used.
            is_plain = value.aten_name and not value.stamp
            return moving_operands(value) if is_plain and value.type.is_tensor else ()

        roots = [item.value for item in seeds if item.is_there == TRUE]
        for state, value in self.states.items():
            is_given = state in lasts and lasts[state].is_there == TRUE
            roots += [value] * (is_given and state in in_order([value], parts))
        return set(in_order(roots, parts))

    def _is_carried(self, variable: Variable) -> bool:
        return self.passings[variable] in (Passing.STATE, Passing.TOTAL)

    def _reached(self, values: Iterable[Value]) -> set[Value]:
        return self.moving & set().union(
            *map(self.context.activity.__getitem__, values)
        )

    def _carried(
        self, seeds: Sequence[Seed], lasts: Collection[Value]
    ) -> dict[Variable, Variable]:
        """A cotangent for each state that leads to a result which has one."""
        values = [*(item.value for item in seeds), *lasts]
        found: list[Variable] = []
        while more := [
            at for at in self.states if at not in found and at in self._reached(values)
        ]:
            found += more
            values += map(self.states.__getitem__, more)
        return {at: self._local(at) for at in self.states if at in found}

    def _item_of(self, whole: Cotangent) -> Cotangent:
        known = {self.loop, *self.loop.operands}
        (items,) = simplified(self.context, [whole.value], known)
        items = self.graph.rewrite([items], self._uncast)[items]
        result = Result(Gathering.LIST, self.graph.add(item(items, self.index)))
        one = OpenLoop(self.index, self.loop.operands[0], [], [result])
        is_there = all_of(
            [whole.is_there, _is_there(*with_plain_reads(self.graph, one).roots)]
        )
        (value,) = with_plain_reads(self.graph, replace(one, is_derived=True)).roots
        return Cotangent(value, self.graph.add(is_there))

    def _uncast(self, _: Value, cast: Value) -> Value | None:
        """The rule of `stack` would ask each item for its dtype, only to cast to it."""
        if name_of(cast) != "aten.to" or name_of(cast.operands[-1]) != "dtype":
            return None
        source = cast.operands[-1].operands[0]
        while name_of(source) in ("item", "each"):
            source = source.operands[0 if name_of(source) == "item" else 2]
        return cast.operands[0] if source.operands[:1] == (self.loop,) else None

    def _reversed(
        self,
        carried: Mapping[Variable, Variable],
        terms: Mapping[Variable, Value],
        lasts: Mapping[Value, Value],
    ) -> OpenLoop:
        states, results = [], []
        for variable, term in terms.items():
            operand = self.operands[variable]
            if self.passings[variable] is Passing.ITEM:
                results.append(Result(Gathering.LIST, term))
                continue
            if operand.type.required.is_list:
                reason = (
                    "a loop reads a list of tensors at a place that is not its step"
                )
                raise CannotDerive(reason, self.loop)
            own = carried.get(variable) or self._local(variable)
            zeros = aten("zeros_like", operand)
            if operand.type.is_optional:
                nothing = aten("zeros", sizes_list())
                zeros = choice(is_present(operand), zeros, nothing)
                term = choice(is_present(operand), term, nothing)
            passing = Passing.STATE if variable in carried else Passing.TOTAL
            states.append(Carried(own, lasts.get(variable, zeros), term, passing))
            results.append(Result(Gathering.LAST, own))
        outer = [*self.loop.operands, self.loop, *lasts.values()]
        return OpenLoop(
            self.index,
            self.loop.operands[0],
            states,
            results,
            not self.body.is_reversed,
            given={*outer, *self._histories().values()},
            is_derived=True,
        )

    def _histories(self) -> dict[Value, Value]:
        """What backward reads of each turn, and the list that has it."""
        kept = {state: state for state in self.states} | self.residuals
        return {
            at: gathered(self.graph, self.loop, Gathering.LIST, own)
            for at, own in kept.items()
        }

    def _over_operands(
        self, values: Sequence[Value], known: Mapping[Value, Value]
    ) -> list[Value]:
        """From the body's own parameters to what the loop took and gave."""
        graph = self.graph
        values = self._finished(values)
        values = graph.rewritten(values, self._described)
        histories = {
            value: graph.named(graph.add(item(items, self.index)), stem_of(value))
            for value, items in self._histories().items()
        }
        values = graph.substitute(
            values, {**operands_at(graph, self.loop, self.index), **histories, **known}
        )
        self._refuse_draws(values, known.values())
        return values

    def _refuse_draws(self, values: Sequence[Value], given: Iterable[Value]) -> None:
        """Those of the loop's that `values` would make again."""
        stamps = {at.stamp for at in everything(self.body.roots)}
        outer = {self.loop, *in_order(given)}
        parts = up_to(values, outer)
        loops = (at for at in parts if isinstance(at, Recurrence) and at not in outer)
        for value in *parts, *everything(at for own in loops for at in own.body.roots):
            if value.stamp and value.stamp.is_effect and value.stamp in stamps:
                raise CannotDerive("what an inner loop draws is not kept", value)

    def _finished(self, values: Sequence[Value]) -> list[Value]:
        values = self.context.without_stand_ins(values)
        values = simplified(self.context, values, set(in_order(self.body.roots)))
        return self.graph.rewritten(values, self._inferred)

    def _inferred(self, old: Value, value: Value) -> Value | None:
        """No turn computes a tensor only to ask for its shape or its dtype."""
        if old in self.residuals:
            return old
        if name_of(value) == "dtype" and self.context.activity[value.operands[0]]:
            return self.context.dtypes.inferred(value.operands[0])
        if isinstance(value, Call) and value.operands:
            return without_template(value, self.states.__contains__)
        return self.context.shapes.inferred(value)

    def _described(self, old: Value, read: Value) -> Value | None:
        """What is the same in each turn is asked of the operands, before the loop."""
        if old in self.residuals:
            return old
        name = name_of(read) or ""
        if name not in ("sizes", *OPTION_NAMES):
            return None
        variable = read.operands[0]
        if variable in self.states:
            assert isinstance(variable, Variable)
            last = gathered(self.graph, self.loop, Gathering.LAST, variable)
            return metadata(name, last if name == "dtype" else self.operands[variable])
        if variable in self.residuals and not self.loop.stamp:
            return metadata(name, self._example(variable))
        source = variable in self.operands and unbound(self.operands[variable])
        if not source:
            return None
        return sizes_without(*source) if name == "sizes" else metadata(name, source[0])

    def _example(self, value: Value) -> Value:
        """Of what each turn computes, so that none keeps it only to tell its shape."""
        known = operands_at(self.graph, self.loop, literal(0))
        known |= {
            at: gathered(self.graph, self.loop, Gathering.LAST, at)
            for at in self.states
        }
        first = in_first_turn(self.graph, self.loop.operands[0], self.body.index, value)
        return self.graph.substitute([first], known)[0]

    def _from_constants(
        self,
        later: list[Value],
        own: Mapping[Value, Value],
        seeds: Collection[int],
        tangents: Callable[[Mapping[Value, Value]], list[Value]],
    ) -> list[Value]:
        """A state that starts as a constant has no tangent in the first turns."""
        missing = {
            at for at in self.states if at in own and self.places[at] not in seeds
        }
        firsts: list[list[Value]] = []
        while missing and len(firsts) < len(self.states):
            moving = {at: own[at] for at in own if at not in missing}
            firsts.append(tangents(moving))
            missing = {
                at
                for at in self.states
                if at in own
                if moving.keys().isdisjoint(self.context.activity[self.states[at]])
            }
        for turn, values in reversed(list(enumerate(firsts))):
            last = arithmetic("-", self.loop.operands[0], literal(turn + 1))
            place = last if self.body.is_reversed else literal(turn)
            test = arithmetic("==", self.index, place)
            later = [
                self.graph.add(choice(test, *at))
                for at in zip(values, later, strict=True)
            ]
        return later

    def forward(
        self, seeds: Mapping[int, Value], tangents: Tangents
    ) -> dict[int, Value | None]:
        """By the result's position. `seeds` are by the operand's place."""
        graph, context = self.graph, self.context
        own: dict[Value, Variable] = {}
        known = operands_at(graph, self.loop, self.index)
        for variable, place in self.places.items():
            if variable in self.moving:
                own[variable] = self._local(variable, "{}_tangent", variable.type)
                context.alike(own[variable], variable)
                if not self._is_carried(variable):
                    is_item = self.passings[variable] is Passing.ITEM
                    seed = seeds[place]
                    known[own[variable]] = item(seed, self.index) if is_item else seed
        nexts = {
            at: value for at, value in self.body.having(*Passing).items() if at in own
        }
        results = {
            position: result
            for position, result in enumerate(self.body.results)
            if (result.gathering is Gathering.LIST and self._moves(result.value))
            or (result.gathering is Gathering.LAST and result.value in own)
        }
        listed = [at.value for at in results.values() if at.gathering is Gathering.LIST]
        roots = [*nexts.values(), *listed]
        of_roots = partial(tangents, roots)
        values = self._from_constants(of_roots(own), own, seeds, of_roots)
        values = self._finished(values)
        # It runs the states again, with what the loop drew.
        lists = self._histories() if self.loop.stamp else {}
        drawn = {at: item(lists[at], self.body.index) for at in self.residuals if lists}

        def again(old: Value, new: Value) -> Value | None:
            result = new.operands[-1] if name_of(new) == "do" else None
            return drawn.get(old) or result

        body = replace(self.body, steps=(), results=())
        changed = graph.rewrite([*values, *body.roots], again).__getitem__
        values = graph.substitute([*map(changed, values)], known)
        body = body.mapped(changed)
        found = dict(zip(roots, values, strict=True))
        loop = opened(graph, replace(self.loop, body=body), self.index)
        self._refuse_draws([*values, *loop.roots], seeds.values())
        carried = list(loop.carried)
        for variable, value in nexts.items():
            given, passing = seeds.get(self.places[variable]), self.passings[variable]
            initial = given or context.zeros(self.operands[variable])
            carried.append(Carried(own[variable], initial, found[value], passing))
        wanted = [
            Result(way, own[value] if way is Gathering.LAST else found[value])
            for way, value in results.values()
        ]
        loop = replace(
            loop,
            carried=carried,
            results=wanted,
            given={*loop.given, *seeds.values(), *lists.values()},
            is_derived=True,
        )
        return dict(zip(results, closed(graph, loop)[1], strict=True))


def _is_there(cotangent: Value) -> Value:
    """Whether an item of a list has a gradient. One that nothing read has zeros."""
    name, operands = name_of(cotangent), cotangent.operands
    if name == "if":
        return choice(operands[0], *map(_is_there, operands[1:]))
    if name == "aten.add" and all(at.type.is_tensor for at in operands):
        return any_of(list(map(_is_there, operands)))
    record = record_of(cotangent)
    return FALSE if record and record.terms == () else TRUE


def as_loop(graph: Graph, comprehension: Value) -> Value | None:
    """If it has a matrix product. Its backward is then one loop, which adds up as it goes."""
    index, count, value = comprehension.operands
    assert isinstance(index, Variable)
    varying = (at for at in in_order([value]) if index in graph.indices(at))
    if comprehension.stamp or not any(
        is_product(at) and kind_of(at) != "elementwise" for at in varying
    ):
        return None
    loop = OpenLoop(
        index, plain_count(graph, count), [], [Result(Gathering.LIST, value)]
    )
    made, (items,) = closed(graph, loop)
    assert isinstance(made, Recurrence)
    constants = (at for own, at in made.bound() if own.passing is Passing.CONSTANT)
    is_plain = value.type == types.TENSOR and not any(
        at.type.has_tensors and not at.type.is_tensor for at in constants
    )
    return items if is_plain else None
