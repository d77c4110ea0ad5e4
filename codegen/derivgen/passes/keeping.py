"""Passes values from forward to backward, as hidden outputs of the op.

A kept value has no history, so a second derivative through it would miss a term. Either
backward computes it again whenever it is being differentiated, or the value is *tracked*:
it gets a gradient and a tangent of its own, as any output does.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from enum import Enum
from functools import cached_property
from typing import NamedTuple

from derivgen.errors import CannotGenerate
from derivgen.frontend.resolve.conversions import convert
from derivgen.frontend.resolve.members import metadata
from derivgen.frontend.resolve.operators import tuple_value
from derivgen.frontend.resolve.overloads import aten
from derivgen.frontend.spec import types
from derivgen.frontend.spec.schema import Argument
from derivgen.ir.graph import in_order
from derivgen.ir.guards import ALWAYS, Guards
from derivgen.ir.values import (
    TRUE,
    Call,
    Literal,
    Role,
    Value,
    Variable,
    absent,
    choice,
    element,
    literal,
    name_of,
    of,
    primitive,
    with_operands,
)
from derivgen.passes.costs import DESCRIBED, Costs
from derivgen.passes.derive.context import CannotDerive, title_of
from derivgen.passes.derive.entries import EntryDeriver
from derivgen.passes.linked import IS_DIFFERENTIATING, LinkedOp, Variant
from derivgen.passes.schemas import MAX_POSITIONS


class History(Enum):
    NONE = "none"  # It depends on nothing that is differentiated.
    RECOMPUTED = "recomputed"
    TRACKED = "tracked"
    REFUSED = "refused"  # A second derivative through it raises.
    SHAPE = "shape"  # Only its shape and dtype are kept, in a tensor with no elements.


class _Use(Enum):
    BACKWARD = "backward"
    AGAIN = "again"  # In backward, to give a kept value its history.
    TANGENT = "tangent"  # That runs beside forward, and has nothing kept for its sake.


class _Kept(NamedTuple):
    output: Argument
    value: Value  # As derivatives say it.
    history: History


class Keeping:
    def __init__(
        self,
        linked: LinkedOp,
        deriver: EntryDeriver,
        saved: Collection[Value],
        recomputed: Collection[Value],
    ) -> None:
        self.linked = linked
        self.op, self.graph = linked.op, linked.graph
        self.deriver = deriver
        self.forward = forward = deriver.forward
        self.context = context = deriver.context
        # Where forward writes, backward computes them again from what it has to keep.
        self.saved = saved = [item for item in saved if forward.is_plain]
        variants = [item for item in linked.variants if item.gradients or item.tangents]
        self.is_derived = any(item.derived for item in variants)
        constants = {
            word.value
            for item in variants
            for word in item.derivatives.non_differentiable
        }
        self.inputs = [
            of(Role.ARGUMENT, item)
            for item in self.op.schema.arguments
            if item.type.has_tensors and item.name not in constants
            if not item.is_mutated
            or item in map(self.op.schema.aliased_by, self.op.outputs)
        ]
        # An op that writes or gives a view keeps only what it must.
        is_simple = forward.is_plain and not any(
            item.alias for item in self.op.schema.arguments
        )
        parts = (
            forward.parts if self.is_derived else set(in_order(forward.lets.values()))
        )
        candidates = {item for item in parts if item.operands} if is_simple else set()
        self.outputs: dict[Value, Value] = {}
        self.exact: set[Value] = set()  # Outputs whose history is the true one.
        for at, value in forward.outputs().items() if forward.is_plain else ():
            value = self.graph.add(value)
            if value.operands and value.type.is_tensor:
                self.outputs.setdefault(value, of(Role.OUTPUT, self.op.outputs[at]))
                if all(
                    at in item.outputs and len(item.derived) == len(item.gradients)
                    for item in variants
                ):
                    self.exact.add(value)
        if self.op.reference or linked.condition:
            self.exact.clear()
        roots = [value for item in variants for value in item.gradients.values()]
        everything = [root for item in variants for root in item.roots]
        is_asked = deriver.entry.has_auto or bool(self.op.derives)
        self.costs = costs = Costs(
            context, forward.parts, candidates, self.outputs, everything, is_asked
        )
        lets = set(forward.lets.values()) - set(recomputed)
        costs.banned.update(
            in_order(recomputed, lambda item: () if item in lets else item.operands)
        )
        costs.banned -= lets
        costs.ban_compared(roots)
        self.chosen = costs.cut(roots, saved) if self.is_derived else set()
        # What backward computes, and the inputs that it reads, unless it is differentiated.
        self.read = set(
            in_order(
                roots, lambda item: () if self._is_kept(item) else costs.parts(item)
            )
        )
        self.kept: dict[tuple[Value, bool], _Kept] = {}
        self._mapped: dict[tuple[Value, _Use], Value] = {}
        forward_roots = [(item, ALWAYS) for item in (forward.value, *saved) if item]
        self._guards = Guards(self.graph).needs(forward_roots).guards

    def _is_base(self, value: Value) -> bool:
        """Whether `value` is kept, and others are computed from it."""
        costs = self.costs
        is_chosen = value in self.chosen and costs.may_keep(value)
        return is_chosen or value in self.saved or costs.is_fixed(value)

    def _is_kept(self, value: Value) -> bool:
        is_row = self.costs.small[value] and bool(self.context.activity[value])
        return self._is_base(value) or (is_row and self.costs.may_keep(value))

    def result(self) -> LinkedOp:
        variants = [self._backward(item) for item in self.linked.variants]
        while True:
            # What a tracked value's own derivatives read may add to those that are kept.
            num_kept = len(self.kept)
            done = [self._tangents(self._tracking(item)) for item in variants]
            values = [self._in_forward(item) for item in list(self.kept.values())]
            if len(self.kept) == num_kept:
                break
        kept = list(self.kept.values())
        start = len(self.op.outputs)
        inert = (
            at
            for at, item in enumerate(kept, start)
            if item.history not in (History.TRACKED, History.REFUSED)
        )
        again = [
            item
            for item in self.read
            if item in self.forward.parts and not self._is_kept(item)
        ]
        labels = (
            item.label or item.schema.name
            for item in again
            if isinstance(item, Call) and item.type.is_tensor
        )
        return replace(
            self.linked,
            op=replace(self.op, kept=tuple(item.output for item in kept)),
            forward=self._extended(values) if kept else self.linked.forward,
            variants=tuple(done),
            inert=frozenset(inert),
            may_be_complex=tuple(
                item.output for item in kept if self.context.domains[item.value]
            ),
            recomputed=tuple(sorted(set(filter(None, labels)))),
        )

    def _backward(self, variant: Variant) -> Variant:
        gradients = {
            name: self.mapped(value) for name, value in variant.gradients.items()
        }
        return replace(
            variant, gradients=gradients, first=tuple(map(self.mapped, variant.first))
        )

    def _tangents(self, variant: Variant) -> Variant:
        tangents = {
            name: self.mapped(value, _Use.TANGENT)
            for name, value in variant.tangents.items()
        }
        return replace(variant, tangents=tangents)

    def mapped(self, root: Value, use: _Use = _Use.BACKWARD) -> Value:
        """`root`, over what is kept."""

        def parts(value: Value) -> Sequence[Value]:
            is_done = (value, use) in self._mapped or self._is_read(value, use)
            return () if is_done else self.costs.parts(value)

        for value in in_order([root], parts):
            if (value, use) not in self._mapped:
                new = (
                    self._read(value, use)
                    if self._is_read(value, use)
                    else self._computed(value, use)
                )
                self._mapped[value, use] = self.graph.add(new)
        return self._mapped[root, use]

    def _is_read(self, value: Value, use: _Use) -> bool:
        if not value.operands:
            return False
        if use is _Use.BACKWARD or self.costs.is_unrepeatable(value):
            return self._is_kept(value)
        if use is _Use.AGAIN:
            return self._is_base(value)
        kept = self.kept.get((value, False))
        is_usable = kept is not None and kept.history in (History.NONE, History.TRACKED)
        return is_usable or (value in self.exact and value not in self.costs.banned)

    def _computed(self, value: Value, use: _Use) -> Value:
        simpler, name = self.costs.simpler(value), name_of(value)
        if simpler is not value:
            return self.graph.named(self.mapped(simpler, use), value.label)
        if name == "do" and value in self.forward.parts:
            return self.mapped(value.operands[-1], use)
        if (
            value.stamp
            and value in self.forward.parts
            and value not in self.costs.banned
        ):
            raise _cannot_keep(value)
        if name in DESCRIBED and (described := self._described(value, use)):
            return described
        return self._over_mapped(value, use)

    def _over_mapped(self, value: Value, use: _Use) -> Value:
        def over(whole: Value) -> Value:
            operands = [self.mapped(item, use) for item in whole.operands]
            return with_operands(whole, operands)

        # Autograd would differentiate the branch that a `where` did not choose.
        if shielded := self.context.shielded.get(value):
            if use is _Use.TANGENT:
                return over(shielded)
            return choice(IS_DIFFERENTIATING, over(shielded), over(value))
        return over(value)

    def _described(self, read: Value, use: _Use) -> Value | None:
        """The shape or the dtype of a value that backward would not have otherwise."""
        tensor = read.operands[0]
        if tensor not in self.costs.candidates or self.graph.indices(tensor):
            return None
        if tensor.type.is_optional or not self._has_room():
            return None
        if kept := self.kept.get((tensor, False)):
            return self._if_computed(
                tensor, with_operands(read, [_variable(kept)]), read, use
            )
        is_computed = tensor in self.read and (
            len(self.inputs) == 1 or self._is_kept(tensor)
        )
        if is_computed or (use is _Use.TANGENT and (tensor, True) not in self.kept):
            return None
        token = _variable(self._keep(tensor, History.SHAPE))
        described = with_operands(read, [token])
        if name_of(read) in ("sizes", "numel"):
            bounds = convert(literal(1), _BOUND), absent(_BOUND)
            described = primitive(
                "slice", types.SIZES, metadata("sizes", token), *bounds
            )
        if name_of(read) == "numel":
            described = primitive("list_product", types.SYMINT, described)
        return self._if_computed(tensor, described, read, use)

    def _has_room(self, spare: int = 8) -> bool:
        return len(self.op.outputs) + len(self.kept) + spare < MAX_POSITIONS

    def _read(self, value: Value, use: _Use) -> Value:
        is_fixed = self.costs.is_unrepeatable(value)
        if value in self.exact:
            return self.outputs[value]
        if not is_fixed and (value, False) not in self.kept and not self._has_room():
            return self._computed(value, use)
        if value in self.outputs and not is_fixed:
            history, variable = History.RECOMPUTED, aten("detach", self.outputs[value])
        else:
            kept = self.kept.get((value, False)) or self._keep(
                value, self._history(value)
            )
            history, variable = kept.history, _variable(kept)
        if history is History.RECOMPUTED:
            variable = choice(IS_DIFFERENTIATING, self._again(value, use), variable)
            variable.label = value.label
        return self._if_computed(value, variable, value, use)

    def _again(self, value: Value, use: _Use) -> Value:
        if name_of(value) == "get" and value.operands[0].stamp:
            raise _cannot_keep(value)
        return self._over_mapped(value, use)

    def _if_computed(self, value: Value, kept: Value, again: Value, use: _Use) -> Value:
        """Forward may have had no use for `value`, and then backward computes it."""
        condition = self._condition(value)
        if condition == TRUE:
            return kept
        if self.costs.is_unrepeatable(value):
            message = (
                f"forward did not run {title_of(_whole(value))}, which backward reads"
            )
            otherwise: Value = primitive("fail", kept.type, literal(message))
        else:
            otherwise = self._again(again, use)
        return choice(self.mapped(condition, use), kept, otherwise)

    def _own(self, value: Value) -> Value:
        """Forward's own value for one that derivatives name."""
        if name_of(value) == "get" and value not in self.forward.parts:
            return self.graph.add(
                with_operands(value, [self._own(value.operands[0]), value.operands[1]])
            )
        return self.forward.parts[value]

    def _condition(self, value: Value) -> Value:
        own = self._own(value)
        guard = self._guards.get(own) or self._guards.get(_whole(own), ALWAYS)
        return self.context.guards.condition(guard)

    def _history(self, value: Value) -> History:
        if self.context.activity[value].isdisjoint(self.inputs):
            return History.NONE
        is_fixed = self.costs.is_unrepeatable(value)
        if not is_fixed and self.costs.small[value]:
            inner = in_order(
                value.operands,
                lambda item: () if self._is_base(item) else self.costs.parts(item),
            )
            if all(
                item in self.read or not item.type.has_tensors
                for item in inner
                if not item.operands
            ):
                return History.RECOMPUTED
        if value.type.is_tensor and (
            value in self._trackable or self._can_track([value])
        ):
            return History.TRACKED
        return History.REFUSED if is_fixed else History.RECOMPUTED

    @cached_property
    def _trackable(self) -> set[Value]:
        """Trying them together is linear in the forward, and nearly always works."""
        values = [item for item in in_order(self.forward.parts) if item in self.read]
        values = [
            item
            for item in values
            if item.type.is_tensor and item.operands and self._is_kept(item)
        ]
        return set(values) if self._can_track(values) else set()

    def _can_track(self, values: Sequence[Value]) -> bool:
        if any(item.type.required.is_list for item in self.inputs):
            return False
        if self.op.reference or self.op.schema.is_mutating:
            return False
        deriver = self.deriver
        try:
            found = deriver.deriver.gradients(
                [(item, self.context.stand_in(item), ALWAYS) for item in values],
                self.inputs,
            )
            deriver.finished(list(found.values()))
            if any(self._has_tangents(item) for item in self.linked.variants):
                self._tangents_of(values)
        except CannotDerive:
            return False
        return True

    def _has_tangents(self, variant: Variant) -> bool:
        return any(name_of(value) != "fail" for value in variant.tangents.values())

    def _tangents_of(self, values: Sequence[Value]) -> list[Value]:
        seeds: dict[Value, Value] = {
            item: _with_role(item, Role.TANGENT) for item in self.inputs
        }
        found = self.deriver.deriver.tangents(values, seeds)
        return self.deriver.finished(
            [item or self.graph.add(_NOTHING) for item in found]
        )

    def _tracking(self, variant: Variant) -> Variant:
        tracked = {
            at: item
            for at, item in enumerate(self.kept.values(), len(self.op.outputs))
            if item.history is History.TRACKED
        }
        if not tracked or not variant.gradients:
            return variant
        # A test of each gradient's presence would multiply the paths through the graph.
        seeds = [
            (
                item.value,
                of(Role.GRADIENT, item.output),
                self.context.guards.of(self._condition(item.value)),
            )
            for item in tracked.values()
        ]
        inputs = [item for item in self.inputs if item.name in variant.gradients]
        found = self.deriver.deriver.gradients(seeds, inputs, is_exact=True)
        values = self.deriver.finished(list(found.values()))
        higher = {
            item.name: self.mapped(value)
            for item, value in zip(inputs, values, strict=True)
            if not isinstance(value, Literal)
        }
        tangents = dict(variant.tangents)
        if self._has_tangents(variant):
            values = self._tangents_of([item.value for item in tracked.values()])
            for item, value in zip(tracked.values(), values, strict=True):
                chosen = choice(self._condition(item.value), value, _NOTHING)
                tangents[item.output.name] = self.graph.add(chosen)
        return replace(
            variant, tangents=tangents, tracked=tuple(tracked), higher=higher
        )

    def _keep(self, value: Value, history: History) -> _Kept:
        key = value, history is History.SHAPE
        if key not in self.kept:
            if (
                not self._has_room(0)
                or not self.op.schema.returns
                or self.graph.indices(value)
            ):
                raise _cannot_keep(value)
            noun = value.label or title_of(_whole(value)).strip("`_")
            stem = f"{'shape_of' if key[1] else 'kept'}_{noun if noun.isidentifier() else 'value'}"
            taken = {*self.op.schema.by_name, *self.op.output_positions}
            taken |= {item.output.name for item in self.kept.values()}
            names = (f"{stem}{number or ''}" for number in range(len(taken) + 1))
            name = next(name for name in names if name not in taken)
            self.kept[key] = _Kept(Argument(name, value.type.required), value, history)
        return self.kept[key]

    def _in_forward(self, kept: _Kept) -> Value:
        value, condition = self._own(kept.value), self._condition(kept.value)
        if kept.history is History.SHAPE:
            zero = primitive("list", types.SIZES, convert(literal(0), types.SYMINT))
            sizes = primitive(
                "concatenate", types.SIZES, zero, metadata("sizes", value)
            )
            value = aten("new_empty", value, sizes)
        if condition == TRUE:
            return value
        if not value.type.is_tensor:
            raise _cannot_keep(kept.value)
        # The schema promises a tensor.
        tensors = (of(Role.ARGUMENT, item) for item in self.op.schema.arguments)
        anchor = next((item for item in tensors if item.type == types.TENSOR), None)
        sizes = primitive("list", types.SIZES, convert(literal(0), types.SYMINT))
        nothing = aten("new_empty", anchor, sizes) if anchor else aten("zeros", sizes)
        return choice(condition, value, nothing)

    def _extended(self, values: Sequence[Value]) -> Value:
        whole, steps = self.linked.forward, list[Value]()
        assert whole
        while name_of(whole) == "do":
            *own, whole = whole.operands
            steps += own
        is_tuple = whole.type.is_tuple
        outputs = (
            [element(whole, at) for at in range(len(whole.type.items))]
            if is_tuple
            else [whole]
        )
        result = tuple_value(*outputs, *values)
        return self.graph.add(primitive("do", result.type, *steps, result))


_BOUND = types.optional(types.INT)
_NOTHING = absent(types.OPTIONAL_TENSOR)


def _with_role(variable: Variable, role: Role) -> Variable:
    return Variable(variable.type, (), role, variable.name)


def _variable(kept: _Kept) -> Value:
    return of(Role.OUTPUT, kept.output)


def _whole(value: Value) -> Value:
    return value.operands[0] if name_of(value) == "get" else value


def _cannot_keep(value: Value) -> CannotGenerate:
    value = _whole(value)
    error = CannotDerive(
        f"backward reads what {title_of(value)} gives, which cannot be kept or repeated",
        value,
    )
    error.help = (
        "return it as a `hidden` output, or compute it outside the comprehension"
    )
    return error
