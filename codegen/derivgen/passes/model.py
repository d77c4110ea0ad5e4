"""The plan: straight-line code and flags, which a back end only has to print."""

from __future__ import annotations

from dataclasses import dataclass, field

from derivgen.frontend.spec.model import Helper
from derivgen.frontend.spec.schema import Argument, Schema
from derivgen.ir.values import FALSE, Value, Variable
from derivgen.source import Span


class CannotGenerate(Exception):
    def __init__(self, reason: str, span: Span | None = None) -> None:
        super().__init__(reason)
        self.reason = reason
        self.span = span


@dataclass(slots=True, unsafe_hash=True)
class OperatorCall(Value):
    """A call, with every argument, of another operator of the same library."""

    key: str  # Its `OperatorPlan.key`.
    returns_alias: bool = False
    # The parameters of a helper's kernel that take nothing for a missing gradient.
    optional_positions: tuple[int, ...] = ()


@dataclass(slots=True, unsafe_hash=True)
class KernelCall(Value):
    """A direct call, with every argument, of a `python`, `cpp` or `op` helper."""

    helper: Helper


@dataclass(frozen=True)
class Declare:
    """Brings `target` into being as None, or as its type's empty value."""

    target: Variable


@dataclass(frozen=True)
class Assign:
    target: Variable
    value: Value
    is_new: bool = False


@dataclass(frozen=True)
class Evaluate:
    value: Value


@dataclass(frozen=True)
class If:
    condition: Value
    then: Block
    otherwise: Block = ()


@dataclass(frozen=True)
class Loop:
    """Makes the new list `target`, running `body` and then appending `item` each time."""

    target: Variable
    index: Variable
    count: Value
    body: Block
    item: Value


@dataclass(frozen=True)
class Origin:
    """What follows comes from this formula. It prints as nothing."""

    span: Span


Statement = Declare | Assign | Evaluate | If | Loop | Origin
Block = tuple[Statement, ...]


@dataclass(frozen=True)
class Function:
    body: Block
    result: Value | None


@dataclass(frozen=True)
class Slot:
    """Something that a node keeps for backward."""

    variable: Variable  # What backward knows it as.
    value: Value
    condition: Value  # It is left empty unless this holds.
    is_after_kernel: bool
    is_output: bool = False  # Saved without the cycle through its own node.

    @property
    def is_tensor(self) -> bool:
        return self.variable.type.has_tensors


@dataclass(frozen=True)
class Step:
    """`targets = value`, if `condition` holds. Several targets take a tuple apart."""

    targets: tuple[Variable, ...]
    value: Value
    condition: Value
    span: Span | None = None


@dataclass(frozen=True)
class NodePlan:
    """With no `inputs`, nothing is differentiable and no node is ever made."""

    name: str  # `SoftplusBackward0`
    dispatch_key: str
    # Positions in the schema. A tracked tensor has an edge, even if only to raise.
    inputs: tuple[int, ...] = ()
    outputs: tuple[int, ...] = ()
    constants: tuple[int, ...] = ()  # `non_differentiable`, so detached.
    condition: Function | None = None  # If it gives false, no node is made.

    input_checks: Block = ()
    output_checks: Block = ()
    slots: tuple[Slot, ...] = ()

    has_gradient: Value = FALSE  # If false, backward gives nothing.
    backward: Block = ()
    # What `backward` leaves, by argument position.
    gradients: dict[int, Variable] = field(default_factory=dict)
    # Whether to ask the engine which gradients `backward(inputs=...)` wants.
    asks_engine: bool = False

    forward_mode: Block = ()
    # What `forward_mode` leaves, by output position.
    tangents: dict[int, Variable] = field(default_factory=dict)
    tangents_read_original: bool = False  # An argument from before the op overwrote it.

    # The tensors whose storage or strides backward reads. Under vmap, the rest are let go.
    arguments_read: tuple[int, ...] = ()
    outputs_read: tuple[int, ...] = ()


@dataclass(frozen=True)
class OperatorPlan:
    """A dispatcher op: an entry, or a private op around a helper or a hidden value."""

    key: str  # Unique in the library, and a valid identifier.
    title: str  # What messages call it: `demo::rms_norm`.
    span: Span
    schema: Schema  # As registered, with the hidden returns.
    outputs: tuple[Argument, ...]  # The returns, or else the mutated arguments.
    kernel: Function | None  # None if the op exists already.
    nodes: tuple[NodePlan, ...]
    callees: tuple[str, ...]  # The keys of the operators that it calls.
    helpers: tuple[Helper, ...]  # Those that it calls directly.

    # The kernel is the user's: it needs plain tensors, and `fake` for tracing.
    is_opaque: bool = False
    fake: Function | None = None
    may_alias: bool = False  # The kernel may return an input, or a view, undeclared.
    is_random: bool = False
    contiguous: tuple[int, ...] = ()
    autocast: str | None = None
    supports_complex: bool = False
    # A view's history is rebuilt from strides after a write, which loses the formula.
    forbids_view_writes: bool = False

    batched_schema: Schema | None = None  # Of the private op that stands in under vmap.
    functional_schema: Schema | None = (
        None  # Of the one for an in-place op when traced.
    )

    # Only for an entry.
    public_schema: Schema | None = None
    shown: tuple[int, ...] = ()  # The positions of the returns that are not hidden.
    doc: str | None = None

    @property
    def has_wrapper(self) -> bool:
        """Whether a public op stands before this one, to drop the hidden returns."""
        return bool(self.public_schema and self.public_schema.name != self.schema.name)


@dataclass(frozen=True)
class LibraryPlan:
    namespace: str
    operators: tuple[OperatorPlan, ...]
