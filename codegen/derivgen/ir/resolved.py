"""A spec whose formulas have typed values. Like those, it is never changed once built."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Protocol, Self

from derivgen.diagnostics import Diagnostic
from derivgen.ir.spec import Definition, Derivatives, Formula, Helper, Op, Spec
from derivgen.ir.values import Role, Value, Variable, primitive, variable, variables
from derivgen.ops.signatures import AtenFunction


@dataclass(eq=False, repr=False)
class ResolvedDefinition:
    """A key's formula, or a `let`."""

    definition: Definition
    # The arguments or outputs that it is for. An output has its name in `Op.outputs`.
    targets: tuple[str, ...]
    value: Value  # A tuple if there are several targets.


@dataclass(eq=False, repr=False)
class ResolvedDerivatives:
    """An entry's formulas for one dispatch key."""

    derivatives: Derivatives
    outputs: tuple[int, ...]  # The positions of the differentiable ones.
    # By the name of their `Role.LET` variable. Each comes after those that it reads.
    lets: Mapping[str, ResolvedDefinition]
    gradients: tuple[ResolvedDefinition, ...]
    # `auto_element_wise` is still a primitive of that name. `auto_linear` is a call.
    tangents: tuple[ResolvedDefinition, ...]


@dataclass(eq=False, repr=False)
class ResolvedOp:
    """One entry."""

    op: Op
    twin: AtenFunction | None  # The ATen op with the same schema, in PyTorch form.
    forward: Value | None
    condition: Value | None  # From `output_differentiability`.
    variants: tuple[ResolvedDerivatives, ...]
    reference: Value | None = None  # If it is a formula.
    is_for_gpu: bool = False  # Then other values are worth keeping for backward.

    @property
    def has_auto(self) -> bool:
        for variant in self.variants:
            for item in variant.gradients + variant.tangents:
                if item.definition.is_auto:
                    return True
        return False

    @property
    def shares_lets(self) -> bool:
        """Whether `forward` reads a `let`."""
        return bool(self.op.lets and self.forward and variables(self.forward, Role.LET))

    @property
    def may_keep(self) -> bool:
        """Whether backward may read values that forward computes."""
        return (
            bool(self.op.saves or self.op.derives) or self.has_auto or self.shares_lets
        )

    def closed(self, root: Value) -> Value:
        """The forward or the reference, within the `let` values that it reads."""
        for name, let in reversed(lets_read(self.variants[0].lets, [root]).items()):
            local = variable(Role.LET, name, let.value.type)
            root = primitive("let", root.type, local, let.value, root)
        return root

    def formulas(self) -> list[tuple[Formula, Value]]:
        """The `forward`, then each dispatch key's `let` values and derivatives."""
        pairs = []
        if self.op.forward and self.forward:
            pairs.append((self.op.forward, self.forward))
        for variant in self.variants:
            for item in (*variant.lets.values(), *variant.gradients, *variant.tangents):
                pairs.append((item.definition.formula, item.value))
        return pairs


@dataclass(eq=False, repr=False)
class ResolvedHelper:
    """The formulas that a helper has."""

    body: Value | None
    fake: Value | None


@dataclass(eq=False, repr=False)
class ResolvedSpec:
    """One file, with all that it can call."""

    spec: Spec
    ops: tuple[ResolvedOp, ...]
    # The spec's helpers, those of `--helpers` files, and the format's own that are used.
    helpers: Mapping[Helper, ResolvedHelper]
    diagnostics: tuple[Diagnostic, ...]  # Only what resolving found.
    records: Records

    def for_gpu(self) -> Self:
        return replace(self, ops=tuple(replace(at, is_for_gpu=True) for at in self.ops))


class Records(Protocol):
    """The formulas in ATen's records. The front end resolves them, and hands this on."""

    @property
    def spec(self) -> ResolvedSpec:
        """One with no entries, and with the helpers that these formulas call."""

    def rule_for(self, call: Value) -> ResolvedOp | None:
        """The rule, as an entry with the function's own schema."""

    def native_for(self, call: Value) -> ResolvedOp | None:
        """The `native` formulas, likewise. Their `when` is a `let` of that name."""

    def body_for(self, call: Value, field: str = "body") -> ResolvedOp | None:
        """The body, as the `forward` of such an entry.

        For `accepts`, that gives the first operand, or fails if the condition does not hold.
        """


def lets_read(
    lets: Mapping[str, ResolvedDefinition], roots: Iterable[Value]
) -> dict[str, ResolvedDefinition]:
    """Those of `lets` that `roots` read, directly or not, in their order."""
    pending, read = list(roots) if lets else [], set()
    while pending:
        for item in variables(pending.pop(), Role.LET):
            if item.name in lets and item.name not in read:
                read.add(item.name)
                pending.append(lets[item.name].value)
    return {name: let for name, let in lets.items() if name in read}


def let_variable(entry: ResolvedOp, name: str) -> Value:
    """What holds the `let` value `name`, alone or among others."""
    lets = entry.variants[0].lets.items()
    key, let = next(pair for pair in lets if name in pair[1].targets)
    return variable(Role.LET, key, let.value.type)


def consumed_by(op: Op) -> frozenset[Variable]:
    """What `consumes` names. A plain `grad` is that of every output."""
    found: list[Variable] = []
    for name in (word.value for word in op.consumes):
        if argument := op.schema.by_name.get(name):
            found.append(variable(Role.ARGUMENT, name, argument.type))
            continue
        role = Role.OUTPUT if name in op.output_positions else Role.GRADIENT
        at = op.output_positions.get(name if role is Role.OUTPUT else name[5:])
        outputs = op.outputs if at is None else [op.outputs[at]]
        found += (variable(role, item.name, item.type) for item in outputs)
    return frozenset(found)
