"""Rewrites derivatives to read what is kept, and to compute the rest again."""

from collections.abc import Collection
from dataclasses import replace
from enum import Enum

from derivgen.autodiff.auto_formulas import EntryDeriver
from derivgen.autodiff.context import kept_noun, title_of, whole_of
from derivgen.autodiff.keeping.costs import DESCRIBED, Costs, is_view
from derivgen.autodiff.keeping.hidden import HiddenOutputs, History, cannot_keep
from derivgen.autodiff.keeping.tracking import Tracking
from derivgen.ir import types
from derivgen.ir.builders import metadata, sizes_list
from derivgen.ir.facts import record_of
from derivgen.ir.graph import in_order, up_to
from derivgen.ir.native import is_native_choice
from derivgen.ir.overloads import aten
from derivgen.ir.shapes import only_views, split_of
from derivgen.ir.turns import sliced
from derivgen.ir.values import (
    TRUE,
    Call,
    Role,
    Value,
    choice,
    literal,
    name_of,
    of,
    primitive,
    with_operands,
)
from derivgen.limits import MAX_POSITIONS
from derivgen.link.linked import IS_DIFFERENTIATING, LinkedOp, Variant


class Use(Enum):
    BACKWARD = "backward"
    TANGENT = "tangent"  # That runs beside forward, and has nothing kept for its sake.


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
        roots = [value for item in variants for value in item.gradients.values()]
        # Forward has every output of a call, such as the indices that it does not read.
        computed = set(forward.parts).union(
            item
            for item in in_order(roots if self.is_derived else ())
            if name_of(item) == "get" and item.operands[0] in forward.parts
        )
        parts = computed if self.is_derived else set(in_order(forward.lets.values()))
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
        everything = [root for item in variants for root in item.roots]
        is_asked = deriver.entry.has_auto or bool(self.op.derives)
        sizes = None
        if self.op.shapes and candidates and forward.value:
            # Imported here, so that a spec with no `shapes` does not pay for it.
            from derivgen.autodiff.keeping.sizes import Sizes

            sizes = Sizes(self.op, self.graph, forward.value, list(self.outputs))
        self.costs = costs = Costs(
            context, computed, candidates, self.outputs, everything, is_asked, sizes
        )
        lets = set(forward.lets.values()) - set(recomputed)
        costs.banned.update(up_to(recomputed, lets))
        costs.banned -= lets
        costs.ban_compared(roots)
        self.chosen = costs.cut(roots, saved) if self.is_derived else set()
        # What backward computes, and the inputs that it reads, unless it is differentiated.
        self._read_by = [self._read_for(root) for root in roots]
        self.read = set[Value]().union(*self._read_by)
        # A row's statistic is kept only if a derivative reads it, and not just another one.
        self._wanted = set(self.read)
        self.hidden = HiddenOutputs(linked, deriver, saved, costs.conditions)
        self.kept = self.hidden.kept
        self.on_aten = costs.on_aten(roots, self.chosen) if self.is_derived else set()
        self.tracking = Tracking(self.hidden, deriver, self.inputs, self._kept_tensors)
        self._mapped: dict[tuple[Value, Use], Value] = {}

    def _is_base(self, value: Value) -> bool:
        """Whether `value` is kept, and others are computed from it."""
        costs = self.costs
        is_chosen = value in self.chosen and costs.may_keep(value)
        return is_chosen or value in self.saved or costs.is_fixed(value)

    def _is_kept(self, value: Value) -> bool:
        is_row = self.costs.small[value] and bool(self.context.activity[value])
        return self._is_base(value) or (is_row and self.costs.may_keep(value))

    def _read_for(self, root: Value) -> set[Value]:
        return set(self.costs.below([root], self._is_kept))

    def _higher(self, root: Value) -> Value:
        """It is never fused, so it cannot know whether forward kept what is only for ATen."""
        self._wanted |= self._read_for(root)
        value = self.mapped(root)
        return self.graph.rewrite(
            [value], lambda _, new: new.operands[1] if is_native_choice(new) else None
        )[value]

    def _kept_tensors(self) -> list[Value]:
        read = (item for item in in_order(self.forward.parts) if item in self.read)
        return [
            item
            for item in read
            if item.type.is_tensor and item.operands and self._is_kept(item)
        ]

    def result(self) -> LinkedOp:
        variants = [self._backward(item) for item in self.linked.variants]
        while True:
            # What a tracked value's own derivatives read may add to those that are kept.
            num_kept = len(self.kept)
            done = [
                self._tangents(self.tracking.added_to(item, self._higher))
                for item in variants
            ]
            values = [self.hidden.in_forward(item) for item in list(self.kept.values())]
            if len(self.kept) == num_kept:
                break
        kept = list(self.kept.values())
        start = len(self.op.outputs)
        inert = (
            at
            for at, item in enumerate(kept, start)
            if item.history not in (History.TRACKED, History.REFUSED)
        )
        labels = (
            item.label or item.schema.name
            for item in self.read
            if item in self.forward.parts and not self._is_kept(item)
            if isinstance(item, Call) and item.type.is_tensor
        )
        return replace(
            self.linked,
            op=replace(self.op, kept=tuple(item.output for item in kept)),
            forward=self.hidden.extended(values) if kept else self.linked.forward,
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
            name: self.mapped(value, Use.TANGENT)
            for name, value in variant.tangents.items()
        }
        return replace(variant, tangents=tangents)

    def mapped(self, root: Value, use: Use = Use.BACKWARD) -> Value:
        """`root`, over what is kept."""

        def is_end(value: Value) -> bool:
            return (value, use) in self._mapped or self._is_read(value, use)

        for value in self.costs.below([root], is_end):
            if (value, use) not in self._mapped:
                obtain = self._read if self._is_read(value, use) else self._computed
                self._mapped[value, use] = self.graph.add(obtain(value, use))
        return self._mapped[root, use]

    def _is_read(self, value: Value, use: Use) -> bool:
        if not value.operands:
            return False
        if value in self.hidden.residuals:
            # Values that cannot be computed again need the room more.
            has_room = self.hidden.has_room(MAX_POSITIONS // 2)
            return has_room or name_of(value) == "residual"
        if use is Use.BACKWARD or self.costs.is_unrepeatable(value):
            is_wanted = value in self._wanted
            return self._is_kept(value) if is_wanted else self._is_base(value)
        kept = self.kept.get((value, False))
        is_usable = kept is not None and kept.history in (History.NONE, History.TRACKED)
        return is_usable or (value in self.exact and value not in self.costs.banned)

    def _computed(self, value: Value, use: Use) -> Value:
        simpler, name = self.costs.simpler(value), name_of(value)
        if simpler is not value:
            return self.graph.named(self.mapped(simpler, use), value.label)
        if name == "do" and value in self.forward.parts:
            return self.mapped(value.operands[-1], use)
        is_forwards = value in self.forward.parts and value not in self.costs.banned
        if value.stamp and is_forwards:
            raise cannot_keep(value)
        if name in DESCRIBED and (described := self._described(value, use)):
            return described
        again = self._over_mapped(value, use)
        has_room = self.hidden.has_room(MAX_POSITIONS // 2)
        if value in self.on_aten and use is Use.BACKWARD and has_room:
            kept = self.hidden.keep(value, History.ON_ATEN).variable
            self.hidden.residuals.add(value)
            found = choice(IS_DIFFERENTIATING, again, kept)
            found = self.hidden.residuals.unless_fused(value, again, found)
            found.label = value.label or kept_noun(value)
            return self._if_computed(value, found, value, use)
        return again

    def _over_mapped(self, value: Value, use: Use) -> Value:
        def over(whole: Value) -> Value:
            operands = [self.mapped(item, use) for item in whole.operands]
            return self.hidden.residuals.repeated(whole, with_operands(whole, operands))

        # Autograd would differentiate the branch that a `where` did not choose.
        if shielded := self.context.shielded.get(value):
            if use is Use.TANGENT:
                return over(shielded)
            return choice(IS_DIFFERENTIATING, over(shielded), over(value))
        return over(value)

    def _described(self, read: Value, use: Use) -> Value | None:
        """The shape or the dtype of a value that backward would not have otherwise."""
        tensor = read.operands[0]
        if tensor not in self.costs.candidates or self.graph.indices(tensor):
            return None
        if tensor.type.is_optional or not self.hidden.has_room():
            return None
        kept = self.kept.get((tensor, False))
        if kept and kept.history is not History.ON_ATEN:
            return self._if_computed(
                tensor, with_operands(read, [kept.variable]), read, use
            )
        is_size = name_of(read) in ("sizes", "numel")
        is_passed_on = (tensor, True) in self.kept and (
            is_size or tensor in self.hidden.typed
        )
        if self._is_at_hand(read) or (use is Use.TANGENT and not is_passed_on):
            return None
        if is_size and self.costs.sizes and _is_rearranged(tensor):
            return with_operands(read, [self._hollow(tensor, use)])
        token = self.hidden.keep(tensor, History.SHAPE).variable
        described = with_operands(read, [token])
        if is_size:
            described = sliced(metadata("sizes", token), literal(1), None)
        else:
            self.hidden.typed.add(tensor)
        if name_of(read) == "numel":
            described = primitive("list_product", types.SYMINT, described)
        return self._if_computed(tensor, described, read, use)

    def _is_at_hand(self, read: Value) -> bool:
        """Whether each gradient that asks has the tensor anyway, or one that it is a view of."""
        tensors = [read.operands[0]]
        is_there = self._is_kept(tensors[0]) or read in self.costs.of_widened
        if tensors[0] in self.read and is_there:
            return True
        while _is_rearranged(tensors[-1]):
            tensors.append(split_of(tensors[-1]).operands[0])
        askers = [values for values in self._read_by if read in values] or self._read_by
        return all(not values.isdisjoint(tensors) for values in askers)

    def _hollow(self, tensor: Value, use: Use) -> Value:
        """The same view of one number that is expanded. A kernel needs neither."""
        if not _is_rearranged(tensor):
            sizes = self.mapped(self.graph.add(metadata("sizes", tensor)), use)
            return aten("expand", aten("zeros", sizes_list()), sizes)
        call = split_of(tensor)
        base, *others = call.operands
        operands = [self._hollow(base, use), *(self.mapped(at, use) for at in others)]
        view = with_operands(call, operands)
        view.label = None
        if call is not tensor:
            view = with_operands(tensor, [view, self.mapped(tensor.operands[1], use)])
            view.label = None
        return view

    def _read(self, value: Value, use: Use) -> Value:
        if value in self.hidden.residuals:
            return self._residual(value, use)
        is_fixed = self.costs.is_unrepeatable(value)
        if value in self.exact:
            return self.outputs[value]
        kept = self.kept.get((value, False))
        if not (is_fixed or kept or self.hidden.has_room()):
            return self._computed(value, use)
        if value in self.outputs and not is_fixed:
            history, variable = History.RECOMPUTED, aten("detach", self.outputs[value])
        else:
            kept = kept or self.hidden.keep(value, self._history(value))
            history, variable = kept.history, kept.variable
        if history is History.RECOMPUTED:
            variable = choice(IS_DIFFERENTIATING, self._again(value, use), variable)
            variable.label = value.label
        return self._if_computed(value, variable, value, use)

    def _residual(self, value: Value, use: Use) -> Value:
        call, name = self.context.residuals[value]
        kept = self.hidden.keep(value, History.ON_ATEN, name).variable
        if call.stamp:
            return kept
        found = self.hidden.residuals.unless_fused(call, self._again(value, use), kept)
        return self._if_computed(value, found, value, use)

    def _again(self, value: Value, use: Use) -> Value:
        if name_of(value) == "get" and value.operands[0].stamp:
            raise cannot_keep(value)
        return self._over_mapped(value, use)

    def _if_computed(self, value: Value, kept: Value, again: Value, use: Use) -> Value:
        """Forward may have had no use for `value`, and then backward computes it."""
        condition = self.hidden.condition(value)
        if condition == TRUE:
            return kept
        if self.costs.is_unrepeatable(value):
            message = (
                f"forward did not run {title_of(whole_of(value))}, which backward reads"
            )
            otherwise: Value = primitive("fail", kept.type, literal(message))
        else:
            otherwise = self._again(again, use)
        return choice(self.mapped(condition, use), kept, otherwise)

    def _history(self, value: Value) -> History:
        if self.context.activity[value].isdisjoint(self.inputs):
            return History.NONE
        is_fixed = self.costs.is_unrepeatable(value)
        if not is_fixed and self.costs.small[value]:
            inner = self.costs.below(value.operands, self._is_base)
            leaves = (at for at in inner if not at.operands and at.type.has_tensors)
            if self.read.issuperset(leaves):
                return History.RECOMPUTED
        if self.tracking.can_track(value):
            return History.TRACKED
        return History.REFUSED if is_fixed else History.RECOMPUTED


def _is_rearranged(value: Value) -> bool:
    """A view, or a part of a split, whose shape follows from its base's whatever the strides."""
    call = split_of(value)
    record = record_of(call)
    if not record or "loop" not in record.fields or call.stamp:
        return False
    return is_view(call) and only_views(call)
