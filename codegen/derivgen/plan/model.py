"""The plan: straight-line code and flags, which a back end only has to print."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from derivgen.ir.closing import everything, inside
from derivgen.ir.graph import Graph
from derivgen.ir.native import is_native_test
from derivgen.ir.printing import GraphText
from derivgen.ir.schema import Argument, Schema
from derivgen.ir.spec import DeclaredCall, Helper
from derivgen.ir.types import Type
from derivgen.ir.values import FALSE, TRUE, Role, Value, Variable, variable, walk
from derivgen.source import Span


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
class Release:
    """Lets go of tensors that nothing reads any more."""

    targets: tuple[Variable, ...]


@dataclass(frozen=True)
class If:
    condition: Value
    then: Block
    otherwise: Block = ()


class ShapeCheck(If):
    """Raises if a loop's state changes its shape. Forward is the first to find that."""


@dataclass(frozen=True)
class Loop:
    """Makes the list `target`, running `body` and then appending `item` each time."""

    target: Variable
    index: Variable
    count: Value
    body: Block
    item: Value
    is_new: bool = False


@dataclass(frozen=True)
class For:
    index: Variable
    start: Value
    stop: Value
    body: Block
    is_reversed: bool


@dataclass(frozen=True)
class SetItem:
    target: Variable
    index: Value
    value: Value


@dataclass(frozen=True)
class Compound:
    """Statements that stay together, of which the last sets `target`."""

    target: Variable
    body: Block


@dataclass(frozen=True)
class Origin:
    """What follows comes from this formula. It prints as nothing."""

    span: Span


Statement = (
    Declare
    | Assign
    | Evaluate
    | Release
    | If
    | Loop
    | For
    | SetItem
    | Compound
    | Origin
)
Block = tuple[Statement, ...]


def _expressions(block: Iterable[Statement]) -> Iterator[Value]:
    for statement in block:
        match statement:
            case Assign() | Evaluate():
                yield statement.value
            case If(condition, then, otherwise):
                yield from (condition, *_expressions(then + otherwise))
            case Loop(count=count, body=body, item=item):
                yield from (count, *_expressions(body), item)
            case For(_, start, stop, body):
                yield from (*_expressions(body), start, stop)
            case SetItem(target, index, value):
                yield from (target, index, value)
            case Compound(body=body):
                yield from _expressions(body)


def parts_in(block: Iterable[Statement], *values: Value | None) -> Iterator[Value]:
    """Every part of every expression of `block`, and then of `values`."""
    return walk(*_expressions(block), *filter(None, values))


def variables_read(block: Iterable[Statement], *values: Value | None) -> set[Variable]:
    return {part for part in parts_in(block, *values) if type(part) is Variable}


def flattened(block: Iterable[Statement]) -> Iterator[Statement]:
    """Each statement in order, with an `if` before its branches. Loops stay closed."""
    for statement in block:
        yield statement
        if isinstance(statement, If):
            yield from flattened(statement.then + statement.otherwise)


def released_in(block: Block) -> Iterator[Variable]:
    releases = (item for item in flattened(block) if isinstance(item, Release))
    return (target for item in releases for target in item.targets)


def result_variable(name: str, type: Type) -> Variable:
    """Where a function leaves a gradient or a tangent. It is None unless it is set."""
    return variable(Role.LOCAL, f"{name}#result", type)


def is_result(variable: Variable) -> bool:
    return variable.name.endswith("#result")


@dataclass(frozen=True)
class Step:
    """`target = value`, if `condition` holds."""

    target: Variable | None  # None for what the function returns.
    value: Value
    condition: Value = TRUE


@dataclass(frozen=True)
class Program:
    """One function as a graph: what a pass takes and gives, until it is scheduled."""

    graph: Graph
    steps: tuple[Step, ...]
    # Of each group, at least one condition holds whenever the function runs.
    facts: tuple[tuple[Value, ...], ...] = ()
    returns_value: bool = False
    # Statements that are scheduled already, such as refusals.
    before: Block = ()
    after: Block = ()

    @property
    def roots(self) -> list[Value]:
        return [part for step in self.steps for part in (step.condition, step.value)]

    def lines(self) -> Iterator[str]:
        steps = [step for step in self.steps if step.condition != FALSE]
        text = GraphText(
            [part for step in steps for part in (step.condition, step.value)]
        )
        yield from text.lines()
        for step in steps:
            start = f"{text.of(step.target)} =" if step.target else "return"
            end = "" if step.condition == TRUE else f" if {text.of(step.condition)}"
            yield f"{start} {text.of(step.value)}{end}"

    def with_roots(self, roots: Iterable[Value]) -> Program:
        """The same steps, over new `roots`."""
        parts = iter(roots)
        steps = (
            Step(step.target, value, condition)
            for step, condition, value in zip(self.steps, parts, parts, strict=True)
        )
        return replace(self, steps=tuple(steps))

    def rewritten(self, change: Callable[[Value, Value], Value | None]) -> Program:
        return self.with_roots(self.graph.rewritten(self.roots, change))

    def outside_kernels(self) -> Program:
        """With each choice between a rule and ATen's own kernel left to its condition."""

        def change(_: Value, value: Value) -> Value | None:
            return value.operands[0] if is_native_test(value) else None

        has_any = any(map(is_native_test, everything(self.roots)))
        return self.rewritten(inside(self.graph, change)) if has_any else self

    def substituted(self, replacements: Mapping[Value, Value]) -> Program:
        return self.with_roots(self.graph.substitute(self.roots, replacements))


@dataclass(frozen=True)
class Function:
    """A scheduled program."""

    body: Block = ()
    result: Value | None = None
    program: Program | None = None

    def parts(self) -> Iterator[Value]:
        return parts_in(self.body, self.result)


_NOTHING = Function()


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
class Shortcut:
    """Where `condition` holds, a node runs `body` and gives `results`, by position."""

    condition: Value
    body: Block
    results: dict[int, Value]


def read_by(function: Function, shortcut: Shortcut | None) -> set[Variable]:
    others = (If(shortcut.condition, shortcut.body),) if shortcut else ()
    return variables_read((*function.body, *others))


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

    refuses_complex: bool = False
    guarded: tuple[int, ...] = ()  # The tracked outputs that callers do not see.
    slots: tuple[Slot, ...] = ()

    lacks_gradient: Value = TRUE  # If true, backward gives nothing.
    backward: Function = _NOTHING
    # What `backward` leaves, by argument position.
    gradients: dict[int, Variable] = field(default_factory=dict)
    # Whether to ask the engine which gradients `backward(inputs=...)` wants.
    asks_engine: bool = False
    backward_shortcut: Shortcut | None = None

    forward_mode: Function = _NOTHING
    # What `forward_mode` leaves, by output position.
    tangents: dict[int, Variable] = field(default_factory=dict)
    tangents_shortcut: Shortcut | None = None
    tangents_read_original: bool = False  # An argument from before the op overwrote it.

    # The tensors whose storage or strides backward reads. Under vmap, the rest are let go.
    arguments_read: tuple[int, ...] = ()
    outputs_read: tuple[int, ...] = ()

    # What backward consumes, each with the reason if it always has to be copied.
    obstacles: dict[Variable, str | None] = field(default_factory=dict)
    reused_gradients: tuple[int, ...] = ()  # By the position of their outputs.

    @property
    def released_slots(self) -> list[Slot]:
        """Those that backward frees part way, and so takes from the node at the start."""
        released = set(released_in(self.backward.body))
        return [slot for slot in self.slots if slot.variable in released]

    @property
    def reused_slots(self) -> list[Slot]:
        return [
            slot for slot in self.slots if not self.obstacles.get(slot.variable, True)
        ]


@dataclass(frozen=True)
class SecondOrder:
    """The derivatives of a node's backward, in which a tangent is the gradient of a gradient."""

    forward: Program  # The op's, in the graph of `function`.
    function: Function
    slots: tuple[Slot, ...]  # What it reads, though the node may not have every tensor.
    # What it leaves, for each argument, output and incoming gradient.
    results: dict[Variable, Variable]
    serves_tangents: bool  # They are those of forward mode too.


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
    callees: tuple[str, ...] = ()  # The keys of the operators that it calls.
    helpers: tuple[Helper, ...] = ()  # Those that it calls directly.

    # The kernel is the user's: it needs plain tensors, and `fake` for tracing.
    is_opaque: bool = False
    fake: Function | None = None
    may_alias: bool = False  # The kernel may return an input, or a view, undeclared.
    is_random: bool = False
    reads_needs: bool = False  # The kernel asks which inputs are differentiated.
    # The key of the helper that forward only hands its arguments to, if there is one.
    delegate: str | None = None
    contiguous: tuple[int, ...] = ()
    # What forward consumes, each with the reason if it always has to be copied.
    obstacles: dict[Variable, str | None] = field(default_factory=dict)
    reused: tuple[int, ...] = ()  # The arguments among those that need not be.
    # The results that may stay views, by the key of a helper, or "" for the op's own.
    lent: dict[str, tuple[int, ...]] = field(default_factory=dict)
    autocast: str | None = None
    cast_back: tuple[int, ...] = ()  # The results that get the caller's dtype again.
    dtypes: tuple[str, ...] = ()  # The floating ones that it takes. Empty for any.
    # A view's history is rebuilt from strides after a write, which loses the formula.
    forbids_view_writes: bool = False

    batched_schema: Schema | None = None  # Of the private op that stands in under vmap.
    functional_schema: Schema | None = None  # Likewise for an in-place op, when traced.

    # Only for an entry.
    public_schema: Schema | None = None
    shown: tuple[int, ...] = ()  # The positions of the returns that are not hidden.
    doc: str | None = None
    shapes: tuple[DeclaredCall, ...] = ()
    is_derived: bool = False  # Some gradient is `auto`.
    recomputed: tuple[str, ...] = ()  # What backward computes again of the forward.
    # What the public op does, if it gives large calls to others that run in blocks.
    choice: Function | None = None
    blocks: tuple[str, ...] = ()  # For `explain`: how it does that, or why it does not.
    fuses: bool = True
    # Set if its derivatives can be an op. Only kernels have a use for it, and it takes a while.
    plan_second_order: Callable[[], SecondOrder | None] | None = None

    @property
    def functions(self) -> dict[str, Function]:
        """Each one, under a title."""
        found = {"forward": self.kernel, "fake": self.fake, "choice": self.choice}
        for node in self.nodes:
            found[f"condition of {node.name}"] = node.condition
            found[f"backward of {node.name}"] = node.backward
            found[f"tangents of {node.name}"] = node.forward_mode
        return {title: function for title, function in found.items() if function}

    @property
    def has_wrapper(self) -> bool:
        """Whether a public op stands before this one, to drop the hidden returns."""
        return bool(self.public_schema and self.public_schema.name != self.schema.name)


@dataclass(frozen=True)
class LibraryPlan:
    namespace: str
    operators: tuple[OperatorPlan, ...]
