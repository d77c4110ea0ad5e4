"""The hidden outputs through which forward passes values on."""

from collections.abc import Collection, Mapping, Sequence
from enum import Enum
from typing import NamedTuple

from derivgen.autodiff.auto_formulas import EntryDeriver
from derivgen.autodiff.context import (
    CannotDerive,
    Context,
    kept_noun,
    title_of,
    whole_of,
)
from derivgen.autodiff.native import native_forward
from derivgen.ir import types
from derivgen.ir.builders import metadata, sizes_list, tuple_value
from derivgen.ir.conversions import convert
from derivgen.ir.facts import record_of
from derivgen.ir.guards import ALWAYS, Guards
from derivgen.ir.native import prefers_rule
from derivgen.ir.overloads import aten
from derivgen.ir.schema import Argument
from derivgen.ir.turns import joined
from derivgen.ir.values import (
    FALSE,
    TRUE,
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
from derivgen.link.linked import LinkedOp, items_of


class History(Enum):
    NONE = "none"  # It depends on nothing that is differentiated.
    RECOMPUTED = "recomputed"
    TRACKED = "tracked"
    ON_ATEN = "on ATen"  # Recomputed, and also wherever forward is fused.
    REFUSED = "refused"  # A second derivative through it raises.
    SHAPE = "shape"  # Only its shape and dtype are kept, in a tensor with no elements.


class Kept(NamedTuple):
    output: Argument
    value: Value  # As derivatives say it.
    history: History

    @property
    def variable(self) -> Value:
        return of(Role.OUTPUT, self.output)


class Residuals:
    """What forward keeps only where it runs on ATen.

    That is the residuals of ATen's own kernels, such as a norm's statistics, and the values that
    a kernel of ours would compute again for next to nothing.
    `parts` has forward's own value for each that derivatives name. It runs the `needed`.
    """

    def __init__(
        self, context: Context, parts: Mapping[Value, Value], needed: Collection[Value]
    ) -> None:
        self.context, self.graph = context, context.graph
        calls = dict.fromkeys(call for call, _ in context.residuals.values())
        self._calls = {
            parts[call]: call
            for call in calls
            if parts.get(call) in needed and not self.graph.indices(call)
        }
        # Whether a kernel of ours takes the call's place. That gives no residuals.
        self._is_fused = {
            call: FALSE if call.stamp else prefers_rule(self.graph, FALSE)
            for call in self._calls.values()
        }

    def add(self, value: Value) -> None:
        if value not in self._is_fused:
            self._is_fused[value] = prefers_rule(self.graph, FALSE)

    def __contains__(self, value: Value) -> bool:
        """Whether `value` is a residual that forward has."""
        residual = self.context.residuals.get(value)
        return residual is not None and residual.call in self._calls.values()

    def unless_fused(self, call: Value, fused: Value, value: Value) -> Value:
        return choice(self._is_fused[call], fused, value)

    def repeated(self, call: Value, again: Value) -> Value:
        """`again` is `call` over other operands. Both must come from one kernel."""
        if call.stamp or call not in self._calls:
            return again
        native, _ = native_forward(self.context, self.graph.add(again))
        return self.unless_fused(call, again, native)

    def given_by(self, forward: Value) -> Value:
        """`forward` returns residuals, and now takes the results from the same calls."""
        stamped: dict[Value, dict[str, Value]] = {}

        def change(old: Value, new: Value) -> Value | None:
            if call := self._calls.get(old):
                result, stamped[call] = native_forward(self.context, new)
                return self.unless_fused(call, new, result)
            residual = self.context.residuals.get(old)
            if residual and residual.call.stamp:
                return stamped[residual.call][residual.name]
            return None

        return (
            self.graph.rewrite([forward], change)[forward] if self._calls else forward
        )


class HiddenOutputs:
    def __init__(
        self,
        linked: LinkedOp,
        deriver: EntryDeriver,
        saved: Collection[Value],
        conditions: Mapping[Value, Value],
    ) -> None:
        self.linked = linked
        self.op, self.graph = linked.op, linked.graph
        self.forward, self.context = deriver.forward, deriver.context
        # By the value, and whether only its shape is kept.
        self.kept: dict[tuple[Value, bool], Kept] = {}
        self.typed: set[Value] = set()  # Of these, more than the sizes is asked.
        self.added: set[Value] = set()  # Forward computes these only to pass them on.
        self._conditions = conditions
        roots = [(item, ALWAYS) for item in (self.forward.value, *saved) if item]
        guards = Guards(self.graph)
        self._guards = guards.needs(roots, as_test=guards.as_test).guards
        self.residuals = Residuals(self.context, self.forward.parts, self._guards)

    def has_room(self, spare: int = 8) -> bool:
        return len(self.op.outputs) + len(self.kept) + spare < MAX_POSITIONS

    def _own(self, value: Value) -> Value:
        """Forward's own value for one that derivatives name."""
        if name_of(value) == "get" and value not in self.forward.parts:
            return self.graph.add(
                with_operands(value, [self._own(value.operands[0]), value.operands[1]])
            )
        return value if value in self.added else self.forward.parts[value]

    def condition(self, value: Value) -> Value:
        """When forward passes `value` on."""
        residual = self.context.residuals.get(value)
        own = self._own(residual.call if residual else value)
        guard = self._guards.get(own) or self._guards.get(whole_of(own), ALWAYS)
        guards = self.context.guards
        is_worth_it = guards.of(self._conditions.get(value, TRUE))
        return guards.condition(guards.both(guard, is_worth_it))

    def keep(self, value: Value, history: History, noun: str = "") -> Kept:
        key = value, history is History.SHAPE
        if key not in self.kept:
            if not self.has_room(0):
                reason = f"an op may return and keep at most {MAX_POSITIONS} values"
                raise CannotDerive(reason, whole_of(value))
            if not self.op.schema.returns or self.graph.indices(value):
                raise cannot_keep(value)
            stem = f"{'shape_of' if key[1] else 'kept'}_{noun or kept_noun(value)}"
            taken = {*self.op.schema.by_name, *self.op.output_positions}
            taken |= {item.output.name for item in self.kept.values()}
            names = (f"{stem}{number or ''}" for number in range(len(taken) + 1))
            name = next(name for name in names if name not in taken)
            self.kept[key] = Kept(Argument(name, value.type.required), value, history)
        return self.kept[key]

    def in_forward(self, kept: Kept) -> Value:
        value, condition = kept.value, self.condition(kept.value)
        residual = self.context.residuals.get(value)
        value = value if residual else self._own(value)
        if kept.history is History.ON_ATEN:
            call = residual.call if residual else kept.value
            # Like a `shape_of_` output, which a kernel makes. No two may be one tensor.
            source = _source(self._own(call))
            own = _sizes([*self.kept.values()].index(kept))
            empty = _shape_holder(source, joined(metadata("sizes", source), own))
            value = self.residuals.unless_fused(call, empty, value)
        if kept.history is History.SHAPE:
            owner = value if kept.value in self.typed else _source(value)
            value = _shape_holder(owner, metadata("sizes", value))
        if condition == TRUE:
            return value
        if not value.type.is_tensor:
            raise cannot_keep(kept.value)
        # The schema promises a tensor.
        tensors = (of(Role.ARGUMENT, item) for item in self.op.schema.arguments)
        anchor = next((item for item in tensors if item.type == types.TENSOR), None)
        zero = _sizes(0)
        nothing = aten("new_empty", anchor, zero) if anchor else aten("zeros", zero)
        return choice(condition, value, nothing)

    def extended(self, values: Sequence[Value]) -> Value:
        whole, steps = self.linked.forward, list[Value]()
        assert whole
        while name_of(whole) == "do":
            *own, whole = whole.operands
            steps += own
        result = tuple_value(*items_of(whole), *values)
        whole = self.graph.add(primitive("do", result.type, *steps, result))
        return self.residuals.given_by(whole)


def _sizes(size: int) -> Value:
    return sizes_list(convert(literal(size), types.SYMINT))


def _shape_holder(like: Value, sizes: Value) -> Value:
    return aten("new_empty", like, joined(_sizes(0), sizes))


def _source(value: Value) -> Value:
    """A tensor on the device of `value` that exists even if a loop never writes `value`."""
    while (record := record_of(value)) and "loop" in record.fields:
        first = value.operands[0]
        if value.stamp or first.type != types.TENSOR or first.stamp:
            break
        value = first
    return value


def cannot_keep(value: Value) -> CannotDerive:
    value = whole_of(value)
    return CannotDerive(
        f"backward reads what {title_of(value)} gives, which cannot be kept or repeated",
        value,
        "return it as a `hidden` output, or compute it outside the comprehension",
    )
