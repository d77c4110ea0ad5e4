"""The *model* of some values: a graph that is equal to them, and is simple to differentiate.

Composites are written out, in-place calls are made out of place, halves are widened where
ATen widens them, and what `where` does not choose is shielded. `Model.value` gives back what
a formula should read for each part.
"""

from collections.abc import Sequence
from functools import partial, reduce

from derivgen.autodiff.context import Context, moving_operands
from derivgen.autodiff.recurrences import as_loop
from derivgen.autodiff.writes import out_of_place
from derivgen.ir import types
from derivgen.ir.builders import arithmetic, length, metadata
from derivgen.ir.builders import item as item_of
from derivgen.ir.facts import (
    draws,
    is_boolean,
    kind_of,
    linearity_of,
    promoted_with,
    record_of,
)
from derivgen.ir.graph import in_order
from derivgen.ir.loops import each
from derivgen.ir.overloads import aten
from derivgen.ir.shapes import may_lack_operand
from derivgen.ir.values import (
    Call,
    Literal,
    Role,
    Value,
    choice,
    is_present,
    literal,
    name_of,
    primitive,
    rebuilt,
    role_of,
    with_operands,
)
from derivgen.link.linker import link_body

# A tensor of booleans, and whether a value counts where it is true or where it is false.
_Mask = tuple[Value, bool]


class Model:
    def __init__(
        self,
        context: Context,
        roots: Sequence[Value],
        sources: frozenset[Value],
        is_for_tangent: bool = False,
    ) -> None:
        self.is_for_tangent = is_for_tangent
        self.context = context
        self.graph = context.graph
        self.sources = sources
        self._values: dict[Value, Value] = {}
        self._models: dict[Value, Value] = {}
        # Casts that only widen, and (if True) those that narrow a widened call's result.
        self.casts: dict[Value, bool] = {}
        self._wide_results: dict[Value, Value] = {}  # The cast that follows each.
        self._is_widening = False
        # The call that each part stands for, if its record has `native` formulas.
        self.natives: dict[Value, Call] = {}
        self.unpacked: dict[Value, Value] = {}  # Lists, with the check of each length.
        self.roots = self._shielded([self._model(root) for root in roots])

    def is_active(self, value: Value) -> bool:
        return not self.sources.isdisjoint(self.context.activity[value])

    def active_operands(self, value: Value) -> list[Value]:
        return list(filter(self.is_active, moving_operands(value)))

    def value(self, part: Value) -> Value:
        """What `part` comes to, said as the forward says it wherever that is possible."""
        if part in self._wide_results:
            return self.context.widened(self.value(self._wide_results[part]))
        return self._values.get(part, part)

    def of(self, value: Value) -> Value:
        """The part that stands for `value`, which is under one of the roots."""
        return self._models.get(value, value)

    def with_values(self, part: Value) -> Value:
        """`part` itself, over the values of its operands."""
        return with_operands(part, list(map(self.value, part.operands)))

    def _said(self, part: Value) -> Value:
        return self.graph.add(self.with_values(part))

    def _model(self, root: Value) -> Value:
        def parts(value: Value) -> Sequence[Value]:
            return () if value in self._models else self.active_operands(value)

        for value in in_order([root], parts):
            if value not in self._models and self.is_active(value) and value.operands:
                self._models[value] = self._expanded(value)
                if self._models[value].operands:
                    self._values.setdefault(self._models[value], value)
        return self.of(root)

    def _expanded(self, value: Value) -> Value:
        is_check = name_of(value) == "if" and name_of(value.operands[2]) == "fail"
        is_unpacked = is_check and value.type.is_list  # Its length was checked.
        if is_unpacked or name_of(value) in ("do", "own", "copy"):
            source = value.operands[1 if is_unpacked else -1]
            self._values.setdefault(self.of(source), source)
            if is_unpacked:
                self.unpacked[self.value(self.of(source))] = value
            return self.of(source)
        if is_check and role_of(value.operands[1]) is Role.ARGUMENT:
            return value.operands[1]  # Forward has made it.
        if name_of(value) == "repeat":
            items, count = value.operands
            index = self.graph.local("index", types.INT)
            own = item_of(items, arithmetic("%", index, length(items)))
            total = arithmetic("*", length(items), count)
            return self._model(self.graph.add(each(index, total, own)))
        if name_of(value) == "each" and (looped := as_loop(self.graph, value)):
            return self._model(looped)
        call = value
        if isinstance(value, Call) and value.schema.is_mutating:
            call = self.graph.add(out_of_place(value))
        part = self._of_call(call, value)
        record = record_of(call)
        if record and "native" in record.fields and isinstance(call, Call):
            self.natives[part] = call
        return part

    def _of_call(self, call: Value, value: Value) -> Value:
        """`value` is `call`, or its in-place form."""
        rule = self.context.callees.records.rule_for(call)
        is_composite = not rule and not draws(call)
        if not self._is_widening and (wide := self._widened(call)):
            cast = self.graph.add(aten("to", wide, metadata("dtype", value)))
            self.casts[cast] = True
            # A body's values may differ from forward's, so it must not read forward's result.
            if not is_composite and (record := record_of(call)) and record.widens:
                self._wide_results[wide] = cast
            return cast
        if is_composite and (body := link_body(self.graph, self.context.callees, call)):
            part = self._model(body)
            # Forward has the composite, unless that only passes an operand on.
            if part not in map(self.of, call.operands) and self.is_active(part):
                self._values[part] = value
            return part
        moving = moving_operands(call)
        operands = [self.of(item) if item in moving else item for item in call.operands]
        part = self.graph.add(with_operands(call, operands))
        if (dtype := promoted_with(call)) and not self.context.domains[dtype]:
            self.casts[part] = False
        return part

    def _widened(self, call: Value) -> Value | None:
        """The model of `call` over operands of float32 at least, if its record asks for that."""
        record = record_of(call)
        if not record or not isinstance(call, Call):
            return None
        operands = list(call.operands)
        for place, (parameter, item) in enumerate(call.bound()):
            moves = self.is_for_tangent and self.is_active(item)
            names = record.widens or (record.widens_tangent if moves else ())
            if parameter.name in names and not isinstance(item, Literal):
                operands[place] = wide = self.context.widened(item)
                if item.type.is_optional and wide is not item:
                    operands[place] = choice(is_present(item), wide, item)
        if tuple(operands) == call.operands:
            return None
        changed = rebuilt(call, tuple(operands))
        changed.label = changed.stamp = None
        changed = self.graph.add(changed)
        self._is_widening = True
        part = self._model(changed)
        self._is_widening = False
        if self.natives.get(part) is changed:  # The call that is not widened has them.
            del self.natives[part]
        return part

    def _shielded(self, roots: list[Value]) -> list[Value]:
        """Feeds ones to the element-wise work whose result `where` throws away.

        The `where` that does so also stops any NaN that comes back, in every derivative.
        """
        order = in_order(roots, self._shieldable_operands)
        if not any(map(_choices, order)):
            return roots
        masks = self._masks(roots, order)
        new: dict[Value, Value] = {}
        for part in order:
            operands = [new.get(item, item) for item in part.operands]
            mask = masks.get(part)
            for place, item in enumerate(part.operands if mask else ()):
                is_inner = item in masks and place in _choices(part)
                is_entering = masks.get(item) != mask and not is_inner
                if mask and is_entering and self._is_shieldable(item):
                    operands[place] = self._shield(operands[place], mask)
            new[part] = changed = self.graph.add(with_operands(part, operands))
            if part in self.casts:
                self.casts[changed] = self.casts[part]
            if changed is part:
                continue
            own = self._said(changed) if mask else self.value(part)
            self._values[changed] = own
            if not mask and _choices(part) and self._said(changed) is not own:
                self.context.shielded.setdefault(own, self._said(changed))
        self._models = {
            value: new.get(part, part) for value, part in self._models.items()
        }
        # ATen's kernel would read the operand that no shield has changed.
        self.natives = {
            new.get(part, part): call
            for part, call in self.natives.items()
            if part not in masks
        }
        return [new.get(root, root) for root in roots]

    def _is_shieldable(self, value: Value) -> bool:
        """Inactive values count too, since a second derivative may move them."""
        is_floating = value.type.is_tensor and not is_boolean(value)
        return is_floating and bool(self.context.activity[value])

    def _shieldable_operands(self, value: Value) -> list[Value]:
        if self.is_active(value) or _is_plain_work(value):
            return [
                item for item in moving_operands(value) if self.context.activity[item]
            ]
        return []

    def _shield(self, part: Value, mask: _Mask) -> Value:
        branches = (part, literal(1))[:: 1 if mask[1] else -1]
        shield = self.graph.add(aten("where", mask[0], *branches))
        self._values[shield] = self._said(shield)
        return shield

    def _masks(
        self, roots: Sequence[Value], order: Sequence[Value]
    ) -> dict[Value, _Mask]:
        """For element-wise work that may give a NaN, and counts only under a mask."""
        is_risky: dict[Value, bool] = {}
        for part in order:
            is_risky[part] = _is_plain_work(part) and (
                not _is_harmless(part) or any(map(is_risky.get, part.operands))
            )
        wanted: dict[Value, list[_Mask | None]] = {root: [None] for root in roots}
        is_certain = self._unconditional(roots)
        masks: dict[Value, _Mask] = {}
        for part in reversed(order):
            uses = list(dict.fromkeys(wanted.get(part, [None])))
            own = None
            if is_risky[part] and None not in uses:
                own = self._joined(part, list(filter(None, uses)), is_certain)
            if own:
                masks[part] = own
            choices = _choices(part)
            for place, item in enumerate(part.operands):
                mask = own
                if place in choices:
                    condition, holds = choices[place]
                    condition = self.value(condition)
                    mask = self._within(own, (condition, holds))
                    if own and {own[0], condition} <= is_certain:
                        is_certain.add(mask[0])
                wanted.setdefault(item, []).append(mask)
        return masks

    def _unconditional(self, roots: Sequence[Value]) -> set[Value]:
        def parts(value: Value) -> Sequence[Value]:
            return value.operands[: 1 if name_of(value) in ("if", "each") else None]

        return set(in_order(roots, parts))

    def _within(self, outer: _Mask | None, inner: _Mask) -> _Mask:
        if not outer or outer == inner:
            return inner
        return self.graph.add(aten("logical_and", _true(outer), _true(inner))), True

    def _joined(
        self, part: Value, masks: list[_Mask], is_certain: set[Value]
    ) -> _Mask | None:
        """Where any of `masks` chooses `part`."""
        if len(masks) == 1:
            return masks[0]
        conditions = {condition for condition, _ in masks}
        if len(conditions) < len(masks) or conditions - is_certain:
            return None
        terms = list(map(_true, masks))
        # Masks of different shapes would widen each other's values.
        if len({self.context.shapes[condition] for condition in conditions}) > 1:
            if part not in is_certain:
                return None
            terms = [_narrowed(term, self.value(part)) for term in terms]
        whole = self.graph.add(reduce(partial(aten, "logical_or"), terms))
        is_certain.add(whole)
        return whole, True


def _narrowed(mask: Value, like: Value) -> Value:
    """For each element of `like`, whether `mask` holds anywhere that it is broadcast."""
    sizes = metadata("sizes", like)
    both = primitive("broadcast_shapes", types.SIZES, metadata("sizes", mask), sizes)
    return aten(
        "ne", aten("sum_to_size", aten("expand", mask, both), sizes), literal(0)
    )


def _true(mask: _Mask) -> Value:
    return mask[0] if mask[1] else aten("logical_not", mask[0])


def _choices(value: Value) -> dict[int, _Mask]:
    """The mask under which each operand is chosen."""
    name, operands = name_of(value), value.operands
    if name == "aten.where" and len(operands) == 3:
        return {1: (operands[0], True), 2: (operands[0], False)}
    return {0: (operands[1], False)} if name == "aten.masked_fill" else {}


def _is_plain_work(value: Value) -> bool:
    """Element-wise, with operands that can all be broadcast to a mask's shape."""
    if name_of(value) == "if":
        return value.type == types.TENSOR
    return (
        isinstance(value, Call)
        and kind_of(value) == "elementwise"
        and not (value.aten_name == "masked_fill" and value.operands[2].type.is_tensor)
        and not (value.stamp or may_lack_operand(value))
    )


def _is_harmless(value: Value) -> bool:
    """Whether the derivative of `value` multiplies by no tensor."""
    linearity = linearity_of(value)
    if linearity is None:
        return name_of(value) == "if"
    taken = {at for term in linearity.terms for at in term}
    others = [item for at, item in enumerate(value.operands) if at not in taken]
    counts = [
        sum(value.operands[at].type.is_tensor for at in term)
        for term in linearity.terms
    ]
    is_scaled = any(item.type.is_tensor for item in others) and not _choices(value)
    return max(counts, default=0) < 2 and not is_scaled
