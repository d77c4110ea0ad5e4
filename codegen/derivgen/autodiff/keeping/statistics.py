"""For a GPU, forward also keeps the maximum and the sum inside a softmax that backward repeats.

A CPU has the row in its cache after the first pass. A GPU would read a long one twice.
"""

from functools import cached_property

from derivgen.autodiff.keeping.hidden import History
from derivgen.autodiff.keeping.reading import Keeping, Use
from derivgen.ir.builders import arithmetic, metadata
from derivgen.ir.facts import kind_of
from derivgen.ir.graph import in_order, up_to
from derivgen.ir.native import is_native_choice
from derivgen.ir.overloads import aten
from derivgen.ir.values import Call, Role, Value, choice, literal, name_of, role_of
from derivgen.limits import MAX_POSITIONS
from derivgen.link.bodies import body_of
from derivgen.link.linked import IS_DIFFERENTIATING

NOUNS = ("row_peak", "row_total")


class KeepingStatistics(Keeping):
    def _over_mapped(self, value: Value, use: Use) -> Value:
        again = super()._over_mapped(value, use)
        if not (
            use is Use.BACKWARD
            and isinstance(value, Call)
            and kind_of(value) == "same_shape"
            and value not in self.context.shielded
            and self.is_derived
            and self._is_straight
            and value in self._in_rules
            and self._is_in_forward(value)
            and self.hidden.has_room(MAX_POSITIONS // 2)
        ):
            return again
        body = body_of(self.graph, value, is_checked=False)
        inner = up_to([body] if body else [], value.operands)
        steps = (at for at in inner if at not in value.operands)
        rows = [at for at in steps if kind_of(at) == "reduction"]
        is_softmax = any(name_of(at.operands[0]) == "aten.exp" for at in rows)
        dim, sizes = getattr(value.operand("dim"), "value", None), self.costs.sizes
        is_short = sizes and type(dim) is int and sizes.has_short_rows(value, dim)
        if not body or not is_softmax or is_short:
            return again
        known = {at: self.mapped(at, use) for at in value.operands}
        computed: dict[Value, Value] = {}
        for row in rows:
            (own,) = self.graph.substitute([row], computed)
            computed[row] = own = self._even_if_empty(own)
            self.hidden.added.add(own)
            noun = NOUNS[name_of(row) == "aten.sum"]
            known[row] = self.hidden.keep(own, History.RECOMPUTED, noun).variable
        (opened,) = self.graph.substitute([body], known)
        return choice(IS_DIFFERENTIATING, again, opened)

    def _even_if_empty(self, row: Value) -> Value:
        """A softmax takes an empty row, and `amax` does not."""
        if name_of(row) == "aten.sum":
            return row
        is_filled = arithmetic("!=", metadata("numel", row.operands[0]), literal(0))
        return self.graph.add(choice(is_filled, row, aten("sum", *row.operands)))

    @cached_property
    def _in_rules(self) -> set[Value]:
        """No kernel runs ATen's own formulas."""
        roots = (at for item in self.linked.variants for at in item.gradients.values())
        return set(
            in_order(
                roots, lambda at: at.operands[: 2 if is_native_choice(at) else None]
            )
        )

    @cached_property
    def _is_straight(self) -> bool:
        """Whether forward always computes all of its values, and they stay as they are."""
        has_aliases = any(item.alias for item in self.op.schema.arguments)
        return not has_aliases and not any(
            at.stamp or (name_of(at) == "if" and at.type.has_tensors)
            for at in self.forward.parts
        )

    def _is_in_forward(self, value: Value) -> bool:
        """Whether forward makes this call, if perhaps inside another and in float32."""
        parts = self.forward.parts
        below = up_to(value.operands, parts)
        return not self.graph.indices(value) and all(
            at in parts or name_of(at) == "aten.to" or (role_of(at) is Role.ARGUMENT)
            for at in below
            if at.type.has_tensors
        )
