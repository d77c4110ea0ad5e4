"""What linking has to know of the ops and helpers that a formula calls."""

from enum import IntEnum

from derivgen.errors import CannotGenerate
from derivgen.ir.facts import draws
from derivgen.ir.graph import in_order
from derivgen.ir.resolved import ResolvedOp, ResolvedSpec
from derivgen.ir.spec import Helper, Op
from derivgen.ir.values import Call, Value, name_of
from derivgen.limits import MAX_ADDED_SIZE
from derivgen.link.in_place import with_reused_formulas


class Effect(IntEnum):
    NONE = 0
    ORDER = 1  # It may give another result each time, but need not run if it is unread.
    KEPT = 2  # It writes or draws.


def is_only_forward(entry: ResolvedOp) -> bool:
    """Whether all of its derivatives are `auto`, and no option changes what a call does."""
    op, (variant, *others) = entry.op, entry.variants
    options = op.reference, op.autocast, op.dtypes, op.contiguous, op.consumes
    definitions = *variant.gradients, *variant.tangents
    is_auto = all(item.definition.is_auto for item in definitions)
    return is_auto and not (others or any(options) or op.hidden or op.saves)


class Callees:
    def __init__(self, resolved: ResolvedSpec) -> None:
        self.resolved, self.records = resolved, resolved.records
        self.entries: dict[Op, ResolvedOp] = {item.op: item for item in resolved.ops}
        self.by_name = {item.op.name: item for item in resolved.ops}
        self._num_spent = 0
        self._named = set(resolved.spec.helpers)
        self._reach: dict[Op | Helper, tuple[bool, bool]] = {}

    def body_of(self, helper: Helper) -> Value | None:
        return (
            self.resolved.helpers.get(helper) or self.records.spec.helpers[helper]
        ).body

    def entry_of(self, op: Op) -> ResolvedOp | None:
        """With the formulas that an in-place op takes from its sibling."""
        entry = self.entries.get(op)
        return entry and with_reused_formulas(entry, self.by_name)[0]

    def inlined_forward(self, op: Op) -> Value | None:
        """The forward of an op that is nothing more than that, with all else derived."""
        entry = self.entries.get(op)
        if not entry or not entry.forward or not is_only_forward(entry):
            return None
        arguments, gradients = op.schema.arguments, entry.variants[0].gradients
        num_derived = sum(len(item.targets) for item in gradients)
        is_plain = (
            num_derived == sum(item.type.has_tensors for item in arguments)
            and not (op.output_differentiability or op.recomputes)
            and not any(item.alias for item in arguments)
        )
        return entry.closed(entry.forward) if is_plain else None

    def spend(self, num_parts: int) -> None:
        """For what writing ops out in their callers adds to the spec."""
        self._num_spent += num_parts
        if self.is_spent:
            raise CannotGenerate(
                f"written out, derived ops may add at most {MAX_ADDED_SIZE:,} parts to "
                "the formulas that call them"
            )

    @property
    def is_spent(self) -> bool:
        return self._num_spent > MAX_ADDED_SIZE

    def keeps_name(self, helper: Helper) -> bool:
        """Whether generated code names its result. Those of the package need not."""
        return helper in self._named

    def effect_of(self, callee: Op | Helper) -> Effect:
        is_random, is_opaque = self._reached(callee)
        if is_random or not callee.schema.returns:
            return Effect.KEPT
        return Effect.ORDER if is_opaque else Effect.NONE

    def reads_needs(self, op: Op) -> bool:
        """Whether the forward of `op` asks what is differentiated."""
        owners: list[Op | Helper] = [op]
        for owner in owners:
            for value in in_order(filter(None, [self._formula_of(owner)])):
                if name_of(value) in ("needs_grad", "requires_grad"):
                    return True
                callee = value.callee if isinstance(value, Call) else None
                if isinstance(callee, Helper) and callee not in owners:
                    owners.append(callee)
        return False

    def is_random(self, callee: Op | Helper) -> bool:
        return self._reached(callee)[0]

    def _reached(self, root: Op | Helper) -> tuple[bool, bool]:
        """Whether `root` comes to a draw, and whether to a kernel of the user's."""
        path = [root]
        while root not in self._reach:
            body = self._formula_of(path[-1])
            parts = in_order([body] if body else [])
            callees = (item.callee for item in parts if isinstance(item, Call))
            inner = [item for item in callees if isinstance(item, Op | Helper)]
            # Lint refuses a forward that calls itself, so this ends.
            if waiting := [item for item in inner if item not in self._reach]:
                path += dict.fromkeys(waiting)
                continue
            found = [self._reach[item] for item in inner]
            self._reach[path.pop()] = (
                any(map(draws, parts)) or any(item[0] for item in found),
                not body or any(item[1] for item in found),
            )
        return self._reach[root]

    def _formula_of(self, owner: Op | Helper) -> Value | None:
        """None for a kernel that cannot be seen into."""
        if isinstance(owner, Helper):
            return self.body_of(owner)
        entry = self.entries.get(owner)
        return entry.closed(entry.forward) if entry and entry.forward else None
